//! Where we listen, where origins are, and whom we trust.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use forecourt_wire::url::{Scheme, Url};
use ipnet::IpNet;

use super::written_as_text;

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

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerAddress {
    /// `host:port`, where the host may be a name.
    Tcp(String),
    Unix(PathBuf),
}

written_as_text!(ServerAddress, "a server such as \"http://127.0.0.1:8080\"");

impl FromStr for ServerAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |help: &str| format!("`{text}` is not a server's address\n{help}");
        let examples = "write \"http://127.0.0.1:8080\" or \"unix:/run/app.sock\"";
        if let Some(path) = text.strip_prefix("unix:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            return if path.is_empty() { Err(wrong(examples)) } else { Ok(Self::Unix(path.into())) };
        }
        let has_scheme = text.contains("://");
        let url = Url::parse_typed(text).map_err(|_| wrong(examples))?;
        if url.scheme != Scheme::Http {
            return Err(wrong(&format!("origins are reached without TLS: {examples}")));
        }
        if url.target != "/" {
            return Err(wrong(&format!("a server has no path: write \"http://{}\"", url.authority)));
        }
        let port = match url.authority[url.host().len()..].split_once(':') {
            Some((_, port)) => port.parse().ok().filter(|port| *port != 0u16),
            None => has_scheme.then_some(80),
        };
        let port = port.ok_or_else(|| wrong(&format!("it needs a port from 1 to 65535: {examples}")))?;
        Ok(Self::Tcp(format!("{}:{port}", url.host())))
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(f, "http://{address}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// One address, or a block of them.
#[derive(Clone, Copy, Debug)]
pub struct Network(IpNet);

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

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Networks(pub(crate) Vec<Network>);

impl Networks {
    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.0.contains(&address.to_canonical()))
    }
}
