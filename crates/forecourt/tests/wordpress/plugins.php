<?php
// Small stand-ins for popular plug-ins. Each uses the hooks, cookies and constants of its model. The option `stand_in`
// says which of them is active.

function show(string $text): void
{
    add_action('wp_footer', fn () => print("[$text]"));
}

function token_page(): void
{
    $when = $_GET['private'] ?? '';
    show('token ' . random_int(0, PHP_INT_MAX));
    if ($when === 'flushed') {
        add_action('wp_head', function () {
            wp_ob_end_flush_all();
            flush();
        });
    }
    if ($when !== '') {
        add_action($when === 'early' ? 'init' : 'wp_footer', fn () => define('DONOTCACHEPAGE', $when !== 'no'));
    }
}

/** It answers strangers as the option `gate` says. */
function site_password(): void
{
    add_action('template_redirect', function () {
        if (($_POST['password'] ?? '') === 'open') {
            setcookie('gate_pass', 'granted', 0, '/');
            wp_redirect(home_url('/'));
            exit;
        }
        if ($_SERVER['REMOTE_ADDR'] === '198.51.100.7' || ($_COOKIE['gate_pass'] ?? '') === 'granted' || is_home()) {
            return;
        }
        if (get_option('gate') === 'redirect') {
            wp_redirect(home_url('/?login'));
            exit;
        }
        exit('<title>Protected</title><form method="post"><input type="password" name="password"></form>');
    });
}

function shop(): void
{
    add_action('init', function () {
        do_action('woocommerce_init');
        $country = 'GB';
        $isLocated = get_option('woocommerce_default_customer_address') === 'geolocation';
        if ($isLocated && stripos($_SERVER['HTTP_USER_AGENT'] ?? '', 'bot') === false) {
            apply_filters('woocommerce_geolocate_ip', false, '', true, false);
            $byAddress = $_SERVER['REMOTE_ADDR'] === '198.51.100.7' ? 'FR' : 'US';
            $country = $_SERVER['HTTP_CF_IPCOUNTRY'] ?? $_SERVER['HTTP_X_COUNTRY_CODE'] ?? $byAddress;
        }
        show('price ' . ['GB' => 120, 'DE' => 119, 'FR' => 121, 'US' => 100][$country]);
    });
}

function coming_soon(): void
{
    add_action('template_redirect', function () {
        if (($_GET['woo-share'] ?? '') === 'key') {
            setcookie('woo-share', 'key', time() + 90 * DAY_IN_SECONDS, '/');
        } elseif (($_COOKIE['woo-share'] ?? '') !== 'key') {
            exit('<title>Coming soon</title>');
        }
    });
}

/** The URL names the language, except for the home page of the default one. */
function languages(): void
{
    add_action('template_redirect', function () {
        $preferred = $_COOKIE['pll_language'] ?? substr($_SERVER['HTTP_ACCEPT_LANGUAGE'] ?? 'en', 0, 2);
        $language = $_GET['lang'] ?? (is_home() ? $preferred : 'en');
        if (($_COOKIE['pll_language'] ?? '') !== $language) {
            setcookie('pll_language', $language, time() + YEAR_IN_SECONDS, '/');
        }
        if ($language !== 'en' && !isset($_GET['lang'])) {
            wp_redirect(home_url("/?lang=$language"));
            exit;
        }
        show("language $language");
    });
}

if (get_option('stand_in')) {
    get_option('stand_in')();
}
