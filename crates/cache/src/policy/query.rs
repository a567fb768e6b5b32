//! A request as the cache sees it: its key, what kind of visitor sent it, and which directives it has.

use std::borrow::Cow;

use forecourt_config::{CachePolicy, ObeyRequests};
use forecourt_wire::cookie::cookies;
use forecourt_wire::url::Scheme;
use forecourt_wire::{AcceptEncoding, Coding, Headers, Method, Name, Request, Timestamp, name, syntax};

use super::directives::Directives;
use super::identity::{self, CookieKind};
use super::{Lifetime, Vary, authenticated, negotiation};
use crate::Reason;
use crate::key::{self, Key};
use crate::logged_in::CredentialNames;

/// The `User-Agent` of the requests that we make ourselves, or from which we remove the client's.
pub const OWN_AGENT: &str = concat!("Forecourt/", env!("CARGO_PKG_VERSION"));

/// How far a request identifies its sender. This decides which responses it may be given, and whether its own
/// may be shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visitor {
    /// No credentials, and no cookies but those that are ignored or part of the key.
    Anonymous,
    /// The request has cookies that we know nothing about.
    WithCookies,
    /// The request has a cookie that the origin set, or a credential in a header other than `Authorization`.
    Identified,
    /// The request has `Authorization`.
    Authorized,
    /// The key holds the cookies of `per_visitor`, so whatever is stored is for this visitor alone.
    PerVisitor,
    /// The key holds the class or the person of a session, under `logged_in`.
    InSession,
}

impl Visitor {
    /// Whether the key says all that tells this visitor from others, so that the site's overrides can apply.
    #[inline]
    pub(crate) fn is_told_apart_by_key(self) -> bool {
        matches!(self, Self::Anonymous | Self::PerVisitor | Self::InSession)
    }
}

/// A request that the cache may answer. Only [`Query::new`] makes one, or [`crate::Cache::session_query`].
#[non_exhaustive]
pub struct Query<'a> {
    pub key: Cow<'a, Key>,
    pub visitor: Visitor,
    pub headers: &'a Headers,
    pub policy: &'a CachePolicy,
    /// The request's `Cache-Control` directives that we obey.
    directives: Option<Directives>,
}

/// What a [`Query`] has worked out, without its borrows. A request that has to wait keeps this, so that its key is built
/// only once.
pub struct DetachedQuery {
    key: Key,
    visitor: Visitor,
    directives: Option<Directives>,
}

impl DetachedQuery {
    #[inline]
    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    pub(crate) fn forbids_fetching(&self) -> bool {
        self.directives.is_some_and(|directives| directives.only_if_cached)
    }

    /// Like [`Self::attach`], for the session's copy that has this key.
    #[inline]
    pub(crate) fn for_session<'a>(
        &self,
        key: Key,
        headers: &'a Headers,
        policy: &'a CachePolicy,
    ) -> Query<'a> {
        Query { key: Cow::Owned(key), visitor: self.visitor, directives: self.directives, headers, policy }
    }

    /// Makes the query whole again. `headers` and `policy` must be those from which it was made.
    #[inline]
    pub fn attach<'a>(&'a self, headers: &'a Headers, policy: &'a CachePolicy) -> Query<'a> {
        Query {
            key: Cow::Borrowed(&self.key),
            visitor: self.visitor,
            directives: self.directives,
            headers,
            policy,
        }
    }
}

impl<'a> Query<'a> {
    /// Classifies a request, or fails with the reason to bypass the cache. `may_purge` is called only if its
    /// answer matters.
    #[inline]
    pub fn new(
        request: &'a Request,
        scheme: Scheme,
        policy: &'a CachePolicy,
        may_purge: impl FnOnce() -> bool,
    ) -> Result<Self, Reason> {
        let headers = &request.headers;
        check_request(request, policy)?;
        if policy.bypass_headers.iter().any(|name| headers.has(Name::new(name))) {
            return Err(Reason::BypassHeader);
        }
        let mut key = Key::under(policy, scheme, request.authority(), &request.target);
        let visitor = if policy.per_visitor.is_empty() {
            visitor(headers, policy)?
        } else {
            key = key.for_visitor(per_visitor_cookies(headers, policy)?);
            Visitor::PerVisitor
        };
        if policy.bypass_personal && !matches!(visitor, Visitor::Anonymous | Visitor::PerVisitor) {
            return Err(Reason::Personal);
        }
        let has_directives = headers.has(name::CACHE_CONTROL);
        let directives = has_directives.then(|| directives(headers, policy.obey_requests, may_purge));
        Ok(Self { visitor, key: Cow::Owned(key), directives, headers, policy })
    }

    /// The query of a request that would be anonymous without these credentials. `None` if it has any other reason to
    /// bypass the cache.
    pub(crate) fn apart_from(
        credentials: &CredentialNames,
        request: &'a Request,
        scheme: Scheme,
        policy: &'a CachePolicy,
        may_purge: impl FnOnce() -> bool,
    ) -> Option<Self> {
        let headers = &request.headers;
        check_request(request, policy).ok()?;
        let is_personal_header = |name: Name| {
            name == name::AUTHORIZATION
                || identity::is_credential(name, policy)
                || policy
                    .bypass_headers
                    .iter()
                    .any(|listed| listed.as_bytes().eq_ignore_ascii_case(name.as_bytes()))
        };
        let is_further_cookie =
            |name| !credentials.has_cookie(name) && CookieKind::of(name, policy).is_personal();
        if policy.bypass_personal
            || !policy.per_visitor.is_empty()
            || headers.iter().any(|(name, _)| is_personal_header(name) && !credentials.has_header(name))
            || cookies(headers).any(|cookie| is_further_cookie(cookie.name))
        {
            return None;
        }
        let key = Cow::Owned(Key::under(policy, scheme, request.authority(), &request.target));
        let directives = headers
            .has(name::CACHE_CONTROL)
            .then(|| Directives { max_stale: None, ..directives(headers, policy.obey_requests, may_purge) });
        Some(Self { visitor: Visitor::InSession, key, directives, headers, policy })
    }

    /// Drops the query's borrows, and keeps what it has worked out.
    #[inline]
    pub fn detach(self) -> DetachedQuery {
        DetachedQuery { key: self.key.into_owned(), visitor: self.visitor, directives: self.directives }
    }

    /// Whether the request says `no-store`.
    pub fn forbids_storing(&self) -> bool {
        self.directives.is_some_and(|directives| directives.no_store)
    }

    /// Whether the request says `only-if-cached`.
    pub fn forbids_fetching(&self) -> bool {
        self.directives.is_some_and(|directives| directives.only_if_cached)
    }

    /// Whether the request wants something newer than this, fresh or not (RFC 9111 §5.2.1).
    #[inline]
    pub(crate) fn rejects(&self, lifetime: &Lifetime, now: Timestamp) -> bool {
        self.directives.as_ref().is_some_and(|directives| {
            directives.no_cache
                || directives.max_age.is_some_and(|limit| limit.is_zero() || now.since(lifetime.born) > limit)
                || directives.min_fresh.is_some_and(|margin| !lifetime.is_fresh(now + margin))
        })
    }

    pub(crate) fn accepts_stale(&self, lifetime: &Lifetime, now: Timestamp) -> bool {
        let limit = self.directives.and_then(|directives| directives.max_stale);
        limit.is_some_and(|limit| now.since(lifetime.expires) <= limit && lifetime.covers_outage(now))
    }

    /// The request to send to the origin when its response may be stored. What the key deliberately leaves
    /// out is removed, so that the response cannot depend on it.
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
        headers.remove(name::ACCEPT_ENCODING);
        headers.append_constant(name::ACCEPT_ENCODING, self.origin_coding());
        Request { method, target: self.key.parts().target().to_owned(), headers, ..Request::default() }
    }

    /// Like [`Self::origin_request`], for `ask_as_stranger`. It has nothing left that could tell this visitor
    /// from the others who would be given a copy of `response`.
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

    /// The headers in `ignore_vary`, which the origin is not sent. An application may tie a login to one, so
    /// they are removed only from anonymous requests.
    pub(crate) fn withheld(&self) -> impl Iterator<Item = Name<'a>> {
        let names = if self.visitor == Visitor::Anonymous { &self.policy.ignore_vary[..] } else { &[] };
        names.iter().map(|name| Name::new(name))
    }

    /// This request's headers, as if an anonymous visitor had sent them.
    pub fn anonymous_headers(&self) -> Headers {
        without_credentials(self.headers, self.policy)
    }

    /// The `Accept-Encoding` for the origin. Browsers spell it in dozens of ways, and the origin sees at most
    /// two.
    pub(crate) fn origin_coding(&self) -> &'static str {
        if !self.policy.compress && AcceptEncoding::of(self.headers).allows(Coding::Gzip) {
            "gzip"
        } else {
            "identity"
        }
    }
}

/// Fails if the request bypasses the cache, whoever has sent it.
#[inline]
fn check_request(request: &Request, policy: &CachePolicy) -> Result<(), Reason> {
    if !matches!(request.method, Method::Get | Method::Head) {
        return Err(Reason::Method);
    }
    if policy.bypass {
        return Err(Reason::Bypass);
    }
    if request.headers.has_any(&[name::IF_MATCH, name::IF_UNMODIFIED_SINCE]) {
        return Err(Reason::Precondition);
    }
    if !policy.bypass_query.is_empty() && key::has_parameter(&request.target, &policy.bypass_query) {
        return Err(Reason::BypassQuery);
    }
    Ok(())
}

/// Whether the request has credentials, or a cookie that may stand for a login.
pub fn is_personal(headers: &Headers, policy: &CachePolicy) -> bool {
    visitor(headers, policy) != Ok(Visitor::Anonymous)
}

/// A copy of the headers without credentials, and without any cookies but those in the key.
pub fn without_credentials(headers: &Headers, policy: &CachePolicy) -> Headers {
    let is_vouched = |name: Name| authenticated::is_vouched(headers, name);
    let mut headers = headers.clone();
    headers.retain(|name, _| {
        name != name::AUTHORIZATION && !identity::is_credential(name, policy) && !is_vouched(name)
    });
    keep_key_cookies(&mut headers, policy);
    headers
}

/// The key of this visitor's own copy of a URL, if `per_visitor` would keep one.
pub fn per_visitor_key(key: &Key, headers: &Headers, policy: &CachePolicy) -> Option<Key> {
    let mut own = cookies(headers).filter(|cookie| policy.per_visitor.contains(cookie.name)).peekable();
    own.peek().is_some().then(|| key.clone().for_visitor(own.map(|cookie| cookie.pair)))
}

/// The `per_visitor` cookies that identify the visitor. Fails if there are none, or if something else in the
/// request may identify them too.
#[cold]
fn per_visitor_cookies<'a>(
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

/// Removes the cookies that we set for sticky sessions and challenges. The origin has no use for them, and
/// might copy one into a page.
#[inline]
pub fn remove_own_cookies(headers: &mut Headers, policy: &CachePolicy) {
    let is_ours = |name: &[u8]| identity::is_own_cookie(name, policy);
    if headers.has(name::COOKIE) && cookies(headers).any(|cookie| is_ours(cookie.name)) {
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

/// The request's directives that `obey_requests` lets through. By default, anyone may send those that cost
/// the origin nothing, and clients that may purge can also force a refresh.
fn directives(headers: &Headers, obey: ObeyRequests, may_purge: impl FnOnce() -> bool) -> Directives {
    let asked = Directives::cache_control(headers);
    let Directives { no_store, only_if_cached, .. } = asked;
    let harmless = Directives { no_store, only_if_cached, ..Directives::default() };
    match obey {
        ObeyRequests::Nobody => harmless,
        ObeyRequests::Purgers => Directives { no_cache: asked.no_cache && may_purge(), ..harmless },
        ObeyRequests::Everyone => asked,
    }
}

fn keep_key_cookies(headers: &mut Headers, policy: &CachePolicy) {
    keep_cookies(headers, |name| policy.key_cookies.contains(name));
}

pub(crate) fn keep_cookies(headers: &mut Headers, is_kept: impl Fn(&[u8]) -> bool) {
    if !headers.has(name::COOKIE) {
        return;
    }
    let kept = cookies(headers).filter(|cookie| is_kept(cookie.name));
    let kept = kept.map(|cookie| cookie.pair).collect::<Vec<_>>().join(&b"; "[..]);
    headers.remove(name::COOKIE);
    if !kept.is_empty() {
        headers.append(name::COOKIE, kept);
    }
}
