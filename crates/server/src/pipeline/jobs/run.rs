//! One try of a job, and what becomes of the job after it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forecourt_cache::policy::{Query, tags};
use forecourt_cache::{CacheStatus, LookupMode, Reason, ServedFrom};
use forecourt_config::{Handler, JobQueue, PoolId};
use forecourt_records::jobs::{JobFailure, JobId, JobOutcome, MAX_BACKOFF, StartedJob, TagHash};
use forecourt_runtime::{Body, Charge, Fault, within};
use forecourt_wire::{ResponseHead, Status, Timestamp, name, syntax};

use super::collect;
use super::message::{Order, pack_result};
use super::purge::hash_of_tag;
use crate::pipeline::{Pipeline, REQUEST_COST, Response, Task};

/// What a job adds to its request's way through the pipeline.
#[derive(Default)]
pub struct Errand {
    /// In the place of the route's.
    pub pool: Option<PoolId>,
    /// The queue's, which replaces that of the pool, mount or script.
    pub timeout: Duration,
    /// The exchange failed, but the origin has run the request.
    has_run: Cell<bool>,
    /// How long the origin has asked to be left alone.
    pause: Cell<Option<Duration>>,
    /// Those of the origin's last answer, unless that was a 304, which may leave them out.
    tags: Cell<Option<Vec<TagHash>>>,
}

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

impl Errand {
    pub fn note_failure(&self, error: &forecourt_upstream::Error) {
        self.has_run.set(error.has_run());
    }

    /// It is told every answer, since a stale copy may take that one's place.
    pub fn note(&self, head: &ResponseHead, now: Timestamp) {
        let tags = tags::in_lines(head.headers.as_bytes()).map(hash_of_tag);
        self.tags.set((head.status != Status::NOT_MODIFIED).then(|| tags.collect()));
        let value = head.headers.get(name::RETRY_AFTER).filter(|_| matches!(head.status.0, 429 | 503));
        let until = |date| Some(Timestamp::from_http_date(date)?.since(now));
        self.pause.set(
            value.and_then(|value| syntax::number(value).map(Duration::from_secs).or_else(|| until(value))),
        );
    }
}

impl Pipeline {
    pub(super) async fn run_job(self: Rc<Self>, job: StartedJob) {
        let mut outcome = self.try_job(job.id, &job.queue, Reach::Origin).await;
        let is_safe = |setback| job.is_idempotent || setback == Setback::Unsent;
        if outcome.setback.is_some_and(is_safe) && job.tries <= job.queue.retries {
            outcome.ending = JobOutcome::Retry(MAX_BACKOFF.min(Duration::from_secs(1 << (job.tries - 1))));
        } else if outcome.setback.is_none()
            && let Err(error) = self.share(&job, outcome.is_cached).await
        {
            self.shared.log.warn(error);
        }
        self.end_job(job.id, outcome).await;
    }

    /// The jobs that have waited for this one get what the cache will give them, without a turn of their own. Those that
    /// it has nothing for stay in the queue.
    async fn share(self: &Rc<Self>, job: &StartedJob, is_cached: bool) -> Result<(), String> {
        let (jobs, id) = (&self.shared.jobs, job.id);
        if self.shared.successor.get().is_some() {
            return Ok(());
        } else if !is_cached {
            return jobs.with_store(move |store| store.release_followers(id)).await;
        }
        for follower in jobs.with_store(move |store| store.followers(id)).await? {
            let outcome = self.try_job(follower, &job.queue, Reach::CacheOnly).await;
            if outcome.is_cached {
                self.end_job(follower, outcome).await;
            }
        }
        Ok(())
    }

    /// The job counts as running until the file says otherwise, so this does not give up.
    async fn end_job(&self, id: JobId, Outcome { ending, pause, _charge, .. }: Outcome) {
        let (jobs, mut ending) = (&self.shared.jobs, Arc::new(ending));
        for failures in 0.. {
            let (now, own) = (self.shared.clock.now(), ending.clone());
            let Err(error) = jobs.with_store(move |store| store.end(id, &own, pause, now)).await else {
                break;
            };
            match failures {
                0 => self.shared.log.warn(error),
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

    async fn try_job(self: &Rc<Self>, id: JobId, queue: &JobQueue, reach: Reach) -> Outcome {
        let message = self.shared.jobs.with_store(move |store| store.message(id, false)).await;
        let message = message.inspect_err(|error| self.shared.log.warn(error)).ok().flatten();
        let Some(Order { mut request, visit, user, body }) = message.and_then(Order::unpack) else {
            return Outcome::failed(JobFailure::NotStored, Some(Setback::Unsent));
        };
        let _charge =
            self.shared.budget.charge(REQUEST_COST + request.footprint() + body.as_ref().map_or(0, Vec::len));
        let route = self.site(&request).and_then(|site| self.route(site, &request, &visit).ok());
        let Some(route) = route.filter(|route| route.asks_origin() && route.rules.job.is_some()) else {
            return Outcome::failed(JobFailure::Gone, None);
        };
        // The route may have become a mount meanwhile.
        visit.clean(&mut request, &route);
        if reach == Reach::CacheOnly {
            request.headers.set(name::CACHE_CONTROL, "only-if-cached");
        }
        let is_fastcgi = |pool: PoolId| self.shared.plan.pools[pool.0].is_fastcgi();
        let can_stand_in = |pool: &PoolId| {
            !matches!(route.rules.handler, Handler::Mount(_))
                && route.rules.pool.map(is_fastcgi) == Some(is_fastcgi(*pool))
        };
        let errand =
            Errand { pool: queue.pool.filter(can_stand_in), timeout: queue.timeout, ..Errand::default() };
        let task = Task {
            user: user.as_deref(),
            errand: Some(&errand),
            ..Task::unattended(self, &request, visit, &route)
        };
        let work = task.do_job(body.map(|body| Bytes::from(body).into()), queue, reach);
        let outcome = within(queue.timeout, Box::pin(work)).await.unwrap_or_else(|| {
            self.warn(
                &request,
                Reason::JobFailed,
                format_args!("the `timeout` of the queue {} passed", queue.name),
            );
            Outcome::failed(JobFailure::TimedOut, None)
        });
        let setback = if errand.has_run.get() { None } else { outcome.setback };
        Outcome { pause: errand.pause.get(), setback, ..outcome }
    }
}

impl Task<'_> {
    async fn do_job(&self, body: Option<Body>, queue: &JobQueue, reach: Reach) -> Outcome {
        let query = self.query_with(body.as_ref());
        let mut response = match &query {
            // Nobody is waiting, and refreshing a stale copy behind the job would get past the queue's concurrency.
            Some(query) => self.through_cache_as(query, LookupMode::Refresh).await,
            None if reach == Reach::CacheOnly => return Outcome::failed(JobFailure::NoAnswer, None),
            None => self.answer(body).await,
        };
        // Its fragments may be for this job's visitor alone.
        let is_assembled = response.markup.is_some();
        let tags = if is_assembled { None } else { self.tags_of(&response.cache_status, query.as_ref()) };
        if is_assembled {
            response = Box::pin(self.assemble(None, response)).await;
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
                self.pipeline.warn(self.request, Reason::JobFailed, cause);
                Outcome::failed(JobFailure::TooLarge, None)
            }
            Err(fault) => {
                self.pipeline.warn_broken_off(self.request, &fault);
                let is_late = matches!(fault, Fault::TimedOut);
                Outcome::failed(if is_late { JobFailure::TimedOut } else { JobFailure::NoAnswer }, None)
            }
        }
    }

    /// The tags of the response that a job has just got, which are no longer in its head. `None` if they are not known.
    fn tags_of(&self, status: &CacheStatus, query: Option<&Query>) -> Option<Vec<TagHash>> {
        let is_first_hand =
            status.ttl.is_none() || matches!(status.source, ServedFrom::Forwarded(forward) if forward.stored);
        let from_origin = if is_first_hand { self.errand?.tags.take() } else { None };
        from_origin.or_else(|| {
            let entry = self.shared().cache.hit(query?, self.shared().clock.now())?;
            Some(entry.tags().map(hash_of_tag).collect())
        })
    }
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
