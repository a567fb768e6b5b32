//! Pools of origin servers: the `[pool.NAME]` table, and the checked [`PoolPlan`] that the server uses.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::apps::{PhpTable, Plone};
use crate::nodes::NodesSetting;
use crate::table::table;
use crate::value::{List, Short, Spanned, main_keys, unplaced};
use crate::workers::{LogLimits, StopSignal, WorkerGroup, WorkerProtocol};
use crate::{HostPattern, PoolNodes, Protocol, Runner, ServerAddress, Size, Span};

/// An index into [`crate::Plan::pools`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolId(pub usize);

/// A checked pool. A field that is named after a key of the pool has that key's meaning.
#[derive(Clone, Debug)]
pub struct PoolPlan {
    pub name: String,
    /// The file in which the pool is written, unless that is the main one.
    pub included_file: Option<PathBuf>,
    /// The outside servers. Empty if the pool has workers of its own.
    pub servers: Vec<PoolServer>,
    /// Servers that are used only while no other server is up.
    pub backups: Vec<PoolServer>,
    /// The workers that the keeper runs for this pool.
    pub group: Option<WorkerGroup>,
    /// The Plone's settings, if the workers are a Plone's.
    pub plone: Option<Plone>,
    /// A directory in which the application leaves the purges that it could not deliver. The server applies them at start-up.
    pub pending_purges: Option<PathBuf>,
    /// The settings for workers on other machines, if the pool has any.
    pub nodes: Option<PoolNodes>,
    pub balance: Balance,
    /// The most requests in progress at each server.
    pub max_active: Option<u32>,
    pub queue: QueueLimits,
    pub sticky: Option<Sticky>,
    pub health: Option<Health>,
    pub eject: Eject,
    /// How long a server that has come up takes to reach its whole weight.
    pub slow_start: Duration,
    /// How many further tries a request may have.
    pub retries: u32,
    /// Whether bodies are buffered for a slow client, so that it does not tie up a worker.
    pub spool: bool,
    /// The paths or URLs that a new worker is asked for before it gets visitors.
    pub warm: Option<Vec<String>>,
    pub connect_timeout: Duration,
    /// The wait for a response to begin, and then for more of it.
    pub timeout: Duration,
    /// The wait for more of an event stream, or for either side of a WebSocket.
    pub stream_timeout: Duration,
    /// A further root certificate for HTTPS servers.
    pub ca: Option<PathBuf>,
    /// The name for SNI and for verifying HTTPS servers, if not their own.
    pub tls_name: Option<String>,
    pub tls_verify: bool,
    /// Where a FastCGI server sees the site's `root`, if not in the same place.
    pub script_root: Option<PathBuf>,
}

/// One server of a pool.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PoolServer {
    /// `http://host:port`, `https://host`, `unix:/path`, `fastcgi://host:port` or `fastcgi+unix:/path`.
    pub address: ServerAddress,
    /// The server's share of the requests, from 1 to 1,000.
    #[serde(default = "default_weight")]
    pub weight: u32,
}

/// How a server is chosen for each request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Balance {
    #[default]
    LeastBusy,
    RoundRobin,
    Traffic,
    ClientIp,
}

table! {
    /// The limits of the queue in which requests wait while every server is at `max_active`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[serde(expecting = "a table such as { size = 1000, timeout = \"30s\" }")]
    pub struct QueueLimits {
        /// How many requests may wait.
        pub size: usize = 1000,
        /// How long a request may wait.
        pub timeout: Span = Span::seconds(30),
    }
}

/// Keeps each visitor on one server, by a cookie.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sticky {
    /// The name of the cookie. For an application's cookie, a `*` at the end stands for any text.
    pub cookie: String,
    /// Whether Forecourt sets the cookie, instead of the application.
    #[serde(default)]
    pub set: bool,
    /// How long a request waits for its own server while another is free.
    #[serde(default = "Sticky::usual_wait")]
    pub wait: Span,
}

table! {
    /// A health check, which each server gets at intervals.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Health {
        /// The path to request.
        pub path: String = "/".into(),
        /// The value of `Host`, in the place of the server's own address.
        pub host: Option<String>,
        /// The interval between checks, at least 100 ms.
        pub every: Span = Span::seconds(2),
        /// How long a check may take.
        pub timeout: Span = Span::seconds(5),
        /// How many checks in a row must succeed for a server to count as up.
        pub rise: u32 = 2,
        /// How many checks in a row must fail for a server to count as down.
        pub fall: u32 = 3,
        /// The lowest status that counts as a failure.
        pub fails_from: u16 = 400,
    }
}

table! {
    /// Takes a server out of the pool for a while when real requests to it fail.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[serde(expecting = "a table such as { after = 5, for = \"10s\" }")]
    pub struct Eject {
        /// How many requests in a row must fail. `0` never takes a server out.
        pub after: u32 = 5,
        /// How long the server stays out.
        #[serde(rename = "for")]
        pub pause: Span = Span::seconds(10),
    }
}

main_keys!(PoolServer => "address", Sticky => "cookie", Health => "path");

impl PoolPlan {
    /// A pool of one server, with the default settings.
    pub fn of(name: String, address: ServerAddress) -> Self {
        Self { servers: vec![PoolServer { address, weight: default_weight() }], ..Self::empty(name) }
    }

    /// A pool of these workers, with the default settings.
    pub(crate) fn around(group: WorkerGroup) -> Self {
        Self { group: Some(group.clone()), ..Self::empty(group.name) }
    }

    fn empty(name: String) -> Self {
        let defaults = PoolTable::default();
        Self {
            name,
            included_file: None,
            servers: Vec::new(),
            backups: Vec::new(),
            group: None,
            plone: None,
            pending_purges: None,
            nodes: None,
            balance: defaults.balance,
            max_active: None,
            queue: *defaults.queue.get_ref(),
            sticky: None,
            health: None,
            eject: Eject::default(),
            slow_start: defaults.slow_start.0,
            retries: *defaults.retries.get_ref(),
            spool: false,
            warm: None,
            connect_timeout: defaults.connect_timeout.get_ref().0,
            timeout: defaults.timeout.get_ref().0,
            stream_timeout: defaults.stream_timeout.get_ref().0,
            ca: None,
            tls_name: None,
            tls_verify: true,
            script_root: None,
        }
    }

    /// Whether the pool's servers are workers, local or on nodes, whose addresses come from the keeper.
    pub fn has_workers(&self) -> bool {
        self.group.is_some() || self.nodes.is_some()
    }

    /// Whether the pool speaks FastCGI. A pool never mixes FastCGI with HTTP.
    pub fn is_fastcgi(&self) -> bool {
        self.speaks(Protocol::FastCgi)
    }

    /// Whether any of the pool's servers or workers speaks this protocol.
    pub fn speaks(&self, protocol: Protocol) -> bool {
        self.servers.iter().chain(&self.backups).any(|server| server.address.protocol == protocol)
            || self.group.as_ref().is_some_and(|group| group.launch.speaks.protocol() == Some(protocol))
    }

    /// A file that exists for as long as the application's latest scheduled backup has failed.
    pub fn failed_backup_marker(&self) -> Option<PathBuf> {
        self.plone.as_ref()?.failed_backup_marker()
    }

    /// The directories in which the application is known to keep its data and its backups.
    pub fn data_dirs(&self) -> impl Iterator<Item = &PathBuf> {
        self.plone.iter().flat_map(|plone| [&plone.dir].into_iter().chain(&plone.backup_dir))
    }

    /// Whether routes can use the pool. A program that is only kept running, such as a database, takes no requests.
    pub fn takes_requests(&self) -> bool {
        self.group.as_ref().is_none_or(|group| group.launch.speaks != WorkerProtocol::Other)
    }
}

impl Sticky {
    /// The default of `wait`.
    pub fn usual_wait() -> Span {
        Span(Duration::from_millis(250))
    }

    /// Whether a cookie of this name is the sticky one. A `*` at the end of the setting stands for any text.
    pub fn matches(&self, name: &[u8]) -> bool {
        match self.cookie.strip_suffix('*') {
            Some(start) => name.starts_with(start.as_bytes()),
            None => name == self.cookie.as_bytes(),
        }
    }
}

/// The largest weight that a server can have.
pub const MAX_WEIGHT: u32 = 1000;

fn default_weight() -> u32 {
    1
}

/// Defines [`PoolTable`] from the keys that any pool can have, and those that only make sense with its own workers.
macro_rules! pool_keys {
    (any { $($any:tt)* } workers { $($(#[$meta:meta])* $key:ident: $type:ty,)* }) => {
        table! {
            /// A pool of origin servers: outside `servers`, or workers that Forecourt runs.
            #[serde(expecting = "a table that starts with [pool.NAME]")]
            pub(crate) struct PoolTable { $($any)* $($(#[$meta])* pub $key: $type,)* }
        }

        impl PoolTable {
            /// The name and the span of the first key that is only for a pool with its own workers.
            pub fn first_worker_key(&self) -> Option<(&'static str, std::ops::Range<usize>)> {
                None$(.or(self.$key.as_ref().map(|value| (stringify!($key), value.span()))))*
            }
        }
    };
}

pool_keys! {
    any {
        /// The servers, each as an address or as `{ address = "http://host:port", weight = 2 }`.
        #[serde(skip_serializing_if = "is_empty")]
        pub servers: Spanned<List<Short<PoolServer>>>,
        /// Servers that are used only while all others are down.
        #[serde(skip_serializing_if = "is_empty")]
        pub backups: Spanned<List<Short<PoolServer>>>,
        pub balance: Balance,
        /// The most requests in progress at each server. Further requests wait in the queue.
        pub max_active: Option<Spanned<u32>>,
        pub queue: Spanned<QueueLimits>,
        /// The name of a cookie that keeps each visitor on one server, or `{ cookie = "route", set = true }`.
        pub sticky: Option<Spanned<Short<Sticky>>>,
        /// A path to request as a health check, or a table such as `{ path = "/", every = "2s" }`.
        pub health: Option<Spanned<Short<Health>>>,
        pub eject: Option<Eject>,
        /// The time that a server which has come up takes to reach its whole weight.
        pub slow_start: Span = Span::seconds(0),
        /// How many further tries one request gets, at most 10.
        pub retries: Spanned<u32> = unplaced(2),
        /// Whether bodies are buffered for slow clients. By default this is on with `max_active` or with workers.
        pub spool: Option<bool>,
        /// How long to wait for a connection to a server.
        pub connect_timeout: Spanned<Span> = unplaced(Span::seconds(5)),
        /// How long to wait for a response to begin, and then for more of it.
        pub timeout: Spanned<Span> = unplaced(Span::seconds(60)),
        /// How long an event stream or a WebSocket may be silent.
        pub stream_timeout: Spanned<Span> = unplaced(Span::seconds(3600)),
        /// A file with a further root certificate for HTTPS servers, or with a server's own certificate.
        pub ca: Option<PathBuf>,
        /// The name that HTTPS servers are asked for (SNI) and that their certificates must have. The default is the host
        /// in each server's address.
        pub tls_name: Option<Spanned<HostPattern>>,
        /// With `false`, any certificate is accepted from HTTPS servers. The default is `true`.
        pub tls_verify: Option<bool>,
        /// The path at which a FastCGI server in a container or on another machine sees the site's `root`.
        pub script_root: Option<PathBuf>,

        /// In the place of `servers`: the command that starts a worker, as a list of words. No shell reads it, and the
        /// program must stay in the foreground.
        pub command: Option<Spanned<List<String>>>,
        /// In the place of `servers`: a PHP-FPM that Forecourt runs.
        pub php: Option<Spanned<PhpTable>>,
        /// In the place of `servers`: ZEO and Zope workers that Forecourt runs.
        pub plone: Option<Spanned<Short<Plone>>>,
        /// With `command` or `plone`: whether other machines run the workers too. `true`, or a table.
        pub nodes: Option<Spanned<NodesSetting>>,
    }

    workers {
        /// What the workers speak: `"http"` (the default), `"fastcgi"`, or `"other"` for a program that takes no
        /// requests.
        protocol: Option<Spanned<WorkerProtocol>>,
        /// The number of workers, at most 256. The default is one for each core, as far as the memory allows.
        workers: Option<Spanned<u32>>,
        /// The memory that one worker is expected to take. The default is `max_memory`, or else 256 MB.
        worker_memory: Option<Spanned<Size>>,
        /// The directory in which the workers run. The default is that of this file.
        dir: Option<Spanned<PathBuf>>,
        /// The workers' environment variables.
        #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
        env: Option<Spanned<BTreeMap<String, toml::Value>>>,
        /// A file with further environment variables, for secrets.
        env_file: Option<Spanned<PathBuf>>,
        /// Which of Forecourt's own environment variables the workers get, such as `["DATABASE_URL", "AWS_*"]`.
        inherit_env: Option<Spanned<List<String>>>,
        /// The user that the workers run as. The default is the top-level `user`.
        user: Option<Spanned<String>>,
        /// The pools that must be ready before this one starts. They stop after it.
        after: Option<Spanned<List<String>>>,
        /// With `protocol = "other"`, the address on which the program accepts connections once it is ready.
        ready: Option<Spanned<ServerAddress>>,
        /// Whether the command is run once and forks each worker. The default is `false`.
        preload: Option<Spanned<bool>>,
        /// Up to 100 paths or URLs that a new worker is asked for before it gets visitors. By default these are popular
        /// pages.
        warm: Option<Spanned<List<String>>>,
        /// How long a new worker may take to be ready, and again to be warmed. The default is 2 minutes.
        start_timeout: Option<Spanned<Span>>,
        /// How long an old worker's requests may take to finish. The default is a minute.
        drain_timeout: Option<Spanned<Span>>,
        /// How long after `stop_signal` a worker is killed. The default is 10 seconds.
        stop_timeout: Option<Spanned<Span>>,
        /// The signal that stops a worker. The default is `"TERM"`.
        stop_signal: Option<Spanned<StopSignal>>,
        /// The memory beyond which a worker is replaced.
        max_memory: Option<Spanned<Size>>,
        /// The number of requests after which a worker is replaced.
        max_requests: Option<Spanned<u64>>,
        log: Option<Spanned<LogLimits>>,
    }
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
