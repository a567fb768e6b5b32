//! Proof that each event loop of this process still turns. The keeper reads these counters to find a loop that hangs.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// For each running event loop, by the kernel's ID of its thread: how often it has ticked.
pub type Heartbeats = BTreeMap<u32, u64>;

static HEARTBEATS: Mutex<Heartbeats> = Mutex::new(Heartbeats::new());

pub fn all() -> Heartbeats {
    HEARTBEATS.lock().clone()
}

pub(crate) fn beat() {
    *HEARTBEATS.lock().entry(this_thread()).or_default() += 1;
}

/// For a loop that ends in good order. One that panics stays listed, and so is found to hang.
pub(crate) fn end() {
    HEARTBEATS.lock().remove(&this_thread());
}

fn this_thread() -> u32 {
    rustix::thread::gettid().as_raw_pid().unsigned_abs()
}
