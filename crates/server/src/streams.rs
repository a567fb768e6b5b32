//! The limits on WebSockets and event streams.
//!
//! A stream can stay open for hours, and is never cut off to make room. If streams counted against the memory for
//! requests, enough quiet ones would leave none of it. So once a response turns out to be a stream, the memory of its
//! request and its connection moves to a budget for streams, and the cache shrinks by as much as that budget holds.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_runtime::{Budget, Charge, load_shedding};

use crate::slot::ConnectionSlot;

/// The server's open streams, on all loops.
pub struct OpenStreams {
    pub budget: Budget,
    count: AtomicU64,
}

/// One open stream. It counts until this is dropped.
pub struct OpenStream<'a, S: Deref<Target = ConnectionSlot>> {
    streams: &'a OpenStreams,
    budget_for_requests: &'a Budget,
    slot: S,
}

impl OpenStreams {
    pub fn new(max_bytes: usize) -> Self {
        Self { budget: Budget::new(max_bytes), count: AtomicU64::new(0) }
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Counts a new stream on the connection that has this slot. It fails with the limit that has been reached.
    pub fn open<'a, S: Deref<Target = ConnectionSlot>>(
        &'a self,
        slot: S,
        request_charge: Option<&mut Charge>,
        budget_for_requests: &'a Budget,
    ) -> Result<OpenStream<'a, S>, &'static str> {
        if self.budget.is_spent() {
            return Err("streams have used up their share of `memory`");
        }
        // A stream takes up to two descriptors, so this leaves a quarter of them for everything else.
        if self.count() >= load_shedding::file_limit() / 8 * 3 {
            return Err("streams have used up their share of the limit on open files");
        }
        if let Some(charge) = request_charge {
            charge.move_to(&self.budget);
        }
        slot.add_stream(&self.budget);
        self.count.fetch_add(1, Relaxed);
        Ok(OpenStream { streams: self, budget_for_requests, slot })
    }
}

impl<S: Deref<Target = ConnectionSlot>> Drop for OpenStream<'_, S> {
    fn drop(&mut self) {
        self.streams.count.fetch_sub(1, Relaxed);
        self.slot.remove_stream(self.budget_for_requests);
    }
}
