//! The settings for workers on other machines: a front's `[nodes]` table, a pool's `nodes` key, and the file of a
//! worker node.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::table::table;
use crate::value::{List, Spanned, unplaced, written_as};
use crate::{Listen, Span, WorkerGroup};

/// The default port on which machines connect to each other.
pub const NODES_PORT: u16 = 7700;

/// The settings of a front's link process, which connects it to the other machines. They pass through the keeper as
/// JSON.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct NodesPlan {
    /// Whether this front is the first machine or a further one.
    pub part: FrontRole,
    /// After this much silence, a machine counts as gone.
    pub timeout: Duration,
    /// How often each machine gets a new key and certificate.
    pub renew_every: Duration,
    /// The names of the pools that have workers on nodes.
    pub pools: Vec<String>,
    /// On the first machine, what the nodes get for each of those pools.
    pub exports: Vec<PoolExport>,
    /// The files and directories that are never copied to a node.
    pub private_paths: Vec<PathBuf>,
}

/// The role of a front among the machines.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum FrontRole {
    /// The first machine, to which the others connect.
    First { listen: SocketAddr },
    /// A further front, with the `host:port` of the first machine.
    Front { first: String },
}

/// What a worker node needs in order to run one pool's workers.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct PoolExport {
    #[serde(rename = "crew")]
    pub group: WorkerGroup,
    /// The application's directory, or the instance directory of a Plone.
    pub root: PathBuf,
    pub is_plone: bool,
    /// The paths within `root` to copy. An empty list stands for all of `root`.
    pub files: Vec<PathBuf>,
    /// Loopback addresses of the first machine, which a node forwards so that its workers find them at the same
    /// address.
    pub services: Vec<SocketAddr>,
}

/// How a pool's workers run on other machines.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PoolNodes {
    /// Whether the first machine's workers get requests only while no node's worker is up.
    pub own_are_backups: bool,
    /// The paths within the pool's `dir` that nodes fetch. By default they fetch all of it.
    pub(crate) files: List<PathBuf>,
    /// Loopback addresses of the first machine, such as a database's, that the workers on nodes reach at the same
    /// address.
    pub(crate) services: List<Listen>,
}

/// The value of a pool's `nodes`: `true`, `false`, or a table.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum NodesSetting {
    Off(bool),
    On(PoolNodes),
}

table! {
    /// The link to other machines that run workers. It has either `listen` or `first`.
    #[serde(expecting = "a table that starts with [nodes]")]
    pub(crate) struct NodesTable {
        /// On the first machine, the address to which the others connect.
        pub listen: Option<Listen>,
        /// On a further front, the address of the first machine. The default port is 7700.
        pub first: Option<Spanned<String>>,
        /// The silence after which a machine counts as gone, from 2 seconds to 5 minutes.
        pub timeout: Spanned<Span> = unplaced(Span::seconds(3)),
        /// On the first machine, how often each machine gets a new key and certificate, a week at most.
        pub renew_every: Spanned<Span> = unplaced(Span::seconds(86_400)),
    }
}

/// The whole file of a machine that only runs workers. `forecourt join` writes it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NodeFile {
    pub state_dir: Option<PathBuf>,
    pub worker_node: NodeTable,
}

/// The settings of a machine that only runs workers. `forecourt join` writes this table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table that starts with [worker_node]")]
pub(crate) struct NodeTable {
    /// The address of the first machine.
    pub first: Spanned<String>,
    /// The address on which this node accepts connections from fronts. The default is port 7700 on every address.
    pub listen: Option<Listen>,
    /// The address at which fronts reach this node, if it is not the one that the node's own connections come from.
    pub address: Option<Spanned<String>>,
    /// The number of workers for each pool.
    pub workers: Option<Spanned<u32>>,
}

/// The checked file of a machine that only runs workers.
#[derive(Clone, Debug)]
pub struct WorkerNode {
    /// The directory of the file, which also holds the node's key.
    pub folder: PathBuf,
    pub state_dir: PathBuf,
    /// The first machine's address, as `host:port`.
    pub first: String,
    pub listen: SocketAddr,
    /// The address at which fronts reach this node, if it is not the one that the node's own connections come from.
    pub address: Option<String>,
    /// The number of workers for each pool.
    pub workers: Option<u32>,
}

written_as!(for NodesSetting, "true, or a table such as { own_are_backups = true }",
    boolean(is_on: bool) => Ok(if is_on { NodesSetting::On(PoolNodes::default()) } else { NodesSetting::Off(false) }),
    table(nodes: PoolNodes) => Ok(NodesSetting::On(nodes)),
);

/// Parses a machine's address, and returns it as `host:port`. A missing port becomes `default_port`.
pub fn machine_address(text: &str, default_port: u16) -> Result<String, String> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| !port.contains(']'));
    let whole = if has_port { text.trim().to_owned() } else { format!("{}:{default_port}", text.trim()) };
    match format!("http://{whole}").parse().map(|server: crate::ServerAddress| server.endpoint) {
        Ok(crate::Endpoint::Tcp(address)) if !whole.contains('/') => Ok(address),
        _ => Err(format!("`{text}` is not a machine's address, such as \"10.0.0.1:{default_port}\"")),
    }
}
