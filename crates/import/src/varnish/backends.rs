//! Translates Varnish's backends, directors and probes into pools.

use std::time::Duration;

use super::parse::{Statement, VclToken};
use super::{Translator, duration};
use crate::logic::regex;
use crate::model::{Pool, PoolMember, span};

const MAX_NESTING: usize = 4;

impl Translator<'_> {
    /// The name of the backend that gets requests for which VCL chooses none.
    pub fn default_backend(&self) -> Option<&str> {
        let first =
            self.top.iter().find(|statement| statement.word(0) == "backend" && statement.block.is_some());
        self.declared("backend", "default")
            .filter(|backend| backend.block.is_some())
            .or(first)
            .map(|backend| backend.word(1))
    }

    /// Adds the pool for a backend or a director, and returns its name. `key` is the argument of a hashing director.
    pub fn pool(&mut self, name: &str, key: &str) -> Result<String, String> {
        let mut pool =
            Pool { name: if name == "default" { "app".into() } else { name.into() }, ..Pool::default() };
        let (outcome, notes) = self.report.comments_on(|| self.add(name, key, (1, false), &mut pool, 0));
        pool.notes = notes;
        Ok(self.model.add_pool(outcome.and(pool.normalised())?))
    }

    fn add(
        &self,
        name: &str,
        key: &str,
        (weight, is_backup): (u64, bool),
        pool: &mut Pool,
        depth: usize,
    ) -> Result<(), String> {
        if let Some(backend) = self.declared("backend", name) {
            let member = self.member(backend, pool)?;
            pool.add(PoolMember { weight, is_backup, ..member });
            return Ok(());
        }
        let (kind, members) = self
            .director(name)
            .filter(|_| depth < MAX_NESTING)
            .ok_or(format!("`{name}` is neither a backend nor one of the usual directors"))?;
        let by_client = kind == "client" || regex!(r"client\.(ip|identity)|(?i)forwarded-for").is_match(key);
        if kind != "fallback" {
            pool.settings.set("balance", if by_client { "client_ip" } else { "round_robin" });
        }
        if matches!(kind, "hash" | "shard") && !by_client {
            let init = self.subs.get("vcl_init").and_then(|subs| subs.first().copied());
            let source = init.or(self.declared("director", name)).map(|found| found.source.clone());
            let reason = format!(
                "`{name}` takes turns, since Forecourt hashes only on a cookie or the client's address"
            );
            self.report.lost(&source.unwrap_or_default(), reason);
        }
        for (at, (member, own_weight)) in members.into_iter().enumerate() {
            let is_backup = is_backup || (kind == "fallback" && at > 0);
            self.add(member, "", (weight.saturating_mul(own_weight), is_backup), pool, depth + 1)?;
        }
        Ok(())
    }

    /// A director's kind, and its members with their weights.
    fn director(&self, name: &str) -> Option<(&str, Vec<(&str, u64)>)> {
        let weight = |text: &str| text.parse::<f64>().map_or(1, |weight| (weight as u64).max(1));
        if let Some(director) = self.declared("director", name) {
            let members = director.children().iter().filter_map(|entry| {
                let own_weight = entry.field("weight").map_or(1, |own| weight(own.first_value()));
                Some((entry.field("backend")?.first_value(), own_weight))
            });
            return Some((director.word(2), members.collect()));
        }
        let statements = || self.subs.get("vcl_init").into_iter().flatten().flat_map(|sub| sub.children());
        let kind = statements()
            .find(|statement| (statement.word(0), statement.word(1)) == ("new", name))?
            .word(3)
            .strip_prefix("directors.")?;
        let additions =
            statements().filter(|statement| statement.word(0).strip_suffix(".add_backend") == Some(name));
        let members = additions.map(|addition| {
            let after_comma = addition.tokens.iter().skip_while(|token| token.word() != ",").nth(1);
            let own_weight = after_comma.map_or(1, |token| weight(token.word()));
            (addition.word(2).trim_end_matches(".backend"), own_weight)
        });
        Some((kind, members.collect()))
    }

    fn member(&self, backend: &Statement, pool: &mut Pool) -> Result<PoolMember, String> {
        for field in backend.children() {
            let outcome = match field.field_name() {
                "host" | "port" | "path" => Ok(()),
                "connect_timeout" => {
                    duration(field.value()).map(|time| pool.allow_time("connect_timeout", time))
                }
                "first_byte_timeout" | "between_bytes_timeout" => {
                    duration(field.value()).map(|time| pool.allow_time("timeout", time))
                }
                "max_connections" => field
                    .first_value()
                    .parse()
                    .map(|most: u32| pool.limit(most.max(1)))
                    .map_err(|_| "this is not a number".into()),
                "probe" => Ok(()),
                "host_header" => {
                    // Every other request has a `Host` of its own.
                    self.report
                        .note(&field.source, "if probes need this name, give it as the pool's `health.host`");
                    Ok(())
                }
                "saintmode_threshold" => {
                    self.report
                        .note(&field.source, "a server that fails is taken out as the pool's `eject` says");
                    Ok(())
                }
                _ => Err("Forecourt has nothing like it".into()),
            };
            self.report.or_lost(&field.source, outcome);
        }
        let own = backend.field("probe");
        let probe = own
            .filter(|probe| probe.block.is_some())
            .or_else(|| self.declared("probe", own.map_or("default", Statement::first_value)));
        probe.into_iter().for_each(|probe| self.health(probe, pool));
        let value = |name| backend.field(name).map(Statement::first_value);
        let port = value("port").map(|port| if port == "http" { "80" } else { port });
        let address = match (value("path"), value("host").unwrap_or_default(), port) {
            (Some(path), ..) => format!("unix:{path}"),
            (_, host, Some(port)) if host.contains(':') && !host.starts_with('[') => {
                format!("[{host}]:{port}")
            }
            (_, host, Some(port)) => format!("{host}:{port}"),
            (_, host, None) => host.into(),
        };
        PoolMember::new("http", &address)
    }

    /// Translates a probe. Varnish wants a number of good probes among the last few, which is approximated by `rise`
    /// and `fall`.
    fn health(&self, probe: &Statement, pool: &mut Pool) {
        let request = probe.field("request").map(Statement::value).unwrap_or_default();
        let lines: Vec<_> = request.iter().filter_map(VclToken::text).collect();
        let url = probe.field("url").map(Statement::first_value);
        let path = url.or(lines.first().and_then(|line| line.split(' ').nth(1)));
        let number = |name, default: u32| {
            probe.field(name).and_then(|field| field.first_value().parse().ok()).unwrap_or(default)
        };
        let time = |name, default| {
            let own = probe.field(name).and_then(|field| duration(field.value()).ok());
            own.unwrap_or(Duration::from_secs(default))
        };
        let (window, threshold, settings) = (number("window", 8), number("threshold", 3), &mut pool.settings);
        settings.set("health.path", path.filter(|path| path.starts_with('/')).unwrap_or("/"));
        settings.set("health.every", span(time("interval", 5).max(Duration::from_millis(100))));
        settings.set("health.timeout", span(time("timeout", 2).max(Duration::from_millis(1))));
        settings.set("health.rise", threshold.clamp(1, 100));
        settings.set("health.fall", window.saturating_sub(threshold).min(99) + 1);
        if let Some(host) = lines.iter().find_map(|line| line.strip_prefix("Host:")) {
            settings.set("health.host", host.trim());
        }
        if let expected @ 400..1000 = number("expected_response", 200) {
            settings.set("health.fails_from", expected + 1);
        }
    }
}
