//! One pass of the scheduler over the queues. It fails the jobs that can no longer run, deletes expired
//! results, and starts the jobs that are due.

use std::sync::Arc;
use std::time::Duration;

use forecourt_config::JobQueue;
use forecourt_wire::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, Result, params};
use serde::{Deserialize, Serialize};

use super::runner::RunnerLock;
use super::{JobFailure, JobId, JobOutcome, JobStore, MAX_PAUSE, count, end, millis};
use crate::Error;
use crate::database::DatabaseFault;

/// A job that has been started this often is not restarted after a crash, because it may be the cause.
const MAX_STARTS: u32 = 16;

/// Selects the next job to start. A job waits while another with the same merge key runs, or is ahead of it.
const NEXT: &str = "
    SELECT number, tries + 1, is_idempotent FROM jobs AS this WHERE state = 'queued' AND queue = ? AND not_before <= ?
    AND NOT EXISTS (SELECT 1 FROM jobs WHERE likeness = this.likeness AND (state = 'running' OR number < this.number))
    ORDER BY number LIMIT 1";

/// What one pass did and found.
#[derive(Default)]
pub struct SchedulerPass {
    /// The jobs that are now marked as running. The caller must run and end each of them.
    pub started: Vec<StartedJob>,
    /// Jobs may have ended, here or in another process.
    pub has_news: bool,
    /// When a queue's rate or pause next lets a job start.
    pub next_turn: Option<Timestamp>,
    pub has_jobs: bool,
    pub queues: Vec<QueueStatus>,
}

/// A job that the caller must now run.
pub struct StartedJob {
    pub id: JobId,
    pub queue: Arc<JobQueue>,
    /// The number of tries, including this one.
    pub tries: u32,
    pub is_idempotent: bool,
}

/// The figures of one queue, as the status API reports them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueStatus {
    pub name: String,
    pub queued: u32,
    pub running: u32,
    /// Jobs that have a result which has not expired yet.
    pub done: u32,
    pub failed: u32,
    /// What is left of an origin's `Retry-After`.
    pub paused_seconds: u64,
}

impl JobStore {
    /// Makes one pass over the queues.
    pub fn round(&mut self, queues: &[Arc<JobQueue>], now: Timestamp) -> Result<SchedulerPass, Error> {
        if !self.exists() {
            return Ok(SchedulerPass::default());
        }
        if !self.has_checked_times {
            self.database.change(|file| Ok(super::clock::correct_future_times(file, queues, now)?))?;
            self.has_checked_times = true;
        }
        self.database.change(|file| {
            let version = file.pragma_query_value(None, "data_version", |row| row.get(0))?;
            let was_changed = std::mem::replace(&mut self.data_version, version) != version;
            let ended = end_orphans(file, &self.runner, now)? + fail_overdue(file, queues, now)?;
            forget_expired(file, now)?;
            let has_jobs = file.query_row("SELECT EXISTS (SELECT 1 FROM jobs)", [], |row| row.get(0))?;
            let mut round =
                SchedulerPass { has_news: was_changed || ended > 0, has_jobs, ..SchedulerPass::default() };
            for queue in queues {
                round.serve(file, queue, &mut self.runner, now)?;
            }
            Ok(round)
        })
    }
}

impl SchedulerPass {
    fn serve(
        &mut self,
        file: &Connection,
        queue: &Arc<JobQueue>,
        runner: &mut RunnerLock,
        now: Timestamp,
    ) -> Result<(), DatabaseFault> {
        let name = &*queue.name;
        let times = "SELECT last_start, paused_until FROM queues WHERE name = ?";
        let times: Option<(i64, i64)> = file.query_row(times, [name], |row| row.try_into()).optional()?;
        let (last_start, paused_until) = times.unwrap_or_default();
        // A time that is further ahead than it can be was noted before the clock was set back.
        let believable =
            |time, latest| Some(Timestamp(time as u64)).filter(|time| *time <= latest).unwrap_or_default();
        let paused_until = believable(paused_until, now + MAX_PAUSE);
        let mut turn = paused_until.max(believable(last_start, now) + queue.interval);
        let mut running = count(file, "running", name)?;
        while running < queue.concurrency && turn <= now {
            let next = file.prepare_cached(NEXT)?.query_row(params![name, millis(now)], |row| row.try_into());
            let Some((number, tries, is_idempotent)) = next.optional()? else { break };
            runner.acquire()?;
            let start = "UPDATE jobs SET state = 'running', tries = tries + 1, runner = ? WHERE number = ?";
            file.execute(start, [runner.id, number])?;
            let note = "INSERT INTO queues VALUES (?1, ?2, 0) ON CONFLICT DO UPDATE SET last_start = ?2";
            file.execute(note, params![name, millis(now)])?;
            self.started.push(StartedJob { id: JobId(number), queue: queue.clone(), tries, is_idempotent });
            (running, turn) = (running + 1, now + queue.interval);
        }
        self.next_turn = self.next_turn.into_iter().chain(Some(turn).filter(|turn| *turn > now)).min();
        self.queues.push(QueueStatus {
            name: name.into(),
            queued: count(file, "queued", name)?,
            running,
            done: count(file, "done", name)?,
            failed: count(file, "failed", name)?,
            paused_seconds: paused_until.since(now).as_millis().div_ceil(1000) as u64,
        });
        Ok(())
    }
}

/// Retries or fails the jobs whose server ended while running them. Returns how many there were.
fn end_orphans(file: &Connection, runner: &RunnerLock, now: Timestamp) -> Result<usize, DatabaseFault> {
    let sql = "SELECT number, runner, is_idempotent AND tries < ? FROM jobs WHERE state = 'running' AND runner != ?";
    let mut jobs: Vec<(i64, i64, bool)> = file
        .prepare_cached(sql)?
        .query_map(params![MAX_STARTS, runner.id], |row| row.try_into())?
        .collect::<Result<_>>()?;
    if !jobs.is_empty() {
        let live_ids = runner.live_ids()?;
        jobs.retain(|(_, runner, _)| !live_ids.contains(runner));
    }
    for (number, _, may_repeat) in &jobs {
        let outcome = if *may_repeat {
            JobOutcome::Retry(Duration::ZERO)
        } else {
            JobOutcome::Failed(JobFailure::CutOff)
        };
        end(file, JobId(*number), &outcome, now)?;
    }
    Ok(jobs.len())
}

/// Fails the jobs that have waited too long, and those whose queue is no longer configured. Returns how many.
fn fail_overdue(file: &Connection, queues: &[Arc<JobQueue>], now: Timestamp) -> Result<usize> {
    let mut ended = fail(file, "deadline <= ? AND tries = 0", [millis(now)], JobFailure::NeverStarted, now)?
        + fail(file, "deadline <= ?", [millis(now)], JobFailure::TimedOut, now)?;
    let mut select = file.prepare_cached("SELECT DISTINCT queue FROM jobs WHERE state = 'queued'")?;
    let names: Vec<String> = select.query_map([], |row| row.get(0))?.collect::<Result<_>>()?;
    for name in names.iter().filter(|name| queues.iter().all(|queue| queue.name != **name)) {
        ended += fail(file, "queue = ?", [name], JobFailure::Gone, now)?;
    }
    Ok(ended)
}

fn fail(
    file: &Connection,
    condition: &str,
    values: impl Params,
    failure: JobFailure,
    now: Timestamp,
) -> Result<usize> {
    let ids: Vec<_> = file
        .prepare_cached(&format!("SELECT number FROM jobs WHERE state = 'queued' AND {condition}"))?
        .query_map(values, |row| row.get(0).map(JobId))?
        .collect::<Result<_>>()?;
    ids.iter().try_for_each(|id| end(file, *id, &JobOutcome::Failed(failure), now))?;
    Ok(ids.len())
}

fn forget_expired(file: &Connection, now: Timestamp) -> Result<()> {
    let expired = "FROM jobs WHERE state IN ('done', 'failed') AND deadline <= ?";
    for sql in
        [format!("DELETE FROM messages WHERE job IN (SELECT number {expired})"), format!("DELETE {expired}")]
    {
        file.prepare_cached(&sql)?.execute([millis(now)])?;
    }
    Ok(())
}
