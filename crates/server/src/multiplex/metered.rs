//! QUIC streams for the `h3` crate that refuse an oversized frame. The crate gathers every frame but DATA in memory
//! before it looks at any limit, so a client could announce a gigabyte of headers and have them kept.

use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use forecourt_runtime::{Charge, event_loop};
use forecourt_wire::http1;
use h3::error::Code;
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};

use super::quic::{QuicConnection, QuicReceiver, QuicSender, QuicStream};

const DATA: u64 = 0;
const CONTROL_STREAM: u64 = 0;
/// The most empty DATA frames that are allowed in a row.
pub const MAX_EMPTY_FRAMES: u8 = 8;

/// Wraps a connection or one of its streams, and checks the size of each incoming frame.
pub struct Metered<T> {
    inner: T,
    meter: FrameMeter,
}

/// Follows the frames of one stream (RFC 9114 §7.1).
struct FrameMeter {
    state: Awaiting,
    /// The integer that is being read, and how many bytes of it are to come.
    number: (u64, u8),
    empty_frames: u8,
    charge: Option<Charge>,
}

#[derive(Clone, Copy)]
enum Awaiting {
    StreamType,
    FrameType,
    Length { is_data: bool },
    Payload(u64),
}

impl<T> Metered<T> {
    pub fn new(inner: T) -> Self {
        Self::starting_at(Awaiting::FrameType, inner)
    }

    fn starting_at(state: Awaiting, inner: T) -> Self {
        Self { inner, meter: FrameMeter { state, number: (0, 0), empty_frames: 0, charge: None } }
    }
}

impl FrameMeter {
    /// Follows these bytes, and returns false if they announce a frame that must be refused.
    fn allows(&mut self, mut bytes: &[u8]) -> bool {
        while let Some((&byte, rest)) = bytes.split_first() {
            if let Awaiting::Payload(left @ 1..) = self.state {
                let count = left.min(bytes.len() as u64);
                (self.state, bytes) = (Awaiting::Payload(left - count), &bytes[count as usize..]);
                continue;
            }
            bytes = rest;
            self.number = match self.number {
                (_, 0) => (u64::from(byte & 0x3f), (1 << (byte >> 6)) - 1),
                (high, left) => (high << 8 | u64::from(byte), left - 1),
            };
            let (number, 0) = self.number else { continue };
            let state = self.state;
            self.state = match state {
                Awaiting::StreamType if number == CONTROL_STREAM => Awaiting::FrameType,
                // The crate reads no further in the other kinds.
                Awaiting::StreamType => Awaiting::Payload(u64::MAX),
                Awaiting::FrameType | Awaiting::Payload(_) => Awaiting::Length { is_data: number == DATA },
                Awaiting::Length { is_data: true } if self.counts_data(number) => Awaiting::Payload(number),
                Awaiting::Length { is_data: false } if self.makes_room(number) => Awaiting::Payload(number),
                Awaiting::Length { .. } => return false,
            };
        }
        true
    }

    fn counts_data(&mut self, length: u64) -> bool {
        self.empty_frames = if length == 0 { self.empty_frames.saturating_add(1) } else { 0 };
        self.empty_frames <= MAX_EMPTY_FRAMES
    }

    fn makes_room(&mut self, length: u64) -> bool {
        // An ordinary head is charged as part of its request, and is refused with a response.
        let is_small = length <= 4096;
        let fits = !is_small && length <= 2 * http1::MAX_REQUEST_HEAD as u64;
        self.charge =
            fits.then(|| event_loop::with_budget(|budget| budget.try_charge(length as usize))).flatten();
        is_small || self.charge.is_some()
    }
}

impl<T: quic::RecvStream<Buf = Bytes>> quic::RecvStream for Metered<T> {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>, StreamErrorIncoming>> {
        let data = ready!(self.inner.poll_data(cx))?;
        if data.as_ref().is_some_and(|bytes| !self.meter.allows(bytes)) {
            let connection_error =
                ConnectionErrorIncoming::InternalError("a frame is too large, or too many are empty".into());
            return Poll::Ready(Err(StreamErrorIncoming::ConnectionErrorIncoming { connection_error }));
        }
        Poll::Ready(Ok(data))
    }

    fn stop_sending(&mut self, code: u64) {
        self.inner.stop_sending(code);
    }

    fn recv_id(&self) -> StreamId {
        self.inner.recv_id()
    }
}

impl<B: Buf, T: quic::SendStream<B>> quic::SendStream<B> for Metered<T> {
    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), StreamErrorIncoming>> {
        self.inner.poll_ready(cx)
    }

    fn send_data<D: Into<WriteBuf<B>>>(&mut self, data: D) -> Result<(), StreamErrorIncoming> {
        self.inner.send_data(data)
    }

    fn poll_finish(&mut self, cx: &mut Context) -> Poll<Result<(), StreamErrorIncoming>> {
        self.inner.poll_finish(cx)
    }

    fn reset(&mut self, code: u64) {
        self.inner.reset(code);
    }

    fn send_id(&self) -> StreamId {
        self.inner.send_id()
    }
}

impl quic::BidiStream<Bytes> for Metered<QuicStream> {
    type SendStream = QuicSender;
    type RecvStream = Metered<QuicReceiver>;

    fn split(self) -> (Self::SendStream, Self::RecvStream) {
        let QuicStream(sending, inner) = self.inner;
        (sending, Metered { inner, meter: self.meter })
    }
}

impl<T: quic::OpenStreams<Bytes>> quic::OpenStreams<Bytes> for Metered<T> {
    type BidiStream = Metered<QuicStream>;
    type SendStream = T::SendStream;

    fn poll_open_bidi(&mut self, _: &mut Context) -> Poll<Result<Self::BidiStream, StreamErrorIncoming>> {
        Poll::Ready(Err(StreamErrorIncoming::Unknown("a server makes no requests".into())))
    }

    fn poll_open_send(&mut self, cx: &mut Context) -> Poll<Result<Self::SendStream, StreamErrorIncoming>> {
        self.inner.poll_open_send(cx)
    }

    fn close(&mut self, code: Code, reason: &[u8]) {
        self.inner.close(code, reason);
    }
}

impl quic::Connection<Bytes> for Metered<QuicConnection> {
    type RecvStream = Metered<h3_quinn::RecvStream>;
    type OpenStreams = Metered<h3_quinn::OpenStreams>;

    fn poll_accept_recv(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Result<Self::RecvStream, ConnectionErrorIncoming>> {
        quic::Connection::<Bytes>::poll_accept_recv(&mut self.inner.others, cx)
            .map_ok(|stream| Metered::starting_at(Awaiting::StreamType, stream))
    }

    fn poll_accept_bidi(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Result<Self::BidiStream, ConnectionErrorIncoming>> {
        self.inner.poll_request(cx).map_ok(Metered::new)
    }

    fn opener(&self) -> Self::OpenStreams {
        Metered::new(quic::Connection::<Bytes>::opener(&self.inner.others))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_may_be_any_size_and_other_frames_not_however_the_bytes_are_split() {
        let million = [0x80, 0x0f, 0x42, 0x40];
        let allowed = [&[1, 3, 9, 9, 9, 0][..], &million, &[1; 1_000_000], &[1, 0]].concat();
        for size in [1, 3, usize::MAX] {
            let mut meter = Metered::new(()).meter;
            assert!(allowed.chunks(size).all(|bytes| meter.allows(bytes)));
            assert!(![&[1][..], &million].concat().chunks(size).all(|bytes| meter.allows(bytes)));
        }
    }
}
