//! Tells whether a pool has time for work that no visitor is waiting for.

use super::Dispatcher;
use super::member::MemberTier;

/// How much of a pool is in use, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occupancy {
    /// No request is waiting or in progress.
    Idle,
    /// No request is waiting, and more than half of the slots are free.
    Light,
    /// Visitors may want every slot that is left, or no server is up.
    Busy,
}

impl Dispatcher {
    pub fn occupancy(&self, now: u64) -> Occupancy {
        let (mut slots, mut busy, mut streams) = (0, 0, 0);
        // Without `max_active` we do not know how much a server can do at once, so we assume little.
        let has_limit = self.settings.max_active != u32::MAX;
        for member in self.members.iter().filter(|member| member.tier(now) == Some(MemberTier::Up)) {
            slots += if has_limit { u64::from(self.settings.max_active) } else { 2 };
            busy += u64::from(member.busy().saturating_sub(member.streams));
            // An event stream holds a slot for as long as it lasts, but is no work.
            streams += if has_limit { u64::from(member.streams) } else { 0 };
        }
        if !self.queue.is_empty() || 2 * busy >= slots.saturating_sub(streams) {
            Occupancy::Busy
        } else if busy == 0 {
            Occupancy::Idle
        } else {
            Occupancy::Light
        }
    }
}
