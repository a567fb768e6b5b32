//! The number of workers, and the estimate.

use super::doctor;
use crate::harness::{Folder, wait_until};

fn folder(pool: &str) -> Folder {
    let folder = Folder::empty();
    folder.configure(format!(
        "listen = '127.0.0.1:0'\n[[site]]\nhosts = '*'\npool = 'app'\nroot = '.'\n[pool.app]\n{pool}\n"
    ));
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

#[cfg(feature = "outside")]
#[test]
fn a_queue_before_one_worker_calls_for_more_and_the_estimate_rests_on_its_requests() {
    const APP: &str = "import time\ndef app(_, start):\n    time.sleep(0.03)\n    \
                       start('200 OK', [('Cache-Control', 'private')])\n    return [b'page']";
    let folder =
        folder("command = ['gunicorn', '--bind', 'unix:{socket}', 'app:app']\nmax_active = 1\nworkers = 1");
    folder.write("app.py", APP);
    folder.write("gunicorn.conf.py", "control_socket_disable = True");
    let server = folder.serve("run");
    let load = format!("bench -n 19 -c 19 -C id=ann --no-report {}/page", server.address());
    wait_until("the worker is ready", || folder.status()["crews"][0]["workers"][0]["state"] == "ready");
    doctor(&folder, "workers").assert_finds("").assert_says("a guess");
    (0..2).for_each(|_| _ = folder.run(&load).assert_exit(0));
    wait_until("the requests are counted", || doctor(&folder, "").0["estimate"]["measured"] == true);
    let diagnosis = doctor(&folder, "workers");
    // No request took less than 30 ms, and one worker takes one at a time.
    assert!(diagnosis.0["estimate"]["users"].as_u64().unwrap() <= 230, "{:#}", diagnosis.0);
    diagnosis.assert_finds("too-few-workers").paste(&folder, "workers = 1");
    doctor(&folder, "workers").assert_finds("");
}
