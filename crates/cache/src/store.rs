//! The cache as a whole, and the changes that keep its memory and its disk in step.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use forecourt_runtime::{Lane, Log};
use forecourt_wire::{Clock, Status, Timestamp, name};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock_steps::LatestTime;
use crate::disk::{Disk, Files};
use crate::entry::Mark;
use crate::flight::Flights;
use crate::ledger::{Added, Ledger};
use crate::memory::{MAX_VARIANTS, Memory, Variants};
use crate::trust::Trust;
use crate::uncacheable::Uncacheable;
use crate::{Entry, Key, OriginCookies, Purge};

/// After waiting this long for the disk, a purge is answered as not durable.
const PURGE_PATIENCE: Duration = Duration::from_secs(10);

pub struct Cache {
    pub(crate) clock: Clock,
    pub(crate) latest: LatestTime,
    pub(crate) log: Log,
    pub(crate) memory: Memory,
    pub(crate) disk: Option<Disk>,
    pub(crate) ledger: Ledger,
    pub(crate) trust: Trust,
    /// Its lock is also held for every change to `memory`, and for queueing that change for the disk.
    pub(crate) flights: Mutex<Flights>,
    pub(crate) uncacheable: Uncacheable,
    /// Popular entries that a soft purge has made stale.
    pub(crate) to_refresh: Mutex<VecDeque<Weak<Entry>>>,
    pub(crate) cookies: OriginCookies,
    /// The digests of the sites for which the stamps of version 0.1 count.
    pub(crate) legacy_sites: OnceLock<foldhash::HashSet<u64>>,
    /// How many purges were widened, and when the last was.
    widened: Mutex<(u64, Option<Timestamp>)>,
    /// Set if a cache from an earlier run lies on disk and could not be removed.
    leftover: Option<io::Error>,
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub entries: u64,
    pub ledger: usize,
    /// For entries that wait to be written to disk.
    pub write_queue: usize,
    /// Zero keeps nothing on disk.
    pub disk: u64,
}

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
    /// Purges that took a whole site with them, because there was no room to note them.
    #[serde(default)]
    pub purges_widened: u64,
    /// In milliseconds since 1970.
    #[serde(default)]
    pub last_widened: Option<Timestamp>,
    /// Fetches under way that may store something.
    pub fetching: u64,
    /// Requests that wait for one of those.
    pub waiting: u64,
}

/// What a purge has covered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PurgeScope {
    AsAsked,
    /// A whole site, or every site.
    Widened,
}

#[derive(Debug, thiserror::Error)]
#[error("the purge is in effect, but a restart could undo it, because it could not be written to disk: {0}")]
pub struct NotDurable(String);

impl Cache {
    /// A folder that cannot be used costs the disk tier and a line in the log, nothing more.
    pub fn open(folder: &Path, limits: Limits, clock: Clock, log: Log) -> Arc<Self> {
        let (disk, ledger, leftover) = if limits.disk == 0 {
            // It would miss this run's purges, and a later run with `disk` set again would serve it.
            (None, Ledger::new(limits.ledger, 0, 0, Vec::new()), Disk::erase(folder).err())
        } else {
            let (disk, ledger) = Disk::open(folder, limits, log.clone());
            (Some(disk), ledger, None)
        };
        let (memory, uncacheable) = (Memory::new(limits.entries), Uncacheable::new());
        let (trust, flights, to_refresh, legacy_sites, widened) = Default::default();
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
            uncacheable,
            to_refresh,
            cookies,
            legacy_sites,
            widened,
            leftover,
        };
        cache.watch_clock();
        Arc::new(cache)
    }

    /// It grows with every purge.
    pub fn purge_sequence(&self) -> u64 {
        self.ledger.sequence()
    }

    pub fn cookies(&self) -> &OriginCookies {
        &self.cookies
    }

    /// The purges take effect at once. The future ends when a crash can no longer undo them.
    pub fn purge(
        self: &Arc<Self>,
        purges: Vec<Purge>,
    ) -> impl Future<Output = Result<PurgeScope, NotDurable>> + use<> {
        purges.iter().for_each(|purge| self.cookies.take_notice(purge));
        let (cache, (sequence, reach)) = (self.clone(), self.add_purges(purges));
        async move {
            if cache.disk.is_none() {
                return cache.leftover.as_ref().map_or(Ok(reach), |error| Err(NotDurable(error.to_string())));
            }
            let record = move || {
                cache.disk.as_ref().map_or(Ok(()), |disk| disk.record_purges(&cache.ledger, sequence))
            };
            match tokio::time::timeout(PURGE_PATIENCE, Lane::Writing.run(record)).await {
                Ok(outcome) => outcome.map(|()| reach).map_err(|error| NotDurable(error.to_string())),
                Err(_) => Err(NotDurable("the disk does not answer".into())),
            }
        }
    }

    /// Puts purges into effect, and gives the number of the last. The writer takes them to the disk.
    pub(crate) fn add_purges(&self, purges: Vec<Purge>) -> (u64, PurgeScope) {
        let Added { sequence, widened } = self.ledger.add(purges, self.clock.now());
        for purge in &widened {
            self.note_widened(
                purge.host.as_deref().unwrap_or("every site"),
                "too many purges were waiting to be swept",
            );
        }
        (sequence, if widened.is_empty() { PurgeScope::AsAsked } else { PurgeScope::Widened })
    }

    /// Tells the log and `doctor` that a purge has covered more than it named.
    pub fn note_widened(&self, place: &str, cause: &str) {
        self.log.warn(format_args!("a purge was widened to {place}, because {cause}"));
        let mut widened = self.widened.lock();
        *widened = (widened.0 + 1, Some(self.clock.now()));
    }

    /// Forgets a URL that has been written to (RFC 9111 §4.4). Unlike a purge, it does not wait for the disk.
    pub fn invalidate(&self, key: &Key) {
        let mut flights = self.flights.lock();
        flights.spoil(key);
        self.set(key.hash(), None);
    }

    /// Lets go of the disk, which another server is about to open, and of all that is in memory. The [`crate::CacheThreads`]
    /// has been dropped. Fetches under way still reach those who wait for them.
    pub fn close(&self) {
        self.disk.iter().for_each(Disk::close);
        self.cookies.close();
        self.memory.clear();
    }

    /// Pages that many have asked for and that are the same for all, among the first so many entries.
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

    /// The next popular entry that a soft purge has made stale.
    pub fn next_to_refresh(&self) -> Option<Arc<Entry>> {
        let mut queue = self.to_refresh.lock();
        std::iter::from_fn(|| queue.pop_front()).find_map(|entry| entry.upgrade())
    }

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
            fetching,
            waiting,
        }
    }

    /// Removes one variant.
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

    /// Replaces a URL's variants by `newest` and those that stay. The caller holds the lock on `flights`.
    pub(crate) fn rewrite(&self, hash: u64, newest: Option<&Arc<Entry>>, stays: impl Fn(&Entry) -> bool) {
        let old = self.memory.peek(hash);
        let same_url = |entry: &Entry| newest.is_none_or(|newest| newest.key().0 == entry.key().0);
        let kept = old
            .iter()
            .flat_map(Variants::entries)
            .filter(|entry| same_url(entry) && stays(entry) && self.ledger.spares(entry));
        let mut weight = 0;
        let fits = |entry: &&Arc<Entry>| {
            weight += entry.footprint();
            weight <= self.memory.max_weight()
        };
        self.set(
            hash,
            Variants::new(
                newest.into_iter().chain(kept).take(MAX_VARIANTS).take_while(fits).cloned().collect(),
            ),
        );
    }

    /// A URL's variants from disk, if any are there, whole and not purged. It blocks.
    pub(crate) fn load(&self, key: &Key) -> Option<Variants> {
        let entries = loop {
            let floor = self.ledger.floor();
            let mut entries = self.disk.as_ref()?.read(key, &self.ledger);
            entries.retain(|entry| self.ledger.spares(entry));
            // What was read while the sweeper retired purges counts as purged, though the row may have outlived them.
            if self.ledger.floor() == floor {
                break entries;
            }
        };
        for entry in &entries {
            entry.mark(Mark::Recent);
        }
        Variants::new(entries)
    }

    pub(crate) fn files(&self) -> Option<Arc<Files>> {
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
        // A visitor's own copy has their session in its key.
        let is_personal = variants.as_ref().is_some_and(|variants| variants.entries()[0].is_personal());
        if let Some(disk) = self.disk.as_ref().filter(|_| !is_personal) {
            disk.queue(hash, variants.clone());
        }
        self.memory.set(hash, variants);
    }
}
