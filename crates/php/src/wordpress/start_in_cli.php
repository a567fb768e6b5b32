<?php

namespace Forecourt;

/** Reports the changes that WP-CLI, system cron or any other script on the command line makes. */
function report_from_command_line(string $socket): void
{
    // The later arguments may hold a secret.
    $words = preg_grep('/^[a-z][a-z-]*$/', array_slice($_SERVER['argv'] ?? [], 1, defined('WP_CLI') ? 2 : 0));
    $purger = new Purger(new Control($socket), trim(basename($_SERVER['argv'][0] ?? 'php') . ' ' . implode(' ', $words)), null);
    $purger->writes->watchHooks();
    add_filter('query', function ($sql) use ($purger) {
        $purger->noteStatement((string) $sql);
        return $sql;
    }, PHP_INT_MAX);
    foreach (['publish_future_post', 'forecourt_purge'] as $action) {
        add_action($action, fn () => $purger->purge(), PHP_INT_MAX, 0);
    }
    // The script may now sit idle for long, and a post that it has withdrawn must not wait for that.
    add_action('wp_after_insert_post', function ($id, $post, $isUpdate, $before) use ($purger): void {
        if (($before->post_status ?? '') === 'publish') {
            $purger->purge(true);
        }
    }, PHP_INT_MAX, 4);
    add_action('after_delete_post', fn () => $purger->purge(true), PHP_INT_MAX, 0);
    register_shutdown_function(function () use ($purger): void {
        $purger->purge();
        register_shutdown_function(function () use ($purger): void {
            $purger->finish();
            $purger->purgeLeftovers();
        });
    });
}
