<?php
// The settings of the WordPress in the `day` section. Its database lies beside its folder.

define('DB_NAME', 'site');
define('DB_USER', 'site');
define('DB_PASSWORD', '');
define('DB_HOST', 'localhost:' . dirname(__DIR__) . '/db.sock');
$table_prefix = 'wp_';

define('WP_HOME', 'http://www.example.test');
define('WP_SITEURL', WP_HOME);
// Application passwords otherwise need HTTPS.
define('WP_ENVIRONMENT_TYPE', 'local');
define('DISABLE_WP_CRON', true);
define('AUTOMATIC_UPDATER_DISABLED', true);

$filters = [
    // No request and no mail leaves the machine.
    'pre_http_request' => fn () => new WP_Error('blocked'),
    'pre_wp_mail' => fn () => true,
    // The day's comments come from one address, within seconds of each other.
    'comment_flood_filter' => fn () => false,
];
foreach ($filters as $name => $function) {
    $GLOBALS['wp_filter'][$name][99][] = ['function' => $function, 'accepted_args' => 0];
}

if (($_SERVER['REQUEST_METHOD'] ?? '') === 'GET' && !defined('DOING_CRON')) {
    file_put_contents(dirname(__DIR__) . '/renders.log', "{$_SERVER['REQUEST_URI']}\n", FILE_APPEND);
}

defined('ABSPATH') || define('ABSPATH', __DIR__ . '/');
require_once ABSPATH . 'wp-settings.php';
