//! The list of recent purges, and the counts of fallbacks: in the API, `log`, `doctor` and the metrics.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use forecourt_server::PurgeEvent;

use crate::harness::{Folder, Scenario, Setup, answer, ask, get, ok, redirect, serve_site, wait_until};

/// The recent purges, once their pages have been counted.
#[track_caller]
fn purges(site: &Scenario, query: &str) -> Vec<PurgeEvent> {
    let read = || site.server().shared().recent_purges(query).unwrap().purges;
    wait_until("the pages are counted", || read().iter().all(|purge| purge.counted));
    read()
}

/// Purges as a worker does, through the control socket.
fn report_commit(folder: &Folder, headers: &str, body: &str) {
    let mut socket = UnixStream::connect(folder.path("var").join(forecourt_keeper::CONTROL_SOCKET)).unwrap();
    let length = body.len();
    write!(
        socket,
        "POST /purge HTTP/1.1\r\nHost: forecourt\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
    )
    .unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
}

#[test]
fn each_page_is_counted_once_whether_it_is_in_memory_on_disk_or_asked_for_first() {
    let mut site = Scenario::start("");
    let tagged = || ok("page").header("xkey", "t").header("Vary", "X-Device");
    for number in 0..7 {
        site.fetch(&*format!("/{number}"), tagged());
    }
    site.fetch("/other", ok("page").header("xkey", "u"));
    site.restart(Setup::default());
    site.get("/0").assert_hit();
    site.fetch(get("/0").header("X-Device", "phone"), tagged());
    site.get("/1").assert_hit();
    let tags: Vec<_> = (0..40).map(|number| format!("unused-{number}")).collect();
    site.get(ask("PURGE", "/").header("xkey", &format!("t {}", tags.join(" "))));
    site.fetch("/1", tagged());
    site.fetch("/2", tagged());

    let [purge] = &purges(&site, "")[..] else { panic!() };
    assert_eq!((purge.removed, purge.made_stale, purge.urls.len()), (7, 0, 5));
    assert_eq!((&*purge.cause, &*purge.named[0]), ("PURGE / from 127.0.0.1", "tag t"));
    assert_eq!((purge.named.len(), purge.named_count, purge.partial), (8, 41, false));

    for stale in [1, 0] {
        site.get(ask("PURGE", "/").header("xkey-softpurge", "u"));
        let soft = purges(&site, "").pop().unwrap();
        assert_eq!((soft.soft, soft.removed, soft.made_stale), (true, 0, stale));
    }
}

#[test]
fn purge_has_the_cause_that_was_stated_or_else_its_request_and_shows_no_secret() {
    let sites = "hosts = 'example.test'\nsecret_query = 'key'\n[[site]]\nhosts = 'b.test'\npool = 'app'";
    let site = Scenario::start(sites);
    site.fetch("/home?key=hunter2", ok("page"));
    site.fetch(ask("POST", "/login"), redirect("/home?key=hunter2"));
    site.fetch(ask("POST", "/nothing-stored"), answer(204, ""));
    site.fetch(ask("POST", "/edit"), answer(204, "").header("X-LiteSpeed-Purge", "a,b"));
    let stated = answer(204, "")
        .header("X-LiteSpeed-Purge", "*")
        .header("Forecourt-Cause", "caf%C3%A9%1B?token=hunter2");
    site.fetch(ask("POST", "/edit").host("b.test"), stated);

    let all = purges(&site, "");
    let causes: Vec<_> = all.iter().map(|purge| &*purge.cause).collect();
    assert_eq!(causes, ["POST /login", "POST /edit", "café\u{fffd}?token=-"]);
    assert_eq!(all[0].urls, [format!("{}://example.test/home?key=-", site.scheme())]);
    assert!(!format!("{all:?}").contains("hunter2"));
    assert_eq!(purges(&site, "site=B.test")[0].named, ["everything"]);
    assert_eq!(purges(&site, &format!("site=example.test&after={}", all[0].id))[0].named, ["tag a", "tag b"]);
    for (query, help) in [("site=c.test", "no site"), ("after=x", "the `id`"), ("tag=a", "no such filter")] {
        assert!(site.server().shared().recent_purges(query).unwrap_err().contains(help));
    }
}

#[test]
fn only_the_latest_purges_are_kept() {
    let site = Scenario::with(Setup::top("disk = 0"));
    for number in 0..205 {
        site.get(ask("PURGE", &format!("/{number}")).header("Forecourt-Cause", &"x".repeat(4000)));
    }
    let kept = purges(&site, "");
    assert_eq!((kept.len(), &*kept[0].named[0], kept[0].cause.len()), (200, "/5", 200));
}

#[test]
fn log_doctor_and_metrics_show_purges_and_fallbacks() {
    let (origin, folder, server) = serve_site(Setup::site("hosts = 'example.test'"));
    server.fetch(
        "/a",
        &origin,
        ok("page").header("xkey", "site").header("Forecourt-Fallback", "raw \"SQL\""),
    );
    server.fetch("/b", &origin, ok("page").header("xkey", "b"));
    server.fetch(
        "/own",
        &origin,
        ok("page").cache_control("private").header("Forecourt-Fallback", "unstored"),
    );
    let logs = ["log -n 0", "log --purges --json"].map(|words| folder.spawn(words));
    logs.iter().for_each(|log| log.wait_for_log("Showing"));

    let headers = "Forecourt-Cause: POST /settings\r\nForecourt-Fallback: a new theme\r\n";
    report_commit(
        &folder,
        headers,
        r#"{"targets": [{"tag": "site"}, {"tag": "x"}], "site": "example.test"}"#,
    );
    folder.run("purge --soft --tag b").assert_exit(0);
    wait_until("the purges are printed", || logs[0].stdout().contains("example.test/b\n"));
    let printed = logs[0].stdout();
    for text in [
        " purge: 1 page removed (POST /settings)\n",
        "  named tag site, tag x on example.test\n",
        "  fell back to the whole site: a new theme\n",
        "  covered http://example.test/a\n",
        " purge: 1 page made stale (forecourt purge)\n",
    ] {
        assert_eq!(printed.matches(text).count(), 1, "{printed}");
    }
    wait_until("the purges are printed as JSON", || logs[1].stdout().matches('\n').count() == 2);
    let first: PurgeEvent = serde_json::from_str(logs[1].stdout().lines().next().unwrap()).unwrap();
    assert_eq!((first.fallback.as_deref(), first.removed), (Some("a new theme"), 1));
    for words in ["log --no-follow --json", "log --no-follow --kind miss"] {
        assert!(!folder.run(words).assert_exit(0).stdout.contains("settings"));
    }
    folder.run("log --purges --kind hit").assert_exit(2);

    let doctor = folder.run("doctor --skip disk,names,swap");
    for text in [
        "Some changes purge the whole site",
        "a new theme: 1 since",
        "was POST /settings,",
        "raw \"SQL\": 1 since",
        "was /a,",
    ] {
        doctor.assert_prints(text);
    }
    let metrics =
        String::from_utf8(forecourt_admin::AdminClient::new(&folder.path("var")).metrics().unwrap()).unwrap();
    for line in [
        r#"forecourt_cache_fallbacks_total{site="example.test",kind="page",reason="raw \"SQL\""} 1"#,
        r#"forecourt_cache_fallbacks_total{site="example.test",kind="purge",reason="a new theme"} 1"#,
        r#"forecourt_cache_refills_total{result="stored"} 0"#,
        r#"forecourt_cache_audits_total{result="changed"} 0"#,
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
    assert!(!metrics.contains("unstored"));
}
