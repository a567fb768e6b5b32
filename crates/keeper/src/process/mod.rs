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

use forecourt_runtime::KillGuard;
use rustix::process::{
    Pid, Signal, getpgid, kill_process, kill_process_group, setpgid, test_kill_process_group,
};

pub use launcher::{INHERITED, Launcher, StdinKind};
pub use output::ChildOutput;
pub use reaper::{Exit, Reaper};
pub use user::UnixUser;

use crate::systemd;

/// A child process and its process group. Dropping it kills the whole group.
pub struct Child {
    pid: Pid,
    exit: Rc<tokio::sync::SetOnce<Exit>>,
    kill_guard: std::cell::Cell<Option<KillGuard>>,
    output: ChildOutput,
}

impl Child {
    /// Starts a command as the leader of a new process group, with its output going to `output`.
    pub fn spawn(mut command: Command, mut output: ChildOutput, reaper: &Reaper) -> io::Result<Self> {
        let pipe = output.take_writer();
        command.arg0("forecourt").process_group(0).stdout(pipe.try_clone()?).stderr(pipe);
        for name in systemd::VARIABLES {
            command.env_remove(name);
        }
        Self::tie(command.spawn()?.id(), output, reaper)
    }

    /// Takes charge of a preloader's fork, which has become the keeper's child. The fork leaves the preloader's
    /// process group only once it has a kill guard of its own.
    pub fn adopt(pid: u32, output: ChildOutput, reaper: &Reaper) -> io::Result<Self> {
        let child = Self::tie(pid, output, reaper)?;
        // This is refused after an exec, but then the process must have made its own group.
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
        let kill_guard = KillGuard::new(pid).inspect_err(|_| _ = kill_process(pid, Signal::KILL))?;
        Ok(Self { pid, exit, kill_guard: Some(kill_guard).into(), output })
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Whether the process has ended and been reaped.
    pub fn has_ended(&self) -> bool {
        self.exit.initialized()
    }

    /// Waits for the process to end, and returns how it did.
    pub async fn ended(&self) -> Exit {
        *self.exit.wait().await
    }

    /// Whether a signal such as SIGSTOP has stopped the process.
    pub fn is_stopped(&self) -> bool {
        !self.has_ended() && threads::is_stopped(self.id())
    }

    /// Returns once a signal has kept the process stopped for this long.
    pub async fn stopped_for(&self, limit: Duration) {
        stopwatch::has_lasted(limit, || self.is_stopped()).await;
    }

    /// Kills the process and its group at once.
    pub fn kill(&self) {
        self.kill_guard.take();
        self.signal(Signal::KILL);
    }

    /// Sends `signal`, and kills whatever is left after `max_wait`. The leader gets the signal first, as it may want
    /// to end the others in its own way. Returns false if anything had to be killed.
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

    /// Returns `message` with the process's last lines of output below it.
    pub async fn with_last_output(&self, message: impl std::fmt::Display) -> String {
        match &self.output.last_lines(self.has_ended()).await[..] {
            [] => format!("{message}, and wrote nothing"),
            lines => format!("{message}. Its last output:\n    {}", lines.join("\n    ")),
        }
    }

    /// Waits a moment for the process's last output to reach the log.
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
