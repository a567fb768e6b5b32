//! What the keeper tells of itself and of the workers. A later release may read it, so it changes only as `protocol` may.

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

#[derive(Debug, Deserialize, Serialize)]
pub struct KeeperReport {
    pub pid: u32,
    pub uptime_seconds: u64,
    /// `None` while it cannot be started.
    pub server_pid: Option<u32>,
    pub server_crashes: u32,
    /// Earlier servers that are finishing what they have open.
    pub retiring_pids: Vec<u32>,
    /// Where the dashboard is.
    #[serde(default)]
    pub admin: Option<SocketAddr>,
    #[serde(rename = "crews")]
    pub groups: Vec<GroupReport>,
    /// The other machines, as the link to them tells it.
    #[serde(default)]
    pub nodes: Option<Value>,
}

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

#[derive(Debug, Deserialize, Serialize)]
pub struct WorkerReport {
    pub name: String,
    pub pid: u32,
    pub state: WorkerState,
    pub address: Option<String>,
    pub uptime_seconds: u64,
    pub requests: u64,
    /// In bytes, with its own children, and with shared pages divided among their users.
    pub memory: Option<u64>,
    /// In its own words.
    pub details: Option<Value>,
}

impl Keeper {
    pub async fn report(&self) -> KeeperReport {
        // A server that hangs must not hide the rest.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.refresh_load()).await;
        let nodes = self.nodes_status().await;
        let memory = self.memory_of(&self.workers()).await;
        let mut workers = self.workers();
        workers.sort_by_key(|worker| (worker.number, worker.started));
        let ask = async |worker: &Rc<Worker>| Some((worker.child.id(), worker.details().await?));
        let details: HashMap<_, _> = join_all(workers.iter().map(ask)).await.into_iter().flatten().collect();
        let group = |group: &Rc<RunningGroup>| GroupReport {
            pool: group.name.clone(),
            wanted: group.count(),
            crashes: group.crashes(),
            failure: group.failure(),
            log: self.dir.log_path(&format!("pool-{}", group.name)),
            workers: (workers.iter().filter(|worker| worker.spawner.spec().name == group.name))
                .map(|worker| WorkerReport {
                    name: worker.name.clone(),
                    pid: worker.child.id(),
                    state: worker.state(),
                    address: worker.address().map(ToString::to_string),
                    uptime_seconds: worker.started.elapsed().as_secs(),
                    requests: worker.requests(),
                    memory: memory.get(&worker.child.id()).copied(),
                    details: details.get(&worker.child.id()).cloned(),
                })
                .collect(),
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
