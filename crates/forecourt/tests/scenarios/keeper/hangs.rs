//! A process that hangs is replaced, and one that is only held up by its machine is not.
//!
//! The keeper waits ten real seconds before it acts. To keep the suite quick, the cases of each test wait side by side.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal};

use super::{edit, is_running, server_of, signal, wait_for_end};
use crate::harness::{Connection, Folder, Origin, PATIENCE, PROGRAM, Process, Setup, ok, wait_until};

/// Longer than the keeper lets a process hang.
const LONG_PAUSE: Duration = Duration::from_secs(12);

struct Running {
    keeper: Process,
    server: u32,
    origin: Origin,
    folder: Folder,
}

impl Running {
    fn start() -> Self {
        let (origin, folder) = Folder::with_origin(Setup::default());
        Self { keeper: folder.serve("run"), server: server_of(&folder), origin, folder }
    }

    /// With `hangs.c` preloaded.
    fn start_with_faults() -> Self {
        let (origin, folder) = Folder::with_origin(Setup::default());
        let keeper = folder.spawn_preloaded(include_str!("hangs.c"), Command::new(PROGRAM).arg("run"));
        keeper.address();
        Self { keeper, server: server_of(&folder), origin, folder }
    }

    fn thread_named(&self, name: &str) -> String {
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.server)).unwrap().map(Result::unwrap);
        let is_it = |thread: &fs::DirEntry| {
            fs::read_to_string(thread.path().join("comm")).is_ok_and(|own| own.trim_end() == name)
        };
        threads.find(is_it).unwrap().file_name().into_string().unwrap()
    }

    #[track_caller]
    fn assert_serves(&self) {
        self.keeper.fetch("/new", &self.origin, ok("served")).assert_body("served");
    }

    #[track_caller]
    fn assert_is_replaced(&self, cause: &str) {
        self.keeper
            .wait_for_log(&format!("(process {}) does not answer, and is killed: {cause}", self.server));
        wait_for_end(self.server);
        self.assert_serves();
    }

    #[track_caller]
    fn assert_is_kept(&self) {
        self.assert_serves();
        assert_eq!(server_of(&self.folder), self.server, "{}", self.keeper.log());
    }
}

/// On a busy machine, some threads run on for a moment after the signal.
fn freeze(pid: u32) {
    signal(pid, Signal::STOP);
    wait_until("every thread has stopped", || {
        let mut threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        threads
            .all(|thread| fs::read_to_string(thread.path().join("stat")).is_ok_and(|it| it.contains(") T ")))
    });
}

fn side_by_side(cases: &[fn()]) {
    std::thread::scope(|scope| cases.iter().for_each(|case| drop(scope.spawn(case))));
}

#[test]
fn a_server_that_hangs_is_replaced_and_one_that_its_machine_holds_up_is_not() {
    side_by_side(&[
        a_stopped_server_is_replaced_and_commands_say_that_it_does_not_answer,
        one_blocked_event_loop_is_enough,
        a_blocked_main_thread_is_enough,
        a_retiring_server_that_hangs_is_killed,
        an_upgrade_gets_past_a_server_that_hangs,
        a_reload_gets_past_a_server_that_hangs,
        a_stop_gets_past_a_server_that_hangs,
        a_suspended_machine_is_no_hang,
        a_stalled_disk_is_no_hang,
    ]);
}

fn a_stopped_server_is_replaced_and_commands_say_that_it_does_not_answer() {
    let site = Running::start();
    freeze(site.server);
    let visitor = site.keeper.send("/");
    let (status, purge) = (site.folder.spawn("status"), site.folder.spawn("purge /other"));
    let complaint = format!("the server (process {}) does not answer: it has been stopped", site.server);
    status.wait().assert_exit(1).assert_complains(&complaint).assert_prints("which does not answer");
    purge.wait().assert_exit(1).assert_complains(&complaint);
    site.origin.next().reply(ok("at last"));
    visitor.reply().assert_body("at last");
    site.assert_is_replaced("it has been stopped by a signal");
    site.keeper.wait_for_log("the server was killed because it hung; starting it again");
}

fn one_blocked_event_loop_is_enough() {
    let site = Running::start_with_faults();
    site.folder.write(&format!("block-{}", site.thread_named("loop-1")), "");
    site.assert_is_replaced("an event loop has been blocked");
}

fn a_blocked_main_thread_is_enough() {
    let site = Running::start_with_faults();
    site.folder.write(&format!("block-{}", site.server), "");
    site.assert_is_replaced("an event loop has been blocked");
}

fn a_retiring_server_that_hangs_is_killed() {
    let site = Running::start();
    let open = Connection::open(site.keeper.address()).send("/held");
    let held = site.origin.next();
    site.folder.run("upgrade").assert_exit(0);
    let successor = server_of(&site.folder);
    freeze(site.server);
    site.assert_is_replaced("it has been stopped");
    assert!(is_running(successor));
    drop((open, held));
}

fn an_upgrade_gets_past_a_server_that_hangs() {
    let site = Running::start();
    freeze(site.server);
    site.folder.run("upgrade").assert_exit(0);
    site.assert_is_replaced("it has been stopped");
}

fn a_reload_gets_past_a_server_that_hangs() {
    let site = Running::start();
    freeze(site.server);
    edit(&site.folder, "pool = 'app'", "respond = 'the new settings'");
    site.folder.run("reload").assert_exit(0);
    site.keeper.get("/").assert_body("the new settings");
}

fn a_stop_gets_past_a_server_that_hangs() {
    let site = Running::start();
    freeze(site.server);
    site.folder.run("stop").assert_exit(0);
    site.keeper.wait().assert_exit(0).assert_complains("does not answer, and is killed");
}

fn a_suspended_machine_is_no_hang() {
    let site = Running::start();
    freeze(site.server);
    freeze(site.keeper.id());
    site.folder.run("status").assert_exit(1).assert_complains("does not answer: it has been stopped");
    std::thread::sleep(LONG_PAUSE);
    // The keeper wakes first, and finds that its server has been silent for long.
    site.keeper.signal(Signal::CONT);
    std::thread::sleep(Duration::from_secs(1));
    signal(site.server, Signal::CONT);
    site.assert_is_kept();
}

fn a_stalled_disk_is_no_hang() {
    let site = Running::start_with_faults();
    let stall = format!("disk-{}", site.server);
    site.folder.write(&stall, "");
    wait_until("a command blames the disk", || {
        site.folder.run("status").stderr.contains("waiting for a disk")
    });
    std::thread::sleep(Duration::from_secs(2));
    site.folder.remove(&stall);
    wait_until("the server answers", || site.folder.run("status").status == Some(0));
    site.assert_is_kept();
}

#[test]
fn the_keeper_feeds_the_watchdog_of_systemd() {
    let folder = Folder::without_origin(Setup::default());
    let manager = UnixDatagram::bind(folder.path("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut command = Command::new(PROGRAM);
    command.arg("run").env("NOTIFY_SOCKET", folder.path("notify")).env("WATCHDOG_USEC", "200000");
    let _keeper = folder.spawn_command(&mut command);
    let mut notices = std::iter::repeat_with(|| {
        let mut bytes = [0; 256];
        let count = manager.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..count]).into_owned()
    });
    notices.find(|notice| notice == "READY=1");
    assert_eq!(notices.take(3).collect::<Vec<_>>(), ["WATCHDOG=1"; 3]);
    assert!(include_str!("../../../../../packaging/forecourt.service").contains("\nWatchdogSec="));
}

#[cfg(feature = "outside")]
mod workers {
    use super::super::site::{GUNICORN, Site, folder};
    use super::*;

    #[test]
    fn a_worker_that_is_stopped_or_stuck_in_all_its_threads_is_replaced() {
        side_by_side(&[
            a_stopped_worker_is_replaced_without_a_health_check,
            a_worker_without_a_free_thread_is_replaced,
            a_worker_with_a_free_thread_is_kept,
            a_php_fpm_without_a_free_child_is_replaced,
        ]);
    }

    fn a_stopped_worker_is_replaced_without_a_health_check() {
        let site = Site::start("workers = 1");
        let stopped = site.workers()[0];
        rustix::process::kill_process_group(Pid::from_raw(stopped as i32).unwrap(), Signal::STOP).unwrap();
        site.keeper.wait_for_log("app-1 was killed because a signal had stopped it for 10s");
        wait_for_end(stopped);
        site.get("/").assert_status(200);
    }

    fn with_two_threads() -> Site {
        let command = GUNICORN.replace("'--bind'", "'--threads=2', '--bind'");
        let lines = "workers = 1\nmax_active = 2\ntimeout = '2s'\nstop_timeout = '200ms'";
        Site::run(folder(&format!("{command}\n{lines}"))).ready()
    }

    fn a_worker_without_a_free_thread_is_replaced() {
        let site = with_two_threads();
        let stuck = site.workers()[0];
        for request in ["/stick?a", "/stick?b"].map(|target| site.keeper.send(target)) {
            request.reply().assert_status(504);
        }
        site.keeper.wait_for_log("replacing app-1, which is stuck in all its threads");
        wait_for_end(stuck);
        wait_until("the new one serves", || site.get("/").head.status.is_success());
    }

    fn a_worker_with_a_free_thread_is_kept() {
        let site = with_two_threads();
        let workers = site.workers();
        site.get("/stick").assert_status(504);
        site.wait_for_request("GET /.ping?");
        std::thread::sleep(LONG_PAUSE);
        assert_eq!(site.workers(), workers, "{}", site.keeper.log());
    }

    fn a_php_fpm_without_a_free_child_is_replaced() {
        let user = if rustix::process::geteuid().is_root() { "user = 'root'" } else { "" };
        let folder = folder(&format!("php.children = 1\ntimeout = '2s'\nstop_timeout = '200ms'\n{user}"));
        edit(&folder, "pool = 'app'", "pool = 'app'\nroot = 'public'");
        folder.write("public/index.php", "<?php if (isset($_GET['stick'])) sleep(600); echo 'page';");
        let site = Site::run(folder).ready();
        let stuck = site.workers()[0];
        site.get("/?stick").assert_status(504);
        site.keeper.wait_for_log("replacing app-1, which is stuck in all its threads");
        wait_for_end(stuck);
        wait_until("the new one serves", || site.get("/").text() == "page");
    }
}
