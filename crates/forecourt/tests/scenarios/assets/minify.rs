use super::*;

const CSS: &str = "a {\n  color : red;\n}\n/* A remark. */\n";
const SMALL_CSS: &str = "a{color:red;}";
const JS: &str = "/*! Licence */\nfunction twice(number) {\n  return number + number;\n}\n";
const SMALL_JS: &str = "function twice(e){return e+e}\n/*! Licence */";

fn start(more: &str, files: &[(&str, &str)]) -> Scenario {
    forecourt_server::minify_with(PROGRAM.as_ref());
    Scenario::with_files(&format!("assets.minify = true\n{more}"), files)
}

fn script(source: impl AsRef<[u8]>) -> Answer {
    ok(source).header("Content-Type", "application/javascript")
}

#[test]
fn a_page_asks_for_minified_copies_unless_it_has_their_hashes() {
    let site = start("[[site.route]]\npath = '/vendor/'\nassets.minify = false", &[]);
    let kept = "<link rel=preload as=script href=/h.js><script src=/h.js integrity=x></script><script src=/b.min.js></script>\
        <script type=module src=/m.js></script><script src=/vendor/a.js></script><script src=//other.test/a.js></script>";
    let html =
        document(&format!("<link rel=stylesheet href='/a.css?v=1'><script src=/a.js></script>{kept}"), "");
    let own = format!("{}://{HOST}", site.scheme());
    let marked = format!(
        "<link rel=stylesheet href='{own}/a.css?v=1&amp;fc-min'><script src={own}/a.js?fc-min></script>{kept}"
    );
    assert_eq!(rewritten(&site, page(html)), document(&marked, ""));
}

#[test]
fn the_plain_url_always_has_the_original_bytes_and_the_origin_never_sees_the_mark() {
    let mut site = start("", &[]);
    let visitor = site.send("/a.js?v=1&fc-min");
    site.origin.expect("GET /a.js?v=1").reply(script(JS));
    visitor.reply().assert_body(SMALL_JS);
    site.fetch("/a.js?v=1", script(JS)).assert_body(JS);
    site.fetch("/a.css?fc-min", ok(CSS).header("Content-Type", "text/css")).assert_body(SMALL_CSS);

    site.restart(Setup::site("assets.minify = true"));
    site.get("/a.js?v=1").assert_hit().assert_body(JS);
    site.get("/a.js?v=1&fc-min").assert_hit().assert_body(SMALL_JS);
}

#[test]
fn purging_or_writing_the_original_removes_the_minified_copy() {
    let site = start("", &[]);
    site.fetch("/a.js?fc-min", script("old( )"));
    site.get(ask("PURGE", "/a.js")).assert_status(200);
    site.fetch("/a.js?fc-min", script("purged(  )")).assert_body("purged();");
    site.fetch(ask("PUT", "/a.js").body("x"), answer(204, ""));
    site.fetch("/a.js?fc-min", script("written(  )")).assert_body("written();");
}

#[test]
fn input_that_defeats_the_minifier_is_served_as_it_is() {
    let site = start("", &[]);
    for (answer, why) in [
        (script("function (  {"), "Expected"),
        (script("[\n".repeat(100_000)), "the minifier ran out of stack, memory or time"),
        (script("a  =\n".repeat(100_000)), "the minifier ran out of stack, memory or time"),
        (ok("a {\n".repeat(50_000)).header("Content-Type", "text/css"), "line 65: it is nested too deeply"),
        (script(b"f( '\xff' )"), "stream did not contain valid UTF-8"),
        (script("f( );\n".repeat(300_000)), "it is too long for this `memory`"),
    ] {
        let path = format!("/{}.js", site.origin.requests_seen());
        site.fetch(&*format!("{path}?fc-min"), answer.clone()).assert_body(&answer.body);
        site.wait_for_log(&format!("{path} is left as it is: {why}"));
    }
    site.fetch("/kept.js?fc-min", script(JS).cache_control("max-age=60, no-transform")).assert_body(JS);
    site.fetch("/good.js?fc-min", script(JS)).assert_body(SMALL_JS);
}

#[test]
fn a_file_is_minified_once_for_each_version() {
    let long = CSS.repeat(1000);
    let files = [("public/a.css", &*long), ("public/a.css.gz", "of the original"), ("public/bad.js", "( (")];
    let site = start("root = 'public'", &files);
    let (plain, small) = (site.get("/a.css"), site.get("/a.css?fc-min"));
    plain.assert_body(&long);
    small.assert_body(SMALL_CSS.repeat(1000));
    assert_ne!(plain.header("ETag"), small.header("ETag"));
    let zipped = site.get(get("/a.css?fc-min").header("Accept-Encoding", "gzip"));
    zipped.assert_decodes_to("gzip", &small.body);
    site.get(get("/a.css?fc-min").header("If-None-Match", small.header("ETag").unwrap())).assert_status(304);
    site.get(get("/a.css?fc-min").header("Range", "bytes=2-6")).assert_body("color");

    for _ in 0..3 {
        site.get("/bad.js?fc-min").assert_body("( (");
    }
    site.server().shared().log.flush();
    assert_eq!(site.log().matches("/bad.js is left as it is").count(), 1);

    site.write("public/a.css", "b { c : d }");
    site.advance(1);
    wait_until("the new file shows", || site.get("/a.css?fc-min").text() == "b{c:d}");
}
