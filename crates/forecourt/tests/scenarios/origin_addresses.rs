//! An origin's own addresses in its redirects and cookies.

use crate::harness::{Scenario, answer, redirect};

fn with_tool(origin_path: &str, more: &str) -> Scenario {
    Scenario::start(&format!(
        "[[site.route]]\npath = '/tool/'\npool = 'app'\norigin_path = '{origin_path}'\n{more}"
    ))
}

#[track_caller]
fn assert_changes(site: &Scenario, target: &str, name: &str, pairs: &[(&str, &str)]) {
    for (written, seen) in pairs {
        site.fetch(target, answer(302, "").header(name, written)).assert_header(name, seen);
    }
}

#[test]
fn a_redirect_of_an_application_under_a_sub_path_stays_there() {
    let site = with_tool("/$rest", "");
    let own = format!("{}/login?next=/a#top", site.origin.url());
    let public = |path| format!("{}://example.test{path}", site.scheme());
    for target in ["/tool/", "/tool", "/tool/tool/a%20b"] {
        assert_changes(
            &site,
            target,
            "Location",
            &[
                (&own, "/tool/login?next=/a#top"),
                (&own.replace("127.0.0.1", "localhost"), "/tool/login?next=/a#top"),
                (&site.origin.url(), "/tool/"),
                (&public("/login"), &public("/tool/login")),
                ("/login", "/tool/login"),
                ("/toolbox", "/tool/toolbox"),
                ("/tool/login", "/tool/login"),
                ("login", "login"),
                ("https://other.test/login", "https://other.test/login"),
                ("http://127.0.0.1:1/callback", "http://127.0.0.1:1/callback"),
            ],
        );
    }
    assert_changes(&site, "/tool/", "Refresh", &[("5; URL=/done", "5; URL=/tool/done"), ("5", "5")]);
}

#[test]
fn only_what_lies_under_the_origins_own_prefix_is_moved() {
    let site = with_tool("/app/$rest", "");
    assert_changes(&site, "/tool/a", "Location", &[("/app/b", "/tool/b"), ("/apple", "/apple"), ("/", "/")]);
    assert_changes(
        &site,
        "/tool/a",
        "Set-Cookie",
        &[("a=1; path=/app", "a=1; path=/tool"), ("a=1; Path=/", "a=1; Path=/")],
    );
}

#[test]
fn a_cookies_path_follows_its_application() {
    let pairs = [
        ("id=Path=/; Path=/; HttpOnly", "id=Path=/; Path=/tool/; HttpOnly"),
        ("id=1;Path=/admin", "id=1;Path=/tool/admin"),
        ("id=1", "id=1"),
        ("__Host-id=1; Path=/; Secure", "__Host-id=1; Path=/; Secure"),
    ];
    assert_changes(&with_tool("/$rest", ""), "/tool/a", "Set-Cookie", &pairs);
}

#[test]
fn a_servers_address_never_reaches_a_visitor_and_never_becomes_another_hosts() {
    let site = Scenario::start("");
    for (path, seen) in [("/login", "/login"), ("//other.test/", "/other.test/")] {
        site.fetch("/", redirect(&format!("{}{path}", site.origin.url()))).assert_header("Location", seen);
    }
    assert_changes(&site, "/", "Location", &[("https://example.test/", "https://example.test/")]);
}

#[test]
fn settings_add_replacements_or_turn_them_off() {
    let site = with_tool(
        "/$rest",
        "origin_redirects = { 'http://old/' = '/a/', 'http://old/b/' = '/c/' }\ncookie_paths = { '/x' = '/y' }\n\
         cookie_domains = { old = 'example.test', gone = '' }",
    );
    assert_changes(
        &site,
        "/tool/",
        "Location",
        &[("http://old/1", "/a/1"), ("http://old/b/1", "/c/1"), ("/1", "/tool/1")],
    );
    let pairs = [
        ("a=1; Path=/x/1; Domain=.OLD", "a=1; Path=/y/1; Domain=example.test"),
        ("a=1; Domain=gone; Secure", "a=1; Secure"),
    ];
    assert_changes(&site, "/tool/", "Set-Cookie", &pairs);

    let site = with_tool("/$rest", "origin_redirects = false\ncookie_paths = false");
    assert_changes(&site, "/tool/", "Location", &[(&site.origin.url(), &site.origin.url()), ("/1", "/1")]);
    assert_changes(&site, "/tool/", "Set-Cookie", &[("a=1; Path=/", "a=1; Path=/")]);
}
