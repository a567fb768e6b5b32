//! Clusters on loopback: every machine is the real binary in a folder of its own. The same with Plone, and with a network
//! that can be cut, is in `plone/tests`.

mod members;
mod serving;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use serde_json::Value;

use super::traffic::Client;
use crate::harness::{Folder, PROGRAM, Process, wait_until};

/// For each client, so that the load is bounded even if the test hangs.
const MAX_ROUNDS: u64 = 20_000;
const BACKUPS: &str = "nodes.own_are_backups = true";

struct Machine {
    keeper: Process,
    folder: Folder,
}

struct Cluster {
    first: Machine,
    /// What the workers on all machines see, as they would a database.
    shared: Folder,
}

impl Cluster {
    /// With these further lines in the pool.
    fn start(pool: &str) -> Self {
        // A crowded machine must not pass for one that has gone.
        Self::with_nodes_table(pool, "timeout = '60s'")
    }

    fn with_nodes_table(pool: &str, nodes: &str) -> Self {
        let (folder, shared) = (Folder::empty(), Folder::empty());
        // An address of its own, so that the port is free and stays the same.
        let [a, b, c] = [(); 3].map(|()| fastrand::u8(1..255));
        let text = format!(
            "listen = '127.0.0.1:0'\nthreads = 1\n[[site]]\nhosts = '*'\npool = 'app'\n\
             [nodes]\nlisten = '127.{a}.{b}.{c}:7700'\n{nodes}\n\
             [pool.app]\ncommand = ['python3', 'app.py']\nworkers = 1\nenv.SHARED = {:?}\n{pool}\n",
            shared.path("")
        );
        folder.configure(text);
        folder.write("app.py", include_str!("app.py"));
        folder.write("release", "one");
        let cluster = Self { first: Machine { keeper: folder.serve("run"), folder }, shared };
        cluster.first.wait_for_servers(&["app-1"]);
        cluster
    }

    #[track_caller]
    fn invite(&self, options: &str) -> String {
        let outcome = self.first.folder.run(&format!("invite --json {options}"));
        outcome.assert_exit(0).json()["invitation"].as_str().unwrap().into()
    }

    /// Returns when its workers are in the first machine's pool.
    #[track_caller]
    fn node(&self, name: &str, workers: usize) -> Machine {
        let (folder, invitation) = (Folder::empty(), self.invite(&format!("--name {name}")));
        let line = format!("join {invitation} --foreground --listen 127.0.0.1:0 --workers {workers}");
        let node = Machine { keeper: spawn_as(name, &folder, &line), folder };
        self.wait_for(name, workers);
        node
    }

    #[track_caller]
    fn front(&self) -> Machine {
        let (folder, text) = (Folder::empty(), self.first.folder.read("forecourt.toml"));
        folder.configure(text.replace("[nodes]\nlisten", "[nodes]\nfirst"));
        let invitation = self.invite("--front --name second");
        Machine { keeper: folder.serve(&format!("join {invitation} --foreground")), folder }
    }

    #[track_caller]
    fn wait_for(&self, node: &str, workers: usize) {
        wait_until(&format!("{node} is in the pool"), || {
            let in_pool =
                self.first.servers().iter().filter(|name| name.starts_with(&format!("{node}/"))).count();
            self.member(node)["state"] == "up" && in_pool == workers
        });
    }

    fn member(&self, name: &str) -> Value {
        let status = self.first.folder.status();
        let machines = status["nodes"]["machines"].as_array().into_iter().flatten();
        machines.into_iter().find(|machine| machine["name"] == name).cloned().unwrap_or_default()
    }
}

impl Machine {
    /// Those of its pool that take requests.
    fn servers(&self) -> BTreeSet<String> {
        let status = self.folder.status();
        let servers = status["pools"][0]["servers"].as_array().into_iter().flatten();
        let usable = servers.filter(|server| server["state"] == "up" || server["state"] == "backup");
        usable.map(|server| server["name"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    fn wait_for_servers(&self, names: &[&str]) {
        wait_until("the keeper takes commands", || self.folder.path("var/keeper.sock").exists());
        wait_until(&format!("the pool has {names:?}"), || self.servers().iter().eq(names));
    }

    #[track_caller]
    fn ask(&self, line: &str, body: &str) -> String {
        Client { address: self.keeper.address(), is_kept_alive: false, open: None }.ask(line, body).unwrap()
    }

    /// The releases and machines that answer, as in "one a".
    #[track_caller]
    fn answers(&self) -> Vec<String> {
        let answer = |_| self.ask("GET /", "").rsplit_once(' ').unwrap().0.to_owned();
        (0..12).map(answer).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// Its workers know the machine by this name.
fn spawn_as(name: &str, folder: &Folder, line: &str) -> Process {
    folder.spawn_command(Command::new(PROGRAM).args(line.split_whitespace()).env("MACHINE", name))
}

/// Runs `work` while clients that never try again send these methods to each front. No request may fail.
fn without_failure(fronts: &[&Machine], methods: &[&str], work: impl FnOnce()) {
    let each = |front: &&Machine| {
        let address = front.keeper.address();
        methods.iter().flat_map(move |method| {
            [true, false].map(|is_kept| (address, *method, is_kept, AtomicU64::new(0)))
        })
    };
    let clients: Vec<(SocketAddr, &str, bool, AtomicU64)> = fronts.iter().flat_map(each).collect();
    let (is_over, failures) = (AtomicBool::new(false), Mutex::new(Vec::new()));
    let flows = || {
        let before: Vec<_> = clients.iter().map(|client| client.3.load(SeqCst)).collect();
        wait_until("every client gets answers", || {
            clients.iter().zip(&before).all(|(client, before)| client.3.load(SeqCst) >= before + 10)
        });
    };
    std::thread::scope(|scope| {
        for (address, method, is_kept_alive, rounds) in &clients {
            scope.spawn(|| {
                let mut client = Client { address: *address, is_kept_alive: *is_kept_alive, open: None };
                while !is_over.load(SeqCst) && rounds.fetch_add(1, SeqCst) < MAX_ROUNDS {
                    let failure = client
                        .ask(&format!("{} /", *method), if *method == "POST" { "text" } else { "" })
                        .err();
                    failures.lock().unwrap().extend(failure.map(|error| format!("{}: {error}", *method)));
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
            });
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| [flows(), work(), flows()]));
        is_over.store(true, SeqCst);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    assert_eq!(failures.into_inner().unwrap(), [""; 0]);
}
