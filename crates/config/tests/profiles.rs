//! Profiles, and the settings that they need.

use std::path::Path;

use forecourt_config::{Plan, Profile, Source};

fn source(pool: &str, site: &str) -> Source {
    let text = format!(
        "listen = 8000\n[pool.app]\nservers = 'http://a:1'\n{pool}\n[[site]]\nhosts = 'a.test'\npool = 'app'\n{site}"
    );
    Source::new("forecourt.toml", Path::new("/srv"), &text)
}

fn plan(source: &Source) -> Plan {
    source.plan().unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn a_profile_spelled_out_means_the_same() {
    for name in Profile::names() {
        let short = source("", &format!("profile = '{name}'\ncache.grace = '5s'\nscripts = true"));
        let text = short.spelled_out().unwrap().to_string();
        assert!(!text.contains("profile =") && text.contains("[[site.write]]"), "{text}");
        let long = Source::new("printed", Path::new("/srv"), &text);
        assert_eq!(long.spelled_out().unwrap().to_string(), text);
        for path in ["/", "/login", "/wp-login.php", "/admin/"] {
            let [short, long] = [&short, &long].map(|source| {
                format!("{:?}", plan(source).sites.find(b"a.test").unwrap().rules(b"a.test", path))
            });
            assert_eq!(short, long);
        }
    }
}

#[test]
fn a_profile_gives_its_pool_a_sticky_cookie_unless_that_has_one() {
    let cookie = |pool| plan(&source(pool, "profile = 'plone'")).pools[0].sticky.clone().unwrap().cookie;
    assert_eq!((cookie(""), cookie("sticky = 'mine'")), ("__ac".into(), "mine".into()));
}

#[test]
fn a_site_counts_for_more_than_a_profiles_route_and_for_less_than_its_own() {
    let scripts = |more: &str| {
        let plan = plan(&source("", &format!("profile = 'wordpress'\nroot = '/'\n{more}")));
        let rules = plan.sites.find(b"a.test").unwrap().rules(b"a.test", "/wp-content/uploads/a.php");
        rules.files.as_ref().unwrap().scripts
    };
    assert!(!scripts(""));
    assert!(scripts("scripts = true"));
    assert!(!scripts("scripts = true\n[[site.route]]\npath = '/wp-content/'\nscripts = false"));
}

#[test]
fn a_pool_with_php_is_one_worker_that_reports_wordpress_edits_but_not_drupals() {
    let with = |php: &str, profile: &str| {
        let site = format!("[[site]]\nhosts = '*'\nroot = '/'\npool = 'php'\nprofile = '{profile}'");
        Source::new("test", Path::new("/"), &format!("listen = 80\n[pool.php]\nphp = {{ {php} }}\n{site}"))
            .plan()
    };
    let is_observed = |plan: &Plan| !plan.sites.find(b"a").unwrap().writes.is_empty();
    let plan = with("children = 3", "wordpress").unwrap();
    let (pool, crew) = (&plan.pools[0], plan.pools[0].group.as_ref().unwrap());
    assert_eq!((pool.max_active, crew.workers, pool.is_fastcgi()), (Some(3), Some(1), true));
    assert!(!is_observed(&plan) && is_observed(&with("", "drupal").unwrap()));
    assert!(is_observed(&with("report_changes = false", "wordpress").unwrap()));
    for (php, expected) in [
        ("children = 0", "from 1 to 1024"),
        ("ini.a = \"1\\nb=2\"", "`a` cannot be passed"),
        ("childs = 1", "`children`"),
    ] {
        let error = with(php, "wordpress").unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn mistakes_are_named() {
    for (site, expected) in [
        ("profile = 'Wordpres'", "did you mean `wordpress`?"),
        ("profile = 'typo3'", "`dokuwiki`, `drupal`, `joomla`, `mediawiki`, `plone`, `wagtail`, `wordpress`"),
        ("[[site]]\nhosts = 'b.test'\nroot = '/'\nprofile = 'wordpress'", "needs the site to have a pool"),
        ("site_path = 'Plone'", "did you mean `/Plone`?"),
        ("site_path = '/$host'", "it can hold `$domain`"),
        ("site_path = '/a/%2e%2e'", "no `.` or `..`"),
        ("origin_prefix = '/sites/$host'", "write `$host:$port` or `$domain`"),
        ("cache.key_languages = 'en, de'", "is not a language"),
        ("cron.every = '1m'", "needs a `url`"),
        ("cron = { url = '/a', every = '10ms' }", "at least 1s"),
        ("cron = 'http://b.test/a'", "not a host of this site"),
        ("[[site.write]]\npurge = '/'", "needs `when`"),
        ("[[site.write]]\nwhen.path = '(a)'\npurge = '/$2'", "must number a group"),
        ("[[site.write]]\nwhen.path = 'a'\npurge = '/news/*'", "not a plain path"),
    ] {
        let error = source("", site).plan().expect_err(site).to_string();
        assert!(error.contains(expected), "{error}");
    }
}

/// A configuration whose one site has the profile `own.toml`, with a longer and earlier profile for a second site.
fn with_own_profile(profile: impl AsRef<[u8]>) -> (tempfile::TempDir, Source) {
    let folder = tempfile::tempdir().unwrap();
    let text = "listen = 8000\npool.app.servers = 'http://a:1'\n\
                [[site]]\nhosts = 'a.test'\npool = 'app'\nprofile = './own.toml'\ncache.grace = '5s'\n\
                [[site]]\nhosts = 'b.test'\nprofile = './fixed.toml'";
    std::fs::write(folder.path().join("fixed.toml"), "[site]\nrespond.status = 204").unwrap();
    std::fs::write(folder.path().join("own.toml"), profile).unwrap();
    let source = Source::new("forecourt.toml", folder.path(), text);
    (folder, source)
}

#[test]
fn an_own_profile_is_merged_however_it_was_saved_and_outlasts_its_file() {
    let text = "# Café\npool.sticky = 'id'\n[site.cache]\nttl = '7m'\ngrace = '9s'\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into(), windows.clone().into_bytes(), utf16] {
        let (folder, source) = with_own_profile(bytes);
        let path = folder.path().join("own.toml");
        drop(folder);
        let plan = plan(&serde_json::from_value(serde_json::json!(source)).unwrap());
        assert_eq!(plan.pools[0].sticky.as_ref().unwrap().cookie, "id");
        assert!(plan.private_paths.contains(&path));
        let provenance = plan.source.provenance(plan.sites.find(b"a.test").unwrap());
        let first = |key| provenance.lines(&[], key).next().unwrap();
        assert_eq!(first("cache.ttl"), format!("{}:4: cache.ttl = '7m'", path.display()));
        assert_eq!(first("cache.grace"), "forecourt.toml:7: cache.grace = '5s'");
    }
}

#[test]
fn an_own_profile_is_read_by_the_server_if_an_earlier_keeper_has_not_sent_it() {
    let (_folder, source) = with_own_profile("pool.sticky = 'id'");
    let mut message = serde_json::json!(source);
    message.as_object_mut().unwrap().remove("profiles").unwrap();
    assert!(plan(&serde_json::from_value(message).unwrap()).pools[0].sticky.is_some());
}

#[test]
fn a_mistake_in_an_own_profile_is_shown_in_its_file() {
    let too_large = "#".repeat((1 << 20) + 1);
    for (text, file, line, expected) in [
        ("[site]\ncache.ttl = 5m", "own.toml", 2, "quotes"),
        ("[site]\n\ncahce.ttl = '5m'", "own.toml", 3, "did you mean `cache`?"),
        ("\n[[site]]", "own.toml", 2, "single brackets"),
        ("[site]\nhosts = '*'", "own.toml", 2, "cannot have `hosts`"),
        ("[with_esi]\ncron = '/a'", "own.toml", 2, "cannot have `cron`"),
        ("[pool]\nsticky = 'a b'", "own.toml", 2, "not a cookie's name"),
        ("\n[[site.route]]\ncompress = false", "own.toml", 2, "does not say what it matches"),
        ("[[site.route]]\npath = '/a'\npool = 'ap'", "own.toml", 3, "route cannot have `pool`"),
        ("[[site.route]]\npath = '/a'\nalias = 'lost'", "own.toml", 3, "lost"),
        (&too_large, "forecourt.toml", 6, "own.toml: it is larger than 1 MB"),
    ] {
        let error = with_own_profile(text).1.plan().unwrap_err();
        assert!(error.file.ends_with(file) && error.line == Some(line), "{error}");
        assert!(error.to_string().contains(expected), "{error}");
    }
    let error = source("", "profile = './lost.toml'").plan().unwrap_err();
    assert!(error.line == Some(8) && error.message.contains("cannot read /srv/lost.toml"), "{error}");
}

#[test]
fn audit_is_on_where_the_pools_own_workers_report_their_changes() {
    let audits = |pool: &str, site: &str, path: &str| {
        let pools = format!("[pool.app]\n{pool}\n[pool.other]\nservers = 'http://a:1'");
        let site =
            format!("[[site]]\nhosts = 'a.test'\npool = 'app'\nroot = '/'\nprofile = 'wordpress'\n{site}");
        let plan = plan(&Source::new(
            "forecourt.toml",
            Path::new("/srv"),
            &format!("listen = 8000\n{pools}\n{site}"),
        ));
        let policy = plan.sites.find(b"a.test").unwrap().rules(b"a.test", path).cache.clone();
        assert!(policy.refill);
        policy.audit == Some(true)
    };
    let route = "route = [{ path = '/api/', pool = 'other' }]";
    assert!(audits("php = {}", route, "/"));
    assert!(!audits("php = {}", route, "/api/a"));
    assert!(!audits("php = {}", "cache.audit = false", "/"));
    assert!(!audits("php.report_changes = false", "", "/"));
    assert!(!audits("servers = 'http://b:1'", "", "/"));
}
