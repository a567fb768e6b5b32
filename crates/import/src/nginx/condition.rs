//! Translates the condition of an `if`, including the variables that `set`, `map` and `geo` define.

use super::Translator;
use super::scope::Scope;
use super::variables::{Assignments, name_in, sole_name, variable};
use crate::logic::pcre::{self, Match, Operand};
use crate::logic::{Condition, Fact, Subject, escape, networks};
use crate::report::SourceLine;
use crate::source::{Directive, is_among};

/// The longest chain of variables that are defined by other variables.
const MAX_DEPTH: usize = 8;

impl Translator<'_> {
    /// Translates what stands between the brackets of an `if`.
    pub fn condition(&self, directive: &Directive, scope: &Scope) -> Match {
        let (mut words, source) = (directive.words(), &directive.source);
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
            [value] => self.truth(value, scope, source).into(),
            [operator @ ("-f" | "!-f" | "-d" | "!-d" | "-e" | "!-e"), name] => {
                let as_file = operator.ends_with(['f', 'e']);
                let found = self.existence(name, as_file, operator.ends_with(['d', 'e']), scope);
                let found = found.unwrap_or_else(|cause| pcre::unknown(source, self.report, cause));
                negated(operator, found.into())
            }
            [value, operator @ ("=" | "!="), text] if !variable().is_match(text) => {
                negated(operator, self.test(value, (&format!("^{}$", escape(text)), false), scope, source, 0))
            }
            [value, operator @ ("~" | "~*" | "!~" | "!~*"), text] => {
                negated(operator, self.test(value, (text, operator.ends_with('*')), scope, source, 0))
            }
            _ => pcre::unknown(source, self.report, "Forecourt has no such condition").into(),
        }
    }

    /// The condition that a value is true for nginx, which means neither empty nor `0`.
    pub fn truth(&self, value: &str, scope: &Scope, source: &SourceLine) -> Condition {
        let is_set = sole_name(value).is_some_and(|name| operand(&name).is_some());
        self.test(value, (if is_set { "." } else { "^[^0]|.." }, false), scope, source, 0).condition
    }

    fn test(
        &self,
        value: &str,
        wanted: (&str, bool),
        scope: &Scope,
        source: &SourceLine,
        depth: usize,
    ) -> Match {
        let matching = |operand: Operand| operand.matching(wanted.0, wanted.1, source, self.report);
        if !variable().is_match(value) {
            return matching(Operand::Constant(value.into()));
        }
        let name = sole_name(value).unwrap_or_default();
        // The names of cookies and parameters keep their case.
        let spelled = variable().captures(value).map_or("", |found| name_in(&found));
        if let Some(operand) = operand(if is_among("cookie_* arg_*", &name) { spelled } else { &name }) {
            return matching(operand);
        }
        let Some(values) = self.values(&name, scope, depth + 1).filter(|_| depth < MAX_DEPTH) else {
            return pcre::unknown(source, self.report, format!("Forecourt has nothing like `{value}`"))
                .into();
        };
        let (mut holds, mut taken) = (Condition::NEVER, Condition::NEVER);
        for (when, value) in values.iter().chain([&(Condition::always().into(), String::new())]) {
            let fits = self.test(value, wanted, scope, source, depth + 1).condition;
            holds = holds.either(&when.condition.and(&fits).without(&taken));
            if !fits.is_always() {
                taken = taken.either(&when.condition);
            }
        }
        holds.into()
    }

    /// The values that a variable from `set`, `map`, `geo` or `valid_referers` can have.
    pub fn values(&self, name: &str, scope: &Scope, depth: usize) -> Option<Assignments> {
        if let Some(values) = scope.variables.get(name) {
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
            let longest_first = std::cmp::Reverse(length(row).filter(|_| table.name == "geo"));
            (row.name == "default", row.name.starts_with('~'), longest_first)
        });
        let has_wildcards = table.children().iter().any(|row| row.name == "hostnames");
        let when = |row: &Directive| {
            let key = escape(row.name.trim_start_matches('\\'));
            let (text, ignores_case) = match row.name.strip_prefix('~') {
                _ if row.name == "default" => return Condition::always().into(),
                _ if table.name == "geo" => {
                    let clients = networks::parse(&row.name)
                        .filter(|_| table.args.len() == 1 || table.arg(0) == "$remote_addr");
                    let unknown =
                        || pcre::unknown(&row.source, self.report, "this is not a network of clients");
                    return clients.map_or_else(unknown, networks::clients).into();
                }
                Some(text) => (text.trim_start_matches('*').to_owned(), text.starts_with('*')),
                None if has_wildcards && key.starts_with(r"\.") => (format!(r"(^|\.){}$", &key[2..]), true),
                None if has_wildcards => (format!("^{}$", key.replace(r"\*", ".+")), true),
                None => (format!("^{key}$"), true),
            };
            self.test(table.arg(0), (&text, ignores_case), scope, &row.source, depth)
        };
        Some(rows.into_iter().map(|row| (when(row), row.arg(0).to_owned())).collect())
    }

    fn invalid_referrer(&self, directive: &Directive) -> Condition {
        let referrer = Subject::header("referer");
        let text = |text: &str| {
            pcre::matching(referrer.clone(), text, true, &directive.source, self.report).condition
        };
        let hosts = |names: &[&str]| {
            let each = names.iter().map(|name| {
                let (host, path) = name.split_at(name.find('/').unwrap_or(name.len()));
                let host = host.strip_prefix('.').map_or(escape(host).replace(r"\*", "[^/]+"), |domain| {
                    format!(r"([^/]+\.)?{}", escape(domain))
                });
                match path {
                    "" => format!("{host}([:/]|$)"),
                    _ => format!(r"{host}(:\d+)?{}", escape(path)),
                }
            });
            match names {
                [] => Condition::NEVER,
                _ => text(&format!("^https?://({})", each.collect::<Vec<_>>().join("|"))),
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

    /// The condition that a file or a directory of this name exists.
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
        let only_if = |is_meant, fact: Fact| if is_meant { fact.into() } else { Condition::NEVER };
        let file = only_if(as_file, Fact::File(root.clone(), path.clone()));
        Ok(file.or(&only_if(as_folder, Fact::Folder(root, path))))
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
        "server_port" => return Some(Operand::Port),
        _ => match name.split_once('_')? {
            ("http", header) => Subject::header(header),
            ("cookie", cookie) => Subject::Cookie(cookie.into()),
            ("arg", parameter) => Subject::Parameter(parameter.into()),
            _ => return None,
        },
    };
    Some(Operand::Text(subject))
}
