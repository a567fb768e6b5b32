//! `cache.ask_as_stranger` and `cache.key_headers`: pages that depend on the visitor without saying so.

use crate::harness::{Answer, Ask, Reply, Scenario, answer, ask, get, gzip};

const SOMETIMES: &str = "cache = { default_ttl = '1h', ask_as_stranger = 'sometimes' }";
const ALWAYS: &str = "cache = { default_ttl = '1h', ask_as_stranger = 'always' }";
const NAMES: [&str; 5] = ["ant", "bee", "cat", "dog", "eel"];

fn html(title: &str, text: &str) -> Answer {
    let page = format!("<title>{title}</title><body>the same menu as on every other page {text}");
    answer(200, page).header("Content-Type", "text/html")
}

/// The origin is asked for the visitor, and then as a stranger once for each of `theirs`.
#[track_caller]
fn checked<const N: usize>(
    site: &Scenario,
    request: impl Into<Ask>,
    own: Answer,
    theirs: [Answer; N],
) -> Reply {
    let pending = site.send(request);
    site.origin.next().reply(own);
    for answer in theirs {
        let exchange = site.origin.next();
        assert_eq!(exchange.header("X-Forwarded-For"), Some("192.0.2.1"));
        assert_eq!(exchange.header("CF-Connecting-IP"), None);
        exchange.reply(answer);
    }
    pending.reply()
}

fn prove_open(site: &Scenario) {
    for name in NAMES {
        checked(site, &*format!("/{name}"), html(name, "at 12:01"), [html(name, "at 12:02")]);
        site.get(&*format!("/{name}")).assert_hit();
    }
}

#[test]
fn an_open_site_is_only_sampled_until_the_next_purge() {
    let site = Scenario::start(SOMETIMES);
    prove_open(&site);
    site.fetch("/a", html("a", ""));
    site.advance(10);
    checked(&site, "/b", html("b", ""), [html("b", "")]);
    site.fetch("/c", html("c", ""));
    site.get(ask("PURGE", "/c")).assert_status(200);
    checked(&site, "/c", html("c", ""), [html("c", "")]);
}

#[test]
fn a_purge_that_is_only_for_content_starts_no_new_checks() {
    let site = Scenario::start(SOMETIMES);
    prove_open(&site);
    site.fetch("/a", html("a", ""));
    site.get(ask("PURGE", "/a").header("Forecourt-Changes", "content")).assert_status(200);
    site.fetch("/a", html("edited", ""));
    site.get("/a").assert_hit();
}

#[test]
fn an_edit_during_the_first_render_is_no_refusal() {
    let site = Scenario::start(SOMETIMES);
    let pending = site.send("/a");
    let first = site.origin.next();
    site.get(ask("PURGE", "/a")).assert_status(200);
    first.reply(html("before", ""));
    site.origin.next().reply(html("after", ""));
    pending.reply().assert_status(200);
    prove_open(&site);
    site.fetch("/b", html("b", ""));
}

#[test]
fn neither_one_page_at_many_urls_nor_an_api_shows_that_a_site_is_open() {
    let site = Scenario::start(SOMETIMES);
    for name in NAMES {
        let json = || answer(200, format!("[\"{name}\"]")).header("Content-Type", "application/json");
        checked(&site, &*format!("/api/{name}"), json(), [json()]);
        checked(&site, &*format!("/{name}"), html("Coming soon", ""), [html("Coming soon", "")]);
    }
    checked(&site, "/plans", html("Plans", ""), [html("Coming soon", "")]).assert_reason("stranger-refused");
    // Whoever is let in must not get the strangers' page from the cache.
    site.fetch("/plans", html("Coming soon", "")).assert_reason("stranger-refused");
}

#[test]
fn a_refusal_purges_the_host_and_has_every_page_checked() {
    for refusal in [
        answer(302, "").header("Location", "/login"),
        answer(403, ""),
        answer(503, ""),
        html("Plans", "").cache_control("no-store"),
        html("Plans", "<input type='password'>"),
    ] {
        let site = Scenario::start(SOMETIMES);
        prove_open(&site);
        site.advance(10);
        let office = get("/plans").header("CF-Connecting-IP", "198.51.100.7");
        let reply = checked(&site, office, html("Plans", "secret"), [refusal]);
        assert!(reply.assert_reason("stranger-refused").text().contains("secret"));
        site.wait_for_log("a stranger got");
        prove_open(&site);
        checked(&site, "/open", html("Open", ""), [html("Open", "")]);
        site.fetch("/a.png", answer(200, "").header("Content-Type", "image/png")).assert_reason("unchecked");
    }
}

#[test]
fn a_small_difference_is_chance_only_if_strangers_pages_differ_too() {
    let site = Scenario::start(ALWAYS);
    let [own, one, other] = ["secret", "ant", "bee"].map(|text| move || html("Post", text));
    checked(&site, "/", own(), [one(), one()]).assert_reason("stranger-refused");
    checked(&site, "/", own(), [one(), other()]);
    site.get("/").assert_hit();
}

#[test]
fn a_check_that_fails_stores_nothing_and_purges_nothing() {
    let site = Scenario::start(SOMETIMES);
    let packed =
        |text| answer(200, gzip(text)).header("Content-Type", "text/html").header("Content-Encoding", "gzip");
    checked(&site, "/a", packed(b"made at 1"), [packed(b"made at 22")]);
    checked(&site, "/b", html("b", ""), [answer(500, "")]).assert_status(200).assert_reason("unchecked");
    site.get("/a").assert_hit();
}

#[test]
fn a_download_or_an_answer_that_is_not_stored_is_asked_for_once() {
    let site = Scenario::start(SOMETIMES);
    site.fetch("/file", html("a", "").header("Content-Disposition", "attachment"));
    site.fetch("/confirm?token=1", html("Done", "").cache_control("no-store"));
    assert_eq!(site.origin.requests_seen(), 2);
}

#[test]
fn each_value_of_a_key_header_has_its_own_copy() {
    let site = Scenario::start("cache = { default_ttl = '1h', key_headers = 'CF-IPCountry' }");
    let from = |country| get("/").header("cf-ipcountry", country);
    for country in ["DE", "US"] {
        site.fetch(from(country), answer(200, country));
    }
    site.fetch("/", answer(200, "anywhere")).assert_reason("other-variant");
    site.get(from("DE")).assert_hit().assert_body("DE");
}
