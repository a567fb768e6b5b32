//! A multisite, in subdomains or in subfolders: what `init` makes of it, and that its sites are purged apart.

use serde_json::Value;

use crate::harness::{Connection, Reply, ask, get};
use crate::site::{Installation, Site};
use crate::visitor::after;

const HOSTS: [&str; 3] = ["network.test", "one.network.test", "two.network.test"];
const CREATE_NETWORK: &str = "
    require ABSPATH . 'wp-admin/includes/upgrade.php';
    foreach ($wpdb->tables('ms_global') as $table => $name) { $wpdb->$table = $name; }
    install_network();
    populate_network(1, 'network.test', 'ann@example.test', 'A network', '/', HAS_SUBDOMAINS);
    update_option('home', 'http://network.test');
    update_option('siteurl', 'http://network.test');";
const CREATE_SITES: &str = "
    $_SERVER['HTTP_HOST'] = 'network.test';
    require 'wp-load.php';
    foreach (['one', 'two'] as $name) {
        [$host, $path] = SUBDOMAIN_INSTALL ? [\"$name.network.test\", '/'] : ['network.test', \"/$name/\"];
        wpmu_create_blog($host, $path, $name, 1);
    }";
const EDITOR: &str = "<?php add_action('wp_loaded', function () {
    match ($_POST['change'] ?? '') {
        'post' => wp_insert_post(['post_title' => 'Local news', 'post_status' => 'publish']),
        'setting' => update_option('blogname', 'Another name'),
        'all' => do_action('forecourt_purge'),
        'user' => wp_update_user(['ID' => 1, 'display_name' => 'Annabel']),
        default => null,
    };
});";

/// A network with a main site, and the sites `one` and `two`.
fn install_network(has_subdomains: bool) -> Installation {
    let installation = Installation::new();
    installation.wordpress(&format!("define('HAS_SUBDOMAINS', {has_subdomains}); {CREATE_NETWORK}"));
    let constants = format!("define('MULTISITE', true); define('SUBDOMAIN_INSTALL', {has_subdomains});");
    let config = include_str!("wp-config.php").replace("// The port", &format!("{constants}\n//"));
    let is_kept = |line: &&str| !line.contains("WP_HOME");
    installation
        .folder
        .write("public/wp-config.php", config.lines().filter(is_kept).collect::<Vec<_>>().join("\n"));
    installation.php(CREATE_SITES);
    installation.add_plugin("editor", EDITOR);
    installation
}

/// What `init` reports. The file that it writes is removed again.
fn report_of_init(installation: &Installation) -> Value {
    let report = installation.folder.run("init wordpress public --json").assert_exit(0).json();
    installation.folder.remove("public/forecourt.toml");
    report
}

#[test]
fn sites_in_subfolders_have_their_files_their_admin_and_their_own_purges() {
    let installation = install_network(false);
    installation.folder.write("public/wp-content/uploads/sites/2/evil.php", "<?php echo 6 * 7;");
    installation.folder.write("public/wp-content/debug.log", "PHP Warning");
    assert_eq!(report_of_init(&installation)["network"], "subfolders");
    let mut site = Site::serve_on_demand(installation);
    let mut visitor = site.visitor().at("network.test");

    let page = visitor.cached("/one/");
    let style = format!("/one/wp-includes/{}", after(&page, "/one/wp-includes/"));
    visitor.get(&style).assert_status(200).assert_reason("file");
    for path in ["wp-content/uploads/sites/2/evil.php", "wp-content/debug.log", "a/b/c/d/e/f/g/h/i/j/k/l.php"]
    {
        visitor.get(&format!("/one/{path}")).assert_status(404);
    }
    let moved = visitor.get("/one/wp-admin");
    assert!(moved.assert_status(301).header("Location").unwrap().ends_with("/one/wp-admin/"));

    let mut editor = site.visitor().at("network.test");
    editor.get("/two/wp-login.php").assert_status(200).assert_reason("bypass");
    editor.post("/two/wp-login.php", &[("log", "ann"), ("pwd", "secret")]).assert_status(302);
    assert!(editor.get("/two/wp-admin/").assert_status(200).text().contains("Dashboard &lsaquo; two"));
    assert!(editor.get("/wp-admin/network/sites.php").assert_status(200).text().contains("network.test/one"));

    let feeds = ["/feed/", "/one/feed/", "/two/feed/"];
    feeds.iter().for_each(|feed| _ = visitor.cached(feed));
    site.visitor().at("network.test").post("/one/", &[("change", "post")]);
    let replies = feeds.map(|feed| visitor.get(feed));
    assert_eq!(replies.each_ref().map(|reply| reply.text().contains("Local news")), [false, true, false]);
    replies[0].assert_hit();
    replies[2].assert_hit();

    site.installation.stop_database();
    assert_eq!(report_of_init(&site.installation)["network"], "subfolders");
}

#[test]
fn a_change_purges_its_own_site_and_a_user_is_shared() {
    let installation = install_network(true);
    let report = report_of_init(&installation);
    assert_eq!(report["network"], "subdomains");
    assert!(report["notes"].to_string().contains("*.network.test"), "{report}");
    let site = Site::serve_on_demand(installation);

    let feed = |host: &str| -> Reply {
        Connection::open(site.server.address()).send(get("/feed/").host(host)).reply()
    };
    let rendered = || HOSTS.map(|host| !feed(host).assert_status(200).cache_status().contains("hit"));
    assert_eq!(rendered(), [true; 3]);
    for (host, change, expected, text) in [
        (HOSTS[1], "post", [false, true, false], "Local news"),
        (HOSTS[0], "post", [true, false, false], "Local news"),
        (HOSTS[2], "setting", [false, false, true], "Another name"),
        (HOSTS[0], "all", [true, false, false], "Local news"),
        (HOSTS[2], "user", [true, true, true], "Annabel"),
    ] {
        let request = ask("POST", "/").host(host).header("Content-Type", "application/x-www-form-urlencoded");
        Connection::open(site.server.address()).send(request.body(format!("change={change}"))).reply();
        assert_eq!(rendered(), expected, "{change} on {host}");
        assert!(feed(host).text().contains(text), "{change} on {host}");
    }
}
