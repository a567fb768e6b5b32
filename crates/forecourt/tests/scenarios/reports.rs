//! The headers in which an application reports what its pages depend on, and what it has changed.

use forecourt_wire::http1::Framing;

use crate::harness::{Answer, Reply, Scenario, Setup, answer, ask, get, ok, redirect};

const REPORTS: [(&str, &str); 6] = [
    ("Forecourt-Depends", "the page /a"),
    ("Forecourt-Fallback", "raw SQL"),
    ("Forecourt-Cause", "POST /a"),
    ("Forecourt-Max-Age", "600"),
    ("Forecourt-Changes", "reported"),
    ("Surrogate-Key", "a b"),
];

fn with_reports(answer: Answer) -> Answer {
    REPORTS.iter().fold(answer, |answer, (name, value)| answer.header(name, value))
}

#[track_caller]
fn assert_hidden(reply: &Reply) {
    REPORTS.iter().for_each(|(name, _)| _ = reply.assert_no_header(name));
}

#[test]
fn no_report_reaches_a_client() {
    let site = Scenario::start("");
    assert_hidden(&site.fetch("/a", with_reports(ok("page").header("ETag", "\"1\""))));
    assert_hidden(site.get("/a").assert_hit());
    assert_hidden(site.get(ask("HEAD", "/a")).assert_hit());
    assert_hidden(site.get(get("/a").header("If-None-Match", "\"1\"")).assert_status(304));
    assert_hidden(site.get(get("/a").header("Range", "bytes=0-1")).assert_status(206));
    assert_hidden(&site.fetch("/private", with_reports(ok("own").cache_control("private"))));
    assert_hidden(&site.fetch("/broken", with_reports(answer(500, ""))));
    assert_hidden(&site.fetch(ask("POST", "/form").body("x"), with_reports(redirect("/a"))));
    let template = with_reports(ok("<!--esi page-->").header("Surrogate-Control", "content=\"ESI/1.0\""));
    assert_hidden(&site.fetch("/template", template));
    assert_hidden(&site.get("/template"));

    let mut pending = site.connect().send("/hinted");
    let mut exchange = site.origin.next();
    exchange.begin(with_reports(answer(103, "").header("Link", "</a.css>; rel=preload")), Framing::Absent);
    assert_hidden(pending.next_head().unwrap().assert_status(103));
    exchange.reply(ok("page"));
}

#[test]
fn no_report_reaches_a_client_with_the_result_of_a_job() {
    let site = Scenario::with(Setup::top("[queue.slow]").with_site("job = 'slow'"));
    let result = site.get(ask("POST", "/export").body("x").later()).job();
    site.origin.next().reply(with_reports(ok("done")));
    assert_hidden(site.get(result).assert_body("done"));
}

#[test]
fn time_limit_beats_min_ttl_and_leaves_no_grace_but_covers_an_outage() {
    let site = Scenario::start("cache = { min_ttl = '1h', grace = '1m' }");
    let limited = |body| ok(body).header("Forecourt-Max-Age", "100").header("ETag", "\"1\"");
    site.fetch("/events", limited("today"));
    site.advance(99);
    site.get("/events").assert_hit();
    site.advance(1);
    site.fetch("/events", answer(503, "")).assert_body("today");
    site.advance(3);
    let pending = site.send("/events");
    let exchange = site.origin.next();
    assert_eq!(exchange.header("If-None-Match"), None);
    exchange.reply(limited("tomorrow"));
    pending.reply().assert_reason("expired").assert_body("tomorrow");
}

#[test]
fn time_limit_prolongs_nothing_and_ends_the_grace() {
    let site = Scenario::start("cache.grace = '1m'");
    for target in ["/a", "/b"] {
        site.fetch(target, ok("old").header("Forecourt-Max-Age", "70"));
    }
    site.advance(69);
    site.get("/a").assert_reason("grace");
    site.origin.next().reply(ok("new"));
    site.advance(1);
    site.fetch("/b", ok("new")).assert_body("new");
    for value in ["0", "soon", "-1"] {
        site.fetch("/c", ok("now").header("Forecourt-Max-Age", value)).assert_reason("zero-lifetime");
    }
    site.fetch("/d", ok("page").header("Forecourt-Max-Age", "99999999999999999999999"));
    site.get("/d").assert_hit();
}

#[test]
fn write_evicts_nothing_if_the_application_reports_its_changes() {
    let site = Scenario::start("");
    site.fetch("/login", ok("form"));
    site.fetch("/home", ok("home"));
    for word in ["reported", "wrote"] {
        site.fetch(ask("POST", "/login").body("x"), redirect("/home").header("Forecourt-Changes", word));
        site.get("/login").assert_hit();
        site.get("/home").assert_hit();
    }
    site.fetch(ask("POST", "/login").body("x"), redirect("/home").header("Forecourt-Changes", "unknown"));
    site.fetch("/home", ok("home")).assert_reason("not-cached");
}

#[test]
fn refill_and_audit_leave_the_stored_pages_in_use() {
    let mut site = Scenario::start("");
    site.fetch("/a", ok("page"));
    site.reload(Setup::site("cache = { refill = true, audit = true }"));
    site.get("/a").assert_hit();
}

#[test]
fn tags_cost_their_bytes_in_memory_and_no_more() {
    let site = Scenario::start("");
    let tags: Vec<_> = (0..60).map(|number| format!("o{number:07x}")).collect();
    let tags = tags.join(" ");
    site.fetch("/plain", ok("page"));
    let plain = site.report().cache.bytes;
    site.fetch("/other", ok("page").header("Surrogate-Key", &tags).header("Forecourt-Changes", "reported"));
    // The allocator rounds to 16 bytes.
    let extra = site.report().cache.bytes - 2 * plain;
    assert!(extra.abs_diff(format!("Surrogate-Key: {tags}\r\n").len() as u64) < 16, "{extra}");
}
