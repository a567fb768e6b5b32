//! The part of finding broken sites that needs more than the configuration crate knows: certificates and their roots.

use forecourt_config::{Certificate, Plan, PoolId, Site, Tolerance};
use forecourt_runtime::Log;
use forecourt_wire::Timestamp;

/// Marks the sites whose certificate files cannot be used, as far as the plan tolerates broken sites. The faults of the
/// others are left to fail the start or the reload. It blocks.
pub fn mark(plan: &mut Plan, now: Timestamp) {
    let tolerance = plan.source.tolerance().clone();
    if tolerance == Tolerance::Strict {
        return;
    }
    let tolerated = plan.sites.iter().filter(|site| tolerance.covers(site.name()));
    let faults: Vec<_> =
        tolerated.filter_map(|site| Some((site.id, certificate_fault(site, now)?))).collect();
    for (id, cause) in faults {
        plan.sites.set_broken(id, cause);
        plan.sites.use_local_certificate(id);
    }
    for (index, pool) in plan.pools.iter_mut().enumerate().filter(|(_, pool)| pool.ca.is_some()) {
        let Err(problem) = crate::tls::client_config(pool) else { continue };
        let users = || plan.sites.iter().filter(|site| site.pools().any(|id| id == PoolId(index)));
        if users().all(|site| tolerance.covers(site.name())) {
            let ids: Vec<_> = users().map(|site| site.id).collect();
            ids.into_iter().for_each(|id| plan.sites.set_broken(id, problem.to_string()));
            pool.ca = None;
        }
    }
}

fn certificate_fault(site: &Site, now: Timestamp) -> Option<String> {
    let Certificate::Files(files) = &site.certificate else { return None };
    let problems = forecourt_tls::check_files(&files.cert, &files.key, &[], now);
    problems.iter().find(|problem| problem.is_fatal).map(ToString::to_string)
}

/// Logs each broken site with its cause.
pub fn log(plan: &Plan, log: &Log) {
    for site in plan.sites.iter() {
        if let Some(cause) = &site.fault {
            log.warn(format_args!(
                "the site {} is DOWN, and answers every request with 503: {cause}",
                site.name()
            ));
        }
    }
}
