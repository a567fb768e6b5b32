//! Admitting WebSockets and event streams.
//!
//! A stream can stay open for hours, and is never cut off to make room. If streams counted against the memory for
//! requests, enough quiet ones would leave none of it. So once a response turns out to be a stream, the memory of its
//! request and its connection moves to a budget for streams, and the cache shrinks by as much as that budget holds.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_cache::Reason;
use forecourt_runtime::{Budget, Charge, room};
use forecourt_wire::{Method, Request, Status};

use crate::accept::Seat;
use crate::shared::Lasting;
use crate::{Pipeline, Response};

/// The server's open streams, on all loops.
pub struct OpenStreams {
    pub budget: Budget,
    count: AtomicU64,
}

/// One admitted stream. It counts until this is dropped.
pub struct OpenStream<'a> {
    shared: &'a Lasting,
    seat: &'a Seat,
}

impl OpenStreams {
    pub fn new(max_bytes: usize) -> Self {
        Self { budget: Budget::new(max_bytes), count: AtomicU64::new(0) }
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// The limit that keeps a further stream out, if there is one.
    fn reached_limit(&self) -> Option<&'static str> {
        if self.budget.is_spent() {
            return Some("streams have used up their share of `memory`");
        }
        // A stream takes up to two descriptors, so this leaves a quarter of them for everything else.
        let max_count = room::file_limit() / 8 * 3;
        (self.count() >= max_count).then_some("streams have used up their share of the limit on open files")
    }
}

/// Does nothing unless `response` is a stream. If there is no room for the stream, it is replaced by a 503.
#[inline]
pub fn admit<'a>(
    pipeline: &'a Pipeline,
    request: &Request,
    response: &mut Response,
    request_charge: Option<&mut Charge>,
    seat: &'a Seat,
) -> Option<OpenStream<'a>> {
    let is_event_stream =
        !response.body.is_at_hand() && request.method != Method::Head && response.head.is_event_stream();
    if response.tunnel.is_none() && !is_event_stream {
        return None;
    }
    let shared = &*pipeline.shared.lasting;
    if let Some(limit) = shared.streams.reached_limit() {
        let cause = format_args!("a WebSocket or event stream was refused, because {limit}");
        pipeline.warn(request, Reason::Overloaded, cause);
        let text = "Too many streams are open just now. Please try again in a moment.";
        *response = pipeline.refuse(Some(request), Status(503), Reason::Overloaded, text);
        return None;
    }
    if let Some(charge) = request_charge {
        charge.move_to(&shared.streams.budget);
    }
    seat.add_stream(&shared.streams.budget);
    shared.streams.count.fetch_add(1, Relaxed);
    Some(OpenStream { shared, seat })
}

impl Drop for OpenStream<'_> {
    fn drop(&mut self) {
        self.shared.streams.count.fetch_sub(1, Relaxed);
        self.seat.remove_stream(&self.shared.budget);
    }
}
