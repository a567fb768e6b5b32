//! Reads cache tags, by which an origin groups responses for purging. This module also lists the response
//! headers that are meant only for this cache.

use forecourt_wire::{Headers, Name, name, syntax};

use super::{reports, sharing};

/// The limit on all tag fields of one response together. A response with more is not stored, because dropping
/// some tags would lose purges.
pub const MAX_TAG_BYTES: usize = 256 << 10;

/// The header by which an origin names the item that a response counts as a view of.
pub const COUNT: Name = Name::new("Forecourt-Count");

/// A header that we add to an entry that was fetched with cookies. It names those that might have made the
/// response personal.
pub(crate) const FETCHED_WITH: Name = Name::new("Forecourt-Fetched-With");

const CACHE_GROUPS: Name = Name::new("Cache-Groups");
const LITESPEED_TAG: Name = Name::new("X-LiteSpeed-Tag");

const TAG_FIELDS: [Name; 9] = [
    CACHE_GROUPS,
    Name::new("Surrogate-Key"),
    Name::new("xkey"),
    Name::new("Cache-Tag"),
    Name::new("Cache-Tags"),
    Name::new("Purge-Cache-Tags"),
    Name::new("X-Cache-Tags"),
    Name::new("X-Magento-Tags"),
    LITESPEED_TAG,
];

/// Whether a response header holds cache tags, in any of the dialects.
pub fn is_tag_field(name: Name) -> bool {
    !name.is_common() && TAG_FIELDS.contains(&name)
}

/// Whether a response field is an instruction to this cache, which visitors do not get to see.
#[inline]
pub fn is_for_cache(name: Name) -> bool {
    if name.is_common() {
        return name == name::SURROGATE_CONTROL;
    }
    is_tag_field(name)
        || name == COUNT
        || name == FETCHED_WITH
        || reports::FIELDS.contains(&name)
        || sharing::FIELDS.contains(&name)
        || syntax::starts_with_ignore_case(name.as_bytes(), "X-LiteSpeed-")
}

/// The tags in stored header lines.
pub fn in_lines(lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    let fields = Headers::split_lines(lines).map(|(name, value)| (Name::from_bytes(name), value));
    fields.filter(|(name, _)| is_tag_field(*name)).flat_map(|(name, value)| {
        let (structured, plain) = if name == CACHE_GROUPS { (value, &b""[..]) } else { (&b""[..], value) };
        let unmarked = move |tag| {
            if name == LITESPEED_TAG { <[u8]>::strip_prefix(tag, b"public:").unwrap_or(tag) } else { tag }
        };
        groups(structured).chain(split(plain).map(unmarked))
    })
}

/// Splits a header's value into tags. Some applications separate them with commas, and some with spaces.
pub fn split(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| matches!(byte, b',' | b' ' | b'\t')).filter(|tag| !tag.is_empty())
}

/// The strings in a list of cache groups (RFC 9875), without their parameters. Escapes stay as they are written.
pub fn groups(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    syntax::list(value).map(|member| match member.strip_prefix(b"\"") {
        Some(quoted) => {
            let mut escaped = false;
            let is_end = |byte: &u8| {
                let was_escaped = escaped;
                escaped = !was_escaped && *byte == b'\\';
                !was_escaped && *byte == b'"'
            };
            &quoted[..quoted.iter().position(is_end).unwrap_or(quoted.len())]
        }
        None => syntax::split_once(member, b';').0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dialect_gives_plain_tags() {
        let headers = Headers::from_iter([
            ("Cache-Groups", r#""a b";x=1, "c,\"d""#),
            ("X-Other", "no"),
            ("surrogate-key", "e  f"),
            ("X-Magento-Tags", "g,h"),
            ("X-LiteSpeed-Tag", "public:i"),
        ]);
        let tags: Vec<_> = in_lines(headers.as_bytes()).map(|tag| str::from_utf8(tag).unwrap()).collect();
        assert_eq!(tags, ["a b", r#"c,\"d"#, "e", "f", "g", "h", "i"]);
    }
}
