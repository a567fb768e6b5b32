//! Servers with a cap, and the queue in front of them.

use std::net::Shutdown;
use std::time::Duration;

use crate::harness::{Exchange, Origin, Pending, Scenario, Setup, answer, ask, get, ok, wait_until};

/// One server with one slot.
pub fn capped(pool: &str, site: &str) -> Scenario {
    Scenario::with(Setup::pool(&format!("max_active = 1\n{pool}")).with_site(site))
}

/// The application confirms that this cookie is a login.
pub fn log_in(site: &Scenario, cookie: &str) {
    let confirmation = answer(200, "").header("Forecourt-Login", cookie.split('=').next().unwrap());
    site.fetch(get("/me").cookie(cookie), confirmation).assert_no_header("Forecourt-Login");
}

pub fn occupy(site: &Scenario) -> (Pending, Exchange) {
    (site.send(ask("POST", "/slow")), site.origin.expect("POST /slow"))
}

#[track_caller]
pub fn queue(site: &Scenario, request: impl Into<crate::harness::Ask>) -> Pending {
    let (before, pending) = (site.report().pools[0].queued, site.send(request));
    site.wait_for_queue(before + 1);
    pending
}

/// Waiters look at their connections from time to time.
#[track_caller]
pub fn while_waiters_look(site: &Scenario, what: &str, mut has_happened: impl FnMut() -> bool) {
    wait_until(what, || {
        site.clock.advance(Duration::from_millis(10));
        has_happened()
    });
}

#[test]
fn three_requests_for_two_slots_leave_one_waiting_for_whichever_is_free_first() {
    let second = Origin::start();
    let site = capped(&format!("servers = ['{{origin}}', '{}']", second.url()), "");
    let pending = ["/a", "/b", "/c"].map(|path| site.send(path));
    let (slow, quick) = (site.origin.next(), second.next());
    site.wait_for_queue(1);
    quick.reply(ok(""));
    second.next().reply(ok(""));
    slow.reply(ok(""));
    pending.into_iter().for_each(|pending| _ = pending.reply().assert_status(200));
    assert_eq!(site.origin.requests_seen(), 1);
}

#[test]
fn the_cap_holds_across_loops_under_load() {
    let site = Scenario::with(Setup::pool("max_active = 2"));
    let pending: Vec<_> = (0..30).map(|number| site.send(&*format!("/{number}"))).collect();
    let mut held = site.origin.next();
    for served in 1..30 {
        let next = site.origin.next();
        site.wait_for_queue(29 - served);
        assert_eq!(site.origin.requests_seen() as u64, served + 1);
        std::mem::replace(&mut held, next).reply(ok(""));
    }
    held.reply(ok(""));
    pending.into_iter().for_each(|pending| _ = pending.reply().assert_status(200));
}

#[test]
fn logged_in_visitors_go_first_and_refreshes_last() {
    let site = capped("", "cache = { grace = '1h', ignore_cookies = '_ga', bypass_cookies = 'admin' }");
    site.fetch("/old", ok("old"));
    log_in(&site, "id=1");
    log_in(&site, "admin=1");
    let password = |path| get(path).header("Authorization", "Basic eDp4");
    site.fetch(password("/me"), answer(200, "").header("Forecourt-Login", "authorization"));
    site.advance(61);
    let (_slow, held) = occupy(&site);
    site.get("/old").assert_reason("grace");
    site.wait_for_queue(1);
    let _pending = [
        get("/anonymous").cookie("_ga=1"),
        get("/session").cookie("id=1"),
        password("/password"),
        ask("POST", "/save").cookie("admin=1"),
    ]
    .map(|request| queue(&site, request));
    held.reply(ok(""));
    for line in ["GET /session", "GET /password", "POST /save", "GET /anonymous", "GET /old"] {
        site.origin.expect(line).reply(ok(""));
    }
}

#[test]
fn a_full_queue_gives_a_stale_page_or_503_but_has_room_for_an_editor() {
    let site = capped("queue.size = 1", "");
    log_in(&site, "id=1");
    site.fetch("/old", ok("old"));
    site.advance(61);
    let (_slow, held) = occupy(&site);
    let crawler = queue(&site, "/crawl");
    site.get("/new").assert_status(503).assert_reason("queue-full").assert_header("Retry-After", "1");
    site.get("/old").assert_body("old").assert_reason("queue-full");
    site.wait_for_log("pool app: requests are refused, because its queue is full");

    let editor = site.send(get("/edit").cookie("id=1"));
    crawler.reply().assert_status(503).assert_reason("queue-full");
    held.reply(ok(""));
    site.origin.expect("GET /edit").reply(answer(200, "form"));
    editor.reply().assert_body("form");
    assert_eq!(site.report().pools[0].refusals.queue_full, 3);
}

#[test]
fn a_wait_that_is_too_long_ends_for_everyone_who_shares_it() {
    let site = capped("timeout = '1000h'", "");
    let _held = occupy(&site);
    let pending = [queue(&site, "/"), site.send("/")];
    site.wait_for_waiters(1);
    site.advance(30);
    for pending in pending {
        pending.reply().assert_status(503).assert_reason("queue-timeout");
    }
    assert_eq!(site.report().pools[0].refusals.queue_timeout, 1);
}

#[test]
fn a_request_whose_client_has_left_never_reaches_the_origin() {
    let site = capped("timeout = '1h'\nqueue.timeout = '1h'", "");
    let (_slow, held) = occupy(&site);
    drop([queue(&site, "/gone"), queue(&site, ask("POST", "/gone").body("form"))]);
    while_waiters_look(&site, "both are dropped", || {
        site.report().requests.reasons.get("client-left") == Some(&2)
    });
    let _stays = queue(&site, "/stays");
    held.reply(ok(""));
    site.origin.expect("GET /stays");
}

#[test]
fn a_fetch_that_others_wait_for_outlasts_its_own_client() {
    let site = capped("timeout = '1h'\nqueue.timeout = '1h'", "");
    let (_slow, held) = occupy(&site);
    let (first, second) = (queue(&site, "/shared"), site.send("/shared"));
    site.wait_for_waiters(1);
    drop([first, queue(&site, "/alone")]);
    while_waiters_look(&site, "the other is dropped", || site.report().pools[0].queued == 1);
    held.reply(ok(""));
    site.origin.expect("GET /shared").reply(ok("page"));
    second.reply().assert_body("page");
    assert_eq!(site.report().pools[0].refusals.client_left, 1);
}

#[test]
fn a_client_that_has_only_finished_sending_gets_its_answer() {
    for (version, interim) in [("1.0", ""), ("1.1", "HTTP/1.1 103 Early Hints\r\n\r\n")] {
        let site = capped("", "");
        let (_slow, held) = occupy(&site);
        let mut client = site.send_raw(format!("GET / HTTP/{version}\r\nHost: a\r\n\r\n"));
        client.link.stream.shutdown(Shutdown::Write).unwrap();
        site.wait_for_queue(1);
        site.advance(1);
        assert!(client.link.fill().unwrap());
        held.reply(ok(""));
        let mut exchange = site.origin.next();
        exchange.write(interim);
        exchange.reply(ok("page"));
        if !interim.is_empty() {
            client.reply().assert_status(103);
        }
        client.reply().assert_status(200).assert_body("page");
    }
}

#[test]
fn a_websocket_gives_up_its_slot() {
    let site = capped("", "");
    let _open = crate::streams::open_websocket(&site);
    site.fetch("/", ok("page")).assert_body("page");
}

#[test]
fn refresh_that_gets_no_turn_is_not_an_outage() {
    let site = capped("queue.timeout = '5s'\ntimeout = '1h'", "cache.grace = '3s'");
    site.fetch("/a", ok("old"));
    site.advance(61);
    let (writer, busy) = occupy(&site);
    site.get("/a").assert_reason("grace");
    site.wait_for_queue(1);
    site.advance(6);
    site.wait_for_fetches();
    busy.reply(ok(""));
    writer.reply();
    site.fetch("/a", ok("new")).assert_reason("expired").assert_body("new");
}

#[test]
fn time_in_the_queue_does_not_make_a_quick_failure_a_slow_one() {
    let site = capped("", "cache.grace = '3s'");
    site.fetch("/a", ok("old"));
    site.advance(61);
    let (writer, busy) = occupy(&site);
    site.get("/a").assert_reason("grace");
    site.wait_for_queue(1);
    site.advance(3);
    busy.reply(ok(""));
    writer.reply();
    site.origin.expect("GET /a").reply(answer(503, ""));
    site.wait_for_fetches();
    site.advance(3);
    site.fetch("/a", ok("new")).assert_reason("expired").assert_body("new");
}
