//! Translates a backend's servers, and how they are balanced and checked.

use std::time::Duration;

use super::{Proxy, Translator, duration};
use crate::logic::regex;
use crate::model::{Pool, PoolMember, Settings, span};
use crate::source::{Directive, is_among};

/// The options of a server that take a value and that Forecourt has no use for.
const NEEDLESS: &str = "cookie id minconn maxqueue fastinter downinter resolvers resolve-* init-addr on-error on-marked-* observe \
    error-limit sni alpn check-alpn check-sni verifyhost pool-* max-reuse ciphers ssl-min-ver";

impl Translator<'_> {
    /// The pool for a backend, or `None` if it has no servers.
    pub fn pool(&self, backend: &Proxy) -> Option<Pool> {
        let mut pool = Pool::round_robin(backend.section.arg(0));
        let (mut defaults, mut checks) = (Vec::new(), None);
        for line in backend.lines() {
            let outcome = match &*line.name {
                "server" => self.server(line, &defaults, &mut pool, &mut checks),
                _ => self.pool_setting(line, &mut pool),
            };
            self.report.or_lost(&line.source, outcome);
            if line.name == "default-server" {
                defaults.extend(line.words());
            }
        }
        if let Some(checks) = checks {
            self.health(backend, checks, &mut pool.settings);
        }
        pool.normalised().ok()
    }

    /// Applies a line of a backend that is about all of its servers.
    fn pool_setting(&self, line: &Directive, pool: &mut Pool) -> Result<(), String> {
        match (&*line.name, line.arg(0)) {
            ("balance", "roundrobin" | "static-rr" | "random") => pool.settings.set("balance", "round_robin"),
            ("balance", "leastconn") => pool.settings.set("balance", "least_busy"),
            ("balance", "source") => pool.settings.set("balance", "client_ip"),
            ("stick", "on" | "match" | "store-request") if line.arg(1) == "src" => {
                pool.settings.set("balance", "client_ip")
            }
            ("balance" | "stick", _) => {
                return Err("Forecourt hashes only on a cookie or the client's address".into());
            }
            ("cookie" | "appsession", name) if line.words().contains(&"insert") => pool.stick_by(name),
            ("cookie" | "appsession", _) => {
                self.report.note(&line.source, "visitors stay with a server by a cookie of Forecourt's own");
                pool.stick_by("route");
            }
            ("retries", count) => {
                let count: u32 = count.parse().map_err(|_| "this is not a number")?;
                pool.settings.set("retries", count.min(10));
            }
            ("timeout", kind) => {
                let (key, default) = match kind {
                    "connect" => ("connect_timeout", 5),
                    "server" => ("timeout", 60),
                    "tunnel" => ("stream_timeout", 3600),
                    "queue" => ("queue.timeout", 30),
                    _ => return Ok(()),
                };
                let time = duration(line.arg(1))?;
                pool.settings.remove(key);
                if time != Duration::from_secs(default) {
                    pool.allow_time(key, time);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn server(
        &self,
        line: &Directive,
        defaults: &[&str],
        pool: &mut Pool,
        checks: &mut Option<Settings>,
    ) -> Result<(), String> {
        let words = [defaults, line.words().get(2..).unwrap_or_default()].concat();
        let address = regex!(r"^(unix@)?/").replace(line.arg(1), "unix:/");
        let is_tls = words.iter().rfind(|word| matches!(**word, "ssl" | "no-ssl")) == Some(&"ssl");
        let scheme = if is_tls { "https" } else { "http" };
        let mut member = PoolMember::new(scheme, address.trim_start_matches("ipv4@").trim_end_matches(':'))?;
        let (mut options, mut health) = (words.iter().copied(), Settings::default());
        while let Some(name) = options.next() {
            let mut number = || {
                let number = options.next().and_then(|value| value.parse::<u32>().ok());
                number.ok_or(format!("`{name}` needs a number"))
            };
            match name {
                "backup" => member.is_backup = true,
                "disabled" => member.weight = 0,
                "weight" => member.weight = u64::from(number()?) * member.weight.min(1),
                "maxconn" => {
                    Some(number()?).filter(|most| *most > 0).into_iter().for_each(|most| pool.limit(most))
                }
                "rise" | "fall" => health.set(&format!("health.{name}"), number()?.clamp(1, 100)),
                "inter" => health.set(
                    "health.every",
                    span(duration(options.next().unwrap_or_default())?.max(Duration::from_millis(100))),
                ),
                "slowstart" => {
                    pool.settings.set("slow_start", span(duration(options.next().unwrap_or_default())?))
                }
                "ca-file" => pool
                    .settings
                    .set("ca", self.home.join(options.next().unwrap_or_default()).display().to_string()),
                "verify" if options.next() == Some("none") => {
                    self.report.note(&line.source, "a server's certificate is always verified")
                }
                "send-proxy" | "send-proxy-v2" => self.report.lost(
                    &line.source,
                    "Forecourt names the client in X-Forwarded-For, and sends no PROXY header",
                ),
                "check" | "no-check" | "ssl" | "no-ssl" | "check-ssl" | "enabled" | "verify" | "tfo" => {}
                _ if is_among(NEEDLESS, name) => _ = options.next(),
                "port" | "addr" | "track" | "proto" | "source" | "crt" | "redir" => {
                    self.report.lost(
                        &line.source,
                        format!("Forecourt has nothing like `{name} {}`", options.next().unwrap_or_default()),
                    );
                }
                _ => self.report.lost(&line.source, format!("Forecourt has nothing like `{name}`")),
            }
        }
        if member.weight == 0 {
            self.report.needless(&line.source);
            return Ok(());
        }
        // A check of another port may ask for a path that the server itself does not have.
        if words.contains(&"check") && !words.contains(&"port") {
            checks.get_or_insert(health);
        }
        pool.add(member);
        Ok(())
    }

    /// Translates an HTTP check. A check that only connects needs no setting, because a server that refuses connections
    /// is skipped anyway.
    fn health(&self, backend: &Proxy, checks: Settings, settings: &mut Settings) {
        let Some(option) = backend.last("option", "httpchk") else { return };
        let send = backend.last("http-check", "send").map(Directive::words).unwrap_or_default();
        let words = [send, option.words()].concat();
        settings.extend(&checks);
        settings.set("health.path", words.iter().find(|word| word.starts_with('/')).map_or("/", |path| path));
        if let Some(host) = regex!(r"(?i)host:?\s*([\w.:-]+)").captures(&words.join(" ")) {
            settings.set("health.host", &host[1]);
        }
        let is_standard = |line: &&Directive| {
            line.arg(0) == "send"
                || line.arg(0) == "connect"
                || regex!(r"^expect r?status \^?[(\[]?2").is_match(&line.args.join(" "))
        };
        for line in backend.lines().filter(|line| line.name == "http-check" && !is_standard(line)) {
            self.report
                .note(&line.source, "a probe passes by its status alone: any below `health.fails_from`");
        }
    }
}
