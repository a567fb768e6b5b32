//! Answering a request for a job's URL with the job's result or state, at once or as soon as the job has ended.

use std::future::poll_fn;
use std::task::Poll;

use bytes::Bytes;
use forecourt_cache::policy::compression;
use forecourt_cache::{CacheStatus, Reason};
use forecourt_config::JOB_PARAMETER;
use forecourt_records::jobs::{JobFailure, JobId, JobState, JobStore};
use forecourt_runtime::{Budget, Fault, Timer, event_loop};
use forecourt_wire::{AcceptEncoding, Name, Status, name, url};
use serde_json::json;

use super::message::unpack_result;
use super::{Submission, ticket};
use crate::response::edits::mark_private;
use crate::response::head::{FieldList, mark_coding};
use crate::response::{HttpError, Response};
use crate::{compress, error_log};

/// The header that distinguishes our own 202, 404 or 502 from a result with that status.
const JOB: Name = Name::new("Forecourt-Job");

impl Submission<'_> {
    /// Uses the jobs' file. A failure is logged, and becomes a 503.
    pub(super) async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut JobStore) -> Result<T, forecourt_records::Error> + Send + 'static,
    ) -> Result<T, HttpError> {
        self.jobs.with_store(work).await.map_err(|error| {
            error_log::warn(&self.jobs.log, self.request, Reason::JobFailed, error);
            HttpError::new(503, Reason::JobFailed, "Please try again later.")
        })
    }

    /// The result of the job that has this secret, or else its state.
    pub(super) async fn report(&self, secret: &str) -> Result<Response, HttpError> {
        Ok(match self.await_end(secret).await? {
            None => self.no_job(),
            Some((_, JobState::Queued)) => self.pending(secret, "queued"),
            Some((_, JobState::Running)) => self.pending(secret, "running"),
            Some((_, JobState::Failed(failure))) => self.failed(failure),
            Some((id, JobState::Done(size))) => self.result(id, size).await?,
        })
    }

    /// Waits until the job has ended or the client's `wait` is over. A server that is stopping or retiring does not
    /// wait.
    async fn await_end(&self, secret: &str) -> Result<Option<(JobId, JobState)>, HttpError> {
        let (jobs, ticket) = (self.jobs, ticket(secret, self.request, self.job.user.as_deref()));
        let (mut endings, mut timer) = (jobs.endings.subscribe(), Timer::default());
        let mut may_wait = !self.job.wait.is_zero();
        loop {
            let now = jobs.clock.now();
            let found = self.with_store(move |store| store.find(&ticket, now)).await?;
            let Some((id, JobState::Queued | JobState::Running)) = found else { return Ok(found) };
            if !may_wait {
                return Ok(found);
            }
            let has_ended = async { while matches!(endings.recv().await, Ok(Some(other)) if other != id) {} };
            let is_over = poll_fn(|cx| {
                if event_loop::is_winding_down() { Poll::Ready(()) } else { timer.poll(cx, self.job.wait) }
            });
            may_wait = tokio::select! { biased; () = is_over => false, () = has_ended => true };
        }
    }

    async fn result(&self, id: JobId, size: usize) -> Result<Response, HttpError> {
        let budget = event_loop::with_budget(Budget::clone);
        let Some(charge) = budget.try_charge(size) else {
            return Err(HttpError::of_fault(&Fault::OutOfMemory, &self.jobs.log));
        };
        let message = self.with_store(move |store| store.message(id, true)).await?;
        let Some((mut head, body)) = message.and_then(unpack_result) else { return Ok(self.no_job()) };
        let mut body = if body.is_empty() { Bytes::new() } else { charge.attach_to(body) }.into();
        if self.rules.cache.compress && compression::is_compressible(&head, Some(size as u64)) {
            let coding;
            (coding, body) = compress::streaming(AcceptEncoding::of(&self.request.headers), body, &budget);
            mark_coding(&mut head, coding);
        }
        head.headers.set(JOB, "done");
        Ok(Response::new(head, body, CacheStatus::local(Reason::JobResult)))
    }

    /// The 202 for a job that has not ended. The result's URL has the request's path, so that the same guards and
    /// headers apply to it.
    pub(super) fn pending(&self, secret: &str, state: &str) -> Response {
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
        let details = json!({ "error": failure.name(), "message": message });
        self.notice(status, Reason::JobFailed, "failed", details)
    }

    fn no_job(&self) -> Response {
        self.notice(404, Reason::NoJob, "unknown", json!({ "message": Reason::NoJob.meaning() }))
    }

    fn notice(&self, status: u16, reason: Reason, state: &str, mut details: serde_json::Value) -> Response {
        details["state"] = state.into();
        let mut response = Response::own(Status(status), reason, "application/json", details.to_string());
        response.head.headers.append(JOB, state);
        response
    }
}

/// Makes a response about a job private and uncacheable, whatever the origin or the site's settings say.
#[inline]
pub fn keep_from_caches(reason: Option<Reason>, fields: &mut impl FieldList) {
    const REFERRER_POLICY: Name = Name::new("Referrer-Policy");
    const REPLACED: [Name; 5] =
        [name::AGE, name::EXPIRES, name::ACCEPT_RANGES, name::CACHE_CONTROL, REFERRER_POLICY];
    if matches!(reason, Some(Reason::JobPending | Reason::JobResult | Reason::JobFailed | Reason::NoJob)) {
        mark_private(fields);
        fields.remove_if(|name| REPLACED.contains(&name));
        fields.add(name::CACHE_CONTROL, &[b"private, no-store"]);
        // A page that is a result must not pass its URL on to those that it links to.
        fields.add(REFERRER_POLICY, &[b"strict-origin"]);
    }
}
