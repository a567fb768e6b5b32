//! Pages that are put together from fragments.

use forecourt_wire::http1::Framing;

use crate::harness::{Answer, Scenario, Setup, answer, ask, get, gzip, ok, page, prose};

pub const ESI: &str = "cache.esi = true";

pub fn include(source: &str) -> String {
    format!("<esi:include src=\"{source}\"/>")
}

/// Gives each of these requests its answer, in whatever order they come.
#[track_caller]
pub fn serve<const COUNT: usize>(site: &Scenario, answers: [(&str, Answer); COUNT]) {
    let mut answers = answers.to_vec();
    while !answers.is_empty() {
        let exchange = site.origin.next();
        let place = answers.iter().position(|(target, _)| *target == exchange.request.target);
        let place = place.unwrap_or_else(|| panic!("the origin is asked for {}", exchange.request.target));
        exchange.reply(answers.remove(place).1);
    }
}

/// An error page if nothing had been sent yet, and otherwise a response that does not end well.
#[track_caller]
fn assert_fails(mut pending: crate::harness::Pending) {
    match pending.next_head().map(|reply| reply.head.status.0) {
        Ok(200) => pending.assert_broken(),
        Ok(_) => _ = pending.reply().assert_status(502).assert_reason("fragment"),
        Err(_) => {}
    }
}

#[test]
fn markup_counts_only_where_the_site_or_the_origin_asks_for_it() {
    let source = "a<esi:comment text='x'/><esi:remove>b</esi:remove><!--esi c-->";
    let asking = page(source).header("Surrogate-Control", "content=\"ESI/1.0\"");
    let for_another = page(source).header("Surrogate-Control", "content=\"ESI/1.0\";akamai");
    let download = page(source).header("Content-Disposition", "attachment");
    for (setting, response, expected) in [
        ("", page(source), source),
        ("", asking.clone(), "a c"),
        ("", for_another, source),
        (ESI, page(source), "a c"),
        (ESI, page(source).cache_control("no-store"), "a c"),
        (ESI, ok(source).header("Content-Type", "application/json"), source),
        (ESI, download, source),
        ("cache.esi = false", asking, source),
    ] {
        let site = Scenario::start(setting);
        site.fetch("/", response).assert_body(expected).assert_no_header("Surrogate-Control");
    }
}

#[test]
fn nested_fragments_make_the_same_page_in_every_coding_cold_and_warm() {
    let text = String::from_utf8(prose(40_000)).unwrap();
    let zipped = |body: String| page(gzip(body.as_bytes())).header("Content-Encoding", "gzip");
    let expected = format!("{text}[{text}({text})]{text}");
    for codings in [["gzip", "identity"], ["identity", "gzip"]] {
        let site = Scenario::start(ESI);
        let cold = site.send(get("/a/").header("Accept-Encoding", codings[0]));
        site.origin.expect("GET /a/").reply(zipped(format!("{text}{}{text}", include("b/c"))));
        site.origin.expect("GET /a/b/c").reply(page(format!("[{text}{}]", include("../d"))));
        site.origin.expect("GET /a/d").reply(zipped(format!("({text})")));
        let warm = codings.map(|coding| (coding, site.get(get("/a/").header("Accept-Encoding", coding))));
        for (coding, reply) in [(codings[0], cold.reply())].into_iter().chain(warm) {
            if coding == "gzip" {
                assert!(reply.assert_decodes_to("gzip", expected.as_bytes()).body.len() < expected.len() / 5);
            } else {
                reply.assert_no_header("Content-Encoding").assert_body(&expected);
            }
        }
        assert_eq!(site.origin.requests_seen(), 3);
    }
}

#[test]
fn fragments_are_fetched_side_by_side_and_sent_in_order_as_they_come() {
    let site = Scenario::start(ESI);
    let mut pending = site.send("/");
    site.origin.next().reply(page(format!("<{}|{}|{}>", include("/1"), include("/2"), include("/3"))));
    let mut asked = [(); 3].map(|()| site.origin.next());
    asked.sort_by(|one, other| one.request.target.cmp(&other.request.target));
    let [first, second, third] = asked;
    pending.read(1).assert_body("<");
    third.reply(page("three"));
    first.reply(page("one"));
    pending.read(5).assert_body("<one|");
    second.reply(page("two"));
    pending.reply().assert_body("<one|two|three>");
}

#[test]
fn each_fragment_has_its_own_lifetime_and_tags() {
    let site = Scenario::start(ESI);
    let template = page(include("/news") + &include("/menu")).cache_control("max-age=600");
    let menu = |text| page(text).cache_control("max-age=600").header("Surrogate-Key", "menu");
    let pending = site.send("/");
    serve(&site, [("/", template), ("/news", page("old ")), ("/menu", menu("menu"))]);
    pending.reply().assert_body("old menu");
    site.get("/").assert_hit().assert_body("old menu").assert_header("Cache-Control", "no-cache");

    site.advance(61);
    site.fetch("/", page("new ")).assert_body("new menu");
    site.get(ask("PURGEKEYS", "/").header("xkey-purge", "menu")).assert_status(200);
    site.fetch("/", menu("card")).assert_body("new card");
    site.get("/menu").assert_hit().assert_body("card");
}

#[test]
fn the_templates_validators_and_ranges_are_not_the_pages() {
    let site = Scenario::start(ESI);
    let template = page(format!("<esi:remove>secret</esi:remove>{}", include("/part")))
        .header("ETag", "\"t\"")
        .header("Last-Modified", &site.date(-100))
        .header("Accept-Ranges", "bytes");
    let pending = site.send(get("/").header("If-None-Match", "\"t\""));
    serve(&site, [("/", template.clone()), ("/part", page("a part"))]);
    let first = pending.reply();
    let others = [("If-None-Match", "\"t\""), ("If-Modified-Since", &site.date(0)), ("Range", "bytes=0-20")];
    for reply in others.map(|(name, value)| site.get(get("/").header(name, value))).iter().chain([&first]) {
        reply.assert_status(200).assert_body("a part");
        reply.assert_no_header("ETag").assert_no_header("Last-Modified").assert_no_header("Accept-Ranges");
    }

    let pending = site.send(get("/own").header("Authorization", "Bearer 1").header("Range", "bytes=12-17"));
    let part = answer(206, "secret").header("Content-Type", "text/html");
    site.origin.next().reply(part.header("Content-Range", "bytes 12-17/60"));
    let again = site.origin.expect("GET /own");
    assert_eq!(again.header("Range"), None);
    again.reply(page("<esi:remove>secret</esi:remove>open").cache_control("private"));
    pending.reply().assert_status(200).assert_body("open");
}

#[test]
fn a_failed_fragment_is_replaced_skipped_or_fails_the_page_and_is_always_logged() {
    for breaks_off in [false, true] {
        let site = Scenario::start(ESI);
        let fail = |target: &str| {
            let mut exchange = site.origin.expect(&format!("GET {target}"));
            if breaks_off {
                exchange.begin(page(""), Framing::Length(100));
                exchange.write("half");
            } else {
                exchange.reply(answer(500, "a traceback"));
            }
        };
        let pending = site.send("/alt");
        site.origin.next().reply(page("[<esi:include src='/a?key=secret' alt='/spare'/>]"));
        fail("/a?key=secret");
        site.origin.expect("GET /spare").reply(page("spare"));
        pending.reply().assert_body("[spare]");

        let pending = site.send("/optional");
        site.origin.next().reply(page("[<esi:include src='/b' onerror='continue'/>]"));
        fail("/b");
        pending.reply().assert_body("[]");

        let pending = site.send("/needed");
        site.origin.next().reply(page("[<esi:include src='/c'/>]"));
        fail("/c");
        assert_fails(pending);
        for path in ["/a", "/b", "/c"] {
            site.wait_for_log(&format!("cannot include {path}: "));
        }
        assert!(!site.log().contains("secret"));
    }
}

#[test]
fn a_stale_copy_stands_in_for_a_fragment_that_fails() {
    for breaks_off in [false, true] {
        let site = Scenario::start(ESI);
        let pending = site.send("/");
        let lasting = page("old").cache_control("max-age=1, stale-if-error=600");
        serve(&site, [("/", page("<esi:include src='/part' alt='/spare'/>")), ("/part", lasting)]);
        pending.reply().assert_body("old");
        site.advance(2);
        let pending = site.send("/");
        let mut exchange = site.origin.expect("GET /part");
        if breaks_off {
            exchange.begin(page(""), Framing::Length(100));
            exchange.write("half");
            drop(exchange);
        } else {
            exchange.reply(answer(500, ""));
        }
        pending.reply().assert_body("old");
    }
}

#[test]
fn a_failure_after_the_page_has_begun_breaks_it_off() {
    let site = Scenario::start(ESI);
    let mut pending = site.send("/");
    site.origin.next().reply(page(format!("<{}>", include("/part"))));
    pending.read(1).assert_status(200);
    site.origin.next().reply(answer(404, ""));
    pending.assert_broken();
}

/// A site of HTML files, which need no origin.
fn files_site(files: &[(String, String)]) -> Scenario {
    let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    Scenario::without_pool(&format!("root = 'public'\n{ESI}"), &files)
}

fn file(name: impl std::fmt::Display, text: String) -> (String, String) {
    (format!("public/{name}.html"), text)
}

#[test]
fn loops_depth_count_and_size_are_limited_and_logged() {
    let mut files: Vec<_> = (0..6).map(|at| file(at, include(&format!("{}.html", at + 1)))).collect();
    files.extend([
        file(6, "end".into()),
        file("ping", include("pong.html")),
        file("pong", include("ping.html")),
        file("many", include("6.html").repeat(256)),
        file("more", include("6.html").repeat(257)),
        file("large", "x".repeat(4 << 20)),
        file("huge", include("large.html").repeat(9)),
        file("larger", "x".repeat((4 << 20) + 1)),
        file("holder", include("larger.html")),
    ]);
    let site = files_site(&files);
    site.get("/1.html").assert_body("end");
    site.get("/many.html").assert_body("end".repeat(256));
    for (target, cause) in [
        ("/0.html", "includes nest 5 deep at most"),
        ("/ping.html", "it includes itself, in a loop"),
        ("/more.html", "a page has 256 includes at most"),
        ("/huge.html", "the page would be larger than 32 MB"),
        ("/holder.html", "it is larger than 4 MB"),
    ] {
        assert_fails(site.send(target));
        site.wait_for_log(cause);
    }
}

#[test]
fn includes_pass_the_guards_and_reach_no_server_but_ours() {
    let guarded = "[[site.route]]\npath = '/inside/'\nallow = '192.0.2.1'";
    let site = Scenario::start(&format!("{ESI}\n{guarded}"));
    let direct = format!("{}/direct", site.origin.url().replace("127.0.0.1", "127.0.0.2"));
    for (number, (source, cause)) in [
        ("/inside/a", "/inside/a: it answered 403"),
        ("/x/../inside/b", "inside/b: it answered 403"),
        (&direct, "no site of ours has that host"),
        ("file:///etc/passwd", "it is not an http or https URL"),
    ]
    .into_iter()
    .enumerate()
    {
        let reply = site.fetch(&*format!("/{number}"), page(include(source)));
        reply.assert_status(502).assert_reason("fragment");
        site.wait_for_log(cause);
    }
    assert_eq!(site.origin.requests_seen(), 4);
}

#[test]
fn a_mounted_site_can_be_included_and_can_include_nothing() {
    let mount = "[[site.route]]\npath = '/weather/'\nmount = '{origin}/v2/'";
    let site = Scenario::start(&format!("{ESI}\n{mount}"));
    let theirs = page(include("/me")).header("Surrogate-Control", "content=\"ESI/1.0\"");
    let pending = site.send("/");
    serve(&site, [("/", page(include("/weather/oslo"))), ("/v2/oslo", theirs)]);
    pending.reply().assert_body(include("/me"));
    site.get("/weather/oslo").assert_hit().assert_body(include("/me"));
}

#[test]
fn a_template_is_still_one_after_a_restart_and_after_a_304() {
    let setup = Setup::site(ESI);
    let mut site = Scenario::with(setup);
    let pending = site.send("/");
    let lasting = page("a part").cache_control("max-age=600");
    serve(&site, [("/", page(include("/part")).header("ETag", "\"t\"")), ("/part", lasting)]);
    pending.reply().assert_body("a part");
    site.restart(setup);
    site.get("/").assert_hit().assert_body("a part");
    site.advance(61);
    site.fetch("/", answer(304, "").cache_control("max-age=60")).assert_body("a part");
    site.get("/").assert_hit().assert_body("a part");
}

#[test]
fn a_fragment_of_a_posts_answer_is_a_plain_get() {
    let site = Scenario::start(ESI);
    let pending = site.send(ask("POST", "/form").header("Content-Type", "text/plain").body("text"));
    site.origin.expect("POST /form").reply(answer(422, include("/menu")).header("Content-Type", "text/html"));
    let fragment = site.origin.expect("GET /menu");
    assert_eq!(["Content-Type", "Content-Length"].map(|name| fragment.header(name)), [None; 2]);
    fragment.reply(page("menu"));
    pending.reply().assert_status(422).assert_body("menu");
}

#[test]
fn a_reference_may_begin_with_what_the_origin_found_before_its_own_path() {
    let site = Scenario::start(&format!("{ESI}\nprofile = 'plone'"));
    let pending = site.send("/news");
    let template = site.origin.next();
    assert_eq!(template.header("X-ESI-Enabled"), Some("true"));
    let prefix = template.request.target.strip_suffix("/news").unwrap().to_owned();
    template.reply(page(include(&format!("{prefix}//news/@@tile"))));
    site.origin.expect(&format!("GET {prefix}/news/@@tile")).reply(page("a tile"));
    pending.reply().assert_body("a tile");
}

#[test]
fn a_page_counts_as_one_view_and_is_whole_as_a_jobs_result() {
    let settings =
        format!("{ESI}\ncount = true\njob = 'slow'\nviews_api = {{ path = '/views', open = true }}");
    let setup = Setup::top("[queue.slow]").with_site(&settings);
    let mut site = Scenario::with(setup);
    let job = site.get(get("/report").later()).job();
    serve(&site, [("/report", page(format!("[{}]", include("/part")))), ("/part", page("a part"))]);
    site.get(job).assert_body("[a part]");
    site.get("/report").assert_hit().assert_body("[a part]");
    // A stop writes out what each loop has counted.
    site.restart(setup);
    let items = site.get("/views?from=1d").json()["items"].clone();
    assert_eq!(items.as_array().unwrap().len(), 1, "{items}");
}

#[test]
fn a_visitor_who_follows_a_link_from_elsewhere_gets_the_fragments_that_may_not_be_linked() {
    let site =
        Scenario::start(&format!("{ESI}\n[[site.route]]\nextensions = 'svg'\nreferrers = 'friend.test'"));
    let from_search = |target| get(target).header("Referer", "https://search.test/");
    let pending = site.send(from_search("/"));
    serve(&site, [("/", page(include("/logo.svg"))), ("/logo.svg", ok("<svg/>"))]);
    pending.reply().assert_body("<svg/>");
    site.get(from_search("/logo.svg")).assert_reason("hotlink");
}
