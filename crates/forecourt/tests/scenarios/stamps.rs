//! A change of settings retires what the old settings stored, and no other change does.

use std::fs;

use forecourt_config::Source;

use crate::harness::{Scenario, Setup, answer, get, ok};

#[test]
fn removing_a_request_header_retires_the_pages_that_it_shaped() {
    let mut site = Scenario::start("cache.min_ttl = '1h'\nrequest_headers = { X-Site = 'a' }");
    site.fetch(get("/").header("X-User", "ann"), answer(200, "Hello, ann"));
    let mended = "cache.min_ttl = '1h'\nrequest_headers = { X-Site = 'a', X-User = false }";
    site.reload(Setup::site(mended));
    site.fetch("/", answer(200, "Hello")).assert_reason("rule-changed").assert_body("Hello");
}

#[test]
fn changing_a_rewrites_pattern_or_the_trusted_proxies_retires_pages() {
    let route = |pattern| format!("[[site.route]]\npattern = '{pattern}'\nrewrite = '/user?name=$1'");
    let (before, after) = (route("^/(a)/b"), route("^/a/(b)"));
    let mut site = Scenario::start(&before);
    site.fetch("/a/b", ok("a"));
    for top in ["", "trusted_proxies = '10.0.0.1'"] {
        site.reload(Setup::top(top).with_site(&after));
        site.fetch("/a/b", ok("b")).assert_reason("rule-changed");
    }
}

#[test]
fn only_what_can_shape_a_fetch_changes_the_stamp() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("other")).unwrap();
    let stamp = |pool: &str, site: &str| {
        let text =
            format!("listen = '127.0.0.1:1'\n[pool.a]\n{pool}\n[[site]]\nhosts = '*'\npool = 'a'\n{site}");
        let plan = Source::new("test", folder.path(), &text).plan().unwrap_or_else(|error| panic!("{error}"));
        plan.sites.find(b"a").unwrap().rules(b"a", "/").cache.stamp.current
    };
    let (php, own) = ("servers = 'fastcgi://127.0.0.1:9000'", "command = ['app', '{port}']");
    for site in ["index = 'other.php'", "scripts = false", "follow_symlinks = true", "fallback = '/a.php'"] {
        assert_ne!(stamp(php, &format!("root = '.'\n{site}")), stamp(php, "root = '.'"), "{site}");
    }
    assert_ne!(stamp(&format!("{php}\nscript_root = '/srv'"), "root = '.'"), stamp(php, "root = '.'"));
    for pool in ["env = { LOGIN = 'required' }", "dir = 'other'"] {
        assert_ne!(stamp(&format!("{own}\n{pool}"), ""), stamp(own, ""), "{pool}");
    }
    for pool in ["workers = 7", "timeout = '9s'", "max_active = 3", "health = '/ok'"] {
        assert_eq!(stamp(&format!("{own}\n{pool}"), ""), stamp(own, ""), "{pool}");
    }
    for site in
        ["root = 'other'", "rate = '1/s'", "expires = '1h'", "response_headers = { A = 'b' }", "max_body = 1"]
    {
        assert_eq!(stamp(own, site), stamp(own, ""), "{site}");
    }
    assert_eq!(stamp("servers = 'http://127.0.0.1:1'", ""), stamp("servers = 'http://127.0.0.1:2'", ""));
}
