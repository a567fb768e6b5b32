//! The one way through, for requests of every protocol and for those that the server makes itself.
//!
//! [`Pipeline::hit`] is the short cut for the common case. [`Pipeline::respond`] handles every case, that one too.

mod admit;
mod assets;
mod background;
mod cached;
mod cron;
mod deliver;
mod error_page;
mod esi;
mod explain;
mod fetch;
mod hit;
mod home;
mod https;
mod jobs;
mod large;
mod learn;
mod local;
mod mount;
mod origin;
mod pooling;
mod purging;
mod record;
mod relay;
mod route;
mod script;
mod stranger;
mod trim;
mod views;
mod visit;
mod warm;
mod writes;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use forecourt_cache::{CacheStatus, Reason, ServedFrom, policy::Query};
use forecourt_config::{RouteError, Rules, Site};
use forecourt_runtime::{Body, BodyLimits, Reader};
use forecourt_upstream::{Connections, Pool};
use forecourt_wire::url::{self, Url};
use forecourt_wire::{Method, Request, ResponseHead, Status, name};

pub(crate) use background::REQUEST_COST;
pub use explain::Explanation;
pub(crate) use hit::Hit;
pub(crate) use jobs::Jobs;
pub(crate) use pooling::HasLeft;
pub use purging::Purged;
pub(crate) use relay::successor;
pub(crate) use visit::{Listener, Peer, Visit};

use esi::Markup;
use home::Home;
use route::Route;

use crate::files::Files;
use crate::guards::Admission;
use crate::insight::{Counters, Wait};
use crate::{Shared, purge};

/// A request that has been through us this often is going in circles.
const MAX_LAPS: usize = 8;
/// Further interim responses to one request are dropped.
pub(crate) const MAX_INTERIM: usize = 16;

/// One event loop's view of the server, under one plan.
pub struct Pipeline {
    pub(crate) shared: Arc<Shared>,
    pub(crate) counters: Arc<Counters>,
    connections: Rc<Connections>,
    files: Files,
    home: Rc<Home>,
    /// For warming a worker: the pool that stands in for every other.
    pinned: Option<Box<Pool>>,
    /// The last second, as `Date` has it.
    date: RefCell<(u64, String)>,
}

pub struct Response {
    /// Without framing fields, and without our `Cache-Status`.
    pub head: ResponseHead,
    /// For HEAD it is not read, but has the length to announce.
    pub body: Body,
    pub cache_status: CacheStatus,
    /// After a 101: the connection to the origin, and how long it may be silent.
    pub(crate) tunnel: Option<(Box<Reader>, Duration)>,
    /// Set until it has been assembled.
    markup: Option<Markup>,
    wait: Option<Wait>,
}

/// A request that has found its site.
struct Task<'a> {
    pipeline: &'a Rc<Pipeline>,
    /// Cleaned of what the origin must not get.
    request: &'a Request,
    visit: Visit,
    route: &'a Route,
    rules: &'a Rules,
    /// Whom `auth` has let in.
    user: Option<&'a str>,
    on_interim: &'a dyn Fn(ResponseHead),
    /// `None` for work in the background.
    has_left: Option<HasLeft<'a>>,
    /// For a job that is being run.
    errand: Option<&'a jobs::Errand>,
}

impl Response {
    fn new(head: ResponseHead, body: Body, cache_status: CacheStatus) -> Self {
        Self { head, body, cache_status, tunnel: None, markup: None, wait: None }
    }
}

impl Pipeline {
    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// Asks for a URL as an anonymous visitor would.
    pub async fn get(self: &Rc<Self>, url: &Url) -> Response {
        let mut request = Request::new(Method::Get, &url.authority, &url.target);
        background::add_browser_headers(&mut request.headers);
        self.respond(&mut request, None, Visit::internal(url.scheme), &drop, None).await
    }

    /// For a fragment, the response keeps its markup.
    pub(crate) async fn respond(
        self: &Rc<Self>,
        request: &mut Request,
        body: Option<Body>,
        visit: Visit,
        on_interim: &dyn Fn(ResponseHead),
        has_left: Option<HasLeft<'_>>,
    ) -> Response {
        if visit.brings_purges() {
            return Box::pin(self.take_purges(body)).await;
        }
        if let Some(successor) = self.shared.successor.get().filter(|_| visit.is_direct()) {
            return Box::pin(self.relay(successor, request, body, visit, on_interim)).await;
        }
        let (site, began) = (self.site(request), self.shared.clock.micros());
        if let Some(answer) = self.acme_answer(request) {
            return self.own_response(Status::OK, Reason::Fixed, "text/plain", answer.into());
        }
        if let Some(asked) = purge::recognise(request, site) {
            return Box::pin(self.answer_purge(request, asked, visit)).await;
        }
        let Some(site) = site else { return self.refuse_route(request, &RouteError::NoDomain) };
        if visit::laps(&request.headers) >= MAX_LAPS {
            return self.refuse_loop(request);
        }
        if self.wants_https(site, request, &visit) {
            return self.redirect_to_https(request);
        }
        let route = match self.route(site, request, &visit) {
            Ok(route) => route,
            Err(error) => return self.refuse_route(request, &error),
        };

        // Such a request is spared some guards, so it must lead to nothing but a result.
        let job_secret = self.job_secret(request).filter(|_| visit.is_direct()).map(str::to_owned);
        let mut admission = Admission::default();
        if route.may_be_guarded() && !visit.is_internal {
            match Box::pin(self.admit(site, &route, request, visit, job_secret.is_some())).await {
                Ok(admitted) => admission = admitted,
                Err(mut refusal) => {
                    Task::unattended(self, request, visit, &route).trim(site, &mut refusal, true);
                    return refusal;
                }
            }
        }
        let wish = jobs::Wish::of(request, job_secret, &route.rules, admission.user.as_deref())
            .filter(|_| visit.is_direct());
        let password = admission.tidy(request);
        visit.clean(request, &route);

        let user = admission.user.as_deref();
        let task = Task { user, on_interim, has_left, ..Task::unattended(self, request, visit, &route) };
        let views_api = site.views_api.as_ref().filter(|api| api.is_at(request.path()));
        let mut response = match (views_api, wish) {
            (_, Some(wish)) if views_api.is_none() || wish.is_for_result() => {
                Box::pin(task.answer_wish(&wish, body)).await
            }
            (Some(api), _) => Box::pin(task.answer_views(site, api.open)).await,
            (None, _) => task.answer(body).await,
        };

        let mut is_exclusive = admission.is_exclusive || !route.rules.cache.per_visitor.is_empty();
        if response.markup.is_some() && !visit.is_fragment {
            response = Box::pin(task.assemble(password, response)).await;
            // A site's own headers cannot make a personal page public.
            is_exclusive |= response.head.headers.lists(name::CACHE_CONTROL, "private");
        }
        task.count_view(site, &mut response);
        task.trim(site, &mut response, is_exclusive);
        if matches!(response.cache_status.source, ServedFrom::Forwarded(_)) {
            response.wait = Some(Wait { micros: self.shared.clock.micros() - began, pool: route.rules.pool });
        }
        response
    }

    pub(crate) fn body_limits(&self, request: &Request, visit: &Visit) -> BodyLimits {
        let rules = self.site(request).map(|site| site.rules_for(&visit.seeking(request)));
        BodyLimits {
            size: rules.map_or(u64::MAX, |rules| rules.max_body),
            patience: self.shared.plan.timeouts.body,
        }
    }

    fn rules(&self, request: &Request) -> Option<Arc<Rules>> {
        Some(self.site(request)?.rules(url::host_of(request.authority()), &request.target))
    }

    /// Formatting the date would cost a file's response as much as all the rest of its head.
    #[inline]
    fn with_date<T>(&self, action: impl FnOnce(&str) -> T) -> T {
        let (now, mut date) = (self.shared.clock.now(), self.date.borrow_mut());
        if date.0 != now.0 / 1000 {
            *date = (now.0 / 1000, now.to_http_date());
        }
        action(&date.1)
    }

    #[inline]
    fn site(&self, request: &Request) -> Option<&Site> {
        let (sites, host) = (&self.shared.plan.sites, url::host_of(request.authority()));
        if host.iter().any(u8::is_ascii_uppercase) {
            sites.find(&host.to_ascii_lowercase())
        } else {
            sites.find(host)
        }
    }
}

impl<'a> Task<'a> {
    /// For a request that no visitor waits for.
    fn unattended(pipeline: &'a Rc<Pipeline>, request: &'a Request, visit: Visit, route: &'a Route) -> Self {
        Self {
            pipeline,
            request,
            visit,
            route,
            rules: &route.rules,
            user: None,
            on_interim: &drop,
            has_left: None,
            errand: None,
        }
    }

    fn shared(&self) -> &'a Arc<Shared> {
        &self.pipeline.shared
    }

    async fn answer(&self, body: Option<Body>) -> Response {
        if !self.route.asks_origin() {
            return Box::pin(self.answer_locally()).await;
        }
        if self.wants_shell()
            && body.is_none()
            && let Some(shell) = Box::pin(self.shell()).await
        {
            return shell;
        }
        let reason = match self.query() {
            Ok(_) if self.request.headers.has(name::UPGRADE) => Reason::Upgrade,
            Ok(_) if has_content(body.as_ref()) => Reason::RequestBody,
            Ok(query) => return self.through_cache(&query).await,
            Err(reason) => reason,
        };
        match self.pipeline.site(self.request).filter(|site| !site.writes.is_empty()) {
            Some(site) => Box::pin(self.pass_observed(site, body, reason)).await,
            None => self.pass(body, reason).await,
        }
    }

    /// `None` if the request is not for the cache, for whatever reason.
    fn query_with(&self, body: Option<&Body>) -> Option<Query<'a>> {
        self.query().ok().filter(|_| !has_content(body))
    }

    fn query(&self) -> Result<Query<'a>, Reason> {
        Query::new(self.request, self.visit.scheme, &self.rules.cache, || {
            self.visit.may_purge(&self.shared().plan)
        })
    }
}

fn has_content(body: Option<&Body>) -> bool {
    body.is_some_and(|body| body.length() != Some(0))
}
