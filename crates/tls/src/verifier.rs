//! Verifies another server's certificate where the usual chain to a root does not fit: when the operator has named that
//! very certificate, or has turned verifying off.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

/// The usual verifier, with exceptions. The server must always prove that it has the certificate's key.
#[derive(Debug)]
pub(crate) struct Verifier {
    pub usual: Arc<WebPkiServerVerifier>,
    /// The certificates of a `ca` file. `openssl req -x509` marks a server's own as an authority's, and the usual
    /// verifier refuses such a one from a server.
    pub pinned: Vec<CertificateDer<'static>>,
    pub accepts_any: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.accepts_any {
            Ok(ServerCertVerified::assertion())
        } else if self.pinned.iter().any(|pinned| pinned[..] == certificate[..]) {
            verify_pinned(certificate, name, now)
        } else {
            self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now)
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// Checks the dates of a certificate that the operator has named, and its alternative names if it has any. One from a
/// plain `openssl req -x509` has none.
fn verify_pinned(
    certificate: &CertificateDer<'_>,
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<ServerCertVerified, Error> {
    let (_, parsed) =
        x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let (now, validity) = (now.as_secs() as i64, parsed.validity());
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired.into());
    }
    if !matches!(parsed.subject_alternative_name(), Ok(None)) {
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
    }
    Ok(ServerCertVerified::assertion())
}
