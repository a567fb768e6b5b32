//! The graceful stop.

use forecourt_wire::http1::Framing;

use crate::harness::{Connection, Scenario, Setup, answer, ask, ok, wait_until};
use crate::streams::open_websocket;

/// A connection that has been used once. Its close shows that its loop has begun to stop.
fn idle_connection(site: &Scenario) -> Connection {
    let mut client = site.send_raw("POST / HTTP/1.1\r\nHost: a\r\n\r\n");
    site.origin.next().reply(answer(204, ""));
    client.reply();
    client
}

#[test]
fn a_stop_closes_idle_connections_and_finishes_open_requests() {
    let site = Scenario::start("");
    let mut idle = idle_connection(&site);
    let (pending, exchange) = (site.send("/slow"), site.origin.next());
    site.server().begin_stop();
    idle.link.assert_closed();
    assert!(!site.server().has_stopped());
    exchange.reply(ok("late"));
    pending.reply().assert_body("late");
    wait_until("the server stops", || site.server().has_stopped());
}

#[test]
fn a_client_that_has_just_connected_is_still_served() {
    let site = Scenario::with(Setup::top("threads = 1"));
    let (mut idle, new) = (idle_connection(&site), site.connect());
    site.server().begin_stop();
    idle.link.assert_closed();
    let pending = new.send("/");
    site.origin.next().reply(ok("page"));
    pending.reply().assert_body("page").assert_header("Connection", "close");
}

#[test]
fn a_fetch_outlives_its_first_visitor_for_those_on_other_loops() {
    let site = Scenario::start("");
    let (mut first, mut exchange) = (site.send(ask("HEAD", "/")), site.origin.expect("GET /"));
    exchange.begin(ok(""), Framing::Length(4));
    first.read(0);
    let mut second = site.send("/");
    second.read(0);
    site.server().begin_stop();
    wait_until("only the second visitor is left", || site.report().connections == 1);
    // Nothing shows that a loop has decided to stay, so the origin watches for a while for its hanging up.
    exchange.link.stream.set_read_timeout(Some(std::time::Duration::from_millis(100))).unwrap();
    assert!(exchange.link.stream.peek(&mut [0]).is_err(), "the fetch was given up");
    exchange.write("page");
    second.reply().assert_body("page");
}

#[test]
fn websockets_and_event_streams_are_not_waited_for() {
    let site = Scenario::start("");
    let (mut client, _origin) = open_websocket(&site);
    let (mut events, mut exchange) = (site.send("/events"), site.origin.next());
    exchange.begin(answer(200, "").header("Content-Type", "text/event-stream"), Framing::Chunked);
    events.read(0);
    site.server().begin_stop();
    wait_until("the server stops", || site.server().has_stopped());
    client.link.assert_closed();
}

#[test]
fn a_request_that_outlasts_the_stop_timeout_is_cut_off_and_the_log_says_so() {
    let (top, pool) = ("timeouts.stop = '5s'", "timeout = '1000h'");
    let site = Scenario::with(Setup::top(top).with_pool(pool));
    let (mut pending, mut exchange) = (site.send("/"), site.origin.next());
    exchange.begin(answer(200, ""), Framing::Chunked);
    pending.read(0);
    site.server().begin_stop();
    site.while_time_passes(|| pending.assert_broken());
    site.wait_for_log("`timeouts.stop`");
}
