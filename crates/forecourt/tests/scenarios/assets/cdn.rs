use super::*;

const LASTING: &str = "max-age=31536000, immutable";

/// In each, `@` stands where the CDN is to appear, and the text in brackets is what it replaces.
#[track_caller]
fn assert_moves(site: &Scenario, cases: &[&str]) {
    for case in cases {
        let (mut before, mut after) = (String::new(), String::new());
        for (at, part) in case.split(['[', ']']).enumerate() {
            before += &part.replace('@', "");
            after += &if at % 2 == 0 { part.replace('@', "https://cdn.test") } else { String::new() };
        }
        assert_eq!(rewritten(site, page(document("", &before))), document("", &after));
    }
}

#[test]
fn assets_of_the_site_go_to_the_cdn_however_they_are_named() {
    let site = Scenario::start(CDN);
    assert_moves(
        &site,
        &[
            "<link rel=stylesheet href=@/a.css?v=1&amp;b=2><SCRIPT SRC=' @/a.js '></SCRIPT>",
            "<img src='[//example.test]@/a.svg#icon'><img src=\"[http://EXAMPLE.test:80]@/b.PNG\"><img src=[..]@/c.png>",
            "<img srcset='@/a,b.png 1x,@/b.png 2x, //other.test/c.png 3x' sizes=9px>",
            "<video src=@/a.mp4 poster=@/a.jpg><source src=@/a.webm><track src=/a.vtt></video>",
            "<link rel=preload as=font href=@/a.woff2 crossorigin><script type=module src=@/a.mjs></script>",
            "<p>é</p><svg><path/></svg><svg/><img src=@/after.png>",
        ],
    );
    let relative = document("<link rel=icon href='é.ico?a&#038;b'><base href=/deep/>", "<img src=a.png>");
    let resolved = "<link rel=icon href='https://cdn.test/dir/%C3%A9.ico?a&amp;b'><base href=/deep/>";
    assert_eq!(rewritten(&site, page(relative)), document(resolved, "<img src=https://cdn.test/deep/a.png>"));
}

#[test]
fn pages_and_whatever_would_fail_on_another_host_stay() {
    let routes = "[[site.route]]\npath = '/inner/'\nallow = '10.0.0.0/8'\n[[site.route]]\npath = '/own/'\nassets.cdn = false";
    let site = Scenario::start(&format!("{CDN}\n{routes}"));
    assert_moves(
        &site,
        &[
            "<a href=/a.png></a><link rel=canonical href=/a.css><iframe src=/a.svg></iframe><form action=/a.js></form>",
            "<img src=/captcha.php><img src=//other.test/a.png><img src=//example.test:81/a.png><img src='data:,a.png'><img src>",
            "<img src=/inner/a.png><img src=/own/a.png><img src=/a.png data-keep><img src=/a.png crossorigin=use-credentials>",
            "<svg><use href=/a.svg#b /></svg><textarea><img src=/a.png></textarea><!-- <img src=/a.png> -->",
            "<base href=//other.test/><img src=/a.png>",
            "<script type=module src=/a.js></script><script type=module>import '/a.js'</script>",
            "<script type=module src=/a.js></script><script type=module src=/own/b.js></script>",
        ],
    );
    let font = document(
        "<link rel=preload as=font href=/a.woff2><style>@font-face { src: url(/a.woff2) }</style>",
        "",
    );
    assert_eq!(rewritten(&site, page(&font)), font);
}

#[test]
fn a_hash_is_checked_through_cors() {
    let site = Scenario::start(CDN);
    let before =
        "<script src=/a.js integrity=x></script><link rel=stylesheet href=/a.css integrity=x crossorigin=''>";
    let after = before.replace("=/a", "=https://cdn.test/a").replace("<script", "<script crossorigin");
    assert_eq!(rewritten(&site, page(document(before, ""))), document(&after, ""));
}

#[test]
fn a_content_security_policy_must_let_the_cdn_in() {
    let site = Scenario::start(CDN);
    for (policy, expected) in [
        ("default-src 'self'", IMAGE),
        ("img-src *, default-src 'self' cdn.test.other", IMAGE),
        ("default-src 'self'; img-src https://cdn.test", MOVED),
        ("img-src *.test", MOVED),
        ("frame-ancestors 'none'; script-src 'self'", MOVED),
    ] {
        let answer = page(document("", IMAGE)).header("Content-Security-Policy", policy);
        assert_eq!(rewritten(&site, answer), document("", expected), "{policy}");
    }
    let written = document("<meta http-equiv=Content-Security-Policy content=\"img-src 'self'\">", IMAGE);
    assert_eq!(rewritten(&site, page(&written)), written);
    let site =
        Scenario::start(&format!("{CDN}\nresponse_headers.Content-Security-Policy = \"img-src 'self'\""));
    assert_eq!(rewritten(&site, page(document("", IMAGE))), document("", IMAGE));
}

#[test]
fn esi_markup_comes_through_intact() {
    assert_moves(
        &Scenario::start(CDN),
        &[
            "<esi:include src=\"/a.png\" alt='/b.js'/><img src=@/a.png>",
            "<esi:remove><img src=/a.png></esi:remove><!--esi <img src=/a.png> --><img src=@/a.png>",
            "<img src=\"/<esi:include src=\"/name\"/>.png\"><img src=@/a.png>",
        ],
    );
}

#[test]
fn the_cdn_is_served_under_its_own_name_as_an_anonymous_visitor_and_purges_reach_its_copy() {
    let site = Scenario::start(&format!("hosts = 'example.test'\n{CDN}"));
    let pull = || get("/a.woff2").host("cdn.test").cookie("session=1");
    let (cdn, exchange) = (site.send(pull()), site.origin.next());
    assert_eq!((exchange.header("Host"), exchange.header("Cookie")), (Some(HOST), None));
    exchange.reply(ok("old"));
    cdn.reply().assert_header("Access-Control-Allow-Origin", "*");
    site.get("/a.woff2").assert_hit().assert_header("Access-Control-Allow-Origin", "*");
    site.get(ask("PURGE", "/a.woff2")).assert_status(200);
    let own = ok("new").header("Access-Control-Allow-Origin", "https://example.test");
    site.fetch(pull(), own)
        .assert_body("new")
        .assert_header("Access-Control-Allow-Origin", "https://example.test");
    site.fetch("/page", page("")).assert_no_header("Access-Control-Allow-Origin");
    site.get(get("/a.woff2").host("other.test")).assert_status(421);
}

#[test]
fn only_versioned_public_assets_last_for_a_year_and_only_in_browsers() {
    let routes = "assets.versioned = '^/build/'\n[[site.route]]\npath = '/inner/'\nallow = '127.0.0.1'";
    let site = Scenario::with_files(&format!("root = 'public'\n{CDN}\n{routes}"), &[("public/file.png", "")]);
    for target in ["/a.css?ver=6.1", "/a.3f2a9c1b.js", "/a.js?1700000000", "/build/a.js"] {
        site.fetch(target, ok("")).assert_header("Cache-Control", LASTING);
        site.get(target).assert_hit().assert_header("Cache-Control", LASTING);
    }
    site.get("/file.png?v=2").assert_header("Cache-Control", LASTING);
    site.get("/file.png").assert_no_header("Cache-Control");
    for (target, answer) in [
        ("/a.css", ok("")),
        ("/a.css?v=", ok("")),
        ("/IMG_20240101.jpg", ok("")),
        ("/3f2a9c1b/a.jpg", ok("")),
        ("/page?v=1", ok("")),
        ("/private.css?v=1", ok("").cache_control("private, max-age=5")),
        ("/cookie.css?v=1", ok("").header("Set-Cookie", "a=1")),
        ("/as-it-is.css?v=1", ok("").cache_control("max-age=5, no-transform")),
        ("/missing.css?v=1", answer(404, "").cache_control("max-age=5")),
        ("/fallback.css?v=1", page("")),
    ] {
        let own = answer.head.headers.get_str(forecourt_wire::name::CACHE_CONTROL).unwrap().to_owned();
        site.fetch(target, answer).assert_header("Cache-Control", &own);
    }
    let guarded = site.fetch("/inner/a.css?v=1", ok(""));
    guarded
        .assert_header("Cache-Control", "private, max-age=60")
        .assert_no_header("Access-Control-Allow-Origin");
    site.advance(61);
    site.fetch("/a.css?ver=6.1", ok("new")).assert_body("new");
}
