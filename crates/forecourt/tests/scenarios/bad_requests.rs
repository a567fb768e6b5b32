//! Requests that are ambiguous, too large or too slow, and more of them than there is memory for.

use std::net::Shutdown;

use forecourt_wire::http1::Framing;

use crate::harness::{Connection, Scenario, Setup, answer, ask, get, ok, wait_until};
use crate::streams::write_until_stuck;

const POST: &str = "POST / HTTP/1.1\r\nHost: a\r\n";

#[track_caller]
fn assert_refused(client: &mut Connection, status: u16) {
    client.reply().assert_status(status).assert_reason("bad-request").assert_header("Connection", "close");
    client.link.assert_closed();
}

/// No other timeout can pass while a test runs.
fn with_only_timeout(short: &str) -> Scenario {
    let line = |name| format!("timeouts.{name} = '{}'\n", if name == short { "5s" } else { "1000h" });
    let top = &["head", "body", "send", "idle"].map(line).concat();
    Scenario::with(Setup::top(top).with_pool("timeout = '1000h'"))
}

#[test]
fn ambiguous_framing_gets_400_and_nothing_after_it_is_read() {
    let site = Scenario::start("");
    for rest in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "Content-Length: +1\r\n\r\na",
        "Content-Length : 1\r\n\r\na",
        "Transfer-Encoding: chunked, identity\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\nzz\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\na\n0\n\n",
        "X: folded\r\n line\r\n\r\n",
        "X: bare\rContent-Length: 1\r\n\r\n",
        "Host: b\r\n\r\n",
    ] {
        let mut client = site.send_raw(format!("{POST}{rest}GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n"));
        assert_refused(&mut client, 400);
    }
    assert_eq!(site.origin.requests_seen(), 0);
}

#[test]
fn a_head_that_cannot_be_served_gets_the_status_that_says_why() {
    let site = Scenario::start("");
    for (request, status) in [
        (format!("GET /{} HTTP/1.1\r\nHost: a\r\n\r\n", "a".repeat(33 << 10)), 414),
        (format!("GET /{}", "a".repeat(200 << 10)), 414),
        (format!("{POST}Cookie: {}\r\n\r\n", "a".repeat(64 << 10)), 431),
        (format!("{POST}{}\r\n", "X: 1\r\n".repeat(256)), 431),
        (format!("{POST}Transfer-Encoding: gzip, chunked\r\n\r\n"), 501),
        ("GET / HTTP/3.0\r\n\r\n".into(), 505),
        ("GET / HTTP/1.1\r\n\r\n".into(), 400),
        ("CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n".into(), 400),
        ("\x16\x03\x01\x02\x00".into(), 400),
    ] {
        let mut client = site.send_raw(request);
        assert_refused(&mut client, status);
    }
}

#[test]
fn long_urls_and_large_cookies_of_real_sites_pass() {
    let site = Scenario::start("");
    let request = get(&format!("/?{}", "q".repeat(16 << 10))).cookie(&"c".repeat(32 << 10));
    let request = (0..150).fold(request, |request, number| request.header(&format!("X-{number}"), "1"));
    site.fetch(request, ok("page")).assert_body("page");
}

#[test]
fn a_body_over_the_limit_of_its_route_gets_413() {
    let site = Scenario::start("max_body = 10\n[[site.route]]\npath = '/upload/'\nmax_body = '1kB'");
    site.fetch(ask("POST", "/").body([0; 10]), answer(201, "")).assert_status(201);
    site.fetch(ask("POST", "/upload/a").body([0; 11]), answer(201, "")).assert_status(201);
    site.get(ask("POST", "/").body([0; 11])).assert_status(413);
    assert_eq!(site.origin.requests_seen(), 2);
}

#[test]
fn an_upload_that_goes_wrong_midway_never_looks_whole_to_the_origin() {
    let site = Scenario::start("max_body = 10");
    for (rest, status) in [("6\r\n123456\r\n0\r\n\r\n", 413), ("zz\r\n", 400), ("", 400)] {
        let mut client = site.send_raw(format!("{POST}Transfer-Encoding: chunked\r\n\r\n5\r\n12345\r\n"));
        let mut exchange = site.origin.next();
        client.write(rest);
        client.link.stream.shutdown(Shutdown::Write).unwrap();
        assert_refused(&mut client, status);
        assert!(exchange.read_body(usize::MAX).is_err());
    }
}

#[test]
fn a_head_that_trickles_in_gets_408_however_steadily_it_comes() {
    let site = with_only_timeout("head");
    let pending = site.connect().send("/");
    site.origin.next().reply(ok("page"));
    pending.reply();
    let mut client = site.send_raw("GET / HTTP/1.1\r\nHost: example.test\r\n\r\nGET / HTTP/1.1\r\nX: ");
    client.reply().assert_hit();
    wait_until("the request is refused", || {
        client.write("x");
        site.advance(1);
        site.report().requests.local == 1
    });
    assert_refused(&mut client, 408);
}

#[test]
fn a_connection_that_never_speaks_is_closed_without_a_word() {
    let site = with_only_timeout("head");
    let mut client = site.connect();
    site.while_time_passes(|| client.link.assert_closed());
}

#[test]
fn an_idle_connection_is_closed_without_a_word() {
    let site = with_only_timeout("idle");
    let mut client = site.send_raw(format!("{POST}\r\n"));
    site.origin.next().reply(answer(204, ""));
    client.reply().assert_status(204);
    site.while_time_passes(|| client.link.assert_closed());
}

#[test]
fn a_stalled_upload_gets_408_and_frees_the_origin() {
    let site = with_only_timeout("body");
    let mut client = site.send_raw(format!("{POST}Content-Length: 10\r\n\r\n12345"));
    let mut exchange = site.origin.next();
    site.while_time_passes(|| assert_refused(&mut client, 408));
    assert!(exchange.read_body(usize::MAX).is_err());
}

#[test]
fn a_client_that_stops_reading_is_dropped_and_can_tell() {
    let site = with_only_timeout("send");
    let mut client = site.send_raw("GET / HTTP/1.0\r\nHost: a\r\n\r\n");
    let mut exchange = site.origin.next();
    exchange.begin(answer(200, ""), Framing::UntilClose);
    wait_until("the client is dropped", || {
        write_until_stuck(&exchange.link.stream);
        site.advance(5);
        site.report().connections == 0
    });
    assert_eq!(site.report().pools[0].servers[0].active, 0);
    assert!(std::io::copy(&mut client.link.stream, &mut std::io::sink()).is_err());
}

#[test]
fn when_memory_is_spent_new_work_gets_503_and_hits_go_on() {
    let site = Scenario::start("");
    let mut client = site.connect();
    let request = |path| format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n");
    client.write(request("/stored"));
    site.origin.next().reply(ok("page"));
    client.reply();

    let budget = &site.server().shared().budget;
    let spent = budget.charge(budget.limit());
    site.connect().reply().assert_status(503).assert_reason("overloaded");
    client.write(request("/stored") + &request("/other"));
    client.reply().assert_hit();
    client.reply().assert_status(503).assert_reason("overloaded").assert_header("Retry-After", "1");
    site.wait_for_log("overloaded: a client was refused");

    drop((spent, client));
    site.fetch("/other", ok("other")).assert_body("other");
    wait_until("all memory is given back", || budget.used() == 0);
}

#[test]
fn unfinished_heads_cannot_take_more_than_their_share_of_memory() {
    let site = Scenario::with(Setup::top("memory = '16MB'"));
    let head = format!("{POST}Cookie: {}", "c".repeat(60 << 10));
    let mut clients: Vec<_> = (0..100).map(|_| site.connect()).collect();
    clients.iter_mut().for_each(|client| client.write(&head));
    site.wait_for_log("overloaded");
    let memory = site.report().memory;
    assert!(memory.work < memory.max_work * 5 / 4, "{memory:?}");
}
