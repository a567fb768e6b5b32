//! Finds what wastes the application's time, in a sample of the latest requests that reached an origin.
//!
//! Each check asks the cache's own policy what would have happened to those requests under other settings, so the
//! configuration that a finding suggests has the effect that the finding claims.

mod cache_size;
mod cookies;
mod crawlers;
mod logged_in;
mod miss;
mod purges;
mod snippet;
mod splits;
mod strangers;
mod uncapped;
mod unstored;
mod unused;
mod waste;

use std::sync::Arc;

use forecourt_cache::policy;
use forecourt_config::Plan;
use forecourt_server::Shared;
use forecourt_server::insight::SampledRequest;
use serde::{Deserialize, Serialize};

pub use cookies::SiteCookies;
use miss::{SampledMiss, seconds};

/// A problem that costs less than this share of the application's time is not reported.
const MIN_SHARE: f64 = 0.01;

/// The response to `/findings`: the problems in the sampled traffic, and how much traffic that was.
#[derive(Debug, Serialize, Deserialize)]
pub struct Findings {
    /// The age of the oldest request in the sample.
    pub seconds: u64,
    /// The number of requests to origins that the sample stands for.
    pub requests: u64,
    pub application_seconds: f64,
    /// The problems, the costliest first.
    pub findings: Vec<Finding>,
    pub pools: Vec<PoolWork>,
    /// The cookie names of each site whose origin has set any.
    #[serde(default)]
    pub cookies: Vec<SiteCookies>,
}

/// One problem that the doctor reports, with its evidence and its fix.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub title: String,
    pub site: Option<String>,
    pub seconds_lost: f64,
    pub evidence: Vec<String>,
    pub advice: String,
    pub toml: Option<String>,
    /// Where in the configuration file to paste `toml`.
    pub place: Option<String>,
    /// How following the advice could expose private content.
    pub risk: Option<String>,
}

/// The requests that one pool has handled during the sample, and the time that they took.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PoolWork {
    pub name: String,
    pub requests: u64,
    /// The time spent at the pool's servers, until each response began.
    pub seconds: f64,
    pub queue_seconds: f64,
    /// The requests that may be from a logged-in visitor.
    pub personal_requests: u64,
    pub personal_seconds: f64,
}

/// Runs every check on the server's sample of requests, and on what it has counted. This takes a while.
pub fn diagnose(shared: &Shared) -> Findings {
    let (plan, samples, usage, now) =
        (&shared.plan, &shared.samples(), &shared.cache.usage(), shared.clock.now());
    let mut misses: Vec<_> = samples.iter().filter_map(|sampled| SampledMiss::of(sampled)).collect();
    misses.sort_by_key(|miss| miss.sampled.time);
    let mut findings = Vec::from_iter(cache_size::check(&misses, plan, usage));
    misses.sort_by_key(|miss| miss.sampled.site);
    let sites: Vec<_> = plan.sites.iter().collect();
    for misses in misses.chunk_by(|a, b| a.sampled.site == b.sampled.site) {
        let site = sites[misses[0].sampled.site];
        let placed = |finding, place| Finding {
            site: Some(site.name().into()),
            place: Some(format!("into the site `{}`, below its own keys and {place}", site.name())),
            ..finding
        };
        // These findings go after any routes, so that a route with a list of its own keeps that list.
        let lists = [splits::cookies, splits::parameters, splits::vary]
            .map(|check| check(misses, &site.own_rules().cache));
        findings.extend(lists.into_iter().flatten().map(|finding| placed(finding, "after any routes")));
        let others = unstored::check(misses).into_iter();
        findings.extend(others.map(|finding| placed(finding, "before any routes")));
    }
    findings.extend(plan.sites.iter().filter_map(|site| logged_in::check(shared, site, samples)));
    findings.extend(plan.sites.iter().filter_map(|site| crawlers::check(site, samples)));
    findings.extend(
        plan.pools.iter().enumerate().filter_map(|(index, pool)| uncapped::check(index, pool, samples)),
    );
    // The sum of nothing is -0.0, which would be shown with its sign.
    let application_seconds = samples.iter().map(|sampled| seconds(sampled)).sum::<f64>() + 0.0;
    findings.retain(|finding| finding.seconds_lost >= application_seconds * MIN_SHARE);
    findings.sort_by(|a, b| b.seconds_lost.total_cmp(&a.seconds_lost));
    findings.extend(purges::changed_pages(&shared.upkeep(), now));
    findings.extend(purges::fallbacks(shared.fallbacks.read(), now));
    findings.extend(purges::widened(usage, now));
    findings.extend(plan.sites.iter().filter_map(|site| strangers::check(site, samples)));
    let cookies = cookies::of_sites(plan);
    findings.extend(cookies.iter().filter_map(cookies::check));
    Findings {
        cookies,
        seconds: samples.first().map_or(0, |oldest| now.since(oldest.time).as_secs()),
        requests: samples.iter().map(|sampled| u64::from(sampled.weight)).sum(),
        application_seconds,
        findings,
        pools: pool_work(plan, samples),
    }
}

fn pool_work(plan: &Plan, samples: &[Arc<SampledRequest>]) -> Vec<PoolWork> {
    let mut pools: Vec<_> =
        plan.pools.iter().map(|pool| PoolWork { name: pool.name.clone(), ..PoolWork::default() }).collect();
    for sampled in samples {
        let Some(pool) = sampled.rules.pool else { continue };
        let (work, requests) = (&mut pools[pool.0], u64::from(sampled.weight));
        work.requests += requests;
        work.seconds += seconds(sampled);
        work.queue_seconds += sampled.times.in_queue as f64 * requests as f64 / 1e6;
        if policy::is_personal(&sampled.request().headers, &sampled.rules.cache) {
            work.personal_requests += requests;
            work.personal_seconds += seconds(sampled);
        }
    }
    pools
}
