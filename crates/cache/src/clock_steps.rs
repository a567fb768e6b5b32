//! What the cache does when the wall clock is set back.
//!
//! Lifetimes and soft purges are times of day. After a step back, a copy that had gone stale would look fresh again, so
//! every copy is marked stale. A step forward needs nothing, since it only makes copies stale early.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use forecourt_wire::Timestamp;
use parking_lot::Mutex;

use crate::{Cache, Purge, PurgeTarget};

/// In milliseconds. A leap second is no step, and nor is the gap between two threads' readings.
const TOLERANCE: u64 = 2000;
/// In milliseconds. The latest time is noted no more often, so that cores do not fight over it.
const PRECISION: u64 = 250;

#[inline]
pub(crate) fn is_in_future(time: Timestamp, now: Timestamp) -> bool {
    time.0 > now.0 + TOLERANCE
}

/// The latest time of day that the cache has seen, in this run or the last.
pub(crate) struct LatestTime {
    time: AtomicU64,
    /// Held by whoever changes it.
    turn: Mutex<()>,
}

impl LatestTime {
    pub fn new(time: Timestamp) -> Self {
        Self { time: time.0.into(), turn: Mutex::new(()) }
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
        let _turn = self.latest.turn.lock();
        let (latest, now) = (self.latest.get(), self.clock.now());
        if is_in_future(latest, now) {
            self.add_purges(vec![Purge { host: None, selection: PurgeTarget::Everything, soft: true }]);
            let seconds = latest.since(now).as_secs();
            self.log
                .warn(format_args!("the clock has gone back by {seconds} s, so every cached copy is stale"));
        } else if now < latest {
            return;
        }
        self.latest.time.store(now.0, Release);
    }
}
