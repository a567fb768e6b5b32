//! The other end of a connection, and how far it is trusted.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use forecourt_config::Plan;

/// The properties of the listener that accepted a connection.
#[derive(Clone, Copy)]
pub struct Listener {
    pub is_encrypted: bool,
    pub(super) http3_port: Option<u16>,
}

/// The other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// The peer's port, or zero if it is not known.
    pub(super) port: u16,
    /// Our own address on this connection.
    pub(super) our_end: Option<IpAddr>,
    pub(super) is_this_machine: bool,
    pub(super) is_trusted: bool,
    /// `address` belongs to a proxy that has not named its client. The headers come from that client, so they are not
    /// trusted.
    pub(super) hides_client: bool,
    /// The peer is a retired server, which names the client of each request in a header.
    pub(super) is_relay: bool,
    pub(super) listener: Listener,
}

impl Listener {
    pub const PLAIN: Self = Self { is_encrypted: false, http3_port: None };

    pub fn encrypted(port: u16, has_http3: bool) -> Self {
        Self { is_encrypted: true, http3_port: has_http3.then_some(port) }
    }

    pub fn http3_port(self) -> Option<u16> {
        self.http3_port
    }
}

impl Peer {
    pub const RETIRED_SERVER: Self = Self { is_relay: true, ..Self::NOBODY };
    pub(super) const NOBODY: Self = Self {
        address: IpAddr::V4(Ipv4Addr::LOCALHOST),
        port: 0,
        our_end: None,
        is_this_machine: false,
        is_trusted: false,
        hides_client: false,
        is_relay: false,
        listener: Listener::PLAIN,
    };

    /// Classifies the peer at `address`. A connection from a machine to itself has the same address at both ends.
    pub fn new(address: SocketAddr, our_end: Option<IpAddr>, listener: Listener, plan: &Plan) -> Self {
        let (address, port) = (address.ip(), address.port());
        let is_this_machine = address.to_canonical().is_loopback() || our_end == Some(address);
        Self {
            address: address.to_canonical(),
            port,
            our_end: our_end.map(|address| address.to_canonical()),
            is_this_machine,
            is_trusted: plan.trusted_proxies.contains(address),
            hides_client: false,
            is_relay: false,
            listener,
        }
    }

    /// Replaces the peer with the client that a PROXY header names. That client has come through a proxy, so it is not
    /// this machine, and its HTTP/3 would not reach us the same way.
    pub fn with_proxied_client(self, client: IpAddr, plan: &Plan) -> Self {
        let listener = Listener { http3_port: None, ..self.listener };
        Self { is_this_machine: false, ..Self::new((client, 0).into(), self.our_end, listener, plan) }
    }

    /// The peer for a PROXY header that names no client. It has the proxy's address, but is not trusted.
    pub fn with_unknown_client(self) -> Self {
        let listener = Listener { http3_port: None, ..self.listener };
        Self { is_this_machine: false, is_trusted: false, hides_client: true, listener, ..self }
    }

    /// Decides again whether the peer is trusted, after a reload.
    pub fn update_trust(&mut self, plan: &Plan) {
        self.is_trusted = !self.hides_client && plan.trusted_proxies.contains(self.address);
    }

    pub fn is_relay(&self) -> bool {
        self.is_relay
    }

    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    pub fn is_encrypted(&self) -> bool {
        self.listener.is_encrypted
    }
}
