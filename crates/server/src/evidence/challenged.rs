//! Remembers for a short while which requests were challenged. A client that keeps no cookies comes back with just the
//! same request, and must then be let into the queue instead of being sent in a circle.
//!
//! The table has a fixed size, and a new mark replaces whatever was in its place. A client whose mark is lost is only
//! challenged once more.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_upstream::{ChallengeStep, Priority};
use forecourt_wire::{Request, name};

use super::network_bytes;

/// How many seconds a mark counts for.
const LIFETIME: u32 = 30;
/// A mark holds 24 bits of its hash, then the class in 8 bits, and then the time in seconds.
const HASH_BITS: u64 = !0 << 40;

pub struct RecentChallenges {
    /// It is allocated by the first challenge.
    marks: OnceLock<Box<[AtomicU64]>>,
    size: usize,
    hasher: RandomState,
}

/// The place in the table for one step of one client's request.
pub struct ChallengeMark<'a> {
    place: &'a AtomicU64,
    hash: u64,
}

impl RecentChallenges {
    pub(super) fn new(size: usize) -> Self {
        Self { marks: OnceLock::new(), size, hasher: RandomState::new() }
    }

    /// Whether any challenge has been sent.
    pub fn is_used(&self) -> bool {
        self.marks.get().is_some()
    }

    pub fn mark_for(&self, step: ChallengeStep, address: IpAddr, request: &Request) -> ChallengeMark<'_> {
        let marks = self.marks.get_or_init(|| (0..self.size).map(|_| AtomicU64::new(0)).collect());
        let agent = request.headers.get(name::USER_AGENT);
        let hash =
            self.hasher.hash_one((step, network_bytes(address), request.authority(), &request.target, agent));
        ChallengeMark { place: &marks[hash as usize % marks.len()], hash: hash & HASH_BITS }
    }
}

impl ChallengeMark<'_> {
    /// Records that the request was challenged while it was in this class. `now` is in ticks.
    pub fn set(&self, priority: Priority, now: u64) {
        self.place.store(self.hash | (priority as u64) << 32 | u64::from(seconds(now)), Relaxed);
    }

    /// The class in which the request was challenged, if it has just been.
    pub fn get(&self, now: u64) -> Option<Priority> {
        let mark = self.place.load(Relaxed);
        let is_ours = mark & HASH_BITS == self.hash && seconds(now).wrapping_sub(mark as u32) < LIFETIME;
        is_ours.then(|| Priority::ALL[usize::from((mark >> 32) as u8)])
    }

    pub fn clear(&self) {
        self.place.store(0, Relaxed);
    }
}

fn seconds(ticks: u64) -> u32 {
    (ticks / 1000) as u32
}
