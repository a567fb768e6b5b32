//! `cache.anonymous_first`: files that logged-in visitors share with strangers.

use forecourt_config::Source;

use super::{ANN, BOB, intranet, ordinary};
use crate::harness::{Answer, Scenario, Setup, answer, get, ok, redirect};

const FIRST: &str = "cache.anonymous_first = true\ncache.bypass_cookies = 'sid'";

fn public(media_type: &str) -> Answer {
    ok("stranger's").cache_control("public, max-age=60").header("Content-Type", media_type)
}

#[test]
fn a_file_for_everybody_is_fetched_without_credentials_and_shared() {
    let site = Scenario::start(FIRST);
    let declared =
        ok("stranger's").header("Content-Type", "text/html").header("Forecourt-Audience", "everybody");
    for (target, file) in
        [("/a.css", public("text/css")), ("/a.svg", public("image/svg+xml")), ("/upload", declared)]
    {
        let pending = site.send(ANN.get(target).header("Authorization", "Bearer a").header("X-Api-Key", "k"));
        let fetch = site.origin.next();
        assert_eq!(["Cookie", "Authorization", "X-Api-Key"].map(|name| fetch.header(name)), [None; 3]);
        fetch.reply(file.header("ETag", "\"a\""));
        pending.reply().assert_body("stranger's").assert_discreet();
        site.get(BOB.get(target)).assert_hit().assert_body("stranger's").assert_discreet();
        site.get(BOB.get(target).header("If-None-Match", "\"a\"")).assert_status(304);
        site.get(BOB.get(target).header("Range", "bytes=0-2")).assert_status(206).assert_body("str");
        site.get(target).assert_hit().assert_discreet();
    }
}

#[test]
fn anything_else_is_asked_for_again_as_the_visitor_and_the_refusal_is_remembered() {
    let site = Scenario::start(FIRST);
    let refusals = [
        redirect("/login").header("Set-Cookie", "sid=; Max-Age=0"),
        answer(404, "").cache_control("public, max-age=60").header("Content-Type", "image/png"),
        public("text/html; charset=utf-8"),
        public("application/ld+json"),
        public("text/xml"),
        public("image/png").header("Vary", "Cookie"),
        ok("").cache_control("public, max-age=60"),
        ok("").header("Content-Type", "image/png"),
        answer(200, "").cache_control("no-store").header("Forecourt-Audience", "everybody"),
    ];
    for (number, refusal) in refusals.into_iter().enumerate() {
        let target = format!("/{number}");
        let reply = site.converse(ANN.get(&target), [(None, refusal), (None, ordinary("ann's"))]);
        reply.assert_body("ann's").assert_no_header("Set-Cookie");
        let pending = site.send(BOB.get(&target));
        let fetch = site.origin.next();
        assert_eq!(fetch.header("Cookie"), Some(&*BOB.cookie()), "{number}");
        fetch.reply(ordinary("bob's"));
        pending.reply().assert_body("bob's");
    }
    site.advance(121);
    site.fetch(ANN.get("/0"), public("image/png")).assert_body("stranger's");
}

#[test]
fn a_private_image_is_shared_within_its_class() {
    let site = intranet(
        "cache.anonymous_first = true\nroute = [{ pattern = '^/(first|welcome)', cache.anonymous_first = false }]",
    );
    site.log_in(&[ANN, BOB]);
    let image = ANN.class_file("image/png", "private").cache_control("private, max-age=500");
    site.converse(ANN.get("/a.png"), [(None, redirect("/login")), (Some("page"), image)])
        .assert_body("private");
    site.advance(121);
    site.get(BOB.get("/a.png")).assert_hit().assert_body("private");
    site.get(BOB.get("/a.png").header("Range", "bytes=0-2")).assert_body("pri");
    site.fetch("/a.png", redirect("/login")).assert_status(302);
}

#[test]
fn the_plone_profile_shares_resources_images_and_downloads_but_no_page() {
    let site = Scenario::start("profile = 'plone'");
    let as_editor = |target| get(target).cookie("__ac=ticket");
    for target in [
        "/++resource++a/b",
        "/++plone++static/++unique++1/a",
        "/++webresource++1/++theme++barceloneta/css/a",
        "/news/@@images/image/thumb",
        "/report/@@download",
        "/report/@@display-file/file",
        "/@@site-logo/logo",
        "/@@iconresolver/plone-home",
        "/news/photo.jpg",
    ] {
        site.fetch(as_editor(target), public("image/png"));
        site.get(as_editor(target)).assert_hit();
    }
    for target in ["/news", "/photo.jpg/view", "/@@images-test", "/acl_users/a.png"] {
        site.fetch(target, public("image/png"));
        site.fetch(as_editor(target), ordinary("editor's")).assert_body("editor's");
    }
}

#[test]
fn neither_setting_changes_the_policy_stamp() {
    let (folder, origin) = (tempfile::tempdir().unwrap(), crate::harness::Origin::start());
    let stamps = |site: &str, target: &str| {
        let plan = Source::new("test", folder.path(), &Setup::site(site).to_toml(&origin)).plan().unwrap();
        let stamp = plan.sites.find(b"a").unwrap().rules(b"a", target).cache.stamp;
        (stamp.current, stamp.legacy, stamp.site_digest)
    };
    assert_eq!(stamps("cache.logged_in = 'shared'\ncache.anonymous_first = true", "/"), stamps("", "/"));
    for site in ["profile = 'plone'", "profile = 'plone'\nassets.minify = true"] {
        assert_eq!(stamps(site, "/++resource++a.css"), stamps(site, "/page"));
    }
}
