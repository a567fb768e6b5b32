//! Plain CGI, with shell scripts.

use std::fs;
use std::process::Command;

use crate::harness::{Scenario, ask, get, is_running, noise, wait_until};

const HEAD: &str = r"printf 'Content-Type: text/plain\n\n'";

fn with_script(settings: &str, script: &str) -> Scenario {
    let route = format!("[[site.route]]\npath = '/cgi-bin/'\ncgi = {{ dir = 'bin', {settings} }}");
    let site = Scenario::without_pool(&route, &[("bin/plain", &format!("#!/bin/sh\n{script}\n"))]);
    install(&site, "bin/plain", "bin/run");
    site
}

/// Another test's child could inherit a file that this process is writing, and the kernel would then not run it.
fn install(site: &Scenario, from: &str, to: &str) {
    assert!(Command::new("install").args([from, to]).current_dir(site.folder()).status().unwrap().success());
}

/// What the script has written to this file beside it.
fn wait_for_note(site: &Scenario, name: &str) -> String {
    let read = || fs::read_to_string(site.folder().join("bin").join(name)).unwrap_or_default();
    wait_until("the script leaves its note", || read().ends_with('\n'));
    read().trim().into()
}

#[test]
fn a_script_gets_the_request_as_variables_and_nothing_of_ours() {
    let site = with_script("", &format!("{HEAD}; echo ARGUMENTS=$#; echo FOLDER=${{PWD##*/}}; env"));
    let request = get("/cgi-bin/run/a%20b?-x+y").host("example.test:8443").header("X-Note", "hi");
    let text = site.get(request.header("X_Note", "forged").header("Proxy", "forged")).text();
    for line in [
        "GATEWAY_INTERFACE=CGI/1.1",
        "REQUEST_METHOD=GET",
        "SCRIPT_NAME=/cgi-bin/run",
        "PATH_INFO=/a b",
        "QUERY_STRING=-x+y",
        "HTTP_HOST=example.test:8443",
        "SERVER_NAME=example.test",
        "SERVER_PORT=8443",
        "REMOTE_ADDR=127.0.0.1",
        "HTTP_X_NOTE=hi",
        "ARGUMENTS=0",
        "FOLDER=bin",
    ] {
        assert!(text.lines().any(|own| own == line), "no {line} in\n{text}");
    }
    assert!(!text.contains("forged") && !text.contains("CARGO"), "{text}");
}

#[test]
fn a_script_reads_a_body_of_any_size() {
    let site = with_script("", r#"printf 'X-Length: %s\n\n' "$CONTENT_LENGTH"; cat"#);
    for body in [noise(1, 5), noise(2, 1 << 20)] {
        let reply = site.get(ask("POST", "/cgi-bin/run").body(&body));
        reply.assert_header("X-Length", &body.len().to_string()).assert_body(body);
    }
}

#[test]
fn a_scripts_status_is_passed_on_and_its_page_is_cached() {
    let site = with_script("", r"printf 'Status: 404 Lost\nCache-Control: max-age=60\n\n%s' $$; exit 3");
    let first = site.get("/cgi-bin/run");
    site.wait_for_fetches();
    site.get("/cgi-bin/run").assert_status(404).assert_hit().assert_body(first.body);
}

#[test]
fn a_guard_on_a_script_covers_what_follows_its_name_and_tells_it_the_user() {
    let site = Scenario::without_pool(
        "[[site.route]]\npath = '/cgi-bin/'\ncgi = 'bin'\n[[site.route]]\nextensions = 'cgi'\nauth = 'users'",
        &[
            ("bin/plain", &format!("#!/bin/sh\n{HEAD}; printf %s $REMOTE_USER")),
            ("users", "ann:{SHA}W8r/fyL/UzygmbNAjq2HbA67qac="),
        ],
    );
    install(&site, "bin/plain", "bin/a.cgi");
    site.get("/cgi-bin/a.cgi/more").assert_status(401);
    site.get(get("/cgi-bin/a.cgi/more").header("Authorization", "Basic YW5uOm9wZW4gc2VzYW1l"))
        .assert_body("ann");
}

#[test]
fn a_route_that_refuses_a_script_refuses_it_with_more_after_its_name() {
    let settings = "[[site.route]]\npattern = '/run$'\nrespond = { status = 403 }\n\
         [[site.route]]\npath = '/cgi-bin/'\ncgi = 'bin'";
    let site = Scenario::without_pool(settings, &[("bin/run", "")]);
    site.get("/cgi-bin/run").assert_status(403);
    site.get("/cgi-bin/run/more").assert_status(403);
}

#[test]
fn no_more_scripts_run_at_once_than_the_cap_allows() {
    let script = format!("mkdir busy || exit; sleep 0.05; rmdir busy; {HEAD}");
    let site = with_script("max_active = 1", &script);
    let pending = [(); 4].map(|()| site.send(ask("POST", "/cgi-bin/run").body("")));
    for pending in pending {
        pending.reply().assert_status(200);
    }
}

#[test]
fn a_script_that_takes_too_long_is_killed_with_its_children() {
    let site = with_script("max_active = 1, timeout = '5s'", "sleep 60 & echo $! > child; wait");
    let pending = site.send("/cgi-bin/run");
    let child = wait_for_note(&site, "child");
    assert!(is_running(&child));
    site.while_time_passes(|| pending.reply()).assert_status(504).assert_reason("origin-timeout");
    wait_until("the child is killed", || !is_running(&child));
}

#[test]
fn a_child_that_keeps_the_output_open_is_killed_after_its_script_has_ended() {
    let site = with_script("timeout = '5s'", "sleep 60 & echo $$ $! > ids");
    let pending = site.send("/cgi-bin/run");
    let ids = wait_for_note(&site, "ids");
    let (script, child) = ids.split_once(' ').unwrap();
    wait_until("the script ends", || !fs::exists(format!("/proc/{script}")).unwrap());
    site.while_time_passes(|| pending.reply()).assert_status(504);
    wait_until("the child is killed", || !is_running(child));
}

#[test]
fn a_job_that_has_let_go_of_the_output_outlives_its_script() {
    let job =
        "(timeout 30 sh -c 'until [ -e go ]; do sleep 0.02; done'; echo done > note) > /dev/null 2>&1 &";
    let site = with_script("", &format!("{job}\n{HEAD}"));
    site.get("/cgi-bin/run").assert_status(200);
    site.write("bin/go", "");
    assert_eq!(wait_for_note(&site, "note"), "done");
}

#[test]
fn a_script_that_fails_is_explained_in_the_log() {
    let site = with_script("", "echo 'no database' >&2; echo '<html>'");
    site.get("/cgi-bin/run").assert_status(502);
    site.wait_for_log("bin/run: no database");
    assert!(!site.get("/cgi-bin/plain").assert_status(502).text().contains("database"));
    site.wait_for_log("it is not executable");
    site.write("bin/plain", "#!/bin/sh\r\n");
    install(&site, "bin/plain", "bin/windows");
    site.get("/cgi-bin/windows").assert_status(502);
    site.wait_for_log("ends in CRLF");
}

#[test]
fn only_the_scripts_in_the_folder_run() {
    let site = with_script("", HEAD);
    install(&site, "bin/plain", "outside");
    install(&site, "bin/plain", "bin/.hidden");
    site.link("bin/link", "../outside");
    for name in ["", "absent", "../outside", "..%2Foutside", ".hidden", "link", "run/%00"] {
        site.get(&*format!("/cgi-bin/{name}")).assert_status(404);
    }
}

#[test]
fn an_internal_script_is_not_reached_with_more_path_after_its_name() {
    let routes = "[[site.route]]\npath = '/cgi-bin/'\ncgi = { dir = 'bin' }\n\
                  [[site.route]]\npattern = '^/cgi-bin/run$'\ninternal = true\n\
                  [[site.route]]\npath = '/open'\nrewrite = '/cgi-bin/run/x'";
    let site = Scenario::without_pool(routes, &[("bin/plain", &format!("#!/bin/sh\n{HEAD}; printf ran\n"))]);
    install(&site, "bin/plain", "bin/run");
    for target in ["/cgi-bin/run", "/cgi-bin/run/", "/cgi-bin/run/x"] {
        site.get(target).assert_status(404).assert_reason("internal");
    }
    site.get("/open").assert_body("ran");
}
