<?php

namespace Forecourt;

/** A table in the database: which of WordPress's own it is, if any, and which site it belongs to. */
final class Table
{
    /** The primary keys of the tables that each site has. */
    private const OF_A_SITE = [
        'posts' => 'ID', 'postmeta' => 'meta_id', 'comments' => 'comment_ID', 'commentmeta' => 'meta_id',
        'terms' => 'term_id', 'term_taxonomy' => 'term_taxonomy_id', 'termmeta' => 'meta_id',
        'term_relationships' => 'object_id', 'options' => 'option_id',
    ];
    /** The primary keys of the tables that the sites of a network share. */
    private const SHARED = ['users' => 'ID', 'usermeta' => 'umeta_id', 'blogs' => 'blog_id', 'sitemeta' => 'meta_id'];

    public string $name;
    /** The name without its prefix, such as `posts`. It is empty for a plug-in's table. */
    public string $kind = '';
    public string $prefix;

    public function __construct(string $name)
    {
        global $wpdb;
        $this->name = $name;
        $this->prefix = $base = self::basePrefix();
        if (preg_match('/^(' . preg_quote($base, '/') . '(\d+_)?)(.+)/', $name, $parts)) {
            $this->prefix = $parts[1];
            if (isset(self::OF_A_SITE[$parts[3]]) || (isset(self::SHARED[$parts[3]]) && $parts[2] === '')) {
                $this->kind = $parts[3];
            }
        }
        // `CUSTOM_USER_TABLE` can give these two any name.
        if ($name === $wpdb->users || $name === $wpdb->usermeta) {
            $this->kind = $name === $wpdb->users ? 'users' : 'usermeta';
        }
    }

    public static function basePrefix(): string
    {
        return (string) $GLOBALS['wpdb']->base_prefix;
    }

    /** The prefix of the site that WordPress has switched to. */
    public static function currentPrefix(): string
    {
        return (string) $GLOBALS['wpdb']->prefix;
    }

    public function primaryKey(): string
    {
        return (self::OF_A_SITE + self::SHARED)[$this->kind];
    }

    public function isShared(): bool
    {
        return isset(self::SHARED[$this->kind]);
    }

    /** The name for depending on all of its rows. */
    public function wholeName(): string
    {
        return self::basePrefix() . " table $this->name";
    }
}
