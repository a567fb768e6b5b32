//! The requests that wait for a slot, ordered by priority and then by arrival.

use std::collections::BTreeMap;

/// After one priority has been served this many times in a row, a lower one gets a turn.
///
/// This counts turns and not waiting time. If a long wait earned a place at the front, a flood's whole
/// backlog would soon be there.
pub(super) const MAX_RUN: u32 = 8;
/// Each priority can always have one part in this many of the queue.
const RESERVE: usize = 16;

/// How urgent a waiting request is, from the first to be served to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    LoggedIn,
    Anonymous,
    Background,
}

/// Identifies a waiting request, and orders it by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    since: u64,
    number: u64,
}

pub(super) struct WaitQueue<T> {
    queues: [BTreeMap<Ticket, T>; 3],
    /// For each priority, how many turns in a row it has had while a lower one waited.
    runs: [u32; 3],
    issued: u64,
}

impl<T> Default for WaitQueue<T> {
    fn default() -> Self {
        Self { queues: Default::default(), runs: [0; 3], issued: 0 }
    }
}

impl<T> WaitQueue<T> {
    pub fn len(&self) -> usize {
        self.queues.iter().map(BTreeMap::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes the ticket for a request that first asked at `since`.
    pub fn issue(&mut self, since: u64) -> Ticket {
        self.issued += 1;
        Ticket { since, number: self.issued }
    }

    pub fn insert(&mut self, ticket: Ticket, priority: Priority, waiter: T) {
        self.queues[priority as usize].insert(ticket, waiter);
    }

    pub fn get(&self, ticket: Ticket) -> Option<&T> {
        self.queues.iter().find_map(|queue| queue.get(&ticket))
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.queues.iter_mut().find_map(|queue| queue.remove(&ticket))
    }

    /// Moves a waiting request to another priority. It keeps its time of arrival.
    pub fn reprioritise(&mut self, ticket: Ticket, priority: Priority) {
        if !self.queues[priority as usize].contains_key(&ticket)
            && let Some(waiter) = self.remove(ticket)
        {
            self.insert(ticket, priority, waiter);
        }
    }

    /// All waiting requests, starting with the one whose turn it is.
    pub fn in_turn(&self) -> impl Iterator<Item = (Ticket, &T)> {
        let (second, third) = if self.runs[1] < MAX_RUN { (1, 2) } else { (2, 1) };
        let order = if self.runs[0] < MAX_RUN { [0, second, third] } else { [second, third, 0] };
        order
            .into_iter()
            .flat_map(|priority| &self.queues[priority])
            .map(|(ticket, waiter)| (*ticket, waiter))
    }

    /// Removes a request, and counts that as a turn for its priority.
    pub fn serve(&mut self, ticket: Ticket) -> Option<T> {
        let priority = self.queues.iter().position(|queue| queue.contains_key(&ticket))?;
        let passes_over = self.queues[priority + 1..].iter().any(|queue| !queue.is_empty());
        self.runs[priority] = if passes_over { self.runs[priority].saturating_add(1) } else { 0 };
        self.runs[..priority].fill(0);
        self.queues[priority].remove(&ticket)
    }

    /// When the queue is full, removes the request that must give way to a new one of this priority. Returns
    /// `None` if the new one is to be refused instead.
    pub fn displace_for(&mut self, priority: Priority, size: usize) -> Option<(Ticket, T)> {
        let reserve = size / RESERVE;
        let highest = if self.queues[priority as usize].len() < reserve { 0 } else { priority as usize + 1 };
        self.queues[highest..].iter_mut().rev().find(|queue| queue.len() > reserve)?.pop_last()
    }
}
