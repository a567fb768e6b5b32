//! The cookies that each site's origin has been seen to set, and what the cache makes of them.

use forecourt_cache::policy::CookieKind;
use forecourt_config::{Plan, Site};
use serde::{Deserialize, Serialize};

use super::Finding;

/// A `*` at the end of a name stands for anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteCookies {
    pub site: String,
    /// No list names these, so they make a request personal.
    pub personal: Vec<String>,
    /// The site's settings say what these mean.
    pub listed: Vec<String>,
}

pub fn of_sites(plan: &Plan) -> Vec<SiteCookies> {
    plan.sites.iter().filter_map(of_site).collect()
}

fn of_site(site: &Site) -> Option<SiteCookies> {
    let policy = &site.own_rules().cache;
    let names = policy.learned_cookies.patterns();
    if names.is_empty() {
        return None;
    }
    let is_personal = |name: &String| CookieKind::of(name.as_bytes(), policy) == CookieKind::Learned;
    let (personal, listed) = names.into_iter().partition(is_personal);
    Some(SiteCookies { site: site.name().into(), personal, listed })
}

/// A table that has overflowed covers every name.
pub fn check(cookies: &SiteCookies) -> Option<Finding> {
    cookies.personal.iter().any(|name| name == "*").then(|| Finding {
        kind: "cookie-names".into(),
        title: "The application sets more cookie names than can be remembered".into(),
        site: Some(cookies.site.clone()),
        evidence: vec!["Every cookie that is not listed by name now makes a request personal.".into()],
        advice: "List the harmless cookies by name in `cache.ignore_cookies`. To start learning again, stop Forecourt \
                 and delete `cookies.json` in `state_dir`."
            .into(),
        ..Finding::default()
    })
}
