//! Finds crawls that have made a pool's queue slow. A crawl comes from many addresses with browsers' headers, so neither a
//! cache nor a limit for each client helps, and the advice is `challenge`. One that keeps nobody waiting is no finding.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use forecourt_config::Site;
use forecourt_server::UrlKind;
use forecourt_server::insight::SampledRequest;
use forecourt_wire::Method;

use super::miss::seconds;
use super::{Finding, snippet};

/// Fewer different URLs may be a burst of people.
const MIN_URLS: usize = 30;
const EXAMPLES: usize = 3;

/// Returns a finding if anonymous requests for many different URLs have crowded the site's pool, without `challenge`.
pub fn check(site: &Site, samples: &[Arc<SampledRequest>]) -> Option<Finding> {
    let crowding =
        samples.iter().filter(|seen| seen.site == site.id && seen.is_crowding && !seen.rules.challenge);
    let (mut urls, mut addresses, mut kinds) = (HashSet::new(), HashSet::new(), BTreeMap::<_, f64>::new());
    for (seen, request) in crowding.map(|seen| (seen, seen.request())) {
        if request.method == Method::Get {
            *kinds.entry(UrlKind::of(&request).text).or_default() += seconds(seen);
            addresses.insert(seen.client);
            urls.insert(request.target);
        }
    }
    if urls.len() < MIN_URLS {
        return None;
    }
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    kinds.sort_by(|a, b| b.1.total_cmp(&a.1));
    let source =
        if addresses.len() == 1 { "one address".into() } else { format!("{} addresses", addresses.len()) };
    let mut evidence = vec![format!(
        "While the queue was slow, {} different URLs were rendered for {source} without a login.",
        urls.len()
    )];
    evidence.extend(kinds.iter().take(EXAMPLES).map(|(kind, time)| format!("{time:.1} s went to {kind}")));
    Some(Finding {
        kind: "crawler".into(),
        title: "A crawl keeps visitors waiting".into(),
        site: Some(site.name().into()),
        seconds_lost: kinds.iter().map(|(_, time)| time).sum(),
        evidence,
        advice: "Turn the challenge on. It acts only while the pool is overloaded, and lets people go ahead of the crawl. \
                 Also disallow endless URLs, such as searches and histories, in robots.txt."
            .into(),
        toml: snippet::route(snippet::WHOLE_SITE, "challenge = true"),
        place: Some(format!("into the site `{}`, below its own keys and after any routes", site.name())),
        risk: None,
    })
}
