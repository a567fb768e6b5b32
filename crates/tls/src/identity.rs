//! A key with its chain, ready for handshakes, and what the certificate says about itself.

use std::net::IpAddr;
use std::sync::Arc;

use forecourt_wire::Timestamp;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{ASN1Time, GeneralName, X509Certificate};

use crate::{PROVIDER, names, pem};

/// The most certificates in a chain. Real chains have two to four. More is a bundle of roots, and too much for a
/// client to accept.
const MAX_CHAIN: usize = 16;

/// A key and its chain, with the dates and the names of the server's certificate.
pub(crate) struct Identity {
    pub key: Arc<CertifiedKey>,
    pub validity: Validity,
    names: Vec<String>,
    addresses: Vec<IpAddr>,
}

/// The dates between which a certificate is valid.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

/// Why a key and a chain cannot be served. The variant says which of the two is to blame.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("{0}")]
    Chain(String),
    #[error("{0}")]
    Key(String),
    #[error("the certificate does not match the key")]
    Mismatch,
}

impl Identity {
    /// Reads a chain and a key from the content of their files.
    pub fn parse(chain: &[u8], key: &[u8]) -> Result<Self, Unusable> {
        let chain = pem::certificates(chain).map_err(Unusable::Chain)?;
        Self::new(&chain, pem::private_key(key).map_err(Unusable::Key)?)
    }

    /// Finds the key's certificate in the chain, and puts the chain in order.
    pub fn new(chain: &[CertificateDer<'static>], key: PrivateKeyDer<'static>) -> Result<Self, Unusable> {
        let key = PROVIDER.key_provider.load_private_key(key).map_err(|_| {
            let kinds = "RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";
            Unusable::Key(format!("the key is damaged, or is not {kinds}"))
        })?;
        let parsed = parse_all(chain)?;
        // The key tells which certificate is the server's, wherever it stands. A renewed one may have been appended.
        let public_key = key.public_key().ok_or(Unusable::Mismatch)?;
        let matching = (0..parsed.len()).filter(|at| parsed[*at].public_key().raw == &*public_key);
        let leaf = matching.max_by_key(|at| parsed[*at].validity().not_after).ok_or(Unusable::Mismatch)?;
        let chain = in_signing_order(&parsed, leaf).into_iter().map(|at| chain[at].clone()).collect();
        Ok(Self::described_by(&parsed[leaf], CertifiedKey::new(chain, key)))
    }

    fn described_by(leaf: &X509Certificate, key: CertifiedKey) -> Self {
        let (mut names, mut addresses) = (Vec::new(), Vec::new());
        // Browsers ignore the common name, so we do too.
        let listed = leaf.subject_alternative_name().ok().flatten();
        for name in listed.iter().flat_map(|listed| &listed.value.general_names) {
            match *name {
                GeneralName::DNSName(name) => names.push(name.to_ascii_lowercase()),
                GeneralName::IPAddress(bytes) => {
                    addresses.extend(<[u8; 4]>::try_from(bytes).map(IpAddr::from));
                    addresses.extend(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
                }
                _ => {}
            }
        }
        let moment = |time: ASN1Time| Timestamp(time.timestamp().max(0) as u64 * 1000);
        let dates = leaf.validity();
        let validity = Validity { from: moment(dates.not_before), until: moment(dates.not_after) };
        Self { key: Arc::new(key), validity, names, addresses }
    }

    /// Whether a browser would accept the certificate for this host. A wildcard stands for exactly one label (RFC
    /// 9525 §6.3).
    pub fn covers(&self, host: &str) -> bool {
        if let Some(address) = names::address(host) {
            return self.addresses.contains(&address);
        }
        let parent = host.split_once('.').map(|(_, parent)| parent);
        self.names.iter().any(|name| name == host || (parent.is_some() && name.strip_prefix("*.") == parent))
    }

    /// The names and addresses that the certificate is for.
    pub fn subjects(&self) -> Vec<String> {
        self.names.iter().cloned().chain(self.addresses.iter().map(IpAddr::to_string)).collect()
    }
}

/// Generates a P-256 key. rcgen's default is P-384, whose signature makes each full handshake dearer.
pub(crate) fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn parse_all<'a>(chain: &'a [CertificateDer]) -> Result<Vec<X509Certificate<'a>>, Unusable> {
    if chain.len() > MAX_CHAIN {
        let why = format!("it holds {} certificates; a chain has {MAX_CHAIN} at most", chain.len());
        return Err(Unusable::Chain(why));
    }
    let parse = |(at, der): (usize, &'a CertificateDer)| match x509_parser::parse_x509_certificate(der) {
        Ok((_, certificate)) => Ok(certificate),
        Err(error) => Err(Unusable::Chain(format!("certificate number {} is damaged: {error}", at + 1))),
    };
    chain.iter().enumerate().map(parse).collect()
}

/// Orders the chain so that each certificate is followed by its issuer, as TLS 1.2 demands. Other authorities come
/// last, since they may be cross-signatures.
fn in_signing_order(all: &[X509Certificate], leaf: usize) -> Vec<usize> {
    let mut order = vec![leaf];
    loop {
        let issuer = all[order[order.len() - 1]].issuer().as_raw();
        let is_new =
            |at: &usize| order.iter().all(|taken| all[*taken].signature_value != all[*at].signature_value);
        let mut left = (0..all.len()).filter(is_new);
        let signer = left.clone().find(|at| all[*at].subject().as_raw() == issuer);
        match signer.or_else(|| left.find(|at| all[*at].is_ca())) {
            Some(next) => order.push(next),
            None => return order,
        }
    }
}
