//! Unix sockets whose path may be long.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Calls `action` with a path that fits into a socket address, which holds about a hundred bytes. A longer path is
/// reached through its folder's descriptor.
pub fn with_short_address<T>(path: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| path.as_os_str().len() >= 100)
    else {
        return action(path);
    };
    let folder = File::options().read(true).custom_flags(libc::O_PATH).open(folder)?;
    action(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}
