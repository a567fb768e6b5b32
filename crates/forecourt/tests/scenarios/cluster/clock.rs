//! The clock of Valkey's machine steps. Leases go by that clock.

use super::{App, Front, Valkey};

/// The second front has a short lease, and a page in its cache that has since been edited.
fn start() -> (Valkey, App, [Front; 2]) {
    let (valkey, app) = (Valkey::start_with_wall_clock(), App::start());
    let [a, b] =
        [("a", ""), ("b", "lease = '3s'")].map(|(name, lines)| Front::start(name, &valkey, &app, lines, ""));
    a.wait_for("it knows the other", |cluster| cluster["fronts"].as_array().unwrap().len() == 2);
    b.store(&["/page"]);
    app.edit();
    (valkey, app, [a, b])
}

#[test]
fn a_step_forward_does_not_end_the_lease_of_a_front_that_still_uses_its_cache() {
    let (valkey, _app, [a, b]) = start();
    b.cable.cut();
    valkey.folder.set_wall_clock(2);
    a.purge("/page").assert_status(200);
    b.get("/page").assert_body("2");
}

#[test]
fn a_step_back_does_not_prolong_the_lease_of_a_dead_front() {
    let (valkey, _app, [a, mut b]) = start();
    b.kill();
    valkey.folder.set_wall_clock(-2);
    assert_eq!(a.folder.run("purge /page --json").json()["cluster"]["acknowledged"], true);
}
