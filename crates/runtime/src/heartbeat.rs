//! Proof that each event loop of this process still turns. The keeper reads these counters to find a loop that hangs.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// For each running event loop, by the kernel's ID of its thread: how often it has ticked.
pub type Heartbeats = BTreeMap<u32, u64>;

static HEARTBEATS: Mutex<Heartbeats> = Mutex::new(Heartbeats::new());

/// Returns the current count of each event loop.
pub fn all() -> Heartbeats {
    HEARTBEATS.lock().clone()
}

pub(crate) fn beat() {
    *HEARTBEATS.lock().entry(this_thread()).or_default() += 1;
}

/// Unlists a loop that ends normally. A loop that panics stays listed, so the keeper sees it as hanging.
pub(crate) fn end() {
    HEARTBEATS.lock().remove(&this_thread());
}

fn this_thread() -> u32 {
    rustix::thread::gettid().as_raw_pid().unsigned_abs()
}
