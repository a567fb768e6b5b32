//! Which certificate, version and protocol a client gets.

use std::sync::Arc;

use forecourt_tls::{ACME_ALPN, CertSource, client_config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, HandshakeKind, RootCertStore, SupportedProtocolVersion};

use crate::scene::{Scene, handshake};

fn client(scene: &Scene, version: &'static SupportedProtocolVersion, offer: &[&[u8]]) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(scene.path("root.pem")).unwrap()).unwrap();
    let mut config =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
    config.alpn_protocols = offer.iter().map(|protocol| protocol.to_vec()).collect();
    config.into()
}

#[test]
fn the_name_picks_exact_then_longest_wildcard_then_any() {
    let scene = Scene::new();
    let names = ["www.a.test", "x.a.test", "x.y.a.test", "x.b.a.test", "a.test", "127.0.0.1"];
    let [short, long, exact, any] = ["short", "long", "exact", "any"].map(|stem| scene.pair(stem, &names));
    let mut sites: Vec<(&[&str], _)> = vec![
        (&["*.a.test"], short.0),
        (&["*.b.a.test"], long.0),
        (&["www.a.test"], exact.0),
        (&["*"], any.0),
    ];

    let certificates = scene.open(&sites);
    for (name, expected) in names.iter().zip([&exact.1, &short.1, &short.1, &long.1, &any.1, &any.1]) {
        assert_eq!(&scene.served(&certificates, "root.pem", name), expected, "{name}");
    }
    assert_eq!(scene.served(&certificates, "root.pem", "WWW.A.Test"), exact.1);

    sites.pop();
    let certificates = scene.open(&sites);
    assert_eq!(scene.served(&certificates, "root.pem", "a.test"), short.1, "an unknown name");
    assert_eq!(scene.served(&certificates, "root.pem", "127.0.0.1"), short.1, "no name");
    assert!(!scene.path("state").exists(), "files need nothing kept");
}

#[test]
fn both_versions_resume_by_ticket_on_any_thread() {
    let scene = Scene::new();
    let certificates = scene.open(&[(&["a.test"], scene.pair("a", &["a.test"]).0)]);
    for version in [&TLS12, &TLS13] {
        let client = client(&scene, version, &[b"http/1.1", b"h2"]);
        for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
            let done = handshake(&certificates.tcp_config(), &client, "a.test").unwrap();
            assert_eq!((done.handshake_kind(), done.alpn_protocol()), (Some(kind), Some(&b"h2"[..])));
        }
    }
}

#[test]
fn quic_is_h3_over_tls_13_without_early_data() {
    let scene = Scene::new();
    let quic = scene.open(&[(&["a.test"], scene.pair("a", &["a.test"]).0)]).quic_config();
    let done = handshake(&quic, &client(&scene, &TLS13, &[b"h2", b"h3"]), "a.test").unwrap();
    assert_eq!(done.alpn_protocol(), Some(&b"h3"[..]));
    assert!(handshake(&quic, &client(&scene, &TLS12, &[b"h3"]), "a.test").is_err());
    assert_eq!(quic.max_early_data_size, 0);
}

#[test]
fn an_acme_check_that_nobody_ordered_is_refused() {
    let scene = Scene::new();
    let certificates = scene.open(&[(&["a.test"], scene.pair("a", &["a.test"]).0)]);
    assert!(handshake(&certificates.tcp_config(), &client(&scene, &TLS13, &[ACME_ALPN]), "a.test").is_err());
    assert_eq!(certificates.http_challenge("token"), None);
}

#[test]
fn only_names_that_a_real_certificate_covers_are_trusted() {
    let scene = Scene::new();
    let files = scene.pair("a", &["*.a.test", "b.test", "::1"]).0;
    let certificates = scene.open(&[
        (&["*.a.test", "*"], files),
        (&["local.a.test"], CertSource::Local),
        (&["waiting.a.test"], CertSource::Automatic),
    ]);
    for host in ["x.a.test", "b.test", "[::1]"] {
        assert!(certificates.is_trusted_for(host), "{host}");
    }
    for host in ["x.y.a.test", "a.test", "c.test", "local.a.test", "waiting.a.test", "127.0.0.1", ""] {
        assert!(!certificates.is_trusted_for(host), "{host}");
    }
}

#[test]
fn a_client_trusts_an_extra_root_only_when_given_it() {
    let scene = Scene::new();
    let server = scene.open(&[(&["a.test"], scene.pair("a", &["a.test"]).0)]).tcp_config();
    let done = handshake(&server, &scene.client("root.pem").into(), "a.test").unwrap();
    assert_eq!(done.alpn_protocol(), Some(&b"http/1.1"[..]));
    assert!(handshake(&server, &client_config(None).unwrap(), "a.test").is_err());
    let problem = client_config(Some(&scene.path("a.key"))).unwrap_err();
    assert!(problem.to_string().contains("a.key: it holds no certificate"), "{problem}");
}
