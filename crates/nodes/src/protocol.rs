//! What machines say to each other, as lines of JSON. Each connection begins with a call and its answer.
//!
//! Machines may run different releases, so a new field needs a default. Any other change needs a new [`VERSION`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use forecourt_config::WorkerGroup;
use forecourt_control::Load;
use serde::{Deserialize, Serialize};

/// The version of this protocol. A call with another version is refused.
pub const VERSION: u32 = 1;

/// By pool, the name of the application's release as the first machine last started it.
pub type Releases = BTreeMap<String, String>;

/// The first line of each connection.
#[derive(Deserialize, Serialize)]
pub struct Hello<T> {
    pub version: u32,
    pub call: T,
}

/// What a connection to another machine is for.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerCall {
    /// Redeem an invitation. It is the only call that needs no certificate, and is answered with a [`JoinReply`].
    Join { secret: [u8; 16], host_name: String, key: Vec<u8> },
    /// Ask whether the caller is still a member.
    Check,
    /// Ask for a certificate for this public key.
    Renew { key: Vec<u8> },
    /// From then on, the caller sends its [`MemberReport`], and the first machine its [`ClusterView`].
    Attend(Option<NodeAddress>),
    /// Ask for a pool's application. It is answered with an [`ExportedApp`], and then the files follow.
    Fetch { pool: String },
    /// Ask one of the caller's workers for the pool's pages.
    Warm { pool: String, worker: u64 },
    /// A tunnel to something that the pool's workers need on the first machine.
    Service { pool: String, name: String },
    /// A tunnel to the first machine's control socket.
    Control,
    /// From then on, the caller sends its [`FrontLoad`], and is sent the [`Offer`].
    Watch,
    /// A tunnel to a worker.
    Worker(u64),
}

/// A new member's name, the authority's certificate and its own, in PEM.
#[derive(Deserialize, Serialize)]
pub struct JoinReply {
    pub name: String,
    pub authority: String,
    pub certificate: String,
}

/// Where fronts reach a worker node.
#[derive(Clone, Deserialize, Serialize)]
pub enum NodeAddress {
    At(String),
    /// At the address that the call comes from.
    Port(u16),
}

/// What a member keeps telling the first machine: its version and the releases that it runs.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct MemberReport {
    pub version: String,
    pub releases: Releases,
    /// The releases that the member could not start, and why.
    pub failure: Option<(Releases, String)>,
}

/// What the first machine keeps telling a member.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct ClusterView {
    pub members: Members,
    /// The releases that the node should run. `None` while it is not this node's turn to change.
    pub releases: Option<Releases>,
    /// Why the first machine cannot use this node.
    pub complaint: Option<String>,
    pub timeout: Duration,
    pub renew_every: Duration,
}

/// The worker nodes, and the IDs of revoked machines. A member stores this for when the first machine is away.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Members {
    pub nodes: Vec<NodeEntry>,
    pub revoked: BTreeSet<String>,
}

/// One worker node, and the address at which fronts reach it.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct NodeEntry {
    pub id: String,
    pub name: String,
    pub address: String,
}

/// What a worker node needs to know to run one pool's application.
#[derive(Clone, Deserialize, Serialize)]
pub struct ExportedApp {
    pub release: String,
    /// The worker group, as the first machine runs it.
    #[serde(rename = "crew")]
    pub group: WorkerGroup,
    /// The application's directory on the first machine, which the node's copy stands for.
    pub root: PathBuf,
    /// The services that the workers reach through tunnels. Each is an address on loopback, or else a socket's name.
    pub services: Vec<String>,
    /// The interpreter, for an application that has a [`crate::Packager`].
    pub python: Option<serde_json::Value>,
}

/// The workers that a machine lets the fronts use.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Offer {
    /// A number that grows whenever a worker is withdrawn.
    pub serial: u64,
    pub workers: Vec<OfferedWorker>,
    /// The pools with another worker on its way.
    pub expected: BTreeSet<String>,
}

/// One worker of an [`Offer`]. A front names it by its random `id`.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct OfferedWorker {
    pub id: u64,
    pub pool: String,
    pub name: String,
}

/// What a front keeps telling a machine whose workers it uses.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct FrontLoad {
    /// The serial of the last offer that the front's servers have applied.
    pub serial: u64,
    /// The load by worker ID, including withdrawn workers that still have requests.
    pub loads: BTreeMap<u64, Load>,
}
