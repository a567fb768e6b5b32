<?php

namespace Forecourt;

/**
 * Ties the rest together for one request: it tags the response with what was read, and purges what was changed.
 *
 * PHP-FPM starts it before every script of the pool. Scripts that are not WordPress never call its hooks.
 */
final class Reporter
{
    /** How long after an upgrade the PHP-FPM of the release before may still be finishing its scripts. */
    private const HANDOVER_SECONDS = 600;

    /** Earlier releases gave every page this tag and no other, and purged it for every change. */
    private string $siteTag;
    /** As it was asked for, before a plug-in could change it. */
    private string $url;
    private PageMarker $marker;
    private Purger $purger;
    private ?Recorder $recorder = null;
    /** @var string[] The header lines that stand until the render's reads are known. */
    private array $provisional = [];
    private bool $isWordPress = false;
    private bool $hasEnded = false;
    private bool $hasSentHeaders = false;

    public function __construct(string $site)
    {
        $this->siteTag = "php:$site";
        $this->url = 'http://' . ($_SERVER['HTTP_HOST'] ?? '') . $_SERVER['REQUEST_URI'];
        $this->marker = new PageMarker();
        // The query may hold a secret.
        $cause = $_SERVER['REQUEST_METHOD'] . ' ' . substr(explode('?', $_SERVER['REQUEST_URI'])[0], 0, 100);
        $this->purger = new Purger(new Control((string) getenv('FORECOURT_CONTROL')), $cause, $this->siteTag);
    }

    public function start(): void
    {
        $this->addProvisional("Cache-Groups: \"$this->siteTag\"");
        // WordPress takes over whatever it finds here when it starts. It reads `siteurl` before it loads any plug-in.
        $hooks = [['query', PHP_INT_MAX, 'noteStatement'], ['pre_option_siteurl', 0, 'begin'], ['muplugins_loaded', 0, 'watch']];
        foreach ($hooks as [$hook, $priority, $method]) {
            $GLOBALS['wp_filter'][$hook][$priority][] = ['function' => [$this, $method], 'accepted_args' => 1];
        }
        header_register_callback(fn () => $this->completeHeaders());
        register_shutdown_function(function (): void {
            $this->hasEnded = true;
            $this->marker->mark();
            $this->purger->purge();
            // This runs after the functions that WordPress and its plug-ins have registered.
            register_shutdown_function(fn () => $this->finish());
        });
    }

    /** The filter `query`. */
    public function noteStatement($sql)
    {
        if (is_string($sql) && isset($GLOBALS['wpdb']) && !$this->purger->noteStatement($sql) && $this->recorder) {
            $this->recorder->noteQuery($sql);
        }
        return $sql;
    }

    /** A filter that changes nothing. It runs once WordPress has its database and its object cache. */
    public function begin($value = null)
    {
        if ($this->isWordPress) {
            return $value;
        }
        $this->isWordPress = true;
        remove_filter('pre_option_siteurl', [$this, 'begin'], 0);
        $this->purger->writes->watchHooks();
        $this->addProvisional(Dependencies::tagHeader(Dependencies::wholeSite(Table::currentPrefix())));
        // WordPress does not render the whole page for a HEAD.
        $isPage = $_SERVER['REQUEST_METHOD'] === 'GET' && defined('WP_USE_THEMES')
            && !preg_grep('/^wordpress_logged_in_/', array_keys($_COOKIE));
        // Looking for leftovers takes a query, which a page is spared if cron's request will do it.
        if (!$isPage || !isset($_SERVER['FORECOURT_CRON'])) {
            $this->purger->purgeLeftovers();
        }
        if ($isPage) {
            $this->recorder = new Recorder();
        }
        return $value;
    }

    /** The action `muplugins_loaded`. */
    public function watch(): void
    {
        $this->begin();
        $this->marker->watch();
        // The rest of a cron run may take minutes.
        add_action('publish_future_post', fn () => $this->purger->purge(), PHP_INT_MAX, 0);
        // Otherwise a visitor starts cron too, and holds its lock for a minute even if that start fails.
        if (isset($_SERVER['FORECOURT_CRON']) && !is_multisite()) {
            remove_action('init', 'wp_cron');
        }
    }

    /** Runs before the first byte of the response, so that an editor gets the answer only after the purge. */
    private function completeHeaders(): void
    {
        if ($this->hasSentHeaders) {
            return;
        }
        $this->hasSentHeaders = true;
        $this->marker->mark();
        $this->purger->purge();
        if (!$this->isWordPress) {
            return;
        }
        header('Forecourt-Changes: ' . ($this->purger->writes->hasWritten ? 'wrote' : 'reported'));
        // Forecourt lets a credential that WordPress has accepted go first in its queue.
        if (did_action('auth_cookie_valid')) {
            header('Forecourt-Login: ' . LOGGED_IN_COOKIE);
        } elseif (did_action('application_password_did_authenticate')) {
            header('Forecourt-Login: Authorization');
        }
        // Tags on a 304 would replace those of the stored page.
        if (http_response_code() === 304) {
            array_map([self::class, 'removeHeader'], $this->provisional);
            return;
        }
        if (!$this->recorder) {
            return;
        }
        if (!$this->hasEnded) {
            $this->recorder->fallBack('the page was sent before its render ended');
        }
        $lines = $this->recorder->headers();
        $this->recorder = null;
        foreach (self::isHandingOver() ? array_slice($this->provisional, 1) : $this->provisional as $line) {
            self::removeHeader($line);
        }
        foreach ($lines as $line) {
            header($line, false);
        }
    }

    private function finish(): void
    {
        $this->purger->finish();
        // A response with no body sends its headers only when WordPress's objects are gone.
        if (!headers_sent()) {
            $this->completeHeaders();
        }
        // A page that has sent its headers early can no longer ask not to be stored.
        if ($this->marker->wasTooLate()) {
            $this->purger->purgeUrl($this->url);
        }
    }

    private function addProvisional(string $line): void
    {
        if (!headers_sent()) {
            header($this->provisional[] = $line, false);
        }
    }

    /** Removes one line, and keeps those that a plug-in has sent under the same name. */
    private static function removeHeader(string $line): void
    {
        $name = explode(':', $line)[0];
        $others = array_diff(preg_grep("/^$name:/i", headers_list()), [$line]);
        header_remove($name);
        foreach ($others as $other) {
            header($other, false);
        }
    }

    /** Whether the script of an earlier release may still be running, whose purges name only `siteTag`. */
    private static function isHandingOver(): bool
    {
        return time() - (int) @filemtime(__FILE__) < self::HANDOVER_SECONDS && glob(__DIR__ . '/report-changes-*.php');
    }
}
