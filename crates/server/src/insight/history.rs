//! Keeps the traffic of the last minutes and hours as time series, for the dashboard's charts.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Totals, Traffic, WaitHistogram};

/// The step of each series, in seconds.
pub const STEPS: [u64; 3] = [1, 10, 60];
const MAX_POINTS: u64 = 300;
/// The periods for which a hit ratio is reported, in seconds.
const WINDOWS: [u64; 3] = [10, 100, 1000];

/// One series for each of the [`STEPS`].
pub struct History([Series; STEPS.len()]);

/// The traffic in one step of a series.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HistoryPoint {
    /// When the step began, in seconds since 1970.
    pub time: u64,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub latency: Option<Latency>,
    /// The most requests that were seen waiting for a server at once.
    pub queued: u64,
    /// The most requests that were seen at servers at once.
    pub active: u64,
}

/// Percentiles of how long requests waited for an origin, in milliseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
}

struct Series {
    step: u64,
    points: VecDeque<HistoryPoint>,
    /// The step that is under way, and the totals when it began.
    open: HistoryPoint,
    before: (Traffic, WaitHistogram),
}

impl History {
    pub fn new(second: u64) -> Self {
        Self(STEPS.map(|step| Series {
            step,
            points: VecDeque::new(),
            open: HistoryPoint { time: second - second % step, ..HistoryPoint::default() },
            before: Default::default(),
        }))
    }

    /// Records the queue depths, and ends any step that is over. Call this several times a second. `totals`
    /// is called only when a step ends.
    pub fn observe(&mut self, second: u64, (queued, active): (u64, u64), totals: impl FnOnce() -> Totals) {
        let totals = std::cell::LazyCell::new(totals);
        for series in &mut self.0 {
            let time = second - second % series.step;
            if time != series.open.time {
                series.begin(time, &totals);
            }
            series.open.queued = series.open.queued.max(queued);
            series.open.active = series.open.active.max(active);
        }
    }

    /// The steps that have ended, the oldest first. `None` if this is not one of the [`STEPS`].
    pub fn points(&self, step: u64) -> Option<Vec<HistoryPoint>> {
        Some(self.0.iter().find(|series| series.step == step)?.points.iter().cloned().collect())
    }

    /// The hit ratios, by the number of seconds that each covers.
    pub fn hit_ratios(&self, now: Traffic) -> BTreeMap<String, Option<f64>> {
        let ratio = |window: u64| {
            let series = self.0.iter().find(|series| series.step * MAX_POINTS >= window)?;
            let ended = series.points.iter().rev().take((window / series.step) as usize);
            ended.map(|point| point.traffic).chain([now.since(series.before.0)]).sum::<Traffic>().hit_ratio()
        };
        WINDOWS.into_iter().map(|window| (window.to_string(), ratio(window))).collect()
    }
}

impl Series {
    fn begin(&mut self, time: u64, totals: &Totals) {
        let waits = totals.waits.since(&self.before.1);
        let quantiles = || {
            Some(Latency { p50: waits.quantile(0.5)?, p90: waits.quantile(0.9)?, p99: waits.quantile(0.99)? })
        };
        let ended = std::mem::replace(&mut self.open, HistoryPoint { time, ..HistoryPoint::default() });
        let oldest = time.saturating_sub(MAX_POINTS * self.step);
        let missed = ((ended.time + self.step).max(oldest)..time).step_by(self.step as usize);
        let traffic = totals.traffic.since(self.before.0);
        self.points.push_back(HistoryPoint { traffic, latency: quantiles(), ..ended });
        self.points.extend(missed.map(|time| HistoryPoint { time, ..HistoryPoint::default() }));
        // The clock may have been set forward or back.
        self.points.retain(|point| (oldest..time).contains(&point.time));
        self.before = (totals.traffic, totals.waits.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(hits: u64, misses: u64) -> impl FnOnce() -> Totals {
        let traffic = Traffic { hits, misses, local: 7, ..Traffic::default() };
        move || Totals { traffic, by_class: [0; _], by_reason: Vec::new(), waits: WaitHistogram::default() }
    }

    #[test]
    fn each_ratio_forgets_what_is_older_than_its_window() {
        let mut history = History::new(6000);
        history.observe(6001, (0, 0), totals(0, 10));
        history.observe(6050, (0, 0), totals(0, 10));
        let ratios = |history: &History| {
            history.hit_ratios(totals(10, 10)().traffic).into_values().collect::<Vec<_>>()
        };
        assert_eq!(ratios(&history), [Some(1.0), Some(0.5), Some(0.5)]);
        history.observe(6051, (0, 0), totals(10, 10));
        history.observe(6200, (0, 0), totals(10, 10));
        assert_eq!(ratios(&history), [None, None, Some(0.5)]);
    }

    #[test]
    fn points_stay_few_and_in_order_when_the_clock_jumps() {
        let mut history = History::new(6000);
        for second in [6001, 6002, 9_000_000, 9_000_001, 8_999_990, 8_999_991] {
            history.observe(second, (second % 7, 1), totals(second.min(9000), 0));
            let times: Vec<_> = history.points(1).unwrap().iter().map(|point| point.time).collect();
            assert!(times.len() <= 300 && times.last() == Some(&(second - 1)), "{second}");
            assert!(times.windows(2).all(|pair| pair[1] == pair[0] + 1), "{second}");
        }
        assert!(history.points(2).is_none());
    }
}
