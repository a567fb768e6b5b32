//! Translates Apache's server variables, its environment variables, and the simpler of its expressions.

use super::Translator;
use super::environment::assignments;
use crate::logic::pcre::{self, Operand};
use crate::logic::{Condition, Fact, Subject, networks, regex};
use crate::report::SourceLine;
use crate::source::{Directive, MAX_DEPTH, is_among};

/// A `SetEnvIf` or a similar directive that sets or unsets a variable.
struct Setter<'d> {
    directive: &'d Directive,
    unsets: bool,
    /// Whether the setter runs for every request of the directive that reads the variable. One in another section may
    /// not.
    is_in_reach: bool,
}

/// The part of a request for the name between `%{` and `}`.
pub fn operand(name: &str) -> Option<Operand> {
    let upper = name.to_uppercase();
    Some(Operand::Text(match upper.as_str() {
        "REQUEST_URI" | "SCRIPT_URL" | "DOCUMENT_URI" => Subject::Path,
        "QUERY_STRING" => Subject::Query,
        "REQUEST_METHOD" => Subject::Method,
        "SERVER_NAME" => Subject::Host,
        "REMOTE_ADDR" | "CONN_REMOTE_ADDR" => return Some(Operand::Address),
        "HTTPS" | "ENV:HTTPS" => return Some(Operand::Scheme("on", "off")),
        "REQUEST_SCHEME" => return Some(Operand::Scheme("https", "http")),
        "SERVER_PORT" => return Some(Operand::Port),
        _ => Subject::header(upper.strip_prefix("HTTP_").or(upper.strip_prefix("HTTP:"))?),
    }))
}

impl Translator<'_, '_> {
    /// The condition under which `SetEnvIf` and similar directives set this variable.
    pub fn variable(&self, name: &str, source: &SourceLine) -> Condition {
        match name {
            "HTTPS" => return Fact::Https.into(),
            "REDIRECT_STATUS" => return Fact::Rewritten.into(),
            _ => {}
        }
        let setters = self.setters(name, source);
        if setters.is_empty() {
            return pcre::unknown(source, self.report, format!("Forecourt cannot tell when `{name}` is set"));
        }
        setters.into_iter().fold(Condition::NEVER, |set, Setter { directive, unsets, is_in_reach }| {
            let mut when = self.setter_condition(directive);
            if !is_in_reach {
                let cause = format!("another section sets `{name}` too");
                when = when.and(&pcre::unknown(source, self.report, cause));
            }
            if unsets { set.without(&when) } else { set.either(&when) }
        })
    }

    /// The requests to which a `SetEnvIf` or a similar directive applies.
    pub fn setter_condition(&self, directive: &Directive) -> Condition {
        let (subject, text) = match directive.name.starts_with("browser") {
            true => ("User-Agent", directive.arg(0)),
            false => (directive.arg(0), directive.arg(1)),
        };
        let is_header = regex!(r"^[A-Za-z-]+$").is_match(subject);
        let (ignores_case, source) = (directive.name.ends_with("nocase"), &directive.source);
        match operand(subject).or(is_header.then(|| Operand::Text(Subject::header(subject)))) {
            _ if directive.name == "setenvifexpr" => self.expression(subject, source),
            Some(operand) => operand.matching(text, ignores_case, source, self.report).condition,
            None => pcre::unknown(source, self.report, format!("Forecourt has nothing like `{subject}`")),
        }
    }

    /// Whether the variable holds the request's `Origin` whenever it is set.
    pub fn holds_origin(&self, name: &str, source: &SourceLine) -> bool {
        let copies = |Setter { directive, .. }: &Setter| {
            let is_whole = |value: &str| {
                value == "$0" || (value == "$1" && regex!(r"^\^?\(.*\)\$?$").is_match(directive.arg(1)))
            };
            directive.arg(0).eq_ignore_ascii_case("origin")
                && assignments(directive).any(|text| {
                    text.split_once('=').is_some_and(|(own, value)| own == name && is_whole(value))
                })
        };
        let setters = self.setters(name, source);
        !setters.is_empty() && setters.iter().all(copies)
    }

    fn setters(&self, name: &str, asker: &SourceLine) -> Vec<Setter<'_>> {
        let mut setters = Vec::new();
        find_setters(&self.all, name, asker, true, &mut setters);
        let home = self.htaccess.iter().find(|(_, file)| has_line(file, asker)).map(|(folder, _)| folder);
        for (folder, file) in &self.htaccess {
            if home.is_none_or(|home| home.starts_with(folder) || folder.starts_with(home)) {
                let is_above = home.is_some_and(|home| home.starts_with(folder));
                find_setters(file, name, asker, is_above, &mut setters);
            }
        }
        setters
    }

    /// Translates an expression, as in `<If>` or `Require expr`.
    pub fn expression(&self, text: &str, source: &SourceLine) -> Condition {
        let token = regex!(
            r#"m#[^#]*#i?|m\|[^|]*\|i?|/(?:\\.|[^/\\])*/i?|'[^']*'|"[^"]*"|%\{[^}]*\}|\w+\('[^']*'\)|&&|\|\||[=!][=~]|[()!]|[^\s()]+"#
        );
        let tokens: Vec<_> = token.find_iter(text).map(|found| found.as_str()).collect();
        let mut rest = &tokens[..];
        let condition = self.alternatives(&mut rest, source, 0).filter(|_| rest.is_empty());
        condition.unwrap_or_else(|| pcre::unknown(source, self.report, "Forecourt has no such condition"))
    }

    fn alternatives(&self, rest: &mut &[&str], source: &SourceLine, depth: usize) -> Option<Condition> {
        let (mut any, mut all) = (Condition::NEVER, self.term(rest, source, depth)?);
        while let [operator @ ("&&" | "||" | "and" | "or"), more @ ..] = *rest {
            *rest = more;
            let next = self.term(rest, source, depth)?;
            match *operator {
                "&&" | "and" => all = all.and(&next),
                _ => (any, all) = (any.either(&all), next),
            }
        }
        Some(any.either(&all))
    }

    fn term(&self, rest: &mut &[&str], source: &SourceLine, depth: usize) -> Option<Condition> {
        let bare = |text: &str| text.trim_matches(['\'', '"']).to_owned();
        let subject = |text: &str| {
            let header = regex!(r"^(?:req|http|req_novary)\('(.*)'\)$")
                .captures(text)
                .map(|found| Operand::Text(Subject::header(&found[1])));
            header.or_else(|| operand(bare(text).strip_prefix("%{")?.strip_suffix('}')?))
        };
        let (condition, used) = match **rest {
            _ if depth > MAX_DEPTH => return None,
            ["!" | "not", ..] => {
                *rest = &rest[1..];
                return self.term(rest, source, depth + 1).map(|inner| inner.not());
            }
            ["(", ..] => {
                *rest = &rest[1..];
                (self.alternatives(rest, source, depth + 1).filter(|_| rest.first() == Some(&")"))?, 1)
            }
            [value @ ("true" | "false"), ..] => (Condition::constant(value == "true"), 1),
            ["-R", network, ..] => (networks::clients(networks::parse(&bare(network))?), 2),
            ["%{REMOTE_ADDR}", "-ipmatch", network, ..] => {
                (networks::clients(networks::parse(&bare(network))?), 3)
            }
            [operator @ ("-z" | "-n"), name, ..] => {
                (subject(name)?.equal_to("", false, source, self.report).negated_if(operator == "-n"), 2)
            }
            [name, operator @ ("==" | "=" | "!="), value, ..] if !value.contains("%{") => {
                let is_equal = subject(name)?.equal_to(&bare(value), false, source, self.report);
                (is_equal.negated_if(operator == "!="), 3)
            }
            [name, operator @ ("=~" | "!~"), pattern, ..] => {
                let found = regex!(r"^m?[/#|](.*)[/#|](i?)$").captures(pattern)?;
                let matched = subject(name)?.matching(&found[1], !found[2].is_empty(), source, self.report);
                (matched.condition.negated_if(operator == "!~"), 3)
            }
            _ => return None,
        };
        *rest = &rest[used..];
        Some(condition)
    }
}

fn find_setters<'d>(
    block: &'d [Directive],
    name: &str,
    asker: &SourceLine,
    is_in_reach: bool,
    found: &mut Vec<Setter<'d>>,
) {
    for directive in block {
        if is_among("setenvif* browsermatch*", &directive.name) {
            let arg = assignments(directive)
                .find(|arg| arg.trim_start_matches('!').split('=').next() == Some(name));
            found.extend(arg.map(|arg| Setter { directive, unsets: arg.starts_with('!'), is_in_reach }));
        }
        find_setters(directive.children(), name, asker, has_line(directive.children(), asker), found);
    }
}

fn has_line(block: &[Directive], line: &SourceLine) -> bool {
    block.iter().any(|directive| directive.has(&|inner| inner.source == *line))
}
