//! `bench`, with the real binary.

use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Exchange, Folder, Origin, PROGRAM, Process, Protocol, Scenario, Setup, answer, ok, wait_until,
};

const REPORT: &str = "forecourt-bench.html";

fn start(arguments: &str) -> (Origin, Folder, Process) {
    let (origin, folder) = (Origin::start(), Folder::empty());
    let bench = folder.spawn(&format!("bench {}", arguments.replace("{origin}", &origin.url())));
    (origin, folder, bench)
}

/// Answers every request until the command has printed its figures, and gives their number.
fn serve(origin: &Origin, bench: &Process, mut reply: impl FnMut(Exchange)) -> usize {
    wait_until("the figures are printed", || {
        std::iter::from_fn(|| origin.try_next()).for_each(&mut reply);
        !bench.stdout().is_empty()
    });
    origin.requests_seen()
}

#[track_caller]
fn only_run(bench: Process, status: i32) -> Value {
    bench.wait().assert_exit(status).json()["runs"][0].take()
}

#[test]
fn it_sends_as_many_requests_as_asked_and_as_many_at_a_time() {
    let (origin, _folder, bench) = start("-n 6 -c 3 -k --threads 2 --json {origin}/a");
    for round in 1..=2 {
        let open = [(); 3].map(|()| origin.expect("GET /a"));
        assert_eq!(origin.requests_seen(), 3 * round);
        open.into_iter().for_each(|exchange| exchange.reply(answer(200, "12345")));
    }
    let run = only_run(bench, 0);
    let bytes = 6 * "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n12345".len();
    assert_eq!([&run["requests"], &run["connections"], &run["failed"], &run["bytes"]], [6, 3, 0, bytes]);
    assert_eq!((&run["statuses"], origin.requests_seen()), (&json!({ "200": 6 }), 6));
}

#[test]
fn without_keep_alive_each_request_has_a_connection_of_its_own() {
    let (origin, _folder, bench) = start("-n 3 -c 1 --json {origin}");
    for _ in 0..3 {
        let exchange = origin.next();
        assert_eq!(exchange.header("Connection"), Some("close"));
        exchange.reply(ok(""));
    }
    assert_eq!(only_run(bench, 0)["connections"], 3);
}

#[test]
fn every_framing_is_read_to_its_end_and_an_idle_connection_may_close() {
    let (origin, _folder, bench) = start("-n 4 -c 1 -k --json {origin}");
    let mut chunked = origin.next();
    chunked.write(
        "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nab",
    );
    chunked.write("c\r\n0\r\n\r\n");
    chunked.finish();
    origin.next().reply(answer(200, vec![b'x'; 1 << 20]));
    drop(origin.next());
    origin.next().write("HTTP/1.0 200 OK\r\n\r\nuntil the end");
    origin.next().reply(answer(304, ""));
    let run = only_run(bench, 0);
    assert_eq!((&run["statuses"], &run["connections"]), (&json!({ "200": 3, "304": 1 }), &json!(3)));
}

#[test]
fn failures_are_counted_by_cause_and_fail_the_command() {
    let (origin, folder, bench) = start("-n 7 -c 1 {origin}");
    origin.next().reply(answer(503, ""));
    origin.next().reply(answer(302, ""));
    drop(origin.next());
    origin.next().write("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut");
    origin.next().write("\x1b[2Jnonsense\r\n\r\n");
    // The command hangs up part of the way through.
    let _ = origin.next().link.write(format!("HTTP/1.1 200 OK\r\nX: {}", "x".repeat(400 << 10)).as_bytes());
    origin.next().reply(ok(""));
    let outcome = bench.wait();
    assert!(outcome.assert_exit(1).stdout.lines().any(|line| line.split_whitespace().eq(["Failed", "5"])));
    for cause in [
        "status 503",
        "status 302; redirects are not followed",
        "the connection closed without a response",
        "a bad response: the connection closed in the middle",
        "a bad response: the first line is not HTTP/1",
        "a bad response: the headers are too large",
    ] {
        outcome.assert_prints(&format!("A, 1 at a time: 1 request: {cause}"));
        assert!(folder.read(REPORT).contains(cause), "{cause}");
    }
}

#[test]
fn a_request_that_is_never_answered_times_out() {
    let (_origin, _folder, bench) = start("-n 1 --timeout 50ms --json {origin}");
    let run = only_run(bench, 1);
    assert_eq!((&run["faults"], &run["requests_per_second"]), (&json!({ "timed out": 1 }), &json!(0.0)));
}

#[test]
fn a_duration_ends_the_run_and_leaves_no_request_uncounted() {
    let (origin, _folder, bench) = start("-t 300ms -c 2 -k --json {origin}");
    let seen = serve(&origin, &bench, |exchange| exchange.reply(ok("")));
    let run = only_run(bench, 0);
    assert_eq!([&run["requests"], &run["failed"]], [seen, 0]);
}

#[test]
fn at_a_fixed_rate_a_stall_counts_for_every_request_that_it_holds_up() {
    // All three are due within 2 µs, and each is held until it times out.
    let (_origin, _folder, bench) = start("-n 3 -c 1 --rate 1000000 --timeout 100ms --json {origin}");
    let run = only_run(bench, 1);
    let [waited, latency] = ["waited", "latency"].map(|name| run[name]["max"].as_f64().unwrap());
    assert!(waited >= 199.0 && latency >= 299.0, "{run}");
}

#[test]
fn at_a_fixed_rate_what_the_server_had_no_time_for_is_reported() {
    let (_origin, _folder, bench) = start("-t 200ms -c 1 --rate 1000 --timeout 200ms --json {origin}");
    let report = bench.wait().json();
    let [sent, unsent] = ["requests", "unsent"].map(|name| report["runs"][0][name].as_u64().unwrap());
    assert!(sent <= 1 && sent + unsent == 200, "{report}");
    assert!(report["notes"].to_string().contains("still unsent at the end"), "{report}");
}

#[test]
fn a_fixed_rate_is_not_exceeded() {
    let (origin, _folder, bench) = start("-n 5 -c 5 --rate 20 --json {origin}");
    serve(&origin, &bench, |exchange| exchange.reply(ok("")));
    let run = only_run(bench, 0);
    assert!(run["requests_per_second"].as_f64().unwrap() <= 20.0 && run["unsent"] == 0, "{run}");
}

#[test]
fn a_sweep_takes_each_url_in_turn_and_charts_them() {
    let (origin, folder, bench) = start("-n 2 -c 2,1 {origin}/a {origin}/b");
    let mut order = String::new();
    serve(&origin, &bench, |exchange| {
        order += &exchange.request.target;
        exchange.reply(ok(""));
    });
    assert_eq!(order, "/a/a/b/b/a/a/b/b");
    let outcome = bench.wait();
    let rows = outcome.assert_exit(0).stdout.lines().skip_while(|line| !line.contains("At a time")).skip(1);
    let runs: Vec<String> = rows.take(4).map(|row| row.split_whitespace().take(2).collect()).collect();
    assert_eq!(runs, ["A1", "B1", "A2", "B2"]);
    let report = folder.read(REPORT);
    assert_eq!([report.matches("<svg").count(), report.matches("NaN").count()], [6, 0]);
    assert!(["<script", "src=", "href=", "url("].iter().all(|outside| !report.contains(outside)));
}

#[test]
fn secrets_are_sent_but_never_shown_and_a_url_stays_text() {
    for format in [&["--json"][..], &[]] {
        let (origin, folder) = (Origin::start(), Folder::empty());
        let url =
            origin.url().replace("//", "//ann:hush%401@") + "/<script>\x1b[2J?a=1&pwd=hush2&apiKey=hush8";
        let options = ["-C", "id=hush3", "-H", "Cookie: b=hush4", "-H", "X-Key: hush5", "-H", "Host: a.test"];
        let bench = folder
            .spawn_command(Command::new(PROGRAM).args(["bench", "-n1", &url]).args(options).args(format));
        let exchange = origin.expect("GET /<script>%1B[2J?a=1&pwd=hush2&apiKey=hush8");
        let sent = ["Cookie", "X-Key", "Host", "Authorization"].map(|name| exchange.header(name).unwrap());
        assert_eq!(sent, ["b=hush4; id=hush3", "hush5", "a.test", "Basic YW5uOmh1c2hAMQ=="]);
        exchange.reply(ok("hush6").header("Set-Cookie", "id=hush7"));
        let (outcome, report) = (bench.wait(), folder.read(REPORT));
        outcome.assert_exit(0).assert_prints("/<script>%1B[2J?a=1&pwd=-&apiKey=-");
        assert!(report.contains("/&lt;script&gt;%1B[2J?a=1&amp;") && !report.contains("<script"));
        let all = [outcome.stdout, outcome.stderr, report].concat();
        assert!(["hush", "YW5u", "\x1b"].iter().all(|secret| !all.contains(secret)), "{all}");
    }
}

#[test]
fn wrong_usage_is_named_without_repeating_a_secret_and_sends_nothing() {
    let (origin, folder) = (Origin::start(), Folder::empty());
    for (arguments, complaint) in [
        ("-H Cookie: id=hush", "write a header in quotes"),
        ("-H Content-Length:5", "cannot be set"),
        ("-C hush", "write a cookie with its name"),
        ("-C a=b\x07hush", "control character"),
        ("-C a=1; id=hush", "URL number 1 is faulty"),
        ("-A hush", "user:password"),
        ("ftp://ann:hush@127.0.0.1/", "starts with http://"),
        ("http://127.0.0.1:99999/", "a port is a number"),
        ("--connect 127.0.0.1", "a host and a port"),
        ("--report nowhere/report.html", "cannot write the report"),
        ("-c 0", "1..=10000"),
        ("-c 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17", "up to 16 concurrencies"),
        ("-t 0", "at least a millisecond"),
        ("--rate NaN", "write a number"),
    ] {
        let outcome = folder.run(&format!("bench {arguments} {}", origin.url()));
        assert!(!outcome.assert_exit(2).assert_complains(complaint).stderr.contains("hush"), "{outcome:?}");
    }
    assert_eq!((origin.requests_seen(), folder.path(REPORT).exists()), (0, false));
}

#[test]
fn a_server_that_cannot_be_reached_is_one_error_and_the_last_report_stays() {
    // The port of an outgoing connection is ours, and nothing listens on it.
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), Folder::empty());
    let outgoing = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    folder.write("old.html", "earlier");
    let outcome = folder.run(&format!("bench --report old.html {}", outgoing.local_addr().unwrap()));
    outcome.assert_exit(1).assert_complains("cannot connect: Connection refused");
    assert_eq!(folder.read("old.html"), "earlier");
}

#[test]
fn an_interrupted_run_reports_what_it_has() {
    let (origin, folder, bench) = start("-t 1h -c 1 --json {origin}/a {origin}/b");
    origin.next().reply(ok(""));
    let _open = origin.next();
    bench.signal(Signal::INT);
    let report = bench.wait().assert_exit(1).json();
    assert_eq!((&report["interrupted"], report["runs"].as_array().unwrap().len()), (&json!(true), 1));
    assert_eq!(report["runs"][0]["requests"], 1);
    assert!(folder.read(REPORT).contains("Interrupted"));
}

#[test]
fn https_needs_a_trusted_certificate_and_hits_are_counted() {
    let setup = Setup::site("hosts = 'example.test'");
    let (site, folder) = (Scenario::over(Protocol::Http1OverTls, setup), Folder::empty());
    let command =
        format!("bench -n 4 -c 1 --no-report --json --connect {} https://example.test/", site.tls_address());
    folder.run(&command).assert_exit(1).assert_complains("--ca FILE");
    site.fetch("/", ok("page"));
    site.wait_for_fetches();
    let run = only_run(folder.spawn(&format!("{command} -k --ca {}", site.local_root().display())), 0);
    assert_eq!([&run["cache_hits"], &run["connections"]], [4, 1]);
    assert!(!folder.path(REPORT).exists());
}
