//! The access log.

use std::fs;

use crate::harness::{Scenario, Setup, answer, ask, get, ok, wait_until};

fn start() -> Scenario {
    let top = "threads = 1\naccess_log = 'logs/access.log'\ntrusted_proxies = '127.0.0.1'";
    Scenario::with(Setup::top(top))
}

fn lines(site: &Scenario, name: &str) -> Vec<String> {
    fs::read_to_string(site.folder().join("logs").join(name))
        .unwrap_or_default()
        .lines()
        .map(Into::into)
        .collect()
}

#[test]
fn in_json_each_line_is_an_object_with_what_the_cache_did_and_no_secret() {
    let top = "threads = 1\naccess_log = 'logs/access.log'\naccess_log_format = 'json'";
    let mut site = Scenario::with(Setup::top(top));
    let agent = "a\" b\\\t\u{9b}31m";
    let pending = site.send(get("/in?password=hunter2").header("User-Agent", agent).cookie("id=hunter2"));
    let exchange = site.origin.next();
    site.advance(2);
    exchange.reply(answer(404, "12345"));
    pending.reply();
    site.stop();
    let lines = lines(&site, "access.log");
    let [line] = &lines[..] else { panic!("{lines:?}") };
    let mut logged: serde_json::Value = line.parse().unwrap();
    assert!(logged["protocol"].take().as_str().unwrap().starts_with("HTTP/"));
    assert_eq!(logged["request_id"].take().as_str().unwrap().len(), 32);
    let expected = serde_json::json!({
        "time": 1_800_000_002.0, "client": "127.0.0.1", "method": "GET", "host": "example.test",
        "target": "/in?password=-", "protocol": null, "status": 404, "kind": "miss", "reason": "cookie", "bytes": 5,
        "milliseconds": 2000.0, "pool": "app", "user_agent": "a\" b\\\u{fffd}\u{fffd}31m", "referer": null,
        "request_id": null,
    });
    assert_eq!(logged, expected);
}

#[test]
fn misses_hits_and_refusals_are_logged_in_the_combined_format_by_the_time_of_a_stop() {
    let mut site = start();
    site.fetch(get("/a?b=1").header("Referer", "http://r.test/").header("User-Agent", "Lynx 2"), ok("12345"));
    wait_until("the first line is written", || lines(&site, "access.log").len() == 1);
    site.advance(1);
    site.get(get("/a?b=1").header("X-Forwarded-For", "2001:db8::1"));
    site.get(ask("HEAD", "/a?b=1"));
    let mut client = site.send_raw("nonsense\r\n\r\n");
    let refusal = client.reply().body.len();
    drop(client);
    site.stop();
    let version = site.protocol.version();
    assert_eq!(
        lines(&site, "access.log"),
        [
            format!(
                r#"127.0.0.1 - - [15/Jan/2027:08:00:00 +0000] "GET /a?b=1 {version}" 200 5 "http://r.test/" "Lynx 2""#
            ),
            format!(r#"2001:db8::1 - - [15/Jan/2027:08:00:01 +0000] "GET /a?b=1 {version}" 200 5 "-" "-""#),
            format!(r#"127.0.0.1 - - [15/Jan/2027:08:00:01 +0000] "HEAD /a?b=1 {version}" 200 0 "-" "-""#),
            format!(r#"127.0.0.1 - - [15/Jan/2027:08:00:01 +0000] "-" 400 {refusal} "-" "-""#),
        ]
    );
}

#[test]
fn a_visitor_cannot_end_a_field() {
    let mut site = start();
    site.fetch(get("/\"é").header("User-Agent", "a\" \"b\\\tc"), answer(204, ""));
    site.stop();
    let line = &lines(&site, "access.log")[0];
    assert!(
        line.contains(r#""GET /\x22\xC3\xA9 HTTP/"#) && line.ends_with(r#" "a\x22 \x22b\x5C\x09c""#),
        "{line}"
    );
}

#[test]
fn a_log_that_is_moved_away_is_begun_anew_without_a_signal() {
    let site = start();
    let log_one = |path| {
        site.fetch(path, ok(""));
        wait_until("the line is written", || lines(&site, "access.log").concat().contains(path));
    };
    log_one("/before");
    fs::rename(site.folder().join("logs/access.log"), site.folder().join("logs/access.log.1")).unwrap();
    log_one("/after");
    assert_eq!([lines(&site, "access.log.1").len(), lines(&site, "access.log").len()], [1, 1]);
}

#[test]
fn each_site_can_have_a_log_and_a_format_of_its_own_or_none() {
    let other =
        |host: &str, lines: &str| format!("[[site]]\nhosts = '{host}.test'\nrespond = 'hello'\n{lines}\n");
    let sites = [
        "hosts = 'main.test'\nroot = '.'\npool = ''\n".into(),
        other("a", "access_log = 'logs/a.log'"),
        other("b", "access_log = 'logs/a.log'"),
        other("c", "access_log = 'logs/c.log'\naccess_log_format = 'json'"),
        other("d", "access_log = ''"),
    ];
    let sites = sites.concat();
    let setup = Setup::top("threads = 1\naccess_log = 'logs/access.log'").with_site(&sites);
    let mut site = Scenario::with(setup);
    let visit = |site: &Scenario| {
        for host in ["a", "c", "b", "d", "nobody"] {
            site.get(get(&format!("/{host}")).host(&format!("{host}.test")));
        }
    };
    visit(&site);
    site.reload(setup);
    visit(&site);
    site.get(get("/logs/a.log").host("main.test")).assert_status(404);
    site.stop();
    let paths = |name| {
        let lines = lines(&site, name);
        lines.iter().map(|line| line.split(' ').nth(6).unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!([paths("a.log"), paths("access.log")], ["/a /b /a /b", "/nobody /nobody /logs/a.log"]);
    let json = lines(&site, "c.log");
    assert!(json.len() == 2 && json.iter().all(|line| line.contains(r#""target":"/c""#)), "{json:?}");
}
