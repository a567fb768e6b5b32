//! The reading half of a connection. It holds memory only while it holds unread bytes.

use std::cell::RefCell;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::ReadBuf;

use crate::buffers::{self, Direction};
use crate::load_shedding::Headroom;
use crate::{Charge, Fault, Socket, event_loop, within_for_client};

thread_local! {
    /// Every read lands here first, because its size is not known beforehand.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; 64 << 10].into());
}

/// A socket, and the bytes that have been read from it but not yet consumed.
pub struct Reader {
    socket: Socket,
    buffer: Vec<u8>,
    start: usize,
    charge: Option<Charge>,
}

impl Reader {
    pub fn new(socket: Socket) -> Self {
        Self { socket, buffer: Vec::new(), start: 0, charge: None }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.buffer.len() {
            buffers::give_back(Direction::Reading, &mut self.buffer);
            (self.start, self.charge) = (0, None);
        }
    }

    /// Consumes the unread bytes up to the end of `range`, and returns those within it.
    pub fn take(&mut self, range: Range<usize>) -> Bytes {
        if range.end == self.unread().len() && self.buffer.capacity() > buffers::SIZE {
            let skipped = self.start + range.start;
            (self.start, self.charge) = (0, None);
            let mut bytes = Bytes::from(std::mem::take(&mut self.buffer));
            bytes::Buf::advance(&mut bytes, skipped);
            return bytes;
        }
        let bytes = Bytes::copy_from_slice(&self.unread()[range.clone()]);
        self.consume(range.end);
        bytes
    }

    /// Reads more bytes from the socket, and returns how many. Zero means that the peer has stopped sending.
    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context) -> Poll<Result<usize, Fault>> {
        let (tight, spent) = event_loop::with_budget(|budget| (budget.is_tight(), budget.is_spent()));
        if spent && self.unread().len() >= buffers::SIZE {
            return Poll::Ready(Err(Fault::OutOfMemory));
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let mut scratch = ReadBuf::new(if tight { &mut scratch[..buffers::SIZE] } else { scratch });
            if self.socket.poll_read(cx, &mut scratch)?.is_pending() {
                self.shrink();
                return Poll::Pending;
            }
            self.append(scratch.filled());
            Poll::Ready(Ok(scratch.filled().len()))
        })
    }

    pub async fn fill(&mut self) -> Result<usize, Fault> {
        std::future::poll_fn(|cx| self.poll_fill(cx)).await
    }

    /// Waits until the peer stops sending. If the peer sends data instead, the data is kept and this never returns.
    pub async fn closed(&mut self) {
        if !self.unread().is_empty() || self.fill().await.is_ok_and(|count| count > 0) {
            std::future::pending().await
        }
    }

    /// A lingering close: discards input until the client stops sending or falls silent. Otherwise a client that is
    /// still sending would get a reset, and never read our response. It is skipped when file descriptors are short.
    pub async fn linger(mut self, at_most: Duration, silence: Duration) {
        if Headroom::for_files() == Headroom::Ample {
            let discard = async {
                while let Ok(Ok(1..)) = tokio::time::timeout(silence, self.fill()).await {
                    self.consume(self.unread().len());
                }
            };
            let _ = within_for_client(at_most, discard).await;
        }
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        if self.buffer.capacity() == 0 && (1..=buffers::SIZE).contains(&bytes.len()) {
            self.buffer = buffers::take(Direction::Reading);
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
        if self.buffer.capacity() > buffers::SIZE {
            self.account();
        }
    }

    /// Shrinks the buffer, so that a peer that stalls in mid-message costs only what it has sent.
    #[inline]
    fn shrink(&mut self) {
        if !self.buffer.is_empty() && self.charge.is_none() {
            self.buffer.shrink_to_fit();
            self.account();
        }
    }

    fn account(&mut self) {
        let charge = self.charge.get_or_insert_with(|| event_loop::charge(0));
        charge.set(self.buffer.capacity());
    }
}
