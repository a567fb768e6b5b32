//! The dispatcher behind its lock, which all loops share, and what a request holds of it: a place, then a slot.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use forecourt_config::PoolPlan;
use forecourt_runtime::Timer;
use forecourt_wire::{Clock, Request};
use parking_lot::Mutex;

use crate::Demand;
use crate::dispatch::{Dispatcher, OriginServer, Refusal, SlotRequest, Ticket};

/// A free slot wakes its waiter at once. Looking finds what nothing announces: a client that has closed its
/// connection, and the end of a pause.
const LOOK_AT_FIRST: Duration = Duration::from_millis(50);
const LOOK_LATER: Duration = Duration::from_millis(450);
const FIRST_MILLIS: u64 = 1000;

pub(crate) struct Desk {
    dispatcher: Mutex<Dispatcher>,
    pub clock: Clock,
}

/// One of a server's slots, until it is dropped.
pub(crate) struct Lease {
    desk: Arc<Desk>,
    pub server: Arc<OriginServer>,
    /// Among the server's current requests.
    listed_as: Option<u8>,
}

/// Leaves the queue when it is dropped.
struct Place<'a> {
    desk: &'a Desk,
    ticket: Option<Ticket>,
}

/// Counts as an event stream until it is dropped.
pub(crate) struct StreamMark(Arc<Desk>, u64);

/// Counts a response's bytes, and tells when it is dropped.
pub(crate) struct Meter {
    pub desk: Arc<Desk>,
    pub server: u64,
    pub bytes: u64,
}

impl Desk {
    pub fn new(plan: &PoolPlan, clock: Clock) -> Arc<Self> {
        Arc::new(Self { dispatcher: Mutex::new(Dispatcher::new(plan, clock.ticks())), clock })
    }

    /// `action` also gets the time.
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

    /// Without waiting.
    #[inline]
    pub fn take(self: &Arc<Self>, ask: &SlotRequest) -> Option<Lease> {
        let server = self.with(|dispatcher, now| dispatcher.take(ask, now))?;
        Some(Lease { desk: self.clone(), server, listed_as: None })
    }

    pub async fn wait(self: &Arc<Self>, ask: &SlotRequest, demand: Demand<'_>) -> Result<Lease, Refusal> {
        let (mut place, mut timer) = (Place { desk: self, ticket: None }, Timer::default());
        let server = poll_fn(|cx| {
            loop {
                let Some(class) = demand(cx) else { return Poll::Ready(Err(Refusal::ClientLeft)) };
                let (outcome, waited) = self.with(|dispatcher, now| {
                    let enter = || dispatcher.enter(ask.clone(), class, cx.waker(), now);
                    let ticket = *place.ticket.get_or_insert_with(enter);
                    (dispatcher.look(ticket, class, now), now.saturating_sub(ask.waits_from))
                });
                if let Some(outcome) = outcome {
                    place.ticket = None;
                    return Poll::Ready(outcome);
                }
                std::task::ready!(
                    timer.poll(cx, if waited < FIRST_MILLIS { LOOK_AT_FIRST } else { LOOK_LATER })
                );
                timer.reset();
            }
        });
        server.await.map(|server| Lease { desk: self.clone(), server, listed_as: None })
    }
}

impl Lease {
    #[inline]
    pub fn show(&mut self, request: &Request, since_micros: u64) {
        self.listed_as = self.server.current.add(request, since_micros);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(place) = self.listed_as {
            self.server.current.remove(place);
        }
        self.desk.with(|dispatcher, now| dispatcher.release(self.server.id, now));
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.desk.with(|dispatcher, now| dispatcher.leave(ticket, now));
        }
    }
}

impl StreamMark {
    /// `None` if the pool has no room for a further stream.
    pub fn new(desk: &Arc<Desk>, server: u64) -> Option<Self> {
        let is_admitted = desk.with(|dispatcher, _| {
            let has_room = dispatcher.has_room_for_stream();
            if has_room {
                dispatcher.note_stream(server, 1);
            }
            has_room
        });
        is_admitted.then(|| Self(desk.clone(), server))
    }
}

impl Drop for StreamMark {
    fn drop(&mut self) {
        self.0.with(|dispatcher, _| dispatcher.note_stream(self.1, -1));
    }
}

impl Meter {
    pub fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.desk.with(|dispatcher, now| dispatcher.note_traffic(self.server, self.bytes, now));
    }
}
