//! What counts as a view, and who may ask for the counts.

use serde_json::{Value, json};

use crate::harness::{Scenario, Setup, answer, ask, get, ok};

const API: &str = "views_api = '/views'";

/// A stop writes out what each loop holds, so that a view too many would show.
fn after_restart(site: &mut Scenario, query: &str) -> Value {
    site.restart(Setup::site(API));
    site.get(&*format!("/views?{query}")).assert_status(200).json()
}

fn ranking(answer: &Value) -> Vec<(&str, u64)> {
    let items = answer["items"].as_array().unwrap().iter();
    items.map(|item| (item["item"].as_str().unwrap(), item["views"].as_u64().unwrap())).collect()
}

#[test]
fn misses_hits_confirmed_copies_and_files_count_under_their_path() {
    let routes = "root = 'public'\n[[site.route]]\npath = '/videos/'\ncount = true";
    let mut site = Scenario::with_files(routes, &[("public/videos/b.mp4", "film")]);
    site.fetch("/videos/a", ok("page").header("ETag", "\"1\""));
    site.wait_for_fetches();
    site.get("/videos/a").assert_hit();
    site.get(get("/videos/a").header("If-None-Match", "\"1\"")).assert_status(304);
    site.fetch(get("/videos/%61?utm=x").host("www.example.test"), answer(200, "personal"));
    site.get("/videos/b.mp4").assert_body("film");
    site.fetch("/about", ok(""));
    assert_eq!(ranking(&after_restart(&mut site, "")), [("/videos/a", 4), ("/videos/b.mp4", 1)]);
}

#[test]
fn errors_redirects_heads_writes_prefetches_and_our_own_requests_are_not_views() {
    let mut site = Scenario::start("count = true\ncache.grace = '1h'\ncron = '/cron'");
    site.fetch("/page", ok("page"));
    site.wait_for_fetches();
    site.get(ask("HEAD", "/page")).assert_hit();
    site.get(get("/page").header("Sec-Purpose", "prefetch;prerender")).assert_hit();
    site.fetch(ask("POST", "/form").body("a"), answer(200, ""));
    for status in [301, 404, 500] {
        site.fetch(&*format!("/{status}"), answer(status, ""));
    }
    site.advance(61);
    site.origin.expect("GET /cron").reply(ok(""));
    site.get("/page").assert_reason("grace");
    site.origin.expect("GET /page").reply(ok("refreshed"));
    assert_eq!(ranking(&after_restart(&mut site, "")), [("/page", 2)]);
}

#[test]
fn a_video_that_is_played_in_ranges_is_one_view() {
    let mut site = Scenario::with_files("root = 'public'\ncount = true", &[("public/a.flv", "0123456789")]);
    for range in ["0-1", "0-", "4-", "7-8", "-2"] {
        site.get(get("/a.flv").header("Range", &format!("bytes={range}"))).assert_status(206);
    }
    site.get("/a.flv?start=5").assert_status(200);
    assert_eq!(ranking(&after_restart(&mut site, "")), [("/a.flv", 1)]);
}

#[test]
fn a_header_names_the_item_is_stored_with_the_page_and_reaches_no_visitor() {
    let off = "[[site.route]]\npath = '/preview'\ncount = false\n[[site.route]]\npath = '/other/'\nmount = '{origin}/'";
    let mut site = Scenario::start(off);
    let video = || ok("page").header("Forecourt-Count", "video 7").header("ETag", "\"1\"");
    let mut replies = vec![site.fetch("/a", video()), site.fetch("/b", video().cache_control("private"))];
    replies.extend(["/preview", "/other/a"].map(|target| site.fetch(target, video())));
    site.wait_for_fetches();
    replies.extend([site.get("/a"), site.get(get("/a").header("If-None-Match", "\"1\""))]);
    site.restart(Setup::default());
    replies.extend([site.get("/a"), site.get("/a")]);
    replies.iter().for_each(|reply| _ = reply.assert_no_header("Forecourt-Count"));
    assert_eq!(ranking(&after_restart(&mut site, "item=video+7")), [("video 7", 6)]);
}

#[test]
fn count_query_names_the_parameters_that_make_an_item() {
    let mut site = Scenario::start("count = true\ncount_query = 'p'");
    for target in ["/?p=5", "/?utm=x&p=5", "/?p=6", &format!("/?p={}", "7".repeat(600))] {
        site.fetch(target, ok(""));
    }
    assert_eq!(ranking(&after_restart(&mut site, "")), [("/?p=5", 2), ("/?p=6", 1)]);
}

#[test]
fn any_period_can_be_asked_for_and_part_of_a_minute_counts_pro_rata() {
    let mut site =
        Scenario::with_files("root = 'public'\ncount = true", &[("public/a", ""), ("public/b", "")]);
    for (target, views) in [("/a", 6), ("/b", 2)] {
        (0..views).for_each(|_| _ = site.get(target));
        site.advance(3600);
    }
    let part = after_restart(&mut site, "from=2027-01-15T08:00:40Z&to=2027-01-15T10:00:40%2B01:00&limit=1");
    assert_eq!((ranking(&part), &part["views"]), (vec![("/a", 2)], &json!(3)));
    assert_eq!(ranking(&site.get("/views?from=90min").json()), [("/b", 2)]);
    assert_eq!(
        site.get("/views?series=1h&to=2027-01-15T10:00").json()["series"],
        json!([{ "from": "2027-01-15T08:00:00Z", "views": 6 }, { "from": "2027-01-15T09:00:00Z", "views": 2 }])
    );
    for bad in ["from=soon", "from=1h&to=2h", "limit=0", "series=1s", "series=1m&from=1y", "itme=a"] {
        assert!(site.get(&*format!("/views?{bad}")).assert_status(400).json()["error"].is_string());
    }
    assert_eq!(site.get("/views?item='%20OR%201=1--").json()["views"], 0);
}

#[test]
fn the_api_is_for_purgers_unless_it_is_open_and_tells_only_of_its_own_site() {
    let open = "[[site]]\nhosts = 'b.test'\npool = 'app'\nviews_api = { path = '/views', open = true }\ndeny = '192.0.2.9'";
    let site = &format!("{API}\ncount = true\n{open}");
    let site = Scenario::with(Setup::top("threads = 1\ntrusted_proxies = '127.0.0.1'").with_site(site));
    let from = |client| get("/views?site=example.test").header("X-Forwarded-For", client);
    site.fetch("/page", ok(""));
    assert_eq!(site.get("/views").assert_header("Cache-Control", "no-store").json()["views"], 1);
    site.get(from("192.0.2.1")).assert_status(403);
    assert_eq!(site.get(from("192.0.2.1").host("b.test")).json()["views"], 0);
    site.get(from("192.0.2.9").host("b.test")).assert_reason("address-refused");
    site.get(ask("DELETE", "/views")).assert_status(405);
}
