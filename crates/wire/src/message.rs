//! The heads of requests and responses, in one form for every HTTP version.

use std::fmt;

use crate::{Headers, name, syntax};

/// A request method. Any token is allowed, and the common ones need no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Get,
    Head,
    Post,
    Other(Box<str>),
}

impl Method {
    /// The method with this name, which is case-sensitive.
    #[inline]
    pub fn new(text: &str) -> Self {
        match text {
            "GET" => Self::Get,
            "HEAD" => Self::Head,
            "POST" => Self::Post,
            _ => Self::Other(text.into()),
        }
    }

    /// The method's name.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Get => "GET",
            Self::Head => "HEAD",
            Self::Post => "POST",
            Self::Other(text) => text,
        }
    }

    /// Whether the method is known to change nothing at the origin (RFC 9110 §9.2.1).
    pub fn is_safe(&self) -> bool {
        matches!(self.as_str(), "GET" | "HEAD" | "OPTIONS" | "TRACE" | "PROPFIND" | "REPORT" | "QUERY")
    }

    /// Whether the method is known to be harmless when it is sent twice (RFC 9110 §9.2.2).
    pub fn is_idempotent(&self) -> bool {
        self.is_safe() || matches!(self.as_str(), "PUT" | "DELETE")
    }
}

/// The HTTP version in which a request arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    Http10,
    #[default]
    Http11,
    Http2,
    Http3,
}

impl Version {
    /// The version as access logs and CGI write it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
            Self::Http2 => "HTTP/2.0",
            Self::Http3 => "HTTP/3.0",
        }
    }
}

/// The head of a request. The host is always in `Host`, even if the client sent `:authority`.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: Method,
    /// The path and query as sent, or `*`.
    pub target: String,
    pub version: Version,
    pub headers: Headers,
}

impl Request {
    /// An HTTP/1.1 request with no header but `Host`.
    pub fn new(method: Method, host: &str, target: &str) -> Self {
        let headers = Headers::from_iter([("Host", host)]);
        Self { method, target: target.to_owned(), version: Version::Http11, headers }
    }

    /// The host as sent, with its port. An HTTP/1.0 request may have none.
    #[inline]
    pub fn authority(&self) -> &[u8] {
        self.headers.get(name::HOST).unwrap_or_default()
    }

    /// The path as sent, without the query.
    pub fn path(&self) -> &str {
        crate::url::split_target(&self.target).0
    }

    /// The heap memory that this request holds.
    pub fn footprint(&self) -> usize {
        self.target.capacity() + self.headers.footprint()
    }
}

/// The head of a response.
#[derive(Clone, Debug)]
pub struct ResponseHead {
    pub status: Status,
    pub headers: Headers,
}

impl ResponseHead {
    /// A head with no headers.
    pub fn new(status: Status) -> Self {
        Self { status, headers: Headers::default() }
    }

    /// Whether the body is a feed of events, which must be passed on at once and may never end.
    pub fn is_event_stream(&self) -> bool {
        let value = self.headers.get(name::CONTENT_TYPE).unwrap_or_default().trim_ascii_start();
        ["text/event-stream", "multipart/x-mixed-replace"].iter().any(|known| {
            syntax::starts_with_ignore_case(value, known) && self.headers.media_type().len() == known.len()
        })
    }
}

/// A status code from 100 to 999.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Status(pub u16);

impl Status {
    pub const CONTINUE: Self = Self(100);
    pub const SWITCHING_PROTOCOLS: Self = Self(101);
    pub const OK: Self = Self(200);
    pub const PARTIAL_CONTENT: Self = Self(206);
    pub const NOT_MODIFIED: Self = Self(304);

    /// Whether this is a 1xx status after which the final response is still to come.
    pub fn is_interim(self) -> bool {
        self.0 < 200 && self != Self::SWITCHING_PROTOCOLS
    }

    /// Whether this is a 2xx status.
    pub fn is_success(self) -> bool {
        (200..300).contains(&self.0)
    }

    /// Whether this status sends the client to its `Location`.
    pub fn is_redirect(self) -> bool {
        matches!(self.0, 301..=303 | 307 | 308)
    }

    /// Whether this status means that the origin has failed, as opposed to saying something about the page
    /// (RFC 5861 §4).
    pub fn is_outage(self) -> bool {
        matches!(self.0, 500 | 502..=504)
    }

    /// Whether a response with this status can have a body.
    pub fn allows_body(self) -> bool {
        !matches!(self.0, 100..200 | 204 | 304)
    }

    /// The reason phrase in the IANA registry, or an empty string for a code that we do not know.
    pub fn phrase(self) -> &'static str {
        match self.0 {
            100 => "Continue",
            101 => "Switching Protocols",
            102 => "Processing",
            103 => "Early Hints",
            200 => "OK",
            201 => "Created",
            202 => "Accepted",
            203 => "Non-Authoritative Information",
            204 => "No Content",
            205 => "Reset Content",
            206 => "Partial Content",
            207 => "Multi-Status",
            300 => "Multiple Choices",
            301 => "Moved Permanently",
            302 => "Found",
            303 => "See Other",
            304 => "Not Modified",
            307 => "Temporary Redirect",
            308 => "Permanent Redirect",
            400 => "Bad Request",
            401 => "Unauthorized",
            402 => "Payment Required",
            403 => "Forbidden",
            404 => "Not Found",
            405 => "Method Not Allowed",
            406 => "Not Acceptable",
            408 => "Request Timeout",
            409 => "Conflict",
            410 => "Gone",
            411 => "Length Required",
            412 => "Precondition Failed",
            413 => "Content Too Large",
            414 => "URI Too Long",
            415 => "Unsupported Media Type",
            416 => "Range Not Satisfiable",
            417 => "Expectation Failed",
            421 => "Misdirected Request",
            422 => "Unprocessable Content",
            423 => "Locked",
            426 => "Upgrade Required",
            428 => "Precondition Required",
            429 => "Too Many Requests",
            431 => "Request Header Fields Too Large",
            451 => "Unavailable For Legal Reasons",
            500 => "Internal Server Error",
            501 => "Not Implemented",
            502 => "Bad Gateway",
            503 => "Service Unavailable",
            504 => "Gateway Timeout",
            505 => "HTTP Version Not Supported",
            507 => "Insufficient Storage",
            508 => "Loop Detected",
            _ => "",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
