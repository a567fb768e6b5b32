//! The proofs that the authority is about to ask for. Orders run one at a time, so this front has one at most.

use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use rcgen::{CertificateParams, CustomExtension};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

use crate::AcmePeers;
use crate::identity::{Identity, new_key};

#[derive(Default)]
pub(crate) struct Challenges {
    own: RwLock<Option<AcmeProof>>,
    pub peers: OnceLock<Arc<dyn AcmePeers>>,
}

/// Fronts of other releases read it: add variants, and change none.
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
    pub fn answer_for(&self, wanted: &str) -> Option<String> {
        match self.find(&|proof| matches!(proof, AcmeProof::Http { token, .. } if token == wanted))? {
            AcmeProof::Http { answer, .. } => Some(answer),
            AcmeProof::Tls { .. } => None,
        }
    }

    pub fn certificate_for(&self, wanted: &str) -> Option<Arc<CertifiedKey>> {
        match self.find(&|proof| matches!(proof, AcmeProof::Tls { name, .. } if name == wanted))? {
            AcmeProof::Tls { name, digest } => certificate(name, &digest),
            AcmeProof::Http { .. } => None,
        }
    }

    /// The authority may come to any front.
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

/// RFC 8737 §3.
fn certificate(name: String, digest: &[u8; 32]) -> Option<Arc<CertifiedKey>> {
    let mut params = CertificateParams::new([name]).ok()?;
    params.custom_extensions = vec![CustomExtension::new_acme_identifier(digest)];
    let key = new_key().ok()?;
    Some(Identity::new(&[params.self_signed(&key).ok()?.into()], key.into()).ok()?.key)
}
