//! `warm`, with the real binary.

use std::io::Write;

use flate2::write::GzEncoder;

use crate::harness::{Folder, Origin, Process, Setup, answer, ok, serve_site};

fn start() -> (Origin, Folder, Process) {
    let (origin, folder, server) = serve_site(Setup::site("hosts = 'example.test'"));
    (origin, folder, server)
}

fn sitemap([root, item]: [&str; 2], paths: &[&str]) -> String {
    let items = paths.iter().map(|path| format!("<{item}><loc>http://example.test{path}</loc></{item}>"));
    format!("<?xml version=\"1.0\"?>\n<{root}>{}</{root}>", items.collect::<String>())
}

const PAGES: [&str; 2] = ["urlset", "url"];
const INDEX: [&str; 2] = ["sitemapindex", "sitemap"];

#[test]
fn the_pages_of_a_sitemap_become_hits_two_at_a_time() {
    let (origin, folder, server) = start();
    server.fetch("/known", &origin, ok(""));
    let warm = folder.spawn("warm http://example.test/sitemap.xml");
    origin.expect("GET /sitemap.xml").reply(answer(301, "").header("Location", "/map.xml"));
    origin.expect("GET /map.xml").reply(answer(200, sitemap(PAGES, &["/a", "/b", "/a", "/known"])));
    for exchange in [origin.next(), origin.next()] {
        let target = exchange.request.target.clone();
        exchange.reply(ok(target));
    }
    warm.wait()
        .assert_exit(0)
        .assert_prints("3 URLs: 2 stored, 1 cached already, 0 not cacheable, 0 failed.");
    ["/a", "/b"].into_iter().for_each(|path| _ = server.get(path).assert_hit().assert_body(path));
}

#[test]
fn an_index_is_followed_through_gzip_past_a_missing_part_and_not_in_circles() {
    let (origin, folder, server) = start();
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(sitemap(PAGES, &["/a"]).as_bytes()).unwrap();
    let warm = folder.spawn("warm http://example.test/index.xml");
    let index = sitemap(INDEX, &["/index.xml", "/lost.xml", "/pages.xml.gz"]);
    origin.expect("GET /index.xml").reply(answer(200, index));
    origin.expect("GET /lost.xml").reply(answer(404, ""));
    origin.expect("GET /pages.xml.gz").reply(answer(200, packed.finish().unwrap()));
    origin.expect("GET /a").reply(ok("a"));
    warm.wait().assert_exit(1).assert_prints("1 stored").assert_complains("lost.xml answers 404");
    server.get("/a").assert_hit();
}

#[test]
fn a_list_is_warmed_to_its_end_and_every_failure_is_named() {
    let (origin, folder, _server) = start();
    folder.write("stdin", "# pages\n/broken\nnonsense\n/me\nhttp://other.test/\n/cut\n/good\n");
    let warm = folder.spawn("warm - --base http://example.test --concurrency 1 --json");
    origin.expect("GET /broken").reply(answer(500, ""));
    origin.expect("GET /me").reply(ok("").cache_control("private"));
    origin
        .expect("GET /cut")
        .write("HTTP/1.1 200 OK\r\nCache-Control: max-age=60\r\nContent-Length: 9\r\n\r\ncut");
    origin.expect("GET /good").reply(ok(""));
    let outcome = warm.wait();
    let report = outcome.assert_exit(1).json();
    assert_eq!([&report["stored"], &report["failed"], &report["uncacheable"]["private"]], [1, 3, 1]);
    for problem in
        ["-:3: ", "/broken: status 500", "other.test/: status 421 no-site", "/cut: status 200 broke-off"]
    {
        outcome.assert_prints(problem);
    }
}

#[test]
fn a_source_that_is_no_listing_is_refused_with_the_cause() {
    let (origin, folder, _server) = start();
    folder.run("warm missing.txt").assert_exit(2).assert_complains("cannot read missing.txt");
    folder.write("paths.txt", "/a\n");
    folder.run("warm paths.txt").assert_exit(1).assert_complains("--base");
    let warm = folder.spawn("warm http://example.test/");
    origin.next().reply(ok("<!doctype html><html></html>"));
    warm.wait().assert_exit(1).assert_complains("neither a sitemap nor a list");
}
