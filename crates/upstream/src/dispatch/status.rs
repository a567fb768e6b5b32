//! The state of a pool, as it is reported to the operator and to the keeper.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use forecourt_control::Load;
use serde::{Deserialize, Serialize};

use super::member::{Member, MemberTier};
use super::{DemandStatus, Dispatcher, PoolRefusal};
use crate::CurrentRequest;

/// One pool in the status API.
#[derive(Debug, Serialize, Deserialize)]
pub struct PoolStatus {
    pub name: String,
    pub servers: Vec<ServerStatus>,
    /// The requests that wait for a server now.
    pub queued: u64,
    pub refusals: RefusalCounts,
    #[serde(default)]
    pub demand: DemandStatus,
}

/// One member of a pool in the status API.
#[derive(Debug, Serialize, Deserialize)]
pub struct ServerStatus {
    /// A worker's slot, or the address as the configuration file has it.
    pub name: String,
    pub address: String,
    /// `up`, `backup`, `down`, `unreachable`, `ejected`, `draining`, `drained` or `leaving`.
    pub state: String,
    /// Why the last health check failed, if it did.
    pub error: Option<String>,
    /// False if the last attempt to connect failed.
    pub reachable: bool,
    #[serde(default)]
    pub weight: u32,
    /// The configured weight. `weight` differs from it if the operator has changed that.
    #[serde(default)]
    pub usual_weight: u32,
    /// The requests in progress, including those of earlier server processes.
    pub active: u64,
    pub requests: u64,
    pub connections: u64,
    pub failures: u64,
    #[serde(default)]
    pub current: Vec<CurrentRequest>,
}

/// The requests that got no server, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusalCounts {
    pub queue_full: u64,
    pub queue_timeout: u64,
    pub no_server: u64,
    pub client_left: u64,
    #[serde(default)]
    pub queue_too_long: u64,
}

impl RefusalCounts {
    /// The refusals of all causes together.
    pub fn total(&self) -> u64 {
        self.queue_full + self.queue_timeout + self.no_server + self.client_left + self.queue_too_long
    }

    pub(super) fn count(&mut self, refusal: PoolRefusal) {
        *match refusal {
            PoolRefusal::QueueFull => &mut self.queue_full,
            PoolRefusal::QueueTimeout => &mut self.queue_timeout,
            PoolRefusal::NoServer => &mut self.no_server,
            PoolRefusal::ClientLeft => &mut self.client_left,
            PoolRefusal::QueueTooLong => &mut self.queue_too_long,
            // These requests get a stale copy or a challenge, and no error.
            PoolRefusal::UseStale | PoolRefusal::Challenge => return,
        } += 1;
    }
}

impl Dispatcher {
    pub fn status(&self, name: &str, now: u64, now_micros: u64) -> PoolStatus {
        let status = |member: &Member| ServerStatus {
            name: member.server.name.clone(),
            address: member.server.address.clone(),
            state: state(member, now).into(),
            error: member.probes.last_error.clone(),
            reachable: member.refusing_since.is_none(),
            weight: member.weight,
            usual_weight: member.usual_weight,
            active: member.busy().into(),
            requests: member.requests,
            connections: member.connections,
            failures: member.failures,
            current: member.server.current.list(now_micros),
        };
        PoolStatus {
            name: name.into(),
            servers: self.members.iter().map(status).collect(),
            queued: self.queue.len() as u64,
            refusals: self.refusals,
            demand: self.demand_status(now),
        }
    }

    /// How many requests are waiting, and how many are at a server.
    pub fn depth(&self) -> (u64, u64) {
        (self.queue.len() as u64, self.members.iter().map(|member| u64::from(member.busy())).sum())
    }

    /// Each address's load and health, for the keeper.
    pub fn load(&self) -> BTreeMap<String, Load> {
        let mut loads = BTreeMap::<_, Load>::new();
        for member in &self.members {
            let load = loads.entry(member.server.address.clone()).or_default();
            load.active += member.active;
            load.streams += member.streams.min(member.active);
            load.requests += member.requests;
            load.unanswered_probes = member.server.unanswered_probes.load(Relaxed);
            load.timeouts_in_a_row = member.server.timeouts_in_a_row.load(Relaxed);
            load.is_down |= member.is_listed && member.probes.is_down;
        }
        loads
    }
}

fn state(member: &Member, now: u64) -> &'static str {
    match member.tier(now) {
        None if !member.is_listed => "leaving",
        None if member.is_drained && member.busy() > 0 => "draining",
        None if member.is_drained => "drained",
        None => "down",
        Some(_) if member.refusing_since.is_some() => "unreachable",
        Some(MemberTier::Ejected) => "ejected",
        Some(_) if member.is_backup => "backup",
        Some(_) => "up",
    }
}
