//! The settings `origin_redirects`, `cookie_paths` and `cookie_domains`, which turn an origin's own addresses into the
//! site's.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::value::written_as;

/// The text to put in the place of each key. `None` is written as `false`, and turns the automatic changes off too.
#[derive(Clone, Debug)]
pub struct Replacements(Option<BTreeMap<String, String>>);

written_as!(for Replacements, "false, or a table such as { \"/app/\" = \"/tool/\" }",
    boolean(is_on: bool) => Ok(Replacements(is_on.then(BTreeMap::new))),
    table(pairs: BTreeMap<String, String>) => Ok(Replacements(Some(pairs))),
);

/// The merged settings for one request.
#[derive(Debug, Default)]
pub struct AddressRules {
    pub redirects: Replacements,
    pub cookie_paths: Replacements,
    pub cookie_domains: Replacements,
    /// Whether `origin_path` puts a tree of the origin's paths under another prefix.
    pub moves_paths: bool,
}

impl Replacements {
    /// Whether the setting is anything but `false`.
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// The text with the longest key that starts it replaced, if any does.
    pub fn replace_start(&self, text: &str) -> Option<String> {
        let fitting = self.0.iter().flatten().filter(|(start, _)| text.starts_with(*start));
        let (start, instead) = fitting.max_by_key(|(start, _)| start.len())?;
        Some(format!("{instead}{}", &text[start.len()..]))
    }

    /// The replacement for a cookie's domain, in which case and a leading dot do not count.
    pub fn for_domain(&self, domain: &str) -> Option<&str> {
        let is_same =
            |own: &str| own.trim_start_matches('.').eq_ignore_ascii_case(domain.trim_start_matches('.'));
        self.0.iter().flatten().find(|(own, _)| is_same(own)).map(|(_, instead)| instead.as_str())
    }

    /// The text for the policy stamp.
    pub(crate) fn describe(&self) -> String {
        serde_json::to_string(self).expect("replacements are only text")
    }
}

impl Default for Replacements {
    fn default() -> Self {
        Self(Some(BTreeMap::new()))
    }
}

impl Serialize for Replacements {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(pairs) => pairs.serialize(output),
            None => output.serialize_bool(false),
        }
    }
}
