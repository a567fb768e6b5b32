//! The disk, open files, swap and certificates.

use std::process::Command;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, KeyPair};

use super::doctor;
use crate::harness::{Folder, PROGRAM, Setup, ok, wait_until};

#[test]
fn a_slow_disk_is_named_and_the_test_leaves_nothing_on_it() {
    let folder = Folder::without_origin(Setup::top("disk = 0"));
    std::fs::create_dir(folder.path("var")).unwrap();
    folder.write("slow-disk", "");
    doctor(&folder, "disk").assert_finds("slow-disk");
    folder.remove("slow-disk");
    wait_until("the disk is found quick", || {
        doctor(&folder, "disk").assert_says("a seek takes").findings().count() == 0
    });
    assert_eq!(folder.path("var").read_dir().unwrap().count(), 0);
}

#[test]
fn a_cache_that_is_allowed_more_than_there_is_gets_a_size_that_fits() {
    let folder = Folder::without_origin(Setup::top("disk = '900TB'"));
    let space = || {
        let mut diagnosis = doctor(&folder, "disk");
        diagnosis.0["findings"].as_array_mut().unwrap().retain(|finding| finding["kind"] != "slow-disk");
        diagnosis
    };
    space().assert_finds("disk-space").paste(&folder, "disk = '900TB'");
    space().assert_finds("");
}

#[test]
fn a_disk_that_the_server_cannot_write_is_named() {
    let (origin, folder) = Folder::with_origin(Setup::default());
    folder.write("var/cache", "a file in the folder's place");
    let server = folder.serve("run");
    server.fetch("/", &origin, ok(""));
    wait_until("the fault shows", || folder.status()["cache"]["disk_fault"].is_string());
    assert!(doctor(&folder, "disk").findings().any(|finding| finding["kind"] == "disk-fault"));
}

#[test]
fn a_state_folder_on_a_network_file_system_is_named_by_check_the_log_and_the_doctor() {
    let folder = Folder::without_origin(Setup::top(""));
    let spawn =
        |verb| folder.spawn_command(Command::new(PROGRAM).arg(verb).env("LD_PRELOAD", &*super::FAULTS));
    assert_eq!(spawn("check").wait().assert_exit(0).stderr, "");
    let here = folder.path("").canonicalize().unwrap();
    let mounts =
        format!("1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:2 / {} rw - nfs4 files:/ rw\n", here.display());
    folder.write("proc/self/mountinfo", mounts);
    let warning = "is on a network file system (nfs4)";
    spawn("check").wait().assert_exit(0).assert_complains(warning);
    assert!(doctor(&folder, "disk").assert_says(warning).findings().any(|it| it["kind"] == "network-disk"));
    let keeper = spawn("run");
    keeper.address();
    assert!(keeper.log().contains(warning), "{}", keeper.log());
}

#[test]
fn the_file_limit_is_that_of_the_running_server() {
    let folder = Folder::without_origin(Setup::top(""));
    let limited = |verb: &[&str]| {
        folder.spawn_command(
            Command::new("sh").args(["-c", "ulimit -n 1024 && exec \"$@\"", "sh", PROGRAM]).args(verb),
        )
    };
    let printed = limited(&["doctor", "--skip=disk,swap,servers"]).wait();
    printed
        .assert_exit(0)
        .assert_prints("1. The limit on open files is too low")
        .assert_prints("LimitNOFILE=65536");
    let server = limited(&["run"]);
    server.address();
    doctor(&folder, "files").assert_finds("file-limit").assert_says("may have 1024");
    folder.run("stop").assert_exit(0);
    let _server = folder.serve("run");
    doctor(&folder, "files").assert_finds("");
}

#[test]
fn swap_is_a_finding_while_it_is_being_read() {
    let folder = Folder::without_origin(Setup::top(""));
    folder.write("proc/meminfo", "MemTotal: 4194304 kB\nSwapTotal: 2097152 kB\nSwapFree: 1048576 kB\n");
    folder.write("proc/vmstat", "pswpin 1000\n");
    folder.write("proc/vmstat.next", "pswpin 91000\n");
    doctor(&folder, "swap").assert_finds("swapping");
    doctor(&folder, "swap").assert_finds("").assert_says("1 GB of 2 GB used");
}

#[test]
fn a_certificate_is_named_when_it_is_about_to_expire_or_is_for_another_name() {
    let site = "hosts = 'a.test'\ntls = { cert = 'cert.pem', key = 'key.pem' }";
    let folder = Folder::without_origin(Setup::top("listen_tls = '127.0.0.1:0'").with_site(site));
    let install = |name: &str, days: u64| {
        let (mut params, key) =
            (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = (SystemTime::now() + Duration::from_secs(days * 86_400)).into();
        folder.write("cert.pem", params.self_signed(&key).unwrap().pem());
        folder.write("key.pem", key.serialize_pem());
    };
    install("b.test", 60);
    doctor(&folder, "certificates").assert_finds("certificate-fault").assert_says("does not cover a.test");
    install("a.test", 5);
    doctor(&folder, "certificates").assert_finds("certificate-expiry");
    let server = folder.serve("run");
    doctor(&folder, "certificates").assert_finds("certificate-expiry");
    install("a.test", 60);
    server.wait_for_log("loaded the certificate");
    wait_until("the new one is reported", || doctor(&folder, "certificates").findings().count() == 0);
}
