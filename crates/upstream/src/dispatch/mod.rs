//! Which request gets which server, and when. It has no sockets and no clock: `now` is in milliseconds.
//!
//! Choosing a server and taking its slot are one step, and a slot that becomes free passes straight to a waiter. So
//! with one lock around this, no cap is exceeded and no newcomer overtakes the queue.

mod balance;
mod member;
mod queue;
mod roster;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use forecourt_config::{Balance, PoolPlan, Sticky};

pub(crate) use member::{Change, Server};
pub use queue::Class;
pub(crate) use queue::Ticket;
pub use status::{PoolStatus, Refusals, ServerStatus};

use balance::{Choice, Turns};
use member::Member;
use queue::Queue;
use roster::Roster;

/// After a failed connection, a server is left alone for this long, and then one request tries it.
const AVOID_SERVER: u64 = 2000;
/// A worker is on this machine, where trying costs nothing.
const AVOID_WORKER: u64 = 250;

pub(crate) struct Dispatcher {
    settings: Settings,
    roster: Roster,
    members: Vec<Member>,
    turns: Turns,
    queue: Queue<Waiter>,
    /// What has been decided for waiters that have yet to look.
    settled: BTreeMap<Ticket, Outcome>,
    served_at: u64,
    refusals: Refusals,
    /// To be woken once the lock is released.
    pub woken: Vec<Waker>,
}

/// The plan's, in milliseconds.
#[derive(Default)]
struct Settings {
    balance: Balance,
    max_active: u32,
    queue_size: usize,
    queue_timeout: u64,
    sticky_wait: u64,
    slow_start: u64,
    eject_after: u32,
    eject_for: u64,
    has_crew: bool,
    own_are_backups: bool,
}

/// What a request wants of a server.
#[derive(Clone, Default)]
pub(crate) struct Ask {
    /// The same for all requests that belong on the same server.
    pub affinity: Option<u64>,
    pub has_fallback: bool,
    /// The servers that have failed it.
    pub tried: Vec<u64>,
    /// When it first asked, which is its place in the queue.
    pub since: u64,
    /// When its time in the queue began to run.
    pub waits_from: u64,
}

struct Waiter {
    ask: Ask,
    waker: Waker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its queue is full")]
    QueueFull,
    #[error("no server became free within `queue.timeout`")]
    QueueTimeout,
    #[error("none of its servers is up")]
    NoServer,
    #[error("the client left while its request was in the queue")]
    ClientLeft,
}

/// A server, with one of its slots taken.
pub(crate) type Outcome = Result<Arc<Server>, Refusal>;

/// What became of a request that had a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Connected,
    Refused,
    Answered,
    Failed,
}

impl Settings {
    fn of(plan: &PoolPlan) -> Self {
        let millis = |span: Duration| span.as_millis().try_into().unwrap_or(u64::MAX).min(u64::MAX / 4);
        Self {
            balance: plan.balance,
            max_active: plan.max_active.unwrap_or(u32::MAX),
            queue_size: plan.queue.size,
            queue_timeout: millis(plan.queue.timeout.0),
            sticky_wait: millis(plan.sticky.as_ref().map_or(Sticky::usual_wait(), |sticky| sticky.wait).0),
            slow_start: millis(plan.slow_start),
            eject_after: plan.eject.after,
            eject_for: millis(plan.eject.pause.0),
            has_crew: plan.has_workers(),
            own_are_backups: plan.nodes.as_ref().is_some_and(|nodes| nodes.own_are_backups),
        }
    }
}

impl Dispatcher {
    pub fn new(plan: &PoolPlan, now: u64) -> Self {
        let (settings, roster, members, turns, queue, settled, refusals, woken) = Default::default();
        let mut dispatcher =
            Self { settings, roster, members, turns, queue, settled, served_at: now, refusals, woken };
        dispatcher.follow(plan, now);
        dispatcher
    }

    /// A slot, if there is one for this request without waiting.
    pub fn take(&mut self, ask: &Ask, now: u64) -> Option<Arc<Server>> {
        self.catch_up(now);
        let Choice::Member(index) = self.choose(ask, now) else { return None };
        Some(self.grant(index, ask, now))
    }

    /// The outcome may be settled at once.
    pub fn enter(&mut self, mut ask: Ask, class: Class, waker: &Waker, now: u64) -> Ticket {
        let ticket = self.queue.issue(ask.since);
        if self.queue.len() >= self.settings.queue_size {
            // Any server is better than a refusal.
            ask.affinity = None;
        }
        let outcome =
            self.decide(&ask, now).or_else(|| (!self.make_room(class)).then_some(Err(Refusal::QueueFull)));
        match outcome {
            Some(outcome) => self.settle(ticket, outcome, None),
            None => self.queue.insert(ticket, class, Waiter { ask, waker: waker.clone() }),
        }
        ticket
    }

    /// Waiters look from time to time, since time alone can change what they may have. An outcome ends the ticket.
    pub fn look(&mut self, ticket: Ticket, class: Class, now: u64) -> Option<Outcome> {
        self.queue.reclass(ticket, class);
        self.catch_up(now);
        if let Some(ask) = self.queue.get(ticket).map(|waiter| waiter.ask.clone()) {
            let outcome = self.decide(&ask, now)?;
            self.queue.remove(ticket);
            self.settle(ticket, outcome, None);
        }
        self.settled.remove(&ticket)
    }

    /// Ends a ticket that nobody wants any more. A slot that it has just been given goes to the next.
    pub fn leave(&mut self, ticket: Ticket, now: u64) {
        self.queue.remove(ticket);
        match self.settled.remove(&ticket) {
            Some(Err(_)) => return,
            Some(Ok(server)) => {
                if let Some(member) = self.member(server.id) {
                    member.requests -= 1;
                }
                self.release(server.id, now);
            }
            None => {}
        }
        self.refusals.count(Refusal::ClientLeft);
    }

    pub fn release(&mut self, server: u64, now: u64) {
        let Some(at) = self.members.iter().position(|member| member.server.id == server) else { return };
        self.members[at].active -= 1;
        if self.members[at].is_gone() {
            self.members.remove(at);
        }
        self.serve(now);
    }

    pub fn note(&mut self, server: u64, event: Event, now: u64) -> Option<Change> {
        let is_other_usable = |member: &Member| member.server.id != server && member.is_usable(now);
        let may_eject = self.settings.eject_after > 0 && self.members.iter().any(is_other_usable);
        let eject = may_eject.then_some((self.settings.eject_after, self.settings.eject_for));
        let avoid = self.avoidance();
        let member = self.member(server)?;
        let standing = member.standing(now);
        let change = match event {
            Event::Connected => member.note_connection(now),
            Event::Refused => member.note_refusal(avoid, now),
            Event::Answered => member.note_answer(now),
            Event::Failed => member.note_failure(eject, now),
        };
        if member.standing(now) != standing {
            self.review(now);
        }
        change
    }

    pub fn note_probe(
        &mut self,
        server: u64,
        outcome: Result<(), String>,
        (rise, fall): (u32, u32),
        now: u64,
    ) -> Option<Change> {
        let change = self.member(server)?.note_probe(outcome, rise, fall, now)?;
        self.review(now);
        Some(change)
    }

    /// An event stream holds its slot for as long as it lasts, so streams must leave one slot of the pool to other
    /// requests. A pool with a single slot still gets to serve one stream.
    pub fn has_room_for_stream(&self) -> bool {
        let in_use = || {
            self.members.iter().filter(|member| member.is_listed && !member.is_backup && !member.is_drained)
        };
        let slots = in_use().count() as u64 * u64::from(self.settings.max_active);
        let streams: u64 = in_use().map(|member| u64::from(member.streams)).sum();
        streams == 0 || streams + 1 < slots
    }

    pub fn is_listed(&self, server: u64) -> bool {
        self.members.iter().any(|member| member.server.id == server && member.is_listed)
    }

    /// `change` is 1 when a response turns out to be an event stream, and -1 when that ends.
    pub fn note_stream(&mut self, server: u64, change: i32) {
        if let Some(member) = self.member(server) {
            member.streams = member.streams.saturating_add_signed(change);
        }
    }

    /// Whether all its slots are taken, so that a probe has to wait behind real requests.
    pub fn is_full(&self, server: u64) -> bool {
        let cap = self.settings.max_active;
        self.members.iter().any(|member| member.server.id == server && member.busy() >= cap)
    }

    fn member(&mut self, server: u64) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.server.id == server)
    }

    fn avoidance(&self) -> u64 {
        if self.settings.has_crew { AVOID_WORKER } else { AVOID_SERVER }
    }

    /// `None` if it has to wait.
    fn decide(&mut self, ask: &Ask, now: u64) -> Option<Outcome> {
        let is_late = now >= ask.waits_from + self.settings.queue_timeout;
        let anywhere = Ask { affinity: None, ..ask.clone() };
        match self.choose(if is_late { &anywhere } else { ask }, now) {
            Choice::Member(index) => Some(Ok(self.grant(index, ask, now))),
            Choice::Nobody => Some(Err(Refusal::NoServer)),
            Choice::Wait => is_late.then_some(Err(Refusal::QueueTimeout)),
        }
    }

    fn make_room(&mut self, class: Class) -> bool {
        if self.queue.len() < self.settings.queue_size {
            return true;
        }
        let Some((ticket, waiter)) = self.queue.displace_for(class, self.settings.queue_size) else {
            return false;
        };
        self.settle(ticket, Err(Refusal::QueueFull), Some(waiter));
        true
    }

    fn grant(&mut self, index: usize, ask: &Ask, now: u64) -> Arc<Server> {
        if ask.affinity.is_none() {
            self.take_turn(index, now);
        }
        let avoid = self.avoidance();
        self.members[index].begin_request(avoid, now)
    }

    fn settle(&mut self, ticket: Ticket, outcome: Outcome, waiter: Option<Waiter>) {
        if let Err(refusal) = outcome {
            self.refusals.count(refusal);
        }
        self.settled.insert(ticket, outcome);
        self.woken.extend(waiter.map(|waiter| waiter.waker));
    }

    /// A pause may have ended since the waiters were last served.
    fn catch_up(&mut self, now: u64) {
        if self.served_at != now {
            self.serve(now);
        }
    }

    /// Gives free slots to waiters.
    fn serve(&mut self, now: u64) {
        self.served_at = now;
        while !self.queue.is_empty() && matches!(self.choose(&Ask::default(), now), Choice::Member(_)) {
            let next =
                self.queue.in_turn().find_map(|(ticket, waiter)| match self.choose(&waiter.ask, now) {
                    Choice::Member(index) => Some((ticket, index)),
                    Choice::Wait | Choice::Nobody => None,
                });
            let Some((ticket, index)) = next else { return };
            let waiter = self.queue.serve(ticket).expect("it was just found");
            let server = self.grant(index, &waiter.ask, now);
            self.settle(ticket, Ok(server), Some(waiter));
        }
    }

    /// After the members have changed: serves who can be served, and refuses who has nothing left to wait for.
    fn review(&mut self, now: u64) {
        self.serve(now);
        let is_hopeless = |waiter: &Waiter| matches!(self.choose(&waiter.ask, now), Choice::Nobody);
        let hopeless: Vec<_> = self
            .queue
            .in_turn()
            .filter(|(_, waiter)| is_hopeless(waiter))
            .map(|(ticket, _)| ticket)
            .collect();
        for ticket in hopeless {
            let waiter = self.queue.remove(ticket);
            self.settle(ticket, Err(Refusal::NoServer), waiter);
        }
    }
}
