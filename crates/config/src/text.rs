//! Decodes text files as editors really save them.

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
