//! Finding what to do for a request: use a stored response, wait for a fetch, or fetch.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use forecourt_wire::{ResponseHead, Timestamp};
use rustix::io::Errno;

use crate::clock_steps::is_in_future;
use crate::entry::Mark;
use crate::flight::{Flight, FlightOutcome, Flights};
use crate::policy::{self, FetchTimes, Query, Shareable, Vary};
use crate::{Cache, Content, Entry, FetchPermit, Reason};

/// After a failed refresh, the next is not tried for one to two seconds.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub enum Lookup {
    Fresh(Arc<Entry>),
    /// Serve it now. With `refresh`, also look it up again in the background, as [`LookupMode::Refresh`].
    Stale {
        entry: Arc<Entry>,
        reason: Reason,
        refresh: bool,
    },
    /// Another request is fetching it.
    Wait {
        flight: Arc<Flight>,
        miss: Miss,
    },
    Fetch {
        permit: FetchPermit,
        miss: Miss,
    },
}

pub struct Miss {
    pub reason: Reason,
    /// A copy to revalidate, and to fall back on.
    pub stale: Option<Arc<Entry>>,
}

/// What a request is prepared to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LookupMode {
    Normal,
    /// It has waited in vain, and fetches for itself.
    NoWait,
    /// It has no use for a stale copy.
    Refresh,
}

pub enum WaitOutcome {
    Shared(Arc<Entry>),
    /// The response was for its own visitor only.
    Unshared,
    Failed(Reason),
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
    /// A fresh, whole response from memory. It takes no exclusive lock and allocates nothing.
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

    pub async fn lookup(self: &Arc<Self>, query: &Query<'_>, role: LookupMode) -> Lookup {
        self.watch_clock();
        let (mut trouble, mut may_load) = (None, true);
        loop {
            let hit = trouble.is_none().then(|| self.hit(query, self.clock.now())).flatten();
            let lookup = hit.map_or_else(|| self.decide(query, role, trouble), Lookup::Fresh);
            if let Some(entry) = lookup.entry() {
                match entry.content().prepare().await {
                    Err(error) if error.kind() == ErrorKind::TimedOut => trouble = Some(Reason::DiskStalled),
                    Err(error) if is_damage(&error) => {
                        self.discard_damaged(entry, &error);
                        trouble = Some(Reason::Damaged);
                    }
                    _ => return lookup,
                }
            } else if let Lookup::Fetch { permit, miss } = &lookup
                && miss.reason == Reason::NotCached
                && !permit.is_hit_for_miss()
                && std::mem::take(&mut may_load)
            {
                match permit.load_from_disk().await {
                    Ok(true) => {}
                    Ok(false) => return lookup,
                    Err(_) => trouble = Some(Reason::DiskStalled),
                }
            } else {
                return lookup;
            }
        }
    }

    /// [`policy::admit`], and whether the response has room.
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

    /// Waits for the head of another request's fetch.
    pub async fn wait(&self, flight: &Flight, query: &Query<'_>) -> WaitOutcome {
        match flight.outcome().await {
            // Only now are the tags known. This request may have come after a purge that the fetch began before.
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
    }

    #[inline]
    pub(crate) fn may_use(&self, entry: &Entry, query: &Query) -> bool {
        self.follows_policy(entry, query)
            && entry.is_for(query)
            && entry.matches(query)
            && self.ledger.is_unpurged(entry)
    }

    /// `trouble` is what went wrong with a stored copy's file. It touches no disk.
    fn decide(self: &Arc<Self>, query: &Query, role: LookupMode, trouble: Option<Reason>) -> Lookup {
        let now = self.clock.now();
        // With this lock held, a response is either stored or in flight, never between the two.
        let mut flights = self.flights.lock();
        let variants = self.memory.peek(query.key.hash());
        let stored = variants.as_ref().map_or(&[][..], |variants| variants.entries());
        let arriving = flights.of(&query.key).filter_map(|flight| flight.shared());
        let known: smallvec::SmallVec<[Arc<Entry>; 2]> = arriving.chain(stored).cloned().collect();
        let found = known.iter().find_map(|entry| {
            let is_doubted = self.may_be_purged(entry, now);
            let is_stuck = trouble == Some(Reason::DiskStalled) && entry.content().file().is_some();
            (!is_stuck && self.may_use(entry, query) && entry.is_still_for(query, now))
                .then_some((entry, is_doubted))
        });
        let is_doubted = found.is_some_and(|(_, is_doubted)| is_doubted);
        let entry = found.map(|(entry, _)| entry).filter(|entry| !is_doubted || self.covers_outage(entry));
        let selector = known.first().map_or(Vary(b""), |entry| entry.vary()).selector(query);
        let underway = joinable(&flights, query, &selector);
        if let Some(lookup) =
            entry.and_then(|entry| use_as_it_is(entry, query, role, underway.is_some(), is_doubted, now))
        {
            return lookup;
        }
        let reason = match (trouble, is_doubted) {
            (Some(trouble), _) => trouble,
            (_, true) => Reason::CutOff,
            _ => self.why_not(entry, &known, query, now),
        };
        // Only a whole body can be confirmed by a 304.
        let stale = entry.filter(|entry| !matches!(entry.content(), Content::Filling(_))).cloned();
        let miss = Miss { reason, stale };
        let hint = hint_hash(query, &selector);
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

/// What is uncacheable for visitors with cookies may well be cacheable for those without.
fn hint_hash(query: &Query, selector: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(selector, query.key.hash().wrapping_add(query.visitor as u64))
}

/// Running out of descriptors says nothing about the file.
fn is_damage(error: &std::io::Error) -> bool {
    let is_ours = matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE));
    !is_ours && error.kind() != ErrorKind::OutOfMemory
}

/// The answer, if the origin need not be waited for.
fn use_as_it_is(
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
    let has_failed = entry.failed_at().is_some();
    let must_pause = entry.failed_at().is_some_and(|at| now < at + RETRY_PAUSE && !is_in_future(at, now));
    let reason = if role == LookupMode::Refresh {
        return None;
    } else if lifetime.is_in_grace(now) && !is_doubted {
        Reason::Grace
    } else if query.accepts_stale(&lifetime, now) && !is_doubted {
        Reason::StaleAccepted
    } else if lifetime.covers_outage(now)
        && (must_pause || has_failed && is_underway || entry.is(Mark::FailedSlowly))
    {
        // An origin that fails fast is tried by a visitor, who then sees it recover. One that hangs is tried behind
        // the visitors' backs.
        Reason::Outage
    } else {
        return None;
    };
    entry.note_use();
    let is_arriving = matches!(entry.content(), Content::Filling(_));
    Some(Lookup::Stale { entry: entry.clone(), reason, refresh: !is_underway && !must_pause && !is_arriving })
}
