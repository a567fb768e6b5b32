//! Those who wait: by class, and within a class by arrival.

use std::collections::BTreeMap;

/// After this many turns in a row for a class, one goes to those below it.
///
/// Turns are counted, and waits are not. If a long wait earned a place at the front, a flood's whole backlog would
/// soon stand there.
pub(super) const MAX_RUN: u32 = 8;
/// Each class can always have this fraction of the queue.
const RESERVE: usize = 16;

/// From the first to be served to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    LoggedIn,
    Anonymous,
    Background,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    since: u64,
    number: u64,
}

pub(super) struct Queue<T> {
    lines: [BTreeMap<Ticket, T>; 3],
    /// For each class, the turns that it has had while a lower one waited.
    runs: [u32; 3],
    issued: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { lines: Default::default(), runs: [0; 3], issued: 0 }
    }
}

impl<T> Queue<T> {
    pub fn len(&self) -> usize {
        self.lines.iter().map(BTreeMap::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn issue(&mut self, since: u64) -> Ticket {
        self.issued += 1;
        Ticket { since, number: self.issued }
    }

    pub fn insert(&mut self, ticket: Ticket, class: Class, waiter: T) {
        self.lines[class as usize].insert(ticket, waiter);
    }

    pub fn get(&self, ticket: Ticket) -> Option<&T> {
        self.lines.iter().find_map(|line| line.get(&ticket))
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.lines.iter_mut().find_map(|line| line.remove(&ticket))
    }

    pub fn reclass(&mut self, ticket: Ticket, class: Class) {
        if !self.lines[class as usize].contains_key(&ticket)
            && let Some(waiter) = self.remove(ticket)
        {
            self.insert(ticket, class, waiter);
        }
    }

    /// All of them, from the one whose turn it is.
    pub fn in_turn(&self) -> impl Iterator<Item = (Ticket, &T)> {
        let (second, third) = if self.runs[1] < MAX_RUN { (1, 2) } else { (2, 1) };
        let order = if self.runs[0] < MAX_RUN { [0, second, third] } else { [second, third, 0] };
        order.into_iter().flat_map(|class| &self.lines[class]).map(|(ticket, waiter)| (*ticket, waiter))
    }

    /// Removes it, and counts that as its class's turn.
    pub fn serve(&mut self, ticket: Ticket) -> Option<T> {
        let class = self.lines.iter().position(|line| line.contains_key(&ticket))?;
        let passes_over = self.lines[class + 1..].iter().any(|line| !line.is_empty());
        self.runs[class] = if passes_over { self.runs[class].saturating_add(1) } else { 0 };
        self.runs[..class].fill(0);
        self.lines[class].remove(&ticket)
    }

    /// Removes the one who has to give way when the queue is full, unless that is the newcomer.
    pub fn displace_for(&mut self, class: Class, size: usize) -> Option<(Ticket, T)> {
        let reserve = size / RESERVE;
        let highest = if self.lines[class as usize].len() < reserve { 0 } else { class as usize + 1 };
        self.lines[highest..].iter_mut().rev().find(|line| line.len() > reserve)?.pop_last()
    }
}
