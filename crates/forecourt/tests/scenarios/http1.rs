//! HTTP/1.1 and 1.0 on the wire, towards clients and towards origins.

use std::net::Shutdown;

use forecourt_wire::http1::Framing;

use crate::harness::{HOST, Protocol, Scenario, Setup, answer, ask, ok};

fn head(line: &str, fields: &str) -> String {
    format!("{line}\r\nHost: {HOST}\r\n{fields}\r\n")
}

#[test]
fn a_connection_lasts_until_the_client_asks_for_a_close() {
    let site = Scenario::start("");
    let mut client = site.send_raw(head("GET / HTTP/1.1", ""));
    site.origin.next().reply(ok("page").header("Connection", "close"));
    client.reply().assert_body("page").assert_no_header("Connection");
    client.write(head("GET / HTTP/1.1", "Connection: close\r\n"));
    client.reply().assert_hit().assert_header("Connection", "close");
    client.link.assert_closed();
}

#[test]
fn an_http_10_connection_is_kept_only_if_the_client_asks() {
    let site = Scenario::start("");
    let mut client = site.connect();
    let kept = head("GET / HTTP/1.0", "Connection: Keep-Alive\r\n");
    client.write(&kept);
    site.origin.next().reply(ok("page"));
    client.reply().assert_header("Connection", "keep-alive").assert_header("Content-Length", "4");
    client.write(&kept);
    client.reply().assert_hit().assert_header("Connection", "keep-alive");
    client.write(head("GET / HTTP/1.0", ""));
    client.reply().assert_body("page");
    client.link.assert_closed();
}

#[test]
fn an_http_10_client_gets_neither_chunks_nor_interim_responses() {
    let site = Scenario::start("");
    let mut client = site.send_raw(head("GET / HTTP/1.0", "Connection: keep-alive\r\n"));
    let mut exchange = site.origin.next();
    exchange.begin(answer(103, ""), Framing::Absent);
    exchange.begin(answer(200, ""), Framing::Chunked);
    exchange.write("3\r\none\r\n");
    client.link.fill().unwrap();
    exchange.write("3\r\ntwo\r\n0\r\n\r\n");
    client.reply().assert_status(200).assert_no_header("Transfer-Encoding").assert_body("onetwo");
}

#[test]
fn an_http_10_client_can_tell_that_a_body_broke_off() {
    // The second request's body is still on its way when the response ends.
    for request in [head("GET / HTTP/1.0", ""), head("POST / HTTP/1.0", "Content-Length: 9\r\n")] {
        let site = Scenario::start("");
        let mut client = site.send_raw(request);
        let mut exchange = site.origin.next();
        exchange.begin(answer(200, ""), Framing::Chunked);
        client.link.fill().unwrap();
        drop(exchange);
        let end = std::iter::repeat_with(|| client.link.fill()).find(|more| !matches!(more, Ok(true)));
        assert!(end.unwrap().is_err());
    }
}

#[test]
fn an_http_10_request_without_a_host_reaches_the_origin_with_one() {
    let site = Scenario::start("");
    let mut client = site.send_raw("OPTIONS / HTTP/1.0\r\n\r\n");
    let exchange = site.origin.expect("OPTIONS /");
    assert_eq!((exchange.header("Host"), exchange.header("Via")), (Some("localhost"), Some("1.0 forecourt")));
    exchange.reply(answer(204, ""));
    client.reply().assert_status(204);
}

#[test]
fn an_http_10_origin_ends_its_body_by_closing_and_the_client_stays() {
    let site = Scenario::start("");
    let mut client = site.send_raw(head("GET / HTTP/1.1", ""));
    site.origin.next().write("HTTP/1.0 200 OK\r\nCache-Control: max-age=60\r\n\r\nold style");
    client.reply().assert_body("old style");
    client.write(head("GET / HTTP/1.1", ""));
    client.reply().assert_hit().assert_body("old style");
}

#[test]
fn pipelined_hits_misses_and_uploads_are_answered_in_order() {
    let site = Scenario::over(Protocol::Http1, Setup::default());
    let sizes = [5, 12_000, 100_000, 300_000];
    for size in sizes {
        site.fetch(&*format!("/{size}"), ok("x".repeat(size)));
    }
    site.wait_for_fetches();
    let hits = sizes.map(|size| head(&format!("GET /{size} HTTP/1.1"), "")).concat();
    let post = head("POST /form HTTP/1.1", "Content-Length: 3\r\n") + "a=1\r\n";
    let mut client = site.send_raw([&*hits, &post, &head("GET /miss HTTP/1.1", ""), &hits].concat());

    sizes.iter().for_each(|size| _ = client.reply().assert_hit().assert_body("x".repeat(*size)));
    for line in ["POST /form", "GET /miss"] {
        site.origin.expect(line).reply(ok(line));
        client.reply().assert_body(line);
    }
    sizes.iter().for_each(|size| _ = client.reply().assert_hit().assert_body("x".repeat(*size)));
}

#[test]
fn a_client_that_has_stopped_sending_gets_all_its_answers() {
    let site = Scenario::start("");
    let mut client = site.send_raw(head("GET / HTTP/1.1", "").repeat(500));
    client.link.stream.shutdown(Shutdown::Write).unwrap();
    site.origin.next().reply(ok("page"));
    (0..500).for_each(|_| _ = client.reply().assert_body("page"));
    client.link.assert_closed();
}

#[test]
fn a_chunked_upload_streams_to_the_origin_and_the_connection_goes_on() {
    let site = Scenario::start("");
    let mut client =
        site.send_raw(head("POST /up HTTP/1.1", "Transfer-Encoding: chunked\r\n") + "3;note=x\r\none\r\n");
    let mut exchange = site.origin.expect("POST /up");
    assert_eq!(exchange.framing, Framing::Chunked);
    assert_eq!(exchange.read_body(3).unwrap(), b"one");
    client.write("3\r\ntwo\r\n0\r\nChecksum: 1\r\n\r\n".to_owned() + &head("GET /next HTTP/1.1", ""));
    assert_eq!(exchange.read_body(usize::MAX).unwrap(), b"onetwo");
    exchange.reply(answer(201, ""));
    client.reply().assert_status(201);
    site.origin.expect("GET /next").reply(ok("next"));
    client.reply().assert_body("next");
}

#[test]
fn a_held_back_body_is_asked_for_whether_the_origin_says_continue_or_nothing() {
    for origin_says in ["HTTP/1.1 100 Continue\r\n\r\n", ""] {
        let site = Scenario::start("");
        let mut client =
            site.send_raw(head("PUT /doc HTTP/1.1", "Expect: 100-continue\r\nContent-Length: 4\r\n"));
        let mut exchange = site.origin.expect("PUT /doc");
        assert_eq!(exchange.header("Expect"), Some("100-continue"));
        exchange.write(origin_says);
        client.reply().assert_status(100);
        client.write("text");
        assert_eq!(exchange.read_body(usize::MAX).unwrap(), b"text");
        exchange.reply(answer(201, ""));
        client.reply().assert_status(201);
    }
}

#[test]
fn an_origin_can_refuse_a_body_that_is_held_back() {
    let site = Scenario::start("");
    let mut client =
        site.send_raw(head("PUT /doc HTTP/1.1", "Expect: 100-continue\r\nContent-Length: 4\r\n"));
    site.origin.next().begin(answer(401, "").header("WWW-Authenticate", "Basic"), Framing::Length(0));
    // On a busy machine, the origin may have been slow enough for a 100 to come first.
    let reply = std::iter::repeat_with(|| client.reply()).find(|reply| reply.head.status.0 != 100).unwrap();
    reply.assert_status(401).assert_header("WWW-Authenticate", "Basic").assert_header("Connection", "close");
}

#[test]
fn a_refusal_reaches_a_client_that_reads_only_after_its_upload() {
    let site = Scenario::start("");
    let mut client = site.send_raw(head("PUT /doc HTTP/1.1", &format!("Content-Length: {}\r\n", 16 << 20)));
    site.origin.next().begin(answer(401, ""), Framing::Length(0));
    client.write(vec![0; 16 << 20]);
    client.reply().assert_status(401);
}

#[test]
fn an_unknown_expectation_fails() {
    let site = Scenario::start("");
    site.connect().send(ask("PUT", "/").header("Expect", "miracle").body("x")).reply().assert_status(417);
}

#[test]
fn early_hints_reach_the_client_before_the_page_is_made() {
    let site = Scenario::start("");
    let mut client = site.send_raw(head("GET / HTTP/1.1", ""));
    let mut exchange = site.origin.next();
    exchange.begin(answer(103, "").header("Link", "</a.css>; rel=preload"), Framing::Absent);
    client.reply().assert_status(103).assert_header("Link", "</a.css>; rel=preload");
    exchange.reply(ok("page"));
    client.reply().assert_body("page").assert_no_header("Link");
}

#[test]
fn a_head_response_states_its_length_and_leaves_no_body_on_the_connection() {
    let site = Scenario::over(Protocol::Http1, Setup::default());
    site.fetch("/stored", ok("12345"));
    let mut client = site
        .send_raw(head("HEAD /stored HTTP/1.1", "") + &head("HEAD /own HTTP/1.1", "Connection: close\r\n"));
    site.origin.next().reply(answer(200, "12345").cache_control("no-store"));
    while client.link.fill().unwrap() {}
    let text = String::from_utf8_lossy(&client.link.unread);
    let heads: Vec<_> = text.split_terminator("\r\n\r\n").collect();
    assert_eq!(heads.len(), 2, "{text}");
    assert!(heads.iter().all(|head| head.starts_with("HTTP/1.1 200") && head.contains("Content-Length: 5")));
}

#[test]
fn the_host_of_an_absolute_target_wins() {
    let site = Scenario::start("");
    let _client = site.send_raw(head("GET http://other.test/a?b HTTP/1.1", ""));
    assert_eq!(site.origin.expect("GET /a?b").header("Host"), Some("other.test"));
}

#[test]
fn fields_about_one_connection_go_no_further_in_either_direction() {
    let site = Scenario::start("");
    let mut client = site
        .send_raw(head("GET / HTTP/1.1", "Connection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nX-End: 1\r\n"));
    let exchange = site.origin.next();
    assert_eq!(["X-Hop", "Keep-Alive", "X-End"].map(|name| exchange.header(name)), [None, None, Some("1")]);
    exchange.reply(ok("").header("Connection", "X-Hop").header("X-Hop", "1").header("Keep-Alive", "5"));
    client.reply().assert_no_header("X-Hop").assert_no_header("Keep-Alive");
}
