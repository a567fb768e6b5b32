//! Translates `ProxyPass`, balancers, and the servers that they name.

use std::time::Duration;

use super::Translator;
use super::mappings::{MappedTo, Mapping, plain_pieces};
use crate::differences::{RETRIES, UNVERIFIED};
use crate::logic::{Case, Condition, Pattern, Subject, pcre, regex};
use crate::model::{NewUrl, Pool, PoolMember, Route, Settings, span, virtual_host};
use crate::source::{Directive, is_among};

const DEFAULT_PHP: &str = "unix:/run/php/php-fpm.sock";

/// Splits a proxy's URL into its scheme, its server, and the rest.
pub fn split(url: &str) -> Option<(&'static str, &str, &str)> {
    let found = regex!(r"(?i)^(?:(unix:[^|]+)\|)?(https?|wss?|h2c?|fcgi|balancer)://([^/$%?]+)(.*)$")
        .captures(url)?;
    let scheme = match &*found[2].to_lowercase() {
        "https" | "wss" | "h2" => "https",
        "fcgi" => "fastcgi",
        "balancer" => "balancer",
        _ => "http",
    };
    Some((scheme, found.get(1).or(found.get(3))?.as_str(), found.get(4)?.as_str()))
}

impl Translator<'_, '_> {
    /// The mappings to proxies, in the order in which Apache tries them.
    pub fn proxy_mappings(&mut self) -> Vec<Mapping> {
        let mut passes = Vec::new();
        let is_pass = |directive: &&Directive| matches!(&*directive.name, "proxypass" | "proxypassmatch");
        // Among the `ProxyPass` lines in `Location` sections, the last one wins.
        for section in self.all.iter().rev().filter(|directive| directive.name.starts_with("location")) {
            let path = section.args.last().cloned();
            let is_prefix = section.name == "location" && section.args.len() == 1;
            let name = if is_prefix { "proxypass" } else { "proxypassmatch" };
            let spelled_out = |pass: &Directive| Directive {
                name: name.into(),
                args: path.iter().chain(&pass.args).cloned().collect(),
                ..pass.clone()
            };
            passes.extend(section.children().iter().filter(is_pass).map(spelled_out));
        }
        passes.extend(self.all.iter().filter(is_pass).cloned());
        let (mut mappings, mut spared) = (Vec::new(), Condition::NEVER);
        for pass in passes {
            let (path, url, source) = (pass.arg(0), pass.arg(1), pass.source.clone());
            let waiting = self.report.take_comments();
            let found = match &*pass.name {
                "proxypass" => Condition::from(Case::path(Pattern::under(path))).into(),
                _ => pcre::matching(Subject::Path, path, false, &source, self.report),
            };
            if url == "!" {
                spared = spared.or(&found.condition);
            } else if url.contains("fcgi://") {
                self.php_pass = Some(pass.clone());
            } else {
                let handler = self.pass(&pass, &found).map_err(|cause| format!("{cause}, so it answers 502"));
                let mut handler =
                    self.report.or_lost(&source, handler).unwrap_or(Settings::status(502).into());
                handler.notes = self.report.take_comments();
                mappings.push(Mapping {
                    when: found.condition.without(&spared),
                    prefix: None,
                    target: MappedTo::Proxy(url.into()),
                    handler,
                    source,
                });
            }
            self.report.restore(waiting);
        }
        mappings
    }

    fn pass(&mut self, pass: &Directive, found: &pcre::Match) -> Result<Route, String> {
        let (settings, rest) = self.upstream(pass.arg(1), pass)?;
        if settings.has("site_path") {
            return Ok(settings.into());
        }
        let (path, is_pattern) = (pass.arg(0), pass.name == "proxypassmatch");
        match rest.as_str() {
            rest if is_pattern && rest.contains('$') => {
                NewUrl::new(&plain_pieces(&format!("/{}", rest.trim_start_matches('/')), found), true)?
                    .proxy(settings)
            }
            rest if is_pattern => {
                NewUrl::moving("/", &format!("{}/", rest.trim_end_matches('/')))?.proxy(settings)
            }
            rest if rest == path || (rest.is_empty() && path == "/") => Ok(settings.into()),
            // With or without a slash after the server, `/app/x` becomes `/x`.
            rest => NewUrl::moving(path, if rest.is_empty() { "/" } else { rest })?.proxy(settings),
        }
    }

    /// The settings that send a request to a URL's server, and the rest of the URL.
    pub fn upstream(&mut self, url: &str, directive: &Directive) -> Result<(Settings, String), String> {
        let (scheme, server, rest) =
            split(url).ok_or("Forecourt speaks only HTTP and FastCGI, to fixed servers")?;
        let mut pool =
            if scheme == "balancer" { self.balancer(server)? } else { Pool::single(scheme, server)? };
        self.parameters(directive, &mut pool, None);
        self.shared_settings(server, &mut pool);
        if pool.members.iter().any(|member| member.address.to_string().starts_with("https:")) {
            let ((), notes) = self.report.comments_on(|| self.verification(directive, &mut pool));
            pool.notes = notes;
        }
        let mut settings = Settings::proxy(&self.model.add_pool(pool.normalised()?));
        if !self.keeps_host(directive) {
            settings.note_former_host(server, scheme != "balancer")?;
        }
        virtual_host(rest).into_iter().for_each(|path| settings.set("site_path", path));
        Ok((settings, rest.into()))
    }

    /// Applies the `ProxySet`s for a server, and then the host's timeout if the pool has none of its own.
    fn shared_settings(&self, server: &str, pool: &mut Pool) {
        let names_server = |text: &str| {
            let is_php = pool.is_fastcgi() && text.contains("fcgi://");
            is_php || split(text).is_some_and(|(scheme, own, _)| scheme != "balancer" && own == server)
        };
        let about_server: Vec<_> =
            self.all.iter().filter(|directive| names_server(directive.arg(0))).collect();
        let lines =
            about_server.into_iter().flat_map(|directive| directive.children().iter().chain([directive]));
        lines.filter(|line| line.name == "proxyset").for_each(|line| self.parameters(line, pool, None));
        let seconds = self
            .last("proxytimeout")
            .or(self.last("timeout"))
            .and_then(|timeout| timeout.arg(0).parse().ok());
        if let Some(seconds) = seconds.filter(|seconds| *seconds != 60 && !pool.settings.has("timeout")) {
            pool.allow_time("timeout", Duration::from_secs(seconds));
        }
    }

    /// Translates how an HTTPS server's certificate is checked. Unlike Forecourt, Apache asks for no authority unless
    /// told to.
    fn verification(&self, pass: &Directive, pool: &mut Pool) {
        if let Some(root) = self.last("sslproxycacertificatefile") {
            pool.settings.set("ca", self.path(root.arg(0)).display().to_string());
        }
        if !self.last("sslproxyverify").is_some_and(|verify| verify.arg(0).eq_ignore_ascii_case("require")) {
            self.report.note(&pass.source, UNVERIFIED);
        } else if self.keeps_host(pass) {
            self.report.note(
                &pass.source,
                "the certificate was checked for the visitor's host. Name that in the pool's `tls_name`",
            );
        }
    }

    /// Whether the visitor's `Host` was passed on. If that is unclear the answer is `false`, which exposes no more
    /// servers than before.
    fn keeps_host(&self, pass: &Directive) -> bool {
        let says = |directive: &Directive, word: &str| {
            directive.name == "proxypreservehost" && directive.arg(0).eq_ignore_ascii_case(word)
        };
        let section_says =
            |section: &Directive, word| section.children().iter().any(|inner| says(inner, word));
        let covers = |section: &&Directive| {
            matches!(section.arg(0), "/" | "*") || section.has(&|inner| inner.source == pass.source)
        };
        let is_on = self.last("proxypreservehost").is_some_and(|last| says(last, "on"))
            || self.all.iter().filter(covers).any(|section| section_says(section, "on"));
        is_on && !self.all.iter().any(|section| section_says(section, "off"))
    }

    fn balancer(&self, name: &str) -> Result<Pool, String> {
        let mut pool = Pool::round_robin(name);
        let is_named =
            |text: &str| text.trim_end_matches('/').eq_ignore_ascii_case(&format!("balancer://{name}"));
        let sections = self.all.iter().filter(|section| section.name == "proxy" && is_named(section.arg(0)));
        let outside = self.all.iter().filter(|directive| {
            is_among("balancermember proxyset", &directive.name) && is_named(directive.arg(0))
        });
        for directive in sections.flat_map(Directive::children).chain(outside) {
            if directive.name == "proxyset" {
                self.parameters(directive, &mut pool, None);
            } else if directive.name == "balancermember" {
                let url = directive.args.iter().find(|url| !is_named(url)).and_then(|url| split(url));
                let member = url
                    .filter(|(_, _, rest)| matches!(*rest, "" | "/"))
                    .ok_or("a balancer's member must be an HTTP server, without a path".to_owned());
                let member = member.and_then(|(scheme, server, _)| PoolMember::new(scheme, server));
                let Some(mut member) = self.report.or_lost(&directive.source, member) else {
                    continue;
                };
                self.parameters(directive, &mut pool, Some(&mut member));
                if member.weight > 0 {
                    pool.add(member);
                }
            }
        }
        Ok(pool)
    }

    fn parameters(&self, directive: &Directive, pool: &mut Pool, mut member: Option<&mut PoolMember>) {
        let args = directive.args.iter().filter(|_| directive.name != "rewriterule");
        let pairs = args.filter(|arg| !arg.contains("://") && !arg.starts_with(['/', '^']));
        for (name, value) in pairs.filter_map(|arg| arg.split_once('=')) {
            let number = value.parse::<u32>().ok().filter(|number| *number > 0);
            let time = value.parse::<forecourt_config::Span>().ok().map(|span| span.0);
            match (&*name.to_lowercase(), member.as_deref_mut(), number, time) {
                ("loadfactor", Some(member), Some(weight), _) => member.weight = weight.into(),
                ("status", Some(member), ..)
                    if value.contains(['D', 'S', 'd', 's']) && !value.starts_with('-') =>
                {
                    member.weight = 0
                }
                ("status", Some(member), ..) => member.is_backup = value.contains(['H', 'R', 'h', 'r']),
                ("lbset", Some(member), set, _) => member.is_backup |= set.is_some(),
                ("timeout", .., Some(time)) => pool.allow_time("timeout", time),
                ("connectiontimeout", .., Some(time)) => pool.allow_time("connect_timeout", time),
                ("lbmethod", ..) if value == "bytraffic" => pool.settings.set("balance", "traffic"),
                ("lbmethod", ..) if value == "byrequests" => pool.settings.set("balance", "round_robin"),
                ("lbmethod", ..) => pool.settings.set("balance", "least_busy"),
                // `ROUTEID` is by convention a cookie that Apache itself sets, from the member's route.
                ("stickysession", ..) if value.eq_ignore_ascii_case("routeid") => pool.stick_by(value),
                ("stickysession", ..) => {
                    let reason = "visitors stay with a server by a cookie of Forecourt's own";
                    self.report.note(&directive.source, reason);
                    pool.stick_by("route");
                }
                ("hcuri", ..) if value.starts_with('/') => pool.settings.set("health.path", value),
                ("hcinterval", _, _, Some(time)) if directive.source.text.contains("hcuri=/") => {
                    pool.settings.set("health.every", span(time.max(Duration::from_millis(100))))
                }
                (name @ ("hcpasses" | "hcfails"), _, Some(count), _)
                    if directive.source.text.contains("hcuri=/") =>
                {
                    pool.settings
                        .set(if name == "hcpasses" { "health.rise" } else { "health.fall" }, count.min(100));
                }
                ("nofailover" | "maxattempts" | "failonstatus" | "failontimeout", ..) => {
                    self.report.note(&directive.source, RETRIES)
                }
                (name, ..) if name.starts_with("hc") => self.report.note(
                    &directive.source,
                    "a probe is a GET of `health.path`, and passes by its status alone",
                ),
                (name, ..)
                    if is_among(
                        "route retry keepalive ttl max smax min acquire ping disablereuse enablereuse flush* upgrade scolonpathdelim",
                        name,
                    ) => {}
                _ => self.report.lost(&directive.source, format!("Forecourt has nothing like `{name}`")),
            }
        }
    }

    /// Adds the pool for PHP, and returns its name. A `server` of `None` stands for PHP within Apache.
    pub fn php_pool(&mut self, server: Option<&str>, source: &crate::report::SourceLine) -> Option<String> {
        let server = server.or(self.php_pass.as_ref().and_then(|pass| Some(split(pass.arg(1))?.1)));
        if server.is_none() {
            self.report.note(source, format!("PHP is taken to be a PHP-FPM at {DEFAULT_PHP}. With `php = {{}}` in the place of `servers`, Forecourt runs one"));
        }
        let server = server.unwrap_or(DEFAULT_PHP);
        let mut pool = self.report.or_lost(source, Pool::single("fastcgi", server))?;
        self.php_pass.iter().for_each(|pass| self.parameters(pass, &mut pool, None));
        self.shared_settings(server, &mut pool);
        Some(self.model.add_pool(pool))
    }
}
