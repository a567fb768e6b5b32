//! A response made for one visitor never reaches another.

use crate::harness::{Ask, Scenario, answer, get, ok};

fn authorized(target: &str) -> Ask {
    get(target).header("Authorization", "Basic YW5uOng=")
}

#[test]
fn response_that_sets_a_cookie_is_not_stored() {
    let site = Scenario::start("");
    site.fetch("/", ok("one").cache_control("public, max-age=60").header("Set-Cookie", "s=1"))
        .assert_reason("set-cookie")
        .assert_header("Set-Cookie", "s=1");
    site.fetch("/", ok("two")).assert_no_header("Set-Cookie").assert_body("two");
}

#[test]
fn cookie_set_by_a_304_goes_to_its_own_visitor_only() {
    let site = Scenario::start("");
    site.fetch("/", ok("page").header("ETag", "\"a\""));
    site.advance(60);
    site.fetch("/", answer(304, "").header("Set-Cookie", "s=1"))
        .assert_status(200)
        .assert_body("page")
        .assert_header("Set-Cookie", "s=1");
    site.fetch("/", ok("page")).assert_no_header("Set-Cookie");
}

#[test]
fn waiter_does_not_get_a_private_answer() {
    let site = Scenario::start("");
    let private = |name| ok(name).cache_control("private, no-store").header("Set-Cookie", name);
    let ann = site.send(get("/me").cookie("u=ann"));
    let for_ann = site.origin.next();
    let bob = site.send(get("/me").cookie("u=bob"));
    site.wait_for_waiters(1);
    for_ann.reply(private("s=ann"));
    let for_bob = site.origin.next();
    assert_eq!(for_bob.header("Cookie"), Some("u=bob"));
    for_bob.reply(private("s=bob"));
    ann.reply().assert_body("s=ann").assert_header("Set-Cookie", "s=ann");
    bob.reply().assert_body("s=bob").assert_header("Set-Cookie", "s=bob");
}

#[test]
fn waiter_does_not_get_another_variant() {
    let site = Scenario::start("");
    let ann = site.send(get("/me").cookie("u=ann"));
    let for_ann = site.origin.next();
    let bob = site.send(get("/me").cookie("u=bob"));
    site.wait_for_waiters(1);
    for_ann.reply(ok("ann").header("Vary", "Cookie"));
    site.origin.next().reply(ok("bob").header("Vary", "Cookie"));
    ann.reply().assert_body("ann");
    bob.reply().assert_body("bob");
    site.fetch("/me", ok("nobody").header("Vary", "Cookie")).assert_body("nobody");
    site.get(get("/me").cookie("u=ann")).assert_hit().assert_body("ann");
}

#[test]
fn authorized_requests_share_only_what_is_public() {
    let site = Scenario::start("");
    site.fetch(authorized("/a"), ok("ann")).assert_reason("authorization");
    site.fetch("/a", ok("nobody")).assert_body("nobody");
    site.fetch(authorized("/a"), ok("ann")).assert_body("ann");
    site.get("/a").assert_hit().assert_body("nobody");

    site.fetch(authorized("/b"), ok("logo").cache_control("public, max-age=60"));
    site.get("/b").assert_hit();
    site.get(authorized("/b")).assert_hit();
}

#[test]
fn guessed_lifetime_is_for_anonymous_visitors_only() {
    let site = Scenario::start("");
    let old = |body| answer(200, body).header("Last-Modified", &site.date(-100_000));
    site.fetch(get("/").cookie("u=ann"), old("ann")).assert_reason("cookie");
    site.fetch("/", old("nobody")).assert_body("nobody");
    site.fetch(get("/").cookie("u=ann"), old("ann")).assert_body("ann");
    site.get("/").assert_hit().assert_body("nobody");
}

#[test]
fn personal_page_marked_only_max_age_0_is_not_kept_for_an_outage() {
    let site = Scenario::start("");
    site.fetch(get("/").cookie("u=ann"), ok("ann").cache_control("max-age=0").header("ETag", "\"a\""));
    site.fetch(get("/").cookie("u=bob"), answer(503, "down")).assert_body("down");
    site.fetch("/", answer(503, "down")).assert_body("down");
}

#[test]
fn targeted_lifetime_does_not_publish_a_logged_in_visitors_private_page() {
    let site = Scenario::start("");
    for field in ["Surrogate-Control", "CDN-Cache-Control", "X-LiteSpeed-Cache-Control"] {
        let private = ok("ann").cache_control("private").header(field, "max-age=60");
        site.fetch(get("/").cookie("u=ann"), private).assert_reason("private");
    }
}

#[test]
fn anonymous_page_is_refreshed_without_the_cookies_of_whoever_asked() {
    let site = Scenario::start("cache.grace = '1h'");
    site.fetch("/", ok("old"));
    site.advance(61);
    site.get(get("/").cookie("u=ann")).assert_reason("grace");
    assert_eq!(site.origin.next().header("Cookie"), None);
}
