//! Fetches in flight, for request collapsing. A request for a variant that is already being fetched waits for
//! that fetch instead of asking the origin again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Relaxed};

use foldhash::HashMap;
use smallvec::SmallVec;
use tokio::sync::SetOnce;

use crate::policy::{Query, Visitor};
use crate::{Entry, Key, Reason};

/// One fetch from the origin that other requests can wait for, like Varnish's busy object.
pub struct Flight {
    pub(crate) key: Key,
    pub(crate) visitor: Visitor,
    /// The first request's values of the headers that this URL is known to vary on.
    pub(crate) selector: Box<[u8]>,
    /// The sequence number of the last purge before the fetch began.
    pub(crate) began: u64,
    /// Whether other requests may wait for this fetch.
    pub(crate) is_joinable: bool,
    /// The URL has been written to since the fetch began, so the response may be out of date.
    is_invalidated: AtomicBool,
    waiters: AtomicU32,
    /// The best rank in the pool's queue that a waiter has, where lower is better.
    waiter_rank: AtomicU8,
    outcome: SetOnce<FlightOutcome>,
}

/// What the waiting requests learn once the response's head has arrived, or the fetch has ended without one.
#[derive(Clone)]
pub(crate) enum FlightOutcome {
    Shared(Arc<Entry>),
    Unshared,
    Failed(Reason),
    /// The fetch was cancelled or was not needed after all, so the waiters must look the URL up again.
    Abandoned,
}

impl Flight {
    pub(crate) fn new(query: &Query, selector: &[u8], began: u64, is_joinable: bool) -> Self {
        let (key, visitor) = (Key::clone(&query.key), query.visitor);
        Self {
            key,
            visitor,
            selector: selector.into(),
            began,
            is_joinable,
            is_invalidated: false.into(),
            waiters: 0.into(),
            waiter_rank: u8::MAX.into(),
            outcome: SetOnce::new(),
        }
    }

    /// Wakes the waiters with this outcome. Only the first call has an effect.
    pub(crate) fn settle(&self, outcome: FlightOutcome) {
        if !self.is_settled() {
            let _ = self.outcome.set(outcome);
        }
    }

    pub(crate) async fn outcome(&self) -> &FlightOutcome {
        self.waiters.fetch_add(1, Relaxed);
        self.outcome.wait().await
    }

    /// How many requests are waiting for the response's head.
    pub(crate) fn waiters(&self) -> u32 {
        if self.is_settled() { 0 } else { self.waiters.load(Relaxed) }
    }

    /// Says that a request of this rank is about to wait. The fetch may then use that rank in its pool's queue.
    pub fn lend_rank(&self, rank: u8) {
        self.waiter_rank.fetch_min(rank, Relaxed);
    }

    pub(crate) fn waiter_rank(&self) -> u8 {
        self.waiter_rank.load(Relaxed)
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.outcome.initialized()
    }

    pub(crate) fn shared(&self) -> Option<&Arc<Entry>> {
        if let Some(FlightOutcome::Shared(entry)) = self.outcome.get() { Some(entry) } else { None }
    }

    pub(crate) fn is_invalidated(&self) -> bool {
        self.is_invalidated.load(Relaxed)
    }
}

/// Every fetch that may store something, by the hash of its key.
#[derive(Default)]
pub(crate) struct Flights(HashMap<u64, SmallVec<[Arc<Flight>; 1]>>);

impl Flights {
    /// The fetches of this key that a request may join, newest first.
    pub fn of(&self, key: &Key) -> impl Iterator<Item = &Arc<Flight>> {
        self.0
            .get(&key.hash())
            .into_iter()
            .flatten()
            .rev()
            .take_while(|flight| flight.is_joinable)
            .filter(move |flight| flight.key == *key)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Flight>> {
        self.0.values().flatten()
    }

    pub fn add(&mut self, flight: Arc<Flight>) {
        // A busy URL that is not cacheable has many fetches that nobody may join. They go first, where no search reaches.
        let flights = self.0.entry(flight.key.hash()).or_default();
        flights.insert(if flight.is_joinable { flights.len() } else { 0 }, flight);
    }

    pub fn remove(&mut self, flight: &Arc<Flight>) {
        let hash = flight.key.hash();
        let Some(flights) = self.0.get_mut(&hash) else { return };
        if let Some(at) = flights.iter().rposition(|other| Arc::ptr_eq(other, flight)) {
            flights.remove(at);
        }
        if flights.is_empty() {
            self.0.remove(&hash);
        }
    }

    /// Removes the fetches that offer this entry, so that no later request is given it.
    pub fn forget_sharing(&mut self, entry: &Entry) {
        if let Some(flights) = self.0.get_mut(&entry.key().hash()) {
            flights.retain(|flight| flight.shared().is_none_or(|shared| !std::ptr::eq(&**shared, entry)));
        }
    }

    /// Invalidates the fetches of this key. They still answer the requests that already wait, but no new
    /// request joins them and they store nothing.
    pub fn invalidate(&mut self, key: &Key) {
        for flight in self.0.remove(&key.hash()).into_iter().flatten() {
            flight.is_invalidated.store(true, Relaxed);
        }
    }
}
