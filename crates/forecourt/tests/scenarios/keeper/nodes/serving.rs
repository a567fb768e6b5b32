//! Requests and releases, over several machines.

use std::collections::BTreeSet;

use rustix::process::{Pid, Signal, kill_process};

use super::super::{edit, kill, pid, server_of};
use super::{BACKUPS, Cluster, Machine, spawn_as, without_failure};
use crate::harness::{Ask, wait_until};

const BOTH: &[&str] = &["GET", "POST"];

#[test]
fn restart_rolls_a_release_over_all_machines_and_fails_no_request_on_any_front() {
    let cluster = Cluster::start("nodes = true\nwarm = '/warm'");
    let (a, _b, front) = (cluster.node("a", 1), cluster.node("b", 2), cluster.front());
    front.wait_for_servers(&["a/app-1", "app-1", "b/app-1", "b/app-2"]);
    let first = &cluster.first.folder;
    first.write("release", "two");
    without_failure(&[&cluster.first, &front], BOTH, || {
        first.run("restart").assert_exit(0).assert_prints("the workers of a.\nReplaced the workers of b.");
    });
    for front in [&cluster.first, &front] {
        assert_eq!(front.answers(), ["two a", "two b", "two first"]);
    }
    assert!(cluster.shared.read("requests").contains("a two /warm"));
    a.keeper.wait_for_log("fetched 1 of the 2 files");
    assert_eq!(std::fs::read_dir(a.folder.path("var/releases")).unwrap().count(), 1);
}

#[test]
fn a_release_that_fails_on_one_node_stops_there() {
    let cluster = Cluster::start(&format!("{BACKUPS}\nwarm = '/fragile'"));
    let (_a, _b, first) = (cluster.node("a", 1), cluster.node("b", 1), &cluster.first.folder);
    without_failure(&[&cluster.first], BOTH, || {
        for (release, cause) in
            [("broken-on-a", "the application is broken"), ("fragile-on-a", "/fragile answered 500")]
        {
            first.write("release", release);
            first
                .run("restart")
                .assert_exit(1)
                .assert_complains("a cannot start the new release")
                .assert_complains(cause);
            assert_eq!(cluster.first.answers(), ["one a", "one b"]);
            assert_eq!([&cluster.member("a")["state"], &cluster.member("b")["state"]], ["failed", "behind"]);
        }
        first.write("release", "two");
        edit(first, "'app.py'", "'-u', 'app.py'");
        first.run("reload").assert_exit(0);
    });
    assert_eq!(cluster.first.answers(), ["two a", "two b"]);
}

#[test]
fn a_node_that_was_away_serves_nothing_from_its_old_release() {
    let cluster = Cluster::start(BACKUPS);
    let node = cluster.node("a", 1);
    without_failure(&[&cluster.first], BOTH, || _ = node.folder.run("stop").assert_exit(0));
    cluster.first.folder.write("release", "two");
    cluster.first.folder.run("restart").assert_exit(0);
    cluster.shared.write("requests", "");
    let _keeper = spawn_as("a", &node.folder, "run");
    wait_until("it serves", || {
        let answers = cluster.first.answers();
        assert!(answers.iter().all(|answer| answer.starts_with("two")), "{answers:?}");
        answers == ["two a"]
    });
}

#[test]
fn a_node_leaves_only_when_its_requests_are_answered() {
    let cluster = Cluster::start(BACKUPS);
    let (node, first) = (cluster.node("a", 2), &cluster.first);
    first.folder.run("drain a").assert_exit(0).assert_prints("Drained a.");
    assert_eq!(first.answers(), ["one first"]);
    first.folder.run("enable a").assert_exit(0);

    let held = first.keeper.send("/hold");
    wait_until("the node has the request", || cluster.shared.read("requests").contains("a one /hold"));
    node.keeper.signal(Signal::TERM);
    first.wait_for_servers(&["app-1"]);
    cluster.shared.write("go-a", "");
    assert!(held.reply().text().starts_with("one a"));
    node.keeper.wait().assert_exit(0);
}

#[test]
fn no_get_fails_when_a_worker_a_node_or_a_link_is_killed() {
    let cluster = Cluster::start(BACKUPS);
    let (a, b, first) = (cluster.node("a", 4), cluster.node("b", 1), &cluster.first);
    without_failure(&[first], &["GET"], || {
        drop(a);
        first.wait_for_servers(&["app-1", "b/app-1"]);
        let worker = || b.folder.status()["crews"][0]["workers"][0].clone();
        for victim in [pid(&worker()["pid"]), server_of(&b.folder), link_of(first)] {
            let sockets = || {
                first.folder.status()["pools"][0]["servers"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|server| server["name"] == "b/app-1" && server["state"] == "up")
                    .map(|server| server["address"].to_string())
                    .collect::<Vec<_>>()
            };
            let before = sockets();
            kill(victim);
            wait_until("the worker is back", || sockets().iter().any(|socket| !before.contains(socket)));
        }
    });
    wait_until("it serves", || first.answers() == ["one b"]);
    assert_eq!(cluster.member("a")["state"], "away");
}

#[test]
fn a_request_at_a_node_that_falls_silent_goes_to_another_worker() {
    let cluster = Cluster::with_nodes_table(BACKUPS, "timeout = '3s'");
    let (node, first) = (cluster.node("a", 1), &cluster.first);
    let link = Pid::from_raw(server_of(&node.folder) as i32).unwrap();
    wait_until("it serves", || first.answers() == ["one a"]);
    cluster.shared.write("go-first", "");
    let held = first.keeper.send("/hold");
    wait_until("a worker has the request", || cluster.shared.read("requests").contains("/hold"));
    kill_process(link, Signal::STOP).unwrap();
    assert!(held.reply().text().starts_with("one first"));
    first.keeper.wait_for_log("the workers of a are left out: it has been silent for 3s");
    kill_process(link, Signal::CONT).unwrap();
    wait_until("it serves again", || first.answers() == ["one a"]);
}

#[test]
fn upgrades_fail_no_request() {
    let cluster = Cluster::start(BACKUPS);
    let node = cluster.node("a", 1);
    without_failure(&[&cluster.first], BOTH, || {
        for folder in [&cluster.first.folder, &node.folder] {
            folder.run("upgrade").assert_exit(0);
            wait_until("it serves", || cluster.first.answers() == ["one a"]);
        }
    });
}

#[test]
fn two_fronts_choose_the_same_worker_and_one_does_without_the_other() {
    let cluster = Cluster::start("nodes = true\nsticky = { cookie = 'who', wait = '60s' }");
    let (_a, _b, front) = (cluster.node("a", 2), cluster.node("b", 1), cluster.front());
    front.wait_for_servers(&["a/app-1", "a/app-2", "app-1", "b/app-1"]);
    let choices = |front: &Machine| {
        let visit = |visitor| front.keeper.get(Ask::from("/").cookie(&format!("who={visitor}"))).text();
        (0..60).map(visit).collect::<Vec<_>>()
    };
    assert_eq!(choices(&front), choices(&cluster.first));
    assert_eq!(BTreeSet::from_iter(choices(&front)).len(), 4);

    without_failure(&[&front], BOTH, || _ = cluster.first.folder.run("stop").assert_exit(0));
    front.folder.run("stop").assert_exit(0);
    let front = Machine { keeper: front.folder.serve("run"), folder: front.folder };
    front.wait_for_servers(&["a/app-1", "a/app-2", "b/app-1"]);
    front.folder.run("status").assert_prints("first: away");
}

#[test]
fn a_nodes_worker_can_purge_and_can_do_nothing_else() {
    let cluster = Cluster::start(BACKUPS);
    let (_node, first) = (cluster.node("a", 1), &cluster.first);
    for text in ["old", "new"] {
        assert_eq!(first.ask("POST /edit", text), "200");
        assert_eq!([first.ask("GET /page", ""), first.ask("GET /page", "")], [text; 2]);
    }
    assert_eq!(cluster.shared.read("requests").matches("a one /page").count(), 2);
    assert_eq!(first.ask("GET /status", ""), "403");
}

fn link_of(front: &Machine) -> u32 {
    let keeper = front.keeper.id();
    let is_link = |entry: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let (pid, rest) = stat.split_once(" (forecourt-link) ")?;
        pid.parse().ok().filter(|_| rest.split(' ').nth(1) == Some(&keeper.to_string()))
    };
    std::fs::read_dir("/proc").unwrap().flatten().find_map(is_link).unwrap()
}
