//! WordPress marks none of these pages as private. Each is asked for on a cold cache, and then by a stranger.

use base64::prelude::*;
use serde_json::json;

use crate::harness::get;
use crate::site::Site;

#[test]
fn what_was_made_for_one_visitor_reaches_no_other() {
    let site = Site::start();
    the_editors_pages(&site);
    static_files_cost_an_editor_no_php(&site);
    the_unlocked_post(&site);
    only_real_logins_are_confirmed(&site);
    the_commenters_address_and_unapproved_comment(&site);
}

#[track_caller]
fn assert_hidden_from_strangers(site: &Site, target: &str, secret: &str) {
    assert!(!site.visitor().cached(target).contains(secret), "{target} shows {secret}");
}

fn the_editors_pages(site: &Site) {
    let mut editor = site.visitor().logged_in();
    let draft = editor.rest("POST", "posts", json!({ "title": "Unfinished" }));
    for _ in 0..2 {
        assert!(editor.get("/").assert_reason("bypass-cookie").text().contains("wpadminbar"));
        assert_hidden_from_strangers(site, "/", "wpadminbar");
    }
    let preview = format!("/?p={}&preview=true", draft["id"]);
    assert!(editor.get(&preview).text().contains("Unfinished"));
    site.visitor().get(&preview).assert_status(404);

    let password = editor.rest("POST", "users/me/application-passwords", json!({ "name": "a program" }));
    let credentials = BASE64_STANDARD.encode(format!("ann:{}", password["password"].as_str().unwrap()));
    let drafts = "/wp-json/wp/v2/posts?status=draft";
    let reply = site.visitor().send(get(drafts).header("Authorization", &format!("Basic {credentials}")));
    assert!(reply.text().contains("Unfinished"));
    assert!(!site.visitor().get(drafts).text().contains("Unfinished"));
}

/// They are files under `root`, which are sent whoever asks. So WordPress needs no `cache.anonymous_first`.
fn static_files_cost_an_editor_no_php(site: &Site) {
    let mut editor = site.visitor().logged_in();
    let page = editor.get("/").assert_reason("bypass-cookie").text();
    let files =
        regex::Regex::new(r#"/wp-(includes|content|admin)/[^"'\s?)\\]+\.(css|js|woff2|png|jpg|webp|svg)\b"#)
            .unwrap();
    let named: Vec<_> = files.find_iter(&page).map(|found| found.as_str()).collect();
    assert!(named.iter().any(|path| path.contains("admin-bar")), "{named:?}");
    for path in named {
        editor.get(path).assert_status(200).assert_reason("file");
    }
}

fn only_real_logins_are_confirmed(site: &Site) {
    let count = || site.installation.folder.status()["pools"][0]["demand"]["classes"][0]["requests"].as_u64();
    let mut editor = site.visitor();
    let login = editor.post("/wp-login.php", &[("log", "ann"), ("pwd", "secret")]);
    let mut cookies = login.head.headers.all(forecourt_wire::name::SET_COOKIE).map(String::from_utf8_lossy);
    let cookie = cookies.find(|cookie| cookie.starts_with("wordpress_logged_in_")).unwrap();
    let forged = format!("{}=forged", cookie.split('=').next().unwrap());
    // The first request of a session gets the confirmation, and the second has the benefit.
    let before = count().unwrap();
    for _ in 0..2 {
        site.visitor().send(get("/").cookie(&forged));
        editor.get("/").assert_no_header("Forecourt-Login");
    }
    crate::harness::wait_until("the editor's request is counted", || count() > Some(before));
    assert_eq!(count(), Some(before + 1));
}

fn the_unlocked_post(site: &Site) {
    let post = json!({ "slug": "locked", "title": "Locked", "content": "Swordfish", "password": "open", "status": "publish" });
    site.visitor().logged_in().rest("POST", "posts", post);
    let mut reader = site.visitor();
    reader.post("/wp-login.php?action=postpass", &[("post_password", "open")]);
    for target in ["/locked/", "/", "/feed/"] {
        assert!(reader.get(target).text().contains("Swordfish"), "{target}");
        assert_hidden_from_strangers(site, target, "Swordfish");
        assert!(reader.get(target).text().contains("Swordfish"), "{target}");
    }
}

fn the_commenters_address_and_unapproved_comment(site: &Site) {
    site.installation.wordpress("wp_insert_post(['post_name' => 'open', 'post_title' => 'Open', 'post_status' => 'publish', 'import_id' => 900]);");
    let comment = |author, email, text| {
        vec![("comment_post_ID", "900"), ("author", author), ("email", email), ("comment", text)]
    };
    let mut commenter = site.visitor();
    let consenting =
        [comment("Bob", "bob@example.test", "Held back"), vec![("wp-comment-cookies-consent", "yes")]]
            .concat();
    commenter.post("/wp-comments-post.php", &consenting).assert_status(302);
    let own_page = commenter.get("/open/").text();
    assert!(own_page.contains("bob@example.test") && own_page.contains("Held back"));

    // PHP reads a dot in a cookie's name as an underscore.
    let mut disguised = site.visitor();
    disguised.cookies =
        commenter.cookies.iter().map(|(name, value)| (name.replacen('_', ".", 1), value.clone())).collect();
    disguised.get("/open/").assert_reason("not-cached");
    for secret in ["bob@example.test", "Held back"] {
        assert_hidden_from_strangers(site, "/open/", secret);
    }

    // Without cookies, the link itself is the key. Both comments come from one address, which WordPress would throttle.
    site.installation.wordpress("$wpdb->query(\"UPDATE wp_comments SET comment_date_gmt = '2001-01-01'\");");
    let sent =
        site.visitor().post("/wp-comments-post.php", &comment("Eve", "eve@example.test", "Not yet seen"));
    let link = sent.assert_status(302).header("Location").unwrap();
    for _ in 0..2 {
        assert!(site.visitor().get(link).assert_reason("bypass-query").text().contains("Not yet seen"));
    }
    assert_hidden_from_strangers(site, "/open/", "Not yet seen");
}
