//! The machines that are exchanging state with this one, and what each has last reported.
//!
//! A machine may call again before its last connection is known to be dead. Only its latest connection counts.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

/// The last report of each connected machine.
#[derive(Default)]
pub struct PeerTable<T> {
    /// By the machine's ID: the number of its latest connection, and its report.
    reported: RefCell<BTreeMap<String, (u64, T)>>,
    calls: Cell<u64>,
}

/// One connection's entry. Dropping it takes the machine out of the table, unless the machine has connected again.
pub struct PeerEntry<'a, T> {
    peer_table: &'a PeerTable<T>,
    id: &'a str,
    call: u64,
}

impl<T: Clone + Default> PeerTable<T> {
    /// Lists a machine that has just connected, with an empty report.
    pub fn enter<'a>(&'a self, id: &'a str) -> PeerEntry<'a, T> {
        let call = self.calls.replace(self.calls.get() + 1);
        self.reported.borrow_mut().insert(id.into(), (call, T::default()));
        PeerEntry { peer_table: self, id, call }
    }

    /// The IDs of the connected machines.
    pub fn ids(&self) -> Vec<String> {
        self.reported.borrow().keys().cloned().collect()
    }

    /// A machine's last report. `None` if it is not connected.
    pub fn report_of(&self, id: &str) -> Option<T> {
        self.reported.borrow().get(id).map(|(_, reported)| reported.clone())
    }

    /// Applies `read` to each machine's last report.
    pub fn each<U>(&self, read: impl Fn(&T) -> U) -> Vec<U> {
        self.reported.borrow().values().map(|(_, reported)| read(reported)).collect()
    }
}

impl<T> PeerEntry<'_, T> {
    /// Whether this is still the machine's latest connection.
    pub fn is_latest(&self) -> bool {
        self.peer_table.reported.borrow().get(self.id).is_some_and(|(call, _)| *call == self.call)
    }

    /// Stores a report, unless the machine has connected again since.
    pub fn on_update(&self, reported: T) {
        if self.is_latest() {
            self.peer_table.reported.borrow_mut().insert(self.id.into(), (self.call, reported));
        }
    }
}

impl<T> Drop for PeerEntry<'_, T> {
    fn drop(&mut self) {
        if self.is_latest() {
            self.peer_table.reported.borrow_mut().remove(self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_call_neither_speaks_for_a_machine_nor_takes_it_off_the_list() {
        let peer_table = PeerTable::<u8>::default();
        let (earlier, latest) = (peer_table.enter("a"), peer_table.enter("a"));
        latest.on_update(2);
        earlier.on_update(1);
        drop(earlier);
        assert_eq!(peer_table.report_of("a"), Some(2));
        drop(latest);
        assert_eq!(peer_table.report_of("a"), None);
    }
}
