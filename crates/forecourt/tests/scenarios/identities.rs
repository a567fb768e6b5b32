//! Requests that say who is asking, by a cookie that the origin set or by a credential in a header.

use crate::harness::{
    Answer, Ask, Scenario, Setup, answer, ask, get, is_running, ok, page, serve_site, wait_until,
};

const README: &str = "cache = { min_ttl = '1m', grace = '20s', ignore_cookies = ['_ga*'] }";
const LIKE_A_PROFILE: &str = "cache = { default_ttl = '1h', ignore_cookies = ['*', 'harmless'] }";

fn sets(cookie: &str) -> Answer {
    answer(204, "").header("Set-Cookie", cookie)
}

fn log_in(site: &Scenario, cookie: &str) {
    site.fetch(ask("POST", "/login"), sets(cookie)).assert_status(204);
}

/// The cookies that the origin gets from this request, which must be a miss.
#[track_caller]
fn passed_on(site: &Scenario, request: Ask) -> Option<String> {
    let (pending, exchange) = (site.send(request), site.origin.next());
    let cookies = exchange.header("Cookie").map(str::to_owned);
    exchange.reply(answer(200, "").cache_control("no-store"));
    pending.reply();
    cookies
}

#[test]
fn the_page_of_one_session_is_shared_only_if_it_says_public() {
    for settings in [README, ""] {
        let site = Scenario::start(settings);
        log_in(&site, "session=ann; Path=/");
        for said in ["max-age=60", "max-age=60, must-revalidate"] {
            site.fetch(get("/me").cookie("session=ann"), page("ann").cache_control(said))
                .assert_reason("origin-cookie");
            site.fetch(get("/me").cookie("session=bob"), page("bob").cache_control(said)).assert_body("bob");
        }
        site.fetch("/me", page("nobody")).assert_body("nobody");
        site.fetch(get("/me").cookie("session=ann"), page("ann")).assert_body("ann");

        for (target, said) in [("/a", "public, max-age=60"), ("/b", "s-maxage=60")] {
            site.fetch(get(target).cookie("session=ann"), page("all").cache_control(said));
            site.get(get(target).cookie("session=bob")).assert_hit();
        }
    }
}

#[test]
fn a_session_still_gets_assets_and_what_varies_on_its_cookie() {
    let site = Scenario::start("");
    log_in(&site, "session=ann");
    site.fetch("/a.css", ok("a{}").header("Content-Type", "text/css"));
    site.get(get("/a.css").cookie("session=ann")).assert_hit();
    site.fetch("/robots.txt", ok("").header("Content-Type", "text/plain"));
    site.get(get("/robots.txt").cookie("session=ann")).assert_hit();
    site.fetch(get("/me").cookie("session=ann"), page("ann").header("Vary", "Cookie"));
    site.get(get("/me").cookie("session=ann")).assert_hit();
    site.fetch(get("/me").cookie("session=bob"), page("bob")).assert_body("bob");
}

#[test]
fn a_copy_is_retired_when_its_cookie_turns_out_to_be_the_origins() {
    let site = Scenario::start("");
    site.fetch(get("/me").cookie("session=ann"), page("ann"));
    site.fetch(get("/news").cookie("theme=dark"), page("news"));
    log_in(&site, "session=bob");
    site.fetch("/me", page("nobody")).assert_body("nobody");
    site.get("/news").assert_hit();
}

#[test]
fn a_cookie_that_the_origin_set_reaches_it_and_others_stay_ignored() {
    let site = Scenario::start(LIKE_A_PROFILE);
    site.fetch("/", answer(200, "the form"));
    for cookie in
        ["gate_pass=1", "harmless=1", "_ga=; Max-Age=0", "_fbp=; expires=Thu, 01-Jan-1970 00:00:01 GMT"]
    {
        log_in(&site, cookie);
    }
    assert_eq!(passed_on(&site, get("/").cookie("gate_pass=1")).unwrap(), "gate_pass=1");
    site.get(get("/").cookie("harmless=1; _ga=1; _fbp=1; sbjs_session=1"))
        .assert_hit()
        .assert_body("the form");
}

#[test]
fn learned_names_outlast_reloads_restarts_a_new_name_and_a_dropped_cache() {
    let mut site = Scenario::start(LIKE_A_PROFILE);
    log_in(&site, "gate_pass=1");
    let renamed = format!("hosts = ['www.example.test', 'example.test']\n{LIKE_A_PROFILE}");
    site.reload(Setup::site(&renamed));
    assert!(passed_on(&site, get("/a").cookie("gate_pass=1")).is_some());
    site.restart(Setup::top("disk = 0").with_site(&renamed));
    assert!(passed_on(&site, get("/b").cookie("gate_pass=1")).is_some());
}

#[test]
fn a_damaged_file_of_names_is_replaced_and_a_newer_one_is_left() {
    for (text, said) in [("{\"form", "learned anew"), ("{\"format\": 99}", "in format 99")] {
        let mut site = Scenario::with_files(LIKE_A_PROFILE, &[("var/cookies.json", text)]);
        site.wait_for_log(said);
        log_in(&site, "gate_pass=1");
        assert!(passed_on(&site, get("/").cookie("gate_pass=1")).is_some());
        site.stop();
        let now = std::fs::read_to_string(site.folder().join("var/cookies.json")).unwrap();
        assert!(if text.contains("99") { now == text } else { now.contains("gate_pass") }, "{now}");
    }
}

#[test]
fn a_site_learns_from_another_only_a_cookie_for_their_whole_domain() {
    let other = |host| format!("[[site]]\nhosts = '{host}'\npool = 'app'\n{LIKE_A_PROFILE}\n");
    let site =
        Scenario::start(&format!("hosts = 'example.test'\n{}{}", other("a.example.test"), other("b.test")));
    log_in(&site, "own=1");
    log_in(&site, "sso=1; Domain=.Example.test");
    assert_eq!(passed_on(&site, get("/").cookie("own=1").host("a.example.test")), None);
    assert!(passed_on(&site, get("/").cookie("sso=1").host("a.example.test")).is_some());
    assert_eq!(passed_on(&site, get("/").cookie("sso=1").host("b.test")), None);
}

#[test]
fn settings_can_say_that_the_origins_cookies_do_not_matter() {
    for settings in
        ["learn_cookies = false", "ignore_cookies = 's'", "ignore_cookies = '*', drop_set_cookie = true"]
    {
        let site = Scenario::start(&format!("cache = {{ {settings} }}"));
        log_in(&site, "s=ann");
        site.fetch(get("/").cookie("s=ann"), page("all"));
        site.get(get("/").cookie("s=bob")).assert_hit();
    }
}

#[test]
fn a_shared_cookie_is_stored_with_its_page_and_no_other_is() {
    let site = Scenario::start("cache.shared_cookies = 'language'");
    site.fetch("/de/", page("Hallo").header("Set-Cookie", "language=de"));
    site.get("/de/").assert_hit().assert_header("Set-Cookie", "language=de");
    site.fetch(get("/de/").cookie("language=de"), page("Hallo"));
    site.get(get("/de/").cookie("language=de")).assert_hit().assert_no_header("Set-Cookie");
    let both = page("Hi").header("Set-Cookie", "language=en").header("Set-Cookie", "s=1");
    site.fetch("/en/", both).assert_reason("set-cookie");
}

#[test]
fn explain_and_doctor_show_the_learned_names_after_a_crash() {
    let (origin, folder, server) = serve_site(Setup::site(LIKE_A_PROFILE));
    server.fetch("/", &origin, sets("gate_pass=secret").header("Set-Cookie", "harmless=1"));
    let saved = || std::fs::read_to_string(folder.path("var/cookies.json")).unwrap_or_default();
    wait_until("the names are saved", || saved().contains("harmless"));
    let server_id = folder.status()["pid"].to_string();
    drop(server);
    wait_until("the server has ended", || !is_running(&server_id));
    let server = folder.serve("run");
    let explain = folder.spawn("explain example.test/ -H Cookie:gate_pass=secret");
    origin.next().reply(page("in"));
    let told = explain.wait();
    told.assert_prints("the origin has set (gate_pass)").assert_prints("cookies: gate_pass, harmless");
    assert!(!told.stdout.contains("secret"));

    let doctor = "doctor --skip disk,files,swap,servers,databases,certificates,names,workers";
    folder.run(doctor).assert_prints("gate_pass");
    let listed = folder.run(&format!("{doctor} --json")).json()["cookies"].clone();
    assert_eq!(
        listed,
        serde_json::json!([{ "site": "*", "personal": ["gate_pass"], "listed": ["harmless"] }])
    );

    // These names have too little in common to be folded into families.
    for first in ('a'..='z').chain('A'..='Z') {
        let more = |answer: Answer, number| answer.header("Set-Cookie", &format!("{first}{number}=1"));
        server.fetch("/", &origin, (0..3).fold(answer(204, ""), more));
    }
    let findings = folder.run(&format!("{doctor} --json")).json()["findings"].to_string();
    assert!(findings.contains("cookie-names"), "{findings}");
}

#[test]
fn a_credential_in_a_header_makes_a_request_personal() {
    let site = Scenario::start(README);
    for name in [
        "X-Api-Key",
        "apikey",
        "X_AUTH_TOKEN",
        "Private-Token",
        "X-Session-Id",
        "Remote-User",
        "X-User-Id",
        "X-Email",
    ] {
        let target = &*format!("/{name}");
        for said in ["no-cache", "max-age=60"] {
            let reply = site.fetch(get(target).header(name, "ann"), ok("ann").cache_control(said));
            assert!(!reply.cache_status().contains("stored"), "{name}");
        }
        site.fetch(target, ok("nobody")).assert_body("nobody");
        site.fetch(get(target).header(name, "bob"), ok("bob")).assert_reason("credential").assert_body("bob");
    }
}

#[test]
fn a_header_that_cannot_name_a_visitor_is_no_credential() {
    let settings =
        "cache.harmless_headers = 'X-CDN-*'\nrequest_headers = { X-Api-Key = 'ours', X-Token = false }";
    let site = Scenario::start(settings);
    site.fetch("/", page("all"));
    for name in
        ["X-Cdn-Secret", "X-Api-Key", "X-Token", "X-CSRF-Token", "Sec-Fetch-User", "X-Device-User-Agent"]
    {
        site.get(get("/").header(name, "1")).assert_hit();
    }
}
