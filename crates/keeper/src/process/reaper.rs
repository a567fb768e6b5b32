//! Learning that children have ended. The keeper is a subreaper, so orphans among its descendants become its children
//! too, and are reaped here.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::{fmt, io};

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, WaitStatus};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::SetOnce;

/// The children whose exit somebody waits for, by process ID.
#[derive(Clone, Default)]
pub struct Reaper(Rc<RefCell<HashMap<Pid, Rc<SetOnce<Exit>>>>>);

/// How a process ended. It displays as a phrase such as "exited with status 1".
#[derive(Clone, Copy)]
pub struct Exit(WaitStatus);

impl Reaper {
    /// Makes this process a subreaper, and starts the task that reaps its children.
    pub fn start() -> io::Result<Self> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let (reaper, mut deaths) = (Self::default(), signal(SignalKind::child())?);
        let watched = reaper.0.clone();
        tokio::task::spawn_local(async move {
            while deaths.recv().await.is_some() {
                while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                    watched.borrow_mut().remove(&pid).map(|exit| exit.set(Exit(status)));
                }
            }
        });
        Ok(reaper)
    }

    /// Returns a cell that is set when the process ends. It fails unless the process is our child and is not watched
    /// yet, so a preloader cannot make the keeper signal an unrelated process.
    pub fn watch(&self, pid: Pid) -> io::Result<Rc<SetOnce<Exit>>> {
        let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let mut watched = self.0.borrow_mut();
        if watched.contains_key(&pid) || rustix::process::waitid(WaitId::Pid(pid), look).is_err() {
            return Err(io::Error::other(format!("process {} has ended, or is not ours", pid.as_raw_pid())));
        }
        Ok(watched.entry(pid).or_default().clone())
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.terminating_signal() {
            Some(libc::SIGKILL) => f.write_str("was killed (SIGKILL), by someone or for lack of memory"),
            Some(libc::SIGSEGV) => f.write_str("crashed (SIGSEGV)"),
            Some(libc::SIGABRT) => f.write_str("crashed (SIGABRT)"),
            Some(signal) => write!(f, "was ended by signal {signal}"),
            None => write!(f, "exited with status {}", self.0.exit_status().unwrap_or_default()),
        }
    }
}
