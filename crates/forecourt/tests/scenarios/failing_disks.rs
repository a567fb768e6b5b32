//! The real binary on a disk that is full, stalls, or loses files.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{
    Answer, Folder, Origin, PROGRAM, Process, Setup, answer, ask, get, noise, ok, page, prose, serve_site,
    wait_until,
};

/// Long enough to be a file.
fn body(number: u64) -> Vec<u8> {
    noise(number, 50_000)
}

fn lasting(body: impl AsRef<[u8]>) -> Answer {
    ok(body).cache_control("max-age=3600")
}

fn wait_for_disk(folder: &Folder, urls: u64) {
    wait_until("the index is written", || folder.status()["cache"]["disk_entries"] == urls);
}

/// A server whose cache has a file system of 16 MB to itself, with ten pages on it.
struct SmallDisk {
    server: Process,
    folder: Folder,
    origin: Origin,
}

impl SmallDisk {
    fn start() -> Self {
        let (origin, folder) = Folder::with_origin(Setup::default());
        let script = r#"mkdir -p -m 700 var var/cache && mount -t tmpfs -o size=16m,mode=700 tmpfs var/cache && exec "$0" run"#;
        let arguments = ["--map-root-user", "--mount", "sh", "-c", script, PROGRAM];
        let server = folder.spawn_command(Command::new("unshare").args(arguments));
        for number in 0..10 {
            server.fetch(&*format!("/old/{number}"), &origin, lasting(body(number)));
        }
        wait_for_disk(&folder, 10);
        Self { server, folder, origin }
    }

    fn filler(&self) -> PathBuf {
        format!("/proc/{}/cwd/var/cache/filler", self.server.id()).into()
    }

    /// To the last block, as another program would.
    fn fill(&self) {
        let mut filler = fs::File::options().append(true).create(true).open(self.filler()).unwrap();
        let _ = rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::KEEP_SIZE, 0, self.free());
        while filler.write_all(&[1; 4096]).is_ok() {}
    }

    fn free(&self) -> u64 {
        let system = rustix::fs::statvfs(self.filler()).unwrap();
        system.f_bavail * system.f_frsize
    }

    #[track_caller]
    fn assert_old_pages_are_hits(&self) {
        for number in 0..10 {
            let request = get(&format!("/old/{number}")).only_if_cached();
            self.server.get(request).assert_hit().assert_body(body(number));
        }
    }
}

#[test]
fn disk_that_another_program_fills_costs_no_page_even_across_an_upgrade() {
    let site = SmallDisk::start();
    site.fill();
    for number in 0..10 {
        let target = format!("/new/{number}");
        site.server.fetch(&*target, &site.origin, lasting(body(number))).assert_body(body(number));
        site.server.get(get(&target).only_if_cached()).assert_hit();
    }
    site.assert_old_pages_are_hits();
    site.server.wait_for_log("the file system is full");
    assert_eq!(site.folder.status()["cache"]["disk_fault"], "the file system is full");

    // The first frees the journal's space, which is then taken too.
    for _ in 0..2 {
        site.folder.run("upgrade").assert_exit(0);
        site.assert_old_pages_are_hits();
        site.fill();
    }
    fs::remove_file(site.filler()).unwrap();
    wait_until("the fault is gone", || site.folder.status()["cache"]["disk_fault"].is_null());
    site.server.fetch("/later", &site.origin, lasting(body(1)));
    wait_until("it is on disk", || site.folder.status()["cache"]["disk_entries"].as_u64() > Some(10));
}

#[test]
fn what_is_withdrawn_on_a_full_disk_does_not_return_after_a_kill() {
    let purge = |site: &SmallDisk| _ = site.server.get(ask("PURGE", "/old/1")).assert_status(503);
    let write = |site: &SmallDisk| {
        site.server.fetch(ask("POST", "/old/1").body("x"), &site.origin, answer(204, ""));
        let witness = site.filler().with_file_name("last-purge");
        wait_until("the index is disowned", || fs::read(&witness).unwrap().starts_with(&[0xff; 8]));
    };
    for withdraw in [purge, write] {
        let site = SmallDisk::start();
        site.fill();
        withdraw(&site);
        let server_id = || site.folder.status()["server_pid"].as_i64();
        let killed = server_id().unwrap();
        rustix::process::kill_process(rustix::process::Pid::from_raw(killed as i32).unwrap(), Signal::KILL)
            .unwrap();
        site.server.wait_for_log("starts empty");
        site.server.fetch("/old/1", &site.origin, ok("new")).assert_body("new");
    }
}

#[test]
fn stalled_disk_holds_up_no_request_that_can_do_without_it() {
    let (origin, folder, server) = serve_site(Setup::top("threads = 1"));
    server.fetch("/on-disk", &origin, lasting(body(0)));
    server.terminate().assert_exit(0);
    let server = folder.spawn_preloaded(include_str!("stalled_disk.c"), Command::new(PROGRAM).arg("run"));
    server.fetch("/in-memory", &origin, lasting("old"));
    wait_for_disk(&folder, 2);

    folder.write("stalled", "");
    // More of each kind than there are threads to get stuck.
    for number in 0..8 {
        for (kind, body) in
            [("small", noise(number, 100)), ("file", body(number)), ("long", noise(number, 400_000))]
        {
            let target = format!("/{kind}/{number}");
            server.fetch(&*target, &origin, lasting(&body)).assert_body(&body);
            server.get(get(&target).only_if_cached()).assert_hit().assert_body(&body);
        }
    }
    server.get("/in-memory").assert_hit();
    let compressed = get("/text").header("Accept-Encoding", "gzip");
    server.fetch(compressed, &origin, page(prose(50_000))).assert_decodes_to("gzip", &prose(50_000));
    server.fetch("/on-disk", &origin, lasting("new")).assert_reason("disk-stalled").assert_body("new");
    server.wait_for_log("the disk does not answer");

    folder.remove("stalled");
    server.get(ask("PURGE", "/in-memory")).assert_status(200);
    server.terminate().assert_exit(0);
    folder.serve("run").get(get("/on-disk").only_if_cached()).assert_body("new");
}

#[test]
fn purged_page_does_not_return_when_the_journal_and_its_witness_are_both_lost() {
    let damages: [fn(PathBuf) -> std::io::Result<()>; 3] =
        [|path| fs::write(path, ""), |path| fs::write(path, [0; 16]), fs::remove_file];
    for damage in damages {
        let (origin, folder, server) = serve_site(Setup::default());
        server.fetch("/", &origin, lasting("old"));
        server.terminate().assert_exit(0);
        let server = folder.serve("run");
        server.get(ask("PURGE", "/")).assert_status(200);
        let server_id = folder.status()["server_pid"].as_i64().unwrap();
        drop(server);
        wait_until("the server is gone", || {
            fs::read(format!("/proc/{server_id}/cmdline")).unwrap_or_default().is_empty()
        });
        fs::write(folder.path("var/cache/index.sqlite-wal"), "").unwrap();
        damage(folder.path("var/cache/last-purge")).unwrap();

        let server = folder.serve("run");
        server.get(get("/").only_if_cached()).assert_status(504);
        server.wait_for_log("`last-purge` cannot be read");
    }
}

#[test]
fn cache_folder_that_is_deleted_is_made_anew() {
    let (origin, folder, server) = serve_site(Setup::default());
    fs::rename(folder.path("var/cache"), folder.path("deleted")).unwrap();
    server.wait_for_log("starts empty");
    server.fetch("/", &origin, lasting(body(1)));
    server.terminate().assert_exit(0);
    folder.serve("run").get(get("/").only_if_cached()).assert_hit().assert_body(body(1));
}
