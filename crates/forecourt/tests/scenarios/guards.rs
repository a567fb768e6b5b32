//! Guards by address, referrer, rate and signature.

use forecourt_config::Secret;
use forecourt_wire::Timestamp;

use crate::harness::{Ask, Folder, Scenario, Setup, get, ok};

const SECRET: &str = "sixteen letters or more";
const SIGNED: &str = "[[site.route]]\npath = '/downloads/'\nsigned = { secret_file = 'links.key' }";
/// Signed by `openssl dgst -sha256 -hmac`, until a minute after the scenario's start.
const LINK: &str = "/downloads/a.zip?expires=1800000060&signature=1c1379eff837842cdc240b619543b5944b837986f216b7ca0d89d489f44480f6";

fn behind_proxy(site: &str) -> Scenario {
    Scenario::with(Setup::top("trusted_proxies = '127.0.0.1'").with_site(site))
}

fn from(address: &str, target: &str) -> Ask {
    get(target).header("X-Forwarded-For", address)
}

fn with_signed_links() -> Scenario {
    Scenario::with_files(SIGNED, &[("links.key", &format!("{SECRET}\r\n"))])
}

#[test]
fn only_allowed_addresses_get_a_page_or_its_cached_copy() {
    let site = behind_proxy("allow = ['10.0.0.0/8', 'fd00::/8']\ndeny = '10.0.0.13'");
    site.fetch(from("10.1.2.3", "/"), ok("inside")).assert_header("Cache-Control", "private, max-age=60");
    site.get(from("fd00::1", "/")).assert_hit().assert_header("Cache-Control", "private, max-age=60");
    for address in ["192.0.2.1", "10.0.0.13", "::ffff:10.0.0.13", "10.1.2.3, 192.0.2.1"] {
        site.get(from(address, "/")).assert_status(403).assert_reason("address-refused");
    }
}

#[test]
fn a_client_cannot_name_its_own_address() {
    Scenario::start("allow = '10.0.0.0/8'").get(from("10.1.2.3", "/")).assert_status(403);
}

#[test]
fn the_guards_of_every_matching_route_add_up_whatever_answers() {
    let site = behind_proxy(
        "[[site.route]]\npath = '/a/b/'\nallow = '10.0.0.0/8'\nrespond = 'in'\n\
         [[site.route]]\npath = '/a/'\nallow = ['10.1.0.0/16', '192.0.2.1']",
    );
    site.get(from("10.1.0.1", "/a/b/")).assert_body("in");
    site.get(from("10.2.0.1", "/a/b/")).assert_status(403);
    site.get(from("192.0.2.1", "/a/b/")).assert_status(403);
}

#[test]
fn other_sites_cannot_embed_a_picture() {
    let site = Scenario::start("[[site.route]]\nextensions = 'jpg'\nreferrers = '*.partner.test'");
    let referred = |referrer| site.get(get("/a.JPG").header("Referer", referrer));
    site.fetch("/a.JPG", ok("picture")).assert_header("Cache-Control", "max-age=60");
    for referrer in ["https://EXAMPLE.test:8443/page", "http://www.partner.test/"] {
        referred(referrer).assert_hit();
    }
    for referrer in [
        "https://other.test/example.test",
        "https://example.test.other.test/",
        "https://notpartner.test/",
        "?",
    ] {
        referred(referrer).assert_status(403).assert_reason("hotlink");
    }
}

#[test]
fn each_client_has_its_own_rate_and_is_told_when_to_come_back() {
    let site = behind_proxy("[[site.route]]\npath = '/search'\nrate = { limit = '1/h', burst = 2 }");
    site.fetch(from("192.0.2.1", "/search"), ok("found"));
    site.get(from("192.0.2.1", "/search")).assert_hit();
    site.advance(30);
    let refused = site.get(from("192.0.2.1", "/%73earch"));
    refused.assert_status(429).assert_reason("rate-limited").assert_header("Retry-After", "3570");
    site.get(from("192.0.2.2", "/search")).assert_hit();
    site.fetch(from("192.0.2.1", "/other"), ok("")).assert_status(200);
    site.advance(3570);
    site.fetch(from("192.0.2.1", "/search"), ok("")).assert_status(200);
    site.get(from("192.0.2.1", "/search")).assert_status(429);
}

#[test]
fn a_signed_link_works_until_it_expires_and_all_links_share_one_copy() {
    let site = with_signed_links();
    let pending = site.send(LINK);
    site.origin.expect("GET /downloads/a.zip").reply(ok("zip").cache_control("max-age=600"));
    pending.reply().assert_body("zip").assert_header("Cache-Control", "private, max-age=600");
    site.advance(60);
    site.get(LINK).assert_status(410).assert_reason("link-expired");
    let later =
        forecourt_server::sign(&Secret(SECRET.into()), "/downloads/a.zip", Timestamp(1_900_000_000_000));
    site.get(&*later).assert_hit();
    site.get("/downloads/a.zip").assert_status(403);
}

#[test]
fn no_part_of_a_signed_link_can_be_changed() {
    let site = with_signed_links();
    for target in [
        LINK.replace("a.zip", "b.zip"),
        LINK.replace("=18", "=19"),
        LINK.replace('?', "?admin=1&"),
        format!("{LINK}&admin=1"),
        format!("{LINK}&start=1&admin=1"),
        LINK[..LINK.len() - 1].into(),
        LINK[..LINK.len() - 64].into(),
    ] {
        site.get(&*target).assert_status(403).assert_reason("bad-signature");
    }
}

#[test]
fn the_sign_command_prints_a_link_that_works() {
    let folder = Folder::empty();
    folder.configure(format!("listen = '127.0.0.1:0'\n[[site]]\nhosts = '*'\nroot = '.'\n{SIGNED}"));
    folder.write("links.key", SECRET);
    folder.write("downloads/caf\u{e9}.zip", "zip");
    let signed = folder.run("sign https://example.test/downloads/caf\u{e9}.zip?v=2 --for 2h");
    let target = signed.assert_exit(0).stdout.trim().strip_prefix("https://example.test").unwrap();
    folder.serve("run").get(target).assert_body("zip");
    folder.run("sign https://example.test/open").assert_exit(2).assert_complains("is `signed`");
}

#[test]
fn denying_some_addresses_leaves_a_page_public_for_a_cdn() {
    let site = behind_proxy("deny = '192.0.2.7'");
    let sheet = ok("sheet").cache_control("public, max-age=60");
    site.fetch("/a.css", sheet).assert_header("Cache-Control", "public, max-age=60");
    site.get("/a.css").assert_hit().assert_header("Cache-Control", "public, max-age=60");
    site.get(from("192.0.2.7", "/a.css")).assert_status(403).assert_reason("address-refused");
}
