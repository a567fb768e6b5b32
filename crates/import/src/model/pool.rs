//! The pools of origin servers that an imported proxy uses.

use std::net::IpAddr;
use std::time::Duration;

use forecourt_config::{Endpoint, ServerAddress, Span};

use super::{Settings, span, table};

const MAX_WEIGHT: u64 = 1000;

/// A pool, on its way to becoming a `[pool.NAME]` table.
#[derive(Clone, Default)]
pub struct Pool {
    pub name: String,
    pub members: Vec<PoolMember>,
    pub settings: Settings,
    pub notes: Vec<String>,
}

/// One server of a pool.
#[derive(Clone, PartialEq)]
pub struct PoolMember {
    pub address: ServerAddress,
    pub weight: u64,
    pub is_backup: bool,
}

impl PoolMember {
    /// Parses a server. `scheme` is `http`, `https` or `fastcgi`, and `address` is `host`, `host:port` or `unix:/path`.
    pub fn new(scheme: &str, address: &str) -> Result<Self, String> {
        let text = match address.strip_prefix("unix:") {
            Some(path) if scheme == "fastcgi" => format!("fastcgi+unix:{path}"),
            Some(_) => address.into(),
            None => format!("{scheme}://{address}"),
        };
        let address = text.parse().map_err(|_| format!("`{address}` is not the address of one server"))?;
        Ok(Self { address, weight: 1, is_backup: false })
    }

    /// The server's host and port, or `None` for a Unix socket.
    pub fn host_and_port(&self) -> Option<(&str, u16)> {
        let Endpoint::Tcp(address) = &self.address.endpoint else { return None };
        let (host, port) = address.rsplit_once(':')?;
        Some((host.trim_matches(['[', ']']), port.parse().ok()?))
    }

    /// Whether the server is a TCP port of this machine.
    pub fn is_local(&self) -> bool {
        let is_own = |address: IpAddr| address.is_loopback() || address.is_unspecified();
        self.host_and_port().is_some_and(|(host, _)| host == "localhost" || host.parse().is_ok_and(is_own))
    }
}

impl Pool {
    /// Starts a pool whose servers take turns, as they do in the other programs by default.
    pub fn round_robin(name: &str) -> Self {
        Self { name: name.into(), settings: Settings::one("balance", "round_robin"), ..Self::default() }
    }

    /// Keeps each visitor with one server, by a cookie of this name that Forecourt sets.
    pub fn stick_by(&mut self, cookie: &str) {
        self.settings.set("sticky", table([("cookie", cookie.into()), ("set", true.into())]));
    }

    /// A pool of one server, which is named after that server.
    pub fn single(scheme: &str, address: &str) -> Result<Self, String> {
        let member = PoolMember::new(scheme, address)?;
        let name = match member.host_and_port() {
            _ if scheme == "fastcgi" => "php".into(),
            Some((host, _)) if !member.is_local() && host.parse::<IpAddr>().is_err() => host.into(),
            _ => "app".into(),
        };
        Ok(Self { name, members: vec![member], ..Self::default() })
    }

    /// Adds a server. One that is listed again gets the sum of its weights.
    pub fn add(&mut self, member: PoolMember) {
        match self.members.iter_mut().find(|known| known.address == member.address) {
            Some(known) => known.weight = known.weight.saturating_add(member.weight),
            None => self.members.push(member),
        }
    }

    /// The pool with its weights scaled into Forecourt's range and a needless `balance` removed. Fails if it has no
    /// servers.
    pub fn normalised(mut self) -> Result<Self, String> {
        let most = self.members.iter().map(|member| member.weight).max();
        let most = most.ok_or_else(|| format!("`{}` has no server that Forecourt can use", self.name))?;
        let are_equal = self.members.iter().all(|member| member.weight == most);
        let are_backups = self.members.iter().all(|member| member.is_backup);
        for member in &mut self.members {
            member.weight = if are_equal { 1 } else { (member.weight / most.div_ceil(MAX_WEIGHT)).max(1) };
            member.is_backup &= !are_backups;
        }
        if self.members.len() == 1 || self.settings.text("balance") == Some("least_busy") {
            self.settings.remove("balance");
        }
        Ok(self)
    }

    /// Whether the pool's servers speak FastCGI.
    pub fn is_fastcgi(&self) -> bool {
        self.members.iter().any(|member| member.address.protocol == forecourt_config::Protocol::FastCgi)
    }

    /// Lowers `max_active`. A pool has one limit for all its servers, so the lowest counts.
    pub fn limit(&mut self, requests: u32) {
        let known = self.settings.get("max_active").and_then(toml::Value::as_integer).unwrap_or(1_000_000);
        self.settings.set("max_active", known.min(requests.into()));
    }

    /// Sets `tls_name`. Fails for a second name, because a pool has one for all its servers.
    pub fn verify_as(&mut self, name: &str) -> Result<(), String> {
        match self.settings.text("tls_name") {
            _ if !crate::logic::regex!(r"^[A-Za-z0-9_.-]+$").is_match(name) => {
                Err("`tls_name` takes only a fixed name. Add it to the pool".into())
            }
            Some(known) if known != name => {
                Err(format!("a pool has one `tls_name`, and this one's is {known}"))
            }
            _ => {
                self.settings.set("tls_name", name);
                Ok(())
            }
        }
    }

    /// Raises a timeout. A pool has one of each timeout, so the longest counts.
    pub fn allow_time(&mut self, key: &str, duration: Duration) {
        if !duration.is_zero() && self.time(key).is_none_or(|own| own < duration) {
            self.settings.set(key, span(duration));
        }
    }

    /// Whether two pools differ in nothing but their names and timeouts.
    pub fn is_like(&self, other: &Self) -> bool {
        let rest = |pool: &Self| {
            let mut settings = pool.settings.clone();
            settings.retain(|key| !key.ends_with("timeout"));
            settings
        };
        self.members == other.members && rest(self) == rest(other)
    }

    /// Takes over the timeouts and comments of an equivalent pool.
    pub fn absorb(&mut self, other: Self) {
        for key in ["connect_timeout", "timeout", "stream_timeout"] {
            other.time(key).into_iter().for_each(|duration| self.allow_time(key, duration));
        }
        self.notes.extend(other.notes);
    }

    fn time(&self, key: &str) -> Option<Duration> {
        self.settings.text(key)?.parse::<Span>().ok().map(|span| span.0)
    }
}
