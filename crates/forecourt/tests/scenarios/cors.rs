//! The `cors` setting.

use crate::harness::{Ask, Scenario, ask, get, ok};

const APP: &str = "https://app.example.org";
const ALLOWED: &str = "Access-Control-Allow-Origin";

fn from(origin: &str, target: &str) -> Ask {
    get(target).header("Origin", origin)
}

fn preflight(origin: &str, target: &str) -> Ask {
    ask("OPTIONS", target).header("Origin", origin).header("Access-Control-Request-Method", "PUT")
}

#[test]
fn one_stored_copy_answers_each_origin_for_itself() {
    let site = Scenario::start(
        "cors = { origins = ['HTTPS://App.example.org:443/', 'https://*.partner.test'], credentials = true, expose = 'ETag' }",
    );
    let first = site.fetch(from(APP, "/"), ok("page").header(ALLOWED, "*"));
    first.assert_header(ALLOWED, APP).assert_header("Access-Control-Allow-Credentials", "true");
    first.assert_header("Access-Control-Expose-Headers", "ETag");
    site.get(from("https://a.b.partner.test", "/"))
        .assert_hit()
        .assert_header(ALLOWED, "https://a.b.partner.test");
    site.get("/").assert_hit().assert_no_header(ALLOWED).assert_header("Vary", "Origin");
    for other in [
        "null",
        "http://app.example.org",
        "https://app.example.org:8443",
        "https://app.example.org.other.test",
        "https://notpartner.test",
        "https://other.test/.partner.test",
    ] {
        site.get(from(other, "/")).assert_hit().assert_no_header(ALLOWED);
    }
}

#[test]
fn a_preflight_needs_no_password_and_a_refusal_can_be_read() {
    let settings = format!("auth = 'users'\ncors = {{ origins = '{APP}', max_age = '1h' }}");
    let site = Scenario::with_files(&settings, &[("users", "")]);
    site.get(preflight(APP, "/").header("Access-Control-Request-Headers", "authorization"))
        .assert_status(204)
        .assert_header(ALLOWED, APP)
        .assert_header("Access-Control-Allow-Methods", "PUT")
        .assert_header("Access-Control-Allow-Headers", "authorization")
        .assert_header("Access-Control-Max-Age", "3600");
    site.get(preflight("https://other.test", "/")).assert_status(403).assert_no_header(ALLOWED);
    site.get(from(APP, "/")).assert_status(401).assert_header(ALLOWED, APP);
    site.get(ask("OPTIONS", "/").header("Origin", APP)).assert_status(401);
    assert_eq!(site.origin.requests_seen(), 0);
}

#[test]
fn files_and_mounts_have_it_too_and_a_route_can_turn_it_off() {
    let settings = format!(
        "root = 'public'\ncors = {{ origins = '*', methods = ['get'] }}\n\
         [[site.route]]\npath = '/own/'\ncors = {{ origins = [] }}\n\
         [[site.route]]\npath = '/other/'\nmount = '{{origin}}'\ncors = '{APP}'"
    );
    let site = Scenario::with_files(&settings, &[("public/a.woff2", "font")]);
    site.get(from(APP, "/a.woff2")).assert_header(ALLOWED, "*").assert_no_header("Vary");
    site.get(preflight(APP, "/a.woff2")).assert_header("Access-Control-Allow-Methods", "GET");
    site.fetch(preflight(APP, "/own/"), ok("the origin's"))
        .assert_body("the origin's")
        .assert_no_header(ALLOWED);
    let pending = site.send(from(APP, "/other/"));
    let exchange = site.origin.next();
    assert_eq!([exchange.header("Origin"), exchange.header("X-Request-ID")], [None, None]);
    exchange.reply(ok(""));
    pending.reply().assert_header(ALLOWED, APP);
}
