//! The certificate that some hosts are served with right now. Handshakes read it; upkeep replaces it.

use std::sync::Arc;

use forecourt_wire::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::identity::Identity;

pub(crate) struct CertSlot {
    pub hosts: Vec<String>,
    current: RwLock<(Arc<Identity>, Issuer)>,
    error: Mutex<Option<String>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Issuer {
    Files,
    Acme { obtained: Timestamp },
    Local { obtained: Timestamp, awaits_acme: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertificateStatus {
    pub hosts: Vec<String>,
    /// `files`, `acme` or `local`.
    pub source: String,
    /// An ISO date. There is none while a name waits for its first certificate from ACME.
    pub expires: Option<String>,
    /// The same in seconds since 1970.
    #[serde(default)]
    pub expires_at: Option<u64>,
    pub error: Option<String>,
}

impl CertificateStatus {
    pub fn new(hosts: Vec<String>, source: &str, until: Option<Timestamp>, error: Option<String>) -> Self {
        let (expires, expires_at) = until.map(|time| (time.to_iso_date(), time.0 / 1000)).unzip();
        Self { hosts, source: source.into(), expires, expires_at, error }
    }
}

impl CertSlot {
    pub fn new(hosts: Vec<String>, identity: Identity, issuer: Issuer) -> Arc<Self> {
        Arc::new(Self { hosts, current: RwLock::new((Arc::new(identity), issuer)), error: Mutex::default() })
    }

    pub fn identity(&self) -> Arc<Identity> {
        self.current.read().0.clone()
    }

    pub fn issuer(&self) -> Issuer {
        self.current.read().1
    }

    /// Expiry does not count: a late renewal must not move a site's passwords onto plain HTTP.
    pub fn is_trusted_for(&self, host: &str) -> bool {
        let (identity, issuer) = &*self.current.read();
        !matches!(issuer, Issuer::Local { .. }) && identity.covers(host)
    }

    pub fn serve(&self, identity: Identity, issuer: Issuer) {
        *self.current.write() = (Arc::new(identity), issuer);
    }

    /// Does nothing if a certificate from ACME has arrived while this one was being made.
    pub fn renew_local(&self, identity: Identity, now: Timestamp) {
        if let (served, Issuer::Local { obtained, .. }) = &mut *self.current.write() {
            (*served, *obtained) = (Arc::new(identity), now);
        }
    }

    pub fn set_error(&self, error: Option<String>) {
        *self.error.lock() = error;
    }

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
