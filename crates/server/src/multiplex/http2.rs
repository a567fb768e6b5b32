//! A client's HTTP/2 connection. Small hits are answered as they are accepted; any other request gets a task.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use forecourt_runtime::load_shedding::Headroom;
use forecourt_runtime::{Body, Fault, Piece, Reader, Socket, Timer, within_for_client};
use forecourt_wire::{Request, Version, http1};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};

use super::batched::Batched;
use super::exchange::{self, StreamSender, StreamTransport};
use super::{CHECK_EVERY, CONNECTION_WINDOW, MAX_STREAMS, STREAM_WINDOW, Streams, convert};
use crate::client::{ClientInfo, Peer};
use crate::error_log;
use crate::pipeline::{Hit, Pipeline};
use crate::slot::ConnectionSlot;

/// The memory of the `h2` crate's buffers and tables for one connection.
const COST: usize = 24 << 10;
const LINGER: Duration = Duration::from_secs(1);

thread_local! {
    static SCRATCH: RefCell<Request> = RefCell::default();
}

struct Http2Connection {
    inner: h2::server::Connection<Batched, Bytes>,
    pipeline: Rc<Pipeline>,
    peer: Peer,
    streams: Rc<Streams>,
    timer: Timer,
    is_closing: bool,
}

/// Serves a client's connection until it closes.
pub async fn serve(pipeline: Rc<Pipeline>, socket: Socket, peer: Peer, mut slot: ConnectionSlot) {
    if !slot.widen(COST) {
        return error_log::warn_overloaded(&pipeline.shared.log);
    }
    let slot = Rc::new(slot);
    let timeouts = pipeline.shared.plan.timeouts;
    let link = Batched::new(socket.clone(), timeouts.send);
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_header_list_size(http1::MAX_REQUEST_HEAD as u32)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(64 << 10)
        .handshake(link.clone());
    if let Some(Ok(Ok(inner))) = link.sending_during(within_for_client(timeouts.head, handshake)).await {
        let mut connection = Http2Connection {
            inner,
            pipeline,
            peer,
            streams: Streams::new(&slot),
            timer: Timer::default(),
            is_closing: false,
        };
        link.sending_during(poll_fn(|cx| connection.poll(cx))).await;
    }
    if poll_fn(|cx| link.poll_send(cx)).await.is_ok() {
        socket.shut_down();
        // A lingering connection keeps its large memory charge, so linger only if memory is ample.
        if Headroom::in_memory() == Headroom::Ample {
            Reader::new(socket).linger(LINGER, LINGER).await;
        }
    }
}

impl Http2Connection {
    fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        loop {
            while let Poll::Ready(accepted) = self.inner.poll_accept(cx) {
                let Some(Ok((request, respond))) = accepted else { return Poll::Ready(()) };
                self.take(request, respond);
                if self.streams.is_abusive() {
                    self.pipeline.shared.log.warn(format_args!(
                        "closed a connection from {}, which cancels too many requests",
                        self.peer.address
                    ));
                    return self.end(cx, h2::Reason::ENHANCE_YOUR_CALM);
                }
            }
            if self.streams.poll_shed(cx).is_ready() {
                return self.end(cx, h2::Reason::NO_ERROR);
            }
            let shared = &self.pipeline.shared;
            if self.is_closing && self.streams.is_overdue(shared, self.inner.has_streams()) {
                return Poll::Ready(());
            }
            if !self.is_closing && self.streams.should_go_away(shared) {
                self.is_closing = true;
                self.streams.note_activity();
                self.inner.graceful_shutdown();
                continue;
            }
            std::task::ready!(self.timer.poll(cx, CHECK_EVERY));
            self.timer.reset();
        }
    }

    /// Sends GOAWAY with the reason, and does not wait for the client.
    fn end(&mut self, cx: &mut Context, reason: h2::Reason) -> Poll<()> {
        self.inner.abrupt_shutdown(reason);
        let _ = self.inner.poll_closed(cx);
        Poll::Ready(())
    }

    fn take(&mut self, request: http::Request<RecvStream>, mut respond: SendResponse<Bytes>) {
        self.streams.note_activity();
        if respond.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready() {
            return self.streams.note_reset();
        }
        if self.pipeline.catch_up() {
            self.peer.update_trust(&self.pipeline.shared.plan);
        }
        let (parts, body) = request.into_parts();
        let body = Some(body).filter(|body| !body.is_end_stream());
        SCRATCH.with_borrow_mut(|request| {
            let length = convert::read_request(&parts, Version::Http2, request);
            let client = ClientInfo::of(request, self.peer, &self.pipeline.shared.plan);
            let pending = if body.is_none() && length == Ok(None) {
                match self.pipeline.try_fast_path(request, client, |hit| self.send_hit(&hit, &mut respond)) {
                    Ok(()) => return,
                    Err(pending) => pending,
                }
            } else {
                self.pipeline.resolve_only(request, client)
            };
            let (pipeline, active) = (self.pipeline.clone(), self.streams.begin());
            let sender = Http2Sender { respond, body: None, is_ended: false };
            let exchange = StreamTransport { pipeline, length, body: body.map(receive), sender, active };
            tokio::task::spawn_local(exchange.run(request.clone(), pending));
        });
    }

    /// Queues a hit on its stream. It gives `None` if the hit has to take the full path after all.
    fn send_hit(&self, hit: &Hit, respond: &mut SendResponse<Bytes>) -> Option<()> {
        let (head, body) = exchange::hit_message(hit, &self.pipeline.shared.budget)?;
        // Sending fails only if the client has cancelled the request.
        if let (Ok(mut stream), Some(body)) = (respond.send_response(head, body.is_none()), body) {
            let _ = stream.send_data(body, true);
        }
        Some(())
    }
}

/// Makes a body from a request's stream. The client's window grows as each piece is read.
fn receive(stream: RecvStream) -> Body {
    let pieces = futures_util::stream::try_unfold(stream, async |mut stream| {
        while let Some(bytes) = stream.data().await.transpose().map_err(fault)? {
            stream.flow_control().release_capacity(bytes.len()).map_err(fault)?;
            if !bytes.is_empty() {
                return Ok(Some((Piece::Bytes(bytes), stream)));
            }
        }
        Ok(None)
    });
    Body::new(None, pieces)
}

struct Http2Sender {
    respond: SendResponse<Bytes>,
    body: Option<SendStream<Bytes>>,
    is_ended: bool,
}

impl StreamSender for Http2Sender {
    async fn send_interim(&mut self, head: http::Response<()>) {
        // A failure shows again when the response is sent.
        let _ = self.respond.send_informational(head);
    }

    async fn send_head(&mut self, head: http::Response<()>, is_last: bool) -> Result<(), Fault> {
        (self.body, self.is_ended) =
            (Some(self.respond.send_response(head, is_last).map_err(fault)?), is_last);
        Ok(())
    }

    async fn send_some(&mut self, bytes: &mut Bytes, is_last: bool) -> Result<(), Fault> {
        let closed = || Fault::from(io::Error::from(io::ErrorKind::ConnectionReset));
        let stream = self.body.as_mut().ok_or_else(closed)?;
        stream.reserve_capacity(bytes.len());
        while stream.capacity() == 0 && !bytes.is_empty() {
            poll_fn(|cx| stream.poll_capacity(cx)).await.ok_or_else(closed)?.map_err(fault)?;
        }
        let part = bytes.split_to(bytes.len().min(stream.capacity()));
        self.is_ended = is_last && bytes.is_empty();
        stream.send_data(part, self.is_ended).map_err(fault)
    }

    fn poll_closed(&mut self, cx: &mut Context) -> Poll<()> {
        match &mut self.body {
            Some(stream) => stream.poll_reset(cx).map(drop),
            None => self.respond.poll_reset(cx).map(drop),
        }
    }
}

impl Drop for Http2Sender {
    fn drop(&mut self) {
        if !self.is_ended {
            self.respond.send_reset(h2::Reason::INTERNAL_ERROR);
        }
    }
}

fn fault(error: h2::Error) -> Fault {
    io::Error::other(error).into()
}
