//! Parts of a body, whether it is stored or still arriving.

use forecourt_wire::http1::Framing;

use crate::harness::{Ask, Scenario, answer, get, noise, ok, page, prose};

fn range(bytes: &str) -> Ask {
    get("/").header("Range", &format!("bytes={bytes}"))
}

#[test]
fn ranges_are_cut_from_the_stored_body() {
    for length in [1000, 300_000] {
        let (site, body) = (Scenario::start(""), noise(1, length));
        site.fetch("/", ok(&body));
        site.get("/").assert_header("Accept-Ranges", "bytes");
        for (asked, part) in
            [("0-0", 0..1), ("100-", 100..length), ("-10", length - 10..length), ("5-9999999", 5..length)]
        {
            let content_range = format!("bytes {}-{}/{length}", part.start, part.end - 1);
            let reply = site.get(range(asked));
            reply.assert_status(206).assert_hit().assert_header("Content-Range", &content_range);
            reply.assert_body(&body[part]);
        }
        site.get(range("9999999-"))
            .assert_status(416)
            .assert_header("Content-Range", &format!("bytes */{length}"))
            .assert_no_header("Cache-Control");
        for senseless in ["9-1", "0-500,400-"] {
            site.get(range(senseless)).assert_status(200).assert_body(&body);
        }
    }
}

#[test]
fn several_ranges_make_a_multipart_body() {
    for length in [1000, 300_000] {
        let (site, body) = (Scenario::start(""), prose(length));
        site.fetch("/", page(&body));
        let reply = site.get(range("500-509, 0-2"));
        let boundary =
            reply.header("Content-Type").unwrap().strip_prefix("multipart/byteranges; boundary=").unwrap();
        let part = |first: usize, last: usize| {
            let head = format!(
                "Content-Type: text/html; charset=utf-8\r\nContent-Range: bytes {first}-{last}/{length}"
            );
            format!("\r\n--{boundary}\r\n{head}\r\n\r\n{}", str::from_utf8(&body[first..=last]).unwrap())
        };
        let expected = format!("{}{}\r\n--{boundary}--\r\n", part(500, 509), part(0, 2));
        reply.assert_status(206).assert_body(expected);
    }
}

#[test]
fn if_range_gives_the_whole_body_unless_the_validator_is_strong_and_current() {
    let site = Scenario::start("");
    let (modified, other) = (site.date(-500), site.date(-400));
    site.fetch("/", ok("abcdef").header("ETag", "\"a\"").header("Last-Modified", &modified));
    for (validator, body) in
        [("\"a\"", "ab"), (&*modified, "ab"), ("W/\"a\"", "abcdef"), ("\"b\"", "abcdef"), (&*other, "abcdef")]
    {
        site.get(range("0-1").header("If-Range", validator)).assert_body(body);
    }
}

#[test]
fn error_page_has_no_ranges() {
    let site = Scenario::start("");
    site.fetch("/", answer(404, "missing").cache_control("max-age=60"));
    site.get(range("0-1")).assert_status(404).assert_body("missing");
}

#[test]
fn video_can_be_sought_while_its_one_fetch_goes_on() {
    let (site, body) = (Scenario::start(""), noise(2, 500_000));
    let start = site.send(range("0-99"));
    let mut exchange = site.origin.next();
    assert_eq!(exchange.header("Range"), None);
    exchange.begin(ok(""), Framing::Length(500_000));
    exchange.write(&body[..250_000]);
    start.reply().assert_header("Content-Range", "bytes 0-99/500000").assert_body(&body[..100]);
    site.get(range("100000-249999")).assert_status(206).assert_body(&body[100_000..250_000]);

    let mut ahead = site.send(range("400000-"));
    ahead.read(0).assert_status(206);
    exchange.write(&body[250_000..]);
    ahead.reply().assert_body(&body[400_000..]);
    site.get("/").assert_hit().assert_body(&body);
    assert_eq!(site.origin.requests_seen(), 1);
}

#[test]
fn range_far_ahead_of_the_fetch_is_asked_of_the_origin() {
    let site = Scenario::start("");
    let mut first = site.send("/");
    let mut download = site.origin.next();
    download.begin(ok("").header("Accept-Ranges", "bytes"), Framing::Length(50_000_000));
    first.read(0);
    let seeker = site.send(range("-3"));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("Range"), Some("bytes=-3"));
    exchange.reply(answer(206, "end").header("Content-Range", "bytes 49999997-49999999/50000000"));
    seeker.reply().assert_status(206).assert_reason("seek").assert_body("end");
}

/// If the body found no room, the first part would wait for bytes that the second keeps from coming.
#[test]
fn ranges_out_of_order_get_all_of_a_body_that_is_still_arriving() {
    let (site, body) = (Scenario::start(""), noise(3, 50_000));
    let mut visitor = site.send(range("40000-40009, 0-9"));
    let mut exchange = site.origin.next();
    exchange.begin(ok(""), Framing::Length(50_000));
    visitor.read(0).assert_status(200);
    exchange.write(&body);
    visitor.reply().assert_body(&body);
}

#[test]
fn slice_from_the_origin_is_neither_compressed_nor_stored() {
    let (site, body) = (Scenario::start(""), prose(5000));
    let mut slice = page(&body[..1000]).header("Content-Range", "bytes 0-999/5000");
    slice.head.status.0 = 206;
    let visitor = site.send(range("0-999").header("Accept-Encoding", "gzip"));
    site.origin.next().reply(page(&body).cache_control("no-store").header("Accept-Ranges", "bytes"));
    let second = site.origin.next();
    assert_eq!(second.header("Range"), Some("bytes=0-999"));
    second.reply(slice.clone());
    for reply in [visitor.reply(), site.fetch(range("0-999").header("Accept-Encoding", "gzip"), slice)] {
        reply.assert_status(206).assert_no_header("Content-Encoding").assert_body(&body[..1000]);
        reply.assert_header("Vary", "Accept-Encoding");
    }
    site.fetch("/", page(&body)).assert_status(200).assert_body(&body);
}
