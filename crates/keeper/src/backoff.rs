//! How long to wait before restarting a process that has ended. The pause doubles with each failure in a row.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// A process that has worked for this long has its earlier failures forgotten.
const SETTLED: Duration = Duration::from_secs(10);

/// The count of one process's recent failures.
#[derive(Default)]
pub struct RestartDelay {
    failures: u32,
}

impl RestartDelay {
    /// Counts a failure, and returns the pause before the next start. `was_ready_for` is `None` if the process never
    /// became ready. The first crash of a ready process costs no pause.
    pub fn pause_after(&mut self, was_ready_for: Option<Duration>) -> Duration {
        self.failures = match was_ready_for {
            Some(time) if time >= SETTLED => 1,
            Some(_) => self.failures.saturating_add(1),
            None => self.failures.saturating_add(1).max(2),
        };
        let doubled = |times: u32| FIRST_PAUSE.saturating_mul(1 << times.min(16)).min(MAX_PAUSE);
        self.failures.checked_sub(2).map_or(Duration::ZERO, doubled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_and_a_long_life_forgets_them() {
        let mut backoff = RestartDelay::default();
        let mut millis = |life: Option<u64>| backoff.pause_after(life.map(Duration::from_secs)).as_millis();
        assert_eq!([millis(Some(1)), millis(Some(1)), millis(None), millis(None)], [0, 100, 200, 400]);
        assert_eq!((0..100).map(|_| millis(None)).last(), Some(10_000));
        assert_eq!([millis(Some(10)), millis(None)], [0, 100]);
    }

    #[test]
    fn a_process_that_never_started_is_not_tried_again_at_once() {
        assert_eq!(RestartDelay::default().pause_after(None), FIRST_PAUSE);
    }
}
