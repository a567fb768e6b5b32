//! Translates HAProxy's configuration.

mod acl;
mod backend;
mod known;
mod parse;
mod rules;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::Program;
use crate::differences::TLS;
use crate::logic::precedence::{self, Block};
use crate::logic::{Condition, networks};
use crate::model::{Listen, Model, Route, Settings, Vhost, table};
use crate::report::Reporter;
use crate::source::{Directive, Error, Loader, SourceFile, is_among, last_named};

/// The longest chain of `defaults` sections that build on each other.
const MAX_LAYERS: usize = 32;

/// A section, with the `defaults` that it builds on, the outermost first.
struct Proxy<'a> {
    section: &'a Directive,
    defaults: Vec<&'a [Directive]>,
}

/// The state of one translation of HAProxy's files.
struct Translator<'a> {
    report: &'a Reporter,
    model: &'a mut Model,
    proxies: &'a [Proxy<'a>],
    home: PathBuf,
    /// The directives of the `global` sections.
    global: Vec<Directive>,
}

/// Adds the frontends in these files to the model.
pub fn read(files: &[&SourceFile], loader: &mut Loader, model: &mut Model) -> Result<(), Error> {
    let (mut sections, mut variables) = (Vec::new(), HashMap::new());
    for file in files {
        sections.extend(parse::sections(file, &mut variables)?);
    }
    let (mut proxies, mut defaults, report) = (Vec::new(), Vec::new(), loader.report);
    let mut named = HashMap::<&str, Vec<_>>::new();
    let home = files[0].folder().to_owned();
    let mut global = Vec::new();
    for section in &sections {
        let base = section.args.iter().skip_while(|word| *word != "from").nth(1);
        let base = base.and_then(|name| named.get(name.as_str())).cloned();
        match &*section.name {
            "defaults" => {
                defaults = base.unwrap_or_default();
                if defaults.len() == MAX_LAYERS {
                    return Err(section
                        .source
                        .error(format!("`defaults` build on each other more than {MAX_LAYERS} deep")));
                }
                defaults.push(section.children());
                named.insert(section.arg(0), defaults.clone());
            }
            "frontend" | "backend" | "listen" => {
                proxies.push(Proxy { section, defaults: base.unwrap_or_else(|| defaults.clone()) })
            }
            "global" => global.extend_from_slice(section.children()),
            _ => known::report(section, report),
        }
        if is_among("defaults global", &section.name) {
            report_rest(section, report);
        }
    }
    if let Some(user) = last_named(&global, "user") {
        model.top.set("user", user.arg(0));
    }
    model.notes.extend(report.take_comments());
    let mut reader = Translator { report, model, proxies: &proxies, home, global };
    for proxy in proxies.iter().filter(|proxy| proxy.section.name != "backend") {
        reader.frontend(proxy);
    }
    let is_used = |name: &str| {
        let mut lines = sections.iter().flat_map(Directive::children);
        lines.any(|line| line.name.ends_with("_backend") && line.arg(0) == name)
    };
    for proxy in
        proxies.iter().filter(|proxy| proxy.section.name == "backend" && !is_used(proxy.section.arg(0)))
    {
        report.note(&proxy.section.source, "nothing here leads to it, so it was not imported");
    }
    Ok(())
}

fn report_rest(section: &Directive, report: &Reporter) {
    section.children().iter().for_each(|directive| known::report(directive, report));
}

impl<'a> Proxy<'a> {
    /// The section's directives, after those of its defaults.
    fn lines(&self) -> impl DoubleEndedIterator<Item = &'a Directive> + use<'a> {
        self.defaults.clone().into_iter().flatten().chain(self.section.children())
    }

    /// The last directive with this name and, unless `first` is empty, with that first argument.
    fn last(&self, name: &str, first: &str) -> Option<&'a Directive> {
        self.lines().rfind(|line| line.name == name && (first.is_empty() || line.arg(0) == first))
    }
}

impl Translator<'_> {
    /// The path of a file whose name starts at the folder that `base`, a global directive, names.
    fn file(&self, base: &str, name: &str) -> PathBuf {
        self.home.join(last_named(&self.global, base).map_or("", |base| base.arg(0))).join(name)
    }

    fn frontend(&mut self, proxy: &Proxy) {
        let (section, source) = (proxy.section, &proxy.section.source);
        let has = |names: &str| proxy.lines().any(|line| is_among(names, &line.name));
        // A fragment may rely on defaults that are in another file.
        let is_http = proxy.last("mode", "").map_or(proxy.defaults.is_empty(), |mode| mode.arg(0) == "http");
        let default = proxy.last("default_backend", "").and_then(|line| self.backend(line.arg(0)));
        if has("disabled") || (has("stats") && !has("server use_backend default_backend")) {
            self.report.note(source, "it serves no site, so it was not imported");
        } else if !is_http && default.and_then(|backend| backend.last("mode", "http")).is_none() {
            self.report.lost(source, "Forecourt speaks only HTTP, and this has `mode tcp`");
        } else {
            let mut server = Vhost::new(Program::Haproxy, source);
            let old_form = Directive {
                args: section.args.iter().skip(1).filter(|arg| arg.contains(':')).cloned().collect(),
                ..section.clone()
            };
            let binds = section.children().iter().filter(|line| line.name == "bind");
            let binds = binds.chain(Some(&old_form).filter(|bind| !bind.args.is_empty()));
            let guards: Vec<_> = binds.flat_map(|bind| self.bind(bind, &mut server)).collect();
            if server.listens.is_empty() && !has("bind") {
                server.listens.push(Listen::everywhere(80));
            }
            report_rest(section, self.report);
            server.notes = self.report.take_comments();
            server.routes = [guards, self.routes(proxy)].concat();
            server.notes.extend(self.report.take_comments());
            self.model.servers.push(server);
        }
        self.model.notes.extend(self.report.take_comments());
    }

    /// Adds a `bind`'s addresses and certificate to the server. If it restricts access in a way that Forecourt cannot,
    /// this returns a route that refuses everybody.
    fn bind(&self, bind: &Directive, server: &mut Vhost) -> Option<Route> {
        let (words, source) = (bind.words(), &bind.source);
        let value = |name: &str| {
            words.windows(2).filter(|pair| pair[0] == name).map(|pair| pair[1]).collect::<Vec<_>>()
        };
        for address in bind.arg(0).split(',').filter(|address| !address.starts_with("quic")) {
            let listen = Listen::parse(address.trim_start_matches("ipv4@").trim_start_matches("ipv6@"));
            server.listens.extend(self.report.or_lost(source, listen).map(|listen| Listen {
                is_tls: words.contains(&"ssl"),
                has_proxy_header: words.contains(&"accept-proxy"),
                ..listen
            }));
        }
        match value("crt")[..] {
            [] if words.contains(&"ssl") => {
                self.report.lost(source, "give each site its certificate, in `tls`")
            }
            [] => {}
            [file] if !file.ends_with('/') && !self.file("crt-base", file).is_dir() => {
                let cert = self.file("crt-base", file).display().to_string();
                let key = Some(format!("{cert}.key"))
                    .filter(|key| std::path::Path::new(key).is_file())
                    .unwrap_or(cert.clone());
                server.tls = Some(table([("cert", cert.into()), ("key", key.into())]));
            }
            _ => self.report.lost(source, "a site has one certificate: give each its own, in `tls`"),
        }
        if words.iter().any(|word| is_among("ciphers* curves ssl-m* no-tlsv* force-tlsv* strict-sni", word)) {
            self.report.remark(source, TLS);
        }
        if value("verify").contains(&"optional") {
            self.report.note(source, "Forecourt asks for no client's certificate");
        }
        if words.contains(&"accept-proxy") {
            let reason = "a PROXY header is believed only from `trusted_proxies`, so list your proxy there";
            self.report.note(source, reason);
            server.trusts.extend(networks::parse("localhost").into_iter().flatten());
        }
        let lack = if value("verify").contains(&"required") {
            "Forecourt cannot check clients' certificates"
        } else if words.iter().any(|word| is_among("interface namespace", word)) {
            "Forecourt listens on addresses, not on interfaces"
        } else {
            return None;
        };
        self.report.closed(source, lack);
        Some(Settings::closed().into())
    }

    fn backend(&self, name: &str) -> Option<&Proxy<'_>> {
        self.proxies.iter().find(|proxy| proxy.section.name != "frontend" && proxy.section.arg(0) == name)
    }

    fn routes(&mut self, frontend: &Proxy) -> Vec<Route> {
        let own = self.rules(frontend, None);
        let mut choices: Vec<(Condition, &Directive)> = Vec::new();
        for line in frontend.lines().filter(|line| line.name == "use_backend") {
            let when = self.condition(&line.words()[line.args.len().min(1)..], frontend, &line.source);
            choices.push((when, line));
        }
        let is_own_backend = frontend.section.name == "listen" && frontend.last("server", "").is_some();
        let default = frontend.last("default_backend", "").filter(|_| !is_own_backend);
        choices.extend(
            default.or(is_own_backend.then_some(frontend.section)).map(|line| (Condition::always(), line)),
        );
        let mut blocks = Vec::new();
        for (when, line) in choices {
            let (name, proxies) = (line.arg(0), self.proxies);
            let backend =
                proxies.iter().find(|proxy| proxy.section.name != "frontend" && proxy.section.arg(0) == name);
            let (handlers, settings) = match backend {
                Some(backend) => self.backend_routes(backend, backend.section == frontend.section),
                None => {
                    self.report.lost(&line.source, "no backend has this name, so it answers 503");
                    (vec![Settings::status(503).into()], Vec::new())
                }
            };
            let mut notes = self.report.take_comments();
            let block = |when| Block {
                when,
                handlers: handlers.clone(),
                settings: settings.clone(),
                notes: std::mem::take(&mut notes),
                is_transparent: false,
            };
            blocks.extend(when.0.into_iter().map(block));
        }
        blocks.push(Block { handlers: vec![Settings::status(503).into()], ..Block::default() });
        [own, precedence::first_wins(&blocks)].concat()
    }

    /// A backend's handlers, and its other settings. The rules of a `listen` section are left out, because they have
    /// been read as a frontend's.
    fn backend_routes(&mut self, backend: &Proxy, is_frontend: bool) -> (Vec<Route>, Vec<Route>) {
        let waiting = self.report.take_comments();
        report_rest(backend.section, self.report);
        let pool = self.pool(backend).map(|mut pool| {
            pool.notes = self.report.take_comments();
            Settings::proxy(&self.model.add_pool(pool))
        });
        self.report.restore(waiting);
        let own = pool.unwrap_or(Settings::status(503));
        let rules = if is_frontend { Vec::new() } else { self.rules(backend, Some(&own)) };
        let (mut handlers, settings): (Vec<_>, Vec<_>) =
            rules.into_iter().partition(|route| route.settings.has_handler() || route.settings.is_empty());
        handlers.push(own.into());
        (handlers, settings)
    }
}

/// Parses a time in HAProxy's syntax, where a bare number is milliseconds.
fn duration(text: &str) -> Result<Duration, String> {
    let unit = if text.ends_with(|letter: char| letter.is_ascii_digit()) { "ms" } else { "" };
    let text = format!("{text}{unit}");
    text.parse::<forecourt_config::Span>()
        .map(|span| span.0)
        .map_err(|_| format!("`{text}` is not a length of time"))
}
