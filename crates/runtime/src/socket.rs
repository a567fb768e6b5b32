//! A connected stream socket that its reader and its writer share.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown};
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use crate::FileSlice;

#[derive(Clone)]
pub struct Socket(Rc<RefCell<Stream>>);

enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

macro_rules! either {
    ($stream:expr, $inner:ident => $action:expr) => {
        match $stream {
            Stream::Tcp($inner) => $action,
            Stream::Unix($inner) => $action,
        }
    };
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self(Rc::new(RefCell::new(Stream::Tcp(stream))))
    }
}

impl From<UnixStream> for Socket {
    fn from(stream: UnixStream) -> Self {
        Self(Rc::new(RefCell::new(Stream::Unix(stream))))
    }
}

impl Socket {
    /// Tells the peer that nothing more will be written.
    pub fn shut_down(&self) {
        // It fails only if the peer has gone already.
        let _ = self.with_fd(|fd| rustix::net::shutdown(fd, Shutdown::Write));
    }

    /// Whether a close is to be a reset, which no peer can take for the end of a whole message.
    pub fn reset_on_close(&self, resets: bool) {
        let linger = resets.then_some(std::time::Duration::ZERO);
        let _ = self.with_fd(|fd| rustix::net::sockopt::set_socket_linger(fd, linger));
    }

    /// Asks the kernel, not the loop's last notice, whether the connection is open with nothing to read.
    pub fn is_quiet(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        self.with_fd(|fd| rustix::net::recv(fd, &mut [0; 1], flags)).err() == Some(rustix::io::Errno::AGAIN)
    }

    /// After a short read this waits for the next notice, instead of making a call that would only say "nothing".
    #[inline]
    pub(crate) fn poll_read(&self, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        either!(&mut *self.0.borrow_mut(), stream => Pin::new(stream).poll_read(cx, buffer))
    }

    /// With `more`, the kernel holds the bytes back to share a packet with what follows.
    #[inline]
    pub(crate) fn poll_write(
        &self,
        cx: &mut Context,
        parts: [&[u8]; 2],
        more: bool,
    ) -> Poll<io::Result<usize>> {
        let flags = if more { SendFlags::NOSIGNAL | SendFlags::MORE } else { SendFlags::NOSIGNAL };
        self.poll_send(cx, |fd| match parts {
            [only, []] | [[], only] => rustix::net::send(fd, only, flags),
            _ => {
                rustix::net::sendmsg(fd, &parts.map(IoSlice::new), &mut SendAncillaryBuffer::default(), flags)
            }
        })
    }

    #[inline]
    pub(crate) fn poll_send_file(&self, cx: &mut Context, slice: &FileSlice) -> Poll<io::Result<usize>> {
        // One client on a fast link must not keep the loop for long.
        let count = slice.len().min(2 << 20) as usize;
        self.poll_send(cx, |fd| {
            rustix::fs::sendfile(fd, &*slice.file, Some(&mut { slice.range.start }), count)
        })
    }

    #[inline]
    fn poll_send(
        &self,
        cx: &mut Context,
        send: impl Fn(BorrowedFd) -> rustix::io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        either!(&*self.0.borrow(), stream => loop {
            ready!(stream.poll_write_ready(cx))?;
            match stream.try_io(Interest::WRITABLE, || Ok(send(stream.as_fd())?)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
        })
    }

    fn with_fd<T>(&self, action: impl FnOnce(BorrowedFd) -> T) -> T {
        either!(&*self.0.borrow(), stream => action(stream.as_fd()))
    }
}
