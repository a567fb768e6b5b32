//! Changes that meet one another, or that fail half way.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::site::{GUNICORN, Site, folder};
use super::{edit, is_running, kill, pid, server_of, wait_for_end};
use crate::harness::{Origin, ask, ok, wait_until};

#[test]
fn a_pool_that_is_removed_while_its_worker_is_recycled_leaves_nothing_behind() {
    let (site, origin) = (Site::start("workers = 1\nmax_requests = 1"), Origin::start());
    site.folder.write("slow", "");
    site.get("/").assert_status(200);
    wait_until("a replacement is starting", || site.workers().len() == 2);
    let both = site.workers();

    let workers = format!("{GUNICORN}\nworkers = 1\nmax_requests = 1");
    edit(&site.folder, &workers, &format!("servers = '{}'", origin.url()));
    let reload = site.folder.spawn("reload");
    wait_until("the reload is done or waits", || !reload.stdout().is_empty());
    site.folder.remove("slow");
    reload.wait().assert_exit(0);
    site.keeper.fetch("/outside", &origin, ok("outside")).assert_body("outside");
    both.into_iter().for_each(wait_for_end);
    site.folder.run("stop").assert_exit(0);
}

#[test]
fn a_pool_goes_from_outside_servers_to_workers_and_back() {
    let origin = Origin::start();
    let servers = format!("servers = '{}'", origin.url());
    let (site, command) = (Site::run(folder(&servers)), format!("{GUNICORN}\nworkers = 1"));
    let (outside, held) = (site.keeper.send("/slow"), origin.next());
    edit(&site.folder, &servers, &command);
    site.folder.run("reload").assert_exit(0);
    let (worker, own) = (site.workers()[0], site.keeper.send(ask("POST", "/hold?a").body("order")));
    site.wait_for_request("POST /hold?a");

    edit(&site.folder, &command, &servers);
    site.folder.run("reload").assert_exit(0);
    site.keeper.fetch("/again", &origin, ok("outside")).assert_body("outside");
    held.reply(ok("late"));
    outside.reply().assert_body("late");
    site.folder.write("go-a", "");
    own.reply().assert_body("order");
    wait_for_end(worker);
}

#[test]
fn a_pool_that_is_removed_outlasts_the_old_workers_that_need_it() {
    let database = "after = 'db'\n[pool.db]\ncommand = ['sleep', '600']\nprotocol = 'other'";
    let site = Site::start(&format!("workers = 1\n{database}"));
    let (old, process) = (site.workers()[0], pid(&site.crew("db")["workers"][0]["pid"]));
    let post = site.keeper.send(ask("POST", "/hold?a").body("order"));
    site.wait_for_request("POST /hold?a");

    edit(&site.folder, database, "env.DATABASE = 'elsewhere'");
    site.folder.run("reload").assert_exit(0);
    site.get("/env?DATABASE").assert_body("elsewhere");
    assert_eq!(site.workers().len(), 2);
    assert!(is_running(process));
    site.folder.write("go-a", "");
    post.reply().assert_body("order");
    [old, process].into_iter().for_each(wait_for_end);
}

#[test]
fn a_reload_that_failed_half_way_is_finished_by_the_next() {
    let command =
        "command = ['sh', '-c', 'test ! -e bad-{worker} && exec gunicorn -b 127.0.0.1:{port} app:app']";
    let site = Site::run(folder(&format!("{command}\nworkers = 2\nbalance = 'round_robin'"))).ready();
    site.folder.write("bad-2", "");
    edit(&site.folder, "workers = 2", "workers = 2\nenv.MODE = 'new'");
    site.folder.run("reload").assert_exit(1).assert_complains("in effect, but the new app-2 exited");

    site.folder.remove("bad-2");
    site.folder.run("reload").assert_exit(0).assert_prints("Replaced app-2.");
    (0..2).for_each(|_| _ = site.get("/env?MODE").assert_body("new"));
}

#[test]
fn a_failed_reload_leaves_a_pools_folder_with_its_user() {
    let command =
        "command = ['sh', '-c', 'test $USER = daemon && touch $FORECOURT_RUN/$$ && exec sleep 600']";
    let jobs = format!("[pool.jobs]\n{command}\nprotocol = 'other'\nuser = 'daemon'");
    let folder = folder(&format!("servers = '127.0.0.1:1'\n{jobs}"));
    fs::set_permissions(folder.path(""), Permissions::from_mode(0o755)).unwrap();
    if !rustix::process::geteuid().is_root() {
        folder.run("run").assert_exit(1).assert_complains("only root can run something as the user");
        return;
    }
    let site = Site::run(folder).ready();
    edit(&site.folder, "user = 'daemon'", "user = 'nobody'");
    site.folder.run("reload").assert_exit(1).assert_complains("the new jobs-1 exited");
    site.wait_for_workers();
    site.folder.run("stop").assert_exit(0);
}

#[test]
fn a_restart_goes_on_through_a_crash_of_the_server() {
    let site = Site::start("workers = 1");
    let (old, server) = (site.workers()[0], server_of(&site.folder));
    let _lost = site.keeper.send(ask("POST", "/hold?a").body("order"));
    site.wait_for_request("POST /hold?a");
    edit(&site.folder, "workers = 1", "workers = 1\nstop_timeout = '200ms'");
    site.folder.run("reload").assert_exit(0);
    site.folder.write("release", "two");
    let restart = site.folder.spawn("restart");
    wait_until("the old worker drains", || site.crew("app")["workers"][0]["state"] == "draining");
    kill(server);
    restart.wait().assert_exit(0);
    assert!(!is_running(old));
    site.get("/").assert_body(format!("two {}", site.workers()[0]));
}

#[test]
fn a_stop_ends_a_restart_and_both_its_workers() {
    let site = Site::start("workers = 1\nstop_timeout = '200ms'");
    site.folder.write("slow", "");
    let restart = site.folder.spawn("restart");
    wait_until("a replacement is starting", || site.workers().len() == 2);
    let both = site.workers();
    site.folder.run("stop").assert_exit(0);
    restart.wait().assert_exit(1).assert_complains("Forecourt is stopping");
    assert!(!both.into_iter().any(is_running));
}
