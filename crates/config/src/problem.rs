//! Errors in a configuration file: what is wrong, on which line, and how to fix it.

use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use regex::Regex;
use serde::Serialize;

use crate::cache::CacheTable;
use crate::file::File;
use crate::schema::keys_of;

/// The reason why a file cannot be used. It is displayed as a report with the offending line, and without secrets.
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
    /// An error that has no line to show.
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

/// An error at a byte range of the file, before it is rendered as a [`ConfigError`].
pub(crate) struct Problem {
    span: Range<usize>,
    message: String,
    help: Option<String>,
}

/// The words of other servers and supervisors, each with the key that means the same here.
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
    /// A problem with the text in this byte range.
    pub fn at(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    /// The byte position at which the problem starts.
    pub fn start(&self) -> usize {
        self.span.start
    }

    /// What is wrong, without the advice.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The same problem, with its position counted from `offset`.
    pub fn relative_to(self, offset: usize) -> Self {
        Self { span: self.span.start.saturating_sub(offset)..self.span.end.saturating_sub(offset), ..self }
    }

    /// Adds advice on how to fix the problem.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Rewords an error of `toml` or `serde` for operators. The types in `value` put their advice on a second line.
    /// The text was parsed as if it began at `offset`.
    pub fn from_toml(error: &toml::de::Error, text: &str, offset: usize) -> Self {
        let span = Self::at(error.span().unwrap_or(0..0), "").relative_to(offset).span;
        let message = error.message().trim_end();
        if let Some(problem) = Self::unknown_name(span.clone(), message) {
            return problem;
        }
        if let Some((message, help)) = message.split_once('\n') {
            return Self::at(span, message).help(help);
        }
        let line_start = text[..text.floor_char_boundary(span.start)].rfind('\n').map_or(0, |at| at + 1);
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
        Self { help: syntax_help(line, &message), ..Self::at(span, message) }
    }

    /// Turns serde's error for an unknown key or choice into a suggestion. `None` for any other error.
    fn unknown_name(span: Range<usize>, message: &str) -> Option<Self> {
        let kind = if message.starts_with("unknown field") { "key" } else { "choice" };
        let mut quoted = message.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
        let wrong = quoted.next()?;
        let known: Vec<_> = quoted.collect();
        let synonym = SYNONYMS.iter().find(|(theirs, ours)| *theirs == wrong && known.contains(ours));
        // TOML puts a key that is written below a table's heading into that table.
        let top_keys = keys_of::<File>(|key| key["type"] != "object" && key["items"]["type"] != "object");
        let help = if top_keys.iter().any(|key| key == wrong) {
            format!("`{wrong}` belongs at the top of the file, before the first [table]")
        } else if known.contains(&"cache") && keys_of::<CacheTable>(|_| true).iter().any(|key| key == wrong) {
            format!("did you mean `cache.{wrong}`?")
        } else if let Some(meant) =
            synonym.map(|(_, ours)| *ours).or_else(|| closest(wrong, known.iter().copied()))
        {
            format!("did you mean `{meant}`?")
        } else {
            format!("the {kind}s here are `{}`", known.join("`, `"))
        };
        Some(Self::at(span, format!("unknown {kind} `{wrong}`")).help(help))
    }

    /// Renders the report. `file` is the file's name, and `text` is its content.
    pub fn into_error(self, file: &str, text: &str) -> Box<ConfigError> {
        let text = &without_passwords(text);
        let span = text.floor_char_boundary(self.span.start)..text.ceil_char_boundary(self.span.end);
        let line = text[..span.start].matches('\n').count() + 1;
        let snippet = Snippet::source(text).path(file).annotation(AnnotationKind::Primary.span(span));
        let (message, help) = (without_passwords(&self.message), self.help.as_deref().map(without_passwords));
        let report = Level::ERROR
            .primary_title(&message)
            .element(snippet)
            .elements(help.as_ref().map(|help| Level::HELP.message(help)));
        let report = Renderer::plain().render(&[report]);
        Box::new(ConfigError { file: file.to_owned(), line: Some(line), message, help, report })
    }
}

/// Hides passwords and secrets, because reports end up in logs. Each byte becomes a star, so that byte ranges stay
/// valid.
fn without_passwords(text: &str) -> String {
    static PASSWORDS: LazyLock<Regex> = LazyLock::new(|| {
        let in_url = r#"(?:\burl\s*=\s*["']?(?:[^:/\n]*:?//)?|(?i:redis|valkey)s?://)(\S.*)@"#;
        Regex::new(&format!(r"{in_url}|\b(?:password|secret|webhook)\s*=\s*(.+)"))
            .expect("the pattern is valid")
    });
    let mut hidden = text.to_owned();
    for password in PASSWORDS.captures_iter(text).filter_map(|found| found.get(1).or(found.get(2))) {
        hidden.replace_range(password.range(), &"*".repeat(password.len()));
    }
    hidden
}

/// Advice for the common slips in writing TOML, guessed from the offending line.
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

/// The candidate that `wrong` is most likely a typo of, if any is close enough.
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
