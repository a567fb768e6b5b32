//! Which requests get the same stored response.

use crate::harness::{Scenario, Setup, answer, ask, get, ok};

#[test]
fn each_value_of_a_vary_header_has_its_own_variant() {
    let site = Scenario::start("");
    let request = |service| get("/p").header("Service", service);
    site.fetch(request("a"), ok("a").header("Vary", "Service"));
    site.fetch(request("b"), ok("b").header("Vary", "service")).assert_reason("other-variant");
    site.fetch("/p", ok("none").header("Vary", "Service"));
    site.get(request("a")).assert_hit().assert_body("a");
    site.get(request("b")).assert_hit().assert_body("b");
    site.get("/p").assert_hit().assert_body("none");
}

#[test]
fn response_that_varies_on_anything_is_never_reused() {
    let site = Scenario::start("");
    for vary in ["*", "Service, *", "X-Forwarded-For"] {
        site.fetch("/p", ok(vary).header("Vary", vary)).assert_reason("vary-all").assert_body(vary);
    }
}

#[test]
fn variants_of_one_url_are_bounded_and_the_oldest_goes() {
    let site = Scenario::start("");
    let request = |number: u32| get("/").header("Service", &number.to_string());
    for number in 0..65 {
        site.fetch(request(number), ok(number.to_string()).header("Vary", "Service"));
    }
    site.get(request(1)).assert_hit().assert_body("1");
    site.fetch(request(0), ok("")).assert_reason("other-variant");
}

#[test]
fn one_fetch_serves_every_spelling_of_accept_encoding() {
    let site = Scenario::start("");
    let first = site.send(get("/").header("Accept-Encoding", "gzip, deflate, br"));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("Accept-Encoding"), Some("identity"));
    exchange.reply(ok("page").header("Vary", "Accept-Encoding"));
    first.reply();
    site.get(get("/").header("Accept-Encoding", "gzip, deflate, br, zstd")).assert_hit();
    site.get("/").assert_hit().assert_body("page");
}

#[test]
fn head_on_a_cold_cache_is_fetched_as_get() {
    let site = Scenario::start("");
    let head = site.send(ask("HEAD", "/a"));
    site.origin.expect("GET /a").reply(ok("hello"));
    head.reply().assert_header("Content-Length", "5").assert_body("");
    site.get("/a").assert_hit().assert_body("hello");
    site.get(ask("HEAD", "/a")).assert_hit().assert_header("Content-Length", "5");
}

#[test]
fn answer_to_a_real_head_is_not_stored() {
    let site = Scenario::start("");
    site.fetch("/a", ok("hello").cache_control("no-store"));
    let head = site.send(ask("HEAD", "/a"));
    site.origin.expect("HEAD /a").reply(ok("hello"));
    head.reply().assert_header("Content-Length", "5");
    site.fetch("/a", ok("hello")).assert_body("hello");
}

#[test]
fn redirect_is_stored_for_its_own_host_and_scheme_only() {
    let site = Scenario::with(
        Setup::top("trusted_proxies = ['127.0.0.1']")
            .with_site("hosts = ['example.test', 'www.example.test']"),
    );
    let moved = |to| answer(301, "").cache_control("max-age=60").header("Location", to);
    let plain = || get("/").header("X-Forwarded-Proto", "http");
    let secure = || get("/").header("X-Forwarded-Proto", "https");
    site.fetch(get("/").host("www.example.test"), moved("http://example.test/"));
    site.fetch(plain(), moved("https://example.test/"));
    site.fetch(secure(), ok("home"));
    site.get(get("/").host("WWW.Example.test"))
        .assert_hit()
        .assert_header("Location", "http://example.test/");
    site.get(plain()).assert_hit().assert_header("Location", "https://example.test/");
    site.get(secure()).assert_hit().assert_body("home");
}

#[test]
fn each_visitor_keeps_their_own_tracking_parameters_across_a_redirect() {
    let site = Scenario::start("cache.ignore_query = ['utm_*']");
    let first = site.send("/old?utm_source=x");
    site.origin
        .expect("GET /old")
        .reply(answer(301, "").cache_control("max-age=60").header("Location", "/new#top"));
    first.reply().assert_header("Location", "/new?utm_source=x#top");
    site.get("/old?utm_source=y").assert_hit().assert_header("Location", "/new?utm_source=y#top");
    site.get("/old").assert_hit().assert_header("Location", "/new#top");
}

#[test]
fn tracking_parameters_are_not_handed_to_another_site() {
    let site = Scenario::start("cache.ignore_query = ['utm_*']");
    let away = answer(302, "").header("Location", "https://other.test/");
    site.fetch("/out?utm_source=x", away).assert_header("Location", "https://other.test/");
}

#[test]
fn a_sorted_query_has_one_copy_for_every_order_but_a_list_keeps_its_own() {
    let site = Scenario::start("cache.sort_query = true");
    let first = site.send("/a?y=2&x[]=9&x[]=1");
    site.origin.expect("GET /a?x[]=9&x[]=1&y=2").reply(ok("first"));
    first.reply().assert_body("first");
    site.get("/a?x[]=9&y=2&x[]=1").assert_hit().assert_body("first");
    site.fetch("/a?x[]=1&x[]=9&y=2", ok("other")).assert_body("other");
    site.get(crate::harness::ask("PURGE", "/a?x[]=9&y=2&x[]=1")).assert_status(200);
    site.fetch("/a?x[]=9&x[]=1&y=2", ok("second")).assert_body("second");
}

#[test]
fn spellings_of_a_url_are_stored_apart() {
    let site = Scenario::start("");
    for target in ["/a", "/A", "/%61", "//a", "/a?", "/a?x=1&y=2", "/a?y=2&x=1"] {
        site.fetch(target, ok(target)).assert_reason("not-cached");
    }
    site.get("/%61").assert_hit().assert_body("/%61");
}

#[test]
fn a_header_of_ignore_vary_makes_no_variants_because_anonymous_fetches_go_without_it() {
    let site = Scenario::start("cache.ignore_vary = ['user-agent', 'Referer']");
    let from = |agent| get("/").header("User-Agent", agent).header("Referer", "http://r.test/");
    let pending = site.send(from("Phone"));
    let exchange = site.origin.next();
    assert!(exchange.header("User-Agent").unwrap().starts_with("Forecourt/"));
    assert_eq!(exchange.header("Referer"), None);
    exchange.reply(ok("for all").header("Vary", "User-Agent, Referer"));
    pending.reply();
    site.wait_for_fetches();
    site.get(from("Desktop")).assert_hit().assert_body("for all");

    let member = |agent| get("/own").header("User-Agent", agent).cookie("id=1");
    let pending = site.send(member("Phone"));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("User-Agent"), Some("Phone"));
    exchange.reply(ok("for phones").header("Vary", "User-Agent"));
    pending.reply();
    site.fetch(member("Desktop"), ok("for desktops").header("Vary", "User-Agent"))
        .assert_body("for desktops");
}
