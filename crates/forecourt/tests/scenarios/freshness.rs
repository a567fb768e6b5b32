//! What is stored, and for how long it is fresh, when no setting says otherwise.

use crate::harness::{Answer, Scenario, answer, get, ok};

/// It is a hit for exactly this long.
#[track_caller]
fn assert_lives(site: &Scenario, target: &str, answer: Answer, seconds: u64) {
    site.fetch(target, answer);
    site.advance(seconds - 1);
    site.get(target).assert_hit();
    site.advance(1);
    site.fetch(target, ok("next")).assert_body("next");
}

#[track_caller]
fn assert_not_stored(site: &Scenario, target: &str, answer: Answer, reason: &str) {
    site.fetch(target, answer.clone()).assert_reason(reason);
    site.fetch(target, answer).assert_reason(reason);
}

#[test]
fn cache_status_and_age_follow_a_page_through_its_life() {
    let site = Scenario::start("");
    let miss = "forecourt; fwd=uri-miss; fwd-status=200; stored; ttl=60; detail=not-cached";
    site.fetch("/", ok("one")).assert_header("Cache-Status", miss).assert_no_header("Age");
    site.advance(20);
    site.get("/").assert_header("Cache-Status", "forecourt; hit; ttl=40").assert_header("Age", "20");
    site.advance(40);
    let expired = "forecourt; fwd=stale; fwd-status=200; stored; ttl=60; detail=expired";
    site.fetch("/", ok("two")).assert_header("Cache-Status", expired);
}

#[test]
fn s_maxage_outranks_max_age_which_outranks_expires() {
    let site = Scenario::start("");
    assert_lives(&site, "/a", ok("").cache_control("max-age=5, s-maxage=30"), 30);
    assert_lives(&site, "/b", ok("").header("Expires", &site.date(3600)), 60);
    assert_lives(&site, "/c", answer(200, "").header("Expires", &site.date(90)), 90);
    assert_lives(&site, "/d", ok("").cache_control("MAX-AGE=\"50\", max-age=70"), 50);
}

#[test]
fn expires_is_measured_on_the_origins_clock() {
    let site = Scenario::start("");
    let ahead = answer(200, "").header("Date", &site.date(3600)).header("Expires", &site.date(3630));
    assert_lives(&site, "/", ahead, 30);
}

#[test]
fn invalid_or_past_expires_means_stale() {
    let site = Scenario::start("");
    for (number, date) in ["0", "-1", "tomorrow", &site.date(-5)].into_iter().enumerate() {
        assert_not_stored(
            &site,
            &format!("/{number}"),
            answer(200, "").header("Expires", date),
            "zero-lifetime",
        );
    }
}

#[test]
fn time_in_earlier_caches_counts() {
    let site = Scenario::start("");
    site.fetch("/a", ok("").header("Age", "45")).assert_header("Age", "45");
    site.advance(5);
    site.get("/a").assert_hit().assert_header("Age", "50");
    assert_lives(&site, "/b", ok("").header("Age", "45"), 15);
    assert_not_stored(&site, "/c", ok("").header("Age", "99999999999999999999"), "zero-lifetime");
    assert_not_stored(&site, "/d", ok("").header("Date", &site.date(-600)), "zero-lifetime");
}

#[test]
fn heuristic_lifetime_is_a_tenth_of_the_time_unchanged_and_a_day_at_most() {
    let site = Scenario::start("");
    assert_lives(&site, "/a", answer(200, "").header("Last-Modified", &site.date(-1000)), 100);
    assert_lives(&site, "/b", answer(404, "").header("Last-Modified", &site.date(-100_000_000)), 86_400);
}

#[test]
fn no_lifetime_is_invented() {
    let site = Scenario::start("");
    assert_not_stored(&site, "/a", answer(200, ""), "no-lifetime");
    assert_not_stored(&site, "/b", answer(302, "").header("Last-Modified", &site.date(-1000)), "status");
    assert_lives(&site, "/c", answer(302, "").cache_control("max-age=10"), 10);
}

#[test]
fn origin_can_forbid_storing() {
    let site = Scenario::start("");
    for word in ["no-store", "private", "no-cache"] {
        assert_not_stored(
            &site,
            &format!("/{word}"),
            ok("").cache_control(&format!("max-age=60, {word}")),
            word,
        );
    }
}

#[test]
fn must_understand_lifts_no_store_for_known_statuses_only() {
    let site = Scenario::start("");
    let directives = "max-age=60, no-store, must-understand";
    assert_lives(&site, "/known", answer(200, "").cache_control(directives), 60);
    assert_not_stored(&site, "/unknown", answer(599, "").cache_control(directives), "status");
}

#[test]
fn cdn_cache_control_stands_in_for_cache_control_unless_it_is_malformed() {
    let site = Scenario::start("");
    let for_cdn = ok("").cache_control("no-store").header("CDN-Cache-Control", "max-age=600");
    assert_lives(&site, "/a", for_cdn, 600);
    assert_lives(&site, "/b", ok("").header("CDN-Cache-Control", "max-age=600, &&&"), 60);
    assert_not_stored(&site, "/c", ok("").header("CDN-Cache-Control", "private"), "private");
}

#[test]
fn surrogate_control_outranks_both_and_is_hidden() {
    let site = Scenario::start("");
    let aimed = |value| ok("").header("CDN-Cache-Control", "max-age=5").header("Surrogate-Control", value);
    site.fetch("/", aimed("max-age=300")).assert_no_header("Surrogate-Control");
    site.get("/")
        .assert_hit()
        .assert_no_header("Surrogate-Control")
        .assert_header("Cache-Control", "max-age=60");
    assert_lives(&site, "/a", aimed("max-age=300"), 300);
    assert_lives(&site, "/b", aimed("max-age=300, max-age=20;forecourt"), 20);
    assert_lives(&site, "/c", aimed("max-age=300;another"), 5);
    assert_not_stored(&site, "/d", aimed("no-store"), "no-store");
}

#[test]
fn only_if_cached_never_reaches_the_origin() {
    let site = Scenario::start("");
    let request = || get("/").only_if_cached();
    site.get(request()).assert_status(504).assert_reason("only-if-cached");
    site.fetch("/", ok("page"));
    site.get(request()).assert_hit().assert_body("page");
}

#[test]
fn answer_to_a_no_store_request_is_not_kept() {
    let site = Scenario::start("");
    site.fetch(get("/").header("Cache-Control", "no-store"), ok("one")).assert_reason("no-store");
    site.fetch("/", ok("two")).assert_reason("not-cached");
}
