//! Lets a check run as the server's user, to see the machine as the server does. Only root can do that.

use std::io;

use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

/// The user and the groups of a running process.
#[derive(Clone)]
pub struct ProcessUser {
    id: Uid,
    group: Gid,
    groups: Vec<Gid>,
}

impl ProcessUser {
    /// Reads the IDs of a process from `/proc`.
    pub fn of_process(pid: u32) -> Option<Self> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let numbers = |label: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(label));
            line.unwrap_or_default().split_whitespace().filter_map(|number| number.parse().ok())
        };
        // The last of the four IDs is the one that file permissions are checked against.
        Some(Self {
            id: Uid::from_raw(numbers("Uid:").next_back()?),
            group: Gid::from_raw(numbers("Gid:").next_back()?),
            groups: numbers("Groups:").map(Gid::from_raw).collect(),
        })
    }

    /// The numeric user ID.
    pub fn id(&self) -> u32 {
        self.id.as_raw()
    }

    /// Switches the current thread to this user, permanently. Other threads are not affected.
    pub fn switch_thread(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_gid(self.group)?;
        Ok(set_thread_uid(self.id)?)
    }
}
