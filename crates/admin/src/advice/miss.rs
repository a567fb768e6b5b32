//! A sampled request in the form that the checks work on.

use std::time::Duration;

use forecourt_cache::policy::{self, FetchTimes, Query, Visitor};
use forecourt_config::CachePolicy;
use forecourt_server::insight::SampledRequest;
use forecourt_wire::{Method, Name, Request, ResponseHead, syntax, url};

/// A GET request that was looked up in the cache and had to go to the origin, with the response's head.
pub struct SampledMiss<'a> {
    pub sampled: &'a SampledRequest,
    pub request: Request,
    pub head: ResponseHead,
    pub visitor: Visitor,
    /// The request's cache key, written as a URL.
    pub url: String,
    /// The path as routes see it: normalised, and after any rewrite.
    pub path: Vec<u8>,
    /// How long the response was fresh for. Zero if the policy did not allow storing it.
    pub lifetime: Duration,
}

/// The application's time for all the requests that one sampled request stands for.
pub fn seconds(sampled: &SampledRequest) -> f64 {
    sampled.times.at_server as f64 * f64::from(sampled.weight) / 1e6
}

impl<'a> SampledMiss<'a> {
    /// The miss that a sampled request describes. `None` if it was not a GET, or bypassed the cache.
    pub fn of(sampled: &'a SampledRequest) -> Option<Self> {
        let (request, head) = (sampled.request(), sampled.response());
        if request.method != Method::Get || sampled.has_bypassed() {
            return None;
        }
        let query = Query::new(&request, sampled.scheme, &sampled.rules.cache, || false).ok()?;
        let (key, visitor) = (query.key.parts(), query.visitor);
        let url = format!("{}://{}{}", key.scheme().as_str(), key.authority(), key.target());
        let path =
            url::normalise_path(sampled.rewritten.as_deref().unwrap_or(key.path()).as_bytes()).into_owned();
        let mut miss = Self { sampled, request, head, visitor, url, path, lifetime: Duration::ZERO };
        miss.lifetime = miss.lifetime_for(&miss.request, miss.policy());
        Some(miss)
    }

    /// The cache policy that applied to the request.
    pub fn policy(&self) -> &'a CachePolicy {
        &self.sampled.rules.cache
    }

    /// How long the same response would have been fresh for, given another request or another policy.
    pub fn lifetime_for(&self, request: &Request, policy: &CachePolicy) -> Duration {
        let now = self.sampled.time;
        let query = Query::new(request, self.sampled.scheme, policy, || false);
        let lifetime = query.and_then(|query| {
            Ok(policy::admit(&query, &self.head, FetchTimes { asked: now, now })?.lifetime())
        });
        lifetime.map_or(Duration::ZERO, |lifetime| lifetime.expires.since(now))
    }

    /// Whether a header other than `Cookie` identifies the visitor.
    pub fn has_credentials(&self) -> bool {
        let mut names = self.request.headers.iter().map(|(name, _)| name);
        self.visitor == Visitor::Authorized || names.any(|name| policy::is_credential(name, self.policy()))
    }

    /// Whether the response was stored in the cache.
    pub fn is_stored(&self) -> bool {
        self.sampled.refused.is_none() && !self.lifetime.is_zero()
    }

    /// Whether the response is an HTML page.
    pub fn is_html(&self) -> bool {
        self.head.headers.media_type().eq_ignore_ascii_case(b"text/html")
    }

    /// Whether the response is an image, a font, a media file, a style sheet or a script.
    pub fn is_asset(&self) -> bool {
        let starts =
            ["image/", "font/", "audio/", "video/", "text/css", "text/javascript", "application/javascript"];
        let media_type = self.head.headers.media_type();
        starts.iter().any(|start| syntax::starts_with_ignore_case(media_type, start))
    }

    /// The URL without its query string, and the query string.
    pub fn page_and_query(&self) -> (&str, &str) {
        self.url.split_once('?').unwrap_or((&self.url, ""))
    }

    /// A header of the response as `Name: value`, shortened and safe to print.
    pub fn field(&self, name: Name) -> Option<String> {
        let line = [name.as_bytes(), b": ", &self.head.headers.joined(name)?].concat();
        Some(super::waste::brief(&line))
    }
}
