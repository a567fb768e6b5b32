//! What we know of how each host treats strangers, and so whether its next page must be checked.
//!
//! An application may let a visitor in by their address alone, and say nothing of that in its answer. The only way to
//! find out is to ask again as somebody else. That costs a render, so a host on which strangers have been given several
//! different pages is trusted, and only sampled from then on. The pages must differ, because a host that is closed
//! gives every stranger the same form.

mod gist;

use foldhash::HashMap;
use parking_lot::Mutex;

pub use gist::PageDigest;

/// So many different pages show that a host is open. A closed one often leaves a few open, such as its imprint.
const PROOF: usize = 5;
/// In milliseconds: how often a page of an open host is checked.
const SAMPLE_EVERY: u64 = 10_000;
/// In milliseconds: for how long after a refusal every page is checked.
const SUSPICION: u64 = 3_600_000;
const MAX_HOSTS: usize = 1024;

/// By the hash of the host's name.
#[derive(Default)]
pub struct StrangerChecks(Mutex<HashMap<u64, HostRecord>>);

/// When a page is fetched.
#[derive(Clone, Copy)]
pub struct FetchMoment {
    /// See [`forecourt_wire::Clock::ticks`].
    pub ticks: u64,
    /// See [`forecourt_cache::Cache::purge_sequence`].
    pub purges: u64,
}

#[derive(Default)]
pub struct HostRecord {
    /// Feeds and APIs are often left open on a closed site, so they prove nothing about its HTML.
    html: Proof,
    other: Proof,
    /// When a stranger was last turned away.
    refused_at: Option<u64>,
    /// The page that a stranger was then given instead, if it was one that could be stored.
    gate: Option<u64>,
}

/// The different pages that strangers have been given since the last purge, which may have been for closing the site.
#[derive(Default)]
struct Proof {
    pages: Vec<u64>,
    purges: u64,
    checked_at: u64,
}

impl StrangerChecks {
    pub fn with<T>(&self, name: &str, work: impl FnOnce(&mut HostRecord) -> T) -> T {
        let (mut hosts, key) = (self.0.lock(), xxhash_rust::xxh3::xxh3_64(name.as_bytes()));
        // A host that is forgotten has to prove itself again, which is safe.
        if hosts.len() >= MAX_HOSTS && !hosts.contains_key(&key) {
            hosts.retain(|_, host| host.refused_at.is_some());
            if hosts.len() >= MAX_HOSTS {
                hosts.clear();
            }
        }
        work(hosts.entry(key).or_default())
    }
}

impl HostRecord {
    pub fn is_suspect(&self, now: FetchMoment) -> bool {
        self.refused_at.is_some_and(|then| now.ticks < then + SUSPICION)
    }

    /// Whether this page must be checked. If so, it counts as the sample.
    pub fn claim_check(&mut self, is_html: bool, now: FetchMoment) -> bool {
        let is_suspect = self.is_suspect(now);
        let proof = self.proof(is_html);
        if now.purges > proof.purges {
            *proof = Proof { purges: now.purges, ..Proof::default() };
        }
        let is_due = is_suspect || proof.pages.len() < PROOF || now.ticks >= proof.checked_at + SAMPLE_EVERY;
        if is_due {
            proof.checked_at = now.ticks;
        }
        is_due
    }

    /// Whether this is the form that strangers get. If it were stored, those who are let in would get it too.
    pub fn is_login_page(&self, page: &PageDigest, now: FetchMoment) -> bool {
        self.is_suspect(now) && (page.asks_for_password() || self.gate == Some(page.identity()))
    }

    /// A stranger was given the same page as the visitor whose check was claimed at `began`.
    pub fn note_agreement(&mut self, is_html: bool, page: &PageDigest, began: FetchMoment) {
        let (proof, page) = (self.proof(is_html), page.identity());
        if proof.purges == began.purges && proof.pages.len() < PROOF && !proof.pages.contains(&page) {
            proof.pages.push(page);
        }
    }

    /// Says whether this is news.
    pub fn note_refusal(&mut self, instead: Option<&PageDigest>, now: FetchMoment) -> bool {
        let is_news = !self.is_suspect(now);
        self.refused_at = Some(now.ticks);
        self.gate = instead.map(PageDigest::identity).or(self.gate);
        is_news
    }

    fn proof(&mut self, is_html: bool) -> &mut Proof {
        if is_html { &mut self.html } else { &mut self.other }
    }
}
