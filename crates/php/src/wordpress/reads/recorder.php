<?php

namespace Forecourt;

/** Records what a render reads, through WordPress's hooks, its object cache and its queries. */
final class Recorder
{
    /** The counts in `$wp_filters` came with this version. */
    private const OLDEST_WORDPRESS = '6.1';
    /** A theme gets a term when its templates are first edited. Until then these find nothing, whatever posts exist. */
    private const FOR_UNEDITED_THEME = '/ AND \(\s+0 = 1\s+\) AND [(\w]+\.post_type = \'wp_(template|template_part|global_styles)\'/';
    /** These run their queries for the object cache, or for a hook that tells us more than the query does. */
    private const LOADERS = [
        'WP_Post::get_instance' => 1, '_prime_post_caches' => 1, '_prime_post_parent_id_caches' => 1,
        'WP_Term::get_instance' => 1, '_prime_term_caches' => 1, 'WP_Term_Query::get_terms' => 1,
        'WP_Comment::get_instance' => 1, '_prime_comment_caches' => 1, 'WP_User::get_data_by' => 1, 'cache_users' => 1,
        'update_meta_cache' => 1, 'get_option' => 1, 'wp_load_alloptions' => 1, 'wp_prime_option_caches' => 1,
        'add_option' => 1, 'update_option' => 1, 'delete_option' => 1, 'get_network_option' => 1,
        'wp_prime_network_option_caches' => 1, 'wp_load_core_site_options' => 1, 'WP_Query::set_found_posts' => 1,
    ];

    private Dependencies $page;
    private Callers $callers;
    private ObjectReads $objects;
    private QueryReads $queries;
    private ?WatchedCache $cache = null;
    private ?object $originalCache = null;
    /** @var array<array{\WP_Query, string, int}> Each query for posts, with its table prefix and its level. */
    private array $postQueries = [];

    public function __construct()
    {
        $this->page = new Dependencies();
        $this->callers = new Callers();
        $this->objects = new ObjectReads($this->page, $this->callers);
        $this->queries = new QueryReads($this->page);
        if (version_compare($GLOBALS['wp_version'], self::OLDEST_WORDPRESS, '<')) {
            $this->page->fallBack('WordPress is older than ' . self::OLDEST_WORDPRESS);
            return;
        }
        $this->watchCache();
        $this->watchOptionsAndFields();
        $this->watchLists();
    }

    /** Call it for each query that writes nothing. */
    public function noteQuery(string $sql): void
    {
        $caller = Callers::ofQuery();
        if (isset(self::LOADERS[$caller]) || preg_match('/^\s*(SHOW|DESC|SET|SELECT FOUND_ROWS)/i', $sql)) {
            return;
        }
        // Its queries for the comments in a feed come with no hook.
        if ($caller === 'WP_Query::get_posts' && !preg_match('/^SELECT +(DISTINCT +)?\w+\.comment_ID /', $sql)) {
            return;
        }
        // A feed's `Last-Modified` is the time of the site's last edit. An older one is still right for the same feed.
        if ($caller === '_get_last_post_time' && did_action('parse_request') && !did_action('send_headers') && is_feed()) {
            return;
        }
        $this->queries->note(new Statement($sql), $caller === 'get_pages' ? $this->callers->level($caller) : Dependencies::ALL);
    }

    /** @return string[] The header lines for a render that has ended. */
    public function headers(): array
    {
        if (($GLOBALS['wp_object_cache'] ?? null) !== $this->cache) {
            $this->page->fallBack('the object cache cannot be watched');
        }
        $this->noteOptions();
        foreach ($this->postQueries as [$query, $prefix, $level]) {
            $this->notePostsOf($query, $prefix, $level);
        }
        $subject = $GLOBALS['wp_the_query']->queried_object ?? null;
        if ($subject instanceof \WP_Post) {
            $this->page->addPost(Table::currentPrefix(), (int) $subject->ID, Dependencies::ALL);
        } elseif ($subject instanceof \WP_Term) {
            $this->page->addTerm(Table::currentPrefix(), (int) $subject->term_id, Dependencies::ALL);
        }
        if (is_multisite()) {
            $this->page->add((new Table($GLOBALS['wpdb']->blogs))->wholeName());
        }
        $lines = $this->page->headers();
        // A plug-in that looks at the object cache when the script ends expects to find its own.
        if (($GLOBALS['wp_object_cache'] ?? null) === $this->cache) {
            $GLOBALS['wp_object_cache'] = $this->originalCache;
        }
        return $lines;
    }

    public function fallBack(string $reason): void
    {
        $this->page->fallBack($reason);
    }

    private function notePostsOf(\WP_Query $query, string $prefix, int $level): void
    {
        foreach (is_array($query->posts) ? $query->posts : [] as $post) {
            if ($post instanceof \WP_Post) {
                $this->page->addPost($prefix, (int) $post->ID, $level);
            }
        }
    }

    /** WordPress counts each filter that it applies, and has one for each option. That costs less than a hook would. */
    private function noteOptions(): void
    {
        $filters = implode("\n", array_keys($GLOBALS['wp_filters'] ?? []));
        preg_match_all('/^pre_option_\K.+/m', $filters, $names);
        $options = array_fill_keys($names[0], true);
        // The counts do not say which site of a network was asked.
        foreach ($this->page->options as &$ofSite) {
            $ofSite += $options;
            unset($ofSite['_transient_is_multi_author']);
        }
    }

    private function watchCache(): void
    {
        $original = $GLOBALS['wp_object_cache'] ?? null;
        // A drop-in with a class of another name may well check for that class.
        if (is_object($original) && get_class($original) === 'WP_Object_Cache') {
            $this->originalCache = $original;
            $GLOBALS['wp_object_cache'] = $this->cache = new WatchedCache($original, $this->objects);
            wp_cache_get('forecourt', 'themes');
        }
        if (!$this->objects->hasSeenARead) {
            $this->page->fallBack('the object cache cannot be watched');
        }
    }

    private function watchOptionsAndFields(): void
    {
        $page = $this->page;
        $page->options[Table::currentPrefix()] = [];
        $this->observe('switch_blog', 1, function () use ($page): void {
            $page->options[Table::currentPrefix()] ??= [];
            $this->objects->wholePosts = [];
        });
        add_filter('get_post_metadata', function ($value, $id = 0) use ($page) {
            $page->postMeta[$GLOBALS['wpdb']->prefix][(int) $id] = true;
            return $value;
        }, 10, 2);
        foreach (['term', 'user'] as $kind) {
            add_filter("get_{$kind}_metadata", function ($value, $id = 0, $key = '') use ($page, $kind) {
                $prefix = $kind === 'user' ? Table::basePrefix() : Table::currentPrefix();
                $key = is_scalar($key) ? $key : '';
                $page->addOneOf("$prefix $kind field $key", "$prefix $kind $id field $key", 12);
                return $value;
            }, 10, 3);
        }
        $this->observe('get_comments_number', 2, function ($count, $post = null) use ($page): void {
            $page->addCommentsOn(Table::currentPrefix(), (int) (is_numeric($post) ? $post : get_post($post)->ID ?? 0));
        });
        // WordPress drops this transient whenever a post is saved, so it is taken for the query behind it.
        $this->observe('is_multi_author', 1, function () use ($page): void {
            $prefix = Table::currentPrefix();
            $page->add(PostLists::name($prefix, true, 'type post'));
            $page->add(PostLists::name($prefix, true, 'type post', 'post_author'));
        });
    }

    private function watchLists(): void
    {
        $this->observe('posts_pre_query', 2, fn ($results, $query) => $this->notePostQuery($results, $query));
        $this->observe('terms_pre_query', 2, fn ($results, $query) => $this->noteTermQuery($results, $query));
        foreach (['comments_pre_query', 'users_pre_query'] as $filter) {
            $this->observe($filter, 1, fn ($results) => $this->noteAnswerFromPlugin($results));
        }
        $this->observe('the_posts', 1, fn () => $this->objects->ignoresPosts = false);
        $this->observe('send_headers', 1, function (): void {
            $this->objects->ignoresPosts = false;
            $this->objects->forget('timeinfo');
        });
        $this->observe('get_calendar', 1, fn () => $this->queries->endAtMidnight());
        // With these settings, some of the functions that `Callers` knows for showing links show more.
        $this->observe('render_block_core/latest-posts', 2, function ($html, $block = []): void {
            $this->page->linksShowBodies = $this->page->linksShowBodies || !empty($block['attrs']['displayPostContent']);
        });
        $this->observe('wp_sitemaps_posts_entry', 1, function ($entry): void {
            $this->page->linksShowBodies = $this->page->linksShowBodies || count((array) $entry) > 1;
        });
        $this->observe('wp_list_pages', 2, function ($html, $settings = []): void {
            if (!empty($settings['walker']) || !empty($settings['show_date'])) {
                $this->page->linksShowBodies = true;
                $this->page->add(PostLists::name(Table::currentPrefix(), true, 'type *', 'anything'));
            }
        });
        // A classic theme's templates get the posts of the main query themselves.
        $this->observe('template_include', 1, function ($template): void {
            if (basename((string) $template) !== 'template-canvas.php') {
                $this->notePostsOf($GLOBALS['wp_the_query'], Table::currentPrefix(), Dependencies::ALL);
            }
        });
        // These show all of their posts. Knowing that early saves a look at the stack for each use of one.
        $this->observe('template_redirect', 1, function (): void {
            if (is_singular() || (is_feed() && !is_comment_feed())) {
                $this->notePostsOf($GLOBALS['wp_the_query'], Table::currentPrefix(), Dependencies::ALL);
            }
        });
    }

    /** The filter `posts_pre_query`. It runs even if the result is cached, or if filters are suppressed. */
    private function notePostQuery($results, \WP_Query $query): void
    {
        // WordPress asks for the latest posts even for these, and does not show them.
        $isUnused = $query->get('sitemap') || $query->get('sitemap-stylesheet') || $query->is_robots() || $query->is_favicon();
        if ($isUnused && $query->is_main_query()) {
            $this->objects->ignoresPosts = true;
            return;
        }
        $this->noteAnswerFromPlugin($results);
        if (preg_match(self::FOR_UNEDITED_THEME, (string) $query->request)) {
            return;
        }
        $this->queries->note(new Statement((string) $query->request), Dependencies::UNUSED);
        $this->postQueries[] = [$query, Table::currentPrefix(), $this->callers->level('get_posts')];
    }

    /** The filter `terms_pre_query`. The terms that a query finds are then read from the object cache. */
    private function noteTermQuery($results, \WP_Term_Query $query): void
    {
        $this->noteAnswerFromPlugin($results);
        [$prefix, $asked] = [Table::currentPrefix(), $query->query_vars];
        $joins = substr_count((string) $query->request, 'JOIN ');
        if ($joins > (empty($asked['object_ids']) ? 1 : 2) || substr_count((string) $query->request, 'SELECT') > 1) {
            $this->noteJoinedTables(new Statement((string) $query->request), $asked);
        }
        $isCounted = !empty($asked['hide_empty']) || ($asked['orderby'] ?? '') === 'count';
        if (!empty($asked['object_ids'])) {
            $level = $this->objects->ignoresPosts ? Dependencies::UNUSED : min(Dependencies::LINK, $this->callers->level('get_terms'));
            foreach ((array) $asked['object_ids'] as $id) {
                $this->page->addPost($prefix, (int) $id, $level);
            }
            $isFiltered = array_filter(array_intersect_key($asked, array_flip(['slug', 'name', 'search', 'name__like', 'parent', 'number'])));
            if (!$isFiltered && ($asked['orderby'] ?? '') !== 'count') {
                return;
            }
        } elseif (!$isCounted && ($names = self::namesOfTerms($prefix, $asked))) {
            foreach ($names as $name) {
                $this->page->addOneOf("$prefix taxonomy *", $name);
            }
            return;
        }
        foreach ((array) ($asked['taxonomy'] ?: '*') as $taxonomy) {
            $this->page->add("$prefix taxonomy $taxonomy");
            $this->page->describe('lists of', $taxonomy === '*' ? 'terms' : $taxonomy);
            // A list of terms may show their counts, unlike a search for one.
            if ($isCounted || empty($asked['name'])) {
                $this->page->add("$prefix counts $taxonomy");
            }
        }
    }

    /** @return string[] The names of the terms that a query asks for one by one, if it does. */
    private static function namesOfTerms(string $prefix, array $asked): array
    {
        if (!empty($asked['slug'])) {
            return array_map(fn ($slug): string => "$prefix term named " . strtolower(sanitize_title($slug)), (array) $asked['slug']);
        }
        if (!empty($asked['include'])) {
            return array_map(fn (int $id): string => "$prefix term $id", wp_parse_id_list($asked['include']));
        }
        $ids = array_filter(wp_parse_id_list($asked['term_taxonomy_id'] ?? []));
        return array_map(fn (int $id): string => "$prefix term with taxonomy ID $id", $ids);
    }

    /** A query for terms may also go by their fields, or by whatever a plug-in has joined to it. */
    private function noteJoinedTables(Statement $query, array $asked): void
    {
        $kinds = array_map(fn (Table $table): string => $table->kind, $query->tables());
        if (array_diff($kinds, ['terms', 'term_taxonomy', 'termmeta', empty($asked['object_ids']) ? 'terms' : 'term_relationships'])) {
            $this->queries->note($query, Dependencies::UNUSED);
            return;
        }
        foreach ((array) ($asked['taxonomy'] ?: '*') as $taxonomy) {
            $this->page->add(Table::currentPrefix() . " fields in $taxonomy");
        }
    }

    /** A search server, for one, may answer a query from data that we never see. */
    private function noteAnswerFromPlugin($results): void
    {
        if ($results !== null) {
            $this->page->fallBack('a plug-in answered a query itself');
        }
    }

    /** Adds a filter that changes nothing. A plug-in may apply it with any arguments, and that must not break its page. */
    private function observe(string $hook, int $argumentCount, callable $observer): void
    {
        add_filter($hook, function ($value = null, ...$more) use ($observer) {
            try {
                $observer($value, ...$more);
            } catch (\Error $error) {
                $this->page->fallBack('a plug-in used a hook in an unknown way');
            }
            return $value;
        }, PHP_INT_MAX, $argumentCount);
    }
}
