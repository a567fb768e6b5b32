//! The permit that a request holds while it fetches for the cache. The fetch ends with one of `publish`,
//! `confirm`, `decline` and `fail`, each of which tells the waiting requests what happened.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use forecourt_runtime::{Body, Fault, Spooler, ThreadPool};
use forecourt_wire::{ResponseHead, Status, Timestamp};

use crate::content::MAX_IN_MEMORY;
use crate::disk::READ_TIMEOUT;
use crate::entry::Mark;
use crate::fill::{Fill, FillWriter};
use crate::flight::{Flight, FlightOutcome};
use crate::large::SpaceDecision;
use crate::memory::Variants;
use crate::policy::{self, Query, Shareable, Visitor};
use crate::{Cache, Content, Entry, Reason};

/// After a failure that took this long, visitors get the stale copy at once instead of waiting for another
/// failure.
const SLOW_FAILURE: Duration = Duration::from_secs(2);

/// The right to store the response to one fetch. However it is dropped, even by a panic or a cancellation,
/// the requests that wait for it are released.
#[must_use]
pub struct FetchPermit {
    pub(crate) cache: Arc<Cache>,
    pub(crate) flight: Arc<Flight>,
    pub(crate) stale: Option<Arc<Entry>>,
    /// Set once the body is known to be large.
    pub(crate) space: Option<SpaceDecision>,
    /// This request's key in the hit-for-miss table.
    hint: u64,
    is_hit_for_miss: bool,
    pub(crate) asked: Timestamp,
    /// How long the request has waited in its pool's queue, as far as that is known.
    queued: Duration,
    /// The uses of the purged copy that this fetch refills.
    earlier_uses: u16,
    spooler: Option<Arc<Spooler>>,
    reads_ahead: bool,
    wants_fallback: bool,
}

impl FetchPermit {
    pub(crate) fn new(
        cache: Arc<Cache>,
        flight: Arc<Flight>,
        stale: Option<Arc<Entry>>,
        hint: u64,
        is_hit_for_miss: bool,
        asked: Timestamp,
    ) -> Self {
        Self {
            cache,
            flight,
            stale,
            space: None,
            hint,
            is_hit_for_miss,
            asked,
            queued: Duration::ZERO,
            earlier_uses: 0,
            spooler: None,
            reads_ahead: false,
            wants_fallback: true,
        }
    }

    /// What [`Cache::purge_sequence`] was when the fetch began.
    pub fn purge_sequence(&self) -> u64 {
        self.flight.began
    }

    /// Whether the last response for this URL could not be shared, so that no request waits for this one.
    pub fn is_hit_for_miss(&self) -> bool {
        self.is_hit_for_miss
    }

    /// Whether other requests are waiting for this fetch.
    pub fn has_waiters(&self) -> bool {
        self.flight.waiters() > 0
    }

    /// The best rank that was given to [`Flight::lend_rank`], or the highest number if none was.
    pub fn waiter_rank(&self) -> u8 {
        self.flight.waiter_rank()
    }

    /// Whether there is a stale copy to serve if the fetch fails.
    pub fn has_fallback(&self) -> bool {
        self.wants_fallback && self.stale.as_ref().is_some_and(|stale| self.cache.covers_outage(stale))
    }

    /// Has the fetch wait for its turn at a busy pool, although there is a stale copy.
    pub fn forgo_fallback(&mut self) {
        self.wants_fallback = false;
    }

    /// Sets the spool for a body that turns out to have no space in the cache. Its slow readers then hold up
    /// no other reader, and with `reads_ahead` not the origin either.
    pub fn spool_with(&mut self, spooler: &Arc<Spooler>, reads_ahead: bool) {
        (self.spooler, self.reads_ahead) = (Some(spooler.clone()), reads_ahead);
    }

    /// Notes how long the request has waited in the queue, which does not make the origin slow.
    pub fn note_queued(&mut self, time: Duration) {
        self.queued = time;
    }

    /// Has the new entry inherit the uses of a copy that is no longer stored.
    pub fn inherit_uses(&mut self, uses: u16) {
        self.earlier_uses = uses;
    }

    /// Checks that the response may be stored, and is not too long.
    pub fn check_storable<'a>(
        &self,
        query: &'a Query<'a>,
        head: &ResponseHead,
        length: Option<u64>,
    ) -> Result<Shareable<'a>, Reason> {
        self.cache.check_storable(query, head, length, self.asked)
    }

    /// Shares a response with the waiting requests, and stores it once its body is complete.
    ///
    /// A task of its own reads the body, whether or not the clients stay. That task starts only when the
    /// caller next awaits, so the caller can always begin to read the entry's content.
    pub fn publish(mut self, proof: Shareable, body: Body) -> Arc<Entry> {
        let query = proof.query;
        let body = if proof.marked.is_some() { Body::empty() } else { body };
        let entry = |content| Entry::new(proof, content, self.flight.began);
        if let Some(bytes) = body.as_bytes().filter(|bytes| bytes.len() <= MAX_IN_MEMORY) {
            let entry = Arc::new(entry(Content::Memory(bytes[..].into())));
            self.store(&entry, &self.replaced_by_answer_to(query));
            self.share(&entry);
            return entry;
        }
        let fill = Arc::new(Fill::new(body.length()));
        let entry = Arc::new(entry(Content::Filling(fill.clone())));
        let files = if entry.is_for_sessions() { None } else { self.cache.files() };
        let reserved = self.take_reservation();
        let writer = FillWriter { fill, body, files, reserved, max_in_memory: self.cache.max_in_memory() };
        self.share(&entry);
        let replaced = self.replaced_by_answer_to(query);
        tokio::task::spawn_local(self.fill(writer, entry.clone(), replaced));
        entry
    }

    /// Stores a stale copy again after the origin has answered 304. The proof is for that copy's head,
    /// updated from the 304.
    pub fn confirm(self, proof: Shareable, stale: &Entry) -> Arc<Entry> {
        let query = proof.query;
        let entry = Entry::new(proof, stale.content().clone(), self.flight.began);
        let entry = Arc::new(entry.with_copies_of(stale));
        // A 304 shows nothing of what rendering the page does.
        if !stale.is(Mark::Auditable) {
            entry.unmark(Mark::Auditable);
        }
        // Test the old entry against the ledger, not the new one. The 304 may have changed the tags, and a
        // purge may have come between finding the copy and beginning the fetch.
        if self.cache.ledger.is_unpurged(stale) {
            self.store(&entry, &self.replaced_by_answer_to(query));
            self.share(&entry);
        }
        entry
    }

    /// Ends a fetch whose response cannot be shared. If the status describes the page itself, the stored copy
    /// is removed too.
    pub fn decline(self, query: &Query, status: Status) {
        let now = self.cache.clock.now();
        if policy::is_definite(status) && !query.forbids_storing() {
            self.cache.hit_for_miss.insert(self.hint, now);
            self.forget_large_body();
            // A private response to a logged-in visitor says nothing about the anonymous copy.
            let is_gone = matches!(status.0, 404 | 410);
            let is_about = |stale: &&Arc<Entry>| {
                is_gone || query.visitor == Visitor::Anonymous || !stale.was_fetched_anonymously()
            };
            if let Some(stale) = self.stale.as_ref().filter(is_about) {
                self.cache.discard(stale);
            }
        } else if let Some(stale) = self.stale.as_ref().filter(|stale| stale.lifetime().is_in_grace(now)) {
            stale.postpone_refresh(now);
        }
        self.flight.settle(FlightOutcome::Unshared);
    }

    /// Ends a fetch whose response cannot be used even by the request that made it, so that the next requests for this
    /// copy leave the cache out.
    pub fn decline_as_useless(self, query: &Query) {
        self.cache.note_useless(query);
        self.decline(query, Status::OK);
    }

    /// Ends a HEAD fetch whose response could have been shared. There is no body to store, but the next GET
    /// is worth waiting for.
    pub fn clear_hit_for_miss(self) {
        self.cache.hit_for_miss.remove(self.hint);
    }

    /// Ends a fetch to which the origin gave no usable response.
    pub fn fail(self, reason: Reason) {
        if reason.is_outage() {
            self.note_failure();
        } else {
            self.postpone_refresh();
        }
        self.flight.settle(FlightOutcome::Failed(reason));
    }

    /// Ends a fetch that has not had its turn at the origin. The requests that wait for it look the URL up again.
    pub fn postpone(self) {
        self.postpone_refresh();
    }

    /// Loads this URL's variants from disk into memory. Returns false if there are none, and an error if the
    /// disk has stalled.
    pub(crate) async fn load_from_disk(&self) -> io::Result<bool> {
        let (cache, flight, hash) = (self.cache.clone(), self.flight.clone(), self.flight.key.hash());
        if !cache.disk.as_ref().is_some_and(|disk| disk.may_have(hash)) {
            return Ok(false);
        }
        let load = move || Ok(cache.load(&flight.key));
        let variants = Box::pin(ThreadPool::Reading.run_unless_stalled(READ_TIMEOUT, load)).await?;
        let (_flights, found) = (self.cache.flights.lock(), variants.is_some());
        if found && !self.flight.is_invalidated() && self.cache.memory.peek(hash).is_none() {
            self.cache.memory.set(hash, variants);
        }
        Ok(found)
    }

    async fn fill(mut self, mut writer: FillWriter, entry: Arc<Entry>, replaced: Vec<Arc<Entry>>) {
        let outcome = match writer.read_all().await {
            Ok(Some(content)) => {
                self.note_length(content.length().unwrap_or(0), entry.origin_serves_ranges());
                self.store(&Arc::new(entry.completed(content.clone())), &replaced);
                // Remove the flight first, so that the next request finds the stored entry and not the
                // arriving one.
                drop(self);
                return writer.finish(content);
            }
            Ok(None) => {
                self.cache.flights.lock().remove(&self.flight);
                self.cache.hit_for_miss.insert(self.hint, self.cache.clock.now());
                replaced.iter().for_each(|old| self.cache.discard(old));
                if let Some(spooler) = self.spooler.as_ref().filter(|_| self.reads_ahead) {
                    writer.body = spooler.read_ahead(std::mem::replace(&mut writer.body, Body::empty()));
                }
                let fill = writer.fill.clone();
                self.give_up_space();
                let outcome = writer.pass_on(self.spooler.as_ref()).await;
                self.note_length(fill.progress(), entry.origin_serves_ranges());
                outcome
            }
            Err(fault) => {
                self.cache.flights.lock().remove(&self.flight);
                if matches!(fault, Fault::OutOfMemory) {
                    self.postpone_refresh();
                } else {
                    self.note_failure();
                }
                Err(fault)
            }
        };
        if let Err(fault) = outcome {
            self.report(&fault);
        }
    }

    fn report(&self, fault: &Fault) {
        let (key, token) = (self.flight.key.parts(), Reason::OriginGarbled.token());
        self.cache.log.warn(format_args!("{token}: the body of {key} broke off: {fault}"));
    }

    fn note_failure(&self) {
        let now = self.cache.clock.now();
        if let Some(stale) = &self.stale {
            stale.note_failure(now, now.since(self.asked + self.queued) >= SLOW_FAILURE);
        }
    }

    fn postpone_refresh(&self) {
        self.stale.iter().for_each(|stale| stale.postpone_refresh(self.cache.clock.now()));
    }

    /// Offers an entry to the waiting requests. One that must be revalidated on every use is of no use to
    /// them, so they fetch their own.
    fn share(&self, entry: &Arc<Entry>) {
        let now = self.cache.clock.now();
        if entry.lifetime().is_in_grace(now) {
            self.cache.hit_for_miss.remove(self.hint);
            self.flight.settle(FlightOutcome::Shared(entry.clone()));
        } else {
            self.cache.hit_for_miss.insert(self.hint, now);
            self.flight.settle(FlightOutcome::Unshared);
        }
    }

    /// The stored variants that a new response to this request supersedes.
    fn replaced_by_answer_to(&self, query: &Query) -> Vec<Arc<Entry>> {
        let is_anonymous = query.visitor == Visitor::Anonymous;
        let is_replaced = |old: &&Arc<Entry>| {
            let is_same_side =
                old.was_fetched_anonymously() == is_anonymous || !query.policy.overrules_origin();
            (!self.cache.follows_policy(old, query) && old.is_on_branch_of(query))
                || (is_same_side && old.matches(query))
        };
        let variants = self.cache.memory.peek(query.key.hash());
        variants.iter().flat_map(Variants::entries).filter(is_replaced).cloned().collect()
    }

    fn store(&self, entry: &Arc<Entry>, replaced: &[Arc<Entry>]) {
        // This comes first, so that a page that was purged again during its refill is still known to be popular.
        entry.inherit_uses(replaced.iter().map(|old| old.uses()).fold(self.earlier_uses, u16::max));
        let _flights = self.cache.flights.lock();
        if !self.flight.is_invalidated() && self.cache.ledger.is_unpurged(entry) {
            let stays = |old: &Entry| {
                !old.is_same_variant(entry) && !replaced.iter().any(|other| other.is_same_variant(old))
            };
            self.cache.rewrite(self.flight.key.hash(), Some(entry), stays);
        }
    }
}

impl Drop for FetchPermit {
    fn drop(&mut self) {
        self.cache.flights.lock().remove(&self.flight);
        self.flight.settle(FlightOutcome::Abandoned);
    }
}
