//! The headers that a site's settings put on a response on its way out. None of them is ever stored.

use std::time::Duration;

use forecourt_assets::{is_asset, is_versioned};
use forecourt_config::{Rules, Site};
use forecourt_wire::url::Scheme;
use forecourt_wire::{Headers, Name, ResponseHead, Status, name, syntax};
use smallvec::SmallVec;

use super::{Response, Task, Visit, jobs};

const HSTS: Name = Name::new("Strict-Transport-Security");
const ALLOW_ORIGIN: Name = Name::new("Access-Control-Allow-Origin");
const FAR_FUTURE: Duration = Duration::from_secs(365 * 24 * 3600);
/// `Age` would be taken off the lifetime that we give.
const LIFETIME: [Name; 4] = [name::CACHE_CONTROL, name::EXPIRES, name::PRAGMA, name::AGE];

#[derive(Clone, Copy)]
pub struct Trimmings<'a> {
    rules: &'a Rules,
    expires: Option<Duration>,
    is_immutable: bool,
    allows_any_origin: bool,
    hsts: Option<&'a str>,
    http3_port: Option<u16>,
}

impl Task<'_> {
    /// With `is_exclusive`, only some may see the response.
    pub(super) fn trim(&self, site: &Site, response: &mut Response, is_exclusive: bool) {
        let is_shared = response.cache_status.ttl.is_some() || !self.route.asks_origin();
        let head = &mut response.head;
        Trimmings::new(site, self.rules, &self.visit, head.status)
            .for_asset(&self.request.target, head.status, head.headers.as_bytes(), is_shared, is_exclusive)
            .apply(head, is_shared, is_exclusive);
        jobs::keep_from_caches(response);
    }
}

impl<'a> Trimmings<'a> {
    #[inline]
    pub fn new(site: &'a Site, rules: &'a Rules, visit: &Visit, status: Status) -> Self {
        Self {
            rules,
            expires: rules.expires.filter(|_| status.is_success() || matches!(status.0, 301 | 304 | 308)),
            is_immutable: false,
            allows_any_origin: false,
            hsts: site.hsts.as_deref().filter(|_| visit.scheme == Scheme::Https),
            http3_port: visit.http3_port(),
        }
    }

    /// Adds what the `assets` settings give to a response with these header lines.
    #[inline]
    pub fn for_asset(
        mut self,
        target: &str,
        status: Status,
        lines: &[u8],
        is_shared: bool,
        is_exclusive: bool,
    ) -> Self {
        let Some(assets) = self.rules.assets.as_deref().filter(|_| !is_exclusive && is_asset(target)) else {
            return self;
        };
        let fields = || Headers::split_lines(lines).map(|(name, value)| (Name::from_bytes(name), value));
        // Fonts, modules and whatever has `integrity` need it on another host. It opens nothing that takes credentials.
        self.allows_any_origin = assets.cdn.is_some() && fields().all(|(name, _)| name != ALLOW_ORIGIN);
        self.is_immutable = assets.far_future
            && is_shared
            && self.rules.expires.is_none()
            && matches!(status.0, 200 | 206 | 304)
            && is_versioned(target, assets)
            && !fields().any(forbids_far_future);
        self.expires = self.expires.or(self.is_immutable.then_some(FAR_FUTURE));
        self
    }

    /// With `is_shared`, the response is the same for everybody. With `is_exclusive`, only some may see it.
    fn apply(mut self, head: &mut ResponseHead, is_shared: bool, is_exclusive: bool) {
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
        } else if self.http3_port.is_none() && !self.allows_any_origin {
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
            Some(seconds) => {
                let more = if self.is_immutable { ", immutable" } else { "" };
                add_own(name::CACHE_CONTROL, &["max-age=", itoa::Buffer::new().format(seconds), more]);
            }
            None => {}
        }
        if self.allows_any_origin {
            add_own(ALLOW_ORIGIN, &["*"]);
        }
        self.hsts.into_iter().for_each(|value| add_own(HSTS, &[value]));
        self.http3_port.into_iter().for_each(|port| {
            add_own(name::ALT_SVC, &["h3=\":", itoa::Buffer::new().format(port), "\"; ma=86400"])
        });
    }
}

/// A page under an asset's URL is a fallback for one that is missing.
fn forbids_far_future((name, value): (Name, &[u8])) -> bool {
    let lists = |words: &[&str]| {
        syntax::list(value)
            .any(|member| words.iter().any(|word| syntax::starts_with_ignore_case(member, word)))
    };
    (name == name::CACHE_CONTROL && lists(&["private", "no-store", "no-cache", "no-transform"]))
        || (name == name::VARY && lists(&["cookie", "authorization"]))
        || (name == name::CONTENT_TYPE && lists(&["text/html"]))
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
