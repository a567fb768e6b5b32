//! The conditions in a route's `when` and `unless`, and the parts of a request that routes are matched against.
//!
//! Some lookups have a URL but no client, such as the one for a purge. A condition on the client is then undecided, and
//! its route contributes its guards but none of its other settings.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use forecourt_wire::cookie::cookies;
use forecourt_wire::url::{self, Scheme};
use forecourt_wire::{Method, Name, Request, name, syntax};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::DocumentRoot;
use crate::sites::Matcher;
use crate::template::{TemplateInput, UrlTemplate};
use crate::value::{List, Network, Networks, Pattern, Spanned};

/// The parts of a request that routes are matched against.
#[derive(Clone, Copy)]
pub struct RouteInput<'a> {
    pub scheme: Scheme,
    /// The host, without a port.
    pub host: &'a [u8],
    /// The path and the query, as the client sent them.
    pub target: &'a str,
    /// The request and its sender. With `None`, a route that has a condition on them gives its guards and none of its
    /// settings.
    pub client: Option<(&'a Request, &'a dyn RouteClient)>,
}

/// What conditions need to know of the client that sent a request.
pub trait RouteClient {
    /// The client's address, for the condition `client`.
    fn address(&self) -> IpAddr;
    /// Whether this header of the client's reaches the origin. A header that is removed must not choose a route either.
    fn may_send(&self, request: &Request, name: Name) -> bool;
}

/// Conditions on a request. A list of expressions or paths counts as that many conditions.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table such as { method = 'POST', query = 'debug' }")]
pub struct ConditionTable {
    /// A regular expression for the decoded, normalised path.
    path: Option<List<Pattern>>,
    /// A regular expression for the path and query before any rewrite, as sent or decoded.
    #[schemars(extend("writeOnly" = true))]
    target: Option<List<Pattern>>,
    /// A regular expression for the query, as sent or decoded.
    #[schemars(extend("writeOnly" = true))]
    query: Option<List<Pattern>>,
    /// A regular expression for the host, in lower case and without a port.
    host: Option<List<Pattern>>,
    /// A regular expression for the method. A HEAD also counts as a GET.
    method: Option<List<Pattern>>,
    /// Regular expressions for query parameters, by name. `''` matches any value.
    #[schemars(extend("writeOnly" = true))]
    parameter: Option<BTreeMap<String, List<Pattern>>>,
    /// Regular expressions for request headers, by name. `''` matches any value.
    #[schemars(extend("writeOnly" = true))]
    request: Option<BTreeMap<HeaderName, List<Pattern>>>,
    /// Regular expressions for cookies, by name. `''` matches any value.
    #[schemars(extend("writeOnly" = true))]
    cookie: Option<BTreeMap<String, List<Pattern>>>,
    /// Addresses or networks, one of which must hold the client.
    client: Option<List<Network>>,
    /// Whether the request came over HTTPS.
    https: Option<bool>,
    /// Whether the path has been rewritten.
    rewritten: Option<bool>,
    /// A path, filled in like a destination, that must name a file under the route's `root` or `alias`, or else the
    /// site's `root`.
    file: Option<List<UrlTemplate>>,
    /// Like `file`, but the path must name a directory.
    folder: Option<List<UrlTemplate>>,
    /// The directory in which `file` and `folder` look, if it is not the one that the route serves from.
    pub(crate) root: Option<Spanned<PathBuf>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
struct HeaderName(String);

/// The checked `when` and `unless` of one route.
#[derive(Debug)]
pub(crate) struct Conditions {
    /// Each condition, and whether it must be true. The cheap ones come first.
    conditions: Vec<(Condition, bool)>,
    /// The directory in which `file` and `folder` look.
    root: Option<DocumentRoot>,
    /// Both tables as TOML. It names a variant in the cache, so it must stay the same in every release.
    pub text: String,
}

#[derive(Debug)]
enum Condition {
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

/// A request together with one of its paths: as it was sent, after a rewrite, or the real name of its file.
#[derive(Clone, Copy)]
pub(crate) struct MatchInput<'a> {
    pub input: &'a RouteInput<'a>,
    pub path: &'a [u8],
    pub is_rewritten: bool,
}

impl<'a> RouteInput<'a> {
    /// The input for a URL that no client has requested.
    pub fn url(host: &'a [u8], target: &'a str) -> Self {
        Self { scheme: Scheme::Http, host, target, client: None }
    }

    /// The input for a request from `client`.
    #[inline]
    pub fn of_request(client: &'a dyn RouteClient, scheme: Scheme, request: &'a Request) -> Self {
        let host = url::host_of(request.authority());
        Self { scheme, host, target: &request.target, client: Some((request, client)) }
    }

    /// The values that a template can use, once the request has this normalised path.
    pub fn with_path(&self, path: &'a [u8]) -> TemplateInput<'a> {
        TemplateInput { scheme: self.scheme, host: self.host, path, query: self.query() }
    }

    fn query(&self) -> &'a str {
        url::split_target(self.target).1.unwrap_or_default()
    }
}

impl ConditionTable {
    /// Whether the table has no condition.
    pub fn is_empty(&self) -> bool {
        self.conditions().is_empty()
    }

    fn conditions(&self) -> Vec<Condition> {
        fn each<T: Clone>(
            list: &Option<List<T>>,
            condition: fn(T) -> Condition,
        ) -> impl Iterator<Item = Condition> {
            list.iter().flat_map(|list| list.iter().cloned()).map(condition)
        }
        fn named<K: AsRef<str>>(
            table: &Option<BTreeMap<K, List<Pattern>>>,
            condition: fn(String, Pattern) -> Condition,
        ) -> impl Iterator<Item = Condition> {
            let pairs =
                table.iter().flatten().flat_map(|(name, list)| list.iter().map(move |one| (name, one)));
            pairs.map(move |(name, pattern)| condition(name.as_ref().into(), pattern.clone()))
        }
        let Self {
            path,
            target,
            query,
            host,
            method,
            parameter,
            request,
            cookie,
            client,
            https,
            rewritten,
            file,
            folder,
            root: _,
        } = self;
        (https.map(Condition::Https).into_iter())
            .chain(rewritten.map(Condition::Rewritten))
            .chain(each(method, Condition::Method))
            .chain(each(path, Condition::Path))
            .chain(each(host, Condition::Host))
            .chain(each(target, Condition::Target))
            .chain(each(query, Condition::Query))
            .chain(named(parameter, Condition::Parameter))
            .chain(client.as_ref().map(|networks| Condition::Client(Networks(networks.to_vec()))))
            .chain(named(request, Condition::Header))
            .chain(named(cookie, Condition::Cookie))
            .chain(each(file, Condition::File))
            .chain(each(folder, Condition::Folder))
            .collect()
    }
}

impl Conditions {
    /// Combines the two tables, or returns `None` if both are empty.
    pub fn new(when: &ConditionTable, unless: &ConditionTable, root: Option<DocumentRoot>) -> Option<Self> {
        let wanted = |table: &ConditionTable, is_true| {
            table.conditions().into_iter().map(move |condition| (condition, is_true))
        };
        let mut conditions: Vec<_> = wanted(when, true).chain(wanted(unless, false)).collect();
        conditions.sort_by_key(|(condition, _)| {
            (condition.template().is_some(), !matches!(condition, Condition::Path(_)))
        });
        let text =
            [when, unless].map(|table| toml::to_string(table).expect("conditions are text")).join("unless\n");
        (!conditions.is_empty()).then_some(Self { conditions, root, text })
    }

    /// Checks the paths of `file` and `folder`. The error is a message for the operator.
    pub fn check(&self, matcher: &Matcher) -> Result<(), String> {
        self.conditions.iter().filter_map(|(condition, _)| condition.template()).try_for_each(|template| {
            if self.root.is_none() {
                Err("`file` and `folder` need the route or its site to have a `root`".into())
            } else if !template.is_plain_path() {
                Err(format!("`{template}` is not a path under `root`, such as \"$path.html\""))
            } else {
                template.check(matcher, false)
            }
        })
    }

    /// Whether the route's conditions are met. `None` if that depends on a client, and the input has none.
    pub fn hold(&self, matcher: &Matcher, stage: MatchInput) -> Option<bool> {
        let mut outcome = Some(true);
        for (condition, wanted) in &self.conditions {
            match self.is_true(condition, matcher, stage) {
                Some(is_true) if is_true != *wanted => return Some(false),
                Some(_) => {}
                None => outcome = None,
            }
        }
        outcome
    }

    /// Whether the conditions rule this URL out, whichever client requests it.
    pub fn exclude_url(&self, matcher: &Matcher, stage: MatchInput) -> bool {
        let mut conditions = self.conditions.iter().filter(|(condition, _)| condition.is_in_key());
        conditions.any(|(condition, wanted)| self.is_true(condition, matcher, stage) == Some(!wanted))
    }

    /// Whether two requests with the same cache key can differ in these conditions. The query counts as such a
    /// difference, because the key may lack part of it.
    pub fn split_key(&self) -> bool {
        self.conditions.iter().any(|(condition, _)| !condition.is_in_key())
    }

    /// The request headers that the conditions look at, which a downstream cache must vary on.
    pub fn headers(&self) -> impl Iterator<Item = &str> {
        self.conditions.iter().filter_map(|(condition, _)| match condition {
            Condition::Header(name, _) => Some(name.as_str()),
            Condition::Cookie(..) => Some("Cookie"),
            _ => None,
        })
    }

    /// The patterns in `when.path`, all of which a path must match for the route to affect it.
    pub fn wanted_of_path(&self) -> impl Iterator<Item = &Pattern> {
        self.conditions.iter().filter_map(|condition| {
            if let (Condition::Path(pattern), true) = condition { Some(pattern) } else { None }
        })
    }

    /// The regular expressions of all conditions.
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.conditions.iter().filter_map(|(condition, _)| condition.pattern())
    }

    /// Whether any condition looks at the client's address.
    pub fn ask_address(&self) -> bool {
        self.conditions.iter().any(|(condition, _)| matches!(condition, Condition::Client(_)))
    }

    /// The pattern in `when.host` or `when.query` that has a group of this name, and `true` if it is the query's.
    pub fn with_group(&self, group: &str) -> Option<(&Pattern, bool)> {
        let mut patterns = self.conditions.iter().filter_map(|condition| match condition {
            (Condition::Host(pattern), true) => Some((pattern, false)),
            (Condition::Query(pattern), true) => Some((pattern, true)),
            _ => None,
        });
        patterns.find(|(pattern, _)| pattern.regex().capture_names().flatten().any(|name| name == group))
    }

    fn is_true(&self, condition: &Condition, matcher: &Matcher, stage: MatchInput) -> Option<bool> {
        let MatchInput { input, path, is_rewritten } = stage;
        Some(match condition {
            Condition::Https(wanted) => input.client.map(|_| (input.scheme == Scheme::Https) == *wanted)?,
            Condition::Rewritten(wanted) => is_rewritten == *wanted,
            Condition::Path(pattern) => pattern.is_match(path),
            Condition::Host(pattern) if input.host.iter().any(u8::is_ascii_uppercase) => {
                pattern.is_match(&input.host.to_ascii_lowercase())
            }
            Condition::Host(pattern) => pattern.is_match(input.host),
            Condition::Target(pattern) => in_either_spelling(pattern, input.target),
            Condition::Query(pattern) => in_either_spelling(pattern, input.query()),
            Condition::Parameter(wanted, pattern) => input.query().split('&').any(|pair| {
                let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
                url::percent_decode(name.as_bytes()) == wanted.as_bytes()
                    && in_either_spelling(pattern, value)
            }),
            Condition::Method(pattern) => {
                let method = &input.client?.0.method;
                // A HEAD that misses is fetched as a GET.
                pattern.is_match(method.as_str().as_bytes())
                    || (*method == Method::Head && pattern.is_match(b"GET"))
            }
            Condition::Client(networks) => networks.contains(input.client?.1.address()),
            Condition::Header(name, pattern) => {
                let ((request, client), name) = (input.client?, Name::new(name));
                request.headers.all(name).any(|value| pattern.is_match(value))
                    && client.may_send(request, name)
            }
            Condition::Cookie(wanted, pattern) => {
                let (request, client) = input.client?;
                let mut named = cookies(&request.headers).filter(|cookie| cookie.name == wanted.as_bytes());
                named.any(|cookie| {
                    pattern.is_match(syntax::split_once(cookie.pair, b'=').1.unwrap_or_default())
                }) && client.may_send(request, name::COOKIE)
            }
            Condition::File(template) => {
                self.look_up(template, matcher, stage).is_some_and(|kind| kind.is_file())
            }
            Condition::Folder(template) => {
                self.look_up(template, matcher, stage).is_some_and(|kind| kind.is_dir())
            }
        })
    }

    fn look_up(
        &self,
        template: &UrlTemplate,
        matcher: &Matcher,
        stage: MatchInput,
    ) -> Option<std::fs::Metadata> {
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

impl Condition {
    /// Whether the cache key holds everything that this condition looks at.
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

/// Matches the text both as it was sent and decoded. Percent-encoding must not hide anything from a pattern, and
/// patterns that were written for other servers expect the encoded form.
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
