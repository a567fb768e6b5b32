//! A pool: as the file says it, and as the server needs it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::apps::{PhpTable, Plone};
use crate::file::unplaced;
use crate::nodes::NodesSetting;
use crate::value::{List, Short, main_keys};
use crate::workers::{LogLimits, StopSignal, WorkerGroup, WorkerProtocol};
use crate::{PoolNodes, Protocol, Runner, ServerAddress, Size, Span};

/// A place in [`crate::Plan::pools`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolId(pub usize);

#[derive(Clone, Debug)]
pub struct PoolPlan {
    pub name: String,
    /// Empty if the pool has a crew.
    pub servers: Vec<PoolServer>,
    /// Used only while no other server is.
    pub backups: Vec<PoolServer>,
    /// The workers that the keeper runs for it.
    pub group: Option<WorkerGroup>,
    /// Set if those are the workers of a Plone.
    pub plone: Option<Plone>,
    /// A directory in which the application leaves the purges that it could not deliver. The server applies them at start-up.
    pub pending_purges: Option<PathBuf>,
    /// Set if it has workers on other machines.
    pub nodes: Option<PoolNodes>,
    pub balance: Balance,
    /// For each server.
    pub max_active: Option<u32>,
    pub queue: QueueLimits,
    pub sticky: Option<Sticky>,
    pub health: Option<Health>,
    pub eject: Eject,
    /// How long a server that has come up takes to reach its whole weight.
    pub slow_start: Duration,
    /// How many further tries a request may have.
    pub retries: u32,
    /// Whether bodies are kept for a slow client, so that it holds no worker.
    pub spool: bool,
    /// The paths or URLs that a new worker is asked for before it gets visitors.
    pub warm: Option<Vec<String>>,
    pub connect_timeout: Duration,
    /// For a response to begin, and then for more of it.
    pub timeout: Duration,
    /// For more of an event stream, or for either side of a WebSocket.
    pub stream_timeout: Duration,
    /// A further root for the certificates of HTTPS servers.
    pub ca: Option<PathBuf>,
    /// Where a FastCGI server sees the site's `root`, if not in the same place.
    pub script_root: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct PoolServer {
    pub address: ServerAddress,
    #[serde(default = "usual_weight")]
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Balance {
    #[default]
    LeastBusy,
    RoundRobin,
    Traffic,
    ClientIp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table such as { size = 1000, timeout = \"30s\" }")]
pub struct QueueLimits {
    pub size: usize,
    pub timeout: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Sticky {
    pub cookie: String,
    /// The cookie is ours, and not the application's.
    #[serde(default)]
    pub set: bool,
    /// How long a visitor waits for its own server while another is free.
    #[serde(default = "Sticky::usual_wait")]
    pub wait: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Health {
    pub path: String,
    pub host: Option<String>,
    pub every: Span,
    pub timeout: Span,
    pub rise: u32,
    pub fall: u32,
    /// A status from this one up is a failure.
    pub fails_from: u16,
}

/// Taking a server out for what happens to real requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table such as { after = 5, for = \"10s\" }")]
pub struct Eject {
    /// Failures in a row. Zero never ejects.
    pub after: u32,
    #[serde(rename = "for")]
    pub pause: Span,
}

main_keys!(PoolServer => "address", Sticky => "cookie", Health => "path");

impl PoolPlan {
    /// With the usual settings.
    pub fn of(name: String, address: ServerAddress) -> Self {
        Self { servers: vec![PoolServer { address, weight: usual_weight() }], ..Self::empty(name) }
    }

    pub(crate) fn around(crew: WorkerGroup) -> Self {
        Self { group: Some(crew.clone()), ..Self::empty(crew.name) }
    }

    fn empty(name: String) -> Self {
        let usual = PoolTable::default();
        Self {
            name,
            servers: Vec::new(),
            backups: Vec::new(),
            group: None,
            plone: None,
            pending_purges: None,
            nodes: None,
            balance: usual.balance,
            max_active: None,
            queue: *usual.queue.get_ref(),
            sticky: None,
            health: None,
            eject: Eject::default(),
            slow_start: usual.slow_start.0,
            retries: *usual.retries.get_ref(),
            spool: false,
            warm: None,
            connect_timeout: usual.connect_timeout.get_ref().0,
            timeout: usual.timeout.get_ref().0,
            stream_timeout: usual.stream_timeout.get_ref().0,
            ca: None,
            script_root: None,
        }
    }

    /// Whether the keeper tells which servers it has.
    pub fn has_workers(&self) -> bool {
        self.group.is_some() || self.nodes.is_some()
    }

    pub fn is_fastcgi(&self) -> bool {
        self.speaks(Protocol::FastCgi)
    }

    /// Whether any of its servers does.
    pub fn speaks(&self, protocol: Protocol) -> bool {
        self.servers.iter().chain(&self.backups).any(|server| server.address.protocol == protocol)
            || self.group.as_ref().is_some_and(|crew| crew.launch.speaks.protocol() == Some(protocol))
    }

    /// False for a program that is only kept running, such as a database.
    pub fn takes_requests(&self) -> bool {
        self.group.as_ref().is_none_or(|crew| crew.launch.speaks != WorkerProtocol::Other)
    }
}

impl Sticky {
    pub fn usual_wait() -> Span {
        Span(Duration::from_millis(250))
    }

    /// A `*` at the end of the name stands for anything.
    pub fn matches(&self, name: &[u8]) -> bool {
        match self.cookie.strip_suffix('*') {
            Some(start) => name.starts_with(start.as_bytes()),
            None => name == self.cookie.as_bytes(),
        }
    }
}

pub const MAX_WEIGHT: u32 = 1000;

fn usual_weight() -> u32 {
    1
}

impl Default for QueueLimits {
    fn default() -> Self {
        Self { size: 1000, timeout: Span::seconds(30) }
    }
}

impl Default for Health {
    fn default() -> Self {
        let (every, timeout) = (Span::seconds(2), Span::seconds(5));
        Self { path: "/".into(), host: None, every, timeout, rise: 2, fall: 3, fails_from: 400 }
    }
}

impl Default for Eject {
    fn default() -> Self {
        Self { after: 5, pause: Span::seconds(10) }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table that starts with [pool.NAME]")]
pub(crate) struct PoolTable {
    #[serde(skip_serializing_if = "is_empty")]
    pub servers: Spanned<List<Short<PoolServer>>>,
    #[serde(skip_serializing_if = "is_empty")]
    pub backups: Spanned<List<Short<PoolServer>>>,
    pub balance: Balance,
    pub max_active: Option<Spanned<u32>>,
    pub queue: Spanned<QueueLimits>,
    pub sticky: Option<Spanned<Short<Sticky>>>,
    pub health: Option<Spanned<Short<Health>>>,
    pub eject: Option<Eject>,
    pub slow_start: Span,
    pub retries: Spanned<u32>,
    pub spool: Option<bool>,
    pub connect_timeout: Spanned<Span>,
    pub timeout: Spanned<Span>,
    pub stream_timeout: Spanned<Span>,
    pub ca: Option<PathBuf>,
    pub script_root: Option<PathBuf>,

    // The rest is for a pool whose workers we run.
    pub command: Option<Spanned<List<String>>>,
    pub php: Option<Spanned<PhpTable>>,
    pub plone: Option<Spanned<Short<Plone>>>,
    pub nodes: Option<Spanned<NodesSetting>>,
    pub protocol: Option<Spanned<WorkerProtocol>>,
    pub workers: Option<Spanned<u32>>,
    pub worker_memory: Option<Spanned<Size>>,
    pub dir: Option<Spanned<PathBuf>>,
    pub env: Option<Spanned<BTreeMap<String, toml::Value>>>,
    pub env_file: Option<Spanned<PathBuf>>,
    pub inherit_env: Option<Spanned<List<String>>>,
    pub user: Option<Spanned<String>>,
    pub after: Option<Spanned<List<String>>>,
    pub ready: Option<Spanned<ServerAddress>>,
    pub preload: Option<Spanned<bool>>,
    pub warm: Option<Spanned<List<String>>>,
    pub start_timeout: Option<Spanned<Span>>,
    pub drain_timeout: Option<Spanned<Span>>,
    pub stop_timeout: Option<Spanned<Span>>,
    pub stop_signal: Option<Spanned<StopSignal>>,
    pub max_memory: Option<Spanned<Size>>,
    pub max_requests: Option<Spanned<u64>>,
    pub log: Option<Spanned<LogLimits>>,
}

impl PoolTable {
    /// The application that we run in it, if it is one that a profile knows.
    pub fn runner(&self) -> Option<Runner> {
        self.php.as_ref().map(|_| Runner::Php).or(self.plone.as_ref().map(|_| Runner::Plone))
    }
}

fn is_empty<T>(list: &Spanned<List<T>>) -> bool {
    list.get_ref().is_empty()
}

impl Default for PoolTable {
    fn default() -> Self {
        let [connect_timeout, timeout, stream_timeout] =
            [5, 60, 3600].map(|seconds| unplaced(Span::seconds(seconds)));
        Self {
            servers: unplaced(List::default()),
            backups: unplaced(List::default()),
            balance: Balance::default(),
            max_active: None,
            queue: unplaced(QueueLimits::default()),
            sticky: None,
            health: None,
            eject: None,
            slow_start: Span::seconds(0),
            retries: unplaced(2),
            spool: None,
            connect_timeout,
            timeout,
            stream_timeout,
            ca: None,
            script_root: None,
            command: None,
            php: None,
            plone: None,
            nodes: None,
            protocol: None,
            workers: None,
            worker_memory: None,
            dir: None,
            env: None,
            env_file: None,
            inherit_env: None,
            user: None,
            after: None,
            ready: None,
            preload: None,
            warm: None,
            start_timeout: None,
            drain_timeout: None,
            stop_timeout: None,
            stop_signal: None,
            max_memory: None,
            max_requests: None,
            log: None,
        }
    }
}
