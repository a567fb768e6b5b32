//! Tying a process group's life to ours.
//!
//! A pipe can be told to signal a process group when its other end closes. We hold both ends, and the signal is
//! SIGKILL. So the kernel ends the group when we let go, even if we are killed ourselves, and no number that has
//! passed to another process meanwhile can be hit by mistake.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::process::Pid;

/// From `<fcntl.h>`, where only GNU programs see it.
const F_SETSIG: libc::c_int = 10;

/// Dropping it kills the group.
pub struct Tether {
    ends: (PipeReader, PipeWriter),
}

impl Tether {
    pub fn to(group: Pid) -> io::Result<Self> {
        let ends = io::pipe()?;
        // Either may be the first to close.
        arm(ends.0.as_fd(), group)?;
        arm(ends.1.as_fd(), group)?;
        Ok(Self { ends })
    }

    /// Lets the group live on.
    pub fn cut(self) {
        for end in [self.ends.0.as_fd(), self.ends.1.as_fd()] {
            // It cannot fail on an open pipe.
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
