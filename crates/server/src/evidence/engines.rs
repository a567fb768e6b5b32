//! Verifies search engines in the way that they all document: the address's name in reverse DNS is under the engine's
//! domain, and that name leads back to the address. So there is no list of addresses that could go out of date.
//!
//! No request waits for a lookup. It counts as anonymous until the result is there.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use dns_lookup::{LookupError, LookupErrorKind};
use forecourt_wire::{Clock, Headers, name};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::purpose::has_word;
use crate::client::network_of;

/// For each engine, a word of its `User-Agent` and the domains of its crawlers. Domains under which anybody can rent a
/// machine, such as `googleusercontent.com`, must not be listed.
const ENGINES: [(&str, &[&str]); 7] = [
    ("googlebot", &[".googlebot.com", ".google.com"]),
    ("bingbot", &[".search.msn.com"]),
    ("applebot", &[".applebot.apple.com"]),
    ("yandex.com/bots", &[".yandex.ru", ".yandex.net", ".yandex.com"]),
    ("baiduspider", &[".crawl.baidu.com", ".crawl.baidu.jp"]),
    ("seznambot", &[".seznam.cz"]),
    ("qwantbot", &[".qwant.com"]),
];
/// The word "google" alone would also match the browsers within apps on Google's phones.
const OTHER_GOOGLE_CRAWLERS: [&str; 3] = ["googleother", "google-", "-google"];

/// How many milliseconds each result of a lookup is kept for.
const KEEP_VERIFIED: u64 = 24 * 3_600_000;
const KEEP_REFUTED: u64 = 3_600_000;
const KEEP_FAILED: u64 = 60_000;
/// The most lookups at once, and in one second.
const MAX_RUNNING: usize = 4;
const MAX_PER_SECOND: u32 = 20;

pub struct SearchEngines(Arc<Lookups>);

struct Lookups {
    /// The engine's index, and the tick until which that holds.
    verified: Cache<IpAddr, (u64, u64)>,
    /// Impostors have a table of their own, by network, so that a flood of them pushes out no engine.
    refuted: Cache<u128, u64>,
    started: Mutex<StartedLookups>,
}

#[derive(Default)]
struct StartedLookups {
    running: HashSet<u128>,
    second: u64,
    in_this_second: u32,
}

impl SearchEngines {
    pub(super) fn new(entries: usize) -> Self {
        let (verified, refuted) = (Cache::new(entries), Cache::new(entries));
        Self(Arc::new(Lookups { verified, refuted, started: Mutex::default() }))
    }

    /// Whether a request says that it comes from a search engine that can be verified.
    pub fn is_claimed_by(request: &Headers) -> bool {
        let agent = request.get(name::USER_AGENT).unwrap_or_default();
        has_word(agent, ENGINES.map(|(word, _)| word)) || has_word(agent, OTHER_GOOGLE_CRAWLERS)
    }

    /// The number of the engine that this address is known to belong to.
    pub fn verified(&self, address: IpAddr, now: u64) -> Option<u64> {
        self.0.verified.get(&address).filter(|(_, until)| now < *until).map(|(engine, _)| engine)
    }

    /// Starts to verify an address, unless it was refuted lately or too many lookups are under way.
    pub fn verify(&self, address: IpAddr, clock: &Clock) {
        let (network, now) = (network_of(address), clock.ticks());
        if self.0.refuted.get(&network).is_some_and(|until| now < until)
            || !self.0.started.lock().add(network, now)
        {
            return;
        }
        let (lookups, clock) = (self.0.clone(), clock.clone());
        // The resolver's calls block and cannot be cancelled. On a thread of their own they do not hold up a stop.
        let thread = std::thread::Builder::new().name("reverse-dns".into()).spawn(move || {
            match look_up(address) {
                Ok(Some(engine)) => lookups.verified.insert(address, (engine, clock.ticks() + KEEP_VERIFIED)),
                Err(error) if !matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData) => {
                    lookups.refuted.insert(network, clock.ticks() + KEEP_FAILED);
                }
                _ => lookups.refuted.insert(network, clock.ticks() + KEEP_REFUTED),
            }
            lookups.started.lock().running.remove(&network);
        });
        if thread.is_err() {
            self.0.started.lock().running.remove(&network);
        }
    }
}

impl StartedLookups {
    /// Counts a new lookup, if the limits allow one.
    fn add(&mut self, network: u128, now: u64) -> bool {
        if self.second != now / 1000 {
            (self.second, self.in_this_second) = (now / 1000, 0);
        }
        let has_room = self.running.len() < MAX_RUNNING && self.in_this_second < MAX_PER_SECOND;
        let is_added = has_room && self.running.insert(network);
        self.in_this_second += u32::from(is_added);
        is_added
    }
}

fn look_up(address: IpAddr) -> Result<Option<u64>, LookupError> {
    let host = dns_lookup::lookup_addr(&address)?.to_ascii_lowercase();
    let engine = ENGINES.iter().position(|(_, domains)| domains.iter().any(|domain| host.ends_with(domain)));
    let Some(engine) = engine else { return Ok(None) };
    // Whoever has an address chooses its name, so the name must lead back. The dot keeps search domains out.
    let leads_back = dns_lookup::lookup_host(&format!("{host}."))?.any(|found| found == address);
    Ok(leads_back.then_some(engine as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookups_are_limited_at_once_and_in_each_second() {
        let mut started = StartedLookups::default();
        assert_eq!(
            [1, 1, 2, 3, 4, 5].map(|network| started.add(network, 0)),
            [true, false, true, true, true, false]
        );
        let mut finish_and_add = |now| {
            started.running.clear();
            started.add(1, now)
        };
        assert_eq!((0..100).filter(|_| finish_and_add(999)).count(), 16);
        assert!(finish_and_add(1000));
    }
}
