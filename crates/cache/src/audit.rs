//! The cache's part of the audit: which stored pages may be rendered again for a comparison, and whether a page is
//! still what visitors get once that is done.

use std::sync::Arc;
use std::time::Duration;

use crate::entry::Mark;
use crate::{Cache, Entry};

impl Cache {
    /// Calls `visit` with each page in memory that has been served from there, is at least `min_age` old, and has not
    /// been audited since [`Self::forget_audits`]. Its request was anonymous, and showed no side effect.
    pub fn for_each_auditable(&self, min_age: Duration, mut visit: impl FnMut(&Arc<Entry>)) {
        let now = self.clock.now();
        let is_auditable = |entry: &&Arc<Entry>| {
            let lifetime = entry.lifetime();
            entry.is(Mark::Auditable)
                && entry.is(Mark::Used)
                && !entry.is(Mark::Audited)
                && entry.was_fetched_anonymously()
                && lifetime.is_fresh(now)
                && now.since(lifetime.born) >= min_age
        };
        for (_, variants) in self.memory.iter() {
            variants.entries().iter().filter(is_auditable).for_each(&mut visit);
        }
    }

    /// Lets every page be audited once more.
    pub fn forget_audits(&self) {
        for (_, variants) in self.memory.iter() {
            for entry in variants.entries().iter().filter(|entry| entry.is(Mark::Audited)) {
                entry.unmark(Mark::Audited);
            }
        }
    }

    /// Whether this very entry is still stored and fresh, and no purge can have covered it.
    pub fn is_current(&self, entry: &Arc<Entry>) -> bool {
        let variants = self.memory.peek(entry.key().hash());
        let is_stored = variants.is_some_and(|all| all.entries().iter().any(|own| Arc::ptr_eq(own, entry)));
        is_stored
            && self.is_trusted()
            && self.ledger.is_unpurged(entry)
            && entry.lifetime().is_fresh(self.clock.now())
    }
}

impl Entry {
    /// Leaves the entry out of audits until [`Cache::forget_audits`].
    pub fn note_audited(&self) {
        self.mark(Mark::Audited);
    }

    /// Leaves the entry out of all further audits.
    pub fn stop_auditing(&self) {
        self.unmark(Mark::Auditable);
    }
}
