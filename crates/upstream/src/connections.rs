//! Connections to origins. Each event loop keeps its own idle ones, so that reusing one takes no lock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use forecourt_config::{Endpoint, PoolPlan, Protocol, ServerAddress};
use forecourt_runtime::{Fault, Reader, Socket, event_loop, server_name, unix};
use tokio::net::TcpStream;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::{TlsConnector, TlsStream};

const MAX_IDLE_PER_SERVER: usize = 256;
const MAX_IDLE_MILLIS: u64 = 30_000;
/// A request that cannot be retried uses only a connection that has been idle for less than this. Origins close idle
/// connections after as little as two seconds.
const SURELY_OPEN_MILLIS: u64 = 1000;

/// One event loop's idle keep-alive connections to origins.
#[derive(Default)]
pub struct Connections {
    /// The idle connections by server ID, oldest first.
    idle: RefCell<BTreeMap<u64, Vec<Idle>>>,
}

/// How a pool connects to its HTTPS servers.
pub struct OriginTls {
    connector: TlsConnector,
    /// The pool's `tls_name` with some port, in the form of a server's address.
    name: Option<String>,
}

impl OriginTls {
    pub(crate) fn new(config: Arc<ClientConfig>, pool: &PoolPlan) -> Self {
        Self { connector: config.into(), name: pool.tls_name.as_ref().map(|name| format!("{name}:443")) }
    }
}

struct Idle {
    reader: Reader,
    since: u64,
}

impl Idle {
    /// Whether the loop has seen neither a close nor stray bytes, which would be taken for the next response.
    fn seems_quiet(&mut self) -> bool {
        self.reader.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}

impl Connections {
    /// Closes the connections that have been idle for too long, or that the origin has closed.
    pub fn prune(&self) {
        let now = event_loop::ticks();
        self.idle.borrow_mut().retain(|_, idle| {
            idle.retain_mut(|idle| now - idle.since < MAX_IDLE_MILLIS && idle.seems_quiet());
            !idle.is_empty()
        });
    }

    pub(crate) fn take(&self, server: u64, can_resend: bool) -> Option<Reader> {
        let mut idle = self.idle.borrow_mut();
        let idle = idle.get_mut(&server)?;
        let may_use = |idle: &mut Idle| can_resend || event_loop::ticks() - idle.since < SURELY_OPEN_MILLIS;
        std::iter::from_fn(|| idle.pop_if(may_use)).find_map(|mut idle| {
            (idle.seems_quiet() && (can_resend || idle.reader.socket().is_quiet())).then_some(idle.reader)
        })
    }

    pub(crate) fn put(&self, server: u64, reader: Reader) {
        let mut idle = self.idle.borrow_mut();
        let idle = idle.entry(server).or_default();
        if reader.unread().is_empty() && idle.len() < MAX_IDLE_PER_SERVER {
            idle.push(Idle { reader, since: event_loop::ticks() });
        }
    }
}

/// Connects to a server. If `routes` is empty, its host name is looked up now.
pub(crate) async fn open(
    address: &ServerAddress,
    routes: &[SocketAddr],
    tls: Option<&OriginTls>,
) -> Result<Reader, Fault> {
    let socket: Socket = match &address.endpoint {
        Endpoint::Tcp(name) => {
            let stream = if routes.is_empty() {
                TcpStream::connect(name).await?
            } else {
                TcpStream::connect(routes).await?
            };
            stream.set_nodelay(true)?;
            match tls.filter(|_| address.protocol == Protocol::Https) {
                Some(tls) => {
                    let name = server_name(tls.name.as_ref().unwrap_or(name))?;
                    TlsStream::from(tls.connector.connect(name, stream).await?).into()
                }
                None => stream.into(),
            }
        }
        Endpoint::Unix(path) => loop {
            match unix::connect_to_origin(path).await {
                // The backlog is full. TCP would wait by itself, but a Unix socket has to be tried again.
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                stream => break stream?.into(),
            }
        },
    };
    Ok(Reader::new(socket))
}
