<?php

namespace Forecourt;

/**
 * Tells from the call stack how much of a post or a term is being used.
 *
 * PHP cannot report which properties of an object are read. But we know what WordPress's own functions use, and an
 * object that reaches a theme or a plug-in counts as used in full.
 */
final class Callers
{
    private const MAX_FRAMES = 16;
    /** These use what they load, or load nothing, as the level says. */
    private const LEVELS = [
        'update_object_term_cache' => Dependencies::UNUSED,
        'wp_queue_posts_for_term_meta_lazyload' => Dependencies::UNUSED,
        'get_permalink' => Dependencies::LINK, 'get_page_link' => Dependencies::LINK, '_get_page_link' => Dependencies::LINK,
        'get_post_permalink' => Dependencies::LINK, 'get_page_uri' => Dependencies::LINK,
        'get_the_title' => Dependencies::LINK, 'get_post_status' => Dependencies::LINK, 'get_post_type' => Dependencies::LINK,
        'get_post_ancestors' => Dependencies::LINK, 'get_the_date' => Dependencies::LINK,
        'post_password_required' => Dependencies::LINK, 'comments_open' => Dependencies::LINK,
        'get_adjacent_post_link' => Dependencies::LINK, 'get_adjacent_post_rel_link' => Dependencies::LINK,
        'wp_nav_menu' => Dependencies::LINK, 'wp_get_nav_menu_items' => Dependencies::LINK,
        'wp_setup_nav_menu_item' => Dependencies::LINK, 'wp_list_pages' => Dependencies::LINK,
        'render_block_core_page_list' => Dependencies::LINK, 'render_block_core_navigation_link' => Dependencies::LINK,
        'render_block_core_navigation_submenu' => Dependencies::LINK, 'render_block_core_latest_posts' => Dependencies::LINK,
        'render_block_core_latest_comments' => Dependencies::LINK, 'WP_Widget_Recent_Posts::widget' => Dependencies::LINK,
        'WP_Widget_Recent_Comments::widget' => Dependencies::LINK,
        'WP_Navigation_Block_Renderer::has_submenus' => Dependencies::LINK,
        'WP_Sitemaps_Posts::get_url_list' => Dependencies::LINK,
        // The search ends at these, so that a function further out cannot vouch for them.
        'get_the_excerpt' => Dependencies::BODY, 'get_the_content' => Dependencies::BODY,
        'WP_Hook::apply_filters' => Dependencies::BODY, 'WP_Block::render' => Dependencies::BODY,
        'WP_REST_Terms_Controller::get_term' => Dependencies::ALL,
    ];
    /** These hand what they load to their caller. */
    private const GETTERS = [
        'wp_cache_get' => 1, 'array_map' => 1, 'WP_Post::get_instance' => 1, 'get_post' => 1, 'get_page' => 1,
        'get_post_field' => 1, 'get_posts' => 1, 'get_pages' => 1, 'get_children' => 1, 'get_page_by_path' => 1,
        'get_page_by_title' => 1, 'get_post_parent' => 1, 'wp_get_recent_posts' => 1, 'query_posts' => 1,
        'get_adjacent_post' => 1, 'get_next_post' => 1, 'get_previous_post' => 1, 'WP_Query::get_posts' => 1,
        'WP_Query::query' => 1, 'WP_Query::__construct' => 1, 'WP_Term::get_instance' => 1, 'get_term' => 1,
        'get_term_by' => 1, 'get_term_field' => 1, 'get_terms' => 1, 'get_category' => 1, 'get_category_by_slug' => 1,
        'get_categories' => 1, 'get_tag' => 1, 'get_tags' => 1, 'get_object_term_cache' => 1, 'get_the_terms' => 1,
        'get_the_category' => 1, 'get_the_tags' => 1, 'wp_get_object_terms' => 1, 'wp_get_post_terms' => 1,
        'wp_get_post_tags' => 1, 'wp_get_post_categories' => 1, 'WP_Term_Query::populate_terms' => 1,
        'WP_Term_Query::get_terms' => 1, 'WP_Term_Query::query' => 1, 'WP_Term_Query::__construct' => 1,
    ];

    /** The folder `wp-includes`, as PHP names it in a stack trace. */
    private string $coreFolder;

    public function __construct()
    {
        $this->coreFolder = dirname((new \ReflectionFunction('add_filter'))->getFileName()) . '/';
    }

    /**
     * The level at which the code that called `$entry` uses what it gets. `$entry` is a function or a method.
     *
     * `$known` is the level that has been reached already. The answer may be anything up to that, if it is no higher.
     */
    public function level(string $entry, int $known = Dependencies::UNUSED): int
    {
        $isInside = true;
        $isHandedOn = true;
        foreach (debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS, self::MAX_FRAMES) as $frame) {
            if ($isInside && $frame['function'] !== $entry) {
                continue;
            }
            $name = isset($frame['class']) ? "{$frame['class']}::{$frame['function']}" : $frame['function'];
            if (isset(self::LEVELS[$name])) {
                return self::LEVELS[$name];
            }
            $isHandedOn = $isHandedOn && ($isInside || isset(self::GETTERS[$name]));
            $isInside = false;
            if (!$isHandedOn && $known >= Dependencies::BODY) {
                break;
            }
            if (isset($frame['file']) && strpos($frame['file'], $this->coreFolder) !== 0) {
                break;
            }
        }
        return $isHandedOn ? Dependencies::ALL : Dependencies::BODY;
    }

    /** The function or method that has asked `$wpdb` for the current query. */
    public static function ofQuery(): string
    {
        $isInside = false;
        foreach (debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS, 10) as $frame) {
            if (isset($frame['class']) && is_a($frame['class'], 'wpdb', true)) {
                $isInside = true;
            } elseif ($isInside) {
                return isset($frame['class']) ? "{$frame['class']}::{$frame['function']}" : $frame['function'];
            }
        }
        return '';
    }
}
