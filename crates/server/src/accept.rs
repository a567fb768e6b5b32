//! Accepts TCP connections, and gives each to the event loop that has the fewest. When memory or file
//! descriptors have run out, a connection is refused with a 503 instead.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forecourt_runtime::load_shedding::{self, Headroom};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, watch};

use crate::client::Listener;
use crate::error_log;
use crate::shared::{Phase, ProcessState};
use crate::slot::{CONNECTION_COST, ConnectionSlot};

const OVERLOADED: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nRetry-After: 1\r\n\
    Cache-Status: forecourt; detail=overloaded\r\nConnection: close\r\n\r\n";

/// An accepted connection on its way to the loop that will serve it.
pub struct NewConnection {
    pub stream: TcpStream,
    pub address: SocketAddr,
    pub listener: Listener,
    pub slot: ConnectionSlot,
}

/// The channels to the event loops. They need no bound of their own, because every connection in one has been
/// charged to the memory budget.
pub type Inboxes = Rc<[mpsc::UnboundedSender<NewConnection>]>;

/// Accepts connections on one socket, until the server retires or stops.
pub async fn accept(
    shared: Arc<ProcessState>,
    socket: TcpListener,
    listener: Listener,
    inboxes: Inboxes,
    mut phase: watch::Receiver<Phase>,
) {
    // Tokio's own listener would register each connection with this loop, only for us to undo that.
    #[allow(unsafe_code)]
    // SAFETY: the listener owns its descriptor, and is neither replaced nor closed while it is registered.
    let registered = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) };
    let socket = match registered {
        Ok(socket) => socket,
        Err(error) => return shared.log.warn(format_args!("cannot accept connections: {error}")),
    };
    let mut spare = None;
    loop {
        spare = spare.or_else(|| load_shedding::spare_file().ok());
        let outcome = tokio::select! {
            biased;
            _ = phase.changed() => break,
            outcome = socket.async_io(Interest::READABLE, |socket| accept_or_use_spare(socket, &mut spare)) => outcome,
        };
        match outcome {
            Ok((stream, address)) => {
                if spare.is_some() && Headroom::in_memory().max(Headroom::after(&stream)) == Headroom::Ample
                    || has_made_room().await
                {
                    send_to_loop(&shared, &inboxes, stream, address, listener);
                } else {
                    error_log::warn_overloaded(&shared.log);
                    refuse(stream, listener);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                shared.log.warn(format_args!("cannot accept a connection: {error}"));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    if *phase.borrow() == Phase::Retired {
        return;
    }
    // Serve the backlog. These clients think that they are connected, and no other server is going to take
    // them.
    for (stream, address) in std::iter::from_fn(|| accept_one(socket.get_ref()).ok()).take(4096) {
        send_to_loop(&shared, &inboxes, stream, address, listener);
    }
}

/// Sheds load, and returns whether there are file descriptors to spare. Memory is checked later, when the
/// connection takes its slot.
async fn has_made_room() -> bool {
    load_shedding::relieve().await;
    Headroom::for_files() != Headroom::Critical
}

/// Accepts a connection. With no descriptor left it frees `spare`, because a client that is not accepted
/// cannot even be refused.
fn accept_or_use_spare(
    listener: &TcpListener,
    spare: &mut Option<OwnedFd>,
) -> io::Result<(TcpStream, SocketAddr)> {
    match accept_one(listener) {
        Err(error) if load_shedding::is_out_of_files(&error) && spare.take().is_some() => {
            accept_one(listener).inspect_err(|_| *spare = load_shedding::spare_file().ok())
        }
        outcome => outcome,
    }
}

fn accept_one(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    use rustix::net::SocketFlags;
    let (socket, address) =
        rustix::net::acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
    let address =
        address.and_then(|address| address.try_into().ok()).ok_or(io::ErrorKind::ConnectionAborted)?;
    Ok((socket.into(), address))
}

fn send_to_loop(
    shared: &ProcessState,
    inboxes: &Inboxes,
    stream: TcpStream,
    address: SocketAddr,
    listener: Listener,
) {
    let loops = shared.counters.iter().zip(inboxes.iter()).filter(|(_, inbox)| !inbox.is_closed());
    let Some((counters, inbox)) = loops.min_by_key(|(counters, _)| counters.connections.load(Relaxed)) else {
        return;
    };
    match ConnectionSlot::take(&shared.budget, &shared.log, counters, CONNECTION_COST) {
        Some(slot) => drop(inbox.send(NewConnection { stream, address, listener, slot })),
        None => refuse(stream, listener),
    }
}

fn refuse(mut stream: TcpStream, listener: Listener) {
    if !listener.is_encrypted {
        // Closing with the request unread would be a reset, which can destroy the answer.
        drop((stream.read(&mut [0; 8 << 10]), stream.write(OVERLOADED)));
    }
}
