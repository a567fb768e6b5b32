//! Which requests an entry answers.

use forecourt_wire::url::Scheme;
use forecourt_wire::{Headers, Method, Name, Request, Status, Timestamp, name, syntax};

use super::{Entry, Part};
use crate::policy::{self, CookieKind, Directives, Query, Vary, Visitor, tags};

/// How the media types of assets start.
const ASSETS: [&str; 7] =
    ["image/", "font/", "audio/", "video/", "text/css", "text/javascript", "application/javascript"];

impl Entry {
    /// Whether it is for this URL and these header values. [`Entry::is_for`] says whether the visitor may have it.
    #[inline]
    pub(crate) fn matches(&self, query: &Query) -> bool {
        self.key().0 == query.key.parts().0 && self.vary().selects(query, self.part(Part::Selector))
    }

    #[inline]
    pub(crate) fn is_for(&self, query: &Query) -> bool {
        let terms = self.layout.terms;
        terms.allow(query)
            && (terms.fetched_anonymously
                || terms.is_personal()
                || !self.was_fetched_with_learned_cookie(query))
            && (query.visitor != Visitor::Identified || self.suits_identified(query))
    }

    /// The origin may have set one of its request's cookies only after it was stored, or before we were there.
    fn was_fetched_with_learned_cookie(&self, query: &Query) -> bool {
        let is_learned = |name| CookieKind::of(name, query.policy) == CookieKind::Learned;
        match self.field(tags::FETCHED_WITH) {
            Some(names) => !names.is_empty() && names.split(|byte| *byte == b';').any(is_learned),
            // Version 0.1 did not note the names, so they may have been any.
            None => {
                query.policy.learn_cookies
                    && !self.vary().lists(name::COOKIE)
                    && !policy::is_declared_public(&self.full_head().headers)
            }
        }
    }

    /// Somebody who is logged in must not get the page that was made for a stranger, unless the origin means it for
    /// all. Style sheets, scripts and media look the same to everybody who may have them.
    fn suits_identified(&self, query: &Query) -> bool {
        let media_type = self.field(name::CONTENT_TYPE).unwrap_or_default();
        let is_of_type = |start: &str| syntax::starts_with_ignore_case(media_type, start);
        // Plain text is no page either, so it follows RFC 9111 wherever the user has left the origin in charge.
        let is_plain = is_of_type("text/plain") && !query.policy.overrules_origin();
        if self.status() == Status::OK && (is_plain || ASSETS.into_iter().any(is_of_type)) {
            return true;
        }
        let headers = self.full_head().headers;
        policy::is_declared_public(&headers)
            || Directives::targeted(&headers).is_some_and(|said| said.max_age.is_some())
            || policy::check_told_apart(query.headers, query.policy, self.vary()).is_ok()
    }

    /// Once it is stale, it may be for fewer visitors.
    pub(crate) fn is_still_for(&self, query: &Query, now: Timestamp) -> bool {
        self.is_for(query) && (self.lifetime().is_fresh(now) || self.layout.terms.allow_stale(query))
    }

    /// The stamp of the settings that admitted it.
    #[inline]
    pub(crate) fn stamp(&self) -> u32 {
        self.layout.policy
    }

    /// Whether its request met the conditions of the same routes. If not, its policy may differ and be current too.
    pub(crate) fn is_on_branch_of(&self, query: &Query) -> bool {
        *Vary::split(self.part(Part::Selector)).0 == *Vary::branch(query)
    }

    /// Of two entries for one URL: whether they answer the same requests. One may have come by way of the disk.
    pub(crate) fn is_same_variant(&self, other: &Entry) -> bool {
        self.was_fetched_anonymously() == other.was_fetched_anonymously()
            && [Part::Vary, Part::Selector].into_iter().all(|part| self.part(part) == other.part(part))
    }

    /// Whether it was chosen by a header or a cookie that its request had.
    pub fn is_variant(&self) -> bool {
        !self.part(Part::Selector).is_empty()
    }

    #[inline]
    pub fn is_personal(&self) -> bool {
        self.layout.terms.is_personal()
    }

    pub fn was_fetched_anonymously(&self) -> bool {
        self.layout.terms.fetched_anonymously
    }

    /// A request that selects this variant.
    pub fn request(&self) -> (Scheme, Request) {
        let key = self.key();
        let mut request = Request::new(Method::Get, key.authority(), key.target());
        for (name, value) in Headers::split_lines(Vary::split(self.part(Part::Selector)).1) {
            request.headers.append(Name::from_bytes(name), value);
        }
        (key.scheme(), request)
    }
}
