//! `listing`.

use crate::harness::{Scenario, ask};

fn with_downloads(more: &str) -> Scenario {
    let files = [
        ("public/downloads/b.txt", "12345"),
        ("public/downloads/sub/index.html", "index"),
        ("public/other/a", ""),
    ];
    let settings = format!("root = 'public'\n[[site.route]]\npath = '/downloads/'\nlisting = true\n{more}");
    Scenario::without_pool(&settings, &files)
}

fn links(site: &Scenario, target: &str) -> Vec<String> {
    let page = site.get(target).assert_status(200).assert_reason("listing").text();
    page.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap().into()).collect()
}

#[test]
fn a_folder_without_an_index_is_listed_only_where_that_is_asked_for() {
    let site = with_downloads("");
    site.write("public/downloads/A.txt", "");
    assert_eq!(links(&site, "/downloads/"), ["../", "sub/", "A.txt", "b.txt"]);
    assert!(site.get("/downloads/").text().contains("b.txt</a><td>5<td>"));
    site.get("/downloads").assert_header("Location", "/downloads/");
    site.get("/downloads/sub/").assert_body("index");
    site.get("/other/").assert_status(404);
    site.get(ask("DELETE", "/downloads/")).assert_status(405);
}

#[test]
fn names_stay_text_and_their_links_lead_to_them() {
    let site = with_downloads("");
    for name in ["<img src=x onerror=\"a\">", "javascript:a()", "50% #1?&amp;", "line\nbreak\u{202e}"] {
        site.write(&format!("public/downloads/<b>/{name}"), "odd");
    }
    let page = site.get("/downloads/%3Cb%3E/").text();
    assert!(!page.contains("<img") && !page.contains("<b>") && !page.contains('\u{202e}'), "{page}");
    assert!(page.contains(">50% #1?&amp;amp;<") && !page.contains("\"javascript:"), "{page}");
    let links = links(&site, "/downloads/%3Cb%3E/");
    assert_eq!(links.len(), 5);
    for link in &links[1..] {
        site.get(&*format!("/downloads/%3Cb%3E/{link}")).assert_body("odd");
    }
}

#[test]
fn what_is_never_served_is_not_listed_and_a_link_does_not_list_a_guarded_folder() {
    let site = with_downloads(
        "[[site.route]]\npath = '/downloads/paid/'\ninternal = true\n\
         [[site.route]]\nextensions = 'sql'\nrespond = { status = 404 }\n\
         [[site.route]]\npath = '/other/'\nallow = []",
    );
    for name in [".env", "config.php.bak", "paid/a.zip", "dump.sql"] {
        site.write(&format!("public/downloads/{name}"), "");
    }
    site.link("public/downloads/out", "../..");
    site.link("public/downloads/bought", "paid");
    site.link("public/downloads/theirs", "../other");
    assert_eq!(links(&site, "/downloads/"), ["../", "sub/", "theirs/", "b.txt"]);
    site.get("/downloads/theirs/").assert_status(403);
    site.get("/downloads/bought/").assert_status(404);
}

#[test]
fn a_huge_folder_is_cut_short_and_says_so() {
    let site = with_downloads("");
    (0..5001).for_each(|number| site.write(&format!("public/downloads/many/{number}"), ""));
    let page = site.get("/downloads/many/").text();
    assert_eq!(page.matches("href=").count(), 5001);
    assert!(page.contains("more than 5000 entries"));
}
