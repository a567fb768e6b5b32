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
    static WAITS: RefCell<Slab<Wait>> = const { RefCell::new(Slab::new()) };
}

struct Wait {
    due: u64,
    waker: Waker,
}

const UNSET: u64 = u64::MAX;

/// Measures a wait, from when it is first polled.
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

    #[inline]
    pub fn poll(&mut self, cx: &mut Context, patience: Duration) -> Poll<()> {
        let now = event_loop::ticks();
        if self.due == UNSET {
            self.due = now.saturating_add(patience.as_millis().try_into().unwrap_or(UNSET));
        }
        if now >= self.due {
            return Poll::Ready(());
        }
        WAITS.with_borrow_mut(|waits| match self.slot {
            Some(slot) => {
                let wait = &mut waits[slot as usize];
                wait.due = self.due;
                wait.waker.clone_from(cx.waker());
            }
            None => self.slot = Some(waits.insert(Wait { due: self.due, waker: cx.waker().clone() }) as u32),
        });
        Poll::Pending
    }

    /// Passes on `progress`, unless it has been pending for longer than `patience`.
    #[inline]
    pub fn watch<T>(
        &mut self,
        cx: &mut Context,
        patience: Duration,
        progress: Poll<Result<T, Fault>>,
    ) -> Poll<Result<T, Fault>> {
        if progress.is_pending() {
            return self.poll(cx, patience).map(|()| Err(Fault::TimedOut));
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

/// `None` if the work took longer than `patience`.
pub async fn within<T>(patience: Duration, work: impl Future<Output = T>) -> Option<T> {
    let (mut work, mut timer) = (pin!(work), Timer::default());
    std::future::poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
        Poll::Pending => timer.poll(cx, patience).map(|()| None),
    })
    .await
}

pub(crate) fn wake_due(now: u64) {
    WAITS.with_borrow_mut(|waits| {
        for (_, wait) in waits.iter_mut().filter(|(_, wait)| wait.due <= now) {
            wait.due = UNSET;
            wait.waker.wake_by_ref();
        }
    });
}
