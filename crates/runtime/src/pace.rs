//! Giving up on a body that only trickles in. A limit on silence alone is met by one byte a minute.

use std::task::Poll;
use std::time::Duration;

use crate::{Body, Timer, event_loop};

impl Body {
    /// Fails once the body has fallen behind `bytes_per_second` by more than `patience`. Only time spent waiting for
    /// it counts, and being ahead earns nothing for later.
    pub fn at_least(mut self, bytes_per_second: u64, patience: Duration) -> Self {
        let (length, mut allowance, mut timer, mut waits_since) =
            (self.length(), patience, Timer::default(), None);
        let pieces = futures_util::stream::poll_fn(move |cx| {
            let Poll::Ready(next) = self.poll_piece(cx) else {
                waits_since.get_or_insert_with(event_loop::ticks);
                return timer
                    .poll_lagging_client(cx, allowance, patience - allowance)
                    .map(|fault| Some(Err(fault)));
            };
            timer.reset();
            if let Ok(Some(piece)) = &next {
                let waited = waits_since.take().map_or(0, |since| event_loop::ticks() - since);
                let earned = Duration::from_secs_f64(piece.len() as f64 / bytes_per_second as f64);
                allowance = (allowance + earned).saturating_sub(Duration::from_millis(waited)).min(patience);
            }
            Poll::Ready(next.transpose())
        });
        Self::new(length, pieces)
    }
}
