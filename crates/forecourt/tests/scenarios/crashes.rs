//! The real binary, when it is killed and when its disk is full.

use std::time::Duration;

use forecourt_wire::http1::Framing;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};

use crate::harness::{
    Answer, Ask, Folder, Origin, Process, Setup, ask, get, noise, ok, serve_site, wait_until,
};

const PAGES: u64 = 24;

fn kill(server: Process) {
    server.signal(Signal::KILL);
    assert_eq!(server.wait().status, None);
}

fn target(page: u64) -> String {
    format!("/{}/{page:02}", page % 4)
}

/// Every third page is large enough to be a file.
fn version(page: u64, round: u64) -> Answer {
    let body = noise(round * PAGES + page, if page.is_multiple_of(3) { 40_000 } else { 100 });
    ok(body).cache_control("max-age=3600").header("xkey", &format!("t{}", page % 5))
}

/// A purge, and the pages that it covers.
fn any_purge(random: &mut fastrand::Rng) -> (Ask, Vec<u64>) {
    let one = random.u64(..PAGES);
    let like_it_modulo = |divisor| (0..PAGES).filter(|page| page % divisor == one % divisor).collect();
    match random.u32(..9) {
        0 => (ask("PURGE", "/.*"), like_it_modulo(1)),
        1..3 => (ask("PURGE", &target(one)), vec![one]),
        3..5 => (ask("PURGE", &format!("/{}/*", one % 4)), like_it_modulo(4)),
        5..7 => (ask("PURGEKEYS", "/").header("xkey-purge", &format!("t{}", one % 5)), like_it_modulo(5)),
        _ => (ask("BAN", "/").header("X-Url", &format!("{}$", one % 10)), like_it_modulo(10)),
    }
}

fn if_cached(page: u64) -> Ask {
    get(&target(page)).only_if_cached()
}

#[test]
fn what_was_stored_two_seconds_before_a_kill_is_still_there() {
    let (origin, folder, server) = serve_site(Setup::default());
    for page in 0..PAGES {
        server.fetch(&*target(page), &origin, version(page, 0));
    }
    // The promise is about real time.
    std::thread::sleep(Duration::from_secs(2));
    kill(server);
    let server = folder.serve("run");
    for page in 0..PAGES {
        server.get(if_cached(page)).assert_hit().assert_body(version(page, 0).body);
    }
}

#[test]
fn acknowledged_purges_outlive_a_kill() {
    let (origin, mut random) = (Origin::start(), fastrand::Rng::with_seed(1));
    let folder = Folder::with(Setup::default(), &origin);
    // The round in which each page was fetched, unless it has been purged since.
    let (mut stored, mut hits) = ([None; PAGES as usize], 0);
    for round in 0..12 {
        let mut server = folder.serve("run");
        for (page, stored) in (0..).zip(&mut stored) {
            let reply = server.get(if_cached(page));
            if reply.head.status.is_success() {
                let fetched = stored.unwrap_or_else(|| panic!("page {page} is back in round {round}"));
                reply.assert_body(version(page, fetched).body);
                hits += 1;
            } else {
                server.fetch(&*target(page), &origin, version(page, round));
                *stored = Some(round);
            }
        }
        // Only a graceful stop makes sure that there is something on disk to purge.
        if round % 2 == 0 {
            server.terminate().assert_exit(0);
            server = folder.serve("run");
        }
        for _ in 0..2 {
            let (purge, pages) = any_purge(&mut random);
            server.get(purge).assert_status(200);
            pages.into_iter().for_each(|page| stored[page as usize] = None);
        }
        kill(server);
    }
    assert!(hits > 50, "{hits}");
}

#[test]
fn download_cut_short_by_a_kill_leaves_nothing_behind() {
    let (origin, folder) = Folder::with_origin(Setup::default());
    let files = || {
        let list = |path| std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        list(folder.path("var/cache/bodies")).flat_map(list).count()
    };
    let server = folder.serve("run");
    let mut visitor = server.send("/");
    let mut exchange = origin.next();
    exchange.begin(ok(""), Framing::Length(900_000));
    exchange.write(noise(1, 600_000));
    visitor.read(600_000);
    kill(server);
    assert_eq!(files(), 1);

    let server = folder.serve("run");
    server.fetch("/", &origin, ok("whole")).assert_body("whole");
    wait_until("the half-written file is gone", || files() == 0);
}

#[test]
fn full_disk_costs_no_request_and_purges_say_that_they_are_not_durable() {
    let (origin, folder, server) = serve_site(Setup::default());
    let limit_files_to = |bytes| {
        let limit = Rlimit { current: bytes, ..getrlimit(Resource::Fsize) };
        prlimit(
            Pid::from_raw(folder.run("status --json").json()["server_pid"].as_i64().unwrap() as i32),
            Resource::Fsize,
            limit,
        )
        .unwrap();
    };
    server.fetch("/a", &origin, ok("old"));
    // The journal is longer than this already, and the log stays shorter.
    limit_files_to(Some(10_000));

    server.fetch("/large", &origin, ok(noise(1, 40_000))).assert_body(noise(1, 40_000));
    server.get("/large").assert_hit().assert_body(noise(1, 40_000));
    server.wait_for_log("cannot store large responses");
    server.get(ask("PURGE", "/a")).assert_status(503).assert_reason("purge-not-durable");
    server.get(get("/a").only_if_cached()).assert_status(504);

    limit_files_to(getrlimit(Resource::Fsize).current);
    server.wait_for_log("can be written again");
    kill(server);
    folder.serve("run").fetch("/a", &origin, ok("new")).assert_body("new");
}
