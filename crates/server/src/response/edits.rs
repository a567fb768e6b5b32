//! The headers that a site's settings put on a response on its way out: `response_headers`, `expires`, HSTS, `Alt-Svc`, the
//! headers of assets, and `private` behind a guard. None of them is ever stored.

use std::time::Duration;

use forecourt_assets::{is_asset, is_versioned};
use forecourt_config::{Rules, Site};
use forecourt_wire::url::Scheme;
use forecourt_wire::{Headers, Name, Request, Status, name, syntax};
use smallvec::SmallVec;

use super::cors;
use super::head::{FieldList, values};
use crate::client::ClientInfo;

const HSTS: Name = Name::new("Strict-Transport-Security");
const ALLOW_ORIGIN: Name = Name::new("Access-Control-Allow-Origin");
const FAR_FUTURE: Duration = Duration::from_secs(365 * 24 * 3600);
/// The fields that `expires` replaces. `Age` is among them, since it would be taken off the lifetime that we give.
const LIFETIME: [Name; 4] = [name::CACHE_CONTROL, name::EXPIRES, name::PRAGMA, name::AGE];

/// What the edits depend on, apart from the response itself.
#[derive(Clone, Copy)]
pub struct ResponseEdits<'a> {
    pub site: &'a Site,
    pub rules: &'a Rules,
    pub client: &'a ClientInfo,
    pub request: &'a Request,
    /// The response is the same for everybody: it is stored, a file, or fixed.
    pub is_shared: bool,
    /// Only some visitors may see the response, so no cache further on may keep it.
    pub is_restricted: bool,
}

impl ResponseEdits<'_> {
    /// Edits the fields of a response with this status.
    #[inline]
    pub fn apply(&self, status: Status, fields: &mut impl FieldList) {
        let (allows_any_origin, is_immutable) = self.for_asset(status, fields.lines());
        let expires = if is_immutable { Some(FAR_FUTURE) } else { self.expires(status, fields.lines()) };
        let hsts = if self.client.scheme == Scheme::Https { self.site.hsts.as_deref() } else { None };
        let configured = &self.rules.response_headers;
        if expires.is_some() || hsts.is_some() || !configured.is_empty() {
            // A coding that the site states is that of its files, and not of an error page.
            let keeps_coding = status.0 >= 400 && configured.replaces(name::CONTENT_ENCODING.as_bytes());
            let is_kept = |name: Name| keeps_coding && name == name::CONTENT_ENCODING;
            fields.remove_if(|name| {
                (expires.is_some() && LIFETIME.contains(&name))
                    || (hsts.is_some() && name == HSTS)
                    || (configured.replaces(name.as_bytes()) && !is_kept(name))
            });
            if keeps_coding {
                let added = configured.added().iter().filter(|(name, _)| !is_kept(*name));
                added.for_each(|(name, value)| fields.add(name, &[value]));
            } else {
                fields.add_lines(configured.added().as_bytes());
            }
        }
        // The site's own `response_headers` win over the fields that Forecourt adds.
        let mut add = |name: Name, parts: &[&[u8]]| {
            if !configured.replaces(name.as_bytes()) {
                fields.add(name, parts);
            }
        };
        if let Some(seconds) = expires.map(|expires| expires.as_secs()) {
            let mut digits = itoa::Buffer::new();
            let (name, number) =
                if seconds == 0 { ("no-cache", "") } else { ("max-age=", digits.format(seconds)) };
            let more = if is_immutable { Some("immutable") } else { self.rules.cache_control.as_deref() };
            let parts = [name, number, more.map_or("", |_| ", "), more.unwrap_or_default()];
            add(name::CACHE_CONTROL, &parts.map(str::as_bytes));
        }
        if allows_any_origin {
            add(ALLOW_ORIGIN, &[b"*"]);
        }
        if let Some(hsts) = hsts {
            add(HSTS, &[hsts.as_bytes()]);
        }
        if let Some(port) = self.client.http3_port() {
            add(name::ALT_SVC, &[b"h3=\":", itoa::Buffer::new().format(port).as_bytes(), b"\"; ma=86400"]);
        }
        if let Some(allowed) = &self.rules.cors {
            cors::allow(allowed, self.request, fields);
        }
        if self.is_restricted || (expires.is_some() && !self.is_shared) {
            mark_private(fields);
        }
    }

    /// The lifetime that `expires` or `default_expires` gives this response. An origin's `no-store` on a page of one
    /// visitor's stands.
    #[inline]
    fn expires(&self, status: Status, lines: &[u8]) -> Option<Duration> {
        let has_own =
            || values(lines, name::CACHE_CONTROL).chain(values(lines, name::EXPIRES)).next().is_some();
        let expires = self.rules.expires.or_else(|| self.rules.default_expires.filter(|_| !has_own()))?;
        let is_no_store = || directives(lines).any(|directive| directive.eq_ignore_ascii_case(b"no-store"));
        let applies = status.is_success() || matches!(status.0, 301 | 304 | 308);
        (applies && (self.is_shared || !is_no_store())).then_some(expires)
    }

    /// What the `assets` settings give this response: whether any origin may read it, and whether it is immutable.
    #[inline]
    fn for_asset(&self, status: Status, lines: &[u8]) -> (bool, bool) {
        match self.rules.assets.as_deref() {
            Some(assets) if !self.is_restricted && is_asset(&self.request.target) => (
                // Fonts, modules and whatever has `integrity` need this on a CDN's host. It opens nothing that takes
                // credentials.
                assets.cdn.is_some() && values(lines, ALLOW_ORIGIN).next().is_none(),
                assets.far_future
                    && self.is_shared
                    && self.rules.expires.or(self.rules.default_expires).is_none()
                    && matches!(status.0, 200 | 206 | 304)
                    && is_versioned(&self.request.target, assets)
                    && !Headers::split_lines(lines).any(forbids_far_future),
            ),
            _ => (false, false),
        }
    }
}

/// Keeps a cache further on from giving the response to someone else.
pub fn mark_private(fields: &mut impl FieldList) {
    let mut value = SmallVec::<[u8; 200]>::from_slice(b"private");
    for directive in directives(fields.lines()) {
        if !["public", "private", "s-maxage"]
            .iter()
            .any(|word| syntax::starts_with_ignore_case(directive, word))
        {
            value.extend_from_slice(b", ");
            value.extend_from_slice(directive);
        }
    }
    fields.remove_if(|name| {
        let ending = name.as_bytes().last_chunk::<13>();
        name == name::SURROGATE_CONTROL
            || ending.is_some_and(|ending| ending.eq_ignore_ascii_case(b"cache-control"))
    });
    fields.add(name::CACHE_CONTROL, &[&value]);
}

fn directives(lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    values(lines, name::CACHE_CONTROL).flat_map(syntax::list)
}

/// Whether a field rules out `immutable`. HTML does, since a page under an asset's URL stands in for a missing asset.
fn forbids_far_future((name, value): (&[u8], &[u8])) -> bool {
    let words: &[&str] = match Name::from_bytes(name) {
        name if name == name::CACHE_CONTROL => &["private", "no-store", "no-cache", "no-transform"],
        name if name == name::VARY => &["cookie", "authorization"],
        name if name == name::CONTENT_TYPE => &["text/html"],
        _ => return false,
    };
    syntax::list(value).any(|member| words.iter().any(|word| syntax::starts_with_ignore_case(member, word)))
}
