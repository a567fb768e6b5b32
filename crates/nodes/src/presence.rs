//! The machines that are in a conversation with this one, and what each has last said.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

/// A machine may call again before its last call is known to be dead. Only the latest counts.
#[derive(Default)]
pub struct Presence<T> {
    /// By the machine's id, with the number of its latest call.
    said: RefCell<BTreeMap<String, (u64, T)>>,
    calls: Cell<u64>,
}

/// One call. Dropping it takes the machine off the list, however the call has ended.
pub struct Visit<'a, T> {
    presence: &'a Presence<T>,
    id: &'a str,
    call: u64,
}

impl<T: Clone + Default> Presence<T> {
    pub fn enter<'a>(&'a self, id: &'a str) -> Visit<'a, T> {
        let call = self.calls.replace(self.calls.get() + 1);
        self.said.borrow_mut().insert(id.into(), (call, T::default()));
        Visit { presence: self, id, call }
    }

    pub fn ids(&self) -> Vec<String> {
        self.said.borrow().keys().cloned().collect()
    }

    pub fn said_by(&self, id: &str) -> Option<T> {
        self.said.borrow().get(id).map(|(_, said)| said.clone())
    }

    /// What `read` makes of each machine's last words.
    pub fn each<U>(&self, read: impl Fn(&T) -> U) -> Vec<U> {
        self.said.borrow().values().map(|(_, said)| read(said)).collect()
    }
}

impl<T> Visit<'_, T> {
    pub fn is_latest(&self) -> bool {
        self.presence.said.borrow().get(self.id).is_some_and(|(call, _)| *call == self.call)
    }

    pub fn hear(&self, said: T) {
        if self.is_latest() {
            self.presence.said.borrow_mut().insert(self.id.into(), (self.call, said));
        }
    }
}

impl<T> Drop for Visit<'_, T> {
    fn drop(&mut self) {
        if self.is_latest() {
            self.presence.said.borrow_mut().remove(self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_call_neither_speaks_for_a_machine_nor_takes_it_off_the_list() {
        let presence = Presence::<u8>::default();
        let (earlier, latest) = (presence.enter("a"), presence.enter("a"));
        latest.hear(2);
        earlier.hear(1);
        drop(earlier);
        assert_eq!(presence.said_by("a"), Some(2));
        drop(latest);
        assert_eq!(presence.said_by("a"), None);
    }
}
