//! `X-Accel-Redirect`, `X-Sendfile` and `internal` routes.

use forecourt_wire::http1::Framing;

use crate::harness::{Answer, Origin, Scenario, Setup, answer, ask, get, ok};

const SITE: &str = "root = 'public'\n[[site.route]]\npath = '/protected/'\nalias = 'paid'\ninternal = true\n";
const FILES: &[(&str, &str)] = &[
    ("paid/a.zip", "0123456789"),
    ("paid/caf\u{e9} 100%.txt", "<b>text</b>"),
    ("paid/tool.php", "source"),
    ("public/index.html", "home"),
    ("public/open.txt", "open"),
    ("public/staff/list.txt", "staff"),
    ("secret.txt", "secret"),
];

fn shop(more: &str) -> Scenario {
    Scenario::with_files(&format!("{SITE}{more}"), FILES)
}

fn accel(target: &str) -> Answer {
    ok("").header("X-Accel-Redirect", target)
}

fn sendfile(site: &Scenario, name: &str) -> Answer {
    ok("").header("X-Sendfile", &site.folder().join(name).display().to_string())
}

#[test]
fn the_visitor_gets_the_file_with_the_applications_headers() {
    let site = shop("response_headers = { X-Own = '1' }");
    let paid = accel("/protected/a.zip")
        .header("Content-Disposition", "attachment; filename=\"b.zip\"")
        .header("Content-Type", "application/x-own")
        .header("Content-Encoding", "gzip")
        .header("Set-Cookie", "left=2");
    for request in [get("/buy"), ask("POST", "/buy").body("order=1")] {
        site.fetch(request, paid.clone())
            .assert_body("0123456789")
            .assert_header("Content-Disposition", "attachment; filename=\"b.zip\"")
            .assert_header("Content-Type", "application/x-own")
            .assert_header("Set-Cookie", "left=2")
            .assert_header("X-Own", "1")
            .assert_no_header("Content-Encoding")
            .assert_no_header("X-Accel-Redirect");
    }
    site.fetch(ask("HEAD", "/buy"), paid).assert_header("Content-Length", "10");
}

#[test]
fn a_length_without_a_body_is_not_waited_for() {
    let site = shop("");
    let pending = site.send("/buy");
    let mut exchange = site.origin.next();
    exchange.begin(accel("/protected/a.zip"), Framing::Length(10));
    pending.reply().assert_body("0123456789");
}

#[test]
fn a_range_of_a_download_asks_the_application_once() {
    let site = shop("");
    let paid = || accel("/protected/a.zip").header("Accept-Ranges", "bytes");
    let part = site.fetch(get("/buy").header("Range", "bytes=2-4"), paid());
    part.assert_status(206).assert_body("234").assert_header("Content-Range", "bytes 2-4/10");
    let again = get("/buy").header("If-None-Match", part.header("ETag").unwrap());
    site.fetch(again, paid()).assert_status(304);
    assert_eq!(site.origin.requests_seen(), 2);
}

#[test]
fn a_download_is_never_stored_or_shared_whatever_the_settings() {
    let site = shop("[[site.route]]\npath = '/buy'\ncache = { ttl = '1h' }");
    let buyer = site.send("/buy");
    let exchange = site.origin.next();
    let stranger = site.send("/buy");
    site.wait_for_waiters(1);
    exchange.reply(accel("/protected/a.zip").cache_control("public, max-age=60"));
    buyer.reply().assert_reason("handed-over").assert_header("Cache-Control", "private, max-age=60");
    site.origin.next().reply(answer(403, "pay first"));
    stranger.reply().assert_body("pay first");
    site.get(get("/buy").only_if_cached()).assert_status(504);
}

#[test]
fn a_name_may_be_escaped_or_not_and_a_default_type_does_not_make_it_a_page() {
    let site = shop("");
    for target in ["/protected/caf\u{e9} 100%.txt", "/protected/caf%C3%A9%20100%25.txt?v=1"] {
        let reply = site.fetch("/buy", accel(target).header("Content-Type", "text/html; charset=UTF-8"));
        reply.assert_body("<b>text</b>").assert_header("Content-Type", "text/plain; charset=utf-8");
    }
}

#[test]
fn no_client_reaches_an_internal_route_by_any_spelling_or_link() {
    let site = shop("[[site.route]]\npath = '/staff/'\ninternal = true");
    site.link("public/list.txt", "staff/list.txt");
    for target in
        ["/protected/a.zip", "/protected", "//%70rotected/a.zip", "/x/../protected/a.zip", "/list.txt"]
    {
        site.get(target).assert_status(404).assert_reason("internal");
    }
    site.get(get("/protected/a.zip").header("X-Accel-Redirect", "/protected/a.zip")).assert_status(404);
    site.get(ask("POST", "/protected/a.zip").body("")).assert_status(404);
    assert_eq!(site.origin.requests_seen(), 0);
}

#[test]
fn a_rewrite_or_an_index_may_lead_into_an_internal_route() {
    let site = shop(
        "[[site.route]]\npath = '/free'\nrewrite = '/protected/a.zip'\n\
         [[site.route]]\npath = '/index.html'\ninternal = true",
    );
    site.get("/free").assert_body("0123456789");
    site.get("/").assert_body("home");
    site.get("/index.html").assert_status(404);
}

#[test]
fn x_sendfile_works_only_under_an_internal_route() {
    let site = shop("");
    site.link("paid/out.txt", "../secret.txt");
    site.link("current", "paid");
    for name in ["paid/a.zip", "current/a.zip"] {
        site.fetch("/buy", sendfile(&site, name)).assert_body("0123456789").assert_no_header("X-Sendfile");
    }
    for name in ["paid/caf\u{e9} 100%.txt", "paid/caf%C3%A9%20100%25.txt"] {
        site.fetch("/buy", sendfile(&site, name)).assert_body("<b>text</b>");
    }
    for name in ["secret.txt", "paid/../secret.txt", "public/open.txt"] {
        let reply = site.fetch("/buy", sendfile(&site, name));
        reply.assert_status(502).assert_reason("bad-hand-over").assert_no_header("X-Sendfile");
    }
    site.fetch("/buy", sendfile(&site, "paid/out.txt")).assert_status(404);
}

#[test]
fn a_hand_over_opens_no_guard_and_shows_no_script() {
    let site = shop("[[site.route]]\npath = '/staff/'\nallow = '10.0.0.0/8'");
    site.fetch("/buy", accel("/open.txt")).assert_body("open");
    for (target, status) in [
        ("/staff/list.txt", 403),
        ("/protected/tool.php", 404),
        ("/protected/missing.zip", 404),
        ("/protected/../open.txt", 502),
        ("/protected/%2e%2e/secret.txt", 502),
        ("/admin/delete", 502),
        ("@named", 502),
        ("", 502),
    ] {
        let reply = site.fetch("/buy", accel(target).header("Content-Disposition", "attachment"));
        reply
            .assert_status(status)
            .assert_no_header("X-Accel-Redirect")
            .assert_no_header("Content-Disposition");
    }
    site.wait_for_log("X-Accel-Redirect names /admin/delete, which no `internal` route has");
}

#[test]
fn a_mounted_site_cannot_hand_our_files_over() {
    let site = shop("[[site.route]]\npath = '/other/'\nmount = '{origin}'");
    let reply =
        site.fetch("/other/", sendfile(&site, "paid/a.zip").header("X-Accel-Redirect", "/protected/a.zip"));
    reply.assert_body("").assert_no_header("X-Accel-Redirect").assert_no_header("X-Sendfile");
}

#[test]
fn an_internal_route_may_fetch_from_another_server() {
    let store = Origin::start();
    let site =
        shop(&format!("[[site.route]]\npath = '/store/'\nmount = '{}/b/'\ninternal = true", store.url()));
    let pending = site.send(get("/buy").cookie("id=1"));
    site.origin.next().reply(accel("/store/a.zip?signature=s").header("Content-Disposition", "attachment"));
    let exchange = store.expect("GET /b/a.zip?signature=s");
    assert_eq!(exchange.header("Cookie"), None);
    exchange.reply(ok("stored"));
    pending.reply().assert_body("stored").assert_header("Content-Disposition", "attachment");
    site.get("/store/a.zip?signature=s").assert_status(404);
}

#[test]
fn a_jobs_result_may_be_a_file() {
    let site = shop("[[site.route]]\npath = '/export'\njob = true");
    let result = site.get(get("/export").later()).job();
    site.origin.next().reply(accel("/protected/a.zip"));
    site.get(result).assert_body("0123456789").assert_header("Cache-Control", "private, no-store");
}

#[test]
fn a_client_cannot_tell_rails_where_to_hand_over_to() {
    let site = shop("");
    let names = ["X-Sendfile-Type", "X-Accel-Mapping"];
    let _pending = site.send(names.iter().fold(get("/buy"), |request, name| request.header(name, "x")));
    let exchange = site.origin.next();
    assert_eq!(names.map(|name| exchange.header(name)), [None, None]);
}

#[test]
fn the_wordpress_profile_lets_woocommerce_hand_its_downloads_over() {
    let target = "/wp-content/uploads/woocommerce_uploads/2026/12/a.zip";
    let settings = "root = 'public'\nprofile = 'wordpress'\ncron = { every = 0 }";
    let site = Scenario::with_files(settings, &[(&format!("public{target}"), "paid")]);
    site.get(target).assert_status(404);
    site.fetch("/?download_file=7", accel(target)).assert_body("paid");
}

#[test]
fn a_hand_over_is_left_to_a_trusted_proxy_unless_the_site_has_an_internal_route() {
    let trusting = || Setup::top("trusted_proxies = ['127.0.0.1']\nproxy_protocol = false");
    let site = Scenario::with(trusting());
    for name in ["X-Accel-Redirect", "X-Sendfile"] {
        let reply = site.fetch("/buy", answer(404, "own").header(name, "/protected/a.zip"));
        reply.assert_status(404).assert_header(name, "/protected/a.zip").assert_body("own");
    }
    let own = Scenario::with(trusting().with_site(SITE).with_files(FILES));
    own.fetch("/buy", accel("/protected/a.zip")).assert_body("0123456789");
    Scenario::start("").fetch("/buy", accel("/protected/a.zip")).assert_status(502);
}

#[test]
fn the_service_that_guards_an_internal_route_renews_its_cookie_and_gets_no_forged_header() {
    let service = Origin::start();
    let site = shop(&format!("forward_auth = '{}/check'", service.url()));
    let pending = site.send(get("/buy").header("X.Forwarded.Uri", "/open"));
    site.origin.next().reply(accel("/protected/a.zip"));
    let question = service.next();
    assert_eq!(question.header("X.Forwarded.Uri"), None);
    question.reply(ok("").header("Set-Cookie", "session=new"));
    pending.reply().assert_body("0123456789").assert_header("Set-Cookie", "session=new");
}
