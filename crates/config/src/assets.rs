//! The `assets` table of a site or a route, and the query parameter by which a URL asks for a minified copy.

use forecourt_wire::url::{self, Url};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::table::table;
use crate::value::{Pattern, written_as};

/// The last query parameter of a minified copy's URL. Forecourt adds it only to links without `integrity`, and minifies
/// no other URL. So a page or script that has a hash of an asset always gets the bytes that the hash was made from.
const MINIFY_MARK: &str = "fc-min";

table! {
    inherited
    /// How pages load their assets: a CDN, long lifetimes, moved scripts, minifying and Early Hints.
    #[derive(Clone, Debug)]
    #[serde(expecting = "a table such as { early_hints = true }")]
    pub struct AssetTable {
        /// The scheme and host of a CDN from which pages load their assets, or `false` (the default).
        cdn: Option<Cdn>,
        /// Whether browsers may keep a versioned asset for a year. By default this is on with `cdn`.
        far_future: Option<bool>,
        /// A regular expression for further paths that count as versioned.
        versioned: Option<Pattern>,
        /// What to do with a page's scripts. The default is `"keep"`.
        scripts: Option<Scripts>,
        /// Whether to minify CSS and JavaScript. The default is `false`.
        #[serde(deserialize_with = "if_built_in")]
        minify: Option<bool>,
        /// Whether to send 103 Early Hints. The default is `false`.
        early_hints: Option<bool>,
    }
}

/// The merged `assets` settings for one request. docs/assets.md describes each of them.
#[derive(Debug)]
pub struct Assets {
    /// The CDN's URL, whose path is always `/`.
    pub cdn: Option<Url>,
    pub far_future: bool,
    versioned: Option<Pattern>,
    pub scripts: Scripts,
    pub minify: bool,
    pub early_hints: bool,
}

/// Whether a page's scripts stay as they are, are deferred, or are moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scripts {
    #[default]
    Keep,
    Defer,
    Move,
}

/// The value of `cdn`: a URL, or `None` for `false`.
#[derive(Clone, Debug)]
struct Cdn(Option<Url>);

impl AssetTable {
    /// Whether the table sets no key.
    pub fn is_empty(&self) -> bool {
        self.describe().is_empty()
    }

    pub(crate) fn cdn(&self) -> Option<&Url> {
        self.cdn.as_ref()?.0.as_ref()
    }

    /// The settings that this merged table gives, or `None` if all of them are off.
    pub(crate) fn to_assets(&self) -> Option<Assets> {
        let Self { cdn: _, far_future, versioned, scripts, minify, early_hints } = self;
        let assets = Assets {
            cdn: self.cdn().cloned(),
            far_future: far_future.unwrap_or(self.cdn().is_some()),
            versioned: versioned.clone(),
            scripts: scripts.unwrap_or_default(),
            minify: minify.unwrap_or_default(),
            early_hints: early_hints.unwrap_or_default(),
        };
        (assets.changes_pages() || assets.far_future || assets.early_hints).then_some(assets)
    }

    /// The table as TOML, for the policy stamp.
    pub(crate) fn describe(&self) -> String {
        toml::to_string(self).expect("an assets table holds only text and booleans")
    }
}

impl Assets {
    /// Whether any setting requires HTML to be rewritten.
    pub fn changes_pages(&self) -> bool {
        self.cdn.is_some() || self.scripts != Scripts::Keep || self.minify
    }

    /// Whether the pattern in `versioned` matches the target's path.
    pub fn is_versioned(&self, target: &str) -> bool {
        let path = || url::normalise_path(url::split_target(target).0.as_bytes());
        self.versioned.as_ref().is_some_and(|pattern| pattern.is_match(&path()))
    }
}

/// The original's target, if `target` asks for a minified copy.
#[inline]
pub fn strip_minify_mark(target: &str) -> Option<&str> {
    let rest = target.strip_suffix(MINIFY_MARK)?;
    let (path, query) = url::split_target(rest);
    if query?.is_empty() { Some(path) } else { rest.strip_suffix('&') }
}

/// The target that asks for a minified copy of `target`.
pub fn add_minify_mark(target: &str) -> String {
    format!("{target}{}{MINIFY_MARK}", if target.contains('?') { '&' } else { '?' })
}

/// Reads `minify`, and refuses `true` in a program that has no minifier.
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

const CDN_FORMS: &str = "a URL such as \"https://cdn.example.org\", or false";

written_as!(for Cdn, CDN_FORMS,
    boolean(is_on: bool) => match is_on {
        true => Err(de::Error::invalid_value(de::Unexpected::Bool(true), &CDN_FORMS)),
        false => Ok(Cdn(None)),
    },
    string(text: String) => match Url::parse(&text) {
        Ok(url) if url.target == "/" => Ok(Cdn(Some(url))),
        Ok(_) => Err(de::Error::custom(format!(
            "`{text}` has a path, which the URLs inside a style sheet would lose\ngive the CDN a host name of its own"
        ))),
        Err(error) => Err(de::Error::custom(format!("`{text}` is not a CDN's URL: {error}"))),
    },
);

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
