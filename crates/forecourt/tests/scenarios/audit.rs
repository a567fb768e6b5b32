//! The audit renders stored pages again, and finds those that have changed without a purge.

use std::time::Duration;

use forecourt_admin::diagnose;
use forecourt_server::insight::AuditCounts;

use crate::harness::{
    Answer, Ask, Exchange, Scenario, Setup, answer, ask, get, gzip, page, prose, wait_until,
};

const AUDIT: &str = "cache.audit = true";

fn lasting(body: impl AsRef<[u8]>) -> Answer {
    page(body).cache_control("max-age=31536000")
}

fn store(site: &Scenario, request: impl Into<Ask>, answer: Answer) {
    let request = request.into();
    site.fetch(request.clone(), answer);
    site.wait_for_fetches();
    site.get(request).assert_hit();
}

/// A site whose pool never times out, however the clock steps.
fn start(site: &str) -> Scenario {
    Scenario::with(Setup::pool("max_active = 8\ntimeout = '1000h'").with_site(site))
}

/// Lets time pass until the audit asks the origin. A step that falls into a render lengthens the rest after it, so the
/// clock stands still while the pool is in use, and the steps grow.
#[track_caller]
fn next_render(site: &Scenario) -> Exchange {
    let (mut render, mut step) = (None, 15);
    wait_until("the audit renders a page", || {
        if site.report().pools[0].servers[0].active == 0 {
            step = (step * 2).min(1000);
            site.advance(step);
        }
        std::thread::sleep(Duration::from_millis(150));
        render = site.origin.try_next();
        render.is_some()
    });
    let render = render.unwrap();
    assert_eq!(render.header("cache-control"), Some("no-cache"));
    render
}

/// Answers a render of the audit, and waits until the audit has compared it.
#[track_caller]
fn finish(site: &Scenario, render: Exchange, answer: Answer) {
    let before = site.report().audits.renders;
    render.reply(answer);
    wait_until("the render is compared", || site.report().audits.renders > before);
}

#[track_caller]
fn render(site: &Scenario, answer: Answer) {
    finish(site, next_render(site), answer);
}

/// Waits until so many pages were the same, changed, random and inconclusive.
#[track_caller]
fn wait_for_results(site: &Scenario, expected: [u64; 4]) {
    wait_until(&format!("the audit's results are {expected:?}"), || {
        let AuditCounts { same, changed, random, inconclusive, .. } = site.report().audits;
        [same, changed, random, inconclusive] == expected
    });
}

/// Gives the audit several chances to start, each after this many seconds, and asserts that it takes none.
#[track_caller]
fn assert_no_render(site: &Scenario, seconds: u64) {
    let before = site.origin.requests_seen();
    for _ in 0..4 {
        site.advance(seconds);
        std::thread::sleep(Duration::from_millis(250));
    }
    assert_eq!(site.origin.requests_seen(), before);
}

#[test]
fn page_that_has_changed_without_a_purge_is_replaced_counted_and_named() {
    let site = start(AUDIT);
    let old = lasting("old").header("ETag", "\"1\"").header("Forecourt-Depends", "the page /a");
    store(&site, "/a?token=hunter2", old);
    let first = next_render(&site);
    assert_eq!((&*first.request.target, first.header("If-None-Match")), ("/a?token=hunter2", None));
    finish(&site, first, lasting("new"));
    site.get("/a?token=hunter2").assert_hit().assert_body("old");
    next_render(&site).reply(lasting("new"));
    site.origin.next().reply(lasting("new"));
    wait_for_results(&site, [0, 1, 0, 0]);
    site.get("/a?token=hunter2").assert_hit().assert_body("new");

    let shared = site.server().shared();
    let findings = diagnose(shared).findings;
    assert_eq!((findings.len(), &*findings[0].kind), (1, "changed-without-purge"));
    let evidence = &findings[0].evidence[0];
    assert!(
        evidence.contains("example.test/a?token=- was found") && evidence.ends_with("the page /a."),
        "{evidence}"
    );
    assert_eq!(shared.recent_purges("").unwrap().purges[0].cause, "the audit");
    site.wait_for_log("the audit has replaced example.test/a, which had changed without a purge");
}

#[test]
fn page_that_was_withdrawn_without_a_purge_is_removed() {
    let site = start(AUDIT);
    store(&site, "/a", lasting("secret"));
    render(&site, answer(403, "request 1"));
    next_render(&site).reply(answer(403, "request 2"));
    site.origin.next().reply(answer(403, ""));
    wait_for_results(&site, [0, 1, 0, 0]);
    site.fetch("/a", answer(403, "")).assert_status(403);
}

#[test]
fn page_that_differs_between_two_renders_is_random_and_left_alone() {
    let site = start(AUDIT);
    store(&site, "/a", lasting("1"));
    render(&site, lasting("2"));
    render(&site, lasting("3"));
    wait_for_results(&site, [0, 0, 1, 0]);
    assert_no_render(&site, 700);
    site.get("/a").assert_hit().assert_body("1");
    assert!(diagnose(site.server().shared()).findings.is_empty());
}

#[test]
fn templates_rewritten_pages_packed_pages_and_long_ones_are_found_the_same() {
    let html = "<!doctype html><html><head></head><body><img src='/a.png'></body></html>";
    let template = lasting("<!--esi a-->").header("Surrogate-Control", "content=\"ESI/1.0\"");
    let packed_at = |second: u8| {
        let mut packed = gzip(b"text");
        packed[4] = second;
        lasting(packed).header("Content-Encoding", "gzip")
    };
    let cases = [
        ("", template.clone(), template),
        ("assets.cdn = 'https://cdn.test'", lasting(html), lasting(html)),
        ("compress = false", packed_at(1), packed_at(2)),
        ("", lasting(prose(50_000)), lasting(prose(50_000))),
    ];
    for (settings, stored, fresh) in cases {
        let site = start(&format!("{AUDIT}\n{settings}"));
        store(&site, "/a", stored);
        render(&site, fresh);
        wait_for_results(&site, [1, 0, 0, 0]);
    }
}

#[test]
fn purge_during_or_between_the_renders_explains_the_change() {
    let site = start(AUDIT);
    store(&site, "/a", lasting("old"));
    let overtaken = next_render(&site);
    site.get(ask("PURGE", "/a"));
    overtaken.reply(lasting("new"));
    wait_for_results(&site, [0, 0, 0, 1]);

    store(&site, "/b", lasting("old"));
    render(&site, lasting("new"));
    let second = next_render(&site);
    site.get(ask("PURGE", "/b").header("Fastly-Soft-Purge", "1"));
    second.reply(lasting("new"));
    wait_for_results(&site, [0, 0, 0, 2]);
}

#[test]
fn failure_proves_nothing_and_a_side_effect_ends_a_pages_audits() {
    let site = start(AUDIT);
    store(&site, "/a", lasting("old"));
    render(&site, answer(503, ""));
    wait_for_results(&site, [0, 0, 0, 1]);
    site.advance(600);
    render(&site, lasting("new").header("Forecourt-Changes", "wrote"));
    wait_for_results(&site, [0, 0, 0, 2]);
    assert_no_render(&site, 700);
    site.get("/a").assert_hit().assert_body("old");
}

#[test]
fn request_that_may_have_a_side_effect_is_never_repeated() {
    let routes = "route = [{ path = '/off', cache.audit = false }]";
    let site = start(&format!("cache = {{ audit = true, drop_set_cookie = true }}\n{routes}"));
    store(&site, "/purges", lasting("page").header("X-LiteSpeed-Purge", "other"));
    store(&site, "/writes", lasting("page").header("Forecourt-Changes", "wrote"));
    store(&site, "/session", lasting("page").header("Set-Cookie", "id=1"));
    store(&site, "/unsubscribe?id=1", lasting("page"));
    store(&site, "/download", lasting("page").header("Content-Disposition", "attachment"));
    store(&site, get("/member").cookie("id=1"), page("page").cache_control("public, max-age=31536000"));
    store(&site, "/off", lasting("page"));
    site.fetch("/asked-once", lasting("page"));
    assert_no_render(&site, 700);
}

#[test]
fn audit_waits_for_an_idle_pool_and_rests_99_times_as_long_as_it_worked() {
    let site = start(AUDIT);
    store(&site, "/a", lasting("page"));
    store(&site, "/b", lasting("page"));
    let (visitor, slow) = (site.send(ask("POST", "/slow")), site.origin.next());
    assert_no_render(&site, 70);
    slow.reply(answer(204, ""));
    visitor.reply();

    let slow_render = next_render(&site);
    site.advance(20);
    slow_render.reply(lasting("page"));
    wait_for_results(&site, [1, 0, 0, 0]);
    assert_no_render(&site, 99 * 20 / 4 - 1);
    render(&site, lasting("page"));
    wait_for_results(&site, [2, 0, 0, 0]);
}
