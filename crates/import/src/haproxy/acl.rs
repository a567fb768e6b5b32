//! Translates HAProxy's conditions, and the ACLs that they name.

use super::{Proxy, Translator};
use crate::logic::{Condition, Fact, Pattern, Subject, escape, networks, pcre, regex};
use crate::report::SourceLine;
use crate::source::{Loader, is_among};

impl Translator<'_> {
    /// Translates the words from `if` or `unless` on. With no words, the condition always holds.
    pub fn condition(&self, words: &[&str], proxy: &Proxy, source: &SourceLine) -> Condition {
        let Some((keyword, mut rest)) = words.split_first() else { return Condition::always() };
        let (mut any, mut all, mut is_negated) = (Condition::NEVER, Condition::always(), false);
        while let Some((word, more)) = rest.split_first() {
            rest = more;
            is_negated ^= word.bytes().take_while(|byte| *byte == b'!').count() % 2 == 1;
            let term = match word.trim_start_matches('!') {
                "" => continue,
                "or" | "OR" | "||" => {
                    any = any.either(&std::mem::replace(&mut all, Condition::always()));
                    continue;
                }
                "{" => {
                    let inside;
                    (inside, rest) =
                        rest.split_at(rest.iter().position(|word| *word == "}").unwrap_or(rest.len()));
                    rest = rest.get(1..).unwrap_or_default();
                    self.criterion(inside, source)
                }
                name => self.acl(name, proxy, source),
            };
            all = all.and(&term.negated_if(std::mem::take(&mut is_negated)));
        }
        let as_sent = any.either(&all).negated_if(*keyword == "unless");
        let condition = as_sent.with_unknown_headers(|name| self.is_written_before(name, proxy, source));
        if condition != as_sent {
            let reason = format!("it asks about a header that another rule has written. {}", pcre::UNKNOWN);
            self.report.lost(source, reason);
        }
        condition
    }

    fn is_written_before(&self, header: &str, proxy: &Proxy, asker: &SourceLine) -> bool {
        let is_behind = proxy.section.name == "backend";
        let frontends = self.proxies.iter().filter(|other| is_behind && other.section.name != "backend");
        let own =
            proxy.lines().filter(|line| line.name == "http-request").take_while(|line| line.source != *asker);
        frontends.flat_map(Proxy::lines).chain(own).any(|line| {
            line.name == "http-request"
                && is_among("set-header add-header del-header", line.arg(0))
                && line.arg(1).eq_ignore_ascii_case(header)
        })
    }

    fn acl(&self, name: &str, proxy: &Proxy, source: &SourceLine) -> Condition {
        let lines = proxy.lines().filter(|line| line.name == "acl" && line.arg(0) == name);
        let own = lines
            .map(|line| self.criterion(&line.words()[1..], &line.source))
            .reduce(|all, one| all.either(&one));
        own.unwrap_or_else(|| match name {
            "TRUE" | "HTTP" | "REQ_CONTENT" => Condition::always(),
            "FALSE" => Condition::NEVER,
            "LOCALHOST" => networks::clients(networks::loopback()),
            "METH_GET" => self.criterion(&["method", "GET", "HEAD"], source),
            _ if name.starts_with("METH_") => self.criterion(&["method", &name[5..]], source),
            _ => pcre::unknown(source, self.report, format!("Forecourt has nothing like `{name}`")),
        })
    }

    fn criterion(&self, words: &[&str], source: &SourceLine) -> Condition {
        self.try_criterion(words, source).unwrap_or_else(|cause| pcre::unknown(source, self.report, cause))
    }

    fn try_criterion(&self, words: &[&str], source: &SourceLine) -> Result<Condition, String> {
        let (first, mut rest) = words.split_first().ok_or("this ACL is empty")?;
        let first = &self.resolved_fetch(first);
        let lacking = || format!("Forecourt has nothing like `{first}`");
        let found = regex!(r"^([\w.]+?)(?:_(beg|end|sub|dir|dom|reg))?(?:\(([^,)]*)\))?((?:,lower|,field\(1,:\)|,host_only)*)$").captures(first).ok_or_else(lacking)?;
        let mut method = found.get(2).map_or("str", |method| method.as_str());
        let name = found.get(3).map_or("", |name| name.as_str());
        let (mut ignores_case, mut values) = (found[4].contains("lower"), Vec::new());
        while let [flag, more @ ..] = rest {
            rest = match (*flag, more) {
                ("-i", _) => {
                    ignores_case = true;
                    more
                }
                ("-n", _) => more,
                ("-m", [kind, more @ ..]) => {
                    method = kind;
                    more
                }
                ("-f", [file, more @ ..]) => {
                    values.extend(self.listed_in(file)?);
                    more
                }
                _ => break,
            };
        }
        values.extend(rest.iter().filter(|value| **value != "--").map(|value| value.to_string()));
        let subject = match &found[1] {
            "always_true" | "always_false" => return Ok(Condition::constant(&found[1] == "always_true")),
            "ssl_fc" => return Ok(Fact::Https.into()),
            "dst_port" if values == ["443"] || values == ["80"] => {
                return Ok(Condition::from(Fact::Https).negated_if(values == ["80"]));
            }
            "src" => {
                let each = values
                    .iter()
                    .map(|value| networks::parse(value).ok_or(format!("`{value}` is not an address")));
                return Ok(networks::clients(each.collect::<Result<Vec<_>, _>>()?.concat()));
            }
            "hdr" | "req.hdr" | "req.fhdr" if !name.is_empty() => Subject::header(name),
            "ssl_fc_sni" => Subject::Host,
            "path" => Subject::Path,
            "url" | "pathq"
                if method == "beg"
                    && values.iter().all(|value| value.starts_with('/') && !value.contains('?')) =>
            {
                Subject::Path
            }
            "url" | "pathq" => Subject::Target,
            "query" => Subject::Query,
            "method" => Subject::Method,
            "urlp" | "url_param" if !name.is_empty() => Subject::Parameter(name.into()),
            "cook" | "req.cook" if !name.is_empty() => Subject::Cookie(name.into()),
            _ => return Err(lacking()),
        };
        if method == "found" {
            return Ok(Condition::text(subject, Pattern::of("")));
        }
        if values.is_empty() {
            return Ok(Condition::NEVER);
        }
        let spell = |value: &String| match method {
            "reg" if values.len() > 1 => format!("(?:{value})"),
            "reg" => value.clone(),
            "dir" => escape(value.trim_matches('/')),
            "dom" => escape(value.trim_matches('.')),
            // Forecourt matches the decoded path.
            _ if subject == Subject::Path => escape(&value.replace("%20", " ")),
            _ => escape(value),
        };
        let choice = values.iter().map(spell).collect::<Vec<_>>().join("|");
        let choice = if values.len() > 1 && method != "reg" { format!("({choice})") } else { choice };
        let text = match method {
            "str" => format!("^{choice}$"),
            "beg" => format!("^{choice}"),
            "end" => format!("{choice}$"),
            "sub" | "reg" => choice,
            "dir" => format!("/{choice}(/|$)"),
            "dom" => format!(r"(^|[./]){choice}([.:/]|$)"),
            _ => return Err(format!("Forecourt has nothing like `-m {method}`")),
        };
        ignores_case |= subject == Subject::Method;
        Ok(pcre::matching(subject, &text, ignores_case, source, self.report).condition)
    }

    /// The header's fetch for a variable or a capture that only ever holds that header. Any other fetch stays as it is.
    pub fn resolved_fetch(&self, fetch: &str) -> String {
        let lines = || self.proxies.iter().flat_map(|proxy| proxy.section.children());
        let sources: Vec<String> = if fetch.starts_with("var(txn.") {
            let setters = lines().filter(|line| line.arg(0).strip_prefix("set-") == Some(fetch));
            setters.map(|line| line.args[1..].join(" ")).collect()
        } else if fetch == "capture.req.hdr(0)" {
            let first_capture = |proxy: &Proxy| {
                proxy.lines().find_map(|line| match (&*line.name, &line.words()[..]) {
                    ("capture", ["request", "header", name, ..]) => Some(format!("req.hdr({name})")),
                    ("http-request", ["capture", fetch, "len", _]) => Some((*fetch).into()),
                    ("http-request" | "declare", ["capture", ..]) => Some(String::new()),
                    _ => None,
                })
            };
            self.proxies.iter().filter_map(first_capture).collect()
        } else {
            Vec::new()
        };
        match sources.first().filter(|first| sources.iter().all(|other| other == *first)) {
            Some(only) if regex!(r"^(req\.)?f?hdr\([\w-]+\)$").is_match(only) => only.clone(),
            _ => fetch.into(),
        }
    }

    fn listed_in(&self, name: &str) -> Result<Vec<String>, String> {
        let path = self.home.join(name);
        let file = Loader::new(self.report).read(&path, None).map_err(|error| error.to_string())?;
        let lines = file.text.lines().map(str::trim);
        Ok(lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect())
    }
}
