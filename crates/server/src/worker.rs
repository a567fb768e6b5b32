//! The event loops. The first also accepts connections, and gives each to the loop that has the fewest.
//! The last has the sockets of HTTP/3.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use forecourt_runtime::{Charge, event_loop, within};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;

use crate::listen::Sockets;
use crate::pipeline::{Listener, Peer};
use crate::stats::Counters;
use crate::{Pipeline, Shared, establish, multiplex};

/// What an idle connection costs: its task, its socket's registration, and its timer.
const CONNECTION_COST: usize = 1536;

const NO_ROOM: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nRetry-After: 1\r\n\
    Cache-Status: forecourt; detail=overloaded\r\nConnection: close\r\n\r\n";

struct Accepted {
    stream: TcpStream,
    address: SocketAddr,
    listener: Listener,
    seat: Seat,
}

/// A connection's place in the budget and in its loop's count.
pub struct Seat {
    counters: Arc<Counters>,
    charge: Charge,
    cost: usize,
}

impl Seat {
    pub fn take(shared: &Shared, counters: &Arc<Counters>, cost: usize) -> Option<Self> {
        let charge = shared.budget.try_charge(cost).or_else(|| {
            shared.warn_overloaded();
            None
        })?;
        counters.connections.fetch_add(1, Relaxed);
        Some(Self { counters: counters.clone(), charge, cost })
    }

    /// False if there is no room for what the connection turns out to need.
    pub fn widen(&mut self, more: usize) -> bool {
        self.cost += more;
        self.charge.set(self.cost);
        !self.charge.budget().is_spent()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.counters.connections.fetch_sub(1, Relaxed);
    }
}

/// The budget bounds these channels: every connection in one has been charged for.
type Inboxes = Rc<[mpsc::UnboundedSender<Accepted>]>;

pub fn start_all(
    shared: &Arc<Shared>,
    sockets: Sockets,
    stopping: &watch::Receiver<bool>,
) -> io::Result<Vec<JoinHandle<()>>> {
    let (senders, inboxes): (Vec<_>, Vec<_>) =
        shared.counters.iter().map(|_| mpsc::unbounded_channel()).unzip();
    let Sockets { plain, tls, quic } = sockets;
    let encrypted = |socket: TcpListener| {
        Ok((Listener::encrypted(socket.local_addr()?.port(), shared.plan.http3), socket))
    };
    let listeners =
        plain.into_iter().map(|socket| Ok((Listener::PLAIN, socket))).chain(tls.into_iter().map(encrypted));
    let mut accepting = Some((listeners.collect::<io::Result<Vec<_>>>()?, senders, stopping.clone()));
    let mut quic = shared.tls.as_ref().map(multiplex::quic_config).transpose()?.map(|config| (quic, config));
    let start = |(index, inbox)| {
        let (shared, accepting) = (shared.clone(), accepting.take());
        let quic = quic.take_if(|_| index + 1 == shared.counters.len());
        std::thread::Builder::new().name(format!("loop-{index}")).spawn(move || {
            let main = async {
                let pipeline = Pipeline::counting_in(shared.clone(), Arc::clone(&shared.counters[index]));
                if let Some((listeners, senders, stopping)) = accepting {
                    let inboxes = Inboxes::from(senders);
                    for (listener, socket) in listeners {
                        spawn_local(accept(
                            shared.clone(),
                            socket,
                            listener,
                            inboxes.clone(),
                            stopping.clone(),
                        ));
                    }
                    spawn_local(pipeline.clone().keep_refreshing());
                    for index in 0..shared.pools.len() {
                        let shared = shared.clone();
                        spawn_local(async move { shared.pools[index].keep_watch().await });
                    }
                    shared.tls.iter().for_each(|tls| drop(spawn_local(tls.certificates.clone().maintain())));
                }
                let mut endpoints = Vec::new();
                if let Some((sockets, config)) = quic {
                    for (socket, address) in sockets.into_iter().zip(&shared.tls_addresses) {
                        let listener = Listener::encrypted(address.port(), true);
                        endpoints.extend(multiplex::open_http3(&pipeline, socket, config.clone(), listener));
                    }
                }
                work(pipeline, inbox).await;
                for endpoint in endpoints {
                    multiplex::close_http3(endpoint).await;
                }
            };
            if let Err(error) = event_loop::run(shared.clock.clone(), main) {
                shared.log.warn(format_args!("an event loop could not start: {error}"));
            }
        })
    };
    inboxes.into_iter().enumerate().map(start).collect()
}

/// The inbox closes when the last listener does, and that is the signal to stop.
async fn work(pipeline: Rc<Pipeline>, mut inbox: mpsc::UnboundedReceiver<Accepted>) {
    while let Some(Accepted { stream, address, listener, seat }) = inbox.recv().await {
        let peer =
            Peer::new(address.ip(), || Some(stream.local_addr().ok()?.ip()), listener, &pipeline.shared.plan);
        if let Ok(stream) = tokio::net::TcpStream::from_std(stream) {
            establish::start(&pipeline, stream, peer, seat);
        }
    }
    event_loop::begin_stop();
    // WebSockets and event streams never finish, so they are not waited for.
    let is_busy =
        |counters: &Arc<Counters>| counters.connections.load(Relaxed) > counters.endless.load(Relaxed);
    // A visitor of another loop may be reading from a fetch that runs on this one.
    let requests_finished = async {
        while pipeline.shared.counters.iter().any(is_busy) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    if within(pipeline.shared.plan.timeouts.stop, requests_finished).await.is_none()
        && is_busy(&pipeline.counters)
    {
        pipeline
            .shared
            .log
            .warn("some requests were cut off, because they had not finished within `timeouts.stop`");
    }
    pipeline.flush_access_log();
}

async fn accept(
    shared: Arc<Shared>,
    socket: TcpListener,
    listener: Listener,
    inboxes: Inboxes,
    mut stopping: watch::Receiver<bool>,
) {
    // Tokio's own listener would register each connection with this loop, only for us to undo that.
    #[allow(unsafe_code)]
    // SAFETY: the listener owns its descriptor, and is neither replaced nor closed while it is registered.
    let registered = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) };
    let socket = match registered {
        Ok(socket) => socket,
        Err(error) => return shared.log.warn(format_args!("cannot accept connections: {error}")),
    };
    loop {
        let outcome = tokio::select! {
            biased;
            _ = stopping.changed() => break,
            outcome = socket.async_io(Interest::READABLE, accept_one) => outcome,
        };
        match outcome {
            Ok((stream, address)) => hand_over(&shared, &inboxes, stream, address, listener),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                shared.log.warn(format_args!("cannot accept a connection: {error}"));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    // These clients are connected already, as far as they know.
    for (stream, address) in std::iter::from_fn(|| accept_one(socket.get_ref()).ok()).take(4096) {
        hand_over(&shared, &inboxes, stream, address, listener);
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
    shared: &Shared,
    inboxes: &Inboxes,
    mut stream: TcpStream,
    address: SocketAddr,
    listener: Listener,
) {
    let loops = shared.counters.iter().zip(inboxes.iter()).filter(|(_, inbox)| !inbox.is_closed());
    let Some((counters, inbox)) = loops.min_by_key(|(counters, _)| counters.connections.load(Relaxed)) else {
        return;
    };
    match Seat::take(shared, counters, CONNECTION_COST) {
        Some(seat) => drop(inbox.send(Accepted { stream, address, listener, seat })),
        None if listener.is_encrypted => {}
        // Closing with the request unread would be a reset, which can destroy the answer.
        None => drop((stream.read(&mut [0; 8 << 10]), stream.write(NO_ROOM))),
    }
}
