//! Keeps the evidence about visitors on disk, and the key for passes the same on every front.

use std::time::Duration;

use forecourt_config::Site;
use tokio::time::sleep;

use crate::shared::PlanUpdates;

/// A crash loses at most this much of what was learned.
const SAVE_EVERY: Duration = Duration::from_secs(10);
/// How often the key is compared with the other fronts', and how soon after a try that failed or was not needed.
const COMPARE_EVERY: Duration = Duration::from_secs(10);
const COMPARE_AGAIN: Duration = Duration::from_millis(250);

/// Runs until it is dropped.
pub async fn keep(plan_updates: PlanUpdates) {
    tokio::join!(keep_saving(&plan_updates), keep_key_shared(&plan_updates));
}

async fn keep_saving(plan_updates: &PlanUpdates) {
    loop {
        sleep(SAVE_EVERY).await;
        let process = plan_updates.borrow().process.clone();
        let _ = tokio::task::spawn_blocking(move || process.evidence.save()).await;
    }
}

async fn keep_key_shared(plan_updates: &PlanUpdates) {
    let process = plan_updates.borrow().process.clone();
    let (Some(cluster), passes) = (&process.cluster, &process.evidence.passes) else { return };
    loop {
        let is_needed = plan_updates.borrow().plan.sites.iter().any(Site::has_challenge);
        if is_needed && let Ok(Some(key)) = cluster.agree_on_pass_key(passes.key()).await {
            passes.adopt(key);
            sleep(COMPARE_EVERY).await;
        } else {
            sleep(COMPARE_AGAIN).await;
        }
    }
}
