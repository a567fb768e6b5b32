//! What is cached, when the wall clock steps.

use std::process::Command;

use crate::harness::{Folder, PROGRAM, Process, Setup, answer, ask, get, ok};

fn serve(folder: &Folder) -> Process {
    folder.spawn_with_wall_clock(Command::new(PROGRAM).arg("run"))
}

#[track_caller]
fn assert_stale(server: &Process, target: &str) {
    server.get(get(target).only_if_cached()).assert_status(504);
}

#[test]
fn step_back_makes_no_copy_fresher_and_undoes_no_soft_purge() {
    let (origin, folder) = Folder::with_origin(Setup::site("cache.grace = '0s'"));
    let server = serve(&folder);
    server.fetch("/expired", &origin, ok("old").cache_control("max-age=5400"));
    server.fetch("/soft", &origin, ok("old").cache_control("max-age=86400"));
    folder.set_wall_clock(3);
    server.fetch("/brief", &origin, ok("old").cache_control("max-age=2"));
    server.get(ask("PURGE", "/soft").header("Fastly-Soft-Purge", "1")).assert_status(200);
    folder.set_wall_clock(1);
    for target in ["/brief", "/soft", "/expired"] {
        assert_stale(&server, target);
        server.fetch(target, &origin, ok("new")).assert_body("new");
        server.get(target).assert_hit();
    }
    server.wait_for_log("the clock has gone back by 7");
}

#[test]
fn copy_from_the_future_is_stale_after_a_restart_and_still_covers_an_outage() {
    let (origin, folder) = Folder::with_origin(Setup::site("cache.grace = '0s'"));
    let server = serve(&folder);
    server.fetch("/expired", &origin, ok("old").cache_control("max-age=600"));
    folder.set_wall_clock(365 * 24);
    server.fetch("/future", &origin, ok("old"));
    server.terminate().assert_exit(0);

    let server = folder.serve("run");
    assert_stale(&server, "/future");
    assert_stale(&server, "/expired");
    server.fetch("/future", &origin, answer(503, "")).assert_body("old");
}
