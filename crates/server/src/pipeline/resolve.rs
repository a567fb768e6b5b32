//! The first step: from a request to its site, its rules, its guards, and what is to answer it.
//!
//! [`resolve`] runs once for each request. The fast path, the full path and `explain` all go by its result.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use forecourt_cache::Reason;
use forecourt_config::{Cors, Destination, Guard, Handler, Mount, RouteError, Routed, Rules, Site};
use forecourt_wire::url::{self, Scheme};
use forecourt_wire::{Method, Request, Status};
use smallvec::SmallVec;

use super::{Pipeline, mount};
use crate::client::{self, ClientInfo};
use crate::files::{self, FileMatch, ScriptFile};
use crate::purge;
use crate::response::edits::ResponseEdits;
use crate::response::{HttpError, Response, cors};

const ACME_PATH: &str = "/.well-known/acme-challenge/";
/// A request that has been through Forecourt this often is going in circles.
const MAX_HOPS: usize = 8;

/// Where a request leads. On the fast path it borrows its rules from the plan, and so touches no reference count.
#[derive(Clone)]
pub struct Route<'a> {
    /// The site's place in the plan.
    site: usize,
    pub rules: Cow<'a, Arc<Rules>>,
    /// Where a rewrite has led.
    pub rewritten: Option<Box<Destination>>,
    pub responder: Responder,
    /// Further guards of the file that was found, from the routes that match its other names.
    file_guards: Vec<Arc<Guard>>,
    /// Set if the request is for the result of a background job.
    pub job_secret: Option<Box<str>>,
}

/// What a route has its requests answered by.
#[derive(Clone)]
pub enum Responder {
    Pool,
    /// Another site, and the path to ask it for.
    Mount(Arc<Mount>, String),
    /// What was found under a `root` or in a CGI folder, which may be nothing.
    Found(Rc<FileMatch>),
    Redirect(Status, String),
    Fixed(Status, Arc<[u8]>),
    /// The URL belongs to an `internal` route, so the client gets 404.
    Internal,
}

/// A request that no route answers, in the order in which [`resolve`] tests for them.
pub enum Unrouted {
    /// A retired server hands its purges on to this one.
    RelayedPurges,
    /// This server has retired, and passes the request on to its successor.
    ForSuccessor,
    /// A certificate authority is checking a host, and expects this text.
    AcmeChallenge(String),
    Purge(purge::Dialect),
    /// `forecourt ban` has shut the client out. Purges come first, so that a ban cannot leave old pages in the cache.
    Banned,
    ProxyLoop,
    NeedsHttps,
    /// No site has the host, or the site's routes lead nowhere.
    Failed(RouteError),
    /// A browser asks whether `cors` allows a request. It sends no credentials with that, so no guard could let it pass.
    Preflight(Arc<Cors>),
}

#[inline]
pub fn resolve<'a>(
    pipeline: &'a Pipeline,
    request: &Request,
    client: &ClientInfo,
) -> Result<Route<'a>, Unrouted> {
    let shared = &*pipeline.shared;
    if client.is_retired_server() {
        return Err(Unrouted::RelayedPurges);
    }
    if is_for_successor(pipeline, client) {
        return Err(Unrouted::ForSuccessor);
    }
    if let Some(answer) = acme_answer(pipeline, request) {
        return Err(Unrouted::AcmeChallenge(answer));
    }
    let site = shared.plan.sites.for_request(request);
    if let Some(asked) = purge::recognise(request, site) {
        return Err(Unrouted::Purge(asked));
    }
    if shared.bans.refuses(client.address) && client.is_direct() {
        return Err(Unrouted::Banned);
    }
    let site = site.ok_or(Unrouted::Failed(RouteError::NoDomain))?;
    if client::forecourt_hops(&request.headers) >= MAX_HOPS {
        return Err(Unrouted::ProxyLoop);
    }
    if needs_https(pipeline, site, request, client) {
        return Err(Unrouted::NeedsHttps);
    }
    let mut route = route(pipeline, site, request, client).map_err(Unrouted::Failed)?;
    if let Some(allowed) = route.rules.cors.as_ref().filter(|_| cors::is_preflight(request)) {
        return Err(Unrouted::Preflight(allowed.clone()));
    }
    if client.is_direct() {
        route.job_secret = shared.jobs.secret_in(request, &shared.plan).map(Box::from);
    }
    Ok(route)
}

/// Whether this server has retired, and so passes this client's request on.
#[inline]
pub fn is_for_successor(pipeline: &Pipeline, client: &ClientInfo) -> bool {
    client.is_direct() && pipeline.shared.successor.get().is_some()
}

/// The route of a request that the server makes in the background, if that leads to an origin.
pub fn origin_route<'a>(pipeline: &'a Pipeline, request: &Request, client: &ClientInfo) -> Option<Route<'a>> {
    let site = pipeline.shared.plan.sites.for_request(request)?;
    route(pipeline, site, request, client).ok().filter(Route::asks_origin)
}

/// Matches a site's routes, and looks for a file or a script where they say so.
#[inline]
pub fn route<'a>(
    pipeline: &Pipeline,
    site: &'a Site,
    request: &Request,
    client: &ClientInfo,
) -> Result<Route<'a>, RouteError> {
    route_or_hide(pipeline, site, request, client, true)
}

/// Like [`route`], for the target of an origin's hand-over, to which `internal` routes are open.
pub fn hand_over_route<'a>(
    pipeline: &Pipeline,
    site: &'a Site,
    request: &Request,
    client: &ClientInfo,
) -> Result<Route<'a>, RouteError> {
    route_or_hide(pipeline, site, request, client, false)
}

#[inline(always)]
fn route_or_hide<'a>(
    pipeline: &Pipeline,
    site: &'a Site,
    request: &Request,
    client: &ClientInfo,
    hides_internal: bool,
) -> Result<Route<'a>, RouteError> {
    if site.fault.is_some() {
        return Err(RouteError::BrokenSite);
    }
    let input = client.route_input(request);
    let routed = site.route(&input)?;
    let is_rewritten = routed.rewritten.is_some();
    let target = || rewritten_target(routed.rewritten.as_deref(), &request.target);
    let mut responder = match &routed.rules.handler {
        _ if hides_internal && routed.is_internal_url => Responder::Internal,
        Handler::Redirect(jump, status) => {
            let location = jump.location(input.with_path(&routed.path), &target());
            Responder::Redirect(*status, location.ok_or(RouteError::Escape)?)
        }
        Handler::Fixed(status, body) => Responder::Fixed(*status, body.clone()),
        Handler::Mount(mount) => {
            Responder::Mount(mount.clone(), mount::inner_path(mount, &routed.path).ok_or(RouteError::Escape)?)
        }
        Handler::Cgi(cgi) => Responder::Found(Rc::new(files::find_cgi_script(&cgi.root, &routed.path))),
        Handler::Serve | Handler::Rewrite(..) => file_or_pool(pipeline, &routed, &request.method),
    };
    let mut file_guards = Vec::new();
    match &responder {
        Responder::Found(found) => {
            // A route that turns `/xmlrpc.php` away means `/xmlrpc.php/x` too, which runs the same script.
            if let FileMatch::Script(script) = &**found
                && !script.path_info.is_empty()
                && let Some((status, body)) = site.refusal_of(&script.name, &input, is_rewritten)
            {
                responder = Responder::Fixed(status, body.clone());
            } else {
                let mut is_internal = false;
                let is_named_by_client = !is_rewritten
                    && matches!(&**found, FileMatch::Script(script) if !script.path_info.is_empty());
                for name in found.names().filter(|name| *name != &*routed.path) {
                    file_guards.extend(site.guards_of(name, &input, is_rewritten).cloned());
                    // The site's own `index` and `fallback` may lead into an internal route, but a link may not. Nor
                    // may a path that goes on after a script's name.
                    is_internal |=
                        (is_named_by_client || found.name() != Some(name)) && site.is_internal(name, &input);
                }
                if is_internal && hides_internal && !routed.rules.is_internal {
                    responder = Responder::Internal;
                }
            }
        }
        Responder::Pool => {
            if let Some(prefix) = &routed.rules.prefix {
                prefix.check(request.authority(), &target())?;
            }
        }
        Responder::Mount(..) | Responder::Redirect(..) | Responder::Fixed(..) | Responder::Internal => {}
    }
    let Routed { rules, rewritten, .. } = routed;
    Ok(Route { site: site.id, rules, rewritten, responder, file_guards, job_secret: None })
}

impl Route<'_> {
    /// The same route, for a request that has to wait.
    pub fn into_owned(self) -> Route<'static> {
        Route { rules: Cow::Owned(self.rules.into_owned()), ..self }
    }

    #[inline]
    pub fn site<'p>(&self, pipeline: &'p Pipeline) -> &'p Site {
        &pipeline.shared.plan.sites[self.site]
    }

    /// The script that answers, if it is one that does.
    #[inline]
    pub fn script(&self) -> Option<&ScriptFile> {
        let Responder::Found(found) = &self.responder else { return None };
        if let FileMatch::Script(script) = &**found { Some(script) } else { None }
    }

    /// Whether a pool, a mounted site or a script answers.
    #[inline]
    pub fn asks_origin(&self) -> bool {
        matches!(self.responder, Responder::Pool | Responder::Mount(..)) || self.script().is_some()
    }

    /// All guards of the route and its file, each once, in the order in which to check them.
    #[inline]
    pub fn guards(&self) -> SmallVec<[&Guard; 8]> {
        let mut guards = SmallVec::<[&Guard; 8]>::new();
        for guard in self.rules.guards.iter().chain(&self.file_guards) {
            if !guards.iter().any(|known| std::ptr::eq(*known, &**guard)) {
                guards.push(guard);
            }
        }
        guards.sort_by_key(|guard| guard.rank());
        guards
    }

    /// The guards that this client's request must pass.
    #[inline]
    pub fn guards_for(&self, client: &ClientInfo) -> SmallVec<[&Guard; 8]> {
        if client.is_internal || (self.rules.guards.is_empty() && self.file_guards.is_empty()) {
            return SmallVec::new();
        }
        let mut guards = self.guards();
        let is_for_result = self.job_secret.is_some();
        let has_password = guards.iter().any(|guard| matches!(guard, Guard::Auth { .. }));
        guards.retain(|guard| match guard {
            // A job's secret stands for the signature of the request that made the job.
            Guard::Signed(_) => !is_for_result,
            // Waiting for a result uses up no allowance, unless the limit keeps passwords from being guessed.
            Guard::Rate { .. } => !is_for_result || has_password,
            // A fragment has its page's `Referer`, but it is our own page that refers to it.
            Guard::Referrers(_) => !client.is_fragment,
            Guard::Deny(_)
            | Guard::Allow(_)
            | Guard::Auth { .. }
            | Guard::ForwardAuth(_)
            | Guard::Private => true,
        });
        guards
    }

    /// The header edits for a response on this route. With `is_restricted`, only some visitors may see that response.
    #[inline]
    pub fn edits<'e>(
        &'e self,
        pipeline: &'e Pipeline,
        request: &'e Request,
        client: &'e ClientInfo,
        is_restricted: bool,
    ) -> ResponseEdits<'e> {
        let (site, is_shared) = (self.site(pipeline), !self.asks_origin());
        ResponseEdits { site, rules: &self.rules, client, request, is_shared, is_restricted }
    }

    /// The target to ask the origin for, if a rewrite, a mount or `origin_prefix` makes it differ from `target`.
    /// `authority` is the one that the client named.
    pub fn origin_target(&self, scheme: Scheme, authority: &[u8], target: &str) -> Option<String> {
        let target = rewritten_target(self.rewritten.as_deref(), target);
        match (&self.responder, &self.rules.prefix) {
            (Responder::Pool, Some(prefix)) => Some(prefix.expand(scheme, authority) + &target),
            (Responder::Mount(_, path), _) => {
                Some(url::split_target(&target).1.map_or(path.clone(), |query| format!("{path}?{query}")))
            }
            _ => self.rewritten.is_some().then(|| target.into_owned()),
        }
    }
}

/// Sends a visitor on to HTTPS. One who came by the usual port is sent to the usual port, whatever a router maps it to.
pub fn redirect_to_https(pipeline: &Pipeline, request: &Request) -> Response {
    let (authority, host) = (request.authority(), url::host_of(request.authority()));
    let has_port = authority[host.len()..].contains(&b':') && !authority.ends_with(b":80");
    let port = match pipeline.shared.tls_addresses.first() {
        Some(address) if has_port && address.port() != 443 => format!(":{}", address.port()),
        _ => String::new(),
    };
    let status = if matches!(request.method, Method::Get | Method::Head) { 301 } else { 308 };
    Response::redirect(Status(status), &format!("https://{}{port}{}", host.escape_ascii(), request.target))
}

/// The error page for a request that leads nowhere.
pub fn refuse(pipeline: &Pipeline, request: &Request, error: &RouteError) -> Response {
    let error = match error {
        RouteError::Loop(route) => {
            pipeline.warn(request, Reason::RewriteLoop, format_args!("{route} keeps rewriting"));
            HttpError::new(
                500,
                Reason::RewriteLoop,
                format!("The site’s rewrites go in a circle, at {route}."),
            )
        }
        RouteError::BrokenSite => {
            HttpError::new(503, Reason::BrokenSite, "This site is not available just now.")
                .with_header(forecourt_wire::name::RETRY_AFTER, 60)
        }
        RouteError::Escape => HttpError::new(400, Reason::BadRequest, "This path leads nowhere."),
        RouteError::NoDomain => HttpError::new(421, Reason::NoSite, "This server has no site of that name."),
        RouteError::TooLong => HttpError::new(414, Reason::BadRequest, "This path is too long."),
    };
    pipeline.refuse(request, error)
}

/// A file under the route's `root` comes first, and an HTTP pool gets whatever is left.
#[inline]
fn file_or_pool(pipeline: &Pipeline, routed: &Routed, method: &Method) -> Responder {
    let has_pool = routed.rules.pool.is_some();
    let Some(rules) = &routed.rules.files else {
        return if has_pool { Responder::Pool } else { Responder::Found(Rc::new(FileMatch::Nothing)) };
    };
    let has_http_pool = has_pool && !rules.runs_php;
    if has_http_pool && !matches!(method, Method::Get | Method::Head) {
        return Responder::Pool;
    }
    let found = pipeline.files.find(rules, &routed.path, &pipeline.shared.resources.private_paths);
    if has_http_pool && matches!(*found, FileMatch::Nothing) {
        Responder::Pool
    } else {
        Responder::Found(found)
    }
}

#[inline]
fn rewritten_target<'t>(rewritten: Option<&Destination>, target: &'t str) -> Cow<'t, str> {
    rewritten.map_or(target.into(), |to| to.with_query(url::split_target(target).1).into())
}

#[inline]
fn acme_answer(pipeline: &Pipeline, request: &Request) -> Option<String> {
    let token = url::split_target(request.target.strip_prefix(ACME_PATH)?).0;
    pipeline.shared.resources.tls.as_ref()?.certificates.http_challenge(token)
}

/// Unless `redirect_https` says otherwise, a host moves to HTTPS once it has a certificate that browsers trust.
#[inline]
fn needs_https(pipeline: &Pipeline, site: &Site, request: &Request, client: &ClientInfo) -> bool {
    let has_certificate = || {
        let Some(tls) = &pipeline.shared.resources.tls else { return false };
        let mut host = SmallVec::<[u8; 64]>::from_slice(url::host_of(request.authority()));
        host.make_ascii_lowercase();
        str::from_utf8(&host).is_ok_and(|host| tls.certificates.is_trusted_for(host))
    };
    client.scheme == Scheme::Http
        && site.redirect_https.unwrap_or_else(has_certificate)
        && request.target.starts_with('/')
        && !request.authority().is_empty()
}
