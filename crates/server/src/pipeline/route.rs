//! What is to answer a request, and whether its guards let it through.

use std::rc::Rc;
use std::sync::Arc;

use forecourt_cache::Reason;
use forecourt_config::{Destination, Guard, Handler, Mount, RouteError, Routed, Rules, Site, Sought};
use forecourt_wire::url;
use forecourt_wire::{Method, Request, Status, name};

use super::{Pipeline, Response, Visit};
use crate::files::{self, Found, Script};
use crate::guards::{Admission, Refusal};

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

    /// The target as the origin is to see it, given the one that the client's request has become.
    pub fn inner_target(&self, target: &str) -> Option<String> {
        let rewritten =
            self.rewritten.as_ref().map(|rewritten| rewritten.with_query(url::split_target(target).1));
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

/// A route that turns `/xmlrpc.php` away means `/xmlrpc.php/x` too, which runs the same script.
#[inline]
pub(super) fn refusal_of_script<'a>(
    site: &'a Site,
    found: &Found,
    sought: &Sought,
    routed: &Routed,
) -> Option<(Status, &'a Arc<[u8]>)> {
    match found {
        Found::Script(script) if !script.path_info.is_empty() => {
            site.refusal_of(&script.name, sought, routed.rewritten.is_some())
        }
        _ => None,
    }
}

/// The route's guards, and those on the other names of the file that it found, in the order in which to check them.
pub(super) fn guards_on<'a>(site: &'a Site, route: &'a Route, sought: &Sought) -> Vec<&'a Arc<Guard>> {
    let mut guards: Vec<_> = route.rules.guards.iter().collect();
    if let Answerer::Found(found) = &route.answerer {
        for guard in found.names().flat_map(|name| site.guards_of(name, sought, route.rewritten.is_some())) {
            if !guards.iter().any(|known| Arc::ptr_eq(known, guard)) {
                guards.push(guard);
            }
        }
    }
    guards.sort_by_key(|guard| guard.rank());
    guards
}

impl Pipeline {
    pub(super) fn route(&self, site: &Site, request: &Request, visit: &Visit) -> Result<Route, RouteError> {
        let (sought, scheme) = (visit.seeking(request), visit.scheme);
        let routed = site.route(&sought)?;
        let answerer = match &routed.rules.handler {
            Handler::Redirect(jump, status) => {
                let query = url::split_target(&request.target).1;
                let rewritten = routed.rewritten.as_ref().map(|rewritten| rewritten.with_query(query));
                let place = sought.place(&routed.path);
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
                let query = url::split_target(&request.target).1;
                let rewritten = routed.rewritten.as_ref().map(|rewritten| rewritten.with_query(query));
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

    pub(super) async fn admit(
        &self,
        site: &Site,
        route: &Route,
        request: &Request,
        visit: Visit,
        is_for_result: bool,
    ) -> Result<Admission, Response> {
        let mut guards = guards_on(site, route, &visit.seeking(request));
        if is_for_result {
            // The secret stands for the signature. Waiting for a result uses up no allowance, unless that is what keeps
            // passwords from being guessed.
            let has_password = guards.iter().any(|guard| matches!(***guard, Guard::Auth { .. }));
            guards.retain(|guard| match ***guard {
                Guard::Signed(_) => false,
                Guard::Rate { .. } => has_password,
                _ => true,
            });
        }
        // A fragment has its page's `Referer`, but it is our own page that refers to it.
        guards.retain(|guard| !(visit.is_fragment && matches!(***guard, Guard::Referrers(_))));
        let mut admission = Admission::default();
        for guard in guards {
            let checked = self
                .shared
                .gear
                .guards
                .check(guard, request, visit.client, &site.hosts, &mut admission)
                .await;
            checked.map_err(|refusal| self.turn_away(request, refusal))?;
        }
        Ok(admission)
    }

    fn turn_away(&self, request: &Request, refusal: Refusal) -> Response {
        let (status, reason, text) = match refusal {
            Refusal::Address => (403, Reason::AddressRefused, "This is not open to your address."),
            Refusal::Referrer => (403, Reason::Hotlink, "This may not be linked from other sites."),
            Refusal::Rate(_) => {
                (429, Reason::RateLimited, "That was too many requests. Please wait a moment.")
            }
            Refusal::Signature => (403, Reason::BadSignature, "This link is not valid."),
            Refusal::Expired => (410, Reason::LinkExpired, "This link has expired."),
            Refusal::Password(_) => (401, Reason::PasswordNeeded, "This needs a name and a password."),
        };
        let mut response = self.refuse(Some(request), Status(status), reason, text);
        match refusal {
            Refusal::Rate(wait) => response
                .head
                .headers
                .append(name::RETRY_AFTER, wait.as_micros().div_ceil(1_000_000).to_string()),
            Refusal::Password(realm) => {
                let realm = realm.replace('\\', "\\\\").replace('"', "\\\"");
                let challenge = format!("Basic realm=\"{realm}\", charset=\"UTF-8\"");
                response.head.headers.append(forecourt_wire::Name::new("WWW-Authenticate"), challenge);
            }
            _ => {}
        }
        response
    }
}
