//! Translates Apache's configuration, and the `.htaccess` files under its directories.

mod access;
mod conf;
mod environment;
mod expression;
mod folder_rules;
mod headers;
mod host;
mod htaccess;
mod known;
mod mappings;
mod media;
mod parse;
mod proxy;
mod rewrite;
mod rewrite_cond;
mod sections;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::Program;
use crate::differences::{ACCESS_LOG, CLIENT_ADDRESS};
use crate::logic::networks;
use crate::model::{Listen, Model, Vhost, table};
use crate::report::{Reporter, SourceLine};
use crate::source::{Directive, Error, Loader, SourceFile, absolute, all_named, is_among, last_named};
use parse::Preprocessor;
use rewrite::has_option;

/// The state of one translation of Apache's files.
struct Translator<'a, 'r> {
    report: &'r Reporter,
    model: &'a mut Model,
    loader: &'a mut Loader<'r>,
    preprocessor: Preprocessor,
    /// The `.htaccess` files that have been named or found, by folder.
    htaccess: BTreeMap<PathBuf, Vec<Directive>>,
    /// The directories whose `.htaccess` files were written by WordPress.
    wordpress: Vec<PathBuf>,
    /// The directives for the host that is being read: the main server's, and then its own.
    all: Vec<Directive>,
    /// Where that host's own directives stand.
    own: Vec<SourceLine>,
    port: u16,
    /// The `ProxyPassMatch` that names a FastCGI server.
    php_pass: Option<Directive>,
}

/// Adds the servers in these files to the model.
pub fn read(files: &[&SourceFile], loader: &mut Loader, model: &mut Model) -> Result<(), Error> {
    let (htaccess, wordpress, all, own) = Default::default();
    let preprocessor = Preprocessor::new(files[0]);
    let mut reader = Translator {
        report: loader.report,
        model,
        loader,
        preprocessor,
        htaccess,
        wordpress,
        all,
        own,
        port: 80,
        php_pass: None,
    };
    let mut main = Vec::new();
    for file in files {
        if is_htaccess(file) {
            reader.add_htaccess(file)?;
        } else if !reader.loader.has_read(file) {
            main.extend(
                reader.loader.within(file, |loader, file| reader.preprocessor.load(file, loader, 0))?,
            );
        }
    }
    let (hosts, mut main): (Vec<_>, Vec<_>) =
        main.into_iter().partition(|directive| directive.name == "virtualhost");
    let top = files.iter().filter(|file| is_htaccess(file)).min_by_key(|file| file.path.components().count());
    let source = main.first().map_or_else(|| files[0].line(1, ""), |first| first.source.clone());
    if let Some(top) =
        top.filter(|_| hosts.is_empty() && main.iter().all(|directive| directive.name != "documentroot"))
    {
        main.push(Directive::new("documentroot", vec![top.folder().display().to_string()], &source));
    }
    if let Some(user) =
        main.iter().rfind(|directive| directive.name == "user" && !directive.arg(0).starts_with(['$', '#']))
    {
        reader.model.top.set("user", user.arg(0));
    }
    let listens = main.iter().filter(|directive| directive.name == "listen");
    let listens: Vec<_> = listens
        .filter_map(|directive| reader.report.or_lost(&directive.source, listen(directive.arg(0))))
        .collect();
    report_main_server(&main, &hosts, &listens, reader.report);
    for log in all_named(&main, "customlog transferlog").filter(|_| !hosts.is_empty()) {
        reader.report.note(&log.source, ACCESS_LOG);
    }
    reader.model.notes.extend(reader.report.take_comments());
    for host in &hosts {
        let read = |address: &String| reader.report.or_lost(&host.source, addresses(address, &listens));
        let own = host.args.iter().filter_map(read);
        let server = Vhost { listens: own.flatten().collect(), ..Vhost::new(Program::Apache, &host.source) };
        reader.server(server, &main, host.children())?;
    }
    if hosts.is_empty() {
        let listens = if listens.is_empty() { vec![Listen::everywhere(80)] } else { listens };
        let source = SourceLine { text: "".into(), ..source };
        reader.server(Vhost { listens, ..Vhost::new(Program::Apache, &source) }, &[], &main)?;
    }
    Ok(())
}

/// Reports a main server that still answers beside virtual hosts, on a port that none of them has.
fn report_main_server(main: &[Directive], hosts: &[Directive], listens: &[Listen], report: &Reporter) {
    let texts = hosts.iter().flat_map(|host| &host.args);
    let taken: Vec<_> = texts.flat_map(|text| addresses(text, listens).unwrap_or_default()).collect();
    let mut ports = listens.iter().map(|listen| listen.address.port());
    if !hosts.is_empty()
        && let Some(port) = ports.find(|port| taken.iter().all(|own| own.address.port() != *port))
        && let Some(site) = main.iter().find(|directive| is_among("documentroot proxypass", &directive.name))
    {
        let reason = format!("no `<VirtualHost>` has port {port}, where this is served: put it in one");
        report.lost(&site.source, reason);
    }
}

/// Whether the file is a `.htaccess` file, by its name or by rules that only work in one.
fn is_htaccess(file: &SourceFile) -> bool {
    let is_named =
        file.path.file_name().is_some_and(|name| name.to_string_lossy().to_lowercase().contains("htaccess"));
    let is_of_server = crate::logic::regex!(
        r"(?im)^\s*(<(VirtualHost|Directory|Location)|DocumentRoot|Listen|ProxyPass|Alias)"
    )
    .is_match(&file.text);
    is_named
        || (!is_of_server
            && crate::logic::regex!(r#"(?im)^\s*(RewriteBase|RewriteRule\s+"?\^[\w(])"#).is_match(&file.text))
}

/// Parses `Listen`. A bare port takes IPv6 too.
fn listen(text: &str) -> Result<Listen, String> {
    text.trim_start_matches("*:").parse().map(Listen::everywhere).or_else(|_| Listen::parse(text))
}

/// The addresses on which a `<VirtualHost>` with this argument gets requests.
fn addresses(text: &str, listens: &[Listen]) -> Result<Vec<Listen>, String> {
    let has_port = crate::logic::regex!(r":\d+$").is_match(text);
    let bare = text.trim_end_matches(":*");
    // A host's name stands for whatever address it has.
    let own = Listen::parse(bare)
        .or_else(|_| Listen::parse(&format!("*:{}", bare.rsplit_once(':').map_or("80", |(_, port)| port))))?;
    let is_any = own.address.ip().is_unspecified();
    let fitting = listens.iter().filter(|listen| !has_port || listen.address.port() == own.address.port());
    let narrowed = |listen: &Listen| match is_any {
        true => *listen,
        false => Listen { address: (own.address.ip(), listen.address.port()).into(), ..*listen },
    };
    let found: Vec<_> = fitting.map(narrowed).collect();
    let fallback = if is_any { Listen::everywhere(own.address.port()) } else { own };
    Ok(if found.is_empty() { vec![fallback] } else { found })
}

impl Translator<'_, '_> {
    fn server(&mut self, mut server: Vhost, main: &[Directive], own: &[Directive]) -> Result<(), Error> {
        // A virtual host has rules of its own, unless it asks for the main server's or they are handed down.
        let inherits = ["inherit", "inheritbefore"].iter().any(|option| has_option(own, option))
            || (["inheritdown", "inheritdownbefore"].iter().any(|option| has_option(main, option))
                && !has_option(own, "ignoreinherit"));
        let inherited =
            main.iter().filter(|directive| inherits || !is_among("rewriterule rewritecond", &directive.name));
        self.all = inherited.chain(own).cloned().collect();
        self.own = own.iter().map(|directive| directive.source.clone()).collect();
        self.port = server.listens.first().map_or(80, |listen| listen.address.port());
        for directive in all_named(own, "servername serveralias") {
            for name in &directive.args {
                let name = crate::logic::regex!(r"^\w+://|:\d+$").replace_all(name, "");
                self.report.or_lost(&directive.source, server.add_name(&name));
            }
        }
        if self.last("sslengine").is_some_and(|engine| engine.arg(0).eq_ignore_ascii_case("on"))
            || (self.port == 443 && self.last("sslcertificatefile").is_some())
        {
            server.listens.iter_mut().for_each(|listen| listen.is_tls = true);
            let file =
                |name| self.last(name).map(|directive| self.path(directive.arg(0)).display().to_string());
            let (cert, key) = (file("sslcertificatefile"), file("sslcertificatekeyfile"));
            server.tls =
                cert.map(|cert| table([("key", key.unwrap_or(cert.clone()).into()), ("cert", cert.into())]));
        }
        if self.last("remoteipproxyprotocol").is_some_and(|switch| switch.arg(0).eq_ignore_ascii_case("on")) {
            server.listens.iter_mut().for_each(|listen| listen.has_proxy_header = true);
        }
        for directive in all_named(&self.all, "remoteipinternalproxy remoteiptrustedproxy") {
            for text in &directive.args {
                let networks = networks::parse(text).ok_or(format!("`{text}` is not an address"));
                server.trusts.extend(self.report.or_lost(&directive.source, networks).unwrap_or_default());
            }
        }
        if let Some(header) = self.last("remoteipheader") {
            // Without a list of proxies, Apache believes everybody's header.
            if server.trusts.is_empty() || !header.arg(0).eq_ignore_ascii_case("x-forwarded-for") {
                self.report.note(&header.source, CLIENT_ADDRESS);
            }
        }
        for log in all_named(own, "customlog transferlog") {
            let is_usual = log.args.len() == 2 && log.arg(1) == "combined";
            server.log_to(log.arg(0), &self.preprocessor.server_root, is_usual, &log.source, self.report);
        }
        server.routes = self.routes(&server.source)?;
        server.mentions_wordpress = self.wordpress.contains(&self.document_root());
        server.notes = self.report.take_comments();
        self.model.servers.push(server);
        Ok(())
    }

    fn add_htaccess(&mut self, file: &SourceFile) -> Result<(), Error> {
        if file.text.contains("BEGIN WordPress") {
            self.wordpress.push(file.folder().into());
        }
        let directives = self.preprocessor.load(file, self.loader, 0)?;
        self.htaccess.insert(file.folder().into(), directives);
        Ok(())
    }

    fn last(&self, name: &str) -> Option<&Directive> {
        last_named(&self.all, name)
    }

    fn path(&self, name: &str) -> PathBuf {
        absolute(&self.preprocessor.server_root.join(name))
    }

    fn document_root(&self) -> PathBuf {
        self.last("documentroot").map_or(Path::new("/var/www/html").into(), |root| self.path(root.arg(0)))
    }
}
