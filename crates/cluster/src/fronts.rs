//! The list of fronts that Valkey keeps. Every time here is in milliseconds by Valkey's clock, so the fronts'
//! own clocks need not agree.

use serde::{Deserialize, Serialize};

/// A front that has not been heard from for this long is removed from the list.
const FORGET_AFTER: u64 = 24 * 3600 * 1000;

/// What Valkey records about one front. Other releases read it as JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FrontRecord {
    /// An ID that lasts as long as the front's state directory.
    pub id: String,
    pub name: String,
    pub version: String,
    /// A random ID for each start of the server.
    pub process: String,
    /// A fingerprint of the front's `secret_file`.
    #[serde(default)]
    pub seal: String,
    /// The `run_id` of the Valkey process that last heard from the front.
    pub run: String,
    pub epoch: String,
    /// The ID of the last message that the front has applied.
    pub position: String,
    pub lease: u64,
    pub seen: u64,
    /// The end of the front's lease. Until then it may serve from its cache without reading the stream, so
    /// purges wait for it.
    pub expires: u64,
    pub has_stopped: bool,
}

/// Whether a front takes part in the cluster at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrontState {
    /// The front holds a lease.
    Live,
    /// The front's lease has run out. It may be dead, or cut off and still serving.
    Away,
    Stopped,
}

/// The fronts and the end of the stream at one instant.
#[derive(Clone, Debug, Default)]
pub struct FrontList {
    pub now: u64,
    pub epoch: String,
    /// The ID of the newest message.
    pub last: String,
    pub fronts: Vec<FrontRecord>,
}

impl FrontRecord {
    pub fn state(&self, now: u64) -> FrontState {
        match (self.expires > now, self.has_stopped) {
            (true, _) => FrontState::Live,
            (false, true) => FrontState::Stopped,
            (false, false) => FrontState::Away,
        }
    }

    pub fn is_long_gone(&self, now: u64) -> bool {
        self.seen + FORGET_AFTER < now
    }
}

impl FrontList {
    /// Whether the front has applied all that was in the stream at an earlier instant. A front that has
    /// adopted a later epoch has dropped its cache since then, which has the same effect.
    pub fn has_caught_up(&self, front: &FrontRecord, earlier: &Self) -> bool {
        front.epoch == self.epoch
            && (self.epoch != earlier.epoch || number(&front.position) >= number(&earlier.last))
    }

    /// How many messages the front has yet to apply.
    pub fn lead_over(&self, front: &FrontRecord) -> u64 {
        number(&self.last).saturating_sub(if front.epoch == self.epoch { number(&front.position) } else { 0 })
    }
}

fn number(id: &str) -> u64 {
    id.split('-').next().and_then(|number| number.parse().ok()).unwrap_or(0)
}
