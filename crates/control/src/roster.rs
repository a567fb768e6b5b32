//! What a server learns from its keeper. These pass between releases as JSON, so a new field needs a default.

use std::collections::{BTreeMap, BTreeSet};

use forecourt_config::ServerAddress;
use serde::{Deserialize, Serialize};

/// Who is to get requests.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Roster {
    /// By pool.
    pub workers: BTreeMap<String, Workers>,
    /// By pool, the servers that the operator has taken out.
    pub drained: BTreeMap<String, Vec<String>>,
    /// By pool, the weights that the operator has given to servers.
    pub weights: BTreeMap<String, BTreeMap<String, u32>>,
    /// By address, the slots that retired servers still have busy.
    pub held: BTreeMap<String, u32>,
    /// For a server that takes over: the addresses that were failing their health check.
    pub down: BTreeSet<String>,
    /// The users that workers run as.
    pub purgers: BTreeSet<u32>,
    /// What calls over TCP must show. Without one, none of them is let in.
    pub admin_token: Option<String>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Workers {
    /// With their names.
    pub ready: Vec<(String, ServerAddress)>,
    /// Another is on its way, and worth waiting for.
    pub more_expected: bool,
}

/// What the successive servers of one keeper have in common, and what tells them apart.
#[derive(Clone, Deserialize, Serialize)]
pub struct Lineage {
    /// The abstract name of the socket on which the current server takes requests from retired ones.
    pub relay: String,
    /// No other process knows it.
    pub secret: [u8; 32],
    /// It grows with each server.
    pub generation: u64,
}

impl Lineage {
    pub fn first() -> Self {
        let relay = format!("forecourt-{}-{:016x}", std::process::id(), fastrand::u64(..));
        Self { relay, secret: crate::random_bytes(), generation: 0 }
    }
}

/// What this process has under way at one address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub active: u32,
    /// The part of `active` that is event streams.
    pub streams: u32,
    pub requests: u64,
    /// The last probes in a row that got no answer at all.
    #[serde(default)]
    pub unanswered_probes: u32,
    /// The requests that have timed out since it last answered one.
    #[serde(default)]
    pub timeouts_in_a_row: u32,
    /// It fails its health check.
    #[serde(default)]
    pub is_down: bool,
}
