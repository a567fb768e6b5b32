//! Explaining what the cache makes of a request and of its response.

use std::time::{Duration, Instant};

use forecourt_cache::policy::{self, CookieKind, FetchTimes, Query, Visitor, reports, tags};
use forecourt_cache::{Inspection, Reason};
use forecourt_config::{CachePolicy, Span};
use forecourt_wire::cookie::cookies;
use forecourt_wire::{Method, Name, Request, ResponseHead, Timestamp, name, syntax};

use super::{CopyLifetime, Explainer, redacted};
use crate::pipeline::origin::{self, reason_for};
use crate::pipeline::{Task, stranger};

const MAX_TAGS: usize = 200;
/// The headers with which an origin gives or forbids a lifetime.
const ABOUT_LIFETIME: [Name; 7] = [
    reports::MAX_AGE,
    Name::new("X-LiteSpeed-Cache-Control"),
    name::SURROGATE_CONTROL,
    name::CDN_CACHE_CONTROL,
    name::CACHE_CONTROL,
    name::EXPIRES,
    name::AGE,
];

/// Turns one setting off. [`OVERRIDES`] has one for each setting that can change a response's lifetime.
type Undo = fn(&mut CachePolicy);
const OVERRIDES: [(&str, Undo); 9] = [
    ("cache.ttl", |policy| policy.ttl = None),
    ("cache.min_ttl", |policy| policy.min_ttl = None),
    ("cache.default_ttl", |policy| policy.default_ttl = None),
    ("cache.grace", |policy| policy.grace = Duration::ZERO),
    ("cache.outage_grace", |policy| policy.outage_grace += Duration::from_secs(1)),
    ("cache.drop_set_cookie", |policy| policy.drop_set_cookie = false),
    ("cache.ignore_private", |policy| policy.ignore_private = false),
    ("cache.ignore_no_store", |policy| policy.ignore_no_store = false),
    ("cache.ignore_must_revalidate", |policy| policy.ignore_must_revalidate = false),
];

impl Explainer<'_> {
    pub(super) async fn add_caching(&mut self, task: &Task<'_>, query: &Query<'_>) {
        self.add_visitor(query);
        self.add_key(query, task.request);
        let found = task.shared().cache.inspect(query).await;
        self.add_lookup(query, &found);
        let (outcome, verdict) = match found.reason {
            None => ("hit", "A hit: the cache has a fresh copy."),
            Some(Reason::Grace | Reason::StaleAccepted) => ("stale", "The cache answers."),
            Some(reason) => return self.add_fetch(task, query, reason).await,
        };
        if let Some(entry) = found.entry {
            let (head, lifetime) = (entry.full_head(), entry.lifetime());
            self.report.show(&head, Some(self.site));
            self.add_copy(task, query, &head, lifetime, lifetime.born);
        }
        self.report.conclude(outcome, verdict, found.reason);
    }

    pub(super) fn add_bypass(&mut self, task: &Task, reason: Reason) {
        let listed: Vec<_> = task.rules.cache.bypass_headers.iter().map(|name| Name::new(name)).collect();
        let (key, names): (&str, &[Name]) = match reason {
            Reason::Bypass => ("cache.bypass", &[]),
            Reason::BypassQuery => ("cache.bypass_query", &[]),
            Reason::BypassHeader => ("cache.bypass_headers", &listed),
            Reason::BypassCookie => ("cache.bypass_cookies", &[name::COOKIE]),
            Reason::UnknownVisitor | Reason::Authorization | Reason::Credential => {
                ("cache.per_visitor", &[name::AUTHORIZATION])
            }
            _ => ("", &[name::IF_MATCH, name::IF_UNMODIFIED_SINCE, name::UPGRADE]),
        };
        let mut causes = self.fields(&task.request.headers, names);
        let adds_up = key.starts_with("cache.bypass_");
        causes.extend(self.file.lines(&self.routes, key).take(if adds_up { usize::MAX } else { 1 }));
        self.add("request", reason.meaning(), causes);
        self.report.conclude("bypass", "Never cached: it goes straight to the origin.", Some(reason));
    }

    fn add_visitor(&mut self, query: &Query) {
        let of_kind = |kind: CookieKind| {
            // A cookie without `=` is all value, and is not shown.
            let named = cookies(query.headers).filter(|cookie| cookie.pair != cookie.name);
            let names =
                named.map(|cookie| cookie.name).filter(|name| CookieKind::of(name, query.policy) == kind);
            names.map(syntax::printable).collect::<Vec<_>>().join(", ")
        };
        let (personal, learned) = (of_kind(CookieKind::Unknown), of_kind(CookieKind::Learned));
        let names = query.headers.iter().map(|(name, _)| name);
        let names = names.filter(|name| policy::is_credential(*name, query.policy));
        let credentials = names.map(|name| syntax::printable(name.as_bytes())).collect::<Vec<_>>().join(", ");
        let (text, keys): (String, &[&str]) = match query.visitor {
            Visitor::Anonymous if !query.headers.has(name::COOKIE) => ("It is anonymous.".into(), &[]),
            Visitor::Anonymous => (
                "It is anonymous: its cookies are ignored, or part of the key.".into(),
                &["cache.ignore_cookies", "cache.key_cookies"],
            ),
            Visitor::WithCookies => (
                format!("It may be logged in ({personal}), so only what the origin allows is cached for it."),
                &["cache.ignore_cookies"],
            ),
            Visitor::Identified if credentials.is_empty() => (
                format!(
                    "It has a cookie that the origin has set ({learned}), so only what is `public` is cached for it."
                ),
                &["cache.ignore_cookies", "cache.learn_cookies"],
            ),
            Visitor::Identified => (
                format!("It has a credential ({credentials}), so only what is `public` is cached for it."),
                &["cache.harmless_headers"],
            ),
            Visitor::Authorized => {
                ("It has credentials, so only what is `public` is cached for it.".into(), &[])
            }
            Visitor::InSession => ("It is logged in.".into(), &["cache.logged_in"]),
            Visitor::PerVisitor => ("This visitor has a copy of their own.".into(), &["cache.per_visitor"]),
        };
        let mut causes = self.fields(query.headers, &[name::COOKIE, name::AUTHORIZATION]);
        causes.extend(keys.iter().filter_map(|key| self.setting(key)));
        self.add("request", text, causes);
        let known = query.policy.learned_cookies.patterns();
        if !known.is_empty() {
            let text = format!("The origin has been seen to set these cookies: {}.", known.join(", "));
            self.add("cookies", text, self.setting("cache.learn_cookies"));
        }
    }

    pub(super) fn add_key(&mut self, query: &Query, request: &Request) {
        let parts = query.key.parts();
        let key = format!("{}://{}{}", parts.scheme().as_str(), parts.authority(), parts.target());
        let key = redacted(key.as_bytes(), Some(self.site));
        let is_reordered = parts.target().len() == request.target.len();
        let setting = if is_reordered { "cache.sort_query" } else { "cache.ignore_query" };
        let cause = self.setting(setting).filter(|_| parts.target() != request.target);
        self.add("key", &key, cause);
        self.report.key = Some(key);
    }

    pub(super) fn add_lookup(&mut self, query: &Query, found: &Inspection) {
        let place = if found.is_only_on_disk { "on disk" } else { "in memory" };
        let (text, causes) = match found.reason {
            None => (format!("A fresh copy is {place}."), Vec::new()),
            Some(Reason::Grace) => (format!("A stale copy is {place}, within its grace."), Vec::new()),
            Some(Reason::OtherVariant) => {
                let text =
                    format!("None of the copies of this URL ({}) is for these headers.", found.copies.len());
                let first = found.copies.iter().take(1);
                (text, first.flat_map(|copy| self.fields(&copy.head().headers, &[name::VARY])).collect())
            }
            Some(reason @ (Reason::Requested | Reason::StaleAccepted)) => {
                (reason.meaning().into(), self.fields(query.headers, &[name::CACHE_CONTROL]))
            }
            Some(reason) => (reason.meaning().into(), Vec::new()),
        };
        self.add("cache", text, causes);
    }

    /// Asks the origin, and explains its response. The body is not read, and nothing is stored.
    async fn add_fetch(&mut self, task: &Task<'_>, query: &Query<'_>, miss: Reason) {
        let (mut request, shared) = (query.origin_request(Method::Get), task.shared());
        request.headers.remove_all(&name::PARTIAL);
        let (asked, began) = (shared.clock.now(), Instant::now());
        self.report.fetched = true;
        let answer = match origin::ask(task, &mut request, None, None).await {
            Ok(answer) => answer,
            Err(error) => {
                self.add("response", format!("The origin gave no answer: {error}."), []);
                return self.report.conclude("failed", "The origin fails.", Some(reason_for(&error)));
            }
        };
        let (head, status) = (&answer.head, answer.head.status);
        let took = format!("The origin answered {status} in {} ms.", began.elapsed().as_millis());
        self.report.show(head, Some(self.site));
        match shared.cache.check_storable(query, head, answer.body.length(), asked) {
            Ok(_)
                if answer
                    .body
                    .length()
                    .is_some_and(|length| shared.cache.lacks_disk_space(&query.key, length)) =>
            {
                self.add("response", format!("{took} {}", Reason::NoRoom.meaning()), []);
                let verdict = "A miss, and the answer is not stored until it has earned room.";
                self.report.conclude("miss", verdict, Some(Reason::NoRoom));
            }
            Ok(proof) => {
                let whom = if proof.is_for_anonymous_only() { " for anonymous visitors" } else { "" };
                self.add("response", format!("{took} That may be stored{whom}."), []);
                if stranger::applies_to(query) && stranger::is_host_suspect(task) {
                    let text = "This host has turned a stranger away, so a page is stored only if a stranger gets the same.";
                    self.add("response", text, self.setting("cache.ask_as_stranger"));
                }
                self.add_copy(task, query, head, proof.lifetime(), asked);
                self.report.conclude("miss", "A miss, and the answer would be stored.", Some(miss));
            }
            Err(_) if status.is_outage() => {
                self.add("response", took, []);
                self.report.conclude("failed", "The origin fails.", Some(Reason::OriginError));
            }
            Err(reason) => {
                let causes = self.causes_of_refusal(reason, query, head, answer.body.length());
                self.add("response", format!("{took} {}", reason.meaning()), causes);
                let verdict = "A miss every time: the answer is not stored.";
                self.report.conclude("uncacheable", verdict, Some(reason));
            }
        }
    }

    fn causes_of_refusal(
        &self,
        reason: Reason,
        query: &Query,
        head: &ResponseHead,
        length: Option<u64>,
    ) -> Vec<String> {
        let (of_request, of_response): (&[Name], &[Name]) = match reason {
            Reason::SetCookie => (&[], &[name::SET_COOKIE]),
            Reason::VaryAll => (&[], &[name::VARY]),
            Reason::Stream => (&[], &[name::CONTENT_TYPE]),
            Reason::Authorization => (&[name::AUTHORIZATION], &ABOUT_LIFETIME),
            Reason::Cookie | Reason::OriginCookie => (&[name::COOKIE], &ABOUT_LIFETIME),
            Reason::NoStore if query.forbids_storing() => (&[name::CACHE_CONTROL], &ABOUT_LIFETIME),
            Reason::TooLarge => {
                return Vec::from_iter(length.map(|length| format!("Content-Length: {length}")));
            }
            Reason::TooManyTags => (&[], &[]),
            _ => (&[], &ABOUT_LIFETIME),
        };
        [self.fields(query.headers, of_request), self.fields(&head.headers, of_response)].concat()
    }

    /// Explains the variant, lifetime and tags of a response that is stored, or would be.
    pub(super) fn add_copy(
        &mut self,
        task: &Task,
        query: &Query,
        head: &ResponseHead,
        life: policy::Lifetime,
        asked: Timestamp,
    ) {
        let variant = policy::variant(query, &head.headers);
        if !variant.as_bytes().is_empty() {
            let names: Vec<_> = variant.iter().map(|(name, _)| name).collect();
            let mut causes =
                [self.fields(&variant, &names), self.fields(&head.headers, &[name::VARY])].concat();
            let keys = [
                "cache.key_cookies",
                "cache.shared_cookies",
                "cache.key_headers",
                "cache.key_accept",
                "cache.key_languages",
            ];
            causes.extend(keys.iter().filter_map(|key| self.setting(key)));
            self.add("key", "Other values of these headers have copies of their own.", causes);
        }
        let (fresh, age) = (life.expires.since(life.born).as_secs(), life.age(task.shared().clock.now()));
        let span = |seconds: u64| Span(Duration::from_secs(seconds)).to_string();
        let mut text = format!("It is fresh for {}, and {} old.", span(fresh), span(age));
        if life.grace > 0 {
            text += &format!(" For {} more it is served while it is refreshed.", span(life.grace.into()));
        }
        text += &match life.outage_grace {
            0 => " It may not stand in for an origin that fails.".into(),
            seconds => format!(" It stands in for {} if the origin fails.", span(seconds.into())),
        };
        let mut causes = self.fields(&head.headers, &ABOUT_LIFETIME);
        if causes.is_empty() {
            causes = self.fields(&head.headers, &[name::LAST_MODIFIED]);
        }
        if query.visitor == Visitor::InSession {
            causes.extend(
                ["cache.ttl", "cache.min_ttl", "cache.default_ttl"]
                    .iter()
                    .filter_map(|key| self.setting(key)),
            );
        } else {
            causes.extend(decisive_settings(task, head, asked).filter_map(|key| self.setting(key)));
        }
        self.add("lifetime", text, causes);
        self.report.lifetime =
            Some(CopyLifetime { fresh, age, grace: life.grace, outage_grace: life.outage_grace });
        self.add_dependencies(head);
        self.add_tags(head);
        if query.visitor != Visitor::InSession {
            self.add_upkeep(task);
        }
    }

    fn add_tags(&mut self, head: &ResponseHead) {
        let all = || tags::in_lines(head.headers.as_bytes());
        self.report.tags = all().take(MAX_TAGS).map(|tag| syntax::printable(tag).into_owned()).collect();
        let text = match all().count() {
            0 => "It has no tags.".into(),
            count if count > MAX_TAGS => {
                format!("{} and {} more", self.report.tags.join(" "), count - MAX_TAGS)
            }
            _ => self.report.tags.join(" "),
        };
        self.add("tags", text, []);
    }
}

/// The keys without which the response would have another lifetime, or none.
fn decisive_settings(
    task: &Task,
    head: &ResponseHead,
    asked: Timestamp,
) -> impl Iterator<Item = &'static str> {
    let lifetime_under = move |policy: &CachePolicy| {
        let query = Query::new(task.request, task.client.scheme, policy, || false).ok()?;
        Some(policy::admit(&query, head, FetchTimes { asked, now: asked }).ok()?.lifetime())
    };
    let is_decisive = move |(_, undo): &(&str, Undo)| {
        let mut without = task.rules.cache.clone();
        undo(&mut without);
        lifetime_under(&without) != lifetime_under(&task.rules.cache)
    };
    OVERRIDES.into_iter().filter(is_decisive).map(|(key, _)| key)
}
