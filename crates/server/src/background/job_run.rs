//! One try of a job, and what becomes of the job after it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forecourt_cache::policy::{Query, tags};
use forecourt_cache::{CacheStatus, LookupMode, Reason, ServedFrom};
use forecourt_config::{Handler, JobQueue, PoolId};
use forecourt_records::jobs::{JobFailure, JobId, JobOutcome, MAX_BACKOFF, StartedJob, TagHash};
use forecourt_runtime::{Body, Charge, Fault, within};
use forecourt_wire::name;

use crate::error_log;
use crate::jobs::message::{QueuedRequest, pack_result};
use crate::jobs::purge::hash_of_tag;
use crate::jobs::{RunningJob, collect};
use crate::pipeline::{Pipeline, REQUEST_COST, Task, action, cached, esi, resolve};
use crate::response::Response;

/// The result of one try of a job.
struct JobTry {
    /// How the job ends if it is not tried again. [`try_job`] never sets a retry here.
    ending: JobOutcome,
    retry: Option<RetryCause>,
    /// The cache has the response, or had it already.
    is_cached: bool,
    pause: Option<Duration>,
    _charge: Option<Charge>,
}

/// A failure after which the job may be tried again. A timeout or a broken response does not qualify, because the
/// request has run.
#[derive(Clone, Copy, PartialEq)]
enum RetryCause {
    /// No origin has seen the request.
    Unsent,
    Sent,
}

/// Where a job's response may come from.
#[derive(Clone, Copy, PartialEq)]
enum JobSource {
    Origin,
    CacheOnly,
}

/// Tries a job once, and records its result or schedules its retry.
pub async fn run(pipeline: &Rc<Pipeline>, job: StartedJob) {
    let mut outcome = try_job(pipeline, job.id, &job.queue, JobSource::Origin).await;
    let is_safe = |retry| job.is_idempotent || retry == RetryCause::Unsent;
    if outcome.retry.is_some_and(is_safe) && job.tries <= job.queue.retries {
        outcome.ending = JobOutcome::Retry(MAX_BACKOFF.min(Duration::from_secs(1 << (job.tries - 1))));
    } else if outcome.retry.is_none()
        && let Err(error) = serve_followers(pipeline, &job, outcome.is_cached).await
    {
        pipeline.shared.log.warn(error);
    }
    end_job(pipeline, job.id, outcome).await;
}

/// Answers the jobs that have waited for this one from the cache, without a turn of their own. Those for which the
/// cache has nothing stay in the queue.
async fn serve_followers(pipeline: &Rc<Pipeline>, job: &StartedJob, is_cached: bool) -> Result<(), String> {
    let (jobs, id) = (&pipeline.shared.jobs, job.id);
    if pipeline.shared.successor.get().is_some() {
        return Ok(());
    } else if !is_cached {
        return jobs.with_store(move |store| store.release_followers(id)).await;
    }
    for follower in jobs.with_store(move |store| store.followers(id)).await? {
        let outcome = try_job(pipeline, follower, &job.queue, JobSource::CacheOnly).await;
        if outcome.is_cached {
            end_job(pipeline, follower, outcome).await;
        }
    }
    Ok(())
}

/// Stores how a job has ended. It retries for ever, because the job counts as running until the database says
/// otherwise.
async fn end_job(pipeline: &Pipeline, id: JobId, JobTry { ending, pause, _charge, .. }: JobTry) {
    let (jobs, mut ending) = (&pipeline.shared.jobs, Arc::new(ending));
    for failures in 0.. {
        let (now, own) = (pipeline.shared.clock.now(), ending.clone());
        let Err(error) = jobs.with_store(move |store| store.end(id, &own, pause, now)).await else {
            break;
        };
        match failures {
            0 => pipeline.shared.log.warn(error),
            // The disk may still have space for a failure, which is smaller than the result.
            10 if matches!(*ending, JobOutcome::Done(..)) => {
                ending = Arc::new(JobOutcome::Failed(JobFailure::NotStored))
            }
            _ => {}
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let _ = jobs.endings.send(Some(id));
    jobs.change.notify_one();
}

async fn try_job(pipeline: &Rc<Pipeline>, id: JobId, queue: &JobQueue, source: JobSource) -> JobTry {
    let message = pipeline.shared.jobs.with_store(move |store| store.message(id, false)).await;
    let message = message.inspect_err(|error| pipeline.shared.log.warn(error)).ok().flatten();
    let Some(QueuedRequest { mut request, client, user, body }) = message.and_then(QueuedRequest::unpack)
    else {
        return JobTry::failed(JobFailure::NotStored, Some(RetryCause::Unsent));
    };
    let _charge =
        pipeline.shared.budget.charge(REQUEST_COST + request.footprint() + body.as_ref().map_or(0, Vec::len));
    let route = resolve::origin_route(pipeline, &request, &client);
    let Some(route) = route.filter(|route| route.rules.job.is_some()) else {
        return JobTry::failed(JobFailure::Gone, None);
    };
    // The route may have become a mount meanwhile.
    if matches!(route.rules.handler, Handler::Mount(_)) {
        action::clean(&mut request, &client, &route);
    }
    if source == JobSource::CacheOnly {
        request.headers.set(name::CACHE_CONTROL, "only-if-cached");
    }
    let is_fastcgi = |pool: PoolId| pipeline.shared.plan.pools[pool.0].is_fastcgi();
    let can_stand_in = |pool: &PoolId| {
        !matches!(route.rules.handler, Handler::Mount(_))
            && route.rules.pool.map(is_fastcgi) == Some(is_fastcgi(*pool))
    };
    let running =
        RunningJob { pool: queue.pool.filter(can_stand_in), timeout: queue.timeout, ..RunningJob::default() };
    let task = Task {
        user: user.as_deref(),
        job: Some(&running),
        ..Task::background(pipeline, &request, &client, &route)
    };
    let work = do_job(&task, body.map(|body| Bytes::from(body).into()), queue, source);
    let outcome = within(queue.timeout, Box::pin(work)).await.unwrap_or_else(|| {
        let cause = format!("the `timeout` of the queue {} passed", queue.name);
        pipeline.warn(&request, Reason::JobFailed, cause);
        JobTry::failed(JobFailure::TimedOut, None)
    });
    let retry = if running.has_run.get() { None } else { outcome.retry };
    JobTry { pause: running.pause.get(), retry, ..outcome }
}

async fn do_job(task: &Task<'_>, body: Option<Body>, queue: &JobQueue, source: JobSource) -> JobTry {
    let query = action::query_of(task, body.as_ref());
    let mut response = match &query {
        // No visitor is waiting, and refreshing a stale copy in the background would bypass the queue's concurrency
        // limit.
        Some(query) => cached::answer(task, query, LookupMode::Refresh).await,
        None if source == JobSource::CacheOnly => return JobTry::failed(JobFailure::NoAnswer, None),
        None => action::answer(task, &action::for_page(task, body.as_ref()), body).await,
    };
    // An assembled page may have fragments that are for this job's visitor alone.
    let is_assembled = response.markup.is_some();
    let tags = if is_assembled { None } else { tags_of(task, &response.cache_status, query.as_ref()) };
    if is_assembled {
        response = Box::pin(esi::assemble(task, response)).await;
    }
    let Response { mut head, body, cache_status, .. } = response;
    if let Some((failure, retry)) = failure_in(&cache_status) {
        return JobTry::failed(failure, Some(retry));
    }
    head.headers.remove(tags::COUNT);
    match collect(body, queue.max_result).await {
        Ok((body, charge)) => JobTry {
            ending: JobOutcome::Done(pack_result(&head, body), tags),
            retry: matches!(head.status.0, 429 | 502..=504).then_some(RetryCause::Sent),
            is_cached: cache_status.ttl.is_some() && !is_assembled,
            pause: None,
            _charge: Some(charge),
        },
        Err(Fault::TooLarge) => {
            let cause =
                format_args!("the result is larger than the `max_result` of the queue {}", queue.name);
            task.warn(Reason::JobFailed, cause);
            JobTry::failed(JobFailure::TooLarge, None)
        }
        Err(fault) => {
            error_log::warn_broken_off(&task.shared().log, task.request, &fault);
            let is_late = matches!(fault, Fault::TimedOut);
            JobTry::failed(if is_late { JobFailure::TimedOut } else { JobFailure::NoAnswer }, None)
        }
    }
}

/// The tags of the response that a job has just got, which are no longer in its head. `None` if they are not known.
fn tags_of(task: &Task, status: &CacheStatus, query: Option<&Query>) -> Option<Vec<TagHash>> {
    let is_first_hand =
        status.ttl.is_none() || matches!(status.source, ServedFrom::Forwarded(forward) if forward.stored);
    let from_origin = if is_first_hand { task.job?.tags.take() } else { None };
    from_origin.or_else(|| {
        let entry = task.shared().cache.hit(query?, task.shared().clock.now())?;
        Some(entry.tags().map(hash_of_tag).collect())
    })
}

impl JobTry {
    fn failed(failure: JobFailure, retry: Option<RetryCause>) -> Self {
        Self { ending: JobOutcome::Failed(failure), retry, is_cached: false, pause: None, _charge: None }
    }
}

/// Classifies one of our own error pages. It returns `None` for a response from the origin or the cache.
fn failure_in(status: &CacheStatus) -> Option<(JobFailure, RetryCause)> {
    if status.ttl.is_some()
        || matches!(status.source, ServedFrom::Forwarded(forward) if forward.status.is_some())
    {
        return None;
    }
    Some(match status.reason? {
        Reason::OriginUnreachable
        | Reason::NoServer
        | Reason::QueueFull
        | Reason::QueueTimeout
        | Reason::QueueTooLong => (JobFailure::NoAnswer, RetryCause::Unsent),
        Reason::OriginTimeout => (JobFailure::TimedOut, RetryCause::Sent),
        _ => (JobFailure::NoAnswer, RetryCause::Sent),
    })
}
