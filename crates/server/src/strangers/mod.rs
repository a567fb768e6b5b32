//! Decides which pages `cache.ask_as_stranger` must check, from how each host has treated anonymous requests
//! so far.
//!
//! An application may let a visitor in by their address alone, without saying so in its response. The only
//! way to find out is to request the page again as a stranger. That costs a render, so once strangers have
//! been given several different pages of a host, it is trusted and only sampled. The pages must differ,
//! because a closed host gives every stranger the same login form.

mod digest;

use foldhash::HashMap;
use parking_lot::Mutex;

pub use digest::PageDigest;

/// This many different pages show that a host is open. A closed one often leaves a few open, such as its
/// imprint.
const ENOUGH_PAGES: usize = 5;
/// How often a page of an open host is checked, in milliseconds.
const SAMPLE_EVERY: u64 = 10_000;
/// For how many milliseconds after a refusal every page is checked.
const SUSPICION: u64 = 3_600_000;
const MAX_HOSTS: usize = 1024;

/// The record of each host, by the hash of its name.
#[derive(Default)]
pub struct StrangerChecks(Mutex<HashMap<u64, HostRecord>>);

/// When a page is fetched, by the clock and by the sequence of purges.
#[derive(Clone, Copy)]
pub struct FetchMoment {
    /// See [`forecourt_wire::Clock::ticks`].
    pub ticks: u64,
    /// See [`forecourt_cache::Cache::settings_purges`].
    pub purges: u64,
}

/// What the checks have shown about one host.
#[derive(Default)]
pub struct HostRecord {
    /// Feeds and APIs are often left open on a closed site, so they prove nothing about its HTML.
    html: Evidence,
    other: Evidence,
    /// When a stranger was last refused.
    refused_at: Option<u64>,
    /// The identity of the page that the stranger was given instead, if that page could be stored.
    login_page: Option<u64>,
}

/// The different pages that strangers have been given since the last purge. A purge resets this, because it
/// may have been made to close the site, unless the application says that it is only for content.
#[derive(Default)]
struct Evidence {
    pages: Vec<u64>,
    purges: u64,
    checked_at: u64,
}

impl StrangerChecks {
    /// Runs `work` on a host's record, under the lock.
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
    /// Whether the host has refused a stranger recently.
    pub fn is_suspect(&self, now: FetchMoment) -> bool {
        self.refused_at.is_some_and(|then| now.ticks < then + SUSPICION)
    }

    /// Whether this page must be checked. If so, it counts as the current sample.
    pub fn claim_check(&mut self, is_html: bool, now: FetchMoment) -> bool {
        let is_suspect = self.is_suspect(now);
        let evidence = self.evidence(is_html);
        if now.purges > evidence.purges {
            *evidence = Evidence { purges: now.purges, ..Evidence::default() };
        }
        let is_due = is_suspect
            || evidence.pages.len() < ENOUGH_PAGES
            || now.ticks >= evidence.checked_at + SAMPLE_EVERY;
        if is_due {
            evidence.checked_at = now.ticks;
        }
        is_due
    }

    /// Whether this is the login form that strangers get. It must not be stored, or visitors who are allowed
    /// in would get it too.
    pub fn is_login_page(&self, page: &PageDigest, now: FetchMoment) -> bool {
        self.is_suspect(now) && (page.asks_for_password() || self.login_page == Some(page.identity()))
    }

    /// Records that a stranger was given the same page as the visitor whose check was claimed at `began`.
    pub fn note_agreement(&mut self, is_html: bool, page: &PageDigest, began: FetchMoment) {
        let (evidence, page) = (self.evidence(is_html), page.identity());
        if evidence.purges == began.purges
            && evidence.pages.len() < ENOUGH_PAGES
            && !evidence.pages.contains(&page)
        {
            evidence.pages.push(page);
        }
    }

    /// Records that a stranger was refused. Returns whether the host was not suspect before.
    pub fn note_refusal(&mut self, instead: Option<&PageDigest>, now: FetchMoment) -> bool {
        let is_new = !self.is_suspect(now);
        self.refused_at = Some(now.ticks);
        self.login_page = instead.map(PageDigest::identity).or(self.login_page);
        is_new
    }

    fn evidence(&mut self, is_html: bool) -> &mut Evidence {
        if is_html { &mut self.html } else { &mut self.other }
    }
}
