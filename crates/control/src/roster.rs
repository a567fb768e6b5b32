//! What the keeper and its servers tell each other about workers: which ones may get requests, and how busy they are.

use std::collections::{BTreeMap, BTreeSet};

use forecourt_config::ServerAddress;
use serde::{Deserialize, Serialize};

/// The workers that may get requests, and the operator's changes that must outlast a server. The keeper sends a new
/// roster whenever any of it changes.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Roster {
    /// The workers of each pool, by the pool's name.
    pub workers: BTreeMap<String, Workers>,
    /// By pool, why one of its workers on this machine cannot start.
    pub failures: BTreeMap<String, String>,
    /// By pool, the servers that the operator has taken out.
    pub drained: BTreeMap<String, Vec<String>>,
    /// By pool, the weights that the operator has given to servers.
    pub weights: BTreeMap<String, BTreeMap<String, u32>>,
    /// By address, the slots that retired servers still have busy.
    pub held: BTreeMap<String, u32>,
    /// For a server that takes over: the addresses that were failing their health check.
    pub down: BTreeSet<String>,
    /// The IDs of the users that workers run as, who may purge.
    pub purgers: BTreeSet<u32>,
    /// The token that API calls over TCP must show. Without a token, all such calls are refused.
    pub admin_token: Option<String>,
}

/// The workers of one pool.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Workers {
    /// The name and address of each worker that may get requests.
    pub ready: Vec<(String, ServerAddress)>,
    /// Another worker is starting, and requests should wait for it.
    pub more_expected: bool,
}

/// What the successive servers of one keeper have in common, and what tells them apart.
#[derive(Clone, Deserialize, Serialize)]
pub struct Lineage {
    /// The abstract name of the socket on which the current server takes requests from retired ones.
    pub relay: String,
    /// A key that only the keeper and its servers know.
    pub secret: [u8; 32],
    /// A number that grows with each new server.
    pub generation: u64,
}

impl Lineage {
    /// A new lineage, for a keeper that is starting.
    pub fn first() -> Self {
        let relay = format!("forecourt-{}-{:016x}", std::process::id(), fastrand::u64(..));
        Self { relay, secret: crate::random_bytes(), generation: 0 }
    }
}

/// How busy and how healthy one origin server or worker is, as one process sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The requests that are under way.
    pub active: u32,
    /// The part of `active` that is event streams.
    pub streams: u32,
    pub requests: u64,
    /// How many health checks in a row got no answer at all.
    #[serde(default)]
    pub unanswered_probes: u32,
    /// How many requests have timed out since the last one that was answered.
    #[serde(default)]
    pub timeouts_in_a_row: u32,
    /// The origin fails its health check.
    #[serde(default)]
    pub is_down: bool,
}
