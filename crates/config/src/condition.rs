//! What a route asks of a request besides its path: the signs in its `when` and `unless`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use forecourt_wire::cookie::cookies;
use forecourt_wire::url::{self, Scheme};
use forecourt_wire::{Method, Name, Request, name, syntax};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::DocumentRoot;
use crate::sites::Matcher;
use crate::template::{TemplateInput, UrlTemplate};
use crate::value::{List, Network, Networks, Pattern};

/// A request, as far as routes look at it.
#[derive(Clone, Copy)]
pub struct RouteInput<'a> {
    pub scheme: Scheme,
    /// Without a port.
    pub host: &'a [u8],
    pub target: &'a str,
    /// Without one, a route that asks about the caller gives its guards and none of its settings.
    pub client: Option<(&'a Request, &'a dyn RouteClient)>,
}

pub trait RouteClient {
    fn address(&self) -> IpAddr;
    /// Whether a header is the caller's to send. One that the origin will not get must not choose a route either.
    fn may_send(&self, request: &Request, name: Name) -> bool;
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table such as { method = 'POST', query = 'debug' }")]
pub struct SignTable {
    path: Option<List<Pattern>>,
    target: Option<List<Pattern>>,
    query: Option<List<Pattern>>,
    host: Option<List<Pattern>>,
    method: Option<List<Pattern>>,
    parameter: Option<BTreeMap<String, List<Pattern>>>,
    request: Option<BTreeMap<HeaderName, List<Pattern>>>,
    cookie: Option<BTreeMap<String, List<Pattern>>>,
    client: Option<List<Network>>,
    https: Option<bool>,
    rewritten: Option<bool>,
    file: Option<List<UrlTemplate>>,
    folder: Option<List<UrlTemplate>>,
    /// Where `file` and `folder` look, if not where the route serves from.
    pub(crate) root: Option<Spanned<PathBuf>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "String")]
struct HeaderName(String);

/// Each sign, and whether it must show. What is cheap comes first.
#[derive(Debug)]
pub(crate) struct Conditions {
    signs: Vec<(Sign, bool)>,
    /// Where `file` and `folder` look.
    root: Option<DocumentRoot>,
    /// The same for the same conditions, in every release.
    pub text: String,
}

#[derive(Debug)]
enum Sign {
    Https(bool),
    Rewritten(bool),
    Method(Pattern),
    Path(Pattern),
    Host(Pattern),
    Target(Pattern),
    Query(Pattern),
    Parameter(String, Pattern),
    Client(Networks),
    Header(String, Pattern),
    Cookie(String, Pattern),
    File(UrlTemplate),
    Folder(UrlTemplate),
}

/// One of a request's paths: as it was sent, after a rewrite, or the real name of its file.
#[derive(Clone, Copy)]
pub(crate) struct Stage<'a> {
    pub input: &'a RouteInput<'a>,
    pub path: &'a [u8],
    pub is_rewritten: bool,
}

impl<'a> RouteInput<'a> {
    /// A URL that nobody in particular asks for.
    pub fn url(host: &'a [u8], target: &'a str) -> Self {
        Self { scheme: Scheme::Http, host, target, client: None }
    }

    #[inline]
    pub fn of_request(client: &'a dyn RouteClient, scheme: Scheme, request: &'a Request) -> Self {
        let host = url::host_of(request.authority());
        Self { scheme, host, target: &request.target, client: Some((request, client)) }
    }

    pub fn with_path(&self, path: &'a [u8]) -> TemplateInput<'a> {
        TemplateInput { scheme: self.scheme, host: self.host, path, query: self.query() }
    }

    fn query(&self) -> &'a str {
        url::split_target(self.target).1.unwrap_or_default()
    }
}

impl SignTable {
    pub fn is_empty(&self) -> bool {
        self.signs().is_empty()
    }

    fn signs(&self) -> Vec<Sign> {
        fn each<T: Clone>(list: &Option<List<T>>, sign: fn(T) -> Sign) -> impl Iterator<Item = Sign> {
            list.iter().flat_map(|list| list.iter().cloned()).map(sign)
        }
        fn named<K: AsRef<str>>(
            table: &Option<BTreeMap<K, List<Pattern>>>,
            sign: fn(String, Pattern) -> Sign,
        ) -> impl Iterator<Item = Sign> {
            let pairs =
                table.iter().flatten().flat_map(|(name, list)| list.iter().map(move |one| (name, one)));
            pairs.map(move |(name, pattern)| sign(name.as_ref().into(), pattern.clone()))
        }
        (self.https.map(Sign::Https).into_iter())
            .chain(self.rewritten.map(Sign::Rewritten))
            .chain(each(&self.method, Sign::Method))
            .chain(each(&self.path, Sign::Path))
            .chain(each(&self.host, Sign::Host))
            .chain(each(&self.target, Sign::Target))
            .chain(each(&self.query, Sign::Query))
            .chain(named(&self.parameter, Sign::Parameter))
            .chain(self.client.as_ref().map(|networks| Sign::Client(Networks(networks.to_vec()))))
            .chain(named(&self.request, Sign::Header))
            .chain(named(&self.cookie, Sign::Cookie))
            .chain(each(&self.file, Sign::File))
            .chain(each(&self.folder, Sign::Folder))
            .collect()
    }
}

impl Conditions {
    /// `None` if both tables are empty.
    pub fn new(when: &SignTable, unless: &SignTable, root: Option<DocumentRoot>) -> Option<Self> {
        let wanted = |table: &SignTable, shows| table.signs().into_iter().map(move |sign| (sign, shows));
        let mut signs: Vec<_> = wanted(when, true).chain(wanted(unless, false)).collect();
        signs.sort_by_key(|(sign, _)| (sign.template().is_some(), !matches!(sign, Sign::Path(_))));
        let text =
            [when, unless].map(|table| toml::to_string(table).expect("signs are text")).join("unless\n");
        (!signs.is_empty()).then_some(Self { signs, root, text })
    }

    /// Fails with a message.
    pub fn check(&self, matcher: &Matcher) -> Result<(), String> {
        self.signs.iter().filter_map(|(sign, _)| sign.template()).try_for_each(|template| {
            if self.root.is_none() {
                Err("`file` and `folder` need the route or its site to have a `root`".into())
            } else if !template.is_plain_path() {
                Err(format!("`{template}` is not a path under `root`, such as \"$path.html\""))
            } else {
                template.check(matcher, false)
            }
        })
    }

    /// `None` if that depends on a caller, and there is none.
    pub fn hold(&self, matcher: &Matcher, stage: Stage) -> Option<bool> {
        let mut outcome = Some(true);
        for (sign, wanted) in &self.signs {
            match self.shows(sign, matcher, stage) {
                Some(shows) if shows != *wanted => return Some(false),
                Some(_) => {}
                None => outcome = None,
            }
        }
        outcome
    }

    /// Whether the route is out of the question for this URL, whoever asks.
    pub fn exclude_url(&self, matcher: &Matcher, stage: Stage) -> bool {
        let mut signs = self.signs.iter().filter(|(sign, _)| sign.is_in_key());
        signs.any(|(sign, wanted)| self.shows(sign, matcher, stage) == Some(!wanted))
    }

    /// Whether two requests with one cache key can fare differently. The key may lack some of the query.
    pub fn split_key(&self) -> bool {
        self.signs.iter().any(|(sign, _)| !sign.is_in_key())
    }

    /// What a cache further on must tell requests apart by.
    pub fn headers(&self) -> impl Iterator<Item = &str> {
        self.signs.iter().filter_map(|(sign, _)| match sign {
            Sign::Header(name, _) => Some(name.as_str()),
            Sign::Cookie(..) => Some("Cookie"),
            _ => None,
        })
    }

    /// What a path must match for the route to have any bearing on it.
    pub fn wanted_of_path(&self) -> impl Iterator<Item = &Pattern> {
        self.signs
            .iter()
            .filter_map(|sign| if let (Sign::Path(pattern), true) = sign { Some(pattern) } else { None })
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.signs.iter().filter_map(|(sign, _)| sign.pattern())
    }

    pub fn ask_address(&self) -> bool {
        self.signs.iter().any(|(sign, _)| matches!(sign, Sign::Client(_)))
    }

    /// The pattern for the host or the query that has a group of this name, and whether it is the query's.
    pub fn with_group(&self, group: &str) -> Option<(&Pattern, bool)> {
        let patterns = self.signs.iter().filter_map(|sign| match sign {
            (Sign::Host(pattern), true) => Some((pattern, false)),
            (Sign::Query(pattern), true) => Some((pattern, true)),
            _ => None,
        });
        patterns
            .into_iter()
            .find(|(pattern, _)| pattern.regex().capture_names().flatten().any(|name| name == group))
    }

    fn shows(&self, sign: &Sign, matcher: &Matcher, stage: Stage) -> Option<bool> {
        let Stage { input, path, is_rewritten } = stage;
        Some(match sign {
            Sign::Https(wanted) => input.client.map(|_| (input.scheme == Scheme::Https) == *wanted)?,
            Sign::Rewritten(wanted) => is_rewritten == *wanted,
            Sign::Path(pattern) => pattern.is_match(path),
            Sign::Host(pattern) if input.host.iter().any(u8::is_ascii_uppercase) => {
                pattern.is_match(&input.host.to_ascii_lowercase())
            }
            Sign::Host(pattern) => pattern.is_match(input.host),
            Sign::Target(pattern) => in_either_spelling(pattern, input.target),
            Sign::Query(pattern) => in_either_spelling(pattern, input.query()),
            Sign::Parameter(wanted, pattern) => input.query().split('&').any(|pair| {
                let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
                url::percent_decode(name.as_bytes()) == wanted.as_bytes()
                    && in_either_spelling(pattern, value)
            }),
            Sign::Method(pattern) => {
                let method = &input.client?.0.method;
                // A HEAD that misses is fetched as a GET.
                pattern.is_match(method.as_str().as_bytes())
                    || (*method == Method::Head && pattern.is_match(b"GET"))
            }
            Sign::Client(networks) => networks.contains(input.client?.1.address()),
            Sign::Header(name, pattern) => {
                let ((request, client), name) = (input.client?, Name::new(name));
                request.headers.all(name).any(|value| pattern.is_match(value))
                    && client.may_send(request, name)
            }
            Sign::Cookie(wanted, pattern) => {
                let (request, client) = input.client?;
                let mut named = cookies(&request.headers).filter(|cookie| cookie.name == wanted.as_bytes());
                named.any(|cookie| {
                    pattern.is_match(syntax::split_once(cookie.pair, b'=').1.unwrap_or_default())
                }) && client.may_send(request, name::COOKIE)
            }
            Sign::File(template) => self.look_up(template, matcher, stage).is_some_and(|kind| kind.is_file()),
            Sign::Folder(template) => {
                self.look_up(template, matcher, stage).is_some_and(|kind| kind.is_dir())
            }
        })
    }

    fn look_up(&self, template: &UrlTemplate, matcher: &Matcher, stage: Stage) -> Option<std::fs::Metadata> {
        let (root, destination) =
            (self.root.as_ref()?, template.expand(matcher, stage.input.with_path(stage.path))?);
        let path = url::normalise_path(destination.path.as_bytes());
        let inner = match &root.prefix {
            Some(prefix) => prefix.covers(&path).then(|| prefix.rest(&path))?,
            None => &path[1..],
        };
        std::fs::metadata(root.folder.join(OsStr::from_bytes(inner))).ok()
    }
}

impl Sign {
    fn is_in_key(&self) -> bool {
        matches!(self, Self::Https(_) | Self::Rewritten(_) | Self::Path(_) | Self::Host(_))
    }

    fn pattern(&self) -> Option<&Pattern> {
        match self {
            Self::Method(pattern) | Self::Path(pattern) | Self::Host(pattern) => Some(pattern),
            Self::Target(pattern) | Self::Query(pattern) => Some(pattern),
            Self::Parameter(_, pattern) | Self::Header(_, pattern) | Self::Cookie(_, pattern) => {
                Some(pattern)
            }
            Self::Https(_) | Self::Rewritten(_) | Self::Client(_) | Self::File(_) | Self::Folder(_) => None,
        }
    }

    fn template(&self) -> Option<&UrlTemplate> {
        if let Self::File(template) | Self::Folder(template) = self { Some(template) } else { None }
    }
}

/// An escape must hide nothing from a pattern, and patterns from other servers are written for the escapes.
fn in_either_spelling(pattern: &Pattern, text: &str) -> bool {
    let text = text.as_bytes();
    pattern.is_match(text) || (text.contains(&b'%') && pattern.is_match(&url::percent_decode(text)))
}

impl TryFrom<String> for HeaderName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if syntax::is_token(text.as_bytes()) {
            Ok(Self(text))
        } else {
            Err(format!("`{text}` is not a header's name"))
        }
    }
}

impl AsRef<str> for HeaderName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}
