//! Redirects, rewrites, headers, fixed responses, error pages and upload limits.

use crate::harness::{Scenario, answer, ask, get, ok};

#[test]
fn a_redirect_fills_in_captures_and_keeps_the_query() {
    let site = Scenario::with_routes(&[
        "path = '/old/', redirect = '/new/$rest'",
        r"pattern = '^/(?<year>\d+)/(\w+)$', redirect = { to = '/p/$2?y=${year}#top', status = 302 }",
        "path = '/bare', redirect = 'https://$host/clean?'",
    ]);
    site.get("/old/a%20b?x=1").assert_status(301).assert_header("Location", "/new/a%20b?x=1");
    site.get("/2020/hi?x=1").assert_status(302).assert_header("Location", "/p/hi?y=2020&x=1#top");
    site.get("/bare?x=1").assert_header("Location", "https://example.test/clean").assert_reason("redirect");
}

#[test]
fn a_host_redirect_keeps_the_path_as_it_was_sent() {
    let site = Scenario::without_pool("redirect = 'https://new.test'", &[]);
    for target in ["/", "/a/b?c=d", "/projects/a%2Fb;v=1", "//other.test/caf%c3%a9"] {
        site.get(target).assert_status(301).assert_header("Location", &format!("https://new.test{target}"));
    }
}

#[test]
fn captured_text_adds_no_header_and_names_no_host() {
    let site = Scenario::with_routes(&["pattern = '^/go(.*)$', redirect = '/$1'"]);
    for (target, location) in [
        ("/goa%0D%0ASet-Cookie:%20a=1", "/a%0D%0ASet-Cookie:%20a=1"),
        ("/go/other.test", "/other.test"),
        ("/go%2F%2Fother.test", "/other.test"),
        ("/go%5Cother.test", "/%5Cother.test"),
        ("/go%09/other.test", "/%09/other.test"),
        ("/goa%3Fb%23c", "/a%3Fb%23c"),
    ] {
        site.get(target).assert_header("Location", location).assert_no_header("Set-Cookie");
    }
}

#[test]
fn a_rewrite_changes_what_the_origin_is_asked_and_the_cache_goes_by_the_clients_url() {
    let site = Scenario::with_routes(&["pattern = '^/item/(.+)$', rewrite = '/catalogue?id=$1'"]);
    let pending = site.send("/item/7&admin=1%20?page=2");
    site.origin.expect("GET /catalogue?id=7%26admin%3D1%20&page=2").reply(ok("odd"));
    pending.reply().assert_body("odd");
    site.fetch("/item/7", ok("old"));
    site.get("/item/7").assert_hit().assert_body("old");
    site.get(ask("PURGE", "/item/7")).assert_status(200);
    site.fetch("/item/7", ok("new")).assert_body("new");
}

#[test]
fn captured_text_stays_in_the_rewrites_folder() {
    let settings = "root = 'public'\n[[site.route]]\npattern = '^/get-(.*)$'\nrewrite = '/open/$1'";
    let site = Scenario::without_pool(settings, &[("public/open/a.txt", "open"), ("public/b.txt", "other")]);
    site.get("/get-a.txt").assert_body("open");
    for target in ["/get-../b.txt", "/get-%2e%2e%2fb.txt", "/get-..%5Cb.txt"] {
        site.get(target).assert_status(400);
    }
    site.get("/get-%252e%252e/b.txt").assert_status(404);
}

#[test]
fn routes_are_matched_again_after_a_rewrite_unless_it_is_the_last() {
    let site = Scenario::with_routes(&[
        "path = '/a', rewrite = '/b?from=a'",
        "path = '/b', redirect = '/c'",
        "path = '/web/', rewrite = { to = '/web/v2/$rest', last = true }",
    ]);
    site.get("/a?x=1").assert_header("Location", "/c?from=a&x=1");
    let pending = site.send("/web/x");
    site.origin.expect("GET /web/v2/x").reply(ok(""));
    pending.reply().assert_status(200);
}

#[test]
fn a_rewrite_loop_ends_in_an_error_that_names_the_route() {
    let site = Scenario::with_routes(&["path = '/app/', rewrite = '/app/v2/$rest'"]);
    site.get("/app/x").assert_status(500).assert_reason("rewrite-loop");
    site.wait_for_log("the route for `/app/` on line");
}

#[test]
fn request_headers_are_set_and_removed() {
    let site = Scenario::start(
        "request_headers = { X-Site = 'site', X-Both = 'site', X-Debug = false }\n\
         [[site.route]]\npath = '/'\nrequest_headers = { X-Both = 'route' }",
    );
    let _pending = site.send(get("/").header("x-site", "client").header("X-Debug", "1"));
    let exchange = site.origin.next();
    let seen = ["X-Site", "X-Both", "X-Debug"].map(|name| exchange.header(name));
    assert_eq!(seen, [Some("site"), Some("route"), None]);
}

#[test]
fn response_headers_are_the_same_on_misses_hits_files_and_errors() {
    let settings = "root = 'public'\nresponse_headers = { X-Frame-Options = 'DENY', X-Powered-By = false, Link = ['a', 'b'] }\n\
         [[site.route]]\npath = '/gone'\nrespond = { status = 410 }";
    let site = Scenario::with_files(settings, &[("public/a.txt", "file")]);
    let page = ok("page").header("X-Powered-By", "PHP").header("x-frame-options", "ALLOW");
    let replies = [
        site.fetch("/", page.clone()),
        site.get("/"),
        site.get(get("/").header("Range", "bytes=0-1")),
        site.fetch(ask("POST", "/form").body("x"), page),
        site.get("/a.txt"),
        site.get("/gone"),
    ];
    replies[1].assert_hit();
    for reply in replies {
        let all = |name| reply.head.headers.all(forecourt_wire::Name::new(name)).collect::<Vec<_>>().concat();
        assert_eq!(["X-Frame-Options", "Link", "X-Powered-By"].map(all), [&b"DENY"[..], b"ab", b""]);
    }
}

#[test]
fn expires_never_makes_a_personal_response_public() {
    let site = Scenario::start("expires = '1h'");
    site.fetch("/shared", ok("")).assert_header("Cache-Control", "max-age=3600");
    site.get("/shared").assert_hit().assert_header("Cache-Control", "max-age=3600").assert_no_header("Age");
    site.fetch("/mine", ok("").cache_control("private"))
        .assert_header("Cache-Control", "private, max-age=3600");
    site.fetch("/secret", ok("").cache_control("no-store")).assert_header("Cache-Control", "no-store");
}

#[test]
fn default_expires_leaves_a_lifetime_of_the_origins_alone() {
    let site = Scenario::start("default_expires = '1h'");
    site.fetch("/silent", answer(200, "")).assert_header("Cache-Control", "private, max-age=3600");
    site.fetch("/own", ok("").cache_control("no-cache")).assert_header("Cache-Control", "no-cache");
    site.fetch("/dated", answer(200, "").header("Expires", "0")).assert_no_header("Cache-Control");
}

#[test]
fn further_directives_join_the_lifetime_of_a_good_response_only() {
    let lines = "root = 'public'\nexpires = '1h'\ncache_control = 'public, immutable'";
    let site = Scenario::without_pool(lines, &[("public/a.css", "")]);
    site.get("/a.css").assert_header("Cache-Control", "max-age=3600, public, immutable");
    assert!(!format!("{:?}", site.get("/b.css").assert_status(404).head.headers).contains("immutable"));
}

#[test]
fn a_fixed_response_needs_no_origin() {
    let site = Scenario::with_routes(&[
        "path = '/robots.txt', respond = 'Disallow: /'",
        "path = '/ping', respond = { status = 202, body = '{}' }, content_type = 'application/json'",
        "path = '/beacon', respond = { status = 204 }",
    ]);
    site.get("/robots.txt").assert_body("Disallow: /").assert_reason("fixed");
    site.get(ask("HEAD", "/robots.txt")).assert_header("Content-Length", "11").assert_body("");
    site.get("/ping").assert_status(202).assert_header("Content-Type", "application/json").assert_body("{}");
    site.get("/beacon").assert_status(204).assert_no_header("Content-Length");
}

#[test]
fn error_pages_replace_our_own_errors_and_not_the_origins() {
    let site = Scenario::with_files(
        "error_page = { 410 = 'gone.html', 5xx = 'down.html' }\n\
         [[site.route]]\npath = '/old'\nrespond = { status = 410 }\n\
         [[site.route]]\npath = '/api/'\nerror_page = 'error.json'",
        &[("gone.html", "gone"), ("down.html", "down"), ("error.json", "{}")],
    );
    site.get("/old").assert_status(410).assert_body("gone");
    let hung_up = |target| {
        let pending = site.send(target);
        drop(site.origin.next());
        pending.reply()
    };
    hung_up("/").assert_status(502).assert_body("down");
    hung_up("/api/a").assert_body("{}").assert_header("Content-Type", "application/json");
    site.fetch("/own", answer(500, "the origin's")).assert_body("the origin's");
}

#[test]
fn each_route_has_its_own_upload_limit() {
    let site = Scenario::start("max_body = 10\n[[site.route]]\npath = '/upload/'\nmax_body = 100");
    site.get(ask("POST", "/").body([0; 11])).assert_status(413);
    site.get(ask("POST", "/upload/../").body([0; 11])).assert_status(413);
    site.get(ask("POST", "/upload/").body([0; 101])).assert_status(413);
    site.fetch(ask("POST", "/upload/").body([0; 100]), ok("taken")).assert_body("taken");
}
