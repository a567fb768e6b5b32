//! Which requests an entry answers.

use forecourt_wire::url::Scheme;
use forecourt_wire::{Headers, Method, Name, Request, Timestamp};

use super::{Entry, Part};
use crate::policy::{Query, Vary};

impl Entry {
    /// Whether it is for this URL and these header values. [`Entry::is_for`] says whether the visitor may have it.
    #[inline]
    pub(crate) fn matches(&self, query: &Query) -> bool {
        self.key().0 == query.key.parts().0 && self.vary().selects(query, self.part(Part::Selector))
    }

    #[inline]
    pub(crate) fn is_for(&self, query: &Query) -> bool {
        self.layout.terms.allow(query)
    }

    /// Once it is stale, it may be for fewer visitors.
    pub(crate) fn is_still_for(&self, query: &Query, now: Timestamp) -> bool {
        self.is_for(query) && (self.lifetime().is_fresh(now) || self.layout.terms.allow_stale(query))
    }

    #[inline]
    pub(crate) fn follows_policy_of(&self, query: &Query) -> bool {
        self.layout.policy == query.policy.stamp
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
