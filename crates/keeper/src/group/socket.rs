//! Where a worker listens. Each worker gets a socket or a port of its own, so that it can run beside the one that it
//! replaces.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt, lchown};
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_config::{Endpoint, Protocol, ServerAddress, placeholder};

use super::spawner::Spawner;
use crate::keeper::Keeper;

/// The ports for workers. They lie below those that the kernel gives to outgoing connections, so no connection takes
/// a port before its worker does.
const PORTS: Range<u16> = 20_000..32_000;

/// The address of one worker. Dropping it removes the socket's file.
pub struct WorkerSocket {
    /// `None` for a program that listens nowhere, or chooses its own address.
    pub address: Option<ServerAddress>,
    /// The socket that the worker inherits. The keeper keeps no copy, so that connecting to a dead worker fails at
    /// once.
    pub listener: Option<OwnedFd>,
}

impl WorkerSocket {
    /// Chooses an address as the command's placeholders ask, and binds it if the worker is to inherit the socket.
    pub fn new(keeper: &Keeper, spawner: &Spawner) -> io::Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let (launch, serial) = (&spawner.spec().launch, SERIAL.fetch_add(1, Relaxed));
        let protocol = launch.speaks.protocol().unwrap_or(Protocol::Http);
        let at = |endpoint, listener| Self { address: Some(ServerAddress { protocol, endpoint }), listener };
        if launch.mentions(placeholder::PORT) {
            return Ok(at(Endpoint::Tcp(free_port(keeper)?), None));
        }
        if launch.mentions(placeholder::SOCKET) {
            return Ok(at(Endpoint::Unix(spawner.socket_dir.join(format!("{serial}.sock"))), None));
        }
        if spawner.is_exclusive() && !launch.mentions(placeholder::FD) {
            return Ok(Self { address: None, listener: None });
        }
        let path = keeper.dir.own_socket(serial);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        lchown(&path, spawner.server_user.as_ref().map(|user| user.id), None)?;
        Ok(at(Endpoint::Unix(path), Some(listener.into())))
    }

    /// The values of the placeholders `{port}` and `{socket}`.
    pub fn values(&self) -> Vec<(&'static str, String)> {
        let value = |address: &ServerAddress| match &address.endpoint {
            Endpoint::Tcp(address) => {
                (placeholder::PORT, address.rsplit(':').next().unwrap_or_default().into())
            }
            Endpoint::Unix(path) => (placeholder::SOCKET, path.to_string_lossy().into()),
        };
        self.address.iter().map(value).collect()
    }

    /// Lets the server's user connect to a socket that the worker has bound itself, with whatever mode it chose. The
    /// pool's directory still keeps other users out.
    pub fn open_to_server(&self, spawner: &Spawner) -> io::Result<()> {
        let Some(path) = self.path().filter(|path| path.starts_with(&spawner.socket_dir)) else {
            return Ok(());
        };
        // The mode is set through a descriptor, so that the worker cannot put a symbolic link in the socket's place.
        let socket = File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)?;
        if !socket.metadata()?.file_type().is_socket() {
            return Err(io::Error::other(format!("{} is not a socket", path.display())));
        }
        fs::set_permissions(format!("/proc/self/fd/{}", socket.as_raw_fd()), Permissions::from_mode(0o666))
    }

    /// The socket's file, if it is a unix socket.
    pub fn path(&self) -> Option<&std::path::Path> {
        if let Endpoint::Unix(path) = &self.address.as_ref()?.endpoint { Some(path) } else { None }
    }
}

impl Drop for WorkerSocket {
    fn drop(&mut self) {
        self.path().map(fs::remove_file);
    }
}

fn free_port(keeper: &Keeper) -> io::Result<String> {
    let is_promised = |address: &String| {
        let endpoint = Endpoint::Tcp(address.clone());
        keeper.workers().iter().any(|worker| worker.address().is_some_and(|own| own.endpoint == endpoint))
    };
    (0..100)
        .map(|_| format!("{}:{}", Ipv4Addr::LOCALHOST, fastrand::u16(PORTS)))
        .find(|address| !is_promised(address) && TcpListener::bind(address).is_ok())
        .ok_or_else(|| io::Error::other(format!("no port from {} to {} is free", PORTS.start, PORTS.end)))
}
