//! How long a response is used.

use crate::harness::{Scenario, ok};

#[test]
fn stale_page_is_served_while_one_refresh_runs() {
    let site = Scenario::start("cache.grace = '1h'");
    site.fetch("/news", ok("old")).assert_reason("not-cached").assert_body("old");
    site.get("/news").assert_hit().assert_body("old");

    site.advance(61);
    site.get("/news").assert_reason("grace").assert_body("old");
    let refresh = site.origin.expect("GET /news");
    site.get("/news").assert_reason("grace").assert_body("old");
    refresh.reply(ok("new"));

    site.wait_for_fetches();
    site.get("/news").assert_hit().assert_body("new");
    assert_eq!(site.origin.requests_seen(), 2);
}
