//! Tracks whether the cache can trust its ledger to hold every purge.
//!
//! A single server always can. A front in a cluster can for as long as it holds a lease, during which every
//! purge waits for this front. Each request checks the clock itself, so a process that was frozen serves
//! nothing on an expired lease.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::time::Duration;

use forecourt_wire::{Clock, Timestamp};

use crate::{Cache, Entry};

/// The value of `until_ticks` when there is no cluster.
const ALONE: u64 = u64::MAX;

/// Until when the cache is trusted, and what may be served after that.
pub(crate) struct Trust {
    /// The end of the lease by the monotonic clock, which cannot be set back.
    until_ticks: AtomicU64,
    /// The end of the lease by the wall clock, which keeps running while the machine is suspended.
    until: AtomicU64,
    /// For how many milliseconds a copy that was fetched after the end of the lease may be served.
    window: AtomicU64,
    /// Whether a copy that may have been purged is still served when the origin fails.
    covers_outages: AtomicBool,
}

/// The moment at which a lease begins, by both the monotonic and the wall clock.
#[derive(Clone, Copy)]
pub struct LeaseStart {
    ticks: u64,
    time: Timestamp,
}

impl LeaseStart {
    /// Reads both clocks.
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
    /// Stops trusting what is stored, because purges may have been made on other fronts. Until it is trusted
    /// again, the cache serves only what it fetches from now on, and each copy only for `window`.
    pub fn suspend_trust(&self, window: Duration) {
        self.trust.window.store(window.as_millis() as u64, Relaxed);
        self.trust.covers_outages.store(false, Relaxed);
        self.trust.until.store(self.clock.now().0, Relaxed);
        self.trust.until_ticks.store(0, Release);
    }

    /// Trusts the cache for one lease, given that the ledger has every purge made before `start`. With
    /// `covers_outages`, stored copies are still served after the lease if the origin fails.
    pub fn trust_from(&self, start: LeaseStart, lease: Duration, covers_outages: bool) {
        self.trust.covers_outages.store(covers_outages, Relaxed);
        self.trust.until.store((start.time + lease).0, Relaxed);
        self.trust.until_ticks.store(start.ticks + lease.as_millis() as u64, Release);
    }

    /// Trusts the cache with no time limit, even if this front is cut off from the others.
    pub fn trust_always(&self) {
        self.trust.until.store(u64::MAX, Relaxed);
        self.trust.until_ticks.store(ALONE - 1, Release);
    }

    /// Whether everything stored may be served now.
    pub fn is_trusted(&self) -> bool {
        self.is_trusted_at(self.clock.now())
    }

    /// Whether the entry must not be served, because a purge that this front has not seen may cover it. Call
    /// this before testing the entry against the ledger.
    #[inline]
    pub(crate) fn may_be_purged(&self, entry: &Entry, now: Timestamp) -> bool {
        !self.is_trusted_at(now) && !self.is_recent(entry.lifetime().born, now)
    }

    /// Whether the entry may have been purged, and must not be served even if the origin fails.
    pub(crate) fn is_too_doubtful(&self, entry: &Entry, now: Timestamp) -> bool {
        self.may_be_purged(entry, now) && !self.trust.covers_outages.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_trusted_at(&self, now: Timestamp) -> bool {
        let until_ticks = self.trust.until_ticks.load(Relaxed);
        if until_ticks == ALONE {
            return true;
        }
        // A thread that sees the new lease must also see the purges that were applied before it was granted.
        fence(Acquire);
        self.clock.ticks() < until_ticks && now.0 < self.trust.until.load(Relaxed)
    }

    #[cold]
    fn is_recent(&self, born: Timestamp, now: Timestamp) -> bool {
        let [lapsed, window] = [&self.trust.until, &self.trust.window].map(|it| it.load(Relaxed));
        lapsed < born.0 && born <= now && now.0 - born.0 < window
    }
}
