//! Seeing the machine as the running server does, which only root can.

use std::io;

use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

#[derive(Clone)]
pub struct User {
    id: Uid,
    group: Gid,
    groups: Vec<Gid>,
}

impl User {
    pub fn of_process(pid: u32) -> Option<Self> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let numbers = |label: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(label));
            line.unwrap_or_default().split_whitespace().filter_map(|number| number.parse().ok())
        };
        // The last of the four is the one that counts for files.
        Some(Self {
            id: Uid::from_raw(numbers("Uid:").next_back()?),
            group: Gid::from_raw(numbers("Gid:").next_back()?),
            groups: numbers("Groups:").map(Gid::from_raw).collect(),
        })
    }

    pub fn id(&self) -> u32 {
        self.id.as_raw()
    }

    /// For good. The other threads stay who they are.
    pub fn take_over_thread(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_gid(self.group)?;
        Ok(set_thread_uid(self.id)?)
    }
}
