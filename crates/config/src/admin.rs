//! The `[admin]` table, which says where the dashboard, the API and the metrics are served over TCP.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::problem::Problem;
use crate::value::{HostPattern, List, Listen, Spanned};

/// The checked `[admin]` table.
#[derive(Debug)]
pub struct Admin {
    /// The address to serve on. With `None` there is only the control socket.
    pub listen: Option<SocketAddr>,
    /// The domain names under which the metrics are served without the token.
    pub hosts: Vec<HostPattern>,
}

/// Where the dashboard, the API and the metrics are served.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table such as { listen = \"127.0.0.1:8001\" }")]
pub struct AdminTable {
    /// An address for the dashboard, the API and the metrics. Without it there is only the control socket.
    listen: Option<Spanned<Listen>>,
    /// The domain names under which the metrics are served without the token.
    hosts: List<HostPattern>,
}

impl AdminTable {
    /// Fails if the address clashes with one of `taken`, which are the addresses of the sites.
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
