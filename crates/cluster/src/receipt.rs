//! Waits for the other fronts to apply a purge, and reports which of them did.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::cluster::{StreamState, SyncProgress};
use crate::fronts::{FrontList, FrontRecord, FrontState};

/// Which fronts have applied a purge. This is part of the API's response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PurgeReceipt {
    /// Whether every live front has applied the purge.
    pub acknowledged: bool,
    /// The names of the fronts that have applied it, including this one.
    pub applied: Vec<String>,
    pub missing: Vec<MissingFront>,
    /// Why the purge is still in the outbox, if it is.
    pub unsent: Option<String>,
}

/// A front that has not applied a purge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MissingFront {
    pub name: String,
    pub state: FrontState,
}

impl PurgeReceipt {
    /// Waits until the message with this ticket has been applied by every live front, or Valkey fails, or time is up.
    pub(crate) async fn wait(
        mut progress: watch::Receiver<SyncProgress>,
        ticket: u64,
        name: &str,
        timeout: Duration,
    ) -> Self {
        let (deadline, mut at_sending) = (Instant::now() + timeout, None);
        loop {
            let now = progress.borrow_and_update().clone();
            if now.sent >= ticket {
                at_sending.get_or_insert_with(|| now.list.clone());
            }
            let receipt = Self::of(&now, at_sending.as_deref(), name);
            if receipt.acknowledged
                || matches!(now.state, StreamState::Down(_))
                || !matches!(timeout_at(deadline, progress.changed()).await, Ok(Ok(())))
            {
                return receipt;
            }
        }
    }

    fn of(progress: &SyncProgress, at_sending: Option<&FrontList>, name: &str) -> Self {
        let list = &progress.list;
        let others = list.fronts.iter().filter(|front| front.id != progress.own_id);
        let (applied, missing): (Vec<&FrontRecord>, _) =
            others.partition(|front| at_sending.is_some_and(|earlier| list.has_caught_up(front, earlier)));
        let missing: Vec<_> = missing
            .into_iter()
            .map(|front| MissingFront { name: front.name.clone(), state: front.state(list.now) })
            .collect();
        let mut applied: Vec<_> = applied.into_iter().map(|front| front.name.clone()).collect();
        applied.push(name.into());
        applied.sort();
        let unsent = at_sending.is_none().then(|| match &progress.state {
            StreamState::Down(cause) => cause.clone(),
            _ => "it has not answered yet".into(),
        });
        let acknowledged = unsent.is_none() && missing.iter().all(|front| front.state != FrontState::Live);
        Self { acknowledged, applied, missing, unsent }
    }
}

/// The receipt in whole sentences, for the client that sent the purge.
impl fmt::Display for PurgeReceipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Applied on {}.", self.applied.join(", "))?;
        if let Some(cause) = &self.unsent {
            let names: Vec<_> = self.missing.iter().map(|front| front.name.as_str()).collect();
            let others = if names.is_empty() { "any other front".into() } else { names.join(", ") };
            return write!(f, " Not yet on {others}: it is sent when Valkey can be reached ({cause}).");
        }
        self.missing.iter().try_for_each(|MissingFront { name, state }| match state {
            FrontState::Live => write!(f, " Not confirmed by {name} in time."),
            FrontState::Away => write!(f, " Not on {name}, which is away, and applies it when it is back."),
            FrontState::Stopped => {
                write!(f, " Not on {name}, which is stopped, and applies it when it starts.")
            }
        })
    }
}
