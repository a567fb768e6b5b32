//! A machine's key and certificate, and the TLS settings that are made of them.

use std::sync::Arc;

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
};
use serde::{Deserialize, Serialize};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{MachineId, MachineRole, fingerprint};
use crate::{Error, Result};

/// A machine's name, key and certificates as they are stored, in PEM.
#[derive(Clone, Deserialize, Serialize)]
pub struct StoredIdentity {
    pub name: String,
    pub authority: String,
    pub certificate: String,
    pub key: String,
    /// The hash of the invitation with which the machine joined.
    pub invitation: String,
}

/// A new key pair: the private key in PEM, and the public key as raw bytes.
pub struct NewKey {
    pub private: String,
    pub public: Vec<u8>,
}

/// A machine's identity, parsed and ready for connections in both directions.
pub struct Credentials {
    pub identity: StoredIdentity,
    pub peer: MachineId,
    /// The fingerprint of the cluster's authority.
    pub cluster: [u8; 16],
    pub expires: u64,
    pub connector: TlsConnector,
    pub acceptor: TlsAcceptor,
}

/// Trusts the one authority that has this fingerprint. The server sends the authority's certificate along.
#[derive(Debug)]
struct PinnedCa([u8; 16]);

impl NewKey {
    /// Generates a P-256 key pair.
    pub fn new() -> Result<Self> {
        let pair = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        Ok(Self { private: pair.serialize_pem(), public: pair.public_key_raw().into() })
    }
}

impl Credentials {
    /// Builds the TLS settings for an identity. No session is resumed, so every connection shows a certificate that
    /// is valid now.
    pub fn of(identity: StoredIdentity) -> Result<Self> {
        let read = |text: &str| CertificateDer::from_pem_slice(text.as_bytes()).map_err(Error::new);
        let (own, root) = (read(&identity.certificate)?, read(&identity.authority)?);
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).map_err(Error::new)?;
        let peer =
            MachineId::of(&own).ok_or_else(|| Error::new("the certificate is not that of a machine"))?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&own).map_err(Error::new)?;
        let (expires, cluster) = (parsed.validity().not_after.timestamp() as u64, fingerprint(&root));
        let (roots, chain) = (only(root.clone())?, vec![own.clone(), root]);

        let mut client = client_builder()?
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(chain.clone(), key.clone_key())?;
        client.resumption = Resumption::disabled();

        let clients = WebPkiClientVerifier::builder_with_provider(roots, provider());
        // A machine that comes with an invitation has no certificate yet.
        let clients = if peer.role == MachineRole::First { clients.allow_unauthenticated() } else { clients };
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(clients.build().map_err(Error::new)?)
            .with_single_cert(chain, key)?;
        server.send_tls13_tickets = 0;

        let (connector, acceptor) = (Arc::new(client).into(), Arc::new(server).into());
        Ok(Self { identity, peer, cluster, expires, connector, acceptor })
    }
}

/// A connector for a machine that knows the cluster only by the fingerprint in its invitation.
pub fn for_invitation(cluster: [u8; 16]) -> Result<TlsConnector> {
    let builder = client_builder()?.dangerous().with_custom_certificate_verifier(Arc::new(PinnedCa(cluster)));
    Ok(Arc::new(builder.with_no_client_auth()).into())
}

impl ServerCertVerifier for PinnedCa {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        others: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let root = others.iter().find(|root| fingerprint(root) == self.0);
        let roots = only(root.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
        verifier.map_err(|_| CertificateError::UnknownIssuer)?.verify_server_cert(own, &[], name, &[], now)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}

fn client_builder() -> Result<rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier>> {
    Ok(ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])?)
}

fn only(root: CertificateDer) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(root).map(|()| Arc::new(roots))
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
