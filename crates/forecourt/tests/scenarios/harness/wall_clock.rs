//! Stepping the wall clock of a real program, as an operator or NTP would step the machine's.

use std::process::Command;

use super::{Folder, Process};

impl Folder {
    /// The program and its children follow [`Folder::set_wall_clock`].
    pub fn spawn_with_wall_clock(&self, command: &mut Command) -> Process {
        self.spawn_preloaded(include_str!("wall_clock.c"), command)
    }

    /// To this many hours after the true time.
    pub fn set_wall_clock(&self, hours: i64) {
        std::os::unix::fs::symlink((hours * 3600).to_string(), self.path("next-offset")).unwrap();
        std::fs::rename(self.path("next-offset"), self.path("clock-offset")).unwrap();
    }
}
