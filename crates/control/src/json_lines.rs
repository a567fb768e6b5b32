//! The framing of messages between processes and between machines: one JSON value on each line.

use std::io::{self, ErrorKind};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Returns the message's line, with its newline.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Parses what was read up to a newline, `limit` bytes or the end of the stream. If the stream ended first, the error
/// says that `sender` has hung up.
pub fn decode<T: DeserializeOwned>(line: &[u8], limit: u64, sender: &str) -> io::Result<T> {
    match line.last() {
        Some(b'\n') => Ok(serde_json::from_slice(line)?),
        _ if line.len() as u64 == limit => {
            Err(io::Error::new(ErrorKind::InvalidData, "a message is too long"))
        }
        _ => Err(io::Error::new(ErrorKind::UnexpectedEof, format!("{sender} has hung up"))),
    }
}
