//! The fronts, as Valkey lists them. Every time here is by Valkey's clock, in milliseconds, so theirs need not agree.

use serde::{Deserialize, Serialize};

/// A front that has not been heard from for this long is no longer named.
const FORGET_AFTER: u64 = 24 * 3600 * 1000;

/// Other releases read it: a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Front {
    /// It lasts as long as the state folder.
    pub id: String,
    pub name: String,
    pub version: String,
    /// Another for each start of a server.
    pub process: String,
    /// It stands for `secret_file`.
    #[serde(default)]
    pub seal: String,
    /// The run of Valkey in which it was last heard from.
    pub run: String,
    pub epoch: String,
    /// The ID of the last message that it has applied.
    pub position: String,
    pub lease: u64,
    pub seen: u64,
    /// Until then it may serve from its cache without reading the stream again, so purges wait for it.
    pub expires: u64,
    pub has_stopped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrontState {
    /// It holds a lease.
    Live,
    /// Its lease has run out. It may be dead, or cut off and still serving.
    Away,
    Stopped,
}

/// The fronts and the stream at one instant.
#[derive(Clone, Debug, Default)]
pub struct Roll {
    pub now: u64,
    pub epoch: String,
    /// The ID of the newest message.
    pub last: String,
    pub fronts: Vec<Front>,
}

impl Front {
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

impl Roll {
    /// Whether the front has applied all that was in the stream at an earlier instant. One that has taken up a later
    /// epoch has dropped its cache since then, which comes to the same.
    pub fn has_caught_up(&self, front: &Front, earlier: &Self) -> bool {
        front.epoch == self.epoch
            && (self.epoch != earlier.epoch || number(&front.position) >= number(&earlier.last))
    }

    /// How many messages the front has yet to apply.
    pub fn lead_over(&self, front: &Front) -> u64 {
        number(&self.last).saturating_sub(if front.epoch == self.epoch { number(&front.position) } else { 0 })
    }
}

fn number(id: &str) -> u64 {
    id.split('-').next().and_then(|number| number.parse().ok()).unwrap_or(0)
}
