//! `log` and `/metrics`, with the real binary.

use crate::harness::{Folder, Setup, answer, get, ok, serve_site, wait_until};

const TWO_SITES: &str = "hosts = 'example.test'\n[[site]]\nhosts = 'b.test'\npool = 'app'";

#[test]
fn the_log_follows_the_requests_that_its_filters_let_through() {
    let (origin, folder) = Folder::with_origin(Setup::top("threads = 1").with_site(TWO_SITES));
    folder.run("log").assert_exit(1).assert_complains("not running");
    let server = folder.serve("run");
    server.fetch("/before", &origin, ok("page"));
    wait_until("the miss is recorded", || {
        folder.run("log --no-follow").stdout.contains("/before  (not-cached)")
    });

    let logs = ["log --json -n 0", "log --kind hit", "log --status 4xx --site B.test --path café"]
        .map(|words| folder.spawn(words));
    logs.iter().for_each(|log| log.wait_for_log("Showing requests"));
    server.get(get("/before").cookie("id=hunter2")).assert_hit();
    server.fetch("/caf%C3%A9", &origin, answer(404, ""));
    server.fetch(get("/tea").host("b.test"), &origin, answer(404, ""));
    server.fetch(get("/caf%C3%A9?pwd=hunter2").host("b.test"), &origin, answer(410, ""));
    for (log, count) in logs.iter().zip([4, 1, 1]) {
        wait_until("the lines are printed", || log.stdout().matches('\n').count() >= count);
        let printed = log.stdout();
        assert!(printed.lines().count() == count && !printed.contains("hunter2"), "{printed}");
    }
    let first: serde_json::Value = logs[0].stdout().lines().next().unwrap().parse().unwrap();
    assert_eq!([&first["kind"], &first["target"], &first["client"]], ["hit", "/before", "127.0.0.1"]);
    assert!(logs[2].stdout().contains("GET b.test/caf%C3%A9?pwd=-"), "{}", logs[2].stdout());

    folder.run("upgrade").assert_exit(0);
    server.fetch("/after", &origin, ok("page"));
    wait_until("the log has followed the upgrade", || logs[0].stdout().contains("/after"));

    for (words, cause) in
        [("--status 4", "404, or 5xx"), ("--reason why", "set-cookie"), ("--site c.test", "no site")]
    {
        folder.run(&format!("log {words}")).assert_exit(2).assert_complains(cause);
    }
}

#[cfg(feature = "outside")]
#[test]
fn the_metrics_pass_promtool_and_have_the_counts() {
    let top = "listen_tls = '127.0.0.1:0'\n[queue.slow]\n[pool.'odd \"name\\']\nservers = ['{origin}']";
    let site = format!("tls = 'local'\n{TWO_SITES}\ntls = 'local'");
    let (origin, folder, server) = serve_site(Setup::top(top).with_site(&site));
    server.fetch("/", &origin, ok("page"));
    server.get("/").assert_hit();
    server.fetch(get("/").host("b.test"), &origin, answer(503, ""));
    let (client, mut text) = (forecourt_admin::AdminClient::new(&folder.path("var")), String::new());
    let expected = [
        "forecourt_requests_total{kind=\"miss\"} 2\n",
        "forecourt_site_requests_total{site=\"example.test\",kind=\"hit\"} 1\n",
        "forecourt_site_errors_total{site=\"b.test\"} 1\n",
        "forecourt_responses_total{class=\"5xx\"} 1\n",
        "forecourt_wait_seconds_count 2\n",
        "forecourt_sent_bytes_total 8\n",
        "forecourt_certificate_expiry_timestamp_seconds{",
        &format!("forecourt_server_requests_total{{pool=\"app\",server=\"{}\"}} 2\n", origin.url()),
    ];
    wait_until("every request is counted", || {
        text = String::from_utf8(client.metrics().unwrap()).unwrap();
        expected.iter().all(|line| text.contains(line))
    });
    folder.write("stdin", &text);
    let checked =
        folder.spawn_command(std::process::Command::new("promtool").args(["check", "metrics"])).wait();
    checked.assert_exit(0);
}
