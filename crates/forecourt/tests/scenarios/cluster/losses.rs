//! Redis is down, or comes back with less than it had.

use super::{Front, SHORT, start};
use crate::harness::{ask, wait_until};

fn wait_until_cut_off(front: &Front) {
    front.wait_for("it misses Redis", |cluster| cluster["state"] == "cut_off");
}

#[test]
fn purges_wait_on_disk_while_redis_is_down() {
    let (mut valkey, app, [mut a, b]) = start(["", ""]);
    // So that its place in the stream is on disk.
    a.folder.run("upgrade").assert_exit(0);
    a.wait_until_in_step();
    [&a, &b].iter().for_each(|front| front.store(&["/one", "/two", "/posted", "/kept"]));
    valkey.save_and_stop();
    [&a, &b].into_iter().for_each(wait_until_cut_off);
    app.edit();

    a.get(ask("POST", "/posted")).assert_status(200);
    assert!(a.purge("/one").assert_status(202).text().contains("Not yet on b"));
    a.folder.run("purge /two").assert_exit(1).assert_prints("it is sent when Valkey can be reached");
    a.get("/one").assert_body("2");
    a.get("/kept").assert_hit();
    a.folder.run("status").assert_prints("Purges apply here, and are sent when it is back: 3 waiting");

    a.kill();
    a.resume();
    assert_eq!(a.cluster()["outbox"], 3);
    valkey.resume();
    b.wait_for("the purges have come", |cluster| cluster["received"] == 3);
    ["/one", "/two", "/posted"].iter().for_each(|path| _ = b.get(*path).assert_body("2"));
    b.wait_until_in_step();
    b.get("/kept").assert_hit();
    assert_eq!([a.cluster()["distrusted"].take(), b.cluster()["distrusted"].take()], [0, 0]);
}

#[test]
fn a_full_outbox_becomes_a_purge_of_everything() {
    let (_valkey, app, [a, b]) = start([SHORT, ""]);
    b.store(&["/"]);
    a.cut_off();
    app.edit();
    for round in 0..3 {
        let tags: String = (0..200).map(|tag| format!(" --tag {round}-{tag:02000}")).collect();
        a.folder.run(&format!("purge{tags}")).assert_exit(1);
    }
    a.folder.run("status").assert_prints("they have become a purge of everything");
    a.reconnect();
    wait_until("it has come", || b.get("/").text() == "2");
}

#[test]
fn a_damaged_outbox_becomes_a_purge_of_everything() {
    let (_valkey, app, [mut a, b]) = start(["", ""]);
    b.store(&["/"]);
    a.stop();
    app.edit();
    a.folder.write("var/cluster/cluster.sqlite", "rubbish".repeat(1000));
    a.resume();
    wait_until("it has come", || b.get("/").text() == "2");
    a.keeper().wait_for_log("has been set aside");
}

#[test]
fn a_purge_that_can_be_neither_sent_nor_kept_fails() {
    let (valkey, app, []) = start([]);
    let mut a = Front::prepare("a", &valkey, &app, SHORT, "");
    a.folder.write("var/cluster", "in the way");
    a.resume();
    wait_until("a purge is sent", || a.purge("/").head.status.0 == 200);
    a.cut_off();
    assert!(a.purge("/").assert_status(503).text().contains("neither sent nor written to disk"));
}

#[test]
fn only_a_front_that_is_behind_a_trimmed_stream_drops_its_cache() {
    for kept in [0, 1] {
        let (valkey, app, [a, b]) = start(["", SHORT]);
        [&a, &b].iter().for_each(|front| front.store(&["/page", "/kept"]));
        b.cut_off();
        app.edit();
        ["/page", "/other"].iter().for_each(|path| _ = a.purge(path).assert_status(200));
        valkey.ask(&format!("XTRIM forecourt:changes MAXLEN {kept}"));
        b.reconnect();
        b.get("/page").assert_body("2");
        b.keeper().wait_for_log("the cache was dropped, because the stream of purges has been trimmed");
        a.get("/kept").assert_hit();
    }
}

#[test]
fn the_stream_trims_itself() {
    let (valkey, _app, [a]) = start([""]);
    for round in 0..24 {
        let tags: String = (0..50).map(|tag| format!(" --tag {round}-{tag:016000}")).collect();
        a.folder.run(&format!("purge{tags}")).assert_exit(0);
    }
    let length: u64 = valkey.ask("XLEN forecourt:changes").parse().unwrap();
    assert!((1000..1100).contains(&length), "{length} messages of 16 kB are kept");
    assert_eq!(a.cluster()["distrusted"], 0);
}

#[test]
fn after_a_reset_caches_are_dropped_and_leases_still_hold() {
    let (valkey, app, [a, b]) = start(["", "lease = '2s'"]);
    [&a, &b].iter().for_each(|front| front.store(&["/page", "/other"]));
    b.cable.cut();
    valkey.ask("FLUSHALL");
    app.edit();
    assert!(a.purge("/page").assert_status(200).text().contains("Not on b"));
    b.get("/page").assert_body("2");
    a.get("/other").assert_body("2");
    b.reconnect();
    b.get("/other").assert_body("2");
    b.folder.run("status").assert_prints("The cache was dropped 1 time");
}

#[test]
fn a_purge_that_redis_has_lost_in_a_crash_is_not_lost() {
    for is_sender_back in [true, false] {
        let (mut valkey, app, [mut a, mut b]) = start([SHORT, ""]);
        b.store(&["/page"]);
        b.stop();
        valkey.ask("SAVE");
        app.edit();
        wait_until("the purge is acknowledged", || a.purge("/page").head.status.0 == 200);
        if !is_sender_back {
            a.stop();
        }
        valkey.kill();
        valkey.resume();
        b.resume();
        b.wait_until_in_step();
        b.get("/page").assert_body("2");
    }
}

#[test]
fn what_a_later_release_has_written_is_not_guessed_at() {
    let (valkey, app, [a]) = start([""]);
    a.store(&["/"]);
    app.edit();
    valkey.ask("XADD forecourt:changes 1-1 after 0-0 body \u{2}news");
    valkey.ask("HSET forecourt:state last 1-1");
    a.keeper().wait_for_log("a purge that this release cannot read");
    a.get("/").assert_body("2");
    valkey.ask("HSET forecourt:state format 2");
    a.keeper().wait_for_log("the other fronts use format 2, and this one 1");
}
