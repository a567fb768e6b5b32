//! Counters that are part of keys. Advancing one makes all that was stored under the old number unreachable, including
//! what a fetch in flight is about to store.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// A fixed number of counters, found by hash. Two things that share a counter cost each other a copy, and no more.
pub(crate) struct Generations(Box<[AtomicU32]>);

impl Generations {
    pub fn new(slots: usize) -> Self {
        Self((0..slots).map(|_| AtomicU32::new(0)).collect())
    }

    #[inline]
    pub fn get(&self, hash: u64) -> u32 {
        self.slot(hash).load(SeqCst)
    }

    pub fn advance(&self, hash: u64) {
        self.slot(hash).fetch_add(1, SeqCst);
    }

    #[inline]
    fn slot(&self, hash: u64) -> &AtomicU32 {
        &self.0[(hash % self.0.len() as u64) as usize]
    }
}
