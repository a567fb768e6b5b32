//! Translates the PCRE patterns of the other programs, which have features such as lookahead that Forecourt's patterns
//! lack.

use super::{Condition, Pattern, Subject, networks, regex};
use crate::report::{Reporter, SourceLine};
use crate::source::is_among;

/// What the report says about the effect of a condition that could not be translated.
pub const UNKNOWN: &str = "A rule that refuses requests now refuses them all; any other is left out";

/// The translation of a match against a regular expression.
#[derive(Clone)]
pub struct Match {
    pub condition: Condition,
    /// A pattern with the same groups as the original, for destinations to use. It may match more than the original.
    pub groups: Option<(Subject, Pattern)>,
}

impl From<Condition> for Match {
    fn from(condition: Condition) -> Self {
        Self { condition, groups: None }
    }
}

/// A part of a request that a configuration can name.
#[derive(Clone, PartialEq)]
pub enum Operand {
    Text(Subject),
    /// The client's address.
    Address,
    /// The port that the request came in on.
    Port,
    /// A variable that has the first value over HTTPS, and the second otherwise.
    Scheme(&'static str, &'static str),
    Constant(String),
}

/// Reports a condition that cannot be translated, and returns an unknown fact in its place.
pub fn unknown(source: &SourceLine, report: &Reporter, cause: impl std::fmt::Display) -> Condition {
    report.lost(source, format!("{cause}. {UNKNOWN}"));
    Condition::unknown(&format!("{}:{} {cause}", source.file, source.line))
}

impl Operand {
    /// Translates a match of this operand against a pattern. An absent header, cookie or parameter counts as empty.
    pub fn matching(&self, text: &str, ignores_case: bool, source: &SourceLine, report: &Reporter) -> Match {
        let pattern = || Pattern::new(&translate(text, ignores_case));
        let condition = match self {
            Self::Text(subject) => return matching_or_absent(subject, text, ignores_case, source, report),
            Self::Address => networks::in_pattern(text)
                .map(networks::clients)
                .ok_or_else(|| format!("`{text}` is not a plain list of addresses")),
            Self::Port => {
                pattern().and_then(|pattern| match pattern.matches("443") || pattern.matches("80") {
                    true => Ok(Condition::scheme(&pattern, "443", "80")),
                    false => Err("Forecourt can ask only for HTTPS, not for a port".into()),
                })
            }
            Self::Scheme(with, without) => {
                pattern().map(|pattern| Condition::scheme(&pattern, with, without))
            }
            Self::Constant(value) => pattern().map(|pattern| Condition::constant(pattern.matches(value))),
        };
        condition.unwrap_or_else(|cause| unknown(source, report, cause)).into()
    }

    /// Translates a comparison of this operand with a fixed text.
    pub fn equal_to(
        &self,
        text: &str,
        ignores_case: bool,
        source: &SourceLine,
        report: &Reporter,
    ) -> Condition {
        self.matching(&format!("^{}$", super::escape(text)), ignores_case, source, report).condition
    }
}

fn matching_or_absent(
    subject: &Subject,
    text: &str,
    ignores_case: bool,
    source: &SourceLine,
    report: &Reporter,
) -> Match {
    let mut found = matching(subject.clone(), text, ignores_case, source, report);
    if let Some((_, pattern)) =
        found.groups.as_ref().filter(|(_, pattern)| subject.may_be_absent() && pattern.matches(""))
    {
        found.condition = match pattern.as_str().trim_start_matches("(?i)") {
            "^$" => Condition::text(subject.clone(), Pattern::of(".")).not(),
            _ => found.condition.or(&Condition::present(subject.clone()).not()),
        };
    }
    found
}

/// Translates a match of a part of the request against a pattern. A simple negative lookahead becomes a second, negated
/// test.
pub fn matching(
    subject: Subject,
    text: &str,
    ignores_case: bool,
    source: &SourceLine,
    report: &Reporter,
) -> Match {
    // Forecourt removes these from a visitor's request, so a test of one would never hold.
    if let Subject::Header(name) = &subject
        && is_among("X-Forwarded-For X-Real-Ip Forwarded", name)
    {
        let cause = format!("Forecourt can ask for the client's address, but not for `{name}`");
        return unknown(source, report, cause).into();
    }
    let text = match subject {
        Subject::Host => for_host(text),
        Subject::Method if ignores_case => text.replace("(?i)", "").to_uppercase(),
        _ => text.into(),
    };
    let ignores_case = ignores_case && !matches!(subject, Subject::Host | Subject::Method);
    let compile = |text: &str| Pattern::new(&translate(text, ignores_case));
    let test = |pattern| Condition::text(subject.clone(), pattern);
    let cause = match compile(&text) {
        Ok(pattern) => return Match { condition: test(pattern.clone()), groups: Some((subject, pattern)) },
        Err(cause) => {
            format!("Forecourt cannot use this pattern: {}", cause.rsplit(": ").next().unwrap_or_default())
        }
    };
    let Ok(wider) = compile(&widened(&text)) else { return unknown(source, report, cause).into() };
    let exceptions = split_at_lookahead(&text).and_then(|(before, excepted)| {
        let allowed = test(compile(&format!("{before}(?:{excepted})")).ok()?).not();
        // Unless anchored, what comes before may occur again, without the exception.
        if before.starts_with('^') {
            return Some(allowed);
        }
        Some(allowed.or(&test(compile(&format!("{before}.*{before}")).ok()?)))
    });
    let rest = exceptions.unwrap_or_else(|| unknown(source, report, cause));
    Match { condition: test(wider.clone()).and(&rest), groups: Some((subject, wider)) }
}

/// Adapts a pattern to Forecourt's hosts, which are in lower case and have no port. An unescaped dot within a name is
/// taken literally.
fn for_host(text: &str) -> String {
    let text = text.replace("(?i)", "");
    let text = regex!(r"\((\?:)?\\?:(\[0-9\]|\\d|\d)[^()]*\)\??|\\?:\d+").replace_all(&text, "");
    let tokens = tokens(&text);
    let is_letter = |at: Option<usize>| {
        at.and_then(|at| tokens.get(at)).is_some_and(|token| token.text.chars().all(char::is_alphanumeric))
    };
    let spell = |(at, token): (usize, &PcreToken)| match token.text {
        "." if !token.is_in_class
            && is_letter(at.checked_sub(1))
            && (is_letter(Some(at + 1)) || tokens.get(at + 1).is_some_and(|next| next.text == ")")) =>
        {
            r"\.".into()
        }
        text if text.len() == 1 && !(text == "P" && at > 0 && tokens[at - 1].text == "?") => {
            text.to_lowercase()
        }
        text => text.to_owned(),
    };
    tokens.iter().enumerate().map(spell).collect()
}

/// One character, escape or named class of a pattern.
#[derive(Clone, Copy)]
pub struct PcreToken<'a> {
    pub text: &'a str,
    pub at: usize,
    pub is_in_class: bool,
    /// The number of groups that are open before the token.
    pub depth: usize,
}

impl PcreToken<'_> {
    /// Whether the token is this operator, outside a character class.
    pub fn is(&self, symbol: &str) -> bool {
        !self.is_in_class && self.text == symbol
    }
}

/// Splits a pattern into tokens. The brackets of a class do not count as being in the class.
pub fn tokens(text: &str) -> Vec<PcreToken<'_>> {
    let (mut tokens, mut class_start, mut depth) = (Vec::new(), None, 0usize);
    for found in regex!(r"(?s)\\.|\[:\^?[a-z]+:\]|.").find_iter(text) {
        let is_first = |start: usize| matches!(&text[start..found.start()], "[" | "[^");
        if found.as_str() == "]" && class_start.is_some_and(|start| !is_first(start)) {
            class_start = None;
        }
        let token =
            PcreToken { text: found.as_str(), at: found.start(), is_in_class: class_start.is_some(), depth };
        class_start = class_start.or(token.is("[").then_some(token.at));
        depth = (depth + usize::from(token.is("("))).saturating_sub(usize::from(token.is(")")));
        tokens.push(token);
    }
    tokens
}

/// Whether the pattern has a `|` outside all groups.
pub fn has_branches(text: &str) -> bool {
    tokens(text).iter().any(|token| token.is("|") && token.depth == 0)
}

/// Respells what the two dialects write differently.
fn translate(text: &str, ignores_case: bool) -> String {
    let (tokens, mut ours) = (tokens(text), String::new());
    let is_class = |at: Option<usize>| {
        at.and_then(|at| tokens.get(at))
            .is_some_and(|token| matches!(token.text, r"\w" | r"\d" | r"\s" | "-"))
    };
    for (at, token) in tokens.iter().enumerate() {
        ours += match (token.text, token.is_in_class) {
            (r"\/" | r"\<" | r"\>" | r"\_" | r"\'" | "\\\"" | r"\ " | r"\:" | r"\=" | r"\%", _) => {
                &token.text[1..]
            }
            (r"\Z", _) => "$",
            (r"\h", _) => r"[ \t]",
            ("[", true) => r"\[",
            ("&", true) => r"\&",
            ("~", true) => r"\~",
            ("-", true) if is_class(at.checked_sub(1)) || is_class(Some(at + 1)) => r"\-",
            ("{", false) if !regex!(r"^\{\d+(,\d*)?\}").is_match(&text[token.at..]) => r"\{",
            (">", false) if ours.ends_with("(?") => ":",
            (other, _) => other,
        };
    }
    let has_letters = tokens.iter().any(|token| token.text.chars().all(char::is_alphabetic));
    if ignores_case && has_letters && !ours.starts_with("(?i)") { format!("(?i){ours}") } else { ours }
}

/// The pattern's lookaround assertions, each as its `(` and the offset after its `)`.
fn assertions(text: &str) -> Vec<(PcreToken<'_>, usize)> {
    let (tokens, mut found) = (tokens(text), Vec::<(PcreToken, usize)>::new());
    for (at, token) in tokens.iter().enumerate() {
        let is_new = found.last().is_none_or(|(_, end)| token.at >= *end);
        if is_new && token.is("(") && regex!(r"^\(\?<?[!=]").is_match(&text[token.at..]) {
            let end = tokens[at..].iter().find(|end| end.is(")") && end.depth == token.depth + 1);
            found.extend(end.map(|end| (*token, end.at + 1)));
        }
    }
    found
}

/// The pattern without its assertions, and with `.*` for each back reference. It matches at least what the original
/// does.
fn widened(text: &str) -> String {
    let mut wider = text.to_owned();
    assertions(text).into_iter().rev().for_each(|(start, end)| wider.replace_range(start.at..end, ""));
    tokens(&wider)
        .iter()
        .map(|token| if regex!(r"^\\[1-9]$").is_match(token.text) { ".*" } else { token.text })
        .collect()
}

/// Splits `A(?!B)C` into `A` and `B`, if `A` can match in only one way.
fn split_at_lookahead(text: &str) -> Option<(&str, &str)> {
    let [(start, end)] = assertions(text)[..] else { return None };
    let (before, excepted) = (&text[..start.at], text[start.at..end - 1].strip_prefix("(?!")?);
    let is_rigid =
        !tokens(before).iter().any(|token| ["*", "+", "?", "{"].iter().any(|symbol| token.is(symbol)));
    let is_plain = start.depth == 0 && !has_branches(text) && !regex!(r"\\[1-9]").is_match(text);
    (is_rigid && is_plain && !before.is_empty()).then_some((before, excepted))
}

/// The pattern with a name for the group of this number. `None` if there is no such group, or if it has a name.
pub fn with_name(pattern: &Pattern, number: usize, name: &str) -> Option<Pattern> {
    let text = pattern.as_str();
    let opens_group = |token: &PcreToken| token.is("(") && !regex!(r"^\(\?[^<P]").is_match(&text[token.at..]);
    let (before, after) =
        text.split_at(tokens(text).into_iter().filter(opens_group).nth(number.checked_sub(1)?)?.at + 1);
    Pattern::new(&format!("{before}?<{name}>{after}")).ok()
}
