//! Limiting how often an open file is checked for changes.

use std::cell::Cell;

use forecourt_wire::Clock;

const CHECKED_IN_A_ROW: u32 = 8;

/// A file is checked on every use, unless it is used more than eight times within one tick of the system's coarse
/// clock, which is a few milliseconds. The check is a system call, and a twentieth of what a busy hit costs.
#[derive(Clone, Default)]
pub struct StatThrottle(Cell<(u64, u32)>);

impl StatThrottle {
    /// Counts one use of the file, and returns whether the file must be checked first.
    #[inline]
    pub fn is_due(&self) -> bool {
        let now = Clock::system().ticks();
        self.0.update(|(tick, uses)| if tick == now { (tick, uses + 1) } else { (now, 1) });
        self.0.get().1 <= CHECKED_IN_A_ROW
    }

    /// Makes the next use check the file again. Call it after a check has failed.
    pub fn reset(&self) {
        self.0.take();
    }
}
