//! What may come before a connection's first request: a PROXY header from a trusted peer, and the TLS handshake.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use forecourt_runtime::{Budget, Socket, event_loop, within, within_for_client};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio_rustls::{Accept, TlsStream, server};

use crate::accept::Seat;
use crate::pipeline::Peer;
use crate::{Pipeline, http1, multiplex};

/// What rustls holds for a connection, on top of what a plain one costs.
const TLS_COST: usize = 10 << 10;
/// That covers a client's part of a handshake up to this length.
const USUAL_HANDSHAKE: usize = 4 << 10;
const PROXY_V1: &[u8] = b"PROXY ";
const PROXY_V2: &[u8] = b"\r\n\r\n\0";
const MAX_PROXY_V1: usize = 107;
const MAX_PROXY_V2: usize = 4096;

/// Starts the task that serves a new connection.
pub fn start(pipeline: &Rc<Pipeline>, stream: TcpStream, peer: Peer, seat: Seat) {
    if peer.is_trusted() || peer.is_encrypted() {
        spawn_local(establish(pipeline.clone(), stream, peer, seat));
    } else {
        spawn_local(http1::serve(pipeline.clone(), stream.into(), peer, seat));
    }
}

/// It hands on to a new task, so that an idle connection does not keep a handshake's memory.
async fn establish(pipeline: Rc<Pipeline>, stream: TcpStream, peer: Peer, mut seat: Seat) {
    if peer.is_encrypted() && !seat.widen(TLS_COST) {
        return pipeline.shared.warn_overloaded();
    }
    let last_call = async {
        event_loop::stopping().await;
        within(http1::LAST_CALL, std::future::pending::<()>()).await
    };
    // A handshake that fails is a scanner, or a browser that shows its own message.
    let (socket, peer, is_http2) = tokio::select! {
        biased;
        greeted = within_for_client(pipeline.shared.plan.timeouts.head, greet(&pipeline, stream, peer)) => match greeted {
            Ok(Ok(greeted)) => greeted,
            _ => return,
        },
        _ = last_call => return,
    };
    if is_http2 {
        spawn_local(multiplex::serve_http2(pipeline, socket, peer, seat));
    } else {
        spawn_local(http1::serve(pipeline, socket, peer, seat));
    }
}

async fn greet(
    pipeline: &Pipeline,
    mut stream: TcpStream,
    mut peer: Peer,
) -> io::Result<(Socket, Peer, bool)> {
    let shared = &pipeline.shared;
    if peer.is_trusted() {
        let header = read_proxy_header(&mut stream, peer.address).await;
        let warn = |error: &io::Error| {
            if error.kind() == io::ErrorKind::InvalidData {
                shared
                    .log
                    .warn(format_args!("{} sent a PROXY header that cannot be read: {error}", peer.address));
            }
        };
        peer = header.inspect_err(warn)?.map_or(peer, |client| peer.standing_in_for(client, &shared.plan));
    }
    let Some(acceptor) = shared.gear.tls.as_ref().filter(|_| peer.is_encrypted()).map(|tls| &tls.acceptor)
    else {
        return Ok((stream.into(), peer, false));
    };
    let stream = shake_hands(acceptor.accept(stream), &shared.budget).await?;
    let protocol = stream.get_ref().1.alpn_protocol();
    let (is_http2, is_challenge) = (protocol == Some(b"h2"), protocol == Some(forecourt_tls::ACME_ALPN));
    let socket = Socket::from(TlsStream::from(stream));
    if is_challenge {
        socket.shut_down();
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    Ok((socket, peer, is_http2))
}

/// rustls gathers a message of up to 64 kB before it looks at it, so what a client has sent counts until the end.
async fn shake_hands(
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

/// The client that the connection's PROXY header names, if it begins with one. Nothing after the header is read.
/// A header that names nobody gives `proxy`: whoever is behind it is still not on this machine.
async fn read_proxy_header(stream: &mut TcpStream, proxy: IpAddr) -> io::Result<Option<IpAddr>> {
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut start = [0; MAX_PROXY_V1];
    let length = loop {
        let count = stream.peek(&mut start).await?;
        let seen = &start[..count];
        match (seen.iter().position(|byte| *byte == b'\n'), seen.get(14..16)) {
            (Some(end), _) if seen.starts_with(PROXY_V1) => break end + 1,
            (_, Some(&[high, low])) if seen.starts_with(PROXY_V2) => {
                break 16 + usize::from(u16::from_be_bytes([high, low]));
            }
            _ if count == 0
                || ![PROXY_V1, PROXY_V2].iter().any(|mark| seen.iter().zip(*mark).all(|(a, b)| a == b)) =>
            {
                return Ok(None);
            }
            _ if count == MAX_PROXY_V1 => return Err(invalid("its line is too long".into())),
            // Peeking again would return at once with the same bytes.
            _ => tokio::time::sleep(Duration::from_millis(5)).await,
        }
    };
    if length > MAX_PROXY_V2 {
        return Err(invalid(format!("it is longer than {MAX_PROXY_V2} bytes")));
    }
    let mut header = vec![0; length];
    stream.read_exact(&mut header).await?;
    if header.starts_with(PROXY_V1) {
        return Ok(
            match ppp::v1::Header::try_from(&header[..])
                .map_err(|error| invalid(error.to_string()))?
                .addresses
            {
                ppp::v1::Addresses::Tcp4(addresses) => Some(addresses.source_address.into()),
                ppp::v1::Addresses::Tcp6(addresses) => Some(addresses.source_address.into()),
                ppp::v1::Addresses::Unknown => Some(proxy),
            },
        );
    }
    let header = ppp::v2::Header::try_from(&header[..]).map_err(|error| invalid(error.to_string()))?;
    Ok(match (header.command, header.addresses) {
        (ppp::v2::Command::Proxy, ppp::v2::Addresses::IPv4(addresses)) => {
            Some(addresses.source_address.into())
        }
        (ppp::v2::Command::Proxy, ppp::v2::Addresses::IPv6(addresses)) => {
            Some(addresses.source_address.into())
        }
        _ => Some(proxy),
    })
}
