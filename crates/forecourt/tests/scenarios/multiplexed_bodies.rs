//! Requests and responses over HTTP/2 and HTTP/3, where they differ from HTTP/1.

use forecourt_wire::http1::Framing;
use forecourt_wire::name;

use crate::harness::{Protocol, Scenario, Setup, answer, ask, get, noise, ok};

/// Runs the scenario over each of the two.
pub fn over_both(setup: Setup, scenario: impl Fn(Scenario)) {
    for protocol in Protocol::MULTIPLEXED {
        eprintln!("over {protocol:?}");
        scenario(Scenario::over(protocol, setup));
    }
}

#[test]
fn split_cookies_reach_the_origin_as_one_field_and_all_count_for_variants() {
    over_both(Setup::default(), |site| {
        let visitor = |login| get("/").cookie("a=1").header("Accept", "*/*").cookie(login);
        let (pending, exchange) = (site.send(visitor("__ac=x")), site.origin.next());
        assert_eq!(exchange.request.headers.all(name::COOKIE).collect::<Vec<_>>(), [b"a=1; __ac=x"]);
        exchange.reply(ok("for x").header("Vary", "Cookie"));
        pending.reply().assert_body("for x");
        site.fetch(visitor("__ac=y"), ok("for y").header("Vary", "Cookie")).assert_body("for y");
    });
}

#[test]
fn the_authority_becomes_the_host_with_its_port() {
    over_both(Setup::default(), |site| {
        let _pending = site.send(get("/").host("example.test:8443"));
        assert_eq!(site.origin.next().header("Host"), Some("example.test:8443"));
    });
}

#[test]
fn a_body_without_a_length_is_passed_on_as_it_comes_and_an_empty_frame_does_not_end_it() {
    over_both(Setup::default(), |site| {
        let mut pending = site.session().begin(ask("POST", "/"));
        pending.write("one");
        let mut exchange = site.origin.next();
        assert_eq!(exchange.framing, Framing::Chunked);
        assert_eq!(exchange.read_body(3).unwrap(), b"one");
        for piece in ["", "", "two"] {
            pending.write(piece);
        }
        pending.end();
        assert_eq!(exchange.read_body(usize::MAX).unwrap(), b"onetwo");
        exchange.reply(answer(201, ""));
        pending.reply().assert_status(201);
    });
}

#[test]
fn a_request_whose_end_comes_after_its_head_has_no_body() {
    over_both(Setup::default(), |site| {
        let session = site.session();
        site.fetch("/stored", ok(""));
        for method in ["GET", "DELETE", "OPTIONS"] {
            let mut pending = session.begin(ask(method, "/"));
            session.send("/stored").reply().assert_hit();
            pending.end();
            let exchange = site.origin.expect(&format!("{method} /"));
            assert_eq!(exchange.framing, Framing::Absent);
            exchange.reply(answer(204, ""));
            pending.reply().assert_status(204);
        }
    });
}

#[test]
fn an_upload_larger_than_the_windows_arrives_whole() {
    over_both(Setup::default(), |site| {
        let body = noise(1, 2 << 20);
        let (pending, mut exchange) = (site.send(ask("PUT", "/").body(&body)), site.origin.next());
        assert!(exchange.read_body(usize::MAX).unwrap() == body);
        exchange.reply(answer(204, ""));
        pending.reply().assert_status(204);
    });
}

#[test]
fn a_body_without_a_length_is_held_to_max_body() {
    over_both(Setup::site("max_body = 5"), |site| {
        let mut pending = site.session().begin(ask("POST", "/"));
        pending.write("one");
        let mut exchange = site.origin.next();
        pending.write("two");
        pending.reply().assert_status(413);
        assert!(exchange.read_body(usize::MAX).is_err());
    });
}

#[test]
fn a_body_that_belies_its_length_never_looks_whole_to_the_origin() {
    over_both(Setup::default(), |site| {
        let session = site.session();
        for rest in ["t", "twoGET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n"] {
            let mut pending = session.begin(ask("POST", "/").header("Content-Length", "6"));
            pending.write("one");
            let mut exchange = site.origin.expect("POST /");
            exchange.read_body(3).unwrap();
            pending.write(rest);
            pending.end();
            assert!(exchange.read_body(usize::MAX).is_err());
            if let Ok(reply) = pending.next_head() {
                reply.assert_status(400);
            }
        }
        assert_eq!(site.origin.requests_seen(), 2);
    });
}

#[test]
fn a_cancelled_upload_never_looks_whole_to_the_origin() {
    over_both(Setup::default(), |site| {
        let session = site.session();
        let mut pending = session.begin(ask("POST", "/"));
        pending.write("one");
        let mut exchange = site.origin.next();
        drop(pending);
        assert!(exchange.read_body(usize::MAX).is_err());
    });
}

#[test]
fn early_hints_come_before_the_response_and_without_the_origins_connection_fields() {
    over_both(Setup::default(), |site| {
        let (mut pending, mut exchange) = (site.send("/"), site.origin.next());
        exchange.write("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\nConnection: keep-alive\r\n\r\n");
        let hints = pending.next_head().unwrap();
        hints.assert_status(103).assert_header("Link", "</a.css>").assert_no_header("Connection");
        exchange
            .reply(ok("page").header("Keep-Alive", "timeout=5").header("Upgrade", "h2").header("TE", "x"));
        pending.reply().assert_body("page").assert_no_header("Keep-Alive").assert_no_header("Upgrade");
        site.get("/").assert_hit().assert_body("page");
    });
}

#[test]
fn a_client_that_expects_100_gets_it_or_the_refusal() {
    over_both(Setup::default(), |site| {
        let upload = || ask("PUT", "/").header("Expect", "100-continue").header("Content-Length", "4");
        let (mut pending, mut exchange) = (site.session().begin(upload()), site.origin.next());
        pending.next_head().unwrap().assert_status(100);
        pending.write("body");
        pending.end();
        assert_eq!(exchange.read_body(usize::MAX).unwrap(), b"body");
        exchange.reply(answer(201, ""));
        pending.reply().assert_status(201);

        let (pending, mut exchange) = (site.session().begin(upload()), site.origin.next());
        exchange.write("HTTP/1.1 401 Unauthorized\r\nContent-Length: 2\r\n\r\nno");
        pending.reply().assert_status(401).assert_body("no");
    });
}

#[test]
fn an_oversized_head_is_refused_and_the_connection_goes_on() {
    over_both(Setup::default(), |site| {
        let session = site.session();
        let crowded = (0..300).fold(get("/"), |request, number| request.header(&format!("x-{number}"), "1"));
        session.send(crowded).reply().assert_status(431);
        session.send(&*format!("/{}", "a".repeat(33 << 10))).reply().assert_status(414);
        // A client that has read our settings does not even send this one.
        if let Ok(pending) = session.try_send(get("/").header("X-Large", &"a".repeat(66 << 10))) {
            pending.reply().assert_status(431);
        }
        let pending = session.send(get("/fits").header("X-Large", &"a".repeat(60 << 10)));
        site.origin.expect("GET /fits").reply(ok("page"));
        pending.reply().assert_body("page");
    });
}
