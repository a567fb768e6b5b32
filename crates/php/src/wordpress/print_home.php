<?php
// Run in a WordPress folder, this loads just enough to reach the database, and prints the site's address on a line
// of its own. For a multisite, a last line says where its sites are.

// wp-config.php has told this even if the database then ends the script.
register_shutdown_function(function () {
    if (function_exists('is_multisite') && is_multisite()) {
        $has_subdomains = defined('SUBDOMAIN_INSTALL') ? SUBDOMAIN_INSTALL : defined('VHOST') && VHOST === 'yes';
        echo "\nnetwork=", $has_subdomains ? 'subdomains' : 'subfolders';
    }
});

define('SHORTINIT', true);
$_SERVER += ['HTTP_HOST' => 'localhost', 'REQUEST_URI' => '/'];
// A network would otherwise look for a site at that address, and end the script when it finds none.
$current_site = (object) ['id' => 1, 'blog_id' => 1, 'domain' => 'localhost', 'path' => '/', 'site_name' => 'Network'];
$current_blog = (object) ['blog_id' => 1, 'site_id' => 1, 'domain' => 'localhost', 'path' => '/'];
require 'wp-load.php';

$wpdb->suppress_errors();
$home = $wpdb->get_var("SELECT option_value FROM {$wpdb->base_prefix}options WHERE option_name = 'home'");
echo "\nhome=", $home && defined('WP_HOME') ? WP_HOME : $home;
