//! Who gets a busy pool's time, with no setting but `max_active`.

use std::time::Duration;

use crate::harness::{Answer, Ask, Scenario, Setup, answer, ask, get, ok, serve_site, wait_until};
use crate::queueing::{capped, log_in, occupy, queue};

/// The class in which this request waits for the pool's one slot.
#[track_caller]
pub fn class_of(site: &Scenario, request: Ask) -> String {
    let (slow, held) = occupy(site);
    let pending = queue(site, request);
    let classes = site.report().pools.remove(0).demand.classes;
    held.reply(answer(200, ""));
    site.origin.next().reply(answer(200, ""));
    drop((slow.reply(), pending.reply()));
    classes.into_iter().find(|class| class.queued == 1).unwrap().name
}

fn with(cookie: &str) -> Ask {
    get("/page").cookie(cookie)
}

fn setting(cookie: &str) -> Answer {
    answer(200, "").header("Set-Cookie", cookie)
}

#[test]
fn a_made_up_credential_earns_nothing_and_a_client_cannot_confirm_it() {
    let site = capped("", "cache.bypass_cookies = 'id'");
    log_in(&site, "id=real");
    let pending = site.send(with("id=forged").header("Forecourt-Login", "id"));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("Forecourt-Login"), None);
    exchange.reply(answer(200, ""));
    pending.reply();
    for request in [with("id=forged"), with("other=real"), get("/page").header("Authorization", "Basic eDp4")]
    {
        assert_eq!(class_of(&site, request), "anonymous");
    }
    assert_eq!(class_of(&site, with("other=1; id=real")), "logged-in");
}

#[test]
fn a_confirmation_covers_only_the_cookie_that_it_names_and_ends_with_the_logout() {
    let site = capped("", "");
    site.fetch(with("language=en; id=1"), answer(200, "").header("Forecourt-Login", "id"));
    assert_eq!(
        [class_of(&site, with("language=en")), class_of(&site, with("id=1"))],
        ["anonymous", "logged-in"]
    );
    site.fetch(with("id=1"), setting("id=deleted; Max-Age=0"));
    assert_eq!([class_of(&site, with("id=1")), class_of(&site, with("id=deleted"))], ["anonymous"; 2]);
}

#[test]
fn a_cookie_that_was_seen_being_set_counts_and_as_a_login_if_a_form_set_it() {
    let site = capped("", "cache.ignore_cookies = 'consent'");
    site.fetch("/first", setting("id=visitor; Path=/").header("Set-Cookie", "consent=yes"));
    site.fetch(ask("POST", "/login"), setting("id=editor; HttpOnly"));
    site.fetch(with("id=editor"), setting("id=renewed"));
    let classes =
        ["id=visitor", "id=editor", "id=renewed", "consent=yes"].map(|it| class_of(&site, with(it)));
    assert_eq!(classes, ["session", "logged-in", "logged-in", "anonymous"]);

    log_in(&site, "id=confirmed");
    assert_eq!(class_of(&site, with("id=editor")), "session", "this application says who is logged in");
}

#[test]
fn an_editor_keeps_their_class_when_they_are_given_the_shell() {
    let site = capped("", "route = [{ path = '/page', cache.shell = true }]");
    log_in(&site, "id=1");
    assert_eq!(class_of(&site, with("id=1")), "logged-in");
}

#[test]
fn a_fetch_moves_up_to_the_class_of_whoever_waits_for_it() {
    let site = capped("timeout = '1h'\nqueue.timeout = '1h'", "");
    log_in(&site, "id=1");
    let (_slow, held) = occupy(&site);
    let _pending = [queue(&site, "/crawl"), queue(&site, with("id=forged")), site.send(with("id=1"))];
    let logged_in = || site.report().pools[0].demand.classes[0].queued;
    crate::queueing::while_waiters_look(&site, "it has moved up", || logged_in() == 1);
    held.reply(ok(""));
    site.origin.expect("GET /page");
}

#[test]
fn a_stale_copy_is_given_at_once_when_the_queue_is_slow_and_is_refreshed_behind_it() {
    let site = capped("", "");
    for path in ["/early", "/late", "/purged"] {
        site.fetch(path, ok("old"));
    }
    site.advance(100);
    site.get(ask("PURGE", "/purged")).assert_status(200);
    let (_slow, held) = occupy(&site);
    let (purged, early) = (queue(&site, "/purged"), queue(&site, "/early"));
    site.clock.advance(Duration::from_millis(500));
    early.reply().assert_body("old").assert_reason("busy");
    site.wait_for_queue(2);
    for _ in 0..2 {
        site.get("/late").assert_body("old").assert_reason("busy");
        site.wait_for_queue(3);
    }
    held.reply(ok(""));
    for line in ["GET /purged", "GET /early", "GET /late"] {
        site.origin.expect(line).reply(ok("new"));
    }
    purged.reply().assert_body("new");
    site.wait_for_fetches();
    site.get("/late").assert_hit().assert_body("new");
}

#[test]
fn a_request_that_cannot_be_served_in_time_is_refused_at_once() {
    let site = capped("queue.timeout = '10s'", "");
    log_in(&site, "id=1");
    let (_slow, mut held) = occupy(&site);
    let _crawl: Vec<_> = (0..22).map(|number| queue(&site, &*format!("/{number}"))).collect();
    for _ in 0..8 {
        site.advance(1);
        held.reply(ok(""));
        held = site.origin.next();
    }
    site.get("/late").assert_status(503).assert_reason("queue-too-long").assert_header("Retry-After", "1");
    let _editor = queue(&site, with("id=1"));
    assert_eq!(site.report().pools[0].refusals.queue_too_long, 1);
}

#[test]
fn sessions_are_still_known_after_an_upgrade_and_their_values_are_not_on_disk() {
    let (origin, folder, server) = serve_site(Setup::pool("max_active = 1"));
    server.fetch(with("id=hunter2"), &origin, answer(200, "").header("Forecourt-Login", "id"));
    folder.run("upgrade").assert_exit(0);
    server.fetch(with("id=hunter2"), &origin, answer(200, ""));
    wait_until("it counts as logged in", || {
        folder.status()["pools"][0]["demand"]["classes"][0]["requests"] == 1
    });
    assert!(!folder.read("var/evidence.json").contains("hunter2"));
}

#[test]
fn a_damaged_file_is_replaced_and_one_of_a_later_format_is_left_alone() {
    for (text, complaint, is_kept) in
        [("{", "cannot read", false), (r#"{"format":2}"#, "is in format 2", true)]
    {
        let mut site = capped("", "");
        site.stop();
        let path = site.folder().join("var/evidence.json");
        std::fs::write(&path, text).unwrap();
        site.restart(Setup::default());
        site.wait_for_log(complaint);
        log_in(&site, "id=1");
        site.stop();
        assert_eq!(std::fs::read_to_string(&path).unwrap() == text, is_kept);
    }
}
