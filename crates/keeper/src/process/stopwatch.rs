//! Measuring how long a child has kept us waiting, without the time in which the keeper itself could not run.
//!
//! When a virtual machine or a container is paused, the clock may go on. After the pause, every child would seem to have
//! been silent for all that time.

use std::time::{Duration, Instant};

/// How long a process may hang before it is replaced.
pub const HANG_LIMIT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(500);

/// Sleeps for half a second, and returns how much time to count for that.
pub async fn tick() -> Duration {
    let start = Instant::now();
    tokio::time::sleep(TICK).await;
    start.elapsed().min(2 * TICK)
}

/// Returns once the condition has been true for `limit` without a break.
pub async fn has_lasted(limit: Duration, condition: impl Fn() -> bool) {
    let mut time = Duration::ZERO;
    while time < limit {
        let interval = tick().await;
        time = if condition() { time + interval } else { Duration::ZERO };
    }
}
