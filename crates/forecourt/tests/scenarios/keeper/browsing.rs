//! The list of what is in the cache.

use serde_json::{Value, json};

use super::admin::{LISTEN, Operator};
use crate::harness::{Setup, get, ok, serve_site, wait_until};

/// Over all pages, without the scheme.
#[track_caller]
fn listed(operator: &Operator, query: &str) -> Vec<String> {
    let (mut urls, mut after) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = after {
        let page = operator.send(get(&format!("/cache?{query}&after={cursor}"))).assert_status(200).json();
        let url = |stored: &Value| stored["url"].as_str().unwrap().replace("http://", "");
        urls.extend(page["urls"].as_array().unwrap().iter().map(url));
        after = page["next"].as_str().map(String::from);
    }
    urls.sort();
    urls
}

#[test]
fn memory_and_disk_are_listed_in_pages_and_by_site_text_and_tag() {
    let site = "[[site]]\nhosts = ['shop.test', 'www.shop.test']\npool = 'app'";
    let (origin, folder, keeper) = serve_site(Setup::top(LISTEN).with_site(site));
    let mut all = vec!["www.shop.test/Caf%C3%A9".to_owned()];
    keeper.fetch(get("/Caf%C3%A9").host("www.shop.test"), &origin, ok("menu").header("Surrogate-Key", "a b"));
    for number in 0..40 {
        keeper.fetch(get(&format!("/{number}")), &origin, ok("page"));
        all.push(format!("example.test/{number}"));
    }
    all.sort();
    let operator = Operator::of(&folder);
    for tier in ["memory", "disk"] {
        let listed = |query: &str| listed(&operator, &format!("in={tier}&{query}"));
        wait_until("all are stored", || listed("limit=200").len() == all.len());
        assert_eq!(listed("limit=7"), all);
        for query in ["site=shop.test", "tag=b", "text=caf%C3%A9", "text=SHOP.test/c&limit=1"] {
            assert_eq!(listed(query), ["www.shop.test/Caf%C3%A9"], "{query}");
        }
        assert_eq!(listed("site=*&tag=b"), [""; 0]);
    }
    let stored = operator.send("/cache?tag=a").json()["urls"][0].clone();
    assert_eq!(
        [&stored["bytes"], &stored["state"], &stored["tags"]],
        [&json!(4), &json!("fresh"), &json!(["a", "b"])]
    );

    folder.run("purge --prefix http://example.test/").assert_exit(0);
    assert_eq!([listed(&operator, "in=memory").len(), listed(&operator, "in=disk").len()], [1, 1]);
    folder.run("upgrade").assert_exit(0);
    assert_eq!([listed(&operator, "in=disk").len(), listed(&operator, "in=memory").len()], [1, 0]);
    for query in ["in=tape", "limit=0", "limit=201", "after=x", "colour=red"] {
        operator.send(get(&format!("/cache?{query}"))).assert_status(400);
    }
}

#[test]
fn the_list_holds_no_cookie_and_no_secret_parameter() {
    let site = "secret_query = 'code'\ncache.key_cookies = 'theme'";
    let (origin, folder, keeper) = serve_site(Setup::top(LISTEN).with_site(site));
    keeper.fetch(get("/in?code=hunter2").cookie("theme=hunter3"), &origin, ok("page"));
    let operator = Operator::of(&folder);
    wait_until("it is stored", || listed(&operator, "") == ["example.test/in?code=-"]);
    let reply = operator.send("/cache");
    assert!(!reply.text().contains("hunter"));
    assert_eq!(reply.json()["urls"][0]["exact"], false);
    assert!(listed(&operator, "text=hunter").is_empty());
}
