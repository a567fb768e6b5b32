//! Gathers the server's figures for `forecourt status`, the dashboard and the metrics.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forecourt_cache::{CacheUsage, Reason};
use forecourt_cluster::ClusterStatus;
use forecourt_config::Site;
use forecourt_records::jobs::QueueStatus;
use forecourt_tls::CertificateStatus;
use forecourt_upstream::{Pool, PoolStatus};
use serde::{Deserialize, Serialize};

use crate::insight::{
    AuditCounts, Counters, HistoryPoint, LiveLogFilter, LiveLogPage, PurgeList, RefillCounts, SampledRequest,
    Totals, Traffic, Upkeep,
};
use crate::memory;
use crate::shared::Shared;

/// The server's part of the status API.
#[derive(Debug, Serialize, Deserialize)]
pub struct StatusReport {
    pub version: String,
    pub pid: u32,
    pub uptime_seconds: u64,
    pub listen: Vec<SocketAddr>,
    pub listen_tls: Vec<SocketAddr>,
    pub threads: usize,
    pub connections: u64,
    pub requests: RequestCounts,
    /// The hit ratios, by the number of seconds that each covers.
    #[serde(default)]
    pub hit_ratio: BTreeMap<String, Option<f64>>,
    pub cache: CacheUsage,
    #[serde(default)]
    pub refills: RefillCounts,
    #[serde(default)]
    pub audits: AuditCounts,
    pub memory: MemoryReport,
    pub pools: Vec<PoolStatus>,
    #[serde(default)]
    pub queues: Vec<QueueStatus>,
    pub certificates: Vec<CertificateStatus>,
    #[serde(default)]
    pub cluster: Option<ClusterStatus>,
}

/// The requests since the server started, by how they were handled.
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestCounts {
    pub total: u64,
    pub hits: u64,
    pub stale: u64,
    pub misses: u64,
    pub bypassed: u64,
    /// Files, redirects, refusals and purges.
    pub local: u64,
    pub reasons: BTreeMap<String, u64>,
}

/// The server's use of memory, in bytes.
#[derive(Debug, Serialize, Deserialize)]
pub struct MemoryReport {
    pub limit: u64,
    pub resident: Option<u64>,
    pub work: u64,
    pub max_work: u64,
    /// The smallest `memory` that the server can keep to, with these threads and sites.
    #[serde(default)]
    pub floor: u64,
    /// What open WebSockets and event streams take, and may take.
    #[serde(default)]
    pub streams: u64,
    #[serde(default)]
    pub max_streams: u64,
}

impl Shared {
    /// The counters of all event loops, added up.
    pub fn totals(&self) -> Totals {
        Counters::sum(&self.counters)
    }

    /// The counters of one site.
    pub fn traffic_of(&self, site: &Site) -> Traffic {
        self.resources.site_counters.of(site)
    }

    /// The recent traffic in steps of this many seconds. Returns `None` if no history has that step.
    pub fn history(&self, step: u64) -> Option<Vec<HistoryPoint>> {
        self.history.lock().points(step)
    }

    /// Reads the live log. For some seconds after each call, hits are logged too.
    pub fn recent(&self, filter: &LiveLogFilter) -> LiveLogPage {
        self.live_log.read(filter, &self.plan.sites, self.clock.ticks())
    }

    /// The recent purges that a URL's query string asks for. The error says what is wrong with that.
    pub fn recent_purges(&self, query: &str) -> Result<PurgeList, String> {
        PurgeList::read(&self.cache, query, &self.plan.sites)
    }

    /// What the refills and the audit have done.
    pub fn upkeep(&self) -> Upkeep {
        self.upkeep.lock().clone()
    }

    /// The latest requests that have reached an origin under this plan, the oldest first.
    pub fn samples(&self) -> Vec<Arc<SampledRequest>> {
        self.resources.sample.read()
    }

    pub(crate) fn add_to_history(&self) {
        self.trouble_state
            .note_refusals(Counters::sum_of(&self.counters, Reason::Overloaded), self.clock.ticks());
        let depths = self.resources.pools.iter().map(Pool::depth);
        let depth = depths.fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
        self.history.lock().observe(self.clock.now().0 / 1000, depth, || self.totals());
    }

    /// The current status.
    pub fn report(&self) -> StatusReport {
        let Totals { traffic, by_reason, .. } = self.totals();
        let Traffic { hits, stale, misses, bypassed, local, .. } = traffic;
        let seen = by_reason.into_iter().filter(|(_, count)| *count > 0);
        let reasons = seen.map(|(reason, count)| (reason.token().to_owned(), count)).collect();
        let Upkeep { refills, audits, .. } = *self.upkeep.lock();
        let tls = self.resources.tls.as_ref();
        StatusReport {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            uptime_seconds: (self.clock.ticks() - self.started) / 1000,
            listen: self.addresses.clone(),
            listen_tls: self.tls_addresses.clone(),
            certificates: tls.map(|tls| tls.certificates.status()).unwrap_or_default(),
            cluster: self.cluster.as_ref().map(|cluster| cluster.status()),
            threads: self.plan.threads,
            connections: self.counters.iter().map(|counters| counters.connections.load(Relaxed)).sum(),
            hit_ratio: self.history.lock().hit_ratios(traffic),
            requests: RequestCounts { total: traffic.total(), hits, stale, misses, bypassed, local, reasons },
            cache: self.cache.usage(),
            refills,
            audits,
            memory: MemoryReport {
                limit: self.plan.memory,
                resident: memory::resident(),
                work: self.budget.used() as u64,
                max_work: self.budget.limit() as u64,
                floor: memory::floor(&self.plan),
                streams: self.streams.budget.used() as u64,
                max_streams: self.streams.budget.limit() as u64,
            },
            queues: self.jobs.status(&self.plan),
            pools: self.resources.pools.iter().map(Pool::status).collect(),
        }
    }
}
