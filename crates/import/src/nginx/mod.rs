//! Translates nginx's configuration.

mod cache;
mod condition;
mod fastcgi;
mod forward_auth;
mod guards;
mod handler;
mod known;
mod location;
mod origin_urls;
mod parse;
mod rules;
mod scope;
mod settings;
mod try_files;
mod upstream;
mod variables;
mod varying;

use std::collections::HashMap;
use std::path::PathBuf;

use crate::Program;
use crate::differences::ACCESS_LOG;
use crate::logic::{Subject, pcre};
use crate::model::{Listen, Model, Vhost, table};
use crate::report::{Reporter, SourceLine};
use crate::source::{Directive, Error, Loader, SourceFile, all_named, is_among};
use scope::Scope;

/// The state of one translation of nginx's files.
struct Translator<'a> {
    report: &'a Reporter,
    model: &'a mut Model,
    /// The directory at which relative file names start.
    home: PathBuf,
    /// The upstreams, maps and zones, by kind and name.
    defined: HashMap<(&'a str, String), &'a Directive>,
    /// Where the server that is being read begins. The next three fields are also about that server.
    server_source: SourceLine,
    server_names: Vec<String>,
    port: u16,
    /// The paths that `auth_request` names.
    auth_paths: Vec<String>,
}

/// Adds the servers in these files to the model.
pub fn read(files: &[&SourceFile], loader: &mut Loader, model: &mut Model) -> Result<(), Error> {
    let home = files[0].home(&["nginx.conf"]);
    let mut all = Vec::new();
    for file in files {
        if !loader.has_read(file) {
            let home = file.home(&["nginx.conf"]);
            all.extend(loader.within(file, |loader, file| parse::load(file, &home, loader, 0))?);
        }
    }
    let http = as_http_block(all);
    let mut reader = Translator {
        report: loader.report,
        model,
        home,
        defined: HashMap::new(),
        server_source: SourceLine::default(),
        server_names: Vec::new(),
        port: 80,
        auth_paths: Vec::new(),
    };
    for directive in &http {
        reader.define(directive);
    }
    let scope = reader.enter(&Scope::default(), &http);
    for log in all_named(&http, "access_log") {
        match log.arg(0) {
            "off" => reader.report.needless(&log.source),
            _ => reader.report.note(&log.source, ACCESS_LOG),
        }
    }
    reader.model.notes.extend(reader.report.take_comments());
    for directive in http.iter().filter(|directive| directive.name == "server") {
        reader.server(directive, &scope);
    }
    Ok(())
}

/// The directives as the content of an `http` block. A file may hold a whole configuration, the content of `http`, or
/// the content of a server.
fn as_http_block(all: Vec<Directive>) -> Vec<Directive> {
    let inside = |directive: Directive| {
        if directive.name == "http" { directive.block.unwrap_or_default() } else { vec![directive] }
    };
    let all: Vec<_> = all.into_iter().flat_map(inside).collect();
    let of_server = "location listen server_name rewrite return if try_files proxy_pass fastcgi_pass";
    let is_of_server = |directive: &Directive| is_among(of_server, &directive.name);
    let has_server = all.iter().any(|directive| directive.name == "server");
    let Some(first) =
        all.iter().find(|directive| is_of_server(directive) || (!has_server && directive.name == "root"))
    else {
        return all;
    };
    let source = first.source.clone();
    let (own, mut http): (Vec<_>, Vec<_>) = all.into_iter().partition(is_of_server);
    http.push(Directive { name: "server".into(), args: Vec::new(), block: Some(own), source });
    http
}

impl<'a> Translator<'a> {
    fn define(&mut self, directive: &'a Directive) {
        let zone = || directive.args.iter().find_map(|arg| arg.strip_prefix("zone=")?.split(':').next());
        let name = match &*directive.name {
            "upstream" => directive.arg(0),
            "map" | "geo" => directive.args.last().map_or("", |name| name.trim_start_matches('$')),
            "limit_req_zone" => zone().unwrap_or_default(),
            "user" => return self.model.top.set("user", directive.arg(0)),
            _ => return,
        };
        self.defined.insert((&directive.name, name.to_lowercase()), directive);
    }

    fn find(&self, kind: &'static str, name: &str) -> Option<&'a Directive> {
        self.defined.get(&(kind, name.to_lowercase())).copied()
    }

    fn server(&mut self, block: &Directive, http: &Scope) {
        let mut server = Vhost::new(Program::Nginx, &block.source);
        let has_old_switch =
            block.children().iter().any(|directive| directive.name == "ssl" && directive.arg(0) == "on");
        let mut listens = 0;
        for directive in block.children() {
            if directive.name == "listen" {
                listens += 1;
                server.listens.extend(
                    self.report.or_lost(&directive.source, listen(directive, has_old_switch)).flatten(),
                );
            } else if directive.name == "server_name" {
                directive.args.iter().for_each(|name| self.add_name(&mut server, name, directive));
            }
        }
        for log in all_named(block.children(), "access_log") {
            let is_usual = matches!(log.arg(1), "" | "combined") && !log.source.text.contains("if=");
            server.log_to(log.arg(0), &self.home, is_usual, &log.source, self.report);
        }
        if listens == 0 {
            server.listens.extend(Listen::parse("80"));
        }
        (self.server_source, self.server_names) = (block.source.clone(), server.names.clone());
        self.port = server.listens.first().map_or(80, |listen| listen.address.port());
        let scope = self.enter(http, block.children());
        self.auth_paths = forward_auth::paths(block, &scope);
        if let (Some(cert), Some(key)) = (&scope.certificate, &scope.key) {
            server.tls = Some(table([("cert", cert.as_str().into()), ("key", key.as_str().into())]));
        }
        server.trusts = scope.trusts.clone();
        server.mentions_wordpress =
            block.has(&|directive| directive.source.text.contains("wordpress_logged_in"));
        server.notes = self.report.take_comments();
        server.routes = self.routes(block.children(), scope);
        server.notes.extend(self.report.take_comments());
        self.model.servers.push(server);
    }

    fn add_name(&self, server: &mut Vhost, name: &str, directive: &Directive) {
        let names = match (name.strip_prefix('~'), name.strip_prefix('.')) {
            _ if matches!(name, "_" | "") => Vec::new(),
            (Some(text), _) => {
                let groups =
                    pcre::matching(Subject::Host, text, true, &directive.source, &Reporter::default()).groups;
                groups.and_then(|(_, pattern)| pattern.texts()).unwrap_or_else(|| vec![name.into()])
            }
            (_, Some(domain)) => vec![domain.into(), format!("*.{domain}")],
            _ => vec![name.into()],
        };
        for name in names {
            self.report.or_lost(&directive.source, server.add_name(&name));
        }
    }
}

/// Parses `listen`. `None` for QUIC, which Forecourt offers on every TLS address anyway.
fn listen(directive: &Directive, has_old_switch: bool) -> Result<Option<Listen>, String> {
    let has = |word: &str| directive.words().contains(&word);
    let (is_tls, is_default) = (has("ssl") || has_old_switch, has("default_server") || has("default"));
    let has_proxy_header = has("proxy_protocol");
    let listen = Listen { is_tls, is_default, has_proxy_header, ..Listen::parse(directive.arg(0))? };
    Ok(if has("quic") || has("http3") { None } else { Some(listen) })
}
