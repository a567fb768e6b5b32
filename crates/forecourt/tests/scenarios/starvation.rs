//! One kind of load must not take what the others need: memory, descriptors, a pool's slots, or room in the log.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use forecourt_wire::http1::Framing;

use crate::harness::{Ask, Folder, Origin, PROGRAM, Pending, Protocol, Scenario, Setup, get, ok, wait_until};

/// Starts an origin that keeps `/ws` and `/events` open in silence, and gives a page for any other path. Returns the
/// line that names it in a pool.
fn start_quiet_origin() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let servers = format!("servers = 'http://{}'", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head.first().and_then(|line| line.split(' ').nth(1));
            let answer = match path {
                Some("/ws") => "101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
                Some("/events") => "200 OK\r\nContent-Type: text/event-stream\r\n\r\n",
                _ => "200 OK\r\nConnection: close\r\nContent-Length: 4\r\n\r\npage",
            };
            let _ = write!(stream, "HTTP/1.1 {answer}");
            open.push(stream);
            if path == Some("/last") {
                return;
            }
        }
    });
    servers
}

fn websocket() -> Ask {
    get("/ws").header("Connection", "upgrade").header("Upgrade", "websocket")
}

/// Opens streams until one is refused, and returns those that are open.
#[track_caller]
fn open_until_refused(send: impl Fn() -> Pending) -> Vec<Pending> {
    let mut open = Vec::new();
    loop {
        let mut stream = send();
        let reply = stream.next_head().unwrap();
        if ![101, 200].contains(&reply.head.status.0) {
            reply.assert_status(503).assert_reason("overloaded");
            return open;
        }
        open.push(stream);
        assert!(open.len() < 200, "no stream is ever refused");
    }
}

#[test]
fn quiet_streams_leave_the_memory_for_requests_alone() {
    for (protocol, stream) in [
        (Protocol::Http1, websocket()),
        (Protocol::Http1, get("/events")),
        (Protocol::Http1OverTls, websocket()),
        (Protocol::Http2, get("/events")),
        (Protocol::Http3, get("/events")),
    ] {
        let setup = Setup { top: "memory = '16MB'", pool: &start_quiet_origin(), ..Setup::default() };
        let site = Scenario::over(protocol, setup);
        let open = open_until_refused(|| site.send(stream.clone()));
        assert!(open.len() > 10, "only {} streams over {protocol:?}", open.len());
        let memory = site.report().memory;
        assert!(memory.work < memory.max_work / 4, "{memory:?} over {protocol:?}");
        site.get("/last").assert_body("page");
        site.wait_for_log("a WebSocket or event stream was refused");
    }
}

#[test]
fn quiet_streams_borrow_their_memory_from_the_cache_and_give_it_back() {
    let setup = Setup { top: "memory = '16MB'", pool: &start_quiet_origin(), ..Setup::default() };
    let site = Scenario::over(Protocol::Http1, setup);
    let whole = site.report().cache.max_bytes;
    let open = open_until_refused(|| site.send("/events"));
    wait_until("the cache has shrunk", || site.report().cache.max_bytes < whole / 4 * 3);
    drop(open);
    wait_until("the cache has grown again", || site.report().cache.max_bytes == whole);
    site.send("/events").next_head().unwrap().assert_status(200);
    site.get("/last");
}

#[test]
fn quiet_streams_leave_descriptors_for_requests() {
    let setup = Setup { top: "threads = 1", pool: &start_quiet_origin(), ..Setup::default() };
    let folder = Folder::without_origin(setup);
    let server =
        folder.spawn_command(Command::new("sh").args(["-c", "ulimit -n 256; exec \"$0\" run", PROGRAM]));
    let _open = open_until_refused(|| server.send(websocket()));
    server.get("/last").assert_body("page");
}

#[test]
fn event_streams_leave_a_pool_its_last_slot() {
    let site = Scenario::with(Setup::pool("max_active = 3"));
    let _open = [200, 200, 503].map(|status| {
        let (mut stream, mut exchange) = (site.send("/events"), site.origin.next());
        exchange.begin(ok("").header("Content-Type", "text/event-stream"), Framing::UntilClose);
        stream.read(0).assert_status(status);
        (stream, exchange)
    });
    site.fetch("/page", ok("page")).assert_status(200);
}

#[test]
fn a_memory_setting_below_what_the_program_needs_is_named_with_the_true_floor() {
    let origin = Origin::start();
    for (memory, is_too_small) in [("16MB", true), ("256MB", false)] {
        let top = &format!("memory = '{memory}'");
        let folder = Folder::with(Setup::top(top), &origin);
        assert_eq!(folder.run("check").assert_exit(0).stderr.contains("may use up to"), is_too_small);
        let _server = folder.serve("run");
        let report = &folder.status()["memory"];
        assert_eq!(report["floor"].as_u64().unwrap() > report["limit"].as_u64().unwrap(), is_too_small);
        assert_eq!(folder.run("status").stdout.contains("may use up to"), is_too_small);
    }
}

#[test]
fn a_flood_of_one_kind_of_line_does_not_keep_another_out_of_the_log() {
    let site = Scenario::start("");
    let log = &site.server().shared().log;
    for number in 0..5 {
        (0..1000).for_each(|_| log.warn("the origin is down"));
        log.warn(format_args!("the disk is full ({number})"));
    }
    log.flush();
    site.wait_for_log("the origin is down");
    (0..5).for_each(|number| site.wait_for_log(&format!("the disk is full ({number})")));
    assert!(site.log().lines().count() < 2500);
}
