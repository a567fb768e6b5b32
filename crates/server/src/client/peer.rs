//! The other end of a connection, and how far it is trusted.

use std::net::{IpAddr, Ipv4Addr};

use forecourt_config::Plan;

/// Where a connection came in.
#[derive(Clone, Copy)]
pub struct Listener {
    pub is_encrypted: bool,
    pub(super) http3_port: Option<u16>,
}

/// The other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    pub(super) is_this_machine: bool,
    pub(super) is_trusted: bool,
    /// `address` is that of a proxy which has not said who its client is. The requests are that client's own words.
    pub(super) hides_client: bool,
    /// It is a server that has retired, and says with each request whose it is.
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
        is_this_machine: false,
        is_trusted: false,
        hides_client: false,
        is_relay: false,
        listener: Listener::PLAIN,
    };

    /// A connection from a machine to itself has the same address at both ends.
    pub fn new(
        address: IpAddr,
        our_end: impl FnOnce() -> Option<IpAddr>,
        listener: Listener,
        plan: &Plan,
    ) -> Self {
        let is_this_machine = address.to_canonical().is_loopback() || our_end() == Some(address);
        Self {
            address: address.to_canonical(),
            is_this_machine,
            is_trusted: plan.trusted_proxies.contains(address),
            hides_client: false,
            is_relay: false,
            listener,
        }
    }

    /// The client that a PROXY header names. It has come through a proxy, so it is not this machine, and HTTP/3 would
    /// not reach us the same way.
    pub fn standing_in_for(self, client: IpAddr, plan: &Plan) -> Self {
        let listener = Listener { http3_port: None, ..self.listener };
        Self { is_this_machine: false, ..Self::new(client, || None, listener, plan) }
    }

    /// For a PROXY header that names no client. The proxy's address stands in for that client's, without its trust.
    pub fn standing_in_for_nobody(self) -> Self {
        let listener = Listener { http3_port: None, ..self.listener };
        Self { is_this_machine: false, is_trusted: false, hides_client: true, listener, ..self }
    }

    /// After a reload.
    pub fn reassess(&mut self, plan: &Plan) {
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
