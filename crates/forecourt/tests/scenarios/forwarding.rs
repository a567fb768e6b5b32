//! What the origin is told about the client, and whose word we take for it.

use crate::harness::{Ask, Scenario, Setup, ask, get, ok};

const TOLD: [&str; 5] = ["Host", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Forwarded-For", "X-Real-IP"];

fn behind_proxies() -> Scenario {
    Scenario::with(Setup::top("trusted_proxies = ['127.0.0.1', '10.0.0.0/8']"))
}

fn with_headers(headers: &[(&str, &str)]) -> Ask {
    headers.iter().fold(ask("POST", "/"), |request, (name, value)| request.header(name, value))
}

/// What the origin gets in these fields, each with all its lines.
fn received<const N: usize>(site: &Scenario, request: Ask, names: [&str; N]) -> [String; N] {
    let _pending = site.send(request);
    let headers = site.origin.next().request.headers;
    names.map(|name| {
        String::from_utf8(headers.joined(forecourt_wire::Name::new(name)).unwrap_or_default()).unwrap()
    })
}

fn forwarded() -> Ask {
    with_headers(&[
        ("X-Forwarded-For", "192.0.2.1, 203.0.113.7"),
        ("X-Forwarded-For", "10.1.1.1"),
        ("X-Forwarded-Proto", "https"),
        ("X-Forwarded-Host", "Shop.test"),
        ("X-Real-IP", "192.0.2.2"),
    ])
}

#[test]
fn even_loopback_is_not_believed_unless_it_is_listed() {
    let site = Scenario::start("");
    let told = received(&site, forwarded(), TOLD);
    assert_eq!(told, ["example.test", "example.test", site.scheme(), "127.0.0.1", "127.0.0.1"]);
}

#[test]
fn behind_trusted_proxies_the_client_is_the_last_address_that_is_not_one() {
    let chain = "192.0.2.1, 203.0.113.7, 10.1.1.1, 127.0.0.1";
    assert_eq!(
        received(&behind_proxies(), forwarded(), TOLD),
        ["shop.test", "shop.test", "https", chain, "203.0.113.7"]
    );
}

#[test]
fn the_standard_forwarded_field_is_understood() {
    let request = with_headers(&[("Forwarded", "for=\"[2001:db8::1]:4711\";proto=https;host=shop.test")]);
    let told = received(&behind_proxies(), request, TOLD);
    assert_eq!(told, ["shop.test", "shop.test", "https", "2001:db8::1, 127.0.0.1", "2001:db8::1"]);
}

#[test]
fn fields_that_could_steer_the_origin_pass_only_if_a_trusted_proxy_would_write_them() {
    let names = ["X-Forwarded-Port", "X_Forwarded_Host", "X_Real_IP", "X-Original-URL", "Proxy", "X_Own"];
    let request = with_headers(&names.map(|name| (name, "1")));
    assert_eq!(received(&Scenario::start(""), request.clone(), names), ["", "", "", "", "", "1"]);
    assert_eq!(received(&behind_proxies(), request, names), ["1", "", "", "", "", "1"]);
}

#[test]
fn a_forwarded_scheme_and_host_have_their_own_copies() {
    let site = behind_proxies();
    let requests = [
        get("/"),
        get("/").header("X-Forwarded-Proto", if site.scheme() == "http" { "https" } else { "http" }),
        get("/").header("X-Forwarded-Host", "b.test"),
    ];
    for (request, body) in requests.iter().zip(["a", "b", "c"]) {
        site.fetch(request.clone(), ok(body));
    }
    for (request, body) in requests.into_iter().zip(["a", "b", "c"]) {
        site.get(request).assert_hit().assert_body(body);
    }
}

#[test]
fn a_request_that_goes_in_circles_is_stopped() {
    let site = Scenario::start("");
    let [via] = received(&site, with_headers(&[("Via", "1.1 edge")]), ["Via"]);
    assert!(via.starts_with("1.1 edge, ") && via.ends_with(" forecourt"), "{via}");
    site.get(get("/").header("Via", &["1.1 forecourt"; 8].join(", ")))
        .assert_status(508)
        .assert_reason("loop");
}

#[test]
fn a_visitors_forwarded_host_does_not_choose_another_site() {
    let sites = "hosts = ['example.test', '*']\n[[site]]\nhosts = 'admin.test'\nrespond = 'admin'";
    let site = Scenario::with(Setup::top("trusted_proxies = '127.0.0.1'").with_site(sites));
    for (name, value) in [("X-Forwarded-Host", "admin.test"), ("Forwarded", "host=admin.test")] {
        for host in ["example.test", "any.test"] {
            let request = with_headers(&[(name, value)]).host(host);
            assert_eq!(received(&site, request, ["Host", "X-Forwarded-Host"]), [host; 2]);
        }
        // This proxy has put our address into `Host`, so the header is its own.
        site.get(get("/").host("127.0.0.1:8000").header(name, value)).assert_body("admin");
    }
}
