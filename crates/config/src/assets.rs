//! The `assets` table of a site or a route, and the mark by which a URL asks for a minified copy.

use std::fmt;

use forecourt_wire::url::{self, Url};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::profile::Setting;
use crate::value::Pattern;

/// Only a URL whose query ends in this is minified, and only we write it, where a page has no `integrity`. So whoever
/// has a hash of an asset, in whatever page or script, gets the bytes that it was made from.
const MINIFY_MARK: &str = "fc-min";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table such as { early_hints = true }")]
pub struct AssetTable {
    cdn: Option<Cdn>,
    far_future: Option<bool>,
    versioned: Option<Pattern>,
    scripts: Option<Scripts>,
    #[serde(deserialize_with = "if_built_in")]
    minify: Option<bool>,
    early_hints: Option<bool>,
}

/// What is done for one request. docs/assets.md describes each setting.
#[derive(Debug)]
pub struct Assets {
    /// Its target is `/`.
    pub cdn: Option<Url>,
    pub far_future: bool,
    versioned: Option<Pattern>,
    pub scripts: Scripts,
    pub minify: bool,
    pub early_hints: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scripts {
    #[default]
    Keep,
    Defer,
    Move,
}

/// `None` is written as `false`.
#[derive(Clone, Debug)]
struct Cdn(Option<Url>);

impl AssetTable {
    pub fn is_empty(&self) -> bool {
        self.describe().is_empty()
    }

    pub(crate) fn cdn(&self) -> Option<&Url> {
        self.cdn.as_ref()?.0.as_ref()
    }

    /// `None` if everything is off.
    pub(crate) fn to_assets(&self) -> Option<Assets> {
        let assets = Assets {
            cdn: self.cdn().cloned(),
            far_future: self.far_future.unwrap_or(self.cdn().is_some()),
            versioned: self.versioned.clone(),
            scripts: self.scripts.unwrap_or_default(),
            minify: self.minify.unwrap_or_default(),
            early_hints: self.early_hints.unwrap_or_default(),
        };
        (assets.changes_pages() || assets.far_future || assets.early_hints).then_some(assets)
    }

    pub(crate) fn describe(&self) -> String {
        toml::to_string(self).expect("an assets table holds only text and booleans")
    }
}

macro_rules! key_by_key {
    ($($key:ident),*) => {
        impl Setting for AssetTable {
            fn fill_from(&mut self, lesser: &Self) {
                $(self.$key.fill_from(&lesser.$key);)*
            }

            fn yield_to(&mut self, greater: &Self) {
                $(self.$key.yield_to(&greater.$key);)*
            }
        }
    };
}
key_by_key!(cdn, far_future, versioned, scripts, minify, early_hints);

impl Assets {
    pub fn changes_pages(&self) -> bool {
        self.cdn.is_some() || self.scripts != Scripts::Keep || self.minify
    }

    /// Whether the setting `versioned` matches.
    pub fn is_versioned(&self, target: &str) -> bool {
        let path = || url::normalise_path(url::split_target(target).0.as_bytes());
        self.versioned.as_ref().is_some_and(|pattern| pattern.is_match(&path()))
    }
}

/// For a target that asks for a minified copy, the original's.
#[inline]
pub fn strip_minify_mark(target: &str) -> Option<&str> {
    let rest = target.strip_suffix(MINIFY_MARK)?;
    let (path, query) = url::split_target(rest);
    if query?.is_empty() { Some(path) } else { rest.strip_suffix('&') }
}

pub fn add_minify_mark(target: &str) -> String {
    format!("{target}{}{MINIFY_MARK}", if target.contains('?') { '&' } else { '?' })
}

fn if_built_in<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    match bool::deserialize(input)? {
        true if cfg!(not(feature = "minify")) => Err(de::Error::custom(
            "this program was built without the minifier\nbuild it with `--features minify`, or leave this key out",
        )),
        wanted => Ok(Some(wanted)),
    }
}

impl Serialize for Cdn {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(url) => output.collect_str(url),
            None => output.serialize_bool(false),
        }
    }
}

impl<'de> Deserialize<'de> for Cdn {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(UrlOrFalse)
    }
}

struct UrlOrFalse;

impl de::Visitor<'_> for UrlOrFalse {
    type Value = Cdn;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a URL such as \"https://cdn.example.org\", or false")
    }

    fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<Cdn, E> {
        if is_on { Err(E::invalid_value(de::Unexpected::Bool(true), &self)) } else { Ok(Cdn(None)) }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Cdn, E> {
        let url =
            Url::parse(text).map_err(|error| E::custom(format!("`{text}` is not a CDN's URL: {error}")))?;
        if url.target != "/" {
            return Err(E::custom(format!(
                "`{text}` has a path, which the URLs inside a style sheet would lose\ngive the CDN a host name of its own"
            )));
        }
        Ok(Cdn(Some(url)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_last_parameter_is_the_mark() {
        for target in ["/a.js", "/a.js?", "/a.js?v=1", "/a.js?x=?"] {
            assert_eq!(strip_minify_mark(&add_minify_mark(target)), Some(target));
        }
        for target in ["/fc-min", "/a&fc-min", "/a?xfc-min", "/a?x=?fc-min", "/a?fc-min&x"] {
            assert_eq!(strip_minify_mark(target), None, "{target}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        let error = |lines| toml::from_str::<AssetTable>(lines).err().map(|error| error.to_string());
        assert!(error("cdn = 'cdn.example.org'").unwrap().contains("starts with http"));
        assert!(error("cdn = 'https://cdn.example.org/site'").unwrap().contains("has a path"));
        assert!(error("cdn = true").unwrap().contains("or false"));
        let is_refused = error("minify = true").is_some_and(|error| error.contains("--features minify"));
        assert_eq!(is_refused, cfg!(not(feature = "minify")));
        assert_eq!(error("minify = false\ncdn = false"), None);
    }
}
