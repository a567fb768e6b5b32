//! Turning a request that has passed its guards into a job.

use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use forecourt_cache::Reason;
use forecourt_cache::policy::{Query, Visitor};
use forecourt_config::JobRule;
use forecourt_records::jobs::{Digest, NewJob};
use forecourt_runtime::{Body, Charge, Fault};
use forecourt_wire::{Method, Name, Request, ResponseHead, Status, name};

use super::message::Order;
use super::purge::address_of;
use super::{Kind, PREFER, Wish, collect, digest_of, name_and_value, ticket};
use crate::pipeline::fetch::PARTIAL;
use crate::pipeline::{Response, Task};

/// A result is fetched by another request, so it must be whole, and in no coding.
const NOT_FOR_ANY: [Name; 5] = [PREFER, name::ACCEPT_ENCODING, name::EXPECT, name::UPGRADE, name::CONNECTION];

impl Task<'_> {
    pub(in crate::pipeline) async fn answer_wish(&self, wish: &Wish, body: Option<Body>) -> Response {
        match &wish.kind {
            Kind::Result(secret) => self.answer_for_job(secret, wish).await,
            Kind::Job { .. } if !self.route.asks_origin() => self.answer(body).await,
            Kind::Job { rule, is_asked_for } => {
                let mut response = self.accept(rule, wish, body).await;
                if *is_asked_for && response.cache_status.reason == Some(Reason::JobPending) {
                    response.head.headers.append(Name::new("Preference-Applied"), "respond-async");
                }
                response
            }
        }
    }

    async fn accept(&self, rule: &JobRule, wish: &Wish, body: Option<Body>) -> Response {
        let (shared, queue) = (self.shared(), rule.queue.clone());
        let query = self.query_with(body.as_ref());
        if query.as_ref().is_some_and(|query| shared.cache.hit(query, shared.clock.now()).is_some()) {
            return self.answer(body).await;
        }
        let (body, _charge) = match self.take_body(body, queue.max_body).await {
            Ok(taken) => taken.unzip(),
            Err(fault) => return self.pipeline.refuse_for(Some(self.request), &fault),
        };
        let (secret, request) = (new_secret(), self.request_for_later());
        let job = NewJob {
            ticket: ticket(&secret, self.request, wish.user.as_deref()),
            address: address_of(
                &request,
                query.as_ref().map_or(&request.target, |query| query.key.parts().target()),
            ),
            merge_key: query.and_then(|query| self.merge_key(&query, &queue.name)),
            is_idempotent: request.method.is_idempotent(),
            request: Order { request, visit: self.visit, user: self.user.map(Into::into), body }.pack(),
        };
        shared.jobs.is_in_use.store(true, Relaxed);
        let now = shared.clock.now();
        match shared.jobs.with_store(move |store| store.add(&job, &queue, now)).await {
            Ok(Some(_)) => {
                drop(_charge);
                shared.jobs.change.notify_one();
                self.answer_for_new_job(&secret, wish).await
            }
            Ok(None) => {
                let text = "Too many requests are waiting here. Please try again later.";
                let mut response =
                    self.pipeline.refuse(Some(self.request), Status(429), Reason::JobQueueFull, text);
                response
                    .head
                    .headers
                    .set(name::RETRY_AFTER, rule.queue.interval.as_secs().max(1).to_string());
                response
            }
            Err(error) => self.store_failure(&error),
        }
    }

    async fn take_body(&self, body: Option<Body>, limit: usize) -> Result<Option<(Vec<u8>, Charge)>, Fault> {
        let Some(body) = body else { return Ok(None) };
        if self.request.headers.has(name::EXPECT) && body.length().is_none_or(|length| length <= limit as u64)
        {
            (self.on_interim)(ResponseHead::new(Status::CONTINUE));
        }
        collect(self.paced(body), limit).await.map(Some)
    }

    fn request_for_later(&self) -> Request {
        let mut request = self.request.clone();
        request.headers.remove_all(&NOT_FOR_ANY);
        let is_ours =
            |name: &[u8]| name.eq_ignore_ascii_case(b"respond-async") || name.eq_ignore_ascii_case(b"wait");
        for preference in
            self.request.headers.list(PREFER).filter(|member| !is_ours(name_and_value(member).0))
        {
            request.headers.append(PREFER, preference);
        }
        if matches!(request.method, Method::Get | Method::Head) {
            request.method = Method::Get;
            request.headers.remove_all(&PARTIAL);
        }
        request
    }

    /// Jobs that are alike only wait for each other. Whether one's response is for the others too, the cache decides.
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
