//! What is wrong with a file, where, and what to do about it.

use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use regex::Regex;
use serde::Serialize;

/// A file that cannot be used. It displays as a report with the offending line.
#[derive(Debug, Serialize)]
pub struct ConfigError {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
    pub help: Option<String>,
    #[serde(skip)]
    report: String,
}

impl ConfigError {
    pub(crate) fn unreadable(file: String, message: String, help: Option<&str>) -> Box<Self> {
        let report =
            format!("error: {message}{}", help.map(|help| format!("\nhelp: {help}")).unwrap_or_default());
        Box::new(Self { file, line: None, message, help: help.map(str::to_owned), report })
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.report)
    }
}

impl std::error::Error for ConfigError {}

pub(crate) struct Problem {
    place: Range<usize>,
    message: String,
    help: Option<String>,
}

/// Keys that belong above the first table. TOML puts one that is written lower into the table before it.
const TOP_KEYS: [&str; 14] = [
    "listen",
    "user",
    "listen_tls",
    "http3",
    "state_dir",
    "threads",
    "memory",
    "disk",
    "access_log",
    "access_log_format",
    "min_upload_rate",
    "trusted_proxies",
    "proxy_protocol",
    "purge_from",
];

/// Other servers' words for our keys.
const SYNONYMS: [(&str, &str); 15] = [
    ("cwd", "dir"),
    ("directory", "dir"),
    ("environment", "env"),
    ("maxconn", "max_active"),
    ("numprocs", "workers"),
    ("backend", "pool"),
    ("backends", "servers"),
    ("bind", "listen"),
    ("domain", "hosts"),
    ("domains", "hosts"),
    ("port", "listen"),
    ("prefix", "path"),
    ("regex", "pattern"),
    ("server_name", "hosts"),
    ("upstream", "pool"),
];

impl Problem {
    pub fn at(place: Range<usize>, message: impl Into<String>) -> Self {
        Self { place, message: message.into(), help: None }
    }

    /// The byte position at which the problem starts.
    pub fn start(&self) -> usize {
        self.place.start
    }

    /// The same problem, with its position counted from `offset`.
    pub fn relative_to(self, offset: usize) -> Self {
        Self { place: self.place.start.saturating_sub(offset)..self.place.end.saturating_sub(offset), ..self }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Puts the words of `toml` and `serde` into ours. Our own values put their help on a second line.
    pub fn from_toml(error: &toml::de::Error, text: &str) -> Self {
        let place = error.span().unwrap_or(0..0);
        let message = error.message().trim_end();
        if let Some(problem) = Self::unknown_name(place.clone(), message) {
            return problem;
        }
        if let Some((message, help)) = message.split_once('\n') {
            return Self::at(place, message).help(help);
        }
        let line_start = text[..text.floor_char_boundary(place.start)].rfind('\n').map_or(0, |at| at + 1);
        let line = text[line_start..].lines().next().unwrap_or_default().trim();
        let message = message
            .replace("invalid type: ", "found ")
            .replace("found map", "found a table")
            .replace("found sequence", "found a list")
            .replace("a sequence", "a list")
            .replace("expected a map", "expected a table")
            .replace("expected usize", "expected a whole number")
            .replace("expected u32", "expected a whole number")
            .replace("expected u64", "expected a whole number");
        Self { help: syntax_help(line, &message), ..Self::at(place, message) }
    }

    fn unknown_name(place: Range<usize>, message: &str) -> Option<Self> {
        let kind = if message.starts_with("unknown field") { "key" } else { "choice" };
        let mut quoted = message.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
        let wrong = quoted.next()?;
        let known: Vec<_> = quoted.collect();
        let synonym = SYNONYMS.iter().find(|(theirs, ours)| *theirs == wrong && known.contains(ours));
        let help = if TOP_KEYS.contains(&wrong) {
            format!("`{wrong}` belongs at the top of the file, before the first [table]")
        } else if known.contains(&"cache") && is_cache_key(wrong) {
            format!("did you mean `cache.{wrong}`?")
        } else if let Some(meant) =
            synonym.map(|(_, ours)| *ours).or_else(|| closest(wrong, known.iter().copied()))
        {
            format!("did you mean `{meant}`?")
        } else {
            format!("the {kind}s here are `{}`", known.join("`, `"))
        };
        Some(Self::at(place, format!("unknown {kind} `{wrong}`")).help(help))
    }

    pub fn into_error(self, file: &str, text: &str) -> Box<ConfigError> {
        let text = &without_passwords(text);
        let place = text.floor_char_boundary(self.place.start)..text.ceil_char_boundary(self.place.end);
        let line = text[..place.start].matches('\n').count() + 1;
        let snippet = Snippet::source(text).path(file).annotation(AnnotationKind::Primary.span(place));
        let (message, help) = (without_passwords(&self.message), self.help.as_deref().map(without_passwords));
        let report = Level::ERROR
            .primary_title(&message)
            .element(snippet)
            .elements(help.as_ref().map(|help| Level::HELP.message(help)));
        let report = Renderer::plain().render(&[report]);
        Box::new(ConfigError { file: file.to_owned(), line: Some(line), message, help, report })
    }
}

/// Reports end up in logs. Each byte of a password or a secret becomes a star, so that every place stays where it is.
fn without_passwords(text: &str) -> String {
    static PASSWORDS: LazyLock<Regex> = LazyLock::new(|| {
        let in_url = r#"(?:\burl\s*=\s*["']?(?:[^:/\n]*:?//)?|(?i:redis|valkey)s?://)(\S.*)@"#;
        Regex::new(&format!(r"{in_url}|\b(?:password|secret)\s*=\s*(.+)")).expect("the pattern is valid")
    });
    let mut hidden = text.to_owned();
    for password in PASSWORDS.captures_iter(text).filter_map(|found| found.get(1).or(found.get(2))) {
        hidden.replace_range(password.range(), &"*".repeat(password.len()));
    }
    hidden
}

fn is_cache_key(key: &str) -> bool {
    let outcome = crate::CachePolicy::from_toml(&format!("{key:?} = 0"));
    !outcome.is_err_and(|error| error.message().starts_with("unknown field"))
}

fn syntax_help(line: &str, message: &str) -> Option<String> {
    let is_text = |value: &str| !value.is_empty() && !value.contains(['"', '\'', '[', '{']);
    let value = line.split_once('=').map(|(_, value)| value.split('#').next().unwrap_or_default().trim());
    Some(if line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}', '\u{201e}']) {
        "this line has curly quotes: use straight ones (\")".into()
    } else if line.contains('\u{a0}') {
        "this line has a no-break space: replace it with a plain one".into()
    } else if matches!(line, "[site]" | "[site.route]" | "[site.write]") {
        format!("did you mean `[{line}]`?")
    } else if line == "[[pool]]" || line.starts_with("[[pool.") {
        "a pool starts with `[pool.NAME]`".into()
    } else if message.contains("escape") {
        "put text with backslashes in single quotes, as in '\\.php$'".into()
    } else if message.contains("expected a boolean")
        || value.is_some_and(|value| matches!(value, "True" | "False"))
    {
        "write true or false, without quotes".into()
    } else {
        let value =
            value.filter(|value| is_text(value) && format!("a = {value}").parse::<toml::Table>().is_err())?;
        format!("text needs quotes: did you mean `\"{value}\"`?")
    })
}

/// The candidate that `wrong` is most likely a slip for.
pub(crate) fn closest<'a>(wrong: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase().replace('-', "_");
    candidates
        .map(|candidate| (strsim::osa_distance(&wrong, &candidate.to_lowercase()), candidate))
        .filter(|(distance, candidate)| {
            *distance <= (wrong.len().max(candidate.len()) + 1).div_ceil(3).min(3)
        })
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}
