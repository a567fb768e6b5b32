//! What the server has done. Each loop counts for itself, and a report adds them up.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_cache::{CacheStatus, Reason, Source, Usage};
use forecourt_records::jobs::QueueStatus;
use forecourt_tls::CertificateStatus;
use forecourt_upstream::{Pool, PoolStatus};
use serde::{Deserialize, Serialize};

use crate::{Shared, memory};

/// Aligned so that no two loops write to one cache line.
#[repr(align(128))]
pub struct Counters {
    pub connections: AtomicU64,
    /// The connections that carry a WebSocket or an event stream.
    pub endless: AtomicU64,
    /// Those that are being started or run.
    pub jobs: AtomicU64,
    by_kind: [AtomicU64; 5],
    by_reason: [AtomicU64; Reason::ALL.len()],
}

#[derive(Clone, Copy)]
enum Kind {
    Hit,
    Stale,
    Miss,
    Bypass,
    Local,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub version: String,
    pub pid: u32,
    pub uptime_seconds: u64,
    pub listen: Vec<SocketAddr>,
    pub listen_tls: Vec<SocketAddr>,
    pub threads: usize,
    pub connections: u64,
    pub requests: Requests,
    pub cache: Usage,
    pub memory: MemoryReport,
    pub pools: Vec<PoolStatus>,
    #[serde(default)]
    pub queues: Vec<QueueStatus>,
    pub certificates: Vec<CertificateStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Requests {
    pub total: u64,
    pub hits: u64,
    pub stale: u64,
    pub misses: u64,
    pub bypassed: u64,
    /// Files, redirects, refusals and purges.
    pub local: u64,
    pub reasons: BTreeMap<String, u64>,
}

/// In bytes.
#[derive(Debug, Serialize, Deserialize)]
pub struct MemoryReport {
    pub limit: u64,
    pub resident: Option<u64>,
    pub work: u64,
    pub max_work: u64,
}

impl Default for Counters {
    fn default() -> Self {
        let (connections, endless, jobs, by_kind) = Default::default();
        Self {
            connections,
            endless,
            jobs,
            by_kind,
            by_reason: [const { AtomicU64::new(0) }; Reason::ALL.len()],
        }
    }
}

impl Counters {
    /// What a server that is ending waits for.
    pub fn open_work(&self) -> u64 {
        self.connections.load(Relaxed) + self.jobs.load(Relaxed)
    }

    /// Only the loop that owns these counters calls this, so it needs no atomic addition.
    #[inline]
    pub fn count(&self, status: &CacheStatus) {
        let add = |counter: &AtomicU64| counter.store(counter.load(Relaxed) + 1, Relaxed);
        let kind = match status.source {
            Source::Hit | Source::Forwarded(_) if status.is_stale() => Kind::Stale,
            Source::Hit => Kind::Hit,
            Source::Forwarded(forward) if matches!(forward.token(), "bypass" | "method") => Kind::Bypass,
            Source::Forwarded(_) => Kind::Miss,
            Source::Local => Kind::Local,
        };
        add(&self.by_kind[kind as usize]);
        if let Some(reason) = status.reason {
            add(&self.by_reason[reason as usize]);
        }
    }
}

impl Shared {
    pub fn report(&self) -> Report {
        let sum = |pick: &dyn Fn(&Counters) -> &AtomicU64| {
            self.counters.iter().map(|counters| pick(counters).load(Relaxed)).sum::<u64>()
        };
        let kinds @ [hits, stale, misses, bypassed, local] =
            [Kind::Hit, Kind::Stale, Kind::Miss, Kind::Bypass, Kind::Local]
                .map(|kind| sum(&|counters| &counters.by_kind[kind as usize]));
        let reasons = Reason::ALL.iter().map(|reason| {
            (reason.token().to_owned(), sum(&|counters| &counters.by_reason[*reason as usize]))
        });
        let reasons = reasons.filter(|(_, count)| *count > 0).collect();
        Report {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            uptime_seconds: self.clock.now().since(self.started).as_secs(),
            listen: self.addresses.clone(),
            listen_tls: self.tls_addresses.clone(),
            certificates: self.gear.tls.as_ref().map(|tls| tls.certificates.status()).unwrap_or_default(),
            threads: self.plan.threads,
            connections: sum(&|counters| &counters.connections),
            requests: Requests { total: kinds.iter().sum(), hits, stale, misses, bypassed, local, reasons },
            cache: self.cache.usage(),
            memory: MemoryReport {
                limit: self.plan.memory,
                resident: memory::resident(),
                work: self.budget.used() as u64,
                max_work: self.budget.limit() as u64,
            },
            queues: self.jobs.status(&self.plan),
            pools: self.gear.pools.iter().map(Pool::status).collect(),
        }
    }
}
