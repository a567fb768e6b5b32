//! Translates `proxy_pass`, `fastcgi_pass`, and the servers that they name.

use std::time::Duration;

use super::Translator;
use super::location::{Location, MatchKind};
use super::scope::{Scope, duration};
use crate::differences::{RETRIES, UNVERIFIED};
use crate::logic::regex;
use crate::model::{FORMER_HOST, NewUrl, Pool, PoolMember, Route, Settings, UrlPart, span, virtual_host};
use crate::source::Directive;

/// Splits a proxy's URL into its scheme, its server, and its path, which may be empty.
pub fn split(text: &str) -> Option<(&str, &str, &str)> {
    let found = regex!(r"^(https?)://(?:(unix:[^:]+):?|([^/$]+))(.*)$").captures(text)?;
    Some((found.get(1)?.as_str(), found.get(2).or(found.get(3))?.as_str(), found.get(4)?.as_str()))
}

impl Translator<'_> {
    /// Records the `Host` that nginx sent, unless that was the visitor's.
    fn note_host(&self, server: &str, scope: &Scope, settings: &mut Settings) -> Result<(), String> {
        let header =
            scope.all("proxy_set_header").iter().find(|header| header.arg(0).eq_ignore_ascii_case("host"));
        match header.map(|header| header.arg(1)) {
            None => settings.note_former_host(server, self.find("upstream", server).is_none())?,
            Some(value) if regex!(r"^\$\{?(http_)?host\b").is_match(value) => {}
            Some(value) => {
                let own = self.server_names.first().filter(|_| value.starts_with("$server_name")).cloned();
                settings.set(FORMER_HOST, own.or(scope.variables.constant(value)).unwrap_or(server.into()));
            }
        }
        Ok(())
    }

    /// The route for a `proxy_pass`.
    pub fn proxy(&mut self, pass: &Directive, location: &Location) -> Result<Route, String> {
        let text = self.with_fixed_server(pass, &location.scope);
        let (scheme, server, path) = split(&text).ok_or("the server is not a fixed one")?;
        let mut settings = Settings::proxy(&self.pool(pass, scheme, server, &location.scope)?);
        self.note_host(server, &location.scope, &mut settings)?;
        if let Some(site_path) = virtual_host(path) {
            return Ok(settings.with("site_path", site_path).into());
        }
        let new_url = match &location.kind {
            _ if path.is_empty() => return Ok(settings.into()),
            _ if pass.arg(0).contains('$') => self.new_url(path, false, &location.scope)?,
            MatchKind::Prefix(prefix) | MatchKind::Exact(prefix) if prefix == path => {
                return Ok(settings.into());
            }
            MatchKind::Prefix(prefix) => NewUrl::moving(prefix, path)?,
            MatchKind::Exact(_) => NewUrl::new(&[UrlPart::Text(path.into())], true)?,
            _ => return Err("a location with a pattern cannot name a path".into()),
        };
        new_url.proxy(settings)
    }

    /// The directive's argument with its constant variables filled in. People use a variable to make nginx resolve the
    /// name again, which Forecourt does anyway.
    fn with_fixed_server(&self, pass: &Directive, scope: &Scope) -> String {
        let fill = |found: &regex::Captures| scope.variables.constant(&found[0]).unwrap_or(found[0].into());
        regex!(r"\$\{?\w+\}?").replace_all(pass.arg(0), fill).into()
    }

    /// Adds the pool that a directive such as `fastcgi_pass` names, and returns the pool's name.
    pub fn pool_of(&mut self, pass: &Directive, scope: &Scope, scheme: &str) -> Result<String, String> {
        let server = Some(self.with_fixed_server(pass, scope)).filter(|server| !server.contains('$'));
        self.pool(pass, scheme, &server.ok_or("the server is not a fixed one")?, scope)
    }

    fn pool(
        &mut self,
        pass: &Directive,
        scheme: &str,
        server: &str,
        scope: &Scope,
    ) -> Result<String, String> {
        let (pool, notes) = self.report.comments_on(|| {
            let mut pool = match self.find("upstream", server) {
                Some(upstream) => self.upstream(upstream, scheme),
                None => Pool::single(scheme, server),
            }?;
            let module = pass.name.trim_end_matches("_pass");
            self.timeouts(module, scope, &mut pool);
            self.retries(module, scope, &mut pool);
            if scheme == "https" {
                self.verification(pass, server, scope, &mut pool);
            }
            Ok::<_, String>(pool)
        });
        Ok(self.model.add_pool(Pool { notes, ..pool? }))
    }

    fn timeouts(&self, module: &str, scope: &Scope, pool: &mut Pool) {
        for (theirs, ours, default) in [
            ("read_timeout", "timeout", 60),
            ("send_timeout", "timeout", 60),
            ("connect_timeout", "connect_timeout", 5),
        ] {
            let Some(directive) = scope.last(&format!("{module}_{theirs}")) else { continue };
            let Some(time) = self.report.or_lost(&directive.source, duration(directive.arg(0))) else {
                continue;
            };
            // Forecourt has one timeout for both directions, which a short one for sending must not lower.
            let default = Duration::from_secs(default);
            if time > default || (time < default && theirs != "send_timeout") {
                pool.allow_time(ours, time);
            }
        }
    }

    fn retries(&self, module: &str, scope: &Scope, pool: &mut Pool) {
        let tries = scope.last(&format!("{module}_next_upstream_tries"));
        if let Some(tries @ 1..) = tries.and_then(|tries| tries.arg(0).parse::<u32>().ok()) {
            pool.settings.set("retries", (tries - 1).min(10));
        }
        let Some(cases) = scope.last(&format!("{module}_next_upstream")) else { return };
        match cases.words()[..] {
            ["off"] => pool.settings.set("retries", 0),
            ["error"] => self.report.needless(&cases.source),
            _ => self.report.remark(&cases.source, RETRIES),
        }
    }

    /// Translates how an HTTPS server's certificate is checked. Unlike Forecourt, nginx does not check it unless told to.
    fn verification(&self, pass: &Directive, server: &str, scope: &Scope, pool: &mut Pool) {
        if let Some(root) = scope.last("proxy_ssl_trusted_certificate") {
            pool.settings.set("ca", self.home.join(root.arg(0)).display().to_string());
        }
        let is_verified = scope.on("proxy_ssl_verify").is_some();
        match scope.last("proxy_ssl_name").filter(|name| name.arg(0) != "$proxy_host") {
            Some(name) => {
                let text = match (name.arg(0), &self.server_names[..]) {
                    ("$host" | "$http_host", [only]) | ("$server_name", [only, ..]) => only.clone(),
                    (text, _) => scope.variables.resolved(text),
                };
                self.report.or_lost(&name.source, pool.verify_as(&text));
            }
            // By default the name is the one in `proxy_pass`, even if that is an upstream's.
            None if self.find("upstream", server).is_some() && (is_verified || server.contains('.')) => {
                self.report.or_lost(&pass.source, pool.verify_as(server));
            }
            None => {}
        }
        if !is_verified {
            self.report.note(&pass.source, UNVERIFIED);
        }
    }

    fn upstream(&self, upstream: &Directive, scheme: &str) -> Result<Pool, String> {
        let mut pool = Pool::round_robin(upstream.arg(0));
        for directive in upstream.children() {
            let source = &directive.source;
            match (&*directive.name, directive.arg(0)) {
                ("server", _) => _ = self.report.or_lost(source, self.member(directive, scheme, &mut pool)),
                ("least_conn" | "least_time" | "fair", _) => pool.settings.set("balance", "least_busy"),
                ("ip_hash", _) | ("hash", "$remote_addr" | "$binary_remote_addr") => {
                    pool.settings.set("balance", "client_ip")
                }
                ("hash", key) if key.starts_with("$cookie_") => {
                    pool.settings.set("sticky", &key["$cookie_".len()..])
                }
                ("hash", _) => {
                    self.report.lost(source, "Forecourt hashes only on a cookie or the client's address")
                }
                ("sticky", "cookie") => pool.stick_by(directive.arg(1)),
                (name, _)
                    if name.starts_with("keepalive") || matches!(name, "zone" | "random" | "resolver") =>
                {
                    self.report.needless(source)
                }
                _ => self.report.unknown(source),
            }
        }
        pool.normalised()
    }

    fn member(&self, directive: &Directive, scheme: &str, pool: &mut Pool) -> Result<(), String> {
        let address = directive.arg(0);
        let has_port = address.starts_with("unix:") || regex!(r":\d+$").is_match(address);
        let mut member =
            PoolMember::new(scheme, &if has_port { address.into() } else { format!("{address}:80") })?;
        for option in directive.args.iter().skip(1) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let number = || value.parse::<u32>().map_err(|_| format!("`{value}` is not a number"));
            match name {
                "down" => {
                    self.report.needless(&directive.source);
                    return Ok(());
                }
                "backup" => member.is_backup = true,
                "weight" => member.weight = number()?.into(),
                "max_conns" if number()? > 0 => pool.limit(number()?),
                "max_fails" => pool.settings.set("eject.after", number()?),
                "fail_timeout" if duration(value)?.is_zero() => pool.settings.set("eject.after", 0),
                "fail_timeout" => pool.settings.set("eject.for", span(duration(value)?)),
                "slow_start" => pool.settings.set("slow_start", span(duration(value)?)),
                "resolve" | "max_conns" => {}
                _ => self.report.lost(&directive.source, format!("Forecourt has nothing like `{name}`")),
            }
        }
        pool.add(member);
        Ok(())
    }
}
