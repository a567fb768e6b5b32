//! The requests and headers that existing plug-ins send, byte for byte.

use crate::harness::{Ask, Scenario, answer, ask, get, ok};

/// Each page's target, tags and media type.
const PAGES: [(&str, [&str; 2], &str); 7] = [
    ("/", ["a1b_", "a1b_H"], "text/html"),
    ("/post/", ["a1b_", "node:1"], "text/html"),
    ("/post/?p=2", ["a1b_", "node:10"], "text/html"),
    ("/post/feed/", ["a1b_", "cat_p_1"], "text/xml"),
    ("/poster.png", ["file.7", "cat_p_11"], "image/png"),
    ("/post-sitemap2.xml", ["a1b_", "map"], "text/xml"),
    ("/about/", ["a1b_", "node:2"], "text/html"),
];
const ALL: &str = "/ /post/ /post/?p=2 /post/feed/ /poster.png /post-sitemap2.xml /about/";
const POST: &str = "/post/ /post/?p=2 /post/feed/";

/// A site whose origin lists tags in this field, with this between them.
struct Tagged(Scenario, &'static str, &'static str);

impl Tagged {
    fn by(field: &'static str, separator: &'static str) -> Self {
        let site = Scenario::start("hosts = ['example.test', 'www.example.test']\npurge_path = '/purge/'");
        let tagged = Self(site, field, separator);
        assert_eq!(tagged.refill(), ALL);
        tagged
    }

    #[track_caller]
    fn assert_purges(&self, request: Ask, expected: &str) {
        self.0.get(request).assert_status(200).assert_reason("purge");
        assert_eq!(self.refill(), expected);
    }

    /// Fetches the pages that are not cached, and says which they were.
    fn refill(&self) -> String {
        let Self(site, field, separator) = self;
        let mut missing = Vec::new();
        for (target, tags, media_type) in PAGES {
            let mut reply = site.get(get(target).only_if_cached());
            if reply.head.status.0 == 504 {
                missing.push(target);
                let answer = ok("").header(field, &tags.join(separator)).header("Content-Type", media_type);
                reply = site.fetch(target, answer);
            }
            reply.assert_no_header(field);
        }
        missing.join(" ")
    }
}

#[test]
fn proxy_cache_purge_and_wp_rocket() {
    let site = Tagged::by("xkey", " ");
    let purge = |target, method| ask("PURGE", target).header("X-Purge-Method", method);
    site.assert_purges(purge("/post/", "default").host("example.test:8080"), "/post/");
    site.assert_purges(purge("/post/?p=2", "default"), "/post/?p=2");
    site.assert_purges(purge("/post/.*", "regex"), POST);
    site.assert_purges(purge("/.*", "regex").host("www.example.test"), "");
    site.assert_purges(purge("/.*", "regex"), ALL);
}

#[test]
fn proxy_cache_purge_in_its_tag_mode() {
    let site = Tagged::by("X-Cache-Tags", ",");
    let purge =
        |pattern| ask("PURGE", "/").header("X-Purge-Method", "tags").header("X-Cache-Tags-Pattern", pattern);
    site.assert_purges(purge("node:1|map"), "/post/ /post-sitemap2.xml");
    site.assert_purges(purge(r"cat_p_\d+"), "/post/feed/ /poster.png");
}

#[test]
fn w3_total_cache() {
    let site = Tagged::by("xkey", " ");
    let sitemaps = r"/([a-z0-9_\-]*?)sitemap([a-z0-9_\-]*)?\.(?:xml|xsl)";
    site.assert_purges(ask("PURGE", "/about/"), "/about/");
    site.assert_purges(ask("PURGE", sitemaps), "/post-sitemap2.xml");
    site.assert_purges(ask("PURGE", "/.*"), ALL);
}

#[test]
fn nginx_helper() {
    let site = Tagged::by("xkey", " ");
    site.assert_purges(get("/purge/"), "/");
    site.assert_purges(get("/purge/post/?p=2"), "/post/?p=2");
    site.assert_purges(get("/purge/post/*"), POST);
    site.assert_purges(ask("PURGE", "/purgeall").host("www.example.test"), ALL);
}

#[test]
fn purge_path_is_an_ordinary_path_unless_the_site_turns_it_on() {
    Scenario::start("").fetch("/purge/a", ok("page")).assert_body("page");
}

#[test]
fn litespeed_cache() {
    let site = Tagged::by("X-LiteSpeed-Tag", ",");
    for (field, value, expected) in [
        ("X-LiteSpeed-Purge", "public,a1b_H,node:1;private,node:2", "/ /post/"),
        ("X-LiteSpeed-Purge2", "public,stale,map", "/post-sitemap2.xml"),
        ("X-LiteSpeed-Purge", "public,a1b_", &*ALL.replace(" /poster.png", "")),
        ("X-LiteSpeed-Purge", "*", ALL),
    ] {
        site.0.fetch("/wp-admin/", answer(200, "").header(field, value)).assert_no_header(field);
        assert_eq!(site.refill(), expected, "{value}");
    }
}

#[test]
fn drupal_purge() {
    for field in ["Cache-Tags", "Purge-Cache-Tags", "X-Cache-Tags"] {
        let site = Tagged::by(field, " ");
        let ban = |tags| ask("BAN", "/").host("localhost").header(field, tags);
        site.assert_purges(ban("node:1"), "/post/");
        site.assert_purges(ban("node:2|file.7|absent"), "/poster.png /about/");
        site.assert_purges(ban(".+"), ALL);
        site.assert_purges(ask("URIBAN", "/poster.png"), "/poster.png");
    }
}

#[test]
fn magento() {
    let site = Tagged::by("X-Magento-Tags", ",");
    let purge = |pattern| ask("PURGE", "/").host("127.0.0.1").header("X-Magento-Tags-Pattern", pattern);
    site.assert_purges(purge("((^|,)cat_p_1(,|$))"), "/post/feed/");
    site.assert_purges(purge("((^|,)cat_p_11(,|$))|((^|,)map(,|$))"), "/poster.png /post-sitemap2.xml");
    site.assert_purges(purge(".*"), ALL);
}

#[test]
fn fos_http_cache_bans() {
    let site = Tagged::by("X-Cache-Tags", ",");
    let ban = |host, url, media_type| {
        ask("BAN", "/")
            .host("localhost")
            .header("X-Host", host)
            .header("X-Url", url)
            .header("X-Content-Type", media_type)
    };
    site.assert_purges(ban(".*", "^/post/", ".*"), POST);
    site.assert_purges(ban(r"^(example\.test)$", "^/post", "text/xml"), "/post/feed/ /post-sitemap2.xml");
    site.assert_purges(ban(r"^(other\.test)$", ".*", ".*"), "");
    let tags = |pattern| ban(".*", ".*", ".*").header("X-Cache-Tags", pattern);
    site.assert_purges(tags(r"(^|,)(node\:1|file\.7)(,|$)"), "/post/ /poster.png");
    site.assert_purges(tags(r"(^|,)node:\d(,|$)"), "/post/ /about/");
    site.assert_purges(ban(".*", ".*", ".*"), ALL);
}

#[test]
fn xkey_and_symfony() {
    let site = Tagged::by("xkey", " ");
    site.assert_purges(ask("PURGEKEYS", "/").header("xkey-purge", "node:1 node:2"), "/post/ /about/");
    site.assert_purges(ask("PURGEKEYS", "/").header("xkey-softpurge", "node:10 a1b_H"), "/ /post/?p=2");
    site.assert_purges(ask("PURGETAGS", "/").header("X-Cache-Tags", "node:1,file.7"), "/post/ /poster.png");
}

#[test]
fn fastly() {
    let site = Tagged::by("Surrogate-Key", " ");
    let api = |action| {
        ask("POST", &format!("/service/7a/{action}")).host("127.0.0.1").header("Fastly-Key", "k").body("")
    };
    site.assert_purges(api("purge").header("Surrogate-Key", "node:1 node:2"), "/post/ /about/");
    site.assert_purges(api("purge/node%3A10").header("Fastly-Soft-Purge", "1"), "/post/?p=2");
    site.assert_purges(api("purge_all"), ALL);
}

#[test]
fn purge_that_makes_no_sense_is_refused_and_removes_nothing() {
    let site = Tagged::by("Cache-Tag", ",");
    for request in [
        ask("PURGEKEYS", "/"),
        ask("PURGE", "/(").header("X-Purge-Method", "regex"),
        ask("BAN", "/").header("X-Url", r"(a)\1"),
        ask("BAN", "/").header("X-Url", "((a{100}){100}){100}"),
    ] {
        site.0.get(request).assert_status(400);
    }
    assert_eq!(site.refill(), "");
}
