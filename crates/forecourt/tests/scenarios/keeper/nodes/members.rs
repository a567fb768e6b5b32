//! Who gets in, and who does not.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{SystemTime, UNIX_EPOCH};

use super::super::edit;
use super::{BACKUPS, Cluster, spawn_as};
use crate::harness::{Folder, wait_until};

/// Stops what was started in the background.
struct Background(Folder);

impl Drop for Background {
    fn drop(&mut self) {
        self.0.run("stop");
    }
}

fn join(invitation: &str) -> String {
    format!("join {invitation} --listen 127.0.0.1:0 --workers 1")
}

#[test]
fn one_command_puts_a_machine_in_the_pool_and_its_state_can_be_lost() {
    // In this order, the node is stopped while its state is still there to find it by.
    let (cluster, ram, node) = (Cluster::start(BACKUPS), Folder::empty(), Background(Folder::empty()));
    let printed = cluster.first.folder.run("invite --name a");
    node.0.write("stdin", &printed.assert_exit(0).stdout);
    let line = format!("{} --state-dir {}", join("-"), ram.path("state").display());
    spawn_as("a", &node.0, &line).wait().assert_exit(0).assert_prints("a is in the pool with 1 worker");
    assert_eq!(cluster.first.answers(), ["one a"]);
    let status = cluster.first.folder.run("status");
    status.assert_prints("a: up, a worker node at 127.0.0.1:").assert_prints("a/app-1: up");
    node.0
        .run("status")
        .assert_exit(0)
        .assert_prints("a (this machine): up")
        .assert_prints("1 of 1 worker ready");
    node.0.run("check").assert_exit(0);
    let copy = std::fs::read_dir(ram.path("state/releases")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(
        ["app.py", "var", "forecourt.toml"].map(|name| copy.join(name).exists()),
        [true, false, false]
    );

    node.0.run("stop").assert_exit(0);
    assert_eq!(cluster.first.answers(), ["one first"]);
    std::fs::remove_dir_all(ram.path("state")).unwrap();
    // The same command again, as a service would give it after a boot.
    spawn_as("a", &node.0, &line).wait().assert_exit(0).assert_complains("is in the cluster as a");
    assert_eq!(cluster.first.answers(), ["one a"]);
}

#[test]
fn a_spent_expired_foreign_or_damaged_invitation_is_refused() {
    let (cluster, other) = (Cluster::start(BACKUPS), Cluster::start(BACKUPS));
    let refused = |invitation: &str, status, why| {
        let folder = Folder::empty();
        folder.run(&join(invitation)).assert_exit(status).assert_complains(why);
        assert!(!folder.path("forecourt.toml").exists() && !folder.path("identity.json").exists());
    };
    let brief = cluster.first.folder.run("invite --for 1s --json").json();
    let (used, node) = (cluster.invite("--name a"), Folder::empty());
    let keeper = spawn_as("a", &node, &format!("{} --foreground", join(&used)));
    cluster.wait_for("a", 1);
    refused(&used, 1, "has been used already, by a at");
    refused(&used[..used.len() - 4], 2, "cut short");
    refused("please", 2, "not an invitation");
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    wait_until("it has expired", || now() >= brief["expires"].as_u64().unwrap());
    refused(brief["invitation"].as_str().unwrap(), 1, "the invitation expired at");

    let ours = cluster.first.folder.status()["nodes"]["own"]["address"].as_str().unwrap().to_owned();
    refused(&other.invite(&format!("--address {ours}")), 1, "belongs to another cluster");
    node.run("stop").assert_exit(0);
    keeper.wait().assert_exit(0);
    node.run(&join(&other.invite(""))).assert_exit(1).assert_complains("from another cluster");
    assert_eq!(cluster.first.folder.status()["nodes"]["machines"].as_array().unwrap().len(), 1);
}

#[test]
fn a_mistake_on_the_command_line_spends_no_invitation() {
    let (cluster, node) = (Cluster::start(BACKUPS), Background(Folder::empty()));
    let (first, invitation) = (&cluster.first.folder, cluster.invite(""));
    first.run("invite --name a/b").assert_exit(2).assert_complains("cannot name a machine");
    first.run("invite --for 30d").assert_exit(2).assert_complains("lasts from 1s to");
    first.run("revoke nobody").assert_exit(1).assert_complains("no member is named `nobody`");
    first.run(&join(&invitation)).assert_exit(2).assert_complains("is not a worker node's file");
    node.0.run(&format!("join {invitation} --workers 0")).assert_exit(2).assert_complains("must be from 1");
    node.0
        .run(&format!("join {}", cluster.invite("--front")))
        .assert_exit(2)
        .assert_complains("is for a front");
    node.0.run(&join(&invitation)).assert_exit(0);
}

#[test]
fn a_node_that_cannot_be_called_or_cannot_start_says_why() {
    let (cluster, node) = (Cluster::start(BACKUPS), Background(Folder::empty()));
    cluster.first.folder.write("release", "broken-on-a");
    let line = join(&cluster.invite("--name a"));
    spawn_as("a", &node.0, &line).wait().assert_exit(1).assert_complains("the application is broken");

    cluster.first.folder.write("release", "one");
    let own = cluster.first.folder.status()["nodes"]["own"]["address"].as_str().unwrap().to_owned();
    edit(&node.0, "[worker_node]", &format!("[worker_node]\naddress = '{own}'"));
    let _keeper = node.0.spawn("run");
    wait_until("it is known to be unreachable", || cluster.member("a")["state"] == "unreachable");
    cluster.first.folder.run("status").assert_prints("another of the cluster's machines is at");
}

#[test]
fn a_node_that_root_starts_as_the_package_does_runs_wholly_as_the_default_user() {
    let cluster = Cluster::start(BACKUPS);
    let node = cluster.node("a", 1);
    node.keeper.terminate().assert_exit(0);
    if !rustix::process::geteuid().is_root() {
        node.folder.run("run --default-user nobody").assert_exit(1).assert_complains("only root can");
        return;
    }
    // The unit gives the keeper's own files to root before each start.
    let script = "chown -R nobody . && chown -R root var/lock var/logs";
    node.folder.spawn_command(std::process::Command::new("sh").args(["-c", script])).wait().assert_exit(0);
    let keeper = node.folder.spawn("run --default-user nobody");
    keeper.wait_for_log("listening on");
    let status = std::fs::read_to_string(format!("/proc/{}/status", keeper.id())).unwrap();
    assert!(status.contains("Uid:\t65534\t65534\t65534"), "{status}");
    keeper.terminate().assert_exit(0);
}

#[test]
fn a_revoked_node_gets_no_requests_stops_and_needs_a_new_invitation() {
    let cluster = Cluster::start(BACKUPS);
    let (node, front) = (cluster.node("a", 1), cluster.front());
    front.wait_for_servers(&["a/app-1", "app-1"]);
    front.folder.run("revoke a").assert_exit(2).assert_complains("only the first machine");
    cluster.first.folder.run("revoke a").assert_exit(0);
    assert_eq!(cluster.first.answers(), ["one first"]);
    front.wait_for_servers(&["app-1"]);
    node.keeper.wait().assert_exit(1).assert_complains("error: a was revoked at");
    for command in ["run", "start"] {
        node.folder.run(command).assert_exit(1).assert_complains("a was revoked at");
    }

    let _keeper = spawn_as("a", &node.folder, &format!("join {} --foreground", cluster.invite("--name a")));
    front.wait_for_servers(&["a/app-1", "app-1"]);
    cluster.first.folder.run("revoke second").assert_exit(0);
    front.wait_for_servers(&[]);
    wait_until("the front knows", || front.folder.run("status").stdout.contains("second was revoked at"));
}

#[test]
fn a_stranger_gets_nothing_from_either_port() {
    let cluster = Cluster::start(BACKUPS);
    let node = cluster.node("a", 1);
    for folder in [&cluster.first.folder, &node.folder] {
        let mut stream =
            TcpStream::connect(folder.status()["nodes"]["own"]["address"].as_str().unwrap()).unwrap();
        stream.write_all(b"GET /stranger HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        let mut answer = Vec::new();
        let _ = stream.read_to_end(&mut answer);
        assert!(answer.len() < 16, "more than a TLS alert: {answer:?}");
    }
    assert_eq!(cluster.first.answers(), ["one a"]);
    assert!(!cluster.shared.read("requests").contains("/stranger"));
}

#[test]
fn certificates_are_renewed_while_requests_go_on() {
    let cluster = Cluster::with_nodes_table(BACKUPS, "timeout = '60s'\nrenew_every = '1s'");
    let node = cluster.node("a", 1);
    let expiries = || {
        let first = cluster.first.folder.status()["nodes"]["own"]["expires"].as_u64();
        [first, cluster.member("a")["expires"].as_u64()].map(Option::unwrap)
    };
    let (before, key) = (expiries(), node.folder.read("identity.json"));
    super::without_failure(&[&cluster.first], &["GET", "POST"], || {
        wait_until("both are renewed twice", || {
            expiries().iter().zip(before).all(|(now, before)| *now > before + 1)
        });
        wait_until("the new key is kept", || node.folder.read("identity.json") != key);
    });
    node.folder.run("stop").assert_exit(0);
    let _keeper = spawn_as("a", &node.folder, "run");
    wait_until("it is back with that key", || cluster.first.answers() == ["one a"]);
}
