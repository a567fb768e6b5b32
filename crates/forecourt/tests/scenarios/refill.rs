//! After a purge, the pages that were popular come back by themselves. Refills go in order of popularity, so a page
//! that is expected last shows that no more popular one was fetched.

use crate::harness::{Answer, Ask, Scenario, Setup, answer, ask, get, ok, page, wait_until};

const REFILL: &str = "cache.refill = true";

fn store(site: &Scenario, request: impl Into<Ask>, answer: Answer, hits: usize) {
    let request = request.into();
    site.fetch(request.clone(), answer);
    site.wait_for_fetches();
    (0..hits).for_each(|_| _ = site.get(request.clone()).assert_hit());
}

fn purge_all(site: &Scenario) {
    site.get(ask("PURGE", "/.*")).assert_status(200);
}

#[track_caller]
fn wait_for_refills(site: &Scenario, stored: u64) {
    wait_until("the refills have ended", || {
        let refills = site.report().refills;
        (refills.stored, refills.waiting) == (stored, 0)
    });
}

#[test]
fn popular_pages_come_back_in_order_of_popularity() {
    let site = Scenario::start(REFILL);
    for (target, hits) in [("/c", 2), ("/unread", 0), ("/a", 40), ("/once", 1), ("/b", 9)] {
        store(&site, target, ok("old").header("ETag", "\"1\""), hits);
    }
    purge_all(&site);
    for line in ["GET /a", "GET /b", "GET /c"] {
        let refill = site.origin.expect(line);
        assert_eq!((refill.header("If-None-Match"), refill.header("X-Real-IP")), (None, Some("192.0.2.1")));
        assert_eq!(site.report().cache.fetching, 1);
        refill.reply(ok("new"));
    }
    wait_for_refills(&site, 3);
    ["/a", "/b", "/c"].into_iter().for_each(|target| _ = site.get(target).assert_hit().assert_body("new"));
    assert_eq!(site.origin.requests_seen(), 8);
}

#[test]
fn page_that_nobody_reads_any_more_stops_coming_back() {
    let site = Scenario::start(REFILL);
    store(&site, "/fading", ok("page"), 5);
    for round in 1..=2 {
        purge_all(&site);
        site.origin.expect("GET /fading").reply(ok("page"));
        wait_for_refills(&site, round);
    }
    store(&site, "/read", ok("page"), 2);
    purge_all(&site);
    site.origin.expect("GET /read").reply(ok("page"));
    wait_for_refills(&site, 3);
}

#[test]
fn refill_waits_until_no_visitor_wants_the_pool() {
    let site = Scenario::with(Setup::pool("max_active = 2").with_site(REFILL));
    store(&site, "/popular", ok("old"), 3);
    store(&site, "/wanted", ok("old"), 9);
    let (visitor, slow) = (site.send("/slow?"), site.origin.expect("GET /slow?"));
    site.get(ask("PURGE", "/popular"));
    site.get(ask("PURGE", "/wanted"));
    wait_until("both pages wait", || site.report().refills.waiting == 2);
    // Nothing shows that a refill has not started, so let its delay pass.
    std::thread::sleep(std::time::Duration::from_millis(800));
    site.fetch("/wanted", ok("by a visitor")).assert_body("by a visitor");
    assert_eq!((site.origin.requests_seen(), site.report().refills.waiting), (4, 2));

    slow.reply(ok(""));
    visitor.reply();
    site.origin.expect("GET /popular").reply(ok("new"));
    wait_for_refills(&site, 1);
    assert_eq!(site.report().refills.unneeded, 1);
}

#[test]
fn each_popular_variant_is_asked_for_as_its_visitors_did() {
    let site = Scenario::start("cache = { refill = true, key_cookies = 'lang', ignore_cookies = '_ga' }");
    let varying = |body| ok(body).header("Vary", "X-Device, Accept");
    let phone = get("/").header("X-Device", "phone").cookie("lang=de; _ga=1");
    let json = get("/").header("Accept", "application/json");
    store(&site, phone.clone(), varying("old"), 6);
    store(&site, json.clone(), varying("old"), 3);
    store(&site, get("/").header("X-Device", "watch"), varying("old"), 0);
    purge_all(&site);
    for (expected, body) in
        [([Some("phone"), Some("lang=de"), None], "phone"), ([None, None, Some("application/json")], "json")]
    {
        let refill = site.origin.next();
        assert_eq!(["X-Device", "Cookie", "Accept"].map(|name| refill.header(name)), expected);
        refill.reply(varying(body));
    }
    wait_for_refills(&site, 2);
    site.get(phone).assert_hit().assert_body("phone");
    site.get(json).assert_hit().assert_body("json");
}

#[test]
fn pages_that_are_personal_or_write_or_had_expired_are_left_to_their_visitors() {
    let routes = "route = [{ path = '/own', cache = { per_visitor = 'id', ttl = '1h' } }, \
                  { path = '/off', cache.refill = false }, \
                  { path = '/beta', when.request.X-Beta = '', cache.grace = '1s' }]";
    let site = Scenario::start(&format!("{REFILL}\n{routes}"));
    store(&site, "/expired", ok("page"), 5);
    site.advance(61);
    store(&site, get("/own").cookie("id=1"), ok("mine"), 5);
    store(&site, get("/member").cookie("session=1"), ok("page").cache_control("public, max-age=60"), 5);
    store(&site, "/counter", ok("page").header("Forecourt-Changes", "wrote"), 5);
    store(&site, "/off", ok("page"), 5);
    store(&site, get("/beta").header("X-Beta", "1"), ok("page"), 5);
    store(&site, "/public", ok("page"), 2);
    purge_all(&site);
    site.origin.expect("GET /public").reply(ok("page"));
    wait_for_refills(&site, 1);
}

#[test]
fn without_the_key_only_a_soft_purge_is_followed_by_a_refresh() {
    let site = Scenario::start("");
    store(&site, "/removed", ok("page"), 5);
    store(&site, "/stale", ok("page"), 2);
    site.get(ask("PURGE", "/removed"));
    site.get(ask("PURGE", "/stale").header("Fastly-Soft-Purge", "1"));
    site.origin.expect("GET /stale").reply(ok("page"));
    wait_for_refills(&site, 1);
}

#[test]
fn page_comes_back_after_a_write_and_after_a_purge_during_its_refill() {
    let site = Scenario::start(REFILL);
    store(&site, "/a", ok("first"), 8);
    site.fetch(ask("POST", "/a").body("x"), answer(204, ""));
    let overtaken = site.origin.expect("GET /a");
    purge_all(&site);
    overtaken.reply(ok("second"));
    site.origin.expect("GET /a").reply(ok("third"));
    wait_for_refills(&site, 2);
    site.get("/a").assert_hit().assert_body("third");
}

#[test]
fn refill_that_fails_is_not_repeated_and_one_as_a_stranger_needs_no_second_render() {
    let mut site = Scenario::start(REFILL);
    store(&site, "/broken", page("old"), 5);
    store(&site, "/a", page("old"), 2);
    site.reload(Setup::site("cache = { refill = true, ask_as_stranger = 'always' }"));
    purge_all(&site);
    site.origin.expect("GET /broken").reply(answer(500, ""));
    site.origin.expect("GET /a").reply(page("new"));
    wait_for_refills(&site, 1);
    site.get("/a").assert_hit().assert_body("new");
    assert_eq!((site.report().refills.failed, site.origin.requests_seen()), (1, 4));
}
