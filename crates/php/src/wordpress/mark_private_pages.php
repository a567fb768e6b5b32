<?php
// WordPress's plug-ins tell a page cache in PHP when a page is not for everybody. This says it in the response's headers.
//
// A pool's own PHP-FPM runs it before every script. Under any other PHP, copy it into `wp-content/mu-plugins`.

namespace Forecourt;

if (!class_exists(PageMarker::class, false)) {
    final class PageMarker
    {
        /** So much of a page is held back, because a plug-in may speak up as late as in the footer. */
        private const HELD_BYTES = 2 << 20;
        /** WooCommerce believes these before it looks the address up. The profile keeps a copy for each value. */
        private const COUNTRY_HEADERS = ['HTTP_CF_IPCOUNTRY', 'HTTP_X_COUNTRY_CODE'];

        private $isHeld = false;
        private $isMarked = false;
        private $wasLocated = false;
        private $locationMode = '';

        /** Call it once WordPress has its hooks. */
        public function watch(): void
        {
            add_filter('woocommerce_geolocate_ip', function ($country) {
                $this->wasLocated = true;
                return $country;
            });
            add_action('woocommerce_init', function () {
                $this->locationMode = get_option('woocommerce_default_customer_address');
            });
            $isPage = defined('WP_USE_THEMES') && in_array($_SERVER['REQUEST_METHOD'] ?? '', ['GET', 'HEAD'], true);
            if ($isPage && strpos($_SERVER['HTTP_ACCEPT'] ?? '', 'text/event-stream') === false) {
                $this->holdOutput();
            }
        }

        /** Call it just before the headers are sent. */
        public function mark(): void
        {
            if ($this->isMarked || headers_sent()) {
                return;
            }
            $cause = $this->whyPrivate();
            if ($cause !== null) {
                $this->isMarked = true;
                // Only Forecourt sees this header. It counts for more than `Cache-Control`, and less than LiteSpeed's.
                header("Surrogate-Control: no-store, cause=\"$cause\"");
                header_remove('X-LiteSpeed-Cache-Control');
            } elseif (self::followsBrowsersLanguage() && !in_array('Vary: Accept-Language', headers_list(), true)) {
                header('Vary: Accept-Language', false);
            }
        }

        /** Whether a stranger's page turned out to be private only after its headers had gone. */
        public function wasTooLate(): bool
        {
            $isMember = function_exists('is_user_logged_in') && did_action('set_current_user') && is_user_logged_in();
            return $this->isHeld && !$this->isMarked && headers_sent() && $this->whyPrivate() !== null && !$isMember;
        }

        private function holdOutput(): void
        {
            // Ours takes the place of the buffer of `output_buffering`, so that one `ob_flush()` still sends everything.
            $lowest = ob_get_level() === 1 ? ob_get_status() : [];
            if (($lowest['name'] ?? '') === 'default output handler' && $lowest['chunk_size'] && !$lowest['buffer_used']) {
                ob_end_clean();
            }
            $this->isHeld = ob_start(function (string $output): string {
                $this->mark();
                return $output;
            }, self::HELD_BYTES);
        }

        private function whyPrivate(): ?string
        {
            if (defined('DONOTCACHEPAGE') && DONOTCACHEPAGE) {
                return 'DONOTCACHEPAGE';
            }
            if ($this->dependsOnAddress()) {
                return 'geolocation';
            }
            // Polylang does not choose a language for somebody who has followed a link within the site.
            $isInner = strpos($_SERVER['HTTP_REFERER'] ?? '', '://' . ($_SERVER['HTTP_HOST'] ?? '')) !== false;
            return $isInner && self::followsBrowsersLanguage() ? 'Referer' : null;
        }

        private function dependsOnAddress(): bool
        {
            // In this mode WooCommerce puts the location into the URL.
            if ($this->locationMode === 'geolocation_ajax') {
                return false;
            }
            // It does not locate crawlers, and their page must not become the copy for their country.
            if (!$this->wasLocated) {
                return $this->locationMode === 'geolocation';
            }
            return !array_filter(self::COUNTRY_HEADERS, fn (string $name): bool => !empty($_SERVER[$name]));
        }

        /** On a first visit to the home page, Polylang goes by `Accept-Language`. It says so only if it redirects. */
        private static function followsBrowsersLanguage(): bool
        {
            return !isset($_COOKIE['pll_language'])
                && preg_grep('/^Set-Cookie: pll_language=/i', headers_list())
                && strtok($_SERVER['REQUEST_URI'], '?') === rtrim(dirname($_SERVER['SCRIPT_NAME']), '/') . '/';
        }
    }
}

// As a must-use plug-in, unless the pool's own PHP-FPM has started a marker already.
if (function_exists('add_action') && !class_exists(Reporter::class, false)) {
    (function (PageMarker $marker): void {
        $marker->watch();
        header_register_callback([$marker, 'mark']);
    })(new PageMarker());
}
