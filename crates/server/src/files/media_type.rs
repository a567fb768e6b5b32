//! Chooses a static file's `Content-Type` by its extension.

/// The `Content-Type` for a file name. Text is declared as UTF-8, except HTML and XML, which can declare
/// their own charset. `default` is for a name whose extension is unknown.
pub fn of(name: &[u8], default: Option<&str>) -> String {
    let extension = name
        .rsplit(|byte| matches!(byte, b'.' | b'/'))
        .next()
        .filter(|last| name.len() > last.len() && name[name.len() - last.len() - 1] == b'.');
    let extension = String::from_utf8_lossy(extension.unwrap_or_default()).to_lowercase();
    // These override `mime_guess` where its table is out of date.
    let media_type = match extension.as_str() {
        "js" | "mjs" | "cjs" => "text/javascript",
        "map" => "application/json",
        "woff" => "font/woff",
        "m3u8" => "application/vnd.apple.mpegurl",
        "ts" => "video/mp2t",
        "xml" => "application/xml",
        other => match mime_guess::from_ext(other).first_raw() {
            Some(known) => known,
            None => return default.unwrap_or("application/octet-stream").into(),
        },
    };
    if media_type.starts_with("text/") && media_type != "text/html" {
        format!("{media_type}; charset=utf-8")
    } else {
        media_type.into()
    }
}

/// The `Content-Type` with this character set in the place of its own, if it is a type of text.
pub fn with_charset(content_type: String, charset: Option<&str>) -> String {
    match (content_type.split(';').next(), charset) {
        (Some(bare), Some(charset)) if bare.starts_with("text/") => format!("{bare}; charset={charset}"),
        _ => content_type,
    }
}
