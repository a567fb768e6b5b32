//! Translates `proxy_pass`, `fastcgi_pass`, and the servers that they name.

use std::time::Duration;

use super::Translator;
use super::location::{Location, MatchKind};
use super::scope::{Scope, duration};
use crate::logic::regex;
use crate::model::{FORMER_HOST, NewUrl, Pool, PoolMember, Route, Settings, UrlPart, span, virtual_host};
use crate::source::Directive;

/// Splits a proxy's URL into its scheme, its server, and its path, which may be empty.
fn split(text: &str) -> Option<(&str, &str, &str)> {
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
        let mut settings = Settings::proxy(&self.pool(scheme, server, &location.scope, "proxy")?);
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
        if location.scope.last("proxy_redirect").is_none()
            && !new_url.changes_nothing()
            && !matches!(location.kind, MatchKind::Exact(_))
        {
            self.report
                .note(&pass.source, "the paths in the application's redirects are passed on as they are");
        }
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
        self.pool(scheme, &server.ok_or("the server is not a fixed one")?, scope, scheme)
    }

    fn pool(&mut self, scheme: &str, server: &str, scope: &Scope, module: &str) -> Result<String, String> {
        let (pool, notes) = self.report.comments_on(|| match self.find("upstream", server) {
            Some(upstream) => self.upstream(upstream, scheme),
            None => Pool::single(scheme, server),
        });
        let mut pool = Pool { notes, ..pool? };
        for (theirs, ours, default) in
            [("read_timeout", "timeout", 60), ("connect_timeout", "connect_timeout", 5)]
        {
            let Some(directive) = scope.last(&format!("{module}_{theirs}")) else { continue };
            let time = self.report.or_lost(&directive.source, duration(directive.arg(0)));
            time.filter(|time| *time != Duration::from_secs(default))
                .into_iter()
                .for_each(|time| pool.allow_time(ours, time));
        }
        if let Some(root) = scope.last("proxy_ssl_trusted_certificate")
            && scheme == "https"
        {
            pool.settings.set("ca", self.home.join(root.arg(0)).display().to_string());
        }
        Ok(self.model.add_pool(pool))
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
