//! Conditional requests in both directions, and writes that put a stored page out of date.

use crate::harness::{Scenario, answer, ask, get, noise, ok};

#[test]
fn expired_page_is_confirmed_by_a_304_which_updates_its_headers() {
    for body in [noise(1, 100), noise(2, 100_000)] {
        let site = Scenario::start("");
        let modified = site.date(-500);
        let first = ok(&body).header("ETag", "\"a\"").header("Last-Modified", &modified);
        site.fetch("/", first.header("Kept", "1").header("Changed", "1"));
        site.advance(60);

        let visitor = site.send(get("/").header("If-None-Match", "\"mine\""));
        let exchange = site.origin.next();
        assert_eq!(exchange.header("If-None-Match"), Some("\"a\""));
        assert_eq!(exchange.header("If-Modified-Since"), Some(&*modified));
        let unchanged = answer(304, "").cache_control("max-age=600");
        exchange.reply(unchanged.header("Changed", "2").header("Content-Encoding", "br"));
        assert!(
            visitor.reply().assert_status(200).assert_body(&body).cache_status().contains("fwd-status=304")
        );

        site.advance(599);
        let hit = site.get("/");
        hit.assert_hit().assert_body(&body).assert_no_header("Content-Encoding");
        hit.assert_header("Kept", "1").assert_header("Changed", "2").assert_header("Age", "599");
    }
}

#[test]
fn no_cache_page_is_checked_on_every_use() {
    let site = Scenario::start("cache.grace = '1h'");
    site.fetch("/", ok("page").cache_control("no-cache").header("ETag", "\"a\""));
    for _ in 0..2 {
        site.fetch("/", answer(304, "")).assert_status(200).assert_body("page");
    }
    site.fetch("/", answer(503, "down")).assert_status(503);
}

#[test]
fn visitors_conditions_are_answered_from_the_cache() {
    let site = Scenario::start("");
    site.fetch("/", ok("page").header("ETag", "\"a\"").header("Last-Modified", &site.date(-500)));
    let status = |name, value: &str| site.get(get("/").header(name, value)).assert_hit().head.status.0;
    assert_eq!(status("If-None-Match", "\"x\", W/\"a\""), 304);
    assert_eq!(status("If-None-Match", "\"x\""), 200);
    assert_eq!(status("If-Modified-Since", &site.date(-500)), 304);
    assert_eq!(status("If-Modified-Since", &site.date(-501)), 200);
    site.fetch(get("/").header("If-Match", "\"x\""), answer(412, "")).assert_reason("precondition");
}

#[test]
fn conditional_request_fills_a_cold_cache() {
    let site = Scenario::start("");
    let visitor = site.send(get("/").header("If-None-Match", "\"a\""));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("If-None-Match"), None);
    exchange.reply(ok("page").header("ETag", "\"a\""));
    visitor.reply().assert_status(304);
    site.wait_for_fetches();
    site.get("/").assert_hit().assert_body("page");
}

#[test]
fn successful_write_invalidates_every_variant_of_its_url() {
    let site = Scenario::start("cache.grace = '1h'");
    let request = |service| get("/doc").header("Service", service);
    for method in ["POST", "PUT", "DELETE", "PATCH", "MKCOL"] {
        for service in ["a", "b"] {
            site.fetch(request(service), ok(method).header("Vary", "Service")).assert_body(method);
        }
        site.fetch(ask(method, "/doc").body("x"), ok("done")).assert_reason("method");
    }
    site.fetch(request("a"), ok("last")).assert_reason("not-cached");
}

#[test]
fn refused_write_and_safe_method_invalidate_nothing() {
    let site = Scenario::start("");
    site.fetch("/doc", ok("page"));
    site.fetch(ask("POST", "/doc").body("x"), answer(403, ""));
    site.fetch(ask("OPTIONS", "/doc"), ok(""));
    site.get("/doc").assert_hit().assert_body("page");
}

#[test]
fn write_invalidates_the_locations_it_names_on_its_own_host() {
    let site = Scenario::start("");
    let elsewhere = || get("/c").host("other.test");
    for request in [get("/a"), get("/dir/b"), get("/c"), elsewhere()] {
        site.fetch(request, ok("old"));
    }
    let post = || ask("POST", "/dir/form").body("x");
    let location = format!("{}://example.test/a", site.scheme());
    site.fetch(post(), answer(303, "").header("Location", &location).header("Content-Location", "b"));
    site.fetch(post(), answer(303, "").header("Location", &format!("{}://other.test/c", site.scheme())));
    site.fetch("/a", ok("new"));
    site.fetch("/dir/b", ok("new"));
    site.get("/c").assert_hit();
    site.get(elsewhere()).assert_hit();
}

#[test]
fn fetch_that_a_write_overtakes_is_not_stored() {
    let site = Scenario::start("");
    let reader = site.send("/doc");
    let slow = site.origin.expect("GET /doc");
    site.fetch(ask("PUT", "/doc").body("new"), answer(204, ""));
    site.fetch("/doc", ok("new")).assert_body("new");
    slow.reply(ok("old"));
    reader.reply().assert_body("old");
    site.get("/doc").assert_hit().assert_body("new");
}

#[test]
fn answer_to_a_write_invalidates_the_cache_groups_it_names() {
    let site = Scenario::start("");
    let elsewhere = || get("/a").host("other.test");
    site.fetch("/a", ok("").header("Cache-Groups", "\"news\", \"front page\""));
    site.fetch("/b", ok("").header("Cache-Groups", "\"front\""));
    site.fetch(elsewhere(), ok("").header("Cache-Groups", "\"front page\""));
    let invalidating = answer(200, "").header("Cache-Group-Invalidation", "\"front page\"");
    site.fetch("/read", invalidating.clone());
    site.get("/a").assert_hit();
    site.fetch(ask("POST", "/edit").body("x"), invalidating);
    site.fetch("/a", ok("new")).assert_body("new");
    site.get("/b").assert_hit();
    site.get(elsewhere()).assert_hit();
}
