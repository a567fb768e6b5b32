//! The sites of a network are purged apart.

use crate::harness::{Connection, Reply, ask, get};
use crate::site::{Installation, Site};

const HOSTS: [&str; 3] = ["network.test", "one.network.test", "two.network.test"];
const CONSTANTS: &str = "define('MULTISITE', true); define('SUBDOMAIN_INSTALL', true);";
const CREATE_NETWORK: &str = "
    require ABSPATH . 'wp-admin/includes/upgrade.php';
    foreach ($wpdb->tables('ms_global') as $table => $name) { $wpdb->$table = $name; }
    install_network();
    populate_network(1, 'network.test', 'ann@example.test', 'A network', '/', true);
    update_option('home', 'http://network.test');
    update_option('siteurl', 'http://network.test');";
const CREATE_SITES: &str = "
    $_SERVER['HTTP_HOST'] = 'network.test';
    require 'wp-load.php';
    foreach (['one', 'two'] as $name) { wpmu_create_blog(\"$name.network.test\", '/', $name, 1); }";
const EDITOR: &str = "<?php add_action('wp_loaded', function () {
    match ($_POST['change'] ?? '') {
        'post' => wp_insert_post(['post_title' => 'Local news', 'post_status' => 'publish']),
        'setting' => update_option('blogname', 'Another name'),
        'all' => do_action('forecourt_purge'),
        'user' => wp_update_user(['ID' => 1, 'display_name' => 'Annabel']),
        default => null,
    };
});";

#[test]
fn a_change_purges_its_own_site_and_a_user_is_shared() {
    let installation = Installation::new();
    installation.wordpress(CREATE_NETWORK);
    let config = include_str!("wp-config.php").replace("// The port", &format!("{CONSTANTS}\n//"));
    let is_kept = |line: &&str| !line.contains("WP_HOME");
    installation
        .folder
        .write("public/wp-config.php", config.lines().filter(is_kept).collect::<Vec<_>>().join("\n"));
    installation.php(CREATE_SITES);
    installation.add_plugin("editor", EDITOR);
    let home = installation.folder.run("init wordpress public --json").assert_exit(0).json()["home"].clone();
    assert!(home.is_string(), "init did not reach the database");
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
