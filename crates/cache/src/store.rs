//! The [`Cache`] type, and the operations that keep its memory and disk tiers consistent. Lookups are in
//! `lookup.rs`, and the storing of responses is in `permit.rs`.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use forecourt_runtime::{Log, ThreadPool};
use forecourt_wire::{Clock, Status, Timestamp, name};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock_steps::LatestTime;
use crate::disk::{BodyFiles, Disk};
use crate::entry::Mark;
use crate::flight::Flights;
use crate::hit_for_miss::HitForMiss;
use crate::ledger::{Added, Ledger};
use crate::logged_in::LoggedIn;
use crate::memory::{MAX_VARIANTS, MemoryStore, Variants};
use crate::trust::Trust;
use crate::{Entry, Key, OriginCookies, Purge, PurgeCause};

/// After waiting this long for the disk, a purge is answered as not durable.
const PURGE_TIMEOUT: Duration = Duration::from_secs(10);

/// The cache of one server. All event loops share it, and it outlives reloads.
pub struct Cache {
    pub(crate) clock: Clock,
    pub(crate) latest: LatestTime,
    pub(crate) log: Log,
    pub(crate) memory: MemoryStore,
    pub(crate) disk: Option<Disk>,
    pub(crate) ledger: Ledger,
    pub(crate) trust: Trust,
    /// The fetches in flight. This lock is also held for every change to `memory`, and while that change is
    /// queued for the disk.
    pub(crate) flights: Mutex<Flights>,
    pub(crate) hit_for_miss: HitForMiss,
    pub(crate) cookies: OriginCookies,
    pub(crate) logged_in: LoggedIn,
    settings_purges: AtomicU64,
    /// The digests of the sites for which the stamps of version 0.1 are still valid.
    pub(crate) legacy_sites: OnceLock<foldhash::HashSet<u64>>,
    /// How many purges were widened, and when the last was.
    widened: Mutex<(u64, Option<Timestamp>)>,
    /// Set if a cache from an earlier run lies on disk and could not be removed.
    leftover: Option<io::Error>,
}

/// How many bytes each part of the cache may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For entries in memory.
    pub entries: u64,
    /// For the sessions of logged-in visitors.
    pub sessions: u64,
    /// For purges that have not been retired yet.
    pub ledger: usize,
    /// For entries that wait to be written to disk.
    pub write_queue: usize,
    /// For the disk tier. Zero keeps nothing on disk.
    pub disk: u64,
}

/// How full and how busy the cache is, as the status API reports it.
#[derive(Debug, Serialize, Deserialize)]
pub struct CacheUsage {
    /// URLs in memory.
    pub entries: u64,
    pub bytes: u64,
    pub max_bytes: u64,
    pub disk_entries: u64,
    pub disk_bytes: u64,
    pub max_disk_bytes: u64,
    /// Why the disk cannot be written to, if it cannot.
    pub disk_fault: Option<String>,
    /// Purges that are in effect, and that the sweeper has yet to retire.
    pub purges_pending: u64,
    /// Purges that were widened to a whole site, because there was no space to record them.
    #[serde(default)]
    pub purges_widened: u64,
    /// When the last purge was widened, in milliseconds since 1970.
    #[serde(default)]
    pub last_widened: Option<Timestamp>,
    /// The sessions that are known under `cache.logged_in`, and the bytes that they take.
    #[serde(default)]
    pub sessions: u64,
    #[serde(default)]
    pub session_bytes: u64,
    /// Fetches under way that may store something.
    pub fetching: u64,
    /// Requests that wait for one of those fetches.
    pub waiting: u64,
}

/// Whether a purge covered only what it named.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PurgeScope {
    AsAsked,
    /// The purge had to be widened to a whole site, or to every site.
    Widened,
}

/// The error of a purge that could not be written to disk.
#[derive(Debug, thiserror::Error)]
#[error("the purge is in effect, but a restart could undo it, because it could not be written to disk: {0}")]
pub struct NotDurable(String);

impl Cache {
    /// Opens the cache in this directory. If the directory cannot be used, that is logged and the cache runs
    /// in memory only.
    pub fn open(folder: &Path, limits: Limits, clock: Clock, log: Log) -> Arc<Self> {
        let (disk, ledger, leftover) = if limits.disk == 0 {
            // A cache left on disk would miss this run's purges, and a later run with `disk` set would serve
            // it.
            (None, Ledger::new(limits.ledger, 0, 0, Vec::new()), Disk::erase(folder).err())
        } else {
            let (disk, ledger) = Disk::open(folder, limits, log.clone());
            (Some(disk), ledger, None)
        };
        let (memory, hit_for_miss) = (MemoryStore::new(limits.entries), HitForMiss::new());
        let (trust, flights, legacy_sites, widened) = Default::default();
        let latest = LatestTime::new(disk.as_ref().map(Disk::last_time).unwrap_or_default());
        let cookies = OriginCookies::new(log.clone());
        let cache = Self {
            clock,
            latest,
            log,
            memory,
            disk,
            ledger,
            trust,
            flights,
            hit_for_miss,
            cookies,
            logged_in: LoggedIn::new(limits.sessions),
            settings_purges: AtomicU64::new(0),
            legacy_sites,
            widened,
            leftover,
        };
        cache.watch_clock();
        Arc::new(cache)
    }

    /// A number that grows with every purge.
    pub fn purge_sequence(&self) -> u64 {
        self.ledger.sequence()
    }

    /// A number that grows with every purge but those that are [only for content](PurgeCause::is_only_content).
    pub fn settings_purges(&self) -> u64 {
        self.settings_purges.load(Ordering::SeqCst)
    }

    /// The names of the cookies that origins have set.
    pub fn cookies(&self) -> &OriginCookies {
        &self.cookies
    }

    /// Applies purges. They take effect at once, and the future ends when a crash can no longer undo them.
    pub fn purge(
        self: &Arc<Self>,
        purges: Vec<Purge>,
        cause: PurgeCause,
    ) -> impl Future<Output = Result<PurgeScope, NotDurable>> + use<> {
        for purge in &purges {
            self.cookies.learn_from(purge);
            self.note_logout_in(purge);
        }
        let (cache, (sequence, reach)) = (self.clone(), self.add_purges(purges, cause));
        async move {
            if cache.disk.is_none() {
                return cache.leftover.as_ref().map_or(Ok(reach), |error| Err(NotDurable(error.to_string())));
            }
            let record = move || {
                cache.disk.as_ref().map_or(Ok(()), |disk| disk.record_purges(&cache.ledger, sequence))
            };
            match tokio::time::timeout(PURGE_TIMEOUT, ThreadPool::Writing.run(record)).await {
                Ok(outcome) => outcome.map(|()| reach).map_err(|error| NotDurable(error.to_string())),
                Err(_) => Err(NotDurable("the disk does not answer".into())),
            }
        }
    }

    /// Puts purges into effect, and returns the sequence number of the last. The writer thread saves them
    /// later.
    pub(crate) fn add_purges(&self, purges: Vec<Purge>, cause: PurgeCause) -> (u64, PurgeScope) {
        self.settings_purges.fetch_add((!cause.is_only_content).into(), Ordering::SeqCst);
        let Added { sequence, widened } = self.ledger.add(purges, self.clock.now(), cause);
        for purge in &widened {
            let host = purge.host.as_deref().unwrap_or("every site");
            self.note_widened(host, "too many purges were waiting to be swept");
        }
        (sequence, if widened.is_empty() { PurgeScope::AsAsked } else { PurgeScope::Widened })
    }

    /// Tells the log and `doctor` that a purge has covered more than it named.
    pub fn note_widened(&self, sites: &str, cause: &str) {
        self.log.warn(format_args!("a purge was widened to {sites}, because {cause}"));
        let mut widened = self.widened.lock();
        *widened = (widened.0 + 1, Some(self.clock.now()));
    }

    /// Forgets a URL that has been written to (RFC 9111 §4.4). Unlike a purge, it does not wait for the disk.
    /// `cause` is called only if a shared page was in memory, since most writes go to URLs that are never stored.
    pub fn invalidate(&self, key: &Key, cause: impl FnOnce() -> PurgeCause) {
        self.logged_in.writes.advance(key.hash());
        let mut flights = self.flights.lock();
        flights.invalidate(key);
        let variants = self.memory.peek(key.hash());
        self.set(key.hash(), None);
        drop(flights);
        let entries = variants.as_ref().map_or(&[][..], Variants::entries);
        if let Some(entry) =
            entries.iter().find(|entry| !entry.is_personal() && self.ledger.is_unpurged(entry))
        {
            let now = self.clock.now();
            self.ledger.history.add_write(entry, now, cause());
            entries.iter().for_each(|entry| self.ledger.refills.offer_removed(entry, now));
        }
    }

    /// Releases the disk, which another server is about to open, and empties memory. The
    /// [`crate::CacheThreads`] must have been dropped. Fetches under way still reach the requests that wait
    /// for them.
    pub fn close(&self) {
        self.disk.iter().for_each(Disk::close);
        self.cookies.close();
        self.memory.clear();
        self.clear_sessions();
    }

    /// The HTML pages, among the first `among` URLs in memory, that were fetched anonymously and used more
    /// than once.
    pub fn popular_pages(&self, among: usize) -> Vec<Arc<Entry>> {
        let is_page = |entry: &Arc<Entry>| {
            let is_html = entry
                .field(name::CONTENT_TYPE)
                .is_some_and(|media_type| media_type.starts_with(b"text/html"));
            is_html
                && entry.status() == Status::OK
                && entry.is(Mark::Popular)
                && entry.was_fetched_anonymously()
        };
        self.memory
            .iter()
            .take(among)
            .filter_map(|(_, variants)| variants.entries().iter().find(|entry| is_page(entry)).cloned())
            .collect()
    }

    /// The cache's current figures.
    pub fn usage(&self) -> CacheUsage {
        let (entries, bytes, max_bytes) = self.memory.usage();
        let (disk_entries, disk_bytes, max_disk_bytes) =
            self.disk.as_ref().map(Disk::usage).unwrap_or_default();
        let (disk_fault, purges_pending) =
            (self.disk.as_ref().and_then(Disk::fault), self.ledger.len() as u64);
        let (fetching, waiting) = self
            .flights
            .lock()
            .all()
            .fold((0, 0), |(count, waiters), flight| (count + 1, waiters + u64::from(flight.waiters())));
        let (purges_widened, last_widened) = *self.widened.lock();
        let (sessions, session_bytes) = self.session_usage();
        CacheUsage {
            entries,
            bytes,
            max_bytes,
            disk_entries,
            disk_bytes,
            max_disk_bytes,
            disk_fault,
            purges_pending,
            purges_widened,
            last_widened,
            sessions,
            session_bytes,
            fetching,
            waiting,
        }
    }

    /// Removes one variant from memory and disk.
    pub fn discard(&self, entry: &Entry) {
        let _flights = self.flights.lock();
        self.rewrite(entry.key().hash(), None, |other| !other.is_same_variant(entry));
    }

    pub(crate) fn discard_damaged(&self, entry: &Entry, error: &io::Error) {
        let key = entry.key();
        self.log.warn(format_args!("dropped the cached copy of {key}: {error}"));
        // A 304 may have just shared the same file through a flight.
        let mut flights = self.flights.lock();
        flights.forget_sharing(entry);
        self.rewrite(key.hash(), None, |other| !other.is_same_variant(entry));
    }

    /// Replaces a URL's variants with `newest` and the old ones for which `stays` is true. The caller holds
    /// the lock on `flights`.
    pub(crate) fn rewrite(&self, hash: u64, newest: Option<&Arc<Entry>>, stays: impl Fn(&Entry) -> bool) {
        let old = self.memory.peek(hash);
        let same_url = |entry: &Entry| newest.is_none_or(|newest| newest.key().0 == entry.key().0);
        let stored = old.iter().flat_map(Variants::entries);
        let kept = stored.filter(|entry| same_url(entry) && stays(entry) && self.ledger.is_unpurged(entry));
        let mut weight = 0;
        let fits = |entry: &&Arc<Entry>| {
            weight += entry.footprint();
            weight <= self.memory.max_weight()
        };
        let entries = newest.into_iter().chain(kept).take(MAX_VARIANTS).take_while(fits);
        self.set(hash, Variants::new(entries.cloned().collect()));
    }

    /// Reads a URL's variants from disk, without those that are damaged or purged. This call blocks.
    pub(crate) fn load(&self, key: &Key) -> Option<Variants> {
        let entries = loop {
            let floor = self.ledger.floor();
            let mut entries = self.disk.as_ref()?.read(key, &self.ledger);
            entries.retain(|entry| self.ledger.is_unpurged(entry));
            // If the sweeper retired purges during the read, the entries would wrongly count as purged. Then
            // read them again.
            if self.ledger.floor() == floor {
                break entries;
            }
        };
        for entry in &entries {
            entry.mark(Mark::Recent);
        }
        Variants::new(entries)
    }

    pub(crate) fn files(&self) -> Option<Arc<BodyFiles>> {
        self.disk.as_ref().filter(|disk| !disk.is_closed()).map(|disk| disk.files().clone())
    }

    /// The longest body that is kept in memory when it cannot be a file.
    pub(crate) fn max_in_memory(&self) -> usize {
        self.memory.max_weight() / 2
    }

    pub(crate) fn max_length(&self) -> u64 {
        self.disk.as_ref().map_or(0, |disk| disk.files().max_length()).max(self.max_in_memory() as u64)
    }

    fn set(&self, hash: u64, variants: Option<Variants>) {
        // A per-visitor copy has a session cookie in its key, and strangers may not see a class's, so neither goes to disk.
        let is_personal = variants.as_ref().is_some_and(|variants| variants.entries()[0].is_personal());
        if !is_personal && let Some(disk) = &self.disk {
            disk.queue(hash, variants.clone());
        }
        self.memory.set(hash, variants);
    }
}
