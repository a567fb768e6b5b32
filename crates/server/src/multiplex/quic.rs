//! Request streams for the `h3` crate. Those of `h3-quinn` cannot tell that the client has cancelled a response until
//! more of it is written, so a quiet event stream would keep its origin and its place on the connection.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{LocalBoxStream, StreamExt, unfold};
use h3::error::Code;
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};
use quinn::{ConnectionError, ReadError, VarInt, WriteError};

/// Ends when the client wants no more of a response, or has gone.
pub type Cancellation = LocalBoxFuture<'static, ()>;

pub struct QuicConnection {
    /// The connection that handles every stream that is not a request.
    pub others: h3_quinn::Connection,
    requests: LocalBoxStream<'static, Result<(quinn::SendStream, quinn::RecvStream), ConnectionError>>,
    /// The cancellation of the request that was accepted last. It is passed this way because the `h3` crate never gives
    /// a stream back.
    pub latest: Rc<Cell<Option<Cancellation>>>,
}

pub struct QuicStream(pub QuicSender, pub QuicReceiver);

pub struct QuicSender {
    stream: quinn::SendStream,
    unsent: Option<WriteBuf<Bytes>>,
}

pub struct QuicReceiver(quinn::RecvStream);

impl QuicConnection {
    pub fn new(quic: &quinn::Connection) -> Self {
        let requests = unfold(quic.clone(), async |quic| Some((quic.accept_bi().await, quic))).boxed_local();
        Self { others: h3_quinn::Connection::new(quic.clone()), requests, latest: Rc::default() }
    }

    pub fn poll_request(&mut self, cx: &mut Context) -> Poll<Result<QuicStream, ConnectionErrorIncoming>> {
        let accepted =
            ready!(self.requests.poll_next_unpin(cx)).unwrap_or(Err(ConnectionError::LocallyClosed));
        let (stream, receiving) = accepted.map_err(lost)?;
        let stopped = stream.stopped();
        self.latest.set(Some(Box::pin(async { drop(stopped.await) })));
        Poll::Ready(Ok(QuicStream(QuicSender { stream, unsent: None }, QuicReceiver(receiving))))
    }
}

impl quic::OpenStreams<Bytes> for QuicConnection {
    type BidiStream = h3_quinn::BidiStream<Bytes>;
    type SendStream = h3_quinn::SendStream<Bytes>;

    fn poll_open_bidi(&mut self, cx: &mut Context) -> Poll<Result<Self::BidiStream, StreamErrorIncoming>> {
        self.others.poll_open_bidi(cx)
    }

    fn poll_open_send(&mut self, cx: &mut Context) -> Poll<Result<Self::SendStream, StreamErrorIncoming>> {
        self.others.poll_open_send(cx)
    }

    fn close(&mut self, code: Code, reason: &[u8]) {
        quic::OpenStreams::<Bytes>::close(&mut self.others, code, reason);
    }
}

impl quic::SendStream<Bytes> for QuicSender {
    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), StreamErrorIncoming>> {
        while let Some(unsent) = self.unsent.as_mut().filter(|unsent| unsent.has_remaining()) {
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, unsent.chunk()));
            unsent.advance(written.map_err(|error| match error {
                WriteError::Stopped(code) => {
                    StreamErrorIncoming::StreamTerminated { error_code: code.into() }
                }
                WriteError::ConnectionLost(error) => stream_lost(error),
                other => StreamErrorIncoming::Unknown(other.into()),
            })?);
        }
        self.unsent = None;
        Poll::Ready(Ok(()))
    }

    fn send_data<D: Into<WriteBuf<Bytes>>>(&mut self, data: D) -> Result<(), StreamErrorIncoming> {
        if self.unsent.is_some() {
            return Err(StreamErrorIncoming::Unknown("the frame before was left half sent".into()));
        }
        self.unsent = Some(data.into());
        Ok(())
    }

    fn poll_finish(&mut self, _: &mut Context) -> Poll<Result<(), StreamErrorIncoming>> {
        Poll::Ready(self.stream.finish().map_err(|error| StreamErrorIncoming::Unknown(error.into())))
    }

    fn reset(&mut self, code: u64) {
        // It fails only if the stream is over already.
        let _ = self.stream.reset(VarInt::from_u64(code).unwrap_or_default());
    }

    fn send_id(&self) -> StreamId {
        id(self.stream.id())
    }
}

impl quic::RecvStream for QuicReceiver {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>, StreamErrorIncoming>> {
        // The stream keeps the waker, so the future need not be kept.
        let chunk = ready!(pin!(self.0.read_chunk(usize::MAX, true)).poll(cx));
        Poll::Ready(chunk.map(|chunk| Some(chunk?.bytes)).map_err(|error| match error {
            ReadError::Reset(code) => StreamErrorIncoming::StreamTerminated { error_code: code.into() },
            ReadError::ConnectionLost(error) => stream_lost(error),
            other => StreamErrorIncoming::Unknown(other.into()),
        }))
    }

    fn stop_sending(&mut self, code: u64) {
        // It fails only if the stream is over already.
        let _ = self.0.stop(VarInt::from_u64(code).unwrap_or_default());
    }

    fn recv_id(&self) -> StreamId {
        id(self.0.id())
    }
}

impl quic::SendStream<Bytes> for QuicStream {
    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), StreamErrorIncoming>> {
        self.0.poll_ready(cx)
    }

    fn send_data<D: Into<WriteBuf<Bytes>>>(&mut self, data: D) -> Result<(), StreamErrorIncoming> {
        self.0.send_data(data)
    }

    fn poll_finish(&mut self, cx: &mut Context) -> Poll<Result<(), StreamErrorIncoming>> {
        self.0.poll_finish(cx)
    }

    fn reset(&mut self, code: u64) {
        self.0.reset(code);
    }

    fn send_id(&self) -> StreamId {
        self.0.send_id()
    }
}

impl quic::RecvStream for QuicStream {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>, StreamErrorIncoming>> {
        self.1.poll_data(cx)
    }

    fn stop_sending(&mut self, code: u64) {
        self.1.stop_sending(code);
    }

    fn recv_id(&self) -> StreamId {
        self.1.recv_id()
    }
}

fn id(id: quinn::StreamId) -> StreamId {
    u64::from(id).try_into().expect("both crates hold 62 bits")
}

fn lost(error: ConnectionError) -> ConnectionErrorIncoming {
    match error {
        ConnectionError::ApplicationClosed(close) => {
            ConnectionErrorIncoming::ApplicationClose { error_code: close.error_code.into() }
        }
        ConnectionError::TimedOut => ConnectionErrorIncoming::Timeout,
        other => ConnectionErrorIncoming::Undefined(std::sync::Arc::new(other)),
    }
}

fn stream_lost(error: ConnectionError) -> StreamErrorIncoming {
    StreamErrorIncoming::ConnectionErrorIncoming { connection_error: lost(error) }
}
