//! Finds the databases behind the pools and the sites, so that the doctor can check the way to each.

use forecourt_config::{Endpoint, PoolPlan};
use forecourt_php::wordpress;
use forecourt_plone::services::Services;

use super::Installation;
use super::backends::{self, Backend};
use super::result::CheckResult;

/// Measures the round trip to each database, once for each address.
pub fn check(install: &Installation) -> CheckResult {
    let Some(plan) = &install.plan else { return CheckResult::default() };
    let of_pools = plan.pools.iter().flat_map(|pool| of_pool(pool, install.keeper.is_some()));
    let (mut found, mut unchecked) = (Vec::<Backend>::new(), Vec::new());
    for (name, endpoint) in of_pools.chain(plan.sites.iter().filter_map(wordpress::database::find)) {
        match endpoint {
            Ok(endpoint) if found.iter().any(|backend| backend.endpoint == endpoint) => {}
            Ok(endpoint) => found.push(Backend { name, is_database: true, endpoint }),
            Err(why) => unchecked.push(CheckResult::reading(format!("{name}: not checked, since {why}"))),
        }
    }
    [backends::check(found, None)].into_iter().chain(unchecked).collect()
}

/// A database's name, and either its address or the reason why that is not known.
type FoundDatabase = (String, Result<Endpoint, &'static str>);

fn of_pool(pool: &PoolPlan, is_running: bool) -> Vec<FoundDatabase> {
    let ours = pool.group.iter().filter_map(|group| group.ready.clone());
    let ours =
        ours.map(|address| is_running.then_some(address.endpoint).ok_or("it runs only with Forecourt"));
    let outside = pool.plone.iter().flat_map(|plone| Services::from_env(&plone.variables()).list());
    let outside = outside.map(|(kind, endpoint)| (format!("{kind} of {}", pool.name), Ok(endpoint)));
    ours.map(|endpoint| (pool.name.clone(), endpoint)).chain(outside).collect()
}
