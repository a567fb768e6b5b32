//! A channel between two processes on one machine: JSON messages on a unix socket, with open descriptors beside them.
//!
//! Each message that is sent ends with a newline. One that is received need not, because commands and preloaders send
//! none.

use std::cell::RefCell;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::mpsc;

/// The most descriptors that the kernel passes with one message.
pub const MAX_DESCRIPTORS: usize = 253;
const ROOM: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));
/// The size limit of a message. It leaves room for the largest configuration file, with every byte escaped.
const MAX_MESSAGE: usize = 100 << 20;

/// One end of a channel. It belongs to the event loop that made it.
pub struct Channel {
    stream: Rc<UnixStream>,
    outbox: mpsc::UnboundedSender<(Vec<u8>, Vec<OwnedFd>)>,
    unread: RefCell<Vec<u8>>,
    descriptors: RefCell<Vec<OwnedFd>>,
}

impl Channel {
    /// Wraps a connected socket. Messages that were posted are still sent after the channel is dropped.
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        let socket = std::os::unix::net::UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        let stream = Rc::new(UnixStream::from_std(socket)?);
        let (outbox, mut posted) = mpsc::unbounded_channel::<(Vec<u8>, Vec<OwnedFd>)>();
        let writer = stream.clone();
        tokio::task::spawn_local(async move {
            while let Some((bytes, descriptors)) = posted.recv().await
                && send(&writer, &bytes, descriptors).await.is_ok()
            {}
        });
        Ok(Self { stream, outbox, unread: RefCell::default(), descriptors: RefCell::default() })
    }

    /// Queues a message without waiting. Messages arrive in the order of these calls. If the other process has gone,
    /// only [`Channel::receive`] reports it.
    pub fn post(&self, message: &impl Serialize, descriptors: Vec<OwnedFd>) {
        let bytes = crate::json_lines::encode(message).expect("our messages are plain data");
        let _ = self.outbox.send((bytes, descriptors));
    }

    /// Waits for the next message. Cancelling the wait loses nothing.
    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        loop {
            if let Some(message) = self.parse()? {
                return Ok(message);
            }
            if self.stream.async_io(Interest::READABLE, || self.read()).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other process has hung up"));
            }
        }
    }

    /// Takes the descriptors that came with the messages received so far.
    pub fn take_descriptors(&self) -> Vec<OwnedFd> {
        self.descriptors.take()
    }

    fn parse<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let mut unread = self.unread.borrow_mut();
        if unread.len() > MAX_MESSAGE {
            return Err(io::Error::other("a message is too long"));
        }
        if !unread.contains(&b'\n') && !unread.ends_with(b"}") {
            return Ok(None);
        }
        let mut messages = serde_json::Deserializer::from_slice(&unread).into_iter();
        let message = match messages.next() {
            Some(Err(error)) if error.is_eof() => return Ok(None),
            message => message.transpose()?,
        };
        let rest = unread[messages.byte_offset()..].trim_ascii_start().to_vec();
        *unread = rest;
        Ok(message)
    }

    fn read(&self) -> io::Result<usize> {
        let (mut bytes, mut room) = ([0; 16 << 10], [MaybeUninit::uninit(); ROOM]);
        let mut control = RecvAncillaryBuffer::new(&mut room);
        let parts = &mut [IoSliceMut::new(&mut bytes)];
        let count = rustix::net::recvmsg(&*self.stream, parts, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                let mut kept = self.descriptors.borrow_mut();
                kept.extend(descriptors);
                kept.truncate(MAX_DESCRIPTORS);
            }
        }
        self.unread.borrow_mut().extend_from_slice(&bytes[..count]);
        Ok(count)
    }
}

async fn send(stream: &UnixStream, mut bytes: &[u8], mut descriptors: Vec<OwnedFd>) -> io::Result<()> {
    while !bytes.is_empty() {
        let write = || {
            let borrowed: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
            let mut room = [MaybeUninit::uninit(); ROOM];
            let mut control = SendAncillaryBuffer::new(&mut room);
            if !borrowed.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&borrowed));
            }
            Ok(rustix::net::sendmsg(stream, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
        };
        bytes = &bytes[stream.async_io(Interest::WRITABLE, write).await?..];
        descriptors.clear();
    }
    Ok(())
}
