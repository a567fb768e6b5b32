<?php
// Installs WordPress and fills it with the posts of content.json. Run it in the folder above `public`.
// It writes site.json, with an application password and the IDs of the posts and the categories.

(new mysqli('localhost', 'site', '', '', 0, 'db.sock'))->query('CREATE DATABASE site');

define('WP_INSTALLING', true);
$_SERVER['HTTP_HOST'] = 'www.example.test';
require 'public/wp-load.php';
require 'public/wp-admin/includes/upgrade.php';

$user = wp_install('A day on a site', 'admin', 'admin@example.test', true, '', wp_generate_password())['user_id'];
wp_set_current_user($user);
wp_delete_post(1, true);
$wp_rewrite->set_permalink_structure('/%postname%/');
delete_option('rewrite_rules');
update_option('default_pingback_flag', 0);
update_option('comment_previously_approved', 0);

// Otherwise the first run of cron would look for links and enclosures in every post.
remove_action('publish_post', '_publish_post_hook', 5);
wp_defer_term_counting(true);
$ids = $categories = [];
foreach (json_decode(file_get_contents('content.json'), true) as $day => $item) {
    $categories[$item['category']] ??= wp_create_category($item['category']);
    $fields = [
        'post_name' => $item['slug'],
        'post_title' => $item['title'],
        'post_content' => $item['content'],
        'post_category' => [$categories[$item['category']]],
        'tags_input' => [$item['tag']],
    ];
    if ($item['is_public']) {
        $fields += ['post_status' => 'publish', 'post_date' => gmdate('Y-m-d H:i:s', strtotime("2020-01-01 +$day days"))];
    }
    $ids[] = wp_insert_post($fields);
}
wp_defer_term_counting(false);

[$password] = WP_Application_Passwords::create_new_application_password($user, ['name' => 'bench']);
file_put_contents('site.json', json_encode(['password' => $password, 'posts' => $ids, 'categories' => $categories]));
