//! `run`, `demo` and `check`, with the real binary.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;

use crate::harness::{Folder, Origin, Setup, get, ok, serve_site, wait_until};

#[test]
fn sigterm_finishes_the_request_in_flight_and_the_next_run_has_its_page() {
    let (origin, folder, server) = serve_site(Setup::default());
    let (pending, exchange) = (server.send("/"), origin.next());
    server.signal(Signal::TERM);
    server.wait_for_log("stopping");
    exchange.reply(ok("late"));
    pending.reply().assert_body("late");
    server.wait().assert_exit(0);
    folder.serve("run").get("/").assert_hit().assert_body("late");
}

#[test]
fn a_second_signal_stops_at_once() {
    let (origin, _folder, server) = serve_site(Setup::default());
    let _open = (server.send("/"), origin.next());
    server.signal(Signal::INT);
    server.wait_for_log("stopping");
    server.signal(Signal::INT);
    server.wait().assert_exit(1).assert_complains("second signal");
}

#[test]
fn without_a_file_it_serves_is_found_by_the_other_commands_and_leaves_nothing() {
    let (origin, folder) = (Origin::start(), Folder::empty());
    let server = folder.serve(&format!("run --origin {} --listen 127.0.0.1:0", origin.url()));
    server.fetch("/", &origin, ok("old"));
    server.get("/").assert_hit();
    folder.run("purge /").assert_exit(0);
    server.fetch("/", &origin, ok("new")).assert_body("new");
    server.terminate().assert_exit(0);
    let states = fs::read_dir(folder.path("tmp")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_dir(states).unwrap().count(), 0);
}

#[test]
fn wrong_usage_exits_2_and_says_what_to_do() {
    let folder = Folder::empty();
    folder.run("run").assert_exit(2).assert_complains("--origin");
    folder.run("run -c nowhere.toml").assert_exit(2).assert_complains("cannot read nowhere.toml");
    folder.run("run --origin ftp://a").assert_exit(2).assert_complains("http://127.0.0.1:8080");
    folder.run("purge").assert_exit(2);
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let outcome = Folder::without_origin(Setup::top(&format!("listen = '{address}'"))).run("run");
    outcome.assert_exit(1).assert_complains(&format!("{address}: the port is already in use"));
}

#[test]
fn an_unwritable_folder_is_named() {
    for (key, what) in [("state_dir", "the state folder"), ("access_log", "the access log")] {
        let folder = Folder::without_origin(Setup::top(&format!("{key} = 'plain/below'")));
        folder.write("plain", "");
        folder.run("run").assert_exit(1).assert_complains(what).assert_complains("plain/below");
    }
}

#[test]
fn a_second_server_on_one_state_is_refused_until_the_first_is_gone_however_it_went() {
    let (origin, folder, first) = serve_site(Setup::default());
    let top = &format!("listen = '{}'", first.address());
    folder.write("same-port.toml", Setup::top(top).to_toml(&origin));
    let running = format!("already running as process {}", first.id());
    folder.run("run -c same-port.toml").assert_exit(1).assert_complains(&running);
    folder.run("status").assert_exit(0);

    drop(first);
    folder.run("status").assert_exit(1).assert_complains("not running");
    let second = folder.serve("run");
    assert_eq!(folder.run("status --json").json()["pid"], second.id());
}

#[test]
fn the_state_lies_beside_the_file_and_its_path_may_be_long() {
    let (folder, deep) = (Folder::empty(), ["folder"; 30].join("/"));
    folder.write(&format!("{deep}/site.toml"), Setup::default().to_toml(&Origin::start()));
    let _server = folder.serve(&format!("run -c {deep}/site.toml"));
    assert!(folder.path(&deep).join("var/control.sock").exists());
    folder.run(&format!("status -c {deep}/site.toml")).assert_exit(0);
}

#[test]
fn the_demo_says_what_to_try_and_serves_its_site_through_the_cache() {
    let folder = Folder::empty();
    let demo = folder.serve("demo --listen 127.0.0.1:0");
    wait_until("it says what to try", || demo.stdout().contains(&format!("http://{}/bread", demo.address())));
    let first = demo.get("/bread");
    first.assert_status(200).assert_reason("not-cached");
    demo.get("/bread").assert_hit().assert_body(&first.body);
    wait_until("both views are counted", || demo.get("/views?from=1d").json()["items"][0]["views"] == 2);
    let seat = demo.get("/sit?as=Olive");
    let cookie = seat.header("Set-Cookie").unwrap().split(';').next().unwrap();
    let greeted = demo.get(get("/bread").cookie(cookie));
    assert!(greeted.assert_hit().text().contains("Welcome back, <b>Olive</b>"));
    assert!(demo.get("/bread").assert_hit().text().contains("Take a seat"));
    let at_table = |name: &str| demo.get(get("/table").cookie(&format!("guest={name}")));
    for name in ["Olive", "Basil", "Saffron"] {
        assert!(at_table(name).text().contains(&format!("is ready, {name}.")));
    }
    assert!(at_table("Saffron").assert_hit().text().contains("Welcome back, <b>Saffron</b>"));
    demo.get("/table").assert_status(403);
    let job = demo.get(get("/cellar?for=soup").later()).job();
    assert!(demo.get(job).text().contains("sherry"));
    folder.run(&format!("explain http://{}/bread", demo.address())).assert_prints("the demo: ");
    assert!(demo.stdout().contains(folder.run("dashboard").assert_exit(0).stdout.trim()));
    wait_until("its made-up visitors have come", || folder.run("views").stdout.contains("/shelf/"));
}

#[test]
fn a_wrong_file_exits_2_with_its_place_and_a_suggestion() {
    let folder = Folder::empty();
    folder.configure("listen = '127.0.0.1:0'\n\n[pool.app]\nserver = ['http://127.0.0.1:1']\n");
    for command in ["check", "run"] {
        let outcome = folder.run(command);
        outcome.assert_exit(2).assert_complains("forecourt.toml:4").assert_complains("server = [");
        outcome.assert_complains("did you mean `servers`?");
    }
    let report = folder.run("check --json").assert_exit(2).json();
    assert_eq!((&report["ok"], &report["error"]["line"]), (&false.into(), &4.into()));
}

#[test]
fn a_mistake_on_the_command_line_is_told_in_its_terms() {
    let folder = Folder::empty();
    folder.run("check site.toml").assert_exit(2).assert_complains("`-c site.toml`");
    let outcome = folder.run("run --root nowhere");
    outcome.assert_exit(2).assert_complains("cannot use the folder nowhere");
    assert!(!outcome.stderr.contains("root ="), "{outcome:?}");
}

#[test]
fn check_starts_nothing_and_prints_a_file_that_means_the_same() {
    let site = "cache.grace = '20 min'\n[[site.route]]\nextensions = ['png']\ncache.ttl = '1h'";
    let folder = Folder::without_origin(Setup::top("memory = '1.5 GB'").with_site(site));
    folder.run("check").assert_exit(0).assert_prints("1 site and 1 pool");
    assert_eq!(folder.run("check --json").json()["ok"], true);
    assert_eq!(folder.run("check --print --json").json()["state_dir"], "var");
    assert!(!folder.path("var").exists());

    let printed = folder.run("check --print");
    printed.assert_prints("outage_grace");
    folder.write("printed.toml", &printed.stdout);
    assert_eq!(folder.run("check --print -c printed.toml").stdout, printed.stdout);
}

#[test]
fn check_warns_of_what_this_machine_lacks_and_passes_over_a_dead_link() {
    let folder = Folder::empty();
    folder.write("sites/a.toml", "[[site]]\nhosts = 'a'\npool = 'app'\naccess_log = '.'");
    std::os::unix::fs::symlink("removed.toml", folder.path("sites/b.toml")).unwrap();
    folder.configure(
        "listen = 8000\ninclude = 'sites/*.toml'\naccess_log = 'off'\n[alerts]\ncommand = ['./tell.sh']\n\
         [pool.app]\ncommand = ['sh', '{port}']\nuser = 'no-such-user'",
    );
    folder
        .run("check")
        .assert_exit(0)
        .assert_complains("the pool `app` runs as `no-such-user`")
        .assert_complains("is a folder: name a file")
        .assert_complains("writes to the file")
        .assert_complains("there is no program ./tell.sh");
}

#[test]
fn check_warns_of_settings_that_do_not_do_what_they_seem_to() {
    let folder = Folder::empty();
    folder.write("public/a.txt", "");
    folder.write("index.html", "");
    std::os::unix::fs::symlink("../index.html", folder.path("public/index.html")).unwrap();
    let file = |own_prefix: &str| {
        format!(
            "listen = 8000\n[pool.cms]\nservers = 'http://a'\n[pool.front]\nservers = 'https://b'\ntls_verify = false\n\
             [[site]]\nhosts = '*'\npool = 'cms'\nroot = 'public'\norigin_prefix = '/Plone'\n\
             [[site.route]]\npath = '/api/'\npool = 'cms'\n{own_prefix}\n\
             [[site.route]]\npath = '/'\npool = 'front'\norigin_prefix = ''"
        )
    };
    folder.configure(file(""));
    folder
        .run("check")
        .assert_exit(0)
        .assert_complains("also applies to the route for `/api/` on line 12")
        .assert_complains("`follow_symlinks = true`")
        .assert_complains("`tls_verify = false`");
    folder.configure(file("origin_prefix = '/Plone'"));
    assert!(!folder.run("check").stderr.contains("also applies"));
}
