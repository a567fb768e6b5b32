//! Whether the ledger can be taken to be complete.
//!
//! On one machine it always is. Among several, it is for as long as a lease says that the others will wait for this one.
//! The request itself looks at the clock, so a process that was frozen serves nothing on a lease that has run out.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::time::Duration;

use forecourt_wire::{Clock, Timestamp};

use crate::{Cache, Entry};

/// There is no other front.
const ALONE: u64 = u64::MAX;

pub(crate) struct Trust {
    /// In ticks, which cannot be set back.
    until_ticks: AtomicU64,
    /// The same by the time of day, which goes on while the machine is suspended.
    until: AtomicU64,
    /// Past that, for how many milliseconds a newly fetched copy is used.
    window: AtomicU64,
    covers_outages: AtomicBool,
}

/// A reading of both clocks.
#[derive(Clone, Copy)]
pub struct LeaseStart {
    ticks: u64,
    time: Timestamp,
}

impl LeaseStart {
    pub fn now(clock: &Clock) -> Self {
        Self { ticks: clock.ticks(), time: clock.now() }
    }
}

impl Default for Trust {
    fn default() -> Self {
        Self { until_ticks: ALONE.into(), until: 0.into(), window: 0.into(), covers_outages: false.into() }
    }
}

impl Cache {
    /// Purges may have been made elsewhere. Until it is trusted again, the cache uses only what it fetches from now on,
    /// and each copy for this long.
    pub fn suspend_trust(&self, window: Duration) {
        self.trust.window.store(window.as_millis() as u64, Relaxed);
        self.trust.covers_outages.store(false, Relaxed);
        self.trust.until.store(self.clock.now().0, Relaxed);
        self.trust.until_ticks.store(0, Release);
    }

    /// The ledger has every purge up to that moment. `covers_outages` says whether, once the lease has run out, a
    /// doubtful copy is still better than an origin that fails.
    pub fn trust_from(&self, start: LeaseStart, lease: Duration, covers_outages: bool) {
        self.trust.covers_outages.store(covers_outages, Relaxed);
        self.trust.until.store((start.time + lease).0, Relaxed);
        self.trust.until_ticks.store(start.ticks + lease.as_millis() as u64, Release);
    }

    pub fn trust_always(&self) {
        self.trust.until.store(u64::MAX, Relaxed);
        self.trust.until_ticks.store(ALONE - 1, Release);
    }

    pub fn is_trusted(&self) -> bool {
        self.is_trusted_at(self.clock.now())
    }

    /// Whether a purge that the ledger lacks may have covered it for too long. Ask before testing it against the ledger.
    #[inline]
    pub(crate) fn doubts(&self, entry: &Entry, now: Timestamp) -> bool {
        !self.is_trusted_at(now) && !self.is_recent(entry.lifetime().born, now)
    }

    /// Whether it is not even to stand in for an origin that fails.
    pub(crate) fn rules_out(&self, entry: &Entry, now: Timestamp) -> bool {
        self.doubts(entry, now) && !self.trust.covers_outages.load(Relaxed)
    }

    #[inline]
    fn is_trusted_at(&self, now: Timestamp) -> bool {
        let until_ticks = self.trust.until_ticks.load(Relaxed);
        if until_ticks == ALONE {
            return true;
        }
        // The purges that earned the trust must be seen with it.
        fence(Acquire);
        self.clock.ticks() < until_ticks && now.0 < self.trust.until.load(Relaxed)
    }

    #[cold]
    fn is_recent(&self, born: Timestamp, now: Timestamp) -> bool {
        let [lapsed, window] = [&self.trust.until, &self.trust.window].map(|it| it.load(Relaxed));
        lapsed < born.0 && born <= now && now.0 - born.0 < window
    }
}
