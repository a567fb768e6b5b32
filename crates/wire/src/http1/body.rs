//! Finding a body's content, and its end, in the bytes of a connection.

use std::ops::Range;

use super::{Error, Framing, MAX_CHUNK_METADATA};

/// Takes input in pieces of any size, and never needs to see a byte twice.
#[derive(Debug)]
pub struct Decoder {
    state: State,
    /// Bytes of framing since the last content.
    metadata: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Counted(u64),
    UntilClose,
    SizeStart,
    Size(u64),
    SizePadding(u64),
    Extension(u64),
    SizeLf(u64),
    Chunk(u64),
    ChunkCr,
    ChunkLf,
    TrailerStart,
    Trailer,
    TrailerLf,
    FinalLf,
    Done,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Decoded {
    /// Where the content lies in the input. It may be empty.
    pub content: Range<usize>,
    /// How much of the input was used.
    pub consumed: usize,
}

impl Decoder {
    pub fn new(framing: Framing) -> Self {
        let state = match framing {
            Framing::Absent | Framing::Length(0) => State::Done,
            Framing::Length(length) => State::Counted(length),
            Framing::Chunked => State::SizeStart,
            Framing::UntilClose => State::UntilClose,
        };
        Self { state, metadata: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Reads up to the end of the next run of content, of the body, or of the input.
    pub fn decode(&mut self, input: &[u8]) -> Result<Decoded, Error> {
        let mut at = 0;
        while at < input.len() && !self.is_done() {
            if let Some(length) = self.take_content(input.len() - at) {
                return Ok(Decoded { content: at..at + length, consumed: at + length });
            }
            self.metadata += 1;
            self.state = next(self.state, input[at])
                .filter(|_| self.metadata <= MAX_CHUNK_METADATA)
                .ok_or(Error::Chunk)?;
            at += 1;
        }
        Ok(Decoded { content: at..at, consumed: at })
    }

    /// The connection has closed: is the body whole?
    pub fn close(&mut self) -> Result<(), Error> {
        if self.state == State::UntilClose {
            self.state = State::Done;
        }
        if self.is_done() { Ok(()) } else { Err(Error::Truncated) }
    }

    fn take_content(&mut self, available: usize) -> Option<usize> {
        let available = available as u64;
        let (taken, state) = match self.state {
            State::UntilClose => (available, State::UntilClose),
            State::Counted(left) if left > available => (available, State::Counted(left - available)),
            State::Counted(left) => (left, State::Done),
            State::Chunk(left) if left > available => (available, State::Chunk(left - available)),
            State::Chunk(left) => (left, State::ChunkCr),
            _ => return None,
        };
        (self.state, self.metadata) = (state, 0);
        Some(taken as usize)
    }
}

/// The chunked grammar (RFC 9112 §7.1). Lines end in CRLF and nothing else. Extensions and trailers are dropped.
fn next(state: State, byte: u8) -> Option<State> {
    let digit = char::from(byte).to_digit(16).map(u64::from);
    let is_text = byte == b'\t' || !byte.is_ascii_control();
    Some(match (state, byte) {
        (State::SizeStart, _) => State::Size(digit?),
        (State::Size(size), _) if digit.is_some() => State::Size(size.checked_mul(16)? + digit?),
        (State::Size(size) | State::SizePadding(size), b' ' | b'\t') => State::SizePadding(size),
        (State::Size(size) | State::SizePadding(size), b';') => State::Extension(size),
        (State::Size(size) | State::SizePadding(size) | State::Extension(size), b'\r') => State::SizeLf(size),
        (State::Extension(_), _) if is_text => state,
        (State::SizeLf(0), b'\n') => State::TrailerStart,
        (State::SizeLf(size), b'\n') => State::Chunk(size),
        (State::ChunkCr, b'\r') => State::ChunkLf,
        (State::ChunkLf, b'\n') => State::SizeStart,
        (State::TrailerStart, b'\r') => State::FinalLf,
        (State::TrailerStart, _) if crate::syntax::is_token(&[byte]) => State::Trailer,
        (State::Trailer, b'\r') => State::TrailerLf,
        (State::Trailer, _) if is_text => state,
        (State::TrailerLf, b'\n') => State::TrailerStart,
        (State::FinalLf, b'\n') => State::Done,
        _ => return None,
    })
}
