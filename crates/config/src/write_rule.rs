//! Telling from a request and its answer that an application has changed something, and what that puts out of date.

use std::collections::BTreeMap;

use forecourt_wire::{Headers, Name, Request, ResponseHead, url};
use serde::{Deserialize, Serialize};

use crate::value::{List, Pattern};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table that starts with [[site.write]]")]
pub struct WriteRule {
    /// All of these must show.
    when: Signs,
    /// So must one of these, if there are any.
    #[serde(skip_serializing_if = "Signs::is_empty")]
    any: Signs,
    #[serde(skip_serializing_if = "Signs::is_empty")]
    unless: Signs,
    /// Paths, each with all that lies under it. `$1` is a group of `when.path`.
    #[serde(skip_serializing_if = "List::is_empty")]
    purge: List<String>,
    #[serde(skip_serializing_if = "List::is_empty")]
    soft_purge: List<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table such as { method = 'POST', status = '^3' }")]
struct Signs {
    method: Option<Pattern>,
    path: Option<Pattern>,
    query: Option<Pattern>,
    body: Option<Pattern>,
    status: Option<Pattern>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    request: BTreeMap<String, Pattern>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    response: BTreeMap<String, Pattern>,
}

/// A request that has been answered.
pub struct ObservedExchange<'a> {
    pub request: &'a Request,
    /// Its start, if [`WriteRule::needs_body_of`] said so.
    pub body: &'a [u8],
    pub response: &'a ResponseHead,
}

/// A normalised path without a slash at its end, and all that lies under it. Empty for the whole site.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OutdatedPath {
    pub path: Vec<u8>,
    pub is_soft: bool,
}

impl WriteRule {
    pub fn needs_body_of(&self, request: &Request) -> bool {
        [&self.when, &self.any, &self.unless].iter().any(|signs| signs.body.is_some())
            && self.when.path.as_ref().is_none_or(|pattern| pattern.is_match(&path_of(request)))
    }

    /// Nothing, unless it was this kind of write.
    pub fn outdated_by(&self, seen: &ObservedExchange) -> Vec<OutdatedPath> {
        let is_write = self.when.each(seen).all(|shows| shows)
            && (self.any.is_empty() || self.any.each(seen).any(|shows| shows))
            && !self.unless.each(seen).any(|shows| shows);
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

    /// Fails with a message.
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

impl Signs {
    fn is_empty(&self) -> bool {
        [&self.method, &self.path, &self.query, &self.body, &self.status].iter().all(|sign| sign.is_none())
            && self.request.is_empty()
            && self.response.is_empty()
    }

    /// For each sign, whether it shows. They are tried only as they are asked for.
    fn each(&self, seen: &ObservedExchange) -> impl Iterator<Item = bool> {
        type Test = fn(&Pattern, &ObservedExchange) -> bool;
        let tests: [(_, Test); _] = [
            (&self.method, |sign, seen| sign.is_match(seen.request.method.as_str().as_bytes())),
            (&self.status, |sign, seen| sign.is_match(seen.response.status.to_string().as_bytes())),
            (&self.path, |sign, seen| sign.is_match(&path_of(seen.request))),
            (&self.query, |sign, seen| {
                let query = url::split_target(&seen.request.target).1.unwrap_or_default();
                sign.is_match(&url::percent_decode(query.as_bytes()))
            }),
            (&self.body, |sign, seen| sign.is_match(seen.body)),
        ];
        let in_field = |headers: &Headers, (name, sign): (&String, &Pattern)| {
            headers.all(Name::new(name)).any(|value| sign.is_match(value))
        };
        (tests.into_iter().filter_map(move |(sign, test)| Some(test(sign.as_ref()?, seen))))
            .chain(self.request.iter().map(move |sign| in_field(&seen.request.headers, sign)))
            .chain(self.response.iter().map(move |sign| in_field(&seen.response.headers, sign)))
    }
}

fn path_of(request: &Request) -> std::borrow::Cow<'_, [u8]> {
    url::normalise_path(request.path().as_bytes())
}
