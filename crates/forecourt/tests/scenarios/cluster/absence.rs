//! A front is stopped, killed, frozen or cut off while purges go on.

use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::{Front, SHORT, start};
use crate::harness::{ask, wait_until};

#[test]
fn a_stopped_front_is_named_and_catches_up_before_it_serves() {
    let (_valkey, app, [a, mut b]) = start(["", ""]);
    b.store(&["/purged", "/posted", "/kept"]);
    b.stop();
    app.edit();
    a.get(ask("POST", "/posted"));
    a.folder.run("purge /purged").assert_exit(0).assert_prints("Not on b, which is stopped");
    a.folder.run("status").assert_prints("b: stopped").assert_prints("2 purges behind");

    b.resume();
    b.get("/purged").assert_body("2");
    b.get("/posted").assert_body("2");
    b.wait_until_in_step();
    b.get("/kept").assert_hit().assert_body("1");
}

#[test]
fn a_purge_that_a_front_has_confirmed_outlasts_its_crash() {
    let (_valkey, app, [a, mut b]) = start(["", ""]);
    b.store(&["/purged", "/posted", "/kept"]);
    // So that the pages and its place in the stream are on disk.
    b.folder.run("upgrade").assert_exit(0);
    app.edit();
    a.get(ask("POST", "/posted"));
    a.purge("/purged").assert_body("Purged. Applied on a, b.\n");
    b.kill();

    b.resume();
    b.get("/purged").assert_body("2");
    b.wait_until_in_step();
    b.get("/posted").assert_body("2");
    b.get("/kept").assert_hit();
}

#[test]
fn a_dead_front_is_waited_for_until_its_lease_is_over() {
    let (_valkey, app, [a, mut b]) = start(["", SHORT]);
    b.store(&["/page"]);
    b.kill();
    app.edit();
    let answer = a.folder.run("purge /page --json");
    let missing = json!([{ "name": "b", "state": "away" }]);
    assert_eq!(
        answer.assert_exit(0).json()["cluster"],
        json!({ "acknowledged": true, "applied": ["a"], "missing": missing, "unsent": null })
    );
    b.resume();
    b.get("/page").assert_body("2");
    a.wait_for("b is listed once, and live", |cluster| {
        cluster["fronts"].as_array().unwrap().len() == 2 && cluster["fronts"][1]["state"] == "live"
    });
}

#[test]
fn a_live_front_that_does_not_confirm_keeps_the_purge_from_being_acknowledged() {
    let (_valkey, _app, [a, b]) = start(["", ""]);
    b.cable.cut();
    a.purge("/").assert_status(202).assert_body("Applied on a. Not confirmed by b in time.\n");
}

#[test]
fn a_front_that_was_frozen_serves_nothing_on_its_old_lease() {
    let (_valkey, app, [a, b]) = start(["", SHORT]);
    b.store(&["/page"]);
    b.wait_until_in_step();
    let server = b.server();
    kill_process(server, Signal::STOP).unwrap();
    b.cable.cut();
    app.edit();
    a.purge("/page").assert_status(200);
    let waiting = b.keeper().send("/page");
    kill_process(server, Signal::CONT).unwrap();
    waiting.reply().assert_body("2").assert_reason("cut-off");
}

#[test]
fn a_front_that_is_cut_off_uses_each_copy_for_one_lease() {
    let (_valkey, app, [a, b]) = start(["", SHORT]);
    b.store(&["/page", "/kept"]);
    b.wait_until_in_step();
    b.cable.cut();
    app.edit();
    assert!(a.purge("/page").assert_status(200).text().contains("Not on b, which is away"));
    b.get("/page").assert_body("2").assert_reason("cut-off");

    // It is still a cache, but one that no 304 can keep from changing.
    b.store(&["/page"]);
    app.edit();
    wait_until("the copy is replaced", || b.get("/page").text() == "3");
    b.wait_for("it has noticed", |cluster| cluster["state"] == "cut_off");
    b.folder.run("status").assert_prints("b, cut off from redis://").assert_prints("is used for 1 s only");
    assert_eq!(b.folder.run("explain http://example.test/kept --json").json()["reason"], "cut-off");
    let [well, cut_off] = [&a, &b].map(|front| front.call("GET /metrics", ""));
    for line in ["connected 1", "fronts{state=\"away\"} 1", "messages_total{direction=\"sent\"} 1"] {
        assert!(well.contains(&format!("\nforecourt_cluster_{line}\n")), "{well}");
    }
    for line in ["connected 0", "cache_trusted 0"] {
        assert!(cut_off.contains(&format!("\nforecourt_cluster_{line}\n")), "{cut_off}");
    }

    b.reconnect();
    wait_until("its old copies count again", || !b.get("/kept").cache_status().contains("detail="));
    assert_eq!(b.cluster()["distrusted"], 0);
}

#[test]
fn when_cut_off_says_what_old_copies_are_good_for() {
    let lines = ["refetch", "strict", "serve"].map(|choice| format!("{SHORT}\nwhen_cut_off = '{choice}'"));
    let (_valkey, app, [usual, strict, lenient]) = start(lines.each_ref().map(String::as_str));
    [&usual, &strict, &lenient].iter().for_each(|front| front.store(&["/"]));
    lenient.cable.cut();
    [&usual, &strict].into_iter().for_each(Front::cut_off);
    app.fail();
    usual.get("/").assert_body("1").assert_reason("origin-error");
    usual.get("/").assert_body("1");
    strict.get("/").assert_status(503);
    lenient.get("/").assert_hit();
}

#[test]
fn a_front_that_starts_cut_off_uses_nothing_that_it_had() {
    let (_valkey, app, [a, mut b]) = start(["", "when_cut_off = 'serve'"]);
    b.store(&["/page", "/other", "/kept"]);
    b.stop();
    app.edit();
    a.purge("/page");
    b.cable.cut();
    b.resume();
    b.get("/page").assert_body("2").assert_reason("cut-off");
    app.fail();
    b.get("/other").assert_status(503);
    b.reconnect();
    b.get("/kept").assert_hit();
}

#[test]
fn a_copied_state_folder_becomes_a_front_of_its_own() {
    let (valkey, app, [mut a]) = start([""]);
    a.stop();
    let mut b = Front::prepare("b", &valkey, &app, "", "");
    let journal = "var/cluster/cluster.sqlite";
    b.folder.write(journal, std::fs::read(a.folder.path(journal)).unwrap());
    a.resume();
    b.resume();
    a.wait_for("there are two", |cluster| {
        cluster["fronts"][0]["name"] == "a" && cluster["fronts"][1]["name"] == "b"
    });
    a.purge("/").assert_body("Purged. Applied on a, b.\n");
}

#[test]
fn a_front_that_has_lost_its_state_folder_takes_its_own_place() {
    let (_valkey, _app, [a, mut b]) = start(["", SHORT]);
    b.kill();
    std::fs::rename(b.folder.path("var"), b.folder.path("lost")).unwrap();
    b.resume();
    wait_until("b is named once", || a.purge("/").text() == "Purged. Applied on a, b.\n");
}
