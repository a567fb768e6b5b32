//! Finding a worker that is stuck in all its threads.
//!
//! A health check does not always show this: a pool need not have one, and some applications answer it from a thread of
//! its own. So when a request to a worker has timed out, and the worker has answered none since, the keeper sends it a
//! cheap request that needs a free thread.

use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{Health, Span};

use super::{Worker, WorkerState};
use crate::keeper::Keeper;
use crate::process::stopwatch::{HANG_LIMIT, has_lasted};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// The path that is requested. Our PHP-FPM answers it itself. Any other application will say 404, which also shows a
/// free thread.
const PING: &str = "/.ping";

/// Marks the workers that are stuck, for as long as the keeper runs.
pub async fn keep_finding_stuck_workers(keeper: Rc<Keeper>) {
    loop {
        keeper.until(|| !keeper.workers().is_empty()).await;
        tokio::time::sleep(POLL_EVERY).await;
        keeper.refresh_load().await;
        for worker in keeper.workers() {
            let timeouts = worker.timeouts_in_a_row.get();
            let pinged_at = worker.pinged_at_timeouts.replace(timeouts);
            if timeouts == 0 {
                worker.is_stuck.set(false);
            } else if timeouts != pinged_at && worker.state() == WorkerState::Ready {
                tokio::task::spawn_local(ping(keeper.clone(), worker));
            }
        }
    }
}

async fn ping(keeper: Rc<Keeper>, worker: Rc<Worker>) {
    let Some(address) = worker.address() else { return };
    let host = worker.spawner.spec().probe.host.clone();
    // The probe's own timeout must not come first, even if the machine is suspended meanwhile.
    let request = Health { path: PING.into(), host, timeout: Span::seconds(86_400), ..Health::default() };
    let is_unanswered = tokio::select! {
        _ = forecourt_upstream::probe(address, &request, None) => false,
        () = has_lasted(HANG_LIMIT, || true) => true,
    };
    worker.is_stuck.set(is_unanswered && worker.timeouts_in_a_row.get() > 0);
    keeper.publish();
}
