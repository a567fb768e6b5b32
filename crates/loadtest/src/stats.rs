//! Adds up the results of requests, in memory that does not grow with their number.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use forecourt_runtime::http_client::{FetchError, Received};
use forecourt_wire::{Name, ResponseHead};
use hdrhistogram::Histogram;
use serde::Serialize;

use super::connection;

/// The most steps in the timeline. When a run needs more, neighbouring steps are merged.
const MAX_STEPS: usize = 100;
const FIRST_STEP: Duration = Duration::from_millis(125);
const MAX_CAUSES: usize = 32;
/// The points of the latency curve, for each nine of a percentile.
const POINTS_PER_NINE: u32 = 12;
const MAX_NINES: f64 = 4.0;

/// The times and the outcome of one request.
pub struct TimedRequest {
    /// When the request should have been sent. This is earlier than `sent` if it had to wait for a connection.
    pub due: Instant,
    pub sent: Instant,
    pub ended: Instant,
    pub outcome: Result<Received, FetchError>,
    pub connections: u64,
    pub bytes: u64,
}

/// Records the requests of one run.
pub struct Recorder {
    /// The counts so far. The rates and percentiles are filled in at the end.
    totals: RunStats,
    last_response: Duration,
    latency: Timings,
    first_byte: Timings,
    waited: Timings,
    step: Duration,
    steps: Vec<Timings>,
}

/// A histogram of durations, in microseconds.
#[derive(Clone)]
struct Timings(Histogram<u64>);

/// The results of one run. Latencies are in milliseconds.
#[derive(Clone, Default, Serialize)]
pub struct RunStats {
    pub seconds: f64,
    pub requests: u64,
    /// The requests that got no complete response, or a status of 400 or more.
    pub failed: u64,
    pub unsent: Option<u64>,
    pub connections: u64,
    pub bytes: u64,
    /// The rate of requests that got a complete response.
    pub requests_per_second: f64,
    pub bytes_per_second: f64,
    pub cache_hits: Option<u64>,
    pub statuses: BTreeMap<u16, u64>,
    /// The number of requests that got no complete response, by cause.
    pub faults: BTreeMap<String, u64>,
    pub latency: Option<Percentiles>,
    pub first_byte: Option<Percentiles>,
    pub waited: Option<Percentiles>,
    /// Pairs of a share of the requests and the time within which that share was answered.
    #[serde(skip)]
    pub curve: Vec<(f64, f64)>,
    /// Pairs of a second of the run and the latency of the requests that ended around it.
    #[serde(skip)]
    pub timeline: Vec<(f64, Percentiles)>,
}

/// The distribution of a time, in milliseconds.
#[derive(Clone, Copy, Serialize)]
pub struct Percentiles {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl Recorder {
    pub fn new() -> Self {
        let [latency, first_byte, waited] = [3; 3].map(Timings::with_digits);
        let (totals, last_response, steps) = Default::default();
        Self { totals, last_response, latency, first_byte, waited, step: FIRST_STEP, steps }
    }

    /// The number of requests so far.
    pub fn requests(&self) -> u64 {
        self.totals.requests
    }

    /// The number of failed requests so far.
    pub fn failed(&self) -> u64 {
        self.totals.failed
    }

    /// Records a request of the run that began at `start`.
    pub fn add(&mut self, start: Instant, sample: &TimedRequest) {
        let TimedRequest { due, sent, ended, outcome, connections, bytes } = sample;
        let totals = &mut self.totals;
        totals.requests += 1;
        totals.failed += u64::from(!outcome.as_ref().is_ok_and(|response| response.head.status.0 < 400));
        totals.connections += connections;
        totals.bytes += bytes;
        self.waited.add(*sent - *due);
        match outcome {
            Ok(Received { head, head_at, .. }) => {
                *totals.statuses.entry(head.status.0).or_default() += 1;
                is_hit(head).inspect(|is_hit| *totals.cache_hits.get_or_insert(0) += u64::from(*is_hit));
                self.first_byte.add(*head_at - *due);
                self.last_response = self.last_response.max(*ended - start);
            }
            Err(error) => {
                let cause = connection::cause(error);
                let has_room = totals.faults.len() < MAX_CAUSES || totals.faults.contains_key(&cause);
                *totals.faults.entry(if has_room { cause } else { "other causes".into() }).or_default() += 1;
            }
        }
        // Timeouts count towards the latency, and other failures do not. Leaving out the slowest requests would flatter
        // the server, and so would counting refusals as quick answers.
        if matches!(outcome, Ok(_) | Err(FetchError::Timeout)) {
            self.latency.add(*ended - *due);
            self.step_at(*ended - start).add(*ended - *due);
        }
    }

    /// The results so far. `sending` is the time during which requests were sent.
    pub fn figures(&self, sending: Duration) -> RunStats {
        let seconds = sending.max(self.last_response).as_secs_f64();
        let step = self.step.as_secs_f64();
        let steps = self.steps.iter().enumerate();
        RunStats {
            seconds,
            requests_per_second: self.totals.statuses.values().sum::<u64>() as f64 / seconds,
            bytes_per_second: self.totals.bytes as f64 / seconds,
            latency: self.latency.spread(),
            first_byte: self.first_byte.spread(),
            waited: self.waited.spread(),
            curve: self.latency.curve(),
            timeline: steps
                .filter_map(|(at, times)| Some(((at as f64 + 0.5) * step, times.spread()?)))
                .collect(),
            ..self.totals.clone()
        }
    }

    fn step_at(&mut self, time: Duration) -> &mut Timings {
        while time >= self.step * MAX_STEPS as u32 {
            self.steps = self.steps.chunks(2).map(Timings::merged).collect();
            self.step *= 2;
        }
        let at = (time.as_nanos() / self.step.as_nanos()) as usize;
        if at >= self.steps.len() {
            self.steps.resize(at + 1, Timings::with_digits(2));
        }
        &mut self.steps[at]
    }
}

/// Whether `Cache-Status` reports a hit in any cache. `None` if the response has no such header.
fn is_hit(head: &ResponseHead) -> Option<bool> {
    let says_hit =
        |cache: &[u8]| cache.split(|byte| *byte == b';').skip(1).any(|part| part.trim_ascii() == b"hit");
    head.headers.list(Name::new("Cache-Status")).map(says_hit).reduce(|one, other| one || other)
}

impl Timings {
    fn with_digits(digits: u8) -> Self {
        Self(Histogram::new(digits).expect("a histogram can keep up to five digits"))
    }

    fn merged(parts: &[Self]) -> Self {
        let mut all = Self::with_digits(2);
        parts.iter().for_each(|part| all.0.add(&part.0).expect("the histogram grows as needed"));
        all
    }

    fn add(&mut self, time: Duration) {
        self.0.record(time.as_micros() as u64).expect("the histogram grows as needed");
    }

    fn at(&self, share: f64) -> f64 {
        self.0.value_at_quantile(share) as f64 / 1000.0
    }

    fn spread(&self) -> Option<Percentiles> {
        let [min, p50, p90, p95, p99, p999, max] =
            [0.0, 0.5, 0.9, 0.95, 0.99, 0.999, 1.0].map(|share| self.at(share));
        let mean = self.0.mean() / 1000.0;
        (!self.0.is_empty()).then_some(Percentiles { min, mean, p50, p90, p95, p99, p999, max })
    }

    /// The points of the latency curve. It goes as far into the tail as the number of requests can support.
    fn curve(&self) -> Vec<(f64, f64)> {
        let last = (self.0.len() as f64).log10().min(MAX_NINES);
        let nines = (0..).map(|point| f64::from(point) / f64::from(POINTS_PER_NINE));
        let shares = nines.take_while(|nines| *nines <= last).map(|nines| 1.0 - 0.1_f64.powf(nines));
        let mut curve: Vec<_> = shares.map(|share| (share, self.at(share))).collect();
        curve.extend(
            (!curve.is_empty() && last < MAX_NINES).then(|| (1.0 - 0.1_f64.powf(last), self.at(1.0))),
        );
        curve
    }
}

#[cfg(test)]
mod tests {
    use forecourt_wire::Status;

    use super::*;

    /// Each request is due, sent and ended at these milliseconds, with this status or a fault.
    fn recorder(requests: impl IntoIterator<Item = ([u64; 3], Result<u16, FetchError>)>) -> Recorder {
        let (start, mut recorder) = (Instant::now(), Recorder::new());
        for (times, outcome) in requests {
            let [due, sent, ended] = times.map(|time| start + Duration::from_millis(time));
            let head = |status| ResponseHead::new(Status(status));
            let outcome =
                outcome.map(|status| Received { head: head(status), head_at: ended, keep_alive: false });
            recorder.add(start, &TimedRequest { due, sent, ended, outcome, connections: 1, bytes: 100 });
        }
        recorder
    }

    #[track_caller]
    fn assert_near(found: f64, expected: f64) {
        assert!((found - expected).abs() <= expected / 500.0, "{found} is not {expected}");
    }

    #[test]
    fn percentiles_and_rates_are_those_of_the_requests() {
        let figures =
            recorder((1..=1000).map(|time| ([0, 0, time], Ok(200)))).figures(Duration::from_secs(2));
        let Percentiles { min, mean, p50, p90, p99, max, .. } = figures.latency.unwrap();
        for (found, expected) in
            [min, mean, p50, p90, p99, max].into_iter().zip([1, 500, 500, 900, 990, 1000])
        {
            assert_near(found, expected.into());
        }
        assert_eq!([figures.requests_per_second, figures.bytes_per_second], [500.0, 50_000.0]);
    }

    #[test]
    fn waiting_to_be_sent_is_part_of_the_latency() {
        let figures = recorder([([100, 900, 1000], Ok(200))]).figures(Duration::ZERO);
        assert_near(figures.latency.unwrap().p50, 900.0);
        assert_near(figures.waited.unwrap().p50, 800.0);
    }

    #[test]
    fn a_timeout_is_slow_and_a_hang_up_is_not_fast() {
        let requests = [
            ([0, 0, 1], Err(FetchError::Closed)),
            ([0, 0, 500], Ok(503)),
            ([0, 0, 30_000], Err(FetchError::Timeout)),
        ];
        let figures = recorder(requests).figures(Duration::from_secs(1));
        assert_near(figures.latency.unwrap().min, 500.0);
        assert_near(figures.latency.unwrap().max, 30_000.0);
        assert_eq!((figures.failed, figures.seconds, figures.requests_per_second), (3, 1.0, 1.0));
    }

    #[test]
    fn a_long_run_with_many_causes_stays_small_and_loses_no_request() {
        let answered = (0..5000).map(|minute| ([0, 0, 20].map(|time| minute * 60_000 + time), Ok(200)));
        let broken = (0..500).map(|cause| ([0; 3], Err(std::io::Error::other(cause.to_string()).into())));
        let recorder = recorder(answered.chain(broken));
        assert!((MAX_STEPS / 2..=MAX_STEPS).contains(&recorder.steps.len()));
        assert_eq!(recorder.steps.iter().map(|times| times.0.len()).sum::<u64>(), 5000);
        assert_eq!(
            (recorder.totals.faults.len(), recorder.totals.faults.values().sum::<u64>()),
            (MAX_CAUSES + 1, 500)
        );
    }
}
