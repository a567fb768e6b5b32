//! A connected stream socket that its reader and its writer share.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::FileSlice;

#[derive(Clone)]
pub struct Socket(Rc<RefCell<Stream>>);

enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// What the kernel knows of the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Open,
    /// It has closed its half of the connection, or both.
    DoneSending,
    Gone,
}

/// Acts on the socket itself, below any encryption.
macro_rules! either {
    ($stream:expr, $inner:ident => $action:expr) => {
        match $stream {
            Stream::Tcp($inner) => $action,
            Stream::Unix($inner) => $action,
            Stream::Tls(tls) => {
                let $inner = tls.get_ref().0;
                $action
            }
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

impl From<TlsStream<TcpStream>> for Socket {
    fn from(stream: TlsStream<TcpStream>) -> Self {
        Self(Rc::new(RefCell::new(Stream::Tls(Box::new(stream)))))
    }
}

impl Socket {
    /// Then files cannot be sent by the kernel, and what is written has to be flushed.
    #[inline]
    pub fn is_encrypted(&self) -> bool {
        matches!(*self.0.borrow(), Stream::Tls(_))
    }

    /// Tells the peer that nothing more will be written.
    pub fn shut_down(&self) {
        // These fail only if the peer has gone already, or has stopped reading.
        if let Stream::Tls(tls) = &mut *self.0.borrow_mut() {
            let _ = Pin::new(tls).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
        let _ = self.with_fd(|fd| rustix::net::shutdown(fd, Shutdown::Write));
    }

    /// Whether a close is to be a reset, which no peer can take for the end of a whole message.
    pub fn reset_on_close(&self, resets: bool) {
        let linger = resets.then_some(std::time::Duration::ZERO);
        let _ = self.with_fd(|fd| rustix::net::sockopt::set_socket_linger(fd, linger));
    }

    pub fn resets_on_close(&self) -> bool {
        self.with_fd(|fd| rustix::net::sockopt::socket_linger(fd)).is_ok_and(|linger| linger.is_some())
    }

    /// Asks the kernel, not the loop's last notice, whether the connection is open with nothing to read.
    pub fn is_quiet(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        self.with_fd(|fd| rustix::net::recv(fd, &mut [0; 1], flags)).err() == Some(rustix::io::Errno::AGAIN)
    }

    /// Unlike a read, this sees past unread bytes.
    pub fn presence(&self) -> Presence {
        let events = self.with_fd(|fd| {
            let mut watched = [PollFd::new(&fd, PollFlags::RDHUP)];
            rustix::event::poll(&mut watched, Some(&Timespec::default())).map(|_| watched[0].revents())
        });
        match events {
            Ok(events) if events.intersects(PollFlags::HUP | PollFlags::ERR) => Presence::Gone,
            Ok(events) if events.contains(PollFlags::RDHUP) => Presence::DoneSending,
            _ => Presence::Open,
        }
    }

    /// After a short read this waits for the next notice, instead of making a call that would only say "nothing".
    #[inline]
    pub fn poll_read(&self, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        match &mut *self.0.borrow_mut() {
            Stream::Tcp(stream) => Pin::new(stream).poll_read(cx, buffer),
            Stream::Unix(stream) => Pin::new(stream).poll_read(cx, buffer),
            Stream::Tls(stream) => Pin::new(stream).poll_read(cx, buffer),
        }
    }

    #[inline]
    pub(crate) fn poll_flush(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        match &mut *self.0.borrow_mut() {
            Stream::Tls(stream) => Pin::new(stream).poll_flush(cx),
            _ => Poll::Ready(Ok(())),
        }
    }

    /// With `more`, the kernel holds the bytes back to share a packet with what follows.
    #[inline]
    pub(crate) fn poll_write(
        &self,
        cx: &mut Context,
        parts: [&[u8]; 2],
        more: bool,
    ) -> Poll<io::Result<usize>> {
        if let Stream::Tls(stream) = &mut *self.0.borrow_mut() {
            return Pin::new(stream).poll_write_vectored(cx, &parts.map(IoSlice::new));
        }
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

/// The name that the certificate of `host:port` must have.
pub fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    ServerName::try_from(host.to_owned()).map_err(io::Error::other)
}
