//! A slot holds the certificate that some hosts are served with right now. Handshakes read it, and renewals replace
//! it.

use std::sync::Arc;

use forecourt_wire::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::identity::Identity;

/// The current certificate of some hosts, and the last problem with it.
pub(crate) struct CertSlot {
    pub hosts: Vec<String>,
    current: RwLock<(Arc<Identity>, Issuer)>,
    error: Mutex<Option<String>>,
}

/// Where the certificate in a slot came from.
#[derive(Clone, Copy)]
pub(crate) enum Issuer {
    Files,
    Acme { obtained: Timestamp },
    Local { obtained: Timestamp, awaits_acme: bool },
}

/// The state of one certificate, for `forecourt status`, the doctor and the API.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertificateStatus {
    pub hosts: Vec<String>,
    /// `files`, `acme` or `local`.
    pub source: String,
    /// The expiry as an ISO date. There is none while a name waits for its first certificate from ACME.
    pub expires: Option<String>,
    /// The expiry in seconds since 1970.
    #[serde(default)]
    pub expires_at: Option<u64>,
    pub error: Option<String>,
}

impl CertificateStatus {
    /// The status of a certificate that is valid until `until`.
    pub fn new(hosts: Vec<String>, source: &str, until: Option<Timestamp>, error: Option<String>) -> Self {
        let (expires, expires_at) = until.map(|time| (time.to_iso_date(), time.0 / 1000)).unzip();
        Self { hosts, source: source.into(), expires, expires_at, error }
    }
}

impl CertSlot {
    /// A slot with its first certificate.
    pub fn new(hosts: Vec<String>, identity: Identity, issuer: Issuer) -> Arc<Self> {
        Arc::new(Self { hosts, current: RwLock::new((Arc::new(identity), issuer)), error: Mutex::default() })
    }

    /// The key and chain that are served now.
    pub fn identity(&self) -> Arc<Identity> {
        self.current.read().0.clone()
    }

    /// Where the current certificate came from.
    pub fn issuer(&self) -> Issuer {
        self.current.read().1
    }

    /// Whether the certificate is from files or ACME, and covers the host. Expiry does not count: a late renewal must
    /// not move a site's passwords onto plain HTTP.
    pub fn is_trusted_for(&self, host: &str) -> bool {
        let (identity, issuer) = &*self.current.read();
        !matches!(issuer, Issuer::Local { .. }) && identity.covers(host)
    }

    /// Replaces the certificate for all later handshakes.
    pub fn serve(&self, identity: Identity, issuer: Issuer) {
        *self.current.write() = (Arc::new(identity), issuer);
    }

    /// Replaces a local certificate. It does nothing if a certificate from ACME has arrived while this one was being
    /// made.
    pub fn renew_local(&self, identity: Identity, now: Timestamp) {
        if let (served, Issuer::Local { obtained, .. }) = &mut *self.current.write() {
            (*served, *obtained) = (Arc::new(identity), now);
        }
    }

    /// Sets or clears the problem that the status shows.
    pub fn set_error(&self, error: Option<String>) {
        *self.error.lock() = error;
    }

    /// The state of the current certificate.
    pub fn status(&self) -> CertificateStatus {
        let (identity, issuer) = self.current.read().clone();
        let until = Some(identity.validity.until);
        let (source, until) = match issuer {
            Issuer::Files => ("files", until),
            Issuer::Acme { .. } => ("acme", until),
            Issuer::Local { awaits_acme: true, .. } => ("acme", None),
            Issuer::Local { .. } => ("local", until),
        };
        let error = self.error.lock().clone();
        CertificateStatus::new(self.hosts.clone(), source, until, error)
    }
}
