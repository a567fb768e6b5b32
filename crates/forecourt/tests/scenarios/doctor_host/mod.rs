//! `doctor`'s checks of the host, with the real binary. Each test plants a fault, sees it named, and mends it.

mod isolation;
mod machine;
mod network;
mod workers;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::harness::{Folder, Origin, PROGRAM, Setup, ok, serve_site, wait_until};

const CHECKS: [&str; 10] = [
    "disk",
    "files",
    "swap",
    "servers",
    "databases",
    "certificates",
    "names",
    "workers",
    "sites",
    "isolation",
];

static FAULTS: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios/doctor_host/faults.c");
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("faults.so");
    // Another run of the tests may have the last one loaded.
    let fresh = library.with_extension(std::process::id().to_string());
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .args([&fresh, &source])
            .arg("-ldl")
            .status()
            .unwrap()
            .success()
    );
    std::fs::rename(fresh, &library).unwrap();
    library
});

struct Diagnosis(Value);

/// Runs only these checks, with `faults.c` preloaded.
#[track_caller]
fn doctor(folder: &Folder, checks: &str) -> Diagnosis {
    let skipped =
        CHECKS.iter().filter(|check| !checks.contains(**check)).map(|check| format!("--skip={check}"));
    let mut command = Command::new(PROGRAM);
    command.args(["doctor", "--json"]).args(skipped).env("LD_PRELOAD", &*FAULTS);
    Diagnosis(folder.spawn_command(&mut command).wait().assert_exit(0).json())
}

impl Diagnosis {
    fn findings(&self) -> impl Iterator<Item = &Value> {
        self.0["findings"].as_array().unwrap().iter().filter(|finding| !finding["check"].is_null())
    }

    /// It has these kinds of findings about the host, and no others.
    #[track_caller]
    fn assert_finds(&self, kinds: &str) -> &Self {
        let found: Vec<_> = self.findings().map(|finding| finding["kind"].as_str().unwrap()).collect();
        assert_eq!(found.join(" "), kinds, "{:#}", self.0);
        self
    }

    #[track_caller]
    fn assert_says(&self, text: &str) -> &Self {
        assert!(self.0.to_string().contains(text), "{text:?} is not in {:#}", self.0);
        self
    }

    /// Puts the first finding's lines in the place of `old`.
    #[track_caller]
    fn paste(&self, folder: &Folder, old: &str) {
        let (text, new) =
            (folder.read("forecourt.toml"), self.findings().next().unwrap()["toml"].as_str().unwrap());
        assert!(text.contains(old), "{old:?} is not in {text}");
        folder.configure(text.replacen(old, new, 1));
        folder.run("check").assert_exit(0);
    }
}

#[test]
fn a_healthy_site_gets_no_finding_running_or_not() {
    let origin = Origin::start();
    let setup =
        Setup::top("listen_tls = '127.0.0.1:0'").with_site("hosts = 'example.test'\nredirect_https = false");
    let folder = Folder::with(setup, &origin);
    // The disk and the swap of the machine that runs the tests may be truly at fault.
    let checks = "files servers databases certificates names workers";
    let stopped = doctor(&folder, checks);
    stopped.assert_finds("").assert_says("Forecourt is not running").assert_says("a round trip takes");
    assert!(!folder.path("var").exists());

    let server = folder.serve("run");
    server.fetch("/", &origin, ok(""));
    let running = doctor(&folder, checks);
    assert_eq!(running.0["findings"], Value::Array(Vec::new()));
    running.assert_says("example.test: local, until").assert_says("the server has");
    assert_eq!([&stopped.0["running"], &running.0["running"]], [false, true]);
    assert_eq!(origin.requests_seen(), 1);
    let printed = folder.run("doctor --skip disk,swap");
    printed.assert_exit(0).assert_prints("Host: no findings.").assert_prints("This machine can carry about");
}

#[test]
fn a_server_without_a_file_is_examined_too() {
    let (origin, folder) = (Origin::start(), Folder::empty());
    folder.run("doctor").assert_exit(1).assert_complains("-c FILE");
    let _server = folder.serve(&format!("run --listen 127.0.0.1:0 --origin {}", origin.url()));
    doctor(&folder, "servers names databases workers").assert_finds("").assert_says("a round trip takes");
}

#[test]
fn a_finding_from_traffic_is_printed_first_with_lines_that_can_be_pasted() {
    let (origin, folder, server) = serve_site(Setup::default());
    for number in 0..12 {
        server.fetch(&*format!("/caf%1b?utm_source={number}"), &origin, ok("the same"));
    }
    wait_until("the requests are counted", || doctor(&folder, "").0["traffic"]["requests"] == 12);
    let finding = doctor(&folder, "").0["findings"][0].take();
    assert_eq!((&finding["kind"], &finding["check"]), (&"query".into(), &Value::Null));

    let printed = folder.run("doctor --skip disk,swap");
    printed.assert_exit(0).assert_prints("Traffic: 1 finding, in 12 requests");
    let (_, rest) = printed.stdout.split_once(&format!("1. {}", finding["title"].as_str().unwrap())).unwrap();
    let lines = rest.split("\n\n").nth(1).unwrap();
    assert!(lines.contains("ignore_query") && !printed.stdout.contains('\x1b'), "{printed:#?}");
    folder.configure(folder.read("forecourt.toml") + lines);
    folder.run("reload").assert_exit(0);
    server.fetch("/?utm_source=a", &origin, ok(""));
    server.get("/?utm_source=b").assert_hit();
}
