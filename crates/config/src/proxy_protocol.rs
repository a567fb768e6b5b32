//! `proxy_protocol`: whether a trusted proxy begins its connections with a PROXY header.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ProxyProtocol {
    /// The key is not set. The protocol's specification forbids guessing, but version 0.1 always did.
    #[default]
    Guess,
    Everywhere(bool),
    /// Required on these ports, and forbidden on the others.
    Ports(Vec<u16>),
}

/// What is expected of one connection from a trusted proxy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProxyHeader {
    Required,
    Optional,
    Forbidden,
}

impl ProxyProtocol {
    /// `port` is the one that the connection came in on.
    pub fn on_port(&self, port: Option<u16>) -> ProxyHeader {
        match self {
            Self::Guess => ProxyHeader::Optional,
            Self::Everywhere(true) => ProxyHeader::Required,
            Self::Ports(ports) if port.is_some_and(|port| ports.contains(&port)) => ProxyHeader::Required,
            _ => ProxyHeader::Forbidden,
        }
    }
}

impl<'de> Deserialize<'de> for ProxyProtocol {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct AnyForm;

        impl<'de> de::Visitor<'de> for AnyForm {
            type Value = ProxyProtocol;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("true, false, or a list of ports such as [443]")
            }

            fn visit_bool<E: de::Error>(self, is_required: bool) -> Result<ProxyProtocol, E> {
                Ok(ProxyProtocol::Everywhere(is_required))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, ports: A) -> Result<ProxyProtocol, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(ports)).map(ProxyProtocol::Ports)
            }
        }

        input.deserialize_any(AnyForm)
    }
}
