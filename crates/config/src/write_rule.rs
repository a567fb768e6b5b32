//! The `[[site.write]]` tables, which tell from a request and its response that content has changed, and say what to
//! purge.

use std::collections::BTreeMap;

use forecourt_wire::{Headers, Name, Request, ResponseHead, url};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{List, Pattern};

/// How to recognise one kind of change to the content, and what to purge then.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table that starts with [[site.write]]")]
pub struct WriteRule {
    /// Conditions that must all be true.
    when: WriteConditions,
    /// Conditions of which at least one must be true, if there are any.
    #[serde(skip_serializing_if = "WriteConditions::is_empty")]
    any: WriteConditions,
    /// Conditions of which none may be true.
    #[serde(skip_serializing_if = "WriteConditions::is_empty")]
    unless: WriteConditions,
    /// Paths to purge, each with its queries and all that lies under it. `$1` is a group of `when.path`.
    #[serde(skip_serializing_if = "List::is_empty")]
    purge: List<String>,
    /// Like `purge`, but the copies are only marked stale.
    #[serde(skip_serializing_if = "List::is_empty")]
    soft_purge: List<String>,
}

/// Conditions on a request and its response.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table such as { method = 'POST', status = '^3' }")]
struct WriteConditions {
    /// A regular expression for the method.
    method: Option<Pattern>,
    /// A regular expression for the decoded, normalised path.
    path: Option<Pattern>,
    /// A regular expression for the decoded query.
    query: Option<Pattern>,
    /// A regular expression for the first 64 kB of the request's body.
    body: Option<Pattern>,
    /// A regular expression for the response's status.
    status: Option<Pattern>,
    /// Regular expressions for request headers, by name. `''` matches any value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    request: BTreeMap<String, Pattern>,
    /// Regular expressions for response headers, by name. `''` matches any value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    response: BTreeMap<String, Pattern>,
}

/// A request together with the head of its response.
pub struct ObservedExchange<'a> {
    pub request: &'a Request,
    /// The start of the request's body, if [`WriteRule::needs_body_of`] asked for it.
    pub body: &'a [u8],
    pub response: &'a ResponseHead,
}

/// A path that a write has made out of date, with all that lies under it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OutdatedPath {
    /// The normalised path, without a trailing slash. It is empty for the whole site.
    pub path: Vec<u8>,
    /// Whether the copies are only marked stale.
    pub is_soft: bool,
}

impl WriteRule {
    /// Whether the start of this request's body must be kept for the rule to look at.
    pub fn needs_body_of(&self, request: &Request) -> bool {
        [&self.when, &self.any, &self.unless].iter().any(|conditions| conditions.body.is_some())
            && self.when.path.as_ref().is_none_or(|pattern| pattern.is_match(&path_of(request)))
    }

    /// The paths to purge after this exchange. There are none unless the rule matches it.
    pub fn outdated_by(&self, seen: &ObservedExchange) -> Vec<OutdatedPath> {
        let is_write = self.when.each(seen).all(|is_true| is_true)
            && (self.any.is_empty() || self.any.each(seen).any(|is_true| is_true))
            && !self.unless.each(seen).any(|is_true| is_true);
        if !is_write {
            return Vec::new();
        }
        let path = path_of(seen.request);
        let groups = self.when.path.as_ref().and_then(|pattern| pattern.regex().captures(&path));
        let outdated = |template: &String, is_soft| {
            let (template, mut path) = (url::percent_decode(template.as_bytes()), Vec::new());
            match &groups {
                Some(groups) => groups.expand(&template, &mut path),
                None => path.extend_from_slice(&template),
            }
            path.pop_if(|last| *last == b'/');
            OutdatedPath { path, is_soft }
        };
        let hard = self.purge.iter().map(|template| outdated(template, false));
        hard.chain(self.soft_purge.iter().map(|template| outdated(template, true))).collect()
    }

    /// Checks that the rule is complete and its paths are valid. The error is a message for the operator.
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.when.is_empty() || (self.purge.is_empty() && self.soft_purge.is_empty()) {
            return Err("a write needs `when`, and `purge` or `soft_purge`".into());
        }
        let groups = self.when.path.as_ref().map_or(0, |pattern| pattern.regex().captures_len());
        let is_group = |after: &str| {
            let name = after.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next();
            name.and_then(|name| name.parse::<usize>().ok()).is_some_and(|number| number < groups)
        };
        for path in self.purge.iter().chain(&*self.soft_purge) {
            if !path.starts_with(['/', '$']) || path.contains(['?', '*']) {
                return Err(format!("`{path}` is not a plain path, such as \"/\" or \"/news\""));
            }
            if !path.split('$').skip(1).all(is_group) {
                return Err(format!("each `$` in `{path}` must number a group of `when.path`"));
            }
        }
        Ok(())
    }
}

impl WriteConditions {
    fn is_empty(&self) -> bool {
        let patterns = [&self.method, &self.path, &self.query, &self.body, &self.status];
        patterns.iter().all(|condition| condition.is_none())
            && self.request.is_empty()
            && self.response.is_empty()
    }

    /// Whether each condition is true. The conditions are tested lazily.
    fn each(&self, seen: &ObservedExchange) -> impl Iterator<Item = bool> {
        type Test = fn(&Pattern, &ObservedExchange) -> bool;
        let tests: [(_, Test); _] = [
            (&self.method, |condition, seen| condition.is_match(seen.request.method.as_str().as_bytes())),
            (&self.status, |condition, seen| condition.is_match(seen.response.status.to_string().as_bytes())),
            (&self.path, |condition, seen| condition.is_match(&path_of(seen.request))),
            (&self.query, |condition, seen| {
                let query = url::split_target(&seen.request.target).1.unwrap_or_default();
                condition.is_match(&url::percent_decode(query.as_bytes()))
            }),
            (&self.body, |condition, seen| condition.is_match(seen.body)),
        ];
        let in_field = |headers: &Headers, (name, condition): (&String, &Pattern)| {
            headers.all(Name::new(name)).any(|value| condition.is_match(value))
        };
        (tests.into_iter().filter_map(move |(condition, test)| Some(test(condition.as_ref()?, seen))))
            .chain(self.request.iter().map(move |condition| in_field(&seen.request.headers, condition)))
            .chain(self.response.iter().map(move |condition| in_field(&seen.response.headers, condition)))
    }
}

fn path_of(request: &Request) -> std::borrow::Cow<'_, [u8]> {
    url::normalise_path(request.path().as_bytes())
}
