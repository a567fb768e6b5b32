//! View counts add up, whatever happens on the way.

use std::process::Command;

use super::{Front, SHORT, start_with};
use crate::harness::wait_until;

const COUNTED: &str = "count = true";

fn view(front: &Front, path: &str, times: u64) {
    (0..times).for_each(|_| _ = front.get(path).assert_status(200));
}

/// It fails at once if more are known, since some were then counted twice.
#[track_caller]
pub fn wait_for_total(fronts: &[&Front], total: u64) {
    for front in fronts {
        wait_until(&format!("{total} views are known"), || {
            let known = front.folder.run("views --json").json()["views"].as_u64().unwrap();
            assert!(known <= total, "{known} views are known, of {total}");
            known == total
        });
    }
}

#[test]
fn every_front_knows_all_views_and_so_does_one_that_joins_later() {
    let (valkey, app, [a, mut b]) = start_with(COUNTED, ["", ""]);
    view(&a, "/spread", 4);
    view(&b, "/spread", 3);
    view(&b, "/local", 5);
    wait_for_total(&[&a, &b], 12);
    let items = a.folder.run("views --json").json()["items"].take();
    assert_eq!((&items[0]["item"], &items[0]["views"]), (&"/spread".into(), &7.into()));

    view(&b, "/last", 2);
    b.stop();
    let c = Front::start("c", &valkey, &app, "", COUNTED);
    wait_for_total(&[&a, &c], 14);
}

#[test]
fn a_copy_of_a_stopped_fronts_folder_does_not_count_its_last_views_again() {
    let (valkey, app, [mut a, witness]) = start_with(COUNTED, ["", ""]);
    let mut total = 1;
    view(&a, "/page", 1);
    wait_for_total(&[&witness], total);
    // A stop gives Valkey half a second, which a crowded machine may need several tries to meet.
    wait_until("a stop leaves no batch but the last, which is published", || {
        view(&a, "/page", 3);
        total += 3;
        a.stop();
        let file = rusqlite::Connection::open(a.folder.path("var/views/views.sqlite")).unwrap();
        let is_tidy = file.query_row("SELECT count(*) FROM batches", [], |row| row.get(0)) == Ok(1);
        if !is_tidy {
            a.resume();
            a.wait_until_in_step();
        }
        is_tidy
    });
    let mut twin = Front::prepare("twin", &valkey, &app, "", COUNTED);
    let copied = Command::new("cp").arg("-a").arg(a.folder.path("var")).arg(twin.folder.path("")).status();
    assert!(copied.unwrap().success());

    // Until the original has published something new, nothing tells the two apart.
    a.resume();
    view(&a, "/page", 1);
    wait_for_total(&[&witness], total + 1);

    twin.resume();
    twin.keeper().wait_for_log("has parted from it");
    view(&twin, "/page", 1);
    wait_for_total(&[&a, &twin, &witness], total + 2);
}

#[test]
fn no_view_is_lost_or_doubled_by_crashes_upgrades_partitions_or_a_forgetful_redis() {
    let (mut valkey, _app, [mut a, b]) = start_with(COUNTED, [SHORT, SHORT]);
    let mut total = 0;
    let mut view_both = |a: &Front, b: &Front| {
        view(a, "/page", 2);
        view(b, "/page", 3);
        total += 5;
        total
    };
    wait_for_total(&[&a, &b], view_both(&a, &b));
    valkey.ask("SAVE");

    // Counts that are on disk, but not published, when it dies.
    a.cut_off();
    let known = view_both(&a, &b);
    wait_for_total(&[&a], known - 3);
    a.kill();
    a.cable.mend();
    a.resume();
    wait_for_total(&[&a, &b], known);

    view_both(&a, &b);
    b.folder.run("upgrade").assert_exit(0);
    wait_for_total(&[&a, &b], view_both(&a, &b));

    // It comes back as it was at the start.
    valkey.kill();
    view_both(&a, &b);
    valkey.resume();
    wait_for_total(&[&a, &b], view_both(&a, &b));

    valkey.ask("FLUSHALL");
    wait_for_total(&[&a, &b], view_both(&a, &b));

    // As if they had been evicted.
    for list in valkey.ask("KEYS forecourt:views:*").lines() {
        valkey.ask(&format!("DEL {list}"));
    }
    wait_for_total(&[&a, &b], view_both(&a, &b));
}
