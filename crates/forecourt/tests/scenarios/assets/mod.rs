//! The `assets` settings: here what they all have in common.

mod cdn;
mod fragments;
mod hints;
#[cfg(feature = "minify")]
mod minify;
mod scripts;

use forecourt_wire::http1::Framing;

use crate::harness::*;

const CDN: &str = "assets.cdn = 'https://cdn.test'";
const IMAGE: &str = "<img src='/a.png'>";
const MOVED: &str = "<img src='https://cdn.test/a.png'>";

fn document(head: &str, body: &str) -> String {
    format!("<!doctype html><html><head>{head}</head><body>{body}</body></html>")
}

/// What a visitor gets when the origin sends this page for a URL that is new.
#[track_caller]
fn rewritten(site: &Scenario, answer: Answer) -> String {
    site.fetch(&*format!("/dir/page?{}", site.origin.requests_seen()), answer).text()
}

#[test]
fn a_changed_page_has_a_tag_of_its_own_and_is_revalidated_with_the_origins() {
    let site = Scenario::start(CDN);
    let first = site.fetch("/", page(document("", IMAGE)).header("ETag", "W/\"a.b\""));
    let (moved, tag) = (document("", MOVED), first.header("ETag").unwrap());
    first.assert_body(&moved).assert_header("Content-Length", &moved.len().to_string());
    assert_ne!(tag, "W/\"a.b\"");
    site.get(get("/").header("If-None-Match", tag)).assert_status(304);
    site.get(get("/").header("If-None-Match", "W/\"a.b\"")).assert_hit().assert_body(&moved);
    site.get(get("/").header("Range", "bytes=40-").header("If-Range", tag))
        .assert_status(206)
        .assert_body(&moved[40..]);

    for _ in 0..2 {
        site.advance(61);
        let (visitor, exchange) = (site.send("/"), site.origin.next());
        assert_eq!(exchange.header("If-None-Match"), Some("W/\"a.b\""));
        exchange.reply(answer(304, "").header("ETag", "W/\"a.b\""));
        visitor.reply().assert_body(&moved).assert_header("ETag", tag);
    }
}

#[test]
fn an_origin_without_tags_is_never_shown_ours() {
    let site = Scenario::start(CDN);
    site.fetch("/", page(document("", IMAGE)));
    site.advance(61);
    let (visitor, exchange) = (site.send("/"), site.origin.next());
    assert_eq!(exchange.header("If-None-Match"), None);
    exchange.reply(page("new"));
    visitor.reply().assert_body("new");
}

#[test]
fn changing_a_setting_retires_pages_even_if_it_is_on_an_assets_route() {
    let mut site = Scenario::start(CDN);
    let original = || page(document("", IMAGE)).header("ETag", "\"a\"");
    site.fetch("/", original());
    site.restart(Setup::site(CDN));
    site.get("/").assert_hit().assert_body(document("", MOVED));

    let without = format!("{CDN}\n[[site.route]]\nextensions = 'png'\nassets.cdn = false");
    site.restart(Setup::site(&without));
    let (visitor, exchange) = (site.send("/"), site.origin.next());
    assert_eq!(exchange.header("If-None-Match"), None);
    exchange.reply(original());
    visitor.reply().assert_body(document("", IMAGE)).assert_header("ETag", "\"a\"");
}

#[test]
fn what_must_not_or_cannot_be_changed_stays_as_it_is() {
    let (site, html) = (Scenario::start(CDN), document("", IMAGE));
    for answer in [
        page(&html).cache_control("max-age=60, no-transform"),
        page(&html).cache_control("private"),
        page(&html).header("Content-Encoding", "unknown"),
        page(&html).header("Repr-Digest", "sha-256=:AA==:"),
        ok(&html).header("Content-Type", "text/html; charset=Shift_JIS"),
        ok(&html).header("Content-Type", "text/plain"),
        answer(206, &html).header("Content-Type", "text/html").cache_control("max-age=60"),
        page([html.as_bytes(), b"\xff"].concat()),
        page(IMAGE),
        page(document("", &IMAGE.repeat(5000))),
        page(document("", &["<div>".repeat(300_000), IMAGE.into()].concat())),
        page([html.as_bytes(), &prose(2 << 20)].concat()),
    ] {
        site.fetch(&*format!("/{}", site.origin.requests_seen()), answer.clone()).assert_body(&answer.body);
    }
    site.wait_for_log("assets: example.test/11 is left as it is: it is longer than 2 MB");
}

#[test]
fn a_page_that_is_slow_or_turns_out_long_arrives_whole_and_one_that_breaks_off_is_not_stored() {
    let site = Scenario::with(Setup::pool("timeout = '24h'").with_site(CDN));
    let html = document("", IMAGE);
    let (mut visitor, mut exchange) = (site.send("/slow"), site.origin.next());
    exchange.begin(page(""), Framing::Length(html.len() as u64));
    exchange.write(&html[..60]);
    site.while_time_passes(|| visitor.read(60).assert_body(&html[..60]));
    exchange.write(&html[60..]);
    exchange.finish();
    visitor.reply().assert_body(&html);

    let long = [html.as_bytes(), &prose(3 << 20)].concat();
    let (visitor, mut exchange) = (site.send("/long"), site.origin.next());
    exchange.begin(page(""), Framing::Chunked);
    let chunks = [format!("{:x}\r\n", long.len()).as_bytes(), &long, b"\r\n0\r\n\r\n"].concat();
    std::thread::scope(|scope| {
        scope.spawn(|| exchange.write(chunks));
        visitor.reply().assert_body(&long);
    });
    exchange.finish();

    let (visitor, mut exchange) = (site.send("/broken"), site.origin.next());
    exchange.begin(page(""), Framing::Length(9999));
    exchange.write(&html);
    drop(exchange);
    site.wait_for_log("broke off");
    drop(visitor);
    site.wait_for_fetches();
    site.fetch("/broken", page(&html)).assert_body(document("", MOVED));
}

#[test]
fn a_page_under_root_is_changed_once_for_each_version_and_place() {
    let files = [("public/a/index.html", &*document("", "<img src=b.png>"))];
    let site = Scenario::with_files(&format!("root = 'public'\n{CDN}"), &files);
    site.link("public/other", "a");
    let first = site.get("/a/");
    first.assert_body(document("", "<img src=https://cdn.test/a/b.png>"));
    site.get(get("/a/").header("If-None-Match", first.header("ETag").unwrap())).assert_status(304);
    site.get("/other/").assert_body(document("", "<img src=https://cdn.test/other/b.png>"));
    site.write("public/a/index.html", document("", IMAGE));
    site.advance(1);
    wait_until("the new page shows", || site.get("/a/").text() == document("", MOVED));
}
