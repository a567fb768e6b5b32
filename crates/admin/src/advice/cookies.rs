//! Reports the cookies that each site's origin has been seen to set, and how the cache treats them.

use forecourt_cache::policy::CookieKind;
use forecourt_config::{Plan, Site};
use serde::{Deserialize, Serialize};

use super::Finding;

/// The names of the cookies that one site's origin has set. A `*` at the end of a name matches any text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteCookies {
    pub site: String,
    /// The cookies that no setting lists. Each of them makes a request personal.
    pub personal: Vec<String>,
    /// The cookies that the site's settings list.
    pub listed: Vec<String>,
}

/// The cookie names of each site whose origin has set any.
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

/// Reports a site whose table of learned cookie names has overflowed, and so matches every name.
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
