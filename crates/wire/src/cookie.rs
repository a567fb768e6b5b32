//! Reads the `Cookie` and `Set-Cookie` fields, without copying them.

use crate::{Headers, Timestamp, name, syntax};

/// One cookie of a request.
#[derive(Clone, Copy, Debug)]
pub struct Cookie<'a> {
    pub name: &'a [u8],
    /// `name=value`, as sent.
    pub pair: &'a [u8],
}

impl<'a> Cookie<'a> {
    /// What follows the `=`.
    pub fn value(&self) -> &'a [u8] {
        syntax::split_once(self.pair, b'=').1.unwrap_or_default()
    }
}

/// The cookies in all of a request's `Cookie` lines.
pub fn cookies(headers: &Headers) -> impl Iterator<Item = Cookie<'_>> {
    headers
        .all(name::COOKIE)
        .flat_map(|line| line.split(|byte| *byte == b';'))
        .map(<[u8]>::trim_ascii)
        .filter(|pair| !pair.is_empty())
        .map(|pair| Cookie { name: syntax::split_once(pair, b'=').0, pair })
}

/// One `Set-Cookie` line (RFC 6265 §5.2).
pub struct SetCookie<'a> {
    /// The cookie's name. It is empty if the line has no `=`, because then the whole pair is a value.
    pub name: &'a [u8],
    /// The value, which the browser sends back as it is.
    pub value: &'a [u8],
    attributes: &'a [u8],
}

impl<'a> SetCookie<'a> {
    /// Splits the value of a `Set-Cookie` field. Any input is accepted.
    pub fn parse(line: &'a [u8]) -> Self {
        let (pair, attributes) = syntax::split_once(line, b';');
        let (name, value) = syntax::split_once(pair, b'=');
        Self {
            name: if value.is_some() { name } else { b"" },
            value: value.unwrap_or(name),
            attributes: attributes.unwrap_or_default(),
        }
    }

    /// The `Domain` attribute, without a leading dot.
    pub fn domain(&self) -> Option<&'a [u8]> {
        self.attribute("Domain").map(|domain| domain.strip_prefix(b".").unwrap_or(domain))
    }

    /// Whether this line tells the browser to delete the cookie. An unreadable `Expires` does not.
    pub fn is_deletion(&self, now: Timestamp) -> bool {
        if let Some(seconds) = self.attribute("Max-Age") {
            return seconds == b"0" || seconds.starts_with(b"-");
        }
        // Cookies often have hyphens in their dates, as in `Thu, 01-Jan-1970 00:00:01 GMT`.
        let spaced = |date: &[u8]| String::from_utf8_lossy(date).replace('-', " ");
        let expires =
            self.attribute("Expires").and_then(|date| Timestamp::from_http_date(spaced(date).as_bytes()));
        expires.is_some_and(|expires| expires < now)
    }

    fn attribute(&self, wanted: &str) -> Option<&'a [u8]> {
        let mut pairs =
            self.attributes.rsplit(|byte| *byte == b';').map(|pair| syntax::split_once(pair, b'='));
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))?.1
    }
}
