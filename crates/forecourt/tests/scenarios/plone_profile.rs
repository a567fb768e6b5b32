//! The `plone` profile, in front of an origin that answers as Plone does.

use crate::harness::{Answer, Ask, Folder, Origin, Scenario, Setup, answer, ask, get, redirect, wait_until};

const PRIVATE: &str = "max-age=0, must-revalidate, private";
const SHARED: &str = "max-age=0, s-maxage=86400, must-revalidate";

fn plone(more: &str) -> Scenario {
    Scenario::start(&format!("profile = 'plone'\n{more}"))
}

fn page(text: &str) -> Answer {
    answer(200, text)
        .cache_control(PRIVATE)
        .header("Content-Type", "text/html;charset=utf-8")
        .header("Expires", "Sun, 27 Dec 2015 10:00:00 GMT")
        .header("ETag", "\"||62|en|Plone Default|0|1\"")
}

fn json(status: u16) -> Answer {
    answer(status, "{}").header("Content-Type", "application/json")
}

fn as_editor(method: &str, target: &str) -> Ask {
    ask(method, target).cookie("__ac=ticket")
}

/// The target that the origin is asked for.
#[track_caller]
fn inner(site: &Scenario, request: impl Into<Ask>) -> String {
    let pending = site.send(request);
    let exchange = site.origin.next();
    let target = exchange.request.target.clone();
    exchange.reply(answer(200, "").cache_control("no-store"));
    pending.reply();
    target
}

#[track_caller]
fn fill(site: &Scenario, requests: &[Ask]) {
    for request in requests {
        site.fetch(request.clone(), page("old")).assert_body("old");
    }
    site.wait_for_fetches();
}

#[track_caller]
fn assert_gone(site: &Scenario, request: impl Into<Ask>) {
    site.fetch(request, page("new")).assert_body("new");
}

#[test]
fn zope_is_told_the_public_address_with_its_port_and_gets_the_path_as_it_was_sent() {
    let (site, odd) = (plone(""), "/a%2Fb//caf%c3%a9/++api++/@@view?x=%2E%2E/&y");
    let (scheme, port) = (site.scheme(), if site.scheme() == "https" { 443 } else { 80 });
    let prefix = |authority: &str| format!("/VirtualHostBase/{scheme}/{authority}/Plone/VirtualHostRoot");
    assert_eq!(inner(&site, odd), prefix(&format!("example.test:{port}")) + odd);
    assert_eq!(inner(&site, get("/").host("Example.TEST.:8080")), prefix("example.test:8080") + "/");
    assert_eq!(inner(&site, ask("POST", "/x").host("[::1]")), prefix(&format!("[::1]:{port}")) + "/x");
}

#[test]
fn a_client_cannot_steer_the_virtual_host_monster() {
    // A route that names the pool anew does not lift the ban.
    let site = plone("[[site.route]]\npath = '/'\npool = 'app'");
    for target in [
        "/VirtualHostBase/https/other:443/Plone/VirtualHostRoot/",
        "/docs/VirtualHostRoot/d7",
        "/_vh_x/docs",
        "/%5Fvh_x/docs",
        "/docs%2FVirtualHost%52oot",
        "/../../manage",
        "/%2e%2e/%2E%2E%2Facl_users",
        "/?:method=../../manage",
        "/?_vh_x%3Adefault_action:string=1",
    ] {
        site.get(target).assert_status(400);
        site.get(as_editor("POST", target)).assert_status(400);
    }
    assert_eq!(site.origin.requests_seen(), 0);
    assert!(inner(&site, "/about-VirtualHostRoot?q=_vh_x").ends_with("Root/about-VirtualHostRoot?q=_vh_x"));
}

#[test]
fn one_rule_maps_any_host_to_the_site_of_that_name_and_to_nothing_else() {
    let site = plone("site_path = '/$domain/Plone'");
    for host in ["a.example:81", "www.a.example:81", "WWW.A.Example:81"] {
        let expected = format!("/{}/a.example/Plone/VirtualHostRoot/x", host.to_lowercase());
        assert!(inner(&site, get("/x").host(host)).ends_with(&expected), "{host}");
    }
    for host in ["manage", "www.manage", "acl_users", "manage_main.x", "..", "...", "www...", ".a", "[::1]"] {
        site.get(get("/").host(host)).assert_status(421);
    }
    assert_eq!(site.origin.requests_seen(), 3);
}

#[test]
fn a_route_can_lead_to_zopes_root_or_past_the_prefix() {
    let site = plone(
        "[[site.route]]\npath = '/manage'\nsite_path = '/'\n[[site.route]]\npath = '/x/'\norigin_prefix = ''",
    );
    assert!(inner(&site, get("/manage").host("a:1")).ends_with("/a:1/VirtualHostRoot/manage"));
    assert_eq!(inner(&site, "/x/y"), "/x/y");
}

#[test]
fn anonymous_pages_are_cached_although_private_and_cover_an_outage() {
    let site = plone("");
    let pending = site.send(get("/docs?utm_source=x").cookie("_ga=1").header("X-ESI-Enabled", "true"));
    let exchange = site.origin.next();
    assert!(exchange.request.target.ends_with("/docs"));
    assert_eq!((exchange.header("Cookie"), exchange.header("X-ESI-Enabled")), (None, None));
    exchange.reply(page("old"));
    pending.reply();
    site.get("/docs").assert_hit().assert_header("Cache-Control", PRIVATE);

    site.advance(3600 + 19);
    site.get("/docs").assert_reason("grace").assert_body("old");
    site.origin.next().reply(answer(304, ""));
    site.wait_for_fetches();
    site.get("/docs").assert_hit();

    site.advance(3600 + 21);
    site.fetch("/docs", answer(500, "down")).assert_status(200).assert_body("old");
    site.fetch(as_editor("GET", "/docs"), answer(500, "down")).assert_status(500);
}

#[test]
fn every_kind_of_login_and_a_status_message_neither_gets_nor_leaves_a_copy() {
    let site = plone("");
    fill(&site, &[get("/docs")]);
    let with = |name, value| get("/docs").header(name, value);
    for (request, reason) in [
        (with("Cookie", "_ga=1; __ac=ticket"), "bypass-cookie"),
        (with("Cookie", "_ga=1").cookie("auth_token=jwt"), "bypass-cookie"),
        (with("Cookie", "statusmessages=saved"), "bypass-cookie"),
        (with("Authorization", "Basic YTpi"), "bypass-header"),
        (with("Authorization", "Bearer jwt"), "bypass-header"),
        (get("/docs?__ac_name=a&__ac_password=b"), "bypass-query"),
        (get("/docs?%5F_ac_name:string=a"), "bypass-query"),
        (get("/docs?__ac=ticket"), "bypass-query"),
    ] {
        // Plone says this about an editor's page, once its rules have been changed to allow caching.
        for _ in 0..2 {
            let toolbar = page("toolbar").cache_control(SHARED);
            site.fetch(request.clone(), toolbar).assert_reason(reason).assert_body("toolbar");
        }
        site.get("/docs").assert_hit().assert_body("old");
    }
    site.fetch("/new", page("saved").header("Set-Cookie", "statusmessages=x")).assert_reason("set-cookie");
    site.fetch("/ok", page("OK")).assert_reason("bypass");
}

#[test]
fn passwords_in_a_query_reach_neither_log() {
    let site = Scenario::with(Setup::top("access_log = 'access.log'").with_site("profile = 'plone'"));
    let pending = site.send("/docs?a=1&__ac_name=ann&__ac_password=hunter2");
    drop(site.origin.next());
    pending.reply().assert_status(502);
    site.wait_for_log("/docs");
    let referrer = "http://example.test/docs?__ac%5Fpassword:string=hunter2";
    site.fetch(
        get("/login?came_from=/docs%3F__ac_password%3Dhunter2&b").header("Referer", referrer),
        page(""),
    );

    let log = || std::fs::read_to_string(site.folder().join("access.log")).unwrap();
    wait_until("both requests are logged", || log().lines().count() == 2);
    assert!(
        log().contains("/docs?a=1&__ac_name=-&__ac_password=- ") && log().contains("/login?came_from=-&b ")
    );
    assert!(!(log() + &site.log()).contains("hunter2"), "{}", log());
}

#[test]
fn json_does_not_replace_the_home_page() {
    let site = plone("");
    let accepting = |types| get("/").header("Accept", types);
    site.fetch(
        accepting("application/json"),
        json(200).cache_control("s-maxage=60").header("Vary", "Accept"),
    );
    let pending = site.send(accepting("application/json, text/plain, */*"));
    let exchange = site.origin.next();
    assert!(exchange.header("Accept").unwrap().starts_with("text/html,"));
    exchange.reply(page("html"));
    pending.reply();

    for request in [accepting("text/html"), accepting("*/*"), get("/")] {
        site.get(request).assert_hit().assert_body("html");
    }
    site.get(accepting("Application/JSON; charset=utf-8")).assert_hit().assert_body("{}");
}

#[test]
fn each_language_has_its_own_copy() {
    let speaking = |languages| get("/").header("Accept-Language", languages);
    let site = plone("");
    site.fetch(speaking("de-AT,de;q=0.9"), page("de"));
    site.fetch(speaking("en-US"), page("en")).assert_body("en");
    site.fetch(speaking("en").cookie("I18N_LANGUAGE=fr"), page("fr")).assert_body("fr");
    site.get(speaking("de-DE")).assert_hit().assert_body("de");
    site.get(speaking("en-GB,en;q=0.5")).assert_hit().assert_body("en");

    let site = plone("cache.key_languages = 'en'");
    let pending = site.send(speaking("de"));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("Accept-Language"), Some("en"));
    exchange.reply(page("en"));
    pending.reply();
    site.get("/").assert_hit();
}

#[test]
fn plones_own_purges_find_the_page_and_its_query_variants() {
    for hosts in ["'*'", "['example.test', 'www.example.test']"] {
        let site = plone(&format!("hosts = {hosts}"));
        fill(&site, &[get("/docs/d50")]);
        for (purged, target) in [
            ("/docs/d1", "/docs/d1"),
            ("/Plone/docs/d2", "/docs/d2?b_start=20"),
            ("/Plone", "/"),
            ("/++api++/doc", "/++api++/doc?expand=navroot"),
            ("/++api++/Plone/docs/d3", "/++api++/docs/d3"),
            ("/VirtualHostBase/https/www.example.test/Plone/VirtualHostRoot/docs/d4", "/docs/d4"),
            ("/VirtualHostBase/http/example.test:80/Plone/VirtualHostRoot/_vh_sub/docs/d5", "/docs/d5"),
        ] {
            fill(&site, &[get(target)]);
            site.get(ask("PURGE", purged).host("127.0.0.1:8000")).assert_status(200);
            assert_gone(&site, target);
        }
        site.get("/docs/d50").assert_hit();
    }
}

#[test]
fn a_purge_or_a_write_in_one_of_many_sites_leaves_the_others_alone() {
    let site = plone("site_path = '/$domain'");
    let [a, www_a, b] = ["a.example", "www.a.example", "b.example"].map(|host| get("/doc").host(host));
    fill(&site, &[a.clone(), www_a.clone(), b.clone()]);
    site.get(ask("PURGE", "/a.example/doc").host("127.0.0.1")).assert_status(200);
    fill(&site, &[a.clone(), www_a.clone()]);
    site.fetch(as_editor("PATCH", "/doc").host("a.example").body("{}"), answer(204, ""));
    assert_gone(&site, www_a);
    site.get(b).assert_hit();
}

#[test]
fn an_observed_edit_removes_the_item_and_what_lies_under_it_and_makes_the_rest_stale() {
    let back = || redirect("http://example.test/docs");
    for (write, answer) in [
        (as_editor("POST", "/docs/@@edit").body("form"), back()),
        (as_editor("GET", "/docs/content_status_modify?workflow_action=retract&_authenticator=t"), back()),
        (as_editor("POST", "/docs/fc-delete").body("selection"), json(200)),
        (as_editor("POST", "/++api++/docs/@workflow/retract"), json(200)),
        (ask("DELETE", "/docs").header("Authorization", "Bearer jwt"), answer(204, "")),
    ] {
        let site = plone("");
        let under = ["/docs", "/docs?b_start=20", "/docs/logo.png/@@images/image", "/++api++/docs"].map(get);
        fill(&site, &under);
        fill(&site, &[get("/docs-old")]);
        site.fetch(write.host("editors.test"), answer);
        under.into_iter().for_each(|request| assert_gone(&site, request));

        site.get("/docs-old").assert_reason("grace").assert_body("old");
        site.origin.next().reply(page("new"));
        site.wait_for_fetches();
        site.get("/docs-old").assert_hit().assert_body("new");
    }
}

#[test]
fn what_changes_nothing_flushes_nothing() {
    let site = plone("");
    fill(&site, &[get("/docs")]);
    let login =
        || redirect("http://example.test/acl_users/credentials_cookie_auth/require_login?came_from=x");
    for (request, answer) in [
        (get("/docs/logo.png/@@images/image/preview"), page("a scale")),
        (ask("POST", "/docs/@@edit"), login()),
        (as_editor("POST", "/docs/@@edit"), login()),
        (as_editor("POST", "/docs/@@edit"), page("the form, with errors")),
        (as_editor("GET", "/docs/edit?_authenticator=t"), page("the form")),
        (as_editor("POST", "/docs/@@plone_lock_operations/refresh_lock"), answer(204, "")),
        (as_editor("POST", "/docs/d1/@@plone_lock_operations/safe_unlock"), redirect("/docs/d1")),
        (ask("POST", "/content_status_modify"), redirect("/content_status_history")),
        (as_editor("POST", "/++api++/@querystring-search"), json(200)),
        (as_editor("PATCH", "/docs/d1"), json(401)),
        (as_editor("POST", "/login"), redirect("http://example.test/")),
    ] {
        site.fetch(request, answer);
        site.get("/docs").assert_hit();
    }
}

#[test]
fn observing_writes_can_be_turned_off() {
    let site = plone("observe_writes = false");
    fill(&site, &[get("/docs/d1")]);
    site.fetch(as_editor("DELETE", "/docs"), answer(204, ""));
    site.get("/docs/d1").assert_hit();
}

#[test]
fn run_takes_a_profile_without_a_file() {
    let (folder, origin) = (Folder::empty(), Origin::start());
    let server = folder.serve(&format!("run --origin {} --profile plone --listen 127.0.0.1:0", origin.url()));
    let pending = server.send("/docs");
    origin.expect("GET /VirtualHostBase/http/example.test:80/Plone/VirtualHostRoot/docs").reply(page("docs"));
    pending.reply();
    server.get("/docs").assert_hit();
    folder.run("run --root . --profile plone").assert_exit(2).assert_complains("--origin");
    folder.run("run --root . --profile plane").assert_exit(2).assert_complains("plone");
}

#[test]
fn zopes_error_page_is_not_kept_for_an_outage() {
    let site = plone("");
    let error =
        answer(503, "KeyError").cache_control("max-age=0, must-revalidate, private").header("ETag", "\"a\"");
    site.fetch("/broken", error).assert_status(503).assert_reason("origin-error");
    site.fetch("/broken", answer(502, "down")).assert_body("down");
}
