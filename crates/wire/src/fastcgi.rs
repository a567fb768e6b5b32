//! Writes and reads FastCGI records on the web server's side, with one request on each connection.

use std::ops::Range;

use crate::cgi::CgiVariables;

const VERSION: u8 = 1;
const REQUEST_ID: [u8; 2] = [0, 1];
const RESPONDER: u8 = 1;

const BEGIN_REQUEST: u8 = 1;
const END_REQUEST: u8 = 3;
const PARAMS: u8 = 4;
const STDIN: u8 = 5;
const STDOUT: u8 = 6;
const STDERR: u8 = 7;

/// The most that fits a record and needs no padding.
const MAX_CONTENT: usize = 0xfff8;

/// Why a FastCGI response could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not FastCGI")]
    Malformed,
    #[error("the FastCGI server turned the request down (status {0})")]
    Refused(u8),
}

/// Writes everything up to the request's body, and asks the server to close the connection when it is done.
pub fn write_request(out: &mut Vec<u8>, variables: &CgiVariables) {
    write_records(out, BEGIN_REQUEST, &[0, RESPONDER, 0, 0, 0, 0, 0, 0]);
    let mut pairs = Vec::new();
    for (name, value) in &variables.0 {
        // PHP cannot read a pair that is split between two records.
        if pairs.len() + 8 + name.len() + value.len() > MAX_CONTENT {
            write_records(out, PARAMS, &std::mem::take(&mut pairs));
        }
        for length in [name.len(), value.len()] {
            match u8::try_from(length) {
                Ok(short @ 0..0x80) => pairs.push(short),
                _ => pairs.extend((length as u32 | 1 << 31).to_be_bytes()),
            }
        }
        pairs.extend(name.iter().chain(value));
    }
    write_records(out, PARAMS, &pairs);
    write_header(out, PARAMS, 0);
}

/// Writes a piece of the request's body.
pub fn write_body(out: &mut Vec<u8>, content: &[u8]) {
    write_records(out, STDIN, content);
}

/// Writes the empty record that ends the request's body.
pub fn write_body_end(out: &mut Vec<u8>) {
    write_header(out, STDIN, 0);
}

/// Splits content into records. Empty content writes nothing, because an empty record would end its stream.
fn write_records(out: &mut Vec<u8>, kind: u8, content: &[u8]) {
    for part in content.chunks(MAX_CONTENT) {
        write_header(out, kind, part.len() as u16);
        out.extend_from_slice(part);
    }
}

fn write_header(out: &mut Vec<u8>, kind: u8, length: u16) {
    out.extend([[VERSION, kind], REQUEST_ID, length.to_be_bytes(), [0, 0]].as_flattened());
}

/// Reads a response from input in pieces of any size.
#[derive(Debug, Default)]
pub struct RecordDecoder {
    /// The type of the record that is being read.
    kind: u8,
    content_left: usize,
    padding_left: usize,
}

/// What [`RecordDecoder::decode`] has found.
#[derive(Debug, PartialEq, Eq)]
pub enum RecordEvent {
    /// This range of the input is part of the response.
    Stdout(Range<usize>),
    Stderr(Range<usize>),
    /// The request has ended. Only this proves that the output is complete.
    End,
    /// The rest of the input is at most the start of a record's header.
    NeedMore,
}

impl RecordDecoder {
    /// Returns the next event, and how many bytes of the input it used.
    pub fn decode(&mut self, input: &[u8]) -> Result<(RecordEvent, usize), Error> {
        let mut at = 0;
        loop {
            let content = at..at + self.content_left.min(input.len() - at);
            if !content.is_empty() {
                self.content_left -= content.len();
                let event = if self.kind == STDOUT { RecordEvent::Stdout } else { RecordEvent::Stderr };
                return Ok((event(content.clone()), content.end));
            }
            let padding = self.padding_left.min(input.len() - at);
            (self.padding_left, at) = (self.padding_left - padding, at + padding);
            let Some((&[version, kind, id @ .., high, low, padding, _], rest)) =
                input[at..].split_first_chunk::<8>()
            else {
                return Ok((RecordEvent::NeedMore, at));
            };
            let length = usize::from(u16::from_be_bytes([high, low]));
            match (version, id, kind, rest) {
                (VERSION, REQUEST_ID, STDOUT | STDERR, _) => {}
                (VERSION, REQUEST_ID, END_REQUEST, [_, _, _, _, 0, _, _, _, ..]) if length == 8 => {
                    return Ok((RecordEvent::End, at + 16));
                }
                (VERSION, REQUEST_ID, END_REQUEST, [_, _, _, _, status, _, _, _, ..]) if length == 8 => {
                    return Err(Error::Refused(*status));
                }
                (VERSION, REQUEST_ID, END_REQUEST, _) if length == 8 => {
                    return Ok((RecordEvent::NeedMore, at));
                }
                _ => return Err(Error::Malformed),
            }
            *self = Self { kind, content_left: length, padding_left: padding.into() };
            at += 8;
        }
    }
}
