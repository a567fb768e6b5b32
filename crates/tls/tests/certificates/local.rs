//! The local authority, and the care taken of what is kept on disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use forecourt_tls::CertSource;

use crate::scene::{DAY, Scene, has_p256_key, let_upkeep_look};

const ROOT: &str = "state/local-ca.pem";

#[test]
fn every_host_has_a_certificate_from_the_start() {
    let scene = Scene::new();
    let certificates = scene.open(&[
        (&["waiting.test", "shop.localhost", "192.0.2.1", "*.wild.test"], CertSource::Automatic),
        (&["chosen.test", "[2001:db8::1]"], CertSource::Local),
    ]);
    for name in ["waiting.test", "shop.localhost", "192.0.2.1", "x.wild.test", "chosen.test"] {
        assert!(has_p256_key(&scene.served(&certificates, ROOT, name)));
    }
    let status = certificates.status();
    let summary: Vec<_> =
        status.iter().map(|it| (it.hosts.len(), &*it.source, it.expires.is_some())).collect();
    assert_eq!(summary, [(1, "acme", false), (3, "local", true), (2, "local", true)]);
}

#[test]
fn the_root_is_private_and_outlives_a_restart() {
    let scene = Scene::new();
    scene.open(&[(&["*"], CertSource::Automatic)]);
    let mode = |name| fs::metadata(scene.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("state"), mode("state/local-ca.json"), mode(ROOT)], [0o700, 0o600, 0o600]);
    fs::rename(scene.path(ROOT), scene.path("trusted.pem")).unwrap();

    let certificates = scene.open(&[(&["*"], CertSource::Automatic)]);
    for name in ["localhost", "127.0.0.1", "::1"] {
        scene.served(&certificates, "trusted.pem", name);
    }
    assert!(scene.path(ROOT).exists());
}

#[test]
fn certificates_and_then_the_root_are_renewed_in_time() {
    let scene = Scene::new();
    let certificates = scene.open(&[(&["localhost"], CertSource::Local)]);
    let _upkeep = scene.maintain(&certificates);
    let first = scene.served(&certificates, ROOT, "localhost");
    scene.clock.advance(DAY * 59);
    let_upkeep_look();
    assert_eq!(scene.served(&certificates, ROOT, "localhost"), first);
    scene.clock.advance(DAY);
    scene.wait_until(|| scene.served(&certificates, ROOT, "localhost") != first);

    let before = certificates.status();
    scene.clock.advance(DAY * 3550);
    scene.wait_until(|| certificates.status() != before);
    assert_eq!(scene.logged("trust the new local-ca.pem"), 1);
    scene.served(&certificates, ROOT, "localhost");
}

#[test]
fn damaged_files_are_set_aside_and_newer_ones_left_alone() {
    let scene = Scene::new();
    fs::create_dir(scene.path("state")).unwrap();
    for (number, damage) in [(1, "{\"format\": 1, \"na"), (2, "")] {
        scene.write("state/local-ca.json", damage);
        scene.served(&scene.open(&[(&["*"], CertSource::Local)]), ROOT, "localhost");
        let aside = scene.path(&format!("state/local-ca.json.aside-{number}"));
        assert_eq!(fs::read_to_string(aside).unwrap(), damage);
        assert_eq!(scene.logged("local-ca.json: it is damaged"), number);
    }

    let file = scene.write("state/local-ca.json", "{\"format\": 2}");
    let problem = scene.try_open(&[(&["*"], CertSource::Local)]).unwrap_err();
    assert!(problem.to_string().contains("a newer Forecourt wrote it"), "{problem}");
    assert_eq!(fs::read_to_string(file).unwrap(), "{\"format\": 2}");
}
