//! The `cors` setting, which says whose scripts may read a site's responses.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use forecourt_wire::{syntax, url};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{List, Span, main_keys, written_as_text};

const DEFAULT_MAX_AGE: Span = Span::seconds(600);

/// Lets the scripts of other sites read responses.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CorsTable {
    /// The sites whose scripts may, such as `"https://app.example.org"` or `"https://*.example.org"`. `"*"` is any, and
    /// `[]` turns `cors` off.
    origins: List<OriginPattern>,
    /// The methods that they may use. By default they may use any.
    methods: Option<List<String>>,
    /// The request headers that they may set. By default they may set any.
    headers: Option<List<String>>,
    /// The response headers that they may read, besides the usual ones.
    expose: Option<List<String>>,
    /// Whether their requests may have the visitor's cookies and password. The default is `false`.
    credentials: Option<bool>,
    /// How long a browser may remember the answer to a preflight. The default is 10 minutes.
    max_age: Option<Span>,
}

main_keys!(CorsTable => "origins");

/// A checked `cors` setting. Its lists are written as the headers have them.
#[derive(Debug)]
pub struct Cors {
    origins: Vec<OriginPattern>,
    /// `None` allows whatever a preflight asks for. The same goes for `headers`.
    pub methods: Option<String>,
    pub headers: Option<String>,
    pub expose: Option<String>,
    pub credentials: bool,
    pub max_age: Duration,
}

/// `*`, or a scheme and a host as browsers write them in `Origin`. The host may start with `*.`.
#[derive(Clone, Debug)]
struct OriginPattern(String);

impl CorsTable {
    /// The checked setting, or `None` if it allows no origin.
    pub(crate) fn check(&self) -> Result<Option<Cors>, String> {
        let joined = |list: &Option<List<String>>| {
            let Some(list) = list.as_ref().filter(|list| !list.iter().eq(["*"])) else { return Ok(None) };
            match list.iter().find(|name| !syntax::is_token(name.as_bytes())) {
                Some(name) => Err(format!("`{name}` is not the name of a method or a header")),
                None => Ok(Some(list.join(", "))),
            }
        };
        let exposes_all = self.expose.as_ref().is_some_and(|list| list.iter().eq(["*"]));
        let cors = Cors {
            origins: self.origins.to_vec(),
            methods: joined(&self.methods)?.map(|methods| methods.to_ascii_uppercase()),
            headers: joined(&self.headers)?,
            expose: if exposes_all { Some("*".into()) } else { joined(&self.expose)? },
            credentials: self.credentials.unwrap_or(false),
            max_age: self.max_age.unwrap_or(DEFAULT_MAX_AGE).0,
        };
        if cors.credentials && cors.allows_any() {
            return Err("with `credentials`, the origin `*` would let any site act as your visitors".into());
        }
        Ok((!cors.origins.is_empty()).then_some(cors))
    }
}

impl Cors {
    /// Whether `origins` has `*`.
    pub fn allows_any(&self) -> bool {
        self.origins.iter().any(|pattern| pattern.0 == "*")
    }

    /// Whether a request with this `Origin` is allowed.
    pub fn allows(&self, origin: &[u8]) -> bool {
        self.origins.iter().any(|pattern| pattern.covers(origin))
    }
}

impl OriginPattern {
    fn covers(&self, origin: &[u8]) -> bool {
        let Some((start, end)) = self.0.split_once('*') else { return self.0.as_bytes() == origin };
        let labels = origin.strip_prefix(start.as_bytes()).and_then(|rest| rest.strip_suffix(end.as_bytes()));
        let is_name =
            |labels: &[u8]| !labels.is_empty() && !labels.contains(&b':') && url::is_authority(labels);
        self.0 == "*" || labels.is_some_and(is_name)
    }
}

written_as_text!(OriginPattern, "an origin such as \"https://app.example.org\"");

impl FromStr for OriginPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let lower = url::with_ascii_host(text.trim_end_matches('/')).to_ascii_lowercase();
            let (scheme, authority) = lower.split_once("://")?;
            let authority = match scheme {
                "http" => authority.trim_end_matches(":80"),
                "https" => authority.trim_end_matches(":443"),
                _ => authority,
            };
            let name = authority.strip_prefix("*.").unwrap_or(authority).as_bytes();
            let is_valid = syntax::is_token(scheme.as_bytes())
                && !scheme.contains('*')
                && url::is_authority(name)
                && !url::host_of(name).is_empty();
            is_valid.then(|| format!("{scheme}://{authority}"))
        };
        if text == "*" { Some(text.into()) } else { parse() }.map(Self).ok_or_else(|| {
            format!("`{text}` is not an origin\nwrite a scheme and a host with no path, as in \"https://app.example.org\"")
        })
    }
}

impl fmt::Display for OriginPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
