//! The settings, on pages that are put together with ESI.

use super::*;
use crate::fragments::{ESI, include, serve};

#[test]
fn a_template_is_changed_once_and_its_holes_are_still_filled_for_each_visitor() {
    let settings = format!("{ESI}\ncache.shell = true\n{CDN}\nassets.scripts = 'move'");
    let setup = Setup::site(&settings);
    let mut site = Scenario::with(setup);
    let spare = "<esi:remove><script src='/spare.js'></script></esi:remove>";
    let template = document("<script src='/a.js'></script>", &format!("{IMAGE}{}{spare}", include("/me")));
    let own = |name: &str| page(format!("<script>greet('{name}')</script>{IMAGE}")).cache_control("private");
    // The script stops before the fragment that needs it, and the fragment stays as it is.
    let expected = |name: &str| {
        let script = "<script src='https://cdn.test/a.js'></script>";
        document("", &format!("{MOVED}{script}<script>greet('{name}')</script>{IMAGE}"))
    };
    let by = |name| get("/").cookie(&format!("session={name}"));

    let pending = site.send(by("ann"));
    serve(&site, [("/", page(template).header("ETag", "\"t\"")), ("/me", own("ann"))]);
    pending.reply().assert_body(expected("ann")).assert_no_header("ETag");
    site.restart(setup);
    let zipped = site.fetch(by("bob").header("Accept-Encoding", "gzip"), own("bob"));
    zipped.assert_hit().assert_decodes_to("gzip", expected("bob").as_bytes());

    site.advance(61);
    let (pending, exchange) = (site.send(by("cy")), site.origin.expect("GET /"));
    assert_eq!(exchange.header("If-None-Match"), Some("\"t\""));
    exchange.reply(answer(304, "").cache_control("max-age=60"));
    site.origin.expect("GET /me").reply(own("cy"));
    pending.reply().assert_body(expected("cy")).assert_header("Cache-Control", "private, no-cache");
}

#[test]
fn a_relative_url_stays_where_a_fragment_leaves_its_base_in_doubt() {
    let site = Scenario::start(&format!("{ESI}\n{CDN}"));
    let (relative, base) = ("<img src='b.png'>", "<base href='/theme/'>");
    let pending = site.send("/news/a");
    let template = document(&include("/head"), &format!("{relative}{IMAGE}"));
    serve(&site, [("/news/a", page(template)), ("/head", page(base))]);
    pending.reply().assert_body(document(base, &format!("{relative}{MOVED}")));

    let top = |image| format!("<!doctype html><html><body>{relative}{image}");
    let pending = site.send("/news/b");
    serve(&site, [("/news/b", page(include("/parts/top") + "</body>")), ("/parts/top", page(top(IMAGE)))]);
    pending.reply().assert_body(top(MOVED) + "</body>");
}

#[cfg(feature = "minify")]
#[test]
fn a_script_that_is_a_template_is_not_minified() {
    forecourt_server::minify_with(PROGRAM.as_ref());
    let site = Scenario::start("assets.minify = true");
    let script = ok(format!("<!--esi {} -->\nstart( );", include("/settings")))
        .header("Content-Type", "text/javascript")
        .header("Surrogate-Control", "content=\"ESI/1.0\"");
    let pending = site.send("/a.js?fc-min");
    serve(&site, [("/a.js", script), ("/settings", ok("var a = 1;"))]);
    pending.reply().assert_body(" var a = 1; \nstart( );");
}
