//! The profiles for PHP applications, in front of an origin that answers as each is known to.

use crate::harness::{Answer, Ask, Scenario, Setup, answer, ask, get, redirect};

const NO_CACHE: &str = "no-cache, must-revalidate, max-age=0";

/// Whether the home page had to be fetched anew after this exchange.
#[track_caller]
fn flushes(site: &Scenario, request: Ask, reply: Answer) -> bool {
    let is_stored = |site: &Scenario| site.get(get("/").only_if_cached()).head.status.0 == 200;
    if !is_stored(site) {
        site.fetch("/", answer(200, "home").cache_control("public, max-age=600"));
    }
    site.fetch(request, reply);
    !is_stored(site)
}

#[test]
fn wordpress_gets_a_lifetime_only_for_pages_about_which_it_says_nothing() {
    let site = Scenario::start("profile = 'wordpress'");
    site.fetch("/", answer(200, "home"));
    let browsing = "wordpress_test_cookie=WP; wp-settings-1=x; _ga=1";
    site.get(get("/?utm_source=x&fbclid=y").cookie(browsing)).assert_hit();
    for _ in 0..2 {
        site.fetch("/basket/", answer(200, "yours").cache_control(NO_CACHE)).assert_reason("no-cache");
    }
    site.fetch("/brief/", answer(200, "old").cache_control("max-age=5"));
    site.advance(30);
    site.fetch("/brief/", answer(200, "new")).assert_body("new");
    site.get("/").assert_hit();
}

#[test]
fn the_store_api_bypasses_the_cache_after_a_rewrite_to_the_front_controller() {
    let site =
        Scenario::start("profile = 'wordpress'\n[[site.route]]\npath = '/wp-json/'\nrewrite = '/index.php'");
    for _ in 0..2 {
        let cart = site.send("/wp-json/wc/store/v1/cart");
        site.origin.expect("GET /index.php").reply(answer(200, "yours"));
        cart.reply().assert_reason("bypass");
    }
}

#[test]
fn a_shoppers_cookies_and_queries_bypass_the_cache() {
    let site = Scenario::start("profile = 'wordpress'");
    site.fetch("/", answer(200, "home"));
    for name in [
        "woocommerce_cart_hash",
        "woocommerce_items_in_cart",
        "wp_woocommerce_session_ab",
        "woocommerce_recently_viewed",
        "store_notice1",
    ] {
        site.fetch(get("/").cookie(&format!("{name}=1")), answer(200, "")).assert_reason("bypass-cookie");
    }
    for target in ["/?add-to-cart=7", "/?remove_item=a", "/?wc-ajax=get_refreshed_fragments"] {
        site.fetch(target, answer(200, "")).assert_reason("bypass-query");
    }
    site.get("/").assert_hit().assert_body("home");
}

#[test]
fn wordpress_edits_are_told_from_heartbeats_autosaves_and_strangers() {
    let site = Scenario::start("profile = 'wordpress'");
    let editor = |method, target| ask(method, target).cookie("wordpress_logged_in_ab=1");
    let (rest, plain) = (|| answer(200, "{}").header("X-WP-Nonce", "n"), || answer(200, ""));
    let ajax = |body: &str| editor("POST", "/wp-admin/admin-ajax.php").body(body);
    for (request, reply, is_edit) in [
        (editor("POST", "/wp-json/wp/v2/posts/7?_locale=user"), rest(), true),
        (editor("GET", "/wp-json/wp/v2/posts/7?_method=PUT"), rest(), true),
        (editor("POST", "/index.php?rest_route=%2Fbatch%2Fv1"), rest(), true),
        (editor("POST", "/wp-admin/post.php"), redirect("/wp-admin/post.php?message=1"), true),
        (
            editor("GET", "/wp-admin/comment.php?action=approvecomment&_wpnonce=n"),
            redirect("/wp-admin/"),
            true,
        ),
        (ajax(&format!("title={}&action=inline-save", "x".repeat(40_000))), plain(), true),
        (editor("GET", "/wp-json/wp/v2/posts/7"), rest(), false),
        (editor("POST", "/wp-json/wp/v2/posts/7/autosaves"), rest(), false),
        (
            editor("POST", "/index.php?rest_route=%2Fwp%2Fv2%2Fposts%2F7%2Fautosaves&_locale=user"),
            rest(),
            false,
        ),
        (editor("POST", "/wp-json/wp/v2/users/me"), rest(), false),
        (editor("POST", "/wp-json/batch/v1"), answer(207, "{}"), false),
        (ajax("data=%26action%3Dinline-save&action=heartbeat"), plain(), false),
        (ajax("action=inline-save"), answer(400, "0"), false),
        (editor("POST", "/wp-admin/post.php"), redirect("/?p=7&preview=true"), false),
        (editor("POST", "/wp-admin/post.php"), redirect("/wp-login.php?reauth=1"), false),
        (ask("POST", "/xmlrpc.php").body("<methodName>wp.newPost</methodName>"), plain(), false),
    ] {
        let line = format!("{:?}", request.request);
        assert_eq!(flushes(&site, request, reply), is_edit, "{line}");
    }
}

#[test]
fn cron_is_asked_for_at_its_interval_and_its_failure_is_logged() {
    let site = Scenario::start(
        "profile = 'wordpress'\nhosts = ['*.example.test', 'example.test']\ncron.every = '10m'",
    );
    let next = || site.while_time_passes(|| site.origin.expect("GET /wp-cron.php"));
    let exchange = next();
    assert_eq!(exchange.header("Host"), Some("example.test"));
    exchange.reply(answer(200, "").cache_control("max-age=86400"));
    next().reply(answer(500, ""));
    site.wait_for_log("the cron page of *.example.test answered 500");
}

#[test]
fn a_users_own_settings_win_but_reasons_to_bypass_and_guards_add_up() {
    let site = Scenario::start(
        "profile = 'wordpress'\nrate = '1000/s'\ncache = { default_ttl = '5s', bypass = false, bypass_cookies = 'mine' }\n\
         [[site.route]]\npath = '/wp-content/debug.log'\nrespond = 'open'\n\
         [[site.route]]\npath = '/wp-login.php'\nrespond = 'form'\nrate = '1000/s'",
    );
    assert!(site.fetch("/", answer(200, "")).cache_status().contains("ttl=5;"));
    for cookie in ["mine=1", "wp-postpass_ab=1"] {
        site.fetch(get("/").cookie(cookie), answer(200, "")).assert_reason("bypass-cookie");
    }
    site.fetch("/wp-admin/", answer(200, "")).assert_reason("bypass");
    site.get("/wp-content/debug.log").assert_body("open");
    site.get("/wp-content/uploads/wc-logs/a.log").assert_status(404);
    (0..20).for_each(|_| _ = site.get("/wp-login.php").assert_body("form"));
    site.get("/wp-login.php").assert_status(429);
}

#[test]
fn wordpress_serves_no_dump_or_backup_but_uploads_and_sitemaps() {
    let hidden = [
        "dump.sql",
        "old/Blog.SQL.gz",
        "backup.tar.gz",
        "site.zip",
        "wp-content/uploads.zip",
        "wp-content/uploads/backups/db.sql",
        "wp-content/ai1wm-backups/blog.wpress",
        "notes.txt.bak",
    ];
    let served =
        ["sitemap.xml.gz", "downloads/kit.zip", "wp-content/uploads/2020/01/lesson.sql", "robots.txt"];
    let site = Scenario::with_files("profile = 'wordpress'\nroot = 'public'", &[("public/index.html", "")]);
    for (names, status) in [(&hidden[..], 404), (&served, 200)] {
        for name in names {
            site.write(&format!("public/{name}"), "content");
            site.get(&*format!("/{name}")).assert_status(status);
        }
    }
}

#[test]
fn drupal_caches_what_it_marks_for_guests_and_shows_a_saved_form() {
    let files = &[("public/core/core.services.yml", "secret"), ("public/core/a.css", "css")];
    let site = Scenario::with(Setup::site("profile = 'drupal'\nroot = 'public'").with_files(files));
    site.get("/core/core.services.yml").assert_status(404);
    site.get("/core/a.css").assert_body("css");
    site.fetch("/a", answer(200, "a").cache_control("max-age=600, public").header("Vary", "Cookie"));
    site.get(get("/a").cookie("_ga=1")).assert_hit();
    let session = format!("SSESS{}=1", "0a".repeat(16));
    site.fetch(get("/a").cookie(&session), answer(200, "")).assert_reason("bypass-cookie");
    let save = || ask("POST", "/node/1/edit").cookie(&session);
    assert!(!flushes(&site, save(), answer(200, "the form, with errors")));
    assert!(flushes(&site, save(), answer(303, "").header("Location", "/node/1")));
}

#[test]
fn joomla_keeps_a_guests_session_and_shows_a_saved_article() {
    let site = Scenario::start("profile = 'joomla'");
    let pending = site.send(get("/a").cookie("0123abcd=session"));
    let exchange = site.origin.next();
    assert_eq!(exchange.header("Cookie"), Some("0123abcd=session"));
    exchange.reply(answer(200, "a form's token"));
    pending.reply().assert_reason("cookie");
    site.fetch(get("/a").cookie("joomla_user_state=logged_in"), answer(200, ""))
        .assert_reason("bypass-cookie");
    let save = || ask("POST", "/administrator/index.php");
    assert!(!flushes(&site, save(), answer(303, "").header("Location", "/administrator/index.php")));
    assert!(flushes(&site, save(), answer(303, "").header("Location", "index.php?option=com_content")));
}
