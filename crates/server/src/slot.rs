//! What an open connection counts as, in the memory budget and in its loop's counters.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forecourt_runtime::{Budget, Charge, Log};

use crate::error_log;
use crate::insight::Counters;

/// What an idle HTTP/1 connection costs: its task, its socket's registration, and its timer.
pub const CONNECTION_COST: usize = 1536;
/// When the server stops, a client that has only just connected gets this long to send its request.
pub const LAST_CALL: Duration = Duration::from_secs(1);

/// One connection's share of the budget. The connection counts as open until this is dropped.
pub struct ConnectionSlot {
    counters: Arc<Counters>,
    charge: RefCell<Charge>,
    cost: usize,
    /// How many WebSockets or event streams the connection carries. While it has any, it counts against their budget.
    streams: Cell<u32>,
}

impl ConnectionSlot {
    /// `None` if the budget has no room for another connection. That is logged.
    pub fn take(budget: &Budget, log: &Log, counters: &Arc<Counters>, cost: usize) -> Option<Self> {
        let Some(charge) = budget.try_charge(cost) else {
            error_log::warn_overloaded(log);
            return None;
        };
        counters.connections.fetch_add(1, Relaxed);
        Some(Self { counters: counters.clone(), charge: charge.into(), cost, streams: Cell::new(0) })
    }

    /// Adds what the connection turns out to need, such as the state of TLS, and says whether there was room for it.
    pub fn widen(&mut self, more: usize) -> bool {
        self.cost += more;
        let charge = self.charge.get_mut();
        charge.set(self.cost);
        !charge.budget().is_spent()
    }

    pub fn add_stream(&self, budget_for_streams: &Budget) {
        self.streams.update(|count| count + 1);
        self.charge.borrow_mut().move_to(budget_for_streams);
    }

    pub fn remove_stream(&self, budget_for_requests: &Budget) {
        self.streams.update(|count| count - 1);
        if self.streams.get() == 0 {
            self.charge.borrow_mut().move_to(budget_for_requests);
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.counters.connections.fetch_sub(1, Relaxed);
    }
}
