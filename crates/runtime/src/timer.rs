//! Timeouts that cost two stores to set. Nearly none of them ever fires, so instead of keeping them sorted, the loop
//! walks over all of them once a tick.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use slab::Slab;

use crate::{Fault, event_loop};

thread_local! {
    static WAITS: RefCell<Slab<TimerEntry>> = const { RefCell::new(Slab::new()) };
}

struct TimerEntry {
    due: u64,
    waker: Waker,
    /// The tick since which a client has kept us waiting, or `UNSET` if the wait is not for a client.
    since: u64,
    is_cut: bool,
}

const UNSET: u64 = u64::MAX;
/// The value of `due` for a wait that load shedding has cut short.
const CUT: u64 = 0;
/// Load shedding cuts this fraction of the stalled clients at a time, which spreads the cost of finding them.
const CUT_ONE_IN: usize = 32;
const CUT_AT_LEAST: usize = 8;

/// A reusable timeout. Each wait is measured from its first poll.
pub struct Timer {
    due: u64,
    slot: Option<u32>,
    on_this_loop: PhantomData<*const ()>,
}

impl Default for Timer {
    fn default() -> Self {
        Self { due: UNSET, slot: None, on_this_loop: PhantomData }
    }
}

impl Timer {
    /// The next poll starts a new wait.
    #[inline]
    pub fn reset(&mut self) {
        self.due = UNSET;
    }

    /// Ready once the current wait has lasted for `timeout`.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context, timeout: Duration) -> Poll<()> {
        self.poll_wait(cx, timeout, None)
    }

    /// Like [`Timer::poll`], for a wait that a client causes. It may be cut short to [shed load](crate::load_shedding).
    #[inline]
    pub fn poll_client(&mut self, cx: &mut Context, timeout: Duration) -> Poll<Fault> {
        self.poll_lagging_client(cx, timeout, Duration::ZERO)
    }

    /// Like [`Timer::poll_client`], for a client that has already kept us waiting for `lag`.
    #[inline]
    pub(crate) fn poll_lagging_client(
        &mut self,
        cx: &mut Context,
        timeout: Duration,
        lag: Duration,
    ) -> Poll<Fault> {
        self.poll_wait(cx, timeout, Some(lag))
            .map(|()| if self.due == CUT { Fault::OutOfMemory } else { Fault::TimedOut })
    }

    #[inline]
    fn poll_wait(&mut self, cx: &mut Context, timeout: Duration, lag: Option<Duration>) -> Poll<()> {
        let (now, is_new) = (event_loop::ticks(), self.due == UNSET);
        if is_new {
            self.due = now.saturating_add(timeout.as_millis().try_into().unwrap_or(UNSET));
        }
        if now >= self.due {
            return Poll::Ready(());
        }
        WAITS.with_borrow_mut(|waits| {
            let new = || TimerEntry { due: UNSET, waker: cx.waker().clone(), since: UNSET, is_cut: false };
            let slot = *self.slot.get_or_insert_with(|| waits.insert(new()) as u32);
            let wait = &mut waits[slot as usize];
            if is_new {
                wait.since = lag.map_or(UNSET, |lag| now.saturating_sub(lag.as_millis() as u64));
                wait.is_cut = false;
            } else if wait.is_cut {
                self.due = CUT;
                return Poll::Ready(());
            }
            wait.due = self.due;
            wait.waker.clone_from(cx.waker());
            Poll::Pending
        })
    }

    /// Passes on `progress`, unless it has been pending for longer than `timeout`.
    #[inline]
    pub fn watch<T>(
        &mut self,
        cx: &mut Context,
        timeout: Duration,
        progress: Poll<Result<T, Fault>>,
    ) -> Poll<Result<T, Fault>> {
        if progress.is_pending() {
            return self.poll(cx, timeout).map(|()| Err(Fault::TimedOut));
        }
        self.reset();
        progress
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            // The waker is dropped after the borrow ends: it may be a task's last owner.
            let _wait = WAITS.try_with(|waits| waits.borrow_mut().remove(slot as usize));
        }
    }
}

/// Runs `work`, and returns `None` if it takes longer than `timeout`.
pub async fn within<T>(timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
    let (mut work, mut timer) = (pin!(work), Timer::default());
    std::future::poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
        Poll::Pending => timer.poll(cx, timeout).map(|()| None),
    })
    .await
}

/// As [`within`], for work that only a client can hold up.
pub async fn within_for_client<T>(timeout: Duration, work: impl Future<Output = T>) -> Result<T, Fault> {
    let (mut work, mut timer) = (pin!(work), Timer::default());
    std::future::poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
        Poll::Pending => timer.poll_client(cx, timeout).map(Err),
    })
    .await
}

/// Cuts short the longest waits for clients among those that have lasted at least `least`, and returns how many. Some
/// may be over already, because resetting a timer does not update the table.
pub(crate) fn cut_longest(least: Duration) -> usize {
    let Some(latest) = event_loop::ticks().checked_sub(least.as_millis() as u64) else { return 0 };
    WAITS.with_borrow_mut(|waits| {
        let mut long: Vec<_> =
            waits.iter_mut().map(|(_, wait)| wait).filter(|wait| wait.since <= latest).collect();
        let count = (long.len() / CUT_ONE_IN).max(CUT_AT_LEAST);
        if long.len() > count {
            long.select_nth_unstable_by_key(count, |wait| wait.since);
            long.truncate(count);
        }
        for wait in &mut long {
            (wait.since, wait.is_cut) = (UNSET, true);
            wait.waker.wake_by_ref();
        }
        long.len()
    })
}

pub(crate) fn wake_due(now: u64) {
    WAITS.with_borrow_mut(|waits| {
        for (_, wait) in waits.iter_mut().filter(|(_, wait)| wait.due <= now) {
            wait.due = UNSET;
            wait.waker.wake_by_ref();
        }
    });
}
