//! Servers, databases and names.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use super::doctor;
use crate::harness::{Folder, Origin, Setup, wait_until};

/// It does not count as this machine, since connections to it come from 127.0.0.1.
const ELSEWHERE: &str = "127.0.0.2:0";

fn wordpress(folder: &Folder, host: &str) {
    folder.write(
        "blog/wp-config.php",
        format!("<?php\ndefine('DB_PASSWORD', 'hush');\ndefine( 'DB_HOST', '{host}' );"),
    );
}

#[test]
fn a_server_or_a_database_that_is_far_away_is_named() {
    let [server, database] = [(); 2].map(|()| TcpListener::bind(ELSEWHERE).unwrap());
    let pool = format!("servers = ['{{origin}}', 'http://{}']", server.local_addr().unwrap());
    let origin = Origin::start();
    let setup =
        Setup { pool: &pool, site: "root = 'blog'", files: &[("slow-network", "")], ..Setup::default() };
    let folder = Folder::with(setup, &origin);
    wordpress(&folder, &database.local_addr().unwrap().to_string());
    let diagnosis = doctor(&folder, "servers databases");
    assert!(!diagnosis.assert_finds("server-far database-far").0.to_string().contains("hush"));
    folder.remove("slow-network");
    wait_until("both are found near", || {
        // Their queues of connections must not fill up.
        [&server, &database].into_iter().for_each(|listener| (0..3).for_each(|_| drop(listener.accept())));
        doctor(&folder, "servers databases").assert_says("MySQL of *").findings().count() == 0
    });
}

#[test]
fn a_server_or_a_database_that_cannot_be_reached_is_named() {
    // The port of an outgoing connection is ours, and nothing listens on it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let outgoing = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let pool = format!("servers = 'unix:app.sock'\nbackups = '{}'", outgoing.local_addr().unwrap());
    let folder = Folder::without_origin(Setup::pool(&pool).with_site("root = 'blog'"));
    wordpress(&folder, &format!("localhost:{}", folder.path("db.sock").display()));
    let diagnosis = doctor(&folder, "servers databases");
    diagnosis.assert_finds("server-unreachable server-unreachable database-unreachable");
    let _started = ["app.sock", "db.sock"].map(|name| UnixListener::bind(folder.path(name)).unwrap());
    doctor(&folder, "servers databases").assert_finds("server-unreachable").assert_says("Connection refused");
}

#[test]
fn a_socket_that_keeps_the_server_out_is_not_called_reachable() {
    let is_root = rustix::process::geteuid().is_root();
    let top = if is_root { "user = 'nobody'" } else { "" };
    let folder = Folder::without_origin(Setup::top(top).with_pool("servers = 'unix:app.sock'"));
    let _socket = UnixListener::bind(folder.path("app.sock")).unwrap();
    let set_mode =
        |name, mode| std::fs::set_permissions(folder.path(name), PermissionsExt::from_mode(mode)).unwrap();
    set_mode("", 0o755);
    set_mode("app.sock", 0);
    let _server = folder.serve("run");
    doctor(&folder, "servers")
        .assert_finds(if is_root { "server-unreachable" } else { "" })
        .assert_says("may not connect");
    set_mode("app.sock", 0o666);
    doctor(&folder, "servers").assert_finds("").assert_says("a round trip takes");
}

#[test]
fn a_database_that_forecourt_runs_is_asked_only_while_it_does() {
    let store = "[pool.store]\ncommand = ['sleep', '600']\nprotocol = 'other'\nready = 'unix:store.sock'";
    let folder = Folder::without_origin(Setup::pool(store));
    doctor(&folder, "databases").assert_finds("").assert_says("store: not checked");
    let _server = folder.serve("run");
    doctor(&folder, "databases").assert_finds("database-unreachable");
    let _store = UnixListener::bind(folder.path("store.sock")).unwrap();
    doctor(&folder, "databases").assert_finds("").assert_says("store.sock: a round trip takes");
}

#[test]
fn a_plones_postgres_and_memcached_are_asked() {
    let (origin, sockets) = (Origin::start(), Folder::empty());
    let memcached = TcpListener::bind("127.0.0.1:0").unwrap();
    let plone = format!(
        "[pool.cms.plone]\npostgres = {{ host = '{}', port = 5433 }}\nmemcached = '{}'",
        sockets.path("").display(),
        memcached.local_addr().unwrap()
    );
    let folder = Folder::with(Setup::pool(&plone), &origin);
    let diagnosis = doctor(&folder, "databases");
    diagnosis
        .assert_finds("database-unreachable")
        .assert_says("memcached of cms at")
        .assert_says("cms-zeo: not checked");
    let _postgres = UnixListener::bind(sockets.path(".s.PGSQL.5433")).unwrap();
    doctor(&folder, "databases").assert_finds("").assert_says(".s.PGSQL.5433: a round trip takes");
}

/// The file of a machine that has 192.0.2.1 and 2001:db8::1. It is never run, and nothing is sent to those.
fn public_machine(top: &str, hosts: &str) -> Folder {
    let files = &[("interfaces", "192.0.2.1 2001:db8::1")];
    Folder::without_origin(Setup::top(top).with_site(&format!("hosts = {hosts}")).with_files(files))
}

#[test]
fn a_names_records_must_agree_with_the_listeners() {
    let listen = "listen = '0.0.0.0:80'\nlisten_tls = '192.0.2.1:443'";
    let folder = public_machine(listen, "'shop.planted'");
    doctor(&folder, "names").assert_finds("").assert_says("the resolver did not answer");
    folder.write("dns/another", "");
    doctor(&folder, "names").assert_finds("name-missing");
    folder.write("dns/shop.planted", "192.0.2.1 2001:db8::2");
    doctor(&folder, "names").assert_finds("name-elsewhere").assert_says("Point it to 2001:db8::1");
    folder.write("dns/shop.planted", "192.0.2.1 2001:db8::1");
    doctor(&folder, "names").assert_finds("name-unheard").paste(&folder, listen);
    doctor(&folder, "names").assert_finds("");
    folder.write("dns/shop.planted", "192.0.2.1");
    doctor(&folder, "names").assert_finds("name-missing").assert_says("Add an AAAA record for 2001:db8::1");
}

#[test]
fn behind_a_proxy_a_name_may_lead_elsewhere() {
    let folder = public_machine("listen = '[::]:80'\ntrusted_proxies = '192.0.2.9'", "'shop.planted'");
    folder.write("dns/shop.planted", "192.0.2.9");
    doctor(&folder, "names").assert_finds("").assert_says("shop.planted: 192.0.2.9");
}

#[test]
fn only_the_public_names_of_a_public_server_are_looked_up() {
    let hosts = "['*', '*.a.planted', 'localhost', 'a.localhost', 'a.test', 'www.example.org', 'intranet', \
                 '192.0.2.1', '::1', 'contest.planted']";
    for (listen, asked) in [("listen = '[::]:80'", "contest.planted\n"), ("listen = '127.0.0.1:80'", "")] {
        let folder = public_machine(listen, hosts);
        doctor(&folder, "names").assert_finds("");
        assert_eq!(folder.read("asked"), asked);
    }
}
