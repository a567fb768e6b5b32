//! Remembers for two minutes which URLs gave a response that could not be shared, like Varnish's
//! hit-for-miss. Requests for such a URL go to the origin side by side, instead of waiting for each other.
//!
//! This is only a hint, so it can be a fixed table without locks, in which a newer URL pushes out an older
//! one.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_wire::Timestamp;

const SECONDS: u64 = 120;
const SLOTS: usize = 16 << 10;

/// The table. Each slot holds the upper half of a hash, and the second at which that expires.
pub(crate) struct HitForMiss(Box<[AtomicU64]>);

impl HitForMiss {
    pub fn new() -> Self {
        Self((0..SLOTS).map(|_| AtomicU64::new(0)).collect())
    }

    /// Whether the last response for this hash could not be shared.
    pub fn contains(&self, hash: u64, now: Timestamp) -> bool {
        let slot = self.slot(hash).load(Relaxed);
        // If more time is left than a slot is ever given, the clock has been set back.
        let seconds_left = u64::from(slot as u32).saturating_sub(now.0 / 1000);
        slot >> 32 == hash >> 32 && (1..=SECONDS + 1).contains(&seconds_left)
    }

    pub fn insert(&self, hash: u64, now: Timestamp) {
        self.slot(hash).store(hash >> 32 << 32 | u64::from((now.0 / 1000 + SECONDS) as u32), Relaxed);
    }

    pub fn remove(&self, hash: u64) {
        if self.slot(hash).load(Relaxed) >> 32 == hash >> 32 {
            self.slot(hash).store(0, Relaxed);
        }
    }

    fn slot(&self, hash: u64) -> &AtomicU64 {
        &self.0[hash as usize % SLOTS]
    }
}
