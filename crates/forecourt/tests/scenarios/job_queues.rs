//! When jobs run: concurrency, rate, retries and merging.

use std::process::Command;

use crate::harness::{
    Ask, Exchange, Folder, Origin, PROGRAM, Scenario, Setup, answer, ask, get, ok, wait_until,
};

fn with_queue(lines: &str) -> Scenario {
    Scenario::start(&format!("job = 'lookup'\n[queue.lookup]\n{lines}"))
}

fn submit(site: &Scenario, request: impl Into<Ask>) -> Ask {
    site.get(request.into().later()).job()
}

/// The scheduler has seen this state, and has started nothing more.
#[track_caller]
fn wait_for(site: &Scenario, running: u32, queued: u32) {
    wait_until(&format!("{running} jobs run and {queued} wait"), || {
        let queue = &site.report().queues[0];
        (queue.running, queue.queued) == (running, queued)
    });
}

#[test]
fn jobs_start_in_order_within_the_concurrency_and_a_full_queue_refuses() {
    let site = with_queue("concurrency = 2\nsize = 2");
    let running = ["/1", "/2"].map(|target| (submit(&site, target), site.origin.next()));
    let _queued = ["/3", "/4"].map(|target| submit(&site, target));
    site.get(get("/5").later())
        .assert_status(429)
        .assert_reason("job-queue-full")
        .assert_header("Retry-After", "1");
    wait_for(&site, 2, 2);
    let [(_, first), _second] = running;
    first.reply(ok(""));
    let _third = site.origin.expect("GET /3");
    wait_for(&site, 2, 1);
    submit(&site, "/5");
}

#[test]
fn a_rate_spaces_the_starts() {
    let site = with_queue("rate = '6/min'");
    let jobs = ["/1", "/2", "/3"].map(|target| submit(&site, target));
    for (done, job) in (1..).zip(jobs) {
        site.origin.expect(&format!("GET /{done}")).reply(ok(""));
        site.get(job).assert_status(200);
        site.advance(9);
        wait_for(&site, 0, 3 - done);
        site.advance(1);
    }
}

#[test]
fn retry_after_pauses_the_whole_queue_even_if_a_stale_copy_covers_for_the_origin() {
    let site = with_queue("concurrency = 1");
    site.fetch("/stale", ok("old"));
    site.wait_for_fetches();
    site.advance(61);
    let (stale, other) = (submit(&site, "/stale"), submit(&site, "/other"));
    site.origin.expect("GET /stale").reply(answer(503, "").header("Retry-After", "30"));
    site.get(stale).assert_body("old");
    wait_until("the queue is paused", || site.report().queues[0].paused_seconds == 30);

    site.advance(30);
    site.origin.expect("GET /other").reply(answer(429, "").header("Retry-After", &site.date(20)));
    wait_until("it is paused again", || site.report().queues[0].paused_seconds == 20);
    wait_for(&site, 0, 1);
    site.advance(20);
    site.origin.expect("GET /other").reply(ok("at last"));
    site.get(other).assert_body("at last");
}

#[test]
fn only_what_is_safe_is_tried_again_and_the_last_answer_is_the_result() {
    let site = with_queue("retries = 1");
    let job = submit(&site, ask("PUT", "/a").body("again"));
    site.origin.expect("PUT /a").reply(answer(503, "first"));
    wait_for(&site, 0, 1);
    site.advance(1);
    let mut second = site.origin.expect("PUT /a");
    assert_eq!(second.read_body(usize::MAX).unwrap(), b"again");
    second.reply(answer(503, "second"));
    site.get(job).assert_status(503).assert_body("second").assert_header("Forecourt-Job", "done");

    let job = submit(&site, ask("POST", "/pay").body("once"));
    drop(site.origin.expect("POST /pay"));
    assert_eq!(site.get(job).assert_header("Forecourt-Job", "failed").json()["error"], "no-answer");
    assert_eq!(site.origin.requests_seen(), 3);
}

#[test]
fn a_post_that_reached_no_server_is_tried_again() {
    let absent = Setup::pool("servers = 'unix:absent.sock'").with_site("job = true");
    let mut site = Scenario::with(absent);
    let job = submit(&site, ask("POST", "/pay").body("once"));
    site.wait_for_log("origin-unreachable");
    site.restart(Setup { pool: "", ..absent });
    site.advance(1);
    site.origin.expect("POST /pay").reply(answer(200, "paid"));
    site.get(job).assert_body("paid");
}

#[test]
fn neither_running_nor_waiting_goes_on_for_ever() {
    let site = with_queue("concurrency = 1\ntimeout = '20s'\nmax_wait = '10s'\nretries = 0");
    let (slow, _held, behind) = (submit(&site, "/slow"), site.origin.next(), submit(&site, "/behind"));
    site.advance(10);
    assert_eq!(site.get(behind).assert_status(504).json()["error"], "never-started");
    site.advance(10);
    assert_eq!(site.get(slow).assert_status(504).json()["error"], "timed-out");
}

#[test]
fn identical_requests_share_one_fetch_and_one_turn_but_not_a_url() {
    let site = with_queue("rate = '1/h'");
    let jobs = [(); 4].map(|()| submit(&site, get("/same").header("Accept-Language", "nb")));
    submit(&site, get("/same").header("Accept-Language", "de"));
    assert_ne!(jobs[0].request.target, jobs[1].request.target);
    site.origin.next().reply(ok("for all").header("Vary", "Accept-Language"));
    for job in jobs {
        site.get(job).assert_body("for all");
    }
    wait_for(&site, 0, 1);
    site.advance(3599);
    assert_eq!(site.origin.requests_seen(), 1);
}

#[test]
fn a_personal_response_is_not_shared_and_requests_with_credentials_wait_for_nobody() {
    let site = with_queue("");
    let [first, second, third] = [(); 3].map(|()| submit(&site, "/same"));
    let leader = site.origin.next();
    submit(&site, get("/same").cookie("session=ann"));
    wait_for(&site, 2, 2);
    leader.reply(ok("first").header("Set-Cookie", "session=first"));
    site.get(first).assert_header("Set-Cookie", "session=first");

    let others: [Exchange; 3] = [(); 3].map(|()| site.origin.next());
    others.into_iter().for_each(|exchange| exchange.reply(answer(200, "own")));
    for job in [second, third] {
        site.get(job).assert_body("own").assert_no_header("Set-Cookie");
    }
}

#[test]
fn a_queue_can_run_on_another_pool() {
    let other = Origin::start();
    let site = with_queue(&format!("pool = 'slow'\n[pool.slow]\nservers = '{}'", other.url()));
    let job = submit(&site, "/report");
    other.expect("GET /report").reply(ok("report"));
    site.get(job).assert_body("report");
    site.fetch("/page", ok("page")).assert_body("page");
}

#[test]
fn in_a_pool_a_visitor_goes_before_a_job() {
    let site = Scenario::with(Setup::pool("max_active = 1").with_site("job = true"));
    let (_busy, held) = (site.send("/busy"), site.origin.next());
    submit(&site, "/job");
    site.wait_for_queue(1);
    let _visitor = site.send("/visitor");
    site.wait_for_queue(2);
    held.reply(ok(""));
    site.origin.expect("GET /visitor").reply(ok(""));
    site.origin.expect("GET /job");
}

#[test]
fn times_that_were_stored_while_the_clock_was_ahead_hold_up_no_job_and_keep_no_result() {
    let setup = Setup::site("job = true");
    let mut site = Scenario::with(setup);
    let right_time = site.clock.now();
    site.advance(365 * 86_400);
    let done = submit(&site, "/done");
    site.origin.next().reply(ok("result"));
    site.get(done.clone()).assert_body("result");
    let retried = submit(&site, "/retried");
    site.origin.next().reply(answer(503, ""));
    wait_until("it waits for its second try", || site.report().queues[0].done == 1);
    site.stop();

    site.clock = forecourt_wire::Clock::fake(right_time);
    site.restart(setup);
    site.origin.expect("GET /retried").reply(ok("second try"));
    site.get(retried).assert_body("second try");
    site.get(done.clone()).assert_body("result");
    site.advance(601);
    site.get(done).assert_status(404);
}

#[test]
fn a_step_of_the_clock_neither_expires_a_result_nor_delays_a_retry() {
    let (origin, folder) = Folder::with_origin(Setup::site("job = true"));
    let server = folder.spawn_with_wall_clock(Command::new(PROGRAM).arg("run"));
    let done = server.get(get("/done").later()).job();
    origin.next().reply(ok("result"));
    server.get(done.clone()).assert_body("result");
    folder.set_wall_clock(2);
    server.get(done).assert_body("result");

    let retried = server.get(get("/retried").later()).job();
    origin.next().reply(answer(503, "").header("Retry-After", "2"));
    wait_until("the first try is over", || {
        folder.status()["queues"][0]["running"] == 0 || origin.requests_seen() > 2
    });
    folder.set_wall_clock(-2);
    origin.expect("GET /retried").reply(ok("second try"));
    server.get(retried).assert_body("second try");
}
