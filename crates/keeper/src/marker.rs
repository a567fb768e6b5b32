//! A marker which shows that a keeper is running for a state directory, even after that directory has been deleted.
//!
//! The marker is a socket with an abstract name, which is no file and ends with its process. Nothing is sent through
//! it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

/// Sets the marker, which stays for as long as the socket is kept. If this fails, only an error message is less
/// precise.
pub fn announce(state_dir: &Path) -> Option<UnixDatagram> {
    UnixDatagram::bind_addr(&address(state_dir).ok()?).ok()
}

/// Whether a keeper has set the marker for this state directory.
pub fn is_announced(state_dir: &Path) -> bool {
    let connect = || UnixDatagram::unbound()?.connect_addr(&address(state_dir)?);
    connect().is_ok()
}

fn address(state_dir: &Path) -> io::Result<SocketAddr> {
    let mut hasher = DefaultHasher::new();
    real_path(state_dir).hash(&mut hasher);
    SocketAddr::from_abstract_name(format!("forecourt-state-{:016x}", hasher.finish()))
}

/// Like `canonicalize`, but the end of the path need not exist.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).unwrap_or(path.clone())
}
