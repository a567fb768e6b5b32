//! The files of a cluster's machines.

use std::path::Path;

use forecourt_config::{FrontRole, Source, machine_address};

const FIRST: &str = "[nodes]\nlisten = '10.0.0.1:7700'";

fn source(text: &str) -> Source {
    Source::new("forecourt.toml", Path::new("/srv"), text)
}

fn front(pool: &str, nodes: &str) -> Source {
    source(&format!("listen = 80\n[[site]]\nhosts = '*'\npool = 'app'\n[pool.app]\n{pool}\n{nodes}"))
}

#[test]
fn a_further_front_has_the_same_pool_but_runs_nothing() {
    let pool = "plone = { threads = 3 }\nnodes = true";
    let [first, further] =
        [FIRST, "[nodes]\nfirst = 'one.example'"].map(|nodes| front(pool, nodes).plan().unwrap());
    assert_eq!(further.nodes.unwrap().part, FrontRole::Front { first: "one.example:7700".into() });
    let ([own, _, _], [same]) = (&first.pools[..], &further.pools[..]) else { panic!("other pools") };
    assert_eq!(
        (same.max_active, &same.health, &same.sticky, same.spool),
        (Some(3), &own.health, &own.sticky, true)
    );
    assert!(same.group.is_none() && same.plone.is_none());
}

#[test]
fn what_is_spelled_out_means_the_same() {
    for setting in ["true", "{ own_are_backups = true, files = 'src', services = 'localhost:5432' }"] {
        let written = front(&format!("command = 'app'\nnodes = {setting}"), FIRST);
        let spelled_out = source(&written.spelled_out().unwrap().to_string());
        assert_eq!(spelled_out.plan().unwrap().nodes, written.plan().unwrap().nodes);
    }
}

#[test]
fn what_nodes_cannot_do_is_refused() {
    for (pool, nodes, complaint) in [
        ("command = 'a'\nnodes = true", "", "needs the table [nodes]"),
        ("command = 'a'\nnodes = false", FIRST, "no pool has workers on nodes"),
        ("command = 'a'\nnodes = 2", FIRST, "true, or a table"),
        ("servers = 'a:1'\nnodes = true", FIRST, "with a `command` or with `plone`"),
        ("command = 'a'\nnodes = true\nprotocol = 'other'", FIRST, "speak HTTP"),
        ("command = 'a'\nnodes = true\nuser = 'app'", FIRST, "a `user` of its own"),
        ("command = 'a'\nnodes.files = '../etc'", FIRST, "must lie in the pool's `dir`"),
        ("command = 'a'\nnodes.services = '10.0.0.9:5432'", FIRST, "on loopback"),
        ("command = 'a'\nnodes = true", "[nodes]", "either `listen` or `first`"),
        ("command = 'a'\nnodes = true", "[nodes]\nfirst = 'https://a'", "not a machine's address"),
        ("command = 'a'\nnodes = true", "[nodes]\nlisten = 7700\ntimeout = '1s'", "must be from 2s to"),
    ] {
        let error = front(pool, nodes).plan().unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn a_worker_nodes_file_is_of_another_kind() {
    let file = source("state_dir = '/ram'\n[worker_node]\nfirst = '[fd00::1]'");
    let node = file.worker_node().unwrap().unwrap();
    assert_eq!(
        (&*node.first, node.listen.port(), &*node.state_dir),
        ("[fd00::1]:7700", 7700, Path::new("/ram"))
    );
    assert!(file.plan().unwrap_err().to_string().contains("the file of a worker node"));
    assert!(
        source("[worker_node]\nfirst = 'a'\nworker = 2")
            .check()
            .unwrap_err()
            .to_string()
            .contains("`workers`")
    );
    assert_eq!(machine_address("a.example:80", 7700).as_deref(), Ok("a.example:80"));
}
