//! A minimum transfer rate for bodies. An idle timeout alone is not enough, since one byte a minute satisfies it.

use std::task::Poll;
use std::time::Duration;

use crate::{Body, Timer, event_loop};

impl Body {
    /// Makes the body fail once it has fallen behind `bytes_per_second` by more than `timeout`. Only time spent waiting
    /// for the body counts, and being ahead earns no credit for later.
    pub fn with_min_rate(mut self, bytes_per_second: u64, timeout: Duration) -> Self {
        let (length, mut allowance, mut timer, mut waits_since) =
            (self.length(), timeout, Timer::default(), None);
        let pieces = futures_util::stream::poll_fn(move |cx| {
            let Poll::Ready(next) = self.poll_piece(cx) else {
                waits_since.get_or_insert_with(event_loop::ticks);
                return timer
                    .poll_lagging_client(cx, allowance, timeout - allowance)
                    .map(|fault| Some(Err(fault)));
            };
            timer.reset();
            if let Ok(Some(piece)) = &next {
                let waited = waits_since.take().map_or(0, |since| event_loop::ticks() - since);
                let earned = Duration::from_secs_f64(piece.len() as f64 / bytes_per_second as f64);
                allowance = (allowance + earned).saturating_sub(Duration::from_millis(waited)).min(timeout);
            }
            Poll::Ready(next.transpose())
        });
        Self::new(length, pieces)
    }
}
