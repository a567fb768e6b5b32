//! Reads files of a bounded size, and decodes their text as editors really save it.

use std::io::{self, Read};
use std::path::Path;

/// Reads a whole file, or fails with `FileTooLarge` if it has more than `limit` bytes, which is a whole number of MB.
pub fn read_limited(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        let message = format!("it is larger than {} MB", limit >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, as Notepad and PowerShell write it. Every kind of line end becomes
/// a line feed, and bytes that are not valid become U+FFFD.
pub fn decode_text(bytes: &[u8]) -> String {
    decode(bytes).0
}

/// Like [`decode_text`], but also returns whether any bytes were not valid.
pub(crate) fn decode(bytes: &[u8]) -> (String, bool) {
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
    (tidy(&text), had_errors)
}

/// Unifies the line ends, and drops a leftover byte-order mark and the Ctrl-Z with which DOS ended a file.
pub(crate) fn tidy(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}').replace("\r\n", "\n").replace('\r', "\n")
}
