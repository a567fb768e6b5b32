//! The event loop: a single-threaded Tokio runtime, with the clock and the memory budget that its tasks use.

use std::cell::{Cell, RefCell};
use std::io;
use std::task::Poll;
use std::time::Duration;

use forecourt_wire::{Clock, Timestamp};

use crate::{Budget, Charge, ThreadPool, heartbeat, thread_pool, timer};

/// How often timers are checked, and so how late one may fire.
pub const TICK: Duration = Duration::from_millis(100);

thread_local! {
    static CLOCK: RefCell<Clock> = RefCell::new(Clock::system());
    static BUDGET: RefCell<Budget> = RefCell::new(Budget::new(usize::MAX));
    static STOPPING: Cell<bool> = const { Cell::new(false) };
    static WINDING_DOWN: Cell<bool> = const { Cell::new(false) };
}

/// Makes this thread an event loop until `main` ends. Tasks still running then are dropped.
pub fn run<T>(clock: Clock, main: impl Future<Output = T>) -> io::Result<T> {
    CLOCK.set(clock);
    STOPPING.set(false);
    WINDING_DOWN.set(false);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(thread_pool::THREADS)
        .thread_name("blocking")
        .build_local(Default::default())?;
    runtime.spawn_local(async {
        loop {
            heartbeat::beat();
            tokio::time::sleep(TICK).await;
            timer::wake_due(ticks());
        }
    });
    let outcome = runtime.block_on(main);
    heartbeat::end();
    // A name lookup cannot be cancelled, and must not hold up a stop.
    runtime.shutdown_timeout(Duration::from_secs(1));
    Ok(outcome)
}

/// See [`Clock::now`].
#[inline]
pub fn now() -> Timestamp {
    CLOCK.with_borrow(Clock::now)
}

/// See [`Clock::ticks`].
#[inline]
pub fn ticks() -> u64 {
    CLOCK.with_borrow(Clock::ticks)
}

/// Sets the budget that this loop's buffers count against. Before this call there is no limit.
pub fn set_budget(budget: Budget) {
    BUDGET.set(budget);
}

/// Calls `action` with this loop's budget.
pub fn with_budget<T>(action: impl FnOnce(&Budget) -> T) -> T {
    BUDGET.with_borrow(action)
}

/// Calls [`Budget::charge`] on this loop's budget.
pub fn charge(bytes: usize) -> Charge {
    with_budget(|budget| budget.charge(bytes))
}

/// Wakes every task that waits with a timer, so that the idle ones can see [`is_stopping`] and end.
pub fn begin_stop() {
    STOPPING.set(true);
    begin_retire();
}

/// Begins to wind down without stopping: clients are asked to send their next request elsewhere, but no connection is
/// cut.
pub fn begin_retire() {
    WINDING_DOWN.set(true);
    timer::wake_due(u64::MAX);
}

/// Whether this loop is retiring or stopping.
#[inline]
pub fn is_winding_down() -> bool {
    WINDING_DOWN.get()
}

/// Whether [`begin_stop`] has been called on this loop.
#[inline]
pub fn is_stopping() -> bool {
    STOPPING.get()
}

/// Ends once [`begin_stop`] has been called.
pub async fn stopping() {
    let mut timer = timer::Timer::default();
    std::future::poll_fn(|cx| if is_stopping() { Poll::Ready(()) } else { timer.poll(cx, Duration::MAX) })
        .await;
}

/// Runs work that may block on a thread of [`ThreadPool::General`].
pub async fn off_loop<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    ThreadPool::General.run(work).await
}
