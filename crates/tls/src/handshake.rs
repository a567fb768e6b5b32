//! The server's side of a TLS handshake: the versions, the protocols, session tickets, and the choice of certificate.

use std::fmt;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::server::{ClientHello, ProducesTickets, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedProtocolVersion};

use crate::{ACME_ALPN, Certificates, PROVIDER};

/// The keys that seal session tickets, replaced every six hours and never stored. All configurations of a transport
/// share them, so that a visitor can resume on any thread.
pub(crate) struct Tickets {
    tcp: Arc<dyn ProducesTickets>,
    quic: Arc<dyn ProducesTickets>,
}

impl Tickets {
    /// Makes new random keys for both transports.
    pub fn new() -> Result<Self, rustls::Error> {
        Ok(Self { tcp: Ticketer::new()?, quic: Ticketer::new()? })
    }
}

impl Certificates {
    /// The settings for TLS over TCP, which serves HTTP/2, HTTP/1 and ACME challenges.
    pub fn tcp_config(self: &Arc<Self>) -> Arc<ServerConfig> {
        self.config(&[&TLS13, &TLS12], &[b"h2", b"http/1.1", b"http/1.0", ACME_ALPN], &self.tickets.tcp)
    }

    /// The settings for QUIC, which serves HTTP/3.
    pub fn quic_config(self: &Arc<Self>) -> Arc<ServerConfig> {
        self.config(&[&TLS13], &[b"h3"], &self.tickets.quic)
    }

    /// Builds the settings of one transport. Early data stays off, since whoever records it can replay it.
    fn config(
        self: &Arc<Self>,
        versions: &[&'static SupportedProtocolVersion],
        protocols: &[&[u8]],
        tickets: &Arc<dyn ProducesTickets>,
    ) -> Arc<ServerConfig> {
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(versions)
            .expect("the provider has suites for both versions")
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        config.ticketer = tickets.clone();
        Arc::new(config)
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        // rustls has put the name in lower case.
        let name = hello.server_name().map(|name| name.trim_end_matches('.'));
        // An authority offers this protocol and no other (RFC 8737 §3).
        if hello.alpn().is_some_and(|offered| offered.eq([ACME_ALPN])) {
            return self.challenges.certificate_for(name?);
        }
        Some(self.slot_for(name)?.identity().key.clone())
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.status()).finish()
    }
}
