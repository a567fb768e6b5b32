//! The first moments of a worker. The keeper runs its own program as `forecourt launch`, which sets up the process
//! and then executes the worker's command.
//!
//! This is not done between a fork and an exec, where almost nothing is safe. An error here also shows in the
//! worker's output.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use forecourt_config::placeholder::FORECOURT;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::UnixUser;

/// The descriptor at which systemd's convention puts the first inherited socket.
pub const INHERITED: i32 = 3;
/// The launcher starts as root, where a variable such as `LD_PRELOAD` would run a pool's code. So it gets the pool's
/// variables with this before their names, and gives only the worker the real ones.
const HELD_BACK: &str = "FORECOURT_FOR_WORKER_";

/// The instructions for `forecourt launch`, which gets them as JSON in its one argument.
#[derive(Deserialize, Serialize)]
pub struct Launcher {
    pub(crate) command: Vec<String>,
    pub(crate) dir: PathBuf,
    pub(crate) user: Option<String>,
    pub(crate) input: StdinKind,
    /// The Forecourt program that the server runs, for a command that names Forecourt itself.
    pub(crate) ourselves: PathBuf,
    /// Whether other users must be able to read the files that the worker makes.
    pub(crate) shares_files: bool,
}

/// What the launcher gets as its standard input, and moves to [`INHERITED`].
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub enum StdinKind {
    Nothing,
    /// A listening socket, which is announced in `LISTEN_FDS` as systemd would.
    Listener,
    /// The same, but it also stays the standard input, as is FastCGI's convention.
    FastCgiListener,
    /// A socket that the command knows of. It is not announced, or the command would take it twice.
    Expected,
}

impl Launcher {
    /// The command that runs `forecourt launch` with these instructions.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg("launch").arg(serde_json::to_string(self).unwrap_or_default());
        command
    }

    /// The name under which the launcher is given a variable that is meant for the worker alone.
    pub(crate) fn held_back(name: &str) -> OsString {
        format!("{HELD_BACK}{name}").into()
    }

    /// Follows the instructions, and turns this process into the worker. It returns only if that fails.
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
        // Open the program now, since the worker's user may not be able to reach it by its path.
        let ourselves = (name == FORECOURT).then(|| File::open(&self.ourselves)).transpose()?;
        let program = ourselves.as_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()));
        let mut command = Command::new(program.as_ref().unwrap_or(name));
        command.arg0(if ourselves.is_some() { "forecourt" } else { name }).args(arguments);
        for (held, value) in std::env::vars_os() {
            if let Some(name) = held.as_bytes().strip_prefix(HELD_BACK.as_bytes()) {
                command.env_remove(&held).env(OsStr::from_bytes(name), value);
            }
        }
        if self.shares_files {
            rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        }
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
