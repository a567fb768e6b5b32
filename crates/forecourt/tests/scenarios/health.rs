//! Servers that are taken out, by probes or by what happens to requests, and those that stand in for them.

use std::time::Duration;

use crate::balancing::Pair;
use crate::harness::{Exchange, Scenario, Setup, answer, ask, ok, wait_until};

#[track_caller]
fn wait_for_state(site: &Scenario, state: &str) {
    wait_until(&format!("the server is {state}"), || site.report().pools[0].servers[0].state == state);
}

#[track_caller]
fn next_probe(site: &Scenario) -> Exchange {
    let mut probe = None;
    wait_until("a probe comes", || {
        site.clock.advance(Duration::from_millis(10));
        probe = site.origin.try_next();
        probe.is_some()
    });
    probe.filter(|probe| probe.request.target == "/ok").unwrap()
}

/// The next probe proves that those before it have been counted.
#[track_caller]
fn answer_probes(site: &Scenario, first: Exchange, statuses: &[u16]) -> Exchange {
    statuses.iter().fold(first, |probe, status| {
        probe.reply(answer(*status, "text"));
        next_probe(site)
    })
}

#[test]
fn probes_take_a_server_out_after_fall_failures_and_back_after_rise_passes() {
    let pool =
        "health = { path = '/ok', host = 'site.test', every = '100ms', timeout = '1m', rise = 2, fall = 2 }";
    let site = Scenario::with(Setup::pool(pool));
    let probe = next_probe(&site);
    assert_eq!(probe.header("Host"), Some("site.test"));
    let probe = answer_probes(&site, probe, &[302, 500]);
    site.fetch("/", ok("old")).assert_body("old");

    let probe = answer_probes(&site, probe, &[404]);
    let server = &site.report().pools[0].servers[0];
    assert_eq!((&*server.state, server.error.as_deref()), ("down", Some("/ok answered 404: text")));
    site.wait_for_log("is down: it fails its health check: /ok answered 404");
    site.advance(61);
    site.get("/").assert_body("old").assert_reason("no-server");
    let probe = answer_probes(&site, probe, &[200]);
    site.get("/new").assert_status(503).assert_reason("no-server").assert_header("Retry-After", "1");

    let _held = answer_probes(&site, probe, &[200]);
    site.advance(2);
    site.fetch("/", ok("new")).assert_body("new");
    site.wait_for_log("is up");
}

#[test]
fn a_probe_without_an_answer_fails() {
    let site = Scenario::with(Setup::pool("health = { path = '/ok', timeout = '50ms' }"));
    wait_for_state(&site, "down");
    assert!(site.report().pools[0].servers[0].error.as_ref().unwrap().ends_with(" within 50ms"));
}

#[test]
fn a_backup_takes_over_from_a_server_that_refuses_connections() {
    let pair = Pair::start("servers = 'unix:app.sock'\nbackups = '{second}'");
    assert_eq!(pair.route(ask("POST", "/").body("form"), 3), [1; 3]);
    let states: Vec<_> =
        pair.site.report().pools.remove(0).servers.into_iter().map(|server| server.state).collect();
    assert_eq!(states, ["unreachable", "backup"]);
}

#[test]
fn a_busy_server_does_not_overflow_to_the_backup() {
    let pair = Pair::start("servers = '{origin}'\nbackups = '{second}'\nmax_active = 1");
    let _pending = ["/a", "/b"].map(|path| pair.site.send(path));
    pair.site.wait_for_queue(1);
    assert_eq!(pair.second.requests_seen(), 0);
}

#[test]
fn a_server_that_keeps_answering_503_is_ejected_for_a_while_unless_it_is_the_last() {
    let pair = Pair::start("balance = 'round_robin'\neject = { after = 2, for = '10s' }");
    for (server, status) in [(0, 503), (1, 500), (0, 503), (1, 503), (1, 503), (1, 503)] {
        assert_eq!(pair.fetch("/", answer(status, "")).0, server);
    }
    wait_for_state(&pair.site, "ejected");
    pair.site.wait_for_log("is ejected for 10s: it has failed 2 requests in a row");
    assert_eq!(pair.route("/", 2), [1, 1]);
    pair.site.advance(10);
    assert!(pair.route("/", 2).contains(&0));
}

#[test]
fn a_page_that_answers_500_ejects_nobody() {
    let pair = Pair::start("eject.after = 1");
    pair.fetch("/broken", answer(500, ""));
    assert_eq!(pair.route("/", 2), [1, 0]);
}

#[test]
fn a_server_that_is_too_busy_for_probes_stays_up() {
    let pool = "max_active = 1\nhealth = { path = '/ok', every = '100ms', timeout = '500ms', fall = 1 }";
    let site = Scenario::with(Setup::pool(&format!("{pool}\ntimeout = '1h'")));
    site.origin.expect("GET /ok").reply(ok(""));
    let (_slow, _held) = (site.send("/slow"), site.origin.expect("GET /slow"));
    let _unanswered = [next_probe(&site), next_probe(&site)];
    assert_eq!(site.report().pools[0].servers[0].state, "up");
}

#[test]
fn one_broken_page_that_answers_503_ejects_no_server() {
    let zope = answer(503, "KeyError").header("X-Powered-By", "Zope (www.zope.dev), Python (www.python.org)");
    for (targets, page) in [(["/a"; 6], answer(503, "broken")), (["/a", "/b", "/c", "/d", "/e", "/f"], zope)]
    {
        let pair = Pair::start("balance = 'round_robin'\neject = { after = 2, for = '10s' }");
        assert_eq!(targets.map(|target| pair.fetch(target, page.clone()).0), [0, 1, 0, 1, 0, 1]);
        assert!(pair.site.report().pools[0].servers.iter().all(|server| server.state == "up"));
    }
}
