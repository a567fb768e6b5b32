//! A front that an earlier release has stopped while it was cut off: see `fixtures/README.md`.

use super::views::wait_for_total;
use super::{Front, start_with};
use crate::harness::{copy_fixture, wait_until};

#[test]
fn it_delivers_its_outbox_and_knows_its_own_and_the_other_fronts_views() {
    let (valkey, app, [new]) = start_with("", [""]);
    new.store(&["/unsent", "/kept"]);
    app.edit();

    let mut old = Front::prepare("old", &valkey, &app, "", "");
    copy_fixture("0.1/front/state", &old.folder.path("var"));
    old.resume();
    wait_until("the purge arrives", || new.get("/unsent").text() == "2");
    new.get("/kept").assert_hit().assert_body("1");
    wait_for_total(&[&old], 6);
}
