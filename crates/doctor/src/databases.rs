//! Finds the databases behind the pools and the sites, so that the doctor can check the way to each.

use forecourt_config::{Endpoint, PoolPlan};
use forecourt_php::wordpress;
use forecourt_plone::services::Services;

use super::Subject;
use super::links::{self, Link};
use super::verdict::Verdict;

pub fn check(subject: &Subject) -> Verdict {
    let Some(plan) = &subject.plan else { return Verdict::default() };
    let of_pools = plan.pools.iter().flat_map(|pool| of_pool(pool, subject.keeper.is_some()));
    let (mut found, mut unchecked) = (Vec::<Link>::new(), Vec::new());
    for (name, endpoint) in of_pools.chain(plan.sites.iter().filter_map(wordpress::database::find)) {
        match endpoint {
            Ok(endpoint) if found.iter().any(|link| link.endpoint == endpoint) => {}
            Ok(endpoint) => found.push(Link { name, is_database: true, endpoint }),
            Err(why) => unchecked.push(Verdict::reading(format!("{name}: not checked, since {why}"))),
        }
    }
    [links::check(found, None)].into_iter().chain(unchecked).collect()
}

/// A database's name, and either its address or the reason why that is not known.
type Database = (String, Result<Endpoint, &'static str>);

fn of_pool(pool: &PoolPlan, is_running: bool) -> Vec<Database> {
    let ours = pool.group.iter().filter_map(|crew| crew.ready.clone());
    let ours =
        ours.map(|address| is_running.then_some(address.endpoint).ok_or("it runs only with Forecourt"));
    let outside = pool.plone.iter().flat_map(|plone| Services::from_env(&plone.variables()).list());
    let outside = outside.map(|(kind, endpoint)| (format!("{kind} of {}", pool.name), Ok(endpoint)));
    ours.map(|endpoint| (pool.name.clone(), endpoint)).chain(outside).collect()
}
