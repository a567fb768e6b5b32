//! The keys of the `cache` table, and whom they apply to.

use crate::harness::{Scenario, answer, get, ok};

#[test]
fn ttl_replaces_the_origins_lifetime() {
    let site = Scenario::start("cache.ttl = '10m'");
    for (target, directives) in [("/a", "max-age=1"), ("/b", "max-age=9999"), ("/c", "no-cache")] {
        site.fetch(target, ok("").cache_control(directives));
        site.get(target).assert_header("Cache-Status", "forecourt; hit; ttl=600");
    }
}

#[test]
fn min_ttl_only_lengthens() {
    let site = Scenario::start("cache.min_ttl = '10m'");
    for (target, directives, ttl) in [("/a", "no-cache", 600), ("/b", "max-age=9999", 9999)] {
        site.fetch(target, ok("").cache_control(directives));
        site.get(target).assert_header("Cache-Status", &format!("forecourt; hit; ttl={ttl}"));
    }
}

#[test]
fn forced_lifetime_is_short_for_missing_pages_and_none_for_errors() {
    let site = Scenario::start("cache.ttl = '1h'");
    site.fetch("/missing", answer(404, ""));
    site.get("/missing").assert_header("Cache-Status", "forecourt; hit; ttl=60");
    for status in [302, 403, 500] {
        site.fetch("/other", answer(status, ""));
        site.fetch("/other", answer(status, "")).assert_status(status);
    }
}

#[test]
fn forced_lifetime_is_for_anonymous_visitors_only() {
    for setting in ["cache.ttl = '1h'", "cache.min_ttl = '1h'"] {
        let site = Scenario::start(setting);
        let personal = [get("/").cookie("u=ann"), get("/").header("Authorization", "Bearer ann")];
        for request in personal.clone() {
            site.fetch(request, answer(200, "ann"));
        }
        site.fetch("/", answer(200, "nobody")).assert_body("nobody");
        for request in personal {
            site.fetch(request, answer(200, "ann")).assert_body("ann");
        }
        site.get("/").assert_hit().assert_body("nobody");
    }
}

#[test]
fn each_refusal_of_the_origin_takes_its_own_setting_and_yields_to_anonymous_visitors_only() {
    let cases = [
        ("ignore_private", "private", ok("page").cache_control("private, max-age=60")),
        ("ignore_no_store", "no-store", ok("page").cache_control("no-store, max-age=60")),
        ("drop_set_cookie", "set-cookie", ok("page").header("Set-Cookie", "s=1")),
    ];
    for (setting, _, overruled) in &cases {
        let site = Scenario::start(&format!("cache = {{ ttl = '1m', {setting} = true }}"));
        for (other, reason, answer) in &cases {
            site.fetch(get("/").cookie("u=ann"), answer.clone()).assert_reason(reason);
            if other != setting {
                site.fetch("/", answer.clone()).assert_reason(reason);
            }
        }
        site.fetch("/", overruled.clone()).assert_no_header("Set-Cookie");
        site.get("/").assert_hit().assert_no_header("Set-Cookie");
        site.fetch(get("/").cookie("u=ann"), answer(200, "ann")).assert_body("ann");
    }
}

#[test]
fn ignored_cookies_leave_a_visitor_anonymous_and_do_not_reach_the_origin() {
    let site = Scenario::start("cache = { ttl = '1h', ignore_cookies = ['_ga*'] }");
    let visitor = site.send(get("/").cookie("_ga=1; _gat=2"));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("Cookie"), None);
    exchange.reply(answer(200, "page").header("Vary", "Cookie"));
    visitor.reply();
    site.get("/").assert_hit();
    site.get(get("/").cookie("_ga=3")).assert_hit();

    let _visitor = site.send(get("/").cookie("_ga=3; u=ann"));
    assert_eq!(site.origin.next().header("Cookie"), Some("_ga=3; u=ann"));
}

#[test]
fn key_cookies_reach_the_origin_and_choose_the_variant() {
    let site = Scenario::start("cache = { ttl = '1h', key_cookies = ['lang'], ignore_cookies = ['*'] }");
    let visitor = site.send(get("/").cookie("_ga=1; lang=de"));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("Cookie"), Some("lang=de"));
    exchange.reply(answer(200, "Hallo"));
    visitor.reply();
    site.fetch(get("/").cookie("lang=fr"), answer(200, "Salut")).assert_reason("other-variant");
    site.fetch("/", answer(200, "Hello"));
    site.get(get("/").cookie("lang=de; _ga=2")).assert_hit().assert_body("Hallo");
}

#[test]
fn bypass_cookies_and_parameters_neither_use_nor_fill_the_cache() {
    let site = Scenario::start(
        "cache = { bypass_cookies = ['login_*'], ignore_cookies = ['*'], bypass_query = ['preview'] }",
    );
    site.fetch("/", ok("public"));
    for _ in 0..2 {
        site.fetch(get("/").cookie("a=1; login_7=ann"), ok("ann")).assert_reason("bypass-cookie");
        site.fetch("/?a=1&pr%65view", ok("draft")).assert_reason("bypass-query");
    }
    site.get("/").assert_hit().assert_body("public");
}

#[test]
fn ignored_parameters_are_in_neither_the_key_nor_the_fetch() {
    let site = Scenario::start("cache.ignore_query = ['utm_*', 'fbclid']");
    let visitor = site.send("/?utm_source=x&page=2&fbclid=1");
    site.origin.expect("GET /?page=2").reply(ok("two"));
    visitor.reply();
    site.get("/?page=2").assert_hit();
    site.get("/?page=2&utm_medium=y").assert_hit().assert_body("two");
    site.fetch("/?utm_source=x", ok("one")).assert_body("one");
}

#[test]
fn routes_merge_with_the_site_key_by_key_and_reasons_to_bypass_add_up() {
    let site = Scenario::start(
        "cache = { ttl = '1m', bypass_cookies = ['a'] }
         [[site.route]]
         path = '/admin/'
         cache.bypass = true
         [[site.route]]
         extensions = ['png']
         cache = { ttl = '1h', bypass_cookies = ['b'] }",
    );
    for (target, ttl) in [("/page", 60), ("/logo.png", 3600)] {
        site.fetch(target, answer(200, ""));
        site.get(target).assert_header("Cache-Status", &format!("forecourt; hit; ttl={ttl}"));
    }
    for cookie in ["a=1", "b=1"] {
        site.fetch(get("/logo.png").cookie(cookie), ok("")).assert_reason("bypass-cookie");
    }
    site.fetch("/admin/logo.png", ok("")).assert_reason("bypass");
}

#[test]
fn obey_requests_says_who_can_force_a_refresh() {
    for (setting, for_purgers, for_strangers) in
        [("nobody", false, false), ("purgers", true, false), ("everyone", true, true)]
    {
        let site = Scenario::start(&format!("cache.obey_requests = '{setting}'"));
        site.fetch("/", ok("old"));
        let reload = get("/").header("Cache-Control", "no-cache");
        let strangers = reload.clone().header("X-Forwarded-For", "192.0.2.1");
        for (request, is_obeyed) in [(strangers, for_strangers), (reload, for_purgers)] {
            if is_obeyed {
                site.fetch(request, ok("new")).assert_reason("requested");
                site.get("/").assert_hit().assert_body("new");
            } else {
                site.get(request).assert_hit().assert_body("old");
            }
        }
    }
}

#[test]
fn obeyed_requests_can_limit_or_extend_the_age() {
    let site = Scenario::start("cache.obey_requests = 'everyone'");
    let asking = |directives| get("/").header("Cache-Control", directives);
    site.fetch("/", ok("one"));
    site.advance(30);
    site.get(asking("max-age=30, min-fresh=20")).assert_hit();
    site.fetch(asking("max-age=29"), ok("two")).assert_reason("requested");
    site.fetch(asking("min-fresh=61"), ok("three")).assert_reason("requested");
    site.advance(70);
    site.get(asking("max-stale=10")).assert_reason("stale-accepted").assert_body("three");
}

#[test]
fn litespeed_plug_in_is_switched_on_and_its_pages_go_to_anonymous_visitors_only() {
    let site = Scenario::start("cache.litespeed = true");
    let saying = |word, body| answer(200, body).header("X-LiteSpeed-Cache-Control", word);
    let visitor = site.send("/");
    let exchange = site.origin.next();
    assert_eq!(exchange.header("X-LSCACHE"), Some("on"));
    exchange.reply(saying("public,max-age=600", "page"));
    visitor.reply().assert_no_header("X-LiteSpeed-Cache-Control");
    site.fetch(get("/").cookie("_lscache_vary=x"), saying("public,max-age=600", "ann")).assert_body("ann");
    site.get("/").assert_hit().assert_body("page");
    let for_phones = saying("public,max-age=600", "").header("X-LiteSpeed-Vary", "value=ismobile");
    site.fetch("/mobile", for_phones).assert_reason("no-store");
    site.fetch("/cart", saying("private,max-age=600", "")).assert_reason("private");
    site.fetch("/form", saying("no-cache", "").cache_control("max-age=60")).assert_reason("no-store");
}
