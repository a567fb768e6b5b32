//! Translates the rules that a frontend or a backend applies to requests and responses.

use super::{Proxy, Translator};
use crate::logic::precedence::single_pass;
use crate::logic::{Case, Condition, Pattern, Subject, pcre, regex};
use crate::model::{NewUrl, Route, Settings, UrlPart, own_request_header, own_response_header, virtual_host};
use crate::source::{Directive, is_among};

/// The translation of a rule's action.
enum RuleAction {
    /// A route, with a condition that applies besides the rule's own.
    Routes(Condition, Route),
    /// A 501 in the place of a redirect that cannot be translated.
    Unanswered(Settings),
    /// The following rules of the same kind are skipped.
    Stop,
    Nothing,
}

/// The position of a rule's kind in the order in which HAProxy runs them, whatever their order in the file.
fn phase(line: &Directive) -> Option<usize> {
    Some(match &*line.name {
        "tcp-request" => ["connection", "session", "content"].iter().position(|kind| *kind == line.arg(0))?,
        "monitor-uri" => 3,
        "block" => 4,
        "http-request" => 5,
        name if name.starts_with("req") => 6,
        "redirect" => 7,
        "http-response" | "http-after-response" | "rspadd" | "rspdel" | "rspidel" => 8,
        _ => return None,
    })
}

impl Translator<'_> {
    /// The routes for a section's rules. For a backend, `pool` has the settings that send requests to it.
    pub fn rules(&self, proxy: &Proxy, pool: Option<&Settings>) -> Vec<Route> {
        let mut lines: Vec<_> = proxy.lines().filter_map(|line| Some((phase(line)?, line))).collect();
        lines.sort_by_key(|(phase, _)| *phase);
        let (mut handlers, mut moves, mut settings) = (Vec::new(), Vec::new(), Vec::new());
        let mut stopped = (0, Condition::NEVER);
        for (phase, line) in lines {
            let words = line.words();
            let (action, condition) = words.split_at(
                words.iter().position(|word| matches!(*word, "if" | "unless")).unwrap_or(words.len()),
            );
            let (routes, notes) = self.report.comments_on(|| {
                if let Some(rate) = rate_limit(action, condition, proxy) {
                    return vec![Settings::one("rate", rate).into()];
                }
                let when = || {
                    let own = self.condition(condition, proxy, &line.source);
                    if stopped.0 == phase { own.without(&stopped.1) } else { own }
                };
                match self.report.or_lost(&line.source, self.action(line, action, pool)) {
                    Some(RuleAction::Routes(_, route)) if route.settings.is_empty() => Vec::new(),
                    Some(RuleAction::Routes(own, route)) => route.within(&when().and(&own)),
                    Some(RuleAction::Unanswered(settings)) => Route::each(&when().certain(), settings),
                    Some(RuleAction::Stop) => {
                        let when = when();
                        stopped = (phase, if stopped.0 == phase { stopped.1.or(&when) } else { when });
                        Vec::new()
                    }
                    Some(RuleAction::Nothing) | None => Vec::new(),
                }
            });
            handlers.extend(Route::for_notes(notes).map(|route| (route, false)));
            for route in routes {
                match &route.settings {
                    // A route with a pool must not come before a refusal that follows it.
                    own if own.has("pool") => moves.push(route),
                    own if own.has_handler() => handlers.push((route, true)),
                    _ => settings.insert(0, route),
                }
            }
        }
        if !moves.is_empty() && proxy.lines().any(|line| is_among("deny auth reject", line.arg(0))) {
            self.report.note(&proxy.section.source, "its access rules see the path as the visitor sent it");
        }
        [single_pass(handlers, &[]).0, moves, settings].concat()
    }

    fn action(
        &self,
        line: &Directive,
        words: &[&str],
        pool: Option<&Settings>,
    ) -> Result<RuleAction, String> {
        let always = |settings: Settings| RuleAction::Routes(Condition::always(), settings.into());
        let needless = || {
            self.report.needless(&line.source);
            Ok(RuleAction::Nothing)
        };
        let value = |name: &str| words.windows(2).find(|pair| pair[0] == name).map(|pair| pair[1]);
        let status =
            |name: &str, default: u16| value(name).and_then(|status| status.parse().ok()).unwrap_or(default);
        let is_request = line.name == "http-request" || line.name == "reqadd";
        match (&*line.name, words) {
            ("monitor-uri", [path]) => Ok(RuleAction::Routes(
                Case::path(Pattern::exact(path)).into(),
                Settings::respond(200, "ok")?.into(),
            )),
            ("tcp-request", [_, "accept"]) | ("http-request", ["allow"]) => Ok(RuleAction::Stop),
            ("tcp-request", [_, "reject" | "silent-drop"])
            | ("http-request", ["reject" | "silent-drop" | "tarpit", ..]) => {
                self.report.note(&line.source, "Forecourt answers 403 instead of hanging up");
                Ok(always(Settings::status(403)))
            }
            ("block", _) | ("http-request", ["deny", ..]) => {
                let status = status("deny_status", status("status", 403)).max(400);
                Ok(always(Settings::respond(status, value("string").unwrap_or_default())?))
            }
            ("http-request", ["auth", ..]) => {
                let reason = "Forecourt takes passwords only from a file like Apache's, in `auth`";
                self.report.closed(&line.source, reason);
                Ok(always(Settings::closed()))
            }
            (name, _)
                if regex!("^reqi?(deny|tarpit)$").is_match(name)
                    || words.first().is_some_and(|word| is_among("deny lua.* send-spoe-group", word)) =>
            {
                self.report.closed(&line.source, "Forecourt cannot check this");
                Ok(always(Settings::closed()))
            }
            ("http-request", ["return", ..])
                if value("file").or(value("lf-file")).or(value("lf-string")).or(value("hdr")).is_none() =>
            {
                let mut settings =
                    Settings::respond(status("status", 200), value("string").unwrap_or_default())?;
                if let Some(name) = value("content-type").filter(|name| *name != "text/plain") {
                    settings.set("content_type", name);
                }
                Ok(always(settings))
            }
            ("http-request", ["return" | "use-service", ..]) => {
                Ok(always(self.report.unanswered(&line.source, "Forecourt cannot answer this way")))
            }
            ("redirect", rest) | ("http-request", ["redirect", rest @ ..]) => {
                Ok(match redirect(rest, status("code", 302)) {
                    Ok(route) => RuleAction::Routes(Condition::always(), route),
                    Err(cause) => RuleAction::Unanswered(self.report.unanswered(&line.source, &cause)),
                })
            }
            (
                "http-request",
                [kind @ ("set-path" | "replace-path" | "set-uri" | "replace-uri"), rest @ ..],
            ) => {
                let (found, text): (pcre::Match, _) = match rest {
                    [pattern, text] => {
                        (pcre::matching(Subject::Path, pattern, false, &line.source, self.report), text)
                    }
                    [text] => (Condition::always().into(), text),
                    _ => return Err("it needs a path".into()),
                };
                let route = match (pool, virtual_host(text)) {
                    (Some(pool), Some(path)) => pool.clone().with("site_path", path).into(),
                    (Some(pool), None) if pool.has("pool") => {
                        NewUrl::new(&pieces(text, found.groups.as_ref())?, *kind != "set-uri")?
                            .proxy(pool.clone())?
                    }
                    _ => NewUrl::new(&pieces(text, found.groups.as_ref())?, *kind != "set-uri")?.rewrite()?,
                };
                Ok(RuleAction::Routes(found.condition, route))
            }
            ("http-request", ["cache-use", _]) => Ok(always(Settings::one("cache.bypass", false))),
            (_, [word, ..]) | ("tcp-request", [_, word, ..])
                if is_among("cache-store capture track-sc* set-log-level set-var*", word) =>
            {
                needless()
            }
            ("rspdel" | "rspidel", [pattern]) => {
                let name = regex!(r"^\^([\w-]+)(:.*)?$")
                    .captures(pattern)
                    .ok_or("Forecourt removes a header only by its name")?;
                let mut settings = Settings::default();
                settings.set_header("response_headers", &name[1], None).map(|()| always(settings))
            }
            ("reqadd" | "rspadd", [text]) => {
                let (name, value) = text.split_once(':').ok_or("this is not a header")?;
                self.header(line, is_request, name, Some(value.trim())).map(always)
            }
            (_, ["set-header" | "add-header", name, _])
                if name.eq_ignore_ascii_case("x-forwarded-proto") && line.source.text.contains("ssl_fc") =>
            {
                needless()
            }
            (_, ["add-header", name, value])
                if is_among("vary set-cookie cookie", &name.to_lowercase())
                    && own_response_header(name, Some(value)).is_none() =>
            {
                Err(format!("Forecourt can only replace `{name}`, not add to it"))
            }
            (_, ["set-header" | "add-header", name, value]) => {
                self.header(line, is_request, name, Some(value)).map(always)
            }
            (_, ["del-header", name]) => self.header(line, is_request, name, None).map(always),
            _ => Err("Forecourt has nothing like it".into()),
        }
    }

    fn header(
        &self,
        line: &Directive,
        is_request: bool,
        name: &str,
        value: Option<&str>,
    ) -> Result<Settings, String> {
        let (table, mut settings) =
            (if is_request { "request_headers" } else { "response_headers" }, Settings::default());
        let verdict =
            if is_request { own_request_header(name, value) } else { own_response_header(name, value) };
        if let Some(verdict) = verdict {
            self.report.weighed(&line.source, verdict);
            return Ok(settings);
        }
        let fetch = value.and_then(|value| value.strip_prefix("%[")?.strip_suffix(']'));
        let is_origin =
            fetch.is_some_and(|fetch| self.resolved_fetch(fetch).to_lowercase().ends_with("hdr(origin)"));
        if is_origin && name.eq_ignore_ascii_case("access-control-allow-origin") {
            settings.reflect_origin();
            return Ok(settings);
        }
        let has_variables = value.is_some_and(|value| value.replace("%%", "").contains('%'));
        if has_variables && !is_request {
            return Err("a header's value cannot hold variables".into());
        }
        // The application trusts this header, so a visitor must not be able to set it.
        if has_variables {
            self.report
                .lost(&line.source, "a header's value cannot hold variables, so the header is removed");
        }
        let value = value.filter(|_| !has_variables).map(|value| value.replace("%%", "%"));
        settings.set_header(table, name, value.as_deref())?;
        settings.settle_lifetime();
        Ok(settings)
    }
}

/// The `rate` for a rule such as `deny if { sc_http_req_rate(0) gt 20 }`, whose table counts by the client's address.
fn rate_limit(action: &[&str], condition: &[&str], proxy: &Proxy) -> Option<String> {
    let acl = |name: &str| {
        let line = proxy.lines().find(|line| line.name == "acl" && line.arg(0) == name)?;
        Some(line.args[1..].join(" "))
    };
    let test = match condition {
        ["if", name] => acl(name)?,
        ["if", "{", inside @ .., "}"] => inside.join(" "),
        _ => return None,
    };
    let most = regex!(r"^(?:sc\d?|src)_http_req_rate(?:\(\d?\))? g[te] ([1-9]\d{0,5})$")
        .captures(&test)
        .filter(|_| action.first() == Some(&"deny"))?;
    let tracks_all = proxy.lines().any(|line| regex!(r"track-sc\d src$").is_match(&line.source.text));
    let period = regex!(r"http_req_rate\(([1-9]\d{0,4}[smh])\)")
        .captures(&proxy.last("stick-table", "")?.source.text)
        .filter(|_| tracks_all)?;
    Some(format!("{}/{}", &most[1], &period[1]))
}

fn redirect(words: &[&str], status: u16) -> Result<Route, String> {
    let [kind, text, options @ ..] = words else { return Err("it needs a destination".into()) };
    if options.iter().any(|option| option.ends_with("-cookie")) {
        return Err("a redirect cannot set a cookie".into());
    }
    let mut pieces = match *kind {
        "scheme" => vec![UrlPart::Text(format!("{text}://")), UrlPart::Variable("host")],
        "prefix" if *text == "/" => Vec::new(),
        _ => pieces(text, None)?,
    };
    pieces.extend((*kind != "location").then_some(UrlPart::Variable("path")));
    pieces.extend(options.contains(&"append-slash").then(|| UrlPart::Text("/".into())));
    NewUrl::new(&pieces, *kind != "location" && !options.contains(&"drop-query"))?.redirect(status)
}

fn pieces(text: &str, groups: Option<&(Subject, Pattern)>) -> Result<Vec<UrlPart>, String> {
    let piece = |part: &str| {
        Ok(match (&*part.to_lowercase(), groups) {
            ("%[path]" | "%hp" | "%hpo", _) => vec![UrlPart::Variable("path")],
            ("%[url]" | "%[pathq]" | "%[capture.req.uri]" | "%hu", _) => {
                vec![UrlPart::Variable("path"), UrlPart::Query]
            }
            ("%[query]" | "%hq", _) => vec![UrlPart::Query],
            ("%[hdr(host)]" | "%[req.hdr(host)]", _) => vec![UrlPart::Variable("host")],
            (lower, _) if regex!(r"^%\[(req\.)?hdr\(host\),regsub\(\^www\\?\.,,?i?\)\]$").is_match(lower) => {
                vec![UrlPart::Variable("domain")]
            }
            ("%%", _) => vec![UrlPart::Text("%".into())],
            (_, Some((subject, pattern))) if part.len() == 2 && part.starts_with('\\') => {
                vec![UrlPart::Group(subject.clone(), pattern.clone(), part[1..].into())]
            }
            _ if part.starts_with('%') => return Err(format!("a destination cannot hold `{part}`")),
            _ => vec![UrlPart::Text(part.into())],
        })
    };
    let parts =
        regex!(r"%\[[^\]]*\]|%%|%[A-Za-z]*|\\\d|[^%\\]+|.").find_iter(text).map(|part| piece(part.as_str()));
    Ok(parts.collect::<Result<Vec<_>, _>>()?.concat())
}
