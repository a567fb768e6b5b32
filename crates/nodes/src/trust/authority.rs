//! The cluster's own certificate authority, which lies on the first machine. It signs nothing but the certificates of
//! the cluster's machines.

use std::path::Path;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use super::{MachineId, NewKey, StoredIdentity, fingerprint, hex, random_bytes};
use crate::{Error, Result, store};

const DAY: u64 = 86_400;
/// How long a machine's certificate is valid, in seconds.
pub const LIFETIME: u64 = 30 * DAY;
const ROOT_LIFETIME: u64 = 50 * 365 * DAY;

/// The authority's key and certificate.
pub struct ClusterCa {
    signer: Issuer<'static, KeyPair>,
    pub certificate: String,
    pub fingerprint: [u8; 16],
}

#[derive(Deserialize, Serialize)]
struct StoredCa {
    name: String,
    certificate: String,
    key: String,
}

/// Another machine's public key. The private key never leaves that machine.
struct PublicKey<'a>(&'a [u8]);

impl ClusterCa {
    /// Loads the authority, or makes one if there is none. It blocks.
    pub fn open(path: &Path, now: u64) -> Result<Self> {
        let record = match store::load(path)? {
            Some(record) => record,
            None => StoredCa::new(now).and_then(|record| store::save(path, &record).map(|()| record))?,
        };
        let damaged = |cause: String| Error::new(format!("{} is damaged: {cause}", path.display()));
        let key = KeyPair::from_pem(&record.key).map_err(|error| damaged(error.to_string()))?;
        let root = CertificateDer::from_pem_slice(record.certificate.as_bytes());
        Ok(Self {
            fingerprint: fingerprint(&root.map_err(|error| damaged(error.to_string()))?),
            signer: Issuer::new(root_params(&record.name), key),
            certificate: record.certificate,
        })
    }

    /// Signs a certificate for a machine's public key, and returns it in PEM.
    pub fn issue(&self, peer: &MachineId, public_key: &[u8], now: u64) -> Result<String> {
        let mut params = CertificateParams::new([peer.host_name()])?;
        params.distinguished_name.push(DnType::CommonName, peer.host_name());
        set_span(&mut params, now, LIFETIME);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&PublicKey(public_key), &self.signer)?.pem())
    }

    /// Makes a new key and a certificate for it.
    pub fn identity_for(&self, peer: &MachineId, now: u64) -> Result<StoredIdentity> {
        let key = NewKey::new()?;
        Ok(StoredIdentity {
            name: peer.id.clone(),
            authority: self.certificate.clone(),
            certificate: self.issue(peer, &key.public, now)?,
            key: key.private,
            invitation: String::new(),
        })
    }
}

impl StoredCa {
    fn new(now: u64) -> Result<Self> {
        let name = format!("Forecourt cluster {}", hex(&random_bytes::<8>()));
        let (key, mut params) = (KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?, root_params(&name));
        set_span(&mut params, now, ROOT_LIFETIME);
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem(), name })
    }
}

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

fn root_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// Sets a certificate's dates. It begins a day early, for machines whose clocks are behind.
fn set_span(params: &mut CertificateParams, now: u64, lifetime: u64) {
    let at = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
    (params.not_before, params.not_after) = (at(now.saturating_sub(DAY)), at(now + lifetime));
}
