//! Estimates how many logged-in users the machine can carry. Their pages cannot be shared, so the application sets the
//! limit.

use forecourt_admin::PoolWork;
use serde::Serialize;

use super::Installation;
use super::workers::{self, WorkerKind};
use forecourt_command::output::{counted, milliseconds};

/// A user is assumed to open a page every half minute, with three requests that reach the application.
const SECONDS_BETWEEN_REQUESTS: f64 = 10.0;
/// The highest utilisation to plan for. Above it, queues grow quickly.
const LOAD: f64 = 0.7;
const USUAL_REQUEST_SECONDS: f64 = 0.2;
const MIN_REQUESTS: u64 = 20;
/// Fewer requests than this may only have filled an empty cache, so they are spread over at least ten minutes.
const MANY_REQUESTS: u64 = 2000;
const MIN_OBSERVED_SECONDS: f64 = 600.0;

/// The number of logged-in users that one pool can serve, and the assumptions behind it.
#[derive(Serialize)]
pub struct Estimate {
    pub users: u64,
    pub pool: String,
    /// Whether the time for a request was measured on requests of logged-in users.
    pub measured: bool,
    pub assumptions: Vec<String>,
}

/// The estimate for the pool on which logged-in users have spent most time. `None` if there is no application.
pub fn of(install: &Installation) -> Option<Estimate> {
    let planned = install.plan.iter().flat_map(|plan| &plan.pools).filter(|pool| pool.takes_requests());
    let observed = install.traffic.iter().flat_map(|traffic| &traffic.pools);
    let busiest = observed.max_by(|one, other| {
        one.personal_seconds.total_cmp(&other.personal_seconds).then(one.seconds.total_cmp(&other.seconds))
    });
    let unused =
        || planned.clone().next().map(|pool| PoolWork { name: pool.name.clone(), ..PoolWork::default() });
    let traffic = busiest.filter(|traffic| traffic.requests > 0).cloned().or_else(unused)?;
    let (pool, cores) = (planned.clone().find(|pool| pool.name == traffic.name), install.machine.cores);
    let workers = workers::of_pools(install).into_iter().find(|workers| workers.pool == traffic.name);
    let cap = pool.and_then(|pool| pool.max_active);
    let (places, limit) = match (workers, pool) {
        // Python runs one thread of a process at a time.
        (Some(workers), _) if workers.kind != WorkerKind::Command => {
            (workers.count, counted(workers.count, workers.kind.noun()))
        }
        (Some(workers), _) => {
            (workers.count.saturating_mul(cap.unwrap_or(1)), counted(workers.count, "worker"))
        }
        (None, Some(pool)) if let Some(cap) = cap.filter(|_| !pool.servers.is_empty()) => {
            (cap.saturating_mul(pool.servers.len() as u32), format!("`max_active = {cap}`"))
        }
        (None, _) => (cores, "servers that run on this machine".into()),
    };
    let seconds = install.traffic.as_ref().map_or(0.0, |traffic| traffic.seconds as f64);
    Some(estimate(&traffic, seconds, places.min(cores), &format!("{} and {limit}", counted(cores, "core"))))
}

/// The estimate for a pool that works on `at_once` requests at a time. `means` names the cores and workers that allow
/// this.
fn estimate(traffic: &PoolWork, observed_seconds: f64, at_once: u32, means: &str) -> Estimate {
    let measured = traffic.personal_requests >= MIN_REQUESTS;
    let (seconds, source) = if measured {
        let count = traffic.personal_requests;
        (traffic.personal_seconds / count as f64, format!("the mean of {count} personal requests"))
    } else if traffic.requests >= MIN_REQUESTS {
        let source = "the mean of all its requests, since few were personal; those usually take longer";
        (traffic.seconds / traffic.requests as f64, source.into())
    } else {
        (USUAL_REQUEST_SECONDS, "a guess, since there were too few to measure".into())
    };
    let (seconds, places) = (seconds.max(0.001), f64::from(at_once));
    let period =
        observed_seconds.max(if traffic.requests < MANY_REQUESTS { MIN_OBSERVED_SECONDS } else { 1.0 });
    let others = (traffic.seconds - traffic.personal_seconds) / period / places;
    let users = ((LOAD - others).max(0.0) * places / seconds * SECONDS_BETWEEN_REQUESTS).round() as u64;
    let assumptions = vec![
        format!(
            "each is active, and sends the application a request every {SECONDS_BETWEEN_REQUESTS} seconds"
        ),
        format!("a request takes the pool {} {}: {source}", traffic.name, milliseconds(seconds * 1000.0)),
        format!("it works on {at_once} at a time, given {means}, and a request keeps a core busy"),
        format!(
            "it is kept {:.0}% busy, and other visitors take {:.0}% of its time, as so far",
            LOAD * 100.0,
            others * 100.0
        ),
        "the database keeps up".into(),
    ];
    // Keep two significant digits, because more would claim a precision that the estimate does not have.
    let unit = 10_u64.pow(users.max(10).ilog10() - 1);
    Estimate { users: users / unit * unit, pool: traffic.name.clone(), measured, assumptions }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_get_what_other_visitors_leave() {
        let users = |seconds: f64| {
            let personal =
                PoolWork { personal_requests: 400, personal_seconds: 100.0, ..PoolWork::default() };
            estimate(&PoolWork { requests: 9000, seconds, ..personal }, 1000.0, 4, "").users
        };
        // 70% of four places, at four requests a second each, for users who ask every ten seconds: 112.
        assert_eq!([100.0, 1500.0, 3900.0].map(users), [110, 56, 0]);
    }

    #[test]
    fn without_traffic_it_says_that_it_guesses() {
        let guess = estimate(&PoolWork::default(), 0.0, 2, "");
        assert_eq!((guess.users, guess.measured), (70, false));
        assert!(guess.assumptions[1].contains("200 ms: a guess"));
    }
}
