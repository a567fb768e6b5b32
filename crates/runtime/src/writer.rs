//! The writing half of a connection. Small writes are gathered, so that a head and its body leave in one packet.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use forecourt_wire::http1::{self, Framing};

use crate::spare::{self, Use};
use crate::{Body, Charge, Fault, FileSlice, Piece, Socket, Timer, event_loop};

/// Up to here, copying into one buffer is cheaper than handing the kernel two.
const GATHER: usize = 8 << 10;

pub struct Writer {
    socket: Socket,
    buffer: Vec<u8>,
    written: usize,
    /// The longest wait for the peer to take more.
    patience: Duration,
    timer: Timer,
    /// For what a slow peer makes us hold.
    charge: Option<Charge>,
}

/// Which end of a transfer failed.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error(transparent)]
    Source(Fault),
    #[error(transparent)]
    Peer(#[from] Fault),
}

impl Writer {
    pub fn new(socket: Socket, patience: Duration) -> Self {
        Self { socket, buffer: Vec::new(), written: 0, patience, timer: Timer::default(), charge: None }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// What is added here is sent before anything else.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.buffer.capacity() == 0 {
            self.buffer = spare::take(Use::Writing);
        }
        &mut self.buffer
    }

    #[inline]
    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Fault>> {
        self.poll_drain(cx, &mut &[][..], false)
    }

    pub fn flush(&mut self) -> impl Future<Output = Result<(), Fault>> {
        poll_fn(|cx| self.poll_flush(cx))
    }

    /// Sends what is gathered, and tells the peer that nothing follows. One packet carries both.
    pub async fn finish(&mut self) -> Result<(), Fault> {
        poll_fn(|cx| self.poll_drain(cx, &mut &[][..], true)).await?;
        self.socket.shut_down();
        Ok(())
    }

    pub fn has_gathered(&self) -> bool {
        !self.buffer.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.buffer.len() > 2 * GATHER
    }

    /// Takes the bytes if they are few enough to be gathered.
    #[inline]
    pub fn gather(&mut self, bytes: &[u8]) -> bool {
        let fits = bytes.len() <= GATHER && !self.is_full();
        if fits {
            self.buffer().extend_from_slice(bytes);
        }
        fits
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        if bytes.len() <= GATHER / 4 && self.gather(bytes) {
            Ok(())
        } else {
            poll_fn(|cx| self.poll_drain(cx, &mut bytes, false)).await
        }
    }

    /// Not for an encrypted socket. Sends what is gathered and then the slice, which is left as the part that was not sent.
    pub fn send_file(&mut self, slice: &mut FileSlice) -> impl Future<Output = Result<(), SendError>> {
        poll_fn(|cx| {
            ready!(self.poll_drain(cx, &mut &[][..], !slice.is_empty()))?;
            while !slice.is_empty() {
                let sent = self.socket.poll_send_file(cx, slice).map_err(Fault::from);
                match ready!(self.timer.watch(cx, self.patience, sent))? {
                    0 => {
                        return Poll::Ready(Err(SendError::Source(
                            io::Error::other("a file has shrunk").into(),
                        )));
                    }
                    count => slice.range.start += count as u64,
                }
            }
            Poll::Ready(Ok(()))
        })
    }

    /// Sends a body to its end, and adds its content to `sent` as it goes. Whenever the body has to wait, all that
    /// came before is on its way.
    pub async fn send_body(
        &mut self,
        mut body: Body,
        framing: Framing,
        sent: &mut u64,
    ) -> Result<(), SendError> {
        let chunked = framing == Framing::Chunked;
        while let Some(mut piece) = poll_fn(|cx| self.poll_next_piece(cx, &mut body)).await? {
            if matches!(piece, Piece::File(_)) && self.socket.is_encrypted() {
                body.put_back(piece);
                piece = Piece::Bytes(body.bytes().await.map_err(SendError::Source)?.unwrap_or_default());
            }
            let length = piece.len();
            if chunked {
                http1::write_chunk_size(self.buffer(), length);
            }
            match piece {
                Piece::Bytes(bytes) => self.write(&bytes).await?,
                Piece::File(mut slice) => self.send_file(&mut slice).await?,
            }
            if chunked {
                self.buffer().extend_from_slice(b"\r\n");
            }
            *sent += length;
        }
        if chunked {
            self.buffer().extend_from_slice(http1::LAST_CHUNK);
        }
        Ok(self.flush().await?)
    }

    fn poll_next_piece(
        &mut self,
        cx: &mut Context,
        body: &mut Body,
    ) -> Poll<Result<Option<Piece>, SendError>> {
        let piece = body.poll_piece(cx);
        if piece.is_pending() {
            ready!(self.poll_flush(cx))?;
        }
        piece.map_err(SendError::Source)
    }

    #[inline]
    fn poll_drain(&mut self, cx: &mut Context, extra: &mut &[u8], more: bool) -> Poll<Result<(), Fault>> {
        while self.written < self.buffer.len() || !extra.is_empty() {
            let gathered = &self.buffer[self.written..];
            let sent = self.socket.poll_write(cx, [gathered, extra], more).map_err(Fault::from);
            if sent.is_pending() && self.charge.is_none() {
                // A longer `extra` is a stored body, which is paid for already.
                let held = self.buffer.capacity() + extra.len().min(64 << 10);
                self.charge = Some(event_loop::charge(held));
            }
            let count = ready!(self.timer.watch(cx, self.patience, sent))?;
            *extra = &extra[count.saturating_sub(gathered.len())..];
            self.written += count.min(gathered.len());
        }
        if self.socket.is_encrypted() {
            let flushed = self.socket.poll_flush(cx).map_err(Fault::from);
            if flushed.is_pending() && self.charge.is_none() {
                self.charge = Some(event_loop::charge(64 << 10));
            }
            ready!(self.timer.watch(cx, self.patience, flushed))?;
        }
        spare::give_back(Use::Writing, &mut self.buffer);
        (self.written, self.charge) = (0, None);
        Poll::Ready(Ok(()))
    }
}
