//! Statistics about traffic for the operator: counters, history, the live log, and the doctor's sample. All
//! of it has a fixed size, however many URLs there are.

mod counters;
mod fallbacks;
mod history;
mod live_log;
mod logged;
mod purges;
mod sample;
pub mod secrets;
mod upkeep;
mod waits;

use std::cell::Cell;

pub(crate) use counters::{Counters, SiteCounters};
pub use counters::{Totals, Traffic};
pub use fallbacks::{FallbackCount, FallbackKind, Fallbacks};
pub(crate) use history::History;
pub use history::{HistoryPoint, Latency, STEPS};
pub(crate) use live_log::{LiveLog, LiveLogQuota};
pub use live_log::{LiveLogFilter, LiveLogPage};
pub use logged::LoggedRequest;
pub(crate) use logged::{OriginWait, RequestOutcome};
pub use purges::PurgeList;
pub(crate) use sample::RequestSample;
pub use sample::{Fingerprint, SampledRequest};
pub use upkeep::{AuditCounts, ChangedPage, RefillCounts, Upkeep};
pub use waits::WaitHistogram;

/// A token bucket that limits how many requests one loop records, so that recording stays cheap at any
/// request rate.
pub(crate) struct RecordBudget {
    left: Cell<u32>,
    per_tick: u32,
    skipped: Cell<u32>,
}

impl RecordBudget {
    /// The bucket's capacity. A burst of this many requests is recorded in full.
    const MOST: u32 = 1000;

    pub fn new(per_tick: u32) -> Self {
        Self { left: Self::MOST.into(), per_tick, skipped: 0.into() }
    }

    /// Uses one token. Returns false, and counts a skipped request, if none is left.
    #[inline]
    pub fn take(&self) -> bool {
        let is_left = self.left.get() > 0;
        self.left.set(self.left.get().saturating_sub(1));
        self.skipped.set(self.skipped.get().saturating_add((!is_left).into()));
        is_left
    }

    /// How many requests were not recorded since the last call.
    pub fn take_skipped(&self) -> u32 {
        self.skipped.take()
    }

    /// Adds the tokens of one tick.
    pub fn refill(&self) {
        self.left.set((self.left.get() + self.per_tick).min(Self::MOST));
    }
}
