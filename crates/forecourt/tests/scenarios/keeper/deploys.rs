//! The site stays up: deploys and crashes under load.

use std::collections::HashSet;

use rustix::process::Signal;

use super::site::{Site, folder};
use super::traffic::under_load;
use super::{edit, is_running, kill, server_of, wait_for_end};
use crate::harness::{ask, wait_until};

const TWO: &str = "workers = 2\nmax_active = 1";

#[test]
fn restart_reload_and_upgrade_lose_no_request() {
    let site = Site::start(TWO);
    let (first_workers, first_server) = (site.workers(), server_of(&site.folder));
    let failures = under_load(&site, |traffic| {
        site.folder.write("release", "two");
        site.folder.run("restart").assert_exit(0).assert_prints("Replaced app-2.");
        assert!(site.get("/").text().starts_with("two "));
        traffic.flows();

        edit(&site.folder, "pool = 'app'", "pool = 'app'\nresponse_headers = { X-Edition = 'second' }");
        site.folder.run("reload").assert_exit(0);
        site.get("/").assert_header("X-Edition", "second");
        traffic.flows();

        edit(&site.folder, "workers = 2", "workers = 2\nenv.MODE = 'new'");
        site.keeper.signal(Signal::HUP);
        wait_until("the second reload ends", || site.keeper.log().matches("the reload is done").count() == 2);
        site.get("/env?MODE").assert_body("new");

        for _ in 0..3 {
            site.folder.run("upgrade").assert_exit(0);
            traffic.flows();
        }
        // All at once, they take turns.
        let commands = ["upgrade", "restart app", "reload"].map(|command| site.folder.spawn(command));
        commands.into_iter().for_each(|command| _ = command.wait().assert_exit(0));
    });
    assert_eq!(failures, []);
    assert!(!first_workers.into_iter().any(is_running));
    wait_for_end(first_server);
    assert!(!site.keeper.log().contains("warning"), "{}", site.keeper.log());
}

#[test]
fn a_killed_worker_loses_only_the_post_that_it_held() {
    let site = Site::start(TWO);
    let failures = under_load(&site, |traffic| {
        for round in 0..3 {
            let name = format!("/hold?post-{round}");
            let post = site.keeper.send(ask("POST", &name).body("order"));
            let worker = site.wait_for_request(&format!("POST {name}"));
            kill(worker);
            post.reply().assert_status(502);
            wait_for_end(worker);
            site.wait_for_workers();
            traffic.flows();
        }
    });
    // Each victim's one slot was taken by the POST above.
    assert_eq!(failures, []);
    assert_eq!(site.crew("app")["crashes"], 3);
}

#[test]
fn workers_killed_at_any_moment_lose_no_get_and_at_most_one_post_each() {
    let site = Site::start(TWO);
    let failures = under_load(&site, |traffic| {
        for round in 0..4 {
            let worker = site.workers()[round % 2];
            kill(worker);
            wait_for_end(worker);
            traffic.flows();
            site.wait_for_workers();
        }
    });
    assert!(failures.len() <= 4 && failures.iter().all(|(line, _)| line.starts_with("POST")), "{failures:?}");
}

#[test]
fn a_get_outlives_the_only_worker() {
    let site = Site::start("workers = 1");
    let get = site.keeper.send("/hold?a");
    let first = site.wait_for_request("GET /hold?a");
    kill(first);
    wait_until("it is asked again", || site.folder.read("requests").matches("/hold?a").count() == 2);
    site.folder.write("go-a", "");
    get.reply().assert_body(format!("one {}", site.workers()[0]));
    assert!(site.keeper.log().contains("app-1 was killed (SIGKILL)"));
}

#[test]
fn a_killed_server_returns_without_touching_the_workers_or_refusing_a_connection() {
    let site = Site::start(TWO);
    let workers = site.workers();
    let failures = under_load(&site, |traffic| {
        for _ in 0..2 {
            let server = server_of(&site.folder);
            kill(server);
            wait_for_end(server);
            site.get("/").assert_status(200);
            traffic.flows();
        }
    });
    // Each client loses the one request or connection that it had open, and none is given a purged page.
    let is_cut_off = |cause: &str| {
        ["reset", "end of file", "whole buffer", "Broken pipe"].iter().any(|text| cause.contains(text))
    };
    assert!(failures.len() <= 16 && failures.iter().all(|(_, cause)| is_cut_off(cause)), "{failures:?}");
    assert_eq!(site.workers(), workers);
    assert_eq!(site.folder.status()["server_crashes"], 2);
}

#[test]
fn with_all_workers_dead_cached_pages_are_served_and_they_refresh_when_the_workers_return() {
    let site = Site::start(TWO);
    site.folder.write("page-a", "kept");
    site.get("/page?a").assert_body("kept");
    let old = site.get("/brief").text();
    site.folder.write("broken", "");
    site.workers().into_iter().for_each(kill);
    site.keeper.wait_for_log("the application is broken");

    wait_until("the page is stale", || site.get("/brief").assert_body(&old).cache_status().contains("ttl=-"));
    site.get("/page?a").assert_hit().assert_body("kept");
    site.get("/uncached").assert_status(503).assert_header("Retry-After", "1");
    site.folder
        .run("status")
        .assert_prints("0 of 2 workers ready")
        .assert_prints("the application is broken");

    site.folder.write("release", "two");
    site.folder.remove("broken");
    wait_until("the page is refreshed", || site.get("/brief").assert_status(200).text().starts_with("two "));
}

#[test]
fn nobody_waits_for_a_worker_whose_last_start_has_failed() {
    let folder =
        folder("command = ['sh', '-c', 'mkdir tried && exit 1; exec sleep 600', '{port}']\nworkers = 1");
    let site = Site::run(folder);
    site.keeper.wait_for_log("starting app-1 again");
    wait_until("the second try is under way", || site.crew("app")["workers"][0]["state"] == "starting");
    site.get("/").assert_status(503);
}

#[test]
fn a_new_worker_is_warmed_before_the_old_one_is_drained_and_that_one_finishes_its_request() {
    let site = Site::start("workers = 1");
    edit(&site.folder, "workers = 1", "workers = 1\nwarm = ['/hold?warm']");
    site.folder.run("reload").assert_exit(0);
    let old = site.workers()[0];

    let restart = site.folder.spawn("restart");
    let new = site.wait_for_request("GET /hold?warm");
    site.get("/").assert_body(format!("one {old}"));
    let slow = site.keeper.send(ask("POST", "/hold?slow").body("order"));
    assert_eq!(site.wait_for_request("POST /hold?slow"), old);

    site.folder.write("go-warm", "");
    let is_draining = format!("app-1: draining, process {old}");
    wait_until("the old worker drains", || site.folder.run("status").stdout.contains(&is_draining));
    site.get("/").assert_body(format!("one {new}"));
    site.folder.write("go-slow", "");
    slow.reply().assert_body("order");
    restart.wait().assert_exit(0);
    assert!(!is_running(old));
}

#[test]
fn without_a_list_a_new_worker_is_warmed_with_the_popular_pages() {
    let site = Site::start("workers = 1");
    site.folder.write("page-a", "popular");
    (0..4).for_each(|_| _ = site.get("/page?a"));
    site.folder.run("restart").assert_exit(0);
    assert!(site.folder.read("requests").contains(&format!("{} GET /page?a", site.workers()[0])));
}

#[test]
fn a_release_that_does_not_come_up_leaves_the_old_workers() {
    let site = Site::start(&format!("{TWO}\nwarm = '/fragile'"));
    let workers = site.workers();
    let failures = under_load(&site, |_| {
        site.folder.write("broken", "");
        let outcome = site.folder.run("restart");
        outcome
            .assert_exit(1)
            .assert_complains("the new app-1 exited")
            .assert_complains("the application is broken");
        site.folder.remove("broken");

        site.folder.write("release", "bad");
        site.folder.run("restart").assert_exit(1).assert_complains("/fragile answered 500");

        edit(&site.folder, "'gunicorn'", "'gunicron'");
        edit(&site.folder, "pool = 'app'", "pool = 'app'\nresponse_headers = { X-Edition = 'second' }");
        site.folder.run("reload").assert_exit(1).assert_complains("cannot run `gunicron`: No such file");
    });
    assert_eq!(failures, []);
    assert_eq!(site.workers(), workers);
    site.get("/").assert_no_header("X-Edition");
}

#[test]
fn a_reload_adds_and_removes_workers_and_pools_and_leaves_the_others_running() {
    let site = Site::start("workers = 1\nbalance = 'round_robin'");
    let first = site.workers()[0];
    edit(&site.folder, "workers = 1", "workers = 2");
    site.folder.run("reload").assert_exit(0);
    site.wait_for_workers();
    assert_eq!((0..4).map(|_| site.get("/").text()).collect::<HashSet<_>>().len(), 2);
    let both = site.workers();
    assert_eq!(both[0], first);

    let held = site.keeper.send(ask("POST", "/hold?a").body("order"));
    let busy = site.wait_for_request("POST /hold?a");
    edit(&site.folder, "pool = 'app'", "pool = 'next'");
    edit(&site.folder, "[pool.app]", "[pool.next]");
    site.folder.run("reload").assert_exit(0);
    site.get("/env?FORECOURT_WORKER").assert_status(200);
    both.iter().filter(|worker| **worker != busy).for_each(|idle| wait_for_end(*idle));
    site.folder.write("go-a", "");
    held.reply().assert_body("order");
    wait_for_end(busy);
}

#[test]
fn a_worker_that_is_being_forked_ends_with_the_keeper() {
    for signal in [Signal::TERM, Signal::KILL] {
        let folder = folder("command = ['python3', 'preloader.py']\npreload = true\nworkers = 1");
        folder.write("stall", "");
        let site = Site::run(folder);
        let note = site.folder.path("forked");
        wait_until("the worker is forked", || note.exists());
        site.keeper.signal(signal);
        wait_for_end(std::fs::read_to_string(note).unwrap().parse().unwrap());
    }
}

#[test]
fn forked_workers_share_a_preloader_and_a_restart_brings_a_new_one() {
    let site =
        Site::run(folder("command = ['python3', 'preloader.py']\npreload = true\nworkers = 2")).ready();
    let preloader = |site: &Site| site.get("/env?PRELOADER").text().parse::<u32>().unwrap();
    let first = preloader(&site);
    for worker in site.workers() {
        kill(worker);
        wait_for_end(worker);
    }
    assert_eq!(preloader(&site), first);
    site.wait_for_workers();

    site.folder.write("broken", "");
    site.folder.run("restart").assert_exit(1).assert_complains("the preloader is broken");
    site.folder.remove("broken");
    site.folder.write("lie", server_of(&site.folder).to_string());
    site.folder.run("restart").assert_exit(1).assert_complains("is not ours");
    site.folder.remove("lie");

    site.folder.run("restart").assert_exit(0);
    assert_ne!(preloader(&site), first);
    wait_for_end(first);
    assert_eq!(site.folder.status()["server_crashes"], 0);
}
