<?php

namespace Forecourt;

/**
 * Takes the place of WordPress's object cache during a render, and tells `ObjectReads` what is read from it.
 *
 * WordPress looks there for every post, term, comment and user, whether or not the cache is persistent.
 */
final class WatchedCache
{
    private object $forecourtCache;
    private ObjectReads $forecourtReads;

    public function __construct(object $cache, ObjectReads $reads)
    {
        $this->forecourtCache = $cache;
        $this->forecourtReads = $reads;
    }

    public function get($key, $group = 'default', $force = false, &$found = null, ...$more)
    {
        // Most calls are for options, which a filter reports.
        if ($group === 'options') {
            return $this->forecourtCache->get($key, $group, $force, $found);
        }
        $value = $this->forecourtCache->get($key, $group, $force, $found, ...$more);
        if ($this->forecourtReads->mayUse($key, (string) $group, $value)) {
            return $value;
        }
        return $found = false;
    }

    public function get_multiple($keys, $group = 'default', ...$more)
    {
        return $this->forecourtReads->usable($this->forecourtCache->get_multiple($keys, $group, ...$more), (string) $group);
    }

    public function __call(string $method, array $arguments)
    {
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
