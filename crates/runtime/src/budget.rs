//! Accounting for the share of `memory` that work in progress may use: connections, requests, buffers and compressors.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// A limit in bytes, and how much of it is in use. Clones share one account, also across threads.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit: usize,
    used: AtomicUsize,
}

/// Memory that counts against a budget until this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Account { limit, used: AtomicUsize::new(0) }))
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// Whether more than half is used. Buffers are then kept small and optional work is skipped, so that the rest goes
    /// to requests.
    pub fn is_tight(&self) -> bool {
        self.used() > self.0.limit / 2
    }

    /// Whether the limit has been reached.
    pub fn is_spent(&self) -> bool {
        self.used() >= self.0.limit
    }

    /// Counts memory that is already in use, even if that exceeds the limit.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.used.fetch_add(bytes, Relaxed);
        Charge { budget: self.clone(), bytes }
    }

    /// Counts memory if it fits within the limit.
    pub fn try_charge(&self, bytes: usize) -> Option<Charge> {
        Some(self.charge(bytes)).filter(|_| self.used() <= self.0.limit)
    }

    /// Counts memory for optional work, such as compression, unless that would make the budget tight.
    pub fn try_charge_extra(&self, bytes: usize) -> Option<Charge> {
        Some(self.charge(bytes)).filter(|_| !self.is_tight())
    }
}

impl Charge {
    /// Changes the number of bytes that are counted, without checking the limit.
    pub fn set(&mut self, bytes: usize) {
        self.budget.0.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }

    /// Makes this memory count against another budget from now on, even if that one is spent.
    pub fn move_to(&mut self, budget: &Budget) {
        *self = budget.charge(self.bytes);
    }

    /// Ties the charge to `bytes`, so that it lasts as long as any slice of them does.
    pub fn attach_to(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Charged { bytes, _charge: self })
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }
}

struct Charged<T> {
    bytes: T,
    _charge: Charge,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Charged<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.0.used.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extras_are_refused_before_requests_are_and_a_refusal_costs_nothing() {
        let budget = Budget::new(100);
        let mut held = budget.try_charge(45).unwrap();
        assert!(budget.try_charge_extra(10).is_none());
        assert!(budget.try_charge(55).is_some());
        assert!(budget.try_charge(56).is_none());
        held.set(5);
        assert_eq!(budget.used(), 5);
        drop(held);
        assert_eq!(budget.used(), 0);
    }
}
