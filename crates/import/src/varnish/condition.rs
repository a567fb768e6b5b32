//! Translates VCL's conditions and ACLs.

use ipnet::IpNet;

use super::Translator;
use super::parse::VclToken;
use crate::logic::pcre::{self, Operand};
use crate::logic::{Condition, Subject, networks, regex};
use crate::report::{Reporter, SourceLine};
use crate::source::MAX_DEPTH;

fn subject(name: &str) -> Option<Subject> {
    match name.strip_prefix("req.").or(name.strip_prefix("bereq."))? {
        "url" => Some(Subject::Target),
        "method" | "request" => Some(Subject::Method),
        other => other.strip_prefix("http.").map(Subject::header),
    }
}

/// Splits the tokens at each occurrence of this operator outside brackets.
fn split<'t>(tokens: &'t [VclToken], symbol: &str) -> Vec<&'t [VclToken]> {
    let mut depth = 0;
    let splits = |token: &VclToken| {
        depth += i32::from(token.word() == "(") - i32::from(token.word() == ")");
        depth == 0 && token.word() == symbol
    };
    tokens.split(splits).collect()
}

/// Turns a pattern for the URL into one for the path, if it is only about the path. A path pattern covers every
/// spelling of a path.
pub fn for_path(text: &str) -> Option<String> {
    let text =
        regex!(r"\(\\\?[^()]*\)\?\$$|\(\\\?(\.\*)?\|\$\)\$?$|\(\$\|\\\?(\.\*)?\)$").replace(text, "$$");
    let text = text.replace("^[^?]*", "").replace(r"^[^\?]*", "");
    let is_about_query = regex!(r"\\\?|\[[^\]]*\?|[=&%]").is_match(&text);
    let is_in_path = regex!(r"^(\(\?i\))?\^|\$$").is_match(&text) && !pcre::has_branches(&text);
    (is_in_path && !is_about_query).then_some(text)
}

impl Translator<'_> {
    /// Translates the tokens of a condition.
    pub fn condition(&self, tokens: &[VclToken], source: &SourceLine) -> Condition {
        self.alternatives(tokens, source, 0)
    }

    fn alternatives(&self, tokens: &[VclToken], source: &SourceLine, depth: usize) -> Condition {
        let all = |part| {
            split(part, "&&")
                .into_iter()
                .fold(Condition::always(), |all, term| all.and(&self.term(term, source, depth)))
        };
        split(tokens, "||").into_iter().fold(Condition::NEVER, |any, part| any.either(&all(part)))
    }

    fn term(&self, tokens: &[VclToken], source: &SourceLine, depth: usize) -> Condition {
        let unknown = || Condition::unknown(&format!("{tokens:?}"));
        match tokens {
            _ if depth > MAX_DEPTH => unknown(),
            [first, rest @ ..] if first.word() == "!" => self.term(rest, source, depth + 1).not(),
            [first, inside @ .., last] if (first.word(), last.word()) == ("(", ")") => {
                self.alternatives(inside, source, depth + 1)
            }
            _ => self.comparison(tokens, source).unwrap_or_else(unknown),
        }
    }

    fn comparison(&self, tokens: &[VclToken], source: &SourceLine) -> Option<Condition> {
        let words: Vec<_> = tokens.iter().map(VclToken::word).collect();
        // An untranslatable condition is reported later, and only if something that matters depends on it.
        let quiet = Reporter::default();
        Some(match (&words[..], tokens.last()?.text()) {
            (["true" | "obj.valid" | "obj.cacheable" | "beresp.cacheable"], _)
            | (["req.restarts" | "bereq.retries", "==", "0"], _) => Condition::always(),
            (["req.restarts" | "bereq.retries", "!=", "0"], _) => Condition::NEVER,
            (["req.restarts" | "bereq.retries", "==" | ">=", count], _) if *count != "0" => Condition::NEVER,
            (["false"], _) | (["req.restarts" | "bereq.retries", ">", _], _) => Condition::NEVER,
            ([name], _) => pcre::matching(subject(name)?, "", false, source, &quiet).condition,
            (["client.ip" | "remote.ip", symbol @ ("~" | "!~"), name], _)
            | (["std.ip", "(", .., ")", symbol @ ("~" | "!~"), name], _) => {
                networks::clients(self.acl(name)?).negated_if(*symbol == "!~")
            }
            (["client.ip", symbol @ ("==" | "!="), _], Some(address)) => {
                networks::clients(networks::parse(address)?).negated_if(*symbol == "!=")
            }
            ([name, symbol, _] | ["std.tolower", "(", name, ")", symbol, _], Some(text))
                if matches!(*symbol, "==" | "!=" | "~" | "!~") =>
            {
                let text = match *symbol {
                    "==" | "!=" => format!("^{}$", crate::logic::escape(text)),
                    _ => text.into(),
                };
                let (subject, text) = match (subject(name)?, for_path(&text)) {
                    (Subject::Target, Some(path)) => (Subject::Path, path),
                    (subject, _) => (subject, text),
                };
                let found = match subject {
                    Subject::Header(_) if text != "^$" => {
                        pcre::matching(subject, &text, words.len() > 3, source, &quiet)
                    }
                    _ => Operand::Text(subject).matching(&text, words.len() > 3, source, &quiet),
                };
                found.condition.negated_if(symbol.starts_with('!'))
            }
            _ => return None,
        })
    }

    /// The networks of an ACL. `None` if there is no such ACL, or if an entry is a name instead of an address.
    pub fn acl(&self, name: &str) -> Option<Vec<IpNet>> {
        let (members, is_whole) = self.known_members(name)?;
        is_whole.then_some(members)
    }

    /// The networks of an ACL, where the narrowest matching entry decides, and whether all its entries are addresses.
    pub fn known_members(&self, name: &str) -> Option<(Vec<IpNet>, bool)> {
        let (mut entries, mut is_whole) = (Vec::new(), true);
        for entry in self.declared("acl", name)?.children() {
            let text: String =
                entry.tokens.iter().map(|token| token.text().unwrap_or(token.word())).collect();
            let networks = networks::parse(
                text.trim_matches(['!', '(', ')']).replace("localhost/32", "localhost").as_str(),
            );
            is_whole &= networks.is_some();
            entries.extend(networks.into_iter().flatten().map(|network| (network, text.contains('!'))));
        }
        entries.sort_by_key(|(network, _)| network.prefix_len());
        let add = |members: Vec<IpNet>, (network, is_excepted): (IpNet, bool)| match is_excepted {
            true => networks::without(&members, &[network]),
            false => [networks::without(&[network], &members), members].concat(),
        };
        let mut members = entries.into_iter().fold(Vec::new(), add);
        members.sort();
        Some((members, is_whole))
    }
}
