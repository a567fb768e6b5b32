//! Who gets which copy.

use super::{ANN, BOB, EVE, Person, SHARED, intranet, ordinary};
use crate::harness::{Scenario, answer, ask, get, ok, page, prose};

#[test]
fn one_render_serves_a_class_with_each_visitors_own_values() {
    let site = intranet("");
    let script = [(Some("session"), ANN.session()), (Some("page"), ANN.class_page("Hello {}, bye {}"))];
    site.converse(ANN.get("/"), script)
        .assert_body("Hello Dear ann, bye Dear ann")
        .assert_reason("not-cached");
    let first = site.converse(BOB.get("/"), [(Some("session"), BOB.session())]);
    assert_eq!(first.cache_status(), "forecourt; hit; ttl=60; detail=new-session");
    for person in [ANN, BOB] {
        let reply = site.get(person.get("/"));
        reply
            .assert_hit()
            .assert_body(format!("Hello Dear {0}, bye Dear {0}", person.name))
            .assert_discreet();
        reply.assert_header("Cache-Control", "private, max-age=60").assert_no_header("Surrogate-Control");
    }
    assert_eq!(site.report().cache.sessions, 2);
}

#[test]
fn another_class_another_host_and_a_stranger_get_nothing_of_a_classs_copy() {
    let site = intranet("cache.ignore_private = true\ncache.min_ttl = '1h'");
    site.log_in(&[ANN, EVE]);
    site.converse(ANN.get("/"), [(Some("page"), ANN.class_page("staff only"))]);
    site.converse(EVE.get("/"), [(Some("page"), EVE.class_page("for guests"))]).assert_body("for guests");
    site.converse(get("/"), [(None, page("public"))]).assert_body("public");
    site.converse(ANN.get("/").host("other.test"), [(Some("session"), ordinary("other"))])
        .assert_body("other");
    site.converse(get("/").cookie("sid=guess"), [(Some("session"), ordinary("who?"))])
        .assert_reason("no-session");
    site.get(ANN.get("/")).assert_hit().assert_body("staff only");
    site.get("/").assert_hit().assert_body("public");
}

#[test]
fn nothing_is_shared_without_the_setting() {
    let site = Scenario::start("cache.bypass_cookies = 'sid'");
    for _ in 0..3 {
        site.converse(ANN.get("/"), [(None, ANN.class_file("text/html", "mine"))])
            .assert_reason("bypass-cookie");
    }
}

#[test]
fn a_token_in_a_header_is_a_credential_and_vary_on_it_splits_nothing() {
    let site = intranet("cache.bypass_headers = 'Authorization'");
    let with_token = |person: Person| get("/api").header("Authorization", &format!("Bearer {}", person.name));
    let reply = ANN.class_file("application/json", "{}").header("Vary", "Authorization, Cookie");
    site.converse(with_token(ANN), [(Some("session"), ANN.session()), (Some("page"), reply)]);
    site.converse(with_token(BOB), [(Some("session"), BOB.session())]).assert_body("{}");
    site.get(with_token(BOB)).assert_hit();
    // A further credential makes another session.
    site.converse(with_token(BOB).cookie(&EVE.cookie()), [(Some("session"), ordinary("both"))]);
}

#[test]
fn a_request_with_any_further_reason_to_bypass_is_passed_as_it_is() {
    let more = "cache.bypass_query = 'edit'\ncache.bypass_headers = 'X-Requested-With'\n\
                route = [{ path = '/admin', cache.bypass = true }]";
    let site = intranet(more);
    site.log_in(&[ANN]);
    site.converse(ANN.get("/"), [(Some("page"), ANN.class_page("shared"))]);
    for request in [
        ANN.get("/").cookie("message=saved"),
        ANN.get("/").header("X-Requested-With", "script"),
        ANN.get("/").header("X-Api-Key", "k"),
        ANN.get("/").header("If-Match", "*"),
        ANN.get("/?edit=1"),
        ANN.get("/admin"),
        get("/").cookie("sid="),
        ask("POST", "/other").cookie(&ANN.cookie()).body("a"),
    ] {
        site.converse(request, [(None, EVE.is(ordinary("personal")))]).assert_body("personal");
    }
    site.get(ANN.get("/")).assert_hit().assert_body("shared");
}

#[test]
fn a_page_is_asked_for_as_by_a_stranger_but_with_the_credentials() {
    let site = intranet("cache.key_cookies = 'lang'\ncache.ignore_query = 'utm'");
    let request = || {
        ask("HEAD", "/?utm=1").cookie("_ga=1; lang=de; sid=ticket; bar=wide").header("If-None-Match", "\"a\"")
    };
    let described = |answer: crate::harness::Answer| answer.header("Forecourt-Session", "cookies=bar");
    let pending = site.send(request());
    let session = site.asked(Some("session"));
    assert_eq!(session.header("Cookie"), Some("_ga=1; lang=de; sid=ticket; bar=wide"));
    session.reply(described(ANN.session()));
    let fetch = site.origin.expect("GET /");
    assert_eq!(fetch.header("Cookie"), Some("lang=de; sid=ticket; bar=wide"));
    assert_eq!(fetch.header("If-None-Match"), None);
    fetch.reply(described(ANN.class_page("Hallo {}")));
    pending.reply().assert_status(200).assert_body("").assert_header("Content-Length", "14");

    site.get(get("/").cookie("_ga=2; lang=de; sid=ticket; bar=wide")).assert_hit();
    let english = get("/").cookie("lang=en; sid=ticket; bar=wide");
    site.converse(english, [(Some("page"), described(ANN.class_page("Hello")))])
        .assert_reason("other-variant");
    site.converse(get("/").cookie("lang=de; sid=ticket; bar=thin"), [(Some("session"), ordinary("thin"))]);
}

#[test]
fn a_person_whom_the_page_excepts_gets_a_copy_of_their_own() {
    let site = intranet("");
    site.log_in(&[ANN, BOB]);
    let for_class = || ANN.class_page("read, {}").header("Forecourt-Except", "carl ann");
    let script = || [(Some("page"), for_class()), (Some("own"), ANN.own_page("edit, {}"))];
    site.converse(ANN.get("/"), script()).assert_body("edit, Dear ann");
    site.get(BOB.get("/")).assert_hit().assert_body("read, Dear bob").assert_discreet();
    site.get(ANN.get("/")).assert_hit().assert_body("edit, Dear ann");
    site.purge_tag("page");
    site.converse(ANN.get("/"), script());
}

#[test]
fn a_personal_view_is_remembered_until_its_tags_are_purged() {
    let site = intranet("");
    site.log_in(&[ANN, BOB]);
    let personal = ANN.is(answer(204, "").cache_control("max-age=60")).header("Forecourt-Audience", "class");
    let personal = personal.header("Forecourt-Except", "*").header("Surrogate-Key", "view");
    site.converse(ANN.get("/"), [(Some("page"), personal), (Some("own"), ANN.own_page("ann's"))])
        .assert_body("ann's");
    for _ in 0..2 {
        site.converse(BOB.get("/"), [(Some("own"), ordinary("bob's"))]).assert_reason("personal-view");
    }
    site.purge_tag("view");
    site.converse(BOB.get("/"), [(Some("page"), BOB.class_page("ours"))]);
    site.get(ANN.get("/")).assert_hit().assert_body("ours");
}

#[test]
fn a_class_waits_for_one_fetch_and_an_excepted_waiter_goes_on() {
    let (site, carl) = (intranet(""), Person { name: "carl", ..ANN });
    site.log_in(&[ANN, BOB, carl]);
    let first = site.send(ANN.get("/"));
    let fetch = site.asked(Some("page"));
    let [bob, excepted] = [BOB, carl].map(|person| site.send(person.get("/")));
    site.wait_for_waiters(2);
    fetch.reply(ANN.class_page("for {}").header("Forecourt-Except", "carl"));
    site.asked(Some("own")).reply(carl.own_page("only {}"));
    first.reply().assert_body("for Dear ann");
    assert!(bob.reply().assert_body("for Dear bob").cache_status().contains("collapsed"));
    excepted.reply().assert_body("only Dear carl");
}

#[test]
fn no_waiter_gets_an_answer_for_another_class_or_for_one_person() {
    let promoted = Person { class: "admins", ..ANN };
    for answer in [
        promoted.class_page("secret"),
        ANN.own_page("secret"),
        ordinary("secret").cache_control("public, max-age=60"),
    ] {
        let site =
            intranet("cache.min_ttl = '1h'\ncache.ignore_private = true\ncache.ignore_no_store = true");
        site.log_in(&[ANN, BOB]);
        let first = site.send(ANN.get("/"));
        let fetch = site.asked(Some("page"));
        let waiter = site.send(BOB.get("/"));
        site.wait_for_waiters(1);
        fetch.reply(answer);
        site.asked(Some("page")).reply(BOB.class_page("plain"));
        first.reply().assert_body("secret");
        waiter.reply().assert_body("plain");
        site.get(BOB.get("/")).assert_hit().assert_body("plain");
    }
}

#[test]
fn no_setting_stores_a_shared_page_that_says_no_store_or_sets_a_cookie() {
    let site = intranet("cache.ignore_no_store = true\ncache.drop_set_cookie = true\ncache.min_ttl = '1h'");
    site.log_in(&[ANN]);
    for _ in 0..2 {
        let secret = ANN.class_page("{}").cache_control("no-store");
        site.converse(ANN.get("/a"), [(Some("page"), secret)])
            .assert_reason("no-store")
            .assert_body("Dear ann");
        let reply = site
            .converse(ANN.get("/b"), [(Some("page"), ANN.class_page("{}").header("Set-Cookie", "lang=x"))]);
        reply.assert_reason("set-cookie").assert_header("Set-Cookie", "lang=x").assert_body("Dear ann");
    }
}

#[test]
fn no_header_of_the_site_makes_a_classs_copy_public() {
    let site = intranet(
        "response_headers = { Cache-Control = 'public, s-maxage=9, max-age=5', CDN-Cache-Control = 'max-age=9' }",
    );
    site.log_in(&[ANN]);
    for (target, answer) in [("/page", ANN.class_page("{}")), ("/image", ANN.class_file("image/png", "png"))]
    {
        let miss = site.converse(ANN.get(target), [(Some("page"), answer)]);
        for reply in [miss, site.get(ANN.get(target)), site.get(ANN.get(target).header("Range", "pages=1"))] {
            reply.assert_header("Cache-Control", "private, max-age=5").assert_no_header("CDN-Cache-Control");
        }
    }
}

#[test]
fn a_client_cannot_speak_for_the_server_or_the_application() {
    let site = intranet("");
    let forged = [
        ("Forecourt-Share", "page"),
        ("Forecourt_Share", "page"),
        ("Forecourt-Session", "class=staff, person=ann, max-age=60"),
        ("Forecourt-Values", "name=x"),
        ("Forecourt-Audience", "class"),
        ("Forecourt-Login", "other"),
    ];
    for (request, share) in
        [(get("/a"), None), (ask("POST", "/a").cookie("sid=1"), None), (EVE.get("/a"), Some("session"))]
    {
        let pending =
            site.send(forged.iter().fold(request, |request, (name, value)| request.header(name, value)));
        let exchange = site.asked(share);
        let heard = exchange
            .request
            .headers
            .iter()
            .filter(|(name, _)| name.as_bytes().to_ascii_lowercase().starts_with(b"forecourt"));
        assert_eq!(heard.count(), usize::from(share.is_some()), "{:?}", exchange.request.headers);
        exchange.reply(ordinary(""));
        pending.reply();
    }
    assert_eq!(site.report().cache.sessions, 0);
}

#[test]
fn a_mounted_site_cannot_name_credentials_or_sessions() {
    let site = Scenario::start(&format!("{SHARED}\nroute = [{{ path = '/other/', mount = '{{origin}}/' }}]"));
    for _ in 0..2 {
        site.converse(ANN.get("/other/a"), [(None, ANN.class_file("text/html", "theirs"))]);
    }
    site.converse(ANN.get("/"), [(None, ordinary(""))]);
}

#[test]
fn a_write_to_a_url_outdates_it_for_every_class_and_during_a_fetch() {
    let site = intranet("");
    site.log_in(&[ANN, EVE]);
    site.converse(EVE.get("/doc"), [(Some("page"), EVE.class_page("old"))]);
    let reader = site.send(ANN.get("/doc"));
    let fetch = site.asked(Some("page"));
    site.converse(ask("POST", "/doc").cookie(&BOB.cookie()), [(None, ok(""))]);
    fetch.reply(ANN.class_page("old"));
    reader.reply();
    for person in [ANN, EVE] {
        site.converse(person.get("/doc"), [(Some("page"), person.class_page("new"))]).assert_body("new");
    }
}

#[test]
fn a_private_download_has_ranges_validators_and_every_coding() {
    let (site, text) = (intranet(""), prose(100_000));
    site.log_in(&[ANN, BOB]);
    let file = ANN.class_file("text/plain", &text).header("ETag", "\"a\"");
    let part = site.converse(ANN.get("/file").header("Range", "bytes=10-19"), [(Some("page"), file)]);
    part.assert_status(206).assert_body(&text[10..20]);
    site.wait_for_fetches();
    site.get(BOB.get("/file")).assert_hit().assert_body(&text);
    site.get(BOB.get("/file").header("If-None-Match", "\"a\"")).assert_status(304);
    for _ in 0..2 {
        site.get(BOB.get("/file").header("Accept-Encoding", "br")).assert_decodes_to("br", &text);
    }
    site.converse(get("/file").header("If-None-Match", "\"a\""), [(None, answer(403, ""))])
        .assert_status(403);
}

#[test]
fn a_public_file_is_still_a_hit_but_a_strangers_page_is_not() {
    let site = super::intranet_with(crate::harness::Setup::site("cache.logged_in = 'shared'"));
    site.fetch("/a.css", ok("css").header("Content-Type", "text/css"));
    site.fetch("/", page("stranger's"));
    site.get(ANN.get("/a.css")).assert_hit();
    site.converse(ANN.get("/"), [(Some("session"), ordinary("ann's"))]).assert_body("ann's");
}

#[test]
fn a_hand_over_is_not_kept_for_a_class() {
    let site = intranet("[[site.route]]\npath = '/paid/'\ninternal = true\nrespond = 'file'");
    site.log_in(&[ANN, BOB]);
    for person in [ANN, BOB] {
        let paid = person.class_file("application/zip", "").header("X-Accel-Redirect", "/paid/a.zip");
        site.converse(person.get("/buy"), [(Some("page"), paid)]).assert_body("file");
    }
}

#[test]
fn a_purge_reaches_a_logged_in_copy_whatever_the_order_of_its_query() {
    let site = intranet("cache.sort_query = true");
    site.log_in(&[ANN]);
    site.converse(ANN.get("/a?y=2&x=1"), [(Some("page"), ANN.class_page("first"))]);
    site.get(ANN.get("/a?x=1&y=2")).assert_hit().assert_body("first");
    site.get(ask("PURGE", "/a?y=2&x=1")).assert_status(200);
    site.converse(ANN.get("/a?y=2&x=1"), [(Some("page"), ANN.class_page("second"))]).assert_body("second");
}
