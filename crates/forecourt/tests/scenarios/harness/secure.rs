//! The protocol that a scenario's visitors speak, and their side of TLS.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, SupportedProtocolVersion};

use super::Connection;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http1OverTls,
    Http2,
    Http3,
}

impl Protocol {
    pub const MULTIPLEXED: [Self; 2] = [Self::Http2, Self::Http3];
    pub const ENCRYPTED: [Self; 3] = [Self::Http1OverTls, Self::Http2, Self::Http3];

    /// For the scenarios that do not choose one.
    pub fn from_environment() -> Self {
        match std::env::var("SCENARIO_PROTOCOL").as_deref().unwrap_or("http1") {
            "http1" => Self::Http1,
            "http2" => Self::Http2,
            "http3" => Self::Http3,
            other => panic!("SCENARIO_PROTOCOL is http1, http2 or http3, not {other:?}"),
        }
    }

    pub fn scheme(self) -> &'static str {
        if self == Self::Http1 { "http" } else { "https" }
    }

    /// As the access log and scripts have it.
    pub fn version(self) -> &'static str {
        match self {
            Self::Http1 | Self::Http1OverTls => "HTTP/1.1",
            Self::Http2 => "HTTP/2.0",
            Self::Http3 => "HTTP/3.0",
        }
    }

    /// Adds a TLS listener, and keeps every site from asking a public authority for its certificate.
    pub(super) fn adapt(self, toml: String) -> String {
        if self == Self::Http1 {
            return toml;
        }
        let unless_set = |key: &str, value: &str, lines: &str| {
            let is_set = lines.lines().any(|line| line.split([' ', '.']).next() == Some(key));
            if is_set { lines.to_owned() } else { format!("\n{key} = '{value}'\n{lines}") }
        };
        let tables = toml.split("[[site]]").enumerate().map(|(index, lines)| match index {
            0 => unless_set("listen_tls", "127.0.0.1:0", lines),
            _ => unless_set("tls", "local", lines),
        });
        tables.collect::<Vec<_>>().join("[[site]]")
    }
}

/// A client that believes one root. Its connections share their session tickets.
#[derive(Clone)]
pub struct TlsClient(pub(super) Arc<ClientConfig>);

impl TlsClient {
    pub fn new(root: &Path, alpn: &str) -> Self {
        Self::with_versions(root, alpn, rustls::DEFAULT_VERSIONS)
    }

    pub fn with_versions(root: &Path, alpn: &str, versions: &[&'static SupportedProtocolVersion]) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(root).unwrap()).unwrap();
        let mut config =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_protocol_versions(versions)
                .unwrap()
                .with_root_certificates(roots)
                .with_no_client_auth();
        config.alpn_protocols = vec![alpn.into()];
        Self(config.into())
    }

    /// Shakes hands on a connection, and fails unless the certificate is good for this name.
    pub fn secure(&self, mut connection: Connection, name: &str) -> std::io::Result<Connection> {
        let mut tls = ClientConnection::new(self.0.clone(), name.to_owned().try_into().unwrap()).unwrap();
        while tls.is_handshaking() {
            tls.complete_io(&mut connection.link.stream)?;
        }
        connection.link.tls = Some(Box::new(tls));
        Ok(connection)
    }

    pub fn connect(&self, address: SocketAddr, name: &str) -> std::io::Result<Connection> {
        self.secure(Connection::open(address), name)
    }
}
