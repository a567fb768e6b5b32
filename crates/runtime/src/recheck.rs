//! Deciding when an open file is looked at again to see whether it has changed.

use std::cell::Cell;

use forecourt_wire::Clock;

const CHECKED_IN_A_ROW: u32 = 8;

/// A file is checked on every use, unless it is used more than eight times within one tick of the system's coarse
/// clock, which is a few milliseconds. The check is a system call, and a twentieth of what a busy hit costs.
#[derive(Clone, Default)]
pub struct Recheck(Cell<(u64, u32)>);

impl Recheck {
    #[inline]
    pub fn is_due(&self) -> bool {
        let now = Clock::system().ticks();
        self.0.update(|(tick, uses)| if tick == now { (tick, uses + 1) } else { (now, 1) });
        self.0.get().1 <= CHECKED_IN_A_ROW
    }

    /// After a check that failed, so that the next use does not go unchecked.
    pub fn reset(&self) {
        self.0.take();
    }
}
