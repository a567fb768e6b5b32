//! Finds crawlers that walk through the endless URLs of a search or a calendar. No cache can help with those, so the
//! advice is a rate limit.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use forecourt_cache::policy::Visitor;
use forecourt_config::Guard;
use forecourt_wire::{name, url};

use super::miss::SampledMiss;
use super::waste::{Waste, brief};
use super::{Finding, snippet};

const PER_MINUTE: usize = 20;
const BURST: usize = 10;
/// How many different URLs of one path make a crawl, if the client calls itself a crawler and if it does not.
const MANY_FROM_CRAWLER: usize = 20;
const MANY_FROM_OTHER: usize = 100;
const CRAWLER_WORDS: [&str; 7] = ["bot", "crawl", "spider", "slurp", "scrapy", "+http", "externalagent"];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Requester<'a> {
    /// A client that calls itself a crawler. It is identified by its `User-Agent`, whatever its address.
    Crawler(&'a [u8]),
    Other(IpAddr),
}

/// Returns a finding for each path of a site that is being crawled and has no rate limit.
pub fn check(misses: &[SampledMiss]) -> Vec<Finding> {
    let is_limited = |miss: &SampledMiss| {
        miss.sampled.rules.guards.iter().any(|guard| matches!(**guard, Guard::Rate { .. }))
    };
    let mut walks = BTreeMap::<_, Vec<&SampledMiss>>::new();
    for miss in misses.iter().filter(|miss| !miss.page_and_query().1.is_empty() && !is_limited(miss)) {
        if !miss.sampled.is_internal
            && let Some(client) = client_of(miss)
        {
            // Group by the path before any rewrite. Guards see that path too, and a rewrite may give all pages the same
            // one.
            let path = url::normalise_path(miss.request.path().as_bytes());
            walks.entry((path, client)).or_default().push(miss);
        }
    }
    let mut by_path = BTreeMap::<_, (Waste, Vec<String>)>::new();
    for ((path, client), walk) in walks {
        let urls = walk.iter().map(|miss| &miss.url).collect::<HashSet<_>>().len();
        let minutes = walk[walk.len() - 1].sampled.time.since(walk[0].sampled.time).as_secs_f64() / 60.0;
        let (who, is_crawl) = match client {
            Requester::Crawler(agent) => (brief(agent), urls >= MANY_FROM_CRAWLER),
            Requester::Other(address) => (address.to_string(), urls >= MANY_FROM_OTHER),
        };
        // The suggested limit would not affect a slower client.
        if is_crawl && walk.len() as f64 > BURST as f64 + PER_MINUTE as f64 * minutes {
            let (waste, clients) = by_path.entry(path).or_default();
            clients.push(format!("{urls} different URLs were asked for by {who}"));
            waste.misses.extend(walk);
        }
    }
    by_path.into_iter().filter_map(|(path, (waste, clients))| finding(&path, &waste, clients)).collect()
}

fn finding(path: &[u8], waste: &Waste, clients: Vec<String>) -> Option<Finding> {
    let matcher = snippet::exactly(path)?;
    let mut finding = waste.to_finding("crawler", format!("A crawler is walking through {}", brief(path)))?;
    finding.evidence.extend(clients.into_iter().take(3));
    Some(Finding {
        advice: "Disallow it in robots.txt, and limit how often one client may ask for it. People seldom meet this limit.".into(),
        toml: snippet::route(&matcher, &format!("when.query = '.'\nrate = {{ limit = \"{PER_MINUTE}/min\", burst = {BURST} }}")),
        ..finding
    })
}

/// Who has made a request. `None` for logged-in visitors and for responses other than HTML, unless the client calls
/// itself a crawler: an API may well be called this often.
fn client_of<'a>(miss: &'a SampledMiss) -> Option<Requester<'a>> {
    let agent = miss.request.headers.get(name::USER_AGENT).unwrap_or_default();
    let lower = String::from_utf8_lossy(agent).to_ascii_lowercase();
    match CRAWLER_WORDS.iter().any(|word| lower.contains(word)) {
        true => Some(Requester::Crawler(agent)),
        false => (miss.visitor == Visitor::Anonymous && miss.is_html())
            .then_some(Requester::Other(miss.sampled.client)),
    }
}
