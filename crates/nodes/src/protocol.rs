//! What machines say to each other, as lines of JSON. Each connection begins with a call and its answer.
//!
//! Machines may run different releases, so a new field needs a default. Any other change needs a new [`VERSION`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use forecourt_config::WorkerGroup;
use forecourt_control::Load;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

/// By pool, what names the application as the first machine last started it.
pub type Releases = BTreeMap<String, String>;

#[derive(Deserialize, Serialize)]
pub struct Hello<T> {
    pub version: u32,
    pub call: T,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerCall {
    /// The only one that needs no certificate. It is answered with an [`JoinReply`].
    Join { secret: [u8; 16], host_name: String, key: Vec<u8> },
    /// Whether the caller is still a member.
    Check,
    /// It is answered with a certificate for this key.
    Renew { key: Vec<u8> },
    /// From then on, the caller says its [`MemberReport`], and the first machine its [`ClusterView`].
    Attend(Option<NodeAddress>),
    /// It is answered with an [`ExportedApp`], and then its files follow.
    Fetch { pool: String },
    /// Ask one of the caller's workers for the pool's pages.
    Warm { pool: String, worker: u64 },
    /// A tunnel to something that the pool's workers need on the first machine.
    Service { pool: String, name: String },
    /// A tunnel to the first machine's control socket.
    Control,
    /// From then on, the caller says its [`FrontLoad`], and is told the [`Offer`].
    Watch,
    /// A tunnel to a worker.
    Worker(u64),
}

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

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct MemberReport {
    pub version: String,
    pub releases: Releases,
    /// The releases that it could not start, and why.
    pub failure: Option<(Releases, String)>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct ClusterView {
    pub members: Members,
    /// `None` while it is not this node's turn to change.
    pub releases: Option<Releases>,
    /// Why the first machine cannot use this node.
    pub complaint: Option<String>,
    pub timeout: Duration,
    pub renew_every: Duration,
}

/// What a machine remembers for when the first one is away.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Members {
    pub nodes: Vec<NodeEntry>,
    pub revoked: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct NodeEntry {
    pub id: String,
    pub name: String,
    pub address: String,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct ExportedApp {
    pub release: String,
    /// As the first machine runs it.
    #[serde(rename = "crew")]
    pub group: WorkerGroup,
    /// The first machine's folder, which the node's copy stands for.
    pub root: PathBuf,
    /// Each is an address on loopback, or else a socket's name.
    pub services: Vec<String>,
    /// The interpreter, for an application that has a [`crate::Packager`].
    pub python: Option<serde_json::Value>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Offer {
    /// It grows whenever a worker is withdrawn.
    pub serial: u64,
    pub workers: Vec<OfferedWorker>,
    /// The pools with another worker on its way.
    pub expected: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct OfferedWorker {
    pub id: u64,
    pub pool: String,
    pub name: String,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct FrontLoad {
    /// The last offer that the front's servers follow.
    pub serial: u64,
    /// By worker, with withdrawn ones that still have requests.
    pub loads: BTreeMap<u64, Load>,
}
