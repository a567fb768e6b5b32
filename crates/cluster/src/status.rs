//! The state of the cluster as one front sees it, for `forecourt status`, the dashboard and the metrics.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::cluster::StreamState;
use crate::fronts::FrontRecord;
use crate::{Cluster, FrontState};

/// The cluster's part of the status API.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub name: String,
    /// Valkey's URL, without the password.
    pub url: String,
    pub state: ClusterState,
    pub error: Option<String>,
    /// Whether the cache is trusted. If not, only copies that have just been fetched are served.
    pub uses_cache: bool,
    pub lease_seconds: f64,
    /// Messages that wait to be sent.
    pub outbox: u64,
    /// Whether the waiting messages have been replaced by a purge of everything.
    pub outbox_overflowed: bool,
    /// Messages sent since the server started.
    pub sent: u64,
    pub received: u64,
    /// How often the cache was dropped because purges may have been missed.
    pub distrusted: u64,
    /// Why view counts are not being exchanged, though Valkey answers.
    pub views_error: Option<String>,
    /// The fronts, as Valkey last listed them.
    pub fronts: Vec<FrontStatus>,
}

/// Whether this front has applied all the purges that the others have sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterState {
    InStep,
    CatchingUp,
    CutOff,
}

/// One front in [`ClusterStatus`].
#[derive(Debug, Serialize, Deserialize)]
pub struct FrontStatus {
    pub name: String,
    pub is_self: bool,
    pub state: FrontState,
    /// How many messages the front has yet to apply.
    pub behind: u64,
    /// The time since the front was last heard from.
    pub seen_seconds: f64,
    pub version: String,
    /// Whether the front has the same `secret_file` as this one, without which they cannot share
    /// certificates.
    pub has_same_secret: bool,
}

impl Cluster {
    /// Describes the cluster as of the last round.
    pub fn status(&self) -> ClusterStatus {
        let (core, progress) = (&self.core, self.core.progress.borrow().clone());
        let (plan, list) = (&core.valkey.plan, &progress.list);
        let now = list.now + progress.heard.elapsed().as_millis() as u64;
        let front = |front: &FrontRecord| FrontStatus {
            name: front.name.clone(),
            is_self: front.id == progress.own_id,
            state: front.state(now),
            behind: list.lead_over(front),
            seen_seconds: now.saturating_sub(front.seen) as f64 / 1000.0,
            version: front.version.clone(),
            has_same_secret: front.seal == core.cipher.as_ref().map_or("", |seal| &seal.id),
        };
        let (state, error) = match &progress.state {
            StreamState::InStep => (ClusterState::InStep, None),
            StreamState::CatchingUp => (ClusterState::CatchingUp, None),
            StreamState::Down(cause) => (ClusterState::CutOff, Some(cause.clone())),
        };
        let outbox = core.outbox.lock();
        ClusterStatus {
            name: plan.name.clone(),
            url: plan.url.to_string(),
            state,
            error,
            uses_cache: core.cache.is_trusted(),
            lease_seconds: plan.lease.as_secs_f64(),
            outbox: outbox.unsent() as u64,
            outbox_overflowed: outbox.has_overflowed(),
            sent: core.counts.sent.load(Relaxed),
            received: core.counts.received.load(Relaxed),
            distrusted: core.counts.distrusted.load(Relaxed),
            views_error: core.views_error.lock().clone().filter(|_| state != ClusterState::CutOff),
            fronts: list.fronts.iter().map(front).collect(),
        }
    }
}
