//! Counts requests. Each event loop has counters of its own, and a reader adds them up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_cache::{Handling, Reason};
use forecourt_config::{Plan, Site};
use serde::{Deserialize, Serialize};

use super::RequestOutcome;
use super::waits::{WaitCounters, WaitHistogram};

/// One event loop's counters. They are aligned so that no two loops write to the same cache line.
#[repr(align(128))]
pub struct Counters {
    pub connections: AtomicU64,
    /// The connections that carry a WebSocket or an event stream.
    pub endless: AtomicU64,
    /// The jobs that are being started or run, and an alert that is being sent.
    pub jobs: AtomicU64,
    /// The index of the loop.
    number: usize,
    counts: TrafficCounters,
    /// By the first digit of the status, from 1 to 5.
    by_class: [AtomicU64; 5],
    by_reason: [AtomicU64; Reason::ALL.len()],
    waits: WaitCounters,
}

#[derive(Default)]
#[repr(align(64))]
struct TrafficCounters {
    by_kind: [AtomicU64; Handling::ALL.len()],
    errors: AtomicU64,
    bytes: AtomicU64,
}

/// The counters of each site in a plan, with one set for each event loop.
pub struct SiteCounters(Vec<Arc<[TrafficCounters]>>);

/// Counts of requests by how they were handled, with their errors and bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub hits: u64,
    pub stale: u64,
    pub misses: u64,
    pub bypassed: u64,
    /// Files, redirects, refusals and purges.
    pub local: u64,
    /// The responses with a status of 500 or more. Each is also counted in one of the fields above.
    pub errors: u64,
    /// The bytes of the responses' bodies.
    pub bytes: u64,
}

/// All counters since the server started.
pub struct Totals {
    pub traffic: Traffic,
    pub by_class: [u64; 5],
    pub by_reason: Vec<(Reason, u64)>,
    pub waits: WaitHistogram,
}

/// Only the loop that owns a counter calls this, so it needs no atomic addition.
#[inline]
pub(super) fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed) + amount, Relaxed);
}

impl Counters {
    pub fn new(number: usize) -> Arc<Self> {
        let (connections, endless, jobs, counts, by_class, waits) = Default::default();
        let by_reason = [const { AtomicU64::new(0) }; _];
        Arc::new(Self { connections, endless, jobs, number, counts, by_class, by_reason, waits })
    }

    /// The connections and jobs that a stopping server waits for.
    pub fn open_work(&self) -> u64 {
        self.connections.load(Relaxed) + self.jobs.load(Relaxed)
    }

    /// Counts one answered request.
    #[inline]
    pub fn count(&self, outcome: &RequestOutcome, site: Option<&Site>, sites: &SiteCounters) {
        let kind = outcome.cache.kind();
        self.counts.count(kind, outcome);
        if let Some(counts) = site.and_then(|site| sites.0[site.id].get(self.number)) {
            counts.count(kind, outcome);
        }
        add(&self.by_class[usize::from(outcome.status.0 / 100).clamp(1, 5) - 1], 1);
        if let Some(reason) = outcome.cache.reason {
            add(&self.by_reason[reason as usize], 1);
        }
        if let Some(wait) = outcome.wait {
            self.waits.count(wait.micros);
        }
    }

    /// How many requests of all loops have had this reason.
    pub fn sum_of(all: &[Arc<Self>], reason: Reason) -> u64 {
        all.iter().map(|own| own.by_reason[reason as usize].load(Relaxed)).sum()
    }

    /// Adds up the counters of all loops.
    pub fn sum(all: &[Arc<Self>]) -> Totals {
        let sum = |pick: &dyn Fn(&Self) -> &AtomicU64| all.iter().map(|own| pick(own).load(Relaxed)).sum();
        let of_reason = |reason: &Reason| (*reason, sum(&|own| &own.by_reason[*reason as usize]));
        Totals {
            traffic: all.iter().map(|own| own.counts.read()).sum(),
            by_class: std::array::from_fn(|class| sum(&|own| &own.by_class[class])),
            by_reason: Reason::ALL.iter().map(of_reason).collect(),
            waits: WaitHistogram::sum(all.iter().map(|own| &own.waits)),
        }
    }
}

impl TrafficCounters {
    #[inline]
    fn count(&self, kind: Handling, outcome: &RequestOutcome) {
        add(&self.by_kind[kind as usize], 1);
        add(&self.errors, (outcome.status.0 >= 500).into());
        add(&self.bytes, outcome.body_bytes);
    }

    fn read(&self) -> Traffic {
        let [hits, stale, misses, bypassed, local] = self.by_kind.each_ref().map(|count| count.load(Relaxed));
        let (errors, bytes) = (self.errors.load(Relaxed), self.bytes.load(Relaxed));
        Traffic { hits, stale, misses, bypassed, local, errors, bytes }
    }
}

impl SiteCounters {
    /// Makes the counters for a plan. A site that keeps its name through a reload keeps its counts.
    pub fn new(plan: &Plan, before: Option<(&Plan, &Self)>) -> Self {
        let old: foldhash::HashMap<_, _> =
            before.iter().flat_map(|(plan, old)| plan.sites.iter().map(Site::name).zip(&old.0)).collect();
        let new = || (0..plan.threads).map(|_| TrafficCounters::default()).collect();
        let of_site = |site: &Site| old.get(site.name()).map_or_else(new, |old| Arc::clone(old));
        Self(plan.sites.iter().map(of_site).collect())
    }

    pub fn of(&self, site: &Site) -> Traffic {
        self.0[site.id].iter().map(TrafficCounters::read).sum()
    }
}

impl Traffic {
    /// The count of each class of request.
    pub fn by_kind(&self) -> [(Handling, u64); 5] {
        let counts = [self.hits, self.stale, self.misses, self.bypassed, self.local];
        Handling::ALL.map(|kind| (kind, counts[kind as usize]))
    }

    /// The number of requests.
    pub fn total(&self) -> u64 {
        self.by_kind().iter().map(|(_, count)| count).sum()
    }

    /// The fraction of the requests for an origin that did not have to wait for it.
    pub fn hit_ratio(&self) -> Option<f64> {
        let for_origin = self.total() - self.local;
        (for_origin > 0).then(|| (self.hits + self.stale) as f64 / for_origin as f64)
    }

    pub(super) fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(self, other: Self, both: fn(u64, u64) -> u64) -> Self {
        Self {
            hits: both(self.hits, other.hits),
            stale: both(self.stale, other.stale),
            misses: both(self.misses, other.misses),
            bypassed: both(self.bypassed, other.bypassed),
            local: both(self.local, other.local),
            errors: both(self.errors, other.errors),
            bytes: both(self.bytes, other.bytes),
        }
    }
}

impl std::iter::Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| sum.combine(part, u64::saturating_add))
    }
}
