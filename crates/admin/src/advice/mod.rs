//! What costs the application time that it need not spend, from the latest requests that have reached it.
//!
//! Each check asks the cache's own policy what would have become of those requests under other settings. So the lines
//! that it suggests do what it says.

mod case;
mod cookies;
mod crawlers;
mod idle;
mod paste;
mod purges;
mod room;
mod splits;
mod strangers;
mod unstored;
mod waste;

use std::sync::Arc;

use forecourt_cache::{CacheUsage, policy};
use forecourt_config::Plan;
use forecourt_server::insight::Sighting;
use forecourt_wire::Timestamp;
use serde::{Deserialize, Serialize};

use case::{Case, seconds};
pub use cookies::SiteCookies;

/// A fault that costs less than this part of the application's time is not worth a change.
const LEAST_SHARE: f64 = 0.01;

#[derive(Debug, Serialize, Deserialize)]
pub struct Findings {
    /// How far back the requests go that they rest on.
    pub seconds: u64,
    /// Those that reached an origin.
    pub requests: u64,
    pub application_seconds: f64,
    /// The costliest first.
    pub findings: Vec<Finding>,
    pub pools: Vec<PoolWork>,
    /// For each site whose origin has set any.
    #[serde(default)]
    pub cookies: Vec<SiteCookies>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub title: String,
    pub site: Option<String>,
    pub seconds_lost: f64,
    pub evidence: Vec<String>,
    pub advice: String,
    pub toml: Option<String>,
    /// Where to paste that.
    pub place: Option<String>,
    /// How the advice could show visitors what is not for them.
    pub risk: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PoolWork {
    pub name: String,
    pub requests: u64,
    /// At its servers, until they began to answer.
    pub seconds: f64,
    pub queue_seconds: f64,
    /// Those that may be of someone who is logged in.
    pub personal_requests: u64,
    pub personal_seconds: f64,
}

/// `sightings` were made under this plan, and are in order.
pub fn diagnose(plan: &Plan, sightings: &[Arc<Sighting>], usage: &CacheUsage, now: Timestamp) -> Findings {
    let mut cases: Vec<_> = sightings.iter().filter_map(|sighting| Case::of(sighting)).collect();
    cases.sort_by_key(|case| case.sighting.time);
    let mut findings = Vec::from_iter(room::check(&cases, plan, usage));
    cases.sort_by_key(|case| case.sighting.site);
    let sites: Vec<_> = plan.sites.iter().collect();
    for cases in cases.chunk_by(|a, b| a.sighting.site == b.sighting.site) {
        let site = sites[cases[0].sighting.site];
        let placed = |finding, place| Finding {
            site: Some(site.name().into()),
            place: Some(format!("into the site `{}`, below its own keys and {place}", site.name())),
            ..finding
        };
        // A route that has a list of its own keeps it.
        let lists = [splits::cookies, splits::parameters, splits::vary]
            .map(|check| check(cases, &site.own_rules().cache));
        findings.extend(lists.into_iter().flatten().map(|finding| placed(finding, "after any routes")));
        let others = unstored::check(cases).into_iter().chain(crawlers::check(cases));
        findings.extend(others.map(|finding| placed(finding, "before any routes")));
    }
    // The sum of nothing is -0.0, which would be shown with its sign.
    let application_seconds = sightings.iter().map(|sighting| seconds(sighting)).sum::<f64>() + 0.0;
    findings.retain(|finding| finding.seconds_lost >= application_seconds * LEAST_SHARE);
    findings.sort_by(|a, b| b.seconds_lost.total_cmp(&a.seconds_lost));
    findings.extend(purges::check(usage, now));
    findings.extend(plan.sites.iter().filter_map(|site| strangers::check(site, sightings)));
    let cookies = cookies::of_sites(plan);
    findings.extend(cookies.iter().filter_map(cookies::check));
    Findings {
        cookies,
        seconds: sightings.first().map_or(0, |oldest| now.since(oldest.time).as_secs()),
        requests: sightings.iter().map(|sighting| u64::from(sighting.weight)).sum(),
        application_seconds,
        findings,
        pools: pool_work(plan, sightings),
    }
}

fn pool_work(plan: &Plan, sightings: &[Arc<Sighting>]) -> Vec<PoolWork> {
    let mut pools: Vec<_> =
        plan.pools.iter().map(|pool| PoolWork { name: pool.name.clone(), ..PoolWork::default() }).collect();
    for sighting in sightings {
        let Some(pool) = sighting.rules.pool else { continue };
        let (work, requests) = (&mut pools[pool.0], u64::from(sighting.weight));
        work.requests += requests;
        work.seconds += seconds(sighting);
        work.queue_seconds += sighting.times.in_queue as f64 * requests as f64 / 1e6;
        if policy::is_personal(&sighting.request().headers, &sighting.rules.cache) {
            work.personal_requests += requests;
            work.personal_seconds += seconds(sighting);
        }
    }
    pools
}
