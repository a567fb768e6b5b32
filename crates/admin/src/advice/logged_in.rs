//! Finds a site whose application spends most of its time on pages for logged-in visitors, who could share them.

use std::collections::BTreeSet;
use std::sync::Arc;

use forecourt_cache::{Reason, policy};
use forecourt_config::{LoggedIn, Site};
use forecourt_server::Shared;
use forecourt_server::insight::SampledRequest;
use forecourt_wire::Method;

use super::miss::seconds;
use super::{Finding, snippet};

/// Fewer requests than this are no pattern.
const MIN_REQUESTS: u64 = 20;

/// Returns a finding if logged-in visitors' GETs take more than half of the site's time, and `cache.logged_in` is off.
pub fn check(shared: &Shared, site: &Site, samples: &[Arc<SampledRequest>]) -> Option<Finding> {
    // An application that has never sent `Forecourt-Login` cannot take part, and our PHP for WordPress sends no more.
    if !shared.confirms_logins(site) || site.profile.as_deref() == Some("wordpress") {
        return None;
    }
    let of_site = || samples.iter().filter(|sampled| sampled.site == site.id);
    let personal: Vec<_> = of_site().filter(|sampled| could_be_shared(sampled)).collect();
    let requests: u64 = personal.iter().map(|sampled| u64::from(sampled.weight)).sum();
    let spent: f64 = personal.iter().map(|sampled| seconds(sampled)).sum();
    let total: f64 = of_site().map(|sampled| seconds(sampled)).sum();
    if requests < MIN_REQUESTS || spent <= total / 2.0 {
        return None;
    }
    // Only counts are shown, since the URL of a page that strangers may not see can be a secret itself.
    let urls: BTreeSet<_> = personal.iter().map(|sampled| sampled.request().target).collect();
    let percent = 100.0 * spent / total;
    let advice = if site.profile.as_deref() == Some("plone") {
        "Let visitors with the same rights share one render of each page."
    } else {
        "Let visitors with the same rights share one render of each page. The application must take part, with the \
         headers in the manual's page on logged-in visitors."
    };
    Some(Finding {
        kind: "logged-in".into(),
        title: "Pages are made anew for every logged-in visitor".into(),
        site: Some(site.name().into()),
        seconds_lost: spent,
        evidence: vec![format!(
            "{requests} requests of logged-in visitors, for {} URL{}, took {percent:.0}% of the application's time.",
            urls.len(),
            if urls.len() == 1 { "" } else { "s" }
        )],
        advice: advice.into(),
        toml: snippet::route(snippet::WHOLE_SITE, "cache.logged_in = \"shared\""),
        place: Some(format!("into the site `{}`, below its own keys and after any routes", site.name())),
        risk: Some(
            "The application decides which visitors have the same rights. If it tells them apart by anything else, such \
             as their address, private content could be exposed."
                .into(),
        ),
    })
}

fn could_be_shared(sampled: &SampledRequest) -> bool {
    use Reason::{Authorization, BypassCookie, BypassHeader, Cookie, Credential, OriginCookie, Private};
    let (request, cache) = (sampled.request(), &sampled.rules.cache);
    let is_for_login = matches!(
        sampled.refused,
        Some(BypassCookie | BypassHeader | Private | Authorization | Credential | OriginCookie | Cookie)
    );
    is_for_login
        && request.method == Method::Get
        && cache.logged_in == LoggedIn::Off
        && policy::is_personal(&request.headers, cache)
}
