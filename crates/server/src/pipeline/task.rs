//! [`Task`]: a request that has a route and has passed its guards. Every step after the guards takes one.

use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use forecourt_cache::Reason;
use forecourt_cache::policy::{DetachedQuery, Query};
use forecourt_config::{Handler, Rules, Site};
use forecourt_runtime::Fault;
use forecourt_upstream::Pool;
use forecourt_wire::url::Url;
use forecourt_wire::{Headers, Request, ResponseHead};

use super::Pipeline;
use super::resolve::Route;
use crate::client::ClientInfo;
use crate::guards::GuardProof;
use crate::jobs::RunningJob;
use crate::response::{HttpError, Response};
use crate::shared::Shared;

/// Says whether the client has gone. It is called only while the request is in a queue, and may arrange a wake-up.
pub type HasLeft<'a> = &'a dyn Fn(&mut Context) -> bool;

/// A request that may be answered. It only holds references, so a step can copy it to ask with another request.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub pipeline: &'a Rc<Pipeline>,
    /// The request, cleaned of what the origin must not get.
    pub request: &'a Request,
    /// The headers of the visitor's own request, which stay when a step asks with another.
    pub visitor_headers: &'a Headers,
    pub client: &'a ClientInfo,
    pub site: &'a Site,
    pub route: &'a Route<'a>,
    pub rules: &'a Rules,
    pub proof: &'a GuardProof,
    /// The name that `auth` has let in, as the origin is told it.
    pub user: Option<&'a str>,
    /// Sends a 1xx response to the client.
    pub on_interim: &'a dyn Fn(ResponseHead),
    /// `None` if no client is waiting.
    pub has_left: Option<HasLeft<'a>>,
    /// Set while the request runs as a background job.
    pub job: Option<&'a RunningJob>,
}

impl<'a> Task<'a> {
    #[inline]
    pub fn new(
        pipeline: &'a Rc<Pipeline>,
        request: &'a Request,
        client: &'a ClientInfo,
        route: &'a Route,
        proof: &'a GuardProof,
    ) -> Self {
        let (site, rules, user) = (route.site(pipeline), &**route.rules, proof.user());
        Self {
            pipeline,
            request,
            visitor_headers: &request.headers,
            client,
            site,
            route,
            rules,
            proof,
            user,
            on_interim: &drop,
            has_left: None,
            job: None,
        }
    }

    /// A task that no client waits for.
    pub fn background(
        pipeline: &'a Rc<Pipeline>,
        request: &'a Request,
        client: &'a ClientInfo,
        route: &'a Route,
    ) -> Self {
        Self::new(pipeline, request, client, route, GuardProof::for_background_work())
    }

    #[inline]
    pub fn shared(&self) -> &'a Arc<Shared> {
        &self.pipeline.shared
    }

    /// The request as the cache sees it, or the reason to bypass the cache.
    #[inline]
    pub fn query(&self) -> Result<Query<'a>, Reason> {
        let may_purge = || self.client.may_purge(&self.shared().plan);
        Query::new(self.request, self.client.scheme, &self.rules.cache, may_purge)
    }

    /// The query that an `Action` holds for this task, ready for the cache.
    #[inline]
    pub fn attach(&self, query: &'a DetachedQuery) -> Query<'a> {
        query.attach(&self.request.headers, &self.rules.cache)
    }

    /// The URL that the client asked for.
    pub fn url(&self) -> Url {
        let authority = String::from_utf8_lossy(self.request.authority()).to_lowercase();
        Url { scheme: self.client.scheme, authority, target: self.request.target.clone() }
    }

    /// The pool that the request is sent to, if it has one.
    pub fn pool(&self) -> Option<&'a Pool> {
        if matches!(self.rules.handler, Handler::Cgi(_)) {
            return None;
        }
        let id = self.job.and_then(|job| job.pool).or(self.rules.pool)?;
        Some(self.pipeline.pinned.as_deref().unwrap_or(&self.shared().resources.pools[id.0]))
    }

    /// An error page for this request.
    pub fn refuse(&self, status: u16, reason: Reason, text: &'static str) -> Response {
        self.pipeline.refuse(self.request, HttpError::new(status, reason, text))
    }

    /// The error page for a fault while the request's body was read, or for lack of memory.
    pub fn refuse_for(&self, fault: &Fault) -> Response {
        self.pipeline.refuse(self.request, HttpError::of_fault(fault, &self.shared().log))
    }

    /// Logs what went wrong with this request.
    #[track_caller]
    pub fn warn(&self, reason: Reason, cause: impl std::fmt::Display) {
        self.pipeline.warn(self.request, reason, cause);
    }
}
