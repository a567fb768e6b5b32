//! What `top` shows, which is also its JSON.

use std::collections::BTreeMap;
use std::path::Path;

use forecourt_admin::{Client, ClientError};
use forecourt_keeper::{WorkerReport, WorkerState};
use forecourt_server::insight::{Latency, Point};
use forecourt_server::{CurrentRequest, MemoryReport, PoolStatus, ServerStatus};
use serde::Serialize;

/// The seconds that rates are taken over.
const WINDOW: usize = 10;

#[derive(Serialize)]
pub struct Figures {
    pub version: String,
    pub uptime_seconds: u64,
    pub hit_ratio: BTreeMap<String, Option<f64>>,
    pub per_second: Rates,
    /// Of the last ten seconds that have been summed up.
    pub latency: Option<Latency>,
    pub connections: Connections,
    pub memory: MemoryReport,
    pub cached_urls: u64,
    pub reasons: BTreeMap<String, u64>,
    pub pools: Vec<Pool>,
    /// The requests of each second, the oldest first.
    #[serde(skip)]
    pub trend: Vec<u64>,
}

#[derive(Serialize)]
pub struct Rates {
    pub requests: f64,
    pub hits: f64,
    pub stale: f64,
    pub misses: f64,
    pub bypassed: f64,
    pub local: f64,
    pub errors: f64,
    pub bytes: f64,
}

#[derive(Serialize)]
pub struct Connections {
    /// Open now.
    pub clients: u64,
    /// To the pools' present servers.
    pub made: u64,
    pub reused: u64,
}

#[derive(Serialize)]
pub struct Pool {
    pub name: String,
    pub queued: u64,
    pub refused: u64,
    pub servers: Vec<Member>,
}

#[derive(Default, Serialize)]
pub struct Member {
    pub name: String,
    pub state: String,
    pub weight: Option<u32>,
    pub active: u64,
    pub requests: u64,
    pub made: u64,
    pub reused: u64,
    pub failures: u64,
    pub memory: Option<u64>,
    pub current: Vec<CurrentRequest>,
}

impl Figures {
    pub fn read(state_dir: &Path) -> Result<Self, ClientError> {
        let client = Client::new(state_dir);
        let (report, points, keeper) = (client.status()?, client.history(1)?.points, client.keeper()?);
        let mut crews: BTreeMap<_, _> =
            keeper.groups.into_iter().map(|crew| (crew.pool, crew.workers)).collect();
        let served = |pool: PoolStatus| Pool {
            servers: members(pool.servers, crews.remove(&pool.name).unwrap_or_default()),
            name: pool.name,
            queued: pool.queued,
            refused: pool.refusals.total(),
        };
        let mut pools: Vec<_> = report.pools.into_iter().map(served).collect();
        let other =
            |(name, workers)| Pool { name, queued: 0, refused: 0, servers: members(Vec::new(), workers) };
        pools.extend(crews.into_iter().map(other));
        let sum = |pick: fn(&Member) -> u64| pools.iter().flat_map(|pool| &pool.servers).map(pick).sum();
        let recent = &points[points.len().saturating_sub(WINDOW)..];
        Ok(Self {
            version: report.version,
            uptime_seconds: report.uptime_seconds,
            hit_ratio: report.hit_ratio,
            per_second: Rates::over(recent),
            latency: client.history(WINDOW as u64)?.points.last().and_then(|point| point.latency),
            connections: Connections {
                clients: report.connections,
                made: sum(|member| member.made),
                reused: sum(|member| member.reused),
            },
            memory: report.memory,
            cached_urls: report.cache.entries,
            reasons: report.requests.reasons,
            trend: points.iter().map(|point| point.traffic.total()).collect(),
            pools,
        })
    }
}

impl Rates {
    fn over(points: &[Point]) -> Self {
        let rate = |pick: fn(&Point) -> u64| {
            points.iter().map(pick).sum::<u64>() as f64 / points.len().max(1) as f64
        };
        Self {
            requests: rate(|point| point.traffic.total()),
            hits: rate(|point| point.traffic.hits),
            stale: rate(|point| point.traffic.stale),
            misses: rate(|point| point.traffic.misses),
            bypassed: rate(|point| point.traffic.bypassed),
            local: rate(|point| point.traffic.local),
            errors: rate(|point| point.traffic.errors),
            bytes: rate(|point| point.traffic.bytes),
        }
    }
}

/// The keeper's workers with what the server knows of each, and then the other servers.
fn members(mut servers: Vec<ServerStatus>, workers: Vec<WorkerReport>) -> Vec<Member> {
    let own = |worker: WorkerReport| {
        let at = servers.iter().position(|server| worker.address.as_ref() == Some(&server.address));
        let known = at.map(|at| member(servers.remove(at))).unwrap_or_default();
        let is_serving = at.is_some() && worker.state == WorkerState::Ready;
        let state = if is_serving { known.state.clone() } else { worker.state.to_string() };
        Member { name: worker.name, state, memory: worker.memory, ..known }
    };
    let mut all: Vec<_> = workers.into_iter().map(own).collect();
    all.extend(servers.into_iter().map(member));
    all
}

fn member(server: ServerStatus) -> Member {
    Member {
        name: if server.name.contains(':') { server.address } else { server.name },
        state: server.state,
        weight: Some(server.weight),
        active: server.active,
        requests: server.requests,
        made: server.connections,
        reused: server.requests.saturating_sub(server.connections),
        failures: server.failures,
        memory: None,
        current: server.current,
    }
}
