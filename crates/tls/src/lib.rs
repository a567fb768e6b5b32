//! The certificates that HTTPS is served with, and the TLS settings that use them.
//!
//! A certificate comes from the user's files, from an ACME authority, or from a local authority of our own. Every
//! host has one from the moment of [`Certificates::open`], and [`Certificates::maintain`] only ever replaces it with
//! one that works. This crate opens no listener: the server passes handshakes and challenges on to it.

mod acme;
mod certificates;
mod client;
mod dir;
mod files;
mod handshake;
mod identity;
mod local;
mod names;
mod peers;
mod pem;
mod problem;
mod schedule;
mod slot;
mod verifier;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::crypto::{CryptoProvider, aws_lc_rs};

pub use acme::{AcmeProof, DnsHook, Renewal, RenewalOutcome};
pub use certificates::Certificates;
pub use client::{client_config, unverified_client_config};
pub use files::{check_files, status_of_files};
pub use peers::{AcmePeers, PeerFuture};
pub use problem::TlsProblem;
pub use slot::CertificateStatus;

/// The protocol of a TLS-ALPN-01 check (RFC 8737). A connection that agreed on it is done after the handshake.
pub const ACME_ALPN: &[u8] = b"acme-tls/1";

/// How often files and schedules are checked. This is real time, so that a fake clock's jump is noticed.
const POLL: Duration = Duration::from_millis(250);

/// The cryptography for all TLS settings. It is always passed by hand, because rustls's own choice panics once any
/// crate in the build turns on a second provider.
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

/// One site's hosts, and where their certificate comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteCertificate {
    /// Names in lower case, IP addresses (IPv6 in brackets), `*.domain` for any depth, or `*`.
    pub hosts: Vec<String>,
    pub source: CertSource,
}

/// Where a site's certificate comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CertSource {
    Files {
        cert: PathBuf,
        key: PathBuf,
    },
    /// ACME for public names, the local authority for the others.
    Automatic,
    Local,
}

/// Which ACME authority to use, and how.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct AcmeOptions {
    pub directory: String,
    pub email: Option<String>,
    /// An extra root for the directory's own TLS.
    pub ca: Option<PathBuf>,
    /// There is a plain listener, which asks [`Certificates::http_challenge`].
    pub http_challenge: bool,
    /// Publishes the records for the DNS challenge, which wildcards need.
    pub dns_hook: Option<DnsHook>,
    pub external_account: Option<ExternalAccount>,
}

/// The credentials for external account binding (RFC 8555 §7.3.4).
#[derive(Clone, PartialEq, Eq)]
pub struct ExternalAccount {
    pub key_id: String,
    pub key: Vec<u8>,
}

impl AcmeOptions {
    /// Whether the authority is asked for this host's certificate.
    pub fn can_get(&self, host: &str) -> bool {
        let domain = host.strip_prefix("*.").filter(|_| self.dns_hook.is_some());
        names::is_for_acme(domain.unwrap_or(host), &self.directory)
    }
}
