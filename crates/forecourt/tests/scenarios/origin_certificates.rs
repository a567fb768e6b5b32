//! The certificates of a pool's HTTPS servers: `ca`, `tls_name` and `tls_verify`.

use std::path::PathBuf;

use forecourt_config::Source;
use forecourt_runtime::Log;
use forecourt_server::Server;
use forecourt_wire::Clock;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use tempfile::TempDir;

use crate::harness::{Reply, Scenario, Setup};

/// Another Forecourt, which answers over HTTPS.
struct SecureOrigin {
    server: Server,
    folder: TempDir,
}

impl SecureOrigin {
    /// Its certificate is like one from `openssl req -x509`, which marks it as an authority's.
    fn self_signed(names: &[&str]) -> Self {
        let (folder, key) = (TempDir::new().unwrap(), KeyPair::generate().unwrap());
        let mut params =
            CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string))).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        std::fs::write(folder.path().join("cert.pem"), params.self_signed(&key).unwrap().pem()).unwrap();
        std::fs::write(folder.path().join("key.pem"), key.serialize_pem()).unwrap();
        Self::start(folder, "hosts = ['*', '127.0.0.1']\ntls = { cert = 'cert.pem', key = 'key.pem' }")
    }

    fn start(folder: TempDir, site: &str) -> Self {
        let text = format!(
            "listen_tls = '127.0.0.1:0'\nhttp3 = false\nthreads = 1\n[[site]]\nrespond = 'secure'\n{site}"
        );
        let plan = Source::new("origin", folder.path(), &text).plan().unwrap();
        // Certificates are verified by the real time.
        let server = Server::start(plan, Clock::system(), Log::new(std::io::sink()).unwrap()).unwrap();
        Self { server, folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn get_with(&self, keys: &str) -> Reply {
        let pool = format!("servers = 'https://{}'\n{keys}", self.server.shared().tls_addresses[0]);
        Scenario::with(Setup::pool(&pool)).get("/")
    }
}

#[test]
fn ca_may_be_the_servers_own_certificate_but_no_other_servers() {
    let (origin, other) = (SecureOrigin::self_signed(&[]), SecureOrigin::self_signed(&[]));
    origin.get_with(&format!("ca = {:?}", origin.path("cert.pem"))).assert_body("secure");
    origin.get_with(&format!("ca = {:?}", other.path("cert.pem"))).assert_status(502);
    origin.get_with("").assert_status(502);
    origin.get_with("tls_verify = false").assert_body("secure");
}

#[test]
fn tls_name_is_the_name_that_a_certificate_must_have() {
    let origin = SecureOrigin::self_signed(&["api.internal"]);
    let ca = format!("ca = {:?}", origin.path("cert.pem"));
    origin.get_with(&format!("{ca}\ntls_name = 'api.internal'")).assert_body("secure");
    origin.get_with(&format!("{ca}\ntls_name = 'other.internal'")).assert_status(502);
    origin.get_with(&ca).assert_status(502);
}

#[test]
fn tls_name_chooses_among_a_servers_certificates() {
    let sites = "hosts = ['first.internal', '*']\ntls = 'local'\n\
                 [[site]]\nhosts = ['api.internal', 'example.test']\ntls = 'local'\nrespond = 'api'";
    let origin = SecureOrigin::start(TempDir::new().unwrap(), sites);
    let keys = format!("ca = {:?}\ntls_name = 'api.internal'", origin.path("var/certificates/local-ca.pem"));
    origin.get_with(&keys).assert_body("api");
}
