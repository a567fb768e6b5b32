//! While all is well: however a purge arises, it has reached every front when it is answered.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::json;

use super::{Front, start, start_with};
use crate::harness::{Folder, Origin, Setup, ask, ok, wait_until};

#[test]
fn every_kind_of_purge_is_done_everywhere_when_it_is_answered() {
    let (_valkey, app, fronts @ [a, ..]) = &start(["", "", ""]);
    let command = |arguments: &str| _ = a.folder.run(&format!("purge {arguments}")).assert_exit(0);
    let announce = |field| drop(a.get(ask("POST", "/form").header("Announce", field)));
    let ways: [(&str, &dyn Fn()); 10] = [
        ("PURGE", &|| _ = a.purge("/news/1").assert_status(200).assert_body("Purged. Applied on a, b, c.\n")),
        ("BAN", &|| drop(a.get(ask("BAN", "/").header("X-Url", "^/n.*1$")))),
        ("a URL", &|| command("http://example.test/news/1")),
        ("a prefix", &|| command("--prefix /news/")),
        ("a pattern", &|| command("--pattern ws/[0-9]")),
        ("a tag", &|| command("--tag /news/1")),
        ("a POST", &|| drop(a.get(ask("POST", "/news/1")))),
        ("a POST that points there", &|| announce("Content-Location: /news/1")),
        ("a group", &|| announce("Cache-Group-Invalidation: \"/news/1\"")),
        ("LiteSpeed's header", &|| announce("X-LiteSpeed-Purge: /news/1")),
    ];
    for (way, purge) in ways {
        fronts.iter().for_each(|front| front.store(&["/news/1", "/other"]));
        let edition = app.edit().to_string();
        purge();
        for front in fronts {
            if way.contains("POST") {
                // Its visitor waits for a second at most, which a crowded machine can outlast.
                wait_until(way, || front.get("/news/1").text() == edition);
            }
            assert_eq!(front.get("/news/1").text(), edition, "{way}");
            front.get("/other").assert_hit().assert_body("1");
        }
    }
}

#[test]
fn a_soft_purge_stays_soft() {
    let (_valkey, _app, [a, b]) = start_with("cache.grace = '1h'", ["", ""]);
    b.store(&["/"]);
    a.folder.run("purge --all --soft").assert_exit(0);
    b.get("/").assert_reason("grace");
}

#[test]
fn a_write_that_the_site_observes_purges_everywhere() {
    let (_valkey, app, [a, b]) = start_with("profile = 'plone'\nobserve_writes = true", ["", ""]);
    b.store(&["/news"]);
    app.edit();
    a.get(ask("PATCH", "/news/@sharing").cookie("__ac=editor"));
    assert!(b.get("/news").cache_status().contains("detail="));
}

#[test]
fn a_report_on_the_control_socket_is_answered_with_the_fronts() {
    let (_valkey, app, [a, b]) = start(["", ""]);
    b.store(&["/page"]);
    app.edit();
    // As Plone's workers send it.
    let order = json!({ "targets": [{ "tag": "/page" }], "soft": false }).to_string();
    let answer: serde_json::Value = serde_json::from_str(&a.call("POST /purge", &order)).unwrap();
    let receipt = json!({ "acknowledged": true, "applied": ["a", "b"], "missing": [], "unsent": null });
    assert_eq!(answer, json!({ "purged": true, "cluster": receipt }));
    b.get("/page").assert_body("2");
    a.folder.run("status").assert_prints("a, in step through redis://127.0.0.1:").assert_prints("b: live");
}

#[test]
fn a_fetch_that_is_under_way_on_another_front_stores_nothing() {
    let (valkey, _app, [a]) = start([""]);
    let (origin, top) =
        (Origin::start(), format!("[cluster]\nurl = 'unix:{}'\nlease = '60s'", valkey.socket().display()));
    let folder = Folder::with(Setup::top(&top), &origin);
    let other = folder.serve("run");
    wait_until("it is in step", || folder.status()["cluster"]["state"] == "in_step");

    let (pending, exchange) = (other.send("/page"), origin.next());
    a.purge("/page").assert_status(200);
    exchange.reply(ok("old"));
    pending.reply().assert_body("old");
    other.fetch("/page", &origin, ok("new")).assert_body("new");
}

#[test]
fn no_reader_gets_a_purged_page_while_fronts_purge_and_are_upgraded() {
    let (_valkey, app, fronts) = &start(["", "", ""]);
    let purged = &AtomicU64::new(0);
    let read = |front: &Front| {
        let least = purged.load(SeqCst);
        let edition: u64 = front.get("/page").assert_status(200).text().parse().unwrap();
        assert!(edition >= least, "edition {edition} was served after the purge for {least}");
    };
    std::thread::scope(|scope| {
        let upgrades =
            scope.spawn(|| fronts.iter().for_each(|front| _ = front.folder.run("upgrade").assert_exit(0)));
        let editor = scope.spawn(move || {
            for (round, front) in fronts.iter().cycle().enumerate().take(5000) {
                let edition = app.edit();
                front.purge("/page").assert_status(200);
                purged.store(edition, SeqCst);
                fronts.iter().for_each(read);
                if round >= 60 && upgrades.is_finished() {
                    break;
                }
            }
        });
        while !editor.is_finished() {
            fronts.iter().for_each(read);
        }
    });
    assert!(fronts.iter().all(|front| front.cluster()["distrusted"] == 0));
}

#[test]
fn clusters_with_other_prefixes_or_databases_are_apart() {
    let (valkey, app, [a]) = start([""]);
    let others = ["prefix = 'staging'", "url = 'redis://{cable}/2'"]
        .map(|lines| Front::start("b", &valkey, &app, lines, ""));
    others.iter().for_each(|other| other.store(&["/"]));
    a.purge("/").assert_body("Purged. Applied on a.\n");
    others.iter().for_each(|other| _ = other.get("/").assert_hit());
}

#[test]
fn a_reload_joins_a_cluster_and_leaves_it() {
    let (valkey, app, [a]) = start([""]);
    let mut b = Front::prepare("b", &valkey, &app, "lease = '1s'", "");
    let together = b.folder.read("forecourt.toml");
    let alone = Setup::top("threads = 1").to_toml(app.origin());
    b.folder.configure(&alone);
    b.resume();
    b.store(&["/"]);
    b.purge("/other").assert_body("Purged.\n");
    assert!(b.cluster().is_null() && !b.folder.path("var/cluster").exists());
    app.edit();
    a.purge("/");

    b.folder.configure(together);
    b.folder.run("reload").assert_exit(0);
    b.get("/").assert_body("2");
    b.wait_until_in_step();

    b.folder.configure(alone);
    b.folder.run("reload").assert_exit(0);
    assert!(b.cluster().is_null());
    a.wait_for("b is away", |cluster| cluster["fronts"][1]["state"] == "away");
}

#[test]
fn a_purge_removes_the_result_of_a_job_on_another_front() {
    let (valkey, app) = (super::Valkey::start(""), super::App::start());
    let [a, b] = ["a", "b"].map(|name| Front::start(name, &valkey, &app, "", "job = true"));
    let job = b.get(ask("GET", "/report").later()).job();
    b.get(job.clone()).assert_body("1");
    a.purge("/report").assert_status(200);
    b.get(job).assert_status(410);
}

#[test]
fn another_fronts_purge_is_listed_under_its_name_and_followed_by_a_refill() {
    let (_valkey, app, [a, b]) = start_with("cache.refill = true", ["", ""]);
    b.wait_for("b knows of a", |cluster| {
        cluster["fronts"].as_array().is_some_and(|fronts| fronts.len() == 2)
    });
    b.store(&["/page"; 3]);
    let edition = app.edit().to_string();
    a.purge("/page").assert_status(200);
    wait_until("the page is refilled", || b.folder.status()["refills"]["stored"] == 1);
    b.get("/page").assert_hit().assert_body(edition);
    b.folder.run("log --purges --no-follow").assert_prints("purge: 1 page removed (the front a)");
}
