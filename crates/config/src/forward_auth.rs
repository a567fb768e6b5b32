//! The `forward_auth` guard, which asks a service such as Authelia whether a request may pass.

use std::collections::BTreeMap;
use std::path::PathBuf;

use forecourt_wire::url::Url;
use forecourt_wire::{Name, name, syntax};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::PoolId;
use crate::header_edits::FieldName;
use crate::value::{Span, main_keys, written_as};

/// The headers in which Authelia, Authentik, oauth2-proxy and similar services describe a user.
const USUAL_HEADERS: [&str; 8] = [
    "Remote-User",
    "Remote-Groups",
    "Remote-Email",
    "Remote-Name",
    "X-Authentik-*",
    "X-Auth-Request-*",
    "X-Forwarded-User",
    "X-Forwarded-Email",
];

/// Asks a service whether each request may pass.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForwardAuthTable {
    /// The URL to ask. A 2xx lets the request pass, and any other answer goes to the client.
    pub url: String,
    /// The headers of a 2xx that the origin gets: a list in which a final `*` stands for any text, or a table such as
    /// `{ X-User = "Remote-User" }` to rename them. The default is those of Authelia, Authentik and oauth2-proxy.
    pub headers: Option<PassedHeaders>,
    /// Where a 401 sends a browser. `$url` stands for the request's URL, and `"$location"` for the 401's `Location`.
    pub sign_in: Option<String>,
    /// A file with a further root certificate for the service.
    pub ca: Option<PathBuf>,
    /// How long to wait for the service. The default is 10 seconds.
    pub timeout: Option<Span>,
}

main_keys!(ForwardAuthTable => "url");

/// The service's name for each header, by the name under which the origin gets it.
#[derive(Clone, Debug, Serialize)]
pub struct PassedHeaders(BTreeMap<FieldName, FieldName>);

written_as!(for PassedHeaders, "a list of headers, or a table such as { X-User = \"Remote-User\" }",
    string(one: FieldName) => Ok(PassedHeaders([(one.clone(), one)].into())),
    array(all: Vec<FieldName>) => Ok(PassedHeaders(all.into_iter().map(|name| (name.clone(), name)).collect())),
    table(renamed: BTreeMap<FieldName, FieldName>) => Ok(PassedHeaders(renamed)),
);

/// A checked `forward_auth`.
#[derive(Debug)]
pub struct ForwardAuth {
    pub url: Url,
    /// The pool of one server that stands for the service.
    pub pool: PoolId,
    pub headers: PassedHeaders,
    pub sign_in: Option<String>,
}

/// The headers that only a `forward_auth` service may set, and that are therefore removed from clients' requests.
#[derive(Clone, Debug, Default)]
pub struct IdentityHeaders(Vec<String>);

impl PassedHeaders {
    /// Whether the origin is told nothing about the user.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The names under which the origin gets a header of the service's answer.
    pub fn names_for<'a>(&'a self, answered: Name<'a>) -> impl Iterator<Item = Name<'a>> {
        let passed = self.0.iter().filter(move |(_, theirs)| covers(&theirs.0, answered.as_bytes()));
        passed.map(move |(ours, _)| if ours.0.ends_with('*') { answered } else { Name::new(&ours.0) })
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        for (FieldName(ours), FieldName(theirs)) in &self.0 {
            let has_star = ours.contains('*') || theirs.contains('*');
            if has_star && (ours != theirs || ours.strip_suffix("-*").is_none_or(|start| start.contains('*')))
            {
                return Err(format!(
                    "a `*` can only end a name in a list, as in \"X-Auth-*\", but `{ours}` has one"
                ));
            }
            let ours_to_write = [name::HOST, name::X_FORWARDED_FOR, name::X_FORWARDED_HOST, name::X_REAL_IP];
            if ours_to_write.contains(&Name::new(ours)) {
                return Err(format!("Forecourt writes `{ours}` itself, so the service cannot set it"));
            }
        }
        Ok(())
    }

    /// The text for the policy stamp.
    pub(crate) fn describe(&self) -> String {
        self.0.iter().map(|(ours, theirs)| format!("{ours}={theirs} ")).collect()
    }
}

impl Default for PassedHeaders {
    fn default() -> Self {
        Self(USUAL_HEADERS.map(|name| (FieldName(name.into()), FieldName(name.into()))).into())
    }
}

impl IdentityHeaders {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a client's header of this name must be removed.
    pub fn contains(&self, name: Name) -> bool {
        // A client's own credentials stay, unless the service gives others in their place.
        name != name::AUTHORIZATION
            && name != name::COOKIE
            && self.0.iter().any(|pattern| covers(pattern, name.as_bytes()))
    }

    /// Adds the headers that a guard passes on, and the usual ones, which an application may trust as well.
    pub(crate) fn add(&mut self, passed: &PassedHeaders) {
        self.0.extend(passed.0.keys().map(|name| name.0.clone()).chain(USUAL_HEADERS.map(String::from)));
        self.0.sort_unstable();
        self.0.dedup();
    }
}

/// Whether an application may take a header's name for one that fits a pattern.
fn covers(pattern: &str, name: &[u8]) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => syntax::name_starts_like(name, start),
        None => name.len() == pattern.len() && syntax::name_starts_like(name, pattern),
    }
}
