//! Generates the load of one run: when each request is sent, on which thread, and when the run ends.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use forecourt_runtime::http_client::FetchError;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::connection::LoadClient;
use super::stats::{Recorder, RunStats, TimedRequest};
use super::target::LoadTarget;

const PROGRESS_EVERY: Duration = Duration::from_millis(200);
const PROGRESS_STEPS: f64 = 1000.0;
/// Without this pause, a server that has stopped would be tried as fast as the kernel can refuse connections.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(20);

/// The load of one run. It has a number of requests, a duration or both, and ends at whichever comes first.
#[derive(Clone, Copy)]
pub struct LoadPlan {
    pub requests: Option<u64>,
    pub duration: Option<Duration>,
    pub rate: Option<f64>,
    pub concurrency: u32,
    pub threads: u32,
    pub timeout: Duration,
}

/// What the threads of one run share.
struct RunState {
    load: LoadPlan,
    target: LoadTarget,
    start: Instant,
    /// The number of the next request.
    next: AtomicU64,
    recorder: Mutex<Recorder>,
}

impl LoadPlan {
    /// Sends the load to a target, with a progress bar. Returns the results, and whether the user interrupted the run.
    pub async fn apply(
        self,
        target: &LoadTarget,
        title: &str,
        interrupt: &mut Signal,
    ) -> io::Result<(RunStats, bool)> {
        let (target, recorder) = (target.clone(), Mutex::new(Recorder::new()));
        let shared =
            Arc::new(RunState { load: self, target, recorder, next: 0.into(), start: Instant::now() });
        let (stop, mut threads) = (watch::Sender::new(false), JoinSet::new());
        for thread in 0..self.threads {
            let (shared, stop) = (shared.clone(), stop.subscribe());
            let clients = (self.concurrency + thread) / self.threads;
            threads.spawn_blocking(move || shared.run_thread(clients, stop));
        }
        let style =
            ProgressStyle::with_template("{bar:20} {prefix}  {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(PROGRESS_STEPS as u64).with_style(style).with_message(title.to_owned());
        let bar = bar.with_finish(ProgressFinish::AndClear);
        loop {
            tokio::select! {
                ended = threads.join_next() => match ended {
                    Some(outcome) => outcome??,
                    None => break,
                },
                _ = interrupt.recv() => stop.send_modify(|is_stopped| *is_stopped = true),
                () = tokio::time::sleep(PROGRESS_EVERY) => shared.show(&bar),
            }
        }
        let is_interrupted = *stop.borrow();
        Ok((shared.figures(is_interrupted), is_interrupted))
    }

    /// The time that this many requests take at the fixed rate. Zero if there is no fixed rate.
    fn slots(&self, requests: u64) -> Duration {
        self.rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(requests as f64 / rate))
    }

    /// The number of requests to send, or `u64::MAX` if only the duration limits it.
    fn scheduled(&self) -> u64 {
        let in_time =
            self.rate.zip(self.duration).map(|(rate, time)| (rate * time.as_secs_f64()).ceil() as u64);
        self.requests.into_iter().chain(in_time).min().unwrap_or(u64::MAX)
    }
}

impl RunState {
    /// Runs `clients` connections on the current thread. It ends early if `stop` changes or its sender is dropped.
    fn run_thread(self: Arc<Self>, clients: u32, mut stop: watch::Receiver<bool>) -> io::Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let clients: JoinSet<()> = (0..clients).map(|_| self.clone().run_client()).collect();
            tokio::select! {
                _ = clients.join_all() => {}
                _ = stop.changed() => {}
            }
        });
        Ok(())
    }

    async fn run_client(self: Arc<Self>) {
        let mut client = LoadClient::default();
        while let Some(due) = self.next_turn().await {
            let sent = Instant::now();
            let asking = tokio::time::timeout(self.load.timeout, client.send(&self.target));
            let outcome = asking.await.unwrap_or(Err(FetchError::Timeout));
            let is_refused = matches!(outcome, Err(FetchError::Connect(_)));
            let (connections, bytes) = (client.connections, client.trip.bytes);
            let sample = TimedRequest { due, sent, ended: Instant::now(), outcome, connections, bytes };
            self.recorder.lock().add(self.start, &sample);
            if is_refused {
                tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
            }
        }
    }

    /// Waits until the next request is due, and gives the moment from which its latency counts.
    async fn next_turn(&self) -> Option<Instant> {
        let (number, now) = (self.next.fetch_add(1, Relaxed), Instant::now());
        if number >= self.load.scheduled() || self.load.duration.is_some_and(|time| now >= self.start + time)
        {
            return None;
        }
        let due = self.load.rate.map_or(now, |_| self.start + self.load.slots(number));
        if due <= now {
            return Some(due);
        }
        tokio::time::sleep_until(due.into()).await;
        // The timer fires about a millisecond late, which must not count as the server's latency.
        Some(Instant::now())
    }

    fn figures(&self, is_interrupted: bool) -> RunStats {
        let (load, recorder) = (&self.load, self.recorder.lock());
        // At a fixed rate the last request's whole interval belongs to the run, however quickly it was answered.
        let sending = self.start.elapsed().max(load.slots(recorder.requests()));
        let figures = recorder.figures(sending.min(load.duration.unwrap_or(Duration::MAX)));
        let unsent = if is_interrupted { 0 } else { load.scheduled() - recorder.requests() };
        RunStats { unsent: load.rate.map(|_| unsent), waited: load.rate.and(figures.waited), ..figures }
    }

    fn show(&self, bar: &ProgressBar) {
        let (requests, failed) = {
            let recorder = self.recorder.lock();
            (recorder.requests(), recorder.failed())
        };
        let elapsed = self.start.elapsed().as_secs_f64();
        let by_time = self.load.duration.map_or(0.0, |duration| elapsed / duration.as_secs_f64());
        let by_count = requests as f64 / self.load.scheduled() as f64;
        bar.set_prefix(format!("{requests} done, {failed} failed, {:.0}/s", requests as f64 / elapsed));
        bar.set_position((by_time.max(by_count).min(1.0) * PROGRESS_STEPS) as u64);
    }
}
