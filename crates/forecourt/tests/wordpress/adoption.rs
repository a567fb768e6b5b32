//! `forecourt init wordpress`, and the site that it gives.

use std::fs;
use std::process::Command;

use crate::harness::get;
use crate::site::{Installation, Site, open_folder, output_of};
use crate::visitor::after;

#[test]
fn an_adopted_site_has_permalinks_a_cache_and_its_guards() {
    let installation = Installation::new();
    installation.folder.write("public/wp-content/uploads/2020/evil.php", "<?php echo 6 * 7;");
    installation.folder.write("public/wp-content/uploads/2020/index.php", "<?php echo 6 * 7;");
    installation.folder.write("public/wp-admin/error_log", "PHP Warning");
    let mut site = Site::serve(installation, |file| file);
    let mut visitor = site.visitor();

    visitor.get("/wp-login.php").assert_reason("bypass");
    let post = visitor.get("/hello-world/?utm_source=first-visitor").assert_status(200).text();
    assert!(!post.contains("first-visitor"));
    visitor.get("/hello-world/?fbclid=1").assert_hit();
    let moved = visitor.get("/hello-world?utm_source=x");
    assert!(moved.assert_status(301).header("Location").unwrap().ends_with("/hello-world/?utm_source=x"));
    visitor
        .get(&format!("/wp-includes/blocks/{}", after(&post, "/wp-includes/blocks/")))
        .assert_reason("file");
    assert!(visitor.cached("/?s=hello").contains("Search results"));
    assert!(visitor.cached("/wp-json/wp/v2/posts").contains("hello-world"));
    visitor
        .send(get("/wp-json/wp/v2/pages").header("X-HTTP-Method-Override", "OPTIONS"))
        .assert_reason("bypass-header");
    let presets = site.visitor().logged_in().get("/wp-admin/options-permalink.php").text();
    assert!(presets.contains("value=\"/%postname%/\"") && !presets.contains("/index.php/%postname%"));

    for path in ["2020/evil.php", "2020/evil.php/x.jpg", "../uploads/2020/%65vil.php", "2020/"] {
        visitor.get(&format!("/wp-content/uploads/{path}")).assert_status(404);
    }
    visitor.get("/wp-admin/error_log").assert_status(404);
    let mut guesses = (0..40).map(|_| visitor.post("/wp-login.php", &[("log", "nobody"), ("pwd", "guess")]));
    assert!(guesses.any(|reply| reply.head.status.0 == 429));

    site.installation.stop_database();
    site.installation.folder.run("purge --all --soft").assert_exit(0);
    let renewed = visitor.send(get("/hello-world/").header("Cache-Control", "no-cache"));
    assert!(renewed.assert_status(200).text().contains("Hello world!"));
    visitor.get("/never-seen/").assert_status(500);
}

#[test]
fn init_adds_one_file_reads_the_address_from_the_database_and_overwrites_nothing() {
    let mut installation = Installation::new();
    let config = include_str!("wp-config.php")
        .replace("'http://' . ($_SERVER['HTTP_HOST'] ?? 'localhost')", "'http://localhost:8123'");
    installation.folder.write("public/wp-config.php", config);
    let files = |installation: &Installation| {
        let mut find = Command::new("find");
        output_of(find.arg(installation.folder.path("public")).args([
            "-type",
            "f",
            "!",
            "-name",
            "forecourt.toml",
            "-printf",
            "%p %T@\n",
        ]))
    };
    let before = files(&installation);
    let report = installation.folder.run("init wordpress public --json").assert_exit(0).json();
    assert_eq!(
        (&report["home"], &report["listen"][0]),
        (&"http://localhost:8123/".into(), &"127.0.0.1:8123".into())
    );
    assert_eq!(files(&installation), before);
    installation.folder.run("check -c public/forecourt.toml").assert_exit(0);

    installation.folder.write("public/forecourt.toml", "# mine");
    installation.folder.run("init wordpress public").assert_exit(1).assert_complains("exists already");
    assert_eq!(fs::read_to_string(installation.folder.path("public/forecourt.toml")).unwrap(), "# mine");

    installation.stop_database();
    installation.folder.run("init wordpress .").assert_exit(0).assert_complains("database connection");
}

#[test]
fn init_says_what_is_wrong_with_a_folder() {
    let folder = open_folder();
    folder.run("init wordpress missing").assert_exit(2).assert_complains("No such file");
    folder.run("init wordpress .").assert_exit(2).assert_complains("holds no WordPress");
    folder.write("a\"b'c/wp-load.php", "");
    folder.write("other/wp-load.php", "");
    folder.run("init wordpress .").assert_exit(2).assert_complains("several");
    fs::remove_dir_all(folder.path("other")).unwrap();
    folder
        .run("init wordpress . --user no-such-user")
        .assert_exit(2)
        .assert_complains("no user `no-such-user`");
    assert!(!folder.path("forecourt.toml").exists());
    folder.write("a\"b'c/wp-content/backups/.htaccess", "Deny from all");
    let report = folder.run("init wordpress .");
    report
        .assert_exit(0)
        .assert_complains("there is no wp-config.php")
        .assert_complains("wp-content/backups");
    folder.run("check").assert_exit(0);
}
