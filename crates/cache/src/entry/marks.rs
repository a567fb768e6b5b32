//! The parts of an entry that change after it is stored: marks of use, soft purges and failed refreshes. They
//! are atomic, so a hit takes no lock.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use forecourt_wire::Timestamp;

use super::Entry;

/// Bits that say what has happened to an entry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    Used = 1,
    /// Used more than once.
    Popular = 2,
    /// Used since the disk last looked for something to evict.
    Recent = 4,
    SoftPurged = 8,
    /// A purge has offered the entry for a refill.
    OfferedForRefill = 16,
    /// The last failed refresh kept its visitor waiting.
    FailedSlowly = 32,
    /// The entry has the header [`crate::policy::tags::COUNT`]. Hits on other entries then need not search
    /// for it.
    NamesItem = 64,
    /// The body is to be processed as ESI, unless it turns out to have no markup.
    Template = 128,
    /// The last refresh was put off, for a reason that says nothing about the origin's health.
    Postponed = 256,
    /// The response showed no side effect, and has not turned out to be random. An entry from disk lacks this mark,
    /// because a cookie that was dropped from it has left no trace.
    Auditable = 512,
    /// The entry has been audited lately.
    Audited = 1024,
    /// The entry has been found to be a file that logged-in visitors may be given too.
    ForEverybody = 2048,
}

impl Entry {
    #[inline]
    pub(crate) fn checked(&self) -> u64 {
        self.checked.load(Acquire)
    }

    pub(crate) fn note_checked(&self, sequence: u64) {
        self.checked.fetch_max(sequence, AcqRel);
    }

    pub(crate) fn soft_purge(&self, at: Timestamp) {
        self.expires.fetch_min(at.0, AcqRel);
        self.mark(Mark::SoftPurged);
    }

    /// Counts a use of the entry. For a very popular one this writes nothing, so that cores do not contend for it.
    #[inline]
    pub(crate) fn note_use(&self) {
        let marks = self.marks.load(Relaxed);
        let news =
            Mark::Used as u16 | Mark::Recent as u16 | ((marks & Mark::Used as u16) * Mark::Popular as u16);
        if marks & news != news {
            self.marks.fetch_or(news, Relaxed);
        }
        // Two cores may count as one. A ranking can afford that, and a plain store costs less than an atomic addition.
        if let Some(uses) = self.uses().checked_add(1) {
            self.uses.store(uses, Relaxed);
        }
    }

    /// How often the entry has been served from the cache, including what it has inherited. The count stops at 65,535.
    #[inline]
    pub fn uses(&self) -> u16 {
        self.uses.load(Relaxed)
    }

    /// Takes over the popularity of the copy that this one replaces. Only half counts, so that a page which nobody
    /// reads any more stops being refilled after a few purges.
    pub fn inherit_uses(&self, uses: u16) {
        self.uses.fetch_max(uses / 2, Relaxed);
    }

    pub(crate) fn note_failure(&self, now: Timestamp, slowly: bool) {
        self.failed_at.store(now.0.div_ceil(1000) as u32, Relaxed);
        self.unmark(Mark::Postponed);
        if slowly {
            self.mark(Mark::FailedSlowly)
        } else {
            self.unmark(Mark::FailedSlowly)
        };
    }

    /// Has the next refresh pause as after a failure, but without counting one.
    pub(crate) fn postpone_refresh(&self, now: Timestamp) {
        if !self.has_failed() {
            self.mark(Mark::Postponed);
            self.failed_at.store(now.0.div_ceil(1000) as u32, Relaxed);
        }
    }

    /// Whether the origin has failed to refresh the entry.
    pub(crate) fn has_failed(&self) -> bool {
        self.failed_at().is_some() && !self.is(Mark::Postponed)
    }

    /// When a refresh last failed or was postponed, rounded up to a whole second.
    pub(crate) fn failed_at(&self) -> Option<Timestamp> {
        Some(Timestamp(u64::from(self.failed_at.load(Relaxed)) * 1000)).filter(|at| at.0 != 0)
    }

    pub(crate) fn is(&self, mark: Mark) -> bool {
        self.marks.load(Relaxed) & mark as u16 != 0
    }

    /// Sets a mark, and returns whether it was set already.
    pub(crate) fn mark(&self, mark: Mark) -> bool {
        self.marks.fetch_or(mark as u16, Relaxed) & mark as u16 != 0
    }

    /// Clears a mark, and returns whether it was set.
    pub(crate) fn unmark(&self, mark: Mark) -> bool {
        self.marks.fetch_and(!(mark as u16), Relaxed) & mark as u16 != 0
    }
}
