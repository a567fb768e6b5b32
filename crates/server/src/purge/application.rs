//! Translates purges that come from inside an application, which knows neither its public paths nor all the
//! hosts that serve it.

use std::net::IpAddr;

use forecourt_cache::{Purge, PurgeTarget};
use forecourt_config::{OutdatedPath, Plan, PublicTarget, Site, domain_of};

use super::{on_each, url_selections};

/// A site with more names than this is purged on every host.
const MAX_HOSTS: usize = 32;

/// The purges for the paths that a write on this host has made out of date.
pub fn after_write(mut outdated: Vec<OutdatedPath>, site: &Site, host: &str) -> Vec<Purge> {
    outdated.sort();
    outdated.dedup();
    let hosts = hosts_showing(site, Some(host));
    let purges = |OutdatedPath { path, is_soft }| {
        let under = |mark| PurgeTarget::Prefix([&path[..], &[mark]].concat());
        let selections = match path[..] {
            [] => vec![PurgeTarget::Everything],
            _ => vec![under(b'/'), under(b'?'), PurgeTarget::Url(path)],
        };
        on_each(&hosts, selections, is_soft)
    };
    outdated.into_iter().flat_map(purges).collect()
}

/// The purges that a `PURGE` means for sites with an `origin_prefix`. Their applications send it to our
/// address, with their own internal path of the page.
pub fn behind_prefixes(host: &str, target: &str, is_soft: bool, plan: &Plan) -> Vec<Purge> {
    let is_named = |site: &&Site| site.hosts.iter().any(|own| own.as_str() != "*" && own.covers(host));
    let is_address = host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let named = plan.sites.find(host.as_bytes()).filter(is_named).filter(|_| !is_address);
    let mut purges = Vec::new();
    for site in plan.sites.iter().filter(|site| named.is_none_or(|named| std::ptr::eq(named, *site))) {
        let Some(prefix) = site.prefix() else { continue };
        let as_it_is = PublicTarget { host: named.map(|_| host.into()), target: target.into() };
        for PublicTarget { host, target } in prefix.public_targets(target).into_iter().chain([as_it_is]) {
            let is_elsewhere = |other: &Site| !std::ptr::eq(other, site) && other.prefix().is_some();
            if !host.as_ref().and_then(|host| plan.sites.find(host.as_bytes())).is_some_and(is_elsewhere) {
                let hosts = hosts_showing(site, host.as_deref());
                purges.extend(on_each(&hosts, url_selections(Some(site), &target), is_soft));
            }
        }
    }
    purges
}

/// The hosts that show the same pages as this one, or all of the site's. `None` stands for every host.
fn hosts_showing(site: &Site, host: Option<&str>) -> Vec<Option<String>> {
    let has_own_pages = site.prefix().is_some_and(|prefix| prefix.follows_domain());
    match host.and_then(domain_of).filter(|_| has_own_pages) {
        Some(domain) => vec![Some(domain.into()), Some(format!("www.{domain}"))],
        None if site.hosts.len() > MAX_HOSTS || site.hosts.iter().any(|own| own.as_str() == "*") => {
            vec![None]
        }
        None => site.hosts.iter().map(|own| Some(own.as_str().into())).collect(),
    }
}
