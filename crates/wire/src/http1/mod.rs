//! HTTP/1.0 and 1.1 (RFC 9112): one strict codec for both directions.
//!
//! A message whose length two readers could understand differently is refused, never guessed at. Heads are always
//! written anew from their parsed form, so no quirk of the sender's spelling reaches the next hop.

mod body;
mod parse;
mod write;

pub use body::{BodyDecoder, Decoded};
pub use parse::{ParsedHead, parse_request, parse_response};
pub(crate) use parse::{stated_length, syntax_error};
pub use write::{
    LAST_CHUNK, write_chunk_size, write_framing, write_request, write_response, write_status_line,
};

use crate::Status;

/// The longest path and query of a request, in bytes.
pub const MAX_TARGET: usize = 32 << 10;
/// The longest head of a request, in bytes.
pub const MAX_REQUEST_HEAD: usize = 64 << 10;
/// The most header fields in a request.
pub const MAX_REQUEST_FIELDS: usize = 256;
/// The longest head of a response, in bytes. It is large because shops send a hundred kilobytes of cache
/// tags.
pub const MAX_RESPONSE_HEAD: usize = 2 << 20;
/// The most header fields in a response.
pub const MAX_RESPONSE_FIELDS: usize = 1024;
/// The most bytes in a chunk's size line with its extensions, or in all trailers together.
pub const MAX_CHUNK_METADATA: usize = 16 << 10;

/// How the end of a body is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// There is no body, and no framing field.
    Absent,
    Length(u64),
    Chunked,
    UntilClose,
}

impl Framing {
    /// The body's length, if the head states it.
    pub fn length(self) -> Option<u64> {
        match self {
            Self::Absent => Some(0),
            Self::Length(length) => Some(length),
            Self::Chunked | Self::UntilClose => None,
        }
    }
}

/// Why a message is not valid HTTP/1, or is over a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the first line is not HTTP/1")]
    StartLine,
    #[error("only HTTP/1.0 and HTTP/1.1 are spoken here")]
    Version,
    #[error("a header line is malformed")]
    Field,
    #[error("the request's target is neither a path nor an HTTP URL")]
    Target,
    #[error("the Host header is missing, repeated or malformed")]
    Host,
    #[error("the URL is longer than {} kB", MAX_TARGET >> 10)]
    TargetTooLong,
    #[error("the headers are too large")]
    HeadTooLarge,
    #[error("there are too many headers")]
    TooManyFields,
    #[error("Content-Length is not one plain number")]
    Length,
    #[error("Transfer-Encoding leaves the body's length in doubt")]
    AmbiguousFraming,
    #[error("the only transfer coding supported is chunked")]
    TransferCoding,
    #[error("a chunk is malformed")]
    Chunk,
    #[error("the connection closed in the middle of the message")]
    Truncated,
}

impl Error {
    /// The status with which to refuse a request that has this error.
    pub fn status(self) -> Status {
        Status(match self {
            Self::TargetTooLong => 414,
            Self::HeadTooLarge | Self::TooManyFields => 431,
            Self::TransferCoding => 501,
            Self::Version => 505,
            _ => 400,
        })
    }
}
