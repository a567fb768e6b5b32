//! Purged means gone, whatever is under way.

use forecourt_wire::http1::Framing;

use crate::harness::{Ask, Scenario, Setup, answer, ask, get, ok, page, prose, wait_until};

fn purge_tag(tag: &str) -> Ask {
    ask("PURGEKEYS", "/").header("xkey-purge", tag)
}

fn purges_of_a() -> [Ask; 4] {
    [ask("PURGE", "/a"), purge_tag("t"), ask("PURGE", "/.*"), ask("BAN", "/").header("X-Url", "a$")]
}

#[test]
fn purge_removes_every_variant_and_spelling_and_leaves_nothing_for_an_outage() {
    let site = Scenario::start("cache.grace = '1h'");
    let requests = [
        get("/a").header("Service", "x").header("Accept-Encoding", "gzip"),
        get("/a").header("Service", "y"),
        get("/%61"),
        get("/a").host("example.test:8080"),
    ];
    let others = [get("/a?page=2"), get("/ab"), get("/a").host("other.test")];
    for request in requests.iter().chain(&others) {
        site.fetch(request.clone(), page(prose(1000)).header("Vary", "Service").header("ETag", "\"a\""));
    }
    site.get(ask("PURGE", "/a")).assert_status(200).assert_reason("purge");
    for request in requests {
        let visitor = site.send(request);
        let exchange = site.origin.next();
        assert_eq!(exchange.header("If-None-Match"), None);
        exchange.reply(answer(503, "down"));
        visitor.reply().assert_status(503);
    }
    for request in others {
        site.get(request).assert_hit();
    }
}

#[test]
fn purge_of_what_is_not_cached_succeeds_and_does_not_touch_later_fetches() {
    let site = Scenario::start("cache.ignore_query = ['utm_*']");
    site.get(ask("PURGE", "/a")).assert_status(200);
    site.fetch("/a", ok("page"));
    site.get("/a").assert_hit();
    site.get(ask("PURGE", "/a?utm_source=x")).assert_status(200);
    site.fetch("/a", ok("new")).assert_body("new");
}

#[test]
fn answer_that_a_purge_overtakes_reaches_no_later_visitor() {
    for purge in purges_of_a() {
        let site = Scenario::start("");
        let early = site.send("/a");
        let held = site.origin.next();
        site.get(purge).assert_status(200);
        let late = site.send("/a");
        site.wait_for_waiters(1);
        held.reply(ok("v1").header("Surrogate-Key", "t"));
        site.origin.next().reply(ok("v2"));
        early.reply().assert_body("v1");
        late.reply().assert_body("v2");
        site.get("/a").assert_hit().assert_body("v2");
    }
}

#[test]
fn revalidation_that_a_purge_overtakes_does_not_bring_the_page_back() {
    for purge in purges_of_a() {
        for not_modified in [answer(304, ""), answer(304, "").header("Surrogate-Key", "other")] {
            let site = Scenario::start("");
            site.fetch("/a", ok("v1").header("ETag", "\"1\"").header("Surrogate-Key", "t"));
            site.advance(60);
            let early = site.send("/a");
            let held = site.origin.next();
            site.get(purge.clone()).assert_status(200);
            held.reply(not_modified);
            early.reply();
            site.fetch("/a", ok("v2")).assert_body("v2");
        }
    }
}

#[test]
fn body_that_is_arriving_when_it_is_purged_reaches_no_later_visitor() {
    for purge in purges_of_a() {
        let site = Scenario::start("");
        let mut early = site.send("/a");
        let mut held = site.origin.next();
        held.begin(ok("").header("Surrogate-Key", "t"), Framing::Length(2));
        held.write("v");
        early.read(1);
        site.get(purge).assert_status(200);
        site.fetch("/a", ok("v2")).assert_body("v2");
        held.write("1");
        early.reply().assert_body("v1");
        site.get("/a").assert_hit().assert_body("v2");
    }
}

#[test]
fn unrelated_purge_costs_a_fetch_in_flight_nothing() {
    let site = Scenario::start("");
    let early = site.send("/a");
    let held = site.origin.next();
    site.get(purge_tag("other")).assert_status(200);
    held.reply(ok("v1").header("Surrogate-Key", "t"));
    early.reply();
    wait_until("the purge is retired", || site.report().cache.purges_pending == 0);
    site.get("/a").assert_hit();
}

#[test]
fn last_tag_of_a_very_long_list_purges_and_a_longer_list_is_not_stored() {
    let site = Scenario::start("");
    let tags = |count: u32| (0..count).map(|number| format!("tag{number:06} ")).collect::<String>() + "last";
    site.fetch("/a", ok("v1").header("Cache-Tags", &tags(10_000)))
        .assert_status(200)
        .assert_no_header("Cache-Tags");
    site.get("/a").assert_hit();
    site.get(purge_tag("last")).assert_status(200);
    site.fetch("/a", ok("v2").header("Cache-Tags", &tags(30_000)))
        .assert_reason("too-many-tags")
        .assert_no_header("Cache-Tags")
        .assert_body("v2");
}

#[test]
fn soft_purge_leaves_a_copy_to_revalidate_and_to_cover_an_outage() {
    let site = Scenario::start("");
    site.fetch("/a", ok("v1").header("ETag", "\"1\""));
    site.get(ask("PURGE", "/a").header("Fastly-Soft-Purge", "1")).assert_status(200);
    site.fetch("/a", answer(503, "")).assert_body("v1");
    site.advance(2);
    site.fetch("/a", answer(304, "")).assert_reason("soft-purged").assert_body("v1");
    site.get("/a").assert_hit();
}

#[test]
fn after_a_soft_purge_popular_pages_are_refreshed_one_at_a_time() {
    let site = Scenario::start("");
    let popular = ["/a", "/b", "/c"];
    site.fetch("/unread", ok("old").header("xkey", "t"));
    for target in popular {
        site.fetch(target, ok("old").header("xkey", "t"));
        site.get(target);
        site.get(target);
    }
    site.get(ask("PURGEKEYS", "/").header("xkey-softpurge", "t")).assert_status(200);
    for done in 0..3 {
        let refresh = site.origin.next();
        assert!(popular.contains(&&*refresh.request.target), "{}", refresh.request.target);
        assert_eq!((site.origin.requests_seen(), site.report().cache.fetching), (5 + done, 1));
        refresh.reply(ok("new"));
    }
    site.wait_for_fetches();
    for target in popular {
        site.get(target).assert_hit().assert_body("new");
    }
    site.fetch("/unread", ok("new")).assert_reason("soft-purged");
}

#[test]
fn strangers_cannot_purge_in_any_dialect() {
    let site = Scenario::start("purge_path = '/purge/'");
    site.fetch("/a", ok("page").header("xkey", "t"));
    let others = [get("/purge/a"), ask("POST", "/service/1/purge_all").header("Fastly-Key", "k").body("")];
    for purge in purges_of_a().into_iter().chain(others) {
        for (name, value) in
            [("X-Forwarded-For", "127.0.0.1"), ("Forwarded", "for=192.0.2.1"), ("Via", "1.1 cdn")]
        {
            site.get(purge.clone().header(name, value)).assert_status(403).assert_reason("purge-forbidden");
        }
    }
    site.get("/a").assert_hit();
}

#[test]
fn purge_from_is_matched_against_the_client_that_a_trusted_proxy_names() {
    let from = |chain| ask("PURGE", "/").header("X-Forwarded-For", chain);
    let mut site = Scenario::with(Setup::top("purge_from = ['192.0.2.0/24']"));
    site.get(from("192.0.2.7")).assert_status(403);
    site.restart(Setup::top("purge_from = ['192.0.2.0/24']\ntrusted_proxies = ['127.0.0.1']"));
    site.get(from("192.0.2.7")).assert_status(200);
    site.get(from("198.51.100.7")).assert_status(403);
    site.get(from("192.0.2.7, 198.51.100.7")).assert_status(403);
}

#[test]
fn full_ledger_purges_too_much_rather_than_too_little() {
    let site = Scenario::with(Setup::top("memory = '16MB'"));
    for tag in ["first", "last", "unnamed"] {
        site.fetch(&*format!("/{tag}"), ok("old").header("xkey", tag));
    }
    let filler: String = (0..5000).map(|number| format!("t{number} ")).collect();
    site.get(purge_tag(&format!("first {filler}last"))).assert_status(200);
    assert!(site.report().cache.purges_pending < 2000);
    for target in ["/first", "/last", "/unnamed"] {
        site.fetch(target, ok("new")).assert_body("new");
        site.get(target).assert_hit();
    }
}
