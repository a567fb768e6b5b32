//! One server handing over to the next.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use super::{is_running, kill, server_of, wait_for_end};
use crate::harness::{
    Connection, Folder, PROGRAM, Process, Session, Setup, answer, ask, noise, ok, serve_site, wait_until,
};

/// It has had an answer, so it belongs to the present server.
fn kept_alive(keeper: &Process) -> Connection {
    let mut connection = Connection::open(keeper.address());
    connection.write("PURGE /nothing HTTP/1.1\r\nHost: example.test\r\n\r\n");
    connection.reply().assert_status(200);
    connection
}

#[test]
fn the_cache_passes_to_the_new_server_and_the_old_one_ends_with_its_last_request() {
    let (origin, folder, keeper) = serve_site(Setup::default());
    let (old, large) = (server_of(&folder), noise(1, 100_000));
    keeper.fetch("/small", &origin, ok("kept"));
    keeper.fetch("/large", &origin, ok(&large));
    let (slow, held) = (keeper.send("/slow"), origin.next());

    folder.run("upgrade").assert_exit(0);
    keeper.get("/small").assert_hit().assert_body("kept");
    keeper.get("/large").assert_hit().assert_body(&large);
    assert_eq!(folder.status()["retiring_pids"][0], old);
    held.reply(ok(&large));
    slow.reply().assert_body(&large).assert_header("Connection", "close");
    wait_for_end(old);
    assert!(!keeper.log().contains("warning"), "{}", keeper.log());
}

#[test]
fn an_idle_connection_gets_its_next_answer_from_the_new_server() {
    let (origin, folder, keeper) = serve_site(Setup::top("access_log = 'access.log'"));
    keeper.fetch("/page", &origin, ok("old"));
    let [reader, purger, stranger, writer] = [(); 4].map(|()| kept_alive(&keeper));
    folder.run("upgrade").assert_exit(0);
    folder.run("upgrade").assert_exit(0);

    folder.run("purge /page").assert_exit(0);
    keeper.fetch("/page", &origin, ok("new"));
    reader
        .send("/page")
        .reply()
        .assert_body("new")
        .assert_reason("relayed")
        .assert_header("Connection", "close");

    // It is still the same visitor, with no more rights than before.
    let disguised = ask("PURGE", "/page").header("X-Forwarded-For", "192.0.2.1");
    stranger
        .send(disguised.header("Forecourt-Relayed-For", "127.0.0.1 127.0.0.1 http 0 yynn"))
        .reply()
        .assert_status(403);
    keeper.get("/page").assert_hit();
    purger.send(ask("PURGE", "/page")).reply().assert_status(200);
    keeper.fetch("/page", &origin, ok("newer")).assert_body("newer");

    let post = writer.send(ask("POST", "/form").body("order"));
    let mut exchange = origin.expect("POST /form");
    assert_eq!(exchange.read_body(5).unwrap(), b"order");
    assert_eq!(
        [exchange.header("X-Forwarded-For"), exchange.header("Forecourt-Relayed-For")],
        [Some("127.0.0.1"), None]
    );
    exchange.reply(answer(200, "thanks"));
    post.reply().assert_body("thanks");
    folder.run("stop").assert_exit(0);
    assert_eq!(folder.read("access.log").matches("POST /form").count(), 1);
}

#[test]
fn a_write_that_ends_in_the_old_server_purges_in_the_new_one() {
    let (origin, folder, keeper) = serve_site(Setup::default());
    keeper.fetch("/doc", &origin, ok("old"));
    keeper.fetch("/list", &origin, ok("old").header("Cache-Groups", "\"news\""));
    let (post, held) = (keeper.send(ask("POST", "/doc").body("edit")), origin.next());
    folder.run("upgrade").assert_exit(0);
    ["/doc", "/list"].into_iter().for_each(|page| _ = keeper.get(page).assert_hit());

    held.reply(answer(200, "saved").header("Cache-Group-Invalidation", "\"news\""));
    post.reply().assert_body("saved");
    ["/doc", "/list"]
        .into_iter()
        .for_each(|page| _ = keeper.fetch(page, &origin, ok("new")).assert_body("new"));
}

#[test]
fn the_old_servers_busy_slots_stay_counted() {
    let (origin, folder, keeper) = serve_site(Setup::pool("max_active = 1"));
    let (first, held) = (keeper.send("/first"), origin.next());
    folder.run("upgrade").assert_exit(0);
    let second = keeper.send("/second");
    wait_until("the second request waits", || folder.status()["pools"][0]["queued"] == 1);
    assert_eq!(origin.requests_seen(), 1);
    held.reply(ok("one"));
    origin.expect("GET /second").reply(ok("two"));
    first.reply().assert_body("one");
    second.reply().assert_body("two");
}

#[test]
fn a_server_that_was_down_gets_no_request_until_it_passes_a_probe() {
    let pool = "health = { path = '/ok', every = '1h', timeout = '1m', rise = 1 }";
    let (origin, folder, keeper) = serve_site(Setup::pool(pool));
    let state = || folder.status()["pools"][0]["servers"][0]["state"].clone();
    origin.expect("GET /ok").reply(answer(500, "ill"));
    wait_until("it is down", || state() == "down");

    folder.run("upgrade").assert_exit(0);
    let probe = origin.expect("GET /ok");
    assert_eq!(state(), "down");
    keeper.get("/").assert_status(503);
    probe.reply(answer(200, "well"));
    wait_until("it is up", || state() == "up");
    keeper.fetch("/", &origin, ok("back")).assert_body("back");
}

#[test]
fn a_websocket_stays_with_the_old_server_until_its_time_is_up() {
    for (limit, is_cut) in [("1h", false), ("100ms", true)] {
        let (origin, folder, keeper) = serve_site(Setup::top(&format!("timeouts.retire = '{limit}'")));
        let (old, mut socket) = (server_of(&folder), Connection::open(keeper.address()));
        socket.write(
            "GET /ws HTTP/1.1\r\nHost: example.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        );
        let mut tunnel = origin.next();
        tunnel.write("HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
        socket.reply().assert_status(101);
        folder.run("upgrade").assert_exit(0);
        if !is_cut {
            tunnel.write("pong");
            assert_eq!(socket.link.read_raw(4), b"pong");
            folder.run("stop").assert_exit(0);
        }
        socket.link.assert_closed();
        wait_for_end(old);
    }
}

#[test]
fn requests_over_http2_and_http3_finish_and_their_clients_are_told_to_reconnect() {
    let (origin, folder, keeper) =
        serve_site(Setup::top("listen_tls = '127.0.0.1:0'").with_site("tls = 'local'"));
    let (address, client) = (keeper.address_for("https"), |alpn| folder.tls_client(alpn));
    let (upload, download) = (noise(1, 200_000), noise(1, 2_000_000));
    for (connect, alpn) in [(Session::http2 as fn(&_, _, &str) -> _, "h2"), (Session::http3, "h3")] {
        let (old, session) = (server_of(&folder), connect(&client(alpn), address, "localhost"));
        let mut open = session.begin(ask("POST", "/upload"));
        open.write("start");
        let mut exchange = origin.next();
        folder.run("upgrade").assert_exit(0);

        let fresh = connect(&client(alpn), address, "localhost");
        fresh.send(ask("PURGE", "/")).reply().assert_status(200).assert_reason("purge");
        open.write(upload.clone());
        open.end();
        assert_eq!(exchange.read_body(usize::MAX).unwrap(), [b"start", &upload[..]].concat());
        std::thread::scope(|scope| {
            scope.spawn(|| exchange.reply(answer(200, &download)));
            open.reply().assert_body(&download);
        });
        session.wait_until_closed();
        wait_for_end(old);
    }
}

#[test]
fn after_a_crash_an_http3_client_learns_at_once_that_its_connection_is_gone() {
    let (_origin, folder, keeper) =
        serve_site(Setup::top("listen_tls = '127.0.0.1:0'").with_site("tls = 'local'"));
    let client = folder.tls_client("h3");
    let session = Session::http3(&client, keeper.address_for("https"), "localhost");
    session.send(ask("PURGE", "/")).reply().assert_status(200);
    kill(server_of(&folder));
    let _unanswered = session.try_send(ask("PURGE", "/"));
    let cause = session.wait_until_closed();
    assert!(cause.contains("reset by peer"), "{cause}");
}

#[test]
fn a_program_that_does_not_start_changes_nothing_not_even_after_a_crash() {
    let (origin, folder) = Folder::with_origin(Setup::default());
    let installed = folder.path("forecourt");
    let install = |script: &str| {
        folder.write("next", format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(folder.path("next"), Permissions::from_mode(0o755)).unwrap();
        fs::rename(folder.path("next"), &installed).unwrap();
    };
    symlink(PROGRAM, &installed).unwrap();
    let keeper = folder.spawn_command(Command::new(&installed).arg("run"));
    keeper.fetch("/", &origin, ok("kept"));
    let server = server_of(&folder);

    install("echo 'libfuture.so is missing' >&2; exit 127");
    folder
        .run("upgrade")
        .assert_exit(1)
        .assert_complains("status 127")
        .assert_complains("libfuture.so is missing");
    folder.run("upgrade --binary nothing").assert_exit(1).assert_complains("No such file");
    assert!(is_running(server));
    keeper.get("/").assert_hit();
    kill(server);
    wait_for_end(server);
    keeper.get(ask("PURGE", "/")).assert_status(200);

    install(&format!("touch was-run; exec '{PROGRAM}' \"$@\""));
    folder.run("upgrade").assert_exit(0);
    assert!(folder.path("was-run").exists());
}
