<?php
// A persistent object cache: WordPress's own, kept in a file from one request to the next, which take turns.

function restored_object_cache(): WP_Object_Cache
{
    $file = fopen(dirname(ABSPATH) . '/tmp/object-cache', 'c+');
    flock($file, LOCK_EX);
    $cache = new WP_Object_Cache();
    $cache->cache = unserialize(stream_get_contents($file)) ?: [];
    register_shutdown_function(function () use ($file, $cache): void {
        ftruncate($file, 0);
        rewind($file);
        fwrite($file, serialize(array_diff_key($cache->cache, array_flip(['counts', 'plugins', 'themes', 'theme_json']))));
        flock($file, LOCK_UN);
    });
    return $cache;
}

eval('?>' . str_replace('new WP_Object_Cache()', 'restored_object_cache()', file_get_contents(ABSPATH . WPINC . '/cache.php')));
