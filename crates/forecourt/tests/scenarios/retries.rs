//! A request whose answer has begun, or that has run out of time, is not sent to an origin again.

use crate::harness::{Origin, Scenario, Setup, get, ok, wait_until};

#[test]
fn a_get_whose_answer_has_begun_goes_to_no_second_server() {
    for beginning in ["HTTP/1.1 200 OK\r\nContent-Le", "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n"] {
        let other = Origin::start();
        let pool = &format!("servers = ['{{origin}}', '{}']", other.url());
        let site = Scenario::with(Setup::pool(pool));
        let (pending, mut first) = (site.send("/download"), None);
        wait_until("a server is asked", || {
            first = site.origin.try_next().or_else(|| other.try_next());
            first.is_some()
        });
        first.unwrap().write(beginning);
        pending.reply().assert_status(502);
        assert_eq!(site.origin.requests_seen() + other.requests_seen(), 1);
    }
}

#[test]
fn a_job_has_the_timeout_of_its_queue_and_not_that_of_the_pool() {
    let site = Scenario::with(
        Setup::pool("timeout = '5s'").with_site("job = true\n[queue.default]\ntimeout = '1h'"),
    );
    let job = site.get(get("/report").later()).job();
    let report = site.origin.next();
    // A visitor's request shows when the pool's timeout has passed.
    let (visitor, _held) = (site.send("/page"), site.origin.next());
    wait_until("the visitor's request times out", || {
        site.advance(1);
        site.log().contains("/page")
    });
    visitor.reply().assert_status(504);
    assert!(!site.log().contains("/report"), "{}", site.log());
    report.reply(ok("done"));
    site.get(job).assert_body("done");
    assert_eq!(site.origin.requests_seen(), 2);
}

#[test]
fn a_job_that_ran_out_of_time_or_broke_off_is_not_run_again() {
    let site = Scenario::start("job = true");
    let (slow, _held) = (site.get(get("/slow").later()).job(), site.origin.next());
    site.advance(301);
    assert_eq!(site.get(slow).assert_status(504).json()["error"], "timed-out");
    for beginning in ["HTTP/1.1 200 OK\r\nContent-Le", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart"] {
        let broken = site.get(get("/broken").later()).job();
        site.origin.next().write(beginning);
        assert_eq!(site.get(broken).assert_status(502).json()["error"], "no-answer");
    }
    assert_eq!(site.origin.requests_seen(), 3);
}
