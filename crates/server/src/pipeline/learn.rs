//! Learning the names of the cookies that an origin sets.

use forecourt_cache::{OriginCookies, PurgeCause};
use forecourt_config::Site;
use forecourt_wire::cookie::SetCookie;
use forecourt_wire::{Headers, name};

use super::{Task, purging};

/// Learns the cookies that a response to a visitor sets, before that visitor can send them back.
#[inline]
pub fn cookies(task: &Task, response: &Headers) {
    for cookie in response.all(name::SET_COOKIE).map(SetCookie::parse) {
        let is_known = task.rules.cache.learned_cookies.contains(cookie.name) && cookie.domain().is_none();
        // Consent tools delete cookies that only scripts set, which does not make those the application's.
        if !is_known
            && !cookie.name.is_empty()
            && !cookie.is_deletion(response.get_date(name::DATE).unwrap_or_default())
        {
            learn(task, &cookie);
        }
    }
}

#[cold]
fn learn(task: &Task, cookie: &SetCookie) {
    let shared = task.shared();
    // With `Domain`, browsers send the cookie to other sites too, such as those behind one login.
    let is_under = |site: &&Site, domain: &[u8]| {
        let ends_in_domain = |host: &[u8]| {
            host.strip_suffix(domain).is_some_and(|start| start.is_empty() || start.ends_with(b"."))
        };
        site.hosts.iter().any(|host| ends_in_domain(host.as_str().as_bytes()))
    };
    let domain = cookie.domain().map(<[u8]>::to_ascii_lowercase);
    let others =
        domain.iter().flat_map(|domain| shared.plan.sites.iter().filter(|site| is_under(site, domain)));
    let mut notices = Vec::new();
    for site in [task.site].into_iter().chain(others) {
        if shared.cache.cookies().learn(site.name(), cookie.name) {
            notices.push(OriginCookies::as_purge(site.name(), cookie.name));
        }
    }
    if !notices.is_empty() && (shared.cluster.is_some() || shared.successor.get().is_some()) {
        let (pipeline, cause) = (task.pipeline.clone(), PurgeCause::new("a new cookie"));
        tokio::task::spawn_local(async move { drop(purging::apply(&pipeline, notices, cause).await) });
    }
}
