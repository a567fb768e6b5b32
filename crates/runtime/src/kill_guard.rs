//! Killing a child's process group when this process ends.
//!
//! A pipe can be told to signal a process group when its other end closes. We hold both ends, and the signal is
//! SIGKILL. So the kernel kills the group when the pipe closes, even if we are killed ourselves, and a process ID that
//! has been reused meanwhile cannot be hit by mistake.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::process::Pid;
use tokio::process::{Child, Command};

/// From `<fcntl.h>`, where only GNU programs see it.
const F_SETSIG: libc::c_int = 10;

/// Kills a process group when it is dropped, or when this process dies.
pub struct KillGuard {
    ends: (PipeReader, PipeWriter),
}

impl KillGuard {
    pub fn new(group: Pid) -> io::Result<Self> {
        let ends = io::pipe()?;
        // Either end may be the first to close.
        arm(ends.0.as_fd(), group)?;
        arm(ends.1.as_fd(), group)?;
        Ok(Self { ends })
    }

    /// Starts a command in a process group of its own, and guards that group.
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let child = command.process_group(0).kill_on_drop(true).spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
        Ok((child, Self::new(leader)?))
    }

    /// Drops the guard without killing the group.
    pub fn disarm(self) {
        for end in [self.ends.0.as_fd(), self.ends.1.as_fd()] {
            // This call cannot fail on an open pipe.
            let _ = rustix::fs::fcntl_setfl(end, rustix::fs::OFlags::empty());
        }
    }
}

#[allow(unsafe_code)]
fn arm(end: BorrowedFd, group: Pid) -> io::Result<()> {
    for (command, value) in
        [(libc::F_SETOWN, -group.as_raw_pid()), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: the descriptor is open, and each of these commands takes a plain number.
        if unsafe { libc::fcntl(end.as_raw_fd(), command, value) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
