//! `state_dir` is deleted while Forecourt runs.

use std::fs;

use super::server_of;
use crate::harness::{Folder, Setup, ok, serve_site, wait_until};

/// In one step, since the server may be writing to it.
fn delete_state(folder: &Folder) {
    fs::rename(folder.path("var"), folder.path("trash")).unwrap();
    wait_until("the folder is deleted", || fs::remove_dir_all(folder.path("trash")).is_ok());
}

#[test]
fn a_deleted_state_folder_is_made_again_and_the_log_says_so() {
    let (origin, folder, keeper) = serve_site(Setup::top("admin.listen = '127.0.0.1:0'"));
    keeper.fetch("/", &origin, ok("old"));
    let (server, token) = (server_of(&folder), folder.read("var/admin-token"));
    for _ in 0..2 {
        delete_state(&folder);
        assert_eq!(folder.run("status --json").assert_exit(0).json()["server_pid"], server);
    }
    keeper.wait_for_log("has been deleted or moved, and is made again");
    assert_eq!(folder.read("var/admin-token"), token);
    assert_eq!(folder.read("var/server.lock").trim(), server.to_string());
    folder.run("run").assert_exit(1).assert_complains("already running");

    keeper.get("/").assert_hit();
    folder.run("upgrade").assert_exit(0);
    folder.run("purge --all").assert_exit(0);
    keeper.fetch("/", &origin, ok("new")).assert_body("new");
    folder.run("stop").assert_exit(0);
    folder.run("status").assert_exit(1).assert_complains("not running");
}

#[test]
fn commands_and_the_log_say_what_happened_if_the_state_folder_cannot_be_made_again() {
    let (_origin, folder, keeper) = serve_site(Setup::top("state_dir = 'disk/var'"));
    folder.status();
    // A link that leads nowhere stands in the folder's way.
    std::os::unix::fs::symlink("nowhere", folder.path("link")).unwrap();
    let [disk, link] = ["disk", "link"].map(|name| folder.path(name));
    rustix::fs::renameat_with(
        rustix::fs::CWD,
        &disk,
        rustix::fs::CWD,
        link,
        rustix::fs::RenameFlags::EXCHANGE,
    )
    .unwrap();
    folder.run("status").assert_exit(1).assert_complains("Forecourt is running, but its state folder");
    keeper.wait_for_log("cannot be made again");
    fs::remove_file(disk).unwrap();
    wait_until("commands work again", || folder.run("status").status == Some(0));
}

#[cfg(feature = "outside")]
#[test]
fn workers_whose_sockets_were_deleted_with_the_state_folder_are_replaced() {
    use super::site::{Site, folder};

    // The first takes longer to start than a request waits for a worker that merely refuses connections.
    let slow = "['sh', '-c', 'test -e requests && sleep 3; exec gunicorn --bind unix:{socket} app:app']";
    for command in [slow, "['gunicorn', 'app:app']"] {
        let site = Site::run(folder(&format!("command = {command}\nworkers = 1"))).ready();
        let old = site.workers()[0];
        site.folder.write("requests", "");
        delete_state(&site.folder);
        site.keeper.wait_for_log("replacing app-1, which has lost its socket");
        site.get("/").assert_status(200);
        super::wait_for_end(old);
        wait_until("the pool's log goes on", || site.folder.read("var/logs/pool-app.log").contains("app-1"));
    }
}
