//! The one way through, for requests of every protocol and for those that the server makes itself.
//!
//! [`Pipeline::hit`] is the short cut for the common case. [`Pipeline::respond`] handles every case, that one too.

mod background;
mod cached;
mod deliver;
mod error_page;
mod fetch;
mod hit;
mod origin;
mod visit;

use std::borrow::Cow;
use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use forecourt_cache::{CacheStatus, Reason, policy::Query};
use forecourt_config::{Rules, Site};
use forecourt_runtime::{Body, Reader, event_loop};
use forecourt_upstream::Connections;
use forecourt_wire::url::{self, Url};
use forecourt_wire::{Method, Request, ResponseHead, Status, Version, name, syntax};

pub(crate) use background::REQUEST_COST;
pub(crate) use hit::Hit;
pub(crate) use visit::{Peer, Visit};

use crate::access_log::{Line, Lines};
use crate::stats::Counters;
use crate::{Shared, purge};

/// A request that has been through us this often is going in circles.
const MAX_LAPS: usize = 8;

/// One event loop's view of the server.
pub struct Pipeline {
    pub(crate) shared: Arc<Shared>,
    pub(crate) counters: Arc<Counters>,
    connections: Rc<Connections>,
    log_lines: RefCell<Lines>,
}

pub struct Response {
    /// Without framing fields, and without our `Cache-Status`.
    pub head: ResponseHead,
    /// For HEAD it is not read, but has the length to announce.
    pub body: Body,
    pub cache_status: CacheStatus,
    /// After a 101: the connection to the origin, and how long it may be silent.
    pub(crate) tunnel: Option<(Reader, Duration)>,
}

/// A request that has found its site.
#[derive(Clone, Copy)]
struct Task<'a> {
    pipeline: &'a Rc<Pipeline>,
    /// Cleaned of what the origin must not get.
    request: &'a Request,
    visit: Visit,
    rules: &'a Arc<Rules>,
    on_interim: &'a dyn Fn(ResponseHead),
}

impl Response {
    fn new(head: ResponseHead, body: Body, cache_status: CacheStatus) -> Self {
        Self { head, body, cache_status, tunnel: None }
    }
}

impl Pipeline {
    /// For a loop that takes no visitors, and so counts none.
    pub fn new(shared: Arc<Shared>) -> Rc<Self> {
        Self::counting_in(shared, Arc::default())
    }

    /// Makes the calling event loop one of the server's.
    pub(crate) fn counting_in(shared: Arc<Shared>, counters: Arc<Counters>) -> Rc<Self> {
        event_loop::set_budget(shared.budget.clone());
        let pipeline =
            Rc::new(Self { shared, counters, connections: Rc::default(), log_lines: RefCell::default() });
        tokio::task::spawn_local(pipeline.clone().keep_house());
        pipeline
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// Asks for a URL as an anonymous visitor would.
    pub async fn get(self: &Rc<Self>, url: &Url) -> Response {
        let mut request = Request::new(Method::Get, &url.authority, &url.target);
        background::add_browser_headers(&mut request.headers);
        self.respond(&mut request, None, Visit::internal(url.scheme), &drop).await
    }

    pub(crate) async fn respond(
        self: &Rc<Self>,
        request: &mut Request,
        body: Option<Body>,
        visit: Visit,
        on_interim: &dyn Fn(ResponseHead),
    ) -> Response {
        let site = self.site(request);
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
        let protocol = wanted_protocol(request);
        visit.clean(&mut request.headers);
        if let Some(protocol) = &protocol {
            request.headers.append(name::CONNECTION, "upgrade");
            request.headers.append(name::UPGRADE, protocol);
        }
        let task = Task { pipeline: self, request, visit, rules: &site.rules(&request.target), on_interim };
        let reason = match task.query() {
            Ok(_) if protocol.is_some() => Reason::Upgrade,
            Ok(_) if body.as_ref().is_some_and(|body| body.length() != Some(0)) => Reason::RequestBody,
            Ok(query) => return task.through_cache(&query).await,
            Err(reason) => reason,
        };
        task.pass(body, reason).await
    }

    pub(crate) fn rules(&self, request: &Request) -> Option<Cow<'_, Arc<Rules>>> {
        Some(self.site(request)?.rules(&request.target))
    }

    /// Counts and logs a request that has been answered.
    #[inline]
    pub(crate) fn record(
        &self,
        client: IpAddr,
        request: Option<&Request>,
        status: Status,
        cache: &CacheStatus,
        body_bytes: u64,
    ) {
        self.counters.count(cache);
        if let Some(log) = &self.shared.access_log {
            log.add(
                &mut self.log_lines.borrow_mut(),
                &Line { client, request, status, body_bytes },
                self.shared.clock.now(),
            );
        }
    }

    pub(crate) fn flush_access_log(&self) {
        self.shared.access_log.iter().for_each(|log| log.hand_over(&mut self.log_lines.borrow_mut()));
    }

    /// The query is left out, since it may hold a password.
    pub(crate) fn warn(&self, request: &Request, reason: Reason, cause: impl std::fmt::Display) {
        let (method, host) = (request.method.as_str(), request.authority().escape_ascii());
        self.shared.log.warn(format_args!(
            "{}: {method} {host}{:.300}: {cause}",
            reason.token(),
            request.path()
        ));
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

    async fn answer_purge(&self, request: &Request, asked: purge::Asked, visit: Visit) -> Response {
        let (status, reason, message) = if !visit.may_purge(&self.shared.plan) {
            self.warn(
                request,
                Reason::PurgeForbidden,
                format_args!("{} is not in `purge_from`", visit.client),
            );
            (403, Reason::PurgeForbidden, Reason::PurgeForbidden.meaning().to_owned())
        } else {
            match purge::read(request, asked, &self.shared.plan) {
                Err(problem) => (400, Reason::BadRequest, problem),
                Ok(purges) => match self.shared.cache.purge(purges).await {
                    Ok(()) => (200, Reason::Purge, "Purged.".to_owned()),
                    Err(error) => (503, Reason::PurgeNotDurable, error.to_string()),
                },
            }
        };
        if matches!(reason, Reason::BadRequest | Reason::PurgeNotDurable) {
            self.warn(request, reason, &message);
        }
        let (media_type, text) = purge::receipt(asked, status == 200, &message);
        self.own_response(Status(status), reason, media_type, text.into())
    }
}

impl<'a> Task<'a> {
    fn shared(&self) -> &'a Arc<Shared> {
        &self.pipeline.shared
    }

    fn query(&self) -> Result<Query<'a>, Reason> {
        Query::new(self.request, self.visit.scheme, &self.rules.cache, || {
            self.visit.may_purge(&self.shared().plan)
        })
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
