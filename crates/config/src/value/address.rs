//! Addresses: where Forecourt listens, where its origin servers are, and the networks that clients come from.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use forecourt_wire::url::{Scheme, Url};
use ipnet::IpNet;

use super::{displayed_as_first_field, written_as_text};

/// An address to listen on. A bare port stands for every IPv6 and IPv4 address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen(pub SocketAddr);

written_as_text!(Listen, "an address such as \"127.0.0.1:8000\"");

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        let address = match host {
            "" | "*" => port.parse().ok().map(|port| (Ipv6Addr::UNSPECIFIED, port).into()),
            "localhost" => port.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into()),
            _ => text.parse().ok(),
        };
        address.map(Self).ok_or_else(|| {
            format!(
                "`{text}` is not an address to listen on\n\
                 write an IP address and a port up to 65535, such as \"127.0.0.1:8000\", or \"[::]:80\" for all addresses"
            )
        })
    }
}

/// Where an origin server listens, and which protocol it speaks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerAddress {
    pub protocol: Protocol,
    pub endpoint: Endpoint,
}

/// The protocol that an origin server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Https,
    FastCgi,
}

/// A socket to connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// `host:port`, where the host may be a name.
    Tcp(String),
    Unix(PathBuf),
}

written_as_text!(ServerAddress, "a server such as \"http://127.0.0.1:8080\"");

impl FromStr for ServerAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |help: &str| format!("`{text}` is not a server's address\n{help}");
        let examples = "write \"http://127.0.0.1:8080\", \"unix:/run/app.sock\", \"fastcgi://127.0.0.1:9000\" or \"fastcgi+unix:/run/php.sock\"";
        for (start, protocol) in [("unix:", Protocol::Http), ("fastcgi+unix:", Protocol::FastCgi)] {
            if let Some(path) = text.strip_prefix(start).map(|path| path.strip_prefix("//").unwrap_or(path)) {
                let endpoint = Endpoint::Unix(path.into());
                return if path.is_empty() { Err(wrong(examples)) } else { Ok(Self { protocol, endpoint }) };
            }
        }
        let fastcgi = text.strip_prefix("fastcgi://");
        let url = Url::parse_typed(fastcgi.unwrap_or(text)).map_err(|_| wrong(examples))?;
        if url.target != "/" {
            let scheme = fastcgi.map_or(url.scheme.as_str(), |_| "fastcgi");
            return Err(wrong(&format!("a server has no path: write \"{scheme}://{}\"", url.authority)));
        }
        let (protocol, default_port) = match url.scheme {
            _ if fastcgi.is_some() => (Protocol::FastCgi, 9000),
            Scheme::Http => (Protocol::Http, 80),
            Scheme::Https => (Protocol::Https, 443),
        };
        let port = match url.authority[url.host().len()..].split_once(':') {
            Some((_, port)) => port.parse().ok().filter(|port| *port != 0u16),
            None => text.contains("://").then_some(default_port),
        };
        let port = port.ok_or_else(|| wrong(&format!("it needs a port from 1 to 65535: {examples}")))?;
        Ok(Self { protocol, endpoint: Endpoint::Tcp(format!("{}:{port}", url.host())) })
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.endpoint, self.protocol) {
            (Endpoint::Tcp(address), Protocol::Http) => write!(f, "http://{address}"),
            (Endpoint::Tcp(address), Protocol::Https) => write!(f, "https://{address}"),
            (Endpoint::Tcp(address), Protocol::FastCgi) => write!(f, "fastcgi://{address}"),
            (Endpoint::Unix(path), Protocol::FastCgi) => write!(f, "fastcgi+unix:{}", path.display()),
            (Endpoint::Unix(path), _) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// One IP address, or a block of them in CIDR notation.
#[derive(Clone, Copy, Debug)]
pub struct Network(pub IpNet);

written_as_text!(Network, "an address or a network such as \"10.0.0.0/24\"");

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let one = |address: IpAddr| address.to_canonical().into();
        text.parse().or_else(|_| text.trim_matches(['[', ']']).parse().map(one)).map(Self).map_err(|_| {
            format!("`{text}` is not an IP address or a network\nwrite \"127.0.0.1\", \"10.0.0.0/24\" or \"fd00::/8\"")
        })
    }
}

displayed_as_first_field!(Listen, Network);

/// A list of IP addresses and networks.
#[derive(Clone, Debug, Default)]
pub struct Networks(pub(crate) Vec<Network>);

impl Networks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any of the networks holds the address. An IPv4-mapped IPv6 address counts as its IPv4 address.
    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.0.contains(&address.to_canonical()))
    }
}
