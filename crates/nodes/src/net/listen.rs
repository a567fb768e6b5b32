//! The sockets on this machine that stand for something on another.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use forecourt_runtime::unix;
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::task::{JoinHandle, spawn_local};

use super::tunnels::stream_of;

/// Dropping it ends the work.
pub struct OwnedTask(JoinHandle<()>);

impl OwnedTask {
    pub fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        Self(spawn_local(work))
    }
}

impl Drop for OwnedTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// At a path that only our own user may use.
pub fn listen_local<F: Future<Output = ()> + 'static>(
    path: &Path,
    carry: impl Fn(UnixStream) -> F + 'static,
) -> io::Result<OwnedTask> {
    let _ = fs::remove_file(path);
    let listener = unix::with_short_address(path, |address| std::os::unix::net::UnixListener::bind(address))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    listen_on(listener.into(), carry)
}

/// On a unix socket that listens already.
pub fn listen_on<F: Future<Output = ()> + 'static>(
    socket: OwnedFd,
    carry: impl Fn(UnixStream) -> F + 'static,
) -> io::Result<OwnedTask> {
    let listener = std::os::unix::net::UnixListener::from(socket);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    Ok(OwnedTask::spawn(keep_carrying(async move || Ok(listener.accept().await?.0), carry)))
}

pub fn listen_tcp<F: Future<Output = ()> + 'static>(
    address: SocketAddr,
    carry: impl Fn(UnixStream) -> F + 'static,
) -> io::Result<OwnedTask> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    Ok(OwnedTask::spawn(keep_carrying(
        async move || stream_of(listener.accept().await?.0.into_std()?.into()),
        carry,
    )))
}

/// Connections outlast it.
async fn keep_carrying<F: Future<Output = ()> + 'static>(
    accept: impl AsyncFn() -> io::Result<UnixStream>,
    carry: impl Fn(UnixStream) -> F,
) {
    loop {
        match accept().await {
            Ok(stream) => drop(spawn_local(carry(stream))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
