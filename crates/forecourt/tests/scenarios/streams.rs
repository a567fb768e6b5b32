//! Bodies that are passed on as they come: events, WebSockets, and transfers that fit no buffer.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use forecourt_wire::http1::Framing;

use crate::harness::{Answer, Connection, Exchange, Scenario, Setup, answer, ask, get, ok, wait_until};

const HUGE: usize = 1 << 30;

fn events() -> Answer {
    ok("").header("Content-Type", "text/event-stream; charset=utf-8")
}

pub fn open_websocket(site: &Scenario) -> (Connection, Exchange) {
    let mut client = site.send_raw(
        "GET /ws HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n",
    );
    let mut exchange = site.origin.expect("GET /ws");
    assert_eq!(
        [exchange.header("Connection"), exchange.header("Upgrade")],
        [Some("upgrade"), Some("websocket")]
    );
    exchange
        .write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello");
    client
        .reply()
        .assert_status(101)
        .assert_header("Upgrade", "websocket")
        .assert_header("Connection", "upgrade");
    assert_eq!(client.link.read_raw(5), b"hello");
    (client, exchange)
}

/// How much can be written before the other end stops taking it. A slow machine only makes it less.
pub fn write_until_stuck(mut stream: &TcpStream) -> usize {
    stream.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
    let (block, mut total) = (vec![b'x'; 256 << 10], 0);
    while total < HUGE / 4
        && let Ok(count) = stream.write(&block)
    {
        total += count;
    }
    total
}

#[test]
fn events_are_passed_on_at_once_and_never_shared() {
    let site = Scenario::start("");
    let listeners = ["one", "two"].map(|event| {
        let mut pending = site.send(get("/events").header("Accept-Encoding", "gzip"));
        let mut exchange = site.origin.expect("GET /events");
        exchange.begin(events(), Framing::UntilClose);
        pending.read(0).assert_reason("stream").assert_no_header("Content-Encoding");
        (event, pending, exchange)
    });
    for (event, mut pending, mut exchange) in listeners {
        exchange.write(event);
        pending.read(3).assert_body(event);
    }
}

#[test]
fn a_quiet_event_stream_outlasts_the_pools_timeout_and_ends_when_its_client_leaves() {
    let site = Scenario::with(Setup::pool("timeout = '5s'"));
    let mut pending = site.send("/events");
    let mut exchange = site.origin.next();
    exchange.begin(events(), Framing::UntilClose);
    pending.read(0);
    // Timers are looked at on a tick, and this other request's timeout shows that one has passed.
    let (other, _held) = (site.send("/other"), site.origin.next());
    wait_until("the other request times out", || {
        site.clock.advance(Duration::from_millis(100));
        site.log().contains("origin-timeout")
    });
    other.reply().assert_status(504);
    exchange.write("late");
    pending.read(4).assert_body("late");
    drop(pending);
    exchange.link.assert_closed();
}

#[test]
fn a_websocket_carries_bytes_both_ways_and_each_side_closes_for_itself() {
    let site = Scenario::start("");
    let (mut client, mut origin) = open_websocket(&site);
    client.write("GET /not-http");
    assert_eq!(origin.link.read_raw(13), b"GET /not-http");
    client.link.stream.shutdown(Shutdown::Write).unwrap();
    origin.link.assert_closed();
    origin.write("bye");
    drop(origin);
    assert_eq!(client.link.read_raw(3), b"bye");
    client.link.assert_closed();
}

#[test]
fn a_silent_websocket_is_closed_after_the_stream_timeout() {
    let site = Scenario::with(Setup::pool("stream_timeout = '10s'"));
    let (mut client, mut origin) = open_websocket(&site);
    site.while_time_passes(|| client.link.assert_closed());
    origin.link.assert_closed();
}

#[test]
fn an_upgrade_to_another_http_is_not_passed_on_and_an_unasked_switch_is_refused() {
    let site = Scenario::start("");
    let pending = site.connect().send(get("/").header("Connection", "Upgrade").header("Upgrade", "h2c"));
    let mut exchange = site.origin.next();
    assert_eq!(exchange.header("Upgrade"), None);
    exchange.begin(answer(101, "").header("Upgrade", "h2c"), Framing::Absent);
    pending.reply().assert_status(502).assert_reason("origin-garbled");
}

#[test]
fn a_slow_client_holds_the_origin_back_and_loses_nothing() {
    let site = Scenario::start("");
    let pending = site.send("/big");
    let mut exchange = site.origin.next();
    exchange.begin(answer(200, "").cache_control("no-store"), Framing::UntilClose);
    let written = write_until_stuck(&exchange.link.stream);
    assert!(written < HUGE / 8, "{written}");
    assert!(site.report().memory.work < 512 << 10);
    drop(exchange);
    assert_eq!(pending.reply().body.len(), written);
}

#[test]
fn a_slow_origin_holds_an_upload_back() {
    let site = Scenario::start("");
    let client = site.send_raw(format!("PUT /big HTTP/1.1\r\nHost: a\r\nContent-Length: {HUGE}\r\n\r\n"));
    let mut exchange = site.origin.next();
    let written = write_until_stuck(&client.link.stream);
    assert!(written < HUGE / 8, "{written}");
    assert!(site.report().memory.work < 512 << 10);
    assert_eq!(exchange.read_body(written).unwrap().len(), written);
}

#[test]
fn an_origin_can_answer_while_the_upload_goes_on() {
    let site = Scenario::start("");
    let mut client = site.send_raw("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 6\r\n\r\none");
    let mut exchange = site.origin.next();
    assert_eq!(exchange.read_body(3).unwrap(), b"one");
    exchange.begin(answer(200, ""), Framing::Length(6));
    exchange.write("ONE");
    while !client.link.unread.ends_with(b"ONE") {
        assert!(client.link.fill().unwrap());
    }
    client.write("two");
    assert_eq!(exchange.read_body(usize::MAX).unwrap(), b"onetwo");
    exchange.write("TWO");
    client.reply().assert_body("ONETWO");
}

#[test]
fn unknown_methods_and_statuses_pass_with_their_bodies() {
    let site = Scenario::start("");
    for (method, status) in [("PROPFIND", 207), ("M-SEARCH", 299), ("BREW", 418), ("get", 600), ("POST", 999)]
    {
        let pending = site.send(ask(method, "/a%2Fb/../c?d=%20").body("question"));
        let mut exchange = site.origin.expect(&format!("{method} /a%2Fb/../c?d=%20"));
        assert_eq!(exchange.read_body(usize::MAX).unwrap(), b"question");
        exchange.reply(answer(status, "answer"));
        pending.reply().assert_status(status).assert_body("answer").assert_reason("method");
    }
}
