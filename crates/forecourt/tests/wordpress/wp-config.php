<?php
define('DB_NAME', 'site');
define('DB_USER', 'site');
define('DB_PASSWORD', '');
define('DB_HOST', 'localhost:' . dirname(__DIR__) . '/db.sock');
$table_prefix = 'wp_';

// The port is known only once the server listens.
define('WP_HOME', 'http://' . ($_SERVER['HTTP_HOST'] ?? 'localhost'));
define('WP_SITEURL', WP_HOME);
// Application passwords otherwise need HTTPS.
define('WP_ENVIRONMENT_TYPE', 'local');

// Nothing leaves the machine: no request, not even to the site itself, and no mail.
define('WP_HTTP_BLOCK_EXTERNAL', true);
define('AUTOMATIC_UPDATER_DISABLED', true);
$GLOBALS['wp_filter']['pre_http_request'][0][] = ['function' => fn () => new WP_Error('blocked'), 'accepted_args' => 0];
$GLOBALS['wp_filter']['pre_wp_mail'][0][] = ['function' => fn () => true, 'accepted_args' => 0];

defined('ABSPATH') || define('ABSPATH', __DIR__ . '/');
require_once ABSPATH . 'wp-settings.php';
