//! The headers that a site's settings put on a response on its way out. None of them is ever stored.

use std::time::Duration;

use forecourt_config::{Rules, Site};
use forecourt_wire::url::Scheme;
use forecourt_wire::{Headers, Name, ResponseHead, Status, name, syntax};
use smallvec::SmallVec;

use super::Visit;

const HSTS: Name = Name::new("Strict-Transport-Security");
/// `Age` would be taken off the lifetime that we give.
const LIFETIME: [Name; 4] = [name::CACHE_CONTROL, name::EXPIRES, name::PRAGMA, name::AGE];

#[derive(Clone, Copy)]
pub struct Trimmings<'a> {
    rules: &'a Rules,
    expires: Option<Duration>,
    hsts: Option<&'a str>,
    http3_port: Option<u16>,
}

impl<'a> Trimmings<'a> {
    #[inline]
    pub fn new(site: &'a Site, rules: &'a Rules, visit: &Visit, status: Status) -> Self {
        Self {
            rules,
            expires: rules.expires.filter(|_| status.is_success() || matches!(status.0, 301 | 304 | 308)),
            hsts: site.hsts.as_deref().filter(|_| visit.scheme == Scheme::Https),
            http3_port: visit.http3_port(),
        }
    }

    /// With `is_shared`, the response is the same for everybody. With `is_exclusive`, only some may see it.
    pub fn apply(mut self, head: &mut ResponseHead, is_shared: bool, is_exclusive: bool) {
        let headers = &mut head.headers;
        self.expires.take_if(|_| !is_shared && headers.lists(name::CACHE_CONTROL, "no-store"));
        if self.replaces_anything() {
            headers.retain(|name, _| !self.replaces(name));
        }
        self.each_added(|name, value| headers.append(name, value));
        if is_exclusive || (self.expires.is_some() && !is_shared) {
            mark_private(headers);
        }
    }

    /// For a shared response whose header lines start at `start`.
    #[inline]
    pub fn apply_to_lines(self, out: &mut Vec<u8>, start: usize) {
        if self.replaces_anything() {
            let (mut read, mut kept) = (start, start);
            while let Some(length) = memchr::memchr(b'\n', &out[read..]).map(|end| end + 1) {
                if !self.replaces(Name::from_bytes(
                    out[read..].split(|byte| *byte == b':').next().unwrap_or_default(),
                )) {
                    out.copy_within(read..read + length, kept);
                    kept += length;
                }
                read += length;
            }
            out.truncate(kept);
        } else if self.http3_port.is_none() {
            return;
        }
        self.each_added(|name, value| {
            [name.as_bytes(), b": ", value, b"\r\n"].iter().for_each(|part| out.extend_from_slice(part))
        });
    }

    #[inline]
    fn replaces_anything(self) -> bool {
        self.expires.is_some() || self.hsts.is_some() || !self.rules.response_headers.is_empty()
    }

    #[inline]
    fn replaces(self, name: Name) -> bool {
        (self.expires.is_some() && LIFETIME.contains(&name))
            || (self.hsts.is_some() && name == HSTS)
            || self.rules.response_headers.replaces(name.as_bytes())
    }

    fn each_added(self, mut add: impl FnMut(Name, &[u8])) {
        let edits = &self.rules.response_headers;
        edits.added().iter().for_each(|(name, value)| add(name, value));
        let mut add_own = |name: Name, parts: &[&str]| {
            if !edits.replaces(name.as_bytes()) {
                let mut value = SmallVec::<[u8; 64]>::from_slice(parts[0].as_bytes());
                parts[1..].iter().for_each(|part| value.extend_from_slice(part.as_bytes()));
                add(name, &value);
            }
        };
        match self.expires.map(|expires| expires.as_secs()) {
            Some(0) => add_own(name::CACHE_CONTROL, &["no-cache"]),
            Some(seconds) => add_own(name::CACHE_CONTROL, &["max-age=", itoa::Buffer::new().format(seconds)]),
            None => {}
        }
        self.hsts.into_iter().for_each(|value| add_own(HSTS, &[value]));
        self.http3_port.into_iter().for_each(|port| {
            add_own(name::ALT_SVC, &["h3=\":", itoa::Buffer::new().format(port), "\"; ma=86400"])
        });
    }
}

/// Keeps a cache further on from giving the response to someone else.
pub(super) fn mark_private(headers: &mut Headers) {
    let is_for_shared_caches = |directive: &&[u8]| {
        ["public", "private", "s-maxage"].iter().any(|word| syntax::starts_with_ignore_case(directive, word))
    };
    let kept = headers.list(name::CACHE_CONTROL).filter(|directive| !is_for_shared_caches(directive));
    let value = [&b"private"[..]].into_iter().chain(kept).collect::<Vec<_>>().join(&b", "[..]);
    headers.retain(|name, _| {
        name != name::SURROGATE_CONTROL && !name.as_bytes().to_ascii_lowercase().ends_with(b"cache-control")
    });
    headers.append(name::CACHE_CONTROL, value);
}
