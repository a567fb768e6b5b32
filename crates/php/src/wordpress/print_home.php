<?php
// Run in a WordPress folder, this loads just enough to reach the database, and prints the site's address on a last line.

define('SHORTINIT', true);
$_SERVER += ['HTTP_HOST' => 'localhost', 'REQUEST_URI' => '/'];
require 'wp-load.php';

$wpdb->suppress_errors();
$home = $wpdb->get_var("SELECT option_value FROM {$wpdb->base_prefix}options WHERE option_name = 'home'");
echo "\nhome=", $home && defined('WP_HOME') ? WP_HOME : $home;
