//! The model that all translators fill: servers whose routes already have Forecourt's meaning, and their pools.

mod headers;
mod media;
mod new_url;
mod own_headers;
mod pool;
mod route;
mod settings;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use forecourt_config::HostPattern;
use ipnet::IpNet;

pub use headers::header_name;
pub use media::{by_extension, only_for_files, type_routes};
pub use new_url::{NewUrl, UrlPart, virtual_host};
pub use own_headers::{is_forwarding, own_request_header, own_response_header};
pub use pool::{Pool, PoolMember};
pub use route::{Route, cookie_names, output_of};
pub use settings::{FORMER_HOST, Settings, adds_up, is_guard, is_handler, size, span, table};

use crate::Program;
use crate::report::{Reporter, SourceLine};

/// Everything that the translators have found.
#[derive(Default)]
pub struct Model {
    pub servers: Vec<Vhost>,
    pub pools: Vec<Pool>,
    /// The top-level keys.
    pub top: Settings,
    pub purge_from: Vec<IpNet>,
    pub varnish_port: Option<u16>,
    /// Comments for the top of the file.
    pub notes: Vec<String>,
}

/// A virtual host, an HAProxy frontend, or a whole Varnish.
#[derive(Clone)]
pub struct Vhost {
    pub program: Program,
    pub source: SourceLine,
    /// The server's addresses. A Varnish has none at first, because VCL does not name them.
    pub listens: Vec<Listen>,
    pub names: Vec<String>,
    pub tls: Option<toml::Value>,
    pub access_log: Option<String>,
    /// The routes. Here `site_path` stands for a VirtualHostMonster prefix, and `cache.bypass = false` for having a
    /// cache.
    pub routes: Vec<Route>,
    pub notes: Vec<String>,
    /// The proxies from which the server takes the visitor's address.
    pub trusts: Vec<IpNet>,
    pub mentions_wordpress: bool,
}

/// An address on which an imported server listens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listen {
    pub address: SocketAddr,
    pub is_tls: bool,
    pub is_default: bool,
    /// Whether connections begin with a PROXY header.
    pub has_proxy_header: bool,
}

impl Vhost {
    pub fn new(program: Program, source: &SourceLine) -> Self {
        let (listens, names, routes, notes) = Default::default();
        let source = source.clone();
        Self {
            program,
            source,
            listens,
            names,
            tls: None,
            access_log: None,
            routes,
            notes,
            trusts: Vec::new(),
            mentions_wordpress: false,
        }
    }

    /// Gives the server an access log of its own. A relative `name` starts at `home`. `is_usual` says whether the old
    /// log had every request, in the combined format.
    pub fn log_to(
        &mut self,
        name: &str,
        home: &Path,
        is_usual: bool,
        source: &SourceLine,
        report: &Reporter,
    ) {
        if matches!(name, "off" | "/dev/null") {
            return report.needless(source);
        }
        let is_file = !name.contains(['$', '|']) && !crate::source::is_among("syslog:* /dev/* /proc/*", name);
        if !is_file || self.access_log.is_some() {
            return report.note(
                source,
                "this log is not written, since a site's `access_log` is one file with a fixed name",
            );
        }
        if !is_usual {
            report.note(source, "the log now has every request, in the format of `access_log_format`");
        }
        self.access_log = Some(home.join(name).display().to_string());
    }

    /// Adds a host name or a wildcard. Fails for one that Forecourt cannot match.
    pub fn add_name(&mut self, name: &str) -> Result<(), String> {
        let is_usable = |host: &HostPattern| !host.as_str().get(1..).unwrap_or_default().contains('*');
        let host = name.parse().ok().filter(is_usable).ok_or_else(|| {
            format!("`{name}` is neither a host's name nor one like `*.example.org`, so its requests go to the default site")
        })?;
        self.names.push(host.to_string());
        Ok(())
    }
}

impl Listen {
    /// Parses `80`, `*:80`, `:80`, `:::80`, `[::]:80`, or an address with or without a port.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, port),
            _ if text.bytes().all(|byte| byte.is_ascii_digit()) => ("", text),
            _ => (text, "80"),
        };
        let address: Option<IpAddr> = match host {
            "" | "*" | "_default_" => Some(Ipv4Addr::UNSPECIFIED.into()),
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            _ => host.trim_matches(['[', ']']).parse().ok(),
        };
        let address = address
            .zip(port.parse().ok())
            .ok_or_else(|| format!("`{text}` is not an IP address and a port"))?;
        Ok(Self { address: address.into(), ..Self::everywhere(0) })
    }

    /// This port on every IPv4 and IPv6 address.
    pub fn everywhere(port: u16) -> Self {
        let address = (Ipv6Addr::UNSPECIFIED, port).into();
        Self { address, is_tls: false, is_default: false, has_proxy_header: false }
    }
}

impl Model {
    /// Adds a pool unless an equivalent one exists, and returns the name to use. A new pool's name is made valid and
    /// unique.
    pub fn add_pool(&mut self, mut pool: Pool) -> String {
        if let Some(same) = self.pools.iter_mut().find(|other| other.is_like(&pool)) {
            same.absorb(pool);
            return same.name.clone();
        }
        let plain = pool.name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
        let plain = if plain.is_empty() { "app".into() } else { plain };
        let mut names = std::iter::once(plain.clone()).chain((2..).map(|number| format!("{plain}_{number}")));
        pool.name = names.find(|name| self.pool(name).is_none()).unwrap_or(plain);
        self.pools.push(pool);
        self.pools[self.pools.len() - 1].name.clone()
    }

    /// The pool with this name.
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }
}
