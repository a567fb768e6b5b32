//! Listeners, the choice of a site and its pool, and error pages.

use std::net::{IpAddr, Ipv6Addr, TcpListener};

use crate::harness::{Connection, Origin, Scenario, Setup, answer, ask, get, ok};

#[test]
fn all_listeners_serve_one_cache_and_only_their_own_address() {
    let top = "listen = ['127.0.0.1:0', '127.0.0.2:0']\nlisten_tls = ['127.0.0.1:0', '127.0.0.2:0']";
    let site = Scenario::with(Setup::top(top).with_site("tls = 'local'"));
    site.fetch("/", ok("page"));
    let shared = site.server().shared();
    let second = if site.scheme() == "http" { shared.addresses[1] } else { shared.tls_addresses[1] };
    site.send_to(second, "/").reply().assert_hit();
    assert!(TcpListener::bind(("127.0.0.3", second.port())).is_ok());
}

#[test]
fn the_ipv6_wildcard_takes_ipv4_too_and_names_each_client_plainly() {
    let site = Scenario::with(Setup::top("listen = '[::]:0'"));
    // Containers often have no IPv6, and then the wildcard must still serve IPv4.
    let ipv6 = TcpListener::bind("[::1]:0").ok().map(|_| Ipv6Addr::LOCALHOST.into());
    for address in ipv6.into_iter().chain([IpAddr::from([127, 0, 0, 1])]) {
        let _pending = Connection::open((address, site.address().port()).into()).send(ask("POST", "/"));
        assert_eq!(site.origin.next().header("X-Forwarded-For"), Some(&*address.to_string()));
    }
}

#[test]
fn a_host_finds_its_site_by_name_then_by_the_longest_wildcard_then_by_the_star() {
    let site_of = |host, name| format!("[[site]]\nhosts = '{host}'\npool = 'down'\nerror_page = '{name}'\n");
    let sites = [("*.a.test", "wide"), ("*.shop.a.test", "narrow"), ("www.shop.a.test", "exact")];
    let site = Scenario::with(
        Setup::pool("[pool.down]\nservers = 'unix:nothing'")
            .with_site(&sites.map(|(host, name)| site_of(host, name)).concat())
            .with_files(&sites.map(|(_, name)| (name, name))),
    );
    for (host, name) in [
        ("WWW.Shop.A.test:8080", "exact"),
        ("www.shop.a.test.", "exact"),
        ("x.shop.a.test", "narrow"),
        ("shop.a.test", "wide"),
        ("x.y.a.test", "wide"),
    ] {
        site.get(get("/").host(host)).assert_body(name);
    }
    for host in ["a.test", "nota.test", "[::1]:80"] {
        site.fetch(get("/").host(host), ok("other")).assert_body("other");
    }
}

#[test]
fn a_host_that_no_site_has_gets_421() {
    let site = Scenario::start("hosts = 'a.test'");
    site.get(get("/").host("b.test")).assert_status(421).assert_reason("no-site");
}

#[test]
fn a_route_can_have_its_own_pool() {
    let api = Origin::start();
    let pool = &format!("[pool.api]\nservers = '{}'", api.url());
    let site = Scenario::with(Setup::pool(pool).with_site("[[site.route]]\npath = '/api/'\npool = 'api'"));
    let pending = site.send("/%61pi/users");
    api.expect("GET /%61pi/users").reply(ok("api"));
    pending.reply().assert_body("api");
    site.fetch("/apiary", ok("app")).assert_body("app");
}

#[test]
fn the_plain_error_page_is_not_kept_and_tells_a_visitor_no_secret() {
    let site = Scenario::with(Setup::pool("servers = 'unix:secret.sock'"));
    // The other protocols' clients cannot send this target.
    let reply = site.connect().send("/<script>").reply();
    let same_id = get("/%3Cscript%3E").header("X-Request-ID", reply.header("X-Request-ID").unwrap());
    site.get(same_id).assert_body(&reply.body).assert_header("Cache-Control", "no-store");
    reply
        .assert_header("Content-Type", "text/html; charset=utf-8")
        .assert_header("Cache-Control", "no-store");
    let text = reply.text();
    assert!(
        text.contains("<h1>502 Bad Gateway</h1>") && !text.contains("secret") && !text.contains("script")
    );
    site.get(ask("HEAD", "/")).assert_status(502).assert_header("Content-Length", &text.len().to_string());
}

#[test]
fn a_site_and_a_route_can_replace_our_error_pages_but_not_the_origins() {
    let settings = "max_body = 1\nerror_page = { 5xx = 'down.html' }\n\
               [[site.route]]\npath = '/api/'\nerror_page = 'error.json'";
    let site = Scenario::with_files(settings, &[("down.html", "Back soon"), ("error.json", "{}")]);
    let failing = |path| {
        let pending = site.send(path);
        drop(site.origin.next());
        pending.reply()
    };
    failing("/").assert_status(502).assert_body("Back soon");
    failing("/api/a").assert_status(502).assert_body("{}").assert_header("Content-Type", "application/json");
    assert!(site.get(ask("POST", "/").body("12")).text().contains("413 Content Too Large"));
    site.fetch("/own", answer(500, "trace")).assert_status(500).assert_body("trace");
}

#[test]
fn an_international_name_is_matched_and_redirected_to_as_browsers_spell_it() {
    let site = Scenario::without_pool(
        "redirect = 'https://b\u{fc}cher.example'\n[[site]]\nhosts = 'B\u{fc}cher.example'\nrespond = 'books'",
        &[],
    );
    site.get(get("/").host("xn--bcher-kva.example")).assert_body("books");
    site.get("/a").assert_header("Location", "https://xn--bcher-kva.example/a");
}
