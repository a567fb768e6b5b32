//! A client's HTTP/1 connection: reading requests, and sending the hits of the fast path.
//!
//! We run this loop ourselves because no library's can use `sendfile`. What it holds while it waits is what an idle
//! connection costs, so everything but a hit runs in a future of its own.

mod close_probe;
mod exchange;
mod tunnel;

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use forecourt_cache::OpenBody;
use forecourt_runtime::{Fault, FileSlice, Reader, Socket, Timer, Writer, event_loop};
use forecourt_wire::http1::{self, Framing, ParsedHead};
use forecourt_wire::{Request, Version, name};

use close_probe::CloseProbe;

use crate::client::{ClientInfo, Peer};
use crate::pipeline::{Hit, HitSource, Pending, Pipeline};
use crate::slot::{ConnectionSlot, LAST_CALL};

/// A longer hit takes the full path, which logs how much of it was really sent.
const MAX_FAST_BODY: u64 = 256 << 10;
/// Under TLS the kernel cannot send a file for us, so the fast path reads it into memory.
const MAX_FAST_FILE_UNDER_TLS: u64 = 64 << 10;
/// Closing a socket with unread input resets it, which can destroy the response. So after refusing a request, we
/// read on for up to this long: many clients look for a response only when their upload is done.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_secs(2);

thread_local! {
    /// Requests are parsed into this, so that a hit needs no memory of its own.
    static SCRATCH: RefCell<Request> = RefCell::default();
}

struct Http1Connection {
    pipeline: Rc<Pipeline>,
    peer: Peer,
    /// Lent to a request's body while that is being read.
    reader: Option<Reader>,
    writer: Writer,
    timer: Timer,
    waiting: Waiting,
    close_probe: CloseProbe,
}

/// What the connection is waiting for, which selects its timeout.
#[derive(Clone, Copy, PartialEq)]
enum Waiting {
    First,
    LastCall,
    Next,
    RestOfHead,
}

/// A request that the fast path has not answered.
struct Incoming {
    request: Request,
    parsed: ParsedHead,
    pending: Box<Pending>,
}

/// What interrupts a run of small hits.
enum IoEvent {
    SendFile(FileSlice, bool),
    SendBytes(Arc<[u8]>, bool),
    /// A request for the full path.
    Request(Box<Incoming>),
    /// A client has pipelined so much that it must read before it gets more.
    Flush,
    Refuse(Fault),
    Close,
}

/// Serves a client's connection until it closes. `slot` is held for that long.
pub fn serve(
    pipeline: Rc<Pipeline>,
    socket: Socket,
    peer: Peer,
    slot: ConnectionSlot,
) -> impl Future<Output = ()> {
    let writer = Writer::to_client(socket.clone(), pipeline.shared.plan.timeouts.send);
    let reader = Some(Reader::new(socket));
    let mut connection = Http1Connection {
        pipeline,
        peer,
        reader,
        writer,
        timer: Timer::default(),
        waiting: Waiting::First,
        close_probe: CloseProbe::default(),
    };
    async move {
        loop {
            let keep_alive = match poll_fn(|cx| connection.poll_event(cx)).await {
                IoEvent::SendFile(mut slice, keep_alive) => {
                    connection.writer.send_file(&mut slice).await.is_ok() && keep_alive
                }
                IoEvent::SendBytes(bytes, keep_alive) => {
                    connection.writer.write(&bytes).await.is_ok() && keep_alive
                }
                IoEvent::Request(incoming) => {
                    // Allocate first, so that the future is built in place. Copying it would touch all of its 6 kB.
                    let exchange =
                        Box::write(Box::new_uninit(), exchange::run(&mut connection, &slot, incoming));
                    Box::into_pin(exchange).await
                }
                IoEvent::Refuse(fault) => {
                    Box::pin(exchange::refuse(&mut connection, &slot, fault)).await;
                    false
                }
                IoEvent::Flush => connection.writer.flush().await.is_ok(),
                IoEvent::Close => false,
            };
            if !keep_alive {
                return Box::pin(connection.close()).await;
            }
        }
    }
}

impl Http1Connection {
    fn poll_event(&mut self, cx: &mut Context) -> Poll<IoEvent> {
        loop {
            while self.reader.as_ref().is_some_and(|reader| !reader.unread().is_empty()) {
                match SCRATCH.with_borrow_mut(|request| self.take_request(request)) {
                    Parse::Answered => {}
                    Parse::Incomplete => break,
                    Parse::Event(event) => return Poll::Ready(event),
                }
            }
            // The answers to pipelined requests leave together, when there is nothing more to read.
            let Some(reader) = &mut self.reader else { return Poll::Ready(IoEvent::Close) };
            if ready!(self.writer.poll_flush(cx)).is_err() {
                return Poll::Ready(IoEvent::Close);
            }
            match reader.poll_fill(cx) {
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(Err(fault @ Fault::OutOfMemory)) => {
                    return Poll::Ready(IoEvent::Refuse(fault));
                }
                Poll::Ready(Ok(0) | Err(_)) => return Poll::Ready(IoEvent::Close),
                Poll::Pending => return self.poll_timeout(cx),
            }
        }
    }

    #[inline]
    fn poll_timeout(&mut self, cx: &mut Context) -> Poll<IoEvent> {
        let timeouts = &self.pipeline.shared.plan.timeouts;
        let timeout = match self.waiting {
            // A request that has arrived, but that the loop has yet to notice, is still answered.
            Waiting::Next if event_loop::is_stopping() && self.writer.socket().is_quiet() => {
                return Poll::Ready(IoEvent::Close);
            }
            Waiting::First if event_loop::is_stopping() => {
                self.wait_for(Waiting::LastCall);
                LAST_CALL
            }
            Waiting::Next => timeouts.idle,
            Waiting::First | Waiting::RestOfHead => timeouts.head,
            Waiting::LastCall => LAST_CALL,
        };
        match ready!(self.timer.poll_client(cx, timeout)) {
            fault if self.waiting == Waiting::RestOfHead => Poll::Ready(IoEvent::Refuse(fault)),
            // Load shedding has chosen this connection, but its request has just arrived.
            Fault::OutOfMemory if !self.writer.socket().is_quiet() => {
                self.timer.reset();
                self.timer.poll_client(cx, timeout).map(|_| IoEvent::Close)
            }
            _ => Poll::Ready(IoEvent::Close),
        }
    }

    #[inline]
    fn wait_for(&mut self, waiting: Waiting) {
        self.waiting = waiting;
        self.timer.reset();
    }

    #[inline]
    fn take_request(&mut self, request: &mut Request) -> Parse {
        let Some(reader) = &mut self.reader else { return Parse::Event(IoEvent::Close) };
        // Some clients end a body with a line break too many (RFC 9112 §2.2).
        if matches!(reader.unread(), [b'\r', b'\n', ..]) {
            reader.consume(2);
            return Parse::Answered;
        }
        let parsed = match http1::parse_request(reader.unread(), request) {
            Ok(Some(parsed)) => parsed,
            Ok(None) => {
                // The time for a head runs from its first byte, however slowly the others follow.
                if self.waiting != Waiting::RestOfHead {
                    self.wait_for(Waiting::RestOfHead);
                }
                return Parse::Incomplete;
            }
            Err(error) => return Parse::Event(IoEvent::Refuse(error.into())),
        };
        reader.consume(parsed.size);
        self.wait_for(Waiting::Next);
        if self.pipeline.catch_up() {
            self.peer.update_trust(&self.pipeline.shared.plan);
        }
        let client = ClientInfo::of(request, self.peer, &self.pipeline.shared.plan);
        let pending = if parsed.framing == Framing::Absent && !request.headers.has(name::EXPECT) {
            let (version, keep_alive) =
                (request.version, parsed.keep_alive && !event_loop::is_winding_down());
            match self
                .pipeline
                .try_fast_path(request, client, |hit| send_hit(&mut self.writer, hit, version, keep_alive))
            {
                Ok(taken) => return taken,
                Err(pending) => pending,
            }
        } else {
            self.pipeline.resolve_only(request, client)
        };
        Parse::Event(IoEvent::Request(Box::new(Incoming { request: request.clone(), parsed, pending })))
    }

    /// Closes the connection without destroying a response that the client has yet to read.
    async fn close(&mut self) {
        let may_be_sending = self.reader.take().is_none_or(|reader| !reader.unread().is_empty());
        let socket = self.writer.socket().clone();
        // Under TLS, only close_notify distinguishes the end of a body from a broken connection.
        let needs_shutdown = may_be_sending || socket.is_encrypted() || self.writer.has_gathered();
        let is_flushed = match needs_shutdown && !socket.resets_on_close() {
            true => self.writer.finish().await.is_ok(),
            false => self.writer.flush().await.is_ok(),
        };
        if is_flushed && may_be_sending {
            Reader::new(socket).linger(LINGER, LINGER_SILENCE).await;
        }
    }
}

/// Writes a hit's head, and its body if that is short. It gives `None` if the hit has to take the full path after all.
#[inline]
fn send_hit(writer: &mut Writer, hit: Hit, version: Version, keep_alive: bool) -> Option<Parse> {
    let length = Some(hit.length).filter(|length| *length <= MAX_FAST_BODY)?;
    let read: Bytes;
    let in_memory: Option<&[u8]> = match &hit.body {
        None => Some(&[]),
        Some(OpenBody::Memory(bytes)) => Some(bytes),
        Some(OpenBody::File(..)) if !writer.socket().is_encrypted() => None,
        Some(OpenBody::File(..)) if length > MAX_FAST_FILE_UNDER_TLS => return None,
        Some(OpenBody::File(file, _)) => {
            read = FileSlice { file: file.clone(), range: 0..length }.read_if_cached()?;
            Some(&read)
        }
    };
    let out = writer.buffer();
    http1::write_status_line(out, hit.status());
    hit.write_fields(out);
    http1::write_framing(
        out,
        if hit.status().allows_body() { Framing::Length(length) } else { Framing::Absent },
    );
    end_head(out, version, keep_alive);
    match (in_memory, hit.body) {
        (_, None) => {}
        (Some(bytes), _) if writer.gather(bytes) => {}
        // The connection's buffer counts against `memory` while a slow client holds it.
        (Some(bytes), _) if hit.source == HitSource::Filled => writer.buffer().extend_from_slice(bytes),
        (_, Some(OpenBody::Memory(bytes))) => {
            return Some(Parse::Event(IoEvent::SendBytes(bytes.clone(), keep_alive)));
        }
        (Some(bytes), Some(OpenBody::File(..))) => writer.buffer().extend_from_slice(bytes),
        (None, Some(OpenBody::File(file, _))) => {
            return Some(Parse::Event(IoEvent::SendFile(FileSlice { file, range: 0..length }, keep_alive)));
        }
    }
    Some(match (keep_alive, writer.is_full()) {
        (true, false) => Parse::Answered,
        (true, true) => Parse::Event(IoEvent::Flush),
        (false, _) => Parse::Event(IoEvent::Close),
    })
}

/// The result of trying to read one request from the buffer.
enum Parse {
    Answered,
    Incomplete,
    Event(IoEvent),
}

#[inline]
fn end_head(out: &mut Vec<u8>, version: Version, keep_alive: bool) {
    out.extend_from_slice(match (keep_alive, version) {
        (true, Version::Http10) => b"Connection: keep-alive\r\n\r\n",
        (true, _) => b"\r\n",
        (false, _) => b"Connection: close\r\n\r\n",
    });
}
