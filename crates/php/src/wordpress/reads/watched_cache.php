<?php

namespace Forecourt;

/**
 * Takes the place of WordPress's object cache during a render, and tells `ObjectReads` what is read from it.
 *
 * WordPress looks there for every post, term, comment and user, whether or not the cache is persistent. Our own
 * properties have long names, so that they hide none of the real cache's.
 */
final class WatchedCache
{
    /** The commonest groups whose keys are the IDs of posts. */
    private const OF_A_POST = [
        'posts' => 1, 'post_meta' => 1, 'category_relationships' => 1, 'post_tag_relationships' => 1, 'post_format_relationships' => 1,
    ];

    private object $forecourtCache;
    private ObjectReads $forecourtReads;
    /** WordPress asks for these two thousands of times. Keeping them until the next write pays for much of the recording. */
    private array $forecourtOptionLists = [];

    public function __construct(object $cache, ObjectReads $reads)
    {
        $this->forecourtCache = $cache;
        $this->forecourtReads = $reads;
    }

    public function get($key, $group = 'default', $force = false, &$found = null, ...$more)
    {
        if ($group === 'options') {
            if (!$force && is_string($key) && isset($this->forecourtOptionLists[$key])) {
                $found = true;
                return $this->forecourtOptionLists[$key];
            }
            $value = $this->forecourtCache->get($key, $group, $force, $found);
            if ($key === 'alloptions' || $key === 'notoptions') {
                $this->forecourtOptionLists[$key] = is_array($value) ? $value : null;
            }
            return $value;
        }
        $value = $this->forecourtCache->get($key, $group, $force, $found, ...$more);
        if (is_int($key) && isset($this->forecourtReads->wholePosts[$key], self::OF_A_POST[$group])) {
            return $value;
        }
        if ($this->forecourtReads->mayUse($key, (string) $group, $value)) {
            return $value;
        }
        return $found = false;
    }

    public function get_multiple($keys, $group = 'default', ...$more)
    {
        $values = $this->forecourtCache->get_multiple($keys, $group, ...$more);
        return $this->forecourtReads->isPersistent ? $this->forecourtReads->usable($values, (string) $group) : $values;
    }

    public function __call(string $method, array $arguments)
    {
        $this->forecourtOptionLists = [];
        if ($method === 'set' || $method === 'add') {
            $this->forecourtReads->noteStored($arguments[0] ?? '', (string) ($arguments[2] ?? ''));
        }
        return $this->forecourtCache->$method(...$arguments);
    }

    public function __get(string $name)
    {
        return $this->forecourtCache->$name;
    }

    public function __set(string $name, $value): void
    {
        $this->forecourtOptionLists = [];
        $this->forecourtCache->$name = $value;
    }

    public function __isset(string $name): bool
    {
        return isset($this->forecourtCache->$name);
    }

    public function __unset(string $name): void
    {
        unset($this->forecourtCache->$name);
    }
}
