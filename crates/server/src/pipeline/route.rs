//! What is to answer a request.

use std::rc::Rc;
use std::sync::Arc;

use forecourt_cache::Reason;
use forecourt_config::{Destination, Handler, Mount, RouteError, RouteInput, Routed, Rules, Site};
use forecourt_wire::url;
use forecourt_wire::{Method, Request, Status};

use super::{Pipeline, Response, Visit};
use crate::files::{self, Found, Script};

#[derive(Clone)]
pub struct Route {
    pub rules: Arc<Rules>,
    pub rewritten: Option<Box<Destination>>,
    pub answerer: Answerer,
    /// What `origin_prefix` puts before the target.
    prefix: Option<String>,
}

#[derive(Clone)]
pub enum Answerer {
    Pool,
    /// With the path to ask for.
    Mount(Arc<Mount>, String),
    /// Whatever was found under a root or in a CGI folder, be it nothing.
    Found(Rc<Found>),
    Redirect(Status, String),
    Fixed(Status, Arc<[u8]>),
}

impl Route {
    pub fn script(&self) -> Option<&Script> {
        let Answerer::Found(found) = &self.answerer else { return None };
        if let Found::Script(script) = &**found { Some(script) } else { None }
    }

    pub fn asks_origin(&self) -> bool {
        matches!(self.answerer, Answerer::Pool | Answerer::Mount(..)) || self.script().is_some()
    }

    /// A file may have guards under another of its names.
    pub fn may_be_guarded(&self) -> bool {
        !self.rules.guards.is_empty() || matches!(self.answerer, Answerer::Found(_))
    }

    /// The target as the origin is to see it, given the one that the client's request has become.
    pub fn inner_target(&self, target: &str) -> Option<String> {
        let rewritten = rewritten_target(self.rewritten.as_deref(), target);
        if let Some(prefix) = &self.prefix {
            return Some([prefix, rewritten.as_deref().unwrap_or(target)].concat());
        }
        let Answerer::Mount(_, path) = &self.answerer else { return rewritten };
        Some(
            url::split_target(rewritten.as_deref().unwrap_or(target))
                .1
                .map_or(path.clone(), |query| format!("{path}?{query}")),
        )
    }
}

fn rewritten_target(rewritten: Option<&Destination>, target: &str) -> Option<String> {
    Some(rewritten?.with_query(url::split_target(target).1))
}

/// A route that turns `/xmlrpc.php` away means `/xmlrpc.php/x` too, which runs the same script.
#[inline]
pub(super) fn refusal_of_script<'a>(
    site: &'a Site,
    found: &Found,
    sought: &RouteInput,
    routed: &Routed,
) -> Option<(Status, &'a Arc<[u8]>)> {
    match found {
        Found::Script(script) if !script.path_info.is_empty() => {
            site.refusal_of(&script.name, sought, routed.rewritten.is_some())
        }
        _ => None,
    }
}

impl Pipeline {
    pub(super) fn route(&self, site: &Site, request: &Request, visit: &Visit) -> Result<Route, RouteError> {
        let (sought, scheme) = (visit.seeking(request), visit.scheme);
        let routed = site.route(&sought)?;
        let answerer = match &routed.rules.handler {
            Handler::Redirect(jump, status) => {
                let rewritten = rewritten_target(routed.rewritten.as_deref(), &request.target);
                let place = sought.with_path(&routed.path);
                let location = jump.location(place, rewritten.as_deref().unwrap_or(&request.target));
                Answerer::Redirect(*status, location.ok_or(RouteError::Escape)?)
            }
            Handler::Fixed(status, body) => Answerer::Fixed(*status, body.clone()),
            Handler::Mount(mount) => {
                let path = super::mount::inner_path(mount, &routed.path).ok_or(RouteError::Escape)?;
                Answerer::Mount(mount.clone(), path)
            }
            Handler::Cgi(cgi) => Answerer::Found(Rc::new(files::find_cgi_script(&cgi.root, &routed.path))),
            Handler::Serve | Handler::Rewrite(..) => {
                self.file_or_pool(&routed, &request.method).map_or(Answerer::Pool, Answerer::Found)
            }
        };
        let refusal = match &answerer {
            Answerer::Found(found) => refusal_of_script(site, found, &sought, &routed),
            _ => None,
        };
        let answerer = refusal.map_or(answerer, |(status, body)| Answerer::Fixed(status, body.clone()));
        let prefix =
            routed.rules.prefix.as_ref().filter(|_| matches!(answerer, Answerer::Pool)).map(|prefix| {
                let rewritten = rewritten_target(routed.rewritten.as_deref(), &request.target);
                prefix.expand(scheme, request.authority(), rewritten.as_deref().unwrap_or(&request.target))
            });
        Ok(Route {
            prefix: prefix.transpose()?,
            rules: routed.rules.into_owned(),
            rewritten: routed.rewritten,
            answerer,
        })
    }

    /// `None` if the request is for an HTTP pool.
    #[inline]
    pub(super) fn file_or_pool(&self, routed: &Routed, method: &Method) -> Option<Rc<Found>> {
        let Some(rules) = &routed.rules.files else {
            return routed.rules.pool.is_none().then(|| Rc::new(Found::Nothing));
        };
        let has_http_pool = routed.rules.pool.is_some() && !rules.runs_php;
        if has_http_pool && !matches!(method, Method::Get | Method::Head) {
            return None;
        }
        Some(self.files.find(rules, &routed.path, &self.shared.gear.private_paths))
            .filter(|found| !has_http_pool || !matches!(**found, Found::Nothing))
    }

    pub(super) fn refuse_loop(&self, request: &Request) -> Response {
        self.warn(request, Reason::Loop, "a server of the pool leads back to Forecourt");
        self.refuse(Some(request), Status(508), Reason::Loop, "The site's settings lead in a circle.")
    }

    pub(super) fn refuse_route(&self, request: &Request, error: &RouteError) -> Response {
        match error {
            RouteError::Loop(route) => {
                self.warn(request, Reason::RewriteLoop, format_args!("{route} keeps rewriting"));
                self.refuse(
                    Some(request),
                    Status(500),
                    Reason::RewriteLoop,
                    &format!("The site’s rewrites go in a circle, at {route}."),
                )
            }
            RouteError::Escape => {
                self.refuse(Some(request), Status(400), Reason::BadRequest, "This path leads nowhere.")
            }
            RouteError::NoDomain => self.refuse(
                Some(request),
                Status(421),
                Reason::NoSite,
                "This server has no site of that name.",
            ),
            RouteError::TooLong => {
                self.refuse(Some(request), Status(414), Reason::BadRequest, "This path is too long.")
            }
        }
    }
}
