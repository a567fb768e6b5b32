//! When to ask an ACME authority: for a renewal, and again after a failure.

use std::time::Duration;

use forecourt_wire::Timestamp;
use serde::{Deserialize, Serialize};

use crate::identity::Validity;

pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const HOUR: Duration = MINUTE.saturating_mul(60);
pub(crate) const DAY: Duration = HOUR.saturating_mul(24);

/// The wait after the first failure. Doubling from here makes five attempts in the first hour, which are the failures
/// that Let's Encrypt allows for a name.
const FIRST_WAIT: Duration = MINUTE.saturating_mul(2);
const MAX_WAIT: Duration = HOUR.saturating_mul(6);
/// The longest window of Let's Encrypt's limits. A longer `Retry-After` is taken for a mistake.
const MAX_DEMANDED_WAIT: Duration = DAY.saturating_mul(7);

/// Whether the moment that the authority has `advised` has come, or without advice, whether two thirds have passed of
/// the time that the certificate had left when it was obtained. No advice delays a renewal beyond five sixths.
///
/// The certificate's dates alone would not do: if our clock is ahead of the authority's, each new certificate would be due at once.
pub(crate) fn is_renewal_due(
    validity: Validity,
    obtained: Timestamp,
    advised: Option<Timestamp>,
    now: Timestamp,
) -> bool {
    // Obtained in the future: the clock has been set back since, and only the dates can be believed.
    let start = if obtained.since(now) > HOUR { validity.from } else { obtained };
    let left = validity.until.since(start.max(validity.from));
    let life = if left.is_zero() { validity.until.since(validity.from) } else { left };
    let share = if advised.is_some() { life * 5 / 6 } else { life * 2 / 3 };
    now.since(start) >= share.max(MINUTE) || advised.is_some_and(|advised| now >= advised)
}

/// The failures since the last success.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Backoff {
    pub failures: u32,
    pub error: Option<String>,
    pub failed_at: Timestamp,
    pub retry_at: Timestamp,
}

impl Backoff {
    /// Whether the next attempt may be made now.
    pub fn allows(&self, now: Timestamp) -> bool {
        now >= self.retry_at || self.is_from_the_future(now)
    }

    /// Whether the clock has been set back since the failure. The margin is for the clocks of other fronts.
    pub fn is_from_the_future(&self, now: Timestamp) -> bool {
        self.failed_at.since(now) > HOUR
    }

    /// The state after one more failure. `demanded` is the wait that the authority asked for. `jitter` is from 0 to
    /// 1, and only ever lengthens a wait.
    pub fn after_failure(&self, error: String, demanded: Duration, jitter: f64, now: Timestamp) -> Self {
        let ours = FIRST_WAIT.saturating_mul(2u32.saturating_pow(self.failures)).min(MAX_WAIT);
        let wait = ours.max(demanded.min(MAX_DEMANDED_WAIT)) + ours.mul_f64(jitter / 4.0);
        let failures = self.failures.saturating_add(1);
        Self { failures, error: Some(error), failed_at: now, retry_at: now + wait }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALIDITY: Validity = Validity { from: day(1000), until: day(1090) };

    const fn day(number: u64) -> Timestamp {
        Timestamp(number * 86_400_000)
    }

    fn first_due(obtained: u64, from: u64) -> Option<u64> {
        (from..9999).find(|now| is_renewal_due(VALIDITY, day(obtained), None, day(*now)))
    }

    fn fail(backoff: &Backoff, demanded: Duration, jitter: f64) -> Backoff {
        backoff.after_failure("refused".into(), demanded, jitter, backoff.retry_at)
    }

    #[test]
    fn renewal_is_due_at_two_thirds() {
        assert_eq!(first_due(1000, 1000), Some(1060));
        assert_eq!(first_due(1060, 1060), Some(1080), "a backdated certificate is renewed in time too");
    }

    #[test]
    fn the_authority_can_hasten_a_renewal_and_delay_it_only_a_little() {
        let first_due = |advised| {
            (1000..9999).find(|now| is_renewal_due(VALIDITY, day(1000), Some(day(advised)), day(*now)))
        };
        assert_eq!([900, 1010, 1070, 1200].map(first_due), [1000, 1010, 1070, 1075].map(Some));
    }

    #[test]
    fn a_wrong_clock_neither_hurries_nor_prevents_renewal() {
        assert_eq!(first_due(5000, 5000), Some(5060));
        assert_eq!(first_due(10, 10), Some(70));
        assert_eq!(first_due(5000, 1001), Some(1060), "set right after the certificate came");
    }

    #[test]
    fn waits_double_up_to_a_limit() {
        let mut backoff = Backoff::default();
        let mut minutes = Vec::new();
        for _ in 0..100 {
            backoff = fail(&backoff, Duration::ZERO, 0.0);
            assert!(!backoff.allows(backoff.failed_at + MINUTE) && backoff.allows(backoff.retry_at));
            minutes.push(backoff.retry_at.since(backoff.failed_at).as_secs() / 60);
        }
        assert_eq!(minutes[..10], [2, 4, 8, 16, 32, 64, 128, 256, 360, 360]);
        assert_eq!(minutes[99], 360);
    }

    #[test]
    fn jitter_and_the_authority_only_lengthen_a_wait() {
        let wait = |demanded, jitter| fail(&Backoff::default(), demanded, jitter).retry_at.0 / 1000;
        assert_eq!(wait(Duration::ZERO, 1.0), 150);
        assert_eq!(wait(Duration::from_secs(1), 0.0), 120);
        assert_eq!(wait(DAY, 0.0), 86_400);
        assert_eq!(wait(Duration::MAX, 0.0), 7 * 86_400);
    }

    #[test]
    fn a_failure_under_a_wrong_clock_does_not_block_for_years() {
        assert!(Backoff::default().after_failure("refused".into(), HOUR, 0.0, day(5000)).allows(day(1000)));
    }
}
