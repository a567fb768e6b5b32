//! The messages between the keeper and the link, which is the process that talks to the other machines of a cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;

use forecourt_config::ServerAddress;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Load, Workers};

/// The orders that only a link takes. A link also takes a server's `Roster`, `Load` and `Stop`, which then concern
/// the workers of this machine.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkOrder {
    /// Use these settings from now on.
    Follow(Assignment),
    /// The servers have applied the last [`WorkerNews`], and have this load by address. Reply with the next news, as
    /// soon as there is any.
    Exchange(BTreeMap<String, Load>),
    /// The server has warmed this worker of another machine, or has failed to.
    Warmed(ServerAddress, Result<(), String>),
    /// Bring the next node to the current release, and reply with a line of progress. Reply with `null` when no node
    /// is left.
    Roll,
    /// A command such as `invite`, which the keeper passes on unread.
    Operator(Value),
    /// Reply with the state of the cluster's machines.
    Status,
}

/// All that a front's link needs to know of the configuration and of the keeper's state.
#[derive(Clone, Deserialize, Serialize)]
pub struct Assignment {
    /// The `NodesPlan`, which the keeper passes on as JSON.
    pub plan: Value,
    /// By pool, a number that changes whenever its workers are started afresh.
    pub releases: BTreeMap<String, u64>,
    pub state_dir: PathBuf,
    /// The directory for the unix sockets that stand for other machines' workers.
    #[serde(rename = "room")]
    pub socket_dir: PathBuf,
    /// The user that the link changes to.
    pub user: Option<String>,
    /// For each pool that has workers on nodes, the variables of its `env_file`, which the link may not be able to read.
    #[serde(default)]
    pub secrets: BTreeMap<String, BTreeMap<String, String>>,
}

/// What a front's link tells its keeper about the workers of other machines.
#[derive(Default, Deserialize, Serialize)]
pub struct WorkerNews {
    /// The workers on other machines, by pool.
    pub workers: BTreeMap<String, Workers>,
    /// New workers that wait to be warmed by this front's server, each with its pool.
    pub to_warm: Vec<(String, ServerAddress)>,
}
