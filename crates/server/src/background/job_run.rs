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

struct Outcome {
    /// Never a retry.
    ending: JobOutcome,
    setback: Option<Setback>,
    /// The cache has the response, or had it already.
    is_cached: bool,
    pause: Option<Duration>,
    _charge: Option<Charge>,
}

/// A failure after which the job may be tried again. A timeout or a broken answer is none: the request has run.
#[derive(Clone, Copy, PartialEq)]
enum Setback {
    /// No origin has seen the request.
    Unsent,
    Sent,
}

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Origin,
    CacheOnly,
}

pub async fn run_job(pipeline: &Rc<Pipeline>, job: StartedJob) {
    let mut outcome = try_job(pipeline, job.id, &job.queue, Reach::Origin).await;
    let is_safe = |setback| job.is_idempotent || setback == Setback::Unsent;
    if outcome.setback.is_some_and(is_safe) && job.tries <= job.queue.retries {
        outcome.ending = JobOutcome::Retry(MAX_BACKOFF.min(Duration::from_secs(1 << (job.tries - 1))));
    } else if outcome.setback.is_none()
        && let Err(error) = share(pipeline, &job, outcome.is_cached).await
    {
        pipeline.shared.log.warn(error);
    }
    end_job(pipeline, job.id, outcome).await;
}

/// The jobs that have waited for this one get what the cache will give them, without a turn of their own. Those that
/// it has nothing for stay in the queue.
async fn share(pipeline: &Rc<Pipeline>, job: &StartedJob, is_cached: bool) -> Result<(), String> {
    let (jobs, id) = (&pipeline.shared.jobs, job.id);
    if pipeline.shared.successor.get().is_some() {
        return Ok(());
    } else if !is_cached {
        return jobs.with_store(move |store| store.release_followers(id)).await;
    }
    for follower in jobs.with_store(move |store| store.followers(id)).await? {
        let outcome = try_job(pipeline, follower, &job.queue, Reach::CacheOnly).await;
        if outcome.is_cached {
            end_job(pipeline, follower, outcome).await;
        }
    }
    Ok(())
}

/// The job counts as running until the file says otherwise, so this does not give up.
async fn end_job(pipeline: &Pipeline, id: JobId, Outcome { ending, pause, _charge, .. }: Outcome) {
    let (jobs, mut ending) = (&pipeline.shared.jobs, Arc::new(ending));
    for failures in 0.. {
        let (now, own) = (pipeline.shared.clock.now(), ending.clone());
        let Err(error) = jobs.with_store(move |store| store.end(id, &own, pause, now)).await else {
            break;
        };
        match failures {
            0 => pipeline.shared.log.warn(error),
            // The disk may have room for that much.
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

async fn try_job(pipeline: &Rc<Pipeline>, id: JobId, queue: &JobQueue, reach: Reach) -> Outcome {
    let message = pipeline.shared.jobs.with_store(move |store| store.message(id, false)).await;
    let message = message.inspect_err(|error| pipeline.shared.log.warn(error)).ok().flatten();
    let Some(QueuedRequest { mut request, client, user, body }) = message.and_then(QueuedRequest::unpack)
    else {
        return Outcome::failed(JobFailure::NotStored, Some(Setback::Unsent));
    };
    let _charge =
        pipeline.shared.budget.charge(REQUEST_COST + request.footprint() + body.as_ref().map_or(0, Vec::len));
    let route = resolve::origin_route(pipeline, &request, &client);
    let Some(route) = route.filter(|route| route.rules.job.is_some()) else {
        return Outcome::failed(JobFailure::Gone, None);
    };
    // The route may have become a mount meanwhile.
    action::clean(&mut request, &client, &route);
    if reach == Reach::CacheOnly {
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
    let work = do_job(&task, body.map(|body| Bytes::from(body).into()), queue, reach);
    let outcome = within(queue.timeout, Box::pin(work)).await.unwrap_or_else(|| {
        pipeline.warn(
            &request,
            Reason::JobFailed,
            format_args!("the `timeout` of the queue {} passed", queue.name),
        );
        Outcome::failed(JobFailure::TimedOut, None)
    });
    let setback = if running.has_run.get() { None } else { outcome.setback };
    Outcome { pause: running.pause.get(), setback, ..outcome }
}

async fn do_job(task: &Task<'_>, body: Option<Body>, queue: &JobQueue, reach: Reach) -> Outcome {
    let query = action::query_of(task, body.as_ref());
    let mut response = match &query {
        // Nobody is waiting, and refreshing a stale copy behind the job would get past the queue's concurrency.
        Some(query) => cached::answer(task, query, LookupMode::Refresh).await,
        None if reach == Reach::CacheOnly => return Outcome::failed(JobFailure::NoAnswer, None),
        None => action::answer(task, &action::for_page(task, body.as_ref()), body).await,
    };
    // Its fragments may be for this job's visitor alone.
    let is_assembled = response.markup.is_some();
    let tags = if is_assembled { None } else { tags_of(task, &response.cache_status, query.as_ref()) };
    if is_assembled {
        response = Box::pin(esi::assemble(task, response)).await;
    }
    let Response { mut head, body, cache_status, .. } = response;
    if let Some((failure, setback)) = failure_in(&cache_status) {
        return Outcome::failed(failure, Some(setback));
    }
    head.headers.remove(tags::COUNT);
    match collect(body, queue.max_result).await {
        Ok((body, charge)) => Outcome {
            ending: JobOutcome::Done(pack_result(&head, body), tags),
            setback: matches!(head.status.0, 429 | 502..=504).then_some(Setback::Sent),
            is_cached: cache_status.ttl.is_some() && !is_assembled,
            pause: None,
            _charge: Some(charge),
        },
        Err(Fault::TooLarge) => {
            let cause =
                format_args!("the result is larger than the `max_result` of the queue {}", queue.name);
            task.warn(Reason::JobFailed, cause);
            Outcome::failed(JobFailure::TooLarge, None)
        }
        Err(fault) => {
            error_log::warn_broken_off(&task.shared().log, task.request, &fault);
            let is_late = matches!(fault, Fault::TimedOut);
            Outcome::failed(if is_late { JobFailure::TimedOut } else { JobFailure::NoAnswer }, None)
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

impl Outcome {
    fn failed(failure: JobFailure, setback: Option<Setback>) -> Self {
        Self { ending: JobOutcome::Failed(failure), setback, is_cached: false, pause: None, _charge: None }
    }
}

/// For a response that is an error page of ours, and so neither the origin's nor a stored one.
fn failure_in(status: &CacheStatus) -> Option<(JobFailure, Setback)> {
    if status.ttl.is_some()
        || matches!(status.source, ServedFrom::Forwarded(forward) if forward.status.is_some())
    {
        return None;
    }
    Some(match status.reason? {
        Reason::OriginUnreachable | Reason::NoServer | Reason::QueueFull | Reason::QueueTimeout => {
            (JobFailure::NoAnswer, Setback::Unsent)
        }
        Reason::OriginTimeout => (JobFailure::TimedOut, Setback::Sent),
        _ => (JobFailure::NoAnswer, Setback::Sent),
    })
}
