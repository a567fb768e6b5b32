//! The answers to the ACME challenges that the authority is about to check. Orders run one at a time, so this front
//! has at most one of its own.

use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use rcgen::{CertificateParams, CustomExtension};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

use crate::AcmePeers;
use crate::identity::{Identity, new_key};

/// This front's open challenge, and the way to those of other fronts.
#[derive(Default)]
pub(crate) struct Challenges {
    own: RwLock<Option<AcmeProof>>,
    pub peers: OnceLock<Arc<dyn AcmePeers>>,
}

/// The answer to an HTTP-01 or a TLS-ALPN-01 challenge. Fronts of other releases read it, so add variants, and change
/// none.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AcmeProof {
    Http { token: String, answer: String },
    Tls { name: String, digest: [u8; 32] },
}

/// Withdraws the proof when the order ends, however it ends.
#[must_use]
pub(super) struct OpenChallenge<'a>(&'a Challenges);

impl Challenges {
    /// The body that answers the HTTP-01 challenge with this token.
    pub fn answer_for(&self, wanted: &str) -> Option<String> {
        match self.find(&|proof| matches!(proof, AcmeProof::Http { token, .. } if token == wanted))? {
            AcmeProof::Http { answer, .. } => Some(answer),
            AcmeProof::Tls { .. } => None,
        }
    }

    /// The certificate that answers the TLS-ALPN-01 challenge for this name.
    pub fn certificate_for(&self, wanted: &str) -> Option<Arc<CertifiedKey>> {
        match self.find(&|proof| matches!(proof, AcmeProof::Tls { name, .. } if name == wanted))? {
            AcmeProof::Tls { name, digest } => certificate(name, &digest),
            AcmeProof::Http { .. } => None,
        }
    }

    /// Opens a challenge here and on the other fronts, since the authority may come to any of them.
    pub(super) async fn offer(&self, proof: AcmeProof) -> OpenChallenge<'_> {
        *self.own.write() = Some(proof.clone());
        let offer = OpenChallenge(self);
        if let Some(peers) = self.peers.get() {
            peers.announce(&proof).await;
        }
        offer
    }

    fn find(&self, is_wanted: &dyn Fn(&AcmeProof) -> bool) -> Option<AcmeProof> {
        let own = self.own.read().as_ref().filter(|proof| is_wanted(proof)).cloned();
        own.or_else(|| self.peers.get()?.find_proof(is_wanted))
    }
}

impl Drop for OpenChallenge<'_> {
    fn drop(&mut self) {
        *self.0.own.write() = None;
    }
}

/// Makes the certificate for a TLS-ALPN-01 challenge (RFC 8737 §3).
fn certificate(name: String, digest: &[u8; 32]) -> Option<Arc<CertifiedKey>> {
    let mut params = CertificateParams::new([name]).ok()?;
    params.custom_extensions = vec![CustomExtension::new_acme_identifier(digest)];
    let key = new_key().ok()?;
    Some(Identity::new(&[params.self_signed(&key).ok()?.into()], key.into()).ok()?.key)
}
