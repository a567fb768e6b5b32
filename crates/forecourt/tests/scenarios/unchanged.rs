//! What is not ours to change reaches the origin and the client as it was sent.

use std::fs::File;
use std::time::{Duration, UNIX_EPOCH};

use crate::harness::{Scenario, answer, ask, get, gzip, noise, ok, prose};

#[test]
fn a_write_carries_the_tag_that_the_origin_has_issued_although_we_weakened_it() {
    let site = Scenario::start("");
    for (target, issued, cache_control) in
        [("/a", "\"a\"", "private"), ("/b", "\"b\"", "max-age=60"), ("/c", "W/\"c\"", "private")]
    {
        let calendar = answer(200, "BEGIN:VEVENT\n".repeat(100)).header("Content-Type", "text/calendar");
        let request = get(target).header("Accept-Encoding", "gzip");
        let reply = site.fetch(request, calendar.header("ETag", issued).cache_control(cache_control));
        let held = reply.assert_header("Content-Encoding", "gzip").header("ETag").unwrap();
        let write = ask("PUT", target)
            .header("If-Match", &format!("\"W/\", {held}"))
            .header("If", &format!("([{held}])"));
        let pending = site.send(write.body("new"));
        let exchange = site.origin.next();
        assert_eq!(exchange.header("If-Match").unwrap(), format!("\"W/\", {issued}"));
        assert_eq!(exchange.header("If").unwrap(), format!("([{issued}])"));
        exchange.reply(answer(204, ""));
        pending.reply().assert_status(204);
    }
}

#[test]
fn a_file_whose_coding_the_site_states_is_sent_as_it_is() {
    let settings = "root = 'public'\ncontent_type = 'application/wasm'\nresponse_headers = { Content-Encoding = 'gzip' }";
    let (site, packed) = (Scenario::without_pool(settings, &[("public/a", "")]), gzip(&prose(20_000)));
    site.write("public/a.wasm.gz", &packed);
    for _ in 0..2 {
        let reply = site.get(get("/a.wasm.gz").header("Accept-Encoding", "gzip, br"));
        reply.assert_body(&packed).assert_header("Content-Encoding", "gzip");
    }
    site.get("/b.wasm.gz").assert_status(404).assert_no_header("Content-Encoding");
}

#[test]
fn a_program_that_accepts_several_types_gets_its_own_copy() {
    let site = Scenario::start("cache = { key_accept = true }");
    let types = "application/activity+json, application/ld+json, text/html;q=0.1";
    site.fetch("/", ok("html"));
    let pending = site.send(get("/").header("Accept", types));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("Accept"), Some(types));
    exchange.reply(ok("json"));
    pending.reply().assert_body("json");
    site.get(get("/").header("Accept", types)).assert_hit().assert_body("json");
    site.get("/").assert_hit().assert_body("html");
}

#[test]
fn a_new_release_with_the_same_times_and_lengths_is_not_answered_304() {
    for (length, time) in [(10, 1), (100_000, 1), (10, 1_700_000_000)] {
        let site = Scenario::without_pool("root = 'live/current'", &[("live/current/a", "")]);
        let release = |name: &str, letter: u8| {
            site.write(&format!("live/{name}/index.html"), [&noise(1, length)[..], &[letter]].concat());
            let file = File::open(site.folder().join(format!("live/{name}/index.html"))).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(time)).unwrap();
            std::fs::remove_dir_all(site.folder().join("live/current")).unwrap();
            site.link("live/current", name);
            site.advance(1);
        };
        release("one", b'1');
        let old = site.get("/");
        let by_tag = || get("/").header("If-None-Match", old.header("ETag").unwrap());
        site.get(by_tag()).assert_status(304);
        release("two", b'2');
        assert!(site.get(by_tag()).assert_status(200).body.ends_with(b"2"));
        if time == 1 {
            assert!(!old.header("Last-Modified").unwrap().contains("1970"));
            site.get(get("/").header("If-Modified-Since", old.header("Last-Modified").unwrap()))
                .assert_status(200);
        }
    }
}

#[test]
fn default_type_is_only_for_unknown_extensions() {
    let files = [("public/README", ""), ("public/a.png", "")];
    let site = Scenario::without_pool("root = 'public'\ndefault_type = 'text/plain'", &files);
    site.get("/README").assert_header("Content-Type", "text/plain");
    site.get("/a.png").assert_header("Content-Type", "image/png");
}
