//! Tracks the variables that `set` defines, and translates destinations that use variables.

use std::collections::BTreeMap;

use super::Translator;
use super::scope::Scope;
use crate::logic::pcre::Match;
use crate::logic::{Condition, Pattern, Subject, regex};
use crate::model::{NewUrl, UrlPart};
use crate::source::Directive;

/// The values that a variable may have. It has the first whose condition holds.
pub type Assignments = Vec<(Match, String)>;

/// The variables that are known at some point in a block.
#[derive(Clone, Default)]
pub struct NginxVars {
    set: BTreeMap<String, Assignments>,
    /// The variables as they were at the start of the block.
    inherited: BTreeMap<String, Assignments>,
    /// The patterns that have matched on the way here, in order.
    pub groups: Vec<(Subject, Pattern)>,
}

/// The pattern for a variable in a text.
pub fn variable() -> &'static regex::Regex {
    regex!(r"\$(?:\{(\w+)\}|(\d)|(\w+))")
}

/// The variable's name in a match of [`variable`].
pub fn name_in<'t>(found: &regex::Captures<'t>) -> &'t str {
    found.iter().skip(1).flatten().next().map_or("", |name| name.as_str())
}

/// The variable's name in lower case, if the text is one variable and nothing else.
pub fn sole_name(text: &str) -> Option<String> {
    variable()
        .captures(text)
        .filter(|found| found[0].len() == text.len())
        .map(|found| name_in(&found).to_lowercase())
}

impl NginxVars {
    /// Begins a nested block.
    pub fn enter(&mut self) {
        self.inherited = self.set.clone();
    }

    /// Undoes a block's own `set`s, so that its rules can meet them in their order.
    pub fn rewind(&mut self, block: &[Directive]) {
        let sets = block.iter().filter(|directive| directive.name == "set");
        for name in sets.filter_map(|directive| sole_name(directive.arg(0))) {
            self.set.remove(&name);
            self.set.extend(self.inherited.get(&name).map(|values| (name, values.clone())));
        }
    }

    /// Applies a `set` under a condition. People write "and" as a value that builds on the variable's old value, so
    /// that is followed too.
    pub fn set(&mut self, directive: &Directive, when: &Condition, reader: &Translator) {
        let Some(name) = sole_name(directive.arg(0)) else { return reader.report.unknown(&directive.source) };
        let earlier = self.set.remove(&name).unwrap_or_default();
        let fill = |old: &str| {
            let own = |found: &regex::Captures| {
                if name_in(found).eq_ignore_ascii_case(&name) { old.into() } else { found[0].to_owned() }
            };
            variable().replace_all(directive.arg(1), own).into_owned()
        };
        let mut values = Assignments::new();
        if fill("") != directive.arg(1) {
            values.extend(
                earlier.iter().take(64).map(|(old, value)| (old.condition.and(when).into(), fill(value))),
            );
        }
        values.push((when.clone().into(), fill("")));
        values.extend(earlier.into_iter().filter(|_| !when.is_always()));
        self.set.insert(name, values);
    }

    pub fn get(&self, name: &str) -> Option<&Assignments> {
        self.set.get(name)
    }

    /// These variables, and those of `other` that they lack.
    pub fn or(&self, other: &Self) -> Self {
        Self { set: other.set.clone().into_iter().chain(self.set.clone()).collect(), ..Self::default() }
    }

    /// Gives a variable this value for every request.
    pub fn bind(&mut self, name: &str, value: &str) {
        self.set.insert(name.into(), vec![(Condition::always().into(), value.into())]);
    }

    /// The text with its variables filled in, if each always has the same value.
    pub fn constant(&self, text: &str) -> Option<String> {
        Some(self.resolved(text)).filter(|filled| !variable().is_match(filled))
    }

    /// The text with those variables filled in that `set` has defined for every request.
    pub fn resolved(&self, text: &str) -> String {
        let latest = |name: &str| self.set.get(&name.to_lowercase())?.first();
        let fill = |found: &regex::Captures| match latest(name_in(found)) {
            Some((when, value)) if when.condition.is_always() => value.clone(),
            _ => found[0].to_owned(),
        };
        (0..3).fold(text.to_owned(), |text, _| {
            if text.len() < 4096 { variable().replace_all(&text, fill).into_owned() } else { text }
        })
    }
}

impl Translator<'_> {
    /// Translates a path for a `file` or `folder` condition.
    pub fn path_template(&self, text: &str, scope: &Scope) -> Result<String, String> {
        let route = self.new_url(text, true, scope)?.rewrite()?;
        route
            .file_template()
            .map(str::to_owned)
            .ok_or_else(|| format!("Forecourt cannot ask for the file `{text}`"))
    }

    /// Translates a destination.
    pub fn new_url(&self, text: &str, keeps_query: bool, scope: &Scope) -> Result<NewUrl, String> {
        NewUrl::new(&self.pieces(text, scope, 0)?, keeps_query)
    }

    fn pieces(&self, text: &str, scope: &Scope, depth: usize) -> Result<Vec<UrlPart>, String> {
        let (mut pieces, mut end) = (Vec::new(), 0);
        for found in variable().captures_iter(text) {
            let (whole, name) = (found.get_match(), name_in(&found));
            pieces.push(UrlPart::Text(text[end..whole.start()].into()));
            end = whole.end();
            let is_number = name.starts_with(|letter: char| letter.is_ascii_digit());
            let groups = &scope.variables.groups;
            let group =
                groups.iter().rfind(|(_, pattern)| pattern.has_group(if is_number { "1" } else { name }));
            let own = scope.variables.set.get(&name.to_lowercase()).and_then(|values| values.first());
            pieces.extend(match (name, group, own) {
                // A pattern for the whole target takes the query along with the end of the path.
                (_, Some((Subject::Target, pattern)), _) if !pattern.as_str().contains(r"\?") => {
                    let takes_rest = regex!(r"\.[*+]\)\$?$").is_match(pattern.as_str())
                        && !pattern.has_group(&(name.parse().unwrap_or(9) + 1).to_string());
                    let group = UrlPart::Group(Subject::Path, pattern.clone(), name.into());
                    if takes_rest { vec![group, UrlPart::Query] } else { vec![group] }
                }
                (_, Some((subject, pattern)), _) => {
                    vec![UrlPart::Group(subject.clone(), pattern.clone(), name.into())]
                }
                (_, _, Some((when, value))) if when.condition.is_always() && depth < 3 => {
                    self.pieces(value, scope, depth + 1)?
                }
                ("uri" | "document_uri" | "fastcgi_script_name", ..) => vec![UrlPart::Variable("path")],
                ("request_uri", ..) => vec![UrlPart::Variable("path"), UrlPart::Query],
                ("args" | "query_string" | "is_args", ..) => vec![UrlPart::Query],
                ("host" | "http_host", ..) => vec![UrlPart::Variable("host")],
                ("server_name", ..) => match self.server_names.first() {
                    Some(name) if !name.starts_with('*') => vec![UrlPart::Text(name.clone())],
                    _ => vec![UrlPart::Variable("host")],
                },
                ("server_port", ..) => vec![UrlPart::Text(self.port.to_string())],
                ("scheme", ..) => vec![UrlPart::Variable("scheme")],
                _ => return Err(format!("a destination cannot hold `${name}`")),
            });
        }
        pieces.push(UrlPart::Text(text[end..].into()));
        Ok(pieces)
    }
}
