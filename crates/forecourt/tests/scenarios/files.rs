//! Files under a `root`.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::harness::{Folder, Scenario, ask, get, noise, ok, prose};

fn serving(more: &str) -> Scenario {
    Scenario::without_pool(&format!("root = 'public'\n{more}"), &[("public/index.html", "home")])
}

#[test]
fn a_character_set_is_declared_for_text_and_for_nothing_else() {
    let site = serving("charset = 'koi8-r'");
    for (name, media_type) in [
        ("a.html", "text/html; charset=koi8-r"),
        ("a.txt", "text/plain; charset=koi8-r"),
        ("a.png", "image/png"),
    ] {
        site.write(&format!("public/{name}"), name);
        site.get(format!("/{name}").as_str()).assert_header("Content-Type", media_type);
    }
}

#[test]
fn a_file_gets_its_media_type_by_its_name() {
    let site = serving("");
    for (name, media_type) in [
        ("a.html", "text/html"),
        ("a.css", "text/css; charset=utf-8"),
        ("a.mjs", "text/javascript; charset=utf-8"),
        ("A.PNG", "image/png"),
        ("a.svg", "image/svg+xml"),
        ("a.wasm", "application/wasm"),
        ("a.woff2", "font/woff2"),
        ("v1.css/html", "application/octet-stream"),
    ] {
        site.write(&format!("public/{name}"), name);
        site.get(&*format!("/{name}")).assert_header("Content-Type", media_type).assert_body(name);
    }
}

#[test]
fn names_are_decoded_once() {
    let site = serving("");
    site.write("public/caf\u{e9} 100%41+.txt", "found");
    site.get("/caf%C3%A9%20100%2541+.txt?v=1").assert_body("found").assert_reason("file");
    site.get("/caf%C3%A9%20100%41+.txt").assert_status(404);
}

#[test]
fn a_folder_is_answered_by_its_index_and_never_listed() {
    let site = serving("");
    site.write("public/a b/index.htm", "inner");
    site.write("public/bare/a.txt", "a");
    site.get("/").assert_body("home");
    site.get("/a%20b/").assert_body("inner");
    site.get("/a%20b?x=1").assert_status(301).assert_header("Location", "/a%20b/?x=1");
    site.get("//a%20b").assert_header("Location", "/a%20b/");
    for target in ["/bare/", "/bare", "/bare/a.txt/", "/absent"] {
        site.get(target).assert_status(404).assert_reason("no-file");
    }
}

#[test]
fn a_fallback_answers_what_names_no_file_and_an_alias_has_its_own_folder() {
    let site = Scenario::without_pool(
        "root = 'public'\nfallback = '/index.html'\n[[site.route]]\npath = '/img'\nalias = 'media'",
        &[("public/index.html", "home"), ("media/a.txt", "aliased"), ("secret.txt", "secret")],
    );
    site.get("/img/a.txt").assert_body("aliased");
    for target in ["/users/7", "/img../secret.txt", "/img/../secret.txt"] {
        site.get(target).assert_status(200).assert_body("home");
    }
}

#[test]
fn a_file_that_exists_wins_over_the_pool_but_takes_no_writes() {
    let site = Scenario::with_files("root = 'public'", &[("public/a.txt", "file")]);
    site.get("/a.txt").assert_body("file");
    site.fetch("/b.txt", ok("origin")).assert_body("origin");
    site.fetch(ask("POST", "/a.txt").body("x"), ok("posted")).assert_body("posted");
    site.write("public/b.txt", "new file");
    site.advance(1);
    site.get("/b.txt").assert_body("new file");
    serving("").get(ask("POST", "/").body("")).assert_status(405).assert_header("Allow", "GET, HEAD");
}

#[test]
fn files_of_every_size_arrive_whole_and_head_gives_their_length() {
    let site = serving("");
    for length in [0, 1, 16 << 10, (16 << 10) + 1, 3 << 20] {
        let (target, content) = (format!("/{length}.bin"), noise(1, length));
        site.write(&format!("public{target}"), &content);
        site.get(&*target).assert_status(200).assert_body(content);
        site.get(ask("HEAD", &target)).assert_header("Content-Length", &length.to_string()).assert_body("");
    }
}

#[test]
fn validators_spare_a_client_the_file_that_it_has() {
    let site = serving("");
    let first = site.get("/");
    let (tag, modified) = (first.header("ETag").unwrap(), first.header("Last-Modified").unwrap());
    site.get(get("/").header("If-None-Match", tag)).assert_status(304).assert_header("ETag", tag);
    site.get(get("/").header("If-Modified-Since", modified)).assert_status(304);
    site.get(get("/").header("If-None-Match", "\"other\"")).assert_body("home");
    site.get(get("/").header("If-Match", "\"other\"")).assert_status(412);
    site.write("public/index.html", "a new home");
    site.advance(1);
    site.get(get("/").header("If-None-Match", tag)).assert_body("a new home");
}

#[test]
fn ranges_are_cut_from_the_plain_file() {
    let site = serving("");
    for length in [2000, 200_000] {
        let (target, content) = (format!("/{length}.txt"), prose(length));
        site.write(&format!("public{target}"), &content);
        let range = |range| get(&target).header("Range", range).header("Accept-Encoding", "gzip");
        site.get(range("bytes=10-19"))
            .assert_status(206)
            .assert_header("Content-Range", &format!("bytes 10-19/{length}"))
            .assert_no_header("Content-Encoding")
            .assert_body(&content[10..20]);
        site.get(range("bytes=-5")).assert_body(&content[length - 5..]);
        site.get(range("bytes=900000-")).assert_status(416);
        site.get(range("bytes=0-1").header("If-Range", "\"old\"")).assert_status(200);
        let parts = site.get(range("bytes=0-1,1500-1501"));
        assert_eq!(parts.assert_status(206).text().matches("Content-Range").count(), 2);
    }
}

#[test]
fn text_is_compressed_under_a_weak_tag_and_pictures_are_not() {
    let (site, text) = (serving("[[site.route]]\npath = '/raw/'\ncompress = false"), prose(50_000));
    ["a.css", "a.png", "raw/a.css"].iter().for_each(|name| site.write(&format!("public/{name}"), &text));
    let tag = format!("W/{}", site.get("/a.css").assert_body(&text).header("ETag").unwrap());
    for coding in ["gzip", "br", "zstd", "gzip"] {
        let request = get("/a.css").header("Accept-Encoding", coding);
        site.get(request.clone())
            .assert_decodes_to(coding, &text)
            .assert_header("ETag", &tag)
            .assert_header("Vary", "Accept-Encoding");
        site.get(request.header("If-None-Match", &tag)).assert_status(304).assert_header("ETag", &tag);
    }
    for target in ["/a.png", "/raw/a.css"] {
        site.get(get(target).header("Accept-Encoding", "gzip")).assert_body(&text).assert_no_header("Vary");
    }
}

#[test]
fn a_precompressed_sibling_is_sent_unless_it_is_older() {
    let site = serving("");
    for (name, content) in [("a.js", "plain"), ("a.js.br", "brotli"), ("a.js.gz", "outdated")] {
        site.write(&format!("public/{name}"), content);
    }
    let date = |name: &str, time| File::open(site.folder().join(name)).unwrap().set_modified(time).unwrap();
    date("public/a.js.gz", SystemTime::now() - Duration::from_secs(3600));
    date("public/a.js", SystemTime::now() - Duration::from_secs(1800));
    site.get(get("/a.js").header("Accept-Encoding", "gzip, br"))
        .assert_header("Content-Encoding", "br")
        .assert_header("Content-Type", "text/javascript; charset=utf-8")
        .assert_body("brotli");
    site.get(get("/a.js").header("Accept-Encoding", "gzip")).assert_body("plain");
    site.get("/a.js").assert_body("plain").assert_header("Vary", "Accept-Encoding");
}

#[test]
fn expires_is_for_the_good_responses_of_its_route() {
    let site = serving("[[site.route]]\nextensions = 'css'\nexpires = '30d'");
    site.write("public/a.css", "a");
    let first = site.get("/a.css");
    first.assert_header("Cache-Control", "max-age=2592000");
    site.get(get("/a.css").header("If-None-Match", first.header("ETag").unwrap()))
        .assert_status(304)
        .assert_header("Cache-Control", "max-age=2592000");
    site.get("/absent.css").assert_header("Cache-Control", "no-store");
    site.get("/").assert_no_header("Cache-Control");
}

#[test]
fn an_flv_video_starts_at_the_byte_asked_for_behind_a_new_header() {
    let (site, video) = (serving(""), noise(2, 100_000));
    site.write("public/a.flv", &video);
    site.write("public/a.bin", &video);
    site.get("/a.flv?start=70000").assert_body([b"FLV\x01\x05\0\0\0\x09\0\0\0\0", &video[70_000..]].concat());
    for target in ["/a.flv?start=0", "/a.flv?start=x", "/a.flv?start=100000", "/a.bin?start=5"] {
        site.get(target).assert_body(&video);
    }
}

#[test]
fn a_change_shows_within_a_second() {
    let site = Scenario::without_pool("root = 'public'", &[("public/a.txt", "")]);
    for text in [prose(3000), prose(3001), prose(60_000), prose(40_000)] {
        site.write("public/a.txt", &text);
        site.advance(1);
        // Each loop has a memory of its own.
        for _ in 0..4 {
            site.get("/a.txt").assert_body(&text);
            site.get(get("/a.txt").header("Accept-Encoding", "gzip")).assert_decodes_to("gzip", &text);
        }
    }
    fs::remove_file(site.folder().join("public/a.txt")).unwrap();
    site.advance(1);
    site.get("/a.txt").assert_status(404);
}

#[test]
fn a_root_that_is_a_link_follows_a_deploy() {
    let site = Scenario::without_pool("root = 'current'", &[("current/a.txt", "one")]);
    site.get("/a.txt").assert_body("one");
    site.write("two/a.txt", "two");
    fs::rename(site.folder().join("current"), site.folder().join("one")).unwrap();
    site.link("current", "two");
    site.advance(1);
    site.get("/a.txt").assert_body("two");
}

#[test]
fn a_folder_is_served_without_a_configuration_file() {
    let folder = Folder::empty();
    folder.write("public/index.html", "home");
    folder.write("public/.env", "secret");
    let server = folder.serve("run --root public --listen 127.0.0.1:0");
    server.get("/").assert_body("home");
    server.get("/.env").assert_status(404);
    folder.run("run --root absent --listen 127.0.0.1:0").assert_exit(2).assert_complains("absent");
}
