//! Chooses the servers that face the visitors, and the addresses to listen on.
//!
//! Forecourt serves every site on every address. A server that had a port of its own may have been hidden from the
//! public that way, so it is left out and must be imported into a file of its own.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use super::chain;
use crate::logic::networks;
use crate::model::{Listen, Model, Route, Vhost};
use crate::report::Reporter;

/// The servers that face the visitors, and their addresses.
pub struct Frontend {
    listens: Vec<Listen>,
    /// The servers, each with only those of its addresses that face the visitors.
    pub servers: Vec<Vhost>,
}

impl Frontend {
    /// The value of `listen_tls`, or of `listen`.
    pub fn addresses(&self, is_tls: bool) -> Vec<String> {
        if self.listens.is_empty() && !is_tls {
            return vec![Listen::everywhere(80).address.to_string()];
        }
        let listens = self.listens.iter().filter(|listen| listen.is_tls == is_tls);
        listens.map(|listen| listen.address.to_string()).collect()
    }

    /// The value of `proxy_protocol`. As in nginx, a port has the header if any server on it says so.
    pub fn proxy_protocol(&self) -> toml::Value {
        let all = || self.servers.iter().flat_map(|server| &server.listens);
        let ports: BTreeSet<u16> =
            all().filter(|listen| listen.has_proxy_header).map(|listen| listen.address.port()).collect();
        if ports.is_empty() || all().all(|listen| ports.contains(&listen.address.port())) {
            return (!ports.is_empty()).into();
        }
        ports.into_iter().map(i64::from).collect::<Vec<_>>().into()
    }

    /// Whether any address is for HTTPS.
    pub fn has_tls(&self) -> bool {
        self.listens.iter().any(|listen| listen.is_tls)
    }
}

/// Chooses the servers on the `wanted` ports, or on the public HTTP and HTTPS ports if none is wanted.
pub fn choose(model: &Model, wanted: &[u16], report: &Reporter) -> Frontend {
    let inner: Vec<u16> = model.servers.iter().flat_map(|server| chain::targets(server, model)).collect();
    let is_outer = |listen: &Listen| {
        matches!(listen.address.port(), 80 | 443) || !inner.contains(&listen.address.port())
    };
    let all = || model.servers.iter().flat_map(|server| &server.listens).filter(|listen| is_outer(listen));
    let default = |is_tls: bool, port: u16| {
        let own = || all().filter(|listen| listen.is_tls == is_tls);
        let chosen = own()
            .find(|listen| listen.address.port() == port)
            .or_else(|| own().find(|listen| is_public(listen)));
        chosen.or(own().next()).map(|listen| listen.address.port())
    };
    let mut ports: Vec<_> = default(false, 80).into_iter().chain(default(true, 443)).collect();
    // Beside port 80 or 443, an unusual port for the other scheme is probably internal.
    if ports.iter().any(|port| matches!(port, 80 | 443)) {
        ports.retain(|port| matches!(port, 80 | 443));
    }
    let ports = if wanted.is_empty() { &ports } else { wanted };
    let mut servers = Vec::new();
    for server in &model.servers {
        let mut server = server.clone();
        server.listens.retain(|listen| {
            if wanted.is_empty() { is_outer(listen) } else { wanted.contains(&listen.address.port()) }
        });
        if server.listens.iter().any(|listen| ports.contains(&listen.address.port())) {
            servers.push(server);
        } else if let Some(port) = server.listens.first().map(|listen| listen.address.port()) {
            report.lost(&server.source, format!("it has a port of its own, and Forecourt serves each site on every port. Import it by itself, with --port {port}"));
        }
    }
    let listens = joined(servers.iter().flat_map(|server| server.listens.iter().copied()).collect());
    servers.iter_mut().for_each(|server| keep_inside(server, &listens, report));
    trust_some_proxy(&mut servers, report);
    Frontend { listens, servers }
}

/// Trusts this machine if a server expects a PROXY header and names no proxy. The other programs accept the header from
/// anybody, but Forecourt needs `trusted_proxies`.
fn trust_some_proxy(servers: &mut [Vhost], report: &Reporter) {
    if servers.iter().any(|server| !server.trusts.is_empty()) {
        return;
    }
    let expects_header = |server: &&mut Vhost| server.listens.iter().any(|listen| listen.has_proxy_header);
    if let Some(server) = servers.iter_mut().find(expects_header) {
        let reason = "a PROXY header is believed only from `trusted_proxies`, so list your proxy there";
        report.note(&server.source, reason);
        server.trusts = networks::loopback();
    }
}

/// Whether the address is public, or stands for all addresses.
pub fn is_public(listen: &Listen) -> bool {
    !networks::contains(&networks::private(), listen.address.ip())
}

/// The addresses without duplicates, and without those that a wildcard covers. A port is for TLS if any server uses it
/// so.
fn joined(all: Vec<Listen>) -> Vec<Listen> {
    let covers = |wide: SocketAddr, other: SocketAddr| {
        wide != other
            && wide.port() == other.port()
            && wide.ip().is_unspecified()
            && (wide.is_ipv6() || other.is_ipv4())
    };
    let mut kept: Vec<Listen> = Vec::new();
    for listen in &all {
        let is_covered = all.iter().any(|other| covers(other.address, listen.address));
        if !is_covered && kept.iter().all(|other| other.address != listen.address) {
            let is_tls =
                all.iter().any(|other| other.is_tls && other.address.port() == listen.address.port());
            kept.push(Listen { is_tls, ..*listen });
        }
    }
    kept
}

/// Adds an `allow` list to a server that listened only on private addresses, so that sharing the others' addresses does
/// not make it public.
fn keep_inside(server: &mut Vhost, listens: &[Listen], report: &Reporter) {
    let own: Vec<IpAddr> = server.listens.iter().map(|listen| listen.address.ip()).collect();
    if own.iter().any(IpAddr::is_unspecified)
        || listens.iter().all(|listen| own.contains(&listen.address.ip()))
    {
        return;
    }
    if server.listens.iter().any(is_public) {
        return report
            .note(&server.source, "it now answers to its names on the other servers' addresses too");
    }
    let (insiders, who) = match own.iter().all(IpAddr::is_loopback) {
        true => (networks::loopback(), "this machine"),
        false => (networks::private(), "private networks"),
    };
    let ((), notes) = report.comments_on(|| {
        report
            .note(&server.source, format!("it had an address of its own, and now lets in only {who} instead"))
    });
    server.notes.extend(notes);
    server.routes.extend(Route::refusing(&networks::clients(insiders).not()));
}
