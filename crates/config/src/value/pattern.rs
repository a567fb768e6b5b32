//! Values that match hosts, paths, names and statuses without a regular expression.

use std::str::FromStr;

use forecourt_wire::{Status, url};

use super::{List, displayed_as_first_field, written_as_text};

displayed_as_first_field!(HostPattern, PathPrefix, Extension, Glob, LanguageTag, Statuses);
written_as_text!(HostPattern, "a host name such as \"example.org\"");
written_as_text!(PathPrefix, "a path such as \"/images/\"");
written_as_text!(Extension, "a file extension such as \"jpg\"");
written_as_text!(Glob, "a name such as \"utm_*\"");
written_as_text!(LanguageTag, "a language such as \"de\"");
written_as_text!(Statuses, "a status such as \"502\" or \"5xx\"");

/// A host name, a wildcard such as `*.example.org`, or `*`, in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern(String);

impl HostPattern {
    /// Whether the pattern matches a host, which must be in lower case and have no port.
    pub fn covers(&self, host: &str) -> bool {
        self.0.strip_prefix('*').map_or(self.0 == host, |domain| host.ends_with(domain))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = url::ascii_host(text.trim_end_matches('.')).unwrap_or_default();
        let lower = if lower.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{lower}]") } else { lower };
        let name = lower.strip_prefix("*.").unwrap_or(&lower).as_bytes();
        let is_name = name.first().is_some_and(|first| *first != b'.') && url::is_authority(name);
        if lower == "*" || (is_name && url::host_of(name) == name) {
            return Ok(Self(lower));
        }
        let meant = url::Url::parse_typed(text);
        let help = match meant {
            Err(_) if !text.is_ascii() => "write this international name in its xn-- form".to_owned(),
            Ok(meant) if !text.starts_with('.') => {
                format!("did you mean `{}`? It matches on every port", meant.host())
            }
            _ => "write \"example.org\", \"*.example.org\" or \"*\"".to_owned(),
        };
        Err(format!("`{text}` is not a host name\n{help}"))
    }
}

/// The start of a path, both as it is written and normalised.
#[derive(Clone, Debug)]
pub struct PathPrefix(String, Vec<u8>);

impl PathPrefix {
    /// Whether a normalised path starts with the prefix. `/private/` also covers `/private`.
    #[inline]
    pub fn covers(&self, path: &[u8]) -> bool {
        path.starts_with(&self.1) || self.1.strip_suffix(b"/") == Some(path)
    }

    /// The part after the prefix, in a path that the prefix covers.
    #[inline]
    pub fn rest<'a>(&self, path: &'a [u8]) -> &'a [u8] {
        path.get(self.1.len()..).unwrap_or_default()
    }

    /// The normalised prefix.
    pub fn as_bytes(&self) -> &[u8] {
        &self.1
    }

    /// The same prefix with a slash at its end, so that it covers `/a` and `/a/b`, but not `/about`.
    pub(crate) fn as_folder(&self) -> Self {
        format!("{}/", self.0.trim_end_matches('/')).parse().expect("a slash keeps a path valid")
    }

    /// The prefix as it is written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for PathPrefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(['*', '?']) || text.starts_with('^') {
            let help =
                "`path` is a plain prefix that covers all below it; `pattern` takes a regular expression";
            return Err(format!("`{text}` is not a plain path\n{help}"));
        }
        if !text.starts_with('/') {
            return Err(format!("a path starts with a slash\ndid you mean `/{text}`?"));
        }
        Ok(Self(text.to_owned(), url::normalise_path(text.as_bytes()).into_owned()))
    }
}

/// A file extension in lower case, without the dot.
#[derive(Clone, Debug)]
pub struct Extension(String);

impl Extension {
    /// Whether the path ends in a dot and this extension, in any case.
    #[inline]
    pub fn ends(&self, path: &[u8]) -> bool {
        let Some(dot) = path.len().checked_sub(self.0.len() + 1) else { return false };
        path[dot] == b'.' && path[dot + 1..].eq_ignore_ascii_case(self.0.as_bytes())
    }
}

impl FromStr for Extension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.trim_start_matches('*').trim_start_matches('.');
        if bare.is_empty() || bare.contains(['/', '*', ',', '|', ' ']) {
            return Err(format!(
                "`{text}` is not a file extension\nwrite each on its own, as in [\"jpg\", \"png\"]"
            ));
        }
        Ok(Self(bare.to_ascii_lowercase()))
    }
}

/// The name of a cookie or a query parameter, in which `*` stands for anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(String);

impl Glob {
    #[inline]
    pub(crate) fn is_wildcard(&self) -> bool {
        self.0 == "*"
    }

    fn matches(&self, name: &[u8]) -> bool {
        // Profiles have long lists, and each cookie of each request is looked up in them. Most differ at once.
        if self.0.as_bytes().first().is_some_and(|first| *first != b'*' && Some(first) != name.first()) {
            return false;
        }
        let mut parts = self.0.as_bytes().split(|byte| *byte == b'*');
        let Some(rest) = name.strip_prefix(parts.next().unwrap_or_default()) else { return false };
        let Some(last) = parts.next_back() else { return rest.is_empty() };
        let mut parts = parts.filter(|part| !part.is_empty());
        parts
            .try_fold(rest, |rest, part| {
                Some(&rest[rest.windows(part.len()).position(|at| at == part)? + part.len()..])
            })
            .is_some_and(|rest| rest.ends_with(last))
    }
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A regular expression here would silently match nothing, and so fail to keep a page private.
        if text.is_empty() || text.contains(['=', ';', '&', ',', ' ', '^', '\\', '(']) || text.ends_with(".+")
        {
            let help = "write each name on its own, with `*` for any text, as in [\"_ga\", \"utm_*\"]";
            return Err(format!("`{text}` is not a name\n{help}"));
        }
        Ok(Self(text.to_owned()))
    }
}

/// A list of names of cookies, headers or query parameters, in which `*` stands for any text.
#[derive(Clone, Debug, Default)]
pub struct Names(pub(crate) Vec<Glob>);

impl From<List<Glob>> for Names {
    fn from(list: List<Glob>) -> Self {
        Self(list.0)
    }
}

impl Names {
    /// A list of these patterns, which are not checked.
    pub fn of(patterns: &[&str]) -> Self {
        Self(patterns.iter().map(|pattern| Glob((*pattern).into())).collect())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any pattern matches the name.
    #[inline]
    pub fn contains(&self, name: &[u8]) -> bool {
        self.0.iter().any(|glob| glob.matches(name))
    }

    /// Like [`Names::contains`], but a bare `*` does not count.
    #[inline]
    pub fn lists_by_name(&self, name: &[u8]) -> bool {
        self.0.iter().any(|glob| !glob.is_wildcard() && glob.matches(name))
    }

    /// Whether the list has a bare `*`.
    #[inline]
    pub fn has_wildcard(&self) -> bool {
        self.0.iter().any(Glob::is_wildcard)
    }

    /// The patterns as they are written in the file.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|glob| &*glob.0)
    }
}

/// A language such as `de` or `pt-br`, or `*`, in lower case.
#[derive(Clone, Debug)]
pub struct LanguageTag(String);

impl FromStr for LanguageTag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let tag = text.to_ascii_lowercase().replace('_', "-");
        let is_part = |part: &str| {
            (1..=8).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        if tag == "*" || (tag.len() <= 35 && tag.split('-').all(is_part)) {
            return Ok(Self(tag));
        }
        Err(format!("`{text}` is not a language\nwrite each on its own, as in [\"en\", \"pt-BR\"]"))
    }
}

/// A pattern for error statuses: `502`, `5xx` or `*`. Patterns sort from the narrowest to the widest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Statuses(String);

impl Statuses {
    /// The pattern for every status.
    pub fn any() -> Self {
        Self("xxx".into())
    }

    /// Whether the pattern matches the status.
    pub fn covers(&self, status: Status) -> bool {
        self.0.bytes().zip(status.to_string().bytes()).all(|(ours, digit)| ours == b'x' || ours == digit)
    }
}

impl FromStr for Statuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        match lower.as_bytes() {
            b"*" | b"xxx" => Ok(Self::any()),
            [b'4' | b'5', b'x', b'x'] | [b'4' | b'5', b'0'..=b'9', b'0'..=b'9' | b'x'] => Ok(Self(lower)),
            _ => Err(format!("`{text}` is not an error status\nwrite 404, 502, 50x or 5xx")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        let matches = |glob: &str, name: &str| glob.parse::<Glob>().unwrap().matches(name.as_bytes());
        assert!(
            matches("utm_*", "utm_") && matches("*", "a") && matches("a*b*c", "a-b-b-c") && matches("a", "a")
        );
        assert!(!matches("a", "ab") && !matches("ab*bc", "abc") && !matches("utm_*", "xutm_a"));
    }
}
