//! Decides whether a response may be stored, for whom, and for how long (RFC 9111 §3, and the user's
//! overrides).

use std::sync::Arc;
use std::time::Duration;

use forecourt_config::CachePolicy;
use forecourt_esi::MarkedPage;
use forecourt_wire::cookie::SetCookie;
use forecourt_wire::{Headers, Name, ResponseHead, Status, Timestamp, hand_over, name};
use serde::{Deserialize, Serialize};

use super::directives::Directives;
use super::{Lifetime, Query, Vary, Visitor, identity, lifetime, reports, tags};
use crate::Reason;

/// The longest lifetime that a setting can force on a 404 or 410, because the page may be created a moment
/// later.
const MAX_FORCED_ABSENCE: Duration = Duration::from_secs(60);

/// When a request was sent, and when the response's head arrived (RFC 9111's `request_time` and
/// `response_time`).
#[derive(Clone, Copy)]
pub struct FetchTimes {
    pub asked: Timestamp,
    pub now: Timestamp,
}

/// Proof that a response may be shared. Only this module makes one, and nothing is stored without one. It carries the
/// request and the head that were judged, so that nothing else can be stored in their place.
pub struct Shareable<'a> {
    pub(crate) query: &'a Query<'a>,
    pub(crate) head: ResponseHead,
    pub(crate) lifetime: Lifetime,
    pub(crate) terms: SharingTerms,
    pub(crate) vary: Vec<u8>,
    /// For a request that was not anonymous, the value of [`tags::FETCHED_WITH`].
    pub(crate) fetched_with: Option<Vec<u8>>,
    /// For a page with markers, what is stored in place of its body.
    pub(crate) marked: Option<Arc<MarkedPage>>,
}

impl Shareable<'_> {
    /// The head that was checked, and that will be stored.
    pub fn head(&self) -> &ResponseHead {
        &self.head
    }

    /// Notes that the body has been rewritten. The fields that this changes have no bearing on who may be given it.
    pub fn note_rewritten_body(&mut self, etag: &str) {
        self.head.headers.set(name::ETAG, etag);
        self.head.headers.remove_all(&[name::CONTENT_LENGTH, name::ACCEPT_RANGES]);
    }

    /// How long the response may be used.
    pub fn lifetime(&self) -> Lifetime {
        self.lifetime
    }

    /// Whether the response may be given only to anonymous visitors.
    pub fn is_for_anonymous_only(&self) -> bool {
        self.terms.audience == Audience::Anonymous
    }
}

/// Who may be given a stored response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SharingTerms {
    audience: Audience,
    pub fetched_anonymously: bool,
    /// The origin forbade stale use, and `ignore_must_revalidate` allowed it.
    is_stale_use_forced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Audience {
    /// Anonymous visitors only, because the lifetime is our guess or the user's override, and not the
    /// origin's.
    Anonymous,
    /// Every request without `Authorization`.
    NotAuthorized,
    Everyone,
    /// The one visitor whose cookies are in the key. Such an entry is never written to disk.
    Owner,
    /// The sessions of the class, or of the person, that the key names. Such an entry is never written to disk either.
    Sessions,
}

impl SharingTerms {
    /// Whether this kind of visitor may be given the response.
    #[inline]
    pub fn allow(self, query: &Query) -> bool {
        match query.visitor {
            // An override must never prolong what was fetched with somebody's cookies.
            Visitor::Anonymous => self.fetched_anonymously || !query.policy.overrules_origin(),
            Visitor::WithCookies | Visitor::Identified => {
                matches!(self.audience, Audience::NotAuthorized | Audience::Everyone)
            }
            Visitor::PerVisitor => self.audience == Audience::Owner,
            Visitor::InSession => self.is_for_sessions(),
            Visitor::Authorized => self.audience == Audience::Everyone,
        }
    }

    #[inline]
    pub fn is_personal(self) -> bool {
        matches!(self.audience, Audience::Owner | Audience::Sessions)
    }

    #[inline]
    pub fn is_for_sessions(self) -> bool {
        self.audience == Audience::Sessions
    }

    /// Whether this kind of visitor may be given the response once it is stale.
    pub fn allow_stale(self, query: &Query) -> bool {
        query.visitor.is_told_apart_by_key() || !self.is_stale_use_forced
    }
}

/// Decides whether this response to this request may be stored and shared. The error is the reason why not.
pub fn admit<'a>(
    query: &'a Query<'a>,
    head: &ResponseHead,
    arrival: FetchTimes,
) -> Result<Shareable<'a>, Reason> {
    if query.visitor == Visitor::InSession {
        return Err(Reason::PersonalView);
    }
    admit_granted(query, head, arrival)
}

/// Like [`admit`], for a caller who has checked that the application grants a session's response to all who share its key.
pub(crate) fn admit_granted<'a>(
    query: &'a Query<'a>,
    head: &ResponseHead,
    arrival: FetchTimes,
) -> Result<Shareable<'a>, Reason> {
    let (headers, policy, now) = (&head.headers, query.policy, arrival.now);
    let is_granted = query.visitor == Visitor::InSession;
    // For a per-visitor copy we act as a private cache. The user's settings apply, but directives for shared
    // caches do not.
    let is_own = query.visitor == Visitor::PerVisitor;
    let anonymous = query.visitor.is_told_apart_by_key();
    let mut general = Directives::cache_control(headers);
    general.private &= !is_own && !is_granted;
    // A field aimed at caches overrules `Cache-Control`, but cannot make one visitor's private page everybody's.
    let is_restricted = general.private || general.no_store;
    let litespeed = Directives::litespeed(headers).filter(|said| anonymous || said.private || said.no_store);
    let targeted =
        litespeed.or_else(|| Directives::targeted(headers).filter(|_| anonymous || !is_restricted));
    // A grant overrules what the application says for the sake of caches that know nothing of sessions.
    let targeted = targeted.filter(|said| !(is_own || is_granted && (said.private || said.no_store)));
    let directives = targeted.unwrap_or(general);

    let overruled = check_permission(query, head, &directives)?;
    let vary = Vary::names_in(headers, query)?;

    let born = lifetime::birth(headers, arrival.asked, now);
    let explicit = lifetime::explicit(&directives, targeted.is_none().then_some(headers), now);
    let may_guess = anonymous && (has_default_lifetime(head.status) || directives.public);
    let usual = policy.default_ttl.zip(longest_forced(head.status)).map(|(ttl, longest)| ttl.min(longest));
    let given = explicit
        .or(usual.filter(|_| anonymous))
        .or_else(|| lifetime::heuristic(headers, now).filter(|_| may_guess));
    let by_origin = born + given.filter(|_| !directives.no_cache).unwrap_or_default();
    let expires =
        forced_expiry(policy, head.status, by_origin, now).filter(|_| anonymous).unwrap_or(by_origin);

    let has_life = expires > born;
    let (grace, outage_grace) = grace_periods(policy, &directives, anonymous, has_life);
    let mut lifetime = Lifetime { born, expires, grace, outage_grace };
    if is_granted {
        // No refresh can run in a visitor's name, and editors must see their changes.
        lifetime = Lifetime { grace: 0, outage_grace: outage_grace.max(grace), ..lifetime };
    }
    // An error page is kept only for as long as the origin itself allows. A stale one is no use to anybody.
    if head.status.is_outage() {
        if overruled || !lifetime.is_fresh(now) {
            return Err(Reason::Status);
        }
        (lifetime.grace, lifetime.outage_grace) = (0, 0);
    }
    let time_limit = reports::max_age(headers);
    if let Some(limit) = time_limit {
        // The application has counted from some moment during its render, which is not before we asked.
        lifetime = lifetime.ending_by(born.min(arrival.asked) + limit);
    }
    let can_be_checked =
        headers.has_any(&[name::ETAG, name::LAST_MODIFIED]) && (explicit.is_some() || may_guess);
    let is_for_outages = directives.stale_if_error.is_some() && lifetime.covers_outage(now);
    // Applications often mark a personal page with no more than `max-age=0`, so such a page must not be kept
    // for use in an outage.
    let is_useful_stale = anonymous && (can_be_checked || lifetime.is_in_grace(now) || is_for_outages);
    if !lifetime.is_fresh(now) && !is_useful_stale {
        let is_explicit = explicit.is_some() || (time_limit.is_some() && has_life);
        return Err(why_no_lifetime(head.status, &directives, is_explicit, query));
    }

    let fetched_with = if anonymous { None } else { Some(check_identity(query, headers, Vary(&vary))?) };

    let is_origins_lifetime = explicit.is_some() && !overruled && expires <= by_origin;
    let audience = if is_own {
        Audience::Owner
    } else if is_granted {
        Audience::Sessions
    } else if !is_origins_lifetime || general.private || litespeed.is_some() {
        Audience::Anonymous
    } else if is_for_authorized(&directives) && !is_restricted {
        Audience::Everyone
    } else {
        Audience::NotAuthorized
    };
    let is_stale_use_forced = (grace, outage_grace) != grace_periods(policy, &directives, false, has_life);
    let fetched_anonymously = query.visitor == Visitor::Anonymous;
    let terms = SharingTerms { audience, fetched_anonymously, is_stale_use_forced };
    Ok(Shareable { query, head: head.clone(), lifetime, terms, vary, fetched_with, marked: None })
}

/// Fails if the request identifies its visitor, and other visitors could be given the response. Otherwise
/// returns the names of the cookies that would have made it fail, had we seen the origin set them.
fn check_identity(query: &Query, response: &Headers, vary: Vary) -> Result<Vec<u8>, Reason> {
    if identity::is_declared_public(response) {
        return Ok(Vec::new());
    }
    identity::check_identity_in_vary(query.headers, query.policy, vary)?;
    Ok(if vary.lists(name::COOKIE) {
        Vec::new()
    } else {
        identity::unknown_cookies(query.headers, query.policy)
    })
}

/// Whether a status describes the page itself, as opposed to this one request or the server's health.
pub fn is_definite(status: Status) -> bool {
    matches!(status.0, 200..=205 | 300..=303 | 307 | 308 | 401..=404 | 410 | 451)
}

/// Fails with the reason that forbids storing. Otherwise returns whether a setting had to overrule the
/// origin.
fn check_permission(query: &Query, head: &ResponseHead, directives: &Directives) -> Result<bool, Reason> {
    let (status, policy) = (head.status, query.policy);
    let is_understood = !status.phrase().is_empty();
    // These statuses depend on something in the request that is not in the key.
    let is_about_request =
        matches!(status.0, 100..200 | 206 | 304 | 407 | 408 | 411..=413 | 416 | 417 | 428 | 429 | 431);
    if is_about_request || (directives.must_understand && !is_understood) {
        return Err(Reason::Status);
    }
    if hand_over::is_asked_in(&head.headers) {
        return Err(Reason::HandedOver);
    }
    if head.is_event_stream() {
        return Err(Reason::Stream);
    }
    let mut cookies = head.headers.all(name::SET_COOKIE).map(SetCookie::parse);
    let sets_own_cookie = cookies.any(|cookie| !policy.shared_cookies.contains(cookie.name));
    let mut overruled = false;
    for (applies, setting, reason) in [
        (directives.private, policy.ignore_private, Reason::Private),
        // RFC 9111 §5.2.2.3: beside `must-understand`, `no-store` is meant for older caches only.
        (directives.no_store && !directives.must_understand, policy.ignore_no_store, Reason::NoStore),
        (sets_own_cookie, policy.drop_set_cookie, Reason::SetCookie),
        (
            query.visitor == Visitor::Authorized && !is_for_authorized(directives),
            false,
            Reason::Authorization,
        ),
        (query.forbids_storing(), false, Reason::NoStore),
    ] {
        if applies && !(setting && query.visitor.is_told_apart_by_key()) {
            return Err(reason);
        }
        overruled |= applies;
    }
    // The value of a shared cookie may follow from a login, such as a member's language.
    if head.headers.has(name::SET_COOKIE) && !query.visitor.is_told_apart_by_key() {
        return Err(Reason::SetCookie);
    }
    let tag_bytes =
        head.headers.iter().filter(|(name, _)| tags::is_tag_field(*name)).map(|(_, value)| value.len());
    if tag_bytes.sum::<usize>() > tags::MAX_TAG_BYTES {
        return Err(Reason::TooManyTags);
    }
    Ok(overruled)
}

/// Whether the response may be shared although its request had `Authorization` (RFC 9111 §3.5).
fn is_for_authorized(directives: &Directives) -> bool {
    directives.public || directives.must_revalidate || directives.s_maxage.is_some()
}

/// The statuses that are cacheable without the origin saying so (RFC 9110 §15.1).
fn has_default_lifetime(status: Status) -> bool {
    matches!(status.0, 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501)
}

fn forced_expiry(
    policy: &CachePolicy,
    status: Status,
    by_origin: Timestamp,
    now: Timestamp,
) -> Option<Timestamp> {
    let longest = longest_forced(status)?;
    let after = |ttl: Duration| now + ttl.min(longest);
    policy.ttl.map(after).or_else(|| policy.min_ttl.map(|least| after(least).max(by_origin)))
}

fn longest_forced(status: Status) -> Option<Duration> {
    match status.0 {
        200 | 203 | 204 | 300 | 301 | 308 => Some(Duration::MAX),
        404 | 410 => Some(MAX_FORCED_ABSENCE),
        _ => None,
    }
}

/// The seconds of grace, and of outage grace.
fn grace_periods(
    policy: &CachePolicy,
    directives: &Directives,
    anonymous: bool,
    has_life: bool,
) -> (u32, u32) {
    let overruled = policy.ignore_must_revalidate && anonymous;
    let forbidden = directives.must_revalidate || directives.proxy_revalidate || directives.no_cache;
    if forbidden && !overruled {
        return (0, 0);
    }
    // `s-maxage` forbids stale use too (RFC 9111 §5.2.2.10), but not the stale use that the origin asks for beside it.
    let ours = |setting| if directives.s_maxage.is_none() || overruled { setting } else { Duration::ZERO };
    let grace = if has_life { ours(policy.grace) } else { Duration::ZERO };
    let outage_grace = match directives.stale_if_error {
        Some(stated) if overruled => stated.max(policy.outage_grace),
        stated => stated.unwrap_or(ours(policy.outage_grace)),
    };
    let seconds = |span: Duration| span.as_millis().div_ceil(1000) as u32;
    (seconds(grace.max(directives.stale_while_revalidate.unwrap_or_default())), seconds(outage_grace))
}

fn why_no_lifetime(status: Status, directives: &Directives, is_explicit: bool, query: &Query) -> Reason {
    if directives.no_cache {
        Reason::NoCache
    } else if is_explicit {
        Reason::ZeroLifetime
    } else if !has_default_lifetime(status) {
        Reason::Status
    } else if query.visitor.is_told_apart_by_key() {
        Reason::NoLifetime
    } else if identity::has_credential(query.headers, query.policy) {
        Reason::Credential
    } else {
        Reason::Cookie
    }
}

/// These describe the stored bytes, which a 304 does not change (RFC 9111 §3.2).
const FIXED_BY_CONTENT: [Name; 4] =
    [name::CONTENT_ENCODING, name::CONTENT_RANGE, Name::new("Content-MD5"), name::ETAG];

/// Brings a stored head up to date with the 304 that confirmed it.
pub fn merge_not_modified(stored: &mut Headers, not_modified: &Headers) {
    let has_etag = stored.has(name::ETAG);
    let updates = |name: Name| !FIXED_BY_CONTENT.contains(&name) || (name == name::ETAG && !has_etag);
    stored.retain(|name, _| !(updates(name) && not_modified.has(name)));
    for (name, value) in not_modified.iter().filter(|(name, _)| updates(*name)) {
        stored.append(name, value);
    }
}
