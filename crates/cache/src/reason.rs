//! Why a response was not a plain hit, and the `Cache-Status` field (RFC 9211) that says so.

use forecourt_wire::{Status, syntax};

macro_rules! reasons {
    ($($variant:ident = $token:literal, $meaning:literal;)*) => {
        /// Why a response was not a plain hit. `Cache-Status`, the logs, the metrics and `explain` all use this.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $(#[doc = $meaning] $variant,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word in `Cache-Status`, logs and reports.
            pub fn token(self) -> &'static str {
                match self {
                    $(Self::$variant => $token,)*
                }
            }

            /// The sentence that explains this reason to an operator.
            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning,)*
                }
            }
        }
    };
}

reasons! {
    NotCached = "not-cached", "Nothing was stored for this URL.";
    OtherVariant = "other-variant", "What was stored was for other values of the headers in `Vary`, or of the `key_` settings.";
    Personal = "personal", "What was stored is not for a request with these cookies or credentials.";
    Expired = "expired", "The stored copy was past its lifetime.";
    Purged = "purged", "The stored copy had been purged.";
    SoftPurged = "soft-purged", "The stored copy had been marked stale by a soft purge.";
    CutOff = "cut-off", "The stored copy may have been purged on another front, and this one has not been able to find out.";
    RuleChanged = "rule-changed", "The stored copy was admitted under other cache settings.";
    Damaged = "damaged", "The stored copy's file was missing or had been changed.";
    DiskStalled = "disk-stalled", "The disk did not give the stored copy within two seconds.";
    Requested = "requested", "The request's `Cache-Control` asked for a newer copy.";
    NewSession = "new-session", "The copy was served once the application had said which class this visitor is in.";
    Grace = "grace", "A stale copy was served at once, while it is refreshed.";
    Outage = "outage", "A stale copy was served at once, because the origin has just failed.";
    Busy = "busy", "A stale copy was served at once, because the pool's queue is slow.";
    StaleAccepted = "stale-accepted", "A stale copy was served, because the request's `max-stale` allows it.";

    Method = "method", "Only GET and HEAD are cached.";
    Upgrade = "upgrade", "The request asked for another protocol, such as WebSocket.";
    RequestBody = "request-body", "The request had a body.";
    Precondition = "precondition", "The request had `If-Match` or `If-Unmodified-Since`, which are for the origin.";
    Bypass = "bypass", "The site or a route has `cache.bypass`.";
    BypassCookie = "bypass-cookie", "The request had a cookie in `cache.bypass_cookies`.";
    BypassQuery = "bypass-query", "The URL had a parameter in `cache.bypass_query`.";
    BypassHeader = "bypass-header", "The request had a header in `cache.bypass_headers`.";
    UnknownVisitor = "unknown-visitor", "The route has `cache.per_visitor`, and the request had no such cookie.";
    Seek = "seek", "The range lay far ahead of what had been fetched so far.";

    NoStore = "no-store", "The origin or the request said `no-store`.";
    Private = "private", "The origin said `private`.";
    NoCache = "no-cache", "The origin said `no-cache`, and gave no validator to check a copy with.";
    SetCookie = "set-cookie", "The response sets a cookie.";
    Authorization = "authorization", "The request had `Authorization`, and the origin did not say `public`.";
    Credential = "credential", "The request had a credential in a header such as `X-Api-Key`, and the origin did not say `public`.";
    OriginCookie = "origin-cookie", "The request had a cookie that the origin had set, and the origin did not say `public`.";
    Cookie = "cookie", "The request had a cookie that is not ignored, and the origin gave no lifetime.";
    NoSession = "no-session", "Under `cache.logged_in`, the application did not say which class this visitor is in.";
    PersonalView = "personal-view", "Under `cache.logged_in`, the application made this response for one person.";
    OtherClass = "other-class", "The response was for another class or person than the one that was asked for.";
    Markers = "markers", "The visitor's values could not be filled into the shared page, so it was rendered for the person.";
    StrangerRefused = "stranger-refused", "Under `cache.ask_as_stranger`, a stranger was turned away from this page or was given another.";
    Unchecked = "unchecked", "Under `cache.ask_as_stranger`, the response could not be compared with a stranger's.";
    NoLifetime = "no-lifetime", "The origin gave no lifetime, and neither did `cache.ttl`, `min_ttl` or `default_ttl`.";
    ZeroLifetime = "zero-lifetime", "The response was stale on arrival, and had no validator to check a copy with.";
    VaryAll = "vary-all", "The response varies on `*` or on the client's address.";
    Status = "status", "Responses with this status are not stored, or only when the origin gives a lifetime.";
    HandedOver = "handed-over", "The origin handed the response over with `X-Accel-Redirect` or `X-Sendfile`.";
    Stream = "stream", "The response is a stream of events.";
    TooLarge = "too-large", "The body is larger than the cache can hold.";
    NoRoom = "no-room", "The body is large, and has not been asked for often enough to get room on the disk.";
    TooManyTags = "too-many-tags", "The response's tags take more than 256 kB.";

    OriginUnreachable = "origin-unreachable", "No server of the pool took the connection.";
    OriginTimeout = "origin-timeout", "The origin did not answer within the pool's `timeout`.";
    OriginHungUp = "origin-hung-up", "The origin closed the connection without answering.";
    OriginGarbled = "origin-garbled", "The origin's answer was not valid HTTP, or broke off.";
    OriginError = "origin-error", "The origin answered 500, 502, 503 or 504.";
    NoServer = "no-server", "Every server of the pool was down or drained.";
    QueueFull = "queue-full", "Every server was at its `max_active`, and the pool's queue had no place.";
    QueueTimeout = "queue-timeout", "No server became free within the pool's `queue.timeout`.";
    QueueTooLong = "queue-too-long", "The request was refused at once, because it would have waited for longer than the pool's `queue.timeout`.";
    Challenged = "challenged", "The pool was overloaded, and the browser was sent a step of the `challenge`.";
    ClientLeft = "client-left", "The client left while its request was in the pool's queue.";

    Fragment = "fragment", "A fragment of the page could not be included. The log names it.";
    File = "file", "The response is a file under `root`.";
    NoFile = "no-file", "No file or script that may be served has this path.";
    Listing = "listing", "The response lists a folder that has no index file.";
    Internal = "internal", "The route is `internal`, so only an origin's hand-over reaches it.";
    BadHandOver = "bad-hand-over", "The origin's `X-Accel-Redirect` or `X-Sendfile` names nothing that may be sent. The log has its value.";
    Preflight = "preflight", "The request was a browser's preflight, which `cors` answers.";
    Unreadable = "unreadable", "The file is there, but could not be opened.";
    Redirect = "redirect", "The response is a redirect of our own: by a route, to HTTPS, or to a folder's slash.";
    Fixed = "fixed", "The response is a route's `respond`, or the answer to an ACME challenge.";
    BrokenSite = "broken-site", "The site lacks a folder or a file that its settings name. The log says which.";
    RewriteLoop = "rewrite-loop", "The site's rewrites go in a circle. The log names the route.";
    AddressRefused = "address-refused", "The client is not in `allow`, or is in `deny`.";
    Banned = "banned", "The client has been banned with `forecourt ban`.";
    Hotlink = "hotlink", "The referring page is not in `referrers`.";
    RateLimited = "rate-limited", "The client has passed a `rate`.";
    BadSignature = "bad-signature", "The route is `signed`, and the link's signature is missing or wrong.";
    LinkExpired = "link-expired", "The route is `signed`, and the link has expired.";
    PasswordNeeded = "password-needed", "The route has `auth`, and the request had no right password.";
    AuthRefused = "auth-refused", "The route's `forward_auth` service did not let the request pass.";
    AuthFailed = "auth-failed", "The route's `forward_auth` service gave no answer, so nobody may pass.";
    JobPending = "job-pending", "The request is a job that waits or runs.";
    JobResult = "job-result", "The response is the result of a job.";
    JobFailed = "job-failed", "The job has ended without a result, or could not be stored.";
    JobQueueFull = "job-queue-full", "The route's queue of jobs had no place.";
    NoJob = "no-job", "No job has this URL, or its result has expired.";
    Views = "views", "The request was for the site's `views_api`.";
    NoSite = "no-site", "No site has this host.";
    BadRequest = "bad-request", "The request was malformed, too large or too slow.";
    OnlyIfCached = "only-if-cached", "The request said `only-if-cached`, and nothing usable was stored.";
    Loop = "loop", "The request has passed through this server too many times.";
    Overloaded = "overloaded", "The share of `memory` for requests in progress, or the limit on open files, was used up.";
    Purge = "purge", "The request was a purge, and it was carried out.";
    Relayed = "relayed", "A retiring server passed the request on to the one that has replaced it.";
    PurgeForbidden = "purge-forbidden", "Purges are accepted only from this machine and from `purge_from`.";
    PurgeNotDurable = "purge-not-durable", "The purge is in effect, but could not be written to disk.";
}

impl Reason {
    /// Whether the origin has failed. A pool that is too busy has not, and neither has one that we lack the memory for.
    pub fn is_outage(self) -> bool {
        use Reason::{
            NoServer, OriginError, OriginGarbled, OriginHungUp, OriginTimeout, OriginUnreachable, Outage,
        };
        matches!(
            self,
            Outage
                | OriginUnreachable
                | OriginTimeout
                | OriginHungUp
                | OriginGarbled
                | OriginError
                | NoServer
        )
    }
}

/// What the cache did with one request.
#[derive(Clone, Copy, Debug)]
pub struct CacheStatus {
    pub source: ServedFrom,
    /// The lifetime that the stored response has left, in seconds. Negative if it is stale.
    pub ttl: Option<i64>,
    pub reason: Option<Reason>,
}

/// Where a response came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServedFrom {
    /// From the cache, without waiting for the origin.
    Hit,
    Forwarded(Forward),
    /// From this server itself, without asking the cache or the origin.
    Local,
}

/// The details of a request that went to the origin (RFC 9211 §2.2 to §2.6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forward {
    pub because: Reason,
    /// The status that the origin sent.
    pub status: Option<Status>,
    pub stored: bool,
    /// This request was answered by another request's fetch.
    pub collapsed: bool,
}

/// How a request was handled, in the five classes that counters and logs use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Handling {
    Hit,
    Stale,
    Miss,
    Bypass,
    /// Files, redirects, refusals and purges.
    Local,
}

impl Handling {
    pub const ALL: [Self; 5] = [Self::Hit, Self::Stale, Self::Miss, Self::Bypass, Self::Local];

    /// The word for this class in logs and metrics.
    pub fn token(self) -> &'static str {
        ["hit", "stale", "miss", "bypass", "local"][self as usize]
    }
}

impl Forward {
    /// A forwarded request of which only the reason is known so far.
    pub fn because(because: Reason) -> Self {
        Self { because, status: None, stored: false, collapsed: false }
    }

    /// The `fwd` parameter (RFC 9211 §2.2).
    pub fn token(self) -> &'static str {
        match self.because {
            Reason::NotCached => "uri-miss",
            Reason::OtherVariant => "vary-miss",
            Reason::Personal
            | Reason::Purged
            | Reason::CutOff
            | Reason::RuleChanged
            | Reason::Damaged
            | Reason::DiskStalled => "miss",
            Reason::Expired | Reason::SoftPurged => "stale",
            Reason::Requested => "request",
            Reason::Method => "method",
            Reason::Seek => "partial",
            _ => "bypass",
        }
    }
}

impl CacheStatus {
    /// The status of a response from the cache with `ttl` seconds left. A stale one has a `reason`.
    #[inline]
    pub fn hit(ttl: i64, reason: Option<Reason>) -> Self {
        Self { source: ServedFrom::Hit, ttl: Some(ttl), reason }
    }

    /// The status of a response for which the origin was asked.
    pub fn forwarded(forward: Forward, reason: Reason) -> Self {
        Self { source: ServedFrom::Forwarded(forward), ttl: None, reason: Some(reason) }
    }

    /// The status of a response that this server made itself.
    pub fn local(reason: Reason) -> Self {
        Self { source: ServedFrom::Local, ttl: None, reason: Some(reason) }
    }

    /// The class under which the request is counted.
    #[inline]
    pub fn kind(&self) -> Handling {
        match self.source {
            ServedFrom::Hit | ServedFrom::Forwarded(_) if self.is_stale() => Handling::Stale,
            ServedFrom::Hit => Handling::Hit,
            ServedFrom::Forwarded(forward) if matches!(forward.token(), "bypass" | "method") => {
                Handling::Bypass
            }
            ServedFrom::Forwarded(_) => Handling::Miss,
            ServedFrom::Local => Handling::Local,
        }
    }

    /// Whether a stale response was served in place of a new one.
    #[inline]
    pub fn is_stale(&self) -> bool {
        let is_new = matches!(self.source, ServedFrom::Forwarded(forward) if forward.stored);
        self.ttl.is_some_and(|ttl| ttl < 0) && !is_new
    }

    /// Whether the origin failed, regardless of what was served instead.
    pub fn is_outage(&self) -> bool {
        self.reason.is_some_and(Reason::is_outage)
    }

    /// Appends the `Cache-Status` header line, with its CRLF.
    #[inline]
    pub fn write_line(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"Cache-Status: forecourt");
        match self.source {
            ServedFrom::Hit => out.extend_from_slice(b"; hit"),
            ServedFrom::Forwarded(forward) => write_forward(out, forward),
            ServedFrom::Local => {}
        }
        if let Some(ttl) = self.ttl {
            out.extend_from_slice(b"; ttl=");
            syntax::push_number(out, ttl);
        }
        if let Some(reason) = self.reason {
            out.extend_from_slice(b"; detail=");
            out.extend_from_slice(reason.token().as_bytes());
        }
        out.extend_from_slice(b"\r\n");
    }
}

fn write_forward(out: &mut Vec<u8>, forward: Forward) {
    out.extend_from_slice(b"; fwd=");
    out.extend_from_slice(forward.token().as_bytes());
    if let Some(status) = forward.status {
        out.extend_from_slice(b"; fwd-status=");
        syntax::push_number(out, status.0);
    }
    if forward.collapsed {
        out.extend_from_slice(b"; collapsed");
    } else if forward.stored {
        out.extend_from_slice(b"; stored");
    }
}
