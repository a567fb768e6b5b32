//! The keys of a route, a site or a pool. One in a table is named like `cache.ttl`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use forecourt_config::{Size, Span};
use toml::Value;

use crate::logic::regex;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(pub BTreeMap<String, Value>);

/// No key of ours: the `Host` that a proxy sent in the place of the visitor's. It picks the next server in a chain.
pub const FORMER_HOST: &str = "former_host";

/// The first route that has one of these decides what answers.
pub fn is_handler(key: &str) -> bool {
    matches!(key, "pool" | "root" | "alias" | "cgi" | "redirect" | "respond" | "rewrite")
}

pub fn is_guard(key: &str) -> bool {
    matches!(key, "allow" | "deny" | "auth" | "rate" | "referrers")
}

pub fn adds_up(key: &str) -> bool {
    is_guard(key) || matches!(key, "cache.bypass_cookies" | "cache.bypass_query" | "cache.bypass_headers")
}

pub fn table<const N: usize>(pairs: [(&str, Value); N]) -> Value {
    Value::Table(pairs.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

pub fn span(duration: Duration) -> Value {
    Span(duration.min(Duration::from_secs(20 * 365 * 86_400))).to_string().into()
}

pub fn size(bytes: u64) -> Value {
    Size(bytes.min(1 << 40)).to_string().into()
}

impl Settings {
    pub fn one(key: &str, value: impl Into<Value>) -> Self {
        Self::default().with(key, value)
    }

    pub fn closed() -> Self {
        Self::one("allow", Vec::<String>::new())
    }

    pub fn status(status: u16) -> Self {
        Self::one("respond", table([("status", i64::from(status).into())]))
    }

    pub fn respond(status: u16, body: &str) -> Result<Self, String> {
        Ok(match (status, body) {
            (..200 | 600.., _) => {
                return Err(format!("{status} is not a status that Forecourt can answer with"));
            }
            (_, "") | (204 | 304, _) => Self::status(status),
            (200, _) => Self::one("respond", body),
            _ => Self::one("respond", table([("status", i64::from(status).into()), ("body", body.into())])),
        })
    }

    /// For an HTTP pool, with no files before it.
    pub fn proxy(pool: &str) -> Self {
        Self::one("pool", pool).with("root", "")
    }

    /// For a proxy that sent its origin's own name as `Host`. Only a public one is likely to insist on that.
    pub fn note_former_host(&mut self, server: &str, is_address: bool) -> Result<(), String> {
        self.set(FORMER_HOST, server);
        if is_address && regex!(r"^[^:]+\.[a-z]+(:\d+)?$").is_match(server) {
            self.set_header("request_headers", "Host", Some(server))?;
        }
        Ok(())
    }

    pub fn auth(file: &Path, realm: &str) -> Self {
        Self::one("auth", table([("htpasswd", file.display().to_string().into()), ("realm", realm.into())]))
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.set(key, value);
        self
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    /// Adds to a list.
    pub fn push(&mut self, key: &str, member: impl Into<Value>) {
        let (member, mut list) = (
            member.into(),
            match self.remove(key) {
                Some(Value::Array(list)) => list,
                Some(Value::Boolean(_)) | None => Vec::new(),
                Some(one) => vec![one],
            },
        );
        if !list.contains(&member) {
            list.push(member);
        }
        self.set(key, list);
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.remove(key)
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&str) -> bool) {
        self.0.retain(|key, _| is_kept(key));
    }

    /// The other's keys win.
    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Unless it is empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_closed(&self) -> bool {
        self.get("allow").and_then(Value::as_array).is_some_and(Vec::is_empty)
    }

    pub fn has_handler(&self) -> bool {
        self.keys().any(is_handler)
    }

    /// The status of its `respond`, if that is an error.
    pub fn refusal(&self) -> Option<i64> {
        self.get("respond")?.get("status")?.as_integer().filter(|status| *status >= 400)
    }

    /// Of a redirect or a rewrite.
    pub fn destination(&self, key: &str) -> Option<&str> {
        let value = self.get(key)?;
        value.get("to").unwrap_or(value).as_str()
    }
}
