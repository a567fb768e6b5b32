//! The proof that the authority is about to ask for. Orders run one at a time, so there is one at most.

use std::sync::Arc;

use instant_acme::KeyAuthorization;
use parking_lot::RwLock;
use rcgen::{CertificateParams, CustomExtension};
use rustls::sign::CertifiedKey;

use crate::identity::{Identity, new_key};

#[derive(Default)]
pub(crate) struct Challenges(RwLock<Option<Proof>>);

pub(super) enum Proof {
    Http { token: String, answer: String },
    Tls { name: String, certificate: Arc<CertifiedKey> },
}

/// Withdraws the proof when the order ends, however it ends.
#[must_use]
pub(super) struct Offer<'a>(&'a Challenges);

impl Challenges {
    pub fn answer_for(&self, wanted: &str) -> Option<String> {
        match &*self.0.read() {
            Some(Proof::Http { token, answer }) if token == wanted => Some(answer.clone()),
            _ => None,
        }
    }

    pub fn certificate_for(&self, wanted: &str) -> Option<Arc<CertifiedKey>> {
        match &*self.0.read() {
            Some(Proof::Tls { name, certificate }) if name == wanted => Some(certificate.clone()),
            _ => None,
        }
    }

    pub(super) fn offer(&self, proof: Proof) -> Offer<'_> {
        *self.0.write() = Some(proof);
        Offer(self)
    }
}

impl Proof {
    /// RFC 8737 §3.
    pub fn tls(name: &str, authorization: &KeyAuthorization) -> Result<Self, Box<dyn std::error::Error>> {
        let mut params = CertificateParams::new([name.to_owned()])?;
        params.custom_extensions =
            vec![CustomExtension::new_acme_identifier(authorization.digest().as_ref())];
        let key = new_key()?;
        let certificate = Identity::new(&[params.self_signed(&key)?.into()], key.into())?.key;
        Ok(Self::Tls { name: name.into(), certificate })
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        *self.0.0.write() = None;
    }
}
