//! What the server remembers about its traffic, for the operator. All of it has a fixed size, whatever the URLs.

mod counters;
mod history;
mod sample;
pub mod secrets;
mod served;
mod tail;
mod waits;

use std::cell::Cell;

pub(crate) use counters::{Counters, SiteCounters};
pub use counters::{Totals, Traffic};
pub(crate) use history::History;
pub use history::{HistoryPoint, Latency, STEPS};
pub(crate) use sample::RequestSample;
pub use sample::{Fingerprint, SampledRequest};
pub use served::LoggedRequest;
pub(crate) use served::{OriginWait, RequestOutcome};
pub(crate) use tail::{LiveLog, LiveLogQuota};
pub use tail::{LiveLogFilter, LiveLogPage};
pub use waits::WaitHistogram;

/// How many more records a loop may make. It keeps their cost small at any rate of requests.
pub(crate) struct RecordBudget {
    left: Cell<u32>,
    per_tick: u32,
    skipped: Cell<u32>,
}

impl RecordBudget {
    /// A burst of this many is recorded whole.
    const MOST: u32 = 1000;

    pub fn new(per_tick: u32) -> Self {
        Self { left: Self::MOST.into(), per_tick, skipped: 0.into() }
    }

    #[inline]
    pub fn take(&self) -> bool {
        let is_left = self.left.get() > 0;
        self.left.set(self.left.get().saturating_sub(1));
        self.skipped.set(self.skipped.get().saturating_add((!is_left).into()));
        is_left
    }

    /// Those that were refused since this was last asked.
    pub fn take_skipped(&self) -> u32 {
        self.skipped.take()
    }

    pub fn refill(&self) {
        self.left.set((self.left.get() + self.per_tick).min(Self::MOST));
    }
}
