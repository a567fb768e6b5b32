//! The cluster as one front sees it.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::cluster::Link;
use crate::fronts::Front;
use crate::{Cluster, FrontState};

#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub name: String,
    /// Without the password.
    pub url: String,
    pub state: ClusterState,
    pub error: Option<String>,
    /// If not, only copies that have just been fetched are served.
    pub uses_cache: bool,
    pub lease_seconds: f64,
    /// Messages that wait to be sent.
    pub outbox: u64,
    /// They have become a purge of everything.
    pub outbox_overflowed: bool,
    /// Messages, since the server started.
    pub sent: u64,
    pub received: u64,
    /// How often the cache was dropped because purges may have been missed.
    pub distrusted: u64,
    /// Why view counts are not being exchanged, though Valkey answers.
    pub views_error: Option<String>,
    /// As Valkey last listed them.
    pub fronts: Vec<FrontStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterState {
    InStep,
    CatchingUp,
    CutOff,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FrontStatus {
    pub name: String,
    pub is_self: bool,
    pub state: FrontState,
    /// Messages that it has yet to apply.
    pub behind: u64,
    /// Since it was last heard from.
    pub seen_seconds: f64,
    pub version: String,
    /// If not, the two cannot share certificates.
    pub has_same_secret: bool,
}

impl Cluster {
    pub fn status(&self) -> ClusterStatus {
        let (core, progress) = (&self.core, self.core.progress.borrow().clone());
        let (plan, roll) = (&core.valkey.plan, &progress.roll);
        let now = roll.now + progress.heard.elapsed().as_millis() as u64;
        let front = |front: &Front| FrontStatus {
            name: front.name.clone(),
            is_self: front.id == progress.own_id,
            state: front.state(now),
            behind: roll.lead_over(front),
            seen_seconds: now.saturating_sub(front.seen) as f64 / 1000.0,
            version: front.version.clone(),
            has_same_secret: front.seal == core.seal.as_ref().map_or("", |seal| &seal.id),
        };
        let (state, error) = match &progress.link {
            Link::InStep => (ClusterState::InStep, None),
            Link::CatchingUp => (ClusterState::CatchingUp, None),
            Link::Down(cause) => (ClusterState::CutOff, Some(cause.clone())),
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
            views_error: core.views_trouble.lock().clone().filter(|_| state != ClusterState::CutOff),
            fronts: roll.fronts.iter().map(front).collect(),
        }
    }
}
