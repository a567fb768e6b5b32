<?php

namespace Forecourt;

/**
 * Turns the name of something that pages depend on, such as `wp_ post 7`, into its cache tag.
 *
 * A name starts with the table prefix of its site, which keeps the sites of a network apart. Stored pages and the copy
 * of this code in `mu-plugins` outlive an upgrade, so a name must keep its meaning and its tag.
 */
final class Tags
{
    /** Every page has one tag for these options, since nearly every page reads them. */
    private const COMMON_OPTIONS = [
        'siteurl' => 1, 'home' => 1, 'blogname' => 1, 'blogdescription' => 1, 'blog_charset' => 1, 'blog_public' => 1,
        'html_type' => 1, 'WPLANG' => 1, 'template' => 1, 'stylesheet' => 1, 'template_root' => 1, 'stylesheet_root' => 1,
        'active_plugins' => 1, 'hack_file' => 1, 'permalink_structure' => 1, 'category_base' => 1, 'tag_base' => 1,
        'timezone_string' => 1, 'gmt_offset' => 1, 'show_on_front' => 1, 'page_on_front' => 1, 'page_for_posts' => 1,
        'use_smilies' => 1, 'site_icon' => 1, 'site_logo' => 1, 'sidebars_widgets' => 1, 'upload_path' => 1,
        'upload_url_path' => 1, 'uploads_use_yearmonth_folders' => 1, 'link_manager_enabled' => 1, 'start_of_week' => 1,
        'time_format' => 1, 'date_format' => 1, 'comments_per_page' => 1, 'image_default_size' => 1, 'thumbnail_size_w' => 1,
        'thumbnail_size_h' => 1, 'thumbnail_crop' => 1, 'medium_size_w' => 1, 'medium_size_h' => 1, 'medium_crop' => 1,
        'medium_large_size_w' => 1, 'medium_large_size_h' => 1, 'medium_large_crop' => 1, 'large_size_w' => 1,
        'large_size_h' => 1, 'large_crop' => 1, 'nonce_key' => 1, 'nonce_salt' => 1,
    ];

    /** So do the settings of all widgets, and some families of WooCommerce's. */
    private const COMMON_PATTERN = '/^widget_|^woocommerce_(feature_|price_|currency|.*_(endpoint|page_id)$)/';

    /** Tags are short hashes, because a page has many. Two names with the same tag only purge too much. */
    public static function of(string $name): string
    {
        // Most options are read by every page. With a length of its own, such a tag is never also that of a post.
        $length = strpos($name, ' option ') === false ? 5 : 4;
        $database = defined('DB_NAME') ? DB_NAME : '';
        return substr(base64_encode(md5("$database $name", true)), 0, $length);
    }

    /** The name of an option. */
    public static function option(string $prefix, string $option): string
    {
        $isCommon = isset(self::COMMON_OPTIONS[$option]) || preg_match(self::COMMON_PATTERN, $option);
        return $isCommon ? "$prefix settings" : "$prefix option $option";
    }

    /** The name that every page of one site has. */
    public static function site(string $prefix): string
    {
        return "$prefix site";
    }

    /** The name that every page of every site in the database has. */
    public static function network(): string
    {
        return Table::basePrefix() . ' network';
    }

    /** The name for pages whose reads are not known. Every change that visitors may see purges it. */
    public static function anyChange(string $prefix): string
    {
        return "$prefix any change";
    }

    /** The same for changes to what the sites of a network share, such as users. */
    public static function anySharedChange(): string
    {
        return Table::basePrefix() . ' any shared change';
    }
}
