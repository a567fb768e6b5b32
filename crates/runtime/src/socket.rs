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

/// A TCP, Unix or TLS connection. Clones refer to the same connection.
#[derive(Clone)]
pub struct Socket(Rc<RefCell<AnyStream>>);

enum AnyStream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// The state of the peer's end of a connection, as the kernel sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerState {
    Open,
    /// The peer has closed its sending half of the connection, or both halves.
    DoneSending,
    Gone,
}

/// Acts on the socket itself, below any encryption.
macro_rules! either {
    ($stream:expr, $inner:ident => $action:expr) => {
        match $stream {
            AnyStream::Tcp($inner) => $action,
            AnyStream::Unix($inner) => $action,
            AnyStream::Tls(tls) => {
                let $inner = tls.get_ref().0;
                $action
            }
        }
    };
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self(Rc::new(RefCell::new(AnyStream::Tcp(stream))))
    }
}

impl From<UnixStream> for Socket {
    fn from(stream: UnixStream) -> Self {
        Self(Rc::new(RefCell::new(AnyStream::Unix(stream))))
    }
}

impl From<TlsStream<TcpStream>> for Socket {
    fn from(stream: TlsStream<TcpStream>) -> Self {
        Self(Rc::new(RefCell::new(AnyStream::Tls(Box::new(stream)))))
    }
}

impl Socket {
    /// Whether the connection uses TLS. If so, `sendfile` cannot be used, and writes have to be flushed.
    #[inline]
    pub fn is_encrypted(&self) -> bool {
        matches!(*self.0.borrow(), AnyStream::Tls(_))
    }

    /// Tells the peer that nothing more will be written.
    pub fn shut_down(&self) {
        // These fail only if the peer has gone already, or has stopped reading.
        if let AnyStream::Tls(tls) = &mut *self.0.borrow_mut() {
            let _ = Pin::new(tls).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
        let _ = self.with_fd(|fd| rustix::net::shutdown(fd, Shutdown::Write));
    }

    /// Sets whether closing the socket sends a reset, which no peer can mistake for the end of a complete message.
    pub fn reset_on_close(&self, resets: bool) {
        let linger = resets.then_some(std::time::Duration::ZERO);
        let _ = self.with_fd(|fd| rustix::net::sockopt::set_socket_linger(fd, linger));
    }

    pub fn resets_on_close(&self) -> bool {
        self.with_fd(|fd| rustix::net::sockopt::socket_linger(fd)).is_ok_and(|linger| linger.is_some())
    }

    /// Whether the connection is open with nothing to read. It asks the kernel, since the loop's last event may be out
    /// of date.
    pub fn is_quiet(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        self.with_fd(|fd| rustix::net::recv(fd, &mut [0; 1], flags)).err() == Some(rustix::io::Errno::AGAIN)
    }

    /// Asks the kernel whether the peer has closed. Unlike a read, this works even if there are unread bytes.
    pub fn peer_state(&self) -> PeerState {
        let events = self.with_fd(|fd| {
            let mut watched = [PollFd::new(&fd, PollFlags::RDHUP)];
            rustix::event::poll(&mut watched, Some(&Timespec::default())).map(|_| watched[0].revents())
        });
        match events {
            Ok(events) if events.intersects(PollFlags::HUP | PollFlags::ERR) => PeerState::Gone,
            Ok(events) if events.contains(PollFlags::RDHUP) => PeerState::DoneSending,
            _ => PeerState::Open,
        }
    }

    /// Reads from the socket. After a short read, the next call waits for an event, which saves a system call that
    /// would find nothing.
    #[inline]
    pub fn poll_read(&self, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        match &mut *self.0.borrow_mut() {
            AnyStream::Tcp(stream) => Pin::new(stream).poll_read(cx, buffer),
            AnyStream::Unix(stream) => Pin::new(stream).poll_read(cx, buffer),
            AnyStream::Tls(stream) => Pin::new(stream).poll_read(cx, buffer),
        }
    }

    #[inline]
    pub(crate) fn poll_flush(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        match &mut *self.0.borrow_mut() {
            AnyStream::Tls(stream) => Pin::new(stream).poll_flush(cx),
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
        if let AnyStream::Tls(stream) = &mut *self.0.borrow_mut() {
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
