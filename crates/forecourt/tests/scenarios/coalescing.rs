//! One fetch for many visitors.

use forecourt_wire::http1::Framing;

use crate::harness::{Exchange, Pending, Scenario, answer, noise, ok};

/// The first visitor's fetch, and that visitor followed by those who wait for it.
fn crowd(site: &Scenario, count: u64) -> (Exchange, Vec<Pending>) {
    let mut visitors = vec![site.send("/")];
    let exchange = site.origin.next();
    visitors.extend((1..count).map(|_| site.send("/")));
    site.wait_for_waiters(count - 1);
    (exchange, visitors)
}

/// The clock stands still, so nothing but the answer can have woken them.
#[test]
fn waiters_are_woken_by_the_answer() {
    let site = Scenario::start("");
    let (exchange, visitors) = crowd(&site, 20);
    exchange.reply(ok("page"));
    for (place, visitor) in visitors.into_iter().enumerate() {
        assert_eq!(visitor.reply().assert_body("page").cache_status().contains("; collapsed"), place > 0);
    }
    assert_eq!(site.origin.requests_seen(), 1);
}

#[test]
fn waiters_and_latecomers_stream_from_the_one_fetch() {
    let (site, body) = (Scenario::start(""), noise(1, 600_000));
    let (mut exchange, mut visitors) = crowd(&site, 3);
    exchange.begin(ok(""), Framing::Length(600_000));
    exchange.write(&body[..300_000]);
    for visitor in &mut visitors {
        visitor.read(300_000).assert_body(&body[..300_000]);
    }
    let mut late = site.send("/");
    late.read(300_000).assert_body(&body[..300_000]);
    exchange.write(&body[300_000..]);
    for visitor in visitors.into_iter().chain([late]) {
        visitor.reply().assert_body(&body);
    }
    site.get("/").assert_hit().assert_body(&body);
    assert_eq!(site.origin.requests_seen(), 1);
}

#[test]
fn uncacheable_head_releases_all_waiters_at_once() {
    let site = Scenario::start("");
    let uncacheable = ok("mine").cache_control("max-age=0");
    let (mut first, visitors) = crowd(&site, 20);
    first.begin(uncacheable.clone(), Framing::Length(4));
    let others: Vec<_> = (1..20).map(|_| site.origin.next()).collect();
    first.write("mine");
    others.into_iter().for_each(|exchange| exchange.reply(uncacheable.clone()));
    for visitor in visitors {
        visitor.reply().assert_reason("zero-lifetime").assert_body("mine");
    }
}

#[test]
fn nobody_waits_for_an_uncacheable_url_until_it_gives_a_cacheable_answer() {
    let site = Scenario::start("");
    site.fetch("/", ok("").cache_control("no-store"));
    let visitors = [site.send("/"), site.send("/")];
    for exchange in [site.origin.next(), site.origin.next()] {
        exchange.reply(ok("page"));
    }
    for visitor in visitors {
        visitor.reply().assert_body("page");
    }
    site.advance(60);
    crowd(&site, 2);
}

#[test]
fn uncacheable_url_is_forgotten_after_two_minutes() {
    let site = Scenario::start("");
    site.fetch("/", ok("").cache_control("no-store"));
    site.advance(120);
    crowd(&site, 2);
}

#[test]
fn first_visitor_leaving_midway_spoils_nothing() {
    let (site, body) = (Scenario::start(""), noise(2, 200_000));
    let (mut exchange, mut visitors) = crowd(&site, 2);
    exchange.begin(ok(""), Framing::Length(200_000));
    exchange.write(&body[..1000]);
    visitors.remove(0).read(1000);
    exchange.write(&body[1000..]);
    visitors.remove(0).reply().assert_body(&body);
    site.get("/").assert_hit().assert_body(&body);
}

#[test]
fn waiter_tries_for_itself_when_the_fetch_fails() {
    let site = Scenario::start("");
    let (exchange, mut visitors) = crowd(&site, 2);
    drop(exchange);
    site.origin.next().reply(ok("page"));
    visitors.remove(0).reply().assert_status(502);
    visitors.remove(0).reply().assert_body("page");
}

#[test]
fn waiters_share_the_stale_copy_when_the_fetch_fails() {
    let site = Scenario::start("");
    site.fetch("/", ok("old"));
    site.advance(60);
    let (exchange, visitors) = crowd(&site, 3);
    exchange.reply(answer(503, "down"));
    for visitor in visitors {
        visitor.reply().assert_reason("origin-error").assert_body("old");
    }
    assert_eq!(site.origin.requests_seen(), 2);
}

#[test]
fn truncated_body_is_visibly_broken_and_not_stored() {
    let cuts: [(_, &[u8]); 3] = [
        (Framing::Chunked, b"4\r\nhalf\r\n"),
        (Framing::Length(8), b"half"),
        (Framing::Length(900_000), &[7; 200_000]),
    ];
    for (framing, start) in cuts {
        let site = Scenario::start("");
        let (mut exchange, mut visitors) = crowd(&site, 2);
        exchange.begin(ok(""), framing);
        exchange.write(start);
        for visitor in &mut visitors {
            visitor.read(4);
        }
        drop(exchange);
        visitors.into_iter().for_each(Pending::assert_broken);
        site.fetch("/", ok("whole")).assert_body("whole");
        site.wait_for_log("broke off");
    }
}

#[test]
fn event_stream_is_neither_shared_nor_stored() {
    let site = Scenario::start("");
    let (mut exchange, mut visitors) = crowd(&site, 2);
    exchange.begin(ok("").header("Content-Type", "text/event-stream"), Framing::Chunked);
    visitors[0].read(0).assert_reason("stream");
    site.origin.expect("GET /");
}
