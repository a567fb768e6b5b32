//! The user's own certificates: the forms they come in, what can be wrong with them, and their replacement.

use std::fs;
use std::os::unix::fs::symlink;

use forecourt_tls::{CertSource, check_files};
use rcgen::{CertificateParams, KeyPair, date_time_ymd};

use crate::scene::{DAY, Scene, handshake, let_upkeep_look, new_key, strings};

fn assert_serves(scene: &Scene, form: &str, cert: impl AsRef<[u8]>, key: impl AsRef<[u8]>) {
    let source = CertSource::Files { cert: scene.write("a.crt", cert), key: scene.write("a.key", key) };
    let server = scene.try_open(&[(&["a.test"], source)]).expect(form).tcp_config();
    let done = handshake(&server, &scene.client("root.pem").into(), "a.test").expect(form);
    assert_eq!(done.peer_certificates().unwrap()[1], *scene.intermediate.der(), "{form}");
}

#[track_caller]
fn assert_problem(scene: &Scene, cert: impl AsRef<[u8]>, key: impl AsRef<[u8]>, is_fatal: bool, text: &str) {
    let (cert, key) = (scene.write("a.crt", cert), scene.write("a.key", key));
    let problems = check_files(&cert, &key, &strings(&["a.test", "*"]), scene.clock.now());
    let [problem] = &problems[..] else { panic!("{problems:?}") };
    assert!(problem.is_fatal == is_fatal && problem.to_string().contains(text), "{problem:?}");
    assert_eq!(scene.try_open(&[(&["a.test", "*"], CertSource::Files { cert, key })]).is_err(), is_fatal);
    assert!(is_fatal || scene.logged(text) == 1);
}

#[test]
fn pem_is_read_as_people_save_it() {
    let scene = Scene::new();
    let pair = new_key();
    let (leaf, key, above) =
        (scene.leaf(&["a.test"], &pair).pem(), pair.serialize_pem(), scene.intermediate.pem());
    let root = fs::read_to_string(scene.path("root.pem")).unwrap();
    let chain = format!("{leaf}{above}");
    type Save = fn(&str) -> Vec<u8>;
    let forms: [(&str, Save); 5] = [
        ("BOM and CRLF", |pem| format!("\u{feff}{}", pem.replace('\n', "\r\n")).into()),
        ("text around", |pem| [b"Bag Attributes\n caf\xe9\n", pem.as_bytes(), b"Regards"].concat()),
        ("indented", |pem| pem.replace('\n', " \n    ").into()),
        ("on one line", |pem| pem.replace('\n', "").into()),
        ("UTF-16", |pem| format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ];
    for (form, save) in forms {
        assert_serves(&scene, form, save(&chain), save(&key));
    }
    assert_serves(&scene, "one file", format!("{key}{chain}"), format!("{chain}{key}"));
    assert_serves(&scene, "wrong order", format!("{root}{above}{leaf}"), &key);
    assert_serves(&scene, "leaf twice", format!("{leaf}{chain}"), &key);
}

#[test]
fn keys_are_read_in_all_three_encodings_and_as_der() {
    let scene = Scene::new();
    let chain = |key| scene.leaf(&["a.test"], key).pem() + &scene.intermediate.pem();
    let rsa = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    // PKCS #8 is a header of fixed length around the older encodings.
    assert_serves(&scene, "PKCS #1", chain(&rsa), &rsa.serialize_der()[26..]);
    let ec = new_key();
    let curve = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\xa1\x44\x03\x42\x00";
    let sec1 = [b"\x30\x77\x02\x01\x01\x04\x20", &ec.serialize_der()[36..68], curve, ec.public_key_raw()];
    assert_serves(&scene, "SEC1", chain(&ec), sec1.concat());
    let parameters = "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";
    let labelled = ec.serialize_pem().replace("PRIVATE", "EC PRIVATE");
    assert_serves(&scene, "after parameters", chain(&ec), format!("{parameters}{labelled}"));

    let cert = scene.write("a.crt", scene.leaf(&["a.test"], &ec).der());
    let key = scene.write("a.key", ec.serialize_der());
    assert_eq!(check_files(&cert, &key, &strings(&["a.test"]), scene.clock.now()), []);
}

#[test]
fn files_that_cannot_be_served_are_named_with_the_cause() {
    let scene = Scene::new();
    let pair = new_key();
    let (cert, key) = (scene.leaf(&["a.test"], &pair).pem(), pair.serialize_pem());
    let bad_cert = |cert: &str, text| assert_problem(&scene, cert, &key, true, &format!("a.crt: {text}"));
    bad_cert("\n", "it is empty");
    bad_cert("<html>404</html>", "it holds no certificate in PEM or DER form");
    bad_cert(&cert[..200], "it is cut short");
    bad_cert(&key, "it holds no certificate, but a block named PRIVATE KEY");
    bad_cert(&cert.replacen("\nM", "\n!", 1), "its CERTIFICATE block is not valid Base64");
    bad_cert(&key.replace("PRIVATE KEY", "CERTIFICATE"), "certificate number 1 is damaged");
    bad_cert(&cert.repeat(17), "it holds 17 certificates");
    bad_cert(&" ".repeat(2 << 20), "cannot be read: it is larger than 1 MiB");
    bad_cert(&scene.leaf(&["a.test"], &new_key()).pem(), "the certificate does not match the key in /");

    let bad_key = |key: &[u8], text| assert_problem(&scene, &cert, key, true, &format!("a.key: {text}"));
    bad_key(cert.as_bytes(), "it holds no usable private key, but a block named CERTIFICATE");
    bad_key(&pair.serialize_der()[..60], "the key is damaged, or is not RSA");
    bad_key(key.replace("PRIVATE", "ENCRYPTED PRIVATE").as_bytes(), "the key is encrypted");
    bad_key(key.replacen('\n', "\nProc-Type: 4,ENCRYPTED\n\n", 1).as_bytes(), "the key is encrypted");
    bad_key(b"\x30\x81\xec\x30\x57\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x05\x0d", "the key is encrypted");

    for (name, text) in [("missing", "missing: cannot be read: No such file"), ("", "it is not a file")] {
        let problems = check_files(&scene.path(name), &scene.path("a.key"), &[], scene.clock.now());
        assert!(problems[0].is_fatal && problems[0].to_string().contains(text), "{problems:?}");
    }
}

#[test]
fn a_certificate_that_browsers_refuse_is_served_with_a_warning() {
    let scene = Scene::new();
    let key = new_key();
    let warns = |names: &[&str], from, until, text| {
        let mut params = CertificateParams::new(strings(names)).unwrap();
        (params.not_before, params.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        assert_problem(&scene, params.self_signed(&key).unwrap().pem(), key.serialize_pem(), false, text);
    };
    warns(&["a.test"], 1960, 2001, "a.crt: the certificate expired on 2001-01-01T00:00:00Z");
    warns(&["a.test"], 3000, 9999, "a.crt: the certificate is not valid before 3000-01-01T00:00:00Z");
    warns(&["*.a.test"], 2000, 3000, "a.crt: the certificate does not cover a.test; it is for *.a.test");
    warns(&[], 2000, 3000, "it has no subjectAltName");
}

#[test]
fn a_half_replaced_pair_keeps_the_old_certificate_until_it_is_whole() {
    let scene = Scene::new();
    let (source, old) = scene.pair("a", &["a.test"]);
    let new = scene.pair("new", &["a.test"]).1;
    let certificates = scene.open(&[(&["a.test"], source)]);
    let _upkeep = scene.maintain(&certificates);

    fs::copy(scene.path("new.crt"), scene.path("a.crt")).unwrap();
    scene.wait_until(|| certificates.status()[0].error.is_some());
    let_upkeep_look();
    assert_eq!((scene.logged("does not match"), scene.logged("\n")), (1, 1));
    assert_eq!(scene.served(&certificates, "root.pem", "a.test"), old);

    fs::copy(scene.path("new.key"), scene.path("a.key")).unwrap();
    scene.wait_until(|| certificates.status()[0].error.is_none());
    assert_eq!(scene.served(&certificates, "root.pem", "a.test"), new);
}

#[test]
fn links_that_certbot_moves_are_followed() {
    let scene = Scene::new();
    let point_at = |stem: &str| {
        for ending in ["crt", "key"] {
            symlink(format!("{stem}.{ending}"), scene.path("link")).unwrap();
            fs::rename(scene.path("link"), scene.path(&format!("live.{ending}"))).unwrap();
        }
    };
    let [_, new] = ["1", "2"].map(|stem| scene.pair(stem, &["a.test"]).1);
    point_at("1");
    let source = CertSource::Files { cert: scene.path("live.crt"), key: scene.path("live.key") };
    let certificates = scene.open(&[(&["a.test"], source)]);
    let _upkeep = scene.maintain(&certificates);
    point_at("2");
    scene.wait_until(|| scene.served(&certificates, "root.pem", "a.test") == new);
}

#[test]
fn expiry_while_running_is_reported_once_and_keeps_visitors_on_https() {
    let scene = Scene::new();
    let certificates = scene.open(&[(&["a.test"], scene.pair("a", &["a.test"]).0)]);
    let _upkeep = scene.maintain(&certificates);
    scene.clock.advance(DAY * 365 * 2100);
    scene.wait_until(|| certificates.status()[0].error.is_some());
    let_upkeep_look();
    assert_eq!(scene.logged("expired on 4096-01-01"), 1);
    assert!(certificates.is_trusted_for("a.test"));
}
