//! Asks a `forward_auth` service about a request, and keeps what it says about the user.
//!
//! The question has the headers of both conventions: Traefik's and Caddy's `X-Forwarded-*`, and the `X-Original-*` of
//! nginx's set-ups. Authelia, Authentik and oauth2-proxy each have an endpoint for either.

use std::rc::Rc;

use aws_lc_rs::digest;
use forecourt_cache::policy::{authenticated, tags};
use forecourt_cache::{CacheStatus, Reason};
use forecourt_config::{ForwardAuth, Site};
use forecourt_runtime::Log;
use forecourt_upstream::{Connections, Error, OriginRequest, OriginResponse, Pool};
use forecourt_wire::{Headers, Method, Name, Request, Status, hand_over, name, syntax, url};

use super::Denial;
use crate::client::ClientInfo;
use crate::error_log;
use crate::response::head::FieldList;
use crate::response::{Response, dated_head};

/// The service is not sent the headers whose names start with these. They are about the request's body or response, or
/// we write them ourselves.
const NOT_SENT: [&str; 10] = [
    "accept-encoding",
    "content-",
    "expect",
    "forwarded",
    "if-",
    "range",
    "surrogate-",
    "x-forwarded",
    "x-original",
    "x-real-ip",
];
/// The first passed header whose name ends with one of these holds the user's name, in this order.
const USER_ENDINGS: [&str; 3] = ["-user", "-username", "-email"];

/// What asking a service takes besides the request.
pub struct ServiceAccess<'a> {
    pub pools: &'a [Pool],
    pub connections: &'a Rc<Connections>,
    pub log: &'a Log,
    pub site: &'a Site,
    pub client: &'a ClientInfo,
}

/// What the services that have let a request pass say about its user.
#[derive(Default)]
pub struct Identity {
    /// The headers for the origin.
    headers: Headers,
    /// The services' `Set-Cookie` lines, with which they renew a session.
    cookies: Headers,
    /// Whether the origin may make a page for this user. Only `headers = []` says that it does not.
    is_personal: bool,
}

impl Identity {
    /// The user's name, if a header that the origin gets has one.
    pub fn user(&self) -> Option<&str> {
        let ends_with =
            |name: Name, ending: &str| name.as_bytes().to_ascii_lowercase().ends_with(ending.as_bytes());
        let named = |ending: &&str| {
            self.headers.iter().find(|(name, value)| ends_with(*name, ending) && !value.is_empty())
        };
        str::from_utf8(USER_ENDINGS.iter().find_map(named)?.1).ok()
    }

    /// Puts the services' headers into a cleaned request, and marks it so that its copies in the cache are the user's own.
    pub fn add_to(&self, request: &mut Headers) {
        if !self.is_personal {
            return;
        }
        request.retain(|name, _| !self.headers.has(name));
        request.append_lines(self.headers.as_bytes());
        // The origin may also find out who the user is from the credentials that the service has checked.
        let mut all = digest::Context::new(&digest::SHA256);
        all.update(self.headers.as_bytes());
        for value in request.all(name::COOKIE).chain(request.all(name::AUTHORIZATION)) {
            all.update(b"\n");
            all.update(value);
        }
        authenticated::mark(request, all.finish().as_ref(), &self.headers);
    }

    /// Adds the services' cookies to the response for the client.
    pub fn add_cookies(&self, response: &mut impl FieldList) {
        response.add_lines(self.cookies.as_bytes());
    }

    fn learn(&mut self, service: &ForwardAuth, answer: &Headers) {
        self.is_personal |= !service.headers.is_empty();
        for (name, value) in answer.iter() {
            service.headers.names_for(name).for_each(|name| self.headers.append(name, value));
        }
        answer.all(name::SET_COOKIE).for_each(|cookie| self.cookies.append(name::SET_COOKIE, cookie));
    }
}

/// Asks the service, and adds what it says to `identity`. Anything but a 2xx is a denial.
pub async fn ask(
    service: &ForwardAuth,
    request: &Request,
    access: &ServiceAccess<'_>,
    identity: &mut Identity,
) -> Result<(), Denial> {
    let target = unambiguous_target(&request.target).ok_or(Denial::AmbiguousPath)?;
    let host = String::from_utf8_lossy(request.authority()).to_lowercase();
    let whole_url = format!("{}://{host}{target}", access.client.scheme.as_str());
    let mut question = question_about(request, service, access);
    let address = access.client.address.to_string();
    for (name, value) in [
        ("X-Forwarded-Method", request.method.as_str()),
        ("X-Forwarded-Proto", access.client.scheme.as_str()),
        ("X-Forwarded-Host", &host),
        ("X-Forwarded-Uri", &target),
        // A service may believe the first address of a list, which is the one that a client can choose.
        ("X-Forwarded-For", &address),
        ("X-Real-IP", &address),
        ("X-Original-Method", request.method.as_str()),
        ("X-Original-URL", &whole_url),
        ("X-Original-URI", &target),
    ] {
        question.headers.append(Name::new(name), value);
    }
    let mut outgoing = OriginRequest::new(&question, None, access.log, &drop);
    let answer =
        access.pools[service.pool.0].send(access.connections, &mut outgoing).await.map_err(|error| {
            error_log::warn(access.log, request, Reason::AuthFailed, &error);
            Denial::ServiceFailed { is_timeout: matches!(error, Error::TimedOut(_)) }
        })?;
    if !answer.head.status.is_success() {
        return Err(Denial::ServiceRefused(Box::new(refusal(answer, service, request, &whole_url))));
    }
    identity.learn(service, &answer.head.headers);
    Ok(())
}

/// The target in the spelling by which we route it, so that the service's rules for paths cannot be sidestepped. It is
/// `None` for a path with a dot segment, which the service and the origin might resolve differently.
fn unambiguous_target(target: &str) -> Option<String> {
    let path = url::split_target(target).0;
    if url::has_dot_segment(&url::percent_decode(path.as_bytes())) {
        return None;
    }
    let normalised = url::normalise_path(path.as_bytes());
    Some(url::percent_encode(&normalised, url::KEPT_IN_PATH) + &target[path.len()..])
}

/// A GET for the service, with those of the client's headers that it may believe.
fn question_about(request: &Request, service: &ForwardAuth, access: &ServiceAccess) -> Request {
    let mut question = Request { method: Method::Get, target: service.url.target.clone(), ..request.clone() };
    access.client.remove_unsafe_headers(&mut question, false);
    question.headers.retain(|name, _| {
        !NOT_SENT.iter().any(|start| syntax::name_starts_like(name.as_bytes(), start))
            && !access.site.identity_headers.contains(name)
    });
    question.headers.set(name::HOST, &service.url.authority);
    // If the URL leads back to a guarded route of ours, this ends the circle.
    question.headers.append(name::VIA, "1.1 forecourt");
    question
}

/// The client's response when the service has not let it pass.
fn refusal(answer: OriginResponse, service: &ForwardAuth, request: &Request, whole_url: &str) -> Response {
    let OriginResponse { mut head, mut body, .. } = answer;
    let is_navigation = matches!(request.method, Method::Get | Method::Head)
        && request.headers.get(Name::new("Sec-Fetch-Mode")).is_none_or(|mode| mode == b"navigate");
    let page = match service.sign_in.as_deref() {
        _ if head.status.0 != 401 || !is_navigation => None,
        Some("$location") => head.headers.get_str(name::LOCATION).map(str::to_owned),
        page => page.map(|page| page.replace("$url", &url::percent_encode(whole_url.as_bytes(), b""))),
    };
    if let Some(page) = page {
        let mut redirect = dated_head(Status(302));
        redirect.headers.append(name::LOCATION, page);
        head.headers
            .all(name::SET_COOKIE)
            .for_each(|cookie| redirect.headers.append(name::SET_COOKIE, cookie));
        (head, body) = (redirect, forecourt_runtime::Body::empty());
    }
    head.headers.retain(|name, _| {
        name != name::ALT_SVC && !tags::is_for_cache(name) && !hand_over::FIELDS.contains(&name)
    });
    head.headers.set(name::CACHE_CONTROL, "no-store");
    Response::new(head, body, CacheStatus::local(Reason::AuthRefused))
}
