//! The fronts get each certificate from Pebble once.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use forecourt_config::Source;
use forecourt_runtime::Log;
use forecourt_server::Server;
use forecourt_wire::Clock;

use super::Valkey;
use crate::harness::{Folder, PROGRAM, Process, TlsClient, wait_until};
use crate::pebble::Pebble;
use crate::ports::free_ports;

const NAME: &str = "site.test";
const SECRET: &str = "a secret that is long enough for a cluster";
/// Two thirds of Pebble's five years are 1,217 days.
const PAST_DUE: Duration = Duration::from_secs(1220 * 86_400);

/// Pebble's checks all come to the doorman, a front that orders nothing itself.
struct Scene {
    valkey: Valkey,
    pebble: Pebble,
    doorman: Option<(Process, Folder)>,
}

impl Scene {
    fn start() -> Self {
        let [http_port, tls_port] = free_ports();
        let mut scene =
            Self { valkey: Valkey::start(""), pebble: Pebble::start(http_port, tls_port), doorman: None };
        let listen = format!("listen = '127.0.0.1:{http_port}'\nlisten_tls = '127.0.0.1:{tls_port}'");
        let folder = scene.folder(&listen, "localhost");
        let process = folder.serve("run");
        wait_until("the doorman is in step", || folder.status()["cluster"]["state"] == "in_step");
        scene.doorman = Some((process, folder));
        scene
    }

    fn folder(&self, listen: &str, host: &str) -> Folder {
        let (folder, Pebble { directory, ca, .. }) = (Folder::empty(), &self.pebble);
        let file = format!(
            "{listen}\nthreads = 1\n[acme]\ndirectory = '{directory}'\nca = {ca:?}
            [cluster]\nurl = 'unix:{}'\nsecret_file = 'secret'\nlease = '60s'
            [[site]]\nhosts = '{host}'\nrespond = 'ok'",
            self.valkey.socket().display()
        );
        folder.configure(file);
        folder.write("secret", SECRET);
        folder.write("root.pem", self.pebble.root());
        folder
    }

    fn front(&self, has_plain_listener: bool) -> Folder {
        let plain = if has_plain_listener { "listen = '127.0.0.1:0'" } else { "" };
        self.folder(&format!("{plain}\nlisten_tls = '127.0.0.1:0'"), NAME)
    }

    fn orders(&self) -> usize {
        self.pebble.log().matches("Added order").count()
    }
}

/// With a clock that the test moves.
fn serve_here(folder: &Folder, clock: &Clock) -> Server {
    let plan = Source::read(&folder.path("forecourt.toml")).unwrap().plan().unwrap();
    Server::start(plan, clock.clone(), Log::new(std::io::stderr()).unwrap()).unwrap()
}

fn error_of(server: &Server) -> String {
    server.shared().report().certificates[0].error.clone().unwrap_or_default()
}

/// The file with the chain and the key. Empty if there is none.
fn issued(folder: &Folder) -> String {
    let mut authorities = std::fs::read_dir(folder.path("var/certificates/acme")).into_iter().flatten();
    let path = authorities.next().map(|entry| entry.unwrap().path().join(format!("issued/{NAME}.json")));
    path.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default()
}

#[track_caller]
fn wait_until_trusted(folder: &Folder, address: SocketAddr) {
    let client = TlsClient::new(&folder.path("root.pem"), "http/1.1");
    wait_until("Pebble's certificate is served", || client.connect(address, NAME).is_ok());
}

#[test]
fn one_front_orders_another_answers_the_challenge_and_all_serve_it() {
    for by_http in [true, false] {
        let scene = Scene::start();
        let folders = [(); 3].map(|()| scene.front(by_http));
        let fronts = folders.each_ref().map(|folder| folder.spawn("run"));
        folders
            .iter()
            .zip(&fronts)
            .for_each(|(folder, front)| wait_until_trusted(folder, front.address_for("https")));
        assert_eq!(scene.orders(), 1);
        assert_eq!(scene.pebble.log().contains("Attempting to validate w/ HTTP"), by_http);
        assert!(folders.iter().all(|folder| issued(folder) == issued(&folders[0])));
    }
}

#[test]
fn a_certificate_that_the_operator_renews_on_one_front_reaches_the_others() {
    let scene = Scene::start();
    let folders = [(); 2].map(|()| scene.front(true));
    let fronts = folders.each_ref().map(|folder| folder.spawn("run"));
    wait_until_trusted(&folders[0], fronts[0].address_for("https"));
    wait_until_trusted(&folders[1], fronts[1].address_for("https"));
    wait_until("the first order has ended", || !scene.valkey.ask("KEYS forecourt:turn:*").contains(NAME));
    let first = issued(&folders[0]);
    folders[1].run(&format!("renew {NAME}")).assert_exit(0);
    wait_until("both have the new one", || {
        issued(&folders[0]) != first && issued(&folders[0]) == issued(&folders[1])
    });
    assert_eq!(scene.orders(), 2);
}

#[test]
fn redis_never_sees_a_key_and_may_lose_what_it_has() {
    let mut scene = Scene::start();
    let (first, second) = (scene.front(true), scene.front(true));
    let front = first.spawn("run");
    wait_until_trusted(&first, front.address_for("https"));
    let is_shared = || scene.valkey.ask("KEYS forecourt:sealed:*").contains(NAME);
    wait_until("the certificate is shared", is_shared);

    ["CONFIG SET rdbcompression no", "SAVE"].iter().for_each(|command| _ = scene.valkey.ask(command));
    let dump =
        String::from_utf8_lossy(&std::fs::read(scene.valkey.folder.path("dump.rdb")).unwrap()).into_owned();
    let record: serde_json::Value = serde_json::from_str(&issued(&first)).unwrap();
    assert!(dump.contains("forecourt:sealed:"));
    let key = record["key"].as_str().unwrap();
    assert!(key.lines().chain([SECRET]).all(|line| line.len() < 8 || !dump.contains(line)));

    scene.valkey.ask("FLUSHALL");
    wait_until("the certificate is shared again", is_shared);
    let later = second.spawn("run");
    wait_until_trusted(&second, later.address_for("https"));
    assert_eq!(scene.orders(), 1);

    drop(later);
    scene.valkey.kill();
    let alone = second.spawn("run");
    wait_until_trusted(&second, alone.address_for("https"));
}

#[test]
fn a_renewal_is_ordered_once_and_so_is_one_that_fails() {
    let (mut scene, clock) = (Scene::start(), Clock::fake(Clock::system().now()));
    let folders = [(); 2].map(|()| scene.front(true));
    let servers = folders.each_ref().map(|folder| serve_here(folder, &clock));
    let wait_for_other_than = |old: &str| {
        wait_until("both have a new one", || {
            issued(&folders[0]) != old && issued(&folders[0]) == issued(&folders[1])
        });
        issued(&folders[0])
    };
    let first = wait_for_other_than("");
    clock.advance(PAST_DUE);
    wait_for_other_than(&first);
    assert_eq!(scene.orders(), 2);

    let (doorman, _folder) = scene.doorman.take().unwrap();
    doorman.terminate();
    clock.advance(2 * PAST_DUE);
    wait_until("both know of the failure", || {
        servers.iter().all(|server| error_of(server).contains("next attempt at"))
    });
    assert_eq!(scene.orders(), 3);
}

#[test]
fn a_front_that_is_cut_off_for_long_orders_by_itself() {
    let [http_port, tls_port] = free_ports();
    let mut scene =
        Scene { valkey: Valkey::start(""), pebble: Pebble::start(http_port, tls_port), doorman: None };
    scene.valkey.kill();
    let folder = scene.folder(&format!("listen_tls = '127.0.0.1:{tls_port}'"), NAME);
    let clock = Clock::fake(Clock::system().now());
    let server = serve_here(&folder, &clock);
    wait_until("it waits", || error_of(&server).contains("waiting for the other fronts"));
    assert_eq!(scene.orders(), 0);
    wait_until("it has a certificate", || {
        clock.advance(Duration::from_secs(if scene.orders() == 0 { 300 } else { 0 }));
        !issued(&folder).is_empty()
    });
    server.begin_stop();
    wait_until("it stops", || {
        clock.advance(Duration::from_secs(1));
        server.has_stopped()
    });
}

#[test]
fn a_missing_or_different_secret_is_reported() {
    let scene = Scene::start();
    let folder = scene.folder("listen = '127.0.0.1:0'", "localhost");
    folder.write("secret", SECRET.to_uppercase());
    let _stranger = folder.serve("run");
    wait_until("status says so", || folder.run("status").stdout.contains("its `secret_file` differs"));

    let folder = scene.front(true);
    folder.configure(folder.read("forecourt.toml").replace("secret_file = 'secret'", ""));
    for command in ["check", "run"] {
        folder.run(command).assert_exit(2).assert_complains("[cluster] needs a `secret_file`");
    }
}

#[test]
fn a_binary_secret_is_its_bytes_and_opens_what_was_sealed_when_it_was_read_as_text() {
    let scene = Scene::start();
    let binary = [SECRET.as_bytes(), b"\x80\x81"].concat();
    let (earlier, later) = (scene.front(true), scene.front(true));
    let (_doorman, doorman_folder) = scene.doorman.as_ref().unwrap();
    // Version 0.1 sealed with this text, so a front that is given it stands for one of that version.
    for folder in [&earlier, doorman_folder] {
        folder.write("secret", String::from_utf8_lossy(&binary).as_bytes());
    }
    doorman_folder.run("reload").assert_exit(0);
    wait_until("the doorman is in step", || doorman_folder.status()["cluster"]["state"] == "in_step");
    let first = earlier.spawn("run");
    wait_until_trusted(&earlier, first.address_for("https"));
    wait_until("the certificate is shared", || scene.valkey.ask("KEYS forecourt:sealed:*").contains(NAME));

    later.write("secret", binary);
    let second = later.spawn("run");
    wait_until_trusted(&later, second.address_for("https"));
    assert_eq!(scene.orders(), 1);
    later.run("status").assert_prints("its `secret_file` differs");
}

#[test]
fn a_failure_that_was_shared_while_the_clock_was_ahead_does_not_end_every_later_pause() {
    let mut scene = Scene::start();
    // Nobody answers Pebble's checks, so every order fails.
    scene.doorman = None;
    let folder = scene.front(true);
    folder.set_wall_clock(2);
    let front = folder.spawn_with_wall_clock(Command::new(PROGRAM).arg("run"));
    front.address();
    wait_until("the failure is shared", || scene.valkey.ask("KEYS forecourt:sealed:*").contains("failures"));
    folder.set_wall_clock(0);
    wait_until("it has failed again", || front.log().matches("no new certificate").count() >= 2);
    // The orders are looked at once a second.
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(scene.orders(), 2, "{}", front.log());
}
