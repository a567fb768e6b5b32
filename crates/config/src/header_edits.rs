//! The keys `request_headers` and `response_headers`, which set or remove headers.

use std::collections::BTreeMap;

use forecourt_wire::{Headers, Name, name, syntax};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::table::Setting;
use crate::value::{displayed_as_first_field, written_as};

/// The values to set, by the header's name. `false` removes the header.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct EditTable(BTreeMap<FieldName, HeaderValues>);

/// The name of a header that the configuration may set, which rules out those that belong to the connection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct FieldName(pub String);

/// Text that the configuration puts into a header's value.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct FieldText(pub String);

/// The values of one header. With none, the header is removed.
#[derive(Clone, Debug, Serialize)]
struct HeaderValues(Vec<String>);

/// The merged header edits for one request or response.
#[derive(Clone, Debug, Default)]
pub struct HeaderEdits {
    replaced: Vec<String>,
    added: Headers,
}

impl EditTable {
    /// Whether the table names no header.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The table as TOML for the policy stamp, or `None` if it is empty.
    pub(crate) fn describe(&self) -> Option<String> {
        (!self.is_empty()).then(|| toml::to_string(self).expect("edits are only text"))
    }
}

impl Setting for EditTable {
    fn fill_from(&mut self, lesser: &Self) {
        let mut lesser = lesser.clone();
        lesser.yield_to(self);
        self.0.append(&mut lesser.0);
    }

    fn yield_to(&mut self, greater: &Self) {
        self.0.retain(|name, _| greater.0.keys().all(|other| !other.0.eq_ignore_ascii_case(&name.0)));
    }
}

impl HeaderEdits {
    /// Whether applying the edits would change nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.replaced.is_empty() && self.added.as_bytes().is_empty()
    }

    /// Whether the edits set or remove the header of this name.
    #[inline]
    pub fn replaces(&self, name: &[u8]) -> bool {
        self.replaced.iter().any(|replaced| replaced.as_bytes().eq_ignore_ascii_case(name))
    }

    /// The headers that are set or removed.
    pub(crate) fn replaced(&self) -> impl Iterator<Item = &str> {
        self.replaced.iter().map(String::as_str)
    }

    /// The headers that are removed, with nothing in their place.
    pub(crate) fn removed(&self) -> impl Iterator<Item = &str> {
        self.replaced().filter(|name| !self.added.has(Name::new(name)))
    }

    /// The headers that are set, with their values.
    pub fn added(&self) -> &Headers {
        &self.added
    }

    /// Removes the replaced headers, and appends the new values.
    #[inline]
    pub fn apply(&self, headers: &mut Headers) {
        if !self.is_empty() {
            headers.retain(|name, _| !self.replaces(name.as_bytes()));
            self.added.iter().for_each(|(name, value)| headers.append(name, value));
        }
    }

    /// Adds the table's edits for those headers that have no edit yet.
    pub(crate) fn fill_from(&mut self, table: &EditTable) {
        table.0.iter().for_each(|(name, values)| self.set_unless_set(&name.0, &values.0));
    }

    /// Adds these names to the response's `Vary`, without replacing the origin's.
    pub(crate) fn vary_by<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        let mut names: Vec<_> = names.map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        if !names.is_empty() {
            self.added.append(name::VARY, names.join(", "));
        }
    }

    pub(crate) fn set_unless_set(&mut self, name: &str, values: &[String]) {
        if !self.replaces(name.as_bytes()) {
            self.replaced.push(name.into());
            values.iter().for_each(|value| self.added.append(Name::new(name), value));
        }
    }
}

impl TryFrom<String> for FieldName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let ours = [
            name::CONNECTION,
            name::CONTENT_LENGTH,
            name::KEEP_ALIVE,
            name::TE,
            name::TRANSFER_ENCODING,
            name::UPGRADE,
        ];
        if !syntax::is_token(text.as_bytes()) {
            Err(format!(
                "`{text}` is not a header's name\nwrite it without a colon or spaces, as in {{ X-Frame-Options = \"DENY\" }}"
            ))
        } else if ours.contains(&Name::new(&text)) {
            Err(format!("`{text}` cannot be set\nit belongs to the connection, and Forecourt writes it"))
        } else {
            Ok(Self(text))
        }
    }
}

impl TryFrom<String> for FieldText {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > 200 || !text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
            return Err("this cannot go into a header\nwrite one line of at most 200 ASCII characters".into());
        }
        Ok(Self(text.trim().into()))
    }
}

displayed_as_first_field!(FieldName);

written_as!(for HeaderValues, "text, a list of texts, or false to remove the header",
    // A long value, such as a security policy, may be written over several lines.
    string(text: String) => {
        let value = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        Ok(HeaderValues(if value.is_empty() { Vec::new() } else { vec![value] }))
    },
    integer(number: i64) => Ok(HeaderValues(vec![number.to_string()])),
    boolean(is_set: bool) => Ok(HeaderValues(Vec::from_iter(is_set.then(|| "true".into())))),
    array(values: Vec<String>) => Ok(HeaderValues(values)),
);
