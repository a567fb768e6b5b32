//! Files as people write them, right and wrong.

#[path = "file/include.rs"]
mod include;

use std::path::Path;
use std::time::Duration;

use forecourt_config::{Plan, PoolId, RouteInput, Routed, ServerAddress, Source};
use forecourt_wire::url::{self, Url};

const SMALLEST: &str = r#"listen = ["127.0.0.1:8000"]

[pool.app]
servers = ["http://127.0.0.1:8080"]

[[site]]
hosts = ["*"]
pool = "app"
"#;

fn source(text: &str) -> Source {
    Source::new("forecourt.toml", Path::new("/srv"), text)
}

fn plan(text: &str) -> Plan {
    source(text).plan().unwrap_or_else(|error| panic!("{error}"))
}

fn read(bytes: &[u8]) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let spelled_out = Source::read(file.path()).and_then(|source| source.spelled_out());
    spelled_out.map(|table| table.to_string()).map_err(|error| error.to_string())
}

#[test]
fn the_smallest_file_gets_the_defaults() {
    let plan = plan(SMALLEST);
    assert_eq!(
        (plan.memory, plan.disk, plan.state_dir.as_path()),
        (256 << 20, 2 << 30, Path::new("/srv/var"))
    );
    let rules = plan.sites.find(b"any.test").unwrap().rules(b"a", "/");
    assert_eq!((rules.cache.grace, rules.cache.outage_grace), (Duration::ZERO, Duration::from_secs(86_400)));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let crlf = SMALLEST.replace('\n', "\r\n");
    let utf16: Vec<u8> = format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1_comment = [b"# caf\xe9\n", SMALLEST.as_bytes()].concat();
    for bytes in [
        format!("\u{feff}{crlf}").into_bytes(),
        SMALLEST.replace('\n', "\r").into_bytes(),
        utf16,
        latin1_comment,
    ] {
        assert_eq!(read(&bytes), Ok(read(SMALLEST.as_bytes()).unwrap()));
    }
    let latin1_value = read(&[b"state_dir = 'caf\xe9'\n", SMALLEST.as_bytes()].concat());
    assert!(latin1_value.unwrap_err().contains("not UTF-8"));
}

#[test]
fn a_mistake_is_reported_with_its_line_its_text_and_a_fix() {
    for (right, wrong, line, advice) in [
        ("servers =", "server =", 4, "did you mean `servers`?"),
        ("pool = \"app\"", "pool = \"apps\"", 8, "did you mean `app`?"),
        ("pool = \"app\"", "upstream = \"app\"", 8, "did you mean `pool`?"),
        ("pool = \"app\"", "pool = app", 8, "did you mean `\"app\"`?"),
        ("pool = \"app\"", "pool = \u{201c}app\u{201d}", 8, "curly quotes"),
        ("pool = \"app\"", "memory = \"1GB\"", 8, "belongs at the top"),
        ("pool = \"app\"", "grace = \"1s\"", 8, "did you mean `cache.grace`?"),
        ("pool = \"app\"", "cache = { grace = \"soon\" }", 8, "a number and a unit"),
        ("pool = \"app\"", "cache.obey_requests = \"everyon\"", 8, "did you mean `everyone`?"),
        ("pool = \"app\"", "cache.bypass_cookies = [\"^SESS\"]", 8, "`*` for any text"),
        ("pool = \"app\"", "route = [{ pattern = '(' }]", 8, "unclosed group"),
        ("pool = \"app\"", "route = [{ path = 'a/' }]", 8, "did you mean `/a/`?"),
        ("pool = \"app\"", "error_page = 'absent.html'", 8, "/srv/absent.html"),
        ("[[site]]", "[site]", 6, "did you mean `[[site]]`?"),
        ("\"*\"", "\"https://a.test/\"", 7, "did you mean `a.test`?"),
        (":8080", ":8080/app", 4, "write \"http://127.0.0.1:8080\""),
        (":8000", ":80000", 1, "up to 65535"),
        ("listen", "memory = 256\nlisten", 1, "did you mean \"256MB\"?"),
        ("listen", "memory = \"1,5 GB\"\nlisten", 1, "decimals with a point"),
        ("listen", "threads = 0\nlisten", 1, "from 1 to 256"),
    ] {
        let text = SMALLEST.replacen(right, wrong, 1).replace('\n', "\r\n");
        let report = source(&text).plan().unwrap_err().to_string();
        for expected in [&format!("forecourt.toml:{line}:"), wrong.lines().next().unwrap(), advice] {
            assert!(report.contains(expected), "no {expected:?} in\n{report}");
        }
    }
}

#[test]
fn what_is_missing_or_doubled_is_named() {
    for (text, expected) in [
        (String::new(), "no address to listen on"),
        ("listen = 80".into(), "has no site"),
        (SMALLEST.replace("pool = \"app\"", ""), "has no pool"),
        (SMALLEST.replace("hosts = [\"*\"]", ""), "has no hosts"),
        (SMALLEST.replace("\"http://127.0.0.1:8080\"", ""), "has no servers"),
        (format!("{SMALLEST}[[site]]\nhosts = '*'\npool = 'app'"), "an earlier site"),
        (format!("{SMALLEST}[[site.route]]\nwhen.file = '$path'"), "to have a `root`"),
        (format!("{SMALLEST}[[site.route]]\nwhen.query = '(?<a>.)'\nrewrite = '/${{a}}'"), "only `redirect`"),
        (format!("{SMALLEST}[[site.route]]\nwhen.request.'A:' = ''"), "not a header's name"),
        (format!("{SMALLEST}[[site.route]]\npath = '/'\norigin_path = '/a'"), "own HTTP `pool`"),
        (format!("{SMALLEST}[[site.route]]\ncompress = false"), "does not say what it matches"),
    ] {
        let report = source(&text).plan().unwrap_err().to_string();
        assert!(report.contains(expected), "no {expected:?} in\n{report}");
    }
}

#[test]
fn a_name_beats_the_longest_wildcard_which_beats_the_star() {
    let sites = ["*.a.test", "*.b.a.test", "X.b.a.test."]
        .map(|host| format!("[[site]]\nhosts = '{host}'\npool = 'app'\n"));
    let plan = plan(&(SMALLEST.to_owned() + &sites.concat()));
    for (host, site) in [
        ("x.b.a.test", "x.b.a.test"),
        ("y.z.b.a.test", "*.b.a.test"),
        ("b.a.test", "*.a.test"),
        ("a.test", "*"),
    ] {
        assert_eq!(plan.sites.find(host.as_bytes()).unwrap().hosts[0].as_str(), site);
    }
}

const ROUTES: &str = r#"
cache = { grace = "1s", min_ttl = "2s", bypass_cookies = ["site"] }

[[site.route]]
path = "/media/"
cache = { grace = "10s", bypass_cookies = ["route"] }

[[site.route]]
extensions = [".JPG", "png"]
pool = "files"
cache = { grace = "20s", ttl = "1 hour" }

[pool.files]
servers = "unix:files.sock"
"#;

#[test]
fn each_setting_comes_from_the_first_route_that_has_it_and_bypasses_add_up() {
    let plan = plan(&format!("{SMALLEST}{ROUTES}"));
    assert_eq!(plan.pools[1].servers[0].address, "unix:/srv/files.sock".parse::<ServerAddress>().unwrap());
    let site = plan.sites.find(b"a").unwrap();
    let seconds = |target| {
        let rules = site.rules(b"a", target);
        (rules.pool.unwrap(), rules.cache.grace.as_secs(), rules.cache.ttl.map(|ttl| ttl.as_secs()))
    };
    assert_eq!(seconds("/x/../%6dedia//a.jpg?x"), (PoolId(1), 10, Some(3600)));
    assert_eq!(seconds("/media"), (PoolId(0), 10, None));
    assert_eq!(seconds("/mediate?a.png"), (PoolId(0), 1, None));
    let cache = &site.rules(b"a", "/media/a.png").cache;
    assert_eq!(cache.min_ttl, Some(Duration::from_secs(2)));
    assert!(cache.bypass_cookies.contains(b"site") && cache.bypass_cookies.contains(b"route"));
}

#[test]
fn the_spelled_out_file_is_the_same_policy_and_a_changed_rule_is_not() {
    let text = format!("{SMALLEST}{ROUTES}");
    let stamp =
        |text: &str| plan(text).sites.find(b"a").unwrap().rules(b"a", "/media/a.png").cache.stamp.current;
    let spelled_out = source(&text).spelled_out().unwrap().to_string();
    assert!(spelled_out.contains("outage_grace = \"24h\"") && spelled_out.contains("memory = \"256MB\""));
    assert_eq!(stamp(&spelled_out), stamp(&text));
    assert_ne!(stamp(&text.replace("1 hour", "2 hours")), stamp(&text));
}

#[test]
fn a_mistake_in_a_route_is_reported_with_its_line_and_a_fix() {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("old"), "# Staff\r\nann:SxmoAXSSkEZZs\r\n").unwrap();
    for (wrong, advice) in [
        ("redirect = '/b/$1'", "not a group of this route's `pattern`"),
        ("redirect = 'https://a.test$rest'", "cannot be part of the host"),
        ("redirect = 'a.test/b'", "starts with one slash"),
        ("redirect = 'https://a.test/$request_uri'", "did you mean `$path`?"),
        ("redirect = { to = '/b', status = 200 }", "choose 301"),
        ("rewrite = 'https://a.test/'", "stays within the site"),
        ("rewrite = '/b#c'", "only browsers know fragments"),
        ("respond = { status = 204, body = 'a' }", "have no body"),
        ("mount = 'a.test'", "starts with http://"),
        ("mount = 'https://a.test/$rest'", "one fixed place"),
        ("mount = { url = 'https://a.test', timeout = 0 }", "cannot be zero"),
        ("cgi = { dir = '.', timeout = '0s' }", "cannot be zero"),
        ("cgi = { dir = '.', max_actve = 1 }", "did you mean `max_active`?"),
        ("root = 'absent'", "cannot use the folder"),
        ("alias = 'old'", "is a file, not a folder"),
        ("index = 'index.php index.html'", "not the name of an index file"),
        ("fallback = '/index.php?$args'", "The query is kept by itself"),
        ("response_headers = { 'X-A:' = 'b' }", "without a colon"),
        ("response_headers = { Content-Length = 1 }", "cannot be set"),
        ("auth = 'absent'", "cannot read the password file"),
        ("auth = 'old'", "old:2: the password of `ann`"),
        ("signed = { secret = 'short' }", "at least 16 bytes"),
        ("signed = {}", "either `secret` or `secret_file`"),
        ("rate = '10'", "such as \"10/s\""),
        ("allow = '10.0.0.0/33'", "10.0.0.0/33"),
    ] {
        let text = format!("{SMALLEST}[[site.route]]\npath = '/a/'\n{wrong}\n");
        let report = Source::new("forecourt.toml", folder.path(), &text).plan().expect_err(wrong).to_string();
        assert!(
            report.contains("forecourt.toml:11:") && report.contains(advice),
            "no {advice:?} in\n{report}"
        );
        assert!(!report.contains("SxmoAXSS"), "{report}");
    }
}

/// Some of these, each with or without escapes.
fn scramble(random: &mut fastrand::Rng, pieces: &[&str]) -> String {
    let text: String = (0..random.usize(..8)).map(|_| *random.choice(pieces).unwrap()).collect();
    escape_some(random, &text)
}

fn escape_some(random: &mut fastrand::Rng, text: &str) -> String {
    let spell = |byte: u8| match random.u8(..8) {
        0 => format!("%{byte:02x}"),
        1 => format!("%{byte:02X}"),
        _ if byte.is_ascii_control() || b"%?#".contains(&byte) => format!("%{byte:02X}"),
        _ => char::from(byte).into(),
    };
    text.bytes().map(spell).collect()
}

#[test]
fn no_spelling_of_a_path_gets_past_a_guard() {
    let routes =
        "route = [{ path = '/staff/', allow = '::1' }, { pattern = '^/files/.*\\.pdf$', allow = '::1' }]";
    let plan = plan(&format!("{SMALLEST}{routes}"));
    let is_guarded = |target: &str| !plan.sites.find(b"a").unwrap().rules(b"a", target).guards.is_empty();
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..5000 {
        let detour = scramble(&mut random, &["/", "./", "x/../", "../", "x/y/../../", "x\n/.././"]);
        let name = scramble(&mut random, &["a", "\n", "\0", "?", "#", "%", ";", "\\", "\u{e9}"]);
        let [staff, files, open] =
            ["staff/", "files/", "open/"].map(|folder| escape_some(&mut random, folder));
        for target in [format!("/{detour}{staff}{name}"), format!("/{detour}{files}{name}.pdf")] {
            assert!(is_guarded(&target), "{target}");
        }
        assert!(!is_guarded(&format!("/{detour}{open}{name}")), "/{detour}{open}{name}");
        // As `Url::join` and most frameworks do, an origin may resolve dots before it decodes.
        let sent = format!("/{}", scramble(&mut random, &["staff/", "a/", "a", "../", "./", "/"]));
        let resolved = Url::parse("http://a").unwrap().join(&format!("/.{sent}")).unwrap().target;
        assert!(
            !url::percent_decode(resolved.as_bytes()).starts_with(b"/staff/") || is_guarded(&sent),
            "{sent}"
        );
    }
}

#[test]
fn no_spelling_of_a_path_gets_out_of_a_rewrites_folder() {
    let plan = plan(&format!("{SMALLEST}route = [{{ pattern = '^/get(.*)$', rewrite = '/open/$1' }}]"));
    let (site, mut random, mut rewrites) = (plan.sites.find(b"a").unwrap(), fastrand::Rng::with_seed(4), 0);
    for _ in 0..5000 {
        let pieces = ["..", ".", "/", "a", "%2e", "%2f", "\\", "?", "#", "\r\n", "\0"];
        let target = format!("/get{}", scramble(&mut random, &pieces));
        let Ok(Routed { path, rewritten: Some(to), .. }) = site.route(&RouteInput::url(b"a", &target)) else {
            continue;
        };
        let asked = to.with_query(None);
        assert!(path.starts_with(b"/open/"), "{target}");
        assert!(
            url::other_readings(asked.as_bytes()).iter().all(|path| path.starts_with(b"/open/")),
            "{target}"
        );
        assert!(asked.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#\\".contains(&byte)), "{target}");
        rewrites += 1;
    }
    assert!(rewrites > 2000, "{rewrites}");
}

#[test]
fn a_job_names_a_queue_that_can_run_it() {
    let other_pool = "[pool.php]\nservers = 'fastcgi://127.0.0.1:9'";
    for (lines, complaint) in [
        ("job = 'lokup'\n[queue.lookup]", "did you mean `lookup`?"),
        ("job = 3", "a queue's name"),
        ("[queue.a]\nretries = 11", "`retries` can be 10 at most"),
        ("[queue.a]\nexpiry = 0", "a second or more"),
        ("[queue.a]\npool = 'none'", "no pool is named `none`"),
        (&format!("job = 'a'\n[queue.a]\npool = 'php'\n{other_pool}"), "cannot stand in for `app`"),
    ] {
        let error = source(&format!("{SMALLEST}{lines}")).plan().unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
    let spelled_out = read(format!("{SMALLEST}job = 'a'\n[queue.a]\nrate = '2/s'").as_bytes()).unwrap();
    assert_eq!(plan(&spelled_out).queues[0].interval, Duration::from_millis(500));
}

#[test]
fn a_report_hides_the_secret_of_signed_links() {
    let text = "listen = 80\n[[site]]\nhosts = '*'\nrespond = 'a'\nsigned = { secret = 'open-sesame' }";
    let report = forecourt_config::Source::new("a", ".".as_ref(), text).plan().unwrap_err().to_string();
    assert!(report.contains("at least 16 bytes") && !report.contains("sesame"), "{report}");
}

#[test]
fn a_top_key_below_a_table_is_sent_to_the_top() {
    for key in ["memory", "include", "min_upload_rate"] {
        let text = format!("[[site]]\n{key} = 1");
        let error = forecourt_config::Source::new("a", ".".as_ref(), &text).plan().unwrap_err();
        assert!(error.to_string().contains("belongs at the top"), "{error}");
    }
}

#[test]
fn mistakes_in_cors_forward_auth_and_tls_name_are_named() {
    for (line, message) in [
        ("cors = { origins = '*', credentials = true }", "would let any site"),
        ("cors = { origins = 'app.example.org' }", "is not an origin"),
        ("cors = { origins = 'https://a.test/app' }", "is not an origin"),
        ("cors = { origins = '*', methods = 'GET, PUT' }", "is not the name of a method"),
        ("forward_auth = '127.0.0.1:9091'", "starts with http://"),
        ("forward_auth = 'http://a/check?rd=$url'", "nothing is filled in"),
        ("forward_auth = { url = 'http://a', headers = '*' }", "can only end a name"),
        ("forward_auth = { url = 'http://a', headers = 'Host' }", "writes `Host` itself"),
        ("forward_auth = { url = 'http://a', sign_in = '/in?rd=$uri' }", "is not a page for `sign_in`"),
        ("[pool.other]\nservers = 'http://a'\ntls_name = 'a.test'", "has no HTTPS server"),
        ("[pool.other]\nservers = 'https://a'\ntls_name = '*.a.test'", "is one name"),
    ] {
        let error = source(&format!("{SMALLEST}{line}")).plan().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
