//! Connections that begin with a PROXY header.

use crate::harness::{Connection, Folder, Protocol, Scenario, Setup, TlsClient, ask, ok};

const V1: &[u8] = b"PROXY TCP4 203.0.113.7 192.0.2.1 4711 443\r\n";
/// The same, with a field of padding after the addresses.
const V2: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\xcb\0\x71\x07\xc0\0\x02\x01\x12\x67\x01\xbb\x04\0\x01\0";
const V2_UNSPECIFIED: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\0\0\0";

fn start(top: &str) -> Scenario {
    Scenario::over(Protocol::Http1OverTls, Setup::top(top))
}

fn behind_proxy() -> Scenario {
    start("trusted_proxies = '127.0.0.1'")
}

fn encrypted(site: &Scenario, header: &[u8]) -> std::io::Result<Connection> {
    let mut connection = Connection::open(site.tls_address());
    connection.write(header);
    TlsClient::new(&site.local_root(), "http/1.1").secure(connection, "localhost")
}

#[test]
fn the_client_that_a_trusted_peer_names_is_the_one_that_the_origin_hears_of() {
    let site = behind_proxy();
    for (header, client) in [
        (V1, "203.0.113.7"),
        (V2, "203.0.113.7"),
        (b"PROXY TCP6 2001:db8::1 2001:db8::2 4711 443\r\n", "2001:db8::1"),
        (b"PROXY UNKNOWN\r\n", "127.0.0.1"),
        (b"", "127.0.0.1"),
    ] {
        for (connection, scheme) in
            [(site.send_raw(header), "http"), (encrypted(&site, header).unwrap(), "https")]
        {
            let (_pending, exchange) = (connection.send(ask("POST", "/")), site.origin.next());
            assert_eq!(exchange.header("X-Forwarded-For"), Some(client));
            assert_eq!(exchange.header("X-Forwarded-Proto"), Some(scheme));
        }
    }
}

#[test]
fn the_named_client_is_not_trusted_as_its_proxy_is_and_is_not_sent_to_our_http3_port() {
    let site = behind_proxy();
    let pending = encrypted(&site, V2).unwrap().send(ask("POST", "/").header("X-Forwarded-For", "192.0.2.9"));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("X-Forwarded-For"), Some("203.0.113.7"));
    exchange.reply(ok(""));
    pending.reply().assert_no_header("Alt-Svc");
}

#[test]
fn a_header_from_an_untrusted_peer_is_refused() {
    let site = start("");
    for header in [V1, V2] {
        site.send_raw([header, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"].concat()).reply().assert_status(400);
        assert!(encrypted(&site, header).is_err());
    }
    assert_eq!(site.origin.requests_seen(), 0);
}

#[test]
fn a_header_that_cannot_be_read_closes_the_connection_and_is_logged() {
    let site = behind_proxy();
    let endless = [b"PROXY ", &[b'x'; 200][..]].concat();
    for header in [&b"PROXY TCP4 nobody\r\n"[..], &endless, b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\0"] {
        site.send_raw(header).link.assert_closed();
    }
    site.wait_for_log("127.0.0.1 sent a PROXY header that cannot be read");
}

#[test]
fn whoever_comes_through_a_proxy_on_this_machine_cannot_purge() {
    let site = behind_proxy();
    site.fetch("/", ok("page"));
    for header in
        [V1, V2, b"PROXY TCP4 127.0.0.1 127.0.0.1 4711 80\r\n", b"PROXY UNKNOWN\r\n", V2_UNSPECIFIED]
    {
        site.send_raw(header).send(ask("PURGE", "/")).reply().assert_status(403);
    }
    site.get("/").assert_hit();
    site.send_raw(b"").send(ask("PURGE", "/")).reply().assert_status(200);
}

#[test]
fn purge_from_goes_by_the_named_client() {
    let site = start("trusted_proxies = '127.0.0.1'\npurge_from = '203.0.113.7'");
    site.send_raw(V1).send(ask("PURGE", "/")).reply().assert_status(200);
}

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n";

/// The address that the origin is told, when the request itself claims another.
fn client_seen(site: &Scenario, header: &[u8]) -> String {
    let _pending = site.send_raw(header).send(ask("POST", "/").header("X-Forwarded-For", "192.0.2.9"));
    site.origin.next().header("X-Real-IP").unwrap().into()
}

#[test]
fn a_forbidden_header_is_refused_even_from_a_trusted_peer() {
    let site = start("trusted_proxies = '127.0.0.1'\nproxy_protocol = false");
    for header in [V1, V2] {
        site.send_raw([header, REQUEST].concat()).reply().assert_status(400);
        assert!(encrypted(&site, header).is_err());
    }
    assert_eq!(client_seen(&site, b""), "192.0.2.9");
}

#[test]
fn a_required_header_must_come_from_a_trusted_peer_and_only_the_first_counts() {
    let site = start("trusted_proxies = '127.0.0.1'\nproxy_protocol = true");
    site.send_raw(REQUEST).link.assert_closed();
    assert!(encrypted(&site, b"").is_err());
    site.wait_for_log("127.0.0.1 sent no PROXY header");
    site.send_raw([V2, V1, REQUEST].concat()).reply().assert_status(400);
    assert_eq!(client_seen(&site, V1), "203.0.113.7");
    assert_eq!(client_seen(&start("trusted_proxies = '192.0.2.1'\nproxy_protocol = true"), b""), "127.0.0.1");
}

#[test]
fn a_header_can_be_required_on_some_ports_and_is_then_forbidden_on_the_others() {
    let mut site = behind_proxy();
    let top = format!("trusted_proxies = '127.0.0.1'\nproxy_protocol = [{}]", site.tls_address().port());
    site.reload(Setup::top(&top));
    site.send_raw([V1, REQUEST].concat()).reply().assert_status(400);
    assert!(encrypted(&site, b"").is_err());
    assert!(encrypted(&site, V1).is_ok());
}

#[test]
fn after_a_header_that_names_nobody_the_clients_own_word_is_not_believed_even_after_a_reload() {
    let mut site = behind_proxy();
    for header in [b"PROXY UNKNOWN\r\n", V2_UNSPECIFIED] {
        assert_eq!(client_seen(&site, header), "127.0.0.1");
    }
    let mut connection = site.send_raw(b"PROXY UNKNOWN\r\nPOST / HTTP/1.1\r\nHost: a\r\n\r\n");
    site.origin.next().reply(ok(""));
    connection.reply();
    site.reload(Setup::top("trusted_proxies = '127.0.0.1'"));
    let _pending = connection.send(ask("POST", "/").header("X-Forwarded-For", "192.0.2.9"));
    assert_eq!(site.origin.next().header("X-Real-IP"), Some("127.0.0.1"));
}

#[test]
fn headers_with_extra_fields_and_long_ones_are_accepted() {
    let site = behind_proxy();
    let v2 = |command: u8, family: u8, rest: &[u8]| {
        [&V2[..12], &[command, family], &(rest.len() as u16).to_be_bytes(), rest].concat()
    };
    let longest = [&V2[16..28], &[4, 0xff, 0xf0], &[0; 0xfff0]].concat();
    for (header, client) in [
        (v2(0x21, 0x11, &longest), "203.0.113.7"),
        (v2(0x20, 0x00, b"\x03\0\x04abcd"), "127.0.0.1"),
        // The family of a LOCAL header means nothing, so it needs no addresses.
        (v2(0x20, 0x11, b""), "127.0.0.1"),
        (v2(0x20, 0x11, &V2[16..]), "127.0.0.1"),
        (v2(0x21, 0x31, &[0; 216]), "127.0.0.1"),
        (b"PROXY UNKNOWN ::1 ::1 4711 443 and some more words\r\n".into(), "127.0.0.1"),
    ] {
        assert_eq!(client_seen(&site, &header), client);
    }
}

#[test]
fn check_warns_while_the_header_is_left_to_guessing() {
    let check = |top| Folder::without_origin(Setup::top(top)).run("check");
    check("trusted_proxies = '10.0.0.1'").assert_exit(0).assert_complains("`proxy_protocol`");
    for top in ["", "trusted_proxies = '10.0.0.1'\nproxy_protocol = false"] {
        assert_eq!(check(top).assert_exit(0).stderr, "");
    }
    check("proxy_protocol = true").assert_exit(2).assert_complains("`trusted_proxies`");
    check("listen = '127.0.0.1:80'\ntrusted_proxies = '10.0.0.1'\nproxy_protocol = [443]")
        .assert_exit(2)
        .assert_complains("port 443");
}
