//! Decides which request gets which server of a pool, and when. It has no sockets and no clock: callers pass
//! `now`, in milliseconds.
//!
//! A server has `max_active` slots. Choosing a server and taking its slot are one step, and a slot that
//! becomes free passes straight to a waiting request. So with one lock around the dispatcher, no limit is
//! exceeded and no new request overtakes the queue.

mod balance;
mod class;
mod clients;
mod demand;
mod member;
mod membership;
mod occupancy;
mod overload;
mod queue;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use forecourt_config::{Balance, PoolPlan, Sticky};

pub use class::{Priority, Requester};
pub(crate) use demand::SlotUse;
pub use demand::{ChallengeCounts, ChallengeEvent, ChallengeStep, ClassStatus, DemandStatus};
pub(crate) use member::{HealthChange, OriginServer};
pub use occupancy::Occupancy;
pub(crate) use queue::Ticket;
pub use status::{PoolStatus, RefusalCounts, ServerStatus};

use balance::{Choice, Rotation};
use demand::Demand;
use member::Member;
use membership::MemberSources;
use queue::WaitQueue;

/// After a failed connection, a server is avoided for this many milliseconds, and then one request tries it.
const AVOID_SERVER: u64 = 2000;
/// The same for a worker. It is shorter, because trying a local process costs nothing.
const AVOID_WORKER: u64 = 250;

/// The members and the queue of one pool.
pub(crate) struct Dispatcher {
    settings: DispatchSettings,
    membership: MemberSources,
    members: Vec<Member>,
    rotation: Rotation,
    queue: WaitQueue<Waiter>,
    /// The outcomes that waiting requests have not collected yet.
    settled: BTreeMap<Ticket, SlotOutcome>,
    served_at: u64,
    refusals: RefusalCounts,
    demand: Demand,
    /// The tasks that the caller must wake once it has released the lock.
    pub woken: Vec<Waker>,
}

/// The pool's settings, with times in milliseconds.
#[derive(Default)]
struct DispatchSettings {
    balance: Balance,
    max_active: u32,
    queue_size: usize,
    queue_timeout: u64,
    sticky_wait: u64,
    slow_start: u64,
    eject_after: u32,
    eject_for: u64,
    has_workers: bool,
    own_are_backups: bool,
}

/// A request for a slot on one of the pool's servers.
#[derive(Clone, Default)]
pub(crate) struct SlotRequest {
    /// The hash of the sticky session. Requests with the same value belong on the same server.
    pub affinity: Option<u64>,
    /// A stale copy can be served, so the request waits neither for a server to come up nor in a slow queue.
    pub has_fallback: bool,
    pub requester: Requester,
    /// While its class is being challenged, the request gets a challenge instead of a slot.
    pub can_be_challenged: bool,
    /// The IDs of the servers that have already failed this request.
    pub tried: Vec<u64>,
    /// When the request first asked for a slot, which sets its position in the queue.
    pub since: u64,
    /// When the request's `queue.timeout` began to run.
    pub waits_from: u64,
}

struct Waiter {
    request: SlotRequest,
    waker: Waker,
}

/// Why a pool gave a request no server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PoolRefusal {
    #[error("its queue is full")]
    QueueFull,
    #[error("no server became free within `queue.timeout`")]
    QueueTimeout,
    #[error("none of its servers is up")]
    NoServer,
    #[error("the client left while its request was in the queue")]
    ClientLeft,
    #[error("they would wait in its queue for longer than `queue.timeout`")]
    QueueTooLong,
    #[error("the queue is slow, and there is a stale copy")]
    UseStale,
    #[error("the pool is overloaded, and the client is to be challenged")]
    Challenge,
}

/// A server on which a slot has been taken, or the reason for refusing.
pub(crate) type SlotOutcome = Result<Arc<OriginServer>, PoolRefusal>;

/// What happened to a request at its server, for the member's health.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RequestEvent {
    Connected,
    Refused,
    Answered,
    Failed,
}

impl DispatchSettings {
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
            has_workers: plan.has_workers(),
            own_are_backups: plan.nodes.as_ref().is_some_and(|nodes| nodes.own_are_backups),
        }
    }
}

impl Dispatcher {
    pub fn new(plan: &PoolPlan, now: u64) -> Self {
        let (settings, membership, members, rotation, queue, settled, refusals, woken) = Default::default();
        let (demand, served_at) = (Demand::default(), now);
        let mut dispatcher = Self {
            settings,
            membership,
            members,
            rotation,
            queue,
            settled,
            served_at,
            refusals,
            demand,
            woken,
        };
        dispatcher.follow(plan, now);
        dispatcher
    }

    /// Takes a slot, if this request can have one without waiting.
    pub fn take(&mut self, request: &SlotRequest, now: u64) -> Option<Arc<OriginServer>> {
        self.catch_up(now);
        if self.must_challenge(request, now) {
            return None;
        }
        let Choice::Member(index) = self.choose(request, now) else { return None };
        Some(self.grant(index, request, now))
    }

    /// Puts a request in the queue. Its outcome may be settled at once, so call [`Self::look`] next.
    pub fn enter(
        &mut self,
        mut request: SlotRequest,
        requester: Requester,
        waker: &Waker,
        now: u64,
    ) -> Ticket {
        let ticket = self.queue.issue(request.since);
        if self.queue.len() >= self.settings.queue_size {
            // The queue is full, and any server is better than a refusal.
            request.affinity = None;
        }
        let outcome =
            self.decide(&request, requester, now).or_else(|| self.make_room(requester, now).err().map(Err));
        let usual_cost = self.usual_cost();
        match outcome {
            Some(outcome) => self.settle(ticket, outcome, None),
            None => {
                self.queue.insert(ticket, requester, Waiter { request, waker: waker.clone() }, usual_cost)
            }
        }
        ticket
    }

    /// Collects a ticket's outcome, if it has one, which ends the ticket. Waiting requests also call this
    /// periodically, because the passing of time alone can change their outcome.
    pub fn look(&mut self, ticket: Ticket, requester: Requester, now: u64) -> Option<SlotOutcome> {
        self.queue.reprioritise(ticket, requester, self.usual_cost());
        self.catch_up(now);
        if let Some(request) = self.queue.get(ticket).map(|waiter| waiter.request.clone()) {
            let outcome = self.decide(&request, requester, now)?;
            self.queue.remove(ticket);
            self.settle(ticket, outcome, None);
        }
        self.settled.remove(&ticket)
    }

    /// Ends the ticket of a request that has been cancelled. A slot that it was just given goes to the next
    /// request.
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
        self.refusals.count(PoolRefusal::ClientLeft);
    }

    /// Frees a slot, and passes it to a waiting request.
    pub fn release(&mut self, server: u64, now: u64) {
        let Some(at) = self.members.iter().position(|member| member.server.id == server) else { return };
        self.members[at].active -= 1;
        if self.members[at].is_gone() {
            self.members.remove(at);
        }
        self.serve(now);
    }

    /// Updates a member's health after an event, and returns any change to log.
    pub fn note(&mut self, server: u64, event: RequestEvent, now: u64) -> Option<HealthChange> {
        let is_other_usable = |member: &Member| member.server.id != server && member.is_usable(now);
        let may_eject = self.settings.eject_after > 0 && self.members.iter().any(is_other_usable);
        let eject = may_eject.then_some((self.settings.eject_after, self.settings.eject_for));
        let avoid = self.avoidance();
        let member = self.member(server)?;
        let tier = member.tier(now);
        let change = match event {
            RequestEvent::Connected => member.note_connection(now),
            RequestEvent::Refused => member.note_refusal(avoid, now),
            RequestEvent::Answered => member.note_answer(now),
            RequestEvent::Failed => member.note_failure(eject, now),
        };
        if member.tier(now) != tier {
            self.review(now);
        }
        change
    }

    /// Updates a member's health after a health check, and returns any change to log.
    pub fn note_probe(
        &mut self,
        server: u64,
        outcome: Result<(), String>,
        (rise, fall): (u32, u32),
        now: u64,
    ) -> Option<HealthChange> {
        let change = self.member(server)?.note_probe(outcome, rise, fall, now)?;
        self.review(now);
        Some(change)
    }

    /// Whether another event stream may start. A stream holds its slot for as long as it lasts, so streams
    /// must leave one slot of the pool to other requests. A pool with a single slot may still serve one
    /// stream.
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

    /// Whether all the server's slots are taken, so that a health check has to wait behind real requests.
    pub fn is_full(&self, server: u64) -> bool {
        let cap = self.settings.max_active;
        self.members.iter().any(|member| member.server.id == server && member.busy() >= cap)
    }

    fn member(&mut self, server: u64) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.server.id == server)
    }

    fn avoidance(&self) -> u64 {
        if self.settings.has_workers { AVOID_WORKER } else { AVOID_SERVER }
    }

    /// Takes a slot or refuses the request. Returns `None` if it has to wait. `requester` is whom the request counts for
    /// by now, which may be a better class that waits for the same page.
    fn decide(&mut self, request: &SlotRequest, requester: Requester, now: u64) -> Option<SlotOutcome> {
        if requester == request.requester && self.must_challenge(request, now) {
            return Some(Err(PoolRefusal::Challenge));
        }
        let is_late = now >= request.waits_from + self.settings.queue_timeout;
        let takes_stale = request.has_fallback && requester.priority != Priority::Background;
        let anywhere = SlotRequest { affinity: None, ..request.clone() };
        match self.choose(if is_late { &anywhere } else { request }, now) {
            Choice::Member(index) => Some(Ok(self.grant(index, request, now))),
            Choice::Nobody => Some(Err(PoolRefusal::NoServer)),
            Choice::Wait if is_late => {
                self.note_turned_away(requester.priority, now);
                Some(Err(PoolRefusal::QueueTimeout))
            }
            Choice::Wait => (takes_stale && self.is_slow(now)).then_some(Err(PoolRefusal::UseStale)),
        }
    }

    /// Finds a place in the queue for a request, unless it could not be served in time.
    fn make_room(&mut self, requester: Requester, now: u64) -> Result<(), PoolRefusal> {
        if self.queue.would_wait_longer(requester, self.settings.queue_timeout) {
            self.note_turned_away(requester.priority, now);
            return Err(PoolRefusal::QueueTooLong);
        }
        if self.queue.len() >= self.settings.queue_size {
            let displaced = self.queue.displace_for(requester, self.settings.queue_size);
            self.note_turned_away(displaced.as_ref().map_or(requester.priority, |(_, class, _)| *class), now);
            let (ticket, _, waiter) = displaced.ok_or(PoolRefusal::QueueFull)?;
            self.settle(ticket, Err(PoolRefusal::QueueFull), Some(waiter));
        }
        Ok(())
    }

    fn grant(&mut self, index: usize, request: &SlotRequest, now: u64) -> Arc<OriginServer> {
        if request.affinity.is_none() {
            self.take_turn(index, now);
        }
        let avoid = self.avoidance();
        self.members[index].begin_request(avoid, now)
    }

    fn settle(&mut self, ticket: Ticket, outcome: SlotOutcome, waiter: Option<Waiter>) {
        if let Err(refusal) = outcome {
            self.refusals.count(refusal);
        }
        self.settled.insert(ticket, outcome);
        self.woken.extend(waiter.map(|waiter| waiter.waker));
    }

    /// Serves the queue if time has passed, because a member's ejection or avoidance may have ended.
    pub fn catch_up(&mut self, now: u64) {
        if self.served_at != now {
            self.serve(now);
        }
    }

    /// Gives free slots to waiting requests.
    fn serve(&mut self, now: u64) {
        self.served_at = now;
        self.watch_demand(now);
        while !self.queue.is_empty() && matches!(self.choose(&SlotRequest::default(), now), Choice::Member(_))
        {
            let next =
                self.queue.in_turn().find_map(|(ticket, waiter)| match self.choose(&waiter.request, now) {
                    Choice::Member(index) => Some((ticket, index)),
                    Choice::Wait | Choice::Nobody => None,
                });
            let Some((ticket, index)) = next else { return };
            let waiter = self.queue.serve(ticket, self.usual_cost(), now).expect("it was just found");
            let server = self.grant(index, &waiter.request, now);
            self.settle(ticket, Ok(server), Some(waiter));
        }
    }

    /// After the members have changed, serves the requests that can be served, and refuses those with no
    /// server left to wait for.
    fn review(&mut self, now: u64) {
        self.serve(now);
        let has_no_server = |waiter: &Waiter| matches!(self.choose(&waiter.request, now), Choice::Nobody);
        let refused: Vec<_> = self
            .queue
            .in_turn()
            .filter(|(_, waiter)| has_no_server(waiter))
            .map(|(ticket, _)| ticket)
            .collect();
        for ticket in refused {
            let waiter = self.queue.remove(ticket);
            self.settle(ticket, Err(PoolRefusal::NoServer), waiter);
        }
    }
}
