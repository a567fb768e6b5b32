//! The requests that wait for a slot. The classes share the origin's time by their weights, in the same way as
//! `clients.rs` shares a class's time among its clients.
//!
//! A long wait earns nothing. If it earned a place at the front, a flood's whole backlog would soon be there.

use std::collections::{BTreeMap, VecDeque};

use super::class::{CLASSES, Priority, Requester};
use super::clients::ClientQueues;

/// Each class can always have one part in this many of the queue.
const RESERVE: usize = 16;
/// A class's pace is judged by at most this many of its latest turns, and not by fewer than half as many.
const PACE_TURNS: usize = 16;

/// Identifies a waiting request, and orders it by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    since: u64,
    number: u64,
}

pub(super) struct WaitQueue<T> {
    waiters: BTreeMap<Ticket, (Requester, T)>,
    classes: [ClassQueue; CLASSES],
    /// The position of the last turn, from which a class that had no requests waiting starts.
    floor: i64,
    issued: u64,
}

#[derive(Default)]
struct ClassQueue {
    clients: ClientQueues,
    /// The time that the class has used, divided by its weight.
    position: i64,
    /// When it had its latest turns, since it was last empty.
    turns: VecDeque<u64>,
}

impl<T> Default for WaitQueue<T> {
    fn default() -> Self {
        Self { waiters: BTreeMap::new(), classes: Default::default(), floor: 0, issued: 0 }
    }
}

impl<T> WaitQueue<T> {
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn len_of(&self, priority: Priority) -> usize {
        self.classes[priority as usize].clients.len()
    }

    /// When the oldest request of a class arrived.
    pub fn oldest_since(&self, priority: Priority) -> Option<u64> {
        self.classes[priority as usize].clients.oldest().map(|ticket| ticket.since)
    }

    /// Makes the ticket for a request that first asked at `since`.
    pub fn issue(&mut self, since: u64) -> Ticket {
        self.issued += 1;
        Ticket { since, number: self.issued }
    }

    /// Adds a request. `usual_cost` is the pool's average for one request, in microseconds.
    pub fn insert(&mut self, ticket: Ticket, requester: Requester, waiter: T, usual_cost: i64) {
        let class = &mut self.classes[requester.priority as usize];
        if class.clients.len() == 0 {
            class.position = class.position.max(self.floor + requester.priority.weighted(usual_cost));
        }
        class.clients.insert(requester.client, ticket, usual_cost);
        self.waiters.insert(ticket, (requester, waiter));
    }

    pub fn get(&self, ticket: Ticket) -> Option<&T> {
        self.waiters.get(&ticket).map(|(_, waiter)| waiter)
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let (requester, waiter) = self.waiters.remove(&ticket)?;
        let class = &mut self.classes[requester.priority as usize];
        class.clients.remove(requester.client, ticket);
        if class.clients.len() == 0 {
            class.turns.clear();
        }
        Some(waiter)
    }

    /// Moves a waiting request to another class or client. It keeps its time of arrival.
    pub fn reprioritise(&mut self, ticket: Ticket, requester: Requester, usual_cost: i64) {
        if self.waiters.get(&ticket).is_some_and(|(before, _)| *before != requester)
            && let Some(waiter) = self.remove(ticket)
        {
            self.insert(ticket, requester, waiter, usual_cost);
        }
    }

    /// All waiting requests, starting with the one whose turn it is.
    pub fn in_turn(&self) -> impl Iterator<Item = (Ticket, &T)> {
        let mut order = self.classes.each_ref();
        order.sort_by_key(|class| class.position);
        let tickets = order.into_iter().flat_map(|class| class.clients.in_turn());
        tickets.map(|ticket| (ticket, &self.waiters[&ticket].1))
    }

    /// Removes a request, and counts that as a turn for its class and its client.
    pub fn serve(&mut self, ticket: Ticket, usual_cost: i64, now: u64) -> Option<T> {
        let (Requester { priority, client }, _) = *self.waiters.get(&ticket)?;
        let waiting = self.classes.iter().filter(|class| class.clients.len() > 0);
        self.floor = self.floor.max(waiting.map(|class| class.position).min()?);
        let class = &mut self.classes[priority as usize];
        class.position += priority.weighted(usual_cost);
        class.clients.take_turn(client, usual_cost);
        if class.turns.len() == PACE_TURNS {
            class.turns.pop_front();
        }
        class.turns.push_back(now);
        self.remove(ticket)
    }

    /// Corrects a turn, once the request is known to have taken this much longer than usual.
    pub fn correct(&mut self, Requester { priority, client }: Requester, excess: i64) {
        let class = &mut self.classes[priority as usize];
        class.position += priority.weighted(excess);
        class.clients.charge(client, excess);
    }

    /// Whether a new request would wait for more than `limit` milliseconds, at the pace of its class's latest turns.
    pub fn would_wait_longer(&self, requester: Requester, limit: u64) -> bool {
        let ClassQueue { clients, turns, .. } = &self.classes[requester.priority as usize];
        if turns.len() < PACE_TURNS / 2 {
            return false;
        }
        let gaps = || turns.iter().zip(turns.iter().skip(1)).map(|(earlier, later)| later - earlier);
        // The longest gap is left out, so that one pause, such as a worker's restart, is not taken for the pace.
        let gap = (gaps().sum::<u64>() - gaps().max().unwrap_or(0)) as f64 / (turns.len() - 2) as f64;
        let is_too_many = |ahead: usize| ahead as f64 * gap > limit as f64;
        is_too_many(clients.len()) && is_too_many(clients.ahead_of(requester.client))
    }

    /// When the queue is full, removes the request that must give way to a new one. Returns `None` if the new one is to
    /// be refused instead.
    pub fn displace_for(&mut self, requester: Requester, size: usize) -> Option<(Ticket, Priority, T)> {
        let (reserve, class) = (size / RESERVE, requester.priority as usize);
        let own = &self.classes[class].clients;
        let highest = if own.len() < reserve { 0 } else { class + 1 };
        let (_, ticket) = match self.classes[highest..].iter().rfind(|other| other.clients.len() > reserve) {
            Some(other) => other.clients.newest_of_longest()?,
            None => own.newest_of_longest().filter(|(most, _)| *most > own.len_of(requester.client) + 1)?,
        };
        let priority = self.waiters[&ticket].0.priority;
        Some((ticket, priority, self.remove(ticket)?))
    }
}
