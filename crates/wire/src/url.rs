//! Parses, joins, escapes and normalises URLs, hosts and paths. A *target* is a path with its query.

use std::borrow::Cow;
use std::fmt;

/// The scheme of an HTTP URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    /// Reads `http` or `https`, in any case.
    pub fn parse(text: &[u8]) -> Option<Self> {
        [Self::Http, Self::Https]
            .into_iter()
            .find(|scheme| text.eq_ignore_ascii_case(scheme.as_str().as_bytes()))
    }

    /// The scheme in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

/// An absolute `http` or `https` URL, without its fragment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub scheme: Scheme,
    /// The host in lower case, with the port if one was written.
    pub authority: String,
    /// The path and query. It starts with a slash.
    pub target: String,
}

/// Why text is not an HTTP URL.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("a URL starts with http:// or https://")]
    Scheme,
    #[error("the URL has no valid host name")]
    Host,
}

impl Url {
    /// Reads a URL as a program or a person writes it. Spaces and letters outside ASCII are escaped, as a browser
    /// would send them.
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        let text = with_ascii_host(text.trim());
        let (scheme, authority, target) = split_absolute(&text)?;
        Ok(Self { scheme, authority: authority.to_ascii_lowercase(), target: escape_target(target) })
    }

    /// Like [`Url::parse`], but assumes `http` if the scheme is missing, as it often is on a command line.
    pub fn parse_typed(text: &str) -> Result<Self, UrlError> {
        let has_scheme = text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?']));
        if has_scheme { Self::parse(text) } else { Self::parse(&format!("http://{}", text.trim())) }
    }

    /// Resolves a reference, such as a `Location`, against this URL (RFC 3986 §5.2). Returns `None` if the
    /// result is not an HTTP URL.
    pub fn join(&self, reference: &str) -> Option<Self> {
        let path = split_target(&self.target).0;
        let target = match reference.as_bytes() {
            [b'/', b'/', ..] => return Self::parse(&format!("{}:{reference}", self.scheme.as_str())).ok(),
            [b'/', ..] => reference.to_owned(),
            [] | [b'#', ..] => self.target.clone(),
            [b'?', ..] => format!("{path}{reference}"),
            _ if reference.split(['/', '?', '#']).next()?.contains(':') => {
                return Self::parse(reference).ok();
            }
            _ => format!("{}{reference}", &path[..=path.rfind('/')?]),
        };
        let target = escape_target(&target);
        let path = split_target(&target).0;
        let tidy = String::from_utf8(remove_dot_segments(path.as_bytes())).ok()?;
        Some(Self { target: tidy + &target[path.len()..], ..self.clone() })
    }

    /// The host, without the port.
    pub fn host(&self) -> &str {
        &self.authority[..host_of(self.authority.as_bytes()).len()]
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme.as_str(), self.authority, self.target)
    }
}

/// A host name as browsers send it: `Bücher.example` becomes `xn--bcher-kva.example` (RFC 5891).
///
/// Returns `None` for a name that needs Unicode's tables to be normalised, such as one with a separate accent. Guessing
/// there would give a name that no browser asks for.
pub fn ascii_host(name: &str) -> Option<String> {
    let needs_tables = |letter: char| {
        letter.is_whitespace()
            || letter.is_control()
            || matches!(letter, '\u{a0}'..='\u{b6}' | '\u{300}'..='\u{36f}' | '\u{1100}'..='\u{11ff}')
            || matches!(letter, '\u{2000}'..='\u{218f}' | '\u{3099}' | '\u{309a}' | '\u{fb00}'..='\u{ffff}')
    };
    let label = |label: &str| {
        let lower: String = label.chars().flat_map(char::to_lowercase).collect();
        if lower.is_ascii() {
            Some(lower)
        } else if lower.contains(needs_tables) || lower.contains('*') {
            None
        } else {
            Some(format!("xn--{}", idna::punycode::encode_str(&lower)?))
        }
    };
    if name.len() > 1024 {
        return None;
    }
    Some(name.split(['.', '\u{3002}']).map(label).collect::<Option<Vec<_>>>()?.join("."))
}

/// A URL whose host, if it is an international name, is written as [`ascii_host`] gives it.
pub fn with_ascii_host(url: &str) -> Cow<'_, str> {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) else {
        return url.into();
    };
    let (host, rest) = rest.split_at(rest.find([':', '/', '?', '#', '$']).unwrap_or(rest.len()));
    match Some(host).filter(|host| !host.is_ascii()).and_then(ascii_host) {
        Some(host) => format!("{scheme}://{host}{rest}").into(),
        None => url.into(),
    }
}

/// The scheme, the authority, and whatever follows it.
pub(crate) fn split_absolute(text: &str) -> Result<(Scheme, &str, &str), UrlError> {
    let (scheme, rest) = text.split_once("://").ok_or(UrlError::Scheme)?;
    let scheme = Scheme::parse(scheme.as_bytes()).ok_or(UrlError::Scheme)?;
    let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if host_of(authority.as_bytes()).is_empty() || !is_authority(authority.as_bytes()) {
        return Err(UrlError::Host);
    }
    Ok((scheme, authority, target))
}

fn escape_target(text: &str) -> String {
    let target = text.split('#').next().unwrap_or(text);
    let start = if target.starts_with('/') { "" } else { "/" };
    format!("{start}{}", percent_encode(target.as_bytes(), b"!\"$%&'()*+,/:;<=>?@[\\]^`{|}"))
}

/// Splits a target into its path, and its query without the question mark.
#[inline]
pub fn split_target(target: &str) -> (&str, Option<&str>) {
    target
        .bytes()
        .position(|byte| byte == b'?')
        .map_or((target, None), |at| (&target[..at], Some(&target[at + 1..])))
}

/// Whether this is a host name or address, with or without a port.
#[inline]
pub fn is_authority(text: &[u8]) -> bool {
    let (host, port) = text.split_at(host_end(text));
    let host_is_valid = match host {
        [b'[', address @ .., b']'] => {
            address.iter().all(|b| b.is_ascii_hexdigit() || matches!(b, b':' | b'.'))
        }
        _ => host.iter().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'.' | b'-' | b'_')),
    };
    let port_is_valid = match port {
        [] => true,
        [b':', digits @ ..] => digits.len() <= 5 && digits.iter().all(u8::is_ascii_digit),
        _ => false,
    };
    host.len() <= 255 && host_is_valid && port_is_valid
}

/// The host without a port or a final dot.
#[inline]
pub fn host_of(authority: &[u8]) -> &[u8] {
    let host = &authority[..host_end(authority)];
    host.strip_suffix(b".").unwrap_or(host)
}

#[inline]
fn host_end(authority: &[u8]) -> usize {
    let end = match authority.first() {
        Some(b'[') => authority.iter().position(|byte| *byte == b']').map(|at| at + 1),
        _ => authority.iter().position(|byte| *byte == b':'),
    };
    end.unwrap_or(authority.len())
}

/// The canonical form of a path, against which routes and purges are matched. Escapes are decoded once,
/// repeated slashes are merged, and dot segments are resolved.
#[inline]
pub fn normalise_path(path: &[u8]) -> Cow<'_, [u8]> {
    // Without early exits, the compiler can vectorise this loop.
    let is_odd =
        |(byte, next): (&u8, &u8)| (*next == b'%') | ((*byte == b'/') & ((*next == b'/') | (*next == b'.')));
    let is_plain = path.first() != Some(&b'%')
        && !path.iter().zip(path.get(1..).unwrap_or_default()).fold(false, |odd, pair| odd | is_odd(pair));
    if is_plain { Cow::Borrowed(path) } else { Cow::Owned(remove_dot_segments(&percent_decode(path))) }
}

/// The decoded paths that other servers might take this one to mean. Servers differ in whether they resolve
/// dot segments at all, whether an escaped dot or slash counts for that, and whether an empty segment does.
pub fn other_readings(path: &[u8]) -> Vec<Vec<u8>> {
    let decoded = percent_decode(path);
    let mut readings = vec![merge_slashes(&decoded)];
    if !has_dot_segment(&decoded) {
        return readings;
    }
    type Decode = fn(&[u8]) -> Cow<'_, [u8]>;
    let (keep, decode): (Decode, Decode) = (|text| Cow::Borrowed(text), percent_decode);
    for (path, to_compare, to_finish) in
        [(path, keep, decode), (path, decode, decode), (&decoded, keep, keep)]
    {
        for path in [path, &merge_slashes(path)] {
            let mut segments = Vec::new();
            for segment in path.split(|byte| *byte == b'/').skip(1) {
                match &*to_compare(segment) {
                    b"." => {}
                    b".." => drop(segments.pop()),
                    _ => segments.push(segment),
                }
            }
            readings.push(merge_slashes(&to_finish(&[b"/", &segments.join(&b'/')[..]].concat())));
        }
    }
    readings
}

/// Whether a decoded path has a segment that some server resolves. On Windows a backslash ends one too.
pub fn has_dot_segment(path: &[u8]) -> bool {
    path.split(|byte| matches!(byte, b'/' | b'\\')).any(|segment| matches!(segment, b"." | b".."))
}

/// What may stand unescaped in a path, besides letters, digits and `-._~`.
pub const KEPT_IN_PATH: &[u8] = b"/!$&'()*+,:=@";

/// The parameters of a query string, with their values decoded as a form's are.
pub fn from_query(query: &str) -> impl Iterator<Item = (&str, String)> {
    query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (name, String::from_utf8_lossy(&percent_decode(value.replace('+', " ").as_bytes())).into_owned())
    })
}

/// Builds a query string from the parameters that have a value.
pub fn to_query<'a>(parameters: impl Iterator<Item = (&'a str, &'a Option<String>)>) -> String {
    let pair = |(name, value): (_, &Option<String>)| {
        Some(format!("{name}={}", percent_encode(value.as_ref()?.as_bytes(), b"")))
    };
    parameters.filter_map(pair).collect::<Vec<_>>().join("&")
}

/// Escapes all but letters, digits, `-._~` and the bytes in `kept`.
pub fn percent_encode(text: &[u8], kept: &[u8]) -> String {
    let mut encoded = String::with_capacity(text.len());
    for byte in text {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(byte) || kept.contains(byte) {
            encoded.push(char::from(*byte));
        } else {
            encoded.push_str(&format!("%{byte:02X}"));
        }
    }
    encoded
}

fn merge_slashes(path: &[u8]) -> Vec<u8> {
    let mut merged = path.to_vec();
    merged.dedup_by(|a, b| (*a, *b) == (b'/', b'/'));
    merged
}

/// Decodes percent escapes once. A percent sign that starts no escape is kept.
pub fn percent_decode(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'%') {
        return Cow::Borrowed(text);
    }
    let digit = |at: usize| char::from(*text.get(at)?).to_digit(16);
    let (mut decoded, mut at) = (Vec::with_capacity(text.len()), 0);
    while let Some(&byte) = text.get(at) {
        let escaped = (byte == b'%').then(|| Some(digit(at + 1)? * 16 + digit(at + 2)?)).flatten();
        decoded.push(escaped.map_or(byte, |value| value as u8));
        at += if escaped.is_some() { 3 } else { 1 };
    }
    Cow::Owned(decoded)
}

fn remove_dot_segments(path: &[u8]) -> Vec<u8> {
    let mut tidy = Vec::with_capacity(path.len());
    let mut names_folder = true;
    for segment in path.split(|byte| *byte == b'/') {
        names_folder = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            tidy.truncate(tidy.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
        } else if !names_folder {
            tidy.push(b'/');
            tidy.extend_from_slice(segment);
        }
    }
    if names_folder {
        tidy.push(b'/');
    }
    tidy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_normalises_alike() {
        for path in ["/a/b", "//a///b", "/%61/b", "/a/./b", "/x/../a/b", "/../a/b", "/a%2Fb", "/x/%2e%2E/a/b"]
        {
            assert_eq!(&*normalise_path(path.as_bytes()), b"/a/b", "{path}");
        }
        assert_eq!(&*normalise_path(b"/a/b/.."), b"/a/");
        assert_eq!(&*normalise_path(b"/100%/%2541"), b"/100%/%41");
    }

    #[test]
    fn typed_urls_become_what_a_browser_sends() {
        let url = Url::parse(" HTTP://Example.org:8000/caf\u{e9} au lait?x#top\n").unwrap();
        assert_eq!(url.to_string(), "http://example.org:8000/caf%C3%A9%20au%20lait?x");
        assert_eq!(url.host(), "example.org");
        assert_eq!(Url::parse("https://[::1]:8?q").unwrap().target, "/?q");
        assert_eq!(Url::parse("ftp://a/"), Err(UrlError::Scheme));
        assert_eq!(Url::parse("http://user@a/"), Err(UrlError::Host));
    }

    #[test]
    fn international_names_become_what_a_browser_sends() {
        for (name, sent) in [
            ("B\u{dc}cher.example", "xn--bcher-kva.example"),
            ("*.fa\u{df}.de", "*.xn--fa-hia.de"),
            ("\u{4f8b}\u{3048}\u{3002}\u{30c6}\u{30b9}\u{30c8}", "xn--r8jz45g.xn--zckzah"),
        ] {
            assert_eq!(ascii_host(name).as_deref(), Some(sent));
        }
        assert_eq!(ascii_host("bu\u{308}cher.example"), None);
        let url = Url::parse("https://b\u{fc}cher.example:8443/\u{fc}").unwrap();
        assert_eq!(url.to_string(), "https://xn--bcher-kva.example:8443/%C3%BC");
    }

    #[test]
    fn references_resolve_against_a_base() {
        let base = Url::parse("http://a/b/c?q").unwrap();
        for (reference, expected) in [
            ("d", "http://a/b/d"),
            ("../d?x=/../", "http://a/d?x=/../"),
            ("/d#f", "http://a/d"),
            ("?y", "http://a/b/c?y"),
            ("//z/d", "http://z/d"),
            ("https://z", "https://z/"),
        ] {
            assert_eq!(base.join(reference).unwrap().to_string(), expected);
        }
        assert_eq!(base.join("mailto:a@b"), None);
    }
}
