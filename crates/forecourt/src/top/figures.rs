//! Gathers the figures that `top` shows from the server's API. The types are also the command's JSON.

use std::collections::BTreeMap;
use std::path::Path;

use forecourt_admin::{AdminClient, ClientError};
use forecourt_keeper::{WorkerReport, WorkerState};
use forecourt_server::insight::{HistoryPoint, Latency};
use forecourt_server::{CurrentRequest, MemoryReport, PoolStatus, ServerStatus};
use serde::Serialize;

/// The number of seconds over which rates are averaged.
const WINDOW: usize = 10;

/// Everything on one screen of `top`.
#[derive(Serialize)]
pub struct TopFigures {
    pub version: String,
    pub uptime_seconds: u64,
    pub hit_ratio: BTreeMap<String, Option<f64>>,
    pub per_second: TrafficRates,
    /// The latency in the last complete period of ten seconds.
    pub latency: Option<Latency>,
    pub connections: ConnectionCounts,
    pub memory: MemoryReport,
    pub cached_urls: u64,
    pub reasons: BTreeMap<String, u64>,
    pub pools: Vec<PoolRow>,
    /// The number of requests in each second, the oldest first.
    #[serde(skip)]
    pub trend: Vec<u64>,
}

/// Requests and bytes for each second, averaged over the last ten seconds.
#[derive(Serialize)]
pub struct TrafficRates {
    pub requests: f64,
    pub hits: f64,
    pub stale: f64,
    pub misses: f64,
    pub bypassed: f64,
    pub local: f64,
    pub errors: f64,
    pub bytes: f64,
}

/// The connections from clients and to origin servers.
#[derive(Serialize)]
pub struct ConnectionCounts {
    /// The client connections that are open now.
    pub clients: u64,
    /// The connections that were opened to the pools' current servers.
    pub made: u64,
    pub reused: u64,
}

/// One pool, with its servers.
#[derive(Serialize)]
pub struct PoolRow {
    pub name: String,
    pub queued: u64,
    pub refused: u64,
    pub servers: Vec<ServerRow>,
}

/// One worker or origin server of a pool.
#[derive(Default, Serialize)]
pub struct ServerRow {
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

impl TopFigures {
    /// Asks the running server for the current figures.
    pub fn read(state_dir: &Path) -> Result<Self, ClientError> {
        let client = AdminClient::new(state_dir);
        let (report, points, keeper) = (client.status()?, client.history(1)?.points, client.keeper()?);
        let mut groups: BTreeMap<_, _> =
            keeper.groups.into_iter().map(|group| (group.pool, group.workers)).collect();
        let served = |pool: PoolStatus| PoolRow {
            servers: members(pool.servers, groups.remove(&pool.name).unwrap_or_default()),
            name: pool.name,
            queued: pool.queued,
            refused: pool.refusals.total(),
        };
        let mut pools: Vec<_> = report.pools.into_iter().map(served).collect();
        let other =
            |(name, workers)| PoolRow { name, queued: 0, refused: 0, servers: members(Vec::new(), workers) };
        pools.extend(groups.into_iter().map(other));
        let sum = |pick: fn(&ServerRow) -> u64| pools.iter().flat_map(|pool| &pool.servers).map(pick).sum();
        let recent = &points[points.len().saturating_sub(WINDOW)..];
        Ok(Self {
            version: report.version,
            uptime_seconds: report.uptime_seconds,
            hit_ratio: report.hit_ratio,
            per_second: TrafficRates::over(recent),
            latency: client.history(WINDOW as u64)?.points.last().and_then(|point| point.latency),
            connections: ConnectionCounts {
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

impl TrafficRates {
    fn over(points: &[HistoryPoint]) -> Self {
        let rate = |pick: fn(&HistoryPoint) -> u64| {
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

/// The rows of a pool: first its workers, each with the server's counts for it, and then its other servers.
fn members(mut servers: Vec<ServerStatus>, workers: Vec<WorkerReport>) -> Vec<ServerRow> {
    let own = |worker: WorkerReport| {
        let at = servers.iter().position(|server| worker.address.as_ref() == Some(&server.address));
        let known = at.map(|at| member(servers.remove(at))).unwrap_or_default();
        let is_serving = at.is_some() && worker.state == WorkerState::Ready;
        let state = if is_serving { known.state.clone() } else { worker.state.to_string() };
        ServerRow { name: worker.name, state, memory: worker.memory, ..known }
    };
    let mut all: Vec<_> = workers.into_iter().map(own).collect();
    all.extend(servers.into_iter().map(member));
    all
}

fn member(server: ServerStatus) -> ServerRow {
    ServerRow {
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
