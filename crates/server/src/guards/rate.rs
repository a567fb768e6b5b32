//! Per-client rate limits, by the generic cell rate algorithm. The state of a client is one number: the time at which
//! its full burst is available again.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use quick_cache::sync::Cache;

use crate::client::network_of;

/// Beyond this many clients, the least active are forgotten, and so start afresh.
const MAX_CLIENTS: usize = 8192;

/// For each limit and client, the time in microseconds at which its full burst is available again.
pub struct Rates(Cache<(u32, u128), Arc<AtomicU64>>);

impl Rates {
    pub fn new() -> Self {
        Self(Cache::new(MAX_CLIENTS))
    }

    /// Counts a request, or returns the time until one would be allowed. A refused request does not count.
    pub fn take(
        &self,
        limit: u32,
        client: IpAddr,
        interval: Duration,
        burst: u32,
        now_millis: u64,
    ) -> Result<(), Duration> {
        let Ok(whole_at) = self.0.get_or_insert_with(&(limit, network_of(client)), || {
            Ok::<_, std::convert::Infallible>(Arc::default())
        });
        let (now, interval) = (now_millis * 1000, (interval.as_micros() as u64).max(1));
        let latest = now.saturating_add(interval.saturating_mul(u64::from(burst) - 1));
        let taken = whole_at
            .try_update(Relaxed, Relaxed, |at| (at <= latest).then(|| at.max(now).saturating_add(interval)));
        taken.map(drop).map_err(|at| Duration::from_micros(at - latest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_one_request_for_each_interval() {
        let rates = Rates::new();
        let take =
            |client: &str, now| rates.take(1, client.parse().unwrap(), Duration::from_secs(10), 2, now);
        assert_eq!([take("fd00::1", 0), take("fd00::2", 0)], [Ok(()), Ok(())]);
        assert_eq!(take("fd00::3", 4000), Err(Duration::from_secs(6)));
        assert_eq!(take("fd00:0:0:1::1", 4000), Ok(()));
        assert_eq!(
            [take("fd00::1", 10_000), take("fd00::1", 10_000)],
            [Ok(()), Err(Duration::from_secs(10))]
        );
    }
}
