//! One GET that the cache was asked about and could not answer.

use std::time::Duration;

use forecourt_cache::policy::{self, FetchTimes, Query, Visitor};
use forecourt_config::CachePolicy;
use forecourt_server::insight::Sighting;
use forecourt_wire::{Method, Name, Request, ResponseHead, syntax, url};

pub struct Case<'a> {
    pub sighting: &'a Sighting,
    pub request: Request,
    pub head: ResponseHead,
    pub visitor: Visitor,
    /// Its key, as a URL.
    pub url: String,
    /// As routes see it: normalised, and after any rewrite.
    pub path: Vec<u8>,
    /// How long its answer was fresh for. Zero if that was not stored.
    pub lifetime: Duration,
}

/// The application's time for all the requests that it stands for.
pub fn seconds(sighting: &Sighting) -> f64 {
    sighting.times.at_server as f64 * f64::from(sighting.weight) / 1e6
}

impl<'a> Case<'a> {
    pub fn of(sighting: &'a Sighting) -> Option<Self> {
        let (request, head) = (sighting.request(), sighting.response());
        if request.method != Method::Get || sighting.has_bypassed() {
            return None;
        }
        let query = Query::new(&request, sighting.scheme, &sighting.rules.cache, || false).ok()?;
        let (key, visitor) = (query.key.parts(), query.visitor);
        let url = format!("{}://{}{}", key.scheme().as_str(), key.authority(), key.target());
        let path =
            url::normalise_path(sighting.rewritten.as_deref().unwrap_or(key.path()).as_bytes()).into_owned();
        let mut case = Self { sighting, request, head, visitor, url, path, lifetime: Duration::ZERO };
        case.lifetime = case.lifetime_for(&case.request, case.policy());
        Some(case)
    }

    pub fn policy(&self) -> &'a CachePolicy {
        &self.sighting.rules.cache
    }

    /// How long the same answer would have been fresh for, to this request and under this policy.
    pub fn lifetime_for(&self, request: &Request, policy: &CachePolicy) -> Duration {
        let now = self.sighting.time;
        let admitted = Query::new(request, self.sighting.scheme, policy, || false)
            .and_then(|query| policy::admit(&query, &self.head, FetchTimes { asked: now, now }));
        admitted.map_or(Duration::ZERO, |proof| proof.lifetime().expires.since(now))
    }

    /// Whether anything but a cookie says who is asking.
    pub fn has_credentials(&self) -> bool {
        let mut names = self.request.headers.iter().map(|(name, _)| name);
        self.visitor == Visitor::Authorized || names.any(|name| policy::is_credential(name, self.policy()))
    }

    pub fn is_stored(&self) -> bool {
        self.sighting.refused.is_none() && !self.lifetime.is_zero()
    }

    pub fn is_html(&self) -> bool {
        self.head.headers.media_type().eq_ignore_ascii_case(b"text/html")
    }

    pub fn is_asset(&self) -> bool {
        let starts =
            ["image/", "font/", "audio/", "video/", "text/css", "text/javascript", "application/javascript"];
        let media_type = self.head.headers.media_type();
        starts.iter().any(|start| syntax::starts_with_ignore_case(media_type, start))
    }

    /// The URL without its query, and that.
    pub fn page_and_query(&self) -> (&str, &str) {
        self.url.split_once('?').unwrap_or((&self.url, ""))
    }

    /// A field of the response, as a line.
    pub fn field(&self, name: Name) -> Option<String> {
        let line = [name.as_bytes(), b": ", &self.head.headers.joined(name)?].concat();
        Some(super::waste::brief(&line))
    }
}
