//! Where the control socket lies.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("control.sock")
}

/// A socket's address holds about a hundred bytes. A folder with a longer path is reached through a descriptor.
pub fn with_address<T>(state_dir: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if path(state_dir).as_os_str().len() < 100 {
        return action(&path(state_dir));
    }
    let folder = File::open(state_dir)?;
    action(&path(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd()))))
}
