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
    RefreshQueued = 16,
    /// The last failed refresh kept its visitor waiting.
    FailedSlowly = 32,
    /// The entry has the header [`crate::policy::tags::COUNT`]. Hits on other entries then need not search
    /// for it.
    NamesItem = 64,
    /// The body is to be processed as ESI, unless it turns out to have no markup.
    Template = 128,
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

    /// Marks the entry as used. This writes only if a mark changes, so that cores do not contend for a
    /// popular entry.
    #[inline]
    pub(crate) fn note_use(&self) {
        let marks = self.marks.load(Relaxed);
        let news = Mark::Used as u8 | Mark::Recent as u8 | ((marks & Mark::Used as u8) * Mark::Popular as u8);
        if marks & news != news {
            self.marks.fetch_or(news, Relaxed);
        }
    }

    pub(crate) fn note_failure(&self, now: Timestamp, slowly: bool) {
        self.failed_at.store(now.0.div_ceil(1000) as u32, Relaxed);
        if slowly {
            self.mark(Mark::FailedSlowly)
        } else {
            self.unmark(Mark::FailedSlowly)
        };
    }

    /// When a refresh last failed, rounded up to a whole second.
    pub(crate) fn failed_at(&self) -> Option<Timestamp> {
        Some(Timestamp(u64::from(self.failed_at.load(Relaxed)) * 1000)).filter(|at| at.0 != 0)
    }

    pub(crate) fn is(&self, mark: Mark) -> bool {
        self.marks.load(Relaxed) & mark as u8 != 0
    }

    /// Sets a mark, and returns whether it was set already.
    pub(crate) fn mark(&self, mark: Mark) -> bool {
        self.marks.fetch_or(mark as u8, Relaxed) & mark as u8 != 0
    }

    /// Clears a mark, and returns whether it was set.
    pub(crate) fn unmark(&self, mark: Mark) -> bool {
        self.marks.fetch_and(!(mark as u8), Relaxed) & mark as u8 != 0
    }
}
