//! The disk tier across restarts, and when it is damaged or cannot be written.

use std::fs;
use std::path::PathBuf;

use crate::harness::{Scenario, Setup, answer, ask, get, noise, ok, wait_until};

fn cache_folder(site: &Scenario) -> PathBuf {
    site.folder().join("var/cache")
}

fn body_files(site: &Scenario) -> Vec<PathBuf> {
    let list = |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    list(cache_folder(site).join("bodies")).flat_map(list).collect()
}

fn wait_for_disk(site: &Scenario, urls: u64) {
    wait_until("the index is written", || site.report().cache.disk_entries == urls);
}

#[test]
fn pages_survive_a_restart_with_their_age_variants_and_tags() {
    let (mut site, large) = (Scenario::start(""), noise(1, 100_000));
    let variant = |service| get("/small").header("Service", service);
    site.fetch("/large", ok(&large));
    site.fetch("/tagged", ok("old").header("xkey", "t"));
    for service in ["a", "b"] {
        site.fetch(variant(service), ok(service).header("Vary", "Service"));
    }
    site.advance(20);
    site.restart(Setup::default());
    site.get("/large").assert_hit().assert_body(&large).assert_header("Age", "20");
    for service in ["a", "b"] {
        site.get(variant(service)).assert_hit().assert_body(service);
    }
    site.get(ask("PURGEKEYS", "/").header("xkey-purge", "t")).assert_status(200);
    site.fetch("/tagged", ok("new")).assert_body("new");
}

#[test]
fn what_was_purged_invalidated_or_retired_does_not_come_back() {
    let mut site = Scenario::start("");
    for target in ["/purged", "/written", "/soft", "/kept"] {
        site.fetch(target, ok("old"));
    }
    site.fetch("/deleted", ok("old").cache_control("max-age=1"));
    site.restart(Setup::default());
    site.advance(1);
    site.get(ask("PURGE", "/purged")).assert_status(200);
    site.get(ask("PURGE", "/soft").header("Fastly-Soft-Purge", "1")).assert_status(200);
    site.fetch(ask("POST", "/written").body("x"), answer(204, ""));
    site.fetch("/deleted", answer(410, ""));
    site.restart(Setup::default());
    for target in ["/purged", "/written", "/deleted"] {
        site.fetch(target, answer(503, "")).assert_status(503);
    }
    site.fetch("/soft", answer(503, "")).assert_body("old");
    site.get("/kept").assert_hit();
}

#[test]
fn purged_body_is_removed_from_the_disk() {
    let site = Scenario::start("");
    site.fetch("/", ok(noise(1, 100_000)));
    wait_for_disk(&site, 1);
    assert_eq!(body_files(&site).len(), 1);
    site.get(ask("PURGE", "/")).assert_status(200);
    wait_until("the file is gone", || body_files(&site).is_empty());
}

#[test]
fn mending_a_rule_retires_what_it_stored_and_nothing_else() {
    let mut site =
        Scenario::start("[[site.route]]\npath = '/me'\ncache = { ttl = '1h', ignore_private = true }");
    site.fetch("/me", ok("ann").cache_control("private"));
    site.fetch("/other", ok("page"));
    site.restart(Setup::default());
    site.fetch("/me", ok("bob")).assert_reason("rule-changed").assert_body("bob");
    site.get("/other").assert_hit();
}

#[test]
fn without_a_disk_large_pages_live_in_memory_and_nothing_older_returns() {
    let (mut site, large) = (Scenario::start(""), noise(1, 300_000));
    site.fetch("/", ok("old"));
    site.restart(Setup::top("disk = 0"));
    site.fetch("/large", ok(&large));
    site.get("/large").assert_hit().assert_body(&large);
    site.get(ask("PURGE", "/")).assert_status(200);
    assert_eq!(fs::read_dir(cache_folder(&site)).unwrap().count(), 0);
    site.restart(Setup::default());
    site.fetch("/", ok("new")).assert_body("new");
}

#[test]
fn body_file_that_is_cut_or_removed_is_fetched_again() {
    let (mut site, body) = (Scenario::start(""), noise(1, 100_000));
    site.fetch("/", ok(&body));
    site.get("/").assert_hit();
    fs::File::options().write(true).open(&body_files(&site)[0]).unwrap().set_len(50_000).unwrap();
    site.fetch("/", ok(&body)).assert_reason("damaged").assert_body(&body);
    site.wait_for_log("dropped the cached copy of example.test/");

    site.stop();
    body_files(&site).into_iter().for_each(|path| fs::remove_file(path).unwrap());
    site.restart(Setup::default());
    site.fetch("/", ok(&body)).assert_body(&body);
    site.get("/").assert_hit().assert_body(&body);
}

#[test]
fn one_altered_byte_in_a_body_file_is_noticed_after_a_restart() {
    let (mut site, body) = (Scenario::start(""), noise(1, 100_000));
    site.fetch("/?password=secret", ok(&body));
    site.stop();
    let file = fs::File::options().write(true).open(&body_files(&site)[0]).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, &[!body[70_000]], 70_000).unwrap();
    file.set_modified(modified).unwrap();
    site.restart(Setup::default());
    site.fetch("/?password=secret", ok(&body)).assert_body(&body);
    site.wait_for_log("dropped the cached copy of example.test/: ");
    assert!(!site.log().contains("secret"));
}

#[test]
fn body_file_with_another_time_is_judged_by_its_checksum() {
    let (mut site, body) = (Scenario::start(""), noise(1, 100_000));
    site.fetch("/", ok(&body));
    site.stop();
    fs::File::open(&body_files(&site)[0]).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    site.restart(Setup::default());
    site.get("/").assert_hit().assert_body(&body);

    site.stop();
    fs::write(&body_files(&site)[0], noise(2, body.len())).unwrap();
    site.restart(Setup::default());
    site.fetch("/", ok(&body)).assert_body(&body);
    site.wait_for_log("dropped the cached copy");
}

#[test]
fn damaged_index_costs_the_cached_copies_and_a_log_line() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        |index| *index = noise(1, index.len()),
        |index| index.truncate(5000),
        |index| {
            let at = index.windows(8).position(|bytes| bytes == b"old page").unwrap();
            index[at] = b'c';
        },
    ];
    for damage in damages {
        let mut site = Scenario::start("");
        site.fetch("/", ok("old page"));
        site.stop();
        let path = cache_folder(&site).join("index.sqlite");
        // Whatever is still in the journal would hide the damage.
        assert!(!path.with_extension("sqlite-wal").exists());
        let mut index = fs::read(&path).unwrap();
        damage(&mut index);
        fs::write(path, index).unwrap();

        site.restart(Setup::default());
        site.fetch("/", ok("new")).assert_body("new");
        site.wait_for_log("starts empty");
        site.fetch("/later", ok("kept"));
        site.get(ask("PURGE", "/")).assert_status(200);
        site.restart(Setup::default());
        site.get("/later").assert_hit();
    }
}

/// Without its journal, the index is as it was at the last checkpoint.
#[test]
fn index_that_has_lost_a_purge_with_its_journal_is_dropped() {
    let mut site = Scenario::start("");
    site.fetch("/", ok("old"));
    site.stop();
    let path = cache_folder(&site).join("index.sqlite");
    let checkpoint = fs::read(&path).unwrap();
    site.restart(Setup::default());
    site.get(ask("PURGE", "/")).assert_status(200);
    site.stop();
    fs::write(path, checkpoint).unwrap();
    site.restart(Setup::default());
    site.fetch("/", ok("new")).assert_body("new");
    site.wait_for_log("lost purges");
}

#[test]
fn unusable_cache_folder_leaves_a_memory_cache_whose_purges_work_but_answer_503() {
    let site = Scenario::with(Setup { files: &[("var/cache", "in the way")], ..Setup::default() });
    site.wait_for_log("cannot be written");
    for body in [noise(1, 100), noise(2, 300_000)] {
        site.fetch("/", ok(&body)).assert_body(&body);
        site.get("/").assert_hit().assert_body(&body);
        site.get(ask("PURGE", "/")).assert_status(503).assert_reason("purge-not-durable");
    }
    site.fetch("/", ok("new")).assert_body("new");

    fs::remove_file(cache_folder(&site)).unwrap();
    site.wait_for_log("starts empty");
    site.get(ask("PURGE", "/")).assert_status(200);
    assert_eq!(site.report().cache.disk_fault, None);
}
