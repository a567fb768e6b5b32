//! Rate limits for each client, by the generic cell rate algorithm: one number for each, the time at which its
//! allowance is whole again.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use quick_cache::sync::Cache;

/// Beyond this, the clients that ask least are forgotten, and so start afresh.
const MAX_CLIENTS: usize = 8192;

/// By limit and client, in microseconds.
pub struct Rates(Cache<(u32, u128), Arc<AtomicU64>>);

impl Rates {
    pub fn new() -> Self {
        Self(Cache::new(MAX_CLIENTS))
    }

    /// Fails with the time until a request would pass. One that is refused does not count.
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

/// One IPv6 subscriber has a whole /64 to choose addresses from.
fn network_of(client: IpAddr) -> u128 {
    match client {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits() >> 64 << 64,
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
