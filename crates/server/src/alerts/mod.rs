//! `[alerts]`: one message when a trouble has lasted for `after`, and one when it has ended.
//!
//! `ledger` decides which messages are due, and `send` delivers them. The ledger is kept in `state_dir/alerts`, so a
//! reload, an upgrade or a restart neither repeats a message nor forgets one. A retiring server finishes the message
//! that it is sending, and its successor waits for that by a lock.

mod ledger;
mod message;
mod send;
mod store;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use forecourt_config::Alerts;
use forecourt_control::StateDir;
use forecourt_runtime::Log;
use ledger::Ledger;
use message::{AlertEvent, AlertMessage};
use send::AlertChannel;
use store::LedgerStore;
use tokio::sync::watch;

use crate::insight::Counters;
use crate::shared::{Phase, PlanUpdates, Shared};
use crate::trouble::{Trouble, TroubleKind};
use crate::troubles;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The pause after a failed delivery doubles from the first to the second of these.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// How long one round may go on sending, so that a long outbox does not keep new troubles from being noticed.
const MAX_ROUND: Duration = Duration::from_secs(2);

/// The ledger, with what is needed to keep it and to send its messages.
struct Alerter {
    store: LedgerStore,
    ledger: Ledger,
    /// For each channel whose last delivery failed: when to try again, and the pause until then.
    retries: [Option<(Instant, Duration)>; AlertChannel::ALL.len()],
    log: Log,
}

/// Watches for troubles and sends the alerts, until the server retires or stops. Without `[alerts]` it only sleeps.
pub async fn run(mut plan_updates: PlanUpdates, mut phase: watch::Receiver<Phase>, counters: Arc<Counters>) {
    let mut alerter = None;
    loop {
        let due = async {
            tokio::time::sleep(LOOK_EVERY).await;
            plan_updates.wait_for(|shared| shared.plan.alerts.is_some()).await.map(|shared| shared.clone())
        };
        let shared = tokio::select! {
            biased;
            _ = phase.wait_for(|phase| *phase != Phase::Serving) => return,
            shared = due => match shared {
                Ok(shared) => shared,
                Err(_) => return,
            },
        };
        // A server that is ending waits for this, so that what has been sent is also written down.
        counters.jobs.fetch_add(1, Relaxed);
        if alerter.is_none() {
            alerter = Alerter::open(&shared).await;
        }
        if let Some((alerter, settings)) = alerter.as_mut().zip(shared.plan.alerts.as_ref()) {
            alerter.take_turn(&shared, settings).await;
        }
        counters.jobs.fetch_sub(1, Relaxed);
    }
}

/// Sends a message that reports no trouble through each channel. The error says why one has failed.
pub async fn send_test(shared: &Shared) -> Result<(), String> {
    let settings = shared.plan.alerts.as_ref().ok_or("the configuration has no [alerts]")?;
    let trouble = Trouble::new(TroubleKind::Test, "test", "This is a test of Forecourt's alerts", "");
    let message = AlertMessage::new(AlertEvent::Test, trouble, shared.clock.now().0 / 1000);
    let mut failures = Vec::new();
    for channel in AlertChannel::ALL {
        failures.extend(channel.send(settings, &message).await.err());
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n")) }
}

impl Alerter {
    /// Returns `None` while an earlier server still has the ledger.
    async fn open(shared: &Shared) -> Option<Self> {
        let (store, ledger) =
            LedgerStore::open(StateDir::alerts(&shared.plan.state_dir), &shared.log).await?;
        Some(Self { store, ledger, retries: Default::default(), log: shared.log.clone() })
    }

    async fn take_turn(&mut self, shared: &Arc<Shared>, settings: &Alerts) {
        let assessment = troubles::assess(shared).await;
        for message in self.ledger.follow(&assessment, settings.after, shared.clock.now()) {
            self.log.warn(format_args!("alert: {}", message.headline()));
        }
        *shared.trouble_state.beginnings.lock() = self.ledger.beginnings();
        self.store.save(&self.ledger).await;
        for channel in AlertChannel::ALL {
            self.deliver(channel, settings).await;
        }
    }

    /// Sends a channel's messages in order, until one fails.
    async fn deliver(&mut self, channel: AlertChannel, settings: &Alerts) {
        let (retry, began) = (&mut self.retries[channel as usize], Instant::now());
        while let Some(message) = self.ledger.next_for(channel)
            && retry.is_none_or(|(due, _)| due <= Instant::now())
            && began.elapsed() < MAX_ROUND
        {
            if let Err(cause) = channel.send(settings, message).await {
                let pause = retry.map_or(FIRST_PAUSE, |(_, pause)| (pause * 2).min(MAX_PAUSE));
                *retry = Some((Instant::now() + pause, pause));
                self.log.warn(format_args!("an alert is tried again in {} s: {cause}", pause.as_secs()));
                return;
            }
            *retry = None;
            self.ledger.note_sent(channel);
            self.store.save(&self.ledger).await;
        }
    }
}
