//! The `origin_prefix` key: text that is put before a visitor's path in the request to the origin.
//!
//! Applications such as Plone learn their public address that way. A client can neither add to the prefix nor climb out
//! of it.

use std::fmt;
use std::str::FromStr;

use forecourt_wire::url::{self, Scheme};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RouteError;
use crate::table::Setting;
use crate::value::{Glob, List, Names, Short, displayed_as_first_field, main_keys, written_as_text};

const DOMAIN: &str = "$domain";
const HOST: &str = "$host";
const SITE_PATH: &str = "$site_path";

/// What is put before the path in a request to the origin.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PrefixTable {
    /// The prefix, which may use `$scheme`, `$host:$port`, `$site_path` and `$domain` (the host without `www.`).
    path: Option<PrefixPath>,
    /// Path segments that have a meaning to the origin, so that a request with one gets 400.
    #[serde(skip_serializing_if = "List::is_empty")]
    reserved: List<Glob>,
    /// Query parameters that have a meaning to the origin, so that a request with one gets 400.
    #[serde(skip_serializing_if = "List::is_empty")]
    reserved_query: List<Glob>,
}

main_keys!(PrefixTable => "path");

/// The value of `origin_prefix.path`, percent-encoded and without a trailing slash.
#[derive(Clone, Debug)]
pub struct PrefixPath(String);

/// The value of `site_path`, percent-encoded and without a trailing slash.
#[derive(Clone, Debug)]
pub struct SitePath(String);

/// The merged `origin_prefix` and `site_path` for one request.
#[derive(Debug)]
pub struct OriginPrefix {
    /// The prefix with `$site_path` filled in, and the other variables still in it.
    template: String,
    site_path: String,
    reserved: Names,
    reserved_query: Names,
}

/// The URL by which visitors know a page that the origin has named by its internal path.
#[derive(Debug, PartialEq)]
pub struct PublicTarget {
    /// The host, if the internal path reveals it.
    pub host: Option<String>,
    pub target: String,
}

impl PrefixTable {
    /// Whether the table sets no key.
    pub fn is_empty(table: &Short<Self>) -> bool {
        table.path.is_none() && table.reserved.is_empty() && table.reserved_query.is_empty()
    }

    /// The prefix as it is written, if the table sets one.
    pub(crate) fn path(&self) -> Option<&str> {
        self.path.as_ref().map(|path| path.0.as_str())
    }

    /// The prefix that this merged table gives, or `None` if its path is empty.
    pub(crate) fn to_prefix(&self, site_path: Option<&SitePath>) -> Option<OriginPrefix> {
        let site_path = site_path.map(|path| path.0.clone()).unwrap_or_default();
        Some(OriginPrefix {
            template: self.path.as_ref().filter(|path| !path.0.is_empty())?.0.replace(SITE_PATH, &site_path),
            site_path,
            reserved: Names(self.reserved.to_vec()),
            reserved_query: Names(self.reserved_query.to_vec()),
        })
    }
}

/// The first `path` wins, and the lists of reserved names add up.
impl Setting for Short<PrefixTable> {
    fn fill_from(&mut self, lesser: &Self) {
        self.0.path.fill_from(&lesser.path);
        self.0.reserved = List::joined(&self.reserved, &lesser.reserved);
        self.0.reserved_query = List::joined(&self.reserved_query, &lesser.reserved_query);
    }

    fn yield_to(&mut self, greater: &Self) {
        self.0.path.yield_to(&greater.path);
    }
}

impl OriginPrefix {
    /// Fails if the target could change what the prefix tells the origin, or if the host is no valid `$domain`. This runs
    /// on every hit, and allocates nothing.
    #[inline]
    pub fn check(&self, authority: &[u8], target: &str) -> Result<(), RouteError> {
        if self.is_steered_by(target) {
            return Err(RouteError::Escape);
        }
        if self.follows_domain() {
            let mut host = smallvec::SmallVec::<[u8; 64]>::from_slice(url::host_of(authority));
            host.make_ascii_lowercase();
            str::from_utf8(&host).ok().and_then(domain_of).ok_or(RouteError::NoDomain)?;
        }
        Ok(())
    }

    /// The text to put before a target that has passed [`OriginPrefix::check`].
    pub fn expand(&self, scheme: Scheme, authority: &[u8]) -> String {
        let host = Some(url::host_of(authority)).filter(|host| !host.is_empty()).unwrap_or(b"localhost");
        let host = url::percent_encode(&host.to_ascii_lowercase(), b"[]:");
        let domain = domain_of(&host).unwrap_or_default();
        let port = str::from_utf8(authority).ok().and_then(|text| text.rsplit_once(':')?.1.parse().ok());
        let port: u16 = port.unwrap_or(if scheme == Scheme::Https { 443 } else { 80 });
        let values =
            [("$scheme", scheme.as_str()), ("$port", &port.to_string()), (DOMAIN, domain), (HOST, &host)];
        values.iter().fold(self.template.clone(), |text, (name, value)| text.replace(name, value))
    }

    /// Whether `target` starts with the text before the prefix's first variable.
    pub fn may_begin(&self, target: &str) -> bool {
        target.starts_with(self.template.split('$').next().unwrap_or_default())
    }

    /// Whether the prefix uses `$domain`, so that each domain has a part of the origin to itself.
    pub fn follows_domain(&self) -> bool {
        self.template.contains(DOMAIN)
    }

    /// The public URLs that an internal target may stand for. An application names a page either with the whole prefix,
    /// or by its path under `site_path`.
    pub fn public_targets(&self, target: &str) -> Vec<PublicTarget> {
        let (path, query) = url::split_target(target);
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let readings = self.after_prefix(&segments).into_iter().chain(self.without_site_path(&segments));
        let query = query.map(|query| format!("?{query}")).unwrap_or_default();
        let public = |(host, rest): HostAndPath| PublicTarget {
            host: host.map(|host| String::from_utf8_lossy(url::host_of(host.as_bytes())).to_lowercase()),
            target: format!("/{}{query}", rest.join("/")),
        };
        readings.map(public).collect()
    }

    /// Whether the target has a dot segment or a reserved name, with which a client could override the prefix.
    fn is_steered_by(&self, target: &str) -> bool {
        let (path, query) = url::split_target(target);
        let path = url::percent_decode(path.as_bytes());
        let mut names =
            query.into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split('=').next());
        !path.starts_with(b"/")
            || url::has_dot_segment(&path)
            || path.split(|byte| *byte == b'/').any(|segment| self.reserved.contains(segment))
            || names.any(|name| self.reserved_query.contains(&url::percent_decode(name.as_bytes())))
    }

    /// Strips the whole prefix from a path. Only the first and the last segment are compared, because an application
    /// may leave a port out or know a longer path.
    fn after_prefix<'a>(&self, segments: &[&'a str]) -> Option<HostAndPath<'a>> {
        let ours: Vec<_> = self.template.split('/').skip(1).collect();
        let end = segments.iter().position(|segment| Some(segment) == ours.last())?;
        let host = ours.iter().position(|segment| segment.starts_with(HOST)).and_then(|at| segments.get(at));
        let rest =
            segments[end + 1..].iter().skip_while(|segment| self.reserved.contains(segment.as_bytes()));
        (segments.first() == ours.first()).then(|| (host.copied(), rest.copied().collect()))
    }

    /// Strips `site_path` from a path. One segment may come before it, such as that of an API, and is kept.
    fn without_site_path<'a>(&self, segments: &[&'a str]) -> Option<HostAndPath<'a>> {
        let ours: Vec<_> = self.site_path.split('/').skip(1).collect();
        (0..2).filter(|_| !ours.is_empty()).find_map(|start| {
            let (theirs, rest) = segments.get(start..)?.split_at_checked(ours.len())?;
            let pairs = || ours.iter().copied().zip(theirs.iter().copied());
            let host = pairs().find(|(ours, _)| *ours == DOMAIN).map(|(_, theirs)| theirs);
            pairs()
                .all(|(ours, theirs)| ours == theirs || (ours == DOMAIN && domain_of(theirs).is_some()))
                .then(|| (host, [&segments[..start], rest].concat()))
        })
    }
}

/// A host, if one is named, and the segments of a visitor's path.
type HostAndPath<'a> = (Option<&'a str>, Vec<&'a str>);

/// The value of `$domain` for a host, which is the host without `www.`. It must have a dot and no underscore, so that
/// it cannot be one of an application's own names.
pub fn domain_of(host: &str) -> Option<&str> {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    Some(host.strip_prefix("www.").unwrap_or(host))
        .filter(|name| name.contains('.') && name.split('.').all(is_label))
}

written_as_text!(PrefixPath, "a path such as \"/sites/$domain\"");
written_as_text!(SitePath, "a path such as \"/Plone\"");

impl FromStr for PrefixPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text, &["$scheme", HOST, "$port", DOMAIN, SITE_PATH]).map(Self).and_then(|path| {
            // `..` is a valid `Host`.
            if path.0.split('/').any(|segment| segment.replace(SITE_PATH, "") == HOST) {
                return Err(
                    "a client could make `$host` any folder's name\nwrite `$host:$port` or `$domain`".into(),
                );
            }
            Ok(path)
        })
    }
}

impl FromStr for SitePath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text, &[DOMAIN]).map(Self)
    }
}

fn parse(text: &str, variables: &[&str]) -> Result<String, String> {
    let wrong = |help: &str| Err(format!("`{text}` is not a usable path\n{help}"));
    let sample =
        variables.iter().fold(text.replace(SITE_PATH, "/$site_path"), |text, name| text.replace(name, "a"));
    if sample.contains('$') {
        return wrong(&format!("it can hold `{}`", variables.join("`, `")));
    }
    if !sample.is_empty() && !sample.starts_with('/') {
        return wrong(&format!("did you mean `/{text}`?"));
    }
    if text.contains(['?', '#']) || url::has_dot_segment(&url::percent_decode(sample.as_bytes())) {
        return wrong("it can have no query, and no `.` or `..` between slashes");
    }
    Ok(url::percent_encode(text.trim_end_matches('/').as_bytes(), b"/!$%&'()*+,:=@"))
}

displayed_as_first_field!(PrefixPath);

impl fmt::Display for SitePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_empty() { "/" } else { &self.0 })
    }
}

impl fmt::Display for OriginPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.template.fmt(f)
    }
}
