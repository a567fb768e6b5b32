//! The `proxy_protocol` key, which says whether a trusted proxy begins its connections with a PROXY header.

use serde::Serialize;

use crate::value::written_as;

/// The value of `proxy_protocol`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ProxyProtocol {
    /// The key is not set. The protocol's specification forbids guessing, but version 0.1 always did.
    #[default]
    Guess,
    /// The header is required on every port, or forbidden on every port.
    Everywhere(bool),
    /// The header is required on these ports, and forbidden on the others.
    Ports(Vec<u16>),
}

/// Whether one connection from a trusted proxy must, may or must not begin with a PROXY header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProxyHeader {
    Required,
    Optional,
    Forbidden,
}

impl ProxyProtocol {
    /// What is expected of a connection that came in on this local port.
    pub fn on_port(&self, port: Option<u16>) -> ProxyHeader {
        match self {
            Self::Guess => ProxyHeader::Optional,
            Self::Everywhere(true) => ProxyHeader::Required,
            Self::Ports(ports) if port.is_some_and(|port| ports.contains(&port)) => ProxyHeader::Required,
            _ => ProxyHeader::Forbidden,
        }
    }
}

written_as!(for ProxyProtocol, "true, false, or a list of ports such as [443]",
    boolean(is_required: bool) => Ok(ProxyProtocol::Everywhere(is_required)),
    array(ports: Vec<u16>) => Ok(ProxyProtocol::Ports(ports)),
);
