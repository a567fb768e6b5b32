//! The request sequence, for every protocol and for the requests that the server makes itself.
//!
//! ```text
//! resolve ─► guards ─► decide ─► answer ─► finish
//! ```
//!
//! Each step runs once for a request and returns what the next one needs. [`Pipeline::try_fast_path`] takes the steps
//! for as long as none has to wait, and sends the response if it is at hand. Otherwise it returns a [`Pending`], with
//! which [`Pipeline::respond`] goes on from the same place. That is the full path.

pub mod action;
mod addresses;
pub mod anonymous_first;
pub mod assets;
pub mod cached;
pub mod challenge;
mod deliver;
pub mod esi;
mod fast_path;
pub mod fetch;
mod finish;
mod hand_over;
mod large;
mod learn;
mod listing;
pub mod local;
pub mod logged_in;
pub mod loop_state;
mod mount;
pub mod origin;
pub mod pass;
mod pooling;
pub mod purging;
pub mod record;
pub mod refresh;
pub mod relay;
pub mod resolve;
mod script;
pub mod standing;
pub mod stranger;
mod task;
mod writes;

use std::rc::Rc;
use std::sync::Arc;

use forecourt_cache::policy::tags;
use forecourt_cache::{Reason, ServedFrom};
use forecourt_config::Site;
use forecourt_runtime::{Body, BodyLimits};
use forecourt_upstream::{Connections, Pool};
use forecourt_wire::{Request, ResponseHead, Status, name};

pub use fast_path::{Hit, HitSource};
pub use task::{HasLeft, Task};

use action::Action;
use loop_state::LoopState;
use resolve::{Route, Unrouted};

use crate::client::ClientInfo;
use crate::error_log;
use crate::files::OpenFileCache;
use crate::guards::{Denial, GuardProof, ServiceAccess, Verdict};
use crate::insight::{Counters, OriginWait};
use crate::response::{HttpError, Recipients, Response, cors};
use crate::shared::Shared;
use crate::view_counts::ViewCounter;

/// The memory that a request on the full path holds besides its own head: its future, and the origin's head.
pub const REQUEST_COST: usize = 8 << 10;

/// One event loop's view of the server, under one plan. `loop_state.rs` makes one and replaces it after a reload.
pub struct Pipeline {
    pub(crate) shared: Arc<Shared>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) loop_state: Rc<LoopState>,
    connections: Rc<Connections>,
    files: OpenFileCache,
    /// While a new worker is warmed: the pool that stands in for every other.
    pinned: Option<Box<Pool>>,
}

/// A request for the full path, with what the steps so far have found out. It belongs to the pipeline that made it.
pub struct Pending {
    pub client: ClientInfo,
    route: Result<Route<'static>, Unrouted>,
    /// The guards' verdict, if they have been checked and the request has not simply passed.
    verdict: Option<Verdict>,
    /// Set once the request has passed its guards and is cleaned for its origin.
    decision: Option<(GuardProof, Action)>,
}

impl Pipeline {
    /// Answers a request without a body, if that needs no waiting. `send` may decline the hit by returning `None`.
    #[inline]
    pub(crate) fn try_fast_path<T>(
        self: &Rc<Self>,
        request: &mut Request,
        client: ClientInfo,
        send: impl FnOnce(Hit) -> Option<T>,
    ) -> Result<T, Box<Pending>> {
        let pending = |route, verdict, decision| Box::new(Pending { client, route, verdict, decision });
        let route = match resolve::resolve(self, request, &client) {
            Ok(route) => route,
            Err(unrouted) => return Err(pending(Err(unrouted), None, None)),
        };
        let mut proof = match self.check_guards(&route, request, &client) {
            Verdict::Passed(proof) => proof,
            verdict => return Err(pending(Ok(route.into_owned()), Some(verdict), None)),
        };
        let job = action::prepare(request, &client, route.site(self), &route, &mut proof);
        let task = Task::new(self, request, &client, &route, &proof);
        let action = action::decide(&task, job, None);
        match fast_path::answer(&task, &action, send) {
            Some(sent) => Ok(sent),
            None => Err(pending(Ok(route.into_owned()), None, Some((proof, action)))),
        }
    }

    /// Only resolves a request. This is for one that may have a body, and for an ESI fragment.
    pub(crate) fn resolve_only(&self, request: &Request, client: ClientInfo) -> Box<Pending> {
        let route = resolve::resolve(self, request, &client).map(Route::into_owned);
        Box::new(Pending { client, route, verdict: None, decision: None })
    }

    /// The full path: takes the steps that are left, and waits wherever one has to.
    pub(crate) async fn respond(
        self: &Rc<Self>,
        request: &mut Request,
        pending: &mut Pending,
        body: Option<Body>,
        on_interim: &dyn Fn(ResponseHead),
        has_left: Option<HasLeft<'_>>,
    ) -> Response {
        let (client, began) = (&pending.client, self.shared.clock.micros());
        let route = match &pending.route {
            // The server may have retired while the request's body was awaited.
            Ok(_) if pending.decision.is_none() && resolve::is_for_successor(self, client) => {
                Err(&Unrouted::ForSuccessor)
            }
            route => route.as_ref(),
        };
        let route = match route {
            Ok(route) => route,
            Err(unrouted) => {
                return Box::pin(self.answer_unrouted(unrouted, request, client, body, on_interim)).await;
            }
        };
        let (proof, action) = match &pending.decision {
            Some(decision) => decision,
            None => {
                let verdict =
                    pending.verdict.take().unwrap_or_else(|| self.check_guards(route, request, client));
                let mut proof = match self.finish_guards(verdict, request, client, route).await {
                    Ok(proof) => proof,
                    Err(denial) => return self.deny(request, client, route, denial),
                };
                let job = action::prepare(request, client, route.site(self), route, &mut proof);
                let action =
                    action::decide(&Task::new(self, request, client, route, &proof), job, body.as_ref());
                &*pending.decision.insert((proof, action))
            }
        };
        let task = Task { on_interim, has_left, ..Task::new(self, request, client, route, proof) };
        let mut response = action::answer(&task, action, body).await;
        // The site's own headers could make a challenge cacheable, or forbid its script.
        if challenge::is_challenge(&response) {
            return response;
        }

        if hand_over::is_for_us(&task, &response.head.headers) {
            let wait = OriginWait { micros: self.shared.clock.micros() - began, pool: route.rules.pool };
            return Response { wait: Some(wait), ..Box::pin(hand_over::follow(&task, response)).await };
        }

        let mut is_personal_page = response.recipients == Recipients::OneVisitor;
        if response.markup.is_some() && !client.is_fragment {
            response = Box::pin(esi::assemble(&task, response)).await;
            // A site's own headers cannot make a personal page public.
            is_personal_page |= response.head.headers.lists(name::CACHE_CONTROL, "private");
        }
        let Response { head, cache_status, .. } = &mut response;
        finish::count_view(
            &task,
            head.status,
            cache_status,
            head.headers.as_bytes(),
            head.headers.get(tags::COUNT),
        );
        head.headers.remove(tags::COUNT);
        finish::edit_head(&task, head.status, cache_status, is_personal_page, &mut head.headers);
        if matches!(response.cache_status.source, ServedFrom::Forwarded(_)) {
            response.wait =
                Some(OriginWait { micros: self.shared.clock.micros() - began, pool: route.rules.pool });
        }
        response
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// This loop's view counter.
    pub fn view_counts(&self) -> &ViewCounter {
        &self.loop_state.views
    }

    /// The site of a pending request.
    pub(crate) fn site_of(&self, request: &Request, pending: &Pending) -> Option<&Site> {
        match &pending.route {
            Ok(route) => Some(route.site(self)),
            Err(_) => self.shared.plan.sites.for_request(request),
        }
    }

    /// How large and how slow the body of a pending request may be.
    pub(crate) fn body_limits(&self, request: &Request, pending: &Pending) -> BodyLimits {
        let of_site = |site: &Site| site.rules_for(&pending.client.route_input(request)).max_body;
        let size = match &pending.route {
            Ok(route) => route.rules.max_body,
            Err(_) => self.site_of(request, pending).map_or(u64::MAX, of_site),
        };
        BodyLimits { size, timeout: self.shared.plan.timeouts.body }
    }

    /// The error page for a request.
    pub(crate) fn refuse(&self, request: &Request, error: HttpError) -> Response {
        error.into_response(&self.shared.plan, Some(request))
    }

    /// Logs what went wrong with a request.
    #[track_caller]
    pub(crate) fn warn(&self, request: &Request, reason: Reason, cause: impl std::fmt::Display) {
        error_log::warn(&self.shared.log, request, reason, cause);
    }

    #[inline]
    fn check_guards(&self, route: &Route, request: &Request, client: &ClientInfo) -> Verdict {
        let guards = route.guards_for(client);
        self.shared.resources.guards.check(&guards, request, client.address, &route.site(self).hosts)
    }

    /// Waits for the guards that a verdict has left open.
    pub(crate) async fn finish_guards(
        &self,
        verdict: Verdict,
        request: &Request,
        client: &ClientInfo,
        route: &Route<'_>,
    ) -> Result<GuardProof, Denial> {
        let (resources, site) = (&self.shared.resources, route.site(self));
        let (pools, connections, log) = (&resources.pools[..], &self.connections, &self.shared.log);
        resources
            .guards
            .finish(verdict, request, ServiceAccess { pools, connections, log, site, client })
            .await
    }

    /// The response to a request that a guard has turned away. It gets the site's headers too.
    fn deny(&self, request: &Request, client: &ClientInfo, route: &Route, denial: Denial) -> Response {
        let mut response = denial.into_response(&self.shared.plan, request);
        route.edits(self, request, client, true).apply(response.head.status, &mut response.head.headers);
        response
    }

    /// Answers a request that the server takes for itself, or that leads nowhere.
    pub(crate) async fn answer_unrouted(
        self: &Rc<Self>,
        unrouted: &Unrouted,
        request: &Request,
        client: &ClientInfo,
        body: Option<Body>,
        on_interim: &dyn Fn(ResponseHead),
    ) -> Response {
        match unrouted {
            Unrouted::RelayedPurges => relay::receive_purges(self, request, body).await,
            Unrouted::ForSuccessor => relay::request(self, request, body, client, on_interim).await,
            Unrouted::AcmeChallenge(answer) => {
                Response::own(Status::OK, Reason::Fixed, "text/plain", answer.clone())
            }
            Unrouted::Purge(asked) => purging::answer(self, request, *asked, client).await,
            Unrouted::Banned => {
                let text = "Your address has been banned from this server.";
                self.refuse(request, HttpError::new(403, Reason::Banned, text))
            }
            Unrouted::NeedsHttps => resolve::redirect_to_https(self, request),
            Unrouted::Preflight(allowed) => {
                cors::answer_preflight(allowed, request).unwrap_or_else(|error| self.refuse(request, error))
            }
            Unrouted::ProxyLoop => {
                self.warn(request, Reason::Loop, "a server of the pool leads back to Forecourt");
                self.refuse(
                    request,
                    HttpError::new(508, Reason::Loop, "The site's settings lead in a circle."),
                )
            }
            Unrouted::Failed(error) => resolve::refuse(self, request, error),
        }
    }
}
