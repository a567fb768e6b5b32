//! A changed file, applied to the running server.

use rustix::process::Signal;

use super::{edit, kill, server_of, wait_for_end};
use crate::harness::{Connection, Folder, Origin, Session, Setup, answer, get, ok, serve_site, wait_until};

#[test]
fn a_reload_keeps_the_cache_the_pools_and_what_is_open() {
    let (origin, folder, keeper) = serve_site(Setup::top("disk = 0").with_pool("max_active = 1"));
    let server = server_of(&folder);
    keeper.fetch("/cached", &origin, ok("kept"));
    let mut socket = Connection::open(keeper.address());
    socket
        .write("GET /ws HTTP/1.1\r\nHost: example.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
    let mut tunnel = origin.next();
    tunnel.write("HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
    socket.reply().assert_status(101);
    let mut idle = Connection::open(keeper.address());
    idle.write("GET /cached HTTP/1.1\r\nHost: example.test\r\n\r\n");
    idle.reply().assert_hit();
    let (slow, held) = (keeper.send("/slow"), origin.next());

    edit(&folder, "pool = 'app'", "pool = 'app'\n[[site.route]]\npath = '/new'\nrespond = 'here'");
    folder.run("reload").assert_exit(0).assert_prints("Reloaded.");

    idle.send("/new").reply().assert_body("here");
    keeper.get("/cached").assert_hit().assert_body("kept");
    socket.write("ping");
    assert_eq!(tunnel.link.read_raw(4), b"ping");
    let queued = keeper.send("/queued");
    wait_until("the slot is still taken", || folder.status()["pools"][0]["queued"] == 1);
    held.reply(ok("late"));
    slow.reply().assert_body("late");
    origin.expect("GET /queued").reply(ok("next"));
    queued.reply().assert_body("next");
    assert_eq!(server_of(&folder), server);
}

#[test]
fn a_new_guard_applies_on_connections_that_were_open_and_a_new_host_gets_its_certificate() {
    let origin = Origin::start();
    let setup = Setup::top("listen_tls = '127.0.0.1:0'").with_site("hosts = 'example.test'\ntls = 'local'");
    let folder = Folder::with(setup, &origin);
    let keeper = folder.serve("run");
    let (address, client) = (keeper.address_for("https"), |alpn| folder.tls_client(alpn));
    let sessions =
        |name| [Session::http2(&client("h2"), address, name), Session::http3(&client("h3"), address, name)];
    let open = sessions("example.test");
    let first = open[0].send("/");
    origin.next().reply(ok("public"));
    first.reply();
    open.iter().for_each(|session| _ = session.send("/").reply().assert_hit());

    edit(&folder, "hosts = 'example.test'", "hosts = ['example.test', 'other.test']\nallow = '192.0.2.1'");
    folder.run("reload").assert_exit(0);
    open.iter().for_each(|session| _ = session.send("/").reply().assert_status(403));
    sessions("other.test")
        .iter()
        .for_each(|session| _ = session.send(get("/").host("other.test")).reply().assert_status(403));
}

#[test]
fn a_bad_file_changes_nothing_not_even_after_a_crash() {
    let (origin, taken) = (Origin::start(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let folder = Folder::with(Setup::default(), &origin);
    let (keeper, good) = (folder.serve("run"), folder.read("forecourt.toml"));
    let server = server_of(&folder);
    let with =
        |top: &str| folder.configure(format!("{top}\n{}\nrespond = 'new'", good.replace("pool = 'app'", "")));

    with("access_log = '/proc/none/log'");
    folder.run("reload").assert_exit(1).assert_complains("cannot write the access log");
    with("user = 'nobody-at-all'");
    folder.run("reload").assert_exit(2).assert_complains("no user `nobody-at-all`");
    with("user = 'nobody'");
    let is_root = rustix::process::geteuid().is_root();
    folder.run("reload").assert_complains(if is_root { "`user` cannot change" } else { "only root can" });
    with(&format!("listen_tls = '{}'", taken.local_addr().unwrap()));
    folder.run("reload").assert_exit(1).assert_complains("already in use");
    with("state_dir = 'elsewhere'");
    keeper.signal(Signal::HUP);
    keeper.wait_for_log("`state_dir` cannot change");
    with("memroy = '1GB'");
    folder.run("reload").assert_exit(2).assert_complains("did you mean `memory`");
    keeper.signal(Signal::HUP);
    keeper.wait_for_log("the reload failed: unknown key `memroy`");
    assert_eq!(server_of(&folder), server);
    keeper.fetch("/a", &origin, answer(200, "old")).assert_body("old");

    kill(server);
    wait_for_end(server);
    keeper.fetch("/b", &origin, answer(200, "old")).assert_body("old");
}

#[test]
fn what_a_server_cannot_change_is_done_by_a_new_one() {
    let (origin, folder, keeper) = serve_site(Setup::default());
    keeper.fetch("/", &origin, ok("kept"));
    let old = server_of(&folder);

    edit(&folder, "listen = '127.0.0.1:0'", "listen = ['127.0.0.1:0', '127.0.0.2:0']\nmemory = '64MB'");
    folder.run("reload").assert_exit(0).assert_prints("The server is now process");
    let status = folder.status();
    assert_eq!(status["memory"]["limit"], 64 << 20);
    keeper.get("/").assert_hit();
    let added = status["listen"][1].as_str().unwrap().parse().unwrap();
    Connection::open(added).send("/").reply().assert_hit();
    wait_for_end(old);

    edit(&folder, ", '127.0.0.2:0'", "");
    folder.run("reload").assert_exit(0);
    wait_until("the port is closed", || std::net::TcpStream::connect(added).is_err());
    keeper.get("/").assert_hit();
}

#[test]
fn a_drained_server_stays_out_until_it_is_enabled() {
    let (origin, other) = (Origin::start(), Origin::start());
    let pool = format!("servers = '{{origin}}'\nbackups = '{}'", other.url());
    let folder = Folder::with(Setup::pool(&pool), &origin);
    let keeper = folder.serve("run");
    let (slow, held) = (keeper.send("/slow"), origin.next());
    folder.run("drain 127.0.0.1:1").assert_exit(2).assert_complains(&origin.url());
    folder
        .run(&format!("drain {} --wait 100ms", origin.url()))
        .assert_exit(1)
        .assert_complains("still has 1 open request");

    let drain = folder.spawn(&format!("drain {}", origin.url().trim_start_matches("http://")));
    held.reply(ok("late"));
    slow.reply().assert_body("late");
    drain.wait().assert_exit(0);
    for (command, page) in [("status", "/a"), ("reload", "/b"), ("upgrade", "/c")] {
        folder.run(command).assert_exit(0);
        keeper.fetch(page, &other, ok("backup")).assert_body("backup");
    }
    folder.run(&format!("enable {}", origin.url())).assert_exit(0);
    keeper.fetch("/d", &origin, ok("back")).assert_body("back");
}

#[test]
fn a_drain_waits_for_the_requests_of_an_earlier_server_too() {
    let (origin, folder, keeper) = serve_site(Setup::default());
    let (slow, held) = (keeper.send("/slow"), origin.next());
    folder.run("upgrade").assert_exit(0);
    folder
        .run(&format!("drain {} --wait 100ms", origin.url()))
        .assert_exit(1)
        .assert_complains("still has 1 open request");
    held.reply(ok("late"));
    slow.reply().assert_body("late");
    folder.run(&format!("drain {}", origin.url())).assert_exit(0);
}

#[test]
fn one_address_of_a_host_name_is_drained_by_itself() {
    let origin = Origin::start();
    let (address, name) = (origin.url(), origin.url().replace("127.0.0.1", "localhost"));
    let folder = Folder::with(Setup::pool(&format!("servers = '{name}'")), &origin);
    let keeper = folder.serve("run");
    let server = || folder.status()["pools"][0]["servers"][0].clone();
    wait_until("the name is looked up", || server()["address"] == *address);
    folder.run(&format!("drain {address}")).assert_exit(0).assert_prints(&format!("Drained {address}."));
    keeper.wait_for_log(&format!("{address} of the pool app is drained"));
    assert_eq!(server()["state"], "drained");
    folder.run(&format!("enable {name}")).assert_exit(0);
    assert_eq!(server()["state"], "up");
}
