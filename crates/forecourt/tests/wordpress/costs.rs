//! A change costs only the pages that show it, and those are right at once.

use serde_json::json;

use crate::site::{Installation, Site};

/// Asks for every page, and returns those that had to be rendered.
fn rendered<'a>(site: &Site, pages: &[&'a str]) -> Vec<&'a str> {
    let is_rendered =
        |page: &&str| !site.visitor().get(page).assert_status(200).cache_status().contains("hit");
    pages.iter().copied().filter(is_rendered).collect()
}

#[test]
fn of_200_warm_pages_a_change_costs_only_those_that_show_it() {
    let installation = Installation::new();
    installation.add_plugin("shop", include_str!("shop.php"));
    let paths = installation.wordpress(include_str!("costs.php").trim_start_matches("<?php"));
    let pages: Vec<_> = paths.lines().collect();
    let site = Site::serve_on_demand(installation);
    let mut editor = site.visitor().logged_in();
    let mut id_of = |route: &str| editor.get(&format!("/wp-json/wp/v2/{route}")).json()[0]["id"].to_string();
    let (story, about) = (id_of("posts?slug=story-120"), id_of("pages?slug=about"));
    let edited = id_of("posts?slug=story-112");
    assert_eq!(rendered(&site, &pages).len(), 200);
    let assert_costs = |change: &str, most: usize, page: &str, text: &str| {
        let rendered = rendered(&site, &pages);
        println!("{change}: {rendered:?}");
        assert!(rendered.len() <= most, "{change} cost {rendered:?}");
        assert!(site.visitor().get(page).assert_hit().text().contains(text), "{change}");
    };

    site.visitor().logged_in();
    editor.rest("POST", "posts", json!({ "title": "A draft", "categories": [2] }));
    assert_costs("a login and a draft", 0, "/", "Story 133");

    let comment = [
        ("comment_post_ID", &*story),
        ("author", "Bob"),
        ("email", "bob@example.test"),
        ("comment", "Well said"),
    ];
    site.visitor().post("/wp-comments-post.php", &comment).assert_status(302);
    assert_costs("a comment", 4, "/story-120/", "Well said");

    editor.rest("PUT", &format!("posts/{edited}"), json!({ "title": "Retold", "content": "Another text." }));
    assert_costs("an edit", 8, "/category/section-1/", "Retold");

    // Every page links to this one.
    editor.rest("PUT", &format!("pages/{about}"), json!({ "content": "Who we are." }));
    assert_costs("an edit of a page", 8, "/about/", "Who we are.");

    site.visitor().post("/", &[("order", "product-20")]).assert_body("Thank you");
    assert_costs("an order", 8, "/shop/", "Product 20, 499 in stock");

    let lists = [
        "/",
        "/category/section-1/",
        "/?s=story",
        "/wp-sitemap-posts-post-1.xml",
        "/feed/",
        "/wp-json/wp/v2/posts",
    ];
    let post = json!({ "title": "Fresh story", "status": "publish", "categories": [2] });
    let page = json!({ "title": "Fresh page", "status": "publish" });
    for (route, item, link, lists) in
        [("posts", post, "fresh-story", &lists[..]), ("pages", page, "fresh-page", &["/story-1/"])]
    {
        let showing = || lists.iter().filter(|list| site.visitor().get(list).text().contains(link)).count();
        let id = &editor.rest("POST", route, item)["id"];
        assert_eq!(showing(), lists.len());
        site.visitor().cached(&format!("/{link}/"));
        editor.rest("PUT", &format!("{route}/{id}"), json!({ "status": "draft" }));
        assert_eq!(showing(), 0);
        site.visitor().get(&format!("/{link}/")).assert_status(404);
    }
}
