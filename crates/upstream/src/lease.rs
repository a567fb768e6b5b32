//! A pool's shared state, and what a request holds of it: first a place in the queue, then a slot at a server.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use forecourt_config::PoolPlan;
use forecourt_runtime::Timer;
use forecourt_wire::{Clock, Request};
use parking_lot::Mutex;

use crate::Urgency;
use crate::dispatch::{Dispatcher, OriginServer, PoolRefusal, SlotRequest, SlotUse, Ticket};
use crate::outcomes::RecentOutcomes;
use crate::url_kinds::UrlKind;

/// How often a queued request polls. A free slot wakes it at once, but nothing announces that its client has closed the
/// connection, or that a server's pause has ended.
const POLL_AT_FIRST: Duration = Duration::from_millis(50);
const POLL_LATER: Duration = Duration::from_millis(450);
const FIRST_MILLIS: u64 = 1000;

/// The dispatcher behind its lock, which all loops share.
pub(crate) struct PoolState {
    dispatcher: Mutex<Dispatcher>,
    pub clock: Clock,
    pub outcomes: RecentOutcomes,
}

/// One of a server's slots, until it is dropped.
pub(crate) struct Lease {
    state: Arc<PoolState>,
    pub server: Arc<OriginServer>,
    /// The request's row in the server's list of active requests.
    listed_as: Option<u8>,
    used: SlotUse,
    /// The request has waited, or the pool is overloaded.
    is_busy: bool,
}

/// Removes a request from the queue when it is dropped.
struct QueueGuard<'a> {
    state: &'a PoolState,
    ticket: Option<Ticket>,
}

/// Counts one event stream against a server until it is dropped.
pub(crate) struct StreamGuard(Arc<PoolState>, u64);

/// Counts a response's bytes, and reports them to the dispatcher when it is dropped.
pub(crate) struct TrafficMeter {
    pub state: Arc<PoolState>,
    pub server: u64,
    pub bytes: u64,
}

impl PoolState {
    pub fn new(plan: &PoolPlan, clock: Clock) -> Arc<Self> {
        let dispatcher = Mutex::new(Dispatcher::new(plan, clock.ticks()));
        Arc::new(Self { dispatcher, clock, outcomes: RecentOutcomes::default() })
    }

    /// Calls `action` with the locked dispatcher and the current tick, then wakes the requests that it has decided on.
    #[inline]
    pub fn with<T>(&self, action: impl FnOnce(&mut Dispatcher, u64) -> T) -> T {
        let mut dispatcher = self.dispatcher.lock();
        let outcome = action(&mut dispatcher, self.clock.ticks());
        if !dispatcher.woken.is_empty() {
            let woken = std::mem::take(&mut dispatcher.woken);
            drop(dispatcher);
            woken.into_iter().for_each(std::task::Waker::wake);
        }
        outcome
    }

    /// Takes a slot if one is free, without waiting.
    #[inline]
    pub fn take(self: &Arc<Self>, wanted: &SlotRequest) -> Option<Lease> {
        let (server, since, is_busy) = self.with(|dispatcher, now| {
            Some((dispatcher.take(wanted, now)?, now, dispatcher.is_overloaded(now)))
        })?;
        let used = SlotUse { requester: wanted.requester, since, assumed_cost: None, url: None };
        Some(Lease { state: self.clone(), server, listed_as: None, used, is_busy })
    }

    /// Waits in the queue for a slot.
    pub async fn wait(
        self: &Arc<Self>,
        wanted: &SlotRequest,
        urgency: Urgency<'_>,
    ) -> Result<Lease, PoolRefusal> {
        let (mut guard, mut timer) = (QueueGuard { state: self, ticket: None }, Timer::default());
        let mut used = SlotUse { requester: wanted.requester, since: 0, assumed_cost: None, url: None };
        let server = poll_fn(|cx| {
            loop {
                let Some(requester) = urgency(cx) else { return Poll::Ready(Err(PoolRefusal::ClientLeft)) };
                let (outcome, waited) = self.with(|dispatcher, now| {
                    let enter = || dispatcher.enter(wanted.clone(), requester, cx.waker(), now);
                    let ticket = *guard.ticket.get_or_insert_with(enter);
                    used = SlotUse {
                        requester,
                        since: now,
                        assumed_cost: Some(dispatcher.usual_cost()),
                        url: None,
                    };
                    (dispatcher.look(ticket, requester, now), now.saturating_sub(wanted.waits_from))
                });
                if let Some(outcome) = outcome {
                    guard.ticket = None;
                    return Poll::Ready(outcome);
                }
                std::task::ready!(
                    timer.poll(cx, if waited < FIRST_MILLIS { POLL_AT_FIRST } else { POLL_LATER })
                );
                timer.reset();
            }
        });
        let server = server.await?;
        Ok(Lease { state: self.clone(), server, listed_as: None, used, is_busy: true })
    }
}

impl Lease {
    #[inline]
    pub fn list_request(&mut self, request: &Request, since_micros: u64) {
        self.listed_as = self.server.current.add(request, since_micros);
        if self.is_busy {
            self.used.url = Some(Box::new(UrlKind::of(request)));
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(guard) = self.listed_as {
            self.server.current.remove(guard);
        }
        self.state.with(|dispatcher, now| {
            dispatcher.account(&self.used, now);
            dispatcher.release(self.server.id, now);
        });
    }
}

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.state.with(|dispatcher, now| dispatcher.leave(ticket, now));
        }
    }
}

impl StreamGuard {
    /// Counts a new stream, or returns `None` if the pool cannot take another.
    pub fn new(state: &Arc<PoolState>, server: u64) -> Option<Self> {
        let is_admitted = state.with(|dispatcher, _| {
            let has_room = dispatcher.has_room_for_stream();
            if has_room {
                dispatcher.note_stream(server, 1);
            }
            has_room
        });
        is_admitted.then(|| Self(state.clone(), server))
    }
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        self.0.with(|dispatcher, _| dispatcher.note_stream(self.1, -1));
    }
}

impl TrafficMeter {
    pub fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
    }
}

impl Drop for TrafficMeter {
    fn drop(&mut self) {
        self.state.with(|dispatcher, now| dispatcher.note_traffic(self.server, self.bytes, now));
    }
}
