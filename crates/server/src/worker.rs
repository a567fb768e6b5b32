//! The event loops. The first also accepts connections, and gives each to the loop that has the fewest.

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

use crate::pipeline::Peer;
use crate::stats::Counters;
use crate::{Pipeline, Shared, http1};

/// What an idle connection costs: its task, its socket's registration, and its timer.
const CONNECTION_COST: usize = 1536;

const NO_ROOM: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nRetry-After: 1\r\n\
    Cache-Status: forecourt; detail=overloaded\r\nConnection: close\r\n\r\n";

struct Accepted {
    stream: TcpStream,
    address: SocketAddr,
    seat: Seat,
}

/// A connection's place in the budget and in its loop's count.
struct Seat {
    counters: Arc<Counters>,
    _charge: Charge,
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
    listeners: Vec<TcpListener>,
    stopping: &watch::Receiver<bool>,
) -> io::Result<Vec<JoinHandle<()>>> {
    let (senders, inboxes): (Vec<_>, Vec<_>) =
        shared.counters.iter().map(|_| mpsc::unbounded_channel()).unzip();
    let mut accepting = Some((listeners, senders, stopping.clone()));
    let start = |(index, inbox)| {
        let (shared, accepting) = (shared.clone(), accepting.take());
        std::thread::Builder::new().name(format!("loop-{index}")).spawn(move || {
            let main = async {
                let pipeline = Pipeline::counting_in(shared.clone(), Arc::clone(&shared.counters[index]));
                if let Some((listeners, senders, stopping)) = accepting {
                    let inboxes = Inboxes::from(senders);
                    for listener in listeners {
                        spawn_local(accept(shared.clone(), listener, inboxes.clone(), stopping.clone()));
                    }
                    spawn_local(pipeline.clone().keep_refreshing());
                }
                work(pipeline, inbox).await;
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
    while let Some(Accepted { stream, address, seat }) = inbox.recv().await {
        let peer = Peer::new(address.ip(), || Some(stream.local_addr().ok()?.ip()), &pipeline.shared.plan);
        if let Ok(stream) = tokio::net::TcpStream::from_std(stream) {
            spawn_local(http1::serve(pipeline.clone(), stream.into(), peer, seat));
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
    listener: TcpListener,
    inboxes: Inboxes,
    mut stopping: watch::Receiver<bool>,
) {
    // Tokio's own listener would register each connection with this loop, only for us to undo that.
    #[allow(unsafe_code)]
    // SAFETY: the listener owns its descriptor, and is neither replaced nor closed while it is registered.
    let registered = unsafe { AsyncFd::register_with_interest(listener, Interest::READABLE) };
    let listener = match registered {
        Ok(listener) => listener,
        Err(error) => return shared.log.warn(format_args!("cannot accept connections: {error}")),
    };
    loop {
        let outcome = tokio::select! {
            biased;
            _ = stopping.changed() => break,
            outcome = listener.async_io(Interest::READABLE, accept_one) => outcome,
        };
        match outcome {
            Ok((stream, address)) => hand_over(&shared, &inboxes, stream, address),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                shared.log.warn(format_args!("cannot accept a connection: {error}"));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    // These clients are connected already, as far as they know.
    for (stream, address) in std::iter::from_fn(|| accept_one(listener.get_ref()).ok()).take(4096) {
        hand_over(&shared, &inboxes, stream, address);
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

fn hand_over(shared: &Shared, inboxes: &Inboxes, mut stream: TcpStream, address: SocketAddr) {
    let Some(charge) = shared.budget.try_charge(CONNECTION_COST) else {
        shared.log.warn(
            "overloaded: a connection was refused, because the share of `memory` for requests is used up",
        );
        // Closing with the request unread would be a reset, which can destroy the answer.
        let _ = (stream.read(&mut [0; 8 << 10]), stream.write(NO_ROOM));
        return;
    };
    let loops = shared.counters.iter().zip(inboxes.iter()).filter(|(_, inbox)| !inbox.is_closed());
    let Some((counters, inbox)) = loops.min_by_key(|(counters, _)| counters.connections.load(Relaxed)) else {
        return;
    };
    counters.connections.fetch_add(1, Relaxed);
    let _ =
        inbox.send(Accepted { stream, address, seat: Seat { counters: counters.clone(), _charge: charge } });
}
