//! The keeper's status report, for `forecourt status` and the API. A later release may read it, so it may only grow.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::group::{RunningGroup, Worker, WorkerState};
use crate::keeper::Keeper;

/// The state of the keeper, its servers and its workers.
#[derive(Debug, Deserialize, Serialize)]
pub struct KeeperReport {
    pub pid: u32,
    pub uptime_seconds: u64,
    /// `None` while the server cannot be started.
    pub server_pid: Option<u32>,
    pub server_crashes: u32,
    /// Earlier servers that are finishing what they have open.
    pub retiring_pids: Vec<u32>,
    /// The dashboard's address.
    #[serde(default)]
    pub admin: Option<SocketAddr>,
    #[serde(rename = "crews")]
    pub groups: Vec<GroupReport>,
    /// The state of the cluster's machines, as the link reports it.
    #[serde(default)]
    pub nodes: Option<Value>,
}

/// The state of one pool's worker group.
#[derive(Debug, Deserialize, Serialize)]
pub struct GroupReport {
    pub pool: String,
    pub wanted: u32,
    pub crashes: u32,
    /// Why a worker is missing.
    pub failure: Option<String>,
    pub log: PathBuf,
    pub workers: Vec<WorkerReport>,
}

/// The state of one worker.
#[derive(Debug, Deserialize, Serialize)]
pub struct WorkerReport {
    pub name: String,
    pub pid: u32,
    pub state: WorkerState,
    pub address: Option<String>,
    pub uptime_seconds: u64,
    pub requests: u64,
    /// The bytes that the worker and its children use, with shared pages divided among their users.
    pub memory: Option<u64>,
    /// What the worker reports about itself.
    pub details: Option<Value>,
}

impl Keeper {
    /// Collects the report from the server, the link, the kernel and the workers.
    pub async fn report(&self) -> KeeperReport {
        // A server that hangs must not hide the rest.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.refresh_load()).await;
        let nodes = self.nodes_status().await;
        let memory = self.memory_of(&self.workers()).await;
        let mut workers = self.workers();
        workers.sort_by_key(|worker| (worker.number, worker.started));
        let ask = async |worker: &Rc<Worker>| Some((worker.child.id(), worker.details().await?));
        let details: HashMap<_, _> = join_all(workers.iter().map(ask)).await.into_iter().flatten().collect();
        let describe = |worker: &Rc<Worker>| WorkerReport {
            name: worker.name.clone(),
            pid: worker.child.id(),
            state: worker.state(),
            address: worker.address().map(ToString::to_string),
            uptime_seconds: worker.started.elapsed().as_secs(),
            requests: worker.requests(),
            memory: memory.get(&worker.child.id()).copied(),
            details: details.get(&worker.child.id()).cloned(),
        };
        let group = |group: &Rc<RunningGroup>| GroupReport {
            pool: group.name.clone(),
            wanted: group.count(),
            crashes: group.crashes(),
            failure: group.failure(),
            log: self.dir.log_path(&format!("pool-{}", group.name)),
            workers: workers.iter().filter(|it| it.spawner.spec().name == group.name).map(describe).collect(),
        };
        KeeperReport {
            pid: std::process::id(),
            uptime_seconds: self.started.elapsed().as_secs(),
            server_pid: self.servers.current().map(|server| server.child.id()),
            server_crashes: self.servers.crashes.get(),
            retiring_pids: self.servers.retired().iter().map(|server| server.child.id()).collect(),
            admin: self.admin_address(),
            groups: self.groups().iter().map(group).collect(),
            nodes,
        }
    }
}
