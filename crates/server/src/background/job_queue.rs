//! Starting jobs when it is their turn. Only the server that owns the state does this.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forecourt_records::jobs::SchedulerPass;
use tokio::sync::watch;

use super::job_run;
use crate::insight::Counters;
use crate::pipeline::Pipeline;
use crate::shared::Phase;

/// How often the queues are polled. Nothing announces that a retry is due, a result has expired, or an earlier server
/// has ended a job.
const POLL_WHEN_BUSY: Duration = Duration::from_millis(200);
const POLL_WHEN_QUIET: Duration = Duration::from_secs(1);

/// Counts as a running job until it is dropped, so that a stop waits for it.
struct JobGuard(Arc<Counters>);

/// Runs the scheduler until the server stops serving. It must not be cancelled in mid-pass, because a job that is
/// marked as running must be run.
pub async fn run(mut pipeline: Rc<Pipeline>, mut phase: watch::Receiver<Phase>) {
    let (process, mut plan_updates, mut is_failing) =
        (pipeline.shared.process.clone(), pipeline.loop_state.plan_updates.clone(), false);
    while *phase.borrow_and_update() == Phase::Serving {
        plan_updates.mark_unchanged();
        pipeline = pipeline.latest();
        let is_needed = process.jobs.is_in_use.load(Relaxed) || !pipeline.shared.plan.queues.is_empty();
        let outcome = if is_needed { start_due_jobs(&pipeline).await } else { Ok(None) };
        if let Err(error) = &outcome
            && !is_failing
        {
            process.log.warn(error);
        }
        is_failing = outcome.is_err();
        let pause = outcome.unwrap_or(Some(POLL_WHEN_QUIET));
        tokio::select! {
            () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            () = process.jobs.change.notified() => {}
            changed = plan_updates.changed() => if changed.is_err() { return },
            changed = phase.changed() => if changed.is_err() { return },
        }
    }
    process.jobs.is_owner.store(false, Relaxed);
}

/// Starts the jobs that are due, and returns when to poll again. `None` means that any change will be announced.
async fn start_due_jobs(pipeline: &Rc<Pipeline>) -> Result<Option<Duration>, String> {
    let (shared, _busy) = (&pipeline.shared, JobGuard::new(&pipeline.counters));
    let (queues, clock) = (shared.plan.queues.clone(), shared.clock.clone());
    let SchedulerPass { started, has_news, next_turn, has_jobs, queues } =
        shared.jobs.with_store(move |store| store.round(&queues, clock.now())).await?;
    shared.jobs.was_readable.store(true, Relaxed);
    if has_news {
        let _ = shared.jobs.endings.send(None);
    }
    for job in started {
        let (pipeline, busy) = (pipeline.clone(), JobGuard::new(&pipeline.counters));
        tokio::task::spawn_local(async move { drop((job_run::run(&pipeline, job).await, busy)) });
    }
    let is_busy = queues.iter().any(|queue| queue.queued + queue.running > 0);
    *shared.jobs.queues.lock() = queues;
    let usual = if is_busy { POLL_WHEN_BUSY } else { POLL_WHEN_QUIET };
    let pause = next_turn.map_or(usual, |turn| turn.since(shared.clock.now()).min(usual));
    Ok((has_jobs || !shared.plan.queues.is_empty()).then_some(pause))
}

impl JobGuard {
    fn new(counters: &Arc<Counters>) -> Self {
        counters.jobs.fetch_add(1, Relaxed);
        Self(counters.clone())
    }
}

impl Drop for JobGuard {
    fn drop(&mut self) {
        self.0.jobs.fetch_sub(1, Relaxed);
    }
}
