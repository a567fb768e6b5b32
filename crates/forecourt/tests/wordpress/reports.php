<?php
// Plug-ins that read and write in awkward ways.

/** Shows that the script has come this far, and goes on when the test lets it. */
function hold(): void
{
    $folder = dirname(ABSPATH) . '/tmp';
    touch("$folder/begun");
    while (!file_exists("$folder/go")) {
        usleep(5000);
    }
}

add_action('wp_footer', function (): void {
    global $wpdb;
    switch ($_GET['read'] ?? '') {
        case 'slowly':
            hold();
            break;
        case 'after-flushing':
            wp_ob_end_flush_all();
            flush();
            echo get_option('motto');
            break;
        case 'upcoming':
            $wpdb->get_col("SELECT ID FROM $wpdb->posts WHERE post_type = 'event' AND post_date > NOW()");
            break;
        case 'a-transient':
            echo get_transient('headlines');
            break;
        case 'counting':
            update_option('last_seen', microtime());
            update_post_meta(1, 'post_views', (int) get_post_meta(1, 'post_views', true) + 1);
    }
});

add_action('wp_loaded', function (): void {
    global $wpdb;
    $retitle = fn () => $wpdb->update($wpdb->posts, ['post_title' => $_POST['title']], ['ID' => 1]);
    switch ($_POST['write'] ?? '') {
        case '':
            return;
        case 'plainly':
            $retitle();
            break;
        case 'in-a-transaction':
            $wpdb->query('START TRANSACTION');
            $retitle();
            flush();
            hold();
            $wpdb->query('COMMIT');
            break;
        case 'and-die':
            $retitle();
            posix_kill(getmypid(), 9);
            break;
        case 'and-ping':
            $retitle();
            $wpdb->check_connection();
            break;
        case 'a-transient':
            delete_transient('headlines');
            break;
        case 'with-a-join':
            $wpdb->query($wpdb->prepare("UPDATE $wpdb->posts p JOIN $wpdb->users u ON u.ID = p.post_author SET p.post_title = %s WHERE p.ID = 1", $_POST['title']));
    }
    exit;
});
