//! A ban on one front holds on all.

use super::{Front, start};
use crate::harness::wait_until;

#[track_caller]
fn wait_for_bans(front: &Front, expected: &[&str]) {
    wait_until(&format!("the bans are {expected:?}"), || {
        let list = front.folder.run("ban --list --json").json();
        list["bans"].as_array().unwrap().iter().map(|ban| &ban["network"]).eq(expected)
    });
}

#[test]
fn bans_reach_every_front_and_leave_the_stream_of_purges_alone() {
    let (_valkey, _app, [a, b]) = start(["", ""]);
    b.store(&["/"]);
    let received = b.cluster()["received"].take();
    a.folder.run("ban 127.0.0.1 --for 1h").assert_exit(0);
    wait_until("b refuses the client", || b.get("/").head.status.0 == 403);
    b.folder.run("unban 127.0.0.1").assert_exit(0);
    wait_for_bans(&a, &[]);
    b.get("/").assert_hit();
    // A front of version 0.1 would drop its cache for a message about a ban.
    assert_eq!(b.cluster()["received"], received);
}

#[test]
fn a_front_that_was_away_catches_up_and_brings_no_lifted_ban_back() {
    let (valkey, _app, [a, mut b]) = start(["", ""]);
    a.folder.run("ban 192.0.2.1 192.0.2.2").assert_exit(0);
    wait_for_bans(&b, &["192.0.2.1", "192.0.2.2"]);
    b.cable.cut();
    b.folder.run("ban 192.0.2.3").assert_exit(0);
    b.stop();
    a.folder.run("unban 192.0.2.1").assert_exit(0);
    a.folder.run("ban 192.0.2.4").assert_exit(0);
    valkey.ask("DEL forecourt:bans:1");

    b.cable.mend();
    b.resume();
    [&a, &b].iter().for_each(|front| wait_for_bans(front, &["192.0.2.2", "192.0.2.3", "192.0.2.4"]));
}

#[test]
fn a_long_list_arrives_whole_and_outdated_records_are_cleared_from_valkey() {
    let (valkey, _app, [a, b]) = start(["", ""]);
    let list = (0..2500).map(|number| format!("10.0.{}.{}\n", number / 256, number % 256));
    a.folder.write("list.txt", String::from_iter(list));
    a.folder.run("ban --from list.txt").assert_exit(0);
    wait_until("b has them all", || b.folder.run("ban --list").stdout.lines().count() == 2500);

    // `ask` splits its command at spaces, so Lua gets them as `\032`.
    let outdated = r"'filler'..string.rep('\n10.0.0.1/32\0321\0320',4000)";
    let length =
        valkey.ask(&format!("EVAL return(redis.call('RPUSH',KEYS[1],{outdated})) 1 forecourt:bans:1"));
    assert_eq!(length, "4");
    wait_until("the list is written anew", || {
        let list = valkey.ask("LRANGE forecourt:bans:1 0 -1");
        !list.contains("filler") && list.matches("/32").count() == 2500
    });
}
