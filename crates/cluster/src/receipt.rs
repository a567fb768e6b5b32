//! What became of a purge on the other fronts.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::cluster::{Link, Progress};
use crate::fronts::{Front, FrontState, Roll};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PurgeReceipt {
    /// Every live front has applied it.
    pub acknowledged: bool,
    /// This front too.
    pub applied: Vec<String>,
    pub missing: Vec<MissingFront>,
    /// Why it waits in the outbox, if it does.
    pub unsent: Option<String>,
}

/// A front that has not applied it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MissingFront {
    pub name: String,
    pub state: FrontState,
}

impl PurgeReceipt {
    /// Waits until the message with this ticket has been applied by every live front, or Valkey fails, or time is up.
    pub(crate) async fn wait(
        mut progress: watch::Receiver<Progress>,
        ticket: u64,
        name: &str,
        patience: Duration,
    ) -> Self {
        let (deadline, mut at_sending) = (Instant::now() + patience, None);
        loop {
            let now = progress.borrow_and_update().clone();
            if now.sent >= ticket {
                at_sending.get_or_insert_with(|| now.roll.clone());
            }
            let receipt = Self::of(&now, at_sending.as_deref(), name);
            if receipt.acknowledged
                || matches!(now.link, Link::Down(_))
                || !matches!(timeout_at(deadline, progress.changed()).await, Ok(Ok(())))
            {
                return receipt;
            }
        }
    }

    fn of(progress: &Progress, at_sending: Option<&Roll>, name: &str) -> Self {
        let roll = &progress.roll;
        let others = roll.fronts.iter().filter(|front| front.id != progress.own_id);
        let (applied, missing): (Vec<&Front>, _) =
            others.partition(|front| at_sending.is_some_and(|earlier| roll.has_caught_up(front, earlier)));
        let missing: Vec<_> = missing
            .into_iter()
            .map(|front| MissingFront { name: front.name.clone(), state: front.state(roll.now) })
            .collect();
        let mut applied: Vec<_> = applied.into_iter().map(|front| front.name.clone()).collect();
        applied.push(name.into());
        applied.sort();
        let unsent = at_sending.is_none().then(|| match &progress.link {
            Link::Down(cause) => cause.clone(),
            _ => "it has not answered yet".into(),
        });
        let acknowledged = unsent.is_none() && missing.iter().all(|front| front.state != FrontState::Live);
        Self { acknowledged, applied, missing, unsent }
    }
}

/// Whole sentences, for whoever asked for the purge.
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
