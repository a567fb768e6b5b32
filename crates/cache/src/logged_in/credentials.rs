//! Which cookies and headers are a site's credentials, and the requests that are personal only because of them.

use std::sync::Arc;

use foldhash::HashMap;
use forecourt_config::CachePolicy;
use forecourt_wire::cookie::{SetCookie, cookies};
use forecourt_wire::url::Scheme;
use forecourt_wire::{Headers, Name, Request, ResponseHead, name, syntax};
use parking_lot::RwLock;

use crate::policy::{DetachedQuery, Query};
use crate::{Cache, Purge, PurgeTarget};

const MAX_NAMES: usize = 16;
const MAX_NAME_LENGTH: usize = 128;
/// Among how many counters the credentials are divided. Other fronts are told a counter's number, so this must not
/// change.
pub(super) const LOGOUT_SLOTS: usize = 4096;
/// A logout is sent to other fronts as a purge of this tag, followed by the number of the cookie's counter.
pub(crate) const LOGOUT_TAG: &[u8] = b"forecourt-logout:";

/// The names of each site's credentials, by the name of the site.
#[derive(Default)]
pub(super) struct SiteCredentials(RwLock<HashMap<Box<str>, Arc<CredentialNames>>>);

/// All names that an application has listed in `Forecourt-Login`. Each may be a cookie's or a header's.
#[derive(Clone, Default)]
pub(crate) struct CredentialNames {
    names: Vec<Box<[u8]>>,
    /// A name had no room, so a request may have a credential that we would overlook.
    is_incomplete: bool,
}

/// A request that only its credentials keep from being anonymous.
pub struct Login {
    /// The query that the request would be without them.
    pub(super) query: DetachedQuery,
    pub(super) names: Arc<CredentialNames>,
}

/// One credential of a request.
#[derive(Clone, Copy)]
pub(super) struct Credential<'a> {
    pub is_cookie: bool,
    pub name: &'a [u8],
    pub value: &'a [u8],
}

impl CredentialNames {
    #[inline]
    pub fn has_cookie(&self, name: &[u8]) -> bool {
        self.names.iter().any(|own| **own == *name)
    }

    #[inline]
    pub fn has_header(&self, name: Name) -> bool {
        // A cookie may be called `host` or `accept`, which does not make that header a credential.
        (name == name::AUTHORIZATION || !name.is_common())
            && self.names.iter().any(|own| own.eq_ignore_ascii_case(name.as_bytes()))
    }

    pub(super) fn count(&self) -> usize {
        self.names.len()
    }

    /// All of a request's credentials.
    #[inline]
    pub(super) fn in_request<'a>(&self, request: &'a Headers) -> impl Iterator<Item = Credential<'a>> {
        let in_cookies = cookies(request).filter(|cookie| self.has_cookie(cookie.name));
        let in_headers = request.iter().filter(|(name, _)| self.has_header(*name));
        let of_header =
            |(name, value): (Name<'a>, _)| Credential { is_cookie: false, name: name.as_bytes(), value };
        in_cookies
            .map(|cookie| Credential { is_cookie: true, name: cookie.name, value: cookie.value() })
            .chain(in_headers.map(of_header))
    }

    fn add(&mut self, name: &[u8]) {
        if self.has_cookie(name) {
            return;
        }
        if self.names.len() < MAX_NAMES && name.len() <= MAX_NAME_LENGTH {
            self.names.push(name.into());
        } else {
            self.is_incomplete = true;
        }
    }
}

impl Credential<'_> {
    /// The number of this credential's counter of logouts. It is the same on every front.
    #[inline]
    pub fn slot(self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.value) % LOGOUT_SLOTS as u64
    }
}

impl SiteCredentials {
    #[inline]
    pub fn of(&self, site: &str) -> Option<Arc<CredentialNames>> {
        self.0.read().get(site).cloned()
    }
}

impl Cache {
    /// Records the names that a site's application has listed in `Forecourt-Login`.
    pub fn learn_credentials<'a>(&self, site: &str, listed: impl Iterator<Item = &'a [u8]>) {
        let table = &self.logged_in.credentials;
        let known = table.of(site).unwrap_or_default();
        let new: Vec<_> = listed.filter(|name| !known.has_cookie(name)).collect();
        if new.is_empty() || known.is_incomplete {
            return;
        }
        let mut sites = table.0.write();
        let mut names = sites.get(site).map(|names| CredentialNames::clone(names)).unwrap_or_default();
        new.into_iter().for_each(|name| names.add(name));
        if names.is_incomplete {
            self.log.warn(format_args!(
                "the logged-in visitors of {site} no longer share pages, because `Forecourt-Login` has named more than \
                 {MAX_NAMES} credentials, or one of over {MAX_NAME_LENGTH} bytes"
            ));
        }
        sites.insert(site.into(), Arc::new(names));
    }

    /// Whether a site's application has named any credential.
    pub fn knows_credentials(&self, site: &str) -> bool {
        self.logged_in.credentials.of(site).is_some()
    }

    /// The login that a request stands for, if it has credentials and no other reason to bypass the cache.
    pub fn login(
        &self,
        site: &str,
        (request, scheme): (&Request, Scheme),
        policy: &CachePolicy,
        may_purge: impl FnOnce() -> bool,
    ) -> Option<Login> {
        let names = self.logged_in.credentials.of(site).filter(|names| !names.is_incomplete)?;
        if names.in_request(&request.headers).all(|credential| syntax::unquote(credential.value).is_empty()) {
            return None;
        }
        let query = Query::apart_from(&names, request, scheme, policy, may_purge)?.detach();
        Some(Login { query, names })
    }

    /// Ends the sessions of a request whose response is a 401, or sets or deletes one of its credentials. `is_real` says
    /// whether the application has ever accepted a cookie. For such a cookie the result has a purge, by which other
    /// servers end the same sessions.
    pub fn end_sessions(
        &self,
        site: &str,
        request: &Headers,
        response: &ResponseHead,
        is_real: impl Fn(&[u8], &[u8]) -> bool,
    ) -> Vec<Purge> {
        let Some(names) = self.logged_in.credentials.of(site) else { return Vec::new() };
        let (is_refused, now) = (response.status.0 == 401, self.clock.now());
        let set = || {
            let all = response.headers.all(name::SET_COOKIE).map(SetCookie::parse);
            all.filter(|cookie| names.has_cookie(cookie.name))
        };
        if !is_refused && set().next().is_none() {
            return Vec::new();
        }
        let mut notices = Vec::new();
        for credential in names.in_request(request).take(MAX_NAMES) {
            self.logged_in.logouts.advance(credential.slot());
            let is_replaced = set().any(|cookie| cookie.is_deletion(now) || cookie.value != credential.value);
            // Purges are written to disk, where even a few bits of a password's hash must not go.
            if credential.is_cookie
                && (is_refused || is_replaced)
                && is_real(credential.name, credential.value)
            {
                let tag = [LOGOUT_TAG, credential.slot().to_string().as_bytes()].concat();
                notices.push(Purge { host: Some(site.into()), selection: PurgeTarget::Tag(tag), soft: true });
            }
        }
        notices
    }

    /// Ends the sessions that a purge names, if [`Self::end_sessions`] has made it.
    pub(crate) fn note_logout_in(&self, purge: &Purge) {
        if let PurgeTarget::Tag(tag) = &purge.selection
            && let Some(slot) = tag.strip_prefix(LOGOUT_TAG).and_then(syntax::number)
        {
            self.logged_in.logouts.advance(slot);
        }
    }
}
