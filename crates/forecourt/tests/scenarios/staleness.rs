//! When a page is used past its lifetime: while it is refreshed, and while the origin is down.

use forecourt_wire::http1::Framing;

use crate::harness::{Scenario, answer, get, ok};

#[test]
fn stale_page_is_served_while_one_refresh_runs() {
    let site = Scenario::start("cache.grace = '1h'");
    site.fetch("/news", ok("old")).assert_reason("not-cached").assert_body("old");
    site.get("/news").assert_hit().assert_body("old");

    site.advance(61);
    site.get("/news").assert_reason("grace").assert_body("old");
    let refresh = site.origin.expect("GET /news");
    site.get("/news").assert_reason("grace").assert_body("old");
    refresh.reply(ok("new"));

    site.wait_for_fetches();
    site.get("/news").assert_hit().assert_body("new");
    assert_eq!(site.origin.requests_seen(), 2);
}

#[test]
fn grace_ends_when_the_setting_or_the_origin_says() {
    let allowed = ok("old").cache_control("max-age=60, stale-while-revalidate=30");
    let surrogate = ok("old").header("Surrogate-Control", "max-age=60+30");
    for (setting, old) in [("cache.grace = '30s'", ok("old")), ("", allowed), ("", surrogate)] {
        let site = Scenario::start(setting);
        site.fetch("/a", old.clone());
        site.fetch("/b", old);
        site.advance(89);
        site.get("/a").assert_reason("grace");
        site.origin.expect("GET /a").reply(ok("new"));
        site.advance(1);
        site.fetch("/b", ok("new")).assert_reason("expired").assert_body("new");
    }
}

#[test]
fn error_does_not_replace_a_good_stale_page_and_retries_are_paced() {
    let site = Scenario::start("");
    site.fetch("/", ok("old").cache_control("max-age=1, stale-while-revalidate=60, stale-if-error=600"));
    site.advance(2);
    site.get("/").assert_body("old");
    site.origin.next().reply(answer(503, "down").cache_control("max-age=60"));
    site.wait_for_fetches();
    for _ in 0..5 {
        site.get("/").assert_status(200).assert_body("old");
    }
    assert_eq!((site.origin.requests_seen(), site.report().cache.fetching), (2, 0));

    site.advance(2);
    site.get("/").assert_body("old");
    site.origin.next().reply(ok("new"));
    site.wait_for_fetches();
    site.get("/").assert_hit().assert_body("new");
}

#[test]
fn refresh_that_breaks_off_or_times_out_does_not_block_the_next() {
    let site = Scenario::start("cache.grace = '24h'");
    site.fetch("/", ok("old"));
    site.advance(60);
    site.get("/").assert_body("old");
    site.origin.next().begin(ok(""), Framing::Length(10));
    site.wait_for_fetches();

    site.advance(2);
    site.get("/").assert_body("old");
    let _unanswered = site.origin.next();
    site.while_time_passes(|| site.wait_for_fetches());

    site.advance(2);
    site.get("/").assert_body("old");
    site.origin.next().reply(ok("new"));
    site.wait_for_fetches();
    site.get("/").assert_hit().assert_body("new");
}

#[test]
fn definite_answer_retires_the_old_copy() {
    let login = answer(302, "").cache_control("private").header("Location", "/login");
    for definite in [answer(410, ""), answer(404, ""), answer(403, ""), login] {
        let site = Scenario::start("cache.grace = '1h'");
        site.fetch("/", ok("old"));
        site.advance(60);
        site.get("/").assert_body("old");
        site.origin.next().reply(definite);
        site.wait_for_fetches();
        site.fetch("/", answer(503, "down")).assert_status(503);
    }
}

#[test]
fn last_good_page_covers_an_outage_until_the_origin_recovers() {
    let site = Scenario::start("");
    site.fetch("/", ok("old"));
    site.advance(60);
    for status in [500, 502, 503, 504] {
        site.fetch("/", answer(status, "down"))
            .assert_status(200)
            .assert_reason("origin-error")
            .assert_body("old");
        site.get("/").assert_reason("outage").assert_body("old");
        site.advance(2);
    }
    let visitor = site.send("/");
    site.origin.next().write("this is not HTTP\r\n\r\n");
    visitor.reply().assert_reason("origin-garbled").assert_body("old");
    site.advance(2);
    site.fetch("/", ok("new")).assert_body("new");
}

#[test]
fn after_a_slow_failure_visitors_no_longer_wait_for_the_origin() {
    let site = Scenario::start("");
    site.fetch("/", ok("old"));
    site.advance(60);
    let visitor = site.send("/");
    let exchange = site.origin.next();
    site.advance(10);
    exchange.reply(answer(504, ""));
    visitor.reply().assert_body("old");

    site.advance(2);
    site.get("/").assert_reason("outage").assert_body("old");
    site.origin.next().reply(ok("new"));
    site.wait_for_fetches();
    site.get("/").assert_hit().assert_body("new");
}

#[test]
fn outage_grace_ends_when_the_setting_or_the_origin_says() {
    for (setting, directives, seconds) in [
        ("", "max-age=60", 86_400),
        ("cache.outage_grace = '10m'", "max-age=60", 600),
        ("", "max-age=60, stale-if-error=30", 30),
        ("cache.ignore_must_revalidate = true", "max-age=60, must-revalidate", 86_400),
    ] {
        let site = Scenario::start(setting);
        site.fetch("/", ok("old").cache_control(directives));
        site.advance(60 + seconds - 1);
        site.fetch("/", answer(503, "down")).assert_body("old");
        site.advance(1);
        site.fetch("/", answer(503, "down")).assert_status(503);
    }
}

#[test]
fn origin_can_forbid_all_stale_use() {
    let site = Scenario::start("cache.grace = '1h'");
    for directives in ["max-age=60, must-revalidate", "max-age=60, proxy-revalidate", "s-maxage=60"] {
        site.fetch("/", ok("old").cache_control(directives));
        site.advance(60);
        site.fetch("/", answer(503, "down")).assert_status(503);
    }
}

#[test]
fn must_revalidate_is_overruled_for_anonymous_visitors_only() {
    let site = Scenario::start("cache = { grace = '1h', ignore_must_revalidate = true }");
    let logged_in = || get("/").cookie("u=ann");
    site.fetch("/", ok("old").cache_control("max-age=60, must-revalidate"));
    site.get(logged_in()).assert_hit();
    site.advance(60);
    site.fetch(logged_in(), answer(503, "down")).assert_status(503);
    site.fetch(logged_in(), ok("ann").cache_control("max-age=60, must-revalidate")).assert_reason("personal");
    site.get("/").assert_reason("grace").assert_body("old");
}
