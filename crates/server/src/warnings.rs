//! Finds settings that are allowed but probably not intended. `check` prints these warnings, and a start or
//! reload logs them.

use forecourt_config::{Plan, ProxyProtocol, Size};

use crate::{files, memory};

/// The warnings for this plan, as whole sentences.
pub fn warnings(plan: &Plan) -> Vec<String> {
    let mut warnings = Vec::new();
    if plan.proxy_protocol == ProxyProtocol::Guess && !plan.trusted_proxies.is_empty() {
        warnings.push(
            "`proxy_protocol` is not set, so a PROXY header is accepted from `trusted_proxies` but not required. \
             If your proxy sends none, a visitor can send one and claim any address. \
             Set it to true if your proxy sends the header, and to false if it does not."
                .into(),
        );
    }
    for site in plan.sites.iter().filter(|site| site.has_challenge()) {
        if let Some(pool) = site.own_rules().pool.map(|id| &plan.pools[id.0])
            && pool.max_active.is_none()
        {
            warnings.push(format!(
                "The site `{}` has `challenge`, but its pool `{}` has no `max_active`, so no overload can be noticed. \
                 Set that to the number of requests that one server works on at once.",
                site.name(),
                pool.name
            ));
        }
    }
    for site in plan.sites.iter() {
        for (earlier, later) in site.misplaced_prefixes() {
            warnings.push(format!(
                "In the site `{}`, the `origin_prefix` or `site_path` of {later} also applies to {earlier}, which sets \
                 none itself. Give the earlier route its own, or keep the later one apart with `unless`.",
                site.name()
            ));
        }
        if site.own_rules().files.as_ref().is_some_and(|rules| files::needs_follow_symlinks(rules, b"/", &[]))
        {
            warnings.push(format!(
                "The index file of the site `{}` is a symbolic link that leads out of `root`, so it is not found. \
                 Set `follow_symlinks = true` to allow that.",
                site.name()
            ));
        }
    }
    for pool in plan.pools.iter().filter(|pool| !pool.tls_verify) {
        warnings.push(format!(
            "The pool `{}` has `tls_verify = false`, so anyone on the way to its servers can pass for them. \
             Name their certificate in `ca` instead.",
            pool.name
        ));
    }
    let floor = memory::floor(plan);
    if plan.memory < floor {
        warnings.push(format!(
            "`memory` is {}, but with these threads and sites the server may use up to {}. Raise it to that.",
            Size(plan.memory),
            Size(floor)
        ));
    }
    warnings
}
