//! The first moments of a worker. The keeper runs its own program with these instructions, and that turns into the
//! worker. Between a fork and an exec almost nothing is safe to do, and what fails here shows in the worker's output.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use forecourt_config::placeholder::FORECOURT;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::UnixUser;

/// Where systemd's convention puts the first inherited socket.
pub const INHERITED: i32 = 3;

#[derive(Deserialize, Serialize)]
pub struct Launcher {
    pub(crate) command: Vec<String>,
    pub(crate) dir: PathBuf,
    pub(crate) user: Option<String>,
    pub(crate) input: StdinKind,
    /// The program that the server runs.
    pub(crate) ourselves: PathBuf,
}

/// What comes as the standard input, and so moves to [`INHERITED`].
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub enum StdinKind {
    Nothing,
    /// It is announced as systemd would.
    Listener,
    /// FastCGI's own convention leaves it as the standard input too.
    FastCgiListener,
    /// The command knows where to look, and would take it twice if it were announced too.
    Expected,
}

impl Launcher {
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg("launch").arg(serde_json::to_string(self).unwrap_or_default());
        command
    }

    /// Returns only if it fails.
    pub fn exec(instructions: &str) -> io::Error {
        let run = || serde_json::from_str::<Self>(instructions)?.turn_into_worker();
        let Err(error) = run();
        error
    }

    fn turn_into_worker(self) -> io::Result<std::convert::Infallible> {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        crate::keep_capabilities_from_children();
        if self.input != StdinKind::Nothing {
            copy_input()?;
        }
        let (name, arguments) = self.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        // Another user may not be able to reach it by its name.
        let ourselves = (name == FORECOURT).then(|| File::open(&self.ourselves)).transpose()?;
        let program = ourselves.as_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()));
        let mut command = Command::new(program.as_ref().unwrap_or(name));
        command.arg0(if ourselves.is_some() { "forecourt" } else { name }).args(arguments);
        if matches!(self.input, StdinKind::Listener | StdinKind::FastCgiListener) {
            command.env("LISTEN_FDS", "1").env("LISTEN_PID", std::process::id().to_string());
        }
        if self.input != StdinKind::FastCgiListener {
            command.stdin(Stdio::null());
        }
        if let Some(name) = &self.user {
            UnixUser::named(name).map_err(io::Error::other)?.assume()?;
        }
        let explain = |what: String, error: io::Error| io::Error::other(format!("cannot {what}: {error}"));
        std::env::set_current_dir(&self.dir)
            .map_err(|error| explain(format!("enter the folder {}", self.dir.display()), error))?;
        Err(explain(format!("run `{name}`"), command.exec()))
    }
}

#[allow(unsafe_code)]
fn copy_input() -> io::Result<()> {
    // SAFETY: this process has opened nothing yet, so nothing in it owns the descriptor that is replaced.
    if unsafe { libc::dup2(0, INHERITED) } < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
