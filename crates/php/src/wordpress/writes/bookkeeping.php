<?php

namespace Forecourt;

/**
 * Tells changes from what WordPress and its plug-ins write down for themselves, such as locks and counts of visits.
 *
 * Pages do read some of that. Purging them for it would empty the cache with each visit.
 */
final class Bookkeeping
{
    /** Options and fields that never count. */
    public const NAMES = '/^(_edit_(lock|last)$|_oembed_|_pingme$|_encloseme$|_site_transient_|_transient_(timeout_|doing_cron$)'
        . '|cron$|.*\.lock$|action_scheduler_|session_tokens$|.*(persisted_preferences|user-settings(-time)?)$'
        . '|wc_last_active$|_woocommerce_persistent_cart_|(user|blog|post)_count$)/';
    private const COUNTERS = '/(^|[_-])(page|post)?(views?|hits?|visits?|visitors?)([_-]|$)/i';
    /** WooCommerce's queue, its sessions, and the stock that it sets aside during a checkout. */
    public const TABLES = '/(actionscheduler_[a-z]+|woocommerce_sessions|wc_reserved_stock)$/';
    /** Post types that no visitor sees. Some are written by a visitor's GET. */
    public const POST_TYPES = ['revision', 'oembed_cache', 'customize_changeset', 'user_request', 'scheduled-action'];

    /** Whether writing an option, a field or a plug-in's table of this name is no change in the current request. */
    public static function covers(Table $table, string $name): bool
    {
        if (preg_match($table->kind === '' ? self::TABLES : self::NAMES, $name)) {
            return true;
        }
        if (!self::isDeliberate()) {
            // A payment service's GET may change the stock, so a post's fields count in any request.
            $isIncidental = self::isOnlyLooking() && $table->kind !== 'postmeta';
            $isStartingUp = $table->kind === 'options' && !did_action('wp_loaded');
            if ($isIncidental || $isStartingUp || (!defined('DOING_CRON') && preg_match(self::COUNTERS, $name))) {
                return true;
            }
        }
        return (bool) apply_filters('forecourt_is_bookkeeping', false, $name, $table->name);
    }

    /** Whether an editor or an operator is at work. */
    public static function isDeliberate(): bool
    {
        if (PHP_SAPI === 'cli') {
            return (bool) did_action('wp_loaded');
        }
        // Asking WordPress for the user's rights could run queries in the middle of one.
        $rights = $GLOBALS['current_user']->allcaps ?? [];
        // A network's administrator has no rights of their own on a site of which they are no member.
        $isInNetworksAdmin = defined('WP_ADMIN') && !defined('DOING_AJAX') && is_multisite() && did_action('auth_cookie_valid');
        return !self::isOnlyLooking() && (!empty($rights['edit_posts']) || !empty($rights['manage_options']) || $isInNetworksAdmin);
    }

    /** Whether the request asks for no change. */
    public static function isOnlyLooking(): bool
    {
        if (PHP_SAPI === 'cli' || defined('DOING_CRON')) {
            return false;
        }
        $isRead = in_array($_SERVER['REQUEST_METHOD'] ?? '', ['GET', 'HEAD'], true)
            && !isset($_SERVER['HTTP_X_HTTP_METHOD_OVERRIDE'])
            && !preg_grep('/nonce|^_method$|^action$|^wc-api$/', array_keys($_GET));
        return $isRead || ($_POST['action'] ?? '') === 'heartbeat';
    }
}
