//! Merges the sections that apply to a request into one per-directory configuration, as Apache does.

use std::collections::BTreeMap;
use std::time::Duration;

use super::access::AccessRules;
use super::media::{self, MediaTypes};
use super::{Translator, known, sections};
use crate::differences::STATUS_PAGE;
use crate::logic::{Case, Pattern, escape, regex};
use crate::model::{Route, Settings, size, span};
use crate::source::{Directive, is_among};

/// The names that Apache's usual `IndexIgnore` keeps out of a listing. They are no secrets.
const USUALLY_IGNORED: [&str; 9] = [".??*", "*~", "*#", "RCS", "CVS", "*,v", "*,t", "HEADER*", "README*"];

/// The merged settings of the sections that apply to some requests.
#[derive(Clone, Default, PartialEq)]
pub struct DirConfig {
    pub access: AccessRules,
    pub index: Option<Vec<String>>,
    /// The absolute path among the indexes, which answers for a folder that has none of the others.
    pub last_index: Option<String>,
    pub fallback: Option<String>,
    pub lists_folders: bool,
    /// Whether `IndexIgnore` keeps names out of a listing, which Forecourt cannot do.
    pub hides_names: bool,
    pub media: MediaTypes,
    pub forbids_links: bool,
    pub set_handler: SetHandler,
    pub forbids_php: bool,
    pub settings: Settings,
    /// Routes for settings that depend on a variable or an expression, the last one first.
    pub conditional: Vec<Route>,
    /// Whether `Header` replaces the `Cache-Control` of mod_expires, and does not only add to it.
    pub replaces_lifetime: bool,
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
        let applies = self.has_lifetimes && !self.replaces_lifetime && !own.has("expires");
        let mut lifetimes = if applies { self.lifetimes() } else { Vec::new() };
        if !lifetimes.is_empty() {
            // What `Header` adds to `Cache-Control` goes with each lifetime.
            let mut joined = own.clone().with("expires", "1s");
            joined.settle_lifetime();
            if let Some(more) = joined.remove("cache_control") {
                own.retain(|key| joined.has(key));
                lifetimes.iter_mut().for_each(|route| route.settings.set("cache_control", more.clone()));
            }
        }
        [self.conditional.clone(), lifetimes, vec![own.into()]].concat()
    }

    /// The routes for mod_expires, which leaves a lifetime of the application's own in force. Forecourt goes by a file's
    /// extension where Apache goes by the response's type, so a path that may be a page gets the lifetime of HTML.
    fn lifetimes(&self) -> Vec<Route> {
        let route = |pattern: &str, time| {
            Route::new(Case::path(Pattern::of(pattern)), Settings::one("default_expires", span(time)))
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
                    if !has_index {
                        (conf.index, conf.last_index, has_index) = (Some(Vec::new()), None, true);
                    }
                    self.add_indexes(directive, conf);
                }
                "fallbackresource" if regex!(r"[?$]|/\.").is_match(&first) => {
                    self.report.lost(source, "`fallback` takes only the plain path of a file")
                }
                "fallbackresource" => {
                    conf.fallback = Some(directive.arg(0).to_owned()).filter(|_| first != "disabled")
                }
                "indexignore" if directive.words().iter().all(|name| USUALLY_IGNORED.contains(name)) => {
                    self.report.remark(source, "a listing leaves out only the files that are never served")
                }
                "indexignore" => {
                    self.report.note(
                        source,
                        "Forecourt cannot keep names out of a listing, so these folders are not listed",
                    );
                    conf.hides_names = true;
                }
                "indexignorereset" if first == "on" => conf.hides_names = false,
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
                "addhandler" | "addtype" if first.contains("php") || first.contains("fcgi:") => {
                    self.add_php(directive, conf)
                }
                "addhandler" | "addtype" if media::extensions(directive, 1).any(|name| name == "php") => {
                    conf.forbids_php = !first.contains("fcgi");
                }
                "addhandler" if first == "type-map" => {
                    self.report.remark(source, "Forecourt does not choose among files by a type map")
                }
                "addtype" | "addencoding" | "addcharset" | "removetype" | "removeencoding"
                | "removecharset" => conf.media.apply(directive, self.report),
                "adddefaultcharset" => match &*first {
                    "off" => drop(conf.settings.remove("charset")),
                    "on" => conf.settings.set("charset", "iso-8859-1"),
                    _ => conf.settings.set("charset", first),
                },
                "defaulttype" if first.contains('/') => conf.settings.set("default_type", first),
                "defaulttype" => self.report.needless(source),
                "setenv" | "unsetenv" => {
                    _ = self.report.or_lost(source, self.set_env(directive, &mut conf.settings))
                }
                name if is_among("setenvif* browsermatch*", name) => {
                    self.report.or_lost(source, self.set_env_if(directive, conf));
                }
                name if name.starts_with("proxypassreverse") => {
                    self.report.or_lost(source, self.reverse(directive, &mut conf.settings));
                }
                "xsendfile" if first == "on" && self.sendfile_folders().is_empty() => self.report.lost(
                    source,
                    "give the folder of these files a route with `alias` and `internal = true`",
                ),
                "xsendfile" if first == "on" => {}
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

    fn add_indexes(&self, directive: &Directive, conf: &mut DirConfig) {
        for name in &directive.args {
            match name {
                _ if conf.last_index.is_some() || name == "disabled" => {}
                _ if name.starts_with('/') => conf.last_index = Some(name.clone()),
                // These need a handler that is reported by itself.
                _ if regex!(r"\.(cgi|pl|var)$").is_match(name) => {}
                _ if regex!(r"^[^./ ][^/ ]*$").is_match(name) => {
                    conf.index.get_or_insert_default().push(name.clone())
                }
                _ => self.report.lost(&directive.source, format!("`{name}` is not the plain name of a file")),
            }
        }
    }

    /// Applies an `AddHandler` or an `AddType` for PHP. Files of other extensions would be sent with their code, so
    /// they are refused.
    fn add_php(&self, directive: &Directive, conf: &mut DirConfig) {
        for extension in media::extensions(directive, 1) {
            if extension == "php" {
                conf.forbids_php = false;
            } else if extension.starts_with("ph") {
                self.report.remark(&directive.source, "Forecourt runs only files whose names end in .php");
            } else {
                self.report
                    .closed(&directive.source, format!("Forecourt cannot run `.{extension}` files as PHP"));
                let when = Case::path(Pattern::of(&format!(r"(?i)\.{}$", escape(&extension))));
                conf.conditional.push(Route::new(when, Settings::closed()));
            }
        }
    }

    fn options(&self, directive: &Directive, conf: &mut DirConfig) {
        let words: Vec<_> = directive.args.iter().map(|word| word.to_lowercase()).collect();
        let is_on = |name: &str| words.iter().any(|word| word.trim_start_matches('+') == name);
        if words.iter().any(|word| !word.starts_with(['+', '-']) || word.ends_with("followsymlinks")) {
            conf.forbids_links = !is_on("followsymlinks") && !is_on("all");
        }
        if words.iter().any(|word| !word.starts_with(['+', '-']) || word.ends_with("indexes")) {
            conf.lists_folders =
                (is_on("indexes") || is_on("all")) && self.preprocessor.has_module("autoindex_module");
        }
        if conf.forbids_links && is_on("symlinksifownermatch") {
            self.report.remark(
                &directive.source,
                "no link may lead out of the root now, unless you set `follow_symlinks`",
            );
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
                self.report.note(&directive.source, STATUS_PAGE);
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
