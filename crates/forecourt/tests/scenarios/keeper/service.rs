//! As a system service: another user, systemd's notices, and inherited sockets.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{XattrFlags, setxattr};

use super::{pid, server_of};
use crate::harness::{Connection, Folder, Origin, PATIENCE, PROGRAM, Setup, ok, wait_until};

/// The real, effective, saved and file system user, or the same of the group.
fn ids(pid: u32, kind: &str) -> Vec<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(kind)).unwrap();
    line.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

#[test]
fn the_server_and_the_workers_run_as_their_users_if_root_has_started_them() {
    let (origin, folder) = Folder::with_origin(Setup::default());
    fs::set_permissions(folder.path(""), Permissions::from_mode(0o755)).unwrap();
    let first = folder.serve("run");
    first.fetch("/", &origin, ok("kept"));
    folder.run("stop").assert_exit(0);

    // The worker is a second Forecourt, since any user can run that.
    let files = "[[site]]\nhosts = 'files.test'\npool = 'files'\n[pool.files]\nworkers = 1\nuser = 'daemon'\n\
                 command = ['{forecourt}', 'run', '--root', 'public', '--listen', '127.0.0.1:{port}']";
    let top = "user = 'nobody'\naccess_log = 'var/access.log'";
    folder.configure(format!("{top}\n{}\n{files}", folder.read("forecourt.toml")));
    folder.write("public/index.html", "a file");
    fs::create_dir_all(folder.path("tmp")).unwrap();
    fs::set_permissions(folder.path("tmp"), Permissions::from_mode(0o1777)).unwrap();
    if !rustix::process::geteuid().is_root() {
        folder.run("run").assert_exit(1).assert_complains("only root can run something as the user");
        return;
    }
    let keeper = folder.serve("run");
    keeper.get(crate::harness::get("/").host("files.test")).assert_body("a file");
    let mut idle = Connection::open(keeper.address());
    idle.write("GET / HTTP/1.1\r\nHost: example.test\r\n\r\n");
    idle.reply().assert_hit();
    folder.run("upgrade").assert_exit(0);
    idle.send("/").reply().assert_body("kept");
    folder.run("restart").assert_exit(0);
    folder.run("purge --all").assert_exit(0);

    let (server, worker) = (server_of(&folder), pid(&folder.status()["crews"][0]["workers"][0]["pid"]));
    assert_eq!([ids(server, "Uid:"), ids(worker, "Uid:")], [[65534; 4], [1; 4]]);
    let is_in_root_group = |pid| ids(pid, "Gid:").contains(&0) || ids(pid, "Groups:").contains(&0);
    assert!(![server, worker].into_iter().any(is_in_root_group));
    wait_until("the access log is written", || folder.read("var/access.log").contains("GET / "));
    let state = fs::metadata(folder.path("var")).unwrap();
    assert_eq!((state.uid(), state.mode() & 0o7777), (0, 0o1771));
    assert!(!keeper.log().contains("warning"), "{}", keeper.log());
    folder.run("stop").assert_exit(0);
}

#[test]
fn systemd_is_told_of_each_step_and_its_socket_is_used() {
    let (origin, listener) = (Origin::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    let folder = Folder::with(Setup::top(&format!("listen = '[::]:{}'", address.port())), &origin);
    let manager = UnixDatagram::bind(folder.path("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let notice = || {
        let mut bytes = [0; 256];
        let count = manager.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..count]).into_owned()
    };
    // The visitor who makes systemd start us is waiting already.
    let first = Connection::open(address).send("/");
    let mut keeper = Command::new("sh")
        .args(["-c", "LISTEN_PID=$$ LISTEN_FDS=1 exec \"$0\" run 3<&0 </dev/null", PROGRAM])
        .env("NOTIFY_SOCKET", folder.path("notify"))
        .current_dir(folder.path(""))
        .stdin(OwnedFd::from(listener))
        .stderr(File::create(folder.path("log")).unwrap())
        .spawn()
        .unwrap();
    let steps = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        assert_eq!(notice(), "READY=1");
        origin.next().reply(ok("hello"));
        first.reply().assert_body("hello");
        folder.run("reload").assert_exit(0);
        assert!(notice().starts_with("RELOADING=1\nMONOTONIC_USEC="));
        assert_eq!(notice(), "READY=1");
        folder.run("upgrade").assert_exit(0);
        Connection::open(address).send("/").reply().assert_hit();
        folder.run("stop").assert_exit(0);
        assert_eq!(notice(), "STOPPING=1");
    }));
    let _ = keeper.kill();
    let status = keeper.wait().unwrap();
    assert!(steps.is_ok() && status.success(), "{status}\n{}", folder.read("log"));
}

#[test]
fn a_start_waits_for_the_server_of_a_keeper_that_was_killed() {
    let (origin, listener) = (Origin::start(), TcpListener::bind("127.0.0.3:0").unwrap());
    let top = format!("listen = '{}'", listener.local_addr().unwrap());
    let folder = Folder::with(Setup::top(&top), &origin);
    // It has these two until the kernel has freed its memory.
    folder.write("var/server.lock", "");
    let lock = File::open(folder.path("var/server.lock")).unwrap();
    lock.lock().unwrap();
    let keeper = folder.spawn("run");
    keeper.wait_for_log("waiting for the last server to end");
    drop((listener, lock));
    keeper.fetch("/", &origin, ok("hello")).assert_body("hello");
}

#[test]
fn a_program_that_was_given_the_capability_for_low_ports_runs_as_any_user() {
    let (origin, folder) = Folder::with_origin(Setup::default());
    fs::set_permissions(folder.path(""), Permissions::from_mode(0o777)).unwrap();
    // A file that this process had open for writing could not be run while another test forks.
    let copy = folder.path("forecourt");
    assert!(Command::new("cp").arg(PROGRAM).arg(&copy).status().unwrap().success());
    let mut command = Command::new(&copy);
    if rustix::process::geteuid().is_root() {
        // What `setcap cap_net_bind_service=+ep` writes.
        let capability = [0x0200_0001, 1 << 10, 0, 0, 0].map(u32::to_le_bytes).concat();
        setxattr(&copy, "security.capability", &capability, XattrFlags::empty()).unwrap();
        command.uid(65534).gid(65534);
    }
    let keeper = folder.spawn_command(command.arg("run"));
    keeper.fetch("/", &origin, ok("kept"));
    folder.run("upgrade").assert_exit(0);
    keeper.get("/").assert_hit();
    folder.run("stop").assert_exit(0);
}
