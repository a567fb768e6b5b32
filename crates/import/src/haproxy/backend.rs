//! Translates a backend's servers, and how they are balanced and checked.

use std::time::Duration;

use super::{Proxy, Translator, duration};
use crate::differences::{self, Differences, TLS, UNVERIFIED};
use crate::logic::regex;
use crate::model::{Pool, PoolMember, Settings, span};
use crate::source::{Directive, is_among, last_named};

/// The options of a server that take a value and only tune HAProxy.
const NEEDLESS: &str =
    "cookie id minconn fastinter downinter resolvers resolve-* init-addr alpn check-alpn pool-* max-reuse";
/// Those that take a value and make a difference.
const DIFFERENCES: &Differences = &[
    ("ciphers* ssl-min-ver ssl-max-ver", TLS),
    ("maxqueue", "the servers of a pool share one `queue`"),
    (
        "on-error on-marked-* observe error-limit",
        "a server that fails is taken out as the pool's `eject` says",
    ),
    ("check-sni", "a probe uses the pool's `tls_name`"),
];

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
            ("cookie" | "appsession", name) if line.words().contains(&"insert") => {
                if line
                    .args
                    .iter()
                    .any(|word| is_among("domain maxidle maxlife attr postonly preserve", word))
                {
                    self.report.note(
                        &line.source,
                        "the cookie is for one host, and lasts for the browser's session",
                    );
                }
                pool.stick_by(name)
            }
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
                "ca-file" => match options.next().unwrap_or_default() {
                    "@system-ca" => {}
                    name => pool.settings.set("ca", self.file("ca-base", name).display().to_string()),
                },
                "verify" | "sni" | "verifyhost" => _ = options.next(),
                "send-proxy" | "send-proxy-v2" => self.report.lost(
                    &line.source,
                    "Forecourt names the client in X-Forwarded-For, and sends no PROXY header",
                ),
                "check" | "no-check" | "ssl" | "no-ssl" | "check-ssl" | "enabled" | "tfo" => {}
                _ if is_among(NEEDLESS, name) => _ = options.next(),
                "port" | "addr" | "track" | "proto" | "source" | "crt" | "redir" => {
                    self.report.lost(
                        &line.source,
                        format!("Forecourt has nothing like `{name} {}`", options.next().unwrap_or_default()),
                    );
                }
                _ => match differences::listed(DIFFERENCES, name) {
                    Some(reason) => {
                        options.next();
                        self.report.remark(&line.source, reason);
                    }
                    None => self.report.lost(&line.source, format!("Forecourt has nothing like `{name}`")),
                },
            }
        }
        if member.weight == 0 {
            self.report.needless(&line.source);
            return Ok(());
        }
        if is_tls {
            self.report.or_lost(&line.source, self.verification(line, &words, pool));
        }
        // A check of another port may ask for a path that the server itself does not have.
        if words.contains(&"check") && !words.contains(&"port") {
            checks.get_or_insert(health);
        }
        pool.add(member);
        Ok(())
    }

    /// Translates how the certificate of a server with these options is checked.
    fn verification(&self, line: &Directive, options: &[&str], pool: &mut Pool) -> Result<(), String> {
        let value = |name: &str| options.windows(2).rfind(|pair| pair[0] == name).map(|pair| pair[1]);
        let default = last_named(&self.global, "ssl-server-verify").map(|verify| verify.arg(0));
        let is_verified = value("verify").or(default) != Some("none");
        if !is_verified {
            self.report.note(&line.source, UNVERIFIED);
        }
        let sni = value("sni")
            .map(|text| text.strip_prefix("str(").map_or(text, |name| name.trim_end_matches(')')));
        let is_fixed = value("sni").is_some_and(|text| text.starts_with("str("));
        match (sni, value("verifyhost")) {
            // HAProxy too checks the name that it has sent, if it has sent one.
            (Some(name), _) if is_fixed => pool.verify_as(name),
            (sni, Some(name)) => {
                if sni.is_some() {
                    self.report.note(&line.source, "the name for SNI is now always the one of `verifyhost`");
                }
                pool.verify_as(name)
            }
            (Some(_), None) => Err("`tls_name` takes only a fixed name. Add it to the pool".into()),
            (None, None) => {
                if is_verified {
                    let reason = "the certificate must now have the server's name or address. If it has another, add `tls_name = \"NAME\"` to the pool";
                    self.report.note(&line.source, reason);
                }
                Ok(())
            }
        }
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
