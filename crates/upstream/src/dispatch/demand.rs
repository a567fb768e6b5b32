//! The dispatcher's view of the demand on its pool: who has had the time, what a request usually costs, and whether the
//! pool is overloaded.

use serde::{Deserialize, Serialize};

use super::class::{CLASSES, Priority, Requester};
use super::overload::{MIN_WAITING, OverloadDetector, SLOW_WAIT};
use super::{Dispatcher, SlotRequest};
use crate::url_kinds::{UrlKind, UrlTime, UrlTimes};

/// The average cost follows about this many of the latest requests.
const AVERAGE_OF: u64 = 32;
/// A request that has held its slot for more milliseconds, such as an event stream, counts as this many in the queue.
const MAX_COST: u64 = 30_000;

#[derive(Default)]
pub(super) struct Demand {
    pub detector: OverloadDetector,
    all: TimeUsed,
    classes: [TimeUsed; CLASSES],
    refused: [u64; CLASSES],
    urls: UrlTimes,
    challenges: ChallengeCounts,
}

/// Requests that have ended, with times in milliseconds.
#[derive(Default)]
struct TimeUsed {
    requests: u64,
    total: u64,
    average: f64,
}

/// What the dispatcher is told about a request when its slot is released.
pub(crate) struct SlotUse {
    pub requester: Requester,
    pub since: u64,
    /// For a request that has waited: the microseconds that its turn was counted as.
    pub assumed_cost: Option<i64>,
    /// Set if the pool was busy when the request began.
    pub url: Option<Box<UrlKind>>,
}

/// The two steps of a challenge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChallengeStep {
    Cookie,
    Work,
}

/// What has become of a challenge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChallengeEvent {
    Sent,
    Passed,
    /// The client has come back without doing what it was asked.
    Skipped,
}

/// The demand on a pool since the server started, in the status API.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DemandStatus {
    pub overloaded: bool,
    pub overloads: u64,
    pub overloaded_seconds: f64,
    /// How long ago the latest overload ended.
    pub seconds_since_overload: Option<u64>,
    pub classes: Vec<ClassStatus>,
    /// The kinds of URL that have taken the most time while the pool was busy, the costliest first.
    pub urls: Vec<UrlTime>,
    /// The same time, by the few fixed shapes of URL.
    pub url_shapes: Vec<UrlTime>,
    pub challenges: ChallengeCounts,
}

/// One class of the queue in the status API.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClassStatus {
    pub name: String,
    pub queued: u64,
    pub requests: u64,
    /// The time for which its requests have held slots.
    pub seconds: f64,
    pub refused: u64,
}

/// How often each step of the challenge was sent, and passed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ChallengeCounts {
    pub cookie_sent: u64,
    pub cookie_passed: u64,
    pub work_sent: u64,
    pub work_passed: u64,
}

impl TimeUsed {
    #[inline]
    fn add(&mut self, time: u64) {
        self.requests += 1;
        self.total += time;
        self.average += (time.min(MAX_COST) as f64 - self.average) / self.requests.min(AVERAGE_OF) as f64;
    }
}

impl Dispatcher {
    /// The microseconds that a request is assumed to take until it has ended.
    pub fn usual_cost(&self) -> i64 {
        (self.demand.all.average.max(1.0) * 1000.0) as i64
    }

    /// Counts the time for which a request has held its slot.
    pub fn account(&mut self, used: &SlotUse, now: u64) {
        let time = now.saturating_sub(used.since);
        let cost = time.clamp(1, MAX_COST);
        self.demand.all.add(time);
        self.demand.classes[used.requester.priority as usize].add(time);
        self.demand.detector.note_busy(cost as f64);
        if let Some(assumed) = used.assumed_cost {
            self.queue.correct(used.requester, cost as i64 * 1000 - assumed);
        }
        if let Some(url) = &used.url {
            self.demand.urls.add(url, time as f64 / 1000.0);
        }
    }

    #[inline]
    pub fn is_overloaded(&self, now: u64) -> bool {
        self.demand.detector.is_overloaded(now)
    }

    /// Whether the pool is overloaded, or a visitor has been waiting for long.
    pub fn is_slow(&self, now: u64) -> bool {
        self.is_overloaded(now)
            || Priority::ALL.into_iter().any(|class| self.slow_since(class, now).is_some())
    }

    /// Whether requests of this class are challenged now, where their site allows it.
    pub fn wants_challenge(&self, priority: Priority, now: u64) -> bool {
        self.demand.detector.wants_challenge(priority, now)
    }

    /// Counts a challenge to a request of this class.
    pub fn note_challenge(&mut self, priority: Priority, step: ChallengeStep, event: ChallengeEvent) {
        let Demand { detector, all, classes, challenges, .. } = &mut self.demand;
        let cost = all.average.max(classes[priority as usize].average);
        detector.note_diverted(priority, if event == ChallengeEvent::Sent { cost } else { -cost });
        match (step, event) {
            (ChallengeStep::Cookie, ChallengeEvent::Sent) => challenges.cookie_sent += 1,
            (ChallengeStep::Cookie, ChallengeEvent::Passed) => challenges.cookie_passed += 1,
            (ChallengeStep::Work, ChallengeEvent::Sent) => challenges.work_sent += 1,
            (ChallengeStep::Work, ChallengeEvent::Passed) => challenges.work_passed += 1,
            (_, ChallengeEvent::Skipped) => {}
        }
    }

    pub(super) fn must_challenge(&self, request: &SlotRequest, now: u64) -> bool {
        request.can_be_challenged && self.wants_challenge(request.requester.priority, now)
    }

    /// Looks for the signs of an overload.
    #[inline]
    pub(super) fn watch_demand(&mut self, now: u64) {
        if self.demand.detector.is_period_over(now) {
            let slots = self.usable_slots(now);
            self.demand.detector.end_period(slots, now);
        }
        // Requests that wait for a worker to start are no overload.
        if self.queue.len() >= MIN_WAITING && self.usable_slots(now) > 0 {
            for class in Priority::ALL {
                if self.queue.len_of(class) >= MIN_WAITING
                    && let Some(since) = self.slow_since(class, now)
                {
                    self.demand.detector.note_pressure(class, since, now);
                }
            }
        }
    }

    /// Counts a request for which the queue had no place or no time.
    pub(super) fn note_turned_away(&mut self, priority: Priority, now: u64) {
        self.demand.refused[priority as usize] += 1;
        if priority != Priority::Background && self.usable_slots(now) > 0 {
            self.demand.detector.note_pressure(priority, now, now);
        }
    }

    pub(super) fn demand_status(&self, now: u64) -> DemandStatus {
        let Demand { detector, classes, refused, urls, challenges, .. } = &self.demand;
        let class = |priority: Priority| ClassStatus {
            name: priority.token().into(),
            queued: self.queue.len_of(priority) as u64,
            requests: classes[priority as usize].requests,
            seconds: classes[priority as usize].total as f64 / 1000.0,
            refused: refused[priority as usize],
        };
        let (overloads, length) = detector.totals(now);
        DemandStatus {
            overloaded: detector.is_overloaded(now),
            overloads,
            overloaded_seconds: length as f64 / 1000.0,
            seconds_since_overload: detector.time_since(now).map(|time| time / 1000),
            classes: Priority::ALL.map(class).into(),
            urls: urls.costliest(),
            url_shapes: urls.by_shape(),
            challenges: *challenges,
        }
    }

    /// When the oldest request of a class of visitors arrived, if that is long ago.
    fn slow_since(&self, priority: Priority, now: u64) -> Option<u64> {
        let since = self.queue.oldest_since(priority)?;
        (priority != Priority::Background && now >= since + SLOW_WAIT).then_some(since)
    }

    /// The slots of the servers that take requests. Backups count only while no other server is up.
    fn usable_slots(&self, now: u64) -> u64 {
        let tiers = || self.members.iter().filter_map(|member| member.tier(now));
        let best = tiers().min().filter(|tier| tier.is_usable());
        tiers().filter(|tier| Some(*tier) == best).count() as u64 * u64::from(self.settings.max_active)
    }
}
