//! How a pool's latest requests have ended, which shows an application that is up but answers with errors.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// How many requests are remembered, and how many of them must have failed.
const WINDOW: u32 = 10;
const MIN_FAILURES: u32 = 5;
/// A pool with little traffic has recovered once it has answered, and nothing has failed for this many milliseconds.
const QUIET: u64 = 10_000;
/// The bits of the window. Above them lies a bit that says that there has been a request at all.
const FAILURES: u32 = (1 << WINDOW) - 1;
const HAS_ANY: u32 = 1 << WINDOW;

/// What the latest requests say about a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolVerdict {
    Answers,
    /// At least half of them got a status of 500 or more, or no proper response.
    Fails,
    /// There has been no request, or the last one failed.
    Unclear,
}

/// One bit for each of the latest requests, set if it failed. The lowest is the last request's.
#[derive(Default)]
pub(crate) struct RecentOutcomes {
    bits: AtomicU32,
    last_failure: AtomicU64,
}

impl RecentOutcomes {
    /// Records a request. It writes nothing while all is well. Of two loops that write at once, one may lose its bit,
    /// which does not matter.
    #[inline]
    pub fn note(&self, has_failed: bool, now: impl FnOnce() -> u64) {
        let old = self.bits.load(Relaxed);
        let new = HAS_ANY | ((old << 1) & FAILURES) | u32::from(has_failed);
        if new != old {
            self.bits.store(new, Relaxed);
        }
        if has_failed {
            self.last_failure.store(now(), Relaxed);
        }
    }

    pub fn verdict(&self, now: u64) -> PoolVerdict {
        let bits = self.bits.load(Relaxed);
        let has_answered = bits & HAS_ANY != 0 && bits & 1 == 0;
        let has_recovered = has_answered && now >= self.last_failure.load(Relaxed) + QUIET;
        if (bits & FAILURES).count_ones() >= MIN_FAILURES && !has_recovered {
            PoolVerdict::Fails
        } else if has_answered {
            PoolVerdict::Answers
        } else {
            PoolVerdict::Unclear
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PoolVerdict::*;
    use super::*;

    #[test]
    fn a_pool_fails_from_half_of_ten_requests_until_it_has_answered_and_been_quiet() {
        let after = |requests: &str, now| {
            let outcomes = RecentOutcomes::default();
            requests.chars().for_each(|request| outcomes.note(request == 'x', || 0));
            outcomes.verdict(now)
        };
        assert_eq!([after("", 0), after("xxxx", 0), after("xxxx.", 0)], [Unclear, Unclear, Answers]);
        assert_eq!([after("xxxxx", QUIET), after("x.x.x.x.x.", 0), after("xxxxx.", 0)], [Fails; 3]);
        assert_eq!([after("xxxxx.", QUIET), after("xxxxx......", 0)], [Answers; 2]);
    }
}
