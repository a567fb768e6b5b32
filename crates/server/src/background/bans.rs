//! Forgets bans that have ended, and keeps the others the same on every front.

use std::time::Duration;

use crate::shared::PlanUpdates;

const TIDY_EVERY: Duration = Duration::from_secs(60);

/// Runs until it is dropped.
pub async fn keep(plan_updates: PlanUpdates) {
    let process = plan_updates.borrow().process.clone();
    let tidy = async {
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            let bans = process.bans.clone();
            let _ = tokio::task::spawn_blocking(move || bans.tidy()).await;
        }
    };
    let share = async {
        if let Some(cluster) = &process.cluster {
            cluster.share_bans(&process.bans).await;
        }
    };
    tokio::join!(tidy, share);
}
