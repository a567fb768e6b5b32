//! A connection for the `h2` crate that sends only when its task has nothing more to do.
//!
//! The crate flushes after every DATA frame, and each flush would otherwise cost a TLS record and a system call.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use forecourt_runtime::{Socket, Writer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::unfinished::PartialFrames;

/// With one more frame, this is about what rustls takes at a time.
const BATCH: usize = 47 << 10;

#[derive(Clone)]
pub struct Batched(Rc<RefCell<BatchState>>);

struct BatchState {
    writer: Writer,
    unfinished: PartialFrames,
}

impl Batched {
    pub fn new(socket: Socket, timeout: Duration) -> Self {
        Self(Rc::new(RefCell::new(BatchState {
            writer: Writer::to_client(socket, timeout),
            unfinished: PartialFrames::default(),
        })))
    }

    pub fn poll_send(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.0.borrow_mut().writer.poll_flush(cx).map_err(io::Error::other)
    }

    /// Runs `work`, and sends the batch whenever `work` has to wait. It returns `None` if the connection fails
    /// meanwhile.
    pub async fn sending_during<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
            Poll::Pending if matches!(self.poll_send(cx), Poll::Ready(Err(_))) => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        })
        .await
    }
}

impl AsyncRead for Batched {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let (BatchState { writer, unfinished }, start) = (&mut *self.0.borrow_mut(), buffer.filled().len());
        let outcome = writer.socket().poll_read(cx, buffer);
        unfinished.follow(&buffer.filled()[start..]);
        if outcome.is_pending() && !unfinished.account() {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        outcome
    }
}

impl AsyncWrite for Batched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if self.0.borrow_mut().writer.buffer().len() >= BATCH {
            ready!(self.poll_send(cx))?;
        }
        let writer = &mut self.0.borrow_mut().writer;
        parts.iter().for_each(|part| writer.buffer().extend_from_slice(part));
        Poll::Ready(Ok(parts.iter().map(|part| part.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Only sends the batch. The connection's task closes the socket, after reading what the client was still sending.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_send(cx)
    }
}
