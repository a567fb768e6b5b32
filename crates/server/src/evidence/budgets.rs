//! How much of a busy pool's time a pass or an unconfirmed cookie is good for. A crawler can get either, and native code
//! does the proof of work almost for free, so none of them may be worth unlimited time.
//!
//! As in `guards/rate.rs`, the state of a client is one number: the time at which its budget is whole again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_upstream::{Priority, Requester};
use quick_cache::sync::Cache;

/// The clients that have used some of their budget. Beyond its size, the least active are forgotten.
pub struct Budgets(Cache<(u8, u64), Arc<AtomicU64>>);

struct Allowance {
    /// The milliseconds of the origin's time that can be used at once.
    burst: u64,
    /// Each millisecond that is used takes this many to come back.
    recovery: u64,
}

impl Allowance {
    fn of(priority: Priority) -> Self {
        match priority {
            Priority::LoggedIn => Self { burst: 60_000, recovery: 2 },
            Priority::ProofOfWork | Priority::Session => Self { burst: 30_000, recovery: 5 },
            _ => Self { burst: 10_000, recovery: 10 },
        }
    }
}

impl Budgets {
    pub(super) fn new(entries: usize) -> Self {
        Self(Cache::new(entries))
    }

    /// Whether a client has time left. `now` is in ticks.
    pub fn has_time(&self, Requester { priority, client }: Requester, now: u64) -> bool {
        let Allowance { burst, recovery } = Allowance::of(priority);
        let whole_at = self.0.get(&(priority as u8, client));
        whole_at.is_none_or(|whole_at| whole_at.load(Relaxed) < now + burst * recovery)
    }

    /// Counts milliseconds of the origin's time against a client. It can owe at most one more burst.
    pub fn charge(&self, Requester { priority, client }: Requester, time: u64, now: u64) {
        let Allowance { burst, recovery } = Allowance::of(priority);
        let Ok(whole_at) = self.0.get_or_insert_with(&(priority as u8, client), || {
            Ok::<_, std::convert::Infallible>(Arc::default())
        });
        whole_at
            .update(Relaxed, Relaxed, |at| (at.max(now) + time * recovery).min(now + 2 * burst * recovery));
    }
}
