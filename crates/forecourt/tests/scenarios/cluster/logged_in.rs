//! Sessions of logged-in visitors, which each front keeps for itself.

use super::{Front, SHORT, start_with};
use crate::harness::ask;
use crate::logged_in::{ANN, BOB, Person, SHARED};

/// Returns once the person gets hits on this front.
#[track_caller]
fn settle(front: &Front, person: Person) {
    crate::harness::wait_until("the visitor gets a hit", || {
        !front.get(person.get("/")).assert_discreet().cache_status().contains("detail=")
    });
    front.get(person.get("/")).assert_hit().assert_body(format!("1 Dear {}", person.name));
}

#[test]
fn a_purge_or_a_logout_on_one_front_ends_the_session_on_the_other() {
    let (_valkey, _app, [a, b]) = start_with(SHARED, ["", ""]);
    for front in [&a, &b] {
        [ANN, BOB].into_iter().for_each(|person| settle(front, person));
    }
    a.get(ask("PURGE", "/").header("Surrogate-Key", "user-ann")).assert_status(200);
    b.get(ANN.get("/")).assert_reason("new-session");
    b.get(ANN.get("/")).assert_hit();

    a.get(ask("POST", "/logout").cookie(&ANN.cookie()).header("Announce", "Set-Cookie: sid=; Max-Age=0"));
    b.get(ANN.get("/")).assert_reason("new-session");
    b.get(BOB.get("/")).assert_hit();
}

#[test]
fn a_front_that_is_cut_off_uses_no_session_and_an_upgrade_keeps_none() {
    let (_valkey, _app, [a, b]) = start_with(SHARED, ["", SHORT]);
    settle(&b, ANN);
    b.cut_off();
    b.get(ANN.get("/")).assert_reason("cut-off").assert_body("ann's");
    a.get(ask("PURGE", "/").header("Surrogate-Key", "user-ann"));
    b.reconnect();
    assert!(b.get(ANN.get("/")).cache_status().contains("detail="));

    settle(&a, ANN);
    a.folder.run("upgrade").assert_exit(0);
    a.get(ANN.get("/")).assert_body("ann's");
    settle(&a, ANN);
}
