//! What the refills and the audit have done since the server started.

use std::collections::VecDeque;

use forecourt_wire::Timestamp;
use serde::{Deserialize, Serialize};

const MAX_CHANGED_PAGES: usize = 50;

/// The popular pages that purges have covered, by what became of them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RefillCounts {
    /// The pages that wait for their turn now.
    pub waiting: u64,
    pub stored: u64,
    /// A visitor was quicker.
    pub unneeded: u64,
    /// The origin failed, or its response could not be stored.
    pub failed: u64,
    /// The page waited too long, or more popular ones took its place.
    pub dropped: u64,
}

/// The pages that the audit has rendered again, by what it found.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct AuditCounts {
    pub same: u64,
    /// The page had changed, and nothing had purged it.
    pub changed: u64,
    /// Two fresh renders differed from each other.
    pub random: u64,
    /// The page was purged meanwhile, or its render failed or showed a side effect.
    pub inconclusive: u64,
    /// How many renders were compared for all that.
    pub renders: u64,
}

/// A page that had changed without a purge.
#[derive(Clone, Debug)]
pub struct ChangedPage {
    pub site: String,
    /// Without secrets, and safe to print.
    pub url: String,
    pub found: Timestamp,
    /// What the application had said that the page depends on.
    pub dependencies: Vec<String>,
}

/// The counts of the background work that keeps the cache full and right.
#[derive(Clone, Default)]
pub struct Upkeep {
    pub refills: RefillCounts,
    pub audits: AuditCounts,
    /// The latest such pages, oldest first.
    pub changed_pages: VecDeque<ChangedPage>,
}

impl Upkeep {
    pub(crate) fn add_changed_page(&mut self, page: ChangedPage) {
        self.changed_pages.retain(|earlier| earlier.url != page.url);
        if self.changed_pages.len() == MAX_CHANGED_PAGES {
            self.changed_pages.pop_front();
        }
        self.changed_pages.push_back(page);
    }
}
