//! The real binary with its keeper. Those that run workers use real gunicorn.

mod admin;
mod browsing;
mod customers;
#[cfg(feature = "outside")]
mod deploys;
#[cfg(feature = "outside")]
mod environment;
mod hangs;
#[cfg(feature = "outside")]
mod nodes;
#[cfg(feature = "outside")]
mod overlaps;
mod records;
mod reloads;
#[cfg(feature = "outside")]
mod retries;
mod service;
#[cfg(feature = "outside")]
mod site;
mod state_dir;
mod top;
#[cfg(feature = "outside")]
mod traffic;
mod upgrades;
#[cfg(feature = "outside")]
mod workers;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::{Folder, is_running, wait_until};

fn pid(value: &Value) -> u32 {
    value.as_u64().expect("a process") as u32
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

fn kill(pid: u32) {
    signal(pid, Signal::KILL);
}

#[track_caller]
fn wait_for_end(pid: u32) {
    wait_until(&format!("process {pid} ends"), || !is_running(pid));
}

fn server_of(folder: &Folder) -> u32 {
    pid(&folder.status()["server_pid"])
}

#[track_caller]
fn edit(folder: &Folder, old: &str, new: &str) {
    let text = folder.read("forecourt.toml");
    assert!(text.contains(old), "{old:?} is not in {text}");
    folder.configure(text.replacen(old, new, 1));
}
