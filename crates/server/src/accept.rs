//! Accepting connections, and giving each to the loop that has the fewest.

use std::cell::{Cell, RefCell};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forecourt_runtime::room::{self, Room};
use forecourt_runtime::{Budget, Charge};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, watch};

use crate::insight::Counters;
use crate::pipeline::{Listener, Peer};
use crate::server::Phase;
use crate::shared::Lasting;
use crate::{Pipeline, http1};

/// What an idle connection costs: its task, its socket's registration, and its timer.
const CONNECTION_COST: usize = 1536;

const NO_ROOM: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nRetry-After: 1\r\n\
    Cache-Status: forecourt; detail=overloaded\r\nConnection: close\r\n\r\n";

pub struct Accepted {
    pub stream: TcpStream,
    pub address: SocketAddr,
    pub listener: Listener,
    pub seat: Seat,
}

/// A connection's place in the budget and in its loop's count.
pub struct Seat {
    counters: Arc<Counters>,
    charge: RefCell<Charge>,
    cost: usize,
    /// How many WebSockets or event streams the connection carries. While it has any, it counts against their budget.
    streams: Cell<u32>,
}

impl Seat {
    pub fn take(shared: &Lasting, counters: &Arc<Counters>, cost: usize) -> Option<Self> {
        let charge = shared.budget.try_charge(cost).or_else(|| {
            shared.warn_overloaded();
            None
        })?;
        counters.connections.fetch_add(1, Relaxed);
        Some(Self { counters: counters.clone(), charge: charge.into(), cost, streams: Cell::new(0) })
    }

    /// False if there is no room for what the connection turns out to need.
    pub fn widen(&mut self, more: usize) -> bool {
        self.cost += more;
        let charge = self.charge.get_mut();
        charge.set(self.cost);
        !charge.budget().is_spent()
    }

    pub fn add_stream(&self, budget_for_streams: &Budget) {
        self.streams.update(|count| count + 1);
        self.charge.borrow_mut().move_to(budget_for_streams);
    }

    pub fn remove_stream(&self, budget_for_requests: &Budget) {
        self.streams.update(|count| count - 1);
        if self.streams.get() == 0 {
            self.charge.borrow_mut().move_to(budget_for_requests);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.counters.connections.fetch_sub(1, Relaxed);
    }
}

/// The budget bounds these channels: every connection in one has been charged for.
pub type Inboxes = Rc<[mpsc::UnboundedSender<Accepted>]>;

pub async fn accept(
    shared: Arc<Lasting>,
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
                    shared.warn_overloaded();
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
    shared: &Lasting,
    inboxes: &Inboxes,
    stream: TcpStream,
    address: SocketAddr,
    listener: Listener,
) {
    let loops = shared.counters.iter().zip(inboxes.iter()).filter(|(_, inbox)| !inbox.is_closed());
    let Some((counters, inbox)) = loops.min_by_key(|(counters, _)| counters.connections.load(Relaxed)) else {
        return;
    };
    match Seat::take(shared, counters, CONNECTION_COST) {
        Some(seat) => drop(inbox.send(Accepted { stream, address, listener, seat })),
        None => turn_away(stream, listener),
    }
}

fn turn_away(mut stream: TcpStream, listener: Listener) {
    if !listener.is_encrypted {
        // Closing with the request unread would be a reset, which can destroy the answer.
        drop((stream.read(&mut [0; 8 << 10]), stream.write(NO_ROOM)));
    }
}

/// Serves the servers that have retired before this one.
pub async fn accept_relayed(
    mut pipeline: Rc<Pipeline>,
    socket: UnixListener,
    mut phase: watch::Receiver<Phase>,
) {
    let Ok(socket) = tokio::net::UnixListener::from_std(socket) else { return };
    loop {
        let accepted = tokio::select! {
            biased;
            _ = phase.changed() => return,
            accepted = pipeline.keeping_up(socket.accept()) => accepted,
        };
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Any process on this machine can connect to an abstract name. The earlier server may still have been root.
        let is_ours = stream
            .peer_cred()
            .is_ok_and(|peer| [0, rustix::process::geteuid().as_raw()].contains(&peer.uid()));
        if let Some(seat) =
            Seat::take(&pipeline.shared, &pipeline.counters, CONNECTION_COST).filter(|_| is_ours)
        {
            tokio::task::spawn_local(http1::serve(
                pipeline.clone(),
                stream.into(),
                Peer::RETIRED_SERVER,
                seat,
            ));
        }
    }
}
