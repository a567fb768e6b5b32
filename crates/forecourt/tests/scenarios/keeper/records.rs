//! Jobs and view counts through crashes, reloads and upgrades.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use rusqlite::{Connection as Database, OpenFlags};

use super::{edit, kill, server_of, wait_for_end};
use crate::harness::{Connection, Folder, Setup, answer, ask, get, ok, serve_site, wait_until};

fn crash(folder: &Folder) {
    let server = server_of(folder);
    kill(server);
    wait_for_end(server);
}

#[test]
fn after_a_kill_every_job_is_run_or_reported_and_no_post_is_sent_twice() {
    let (origin, folder, keeper) = serve_site(Setup::site("job = true\n[queue.default]\nconcurrency = 2"));
    let submit = |method, target| keeper.get(ask(method, target).later()).job();
    let done = submit("GET", "/done");
    origin.next().reply(answer(200, "kept"));
    keeper.get(done.clone()).assert_body("kept");
    let (post, _sent, read, _asked) =
        (submit("POST", "/pay"), origin.next(), submit("GET", "/read"), origin.next());
    let waiting = submit("POST", "/waiting");
    crash(&folder);

    let cut_off = keeper.get(post);
    assert_eq!(cut_off.assert_status(502).json()["error"], "cut-off");
    for exchange in [origin.next(), origin.next()] {
        let target = exchange.request.target.clone();
        exchange.reply(answer(200, target));
    }
    for (job, body) in [(done, "kept"), (read, "/read"), (waiting, "/waiting")] {
        keeper.get(job).assert_body(body);
    }
    assert_eq!(origin.requests_seen(), 5);
    wait_until("status has the queue", || {
        folder.run("status").stdout.contains("default: 0 running, 0 queued, 3 done, 1 failed")
    });
}

#[test]
fn a_running_job_ends_in_the_old_server_and_keeps_its_place_in_the_new_one() {
    let (origin, folder, keeper) = serve_site(Setup::site("job = true\n[queue.default]\nconcurrency = 1"));
    let old = server_of(&folder);
    let [first, second] = ["/first", "/second"].map(|target| keeper.get(ask("POST", target).later()).job());
    let held = origin.expect("POST /first");
    let mut uploading = Connection::open(keeper.address());
    uploading.write(
        "POST /third HTTP/1.1\r\nHost: a.test\r\nPrefer: respond-async\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n",
    );
    uploading.reply().assert_status(100);
    folder.run("upgrade").assert_exit(0);

    uploading.write("x");
    uploading.reply().assert_status(202);
    drop(uploading);
    let counts = || ["running", "queued"].map(|state| folder.status()["queues"][0][state].clone());
    wait_until("the new server knows all three", || counts() == [1, 2]);
    let waiting = keeper.send(first);
    held.reply(answer(200, "first"));
    waiting.reply().assert_body("first");
    wait_for_end(old);
    origin.expect("POST /second").reply(answer(200, "second"));
    keeper.get(second).assert_body("second");
    origin.expect("POST /third");
    assert_eq!(origin.requests_seen(), 3);
}

#[test]
fn a_stop_waits_for_a_running_job_but_not_for_those_who_poll() {
    let (origin, folder, keeper) = serve_site(Setup::site("job = true"));
    let (accepted, held) =
        (keeper.send(ask("POST", "/pay").header("Prefer", "respond-async, wait=60")), origin.next());
    let stopping = folder.spawn("stop");
    let job = accepted.reply().job();
    held.reply(answer(200, "paid"));
    stopping.wait().assert_exit(0);
    keeper.wait().assert_exit(0);
    folder.serve("run").get(job).assert_body("paid");
}

#[test]
fn a_reload_keeps_the_jobs_and_ends_those_whose_route_or_queue_has_gone() {
    let routes = "[[site.route]]\npath = '/a/'\njob = 'one'\n[[site.route]]\npath = '/b/'\njob = 'one'";
    let (origin, folder, keeper) =
        serve_site(Setup::site(&format!("{routes}\n[queue.one]\nconcurrency = 1")));
    let [running, unrouted, kept, unqueued] =
        ["/a/1", "/b/2", "/a/3", "/a/4"].map(|target| keeper.get(get(target).later()).job());
    let held = origin.expect("GET /a/1");
    edit(&folder, "path = '/b/'\njob = 'one'", "path = '/b/'");
    folder.run("reload").assert_exit(0);
    held.reply(ok("1"));
    keeper.get(running).assert_body("1");
    assert_eq!(keeper.get(unrouted).assert_status(410).json()["error"], "gone");

    let held = origin.expect("GET /a/3");
    edit(&folder, "job = 'one'", "");
    edit(&folder, "[queue.one]\nconcurrency = 1", "");
    folder.run("reload").assert_exit(0);
    keeper.get(unqueued).assert_status(410);
    held.reply(ok("3"));
    keeper.get(kept).assert_body("3");
}

#[test]
fn no_view_is_lost_or_doubled_by_a_reload_or_an_upgrade() {
    let (origin, folder, keeper) = serve_site(Setup::site("count = true"));
    let old = server_of(&folder);
    keeper.fetch("/page", &origin, ok("page"));
    folder.run("reload").assert_exit(0);
    let mut idle = Connection::open(keeper.address());
    let mut view = || {
        idle.write("GET /page HTTP/1.1\r\nHost: example.test\r\n\r\n");
        idle.reply().assert_body("page");
    };
    view();
    let (slow, held) = (keeper.send("/slow"), origin.next());
    folder.run("upgrade").assert_exit(0);
    view();
    keeper.get("/page").assert_hit();
    held.reply(ok(""));
    slow.reply().assert_status(200);
    drop(idle);
    wait_for_end(old);
    folder.run("stop").assert_exit(0);

    let _keeper = folder.serve("run");
    folder
        .run("views")
        .assert_exit(0)
        .assert_prints("5 views until")
        .assert_prints("  4  /page\n  1  /slow\n");
    assert_eq!(folder.run("views /slow --from 1h --site example.test --json").json()["views"], 1);
    folder.run("views /page --series 1d --from 1h").assert_prints("  4  ████");
    folder.run("views --from soon").assert_exit(2).assert_complains("`soon` is not a time");
}

#[test]
fn views_reach_the_disk_unasked_and_survive_a_kill_and_warming_is_none() {
    let (origin, folder, keeper) = serve_site(Setup::site("count = true"));
    keeper.fetch("/page", &origin, ok("page"));
    folder.write("pages.txt", "http://example.test/page");
    folder.run("warm pages.txt").assert_exit(0);
    (0..9).for_each(|_| _ = keeper.get("/page"));
    // Asking the server would make it write.
    let on_disk = || {
        let path = folder.path("var/views/views.sqlite");
        let file = Database::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        file.query_row("SELECT sum(views) FROM items", [], |row| row.get(0))
    };
    wait_until("the views are written", || on_disk() == Ok(10));
    crash(&folder);
    assert_eq!(folder.run("views --json").json()["views"], 10);
}

#[test]
fn jobs_and_views_that_root_began_go_on_under_another_user() {
    let (origin, folder, keeper) =
        serve_site(Setup::site("job = true\ncount = true\n[queue.default]\nconcurrency = 1"));
    keeper.fetch("/page", &origin, ok("page"));
    let [running, waiting] = ["/1", "/2"].map(|target| keeper.get(ask("POST", target).later()).job());
    let _held = origin.expect("POST /1");
    wait_until("the view is counted", || folder.run("views --json").json()["views"] == 1);
    // That leaves the files of a crash behind, and they are root's.
    let server = server_of(&folder);
    drop(keeper);
    wait_for_end(server);

    std::fs::set_permissions(folder.path(""), Permissions::from_mode(0o755)).unwrap();
    folder.configure(format!("user = 'nobody'\n{}", folder.read("forecourt.toml")));
    if !rustix::process::geteuid().is_root() {
        folder.run("run").assert_exit(1).assert_complains("only root can run something as the user");
        return;
    }
    let keeper = folder.serve("run");
    let held = origin.expect("POST /2");
    assert_eq!(keeper.get(running).json()["error"], "cut-off");
    folder.run("upgrade").assert_exit(0);
    held.reply(answer(200, "second"));
    keeper.get(waiting).assert_body("second");
    keeper.fetch("/other", &origin, ok("other"));
    wait_until("both views are counted", || folder.run("views --from 1h --json").json()["views"] == 2);
    assert!(!keeper.log().contains("cannot"), "{}", keeper.log());
}
