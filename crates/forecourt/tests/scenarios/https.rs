//! HTTP/1.1 over TLS, and what leads visitors to HTTPS and HTTP/3.

use forecourt_wire::http1::Framing;
use rustls::HandshakeKind;
use rustls::version::{TLS12, TLS13};

use crate::harness::{Protocol, Scenario, Setup, TlsClient, answer, ask, get, noise, ok};

fn start(site: &str) -> Scenario {
    Scenario::over(Protocol::Http1OverTls, Setup::site(site))
}

#[test]
fn misses_and_hits_of_every_size_arrive_whole() {
    for protocol in Protocol::ENCRYPTED {
        let site = Scenario::over(protocol, Setup::default());
        for size in [0, 468, 16_385, 45_000, 65_537, 3 << 20] {
            let (target, body) = (&*format!("/{size}"), noise(1, size));
            site.fetch(target, ok(&body)).assert_body(&body);
            site.get(target).assert_hit().assert_body(&body);
            site.get(ask("HEAD", target)).assert_header("Content-Length", &size.to_string()).assert_body("");
        }
    }
}

#[test]
fn pipelined_requests_in_one_record_are_all_answered() {
    let (site, body) = (start(""), noise(1, 45_000));
    site.fetch("/", ok(&body));
    let mut client = site.connect_tls();
    client.write("GET / HTTP/1.1\r\nHost: example.test\r\n\r\n".repeat(50));
    for _ in 0..50 {
        client.reply().assert_hit().assert_body(&body);
    }
}

#[test]
fn a_body_that_ends_with_the_connection_shows_whether_it_is_whole() {
    let site = start("");
    for is_whole in [true, false] {
        let mut client =
            TlsClient::new(&site.local_root(), "http/1.0").connect(site.tls_address(), "localhost").unwrap();
        client.write("POST / HTTP/1.0\r\nContent-Length: 0\r\n\r\n");
        let mut exchange = site.origin.next();
        exchange.begin(answer(200, ""), Framing::Chunked);
        exchange.write("4\r\npage\r\n");
        while !client.link.unread.ends_with(b"page") {
            assert!(client.link.fill().unwrap());
        }
        exchange.write(if is_whole { "0\r\n\r\n" } else { "" });
        drop(exchange);
        assert_eq!(client.link.fill().ok(), is_whole.then_some(false));
    }
}

#[test]
fn a_websocket_carries_bytes_both_ways() {
    let (site, message) = (start(""), noise(1, 50_000));
    let mut client = site.connect_tls();
    client.write("GET /ws HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    let mut origin = site.origin.expect("GET /ws");
    assert_eq!(origin.header("X-Forwarded-Proto"), Some("https"));
    origin.write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    client.reply().assert_status(101);
    client.write(&message);
    assert!(origin.link.read_raw(message.len()) == message);
    origin.write(&message);
    drop(origin);
    assert!(client.link.read_raw(message.len()) == message);
    client.link.assert_closed();
}

#[test]
fn a_returning_visitor_resumes_the_session() {
    let site = start("");
    site.fetch("/", ok("page"));
    for version in [&TLS12, &TLS13] {
        let client = TlsClient::with_versions(&site.local_root(), "http/1.1", &[version]);
        // They stay open, so that the next goes to another loop.
        let _connections =
            [HandshakeKind::Full, HandshakeKind::Resumed, HandshakeKind::Resumed].map(|kind| {
                let mut connection = client.connect(site.tls_address(), "localhost").unwrap();
                connection.write("GET / HTTP/1.1\r\nHost: example.test\r\n\r\n");
                connection.reply().assert_hit();
                assert_eq!(connection.link.tls.as_ref().unwrap().handshake_kind(), Some(kind));
                connection
            });
    }
}

#[test]
fn a_handshake_that_never_comes_is_not_waited_for() {
    let site = start("");
    let mut client = crate::harness::Connection::open(site.tls_address());
    site.while_time_passes(|| client.link.assert_closed());
}

#[test]
fn plain_requests_are_sent_to_https_but_purges_are_still_taken() {
    let site = start("redirect_https = true");
    let plain = |request| site.connect().send(request).reply();
    plain(get("/a?b=%20")).assert_status(301).assert_header("Location", "https://example.test/a?b=%20");
    let location = format!("https://example.test:{}/", site.tls_address().port());
    plain(ask("POST", "/").host("example.test:8000")).assert_status(308).assert_header("Location", &location);
    site.fetch("/", ok("old"));
    plain(get("/")).assert_status(301);
    plain(ask("PURGE", "/")).assert_status(200).assert_reason("purge");
    site.fetch("/", ok("new")).assert_body("new");
}

#[test]
fn a_certificate_that_browsers_do_not_trust_brings_no_redirect_and_each_scheme_has_its_own_copy() {
    let site = start("");
    site.fetch("/", ok("secure"));
    let pending = site.connect().send("/");
    site.origin.next().reply(ok("plain"));
    pending.reply().assert_body("plain");
    site.get("/").assert_hit().assert_body("secure");
}

#[test]
fn hsts_replaces_the_origins_and_is_sent_only_over_tls() {
    const HSTS: &str = "Strict-Transport-Security";
    for protocol in Protocol::ENCRYPTED {
        let lines = "hsts = { max_age = '1d', subdomains = true }";
        let site = Scenario::over(protocol, Setup::site(lines));
        for reply in [site.fetch("/", ok("").header(HSTS, "max-age=1")), site.get("/")] {
            reply.assert_header(HSTS, "max-age=86400; includeSubDomains");
        }
        let pending = site.connect().send("/");
        site.origin.next().reply(ok(""));
        pending.reply().assert_no_header(HSTS);
    }
}

#[test]
fn http3_is_announced_over_tls_unless_it_is_off() {
    for protocol in [Protocol::Http1OverTls, Protocol::Http2] {
        let mut site = Scenario::over(protocol, Setup::default());
        let announcement = format!("h3=\":{}\"; ma=86400", site.tls_address().port());
        site.fetch("/", ok("")).assert_header("Alt-Svc", &announcement);
        site.get("/").assert_hit().assert_header("Alt-Svc", &announcement);
        let pending = site.connect().send("/");
        site.origin.next().reply(ok(""));
        pending.reply().assert_no_header("Alt-Svc");
        site.restart(Setup::top("http3 = false"));
        site.get("/").assert_hit().assert_no_header("Alt-Svc");
    }
}
