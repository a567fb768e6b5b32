//! Changes show to the next visitor, with no plug-in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use base64::prelude::*;
use serde_json::json;

use crate::harness::{ask, wait_until};
use crate::site::{Installation, Site, output_of};
use crate::visitor::{Visitor, after};

#[test]
fn edits_show_when_our_own_php_fpm_reports_them() {
    let site = Site::start();
    let mut editor = site.visitor().logged_in();
    assert_edits_show(&site, &mut editor);
    assert_idle_editor_flushes_nothing(&site, &mut editor);

    // Only a report can tell this from publishing.
    site.visitor().cached("/");
    editor.rest("POST", "posts", json!({ "title": "A draft" }));
    site.visitor().get("/").assert_hit();

    // A report that finds no one to take it is made again.
    let socket = site.installation.folder.path("var/control.sock");
    let open = fs::metadata(&socket).unwrap().permissions();
    fs::set_permissions(&socket, fs::Permissions::from_mode(0o000)).unwrap();
    editor.rest("POST", "posts", json!({ "title": "Overdue", "status": "publish" }));
    site.server.wait_for_log("will be asked again");
    fs::set_permissions(&socket, open).unwrap();
    editor.get("/wp-login.php");
    // Cron's request may be the one that finds it in the database.
    wait_until("the post shows", || site.visitor().get("/").text().contains("Overdue"));
}

#[test]
fn edits_show_when_they_can_only_be_observed() {
    let site =
        Site::serve(Installation::new(), |file| file.replace("php = { ", "php = { report_changes = false, "));
    let mut editor = site.visitor().logged_in();
    assert_edits_show(&site, &mut editor);
    assert_idle_editor_flushes_nothing(&site, &mut editor);
}

#[test]
fn a_scheduled_post_shows_on_a_site_that_is_all_cached() {
    // A control socket whose path is too long for an address.
    let top = format!("state_dir = '{}'\n", "state-".repeat(20));
    let site = Site::serve(Installation::new(), |file| top + &file + "cron.every = '1h'");
    let post = json!({ "title": "Embargoed", "status": "future", "date": "2099-01-01T00:00:00" });
    let id = &site.visitor().logged_in().rest("POST", "posts", post)["id"];
    assert!(!site.visitor().cached("/").contains("Embargoed"));

    site.installation.wordpress(&format!(
        "$past = gmdate('Y-m-d H:i:s', time() - 1);
         $wpdb->update('wp_posts', ['post_date' => $past, 'post_date_gmt' => $past], ['ID' => {id}]);
         wp_schedule_single_event(time() - 1, 'publish_future_post', [{id}]);"
    ));
    site.visitor().get("/").assert_hit();
    let folder = &site.installation.folder;
    folder.write(
        "forecourt.toml",
        fs::read_to_string(folder.path("forecourt.toml")).unwrap().replace("'1h'", "'1s'"),
    );
    folder.run("reload").assert_exit(0);
    wait_until("the post shows", || site.visitor().get("/").text().contains("Embargoed"));
}

#[test]
fn in_chromium_an_edit_shows_and_pages_work_with_all_asset_options() {
    let site = Site::start();
    let folder = &site.installation.folder;
    folder.write("public/wp-content/mu-plugins/assets.php", include_str!("assets.php"));
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../conformance/wordpress.mjs");
    output_of(
        Command::new("node")
            .arg(script)
            .arg(format!("http://{}", site.server.address()))
            .arg(crate::harness::PROGRAM)
            .arg(folder.path("")),
    );
}

fn assert_edits_show(site: &Site, editor: &mut Visitor) {
    let mut stranger = site.visitor();
    let mut assert_shows = |target: &str, text: &str, is_there: bool, edit: &mut dyn FnMut()| {
        assert_ne!(stranger.cached(target).contains(text), is_there, "{text} before the edit");
        edit();
        assert_eq!(stranger.get(target).text().contains(text), is_there, "{text} after the edit");
    };
    let mut id = String::new();
    assert_shows("/", "First title", true, &mut || {
        let post = json!({ "slug": "news", "title": "First title", "status": "publish" });
        id = editor.rest("POST", "posts", post)["id"].to_string();
    });
    assert_shows("/feed/", "Second title", true, &mut || {
        editor.rest("PUT", &format!("posts/{id}"), json!({ "title": "Second title" }));
    });

    let list = editor.get("/wp-admin/edit.php").text();
    assert_shows("/news/", "Quick title", true, &mut || {
        let nonce = after(&list, "name=\"_inline_edit\" value=\"");
        let fields = [
            ("post_title", "Quick title"),
            ("_status", "publish"),
            ("comment_status", "open"),
            ("post_type", "post"),
        ];
        let form = [
            ("post_ID", &*id),
            ("post_view", "list"),
            ("_inline_edit", &nonce),
            ("screen", "edit-post"),
            ("action", "inline-save"),
        ];
        editor.post("/wp-admin/admin-ajax.php", &[&fields[..], &form].concat()).assert_status(200);
    });

    let comment = [
        ("comment_post_ID", &*id),
        ("author", "Bob"),
        ("email", "bob@example.test"),
        ("comment", "Well said"),
    ];
    site.visitor().post("/wp-comments-post.php", &comment).assert_status(302);
    let held = editor.get("/wp-admin/edit-comments.php?comment_status=moderated").text();
    assert_shows("/news/", "Well said", true, &mut || {
        let link = after(&held, "comment.php?c=2&#038;action=approvecomment");
        editor.get(&format!("/wp-admin/comment.php?c=2&action=approvecomment{link}")).assert_status(302);
    });

    let password = editor.rest("POST", "users/me/application-passwords", json!({ "name": "a program" }));
    assert_shows("/", "A new name", true, &mut || {
        let credentials = BASE64_STANDARD.encode(format!("ann:{}", password["password"].as_str().unwrap()));
        let request = ask("POST", "/?rest_route=/wp/v2/settings&title=A%20new%20name");
        site.visitor()
            .send(request.header("Authorization", &format!("Basic {credentials}")))
            .assert_status(200);
    });

    assert_shows("/", "Quick title", false, &mut || {
        let start = format!("post={id}&amp;action=trash");
        editor
            .get(&format!("/wp-admin/post.php?post={id}&action=trash{}", after(&list, &start)))
            .assert_status(302);
    });
    site.visitor().get("/news/").assert_status(404);
}

fn assert_idle_editor_flushes_nothing(site: &Site, editor: &mut Visitor) {
    let mut stranger = site.visitor();
    // The first visit to the block editor publishes the theme's styles.
    editor.get("/wp-admin/post.php?post=1&action=edit");
    stranger.cached("/");
    let page = editor.get("/wp-admin/post.php?post=1&action=edit").text();
    stranger.get("/").assert_hit();

    let nonce = after(&page, "heartbeatSettings = {\"nonce\":\"");
    let beat = [
        ("data[wp-refresh-post-lock][post_id]", "1"),
        ("_nonce", &nonce),
        ("screen_id", "post"),
        ("action", "heartbeat"),
    ];
    assert!(editor.post("/wp-admin/admin-ajax.php", &beat).text().contains("new_lock"));
    stranger.get("/").assert_hit();
    editor.rest("POST", "posts/1/autosaves", json!({ "content": "Half a sentence" }));
    stranger.get("/").assert_hit();
    editor.rest(
        "PUT",
        "users/me",
        json!({ "meta": { "persisted_preferences": { "core/edit-post": { "a": 1 } } } }),
    );
    stranger.get("/").assert_hit();

    let mut impostor = site.visitor();
    impostor.cookies.insert("wordpress_logged_in_0".into(), "forged".into());
    for target in
        ["/wp-admin/post.php", "/wp-admin/admin-ajax.php", "/wp-json/wp/v2/posts/1", "/wp-json/batch/v1"]
    {
        impostor.post(target, &[("action", "inline-save")]);
        stranger.get("/").assert_hit();
    }
}
