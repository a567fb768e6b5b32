//! The fast path and the full path give the same response, and a request that moves from one to the other takes no step
//! twice.

use crate::harness::{Ask, Scenario, Setup, get, ok};

/// A range in an unknown unit is ignored, but only the full path looks at a range at all.
fn by_full_path(request: Ask) -> Ask {
    request.header("Range", "pages=1")
}

#[test]
fn both_paths_send_the_same_response() {
    let text = "some words ".repeat(200);
    let settings =
        ["", "deny = '192.0.2.1'", "expires = '1h'\nresponse_headers = { X-Own = '1', X-Origin = false }"];
    for setting in settings {
        let site = Scenario::with_files(&format!("root = 'public'\n{setting}"), &[("public/a.txt", &text)]);
        let page = ok(&text).header("ETag", "\"a\"").header("Content-Type", "text/plain");
        site.fetch("/page", page.header("X-Origin", "1"));
        site.wait_for_fetches();
        for (target, coding) in
            [("/page", "identity"), ("/page", "gzip"), ("/a.txt", "identity"), ("/a.txt", "gzip")]
        {
            for (etag, status) in [("\"other\"", 200), ("*", 304)] {
                let request = || get(target).header("Accept-Encoding", coding).header("If-None-Match", etag);
                // The full path comes first, since it makes the compressed copy.
                let (full, fast) = (site.get(by_full_path(request())), site.get(request()));
                fast.assert_status(status).assert_body(&full.body);
                let [fast_head, full_head] = [&fast, &full].map(|reply| format!("{:?}", reply.head));
                assert_eq!(fast_head, full_head, "{setting}: {target} in {coding}");
                assert_eq!(fast.header("ETag").unwrap().starts_with("W/"), coding == "gzip");
            }
        }
    }
}

#[test]
fn a_request_uses_up_one_of_its_rate_on_either_path() {
    let site = Scenario::start("rate = { limit = '1/h', burst = 4 }");
    site.fetch("/", ok("page")).assert_status(200);
    site.get("/").assert_hit();
    site.get(by_full_path(get("/"))).assert_hit();
    site.get(get("/").header("If-None-Match", "*")).assert_status(304);
    site.get("/").assert_status(429);
}

#[test]
fn a_guard_comes_before_a_304() {
    let mut site = Scenario::start("");
    site.fetch("/", ok("page").header("ETag", "\"a\""));
    let revalidation = || get("/").header("If-None-Match", "\"a\"");
    site.get(revalidation()).assert_status(304);
    site.reload(Setup::site("deny = '127.0.0.1'"));
    site.get(revalidation()).assert_status(403).assert_no_header("ETag");
}
