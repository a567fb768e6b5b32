//! What the cache does when the wall clock is set back.
//!
//! Lifetimes and soft purges are times of day. After a step back, a copy that had gone stale would look fresh again, so
//! every copy is marked stale. A step forward needs nothing, since it only makes copies stale early.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use forecourt_wire::Timestamp;
use parking_lot::Mutex;

use crate::{Cache, Purge, PurgeCause, PurgeTarget};

/// A step back of up to this many milliseconds is ignored. That covers a leap second, and the gap between two
/// threads' readings of the clock.
const TOLERANCE: u64 = 2000;
/// The latest time is updated at most once in this many milliseconds, so that cores do not contend for it.
const PRECISION: u64 = 250;

/// Whether `time` is so far after `now` that the clock must have been set back.
#[inline]
pub(crate) fn is_in_future(time: Timestamp, now: Timestamp) -> bool {
    time.0 > now.0 + TOLERANCE
}

/// The latest time of day that the cache has seen, in this run or the last.
pub(crate) struct LatestTime {
    time: AtomicU64,
    /// Held while `time` is being changed.
    lock: Mutex<()>,
}

impl LatestTime {
    pub fn new(time: Timestamp) -> Self {
        Self { time: time.0.into(), lock: Mutex::new(()) }
    }

    #[inline]
    pub fn get(&self) -> Timestamp {
        Timestamp(self.time.load(Acquire))
    }
}

impl Cache {
    /// Notes the time, and marks every copy stale if the clock has been set back.
    pub(crate) fn watch_clock(&self) {
        let (latest, now) = (self.latest.get(), self.clock.now());
        if !is_in_future(latest, now) && now.0 < latest.0 + PRECISION {
            return;
        }
        let _guard = self.latest.lock.lock();
        let (latest, now) = (self.latest.get(), self.clock.now());
        if is_in_future(latest, now) {
            let everything = Purge { host: None, selection: PurgeTarget::Everything, soft: true };
            self.add_purges(vec![everything], PurgeCause::new("the clock has gone back"));
            let seconds = latest.since(now).as_secs();
            self.log
                .warn(format_args!("the clock has gone back by {seconds} s, so every cached copy is stale"));
        } else if now < latest {
            return;
        }
        self.latest.time.store(now.0, Release);
    }
}
