//! Takes a new connection through what comes before its first request: a PROXY header from a trusted peer,
//! and the TLS handshake. It then starts the task for HTTP/1 or HTTP/2.

use std::io;
use std::os::unix::net::UnixListener;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use forecourt_config::ProxyHeader;
use forecourt_runtime::{Budget, Socket, event_loop, within, within_for_client};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio_rustls::{Accept, TlsStream, server};

use crate::client::Peer;
use crate::pipeline::Pipeline;
use crate::proxy_header::{self, ProxiedClient};
use crate::shared::{Phase, Shared};
use crate::slot::{CONNECTION_COST, ConnectionSlot, LAST_CALL};
use crate::{error_log, http1, multiplex};

/// What rustls holds for a connection, on top of what a plain one costs.
const TLS_COST: usize = 10 << 10;
/// `TLS_COST` covers a client's part of a handshake up to this length. A longer one is charged extra.
const USUAL_HANDSHAKE: usize = 4 << 10;

/// Starts the task that serves a new connection.
pub fn start(pipeline: &Rc<Pipeline>, stream: TcpStream, peer: Peer, slot: ConnectionSlot) {
    if peer.is_trusted() || peer.is_encrypted() {
        spawn_local(establish(pipeline.clone(), stream, peer, slot));
    } else {
        spawn_local(http1::serve(pipeline.clone(), stream.into(), peer, slot));
    }
}

/// Runs the handshakes, and then starts a new task, so that an idle connection does not keep their memory.
async fn establish(pipeline: Rc<Pipeline>, stream: TcpStream, peer: Peer, mut slot: ConnectionSlot) {
    if peer.is_encrypted() && !slot.widen(TLS_COST) {
        return error_log::warn_overloaded(&pipeline.shared.log);
    }
    let last_call = async {
        event_loop::stopping().await;
        within(LAST_CALL, std::future::pending::<()>()).await
    };
    // A failed handshake is not logged. It comes from a scanner, or from a browser that shows its own
    // message.
    let (socket, peer, is_http2) = tokio::select! {
        biased;
        negotiated = within_for_client(pipeline.shared.plan.timeouts.head, negotiate(&pipeline, stream, peer)) => match negotiated {
            Ok(Ok(negotiated)) => negotiated,
            _ => return,
        },
        _ = last_call => return,
    };
    if is_http2 {
        spawn_local(multiplex::serve_http2(pipeline, socket, peer, slot));
    } else {
        spawn_local(http1::serve(pipeline, socket, peer, slot));
    }
}

/// Reads the PROXY header and completes TLS, where they apply. The flag says whether the client chose HTTP/2.
async fn negotiate(
    pipeline: &Pipeline,
    mut stream: TcpStream,
    mut peer: Peer,
) -> io::Result<(Socket, Peer, bool)> {
    let shared = &pipeline.shared;
    if peer.is_trusted() {
        peer = peer_behind_proxy(shared, &mut stream, peer).await?;
    }
    let Some(acceptor) =
        shared.resources.tls.as_ref().filter(|_| peer.is_encrypted()).map(|tls| &tls.acceptor)
    else {
        return Ok((stream.into(), peer, false));
    };
    let stream = tls_handshake(acceptor.accept(stream), &shared.budget).await?;
    let protocol = stream.get_ref().1.alpn_protocol();
    let (is_http2, is_challenge) = (protocol == Some(b"h2"), protocol == Some(forecourt_tls::ACME_ALPN));
    let socket = Socket::from(TlsStream::from(stream));
    if is_challenge {
        socket.shut_down();
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    Ok((socket, peer, is_http2))
}

/// Completes the handshake. rustls buffers a message of up to 64 kB before it looks at it, so what the client
/// has sent is charged to the budget until the end.
async fn tls_handshake(
    mut handshake: Accept<TcpStream>,
    budget: &Budget,
) -> io::Result<server::TlsStream<TcpStream>> {
    let unread = |handshake: &Accept<TcpStream>| {
        handshake.get_ref().and_then(|stream| rustix::io::ioctl_fionread(stream).ok()).unwrap_or(0) as usize
    };
    let (mut received, mut charge) = (0, budget.charge(0));
    std::future::poll_fn(|cx| {
        let before = unread(&handshake);
        let outcome = Pin::new(&mut handshake).poll(cx);
        if outcome.is_pending() && before > 0 {
            received += before.saturating_sub(unread(&handshake));
        }
        if outcome.is_pending() && received > USUAL_HANDSHAKE {
            charge.set(received.min(64 << 10));
            if budget.is_spent() {
                return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
            }
        }
        outcome
    })
    .await
}

/// Reads a trusted peer's PROXY header, if `proxy_protocol` expects one, and returns the client that it
/// names.
async fn peer_behind_proxy(shared: &Shared, stream: &mut TcpStream, proxy: Peer) -> io::Result<Peer> {
    let expected = shared.plan.proxy_protocol.on_port(Some(stream.local_addr()?.port()));
    if expected == ProxyHeader::Forbidden {
        return Ok(proxy);
    }
    let address = proxy.address;
    match proxy_header::read(stream).await {
        Ok(Some(ProxiedClient::Client(client))) => Ok(proxy.with_proxied_client(client, &shared.plan)),
        Ok(Some(ProxiedClient::Nobody)) => Ok(proxy.with_unknown_client()),
        Ok(None) if expected == ProxyHeader::Optional => Ok(proxy),
        Ok(None) => {
            shared.log.warn(format_args!("{address} sent no PROXY header, which `proxy_protocol` requires"));
            Err(io::ErrorKind::InvalidData.into())
        }
        Err(error) => {
            if error.kind() == io::ErrorKind::InvalidData {
                shared.log.warn(format_args!("{address} sent a PROXY header that cannot be read: {error}"));
            }
            Err(error)
        }
    }
}

/// Accepts connections from retired servers, which pass their new requests on to this one.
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
        let our_users = [0, rustix::process::geteuid().as_raw()];
        let is_ours = stream.peer_cred().is_ok_and(|peer| our_users.contains(&peer.uid()));
        let shared = &pipeline.shared;
        let slot = ConnectionSlot::take(&shared.budget, &shared.log, &pipeline.counters, CONNECTION_COST);
        if is_ours && let Some(slot) = slot {
            spawn_local(http1::serve(pipeline.clone(), stream.into(), Peer::RETIRED_SERVER, slot));
        }
    }
}
