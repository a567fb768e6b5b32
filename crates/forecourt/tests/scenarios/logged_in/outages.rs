//! Stale copies, which a session gets only while the origin is down.

use super::{ANN, BOB, EVE, SHARED, intranet, intranet_with, ordinary};
use crate::harness::{Setup, answer, ask};

#[test]
fn a_classs_copy_has_no_grace() {
    let site = intranet("cache.grace = '1h'\ncache.obey_requests = 'everyone'");
    site.log_in(&[ANN]);
    site.converse(ANN.get("/"), [(Some("page"), ANN.class_page("one"))]);
    site.advance(61);
    let patient = ANN.get("/").header("Cache-Control", "max-stale");
    site.converse(patient, [(Some("page"), ANN.class_page("two"))])
        .assert_reason("expired")
        .assert_body("two");
    site.get(ask("PURGE", "/").header("Surrogate-Key", "page").header("Fastly-Soft-Purge", "1"));
    site.converse(ANN.get("/"), [(Some("page"), ANN.class_page("three"))]).assert_body("three");
}

#[test]
fn a_known_session_gets_its_pages_in_an_outage_until_it_expires() {
    let (site, down) = (intranet(""), || answer(503, "down"));
    site.log_in(&[ANN, BOB]);
    site.converse(ANN.get("/"), [(Some("page"), ANN.class_page("for {}"))]);
    site.advance(61);
    site.converse(BOB.get("/"), [(Some("page"), down())])
        .assert_reason("origin-error")
        .assert_body("for Dear bob");
    site.get(ANN.get("/")).assert_reason("outage").assert_body("for Dear ann");
    site.converse(EVE.get("/"), [(Some("session"), down())]).assert_status(503);
    site.advance(540);
    site.converse(ANN.get("/"), [(Some("session"), down())]).assert_body("down");
}

#[test]
fn a_purged_page_does_not_come_back_in_an_outage() {
    let site = intranet("");
    site.log_in(&[ANN]);
    site.converse(ANN.get("/"), [(Some("page"), ANN.class_page("withdrawn"))]);
    site.advance(61);
    let pending = site.send(ANN.get("/"));
    let fetch = site.asked(Some("page"));
    site.purge_tag("page");
    fetch.reply(answer(503, "down"));
    pending.reply().assert_body("down");
}

#[test]
fn after_a_slow_failure_one_visitor_tries_the_origin_while_the_others_get_the_copy() {
    let site = intranet("");
    site.log_in(&[ANN, BOB]);
    site.converse(ANN.get("/"), [(Some("page"), ANN.class_page("old"))]);
    site.advance(61);
    let pending = site.send(ANN.get("/"));
    let fetch = site.asked(Some("page"));
    site.advance(5);
    fetch.reply(answer(503, ""));
    pending.reply().assert_body("old");
    site.advance(5);
    let pending = site.send(ANN.get("/"));
    let fetch = site.asked(Some("page"));
    site.get(BOB.get("/")).assert_body("old");
    fetch.reply(ANN.class_page("new"));
    pending.reply().assert_body("new");
}

#[test]
fn a_slow_queue_is_no_outage() {
    let site =
        intranet_with(Setup::pool("max_active = 1\nqueue.timeout = '5m'\ntimeout = '5m'").with_site(SHARED));
    site.log_in(&[ANN]);
    site.converse(ANN.get("/"), [(Some("page"), ANN.class_page("old"))]);
    site.advance(61);
    let holder = site.send("/holder");
    let held = site.origin.next();
    let queued = site.send("/queued");
    site.wait_for_queue(1);
    site.advance(10);
    let reader = site.send(ANN.get("/"));
    site.wait_for_queue(2);
    held.reply(ordinary(""));
    for _ in 0..2 {
        let exchange = site.origin.next();
        let answer = if exchange.request.target == "/" { ANN.class_page("new") } else { ordinary("") };
        exchange.reply(answer);
    }
    reader.reply().assert_body("new");
    drop((holder, queued));
}
