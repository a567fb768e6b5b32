//! A program that walks through the endless URLs of a search or a calendar, which no cache can help with.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use forecourt_cache::policy::Visitor;
use forecourt_config::Guard;
use forecourt_wire::{name, url};

use super::case::Case;
use super::waste::{Waste, brief};
use super::{Finding, paste};

const PER_MINUTE: usize = 20;
const BURST: usize = 10;
/// Different URLs of one path, from a client that says it is a crawler, and from one that does not.
const MANY_FROM_CRAWLER: usize = 20;
const MANY_FROM_OTHER: usize = 100;
const CRAWLER_WORDS: [&str; 7] = ["bot", "crawl", "spider", "slurp", "scrapy", "+http", "externalagent"];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Client<'a> {
    /// By `User-Agent`, from any address.
    Crawler(&'a [u8]),
    Other(IpAddr),
}

pub fn check(cases: &[Case]) -> Vec<Finding> {
    let is_limited =
        |case: &Case| case.sighting.rules.guards.iter().any(|guard| matches!(**guard, Guard::Rate { .. }));
    let mut walks = BTreeMap::<_, Vec<&Case>>::new();
    for case in cases.iter().filter(|case| !case.page_and_query().1.is_empty() && !is_limited(case)) {
        if let Some(client) = client_of(case) {
            // Guards see the path before any rewrite too, and after one it may be the same for every page.
            walks
                .entry((url::normalise_path(case.request.path().as_bytes()), client))
                .or_default()
                .push(case);
        }
    }
    let mut by_path = BTreeMap::<_, (Waste, Vec<String>)>::new();
    for ((path, client), walk) in walks {
        let urls = walk.iter().map(|case| &case.url).collect::<HashSet<_>>().len();
        let minutes = walk[walk.len() - 1].sighting.time.since(walk[0].sighting.time).as_secs_f64() / 60.0;
        let (who, is_crawl) = match client {
            Client::Crawler(agent) => (brief(agent), urls >= MANY_FROM_CRAWLER),
            Client::Other(address) => (address.to_string(), urls >= MANY_FROM_OTHER),
        };
        // A slower one would not meet the limit.
        if is_crawl && walk.len() as f64 > BURST as f64 + PER_MINUTE as f64 * minutes {
            let (waste, clients) = by_path.entry(path).or_default();
            clients.push(format!("{urls} different URLs were asked for by {who}"));
            waste.cases.extend(walk);
        }
    }
    by_path.into_iter().filter_map(|(path, (waste, clients))| finding(&path, &waste, clients)).collect()
}

fn finding(path: &[u8], waste: &Waste, clients: Vec<String>) -> Option<Finding> {
    let matcher = paste::exactly(path)?;
    let mut finding = waste.to_finding("crawler", format!("A crawler is walking through {}", brief(path)))?;
    finding.evidence.extend(clients.into_iter().take(3));
    Some(Finding {
        advice: "Disallow it in robots.txt, and limit how often one client may ask for it. People seldom meet this limit.".into(),
        toml: paste::route(&matcher, &format!("when.query = '.'\nrate = {{ limit = \"{PER_MINUTE}/min\", burst = {BURST} }}")),
        ..finding
    })
}

/// `None` for a visitor who is logged in, and may well ask an API this often.
fn client_of<'a>(case: &'a Case) -> Option<Client<'a>> {
    let agent = case.request.headers.get(name::USER_AGENT).unwrap_or_default();
    let lower = String::from_utf8_lossy(agent).to_ascii_lowercase();
    match CRAWLER_WORDS.iter().any(|word| lower.contains(word)) {
        true => Some(Client::Crawler(agent)),
        false => (case.visitor == Visitor::Anonymous && case.is_html())
            .then_some(Client::Other(case.sighting.client)),
    }
}
