//! A histogram of how long requests have waited for an origin.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::counters::add;

/// The upper ends of the buckets in microseconds, ten for each power of ten from 0.1 ms to 100 s. One more bucket
/// takes the rest.
const BOUNDS: [u64; 61] = {
    let (steps, mut bounds, mut at) = ([100, 125, 160, 200, 250, 320, 400, 500, 630, 800], [0; _], 0);
    while at < bounds.len() {
        bounds[at] = steps[at % 10] * 10_u64.pow(at as u32 / 10);
        at += 1;
    }
    bounds
};

pub(super) struct WaitCounters {
    buckets: [AtomicU64; BOUNDS.len() + 1],
    micros: AtomicU64,
}

/// The waits of all event loops, added up.
#[derive(Clone)]
pub struct WaitHistogram {
    buckets: [u64; BOUNDS.len() + 1],
    pub micros: u64,
}

impl Default for WaitCounters {
    fn default() -> Self {
        Self { buckets: [const { AtomicU64::new(0) }; _], micros: 0.into() }
    }
}

impl WaitCounters {
    #[inline]
    pub fn count(&self, micros: u64) {
        add(&self.buckets[BOUNDS.partition_point(|bound| *bound < micros)], 1);
        add(&self.micros, micros);
    }
}

impl Default for WaitHistogram {
    fn default() -> Self {
        Self { buckets: [0; _], micros: 0 }
    }
}

impl WaitHistogram {
    pub(super) fn sum<'a>(all: impl Iterator<Item = &'a WaitCounters>) -> Self {
        all.fold(Self::default(), |sum, own| Self {
            buckets: std::array::from_fn(|at| sum.buckets[at] + own.buckets[at].load(Relaxed)),
            micros: sum.micros + own.micros.load(Relaxed),
        })
    }

    pub(super) fn since(&self, earlier: &Self) -> Self {
        let buckets = std::array::from_fn(|at| self.buckets[at] - earlier.buckets[at]);
        Self { buckets, micros: self.micros - earlier.micros }
    }

    /// The number of requests that have waited.
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// How many requests waited at most this long. This is exact for 1, 2.5 and 5 times a power of ten.
    pub fn count_up_to(&self, micros: u64) -> u64 {
        self.buckets[..BOUNDS.partition_point(|bound| *bound <= micros)].iter().sum()
    }

    /// The milliseconds within which this fraction of the requests was answered. It is accurate to 25%.
    pub(super) fn quantile(&self, part: f64) -> Option<f64> {
        let mut rank = self.count() as f64 * part;
        for (at, count) in self.buckets.iter().enumerate().filter(|(_, count)| **count > 0) {
            if rank <= *count as f64 {
                let [low, high] =
                    [at.saturating_sub(1), at.min(BOUNDS.len() - 1)].map(|at| BOUNDS[at] as f64);
                return Some((low + (high - low) * rank / *count as f64).round() / 1000.0);
            }
            rank -= *count as f64;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_within_a_bucket_of_the_true_one_even_at_the_ends() {
        let counters = WaitCounters::default();
        assert_eq!(WaitHistogram::sum([&counters].into_iter()).quantile(0.5), None);
        (1..=1000).for_each(|millis| counters.count(millis * 1000));
        let waits = WaitHistogram::sum([&counters].into_iter());
        for (part, expected) in [(0.5, 500.0), (0.9, 900.0), (0.99, 990.0)] {
            assert!((waits.quantile(part).unwrap() - expected).abs() < 1.0, "{part}");
        }
        assert_eq!([1000, 250_000, u64::MAX].map(|micros| waits.count_up_to(micros)), [1, 250, 1000]);
        [0, 3_600_000_000].into_iter().for_each(|micros| counters.count(micros));
        let ends = WaitHistogram::sum([&counters].into_iter()).since(&waits);
        assert_eq!([0.5, 1.0].map(|part| ends.quantile(part)), [Some(0.1), Some(100_000.0)]);
    }
}
