//! `forecourt top`, in a pipe and on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, tcgetattr};
use serde_json::{Value, json};

use crate::harness::{Folder, PROGRAM, Setup, ok, serve_site, wait_until};

#[test]
fn without_a_terminal_it_reports_once_or_as_often_as_asked() {
    let (origin, folder) = Folder::with_origin(Setup::top("threads = 1"));
    folder.run("top").assert_exit(1).assert_complains("not running");
    let keeper = folder.serve("run");
    keeper.fetch("/", &origin, ok("page"));
    (0..3).for_each(|_| drop(keeper.get("/")));
    let (_pending, _held) = (keeper.send("/slow?password=hunter2"), origin.next());

    let figures = || folder.run("top --json").assert_exit(0).json();
    wait_until("all four are counted", || figures()["hit_ratio"]["1000"] == 0.75);
    let figures = figures();
    let (connections, server) = (&figures["connections"], &figures["pools"][0]["servers"][0]);
    assert_eq!(connections["made"].as_u64().unwrap() + connections["reused"].as_u64().unwrap(), 2);
    assert_eq!([&server["state"], &server["active"]], [&json!("up"), &json!(1)]);

    let outcome = folder.run("top");
    outcome.assert_exit(0).assert_prints("75.0% in 1000 s").assert_prints("GET example.test/slow");
    assert!(!outcome.stdout.contains('\x1b') && !outcome.stdout.contains("hunter2"));
    let lines = folder.run("top --json -n 3 --every 100ms").stdout;
    assert_eq!(lines.lines().filter(|line| serde_json::from_str::<Value>(line).is_ok()).count(), 3);
    folder.run("top --every 0").assert_exit(2).assert_complains("at least 100ms");
}

#[test]
fn on_a_terminal_it_follows_the_server_until_q_and_leaves_all_as_it_was() {
    let (origin, folder, keeper) = serve_site(Setup::default());
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&master).unwrap();
    rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
    let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    let terminal =
        rustix::fs::open(&name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
    let (keys, mut screen) = (File::from(master), Vec::new());
    let mut wait_for = |text: &str| {
        wait_until(&format!("the screen shows {text:?}"), || {
            // It ends with an error when there is no more for now.
            let _ = (&keys).read_to_end(&mut screen);
            String::from_utf8_lossy(&screen).contains(text)
        });
    };
    let script = "exec \"$0\" top --every 100ms <\"$1\" >\"$1\"";
    let top =
        folder.spawn_command(Command::new("sh").args(["-c", script, PROGRAM, &name]).env("TERM", "xterm"));
    let echoes = || tcgetattr(&terminal).unwrap().local_modes.contains(LocalModes::ECHO);
    wait_for("q quits.");
    assert!(!echoes());
    keeper.fetch("/", &origin, ok("page"));
    keeper.get("/").assert_hit();
    wait_for("50.0%");
    folder.run("stop").assert_exit(0);
    wait_for("These figures are old.");
    (&keys).write_all(b"q").unwrap();
    wait_for("\x1b[?1049l");
    top.wait().assert_exit(0);
    assert!(echoes());
}
