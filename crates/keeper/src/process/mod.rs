//! Child processes. Each leads a process group, which ends with it, and with the keeper however that ends.

pub mod stopwatch;
pub mod threads;

mod launcher;
mod output;
mod reaper;
mod user;

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use forecourt_runtime::Tether;
use rustix::process::{
    Pid, Signal, getpgid, kill_process, kill_process_group, setpgid, test_kill_process_group,
};

pub use launcher::{INHERITED, Launcher, StdinKind};
pub use output::ChildOutput;
pub use reaper::{Exit, Reaper};
pub use user::UnixUser;

use crate::systemd;

/// Dropping it kills all of its group.
pub struct Child {
    pid: Pid,
    exit: Rc<tokio::sync::SetOnce<Exit>>,
    tether: std::cell::Cell<Option<Tether>>,
    output: ChildOutput,
}

impl Child {
    pub fn spawn(mut command: Command, mut output: ChildOutput, reaper: &Reaper) -> io::Result<Self> {
        let pipe = output.take_writer();
        command.arg0("forecourt").process_group(0).stdout(pipe.try_clone()?).stderr(pipe);
        for name in systemd::VARIABLES {
            command.env_remove(name);
        }
        Self::tie(command.spawn()?.id(), output, reaper)
    }

    /// For a fork that has become our child. It leaves its parent's group only once it has a tether of its own.
    pub fn adopt(pid: u32, output: ChildOutput, reaper: &Reaper) -> io::Result<Self> {
        let child = Self::tie(pid, output, reaper)?;
        // After an exec that is refused, but then the process has seen to it itself.
        let _ = setpgid(Some(child.pid), Some(child.pid));
        if getpgid(Some(child.pid)).is_ok_and(|group| group != child.pid) {
            child.kill();
            return Err(io::Error::other("it has run another program, and does not lead a process group"));
        }
        Ok(child)
    }

    fn tie(pid: u32, output: ChildOutput, reaper: &Reaper) -> io::Result<Self> {
        let pid = pid.try_into().ok().and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidInput)?;
        let exit = reaper.watch(pid)?;
        let tether = Tether::to(pid).inspect_err(|_| _ = kill_process(pid, Signal::KILL))?;
        Ok(Self { pid, exit, tether: Some(tether).into(), output })
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    pub fn has_ended(&self) -> bool {
        self.exit.initialized()
    }

    pub async fn ended(&self) -> Exit {
        *self.exit.wait().await
    }

    /// Whether a signal such as SIGSTOP has stopped it.
    pub fn is_stopped(&self) -> bool {
        !self.has_ended() && threads::is_stopped(self.id())
    }

    /// Returns once it has been stopped for this long.
    pub async fn stopped_for(&self, limit: Duration) {
        stopwatch::has_lasted(limit, || self.is_stopped()).await;
    }

    pub fn kill(&self) {
        self.tether.take();
        self.signal(Signal::KILL);
    }

    /// Asks the leader first, as it may want to end the others in its own way. False if anything had to be killed.
    pub async fn stop(&self, signal: Signal, max_wait: Duration) -> bool {
        self.signal(signal);
        let all_ended = async {
            self.ended().await;
            // A group's number is not given out again while it has a member.
            let mut others = kill_process_group(self.pid, signal);
            while others.is_ok() {
                tokio::time::sleep(Duration::from_millis(10)).await;
                others = test_kill_process_group(self.pid);
            }
        };
        let is_orderly = self.has_ended() || tokio::time::timeout(max_wait, all_ended).await.is_ok();
        self.kill();
        self.ended().await;
        is_orderly
    }

    /// `message`, and below it the process's last lines.
    pub async fn with_last_output(&self, message: impl std::fmt::Display) -> String {
        match &self.output.last_lines(self.has_ended()).await[..] {
            [] => format!("{message}, and wrote nothing"),
            lines => format!("{message}. Its last output:\n    {}", lines.join("\n    ")),
        }
    }

    /// Waits a moment for what it wrote last to be passed on.
    pub async fn flush_output(&self) {
        self.output.last_lines(true).await;
    }

    fn signal(&self, signal: Signal) {
        // Until we have reaped it, the number cannot be another process's.
        if !self.has_ended() {
            let _ = kill_process(self.pid, signal);
        }
    }
}
