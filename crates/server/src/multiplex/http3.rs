//! HTTP/3. One event loop has the UDP socket, and so all of its connections.

use std::io;
use std::net::UdpSocket;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use forecourt_config::ProxyHeader;
use forecourt_runtime::{Body, Fault, Piece, event_loop, within, within_for_client};
use forecourt_wire::{Method, Request, Version, http1};
use futures_util::FutureExt;
use h3::error::Code;
use h3::server::{RequestResolver, RequestStream};
use quinn::crypto::rustls::QuicServerConfig;
use tokio::task::spawn_local;

use super::exchange::{self, StreamSender, StreamTransport};
use super::metered::{MAX_EMPTY_FRAMES, Metered};
use super::quic::{Cancellation, QuicConnection, QuicSender};
use super::{
    ActiveStream, CHECK_EVERY, CONNECTION_WINDOW, MAX_STREAMS, STREAM_WINDOW, Streams, convert, steering,
};
use crate::client::{ClientInfo, Listener, Peer};
use crate::pipeline::Pipeline;
use crate::slot::{ConnectionSlot, LAST_CALL};
use crate::tls::Tls;

/// The memory of one connection's keys, tables and timers.
const COST: usize = 48 << 10;
/// What may be sent and not yet acknowledged. It bounds one client's speed to this much for each round trip.
const SEND_WINDOW: u64 = 1 << 20;
/// How long a connection may go without any packet. Our own timeouts end one that is merely unused.
const SILENCE: Duration = Duration::from_secs(120);

/// How soon a connection that is closing sees that its last request has ended.
const CHECK_WHEN_CLOSING: Duration = Duration::from_millis(20);

type Quic = Metered<QuicConnection>;

fn server_config(tls: &Tls) -> io::Result<quinn::ServerConfig> {
    let crypto = QuicServerConfig::try_from(tls.certificates.quic_config()).map_err(io::Error::other)?;
    let mut transport = quinn::TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(MAX_STREAMS.into())
        .max_concurrent_uni_streams(8u8.into())
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(CONNECTION_WINDOW.into())
        .send_window(SEND_WINDOW)
        .datagram_receive_buffer_size(None)
        .max_idle_timeout(SILENCE.try_into().ok())
        .keep_alive_interval(Some(Duration::from_secs(20)));
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(crypto));
    config
        .transport_config(Arc::new(transport))
        .max_incoming(256)
        .incoming_buffer_size(16 << 10)
        .incoming_buffer_size_total(1 << 20);
    Ok(config)
}

/// Starts to accept connections. The endpoint is for [`close`].
pub fn open(pipeline: &Rc<Pipeline>, socket: UdpSocket, listener: Listener) -> Option<quinn::Endpoint> {
    let config = server_config(pipeline.shared.resources.tls.as_ref()?);
    let endpoint = config
        .and_then(|config| steering::endpoint(&pipeline.shared.process, socket, config))
        .inspect_err(|error| pipeline.shared.log.warn(format_args!("cannot serve HTTP/3: {error}")))
        .ok()?;
    spawn_local(accept(pipeline.clone(), endpoint.clone(), listener));
    Some(endpoint)
}

/// Tells all clients that their connections are closed. The kernel does not do that for QUIC, so they would wait for
/// their own timeouts.
pub async fn close(endpoint: quinn::Endpoint) {
    endpoint.close(Code::H3_NO_ERROR.value().try_into().unwrap_or_default(), b"");
    // Long enough for the packets that say so to leave.
    let _ = tokio::time::timeout(Duration::from_millis(20), endpoint.wait_idle()).await;
}

async fn accept(mut pipeline: Rc<Pipeline>, endpoint: quinn::Endpoint, listener: Listener) {
    let (mut config, mut made_for) = (None, Arc::downgrade(&pipeline.shared));
    while let Some(incoming) = pipeline.keeping_up(endpoint.accept()).await {
        if made_for.as_ptr() != Arc::as_ptr(&pipeline.shared) {
            made_for = Arc::downgrade(&pipeline.shared);
            // The plan may have other certificates.
            config =
                pipeline.shared.resources.tls.as_ref().and_then(|tls| server_config(tls).ok()).map(Arc::new);
        }
        let shared = &pipeline.shared;
        // The source address of a first packet may be forged. When memory is short, validate it before allocating
        // anything.
        if shared.budget.is_tight() && incoming.may_retry() && !incoming.remote_address_validated() {
            let _ = incoming.retry();
            continue;
        }
        match ConnectionSlot::take(&shared.budget, &shared.log, &pipeline.counters, COST)
            .filter(|_| !event_loop::is_stopping())
        {
            Some(slot) => {
                drop(spawn_local(serve(pipeline.clone(), (incoming, config.clone()), listener, slot)))
            }
            None => incoming.refuse(),
        }
    }
}

async fn serve(
    pipeline: Rc<Pipeline>,
    (incoming, config): (quinn::Incoming, Option<Arc<quinn::ServerConfig>>),
    listener: Listener,
    slot: ConnectionSlot,
) -> Option<()> {
    let slot = Rc::new(slot);
    let (shared, our_end) = (&pipeline.shared, incoming.local_ip());
    let handshake = async {
        let connecting = match config {
            Some(config) => incoming.accept_with(config),
            None => incoming.accept(),
        };
        let quic = connecting.ok()?.await.ok()?;
        let mut builder = h3::server::builder();
        builder.max_field_section_size(http1::MAX_REQUEST_HEAD as u64).send_grease(false);
        let streams = QuicConnection::new(&quic);
        let latest = streams.latest.clone();
        Some((builder.build::<Quic, Bytes>(Metered::new(streams)).await.ok()?, quic, latest))
    };
    let (mut connection, quic, latest) =
        within_for_client(shared.plan.timeouts.head, handshake).await.ok()??;
    // The address that the handshake proved. One that the client moves to later is not proved until it has answered.
    let mut peer = Peer::new(quic.remote_address(), our_end, listener, &shared.plan);
    // QUIC has no PROXY header, so a balancer that is meant to send one only passes packets on, whatever they claim.
    if peer.is_trusted() && shared.plan.proxy_protocol.on_port(listener.http3_port()) == ProxyHeader::Required
    {
        peer = peer.with_unknown_client();
    }
    let (streams, mut is_closing) = (Streams::new(&slot), false);
    let code = loop {
        let accepted = tokio::select! {
            biased;
            accepted = within(CHECK_EVERY, connection.accept()) => accepted,
            () = event_loop::stopping(), if !is_closing => None,
            () = tokio::time::sleep(CHECK_WHEN_CLOSING), if is_closing => None,
            () = std::future::poll_fn(|cx| streams.poll_shed(cx)), if !is_closing => {
                quic.close(Code::H3_NO_ERROR.value().try_into().ok()?, b"");
                return None;
            }
        };
        match accepted {
            Some(Ok(Some(resolver))) if is_closing => drop(spawn_local(reject(resolver))),
            Some(Ok(Some(resolver))) => {
                drop(spawn_local(answer(pipeline.clone(), resolver, latest.take()?, peer, streams.begin())))
            }
            Some(Ok(None)) => break Code::H3_NO_ERROR,
            Some(Err(_)) => return None,
            None if is_closing && streams.has_been_idle_for(Duration::ZERO) => break Code::H3_NO_ERROR,
            None if !is_closing && streams.should_go_away(shared) => {
                is_closing = true;
                // GOAWAY names the first request that is not served. With 0, the crate would name the last that is.
                within(shared.plan.timeouts.send, connection.shutdown(1)).await?.ok()?;
            }
            None => {}
        }
        if streams.is_abusive() {
            shared.log.warn(format_args!(
                "closed a connection from {}, which cancels too many requests",
                peer.address
            ));
            break Code::H3_EXCESSIVE_LOAD;
        }
    };
    if code == Code::H3_NO_ERROR {
        within(shared.plan.timeouts.send, until_delivered(&quic)).await;
    }
    quic.close(code.value().try_into().ok()?, b"");
    Some(())
}

/// Waits until the responses have been delivered, because closing discards unacknowledged data. Quinn has no event for
/// that, so this waits until no more stream frames are sent.
async fn until_delivered(quic: &quinn::Connection) {
    loop {
        let (before, pause) = (quic.stats().frame_tx.stream, (4 * quic.rtt()).max(LAST_CALL));
        if tokio::time::timeout(pause, quic.closed()).await.is_ok() || quic.stats().frame_tx.stream == before
        {
            return;
        }
    }
}

/// Rejects a request that arrives after GOAWAY. The crate lets through the one that GOAWAY named, which the client will
/// send again.
async fn reject(resolver: RequestResolver<Quic, Bytes>) {
    if let Some(Ok((_, mut stream))) = within(LAST_CALL, resolver.resolve_request()).await {
        stream.stop_stream(Code::H3_REQUEST_REJECTED);
    }
}

async fn answer(
    mut pipeline: Rc<Pipeline>,
    resolver: RequestResolver<Quic, Bytes>,
    cancellation: Cancellation,
    mut peer: Peer,
    active: ActiveStream,
) {
    let Some(Ok((head, stream))) =
        within(pipeline.shared.plan.timeouts.head, resolver.resolve_request()).await
    else {
        return active.0.note_reset();
    };
    let ((sending, receiving), mut request) = (stream.split(), Request::default());
    let length = convert::read_request(&head.into_parts().0, Version::Http3, &mut request);
    if pipeline.catch_up() {
        peer.update_trust(&pipeline.shared.plan);
    }
    let client = ClientInfo::of(&mut request, peer, &pipeline.shared.plan);
    let pieces = futures_util::stream::try_unfold(receiving, async |mut stream| {
        // The crate reports an empty frame as the end of the body. Only the true end is reported again and again.
        for _ in 0..=MAX_EMPTY_FRAMES {
            let data = stream.recv_data().await.map_err(fault)?;
            if let Some(bytes) = data.map(|mut data| data.copy_to_bytes(data.remaining())) {
                return Ok(Some((Piece::Bytes(bytes), stream)));
            }
        }
        Ok(None)
    });
    let mut body = Some(Body::new(None, pieces));
    if matches!(request.method, Method::Get | Method::Head) && length == Ok(None) {
        body = body.and_then(unless_ended);
    }
    let charge = pipeline.shared.budget.charge(0);
    let sender =
        Http3Sender { inner: sending, cancellation: Some(cancellation), is_ended: false, sent: 0, charge };
    let outcome = match body {
        None => pipeline
            .try_fast_path(&mut request, client, |hit| exchange::hit_message(&hit, &pipeline.shared.budget)),
        Some(_) => Err(pipeline.resolve_only(&request, client)),
    };
    let exchange = StreamTransport { pipeline, length, body, sender, active };
    match outcome {
        Ok((head, body)) => exchange.send_hit(head, body).await,
        Err(pending) => Box::pin(exchange.run(request, pending)).await,
    }
}

/// An HTTP/3 head does not say whether a body follows. This gives `None` if the stream's end has arrived already, as it
/// usually has for a GET. Otherwise it gives the body, with nothing lost.
fn unless_ended(mut body: Body) -> Option<Body> {
    match body.piece().now_or_never() {
        Some(Ok(piece)) => body.put_back(piece?),
        Some(Err(fault)) => body = Body::new(None, futures_util::stream::iter([Err(fault)])),
        None => {}
    }
    Some(body)
}

struct Http3Sender {
    inner: RequestStream<QuicSender, Bytes>,
    /// Ends when the client cancels the request. It is `None` after that.
    cancellation: Option<Cancellation>,
    is_ended: bool,
    sent: usize,
    /// The charge for the copy that is kept until the client acknowledges it.
    charge: forecourt_runtime::Charge,
}

impl Http3Sender {
    async fn finish_if(&mut self, is_last: bool) -> Result<(), Fault> {
        if is_last {
            self.inner.finish().await.map_err(fault)?;
            self.is_ended = true;
        }
        Ok(())
    }
}

impl StreamSender for Http3Sender {
    fn charge_buffers_to(&mut self, budget: &forecourt_runtime::Budget) {
        self.charge.move_to(budget);
    }

    async fn send_interim(&mut self, head: http::Response<()>) {
        // A failure shows again when the response is sent.
        let _ = self.inner.send_response(head).await;
    }

    async fn send_head(&mut self, head: http::Response<()>, is_last: bool) -> Result<(), Fault> {
        self.inner.send_response(head).await.map_err(fault)?;
        self.finish_if(is_last).await
    }

    async fn send_some(&mut self, bytes: &mut Bytes, is_last: bool) -> Result<(), Fault> {
        if !bytes.is_empty() {
            let part = bytes.split_to(bytes.len().min(64 << 10));
            self.sent += part.len();
            self.charge.set(self.sent.min(STREAM_WINDOW as usize));
            self.inner.send_data(part).await.map_err(fault)?;
        }
        self.finish_if(is_last && bytes.is_empty()).await
    }

    fn poll_closed(&mut self, cx: &mut Context) -> Poll<()> {
        if let Some(cancellation) = &mut self.cancellation {
            ready!(cancellation.as_mut().poll(cx));
            self.cancellation = None;
        }
        Poll::Ready(())
    }
}

/// Resets an unfinished stream. QUIC would otherwise end it normally, and a partial body would look complete.
impl Drop for Http3Sender {
    fn drop(&mut self) {
        if !self.is_ended {
            self.inner.stop_stream(Code::H3_INTERNAL_ERROR);
        }
    }
}

fn fault(error: h3::error::StreamError) -> Fault {
    io::Error::other(error).into()
}
