//! A list of the open connections to other machines, so that those to a machine which has gone can be ended at once.
//! TCP would take minutes to notice, and a request would wait for that instead of going to another worker.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::Endpoint;
use forecourt_runtime::unix;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Notify;

const MAX_OPEN: usize = 4096;

/// The open connections, each with the signal that cuts it.
#[derive(Default)]
pub struct Tunnels(RefCell<Vec<Rc<(TunnelTag, Notify)>>>);

/// What a connection is for, by which [`Tunnels::cut`] selects it.
pub struct TunnelTag {
    /// The other machine's id.
    pub peer: String,
    /// The other machine has opened the connection.
    pub is_inbound: bool,
    /// Set if the connection leads to one of this pool's workers on this machine.
    pub pool: Option<String>,
}

struct OpenTunnel<'a>(&'a Tunnels, Rc<(TunnelTag, Notify)>);

impl TunnelTag {
    /// The tag of a connection that this peer has opened.
    pub fn from(peer: &str) -> Self {
        Self { peer: peer.into(), is_inbound: true, pool: None }
    }

    /// The tag of a connection to this peer.
    pub fn to(peer: &str) -> Self {
        Self { is_inbound: false, ..Self::from(peer) }
    }
}

impl Tunnels {
    /// Lists a connection for as long as `work` runs. `None` if it is cut, or if too many are open.
    pub async fn carry<T>(&self, tag: TunnelTag, work: impl Future<Output = T>) -> Option<T> {
        if self.count() >= MAX_OPEN {
            return None;
        }
        let entry = OpenTunnel(self, Rc::new((tag, Notify::new())));
        self.0.borrow_mut().push(entry.1.clone());
        tokio::select! { biased; () = entry.1.1.notified() => None, outcome = work => Some(outcome) }
    }

    /// Ends every connection whose tag matches.
    pub fn cut(&self, matches: impl Fn(&TunnelTag) -> bool) {
        self.0.borrow().iter().filter(|open| matches(&open.0)).for_each(|open| open.1.notify_one());
    }

    /// How many connections are open.
    pub fn count(&self) -> usize {
        self.0.borrow().len()
    }
}

impl Drop for OpenTunnel<'_> {
    fn drop(&mut self) {
        self.0.0.borrow_mut().retain(|open| !Rc::ptr_eq(open, &self.1));
    }
}

/// Connects to a worker or a service on this machine. The caller limits the wait.
pub async fn connect_local(endpoint: &Endpoint) -> io::Result<UnixStream> {
    let path = match endpoint {
        Endpoint::Tcp(address) => return stream_of(TcpStream::connect(address).await?.into_std()?.into()),
        Endpoint::Unix(path) => path,
    };
    loop {
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        match unix::with_short_address(path, |address| socket.connect(&SockAddr::unix(address)?)) {
            // A full backlog, which TCP would wait out by itself.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return outcome.and_then(|()| stream_of(socket)),
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Wraps a TCP or a unix socket. Reading, writing and shutting down are the same calls for both, so one type does for
/// both.
pub(super) fn stream_of(socket: Socket) -> io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    let _ = socket.set_tcp_nodelay(true);
    UnixStream::from_std(std::os::fd::OwnedFd::from(socket).into())
}
