//! Which certificate a visitor gets, and what `check` says about the user's own.

use rcgen::{CertificateParams, KeyPair, date_time_ymd};

use crate::harness::{Folder, Protocol, Scenario, Setup, TlsClient, wait_until};

const OWN: &str = "hosts = 'a.test'\ntls = { cert = 'cert.pem', key = 'key.pem' }";

/// A certificate that signs itself, and its key.
fn certificate(name: &str, last_year: i32) -> (String, String) {
    let (mut params, key) = (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
    params.not_after = date_time_ymd(last_year, 6, 1);
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[test]
fn the_name_in_the_handshake_chooses_the_certificate() {
    let (cert, key) = certificate("a.test", 2999);
    let lines = &format!("{OWN}\n[[site]]\nhosts = ['b.test', '*.c.test']\npool = 'app'");
    let setup = Setup { site: lines, files: &[("cert.pem", &cert), ("key.pem", &key)], ..Setup::default() };
    let site = Scenario::over(Protocol::Http1OverTls, setup);
    let clients =
        [site.folder().join("cert.pem"), site.local_root()].map(|root| TlsClient::new(&root, "http/1.1"));
    let believed = |name| clients.each_ref().map(|client| client.connect(site.tls_address(), name).is_ok());
    assert_eq!(believed("a.test"), [true, false]);
    assert_eq!(believed("B.test"), [false, true]);
    assert_eq!(believed("www.c.test"), [false, true]);
    assert_eq!(believed("d.test"), [false, false]);
}

#[test]
fn a_trusted_certificate_brings_the_redirect_and_its_successor_needs_no_restart() {
    let (cert, key) = certificate("a.test", 2999);
    let setup = Setup { site: OWN, files: &[("cert.pem", &cert), ("key.pem", &key)], ..Setup::default() };
    let site = Scenario::over(Protocol::Http1OverTls, setup);
    site.connect().send(crate::harness::get("/").host("a.test")).reply().assert_status(301);
    let (cert, key) = certificate("a.test", 2999);
    std::fs::write(site.folder().join("cert.pem"), cert).unwrap();
    std::fs::write(site.folder().join("key.pem"), key).unwrap();
    let client = TlsClient::new(&site.folder().join("cert.pem"), "http/1.1");
    wait_until("the new certificate is served", || {
        site.advance(1);
        client.connect(site.tls_address(), "a.test").is_ok()
    });
}

#[test]
fn check_names_a_certificate_that_is_mismatched_expired_or_for_other_hosts() {
    let setup = Setup::top("listen_tls = '127.0.0.1:0'").with_site(OWN);
    let folder = Folder::without_origin(setup);
    let check = |(cert, key): (String, String)| {
        folder.write("cert.pem", cert);
        folder.write("key.pem", key);
        folder.run("check")
    };
    check(certificate("a.test", 2999)).assert_exit(0);
    for (pair, complaint) in [
        ((certificate("a.test", 2999).0, certificate("a.test", 2999).1), "does not match the key"),
        (certificate("a.test", 2020), "expired on 2020-06-01"),
        (certificate("b.test", 2999), "does not cover a.test; it is for b.test"),
    ] {
        check(pair).assert_exit(2).assert_complains(&format!("cert.pem: the certificate {complaint}"));
    }
}
