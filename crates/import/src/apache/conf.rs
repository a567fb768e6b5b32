//! Merges the sections that apply to a request into one per-directory configuration, as Apache does.

use std::collections::BTreeMap;
use std::time::Duration;

use super::access::AccessRules;
use super::{Translator, known, sections};
use crate::logic::{Case, Condition, Pattern, regex};
use crate::model::{Route, Settings, is_cache_header, is_forwarding, size, span};
use crate::source::{Directive, is_among};

/// The merged settings of the sections that apply to some requests.
#[derive(Clone, Default, PartialEq)]
pub struct DirConfig {
    pub access: AccessRules,
    pub index: Option<Vec<String>>,
    pub fallback: Option<String>,
    pub forbids_links: bool,
    pub set_handler: SetHandler,
    pub forbids_php: bool,
    settings: Settings,
    /// Routes for headers that depend on a variable or an expression, the last one first.
    conditional: Vec<Route>,
    has_lifetimes: bool,
    /// The lifetimes of mod_expires by media type. The default is under the empty string.
    lifetimes: BTreeMap<String, Duration>,
}

/// What `SetHandler` has chosen.
#[derive(Clone, Default, PartialEq)]
pub enum SetHandler {
    #[default]
    Unset,
    Files,
    /// PHP, with its FastCGI server unless it runs within Apache.
    Php(Option<String>),
    Cgi,
    /// A handler that Forecourt does not have, with the status to answer instead.
    Missing(u16),
}

impl DirConfig {
    /// The routes for the settings other than the handler and the guards.
    pub fn routes(&self) -> Vec<Route> {
        let mut own = self.settings.clone();
        own.settle_lifetime();
        let has_own_lifetime = own.has("expires") || own.has("response_headers.Cache-Control");
        let lifetimes = if self.has_lifetimes && !has_own_lifetime { self.lifetimes() } else { Vec::new() };
        [self.conditional.clone(), lifetimes, vec![own.into()]].concat()
    }

    /// The `expires` routes. Forecourt goes by a file's extension where Apache goes by the response's type, so a path
    /// that may be a page gets the lifetime of HTML.
    fn lifetimes(&self) -> Vec<Route> {
        let route = |pattern: &str, time| {
            Route::new(Case::path(Pattern::of(pattern)), Settings::one("expires", span(time)))
        };
        let mut by_time = BTreeMap::<Duration, Vec<&str>>::new();
        let mut seen = Vec::new();
        for (media_type, time) in self.lifetimes.iter().rev() {
            let extensions = known::extensions_of(media_type).into_iter().flat_map(|names| names.split('|'));
            for extension in extensions.filter(|extension| !seen.contains(extension)).collect::<Vec<_>>() {
                seen.push(extension);
                by_time.entry(*time).or_default().push(extension);
            }
        }
        let mut routes = Vec::new();
        for (time, mut names) in by_time {
            names.sort_unstable();
            routes.push(route(&format!(r"(?i)\.({})$", names.join("|")), time));
        }
        let (for_pages, default) = (self.lifetimes.get("text/html"), self.lifetimes.get(""));
        if let (Some(pages), Some(default)) = (for_pages, default) {
            routes.extend([route(r"(?i)\.(html?|php)$", *pages), route(r"\.\w+$", *default)]);
        }
        routes.extend(for_pages.or(default).map(|time| route("", *time)));
        routes
    }
}

impl Translator<'_, '_> {
    /// Merges one section's directives into `conf`. Nested sections are left to the caller.
    pub fn apply(&self, conf: &mut DirConfig, section: &[Directive], whole: usize) {
        conf.access.take_from(section, whole);
        let mut has_index = false;
        let is_setting = |line: &&Directive| !AccessRules::is_about(line) && !sections::is_section(line);
        for directive in section.iter().filter(is_setting) {
            let (source, first) = (&directive.source, directive.arg(0).to_lowercase());
            match &*directive.name {
                "directoryindex" => {
                    let names = directive.args.iter().map(|name| name.trim_start_matches('/').to_owned());
                    let names = names.filter(|name| {
                        regex!(r"^[^./ ][^/ ]*$").is_match(name)
                            && !regex!(r"^disabled$|\.(cgi|pl|var)$").is_match(name)
                    });
                    let earlier = conf.index.take().filter(|_| has_index);
                    conf.index = Some(earlier.into_iter().flatten().chain(names).collect());
                    has_index = true;
                }
                "fallbackresource" => {
                    conf.fallback = Some(directive.arg(0).to_owned()).filter(|_| first != "disabled")
                }
                "options" => self.options(directive, conf),
                "sethandler" => conf.set_handler = self.set_handler(directive),
                "forcetype" if first.contains("php") => conf.set_handler = SetHandler::Php(None),
                "forcetype" if first.contains('/') => conf.settings.set("content_type", directive.arg(0)),
                "php_flag" | "php_admin_flag" | "php_value" | "php_admin_value" if first == "engine" => {
                    conf.forbids_php = is_among("off 0 false", &directive.arg(1).to_lowercase());
                }
                "removehandler" | "removetype"
                    if directive.args.iter().any(|name| name.trim_start_matches('.') == "php") =>
                {
                    conf.forbids_php = true
                }
                "addhandler" | "addtype"
                    if directive.args.iter().skip(1).any(|name| name.trim_start_matches('.') == "php") =>
                {
                    conf.forbids_php = !first.contains("php") && !first.contains("fcgi");
                }
                "addhandler" if first == "type-map" => self.report.needless(source),
                "addtype" if !first.contains("php") => self.report.needless(source),
                "limitrequestbody" => match first.parse::<u64>() {
                    Ok(bytes) => {
                        conf.settings.set("max_body", size(if bytes == 0 { 1 << 40 } else { bytes }))
                    }
                    Err(_) => self.report.lost(source, "this is not a number of bytes"),
                },
                "errordocument" => {
                    self.report.or_lost(source, self.error_page(directive, &mut conf.settings));
                }
                "header" | "requestheader" => _ = self.report.or_lost(source, self.header(directive, conf)),
                "expiresactive" => conf.has_lifetimes = first == "on",
                "expiresdefault" | "expiresbytype" => {
                    self.report.or_lost(source, lifetime(directive, conf));
                }
                "cacheenable" | "cachedisable" => {
                    let is_off = directive.name == "cachedisable";
                    let path = directive.args.last().filter(|path| path.starts_with('/'));
                    let when = path.map_or(Case::ALWAYS, |path| Case::path(Pattern::prefix(path)));
                    conf.conditional.insert(0, Route::new(when, Settings::one("cache.bypass", is_off)));
                }
                "cachedefaultexpire" if first.parse::<u32>().is_ok() => {
                    conf.settings.set("cache.default_ttl", format!("{first}s"))
                }
                "alias" | "scriptalias" if directive.args.len() == 1 => {
                    self.report
                        .unanswered(source, "Forecourt follows an alias only if it names its own path");
                    conf.set_handler = SetHandler::Missing(501);
                }
                "sslrequiressl" => conf.access.needs_https = true,
                "authmerging" if first == "and" => {}
                "sslverifyclient" if first != "require" => {
                    conf.access.foreign.retain(|guard| guard.name != directive.name)
                }
                _ if known::is_foreign_guard(directive) || directive.has(&AccessRules::is_about) => {
                    conf.access.foreign.push(directive.clone())
                }
                "wsgiscriptalias" | "passengerenabled" | "jkmount" | "virtualdocumentroot" => {
                    self.report.lost(source, "Forecourt cannot answer this way, so it answers 501");
                    conf.set_handler = SetHandler::Missing(501);
                }
                _ => known::report(directive, self.report),
            }
        }
    }

    fn options(&self, directive: &Directive, conf: &mut DirConfig) {
        let words: Vec<_> = directive.args.iter().map(|word| word.to_lowercase()).collect();
        let is_on = |name: &str| words.iter().any(|word| word.trim_start_matches('+') == name);
        if words.iter().any(|word| !word.starts_with(['+', '-']) || word.ends_with("followsymlinks")) {
            conf.forbids_links = !is_on("followsymlinks") && !is_on("all");
        }
        if is_on("indexes") || is_on("all") {
            self.report.note(&directive.source, "Forecourt never lists a folder");
        }
        if is_on("multiviews") {
            self.report.lost(&directive.source, "Forecourt does not choose among files as MultiViews does");
        }
    }

    fn set_handler(&self, directive: &Directive) -> SetHandler {
        let name = directive.arg(0);
        match regex!(r"^proxy:(?:(unix:[^|]+)\|)?fcgi://([^/]*)").captures(name) {
            Some(found) => {
                SetHandler::Php(found.get(1).or(found.get(2)).map(|server| server.as_str().into()))
            }
            None if is_among("none default-handler !", &name.to_lowercase()) => SetHandler::Files,
            None if name.ends_with("-source") => SetHandler::Missing(404),
            None if name.contains("php") => SetHandler::Php(None),
            None if name == "cgi-script" => SetHandler::Cgi,
            None if is_among("server-status server-info balancer-manager", name) => {
                self.report.note(&directive.source, "`forecourt status` takes the place of this page");
                SetHandler::Missing(404)
            }
            None => {
                self.report.lost(&directive.source, "Forecourt cannot answer this way, so it answers 501");
                SetHandler::Missing(501)
            }
        }
    }

    fn error_page(&self, directive: &Directive, settings: &mut Settings) -> Result<(), String> {
        let (key, path) = (format!("error_page.{}", directive.arg(0)), directive.arg(1));
        if path.eq_ignore_ascii_case("default") {
            settings.remove(&key);
            return Ok(());
        }
        if !regex!(r"^[45]\d\d$").is_match(directive.arg(0))
            || !regex!(r"^/[^?%]+$").is_match(path)
            || path.ends_with(".php")
        {
            return Err("an error page can only be a file".into());
        }
        let file = self.file_for(path);
        if !file.is_file() && self.document_root().is_dir() {
            let reason = format!("there is no {}, so the page is Forecourt's own", file.display());
            self.report.note(&directive.source, reason);
            return Ok(());
        }
        settings.set(&key, file.display().to_string());
        Ok(())
    }

    fn header(&self, directive: &Directive, conf: &mut DirConfig) -> Result<(), String> {
        let is_request = directive.name == "requestheader";
        let mut words = directive.words();
        words.retain(|word| !is_among("always onsuccess early", &word.to_lowercase()));
        let condition =
            words.pop_if(|last| regex!(r"(?i)^(env|expr)=").is_match(last) && directive.args.len() > 2);
        let is_needless = words.get(1).is_some_and(|name| match is_request {
            true => is_forwarding(name) && words.get(2) != Some(&"https"),
            false => is_cache_header(name),
        });
        let is_usual_vary = matches!(words[..], [_, name, value, ..]
            if name.trim_end_matches(':').eq_ignore_ascii_case("vary")
                && is_among("accept-encoding user-agent", &value.to_lowercase()));
        if is_needless || is_usual_vary {
            self.report.needless(&directive.source);
            return Ok(());
        }
        let when = match condition.and_then(|last| last.split_once('=')) {
            Some((kind, text)) if kind.eq_ignore_ascii_case("expr") => {
                self.expression(text.trim_matches('"'), &directive.source)
            }
            Some((_, name)) => self
                .variable(name.trim_start_matches('!'), &directive.source)
                .negated_if(name.starts_with('!')),
            None => Condition::always(),
        };
        let (table, mut own) =
            (if is_request { "request_headers" } else { "response_headers" }, Settings::default());
        let settings = if when.is_always() { &mut conf.settings } else { &mut own };
        let action = words.first().map(|action| action.to_lowercase());
        let outcome = match (action.as_deref(), &words[words.len().min(1)..]) {
            (Some("unset"), [name]) => settings.set_header(table, name, None),
            (Some("set" | "setifempty" | "add" | "append" | "merge"), [name, value])
                if value.replace("%%", "").contains('%') =>
            {
                // The application trusts this header, so a visitor must not be able to set it.
                let _ = is_request && settings.set_header(table, name, None).is_ok();
                Err("a header's value cannot hold variables".into())
            }
            (Some("set" | "setifempty"), [name, value]) => {
                settings.set_header(table, name, Some(&value.replace("%%", "%")))
            }
            (Some("add" | "append" | "merge"), [name, value]) => {
                settings.add_header(table, name, &value.replace("%%", "%"))
            }
            _ => Err("Forecourt can only set a header to a text, or remove it".into()),
        };
        own.settle_lifetime();
        conf.conditional
            .splice(..0, Route::each(&when, own).into_iter().filter(|route| !route.settings.is_empty()));
        outcome
    }
}

/// Reads `ExpiresDefault` or `ExpiresByType`, with a time such as `access plus 1 month 2 days` or `A3600`.
fn lifetime(directive: &Directive, conf: &mut DirConfig) -> Result<(), String> {
    let media_type =
        if directive.name == "expiresbytype" { directive.arg(0).to_lowercase() } else { String::new() };
    let start = usize::from(!media_type.is_empty()).min(directive.args.len());
    let text = directive.args[start..].join(" ").to_lowercase();
    if !regex!(r"^(a\d+|(access|now)( plus)?( +\d+ +[a-z]+)+) *$").is_match(&text) {
        return Err("Forecourt counts a lifetime only from the request".into());
    }
    let term = |found: regex::Captures| {
        let units =
            [("y", 31_536_000), ("mo", 2_592_000), ("w", 604_800), ("d", 86_400), ("h", 3600), ("mi", 60)];
        let worth =
            units.iter().find(|(start, _)| found[2].starts_with(start)).map_or(1, |(_, worth)| *worth);
        found[1].parse::<u64>().unwrap_or(u64::MAX).saturating_mul(worth)
    };
    let seconds = regex!(r"(\d+) *([a-z]*)").captures_iter(&text).map(term).fold(0, u64::saturating_add);
    if !matches!(&*media_type, "" | "text/html") && known::extensions_of(&media_type).is_none() {
        return Err(format!("Forecourt goes by a file's extension, and knows none for `{media_type}`"));
    }
    conf.lifetimes.insert(media_type, Duration::from_secs(seconds));
    Ok(())
}
