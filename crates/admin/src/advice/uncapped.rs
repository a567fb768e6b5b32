//! Finds pools without `max_active` whose requests pile up inside their servers. There Forecourt can neither order them
//! nor notice an overload.

use std::sync::Arc;

use forecourt_config::PoolPlan;
use forecourt_server::insight::SampledRequest;

use super::Finding;
use super::miss::seconds;

/// A request is slow from this many microseconds, and this many slow ones at once are a pile.
const SLOW: u64 = 500_000;
const MIN_PILE: i64 = 16;
/// What is suggested where the traffic does not show how many requests a server works on at once.
const USUAL_CAP: u64 = 4;

/// Returns a finding if many slow requests have been open at once. `index` is the pool's place in the plan.
pub fn check(index: usize, pool: &PoolPlan, samples: &[Arc<SampledRequest>]) -> Option<Finding> {
    if pool.max_active.is_some() {
        return None;
    }
    let own = || samples.iter().filter(|seen| seen.rules.pool.is_some_and(|id| id.0 == index));
    let slow: Vec<_> = own().filter(|seen| seen.times.at_server >= SLOW).map(|seen| &**seen).collect();
    let (pile, slowest) = (most_at_once(&slow), slow.iter().map(|seen| seen.times.at_server).max()?);
    if pile < MIN_PILE {
        return None;
    }
    let quickest = own().map(|seen| seen.times.at_server).min()?;
    // A server that works on `cap` requests at once gets through a pile in `pile / cap` times the time of one.
    let estimate = (pile as u64 * quickest).div_ceil(slowest * pool.servers.len().max(1) as u64);
    let cap = if quickest < SLOW { estimate.max(2) } else { USUAL_CAP };
    Some(Finding {
        kind: "max-active".into(),
        title: format!("Requests pile up inside the servers of the pool `{}`", pool.name),
        seconds_lost: slow.iter().map(|seen| seconds(seen)).sum(),
        evidence: vec![format!(
            "{pile} slow requests were open at once. The slowest took {:.1} s, and the quickest of all {} ms.",
            slowest as f64 / 1e6,
            quickest / 1000
        )],
        advice: "Set `max_active` to the number of requests that one server works on at once: its processes times their \
                 threads. The number here is only an estimate. The rest then wait in Forecourt, where logged-in visitors \
                 go first and an overload is noticed. If the slow requests are long polls, nothing needs fixing."
            .into(),
        toml: Some(format!("max_active = {cap}\n")),
        place: Some(format!("into `[pool.{}]`", pool.name)),
        ..Finding::default()
    })
}

fn most_at_once(requests: &[&SampledRequest]) -> i64 {
    let changes = requests.iter().flat_map(|seen| {
        let (end, weight) = (seen.time.0, i64::from(seen.weight));
        [(end.saturating_sub(seen.times.at_server / 1000), weight), (end, -weight)]
    });
    let mut changes: Vec<_> = changes.collect();
    changes.sort_unstable();
    let (mut open, mut most) = (0, 0);
    for (_, change) in changes {
        open += change;
        most = most.max(open);
    }
    most
}
