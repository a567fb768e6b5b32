//! Tells from a URL alone whether it names an asset, and whether it names one fixed version of it.

use forecourt_config::Assets;
use forecourt_wire::url;

const EXTENSIONS: [&str; 27] = [
    "css", "js", "mjs", "wasm", "avif", "bmp", "gif", "ico", "jpeg", "jpg", "jxl", "png", "svg", "webp",
    "eot", "otf", "ttf", "woff", "woff2", "m4a", "m4v", "mp3", "mp4", "ogg", "ogv", "opus", "webm",
];
const VERSION_PARAMETERS: [&str; 5] = ["v", "ver", "version", "rev", "hash"];
const MIN_HASH: usize = 8;

/// Whether the URL's extension is that of a style sheet, script, image, font or media file.
pub fn is_asset(target: &str) -> bool {
    let name = file_name(target);
    let has_extension =
        |(_, extension): (&str, &str)| EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension));
    name.rsplit_once('.').is_some_and(has_extension)
}

/// Whether the URL has a version or a hash, so that its content never changes. A hash in a directory's name
/// does not count, because it is just as often the ID of something that changes.
pub fn is_versioned(target: &str, assets: &Assets) -> bool {
    let is_version = |pair: &str| match pair.split_once('=') {
        Some((name, value)) => {
            VERSION_PARAMETERS.contains(&name) && value.bytes().any(|byte| byte.is_ascii_digit())
        }
        None => is_hexadecimal(pair),
    };
    // Digits alone are a date or a serial number.
    let is_hash = |word: &str| {
        is_hexadecimal(word)
            && word.bytes().any(|byte| byte.is_ascii_digit())
            && word.bytes().any(|byte| byte.is_ascii_lowercase())
    };
    url::split_target(target).1.is_some_and(|query| query.split('&').any(is_version))
        || file_name(target).split(['.', '-', '_']).any(is_hash)
        || assets.is_versioned(target)
}

pub(crate) fn file_name(target: &str) -> &str {
    url::split_target(target).0.rsplit('/').next().unwrap_or_default()
}

fn is_hexadecimal(word: &str) -> bool {
    word.len() >= MIN_HASH && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}
