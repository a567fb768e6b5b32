//! Plug-ins that make a page depend on who is asking. `plugins.php` stands in for them.

use std::fs;

use crate::harness::{Ask, Reply, get};
use crate::site::{Installation, Site};
use crate::visitor::Visitor;

const POST: &str = "/hello-world/";
const POSTS_TEXT: &str = "Welcome to WordPress";

/// The test is a trusted proxy, so it can name a visitor's address.
fn site_with(plugin: &str) -> Site {
    let installation = Installation::new();
    installation.folder.write("public/wp-content/mu-plugins/stand-ins.php", include_str!("plugins.php"));
    installation.wordpress(&format!("update_option('stand_in', '{plugin}');"));
    Site::serve(installation, |file| format!("trusted_proxies = '127.0.0.1'\n{file}"))
}

fn set_option(site: &Site, name: &str, value: &str) {
    site.installation.wordpress(&format!("update_option('{name}', '{value}');"));
    site.installation.folder.run("purge --all").assert_exit(0);
}

fn from_office(target: &str) -> Ask {
    get(target).header("X-Forwarded-For", "198.51.100.7")
}

/// What the plug-in has put into the footer.
#[track_caller]
fn shown(reply: &Reply, label: &str) -> String {
    let text = reply.text();
    let (_, rest) = text.split_once(&format!("[{label} ")).unwrap_or_else(|| panic!("no {label} in {text}"));
    rest.split(']').next().unwrap().into()
}

#[track_caller]
fn assert_not_shared(site: &Site, target: &str) {
    let [first, second] = [(); 2].map(|()| site.visitor().get(target));
    assert_ne!(shown(&first, "token"), shown(&second, "token"), "{target}");
    first.assert_no_header("Surrogate-Control");
}

fn add_marker_as_plugin(site: &Site) {
    let marker = include_str!("../../../php/src/wordpress/mark_private_pages.php");
    site.installation.folder.write("public/wp-content/mu-plugins/forecourt.php", marker);
}

#[test]
fn a_page_that_defines_donotcachepage_is_not_stored() {
    let site = site_with("token_page");
    for target in ["/?private=early", "/?private=footer", "/?private=flushed"] {
        assert_not_shared(&site, target);
    }
    site.visitor().cached("/?private=no");
    let folder = &site.installation.folder;
    folder
        .run(&format!("explain http://{}/?private=early", site.server.address()))
        .assert_prints("DONOTCACHEPAGE");

    // The copy for other PHP servers does no harm beside ours, and does the same alone.
    add_marker_as_plugin(&site);
    assert_not_shared(&site, "/?private=footer");
    let file = fs::read_to_string(folder.path("forecourt.toml")).unwrap();
    folder.write("forecourt.toml", file.replace("php = { ", "php = { report_changes = false, "));
    folder.run("reload").assert_exit(0);
    assert_not_shared(&site, "/?private=footer");
    site.visitor().cached("/");
}

#[test]
fn a_post_that_one_address_may_read_without_the_password_reaches_no_stranger() {
    let site = site_with("site_password");
    for gate in ["redirect", "form"] {
        set_option(&site, "gate", gate);
        // The plug-in leaves the home page open, which says nothing about the rest.
        site.visitor().cached("/");
        for _ in 0..2 {
            assert!(site.visitor().send(from_office(POST)).text().contains(POSTS_TEXT), "{gate}");
            assert!(!site.visitor().get(POST).text().contains(POSTS_TEXT), "{gate}");
        }
    }
    let doctor = "doctor --skip disk,files,swap,servers,databases,certificates,names,workers";
    site.installation.folder.run(doctor).assert_prints("a stranger is turned away").assert_prints(POST);
}

#[test]
fn each_shopper_gets_the_price_for_their_own_country() {
    let site = site_with("shop");
    let price = |request| shown(&site.visitor().send(request), "price");
    site.visitor().cached(POST);

    set_option(&site, "woocommerce_default_customer_address", "geolocation");
    for header in ["CF-IPCountry", "X-Country-Code"] {
        assert_eq!(price(get(POST).header(header, "DE").header("User-Agent", "Googlebot")), "120");
        for (country, wanted) in [("DE", "119"), ("US", "100")] {
            assert_eq!(price(get(POST).header(header, country)), wanted);
            assert_eq!(
                shown(site.visitor().send(get(POST).header(header, country)).assert_hit(), "price"),
                wanted
            );
        }
    }
    assert_eq!([price(from_office(POST)), price(get(POST)), price(from_office(POST))], ["121", "100", "121"]);
}

#[test]
fn a_cookie_that_a_plugin_set_reaches_it_and_harmless_ones_keep_their_hits() {
    let site = site_with("site_password");
    let is_let_in = |visitor: &mut Visitor| visitor.get(POST).text().contains(POSTS_TEXT);
    let mut guest = site.visitor();
    assert!(!is_let_in(&mut guest));
    guest.post(POST, &[("password", "open")]).assert_status(302);
    assert!(is_let_in(&mut guest) && !is_let_in(&mut site.visitor()) && is_let_in(&mut guest));

    set_option(&site, "stand_in", "coming_soon");
    let mut friend = site.visitor();
    assert!(!is_let_in(&mut friend));
    friend.get("/?woo-share=key");
    assert!(is_let_in(&mut friend) && !is_let_in(&mut site.visitor()));

    set_option(&site, "stand_in", "");
    let mut former_editor = site.visitor().logged_in();
    former_editor.get("/wp-admin/profile.php");
    former_editor
        .cookies
        .retain(|name, _| name == "wordpress_test_cookie" || name.starts_with("wp-settings"));
    assert!(former_editor.cookies.len() > 1);
    former_editor.cookies.insert("set_by_a_script".into(), "1".into());
    site.visitor().get(POST);
    former_editor.get(POST).assert_hit();
}

#[test]
fn a_multilingual_site_gets_hits_in_the_right_language() {
    let site = site_with("languages");
    for is_warm in [false, true] {
        for (target, language) in [(POST, "en"), ("/hello-world/?lang=de", "de")] {
            let mut visitor = site.visitor();
            for _ in ["without the cookie", "with it"] {
                let reply = visitor.get(target);
                assert_eq!(
                    (&*shown(&reply, "language"), &*visitor.cookies["pll_language"]),
                    (language, language)
                );
                assert_eq!(reply.cache_status().contains("hit"), is_warm, "{}", reply.cache_status());
            }
        }
    }
    let home = |header, value| site.visitor().send(get("/").header(header, value));
    home("Accept-Language", "en").assert_status(200);
    home("Accept-Language", "en").assert_hit();
    home("Accept-Language", "de").assert_status(302);
    home("Cookie", "pll_language=en").assert_status(200);
    home("Cookie", "pll_language=de").assert_status(302);
}
