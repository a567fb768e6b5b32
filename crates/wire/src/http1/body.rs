//! Separates a body's content from its framing, and finds where the body ends.

use std::ops::Range;

use super::{Error, Framing, MAX_CHUNK_METADATA};

/// Decodes one body. It takes input in pieces of any size, and never needs to see a byte twice.
#[derive(Debug)]
pub struct BodyDecoder {
    state: Expect,
    /// Bytes of framing since the last content.
    metadata: usize,
}

/// What the decoder expects next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Expect {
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

/// The result of one call of [`BodyDecoder::decode`].
#[derive(Debug, PartialEq, Eq)]
pub struct Decoded {
    /// Where the content lies in the input. It may be empty.
    pub content: Range<usize>,
    /// How much of the input was used.
    pub consumed: usize,
}

impl BodyDecoder {
    /// A decoder for a body with this framing.
    pub fn new(framing: Framing) -> Self {
        let state = match framing {
            Framing::Absent | Framing::Length(0) => Expect::Done,
            Framing::Length(length) => Expect::Counted(length),
            Framing::Chunked => Expect::SizeStart,
            Framing::UntilClose => Expect::UntilClose,
        };
        Self { state, metadata: 0 }
    }

    /// Whether the whole body has been read.
    pub fn is_done(&self) -> bool {
        self.state == Expect::Done
    }

    /// Reads up to the end of the next run of content, of the body, or of the input.
    pub fn decode(&mut self, input: &[u8]) -> Result<Decoded, Error> {
        let mut at = 0;
        while at < input.len() && !self.is_done() {
            if let Some(length) = self.take_content(input.len() - at) {
                return Ok(Decoded { content: at..at + length, consumed: at + length });
            }
            self.metadata += 1;
            if self.metadata > MAX_CHUNK_METADATA {
                return Err(Error::Chunk);
            }
            self.state = next(self.state, input[at]).ok_or(Error::Chunk)?;
            at += 1;
        }
        Ok(Decoded { content: at..at, consumed: at })
    }

    /// Tells the decoder that the connection has closed. Fails if the body is incomplete.
    pub fn close(&mut self) -> Result<(), Error> {
        if self.state == Expect::UntilClose {
            self.state = Expect::Done;
        }
        if self.is_done() { Ok(()) } else { Err(Error::Truncated) }
    }

    fn take_content(&mut self, available: usize) -> Option<usize> {
        let available = available as u64;
        let (taken, state) = match self.state {
            Expect::UntilClose => (available, Expect::UntilClose),
            Expect::Counted(left) if left > available => (available, Expect::Counted(left - available)),
            Expect::Counted(left) => (left, Expect::Done),
            Expect::Chunk(left) if left > available => (available, Expect::Chunk(left - available)),
            Expect::Chunk(left) => (left, Expect::ChunkCr),
            _ => return None,
        };
        (self.state, self.metadata) = (state, 0);
        Some(taken as usize)
    }
}

/// The chunked grammar (RFC 9112 §7.1). Lines end in CRLF and nothing else. Extensions and trailers are dropped.
fn next(state: Expect, byte: u8) -> Option<Expect> {
    let digit = char::from(byte).to_digit(16).map(u64::from);
    let is_text = byte == b'\t' || !byte.is_ascii_control();
    Some(match (state, byte) {
        (Expect::SizeStart, _) => Expect::Size(digit?),
        (Expect::Size(size), _) if digit.is_some() => Expect::Size(size.checked_mul(16)? + digit?),
        (Expect::Size(size) | Expect::SizePadding(size), b' ' | b'\t') => Expect::SizePadding(size),
        (Expect::Size(size) | Expect::SizePadding(size), b';') => Expect::Extension(size),
        (Expect::Size(size) | Expect::SizePadding(size) | Expect::Extension(size), b'\r') => {
            Expect::SizeLf(size)
        }
        (Expect::Extension(_), _) if is_text => state,
        (Expect::SizeLf(0), b'\n') => Expect::TrailerStart,
        (Expect::SizeLf(size), b'\n') => Expect::Chunk(size),
        (Expect::ChunkCr, b'\r') => Expect::ChunkLf,
        (Expect::ChunkLf, b'\n') => Expect::SizeStart,
        (Expect::TrailerStart, b'\r') => Expect::FinalLf,
        (Expect::TrailerStart, _) if crate::syntax::is_token(&[byte]) => Expect::Trailer,
        (Expect::Trailer, b'\r') => Expect::TrailerLf,
        (Expect::Trailer, _) if is_text => state,
        (Expect::TrailerLf, b'\n') => Expect::TrailerStart,
        (Expect::FinalLf, b'\n') => Expect::Done,
        _ => return None,
    })
}
