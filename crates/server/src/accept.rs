//! Accepting connections, and giving each to the loop that has the fewest.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forecourt_runtime::room::{self, Room};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, watch};

use crate::client::Listener;
use crate::error_log;
use crate::shared::{Phase, ProcessState};
use crate::slot::{CONNECTION_COST, ConnectionSlot};

const NO_ROOM: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nRetry-After: 1\r\n\
    Cache-Status: forecourt; detail=overloaded\r\nConnection: close\r\n\r\n";

pub struct NewConnection {
    pub stream: TcpStream,
    pub address: SocketAddr,
    pub listener: Listener,
    pub slot: ConnectionSlot,
}

/// The budget bounds these channels: every connection in one has been charged for.
pub type Inboxes = Rc<[mpsc::UnboundedSender<NewConnection>]>;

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
        spare = spare.or_else(|| room::spare_file().ok());
        let outcome = tokio::select! {
            biased;
            _ = phase.changed() => break,
            outcome = socket.async_io(Interest::READABLE, |socket| accept_anyhow(socket, &mut spare)) => outcome,
        };
        match outcome {
            Ok((stream, address)) => {
                if spare.is_some() && Room::in_memory().max(Room::after(&stream)) == Room::Ample
                    || has_made_room().await
                {
                    hand_over(&shared, &inboxes, stream, address, listener);
                } else {
                    error_log::warn_overloaded(&shared.log);
                    turn_away(stream, listener);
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
    // These clients are connected already, as far as they know, and no other server is going to take them.
    for (stream, address) in std::iter::from_fn(|| accept_one(socket.get_ref()).ok()).take(4096) {
        hand_over(&shared, &inboxes, stream, address, listener);
    }
}

/// Memory has its own test when the connection is seated, so this fails only for want of descriptors.
async fn has_made_room() -> bool {
    room::make().await;
    Room::for_files() != Room::Dire
}

/// With no descriptor left it uses `spare`, since a client that is not accepted cannot even be refused.
fn accept_anyhow(listener: &TcpListener, spare: &mut Option<OwnedFd>) -> io::Result<(TcpStream, SocketAddr)> {
    match accept_one(listener) {
        Err(error) if room::is_out_of_files(&error) && spare.take().is_some() => {
            accept_one(listener).inspect_err(|_| *spare = room::spare_file().ok())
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

fn hand_over(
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
        None => turn_away(stream, listener),
    }
}

fn turn_away(mut stream: TcpStream, listener: Listener) {
    if !listener.is_encrypted {
        // Closing with the request unread would be a reset, which can destroy the answer.
        drop((stream.read(&mut [0; 8 << 10]), stream.write(NO_ROOM)));
    }
}
