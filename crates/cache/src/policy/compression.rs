//! Decides which responses may be compressed, and are worth it.

use forecourt_wire::{Headers, Name, ResponseHead, Status, name, syntax};

/// The shortest body that is compressed. Below this, the saving is less than the headers that announce it.
pub const MIN_LENGTH: u64 = 256;

/// The compressible media types besides `text/*` and those that end in `+json` or `+xml`.
const MEDIA_TYPES: [&str; 16] = [
    "application/ecmascript",
    "application/javascript",
    "application/json",
    "application/vnd.ms-fontobject",
    "application/wasm",
    "application/x-font-ttf",
    "application/x-javascript",
    "application/x-ndjson",
    "application/xml",
    "application/yaml",
    "font/collection",
    "font/otf",
    "font/ttf",
    "image/bmp",
    "image/vnd.microsoft.icon",
    "image/x-icon",
];

/// Headers that describe the exact bytes of the body, which compressing would make false.
const BINDING: [Name; 5] = [
    name::CONTENT_RANGE,
    Name::new("Content-Digest"),
    Name::new("Content-MD5"),
    Name::new("Digest"),
    Name::new("Repr-Digest"),
];

/// Whether we may compress this response. `length` is `None` if it is not known yet.
pub fn is_compressible(head: &ResponseHead, length: Option<u64>) -> bool {
    length.is_none_or(|length| length >= MIN_LENGTH)
        && !head.headers.has(name::CONTENT_ENCODING)
        && may_recode(head)
}

/// Whether the body is gzip that we may decode. Some origins send gzip whatever they are asked for.
pub fn is_gzipped_text(head: &ResponseHead) -> bool {
    let mut codings = head.headers.list(name::CONTENT_ENCODING);
    codings.next().is_some_and(|coding| coding.eq_ignore_ascii_case(b"gzip"))
        && codings.next().is_none()
        && may_recode(head)
}

/// Whether the media type is one that compresses well.
pub fn is_text(headers: &Headers) -> bool {
    let media_type = headers.media_type();
    let ends_with = |end: &[u8]| {
        media_type.len().checked_sub(end.len()).is_some_and(|at| media_type[at..].eq_ignore_ascii_case(end))
    };
    syntax::starts_with_ignore_case(media_type, "text/")
        || ends_with(b"+json")
        || ends_with(b"+xml")
        || MEDIA_TYPES.iter().any(|known| media_type.eq_ignore_ascii_case(known.as_bytes()))
}

fn may_recode(head: &ResponseHead) -> bool {
    is_text(&head.headers)
        && head.status.allows_body()
        && head.status != Status::PARTIAL_CONTENT
        && !head.is_event_stream()
        && !head.headers.lists(name::CACHE_CONTROL, "no-transform")
        && !head.headers.has_any(&BINDING)
}

/// Adds `Accept-Encoding` to `Vary`, for caches downstream.
pub fn add_vary(headers: &mut Headers) {
    if headers.lists(name::VARY, "accept-encoding") || headers.lists(name::VARY, "*") {
        return;
    }
    match headers.joined(name::VARY).filter(|others| !others.is_empty()) {
        Some(others) => headers.set(name::VARY, [&others[..], b", Accept-Encoding"].concat()),
        None => headers.set(name::VARY, "Accept-Encoding"),
    }
}
