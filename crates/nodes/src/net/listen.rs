//! The local listening sockets that stand for a worker or a service on another machine.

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

/// A task that is cancelled when this handle is dropped.
pub struct OwnedTask(JoinHandle<()>);

impl OwnedTask {
    /// Starts the task on this event loop.
    pub fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        Self(spawn_local(work))
    }
}

impl Drop for OwnedTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Listens on a unix socket that only our own user may use, and gives each connection to `carry`.
pub fn listen_local<F: Future<Output = ()> + 'static>(
    path: &Path,
    carry: impl Fn(UnixStream) -> F + 'static,
) -> io::Result<OwnedTask> {
    let _ = fs::remove_file(path);
    let listener = unix::with_short_address(path, |address| std::os::unix::net::UnixListener::bind(address))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    listen_on(listener.into(), carry)
}

/// Like [`listen_local`], on a unix socket that listens already.
pub fn listen_on<F: Future<Output = ()> + 'static>(
    socket: OwnedFd,
    carry: impl Fn(UnixStream) -> F + 'static,
) -> io::Result<OwnedTask> {
    let listener = std::os::unix::net::UnixListener::from(socket);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    Ok(OwnedTask::spawn(keep_carrying(async move || Ok(listener.accept().await?.0), carry)))
}

/// Like [`listen_local`], on a TCP address.
pub fn listen_tcp<F: Future<Output = ()> + 'static>(
    address: SocketAddr,
    carry: impl Fn(UnixStream) -> F + 'static,
) -> io::Result<OwnedTask> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let accept = async move || stream_of(listener.accept().await?.0.into_std()?.into());
    Ok(OwnedTask::spawn(keep_carrying(accept, carry)))
}

/// Accepts for ever. Each connection gets a task of its own, and so outlasts the listener.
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
