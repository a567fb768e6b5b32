//! The troubles of pools: a worker that cannot start, no server that is up, failing requests, and overload.
//!
//! One outage is one trouble. While a pool has one of the first three, those after it are not judged.

use forecourt_config::PoolPlan;
use forecourt_control::Workers;
use forecourt_upstream::{PoolStatus, PoolVerdict, ServerStatus};

use super::Assessment;
use crate::shared::Shared;
use crate::trouble::TroubleKind::{Overload, PoolDown, PoolFailing, WorkerCannotStart};

enum Availability {
    Up,
    /// With what is known of the cause.
    Down(String),
    Unknown,
}

/// `uptime` is the server's, in milliseconds.
pub fn assess(shared: &Shared, uptime: u64, found: &mut Assessment) {
    let roster = shared.roster.lock().clone();
    for pool in &shared.resources.pools {
        let (plan, status) = (pool.plan(), pool.status());
        let (name, workers, failure) =
            (&plan.name, roster.workers.get(&plan.name), roster.failures.get(&plan.name));
        if let Some(cause) = failure {
            found.add(WorkerCannotStart, name, format!("A worker of the pool {name} cannot start"), cause);
        } else if plan.has_workers() && workers.is_none_or(|workers| workers.more_expected) {
            found.cannot_tell(WorkerCannotStart, name);
        }
        if !plan.takes_requests() {
            continue;
        }
        let availability = match availability(plan, &status, workers, uptime) {
            Availability::Down(_) if failure.is_some() => Availability::Unknown,
            other => other,
        };
        match &availability {
            Availability::Up => {}
            Availability::Down(cause) => found.add(PoolDown, name, format!("The pool {name} is down"), cause),
            Availability::Unknown => found.cannot_tell(PoolDown, name),
        }
        match (availability, pool.verdict()) {
            (Availability::Up, PoolVerdict::Fails) => {
                let detail = "At least 5 of its last 10 requests got a server error, or no proper response.";
                found.add(PoolFailing, name, format!("The pool {name} is failing"), detail);
            }
            (_, PoolVerdict::Answers) => {}
            _ => found.cannot_tell(PoolFailing, name),
        }
        if status.demand.overloaded {
            let detail = "More requests come than it can answer. `forecourt doctor` says what they are.";
            found.add(Overload, name, format!("The pool {name} is overloaded"), detail);
        }
    }
}

/// Backups do not count, since the pool is in trouble while they serve. Nor does what the operator has drained.
fn availability(
    plan: &PoolPlan,
    status: &PoolStatus,
    workers: Option<&Workers>,
    uptime: u64,
) -> Availability {
    let is_backup =
        |server: &ServerStatus| plan.backups.iter().any(|backup| backup.address.to_string() == server.name);
    let is_meant_to_serve = |server: &&ServerStatus| {
        !is_backup(server) && !matches!(&*server.state, "leaving" | "draining" | "drained")
    };
    let servers: Vec<_> = status.servers.iter().filter(is_meant_to_serve).collect();
    let is_down = |server: &&ServerStatus| matches!(&*server.state, "down" | "unreachable");
    if !servers.is_empty() && servers.iter().all(is_down) {
        let describe = |server: &&ServerStatus| {
            let usual = if server.name.starts_with("https:") {
                "it takes no connections, or its certificate is refused; the log says which"
            } else {
                "it takes no connections"
            };
            format!("{}: {}", server.name, server.error.as_deref().unwrap_or(usual))
        };
        return Availability::Down(servers.iter().map(describe).collect::<Vec<_>>().join("\n"));
    }
    let has_been_probed = plan.health.as_ref().is_some_and(|health| {
        u128::from(uptime) > ((health.every.0 + health.timeout.0) * health.fall).as_millis()
    });
    match workers {
        Some(Workers { ready, .. }) if !ready.is_empty() => Availability::Up,
        Some(Workers { more_expected: false, .. }) => {
            Availability::Down("None of its workers is ready.".into())
        }
        // A pool whose workers are all on nodes has no entry while none of those is there.
        None if plan.group.is_none() && plan.has_workers() => {
            Availability::Down("No node has a worker for it.".into())
        }
        _ if plan.has_workers() => Availability::Unknown,
        _ if has_been_probed || servers.iter().any(|server| server.connections > 0) => Availability::Up,
        _ => Availability::Unknown,
    }
}
