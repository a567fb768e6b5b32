//! A request as the cache sees it: its key, who is asking, and what they will accept.

use forecourt_config::{CachePolicy, ObeyRequests};
use forecourt_wire::cookie::cookies;
use forecourt_wire::url::Scheme;
use forecourt_wire::{Accepted, Coding, Headers, Method, Name, Request, Timestamp, name, syntax};

use super::directives::Directives;
use super::identity::{self, CookieKind};
use super::{Lifetime, Vary, negotiation};
use crate::Reason;
use crate::key::{self, Key};

pub const OWN_AGENT: &str = concat!("Forecourt/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visitor {
    /// No credentials, and no cookies but those that are ignored or part of the key.
    Anonymous,
    /// It has cookies of which we know nothing.
    WithCookies,
    /// It has a cookie that the origin set, or a credential in a header other than `Authorization`.
    Identified,
    Authorized,
    /// The key holds the cookies of `per_visitor`, so whatever is stored is for this visitor alone.
    PerVisitor,
}

/// A request that the cache may answer. Only [`Query::new`] makes one.
#[non_exhaustive]
pub struct Query<'a> {
    pub key: Key,
    pub visitor: Visitor,
    pub headers: &'a Headers,
    pub policy: &'a CachePolicy,
    /// Those of the request's directives that we obey.
    demands: Option<Directives>,
}

/// What a [`Query`] has worked out, without its borrows. A request that has to wait keeps this, so that its key is built
/// only once.
pub struct DetachedQuery {
    key: Key,
    visitor: Visitor,
    demands: Option<Directives>,
}

impl DetachedQuery {
    /// `headers` and `policy` must be those from which the query was made.
    #[inline]
    pub fn attach<'a>(self, headers: &'a Headers, policy: &'a CachePolicy) -> Query<'a> {
        Query { key: self.key, visitor: self.visitor, demands: self.demands, headers, policy }
    }
}

impl<'a> Query<'a> {
    /// Fails with the reason to bypass the cache. `may_purge` is asked only if the answer matters.
    #[inline]
    pub fn new(
        request: &'a Request,
        scheme: Scheme,
        policy: &'a CachePolicy,
        may_purge: impl FnOnce() -> bool,
    ) -> Result<Self, Reason> {
        let headers = &request.headers;
        if !matches!(request.method, Method::Get | Method::Head) {
            return Err(Reason::Method);
        }
        if policy.bypass {
            return Err(Reason::Bypass);
        }
        if headers.has_any(&[name::IF_MATCH, name::IF_UNMODIFIED_SINCE]) {
            return Err(Reason::Precondition);
        }
        if !policy.bypass_query.is_empty() && key::has_parameter(&request.target, &policy.bypass_query) {
            return Err(Reason::BypassQuery);
        }
        if policy.bypass_headers.iter().any(|name| headers.has(Name::new(name))) {
            return Err(Reason::BypassHeader);
        }
        let mut key = Key::new(scheme, request.authority(), &request.target, &policy.ignore_query);
        let visitor = if policy.per_visitor.is_empty() {
            visitor(headers, policy)?
        } else {
            key = key.for_visitor(own_cookies(headers, policy)?);
            Visitor::PerVisitor
        };
        if policy.bypass_personal && !matches!(visitor, Visitor::Anonymous | Visitor::PerVisitor) {
            return Err(Reason::Personal);
        }
        Ok(Self {
            visitor,
            key,
            demands: headers
                .has(name::CACHE_CONTROL)
                .then(|| demands(headers, policy.obey_requests, may_purge)),
            headers,
            policy,
        })
    }

    #[inline]
    pub fn detach(self) -> DetachedQuery {
        DetachedQuery { key: self.key, visitor: self.visitor, demands: self.demands }
    }

    pub fn forbids_storing(&self) -> bool {
        self.demands.is_some_and(|demands| demands.no_store)
    }

    pub fn forbids_fetching(&self) -> bool {
        self.demands.is_some_and(|demands| demands.only_if_cached)
    }

    /// Whether the request wants something newer than this, fresh or not (RFC 9111 §5.2.1).
    #[inline]
    pub(crate) fn rejects(&self, lifetime: &Lifetime, now: Timestamp) -> bool {
        self.demands.as_ref().is_some_and(|demands| {
            demands.no_cache
                || demands.max_age.is_some_and(|limit| limit.is_zero() || now.since(lifetime.born) > limit)
                || demands.min_fresh.is_some_and(|margin| !lifetime.is_fresh(now + margin))
        })
    }

    pub(crate) fn accepts_stale(&self, lifetime: &Lifetime, now: Timestamp) -> bool {
        let limit = self.demands.and_then(|demands| demands.max_stale);
        limit.is_some_and(|limit| now.since(lifetime.expires) <= limit && lifetime.covers_outage(now))
    }

    /// The request to send to the origin, if its answer may be stored. It carries nothing that the key leaves out
    /// on purpose, so that the answer cannot depend on it.
    pub fn origin_request(&self, method: Method) -> Request {
        let mut headers = self.headers.clone();
        for name in self.withheld() {
            headers.remove(name);
            if name == name::USER_AGENT {
                // Many applications turn a request away that has none.
                headers.append(name, OWN_AGENT);
            }
        }
        if self.visitor == Visitor::Anonymous {
            keep_key_cookies(&mut headers, self.policy);
        } else if self.visitor == Visitor::PerVisitor {
            keep_cookies(&mut headers, |name| {
                self.policy.per_visitor.contains(name) || self.policy.key_cookies.contains(name)
            });
        }
        for name in negotiation::names(self.policy) {
            match negotiation::value(name, self.headers, self.policy) {
                value if value.is_empty() => headers.remove(name),
                value => headers.set(name, value),
            }
        }
        headers.set(name::ACCEPT_ENCODING, self.origin_coding());
        Request { method, target: self.key.parts().target().to_owned(), headers, ..Request::default() }
    }

    /// The same with nothing left that could tell this visitor from others who would be given a copy of `response`.
    pub fn strangers_request(&self, response: &Headers) -> Request {
        // The cookies that are left are part of the key. Many applications turn a request away that has no agent.
        const KEPT: [Name; 6] = [
            name::HOST,
            name::ACCEPT,
            name::ACCEPT_ENCODING,
            name::ACCEPT_LANGUAGE,
            name::COOKIE,
            name::USER_AGENT,
        ];
        let (mut request, vary) =
            (self.origin_request(Method::Get), Vary::names_in(response, self).unwrap_or_default());
        request.headers.retain(|name, _| KEPT.contains(&name) || Vary(&vary).lists(name));
        request
    }

    /// The headers of `ignore_vary`. An application may tie a login to one, so only anonymous requests go without.
    pub(crate) fn withheld(&self) -> impl Iterator<Item = Name<'a>> {
        let names = if self.visitor == Visitor::Anonymous { &self.policy.ignore_vary[..] } else { &[] };
        names.iter().map(|name| Name::new(name))
    }

    /// This request's headers, as if an anonymous visitor had sent them.
    pub fn anonymous_headers(&self) -> Headers {
        without_credentials(self.headers, self.policy)
    }

    /// Browsers spell `Accept-Encoding` in dozens of ways. The origin sees at most two.
    pub(crate) fn origin_coding(&self) -> &'static str {
        if !self.policy.compress && Accepted::of(self.headers).allows(Coding::Gzip) {
            "gzip"
        } else {
            "identity"
        }
    }
}

/// Whether the request has credentials, or a cookie that may stand for a login.
pub fn is_personal(headers: &Headers, policy: &CachePolicy) -> bool {
    visitor(headers, policy) != Ok(Visitor::Anonymous)
}

pub fn without_credentials(headers: &Headers, policy: &CachePolicy) -> Headers {
    let mut headers = headers.clone();
    headers.retain(|name, _| name != name::AUTHORIZATION && !identity::is_credential(name, policy));
    keep_key_cookies(&mut headers, policy);
    headers
}

/// The key of this visitor's own copy of a URL, if `per_visitor` would keep one.
pub fn per_visitor_key(key: &Key, headers: &Headers, policy: &CachePolicy) -> Option<Key> {
    let mut own = cookies(headers).filter(|cookie| policy.per_visitor.contains(cookie.name)).peekable();
    own.peek().is_some().then(|| key.clone().for_visitor(own.map(|cookie| cookie.pair)))
}

/// The cookies that say who the visitor is, unless something else may say so too.
#[cold]
fn own_cookies<'a>(
    headers: &'a Headers,
    policy: &CachePolicy,
) -> Result<impl Iterator<Item = &'a [u8]>, Reason> {
    let own = || cookies(headers).filter(|cookie| policy.per_visitor.contains(cookie.name));
    let is_bypassed = |name| policy.bypass_cookies.contains(name) && !policy.per_visitor.contains(name);
    let has_value = |pair| !syntax::unquote(syntax::split_once(pair, b'=').1.unwrap_or_default()).is_empty();
    if headers.has(name::AUTHORIZATION) {
        Err(Reason::Authorization)
    } else if identity::has_credential(headers, policy) {
        Err(Reason::Credential)
    } else if cookies(headers).any(|cookie| is_bypassed(cookie.name)) {
        Err(Reason::BypassCookie)
    } else if !own().any(|cookie| has_value(cookie.pair)) {
        Err(Reason::UnknownVisitor)
    } else {
        Ok(own().map(|cookie| cookie.pair))
    }
}

/// The origin has no use for our sticky cookies, and might let one into a page.
#[inline]
pub fn remove_sticky_cookies(headers: &mut Headers, policy: &CachePolicy) {
    let is_ours = |name: &[u8]| policy.own_cookies.contains(name);
    if !policy.own_cookies.is_empty() && cookies(headers).any(|cookie| is_ours(cookie.name)) {
        keep_cookies(headers, |name| !is_ours(name));
    }
}

#[inline]
fn visitor(headers: &Headers, policy: &CachePolicy) -> Result<Visitor, Reason> {
    let (mut has_learned, mut has_unknown) = (false, false);
    if headers.has(name::COOKIE) {
        for cookie in cookies(headers) {
            match CookieKind::of(cookie.name, policy) {
                CookieKind::Bypassed => return Err(Reason::BypassCookie),
                CookieKind::Learned => has_learned = true,
                CookieKind::Unknown => has_unknown = true,
                CookieKind::Keyed | CookieKind::Ignored => {}
            }
        }
    }
    Ok(if headers.has(name::AUTHORIZATION) {
        Visitor::Authorized
    } else if has_learned || identity::has_credential(headers, policy) {
        Visitor::Identified
    } else if has_unknown {
        Visitor::WithCookies
    } else {
        Visitor::Anonymous
    })
}

/// Strangers get to say what costs the origin nothing. Those who may purge can also ask for a refresh.
fn demands(headers: &Headers, obey: ObeyRequests, may_purge: impl FnOnce() -> bool) -> Directives {
    let asked = Directives::cache_control(headers);
    let harmless = Directives {
        no_store: asked.no_store,
        only_if_cached: asked.only_if_cached,
        ..Directives::default()
    };
    match obey {
        ObeyRequests::Nobody => harmless,
        ObeyRequests::Purgers => Directives { no_cache: asked.no_cache && may_purge(), ..harmless },
        ObeyRequests::Everyone => asked,
    }
}

fn keep_key_cookies(headers: &mut Headers, policy: &CachePolicy) {
    keep_cookies(headers, |name| policy.key_cookies.contains(name));
}

fn keep_cookies(headers: &mut Headers, is_kept: impl Fn(&[u8]) -> bool) {
    let kept = cookies(headers).filter(|cookie| is_kept(cookie.name));
    let kept = kept.map(|cookie| cookie.pair).collect::<Vec<_>>().join(&b"; "[..]);
    headers.remove(name::COOKIE);
    if !kept.is_empty() {
        headers.append(name::COOKIE, kept);
    }
}
