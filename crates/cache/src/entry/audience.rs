//! Decides which requests a stored entry may answer: by URL, by variant, and by who is asking.

use forecourt_wire::{Status, Timestamp, name, syntax};

use super::{Entry, Mark, TextPart};
use crate::policy::{self, CookieKind, Directives, Query, Vary, Visitor, sharing, tags};

/// The prefixes of the media types of assets.
const ASSETS: [&str; 7] =
    ["image/", "font/", "audio/", "video/", "text/css", "text/javascript", "application/javascript"];

impl Entry {
    /// Whether the entry is for this URL and these header values. [`Entry::is_for`] says whether the visitor
    /// may have it.
    #[inline]
    pub(crate) fn matches(&self, query: &Query) -> bool {
        self.key().0 == query.key.parts().0 && self.vary().selects(query, self.part(TextPart::Selector))
    }

    /// Whether this kind of visitor may be given the entry.
    #[inline]
    pub(crate) fn is_for(&self, query: &Query) -> bool {
        let terms = self.layout.terms;
        terms.allow(query)
            && (terms.fetched_anonymously
                || terms.is_personal()
                || !self.was_fetched_with_learned_cookie(query))
            && (query.visitor != Visitor::Identified || self.is_for_identified(query))
    }

    /// Whether the entry was fetched with a cookie that the origin is now known to set. We may have learned
    /// that only after the entry was stored.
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

    /// Whether a logged-in visitor may be given the entry. They must not get a page made for an anonymous
    /// visitor, unless the origin means it for everyone. Style sheets, scripts and media are the same for all
    /// who may have them.
    fn is_for_identified(&self, query: &Query) -> bool {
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
            || policy::check_identity_in_vary(query.headers, query.policy, self.vary()).is_ok()
    }

    /// Whether this is a stranger's response that the origin means for logged-in visitors as well.
    #[inline]
    pub fn is_for_everybody(&self) -> bool {
        if !self.is(Mark::ForEverybody)
            && self.was_fetched_anonymously()
            && sharing::is_for_everybody(&self.full_head())
        {
            self.mark(Mark::ForEverybody);
        }
        self.is(Mark::ForEverybody)
    }

    /// Whether this is a 200 that is no page and no data, and so is unlikely to name its visitor.
    pub fn is_file(&self) -> bool {
        self.status() == Status::OK
            && sharing::is_file_type(self.field(name::CONTENT_TYPE).unwrap_or_default())
    }

    /// Like [`Entry::is_for`], but also applies the stricter rules for an entry that is stale.
    pub(crate) fn is_still_for(&self, query: &Query, now: Timestamp) -> bool {
        self.is_for(query) && (self.lifetime().is_fresh(now) || self.layout.terms.allow_stale(query))
    }

    /// The hash of the settings under which the entry was stored.
    #[inline]
    pub(crate) fn stamp(&self) -> u32 {
        self.layout.policy
    }

    /// Whether the entry's request met the conditions of the same routes as this one. If not, it can have
    /// other settings and still be current.
    pub(crate) fn is_on_branch_of(&self, query: &Query) -> bool {
        *Vary::split(self.part(TextPart::Selector)).0 == *Vary::branch(query)
    }

    /// Whether two entries of one URL answer the same requests. This compares values, because one may have
    /// been loaded from disk.
    pub(crate) fn is_same_variant(&self, other: &Entry) -> bool {
        self.was_fetched_anonymously() == other.was_fetched_anonymously()
            && [TextPart::Vary, TextPart::Selector]
                .into_iter()
                .all(|part| self.part(part) == other.part(part))
    }

    /// Whether the entry was selected by a header or a cookie of its request.
    pub fn is_variant(&self) -> bool {
        !self.part(TextPart::Selector).is_empty()
    }

    /// Whether the entry is for some logged-in visitors only, under `per_visitor` or `logged_in`.
    #[inline]
    pub fn is_personal(&self) -> bool {
        self.layout.terms.is_personal()
    }

    /// Whether the entry is the copy of a class or of a person, under `logged_in`.
    #[inline]
    pub fn is_for_sessions(&self) -> bool {
        self.layout.terms.is_for_sessions()
    }

    /// Whether the entry's request had no credentials, and no cookies that could stand for a login.
    pub fn was_fetched_anonymously(&self) -> bool {
        self.layout.terms.fetched_anonymously
    }
}
