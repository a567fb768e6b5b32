<?php

namespace Forecourt;

/** Turns reads from the object cache into dependencies. */
final class ObjectReads
{
    /** Groups that hold nothing from the database, or only what a hook reports. */
    private const REPORTED_ELSEWHERE = [
        'options' => 1, 'post_meta' => 1, 'term_meta' => 1, 'user_meta' => 1, 'term-queries' => 1, 'themes' => 1,
        'theme_json' => 1, 'theme_files' => 1, 'plugins' => 1, 'translation_files' => 1, 'site-transient' => 1,
        // Every page of a network depends on its list of sites.
        'sites' => 1, 'site-details' => 1, 'site-queries' => 1, 'networks' => 1, 'network-queries' => 1,
        'blog-details' => 1, 'blog-lookup' => 1, 'blog-id-cache' => 1,
    ];
    /** Groups in which WordPress keeps the results of its queries. It runs a query again if the result is missing. */
    private const RESULTS = [
        'posts' => 1, 'post-queries' => 1, 'terms' => 1, 'comment' => 1, 'comment-queries' => 1, 'user-queries' => 1,
        'users' => 1, 'counts' => 1, 'timeinfo' => 1, 'calendar' => 1, 'bookmark' => 1, 'blog_meta' => 1,
    ];
    /** Keys in those groups that hold no result, or that of a query which a hook reports. */
    private const REPORTED_KEYS = '/^(last_changed$|wp_query[:-]|get_terms[:-])/';

    /** While this is set, posts that are loaded are known not to be shown. */
    public bool $ignoresPosts = false;
    public bool $hasSeenARead = false;
    public bool $isPersistent;
    /** @var array<int, true> The current site's posts of which no further read can tell anything new. */
    public array $wholePosts = [];

    private Dependencies $page;
    private Callers $callers;
    /** @var array<string, array<string, true>> The keys whose values this render has worked out itself, by group. */
    private array $own = [];
    /** @var array<string, true> */
    private array $comments = [];

    public function __construct(Dependencies $page, Callers $callers)
    {
        $this->page = $page;
        $this->callers = $callers;
        $this->isPersistent = (bool) wp_using_ext_object_cache();
    }

    /** Notes a read. Returns false if the value hides a query that must run again for us to see it. */
    public function mayUse($key, string $group, $value): bool
    {
        $this->hasSeenARead = true;
        if (isset(self::REPORTED_ELSEWHERE[$group]) || !is_scalar($key)) {
            return true;
        }
        $prefix = (string) $GLOBALS['wpdb']->prefix;
        if (is_numeric($key) && $this->noteObject($prefix, $group, (int) $key, $value)) {
            return true;
        }
        switch ($group) {
            case 'userlogins':
            case 'userslugs':
            case 'useremail':
                $this->page->addOneOf(Table::basePrefix() . ' users', Table::basePrefix() . ' user named ' . strtolower($key));
                return true;
            case 'transient':
                $this->page->options[$prefix]["_transient_$key"] = true;
                return true;
            case 'site-options':
                // The key is the network's ID and the option's name. The list of missing options has a key of its own.
                $this->page->add(Table::basePrefix() . ' network option ' . preg_replace('/^\d+:/', '', $key));
                return true;
        }
        return $value === false || $this->isAccountedFor((string) $key, $group);
    }

    /**
     * The values of a persistent cache's `get_multiple` that may be used. WordPress asks for many objects at once only to load them ahead.
     *
     * @param mixed $values
     * @return mixed
     */
    public function usable($values, string $group)
    {
        if (!is_array($values) || isset(self::REPORTED_ELSEWHERE[$group])) {
            return $values;
        }
        $holdsObjects = isset(self::RESULTS[$group]) || $group === 'comment_meta' || self::isOfRelationships($group);
        foreach ($values as $key => $value) {
            if (!($holdsObjects && is_int($key)) && !$this->mayUse($key, $group, $value)) {
                $values[$key] = false;
            }
        }
        return $values;
    }

    public function noteStored($key, string $group): void
    {
        if (is_scalar($key)) {
            $this->own[$group ?: 'default'][Table::currentPrefix() . $key] = true;
        }
    }

    /** Makes the queries behind a group's results run again, if they are asked for again. */
    public function forget(string $group): void
    {
        unset($this->own[$group]);
    }

    /** Returns false if the group does not hold WordPress's objects by their IDs. */
    private function noteObject(string $prefix, string $group, int $id, $value): bool
    {
        switch ($group) {
            case 'posts':
                $known = $this->page->posts[$prefix][$id] ?? Dependencies::UNUSED;
                if ($known === Dependencies::ALL) {
                    $this->wholePosts[$id] = true;
                } elseif (!$this->ignoresPosts) {
                    $this->page->addPost($prefix, $id, $this->callers->level('wp_cache_get', $known));
                }
                return true;
            case 'terms':
                $known = $this->page->terms[$prefix][$id] ?? Dependencies::UNUSED;
                if ($known < Dependencies::ALL) {
                    $this->page->addTerm($prefix, $id, $this->callers->level('wp_cache_get', $known));
                }
                return true;
            case 'users':
                $this->page->addOneOf(Table::basePrefix() . ' users', Table::basePrefix() . " user $id");
                $this->page->describe('users', (string) $id);
                return true;
            case 'comment':
            case 'comment_meta':
                $this->noteComment($prefix, $id, $group === 'comment' ? $value : null);
                return true;
        }
        if (!self::isOfRelationships($group)) {
            return false;
        }
        if (!$this->ignoresPosts) {
            $this->page->addPost($prefix, $id, Dependencies::LINK);
        }
        return true;
    }

    /** An approved comment counts as one of its post's, so that a long discussion takes a single tag. */
    private function noteComment(string $prefix, int $id, $comment): void
    {
        if (is_object($comment) && (string) $comment->comment_approved === '1') {
            $this->comments["$prefix $id"] = true;
            $this->page->addCommentsOn($prefix, (int) $comment->comment_post_ID);
        } elseif (!isset($this->comments["$prefix $id"])) {
            $this->page->addOneOf("$prefix all comments", "$prefix comment $id");
        }
    }

    private function isAccountedFor(string $key, string $group): bool
    {
        if (isset($this->own[$group ?: 'default'][Table::currentPrefix() . $key])) {
            return true;
        }
        if (isset(self::RESULTS[$group])) {
            if (strncmp($key, 'post_parent:', 12) === 0) {
                $this->page->addPost(Table::currentPrefix(), (int) substr($key, 12), Dependencies::LINK);
                return true;
            }
            return (!$this->isPersistent && $group !== 'timeinfo') || preg_match(self::REPORTED_KEYS, $key);
        }
        // An earlier request has worked this value out, and we cannot know from what.
        if ($this->isPersistent && $key !== 'is_blog_installed' && $key !== 'last_changed') {
            $this->page->fallBack('a plug-in read from the persistent object cache');
        }
        return true;
    }

    private static function isOfRelationships(string $group): bool
    {
        return substr($group, -14) === '_relationships';
    }
}
