//! What a purge covers: a host, and on that host a URL, a prefix, a tag or some regular expressions. The
//! ledger applies purges, and this module only describes them.

use forecourt_wire::{name, url};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::Entry;

/// About how much memory a compiled pattern takes for each byte of its text.
pub(crate) const COST_OF_PATTERN_BYTE: usize = 256;

/// One purge. This type and those inside it are stored on disk and sent to other fronts, so add enum variants
/// only at the end, and change none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Purge {
    /// A host in lower case without a port, or `*.` and a domain. `None` means every host.
    pub host: Option<String>,
    pub selection: PurgeTarget,
    /// Marks responses stale instead of removing them.
    pub soft: bool,
}

/// Which responses a purge covers. It always covers both schemes, every port and every variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PurgeTarget {
    Everything,
    /// A normalised path and query.
    Url(Vec<u8>),
    Prefix(Vec<u8>),
    Tag(Vec<u8>),
    /// The responses that match all of these patterns, like a ban in Varnish.
    Patterns(Vec<(PurgeField, PurgePattern)>),
}

/// The part of a stored response that a [`PurgePattern`] is matched against.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PurgeField {
    Host,
    /// The path and query.
    Url,
    ContentType,
    /// Any one of the tags.
    Tag,
}

/// A regular expression that runs in linear time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PurgePattern(Regex);

impl PurgeTarget {
    /// The target that covers exactly this path and query.
    pub fn url(target: &str) -> Self {
        Self::Url(normalise(target))
    }

    /// The target that covers every URL whose path and query start with this.
    pub fn prefix(target: &str) -> Self {
        let mut prefix = normalise(target);
        if target.ends_with('?') && !prefix.contains(&b'?') {
            prefix.push(b'?');
        }
        if prefix == b"/" { Self::Everything } else { Self::Prefix(prefix) }
    }
}

impl Purge {
    /// About how many bytes of memory the ledger needs for this purge.
    pub(crate) fn footprint(&self) -> usize {
        let selection = match &self.selection {
            PurgeTarget::Everything => 0,
            PurgeTarget::Url(text) | PurgeTarget::Prefix(text) | PurgeTarget::Tag(text) => text.len() + 24,
            PurgeTarget::Patterns(patterns) => patterns
                .iter()
                .map(|(_, pattern)| (32 << 10) + COST_OF_PATTERN_BYTE * pattern.0.as_str().len())
                .sum(),
        };
        200 + self.host.as_ref().map_or(0, |host| host.len() + 24) + selection
    }
}

impl PurgeField {
    /// Whether this field of the entry matches. Plug-ins write patterns for a URL as sent or normalised, and
    /// for a host with or without its port, so both forms are tried.
    pub(crate) fn matches(self, pattern: &PurgePattern, entry: &Entry, normalised: &[u8]) -> bool {
        let (regex, key) = (&pattern.0, entry.key());
        match self {
            Self::Host => {
                let authority = key.authority().as_bytes();
                regex.is_match(url::host_of(authority)) || regex.is_match(authority)
            }
            Self::Url => regex.is_match(normalised) || regex.is_match(key.target().as_bytes()),
            Self::ContentType => regex.is_match(entry.field(name::CONTENT_TYPE).unwrap_or_default()),
            Self::Tag => entry.tags().any(|tag| regex.is_match(tag)),
        }
    }

    /// Whether this field of a session matches. A session has no URL and no type, so it goes with its site's home page.
    pub(crate) fn matches_session<'a>(
        self,
        pattern: &PurgePattern,
        authority: &[u8],
        mut tags: impl Iterator<Item = &'a [u8]>,
    ) -> bool {
        let regex = &pattern.0;
        match self {
            Self::Host => regex.is_match(url::host_of(authority)) || regex.is_match(authority),
            Self::Url => regex.is_match(b"/"),
            Self::ContentType => regex.is_match(b"text/html"),
            Self::Tag => tags.any(|tag| regex.is_match(tag)),
        }
    }
}

impl PurgePattern {
    pub(crate) fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl TryFrom<String> for PurgePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        forecourt_config::compile_pattern(&text).map(Self)
    }
}

impl From<PurgePattern> for String {
    fn from(pattern: PurgePattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

impl PartialEq for PurgePattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// The canonical form of a path and query, in which purges compare them. The URL of a minified copy maps to
/// that of its original, so one purge covers both.
pub(crate) fn normalise(target: &str) -> Vec<u8> {
    let (path, query) = url::split_target(forecourt_config::strip_minify_mark(target).unwrap_or(target));
    let mut normal = url::normalise_path(path.as_bytes()).into_owned();
    if let Some(query) = query.filter(|query| !query.is_empty()) {
        normal.push(b'?');
        normal.extend_from_slice(&url::percent_decode(query.as_bytes()));
    }
    normal
}
