//! Decides what to do for a request: use a stored response, wait for another request's fetch, or fetch.
//!
//! [`Cache::hit`] is the fast path, for a fresh response in memory. [`Cache::lookup`] handles every case.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use forecourt_wire::{ResponseHead, Timestamp};
use rustix::io::Errno;

use crate::clock_steps::is_in_future;
use crate::entry::Mark;
use crate::flight::{Flight, FlightOutcome, Flights};
use crate::policy::{self, FetchTimes, Query, Shareable, Vary, Visitor};
use crate::{Cache, Content, Entry, FetchPermit, Reason};

/// After a refresh has failed or has been postponed, the next is not tried for one to two seconds.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What a request is to do.
pub enum Lookup {
    /// Serve this response.
    Fresh(Arc<Entry>),
    /// Serve this stale response now. With `refresh`, also look it up again in the background, in
    /// [`LookupMode::Refresh`].
    Stale { entry: Arc<Entry>, reason: Reason, refresh: bool },
    /// Another request is fetching the response. Call [`Cache::wait`].
    Wait { flight: Arc<Flight>, miss: Miss },
    /// Ask the origin, and tell the permit what came.
    Fetch { permit: FetchPermit, miss: Miss },
}

/// Why the cache could not answer at once.
pub struct Miss {
    pub reason: Reason,
    /// A stored copy to revalidate, and to serve if the origin fails.
    pub stale: Option<Arc<Entry>>,
}

/// Which outcomes of a lookup a request accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LookupMode {
    /// Any outcome.
    Normal,
    /// The request has already waited in vain, and will not wait for another's fetch again.
    NoWait,
    /// The request is a background refresh, so a stale copy is of no use to it.
    Refresh,
}

/// The result of waiting for another request's fetch.
pub enum WaitOutcome {
    Shared(Arc<Entry>),
    /// The response could not be shared, so this request must fetch its own.
    Unshared,
    Failed(Reason),
    /// The response does not suit this request, or never came. Look the URL up again.
    Retry,
}

impl Lookup {
    /// The stored copy whose body may be sent.
    fn entry(&self) -> Option<&Arc<Entry>> {
        match self {
            Self::Fresh(entry) | Self::Stale { entry, .. } => Some(entry),
            Self::Wait { miss, .. } | Self::Fetch { miss, .. } => miss.stale.as_ref(),
        }
    }
}

impl Cache {
    /// Returns a fresh response from memory, if there is one. This takes no exclusive lock and allocates
    /// nothing.
    #[inline]
    pub fn hit(&self, query: &Query, now: Timestamp) -> Option<Arc<Entry>> {
        let is_usable = |entry: &Entry| !self.may_be_purged(entry, now) && self.may_use(entry, query);
        let entry = self.memory.get(query.key.hash())?.into_first(is_usable)?;
        let lifetime = entry.lifetime();
        if !lifetime.is_fresh(now) || query.rejects(&lifetime, now) || is_in_future(self.latest.get(), now) {
            return None;
        }
        entry.note_use();
        Some(entry)
    }

    /// Decides what a request is to do, loading the URL from disk if it is not in memory.
    pub async fn lookup(self: &Arc<Self>, query: &Query<'_>, role: LookupMode) -> Lookup {
        self.watch_clock();
        let (mut disk_error, mut may_load) = (None, true);
        loop {
            let hit = disk_error.is_none().then(|| self.hit(query, self.clock.now())).flatten();
            let lookup = hit.map_or_else(|| self.decide(query, role, disk_error), Lookup::Fresh);
            if let Some(entry) = lookup.entry() {
                match entry.content().prepare().await {
                    Err(error) if error.kind() == ErrorKind::TimedOut => {
                        disk_error = Some(Reason::DiskStalled)
                    }
                    Err(error) if is_damage(&error) => {
                        self.discard_damaged(entry, &error);
                        disk_error = Some(Reason::Damaged);
                    }
                    _ => return lookup,
                }
            } else if let Lookup::Fetch { permit, miss } = &lookup
                && miss.reason == Reason::NotCached
                && !permit.is_hit_for_miss()
                && query.visitor != Visitor::InSession
                && std::mem::take(&mut may_load)
            {
                match permit.load_from_disk().await {
                    Ok(true) => {}
                    Ok(false) => return lookup,
                    Err(_) => disk_error = Some(Reason::DiskStalled),
                }
            } else {
                return lookup;
            }
        }
    }

    /// Runs [`policy::admit`], and also checks that the body is not too long to store.
    pub fn check_storable<'a>(
        &self,
        query: &'a Query<'a>,
        head: &ResponseHead,
        length: Option<u64>,
        asked: Timestamp,
    ) -> Result<Shareable<'a>, Reason> {
        let proof = policy::admit(query, head, FetchTimes { asked, now: self.clock.now() })?;
        if length.is_some_and(|length| length > self.max_length()) {
            Err(Reason::TooLarge)
        } else {
            Ok(proof)
        }
    }

    /// Remembers for two minutes that the response to this query was of no use to a logged-in visitor, who then had to
    /// ask the origin a second time.
    pub fn note_useless(&self, query: &Query) {
        self.hit_for_miss.insert(useless_hash(query), self.clock.now());
    }

    /// Whether [`Self::note_useless`] has lately been called for this query.
    pub fn was_useless(&self, query: &Query) -> bool {
        self.hit_for_miss.contains(useless_hash(query), self.clock.now())
    }

    /// Waits for the head of another request's fetch.
    pub async fn wait(&self, flight: &Flight, query: &Query<'_>) -> WaitOutcome {
        match flight.outcome().await {
            // This request may have arrived after a purge that the fetch began before. That can be tested
            // only now that the tags are known.
            FlightOutcome::Shared(entry)
                if self.may_use(entry, query)
                    && entry.is_still_for(query, self.clock.now())
                    && entry.lifetime().is_in_grace(self.clock.now())
                    && !entry.is(Mark::SoftPurged) =>
            {
                WaitOutcome::Shared(entry.clone())
            }
            FlightOutcome::Shared(_) | FlightOutcome::Abandoned => WaitOutcome::Retry,
            FlightOutcome::Unshared => WaitOutcome::Unshared,
            FlightOutcome::Failed(reason) => WaitOutcome::Failed(*reason),
        }
    }

    /// Whether a stale copy may stand in for an origin that has failed.
    pub fn covers_outage(&self, entry: &Entry) -> bool {
        let now = self.clock.now();
        !self.is_too_doubtful(entry, now)
            && self.ledger.is_unpurged(entry)
            && entry.lifetime().covers_outage(now)
            && !entry.status().is_outage()
    }

    #[inline]
    pub(crate) fn may_use(&self, entry: &Entry, query: &Query) -> bool {
        self.follows_policy(entry, query)
            && entry.is_for(query)
            && entry.matches(query)
            && self.ledger.is_unpurged(entry)
    }

    /// Decides from what is in memory and in flight, without touching the disk. `disk_error` is what has just
    /// gone wrong with a stored copy's file.
    fn decide(self: &Arc<Self>, query: &Query, role: LookupMode, disk_error: Option<Reason>) -> Lookup {
        let now = self.clock.now();
        // With this lock held, a response is either stored or in flight, never between the two.
        let mut flights = self.flights.lock();
        let variants = self.memory.peek(query.key.hash());
        let stored = variants.as_ref().map_or(&[][..], |variants| variants.entries());
        let arriving = flights.of(&query.key).filter_map(|flight| flight.shared());
        let known: smallvec::SmallVec<[Arc<Entry>; 2]> = arriving.chain(stored).cloned().collect();
        let found = known.iter().find_map(|entry| {
            let is_doubted = self.may_be_purged(entry, now);
            let is_stuck = disk_error == Some(Reason::DiskStalled) && entry.content().file().is_some();
            (!is_stuck && self.may_use(entry, query) && entry.is_still_for(query, now))
                .then_some((entry, is_doubted))
        });
        let is_doubted = found.is_some_and(|(_, is_doubted)| is_doubted);
        let entry = found.map(|(entry, _)| entry).filter(|entry| !is_doubted || self.covers_outage(entry));
        let selector = known.first().map_or(Vary(b""), |entry| entry.vary()).selector(query);
        let underway = joinable(&flights, query, &selector);
        if let Some(lookup) = entry
            .and_then(|entry| serve_without_waiting(entry, query, role, underway.is_some(), is_doubted, now))
        {
            return lookup;
        }
        let reason = match (disk_error, is_doubted) {
            (Some(disk_error), _) => disk_error,
            (_, true) => Reason::CutOff,
            _ => self.why_not(entry, &known, query, now),
        };
        // Only a whole body can be confirmed by a 304.
        let stale = entry.filter(|entry| !matches!(entry.content(), Content::Filling(_))).cloned();
        let miss = Miss { reason, stale };
        let hint = hit_for_miss_hash(query, &selector);
        let is_hit_for_miss = self.hit_for_miss.contains(hint, now);
        let is_joinable = !is_hit_for_miss && !query.forbids_storing();
        let may_wait = is_joinable && role != LookupMode::NoWait && reason != Reason::Requested;
        if let Some(flight) = underway.filter(|_| may_wait) {
            return Lookup::Wait { flight, miss };
        }
        let flight = Arc::new(Flight::new(query, &selector, self.ledger.sequence(), is_joinable));
        flights.add(flight.clone());
        let permit = FetchPermit::new(self.clone(), flight, miss.stale.clone(), hint, is_hit_for_miss, now);
        Lookup::Fetch { permit, miss }
    }

    /// The reason for a miss. `usable` is the stored copy that the request could revalidate, if any.
    pub(crate) fn why_not(
        &self,
        usable: Option<&Arc<Entry>>,
        known: &[Arc<Entry>],
        query: &Query,
        now: Timestamp,
    ) -> Reason {
        match usable.or_else(|| known.iter().find(|entry| entry.matches(query))) {
            None if known.is_empty() => Reason::NotCached,
            None => Reason::OtherVariant,
            Some(entry) if !self.follows_policy(entry, query) => Reason::RuleChanged,
            Some(entry) if !entry.is_still_for(query, now) => Reason::Personal,
            Some(_) if usable.is_none() => Reason::Purged,
            Some(entry) if query.rejects(&entry.lifetime(), now) => Reason::Requested,
            Some(entry) if entry.is(Mark::SoftPurged) => Reason::SoftPurged,
            Some(_) => Reason::Expired,
        }
    }
}

fn joinable(flights: &Flights, query: &Query, selector: &[u8]) -> Option<Arc<Flight>> {
    let suits = |flight: &&Arc<Flight>| {
        !flight.is_settled() && flight.visitor == query.visitor && *flight.selector == *selector
    };
    flights.of(&query.key).find(suits).cloned()
}

/// The key in the hit-for-miss table. It includes the kind of visitor, because a page that is uncacheable
/// with cookies may well be cacheable without.
fn hit_for_miss_hash(query: &Query, selector: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(selector, query.key.hash().wrapping_add(query.visitor as u64))
}

/// No selector is this text, so the key is not that of any variant.
fn useless_hash(query: &Query) -> u64 {
    hit_for_miss_hash(query, b"useless")
}

/// Whether an error means that the file is bad. Running out of descriptors or memory does not.
fn is_damage(error: &std::io::Error) -> bool {
    let is_ours = matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE));
    !is_ours && error.kind() != ErrorKind::OutOfMemory
}

/// The outcome if this entry, fresh or stale, can be served without waiting for the origin.
fn serve_without_waiting(
    entry: &Arc<Entry>,
    query: &Query,
    role: LookupMode,
    is_underway: bool,
    is_doubted: bool,
    now: Timestamp,
) -> Option<Lookup> {
    let lifetime = entry.lifetime();
    if query.rejects(&lifetime, now) {
        return None;
    }
    if lifetime.is_fresh(now) && !is_doubted {
        entry.note_use();
        return Some(Lookup::Fresh(entry.clone()));
    }
    let must_pause = entry.failed_at().is_some_and(|at| now < at + RETRY_PAUSE && !is_in_future(at, now));
    let reason = if role == LookupMode::Refresh {
        return None;
    } else if lifetime.is_in_grace(now) && !is_doubted {
        Reason::Grace
    } else if query.accepts_stale(&lifetime, now) && !is_doubted {
        Reason::StaleAccepted
    } else if lifetime.covers_outage(now)
        && entry.has_failed()
        && (must_pause || is_underway || entry.is(Mark::FailedSlowly))
    {
        // An origin that fails quickly is retried by a visitor's request, so that visitor sees it recover.
        // One that hangs is retried in the background.
        Reason::Outage
    } else {
        return None;
    };
    entry.note_use();
    let is_arriving = matches!(entry.content(), Content::Filling(_));
    Some(Lookup::Stale { entry: entry.clone(), reason, refresh: !is_underway && !must_pause && !is_arriving })
}
