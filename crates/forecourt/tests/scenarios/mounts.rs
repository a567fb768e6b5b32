//! Another site under a path of ours.

use forecourt_config::Source;
use forecourt_runtime::Log;
use forecourt_server::Server;
use forecourt_wire::Clock;
use tempfile::TempDir;

use crate::harness::{Scenario, answer, get, ok};

fn mounting(more: &str) -> Scenario {
    let route = "[[site.route]]\npath = '/weather/'\nmount = '{origin}/v2/'";
    Scenario::without_pool(&format!("{route}\n{more}"), &[])
}

#[test]
fn the_other_site_gets_its_own_host_and_nothing_about_the_visitor() {
    let site = mounting("request_headers = { X-Api-Key = 'ours' }");
    let withheld = ["Cookie", "Authorization", "Referer", "X-Session", "X-Forwarded-For", "X-Real-IP"];
    let request = get("/weather/oslo?units=c").header("Accept-Language", "nb").header("X-Api-Key", "theirs");
    let _pending = site.send(withheld.iter().fold(request, |request, name| request.header(name, "a=1")));
    let exchange = site.origin.expect("GET /v2/oslo?units=c");
    assert_eq!(exchange.header("Host"), site.origin.url().strip_prefix("http://"));
    assert_eq!(withheld.map(|name| exchange.header(name)), [None; 6]);
    assert_eq!(
        ["Accept-Language", "X-Api-Key"].map(|name| exchange.header(name)),
        [Some("nb"), Some("ours")]
    );
}

#[test]
fn a_forced_lifetime_and_a_corrected_type_hold_for_every_visitor() {
    let site = mounting("cache = { ttl = '10m' }\ncontent_type = 'application/json'");
    let theirs = answer(200, "{}")
        .header("Content-Type", "text/html")
        .header("Set-Cookie", "theirs=1")
        .header("Clear-Site-Data", "\"*\"");
    let first = site.fetch(get("/weather/a").cookie("session=1"), theirs);
    site.advance(599);
    let second = site.get(get("/weather/a").header("Authorization", "Bearer 2"));
    for reply in [&first, second.assert_hit()] {
        reply.assert_header("Content-Type", "application/json").assert_body("{}");
        reply.assert_no_header("Set-Cookie").assert_no_header("Clear-Site-Data");
    }
    site.advance(2);
    site.fetch("/weather/a", ok("new")).assert_body("new");
}

#[test]
fn no_request_gets_above_the_mounted_path() {
    let site = mounting("");
    for target in ["/weather/../admin", "/weather/%2e%2e/admin", "/weather/..%2Fadmin", "/weather../admin"] {
        site.get(target).assert_status(404);
    }
    site.get("/weather/..%5Cadmin").assert_status(400);
    for (target, asked) in [
        ("/weather", "/v2/"),
        ("/weather/a/../b", "/v2/b"),
        ("/weather//other.test/", "/v2/other.test/"),
        ("/weather/%252e%252e/admin", "/v2/%252e%252e/admin"),
        ("/weather/..;/admin", "/v2/..%3B/admin"),
        ("/weather/a%3Fb%0D%0A", "/v2/a%3Fb%0D%0A"),
    ] {
        let pending = site.send(target);
        site.origin.expect(&format!("GET {asked}")).reply(ok(""));
        pending.reply().assert_status(200);
    }
}

#[test]
fn a_redirect_within_the_mounted_url_stays_within_our_path() {
    let site = mounting("[[site.route]]\npath = '/docs/'\nmount = '{origin}/manual'");
    let there = site.origin.url();
    for (target, theirs, ours) in [
        ("/weather/a", format!("{there}/v2/b?c#d"), "/weather/b?c#d".to_owned()),
        ("/weather/a", "b".into(), "/weather/b".into()),
        ("/weather/a", "/v20/login".into(), format!("{there}/v20/login")),
        ("/weather/a", "https://other.test/v2/b".into(), "https://other.test/v2/b".into()),
        ("/docs/", "/manual/".into(), format!("{there}/manual/")),
    ] {
        site.fetch(target, answer(302, "").header("Location", &theirs)).assert_header("Location", &ours);
    }
}

#[test]
fn the_other_site_cannot_purge_ours() {
    let site = Scenario::start("[[site.route]]\npath = '/weather/'\nmount = '{origin}'");
    site.fetch("/", ok("ours"));
    site.fetch("/weather/", ok("").header("X-LiteSpeed-Purge", "*"));
    site.get("/").assert_hit();
}

#[test]
fn https_is_mounted_only_with_a_certificate_that_can_be_verified() {
    let folder = TempDir::new().unwrap();
    let text = "listen_tls = '127.0.0.1:0'\nhttp3 = false\nthreads = 1\n\
                [[site]]\nhosts = '127.0.0.1'\ntls = 'local'\nrespond = 'secure'";
    let plan = Source::new("other", folder.path(), text).plan().unwrap();
    // Certificates are verified by the real time.
    let other = Server::start(plan, Clock::system(), Log::new(std::io::sink()).unwrap()).unwrap();
    let (address, ca) =
        (other.shared().tls_addresses[0], folder.path().join("var/certificates/local-ca.pem"));
    let site = Scenario::start(&format!(
        "[[site.route]]\npath = '/known/'\nmount = {{ url = 'https://{address}', ca = {ca:?} }}\n\
         [[site.route]]\npath = '/unknown/'\nmount = 'https://{address}'"
    ));
    site.get("/known/").assert_body("secure");
    site.get("/unknown/").assert_status(502).assert_reason("origin-unreachable");
    site.wait_for_log("certificate");
}
