//! The waiting requests of one class, ordered so that each client gets the same amount of the origin's time.
//!
//! This is self-clocked fair queueing. Each client has a position on a scale of time used, and the lowest goes next. A
//! turn moves the client on by the usual cost of a request, which is corrected once the real cost is known.

use std::collections::{BTreeSet, HashMap};

use super::queue::Ticket;

/// The most clients whose position is remembered while they have no request waiting.
const MAX_IDLE: usize = 1024;

#[derive(Default)]
pub(super) struct ClientQueues {
    clients: HashMap<u64, ClientQueue>,
    /// The clients that have requests waiting, by position and then by their oldest request.
    order: BTreeSet<(i64, Ticket, u64)>,
    /// The requests of all clients, by arrival.
    arrivals: BTreeSet<Ticket>,
    /// The position of the last turn. A client that returns starts from here, so being away earns nothing.
    floor: i64,
}

#[derive(Default)]
struct ClientQueue {
    position: i64,
    tickets: BTreeSet<Ticket>,
}

impl ClientQueues {
    pub fn len(&self) -> usize {
        self.arrivals.len()
    }

    pub fn len_of(&self, client: u64) -> usize {
        self.clients.get(&client).map_or(0, |own| own.tickets.len())
    }

    pub fn oldest(&self) -> Option<Ticket> {
        self.arrivals.first().copied()
    }

    /// Adds a request. `usual_cost` is in microseconds, like every cost here.
    pub fn insert(&mut self, client: u64, ticket: Ticket, usual_cost: i64) {
        self.forget_idle();
        self.arrivals.insert(ticket);
        self.clients.entry(client).or_default();
        let earliest = self.floor + usual_cost;
        self.change(client, |own| {
            if own.tickets.is_empty() {
                own.position = own.position.max(earliest);
            }
            own.tickets.insert(ticket);
        });
    }

    pub fn remove(&mut self, client: u64, ticket: Ticket) {
        self.arrivals.remove(&ticket);
        self.change(client, |own| _ = own.tickets.remove(&ticket));
    }

    /// Counts a turn for a client.
    pub fn take_turn(&mut self, client: u64, usual_cost: i64) {
        self.floor = self.floor.max(self.order.first().map_or(0, |(position, ..)| *position));
        self.charge(client, usual_cost);
    }

    /// Moves a client on by this much time, or back if that is negative.
    pub fn charge(&mut self, client: u64, cost: i64) {
        self.change(client, |own| own.position += cost);
    }

    /// All waiting requests, starting with the one whose turn it is.
    pub fn in_turn(&self) -> impl Iterator<Item = Ticket> {
        self.order.iter().flat_map(|(.., client)| self.clients[client].tickets.iter().copied())
    }

    /// How many of the waiting requests would be served before a new one of this client.
    pub fn ahead_of(&self, client: u64) -> usize {
        match self.len_of(client) {
            0 => self.order.len(),
            own => self.clients.values().map(|other| other.tickets.len().min(own + 1)).sum(),
        }
    }

    /// The newest request of the client that has the most waiting, and how many that client has.
    pub fn newest_of_longest(&self) -> Option<(usize, Ticket)> {
        if self.order.len() == self.len() {
            return Some((1, *self.arrivals.last()?));
        }
        self.clients.values().filter_map(|own| Some((own.tickets.len(), *own.tickets.last()?))).max()
    }

    /// Changes a client, and keeps `order` in step.
    fn change(&mut self, client: u64, change: impl FnOnce(&mut ClientQueue)) {
        let Some(own) = self.clients.get_mut(&client) else { return };
        if let Some(oldest) = own.tickets.first() {
            self.order.remove(&(own.position, *oldest, client));
        }
        change(own);
        if let Some(oldest) = own.tickets.first() {
            self.order.insert((own.position, *oldest, client));
        }
    }

    /// When too many clients are idle, forgets the half of them that have used the least time.
    fn forget_idle(&mut self) {
        if self.clients.len() - self.order.len() < MAX_IDLE {
            return;
        }
        let idle = self.clients.values().filter(|own| own.tickets.is_empty());
        let mut positions: Vec<_> = idle.map(|own| own.position).collect();
        let middle = positions.len() / 2;
        let median = *positions.select_nth_unstable(middle).1;
        self.clients.retain(|_, own| !own.tickets.is_empty() || own.position > median);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dispatch::queue::WaitQueue;

    #[test]
    fn clients_that_have_come_and_gone_are_forgotten() {
        let (mut clients, mut tickets) = (ClientQueues::default(), WaitQueue::<()>::default());
        for client in 0..10_000 {
            let ticket = tickets.issue(0);
            clients.insert(client, ticket, 10);
            clients.take_turn(client, 10);
            clients.remove(client, ticket);
        }
        assert!(clients.clients.len() <= MAX_IDLE);
    }
}
