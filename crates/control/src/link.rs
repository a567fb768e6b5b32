//! The messages between the keeper and the link, which is the process that talks to the other machines of a cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;

use forecourt_config::ServerAddress;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Load, Workers};

/// A link also takes a server's `Roster`, `Load` and `Stop`, for the workers of this machine.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkOrder {
    Follow(Assignment),
    /// The servers follow the last [`WorkerNews`], and have this load. Give the next, as soon as there is any.
    Exchange(BTreeMap<String, Load>),
    Warmed(ServerAddress, Result<(), String>),
    /// Bring the next node to the current release, and say so. Give nothing when none is left.
    Roll,
    /// From the command line, and no concern of the keeper's.
    Operator(Value),
    Status,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Assignment {
    pub plan: Value,
    /// By pool, a number that changes whenever its workers are started afresh.
    pub releases: BTreeMap<String, u64>,
    pub state_dir: PathBuf,
    /// For the sockets that stand for other machines' workers.
    #[serde(rename = "room")]
    pub socket_dir: PathBuf,
    pub user: Option<String>,
    /// For each pool that has workers on nodes, the variables of its `env_file`, which the link may not be able to read.
    #[serde(default)]
    pub secrets: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct WorkerNews {
    /// By pool, those on other machines.
    pub workers: BTreeMap<String, Workers>,
    pub to_warm: Vec<(String, ServerAddress)>,
}
