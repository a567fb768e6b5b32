//! The keys of a route, a site or a pool, as untyped TOML values.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use forecourt_config::{Size, Span};
use toml::Value;

use crate::logic::regex;

/// Keys and their values. A key within a table has a dotted name, such as `cache.ttl`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(pub BTreeMap<String, Value>);

/// A key that is never printed. It holds the `Host` that a proxy sent in the place of the visitor's, which picks the
/// next server in a chain.
pub const FORMER_HOST: &str = "former_host";

/// Whether the key says what answers. The first matching route that has such a key decides.
pub fn is_handler(key: &str) -> bool {
    matches!(key, "pool" | "root" | "alias" | "cgi" | "redirect" | "respond" | "rewrite")
}

/// Whether the key is a guard, or keeps clients out as one does.
pub fn is_guard(key: &str) -> bool {
    matches!(key, "allow" | "deny" | "auth" | "forward_auth" | "rate" | "referrers" | "internal")
}

/// Whether the key's values in all matching routes apply, and not only the first.
pub fn adds_up(key: &str) -> bool {
    is_guard(key) || matches!(key, "cache.bypass_cookies" | "cache.bypass_query" | "cache.bypass_headers")
}

/// A TOML table of these pairs.
pub fn table<const N: usize>(pairs: [(&str, Value); N]) -> Value {
    Value::Table(pairs.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

/// A duration as the file writes it, at most 20 years.
pub fn span(duration: Duration) -> Value {
    Span(duration.min(Duration::from_secs(20 * 365 * 86_400))).to_string().into()
}

/// A size as the file writes it, at most 1 TB.
pub fn size(bytes: u64) -> Value {
    Size(bytes.min(1 << 40)).to_string().into()
}

impl Settings {
    /// Settings with a single key.
    pub fn one(key: &str, value: impl Into<Value>) -> Self {
        Self::default().with(key, value)
    }

    /// The guard that refuses everybody.
    pub fn closed() -> Self {
        Self::one("allow", Vec::<String>::new())
    }

    /// A fixed response with this status and no body.
    pub fn status(status: u16) -> Self {
        Self::one("respond", table([("status", i64::from(status).into())]))
    }

    /// A fixed response. Fails for a status that Forecourt cannot send.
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

    /// Sends requests to an HTTP pool, without looking for files first.
    pub fn proxy(pool: &str) -> Self {
        Self::one("pool", pool).with("root", "")
    }

    /// Records that a proxy sent its origin's own name as `Host`. The header is set only for a public name, because
    /// only such an origin is likely to insist on it.
    pub fn note_former_host(&mut self, server: &str, is_address: bool) -> Result<(), String> {
        self.set(FORMER_HOST, server);
        if is_address && regex!(r"^[^:]+\.[a-z]+(:\d+)?$").is_match(server) {
            self.set_header("request_headers", "Host", Some(server))?;
        }
        Ok(())
    }

    /// The guard that asks for a password from this file.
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

    /// Adds a member to a list, unless the list has it.
    pub fn push(&mut self, key: &str, member: impl Into<Value>) {
        let member = member.into();
        let mut list = match self.remove(key) {
            Some(Value::Array(list)) => list,
            Some(Value::Boolean(_)) | None => Vec::new(),
            Some(one) => vec![one],
        };
        if !list.contains(&member) {
            list.push(member);
        }
        self.set(key, list);
    }

    /// Adds an entry to a table whose own keys may have dots, unless the table has one of that name.
    pub fn add_entry(&mut self, key: &str, name: &str, value: &str) {
        let mut entries = self.get(key).and_then(Value::as_table).cloned().unwrap_or_default();
        entries.entry(name).or_insert(value.into());
        self.set(key, entries);
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.remove(key)
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&str) -> bool) {
        self.0.retain(|key, _| is_kept(key));
    }

    /// Adds the keys of `other`, which replace those of the same name.
    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The key's value, if it is a string that is not empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a pool answers alone, with no folder of files before it.
    pub fn is_proxy(&self) -> bool {
        self.text("pool").is_some() && self.text("root").is_none()
    }

    /// Whether the settings refuse everybody.
    pub fn is_closed(&self) -> bool {
        self.get("allow").and_then(Value::as_array).is_some_and(Vec::is_empty)
    }

    /// Whether any key says what answers.
    pub fn has_handler(&self) -> bool {
        self.keys().any(is_handler)
    }

    /// The status in `respond`, if that is an error.
    pub fn refusal(&self) -> Option<i64> {
        self.get("respond")?.get("status")?.as_integer().filter(|status| *status >= 400)
    }

    /// The destination in `key`, which is `redirect`, `rewrite` or `origin_path`.
    pub fn destination(&self, key: &str) -> Option<&str> {
        let value = self.get(key)?;
        value.get("to").unwrap_or(value).as_str()
    }
}
