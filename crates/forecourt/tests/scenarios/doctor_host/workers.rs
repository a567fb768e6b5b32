//! The number of workers, and the estimate.

use super::doctor;
use crate::harness::{Folder, wait_until};

fn folder(pool: &str) -> Folder {
    let folder = Folder::empty();
    folder.write(
        "forecourt.toml",
        format!(
            "listen = '127.0.0.1:0'\n[[site]]\nhosts = '*'\npool = 'app'\nroot = '.'\n[pool.app]\n{pool}\n"
        ),
    );
    folder
}

#[test]
fn more_workers_than_the_memory_holds_are_named() {
    let folder = folder("command = ['app']\nworker_memory = '500MB'\nworkers = 4");
    folder.write("proc/meminfo", "MemTotal: 1572864 kB\n");
    let diagnosis = doctor(&folder, "workers");
    diagnosis.assert_finds("too-many-workers").assert_says("for the memory").paste(&folder, "workers = 4");
    doctor(&folder, "workers").assert_finds("").assert_says("has 1 worker,");
}

#[test]
fn more_workers_than_the_cores_can_use_are_named() {
    for (pool, old) in [
        ("plone = 'plone'\nworkers = 256", "workers = 256"),
        ("php = { children = 1024 }", "children = 1024"),
    ] {
        let folder = folder(pool);
        folder.write("proc/meminfo", "MemTotal: 1073741824 kB\n");
        folder.write("proc/self/cgroup", "");
        let diagnosis = doctor(&folder, "workers");
        diagnosis.assert_finds("too-many-workers").assert_says("take turns on the cores").paste(&folder, old);
        doctor(&folder, "workers").assert_finds("");
    }
}

#[test]
fn a_worker_that_does_not_start_is_named() {
    let folder = folder("command = ['sh', '-c', 'echo no such table; exit 1']\nworkers = 1");
    let _server = folder.serve("run");
    wait_until("it has failed", || folder.status()["crews"][0]["failure"].is_string());
    doctor(&folder, "workers").assert_finds("workers-failing").assert_says("pool-app.log");
}
