//! The writing half of a connection. Small writes are gathered, so that a head and its body leave in one packet.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use forecourt_wire::http1::{self, Framing};

use crate::buffers::{self, Direction};
use crate::{Body, Charge, Fault, FileSlice, Piece, Socket, Timer, event_loop};

/// Up to this size, copying into one buffer is cheaper than handing the kernel two.
const GATHER: usize = 8 << 10;
/// The memory that a stalled TLS write holds: what rustls has taken, and the piece of a file that it came from.
const HELD_UNDER_TLS: usize = 128 << 10;
/// How much of a file is sent after each check that the kernel has it in memory.
const FILE_STEP: u64 = 1 << 20;

/// A socket with an output buffer and a send timeout.
pub struct Writer {
    socket: Socket,
    buffer: Vec<u8>,
    written: usize,
    /// The longest wait for the peer to take more.
    timeout: Duration,
    timer: Timer,
    is_to_client: bool,
    /// The charge for the memory that a slow peer makes us hold.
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
    pub fn new(socket: Socket, timeout: Duration) -> Self {
        let timer = Timer::default();
        Self { socket, buffer: Vec::new(), written: 0, timeout, timer, is_to_client: false, charge: None }
    }

    /// Makes a writer to a client, which may be cut off to [shed load](crate::load_shedding) if it stops reading.
    pub fn to_client(socket: Socket, timeout: Duration) -> Self {
        Self { is_to_client: true, ..Self::new(socket, timeout) }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// The output buffer. Bytes that are added to it are sent before those of any later write.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.buffer.capacity() == 0 {
            self.buffer = buffers::take(Direction::Writing);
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

    /// Adds the bytes to the buffer if they are few enough, and returns whether it did.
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

    /// Sends the buffer and then the slice with `sendfile`, so the socket must not be encrypted. Afterwards `slice` is
    /// the part that was not sent.
    pub fn send_file(&mut self, slice: &mut FileSlice) -> impl Future<Output = Result<(), SendError>> {
        poll_fn(|cx| {
            ready!(self.poll_drain(cx, &mut &[][..], !slice.is_empty()))?;
            while !slice.is_empty() {
                let sent = self.socket.poll_send_file(cx, slice).map_err(Fault::from);
                match ready!(self.watch(cx, sent))? {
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

    /// Sends a body to its end, and adds the bytes of content to `sent` as it goes. The buffer is flushed whenever the
    /// body has to wait.
    pub async fn send_body(
        &mut self,
        mut body: Body,
        framing: Framing,
        sent: &mut u64,
    ) -> Result<(), SendError> {
        let chunked = framing == Framing::Chunked;
        while let Some(mut piece) = poll_fn(|cx| self.poll_next_piece(cx, &mut body)).await? {
            if let Piece::File(whole) = piece {
                let mut rest = whole.clone();
                let front = rest.take_front(FILE_STEP);
                // `sendfile` would keep the whole loop waiting for the disk.
                piece = if self.socket.is_encrypted() || front.needs_disk() {
                    body.put_back(Piece::File(whole));
                    Piece::Bytes(body.bytes().await.map_err(SendError::Source)?.unwrap_or_default())
                } else {
                    body.put_back(Piece::File(rest));
                    Piece::File(front)
                };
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

    #[inline]
    fn watch<T>(&mut self, cx: &mut Context, progress: Poll<Result<T, Fault>>) -> Poll<Result<T, Fault>> {
        if progress.is_ready() || !self.is_to_client {
            return self.timer.watch(cx, self.timeout, progress);
        }
        let fault = ready!(self.timer.poll_client(cx, self.timeout));
        // Otherwise the kernel would go on holding what is unsent, and the client would never hear of the close.
        self.socket.reset_on_close(true);
        Poll::Ready(Err(fault))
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
                // A longer `extra` is a stored body, whose memory is counted already.
                let rest =
                    if self.socket.is_encrypted() { HELD_UNDER_TLS } else { extra.len().min(64 << 10) };
                let held = self.buffer.capacity() + rest;
                self.charge = Some(event_loop::charge(held));
            }
            let gathered = gathered.len();
            let count = ready!(self.watch(cx, sent))?;
            *extra = &extra[count.saturating_sub(gathered)..];
            self.written += count.min(gathered);
        }
        if self.socket.is_encrypted() {
            let flushed = self.socket.poll_flush(cx).map_err(Fault::from);
            if flushed.is_pending() && self.charge.is_none() {
                self.charge = Some(event_loop::charge(HELD_UNDER_TLS));
            }
            ready!(self.watch(cx, flushed))?;
        }
        buffers::give_back(Direction::Writing, &mut self.buffer);
        (self.written, self.charge) = (0, None);
        Poll::Ready(Ok(()))
    }
}
