<?php
// PHP runs this before every script of the pool. It tags each response with its site, and purges that tag when
// WordPress changes something that visitors see. Scripts that are not WordPress never call the hooks.
// It is joined to the end of mark_private_pages.php.

namespace Forecourt;

final class Reporter
{
    /** Whenever these happen, visitors see it. */
    private const CHANGES = [
        'created_term', 'edited_term', 'delete_term', 'edit_attachment', 'delete_attachment', 'post_stuck',
        'post_unstuck', 'switch_theme', 'activated_plugin', 'deactivated_plugin', 'upgrader_process_complete',
        'customize_save_after', 'wp_update_nav_menu', 'deleted_user', 'woocommerce_update_product',
        'woocommerce_product_set_stock_status', 'woocommerce_variation_set_stock_status', 'forecourt_purge',
    ];
    /** These are "published" without being shown, some of them by a visitor's GET. */
    private const UNSEEN_TYPES = ['revision', 'oembed_cache', 'customize_changeset', 'user_request', 'scheduled-action'];
    private const BOOKKEEPING = '/^(_edit_|_oembed_|_pingme$|_encloseme$|_(site_)?transient_|cron$|.*\.lock$|action_scheduler_)/';
    private const PATIENCE_SECONDS = 10;

    private $tag;
    /** As it was asked for, before a plug-in could change it. */
    private $url;
    /** While this file exists, a change has not been purged. Any later request, cron's too, then tries again. */
    private $reminder;
    private $isChanged = false;
    private $marker;

    public function __construct(string $site)
    {
        $this->tag = "php:$site";
        $this->url = 'http://' . ($_SERVER['HTTP_HOST'] ?? '') . $_SERVER['REQUEST_URI'];
        $this->reminder = __DIR__ . '/unreported-' . md5($site);
        $this->marker = new PageMarker();
    }

    public function start(): void
    {
        header("Cache-Groups: \"$this->tag\"", false);
        $this->isChanged = is_file($this->reminder);
        // WordPress takes over whatever it finds here when it starts.
        $GLOBALS['wp_filter']['muplugins_loaded'][0][] = ['function' => [$this, 'watch'], 'accepted_args' => 0];
        // Before the first byte of the response, and again when all else has ended.
        header_register_callback(function () {
            $this->marker->mark();
            $this->report();
        });
        register_shutdown_function(function () {
            $this->marker->mark();
            $this->report();
            register_shutdown_function([$this, 'report']);
            register_shutdown_function([$this, 'withdrawPrivatePage']);
        });
    }

    public function watch(): void
    {
        $this->marker->watch();
        $this->when(self::CHANGES, 0, fn () => true);
        $this->when(['transition_post_status'], 3, fn ($new, $old, $post) =>
            in_array('publish', [$new, $old], true) && self::isShown($post));
        $this->when(['before_delete_post'], 1, fn ($id) => self::isPublished($id));
        $this->when(['added_post_meta', 'updated_post_meta', 'deleted_post_meta'], 3, fn ($ids, $post, $key) =>
            self::isEditorsWork($key, 'edit_posts') && self::isPublished($post));
        $this->when(['added_option', 'updated_option', 'deleted_option'], 1, fn ($name) =>
            self::isEditorsWork($name, 'edit_theme_options'));
        $this->when(['transition_comment_status'], 2, fn ($new, $old) => in_array('approved', [$new, $old], true));
        $this->when(['wp_insert_comment', 'edit_comment'], 1, fn ($id) =>
            wp_get_comment_status($id) === 'approved' && self::isPublished(get_comment($id)->comment_post_ID));
        // The block editor saves its preferences as a change to the user.
        $this->when(['profile_update'], 2, fn ($id, $old) => self::byline(get_userdata($id)) !== self::byline($old));
        $this->when(['updated_user_meta'], 3, fn ($id, $user, $key) => $key === 'description');
        // The rest of a cron run may take minutes.
        add_action('publish_future_post', [$this, 'report'], PHP_INT_MAX, 0);
        // Otherwise a visitor starts cron too, and holds its lock for a minute even if that start fails.
        if (isset($_SERVER['FORECOURT_CRON']) && !is_multisite()) {
            remove_action('init', 'wp_cron');
        }
    }

    public function report(): void
    {
        if (!$this->isChanged) {
            return;
        }
        $this->isChanged = false;
        // Taken away first, so that it cannot be another script's newer one.
        if (is_file($this->reminder)) {
            @unlink($this->reminder);
        }
        $answer = self::call('/purge', json_encode(['targets' => [['tag' => $this->tag]]]));
        if (strpos($answer, 'HTTP/1.1 200') !== 0) {
            touch($this->reminder);
            error_log("Forecourt did not purge $this->tag, and will be asked again: $answer");
        }
    }

    /** A page that has sent its headers early can no longer ask not to be stored. */
    public function withdrawPrivatePage(): void
    {
        if (!$this->marker->wasTooLate()) {
            return;
        }
        $answer = self::call('/purge', json_encode(['targets' => [['url' => $this->url]]], JSON_INVALID_UTF8_SUBSTITUTE));
        if (strpos($answer, 'HTTP/1.1 200') !== 0) {
            $this->isChanged = true;
            $this->report();
        }
    }

    private function when(array $actions, int $argumentCount, callable $isChange): void
    {
        foreach ($actions as $action) {
            add_action($action, function (...$arguments) use ($isChange) {
                $this->isChanged = $this->isChanged || $isChange(...$arguments);
            }, 10, $argumentCount);
        }
    }

    /** A plug-in's own types may feed its blocks and forms, but may as well be its log of visits. */
    private static function isShown($post): bool
    {
        $type = get_post_type_object($post->post_type);
        return $type && !in_array($type->name, self::UNSEEN_TYPES, true)
            && ($type->_builtin || $type->public || $type->publicly_queryable || self::isEditorsWork('', 'edit_posts'));
    }

    private static function isPublished($id): bool
    {
        $post = $id ? get_post($id) : null;
        return $post && get_post_status($post) === 'publish' && self::isShown($post);
    }

    /** Plug-ins write options and metadata all the time, to count views or to remember their own state. */
    private static function isEditorsWork($name, string $capability): bool
    {
        return ($_SERVER['REQUEST_METHOD'] !== 'GET' || isset($_GET['_wpnonce']) || isset($_GET['_method']))
            && ($_POST['action'] ?? '') !== 'heartbeat'
            && !defined('DOING_AUTOSAVE')
            && !preg_match(self::BOOKKEEPING, (string) $name)
            && did_action('set_current_user')
            && current_user_can($capability);
    }

    private static function byline($user): array
    {
        return $user ? [$user->display_name, $user->user_nicename, $user->user_url, $user->user_email] : [];
    }

    /** The answer's first line, or why there is none. */
    private static function call(string $path, string $body): string
    {
        // A socket's address holds about a hundred bytes, so a longer one is reached from its folder.
        $socket = (string) getenv('FORECOURT_CONTROL');
        $home = strlen($socket) > 100 ? getcwd() : false;
        $address = $home && @chdir(dirname($socket)) ? basename($socket) : $socket;
        $stream = @stream_socket_client("unix://$address", $code, $error, self::PATIENCE_SECONDS);
        $home && chdir($home);
        if (!$stream) {
            return $error;
        }
        stream_set_timeout($stream, self::PATIENCE_SECONDS);
        @fwrite($stream, "POST $path HTTP/1.1\r\nHost: forecourt\r\nContent-Length: " . strlen($body) . "\r\n\r\n$body");
        return trim((string) @fgets($stream)) ?: 'there was no answer';
    }
}

/** The file that PHP would have run in the place of this one: by the nearest `.user.ini`, or else by `php.ini`. */
function displaced_file(): string
{
    [$root, $name] = [$_SERVER['DOCUMENT_ROOT'] ?? '', ini_get('user_ini.filename')];
    $folder = dirname($_SERVER['SCRIPT_FILENAME']);
    for (; $name && strlen($folder) >= max(strlen($root), 2); $folder = dirname($folder)) {
        $settings = @is_file("$folder/$name") ? @parse_ini_file("$folder/$name") : [];
        if (isset($settings['auto_prepend_file'])) {
            return (string) $settings['auto_prepend_file'];
        }
    }
    return (string) get_cfg_var('auto_prepend_file');
}

if (isset($_SERVER['FORECOURT_SITE'])) {
    (new Reporter($_SERVER['FORECOURT_SITE']))->start();
}

// Outside any function, since its variables must be global.
if (displaced_file() !== '') {
    require displaced_file();
}
