//! Notices when a pool is overloaded, and when that is over. Times are in milliseconds.
//!
//! An overload begins when requests have been piling up, or been refused, for a second. A challenge then turns a flood
//! away, which empties the queue although the flood goes on. So the overload also lasts for as long as the requests that
//! were challenged and have not come back would fill the pool.

use super::class::{CLASSES, Priority};

/// The queue is slow once a visitor has waited this long.
pub(super) const SLOW_WAIT: u64 = 500;
/// A class with fewer requests waiting is behind some slow pages, and not under a flood.
pub(super) const MIN_WAITING: usize = 5;
/// How long pressure must last to be an overload. It is also the period over which demand is added up.
const ONSET: u64 = 1000;
/// How long an overload lasts after its last sign.
const HOLD: u64 = 5000;
/// The part of the pool's time that demand must take to keep an overload going.
const FULL: f64 = 0.9;

#[derive(Default)]
pub(super) struct OverloadDetector {
    classes: [ClassPressure; CLASSES],
    /// When the latest overload of any class began, and when it ends unless there is another sign.
    began: u64,
    until: u64,
    /// The number of overloads, and the length of all but the latest.
    count: u64,
    earlier_length: u64,
    period_began: u64,
    /// The slots' time that has been used in this period.
    busy: f64,
}

#[derive(Default)]
struct ClassPressure {
    /// When the present pressure began, and when it was last seen.
    seen: Option<(u64, u64)>,
    overloaded_until: u64,
    /// The time that this period's challenged requests would have taken, less that of those that came back.
    diverted: f64,
}

impl OverloadDetector {
    #[inline]
    pub fn is_overloaded(&self, now: u64) -> bool {
        now < self.until
    }

    /// Whether a class is to be challenged. Those who keep cookies are only if their own class is overloaded.
    pub fn wants_challenge(&self, priority: Priority, now: u64) -> bool {
        let is_overloaded = |class: Priority| now < self.classes[class as usize].overloaded_until;
        match priority {
            // An editor who opens a page full of thumbnails is no crawl.
            Priority::Anonymous => {
                Priority::ALL.into_iter().any(|class| class != Priority::LoggedIn && is_overloaded(class))
            }
            Priority::Session | Priority::Pass => is_overloaded(priority),
            _ => false,
        }
    }

    /// Records that a class has had too many requests since `since`.
    pub fn note_pressure(&mut self, priority: Priority, since: u64, now: u64) {
        let class = &mut self.classes[priority as usize];
        let began = match class.seen {
            Some((began, last)) if now <= last + ONSET => began.min(since),
            _ => since,
        };
        class.seen = Some((began, now));
        if now >= began + ONSET {
            self.prolong(priority, now);
        }
    }

    #[inline]
    pub fn note_busy(&mut self, time: f64) {
        self.busy += time;
    }

    /// Records the cost of a request that was challenged. It is negative for one that has come back.
    pub fn note_diverted(&mut self, priority: Priority, time: f64) {
        self.classes[priority as usize].diverted += time;
    }

    #[inline]
    pub fn is_period_over(&self, now: u64) -> bool {
        now >= self.period_began + ONSET
    }

    /// Ends a period, and prolongs the overload of each class whose challenges have kept these slots from filling.
    pub fn end_period(&mut self, slots: u64, now: u64) {
        let capacity = slots as f64 * (now - self.period_began) as f64;
        for priority in Priority::ALL {
            let diverted = std::mem::take(&mut self.classes[priority as usize].diverted);
            if diverted > 0.0
                && self.busy + diverted >= FULL * capacity
                && self.wants_challenge(priority, now)
            {
                self.prolong(priority, now);
            }
        }
        (self.period_began, self.busy) = (now, 0.0);
    }

    /// The number of overloads so far, and their length together.
    pub fn totals(&self, now: u64) -> (u64, u64) {
        (self.count, self.earlier_length + self.until.min(now).saturating_sub(self.began))
    }

    /// How long ago the latest overload ended. It is zero during one.
    pub fn time_since(&self, now: u64) -> Option<u64> {
        (self.count > 0).then(|| now.saturating_sub(self.until))
    }

    fn prolong(&mut self, priority: Priority, now: u64) {
        if !self.is_overloaded(now) {
            self.earlier_length += self.until - self.began;
            (self.count, self.began) = (self.count + 1, now);
        }
        self.until = now + HOLD;
        self.classes[priority as usize].overloaded_until = self.until;
    }
}
