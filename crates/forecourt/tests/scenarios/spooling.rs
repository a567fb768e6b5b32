//! A slow client holds no worker, whether it sends or receives.

use std::time::Duration;

use forecourt_wire::http1::Framing;

use crate::harness::{Answer, Pending, Scenario, Setup, answer, noise, ok, wait_until};
use crate::streams::write_until_stuck;

/// More than the kernel's buffers take.
const LARGE: usize = 24 << 20;

fn capped(top: &str) -> Scenario {
    Scenario::with(Setup::top(top).with_pool("max_active = 1"))
}

/// The origin writes all of its answer while the client reads nothing.
fn answer_unread(site: &Scenario, answer: Answer, framing: Framing) -> Pending {
    let (pending, mut exchange) = (site.send("/large"), site.origin.next());
    exchange.begin(answer.clone(), framing);
    exchange.write(&answer.body);
    pending
}

fn spool_files(site: &Scenario) -> usize {
    let open =
        std::fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|entry| entry.path().read_link());
    let start = site.folder().join("var/spool-").display().to_string();
    open.filter(|path| path.display().to_string().starts_with(&start)).count()
}

#[test]
fn an_upload_takes_no_slot_until_it_has_all_arrived() {
    let site = capped("");
    let mut slow = site.send_raw(
        "POST /form HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n",
    );
    slow.reply().assert_status(100);
    slow.write("2\r\nha\r\n");
    site.fetch("/quick", ok("quick")).assert_body("quick");
    slow.write("2\r\nlf\r\n0\r\n\r\n");
    let mut exchange = site.origin.expect("POST /form");
    assert_eq!((exchange.framing, exchange.header("Expect")), (Framing::Length(4), None));
    assert_eq!(exchange.read_body(usize::MAX).unwrap(), b"half");
    exchange.reply(answer(201, ""));
    slow.reply().assert_status(201);
}

#[test]
fn a_refusal_that_does_not_wait_for_a_spooled_body_is_not_lost() {
    let site = capped("");
    let mut client = site.send_raw(format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {LARGE}\r\n\r\n"));
    client.write(vec![0; LARGE]);
    let mut exchange = site.origin.next();
    exchange.begin(answer(401, ""), Framing::Length(0));
    client.reply().assert_status(401);
    wait_until("the upload's file is closed", || spool_files(&site) == 0);
}

#[test]
fn an_upload_that_breaks_off_never_reaches_the_origin() {
    let site = capped("");
    let mut client = site.send_raw("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf");
    client.link.stream.shutdown(std::net::Shutdown::Write).unwrap();
    client.reply().assert_status(400);
    assert_eq!(site.origin.requests_seen(), 0);
}

#[test]
fn an_upload_must_keep_up_the_minimum_rate() {
    for (top, piece, status) in [("", 10, 408), ("", 20_000, 200), ("min_upload_rate = 0", 10, 200)] {
        let site = Scenario::with(Setup::top(top));
        let mut client =
            site.send_raw(format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", 20 * piece));
        let mut exchange = site.origin.next();
        let mut send = |count| {
            site.clock.advance(Duration::from_secs(20));
            client.write(vec![0; piece]);
            exchange.read_body(count * piece).is_ok()
        };
        if (1..=20).all(&mut send) {
            exchange.reply(answer(200, ""));
        }
        client.reply().assert_status(status);
    }
}

#[test]
fn a_response_waits_on_disk_for_a_client_that_reads_nothing() {
    let (site, body) = (capped(""), noise(1, LARGE));
    let pending =
        answer_unread(&site, answer(200, &body).cache_control("private"), Framing::Length(LARGE as u64));
    site.fetch("/next", ok("next")).assert_body("next");
    assert_eq!(spool_files(&site), 1);
    assert!(site.report().memory.work < 2 << 20);
    pending.reply().assert_body(&body);
    wait_until("the file is closed", || spool_files(&site) == 0);
}

#[test]
fn so_does_a_page_that_finds_no_room_in_the_cache() {
    let (site, body) = (capped("disk = 0"), noise(2, LARGE));
    let pending = answer_unread(&site, ok(&body), Framing::UntilClose);
    site.fetch("/next", ok("next")).assert_body("next");
    pending.reply().assert_body(&body);
}

#[test]
fn a_spooled_response_that_broke_off_does_not_look_whole() {
    let site = capped("");
    let pending = answer_unread(&site, answer(200, vec![0; LARGE]), Framing::Length(LARGE as u64 + 1));
    pending.assert_broken();
}

#[test]
fn without_a_disk_a_response_goes_at_its_clients_pace() {
    let site = capped("");
    std::fs::create_dir(site.folder().join(format!("var/spool-{}-0", std::process::id()))).unwrap();
    let (pending, mut exchange) = (site.send("/"), site.origin.next());
    exchange.begin(answer(200, ""), Framing::UntilClose);
    let mut written = 0;
    wait_until("the disk is tried", || {
        written += write_until_stuck(&exchange.link.stream);
        site.log().contains("cannot keep a response for a slow client in")
    });
    assert!(site.report().memory.work < 2 << 20);
    drop(exchange);
    assert_eq!(pending.reply().body.len(), written);
}

#[test]
fn a_stream_is_not_spooled() {
    for (name, value) in [("Content-Type", "text/event-stream"), ("X-Accel-Buffering", "no")] {
        let site = capped("");
        let (_pending, mut exchange) = (site.send("/"), site.origin.next());
        exchange.begin(answer(200, "").header(name, value), Framing::UntilClose);
        assert!(write_until_stuck(&exchange.link.stream) < 4 * LARGE);
        assert_eq!(spool_files(&site), 0);
    }
}

#[test]
fn a_spooled_response_is_passed_on_as_it_comes_and_dropped_when_its_client_leaves() {
    let site = capped("");
    let (mut pending, mut exchange) = (site.send("/"), site.origin.next());
    exchange.begin(answer(200, ""), Framing::UntilClose);
    exchange.write("first");
    pending.read(5).assert_body("first");
    drop(pending);
    wait_until("the origin's connection is closed", || exchange.link.write(b"more").is_err());
    site.fetch("/next", ok("next")).assert_body("next");
}
