//! gzip, Brotli and Zstandard, for stored responses and for those that pass through.

use forecourt_wire::http1::Framing;

use crate::harness::{Ask, Scenario, answer, ask, get, gzip, noise, ok, page, prose};

const CODINGS: [&str; 3] = ["gzip", "br", "zstd"];

fn accepting(codings: &str) -> Ask {
    get("/").header("Accept-Encoding", codings)
}

#[test]
fn one_fetch_serves_every_coding() {
    // The last is still too large for memory once it is compressed.
    for body in [prose(2000), prose(60_000), [prose(30_000), noise(1, 30_000)].concat()] {
        let site = Scenario::start("");
        site.fetch(accepting("br"), page(&body)).assert_decodes_to("br", &body);
        for coding in CODINGS.repeat(2) {
            let reply = site.get(accepting(coding));
            reply.assert_hit().assert_decodes_to(coding, &body).assert_header("Vary", "Accept-Encoding");
            reply.assert_header("Content-Length", &reply.body.len().to_string());
            assert!(reply.body.len() < body.len());
            let head = site.get(ask("HEAD", "/").header("Accept-Encoding", coding));
            head.assert_header("Content-Length", &reply.body.len().to_string());
        }
        site.get("/").assert_hit().assert_body(&body).assert_header("Vary", "Accept-Encoding");
    }
}

#[test]
fn clients_weights_choose_the_coding() {
    let site = Scenario::start("");
    site.fetch("/", page(prose(2000)));
    for (codings, chosen) in [
        ("gzip, deflate, br, zstd", Some("br")),
        ("br;q=0.5, gzip", Some("gzip")),
        ("gzip;q=0, deflate", None),
    ] {
        assert_eq!(site.get(accepting(codings)).header("Content-Encoding"), chosen, "{codings}");
    }
}

#[test]
fn styles_and_scripts_are_compressed_but_not_what_would_gain_nothing_or_forbids_it() {
    let (site, body) = (Scenario::start(""), prose(2000));
    let typed = |media_type| ok(&body).header("Content-Type", media_type);
    let cases = [
        (typed("text/css"), true),
        (typed("application/javascript"), true),
        (typed("image/svg+xml"), true),
        (typed("image/png"), false),
        (page("short"), false),
        (page(noise(1, 2000)), false),
        (page(&body).cache_control("max-age=60, no-transform"), false),
    ];
    for (number, (answer, is_compressed)) in cases.into_iter().enumerate() {
        let target = format!("/{number}");
        site.fetch(&*target, answer);
        let reply = site.get(get(&target).header("Accept-Encoding", "gzip"));
        assert_eq!(reply.header("Content-Encoding").is_some(), is_compressed, "{:?}", reply.head);
    }
}

#[test]
fn uncached_response_is_compressed_as_it_passes() {
    let site = Scenario::start("");
    for body in [prose(1000), prose(200_000)] {
        for coding in CODINGS {
            site.fetch(accepting(coding), page(&body).cache_control("private").header("Vary", "Cookie"))
                .assert_decodes_to(coding, &body)
                .assert_header("Vary", "Cookie, Accept-Encoding");
        }
    }
}

#[test]
fn compressor_lets_out_what_it_has_while_the_origin_pauses() {
    for directives in ["no-store", "max-age=60"] {
        for coding in CODINGS {
            let (site, body) = (Scenario::start(""), noise(1, 4000));
            let mut visitor = site.send(accepting(coding));
            let mut exchange = site.origin.next();
            exchange.begin(page("").cache_control(directives), Framing::Length(4000));
            exchange.write(&body[..2000]);
            visitor.read(2000);
            exchange.write(&body[2000..]);
            visitor.reply().assert_decodes_to(coding, &body);
        }
    }
}

#[test]
fn compressed_stream_that_breaks_off_does_not_look_whole() {
    let site = Scenario::start("");
    let mut visitor = site.send(accepting("gzip"));
    let mut exchange = site.origin.next();
    exchange.begin(page("").cache_control("no-store"), Framing::Length(4000));
    exchange.write(prose(2000));
    visitor.read(1);
    drop(exchange);
    visitor.assert_broken();
}

#[test]
fn compressed_copy_has_a_weak_tag_that_still_revalidates() {
    let (site, body) = (Scenario::start(""), prose(2000));
    site.fetch("/", page(&body).header("ETag", "\"a\""));
    for (codings, tag) in [("gzip", "W/\"a\""), ("identity", "\"a\"")].repeat(2) {
        site.get(accepting(codings)).assert_header("ETag", tag);
        let unchanged = site.get(accepting(codings).header("If-None-Match", tag));
        unchanged.assert_status(304).assert_header("ETag", tag).assert_header("Vary", "Accept-Encoding");
    }
    let slice = site.get(accepting("gzip").header("Range", "bytes=0-999"));
    slice.assert_status(206).assert_body(&body[..1000]).assert_no_header("Content-Encoding");
    slice.assert_header("ETag", "\"a\"").assert_header("Vary", "Accept-Encoding");
}

#[test]
fn origins_own_304_does_not_make_the_weak_tag_strong_again() {
    let site = Scenario::start("cache.bypass = true");
    site.fetch(accepting("gzip"), page(prose(2000)).header("ETag", "\"a\"")).assert_header("ETag", "W/\"a\"");
    let unchanged = answer(304, "").header("ETag", "\"a\"");
    site.fetch(accepting("gzip").header("If-None-Match", "W/\"a\""), unchanged.clone())
        .assert_header("ETag", "W/\"a\"")
        .assert_header("Vary", "Accept-Encoding");
    site.fetch(get("/").header("If-None-Match", "\"a\""), unchanged).assert_header("ETag", "\"a\"");
}

#[test]
fn new_version_does_not_inherit_the_old_ones_copies() {
    let site = Scenario::start("");
    site.fetch(accepting("gzip"), page(prose(2000)).header("ETag", "\"a\""));
    site.advance(60);
    site.fetch(accepting("gzip"), answer(304, "")).assert_decodes_to("gzip", &prose(2000));
    site.advance(60);
    site.fetch(accepting("gzip"), page(prose(3000))).assert_decodes_to("gzip", &prose(3000));
}

#[test]
fn gzip_that_the_origin_insists_on_is_undone_for_clients_without_it() {
    let (site, body) = (Scenario::start(""), prose(100_000));
    let zipped = page(gzip(&body)).header("Content-Encoding", "gzip");
    site.fetch("/", zipped).assert_no_header("Content-Encoding").assert_body(&body);
    site.get(accepting("gzip, br")).assert_hit().assert_decodes_to("gzip", &body);
    site.get(accepting("br")).assert_hit().assert_body(&body).assert_header("Vary", "Accept-Encoding");
}

#[test]
fn with_compression_off_the_origin_is_asked_for_gzip_or_for_nothing() {
    let (site, body) = (Scenario::start("compress = false"), prose(2000));
    let visitor = site.send(accepting("br, gzip, deflate"));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("Accept-Encoding"), Some("gzip"));
    exchange.reply(page(gzip(&body)).header("Content-Encoding", "gzip").header("Vary", "Accept-Encoding"));
    visitor.reply().assert_decodes_to("gzip", &body);
    site.get(accepting("gzip")).assert_hit();
    site.fetch(accepting("br"), page(&body).header("Vary", "Accept-Encoding")).assert_body(&body);
}
