//! A large file has to earn its room on the disk.

use std::ops::Range;

use forecourt_wire::http1::Framing;

use crate::harness::{Answer, Ask, Reply, Scenario, Setup, answer, ask, get, noise, ok, wait_until};

/// Two of these do not fit beside the pages.
const LENGTH: usize = 4 << 20;

fn is_cached(site: &Scenario, target: &str) -> bool {
    site.get(ask("HEAD", target).only_if_cached()).head.status.is_success()
}

fn flush(site: &Scenario) {
    site.server().shared().cache.flush();
}

fn warm(site: &Scenario, pages: Range<u64>) {
    for number in pages {
        site.fetch(&*format!("/page/{number}"), ok(noise(number, 50_000)));
        flush(site);
    }
}

fn cached_pages(site: &Scenario, pages: Range<u64>) -> usize {
    flush(site);
    pages.filter(|number| is_cached(site, &format!("/page/{number}"))).count()
}

/// With 30 pages.
fn start() -> Scenario {
    let site = Scenario::with(Setup::top("disk = '10MB'"));
    warm(&site, 0..30);
    site
}

fn first_byte(target: &str) -> Ask {
    get(target).header("Range", "bytes=0-0")
}

/// Answers as a file server would, until the client has its reply.
fn download(site: &Scenario, request: Ask, file: Answer) -> Reply {
    let pending = site.send(request);
    std::thread::scope(|scope| {
        let reply = scope.spawn(|| pending.reply());
        while !reply.is_finished() {
            let Some(exchange) = site.origin.try_next() else {
                std::thread::sleep(std::time::Duration::from_millis(2));
                continue;
            };
            let is_partial = exchange.header("Range").is_some()
                && file.head.headers.has(forecourt_wire::name::ACCEPT_RANGES);
            let part = answer(206, &file.body[..1])
                .header("Content-Range", &format!("bytes 0-0/{}", file.body.len()));
            exchange.reply(if is_partial { part } else { file.clone() });
        }
        site.wait_for_fetches();
        reply.join().unwrap()
    })
}

fn file(length: usize) -> Answer {
    ok(noise(1, length)).header("Accept-Ranges", "bytes")
}

#[test]
fn slivers_of_large_files_are_not_downloaded_and_cost_no_page() {
    let site = start();
    for target in ["/a", "/b", "/c"] {
        let part = download(&site, first_byte(target), file(LENGTH));
        part.assert_status(206).assert_body(&file(LENGTH).body[..1]);
        download(&site, ask("HEAD", &format!("{target}.head")), file(LENGTH)).assert_status(200);
    }
    assert_eq!(cached_pages(&site, 0..30), 30);
    assert!(site.report().cache.disk_bytes < 2 << 20);

    // It is known by now, so the origin is asked once, and only for the part.
    let asked = site.origin.requests_seen();
    download(&site, first_byte("/a"), file(LENGTH)).assert_status(206).assert_reason("no-room");
    assert_eq!(site.origin.requests_seen(), asked + 1);
    for target in ["/a", "/b", "/c"].repeat(10) {
        download(&site, first_byte(target), file(LENGTH)).assert_reason("no-room");
    }
    download(&site, get("/a"), file(LENGTH));
    site.get("/a").assert_hit().assert_body(file(LENGTH).body);
}

#[test]
fn range_of_a_file_without_room_is_cut_for_an_origin_that_serves_none() {
    let (site, body) = (start(), noise(1, 7 << 20));
    let part = download(&site, get("/").header("Range", "bytes=100000-299999"), ok(&body));
    part.assert_status(206).assert_body(&body[100_000..300_000]);
    assert_eq!(cached_pages(&site, 0..30), 30);
}

#[test]
fn large_files_that_are_asked_for_once_take_only_free_room() {
    let (site, body) = (start(), noise(1, LENGTH));
    for target in ["/a", "/b", "/c"] {
        download(&site, get(target), ok(&body)).assert_body(&body);
    }
    for target in ["/chunked/a", "/chunked/b"] {
        let visitor = site.send(target);
        let mut exchange = site.origin.next();
        exchange.begin(ok(""), Framing::Chunked);
        std::thread::scope(|scope| {
            scope.spawn(|| _ = visitor.reply().assert_body(&body));
            exchange.write([b"400000\r\n", &body[..], b"\r\n0\r\n\r\n"].concat());
        });
    }
    assert_eq!(cached_pages(&site, 0..30), 30);
    assert_eq!(["/a", "/b", "/c"].map(|target| is_cached(&site, target)), [true, false, false]);
}

#[test]
fn client_that_stops_reading_a_file_without_room_holds_up_no_other() {
    let (site, body) = (start(), noise(1, 24 << 20));
    let mut slow = site.send("/");
    let mut exchange = site.origin.next();
    let mut quick = site.send("/");
    site.wait_for_waiters(1);
    exchange.begin(ok(""), Framing::Chunked);
    slow.read(0);
    quick.read(0);
    std::thread::scope(|scope| {
        scope.spawn(|| exchange.write([b"1800000\r\n", &body[..], b"\r\n0\r\n\r\n"].concat()));
        quick.reply().assert_body(&body);
    });
    slow.reply().assert_body(&body);
}

#[test]
fn room_that_a_file_has_earned_is_held_while_pages_keep_coming() {
    let site = start();
    warm(&site, 30..170);
    let mut crawled = 170;
    wait_until("it is stored", || {
        crawled += 20;
        warm(&site, crawled - 20..crawled);
        download(&site, get("/wanted"), file(2 << 20)).cache_status().contains("stored")
    });
    site.get("/wanted").assert_hit().assert_body(file(2 << 20).body);
}

#[test]
fn large_file_that_nobody_asked_for_again_is_evicted_before_any_page() {
    let site = start();
    download(&site, get("/a"), file(LENGTH));
    warm(&site, 30..100);
    assert_eq!(cached_pages(&site, 0..100), 100);
    assert!(!is_cached(&site, "/a"));
}

#[test]
fn large_file_earns_the_room_of_what_is_asked_for_less_and_of_nothing_else() {
    let site = start();
    for _ in 0..2 {
        assert_eq!(cached_pages(&site, 0..30), 30);
    }
    warm(&site, 30..60);
    download(&site, get("/unpopular"), file(LENGTH));
    let is_stored = |target, length| {
        flush(&site);
        download(&site, get(target), file(length)).cache_status().contains("stored")
    };
    assert!(!is_stored("/wanted", 6 << 20));
    wait_until("it has earned its room", || is_stored("/wanted", 6 << 20));
    for _ in 0..40 {
        site.get("/wanted").assert_hit();
    }
    for _ in 0..10 {
        assert!(!is_stored("/rival", LENGTH));
        std::thread::sleep(std::time::Duration::from_millis(60));
    }
    assert_eq!(cached_pages(&site, 0..30), 30);
    assert!(is_cached(&site, "/wanted") && !is_cached(&site, "/unpopular"));
}
