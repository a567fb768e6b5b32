//! Routes that ask about more than the path.

use crate::harness::{Ask, Scenario, Setup, ask, get, ok, routes};

fn phone(target: &str) -> Ask {
    get(target).header("User-Agent", "Mobile Safari")
}

#[test]
fn each_sign_chooses_a_route() {
    let site = Scenario::with_routes(&[
        r"when = { host = '^www\.' }, respond = 'host'",
        "when = { method = '^PUT$' }, respond = 'method'",
        "when = { query = 'a b' }, respond = 'query'",
        "when = { parameter = { id = '^7$' } }, respond = 'parameter'",
        "when = { target = '^/t\\?x' }, respond = 'target'",
        "when = { request = { X-Mode = ['^a', 'z$'] } }, respond = 'header'",
        "when = { cookie = { beta = '^on$' } }, respond = 'cookie'",
        "path = '/near', when = { client = ['10.0.0.0/8', '127.0.0.0/8'] }, respond = 'client'",
        "when = { https = true }, path = '/scheme', respond = 'https'",
        "when = { https = false }, path = '/scheme', respond = 'http'",
        "unless = { path = ['^/x', '^/y'] }, respond = 'none'",
        "path = '/', respond = 'excepted'",
    ]);
    for (request, body) in [
        (get("/").host("WWW.example.test:81"), "host"),
        (ask("PUT", "/"), "method"),
        (get("/?q=a%20b"), "query"),
        (get("/?x=1&%69d=%37"), "parameter"),
        (get("/?id=77&pid=7"), "none"),
        (get("/t?x"), "target"),
        (get("/").header("x-mode", "a to z"), "header"),
        (get("/").header("X-Mode", "a to y"), "none"),
        (get("/").cookie("a=1; beta=on"), "cookie"),
        (get("/").cookie("a=beta=on; nobeta=on"), "none"),
        (get("/near"), "client"),
        (get("/scheme"), site.scheme()),
        (get("/y"), "excepted"),
    ] {
        site.get(request).assert_body(body);
    }
}

#[test]
fn each_choice_of_routes_has_a_copy_of_its_own() {
    let site = Scenario::with_routes(&[
        "when = { request = { User-Agent = 'Mobile' } }, rewrite = { to = '/m$path', last = true }",
    ]);
    let pending = site.send(phone("/a"));
    site.origin.expect("GET /m/a").reply(ok("small"));
    pending.reply().assert_body("small");
    site.fetch("/a", ok("large")).assert_body("large").assert_reason("other-variant");
    for _ in 0..2 {
        site.get(phone("/a")).assert_hit().assert_body("small");
        site.get("/a").assert_hit().assert_body("large");
    }
    site.get(ask("PURGE", "/a")).assert_status(200);
    site.fetch(phone("/a"), ok("new small")).assert_body("new small");
    site.fetch("/a", ok("new large")).assert_body("new large");
    site.fetch(ask("POST", "/a").body("edit"), ok("saved"));
    site.fetch(phone("/a"), ok("edited")).assert_body("edited");
}

#[test]
fn copies_stay_apart_although_the_routes_differ_in_no_setting_of_the_cache() {
    let routes = routes(&["when = { request = { User-Agent = 'Mobile' } }, expires = '1h'"]);
    let setup = Setup::site(&routes);
    let mut site = Scenario::with(setup);
    site.fetch(phone("/"), ok("small"));
    site.fetch("/", ok("large")).assert_body("large");
    site.wait_for_fetches();
    site.restart(setup);
    site.get("/").assert_body("large");
    site.get(phone("/")).assert_body("small");
}

#[test]
fn a_fetch_is_not_shared_with_a_waiter_of_other_routes() {
    let site = Scenario::with_routes(&[
        "when = { request = { User-Agent = 'Mobile' } }, request_headers = { X-Small = '1' }",
    ]);
    let (small, first) = (site.send(phone("/")), site.origin.next());
    let (large, second) = (site.send("/"), site.origin.next());
    first.reply(ok("small"));
    second.reply(ok("large"));
    small.reply().assert_body("small");
    large.reply().assert_body("large");
}

#[test]
fn a_parameter_that_the_key_lacks_still_keeps_copies_apart() {
    let site = Scenario::start(&format!(
        "cache.ignore_query = 'beta'\n{}",
        routes(&["when = { query = 'beta' }, expires = '1m'"])
    ));
    site.fetch("/?beta", ok("one"));
    site.fetch("/", ok("other")).assert_body("other");
}

#[test]
fn a_stale_copy_is_refreshed_by_its_own_routes() {
    let route = routes(&["when = { cookie = { beta = '' } }, pool = 'app', origin_path = '/beta$path'"]);
    let site = Scenario::start(&format!("cache = {{ grace = '1h', ignore_cookies = '*' }}\n{route}"));
    let tester = || get("/a").cookie("beta=1");
    site.fetch(tester(), ok("old"));
    site.wait_for_fetches();
    site.advance(61);
    site.get(tester()).assert_body("old");
    site.origin.expect("GET /beta/a").reply(ok("new"));
    site.wait_for_fetches();
    site.get(tester()).assert_hit().assert_body("new");
}

#[test]
fn caches_further_on_learn_what_was_asked_about() {
    let site = Scenario::with_routes(&[
        "path = '/a', when = { request = { X-Beta = '' }, cookie = { b = '' } }, respond = 'beta'",
        "path = '/b', when = { client = '10.0.0.0/8' }, respond = 'inside'",
    ]);
    let varies =
        |reply: crate::harness::Reply| reply.head.headers.lists(forecourt_wire::name::VARY, "X-Beta");
    assert!(varies(site.fetch("/a", ok("usual"))) && varies(site.get("/a")));
    assert!(varies(site.get(get("/a").header("X-Beta", "1").cookie("b=1"))));
    assert!(!varies(site.fetch("/c", ok("other"))));
    site.fetch("/b", ok("outside")).assert_header("Cache-Control", "private, max-age=60");
}

#[test]
fn a_guard_with_conditions_covers_the_cached_copy_and_every_spelling() {
    let site = Scenario::with_routes(&[
        "path = '/staff/', unless = { request = { X-Key = '^open$' }, path = '^/staff/help/' }, allow = []",
        "path = '/read', when = { method = '^GET$' }, allow = []",
    ]);
    let page = site.fetch(get("/staff/a").header("X-Key", "open"), ok("secret"));
    page.assert_header("Cache-Control", "private, max-age=60");
    site.fetch("/staff/help/a", ok("help")).assert_header("Cache-Control", "max-age=60");
    for target in ["/staff/a", "/staff/help/../a", "/staff/a/../help/a", "/staff/help%2F..%2Fa"] {
        site.get(target).assert_status(403);
    }
    site.get(ask("HEAD", "/read")).assert_status(403);
}

#[test]
fn a_header_that_the_origin_would_not_get_meets_no_condition() {
    let guard = routes(&["unless = { request = { X-Forwarded-User = '', X-Key = '' } }, allow = []"]);
    let site = Scenario::start(&guard);
    site.get(get("/").header("X-Forwarded-User", "ann")).assert_status(403);
    site.connect()
        .send(get("/").header("X-Key", "1").header("Connection", "x-key"))
        .reply()
        .assert_status(403);
    let site = Scenario::with(Setup::top("trusted_proxies = '127.0.0.1'").with_site(&guard));
    site.fetch(get("/").header("X-Forwarded-User", "ann"), ok("hello")).assert_body("hello");
}

#[test]
fn a_guard_with_conditions_covers_an_index_file() {
    let guard = routes(&[r"pattern = '/index\.html$', unless = { cookie = { key = '' } }, allow = []"]);
    let site =
        Scenario::without_pool(&format!("root = 'public'\n{guard}"), &[("public/index.html", "secret")]);
    site.get("/").assert_status(403);
    site.get(get("/").cookie("key=1")).assert_body("secret").assert_header("Cache-Control", "private");
}

#[test]
fn a_route_can_ask_whether_a_file_exists() {
    let routes = routes(&[
        "when = { file = '/closed.flag', root = '.' }, respond = { status = 503 }",
        "when = { file = '$path.html' }, rewrite = '$path.html'",
        "unless = { file = '$path', folder = '$path' }, respond = 'nothing'",
    ]);
    let files = [("public/a b.html", "page"), ("public/d/index.html", "index"), ("outside.html", "")];
    let site = Scenario::without_pool(&format!("root = 'public'\n{routes}"), &files);
    for (target, body) in
        [("/a%20b", "page"), ("/d/", "index"), ("/b", "nothing"), ("/../outside", "nothing")]
    {
        site.get(target).assert_body(body);
    }
    site.write("closed.flag", "");
    site.get("/d/").assert_status(503);
}

#[test]
fn a_route_can_tell_a_rewritten_path_from_one_that_was_sent() {
    let site = Scenario::with_routes(&[
        "path = '/inner', unless = { rewritten = true }, redirect = '/outer'",
        "path = '/outer', rewrite = '/inner'",
        "path = '/inner', respond = 'reached'",
    ]);
    site.get("/inner").assert_header("Location", "/outer");
    site.get("/outer").assert_body("reached");
}

#[test]
fn a_redirect_can_use_parts_of_the_host_and_the_query() {
    let site = Scenario::with_routes(&[
        r"when = { host = '^www\.' }, redirect = 'https://$domain'",
        r"when = { host = '^(?<user>\w+)\.people\.', query = '^id=(?<id>[^&]+)' }, redirect = '/${user}/${id}?'",
    ]);
    site.get(get("/a?b").host("www.example.test")).assert_header("Location", "https://example.test/a?b");
    site.get(get("/?id=a%20b%3F&c").host("Ann.people.test")).assert_header("Location", "/ann/a%20b%3F");
    site.get(get("/?id=../x").host("ann.people.test")).assert_status(400);
}

#[test]
fn origin_path_changes_only_what_the_pool_is_asked() {
    let site = Scenario::with_routes(&[
        "path = '/api/', pool = 'app', origin_path = '/v2/$rest'",
        "path = '/v2/', respond = { status = 404 }",
    ]);
    let pending = site.send("/api/a%20b/../c?d");
    site.origin.expect("GET /v2/c?d").reply(ok("answer"));
    pending.reply().assert_body("answer");
    site.get("/v2/c").assert_status(404);
}

#[test]
fn a_route_can_do_without_its_sites_pool_or_root() {
    let routes = routes(&["path = '/files/', pool = ''", "path = '/app/', root = ''"]);
    let site = Scenario::with_files(
        &format!("root = 'public'\n{routes}"),
        &[("public/app/a", "file"), ("public/files/a", "file")],
    );
    site.get("/files/a").assert_body("file");
    site.get("/files/b").assert_status(404).assert_reason("no-file");
    site.fetch("/app/a", ok("origin")).assert_body("origin");
}

#[test]
fn an_uploads_limit_can_depend_on_conditions() {
    let site = Scenario::with_routes(&["unless = { cookie = { editor = '' } }, max_body = 4"]);
    site.get(ask("POST", "/").body("too long")).assert_status(413);
    site.fetch(ask("POST", "/").cookie("editor=1").body("too long"), ok("taken")).assert_body("taken");
}

#[test]
fn personal_requests_can_be_kept_from_the_cache() {
    let site = Scenario::start("cache = { bypass_personal = true, ignore_cookies = '_ga' }");
    site.fetch(get("/").cookie("session=1"), ok("mine")).assert_reason("personal");
    site.fetch("/", ok("ours")).assert_body("ours");
    site.get(get("/").cookie("_ga=1")).assert_hit();
    site.fetch(get("/").cookie("session=2"), ok("yours")).assert_body("yours");
}
