//! `[admin]`: where the dashboard, the API and the metrics are served over TCP.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::problem::Problem;
use crate::value::{HostPattern, List, Listen};

#[derive(Debug)]
pub struct Admin {
    pub listen: Option<SocketAddr>,
    /// The domain names by which the metrics are given without the token.
    pub hosts: Vec<HostPattern>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table such as { listen = \"127.0.0.1:8001\" }")]
pub struct AdminTable {
    listen: Option<Spanned<Listen>>,
    hosts: List<HostPattern>,
}

impl AdminTable {
    /// `taken` are the addresses of the sites.
    pub(crate) fn check(&self, taken: &[SocketAddr]) -> Result<Admin, Problem> {
        if let Some(listen) = &self.listen {
            let Listen(own) = *listen.get_ref();
            let covers = |wide: SocketAddr, other: SocketAddr| {
                wide.ip().is_unspecified() && (wide.is_ipv6() || other.is_ipv4())
            };
            let clashes = |other: &&SocketAddr| {
                let has_ip = own.ip() == other.ip() || covers(own, **other) || covers(**other, own);
                own.port() != 0 && own.port() == other.port() && has_ip
            };
            if let Some(other) = taken.iter().find(clashes) {
                return Err(Problem::at(listen.span(), format!("the sites are served on `{other}`"))
                    .help("give the dashboard a port of its own, such as \"127.0.0.1:8001\""));
            }
        }
        Ok(Admin {
            listen: self.listen.as_ref().map(|listen| listen.get_ref().0),
            hosts: self.hosts.to_vec(),
        })
    }
}
