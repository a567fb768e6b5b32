//! A client's HTTP/1 connection: reading requests, and the short cut for hits.
//!
//! We run this loop ourselves because no library's can use `sendfile`. What it holds while it waits is what an idle
//! connection costs, so everything but a hit runs in a future of its own.

mod departure;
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
use forecourt_wire::http1::{self, Framing, Parsed};
use forecourt_wire::{Method, Request, Version};

use departure::Departure;

use crate::Pipeline;
use crate::accept::Seat;
use crate::pipeline::{Hit, Peer, Visit};

/// A longer hit takes the general way, which logs how much of it was really sent.
const MAX_SHORT_CUT: u64 = 256 << 10;
/// When the server stops, a client that has only just connected gets this long to send its request.
pub const LAST_CALL: Duration = Duration::from_secs(1);

thread_local! {
    /// Requests are parsed into this, so that a hit needs no memory of its own.
    static SCRATCH: RefCell<Request> = RefCell::default();
}

struct Connection {
    pipeline: Rc<Pipeline>,
    peer: Peer,
    /// Lent to a request's body while that is being read.
    reader: Option<Reader>,
    writer: Writer,
    timer: Timer,
    waiting: Waiting,
    departure: Departure,
}

#[derive(Clone, Copy, PartialEq)]
enum Waiting {
    First,
    LastCall,
    Next,
    RestOfHead,
}

/// What interrupts a run of small hits.
enum Event {
    SendFile(FileSlice, bool),
    SendBytes(Arc<[u8]>, bool),
    Request(Box<(Request, Parsed, Visit)>),
    /// A client has pipelined so much that it must read before it gets more.
    Flush,
    Refuse(Fault),
    Close,
}

/// `seat` is kept for as long as the connection is open.
pub fn serve(pipeline: Rc<Pipeline>, socket: Socket, peer: Peer, seat: Seat) -> impl Future<Output = ()> {
    let writer = Writer::to_client(socket.clone(), pipeline.shared.plan.timeouts.send);
    let reader = Some(Reader::new(socket));
    let mut connection = Connection {
        pipeline,
        peer,
        reader,
        writer,
        timer: Timer::default(),
        waiting: Waiting::First,
        departure: Departure::default(),
    };
    async move {
        loop {
            let goes_on = match poll_fn(|cx| connection.poll_event(cx)).await {
                Event::SendFile(mut slice, goes_on) => {
                    connection.writer.send_file(&mut slice).await.is_ok() && goes_on
                }
                Event::SendBytes(bytes, goes_on) => connection.writer.write(&bytes).await.is_ok() && goes_on,
                Event::Request(request) => {
                    // With its memory there first, the future is built in place. Copying it would touch 5 kB.
                    let exchange = Box::write(
                        Box::new_uninit(),
                        connection.exchange(request.0, request.1, request.2, &seat),
                    );
                    Box::into_pin(exchange).await
                }
                Event::Refuse(fault) => Box::pin(connection.refuse(fault)).await,
                Event::Flush => connection.writer.flush().await.is_ok(),
                Event::Close => false,
            };
            if !goes_on {
                return Box::pin(connection.close()).await;
            }
        }
    }
}

impl Connection {
    fn poll_event(&mut self, cx: &mut Context) -> Poll<Event> {
        loop {
            while self.reader.as_ref().is_some_and(|reader| !reader.unread().is_empty()) {
                match SCRATCH.with_borrow_mut(|request| self.take_request(request)) {
                    Taken::Answered => {}
                    Taken::Incomplete => break,
                    Taken::Event(event) => return Poll::Ready(event),
                }
            }
            // The answers to pipelined requests leave together, when there is nothing more to read.
            let Some(reader) = &mut self.reader else { return Poll::Ready(Event::Close) };
            if ready!(self.writer.poll_flush(cx)).is_err() {
                return Poll::Ready(Event::Close);
            }
            match reader.poll_fill(cx) {
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(Err(fault @ Fault::OutOfMemory)) => return Poll::Ready(Event::Refuse(fault)),
                Poll::Ready(Ok(0) | Err(_)) => return Poll::Ready(Event::Close),
                Poll::Pending => return self.poll_patience(cx),
            }
        }
    }

    #[inline]
    fn poll_patience(&mut self, cx: &mut Context) -> Poll<Event> {
        let timeouts = &self.pipeline.shared.plan.timeouts;
        let patience = match self.waiting {
            // A request that has arrived, but that the loop has yet to notice, is still answered.
            Waiting::Next if event_loop::is_stopping() && self.writer.socket().is_quiet() => {
                return Poll::Ready(Event::Close);
            }
            Waiting::First if event_loop::is_stopping() => {
                self.wait_for(Waiting::LastCall);
                LAST_CALL
            }
            Waiting::Next => timeouts.idle,
            Waiting::First | Waiting::RestOfHead => timeouts.head,
            Waiting::LastCall => LAST_CALL,
        };
        match ready!(self.timer.poll_client(cx, patience)) {
            fault if self.waiting == Waiting::RestOfHead => Poll::Ready(Event::Refuse(fault)),
            // It is to give way, but its request has just arrived.
            Fault::OutOfMemory if !self.writer.socket().is_quiet() => {
                self.timer.reset();
                self.timer.poll_client(cx, patience).map(|_| Event::Close)
            }
            _ => Poll::Ready(Event::Close),
        }
    }

    #[inline]
    fn wait_for(&mut self, waiting: Waiting) {
        self.waiting = waiting;
        self.timer.reset();
    }

    #[inline]
    fn take_request(&mut self, request: &mut Request) -> Taken {
        let Some(reader) = &mut self.reader else { return Taken::Event(Event::Close) };
        // Some clients end a body with a line break too many (RFC 9112 §2.2).
        if matches!(reader.unread(), [b'\r', b'\n', ..]) {
            reader.consume(2);
            return Taken::Answered;
        }
        let parsed = match http1::parse_request(reader.unread(), request) {
            Ok(Some(parsed)) => parsed,
            Ok(None) => {
                // The time for a head runs from its first byte, however slowly the others follow.
                if self.waiting != Waiting::RestOfHead {
                    self.wait_for(Waiting::RestOfHead);
                }
                return Taken::Incomplete;
            }
            Err(error) => return Taken::Event(Event::Refuse(error.into())),
        };
        reader.consume(parsed.size);
        self.wait_for(Waiting::Next);
        if self.pipeline.catch_up() {
            self.peer.reassess(&self.pipeline.shared.plan);
        }
        let visit = Visit::of(request, self.peer, &self.pipeline.shared.plan);
        let (pipeline, writer) = (&*self.pipeline, &mut self.writer);
        let answer = |hit: Hit| answer_hit(pipeline, writer, hit, request, parsed, visit);
        let taken = if parsed.framing.is_empty() { pipeline.hit(request, &visit, answer) } else { None };
        taken.unwrap_or_else(|| Taken::Event(Event::Request(Box::new((request.clone(), parsed, visit)))))
    }
}

/// `None` if it takes the general way after all.
#[inline]
fn answer_hit(
    pipeline: &Pipeline,
    writer: &mut Writer,
    hit: Hit,
    request: &Request,
    parsed: Parsed,
    visit: Visit,
) -> Option<Taken> {
    let length = Some(hit.body.length()).filter(|length| *length <= MAX_SHORT_CUT)?;
    let sent = if request.method == Method::Head { 0 } else { length };
    let read: Bytes;
    let in_memory: Option<&[u8]> = match &hit.body {
        _ if sent == 0 => Some(&[]),
        OpenBody::Memory(bytes) => Some(bytes),
        OpenBody::File(file, _) if writer.socket().is_encrypted() => {
            read = FileSlice {
                file: file.clone(),
                range: 0..Some(length).filter(|length| *length <= 64 << 10)?,
            }
            .read_if_cached()?;
            Some(&read)
        }
        OpenBody::File(..) => None,
    };
    let goes_on = parsed.keep_alive && !event_loop::is_winding_down();
    let out = writer.buffer();
    http1::write_status_line(out, hit.status);
    hit.write_fields(out);
    http1::write_framing(
        out,
        if hit.status.allows_body() { Framing::Length(length) } else { Framing::Absent },
    );
    end_head(out, request.version, goes_on);
    pipeline.record_hit(visit.client, request, &hit, sent);
    match (in_memory, hit.body) {
        (Some(bytes), _) if bytes.is_empty() || writer.gather(bytes) => {}
        (_, OpenBody::Memory(bytes)) => return Some(Taken::Event(Event::SendBytes(bytes.clone(), goes_on))),
        (Some(bytes), OpenBody::File(..)) => writer.buffer().extend_from_slice(bytes),
        (None, OpenBody::File(file, _)) => {
            return Some(Taken::Event(Event::SendFile(FileSlice { file, range: 0..length }, goes_on)));
        }
    }
    Some(match (goes_on, writer.is_full()) {
        (true, false) => Taken::Answered,
        (true, true) => Taken::Event(Event::Flush),
        (false, _) => Taken::Event(Event::Close),
    })
}

enum Taken {
    Answered,
    Incomplete,
    Event(Event),
}

#[inline]
fn end_head(out: &mut Vec<u8>, version: Version, goes_on: bool) {
    out.extend_from_slice(match (goes_on, version) {
        (true, Version::Http10) => b"Connection: keep-alive\r\n\r\n",
        (true, _) => b"\r\n",
        (false, _) => b"Connection: close\r\n\r\n",
    });
}
