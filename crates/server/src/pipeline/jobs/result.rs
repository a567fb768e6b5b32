//! Telling the holder of a job's URL how it stands, now or as soon as it has ended.

use std::future::poll_fn;
use std::task::Poll;

use bytes::Bytes;
use forecourt_cache::policy::compression;
use forecourt_cache::{CacheStatus, Reason};
use forecourt_config::JOB_PARAMETER;
use forecourt_records::jobs::{JobFailure, JobId, JobState};
use forecourt_runtime::{Fault, Timer, event_loop};
use forecourt_wire::{Accepted, Name, Status, name, url};
use serde_json::json;

use super::message::unpack_result;
use super::{Wish, ticket};
use crate::compress;
use crate::pipeline::deliver::mark_coding;
use crate::pipeline::{Response, Task};

/// It tells our own 202, 404 or 502 from one that is the result.
const JOB: Name = Name::new("Forecourt-Job");

impl Task<'_> {
    /// The job is stored, so its client gets its URL whatever else fails.
    pub(super) async fn answer_for_new_job(&self, secret: &str, wish: &Wish) -> Response {
        let outcome = if wish.wait.is_zero() { None } else { self.try_to_answer(secret, wish).await.ok() };
        outcome
            .filter(|response| response.head.headers.has(JOB))
            .unwrap_or_else(|| self.pending(secret, "queued"))
    }

    pub(super) async fn answer_for_job(&self, secret: &str, wish: &Wish) -> Response {
        self.try_to_answer(secret, wish).await.unwrap_or_else(|error| self.store_failure(&error))
    }

    pub(super) fn store_failure(&self, error: &str) -> Response {
        self.pipeline.warn(self.request, Reason::JobFailed, error);
        self.pipeline.refuse(Some(self.request), Status(503), Reason::JobFailed, "Please try again later.")
    }

    async fn try_to_answer(&self, secret: &str, wish: &Wish) -> Result<Response, String> {
        Ok(match self.await_end(secret, wish).await? {
            None => self.no_job(),
            Some((_, JobState::Queued)) => self.pending(secret, "queued"),
            Some((_, JobState::Running)) => self.pending(secret, "running"),
            Some((_, JobState::Failed(failure))) => self.failed(failure),
            Some((id, JobState::Done(size))) => self.result(id, size).await?,
        })
    }

    /// A server that is stopping or retiring holds nobody.
    async fn await_end(&self, secret: &str, wish: &Wish) -> Result<Option<(JobId, JobState)>, String> {
        let (jobs, ticket) = (&self.shared().jobs, ticket(secret, self.request, wish.user.as_deref()));
        let (mut endings, mut timer) = (jobs.endings.subscribe(), Timer::default());
        let mut may_wait = !wish.wait.is_zero();
        loop {
            let now = self.shared().clock.now();
            let found = jobs.with_store(move |store| store.find(&ticket, now)).await?;
            let Some((id, JobState::Queued | JobState::Running)) = found else { return Ok(found) };
            if !may_wait {
                return Ok(found);
            }
            let has_ended = async { while matches!(endings.recv().await, Ok(Some(other)) if other != id) {} };
            let is_over = poll_fn(|cx| {
                if event_loop::is_winding_down() { Poll::Ready(()) } else { timer.poll(cx, wish.wait) }
            });
            may_wait = tokio::select! { biased; () = is_over => false, () = has_ended => true };
        }
    }

    async fn result(&self, id: JobId, size: usize) -> Result<Response, String> {
        let shared = self.shared();
        let Some(charge) = shared.budget.try_charge(size) else {
            return Ok(self.pipeline.refuse_for(Some(self.request), &Fault::OutOfMemory));
        };
        let message = shared.jobs.with_store(move |store| store.message(id, true)).await?;
        let Some((mut head, body)) = message.and_then(unpack_result) else { return Ok(self.no_job()) };
        let mut body = if body.is_empty() { Bytes::new() } else { charge.attach_to(body) }.into();
        if self.rules.cache.compress && compression::is_compressible(&head, Some(size as u64)) {
            let coding;
            (coding, body) = compress::passing(Accepted::of(&self.request.headers), body, &shared.budget);
            mark_coding(&mut head, coding);
        }
        head.headers.set(JOB, "done");
        Ok(Response::new(head, body, CacheStatus::local(Reason::JobResult)))
    }

    /// The result's URL has the request's path, so that the same guards and headers apply to it.
    fn pending(&self, secret: &str, state: &str) -> Response {
        let path =
            url::percent_encode(&url::normalise_path(self.request.path().as_bytes()), url::KEPT_IN_PATH);
        let location = format!("{path}?{JOB_PARAMETER}={secret}");
        let mut response = self.notice(202, Reason::JobPending, state, json!({ "location": location }));
        response.head.headers.append(name::LOCATION, location);
        response.head.headers.append(name::RETRY_AFTER, "1");
        response
    }

    fn failed(&self, failure: JobFailure) -> Response {
        let (status, message) = match failure {
            JobFailure::CutOff => {
                (502, "The server ended while the job ran. It may have taken effect, and was not run again.")
            }
            JobFailure::Gone => (410, "The job's route or queue was removed while it waited."),
            JobFailure::Purged => (410, "The job was run, and a purge has removed its result."),
            JobFailure::NeverStarted => {
                (504, "The job's turn did not come within the queue's `max_wait`. It was not run.")
            }
            JobFailure::TimedOut => (504, "The origin did not answer in time."),
            JobFailure::TooLarge => {
                (502, "The job was run, but its result is larger than the queue's `max_result`.")
            }
            JobFailure::NoAnswer => (502, "The origin could not be reached, or gave no whole answer."),
            JobFailure::NotStored => {
                (500, "The job's request could not be read, or its result could not be stored.")
            }
        };
        self.notice(
            status,
            Reason::JobFailed,
            "failed",
            json!({ "error": failure.name(), "message": message }),
        )
    }

    fn no_job(&self) -> Response {
        self.notice(404, Reason::NoJob, "unknown", json!({ "message": Reason::NoJob.meaning() }))
    }

    fn notice(&self, status: u16, reason: Reason, state: &str, mut details: serde_json::Value) -> Response {
        details["state"] = state.into();
        let mut response = self.pipeline.own_response(
            Status(status),
            reason,
            "application/json",
            details.to_string().into(),
        );
        response.head.headers.append(JOB, state);
        response
    }
}

/// Whatever the origin or the site's settings say.
#[inline]
pub fn keep_from_caches(response: &mut Response) {
    use Reason::{JobFailed, JobPending, JobResult, NoJob};
    if matches!(response.cache_status.reason, Some(JobPending | JobResult | JobFailed | NoJob)) {
        let headers = &mut response.head.headers;
        headers.remove_all(&[name::AGE, name::EXPIRES, name::ACCEPT_RANGES]);
        crate::pipeline::trim::mark_private(headers);
        headers.set(name::CACHE_CONTROL, "private, no-store");
        // A page that is a result must not pass its URL on to those that it links to.
        headers.set(Name::new("Referrer-Policy"), "strict-origin");
    }
}
