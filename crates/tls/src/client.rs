//! The TLS settings for connections to other servers: origins, Valkey and ACME authorities.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};

use crate::verifier::Verifier;
use crate::{PROVIDER, TlsProblem, files, pem};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    // Small container images have none.
    if roots.is_empty() {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    Arc::new(roots)
});

/// Client settings that offer HTTP/1.1, and trust the system's roots and those in the file `ca`, which may also hold a
/// server's own certificate. It blocks while it reads them.
pub fn client_config(ca: Option<&Path>) -> Result<Arc<ClientConfig>, TlsProblem> {
    let (mut roots, mut pinned) = (SYSTEM_ROOTS.clone(), Vec::new());
    if let Some(ca) = ca {
        pinned = pem::certificates(&files::read(ca)?).map_err(|cause| TlsProblem::fatal(ca, cause))?;
        for root in &pinned {
            let added = Arc::make_mut(&mut roots).add(root.clone());
            added
                .map_err(|error| TlsProblem::fatal(ca, format_args!("it cannot serve as a root: {error}")))?;
        }
    }
    Ok(config_with(roots, pinned, false))
}

/// Client settings that accept any certificate, for a pool with `tls_verify = false`.
pub fn unverified_client_config() -> Arc<ClientConfig> {
    config_with(SYSTEM_ROOTS.clone(), Vec::new(), true)
}

fn config_with(
    roots: Arc<RootCertStore>,
    pinned: Vec<CertificateDer<'static>>,
    accepts_any: bool,
) -> Arc<ClientConfig> {
    let usual = WebPkiServerVerifier::builder_with_provider(roots, PROVIDER.clone()).build();
    let verifier = Verifier { usual: usual.expect("there are always some roots"), pinned, accepts_any };
    let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .expect("the provider has suites for both versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Arc::new(config)
}
