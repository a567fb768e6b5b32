//! Turning a request that has passed its guards into a job.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use forecourt_cache::Reason;
use forecourt_cache::policy::{Query, Visitor};
use forecourt_config::{JobRule, Rules};
use forecourt_records::jobs::{Digest, NewJob};
use forecourt_runtime::{Body, Charge, Fault};
use forecourt_wire::{Method, Name, Request, ResponseHead, Status, name};

use super::message::QueuedRequest;
use super::purge::address_of;
use super::{JobRequest, JobRequestKind, Jobs, PREFER, collect, digest_of, name_and_value, ticket};
use crate::client::ClientInfo;
use crate::response::{HttpError, Response};

/// Headers that are removed from every job. Another request fetches the result, so it must be whole and uncompressed.
const NOT_FOR_ANY: [Name; 5] = [PREFER, name::ACCEPT_ENCODING, name::EXPECT, name::UPGRADE, name::CONNECTION];

/// A request that has passed its guards, and asks for a job or for a job's result.
pub struct Submission<'a> {
    pub jobs: &'a Arc<Jobs>,
    pub job: &'a JobRequest,
    /// The request, cleaned for its origin.
    pub request: &'a Request,
    pub client: &'a ClientInfo,
    pub rules: &'a Rules,
    /// The name that the origin is to be told, if `auth` forwards one.
    pub user: Option<&'a str>,
    /// The request as the cache sees it, unless it bypasses the cache.
    pub query: Option<Query<'a>>,
    pub on_interim: &'a dyn Fn(ResponseHead),
}

impl Submission<'_> {
    /// Queues the job or looks its result up, and waits for as long as the client has asked to.
    pub async fn answer(&self, body: Option<Body>) -> Result<Response, HttpError> {
        let (rule, is_asked_for) = match &self.job.kind {
            JobRequestKind::Result(secret) => return self.report(secret).await,
            JobRequestKind::Job { rule, is_asked_for } => (rule, *is_asked_for),
        };
        let secret = self.queue(rule, body).await?;
        // The job is stored, so its client gets its URL whatever else fails.
        let report = if self.job.wait.is_zero() { None } else { self.report(&secret).await.ok() };
        let mut response = report.unwrap_or_else(|| self.pending(&secret, "queued"));
        if is_asked_for && response.cache_status.reason == Some(Reason::JobPending) {
            response.head.headers.append(Name::new("Preference-Applied"), "respond-async");
        }
        Ok(response)
    }

    /// Stores the job, and gives the secret by which its result is found.
    async fn queue(&self, rule: &JobRule, body: Option<Body>) -> Result<String, HttpError> {
        let (jobs, queue, query) = (self.jobs, rule.queue.clone(), self.query.as_ref());
        let body = self.take_body(body, queue.max_body).await;
        let (body, _charge) = body.map_err(|fault| HttpError::of_fault(&fault, &jobs.log))?.unzip();
        let (secret, request) = (new_secret(), self.request_for_later());
        let job = NewJob {
            ticket: ticket(&secret, self.request, self.job.user.as_deref()),
            address: address_of(&request, query.map_or(&request.target, |query| query.key.parts().target())),
            merge_key: query.and_then(|query| self.merge_key(query, &queue.name)),
            is_idempotent: request.method.is_idempotent(),
            request: QueuedRequest { request, client: *self.client, user: self.user.map(Into::into), body }
                .pack(),
        };
        jobs.is_in_use.store(true, Relaxed);
        let now = jobs.clock.now();
        if self.with_store(move |store| store.add(&job, &queue, now)).await?.is_none() {
            let text = "Too many requests are waiting here. Please try again later.";
            let wait = rule.queue.interval.as_secs().max(1);
            return Err(HttpError::new(429, Reason::JobQueueFull, text).with_header(name::RETRY_AFTER, wait));
        }
        jobs.change.notify_one();
        Ok(secret)
    }

    async fn take_body(&self, body: Option<Body>, limit: usize) -> Result<Option<(Vec<u8>, Charge)>, Fault> {
        let Some(body) = body else { return Ok(None) };
        if self.request.headers.has(name::EXPECT) && body.length().is_none_or(|length| length <= limit as u64)
        {
            (self.on_interim)(ResponseHead::new(Status::CONTINUE));
        }
        collect(body, limit).await.map(Some)
    }

    fn request_for_later(&self) -> Request {
        let mut request = self.request.clone();
        request.headers.remove_all(&NOT_FOR_ANY);
        let is_ours =
            |name: &[u8]| name.eq_ignore_ascii_case(b"respond-async") || name.eq_ignore_ascii_case(b"wait");
        let preferences = self.request.headers.list(PREFER);
        for preference in preferences.filter(|member| !is_ours(name_and_value(member).0)) {
            request.headers.append(PREFER, preference);
        }
        if matches!(request.method, Method::Get | Method::Head) {
            request.method = Method::Get;
            request.headers.remove_all(&name::PARTIAL);
        }
        request
    }

    /// The key under which equal jobs wait for each other. The cache decides later whether the first one's response
    /// also serves the others.
    fn merge_key(&self, query: &Query, queue: &str) -> Option<Digest> {
        let (key, is_anonymous) =
            (query.key.parts(), query.visitor == Visitor::Anonymous && self.user.is_none());
        let parts = [queue, key.scheme().as_str(), key.authority(), key.target()];
        (is_anonymous && !query.forbids_storing()).then(|| digest_of(&parts.map(str::as_bytes)))
    }
}

fn new_secret() -> String {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has random numbers");
    URL_SAFE_NO_PAD.encode(bytes)
}
