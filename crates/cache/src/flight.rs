//! Fetches in flight, which requests for the same thing wait on instead of making their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use foldhash::HashMap;
use smallvec::SmallVec;
use tokio::sync::SetOnce;

use crate::policy::{Query, Visitor};
use crate::{Entry, Key, Reason};

pub struct Flight {
    pub(crate) key: Key,
    pub(crate) visitor: Visitor,
    /// The first visitor's values for what this URL is known to vary on.
    pub(crate) selector: Box<[u8]>,
    /// The last purge before it began.
    pub(crate) began: u64,
    pub(crate) is_joinable: bool,
    /// The URL has been written to since it began, so its answer may be out of date.
    is_spoiled: AtomicBool,
    waiters: AtomicU32,
    outcome: SetOnce<Outcome>,
}

/// What waiters learn when the head has arrived, or will not.
#[derive(Clone)]
pub(crate) enum Outcome {
    Shared(Arc<Entry>),
    Unshared,
    Failed(Reason),
    /// Look again: the fetch was cancelled, or was not needed after all.
    Abandoned,
}

impl Flight {
    pub(crate) fn new(query: &Query, selector: &[u8], began: u64, is_joinable: bool) -> Self {
        let (key, visitor) = (query.key.clone(), query.visitor);
        Self {
            key,
            visitor,
            selector: selector.into(),
            began,
            is_joinable,
            is_spoiled: false.into(),
            waiters: 0.into(),
            outcome: SetOnce::new(),
        }
    }

    /// The first outcome stands.
    pub(crate) fn settle(&self, outcome: Outcome) {
        let _ = self.outcome.set(outcome);
    }

    pub(crate) async fn outcome(&self) -> &Outcome {
        self.waiters.fetch_add(1, Relaxed);
        self.outcome.wait().await
    }

    /// How many requests wait for its head.
    pub(crate) fn waiters(&self) -> u32 {
        if self.is_settled() { 0 } else { self.waiters.load(Relaxed) }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.outcome.initialized()
    }

    pub(crate) fn shared(&self) -> Option<&Arc<Entry>> {
        if let Some(Outcome::Shared(entry)) = self.outcome.get() { Some(entry) } else { None }
    }

    pub(crate) fn is_spoiled(&self) -> bool {
        self.is_spoiled.load(Relaxed)
    }
}

/// Every fetch that may store something, by the hash of its key.
#[derive(Default)]
pub(crate) struct Flights(HashMap<u64, SmallVec<[Arc<Flight>; 1]>>);

impl Flights {
    /// Newest first.
    pub fn of(&self, key: &Key) -> impl Iterator<Item = &Arc<Flight>> {
        self.0
            .get(&key.hash())
            .into_iter()
            .flatten()
            .rev()
            .filter(move |flight| flight.is_joinable && flight.key == *key)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Flight>> {
        self.0.values().flatten()
    }

    pub fn add(&mut self, flight: Arc<Flight>) {
        self.0.entry(flight.key.hash()).or_default().push(flight);
    }

    pub fn remove(&mut self, flight: &Arc<Flight>) {
        let hash = flight.key.hash();
        let Some(flights) = self.0.get_mut(&hash) else { return };
        if let Some(at) = flights.iter().position(|other| Arc::ptr_eq(other, flight)) {
            flights.remove(at);
        }
        if flights.is_empty() {
            self.0.remove(&hash);
        }
    }

    pub fn forget_sharing(&mut self, entry: &Entry) {
        if let Some(flights) = self.0.get_mut(&entry.key().hash()) {
            flights.retain(|flight| flight.shared().is_none_or(|shared| !std::ptr::eq(&**shared, entry)));
        }
    }

    /// The fetches of this key go on for those who wait already, but nobody joins them and they store nothing.
    pub fn spoil(&mut self, key: &Key) {
        for flight in self.0.remove(&key.hash()).into_iter().flatten() {
            flight.is_spoiled.store(true, Relaxed);
        }
    }
}
