//! What earlier releases have written still opens whole. `fixtures/README.md` says how it was made.

use std::fs;

use forecourt_wire::{Clock, Timestamp};

use crate::harness::{Folder, Protocol, Scenario, Setup, TlsClient, answer, ask, copy_fixture, get, ok};

/// When its server was killed.
const MADE: Timestamp = Timestamp(1_798_218_891_502);
const DONE: &str = "/jobs/done?forecourt-job=au-6wjLON4j-Klp971W3XWqispJaXud7";
const RUNNING: &str = "/jobs/running?forecourt-job=5mK1wWw2lrwCM9Js7grcrzsxLI5knW99";
const WAITING: &str = "/jobs/waiting?forecourt-job=PBQF9_Ik0QEDrZGZVivy65HgY7g5_0EU";

fn settings(site: &Scenario) -> String {
    let text = fs::read_to_string(site.folder().join("forecourt.toml")).unwrap();
    text.replace(":8000", ":0").replace(":8443", ":0").replace("http://127.0.0.1:8080", &site.origin.url())
}

/// The waiting job goes to the origin at once, so every scenario begins by answering it.
fn open() -> Scenario {
    let mut site = Scenario::over(Protocol::Http1, Setup::default());
    site.stop();
    copy_fixture("0.1/server", site.folder());
    site.clock = Clock::fake(MADE);
    site.start_from(&settings(&site));

    let mut job = site.origin.expect("POST /jobs/waiting");
    assert_eq!(job.header("Token"), Some("throwaway"));
    assert_eq!(job.read_body(usize::MAX).unwrap(), b"second");
    job.reply(ok("at last"));
    site
}

#[test]
fn every_stored_page_is_a_hit_with_its_variants_and_tags() {
    let site = open();
    site.get("/large").assert_hit().assert_body("0123456789".repeat(2000));
    site.get("/small").assert_hit().assert_body("/small").assert_header("Content-Type", "text/plain");
    site.get(get("/small").host("other.test").header("If-None-Match", "\"1\"")).assert_status(304);
    site.get("/template").assert_hit().assert_body("<p>/small</p>");
    site.get(get("/forced").cookie("_ga=1")).assert_hit();
    site.get(get("/branch").header("Beta", "on")).assert_hit();
    for value in ["a", "b"] {
        let cookie = format!("language={value}");
        site.get(get("/variants").header("Service", value)).assert_hit().assert_body(value);
        site.get(get("/language").cookie(&cookie)).assert_hit().assert_body(&cookie);
    }
    site.get("/tagged").assert_hit();
    site.get(ask("PURGE", "/").header("Surrogate-Key", "kept")).assert_status(200);
    site.fetch("/tagged", ok("new")).assert_body("new");
}

#[test]
fn stored_pages_are_retired_by_a_setting_that_their_stamp_left_out() {
    let mut site = open();
    site.stop();
    site.start_from(&settings(&site));
    site.get("/large").assert_hit();
    site.stop();
    site.start_from(&format!("trusted_proxies = '10.0.0.1'\n{}", settings(&site)));
    site.fetch("/small", ok("new")).assert_reason("rule-changed");
}

#[test]
fn purges_that_were_not_swept_still_hold() {
    let site = open();
    for target in ["/by-url", "/by-prefix/a", "/by-tag", "/by-pattern.css"] {
        site.fetch(target, answer(503, "")).assert_status(503);
    }
    site.fetch("/soft", answer(503, "")).assert_body("/soft");
}

#[test]
fn jobs_are_done_cut_off_and_run() {
    let site = open();
    site.get(DONE).assert_status(201).assert_body("/jobs/done").assert_header("Set-Cookie", "a=1");
    site.get(get(WAITING).header("Prefer", "wait=60")).assert_body("at last");
    assert_eq!(site.get(get(RUNNING).header("Prefer", "wait=60")).json()["error"], "cut-off");
}

#[test]
fn views_are_all_there() {
    let counts = open().get("/views?from=2026-12-25&to=2026-12-26").json();
    let items = counts["items"].as_array().unwrap().iter();
    let mut views: Vec<_> = items.map(|item| format!("{} {}", item["item"], item["views"])).collect();
    views.sort();
    assert_eq!(views, [r#""/videos/a" 3"#, r#""/videos/b" 1"#, r#""video-42" 1"#]);
}

#[test]
fn the_local_root_the_issued_certificate_and_the_wait_after_a_failure_are_kept() {
    let (site, original) = (open(), Folder::empty());
    copy_fixture("0.1/server/state/certificates", &original.path(""));
    let client = TlsClient::new(&original.path("local-ca.pem"), "http/1.1");
    client.connect(site.tls_address(), "example.test").unwrap();

    let certificates = site.report().certificates;
    let of = |host| certificates.iter().find(|certificate| certificate.hosts == [host]).unwrap();
    assert!(of("issued.test").expires.as_ref().unwrap().starts_with("2031-12-25"), "{certificates:?}");
    assert!(of("refused.test").error.as_ref().unwrap().contains("connection refused"), "{certificates:?}");
}

#[test]
fn every_file_of_settings_passes_check() {
    let folder = Folder::empty();
    copy_fixture("0.1", &folder.path(""));
    for name in ["settings", "server", "front", "first", "node"] {
        folder.run(&format!("check -c {name}/forecourt.toml")).assert_exit(0);
    }
}
