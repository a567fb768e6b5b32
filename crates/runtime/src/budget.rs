//! The share of `memory` for work in progress: connections, requests, buffers and compressors.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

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

    /// Past half, buffers are kept small and extras are skipped, so that the rest goes to requests.
    pub fn is_tight(&self) -> bool {
        self.used() > self.0.limit / 2
    }

    pub fn is_spent(&self) -> bool {
        self.used() >= self.0.limit
    }

    /// For memory that is already in use, and cannot be refused.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.used.fetch_add(bytes, Relaxed);
        Charge { budget: self.clone(), bytes }
    }

    pub fn try_charge(&self, bytes: usize) -> Option<Charge> {
        Some(self.charge(bytes)).filter(|_| self.used() <= self.0.limit)
    }

    /// For work that can be done without, such as compressing. It never makes the budget tight.
    pub fn try_charge_extra(&self, bytes: usize) -> Option<Charge> {
        Some(self.charge(bytes)).filter(|_| !self.is_tight())
    }
}

impl Charge {
    pub fn set(&mut self, bytes: usize) {
        self.budget.0.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }

    /// Makes this memory count against another budget from now on, even if that one is spent.
    pub fn move_to(&mut self, budget: &Budget) {
        *self = budget.charge(self.bytes);
    }

    /// The charge lasts as long as any part of these bytes does.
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
