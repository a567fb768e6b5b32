//! One front, in the foreground.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Signal};
use serde_json::Value;

use super::valkey::Cable;
use super::{App, Valkey};
use crate::harness::{Ask, Folder, Process, Reply, Setup, ask, wait_until};

pub struct Front {
    keeper: Option<Process>,
    pub folder: Folder,
    pub cable: Cable,
}

impl Front {
    /// Unless `lines` say otherwise, its lease is so long that a crowded machine does not cost it.
    #[track_caller]
    pub fn start(name: &str, valkey: &Valkey, app: &App, lines: &str, site: &str) -> Self {
        let mut front = Self::prepare(name, valkey, app, lines, site);
        front.resume();
        front.wait_until_in_step();
        front
    }

    pub fn prepare(name: &str, valkey: &Valkey, app: &App, lines: &str, site: &str) -> Self {
        let cable = valkey.cable();
        let usual =
            [("url", format!("redis://{}", cable.address)), ("lease", "60s".into()), ("name", name.into())];
        let missing = usual.iter().filter(|(key, _)| !lines.contains(&format!("{key} =")));
        let usual: String = missing.map(|(key, value)| format!("{key} = '{value}'\n")).collect();
        let top =
            format!("threads = 1\n[cluster]\n{usual}{lines}").replace("{cable}", &cable.address.to_string());
        Self { keeper: None, folder: Folder::with(Setup::top(&top).with_site(site), app.origin()), cable }
    }

    #[track_caller]
    pub fn resume(&mut self) {
        self.keeper = Some(self.folder.serve("run"));
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.keeper().signal(Signal::TERM);
        self.keeper.take().unwrap().wait().assert_exit(0);
    }

    /// The keeper is killed, and the kernel then kills its server.
    pub fn kill(&mut self) {
        self.keeper = None;
    }

    pub fn server(&self) -> Pid {
        Pid::from_raw(self.folder.status()["server_pid"].as_i64().unwrap() as i32).unwrap()
    }

    pub fn keeper(&self) -> &Process {
        self.keeper.as_ref().expect("the front is stopped")
    }

    #[track_caller]
    pub fn get(&self, request: impl Into<Ask>) -> Reply {
        self.keeper().get(request)
    }

    #[track_caller]
    pub fn purge(&self, path: &str) -> Reply {
        self.get(ask("PURGE", path))
    }

    /// The body of the answer to a call on the control socket.
    pub fn call(&self, line: &str, body: &str) -> String {
        let mut socket =
            UnixStream::connect(self.folder.path("var").join(forecourt_keeper::CONTROL_SOCKET)).unwrap();
        write!(socket, "{line} HTTP/1.1\r\nHost: forecourt\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).unwrap();
        answer.split_once("\r\n\r\n").unwrap().1.into()
    }

    /// Returns once each of them is a hit.
    #[track_caller]
    pub fn store(&self, paths: &[&str]) {
        for path in paths {
            wait_until("the page is a hit", || !self.get(*path).cache_status().contains("detail="));
        }
    }

    #[track_caller]
    pub fn cluster(&self) -> Value {
        self.folder.status()["cluster"].take()
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        wait_until(what, || holds(&self.cluster()));
    }

    #[track_caller]
    pub fn wait_until_in_step(&self) {
        self.wait_for("it is in step", |it| {
            it["state"] == "in_step" && it["uses_cache"] == true && it["outbox"] == 0
        });
    }

    /// Returns once it has noticed, and its short lease has run out.
    #[track_caller]
    pub fn cut_off(&self) {
        self.cable.cut();
        self.wait_for("its lease is over", |it| it["state"] == "cut_off" && it["uses_cache"] == false);
    }

    #[track_caller]
    pub fn reconnect(&self) {
        self.cable.mend();
        self.wait_until_in_step();
    }
}
