//! The small grammars that many fields share (RFC 9110 §5.6).

/// The non-empty members of a comma-separated list. A comma inside quotes does not separate.
pub fn list(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let end = member_end(rest);
            let member = rest[..end].trim_ascii();
            rest = rest.get(end + 1..).unwrap_or_default();
            if !member.is_empty() {
                return Some(member);
            }
        }
        None
    })
}

fn member_end(text: &[u8]) -> usize {
    // Most members have no quotes, and then need no state.
    match text.iter().position(|byte| matches!(byte, b',' | b'"')) {
        Some(at) if text[at] == b'"' => {}
        at => return at.unwrap_or(text.len()),
    }
    let (mut quoted, mut escaped) = (false, false);
    for (at, byte) in text.iter().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' => quoted = !quoted,
            b',' if !quoted => return at,
            _ => {}
        }
    }
    text.len()
}

/// The text before and after the first separator, both trimmed.
pub fn split_once(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    match text.iter().position(|byte| *byte == separator) {
        Some(at) => (text[..at].trim_ascii(), Some(text[at + 1..].trim_ascii())),
        None => (text.trim_ascii(), None),
    }
}

/// Removes surrounding double quotes, if there are any. Escapes are left as they are.
pub fn unquote(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(text)
}

/// Parses decimal digits, with nothing else around them. A number too large to hold becomes `u64::MAX`.
pub fn number(text: &[u8]) -> Option<u64> {
    if text.is_empty() {
        return None;
    }
    text.iter().try_fold(0u64, |sum, byte| {
        byte.is_ascii_digit().then(|| sum.saturating_mul(10).saturating_add(u64::from(byte - b'0')))
    })
}

/// Splits a member such as `gzip;q=0.5` into its value and its weight in thousandths (RFC 9110 §12.4.2). A
/// weight that is not a number counts as zero.
#[inline]
pub fn split_weight(member: &[u8]) -> (&[u8], u16) {
    let (choice, parameter) = split_once(member, b';');
    let weight = |parameter| {
        let value: f32 = str::from_utf8(split_once(parameter, b'=').1?).ok()?.parse().ok()?;
        Some((value.clamp(0.0, 1.0) * 1000.0).round() as u16)
    };
    (choice, parameter.map_or(Some(1000), weight).unwrap_or(0))
}

/// The bytes in lower-case hexadecimal.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether the text is a token (RFC 9110 §5.6.2), as a field name or a method must be.
pub fn is_token(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|b| b.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(b))
}

/// Whether the text starts with this prefix, ignoring ASCII case.
pub fn starts_with_ignore_case(text: &[u8], prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// Whether an application may read a header's name as starting with this prefix. Case is ignored and all punctuation counts
/// as a hyphen, because PHP and WSGI cannot tell `Remote_User` or `Remote.User` from `Remote-User`.
#[inline]
pub fn name_starts_like(name: &[u8], prefix: &str) -> bool {
    let plain = |byte: u8| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'-' };
    name.len() >= prefix.len()
        && name.iter().zip(prefix.bytes()).all(|(theirs, ours)| plain(*theirs) == plain(ours))
}

/// Turns a client's bytes into text that is safe to print. It can neither control a terminal nor change the
/// direction of the text after it.
pub fn printable(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    let text = String::from_utf8_lossy(bytes);
    if text.contains(is_unsafe_to_print) { text.replace(is_unsafe_to_print, "\u{fffd}").into() } else { text }
}

/// Whether [`printable`] replaces this character.
pub fn is_unsafe_to_print(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Appends a number in decimal.
#[inline]
pub fn push_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_skip_empty_members_and_respect_quotes() {
        let members: Vec<_> = list(br#" , a="x,\"y", ,b ,"#).collect();
        assert_eq!(members, [&br#"a="x,\"y""#[..], b"b"]);
    }

    #[test]
    fn numbers_are_digits_only() {
        assert_eq!(number(b"0036"), Some(36));
        assert_eq!(number(b"99999999999999999999999"), Some(u64::MAX));
        for text in ["", "+1", "-1", "1.0", "1 ", "0x1"] {
            assert_eq!(number(text.as_bytes()), None, "{text}");
        }
    }
}
