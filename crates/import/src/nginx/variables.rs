//! Variables: in conditions, in destinations, and as `set`, `map` and `geo` define them.

use std::collections::BTreeMap;

use super::Reader;
use super::scope::Scope;
use crate::logic::pcre::{self, Match, Operand};
use crate::logic::{Condition, Pattern, Sign, Subject, escape, networks, regex};
use crate::model::{Jump, Piece};
use crate::report::Origin;
use crate::source::Directive;

/// Of variables that are defined by others.
const MAX_DEPTH: usize = 8;

/// The values that a variable may have. The first whose condition holds is the one.
type Values = Vec<(Match, String)>;

#[derive(Clone, Default)]
pub struct Variables {
    set: BTreeMap<String, Values>,
    /// The patterns that have matched on the way here, the last one last.
    pub groups: Vec<(Subject, Pattern)>,
}

fn variable() -> &'static regex::Regex {
    regex!(r"\$(?:\{(\w+)\}|(\d)|(\w+))")
}

fn name_in<'t>(found: &regex::Captures<'t>) -> &'t str {
    found.iter().skip(1).flatten().next().map_or("", |name| name.as_str())
}

/// If the text is one variable, and nothing else.
pub fn sole_name(text: &str) -> Option<String> {
    variable()
        .captures(text)
        .filter(|found| found[0].len() == text.len())
        .map(|found| name_in(&found).to_lowercase())
}

impl Variables {
    /// A value that builds on the variable's own is how people spell "and".
    pub fn set(&mut self, directive: &Directive, when: &Condition, reader: &Reader) {
        let Some(name) = sole_name(directive.arg(0)) else { return reader.report.unknown(&directive.origin) };
        let earlier = self.set.remove(&name).unwrap_or_default();
        let fill = |old: &str| {
            let own = |found: &regex::Captures| {
                if name_in(found).eq_ignore_ascii_case(&name) { old.into() } else { found[0].to_owned() }
            };
            variable().replace_all(directive.arg(1), own).into_owned()
        };
        let mut values = Values::new();
        if fill("") != directive.arg(1) {
            values.extend(
                earlier.iter().take(64).map(|(old, value)| (old.condition.and(when).into(), fill(value))),
            );
        }
        values.push((when.clone().into(), fill("")));
        values.extend(earlier.into_iter().filter(|_| !when.is_always()));
        self.set.insert(name, values);
    }

    /// With the other's for those that it lacks.
    pub fn or(&self, other: &Self) -> Self {
        Self { set: other.set.clone().into_iter().chain(self.set.clone()).collect(), groups: Vec::new() }
    }

    /// The text with its variables filled in, if each is always the same.
    pub fn constant(&self, text: &str) -> Option<String> {
        let fill = |found: &regex::Captures| match self
            .set
            .get(&name_in(found).to_lowercase())
            .and_then(|values| values.first())
        {
            Some((when, value)) if when.condition.is_always() => value.clone(),
            _ => found[0].to_owned(),
        };
        let filled = (0..3).fold(text.to_owned(), |text, _| {
            if text.len() < 4096 { variable().replace_all(&text, fill).into_owned() } else { text }
        });
        (!variable().is_match(&filled)).then_some(filled)
    }
}

fn operand(name: &str) -> Option<Operand> {
    let subject = match name {
        "uri" | "document_uri" | "fastcgi_script_name" => Subject::Path,
        "request_uri" => Subject::Target,
        "args" | "query_string" => Subject::Query,
        "host" => Subject::Host,
        "request_method" => Subject::Method,
        "content_type" => Subject::header(name),
        "remote_addr" => return Some(Operand::Address),
        "scheme" => return Some(Operand::Scheme("https", "http")),
        "https" => return Some(Operand::Scheme("on", "")),
        "ssl_protocol" => return Some(Operand::Scheme("TLSv1.3", "")),
        "server_port" => return Some(Operand::Scheme("443", "80")),
        _ => match name.split_once('_')? {
            ("http", header) => Subject::header(header),
            ("cookie", cookie) => Subject::Cookie(cookie.into()),
            ("arg", parameter) => Subject::Parameter(parameter.into()),
            _ => return None,
        },
    };
    Some(Operand::Text(subject))
}

impl Reader<'_> {
    /// What stands between the brackets of an `if`.
    pub fn condition(&self, directive: &Directive, scope: &Scope) -> Match {
        let (mut words, origin) = (directive.words(), &directive.origin);
        if let Some(first) = words.first_mut() {
            *first = first.strip_prefix('(').unwrap_or(first);
        }
        if words.first() == Some(&"") {
            words.remove(0);
        }
        match words.pop().and_then(|last| last.strip_suffix(')')) {
            Some("") | None => {}
            Some(last) => words.push(last),
        }
        let negated = |operator: &str, found: Match| {
            if operator.starts_with('!') { found.condition.not().into() } else { found }
        };
        match words[..] {
            [value] => self.truth(value, scope, origin).into(),
            [operator @ ("-f" | "!-f" | "-d" | "!-d" | "-e" | "!-e"), name] => {
                let found = self.existence(
                    name,
                    operator.ends_with(['f', 'e']),
                    operator.ends_with(['d', 'e']),
                    scope,
                );
                negated(
                    operator,
                    found.unwrap_or_else(|cause| pcre::unknown(origin, self.report, cause)).into(),
                )
            }
            [value, operator @ ("=" | "!="), text] if !variable().is_match(text) => {
                negated(operator, self.test(value, (&format!("^{}$", escape(text)), false), scope, origin, 0))
            }
            [value, operator @ ("~" | "~*" | "!~" | "!~*"), text] => {
                negated(operator, self.test(value, (text, operator.ends_with('*')), scope, origin, 0))
            }
            _ => pcre::unknown(origin, self.report, "Forecourt has no such condition").into(),
        }
    }

    /// Neither empty nor `0`.
    pub fn truth(&self, value: &str, scope: &Scope, origin: &Origin) -> Condition {
        let is_set = sole_name(value).is_some_and(|name| operand(&name).is_some());
        self.test(value, (if is_set { "." } else { "^[^0]|.." }, false), scope, origin, 0).condition
    }

    fn test(&self, value: &str, wanted: (&str, bool), scope: &Scope, origin: &Origin, depth: usize) -> Match {
        let matching = |operand: Operand| operand.matching(wanted.0, wanted.1, origin, self.report);
        if !variable().is_match(value) {
            return matching(Operand::Constant(value.into()));
        }
        let name = sole_name(value).unwrap_or_default();
        // The names of cookies keep their case.
        let spelled = variable().captures(value).map_or("", |found| name_in(&found));
        if let Some(operand) = operand(if name.starts_with("cookie_") { spelled } else { &name }) {
            return matching(operand);
        }
        let Some(values) = self.values(&name, scope, depth + 1).filter(|_| depth < MAX_DEPTH) else {
            return pcre::unknown(origin, self.report, format!("Forecourt has nothing like `{value}`"))
                .into();
        };
        let (mut holds, mut taken) = (Condition::NEVER, Condition::NEVER);
        for (when, value) in values.iter().chain([&(Condition::always().into(), String::new())]) {
            let fits = self.test(value, wanted, scope, origin, depth + 1).condition;
            holds = holds.either(&when.condition.and(&fits).without(&taken));
            if !fits.is_always() {
                taken = taken.either(&when.condition);
            }
        }
        holds.into()
    }

    pub fn values(&self, name: &str, scope: &Scope, depth: usize) -> Option<Values> {
        if let Some(values) = scope.variables.set.get(name) {
            return Some(values.clone());
        }
        if name == "invalid_referer" {
            return Some(vec![(self.invalid_referrer(scope.last("valid_referers")?).into(), "1".into())]);
        }
        let table = self.find("map", name).or(self.find("geo", name))?;
        let mut rows: Vec<_> = table.children().iter().filter(|row| !row.args.is_empty()).collect();
        let length =
            |row: &Directive| networks::parse(&row.name).and_then(|list| Some(list.first()?.prefix_len()));
        rows.sort_by_key(|row| {
            (
                row.name == "default",
                row.name.starts_with('~'),
                std::cmp::Reverse(length(row).filter(|_| table.name == "geo")),
            )
        });
        let has_wildcards = table.children().iter().any(|row| row.name == "hostnames");
        let when = |row: &Directive| {
            let key = escape(row.name.trim_start_matches('\\'));
            let (text, ignores_case) = match row.name.strip_prefix('~') {
                _ if row.name == "default" => return Condition::always().into(),
                _ if table.name == "geo" => {
                    let clients = networks::parse(&row.name)
                        .filter(|_| table.args.len() == 1 || table.arg(0) == "$remote_addr");
                    let doubt =
                        || pcre::unknown(&row.origin, self.report, "this is not a network of clients");
                    return clients.map_or_else(doubt, networks::clients).into();
                }
                Some(text) => (text.trim_start_matches('*').to_owned(), text.starts_with('*')),
                None if has_wildcards && key.starts_with(r"\.") => (format!(r"(^|\.){}$", &key[2..]), true),
                None if has_wildcards => (format!("^{}$", key.replace(r"\*", ".+")), true),
                None => (format!("^{key}$"), true),
            };
            self.test(table.arg(0), (&text, ignores_case), scope, &row.origin, depth)
        };
        Some(rows.into_iter().map(|row| (when(row), row.arg(0).to_owned())).collect())
    }

    fn invalid_referrer(&self, directive: &Directive) -> Condition {
        let referrer = Subject::header("referer");
        let text = |text: &str| {
            pcre::matching(referrer.clone(), text, true, &directive.origin, self.report).condition
        };
        let hosts = |names: &[&str]| {
            let each = names.iter().map(|name| {
                let (host, path) = name.split_at(name.find('/').unwrap_or(name.len()));
                let host = host.strip_prefix('.').map_or(escape(host).replace(r"\*", "[^/]+"), |domain| {
                    format!(r"([^/]+\.)?{}", escape(domain))
                });
                if path.is_empty() {
                    format!("{host}([:/]|$)")
                } else {
                    format!(r"{host}(:\d+)?{}", escape(path))
                }
            });
            if names.is_empty() {
                Condition::NEVER
            } else {
                text(&format!("^https?://({})", each.collect::<Vec<_>>().join("|")))
            }
        };
        let (words, is_name) = (directive.words(), |word: &&str| {
            !matches!(*word, "none" | "blocked" | "server_names") && !word.starts_with('~')
        });
        let mut names: Vec<&str> = words.iter().copied().filter(is_name).collect();
        names
            .extend(self.server_names.iter().map(String::as_str).filter(|_| words.contains(&"server_names")));
        let mut invalid = match (words.contains(&"none"), words.contains(&"blocked")) {
            (true, true) => text("^https?://"),
            (true, false) => Condition::present(referrer.clone()),
            (false, true) => text("^https?://").or(&Condition::present(referrer.clone()).not()),
            (false, false) => Condition::always(),
        };
        for pattern in words.iter().filter_map(|word| word.strip_prefix('~')) {
            invalid = invalid.without(&text(
                &pattern.strip_prefix('^').map_or(pattern.into(), |rest| format!("^https?://{rest}")),
            ));
        }
        invalid.without(&hosts(&names))
    }

    /// Whether the file system has this name.
    fn existence(
        &self,
        name: &str,
        as_file: bool,
        as_folder: bool,
        scope: &Scope,
    ) -> Result<Condition, String> {
        let name = name
            .replace("$request_filename", "$document_root$uri")
            .replace("$realpath_root", "$document_root");
        let (root, path) = match name.strip_prefix("$document_root") {
            Some(_) if scope.alias.is_some() => {
                return Err("Forecourt cannot ask for a file under this alias".into());
            }
            Some(path) => (scope.root(), path),
            None => {
                let folder =
                    name[..name.find('$').unwrap_or(name.len())].rfind('/').filter(|_| name.starts_with('/'));
                let (folder, path) =
                    name.split_at(folder.ok_or("Forecourt cannot tell which folder is meant")?);
                (self.folder(&format!("{folder}/")), path)
            }
        };
        let path = self.path_template(path, scope)?;
        let each = [(as_file, Sign::File(root.clone(), path.clone())), (as_folder, Sign::Folder(root, path))];
        Ok(each
            .into_iter()
            .filter(|(is_meant, _)| *is_meant)
            .fold(Condition::NEVER, |all, (_, sign)| all.or(&sign.into())))
    }

    /// For a sign.
    pub fn path_template(&self, text: &str, scope: &Scope) -> Result<String, String> {
        let route = self.jump(text, true, scope)?.rewrite()?;
        let path = route
            .settings
            .destination("rewrite")
            .filter(|path| route.captures.is_none() && route.named.is_empty() && !path.contains('?'));
        path.map(str::to_owned).ok_or_else(|| format!("Forecourt cannot ask for the file `{text}`"))
    }

    pub fn jump(&self, text: &str, keeps_query: bool, scope: &Scope) -> Result<Jump, String> {
        Jump::new(&self.pieces(text, scope, 0)?, keeps_query)
    }

    fn pieces(&self, text: &str, scope: &Scope, depth: usize) -> Result<Vec<Piece>, String> {
        let (mut pieces, mut end) = (Vec::new(), 0);
        for found in variable().captures_iter(text) {
            let (whole, name) = (found.get_match(), name_in(&found));
            pieces.push(Piece::Text(text[end..whole.start()].into()));
            end = whole.end();
            let is_number = name.starts_with(|letter: char| letter.is_ascii_digit());
            let group = scope
                .variables
                .groups
                .iter()
                .rev()
                .find(|(_, pattern)| pattern.has_group(if is_number { "1" } else { name }));
            let own = scope.variables.set.get(&name.to_lowercase()).and_then(|values| values.first());
            pieces.extend(match (name, group, own) {
                // A pattern for the whole target takes the query along with the end of the path.
                (_, Some((Subject::Target, pattern)), _) if !pattern.as_str().contains(r"\?") => {
                    let takes_rest = regex!(r"\.[*+]\)\$?$").is_match(pattern.as_str())
                        && !pattern.has_group(&(name.parse().unwrap_or(9) + 1).to_string());
                    [Piece::Group(Subject::Path, pattern.clone(), name.into())]
                        .into_iter()
                        .chain(takes_rest.then_some(Piece::Query))
                        .collect()
                }
                (_, Some((subject, pattern)), _) => {
                    vec![Piece::Group(subject.clone(), pattern.clone(), name.into())]
                }
                (_, _, Some((when, value))) if when.condition.is_always() && depth < 3 => {
                    self.pieces(value, scope, depth + 1)?
                }
                ("uri" | "document_uri" | "fastcgi_script_name", ..) => vec![Piece::Variable("path")],
                ("request_uri", ..) => vec![Piece::Variable("path"), Piece::Query],
                ("args" | "query_string" | "is_args", ..) => vec![Piece::Query],
                ("host" | "http_host", ..) => vec![Piece::Variable("host")],
                ("server_name", ..) => vec![
                    self.server_names
                        .first()
                        .filter(|name| !name.starts_with('*'))
                        .cloned()
                        .map_or(Piece::Variable("host"), Piece::Text),
                ],
                ("server_port", ..) => vec![Piece::Text(self.port.to_string())],
                ("scheme", ..) => vec![Piece::Variable("scheme")],
                _ => return Err(format!("a destination cannot hold `${name}`")),
            });
        }
        pieces.push(Piece::Text(text[end..].into()));
        Ok(pieces)
    }
}
