//! The one way through, for requests of every protocol and for those that the server makes itself.
//!
//! [`Pipeline::hit`] is the short cut for the common case. [`Pipeline::respond`] handles every case, that one too.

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
mod local;
mod mount;
mod origin;
mod pooling;
mod purging;
mod record;
mod relay;
mod route;
mod script;
mod trim;
mod views;
mod visit;
mod warm;
mod writes;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use forecourt_cache::{CacheStatus, Reason, Source, policy::Query};
use forecourt_config::{Rules, Site};
use forecourt_runtime::{Body, BodyLimits, Reader};
use forecourt_upstream::{Connections, Pool};
use forecourt_wire::url::{self, Url};
use forecourt_wire::{Method, Request, ResponseHead, Status, Version, name, syntax};

pub(crate) use background::REQUEST_COST;
pub use explain::Explanation;
pub(crate) use hit::Hit;
pub(crate) use jobs::Jobs;
pub(crate) use pooling::HasLeft;
pub(crate) use relay::successor;
pub(crate) use visit::{Listener, Peer, Visit};

use esi::Markup;
use home::Home;
use route::{Answerer, Route};
use trim::Trimmings;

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
        let Some(site) = site else {
            return self.refuse(None, Status(421), Reason::NoSite, "This server has no site of that name.");
        };
        if visit::laps(&request.headers) >= MAX_LAPS {
            self.warn(request, Reason::Loop, "a server of the pool leads back to Forecourt");
            return self.refuse(
                Some(request),
                Status(508),
                Reason::Loop,
                "The site's settings lead in a circle.",
            );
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
        let is_guarded = !route.rules.guards.is_empty() || matches!(route.answerer, Answerer::Found(_));
        let admitted = if is_guarded && !visit.is_internal {
            Box::pin(self.admit(site, &route, request, visit, job_secret.is_some())).await
        } else {
            Ok(Admission::default())
        };
        let mut is_assembled = false;
        let (mut response, mut is_exclusive) = match admitted {
            Ok(mut admission) => {
                let wish = jobs::Wish::of(request, job_secret, &route.rules, admission.user.as_deref())
                    .filter(|_| visit.is_direct());
                let password = request
                    .headers
                    .get(name::AUTHORIZATION)
                    .filter(|_| admission.hides_password)
                    .map(<[u8]>::to_vec);
                admission.tidy(request);
                prepare(request, &route, visit);
                let user = admission.user.as_deref();
                let task = Task {
                    pipeline: self,
                    request,
                    visit,
                    route: &route,
                    rules: &route.rules,
                    user,
                    on_interim,
                    has_left,
                    errand: None,
                };
                let views_api = site.views_api.as_ref().filter(|api| api.is_at(request.path()));
                let mut response = match (views_api, wish) {
                    (_, Some(wish)) if views_api.is_none() || wish.is_for_result() => {
                        Box::pin(task.answer_wish(&wish, body)).await
                    }
                    (Some(api), _) => Box::pin(task.answer_views(site, api.open)).await,
                    (None, _) => task.answer(body).await,
                };
                if response.markup.is_some() && !visit.is_fragment {
                    (response, is_assembled) = (Box::pin(task.assemble(password, response)).await, true);
                }
                task.count_view(site, &mut response);
                (response, admission.is_exclusive || !route.rules.cache.per_visitor.is_empty())
            }
            Err(refusal) => (refusal, true),
        };
        // A site's own headers cannot make a personal page public.
        is_exclusive |= is_assembled && response.head.headers.lists(name::CACHE_CONTROL, "private");
        let is_shared = response.cache_status.ttl.is_some() || !route.asks_origin();
        let head = &mut response.head;
        Trimmings::new(site, &route.rules, &visit, head.status)
            .for_asset(&request.target, head.status, head.headers.as_bytes(), is_shared, is_exclusive)
            .apply(head, is_shared, is_exclusive);
        jobs::keep_from_caches(&mut response);
        if matches!(response.cache_status.source, Source::Forwarded(_)) {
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
            Ok(_) if body.as_ref().is_some_and(|body| body.length() != Some(0)) => Reason::RequestBody,
            Ok(query) => return self.through_cache(&query).await,
            Err(reason) => reason,
        };
        match self.pipeline.site(self.request).filter(|site| !site.writes.is_empty()) {
            Some(site) => Box::pin(self.pass_observed(site, body, reason)).await,
            None => self.pass(body, reason).await,
        }
    }

    fn query(&self) -> Result<Query<'a>, Reason> {
        Query::new(self.request, self.visit.scheme, &self.rules.cache, || {
            self.visit.may_purge(&self.shared().plan)
        })
    }
}

/// Takes out of a request what its origin must not get.
fn prepare(request: &mut Request, route: &Route, visit: Visit) {
    let protocol = wanted_protocol(request).filter(|_| route.script().is_none());
    visit.clean(&mut request.headers);
    if let Some(protocol) = protocol {
        request.headers.append(name::CONNECTION, "upgrade");
        request.headers.append(name::UPGRADE, protocol);
    }
    if matches!(route.answerer, Answerer::Mount(..)) {
        mount::make_anonymous(&mut request.headers);
    }
}

/// The protocol that a request asks to switch to. Another version of HTTP is never passed on: requests inside that
/// tunnel would get past every rule.
fn wanted_protocol(request: &Request) -> Option<Vec<u8>> {
    let headers = &request.headers;
    let is_http = |protocol: &[u8]| {
        ["h2", "http", "tls"].iter().any(|start| syntax::starts_with_ignore_case(protocol, start))
    };
    let is_asked = request.version == Version::Http11 && headers.lists(name::CONNECTION, "upgrade");
    headers.joined(name::UPGRADE).filter(|_| is_asked && !headers.list(name::UPGRADE).any(is_http))
}
