//! Which server gets a request: methods, stickiness, and trying another.

use std::collections::BTreeSet;

use crate::harness::{
    Answer, Ask, Exchange, Origin, Reply, Scenario, Setup, answer, ask, get, noise, ok, wait_until,
};

const OWN_COOKIE: &str = "sticky = { cookie = 'route', set = true }";

/// A pool of two servers, which are known as 0 and 1.
pub struct Pair {
    pub site: Scenario,
    pub second: Origin,
}

impl Pair {
    /// `{second}` stands for that origin's URL.
    pub fn with(setup: Setup) -> Self {
        let (second, servers) = (Origin::start(), "servers = ['{origin}', '{second}']\n");
        let pool = if setup.pool.contains("servers =") {
            setup.pool.into()
        } else {
            format!("{servers}{}", setup.pool)
        };
        Self {
            site: Scenario::with(Setup { pool: &pool.replace("{second}", &second.url()), ..setup }),
            second,
        }
    }

    pub fn start(pool: &str) -> Self {
        Self::with(Setup::pool(pool))
    }

    /// The next request that reaches either, and which.
    #[track_caller]
    pub fn next(&self) -> (usize, Exchange) {
        let mut found = None;
        wait_until("a request reaches an origin", || {
            found = [&self.site.origin, &self.second]
                .iter()
                .enumerate()
                .find_map(|(at, origin)| Some((at, origin.try_next()?)));
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    pub fn fetch(&self, request: impl Into<Ask>, answer: Answer) -> (usize, Reply) {
        let (pending, (at, exchange)) = (self.site.send(request), self.next());
        exchange.reply(answer);
        (at, pending.reply())
    }

    /// The servers that the same uncached request goes to, time after time.
    #[track_caller]
    pub fn route(&self, request: impl Into<Ask>, count: usize) -> Vec<usize> {
        let request = request.into();
        (0..count).map(|_| self.fetch(request.clone(), private()).0).collect()
    }
}

fn private() -> Answer {
    answer(200, "").cache_control("private")
}

#[track_caller]
fn assert_each_stays_and_both_are_used(pair: &Pair, visitor: impl Fn(u32) -> Ask) {
    let mut homes = BTreeSet::new();
    for number in 0..24 {
        let route = pair.route(visitor(number), 2);
        assert_eq!(route[0], route[1]);
        homes.insert(route[0]);
    }
    assert_eq!(homes.len(), 2);
}

#[test]
fn round_robin_follows_the_weights() {
    let pair =
        Pair::start("servers = [{ address = '{origin}', weight = 2 }, '{second}']\nbalance = 'round_robin'");
    assert_eq!(pair.route("/", 6), [0, 1, 0, 0, 1, 0]);
}

#[test]
fn traffic_passes_over_a_server_that_has_sent_much() {
    let pair = Pair::start("balance = 'traffic'");
    assert_eq!(pair.fetch("/", answer(200, noise(1, 100_000))).0, 0);
    assert_eq!(pair.route("/", 5), [1; 5]);
}

#[test]
fn client_ip_keeps_an_address_with_one_server() {
    let top = "trusted_proxies = '127.0.0.1'";
    let pair = Pair::with(Setup::top(top).with_pool("balance = 'client_ip'"));
    assert_each_stays_and_both_are_used(&pair, |number| {
        get("/").header("X-Forwarded-For", &format!("192.0.2.{number}"))
    });
}

#[test]
fn the_applications_cookie_keeps_a_visitor_with_one_server() {
    let pair = Pair::start("sticky = 'login_*'");
    assert_each_stays_and_both_are_used(&pair, |number| get("/").cookie(&format!("a=1; login_x={number}")));
    let (_, reply) = pair.fetch("/", private());
    reply.assert_no_header("Set-Cookie");
}

#[test]
fn a_sticky_visitor_does_not_wait_long_behind_a_slow_request() {
    let (pair, visitor) = (Pair::start("sticky = 'id'\nmax_active = 1"), || ask("POST", "/").cookie("id=1"));
    let (_slow, (home, _held)) = (pair.site.send(visitor()), pair.next());
    let _pending = pair.site.send(visitor());
    pair.site.wait_for_queue(1);
    pair.site.advance(1);
    assert_ne!(pair.next().0, home);
}

#[test]
fn our_own_cookie_leads_back_to_the_server_that_answered_first() {
    let pair = Pair::start(OWN_COOKIE);
    for expected in [0, 1, 0, 1] {
        let (first, reply) = pair.fetch("/cart", private());
        let (cookie, attributes) = reply.header("Set-Cookie").unwrap().split_once(';').unwrap();
        assert!(first == expected && u64::from_str_radix(&cookie["route=".len()..], 16).is_ok());
        assert_eq!(attributes.contains("Secure"), pair.site.scheme() == "https");
        for _ in 0..3 {
            let pending = pair.site.send(get("/cart").cookie(&format!("{cookie}; id=1")));
            let (at, exchange) = pair.next();
            assert_eq!((at, exchange.header("Cookie")), (first, Some("id=1")));
            exchange.reply(private());
            pending.reply().assert_no_header("Set-Cookie");
        }
    }
}

#[test]
fn our_own_cookie_is_never_stored_and_makes_nobody_personal() {
    let site = "cache = { min_ttl = '1m', bypass_cookies = 'r*' }";
    let pair = Pair::with(Setup::pool(OWN_COOKIE).with_site(site));
    pair.fetch("/", answer(200, "forced")).1.assert_no_header("Set-Cookie");
    pair.site.get(get("/").cookie("route=1")).assert_hit().assert_no_header("Set-Cookie");

    let visitor = |route| get("/varied").cookie(&format!("theme=dark; route={route}"));
    pair.fetch(visitor(1), ok("dark").header("Vary", "Cookie"));
    pair.site.get(visitor(2)).assert_hit().assert_body("dark");

    let public = answer(200, "").cache_control("public, max-age=60");
    pair.fetch(get("/bypassed").cookie("raw=1"), public).1.assert_no_header("Set-Cookie");
}

#[test]
fn a_get_that_one_server_drops_goes_to_the_other_and_a_post_does_not() {
    let pair = Pair::start("");
    let (pending, (first, _)) = (pair.site.send("/"), pair.next());
    let (second, exchange) = pair.next();
    exchange.reply(ok("page").header("Connection", "close"));
    assert_ne!(first, second);
    pending.reply().assert_body("page");

    let pending = pair.site.send(ask("POST", "/pay").body("10"));
    drop(pair.next());
    pending.reply().assert_status(502).assert_reason("origin-hung-up");
    assert_eq!(pair.site.origin.requests_seen() + pair.second.requests_seen(), 3);
}

#[test]
fn each_server_gets_one_try_and_retries_can_be_turned_off() {
    for (pool, tries) in [("retries = 5", 2), ("retries = 0", 1)] {
        let pair = Pair::start(pool);
        let pending = pair.site.send("/");
        (0..tries).for_each(|_| drop(pair.next()));
        pending.reply().assert_status(502).assert_reason("origin-hung-up");
        assert_eq!(pair.site.origin.requests_seen() + pair.second.requests_seen(), tries);
    }
}

#[test]
fn a_slow_answer_or_an_error_is_not_asked_for_again() {
    let pair = Pair::start("timeout = '5s'");
    pair.fetch("/error", answer(503, "")).1.assert_status(503);
    let (pending, _held) = (pair.site.send("/slow"), pair.next());
    pair.site.while_time_passes(|| pending.reply()).assert_status(504);
    assert_eq!(pair.site.origin.requests_seen() + pair.second.requests_seen(), 2);
}

#[test]
fn a_large_put_is_sent_again_only_if_it_was_spooled() {
    let body = noise(1, 200_000);
    for spool in [true, false] {
        let pair = Pair::start(&format!("spool = {spool}"));
        let (pending, (_, mut first)) = (pair.site.send(ask("PUT", "/").body(&body)), pair.next());
        assert!(first.read_body(usize::MAX).unwrap() == body);
        drop(first);
        if spool {
            let mut second = pair.next().1;
            assert!(second.read_body(usize::MAX).unwrap() == body);
            second.reply(answer(201, ""));
        }
        pending.reply().assert_status(if spool { 201 } else { 502 });
    }
}

#[test]
fn a_host_name_is_looked_up_and_its_address_used() {
    let origin = Origin::start();
    let named = origin.url().replace("127.0.0.1", "localhost");
    let site = Scenario::with(Setup::pool(&format!("servers = '{named}'")));
    wait_until("the name is resolved", || site.report().pools[0].servers[0].address == origin.url());
    assert_eq!(site.report().pools[0].servers[0].name, named);
    let pending = site.send("/");
    origin.next().reply(ok("page"));
    pending.reply().assert_body("page");
}
