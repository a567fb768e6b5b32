//! The other programs' regular expressions, which can do some things that ours cannot.

use super::{Condition, Pattern, Subject, networks, regex};
use crate::report::{Origin, Report};
use crate::source::is_among;

pub const UNKNOWN: &str = "A rule that refuses requests now refuses them all; any other is left out";

/// What a regular expression asks of a request.
#[derive(Clone)]
pub struct Match {
    pub condition: Condition,
    /// It has the same groups, and may match more.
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
    Address,
    /// The one that the request came in on.
    Port,
    /// Its value with HTTPS, and without.
    Scheme(&'static str, &'static str),
    Constant(String),
}

/// Reports a condition that we cannot translate.
pub fn unknown(origin: &Origin, report: &Report, cause: impl std::fmt::Display) -> Condition {
    report.lost(origin, format!("{cause}. {UNKNOWN}"));
    Condition::unknown(&format!("{}:{} {cause}", origin.file, origin.line))
}

impl Operand {
    /// One that is absent counts as empty.
    pub fn matching(&self, text: &str, ignores_case: bool, origin: &Origin, report: &Report) -> Match {
        let pattern = || Pattern::new(&translate(text, ignores_case));
        let condition = match self {
            Self::Text(subject) => return matching_or_absent(subject, text, ignores_case, origin, report),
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
        condition.unwrap_or_else(|cause| unknown(origin, report, cause)).into()
    }

    pub fn equal_to(&self, text: &str, ignores_case: bool, origin: &Origin, report: &Report) -> Condition {
        self.matching(&format!("^{}$", super::escape(text)), ignores_case, origin, report).condition
    }
}

fn matching_or_absent(
    subject: &Subject,
    text: &str,
    ignores_case: bool,
    origin: &Origin,
    report: &Report,
) -> Match {
    let mut found = matching(subject.clone(), text, ignores_case, origin, report);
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

pub fn matching(subject: Subject, text: &str, ignores_case: bool, origin: &Origin, report: &Report) -> Match {
    // Forecourt removes these from a visitor's request, so a test of one would never hold.
    if let Subject::Header(name) = &subject
        && is_among("X-Forwarded-For X-Real-Ip Forwarded", name)
    {
        return unknown(
            origin,
            report,
            format!("Forecourt can ask for the client's address, but not for `{name}`"),
        )
        .into();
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
    let Ok(wider) = compile(&widened(&text)) else { return unknown(origin, report, cause).into() };
    let exceptions = split_at_lookahead(&text).and_then(|(before, excepted)| {
        let allowed = test(compile(&format!("{before}(?:{excepted})")).ok()?).not();
        // Unless anchored, what comes before may occur again, without the exception.
        let is_anchored = before.starts_with('^');
        Some(if is_anchored {
            allowed
        } else {
            allowed.or(&test(compile(&format!("{before}.*{before}")).ok()?))
        })
    });
    let rest = exceptions.unwrap_or_else(|| unknown(origin, report, cause));
    Match { condition: test(wider.clone()).and(&rest), groups: Some((subject, wider)) }
}

/// Our hosts are in lower case, and have no port. A bare dot in a name is meant as one.
fn for_host(text: &str) -> String {
    let text = text.replace("(?i)", "");
    let text = regex!(r"\((\?:)?\\?:(\[0-9\]|\\d|\d)[^()]*\)\??|\\?:\d+").replace_all(&text, "");
    let tokens = tokens(&text);
    let is_letter = |at: Option<usize>| {
        at.and_then(|at| tokens.get(at)).is_some_and(|token| token.text.chars().all(char::is_alphanumeric))
    };
    let spell = |(at, token): (usize, &Token)| match token.text {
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

/// A letter, an escape, or a named class.
#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub at: usize,
    pub is_in_class: bool,
    /// How many groups are open before it.
    pub depth: usize,
}

impl Token<'_> {
    pub fn is(&self, sign: &str) -> bool {
        !self.is_in_class && self.text == sign
    }
}

/// The brackets of a class do not count as in it.
pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut class_start, mut depth) = (Vec::new(), None, 0usize);
    for found in regex!(r"(?s)\\.|\[:\^?[a-z]+:\]|.").find_iter(text) {
        let is_first = |start: usize| matches!(&text[start..found.start()], "[" | "[^");
        if found.as_str() == "]" && class_start.is_some_and(|start| !is_first(start)) {
            class_start = None;
        }
        let token =
            Token { text: found.as_str(), at: found.start(), is_in_class: class_start.is_some(), depth };
        class_start = class_start.or(token.is("[").then_some(token.at));
        depth = (depth + usize::from(token.is("("))).saturating_sub(usize::from(token.is(")")));
        tokens.push(token);
    }
    tokens
}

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

/// The places of its assertions, each from its `(` to after its `)`.
fn assertions(text: &str) -> Vec<(Token<'_>, usize)> {
    let (tokens, mut found) = (tokens(text), Vec::<(Token, usize)>::new());
    for (at, token) in tokens.iter().enumerate() {
        let is_new = found.last().is_none_or(|(_, end)| token.at >= *end);
        if is_new && token.is("(") && regex!(r"^\(\?<?[!=]").is_match(&text[token.at..]) {
            let end = tokens[at..].iter().find(|end| end.is(")") && end.depth == token.depth + 1);
            found.extend(end.map(|end| (*token, end.at + 1)));
        }
    }
    found
}

/// Without assertions, and with any text for a back reference.
fn widened(text: &str) -> String {
    let mut wider = text.to_owned();
    assertions(text).into_iter().rev().for_each(|(start, end)| wider.replace_range(start.at..end, ""));
    tokens(&wider)
        .iter()
        .map(|token| if regex!(r"^\\[1-9]$").is_match(token.text) { ".*" } else { token.text })
        .collect()
}

/// For `A(?!B)C`, where `A` can match in one way only: `A` and `B`.
fn split_at_lookahead(text: &str) -> Option<(&str, &str)> {
    let [(start, end)] = assertions(text)[..] else { return None };
    let (before, excepted) = (&text[..start.at], text[start.at..end - 1].strip_prefix("(?!")?);
    let is_rigid = !tokens(before).iter().any(|token| ["*", "+", "?", "{"].iter().any(|sign| token.is(sign)));
    let is_plain = start.depth == 0 && !has_branches(text) && !regex!(r"\\[1-9]").is_match(text);
    (is_rigid && is_plain && !before.is_empty()).then_some((before, excepted))
}

/// The same, with a name for the group of this number. `None` if it has no such group, or that has a name.
pub fn with_name(pattern: &Pattern, number: usize, name: &str) -> Option<Pattern> {
    let text = pattern.as_str();
    let opens_group = |token: &Token| token.is("(") && !regex!(r"^\(\?[^<P]").is_match(&text[token.at..]);
    let (before, after) =
        text.split_at(tokens(text).into_iter().filter(opens_group).nth(number.checked_sub(1)?)?.at + 1);
    Pattern::new(&format!("{before}?<{name}>{after}")).ok()
}
