//! Headers that a site or a route sets or removes.

use std::collections::BTreeMap;
use std::fmt;

use forecourt_wire::{Headers, Name, name, syntax};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::profile::Setting;

/// By name, the values to set. None removes the header.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct EditTable(BTreeMap<FieldName, Values>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub(crate) struct FieldName(pub String);

#[derive(Clone, Debug, Serialize)]
struct Values(Vec<String>);

/// Ready to be applied.
#[derive(Clone, Debug, Default)]
pub struct HeaderEdits {
    replaced: Vec<String>,
    added: Headers,
}

impl EditTable {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For the stamp. `None` if it is empty.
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
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.replaced.is_empty() && self.added.as_bytes().is_empty()
    }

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

    pub fn added(&self) -> &Headers {
        &self.added
    }

    #[inline]
    pub fn apply(&self, headers: &mut Headers) {
        if !self.is_empty() {
            headers.retain(|name, _| !self.replaces(name.as_bytes()));
            self.added.iter().for_each(|(name, value)| headers.append(name, value));
        }
    }

    /// Takes the table's edits for the headers that have none yet.
    pub(crate) fn fill_from(&mut self, table: &EditTable) {
        table.0.iter().for_each(|(name, values)| self.set_unless_set(&name.0, &values.0));
    }

    /// Adds to whatever `Vary` the response has.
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

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ValuesVisitor).map(Self)
    }
}

struct ValuesVisitor;

impl<'de> de::Visitor<'de> for ValuesVisitor {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a list of texts, or false to remove the header")
    }

    /// A long policy may be written over several lines.
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let value = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        Ok(Some(value).filter(|value| !value.is_empty()).into_iter().collect())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        Ok(vec![number.to_string()])
    }

    fn visit_bool<E: de::Error>(self, is_set: bool) -> Result<Self::Value, E> {
        Ok(is_set.then(|| "true".into()).into_iter().collect())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, values: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(values))
    }
}
