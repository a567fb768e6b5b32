//! Writes heads and chunks. The headers that callers pass have no framing fields, because those are written
//! from [`Framing`] alone.

use std::io::Write;

use super::Framing;
use crate::{Request, ResponseHead, Status, syntax};

/// The end of a chunked body, without trailers.
pub const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// Appends a request's whole head.
pub fn write_request(out: &mut Vec<u8>, request: &Request, framing: Framing) {
    for part in [request.method.as_str(), " ", &request.target, " HTTP/1.1\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
    out.extend_from_slice(request.headers.as_bytes());
    write_framing(out, framing);
    out.extend_from_slice(b"\r\n");
}

/// Appends a response's whole head.
pub fn write_response(out: &mut Vec<u8>, head: &ResponseHead, framing: Framing) {
    write_status_line(out, head.status);
    out.extend_from_slice(head.headers.as_bytes());
    write_framing(out, framing);
    out.extend_from_slice(b"\r\n");
}

/// Appends a status line, with its CRLF.
#[inline]
pub fn write_status_line(out: &mut Vec<u8>, status: Status) {
    if status == Status::OK {
        return out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    }
    out.extend_from_slice(b"HTTP/1.1 ");
    syntax::push_number(out, status.0);
    out.push(b' ');
    out.extend_from_slice(status.phrase().as_bytes());
    out.extend_from_slice(b"\r\n");
}

/// Appends `Content-Length` or `Transfer-Encoding`, if this framing has one.
#[inline]
pub fn write_framing(out: &mut Vec<u8>, framing: Framing) {
    match framing {
        Framing::Length(length) => {
            out.extend_from_slice(b"Content-Length: ");
            syntax::push_number(out, length);
            out.extend_from_slice(b"\r\n");
        }
        Framing::Chunked => out.extend_from_slice(b"Transfer-Encoding: chunked\r\n"),
        Framing::Absent | Framing::UntilClose => {}
    }
}

/// Appends the line before a chunk's content. The caller writes a CRLF after the content.
pub fn write_chunk_size(out: &mut Vec<u8>, size: u64) {
    write!(out, "{size:x}\r\n").expect("a vector takes every write");
}
