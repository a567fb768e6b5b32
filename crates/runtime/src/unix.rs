//! Unix sockets whose path may be long, or may lie in another user's folder.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use tokio::net::UnixStream;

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

/// Connects to an origin's socket.
///
/// A worker's socket is named by a number, and may lie in a folder of its pool's user. That user could replace it by a
/// link to another pool's socket, which only we can reach. So under such a name, only a link of root's is followed.
pub async fn connect_to_origin(path: &Path) -> io::Result<UnixStream> {
    let number = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".sock"));
    if number.is_none_or(|number| number.parse::<u64>().is_err()) {
        return UnixStream::connect(path).await;
    }
    let socket = File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)?;
    let about = socket.metadata()?;
    match (about.is_symlink(), about.uid()) {
        // Going through the descriptor leaves no moment in which to swap the socket.
        (false, _) => UnixStream::connect(format!("/proc/self/fd/{}", socket.as_raw_fd())).await,
        (true, 0) => UnixStream::connect(path).await,
        (true, _) => Err(io::Error::other("the socket has been replaced by a symbolic link")),
    }
}
