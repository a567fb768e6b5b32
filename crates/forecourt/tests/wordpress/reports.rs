//! A purge follows its write and is never lost, and whatever is not understood falls back to the whole site.

use std::process::Command;
use std::thread;

use crate::harness::{get, wait_until};
use crate::site::{Installation, Site, output_of};

const POST: &str = "/hello-world/";
const OTHER_PAGE: &str = "/sample-page/";

fn start() -> Site {
    let installation = Installation::new();
    installation.add_plugin("reports", include_str!("reports.php"));
    Site::serve_on_demand(installation)
}

fn retitle(site: &Site, how: &str, title: &str) {
    site.visitor().post("/", &[("write", how), ("title", title)]);
}

#[track_caller]
fn assert_shows(site: &Site, page: &str, text: &str) {
    assert!(site.visitor().get(page).text().contains(text), "{page} lacks {text}");
}

#[track_caller]
fn assert_purged(site: &Site, page: &str) {
    assert!(!site.visitor().get(page).cache_status().contains("hit"), "{page} is still cached");
}

/// Runs `held` until its script calls `hold()`, and `meanwhile` before it goes on.
fn interleave(site: &Site, held: impl FnOnce(std::net::SocketAddr) + Send, meanwhile: impl FnOnce()) {
    let (folder, address) = (&site.installation.folder, site.server.address());
    thread::scope(|scope| {
        scope.spawn(move || held(address));
        wait_until("the script is held", || folder.path("tmp/begun").exists());
        meanwhile();
        folder.write("tmp/go", "");
    });
    folder.remove("tmp/begun");
    folder.remove("tmp/go");
}

#[test]
fn a_purge_outlasts_a_slow_render_a_transaction_and_a_killed_script() {
    let site = start();
    let visitor = crate::visitor::Visitor::new;
    let slow = "/hello-world/?read=slowly";
    interleave(&site, |address| drop(visitor(address).get(slow)), || retitle(&site, "plainly", "Overtaken"));
    site.installation.folder.write("tmp/go", "");
    assert_shows(&site, slow, "Overtaken");
    site.installation.folder.remove("tmp/go");
    site.installation.folder.remove("tmp/begun");

    let form = [("write", "in-a-transaction"), ("title", "Committed")];
    let meanwhile = || assert!(site.visitor().cached(POST).contains("Overtaken"));
    interleave(&site, |address| drop(visitor(address).post("/", &form)), meanwhile);
    wait_until("the commit shows", || site.visitor().get(POST).text().contains("Committed"));

    site.visitor().cached(POST);
    retitle(&site, "and-die", "Last words");
    wait_until("another script has purged", || {
        site.visitor().get("/wp-cron.php");
        site.visitor().get(POST).text().contains("Last words")
    });
}

#[test]
fn what_is_not_understood_falls_back_and_counting_purges_nothing() {
    let site = start();
    let flushed = "/sample-page/?read=after-flushing";
    for page in [POST, OTHER_PAGE, flushed, "/hello-world/?read=counting"] {
        site.visitor().cached(page);
    }
    site.visitor()
        .get(POST)
        .assert_hit()
        .assert_no_header("Surrogate-Key")
        .assert_no_header("Forecourt-Depends");

    let explain = format!("explain http://{}{POST}", site.server.address());
    site.installation.folder.run(&explain).assert_prints("comments on 1");

    retitle(&site, "plainly", "Understood");
    site.visitor().get(OTHER_PAGE).assert_hit();
    assert_purged(&site, flushed);

    site.visitor().cached(POST);
    retitle(&site, "and-ping", "Pinged");
    assert_shows(&site, POST, "Pinged");

    // The transient is not there, as after it has expired.
    let reader = "/sample-page/?read=a-transient";
    site.visitor().cached(reader);
    retitle(&site, "a-transient", "");
    assert_purged(&site, reader);
    site.visitor().get(OTHER_PAGE).assert_hit();

    site.visitor().cached(POST);
    retitle(&site, "with-a-join", "Not understood");
    assert_shows(&site, POST, "Not understood");
    assert_purged(&site, OTHER_PAGE);

    let upcoming = site.visitor().send(get("/?read=upcoming"));
    let lifetime: u32 =
        upcoming.cache_status().split("ttl=").nth(1).unwrap().split(';').next().unwrap().parse().unwrap();
    assert!(lifetime <= 60, "{}", upcoming.cache_status());

    // Pages from the release before have only this tag, as has whatever WordPress does not render.
    site.installation.folder.write("public/plain.php", "<?php echo 'plain';");
    site.visitor().cached("/plain.php");
    retitle(&site, "plainly", "Again");
    assert_purged(&site, "/plain.php");
}

#[test]
fn changes_on_the_command_line_are_reported_by_the_plugin_that_init_places() {
    let site = Site::serve_on_demand(Installation::new());
    let (installation, folder) = (&site.installation, &site.installation.folder);
    let plugin = "public/wp-content/mu-plugins/forecourt-cli.php";
    folder.write(plugin, "<?php // Mine");
    folder.run("init wordpress . --cli-plugin").assert_exit(1).assert_complains("is another plug-in");
    folder.remove(plugin);
    for _ in ["to place it", "to renew it"] {
        folder.run("init wordpress . --cli-plugin").assert_exit(0).assert_prints("forecourt-cli.php");
    }
    site.visitor().cached(POST);
    site.visitor().cached(OTHER_PAGE);

    installation.wordpress("wp_update_post(['ID' => 1, 'post_title' => 'From a shell']);");
    assert_shows(&site, POST, "From a shell");
    site.visitor().get(OTHER_PAGE).assert_hit();

    // The script looks at the page before it ends.
    site.visitor().cached(POST);
    let page = installation.wordpress(&format!(
        "wp_update_post(['ID' => 1, 'post_title' => 'Still running']); echo file_get_contents('http://{}{POST}');",
        site.server.address()
    ));
    assert!(page.contains("Still running"));

    installation.wordpress(
        "$id = wp_insert_post(['post_title' => 'On time', 'post_status' => 'future', 'post_date' => '2099-01-01 00:00:00']);
         $past = gmdate('Y-m-d H:i:s', time() - 1);
         $wpdb->update('wp_posts', ['post_date' => $past, 'post_date_gmt' => $past], ['ID' => $id]);
         wp_schedule_single_event(time() - 1, 'publish_future_post', [$id]);
         delete_transient('doing_cron');",
    );
    assert!(!site.visitor().cached("/").contains("On time"));
    output_of(Command::new("php").arg("wp-cron.php").current_dir(folder.path("public")));
    assert_shows(&site, "/", "On time");

    installation.wordpress("do_action('forecourt_purge');");
    assert_purged(&site, OTHER_PAGE);

    // A script that cannot reach the server leaves its purge for the next request.
    site.visitor().cached(POST);
    folder.write(plugin, folder.read(plugin).replace("control.sock", "nobody.sock"));
    installation.wordpress("wp_update_post(['ID' => 1, 'post_title' => 'Left behind']);");
    site.visitor().get("/wp-login.php");
    assert_shows(&site, POST, "Left behind");
    site.visitor().get(OTHER_PAGE).assert_hit();
}
