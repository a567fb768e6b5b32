<?php
// Run in the site's folder. It makes the database, and the user `ann` with the password `secret`.

(new mysqli('localhost', 'site', '', '', 0, '../db.sock'))->query('CREATE DATABASE site');

define('WP_INSTALLING', true);
require 'wp-load.php';
require 'wp-admin/includes/upgrade.php';

wp_install('A test site', 'ann', 'ann@example.test', false, '', 'secret');
$wp_rewrite->set_permalink_structure('/%postname%/');
delete_option('rewrite_rules');
update_option('show_avatars', 0);
update_option('default_pingback_flag', 0);
