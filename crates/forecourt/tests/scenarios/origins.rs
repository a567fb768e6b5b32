//! Connections to origins, and origins that are dead, slow or garbled.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixListener;

use forecourt_wire::http1::Framing;
use tokio::net::TcpSocket;

use crate::harness::{Origin, PATIENCE, Scenario, Setup, answer, ask, get, ok, wait_until};

/// Each loop has its own connections, so there is only one.
fn with_pool(pool: &str) -> Scenario {
    Scenario::with(Setup::top("threads = 1").with_pool(pool))
}

/// An address that refuses connections for as long as the socket is kept.
fn dead_server() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

#[test]
fn one_connection_to_the_origin_serves_many_visitors() {
    let site = with_pool("");
    site.fetch("/a", ok("a"));
    site.fetch(ask("POST", "/b").body("b"), answer(204, ""));
    site.fetch(ask("HEAD", "/c").header("If-Match", "*"), answer(200, "c"));
    site.fetch("/d", answer(404, "x".repeat(200_000)));
    let _pending = site.send("/e");
    assert_eq!(site.origin.next().connection, 0);
}

#[test]
fn a_connection_is_not_used_again_after_a_close_or_stray_bytes() {
    let site = with_pool("");
    let endings = ["Connection: close\r\n\r\n", "\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", "\r\n"];
    for (number, ending) in endings.into_iter().enumerate() {
        let pending = site.send("/");
        let mut exchange = site.origin.next();
        assert_eq!(exchange.connection, number);
        exchange.write(format!("HTTP/1.1 204 No Content\r\n{ending}"));
        exchange.finish();
        pending.reply().assert_status(204);
    }
}

#[test]
fn a_connection_that_a_visitor_has_signed_in_serves_nobody_else() {
    let site = with_pool("");
    site.fetch(get("/me").header("Authorization", "Negotiate YII="), answer(200, "Ada"));
    let _pending = site.send("/me");
    assert_eq!(site.origin.next().connection, 1);
}

#[test]
fn a_get_that_meets_a_closing_connection_is_sent_again_once() {
    let site = with_pool("");
    site.fetch("/first", ok(""));
    let pending = site.send("/second");
    assert_eq!(site.origin.expect("GET /second").connection, 0);
    site.origin.expect("GET /second").reply(ok("second"));
    pending.reply().assert_body("second");

    let pending = site.send("/third");
    (0..2).for_each(|_| drop(site.origin.expect("GET /third")));
    pending.reply().assert_status(502).assert_reason("origin-hung-up");
}

#[test]
fn a_post_that_may_have_arrived_is_never_sent_again() {
    let site = with_pool("");
    site.fetch("/first", ok(""));
    let pending = site.send(ask("POST", "/pay").body("10"));
    assert_eq!(site.origin.expect("POST /pay").connection, 0);
    pending.reply().assert_status(502).assert_reason("origin-hung-up");
    assert_eq!(site.origin.requests_seen(), 2);
    site.wait_for_log("origin-hung-up: POST example.test/pay: pool app:");
}

#[test]
fn a_post_avoids_a_connection_that_the_origin_may_be_about_to_close() {
    let site = with_pool("");
    site.fetch("/first", ok(""));
    site.advance(2);
    let _pending = site.send(ask("POST", "/pay").body("10"));
    assert_eq!(site.origin.next().connection, 1);
}

#[test]
fn a_dead_server_is_passed_over_even_for_uploads() {
    let (_socket, dead) = dead_server();
    let site = with_pool(&format!("servers = ['{dead}', '{{origin}}']"));
    for _ in 0..4 {
        site.fetch(ask("POST", "/").body("form"), answer(201, "")).assert_status(201);
    }
    let dead = &site.report().pools[0].servers[0];
    assert_eq!((dead.reachable, dead.failures), (false, 1));
}

#[test]
fn requests_go_to_the_server_that_is_not_busy() {
    let second = Origin::start();
    let site = with_pool(&format!("servers = ['{{origin}}', '{}']", second.url()));
    let (_slow, _held) = (site.send("/slow"), site.origin.next());
    for path in ["/a", "/b", "/c"] {
        let pending = site.send(path);
        second.next().reply(ok(path));
        pending.reply().assert_body(path);
    }
}

#[test]
fn an_origin_on_a_unix_socket_is_reached_and_its_connection_kept() {
    let site = with_pool("servers = ['unix:app.sock']");
    site.get("/").assert_status(502).assert_reason("origin-unreachable");
    let listener = UnixListener::bind(site.folder().join("app.sock")).unwrap();
    let mut stream = None;
    for path in ["/a", "/b"] {
        let pending = site.send(path);
        let mut stream = &*stream.get_or_insert_with(|| listener.accept().unwrap().0);
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let lines = BufReader::new(stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], format!("GET {path} HTTP/1.1"));
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{path}").unwrap();
        pending.reply().assert_body(path);
    }
}

#[test]
fn a_dead_origin_gives_502_and_the_log_names_it_without_the_query() {
    let (_socket, dead) = dead_server();
    let site = with_pool(&format!("servers = ['{dead}']"));
    site.get("/a?password=1").assert_status(502).assert_reason("origin-unreachable");
    site.wait_for_log(&format!("origin-unreachable: GET example.test/a: pool app: cannot connect to {dead}"));
}

#[test]
fn an_origin_that_takes_no_connection_gives_504() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let _fills_the_backlog = TcpStream::connect(address).unwrap();
    let site = with_pool(&format!("servers = ['http://{address}']\ntimeout = '1000h'"));
    let pending = site.send("/");
    wait_until("the request is under way", || site.report().pools[0].servers[0].active == 1);
    site.while_time_passes(|| pending.reply()).assert_status(504).assert_reason("origin-timeout");
    site.wait_for_log("cannot connect to");
}

#[test]
fn a_slow_origin_gives_504_and_loses_its_connection() {
    let site = with_pool("timeout = '5s'");
    let pending = site.send("/");
    let mut exchange = site.origin.next();
    exchange.write("HTTP/1.1 200 OK\r\n");
    site.while_time_passes(|| pending.reply()).assert_status(504).assert_reason("origin-timeout");
    exchange.link.assert_closed();
    site.wait_for_log("did not answer in time");
}

#[test]
fn an_origin_that_stalls_in_a_body_is_logged_as_slow() {
    let site = with_pool("timeout = '5s'");
    let mut pending = site.send("/");
    let mut exchange = site.origin.next();
    exchange.begin(answer(200, ""), Framing::Length(10));
    pending.read(0);
    site.while_time_passes(|| pending.assert_broken());
    site.wait_for_log("origin-timeout: GET example.test/: the response broke off");
}

#[test]
fn a_garbled_answer_gives_502_with_the_cause_in_the_log() {
    let site = with_pool("");
    for (bytes, cause) in [
        ("SSH-2.0-OpenSSH\r\n", "the first line is not HTTP/1"),
        ("HTTP/1.1 200 OK\r\nno colon\r\n\r\n", "a header line is malformed"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", "not one plain number"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "length in doubt"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", "a chunk is malformed"),
        ("HTTP/1.1 200 OK\r\nContent-", "closed in the middle"),
    ] {
        let pending = site.send("/");
        site.origin.next().write(bytes);
        pending.reply().assert_status(502).assert_reason("origin-garbled");
        site.wait_for_log(cause);
    }
}

#[test]
fn a_garbled_answer_gives_the_stale_page_if_there_is_one() {
    let site = with_pool("");
    site.fetch("/", ok("good"));
    site.advance(61);
    let pending = site.send("/");
    site.origin.next().write("nonsense\r\n");
    pending.reply().assert_status(200).assert_body("good").assert_reason("origin-garbled");
}
