//! The TLS settings for connections to other servers: origins, Valkey and ACME authorities.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::{ClientConfig, RootCertStore};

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

/// Client settings that offer HTTP/1.1, and trust the system's roots and those in the file `ca`. It blocks while it
/// reads them.
pub fn client_config(ca: Option<&Path>) -> Result<Arc<ClientConfig>, TlsProblem> {
    let mut roots = SYSTEM_ROOTS.clone();
    if let Some(ca) = ca {
        for root in pem::certificates(&files::read(ca)?).map_err(|cause| TlsProblem::fatal(ca, cause))? {
            let added = Arc::make_mut(&mut roots).add(root);
            added
                .map_err(|error| TlsProblem::fatal(ca, format_args!("it cannot serve as a root: {error}")))?;
        }
    }
    let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .expect("the provider has suites for both versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config))
}
