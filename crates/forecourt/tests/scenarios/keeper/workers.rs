//! How workers are started, watched and ended.

use std::collections::HashSet;

use rustix::process::{Pid, Signal, kill_process_group};

use super::site::{GUNICORN, Site, folder};
use super::{is_running, kill, pid, server_of, wait_for_end};
use crate::harness::{ask, wait_until};

/// It notes its own start and end, and is ready when the file `database-up` exists.
const DATABASE: &str = r#"
import os, signal, socket, sys, time
def note(text): open("starts", "a").write(text + "\n")
signal.signal(signal.SIGINT, lambda *_: sys.exit(note(f"database ends with {open('requests').read().count('POST')} POST")))
note("database")
while not os.path.exists("database-up"): time.sleep(0.005)
server = socket.socket(socket.AF_UNIX)
if os.path.exists("db.sock"): os.unlink("db.sock")
server.bind("db.sock"), server.listen()
while True: server.accept()
"#;

#[test]
fn a_worker_gets_a_port_a_socket_or_an_inherited_socket() {
    for command in [
        "command = ['gunicorn', '--bind', 'unix:{socket}', 'app:app']",
        "command = ['gunicorn', '--bind', 'fd://{fd}', 'app:app']",
        "command = ['gunicorn', 'app:app']",
        "command = ['sh', '-c', 'gunicorn --bind 127.0.0.1:$PORT app:app']\nenv.PORT = '{port}'",
    ] {
        let site = Site::run(folder(&format!("{command}\nworkers = 1")));
        site.get("/").assert_body(format!("one {}", site.workers()[0]));
        site.folder.run("stop").assert_exit(0);
        assert!(!site.folder.path("var/run").exists());
    }
}

#[test]
fn each_worker_has_its_own_folder_and_environment_even_where_the_state_lies_deep() {
    let lines = "command = ['gunicorn', '--bind', 'unix:{socket}', '--pythonpath', '..', '-c', '../gunicorn.conf.py', 'app:app']\n\
                 workers = 2\ndir = 'home {worker}'\nenv = { NAME = 'no. {worker} $HOME', DEBUG = true }\nbalance = 'round_robin'";
    let folder = folder(lines);
    folder.configure(format!("state_dir = '{}'\n{}", "deep/".repeat(30), folder.read("forecourt.toml")));
    folder.write("home 1/release", "first");
    folder.write("home 2/release", "second");
    let site = Site::run(folder).ready();
    let both = |target| (0..2).map(|_| site.get(target).text()).collect::<HashSet<_>>();
    assert_eq!(both("/env?NAME"), ["no. 1 $HOME", "no. 2 $HOME"].map(String::from).into());
    let workers = site.workers();
    assert_eq!(both("/"), [format!("first {}", workers[0]), format!("second {}", workers[1])].into());
    site.get("/env?DEBUG").assert_body("true");
    site.folder.run("stop").assert_exit(0);
}

#[test]
fn a_slow_start_gets_no_traffic_and_is_not_held_to_the_health_check() {
    let folder = folder(&format!(
        "{GUNICORN}\nworkers = 1\nhealth = {{ every = '100ms', timeout = '500ms', fall = 2 }}"
    ));
    folder.write("slow", "");
    let site = Site::run(folder);
    let early = site.keeper.send(ask("POST", "/form").body("early"));
    wait_until("the request waits", || site.folder.status()["pools"][0]["queued"] == 1);
    wait_until("many checks would have failed", || {
        site.crew("app")["workers"][0]["uptime_seconds"].as_u64() >= Some(2)
    });
    assert_eq!(site.crew("app")["workers"][0]["state"], "starting");
    site.folder.remove("slow");
    early.reply().assert_body("early");
    assert_eq!(site.folder.read("starts"), "app-1\n");
}

#[test]
fn a_worker_that_is_never_ready_is_tried_again_after_longer_and_longer_pauses() {
    let site = Site::run(folder(
        "command = ['sh', '-c', 'echo on {port}; sleep 600']\nworkers = 1\nstart_timeout = '200ms'",
    ));
    site.keeper.wait_for_log("starting app-1 again in 400ms");
    let log = site.keeper.log();
    assert!(log.contains("was not ready within its `start_timeout` of 200ms (cannot connect"), "{log}");
    assert!(log.contains("again in 100ms") && log.contains("again in 200ms"), "{log}");
}

#[test]
fn pools_start_in_order_and_stop_in_the_opposite_one() {
    let database = "[pool.db]\ncommand = ['python3', 'db.py']\nprotocol = 'other'\nready = 'unix:db.sock'\nstop_signal = 'INT'";
    let folder = folder(&format!("{GUNICORN}\nworkers = 1\nafter = 'db'\n{database}"));
    folder.write("db.py", DATABASE);
    let site = Site::run(folder);
    wait_until("the database has been starting for a while", || {
        site.crew("db")["workers"][0]["uptime_seconds"].as_u64() >= Some(1)
    });
    assert_eq!(site.workers(), [0; 0]);
    site.folder.write("database-up", "");
    site.get("/").assert_status(200);

    // Two databases never run side by side, and only a restart that names it touches it.
    site.folder.run("restart").assert_exit(0);
    site.folder.run("restart db").assert_exit(0);
    site.folder.run("restart dbs").assert_exit(2).assert_complains("there is `app`, `db`");
    assert_eq!(site.folder.read("starts"), "database\napp-1\napp-1\ndatabase ends with 0 POST\ndatabase\n");

    let (database, held) =
        (pid(&site.crew("db")["workers"][0]["pid"]), site.keeper.send(ask("POST", "/hold?a").body("order")));
    site.wait_for_request("POST /hold?a");
    let stop = site.folder.spawn("stop");
    site.keeper.wait_for_log("stopping");
    assert!(is_running(database));
    site.folder.write("go-a", "");
    held.reply().assert_body("order");
    stop.wait().assert_exit(0);
    assert!(site.folder.read("starts").ends_with("database ends with 1 POST\n"));
}

#[test]
fn a_worker_is_replaced_after_so_many_requests_across_servers() {
    let site = Site::start("workers = 1\nmax_requests = 20");
    let first = site.workers()[0];
    (0..12).for_each(|_| _ = site.get("/").assert_body(format!("one {first}")));
    assert_eq!(site.crew("app")["workers"][0]["requests"], 12);
    site.folder.run("upgrade").assert_exit(0);
    (0..8).for_each(|_| _ = site.get("/").assert_status(200));
    wait_for_end(first);
    site.keeper.wait_for_log("replacing app-1, which has served 20 requests");
    site.get("/").assert_status(200);
}

#[test]
fn a_worker_is_replaced_when_it_and_its_children_take_too_much_memory() {
    let site = Site::start("workers = 2\nmax_memory = '100MB'");
    let (workers, greedy) = (site.workers(), site.get("/hoard?120").text());
    let greedy = greedy.strip_prefix("one ").unwrap().parse().unwrap();
    wait_for_end(greedy);
    site.keeper.wait_for_log("more than its `max_memory`");
    assert!(workers.into_iter().filter(|worker| *worker != greedy).all(is_running));
}

#[test]
fn output_is_gathered_into_logs_that_rotate() {
    let site = Site::start("workers = 1\nlog = { size = '4kB', keep = 2 }");
    (0..30).for_each(|_| _ = site.get("/say?200"));
    site.get("/say?1");
    wait_until("the last line is written", || {
        site.folder.read("var/logs/pool-app.log").ends_with(" app-1: \\u{1b}[2Jword \n")
    });
    let files = std::fs::read_dir(site.folder.path("var/logs")).unwrap().map(Result::unwrap);
    let mut files: Vec<_> =
        files.map(|file| (file.file_name(), file.metadata().unwrap().len() <= 4096)).collect();
    files.sort();
    assert_eq!(files, ["pool-app.log", "pool-app.log.1", "pool-app.log.2"].map(|name| (name.into(), true)));
}

#[test]
fn nothing_outlives_a_killed_keeper_or_a_killed_worker() {
    let script =
        "(trap \"\" TERM; exec sleep 600) & echo $! >> stray; exec gunicorn --bind 127.0.0.1:{port} app:app";
    let site = Site::run(folder(&format!("command = ['sh', '-c', '{script}']\nworkers = 1"))).ready();
    let strays = || site.folder.read("stray").lines().map(|line| line.parse().unwrap()).collect::<Vec<u32>>();
    kill(site.workers()[0]);
    wait_for_end(strays()[0]);
    site.get("/").assert_status(200);

    let all = [site.workers()[0], strays()[1], server_of(&site.folder)];
    assert!(all.into_iter().all(is_running));
    site.keeper.signal(Signal::KILL);
    all.into_iter().for_each(wait_for_end);
    Site::run(site.folder).get("/").assert_status(200);
}

#[test]
fn a_worker_that_hangs_is_replaced_and_killed() {
    let site =
        Site::start("workers = 1\nstop_timeout = '200ms'\nhealth = { every = '100ms', timeout = '500ms' }");
    let frozen = site.workers()[0];
    kill_process_group(Pid::from_raw(frozen as i32).unwrap(), Signal::STOP).unwrap();
    wait_for_end(frozen);
    site.keeper.wait_for_log("replacing app-1, which has stopped answering its health check");
    site.keeper.wait_for_log("had not ended within its `stop_timeout`");
    wait_until("the new one serves", || site.get("/").head.status.is_success());
}

#[test]
fn start_returns_when_the_workers_are_ready_or_fails_with_their_output() {
    let folder = folder(&format!("{GUNICORN}\nworkers = 2"));
    folder.write("broken", "");
    folder.run("start").assert_exit(1).assert_complains("the application is broken");
    folder.run("status").assert_exit(1).assert_complains("not running");

    folder.remove("broken");
    folder.run("start").assert_exit(0).assert_prints("Forecourt is running as process");
    let (status, again, stopped) = (folder.status(), folder.run("start"), folder.run("stop"));
    let workers = status["crews"][0]["workers"].as_array().unwrap();
    assert!(workers.len() == 2 && workers.iter().all(|worker| worker["state"] == "ready"), "{status}");
    again.assert_exit(1).assert_complains(&format!("already running as process {}", status["pid"]));
    stopped.assert_exit(0);
    assert!(
        ![&status["pid"], &status["server_pid"], &workers[0]["pid"]].map(pid).into_iter().any(is_running)
    );
    assert!(folder.read("var/logs/forecourt.log").contains("app-2 is ready"));
    folder.run("stop").assert_exit(1).assert_complains("not running");
}

#[test]
fn a_command_that_ignores_its_inherited_socket_is_told_how_to_get_a_port() {
    let folder = folder("command = ['sleep', '600']\nworkers = 1\nstart_timeout = '200ms'");
    folder.run("start").assert_exit(1).assert_complains("has no {port} or {socket}");
}
