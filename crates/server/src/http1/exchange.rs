//! One request through the whole pipeline, and its response back to an HTTP/1 client.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;
use std::time::Duration;

use forecourt_cache::Reason;
use forecourt_runtime::room;
use forecourt_runtime::{Body, Fault, Reader, SendError, event_loop};
use forecourt_wire::http1::{self, Framing, Parsed};
use forecourt_wire::{Method, Request, ResponseHead, Status, Version, name};

use super::{Connection, end_head, tunnel};
use crate::accept::Seat;
use crate::insight::Counters;
use crate::pipeline::{MAX_INTERIM, REQUEST_COST, Visit};
use crate::{Response, streams};

/// Closing a socket with unread input resets it, which can destroy the response. So after refusing a request, we
/// read on for up to this long: many clients look for a response only when their upload is done.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_secs(2);

/// Where a request's body puts the reader back.
type Lent = Rc<Cell<Option<Reader>>>;

impl Connection {
    /// Says whether the connection goes on.
    pub(super) async fn exchange(
        &mut self,
        mut request: Request,
        parsed: Parsed,
        visit: Visit,
        seat: &Seat,
    ) -> bool {
        let pipeline = self.pipeline.clone();
        let mut charge = room::charge(REQUEST_COST + 2 * request.footprint()).await;
        let lent = (parsed.framing != Framing::Absent).then(Lent::default);
        let body = charge
            .as_ref()
            .ok_or(Fault::OutOfMemory)
            .and_then(|_| self.open_body(&request, &visit, parsed, lent.clone()));
        let (mut response, is_sound) = match body {
            Err(fault) => (pipeline.refuse_for(Some(&request), &fault), false),
            Ok(_) if !settle_expectation(&mut request, &body) => (
                pipeline.refuse(
                    Some(&request),
                    Status(417),
                    Reason::BadRequest,
                    "Only 100-continue can be expected.",
                ),
                false,
            ),
            Ok(body) => (self.await_response(&mut request, body, visit).await, true),
        };
        if let Some(lent) = lent {
            self.reader = self.reader.take().or_else(|| lent.take());
        }
        if !is_sound {
            self.reader = None;
        }
        let _stream = streams::admit(&pipeline, &request, &mut response, charge.as_mut(), seat);
        let mut outcome = response.outcome();
        let goes_on = self.send(&request, response, parsed.keep_alive, &mut outcome.body_bytes).await;
        pipeline.record(visit.client, Some(&request), &outcome);
        goes_on
    }

    /// Answers a head that cannot be read. The connection never goes on, since nobody knows where the next one begins.
    pub(super) async fn refuse(&mut self, fault: Fault) -> bool {
        let response = self.pipeline.refuse_for(None, &fault);
        let mut outcome = response.outcome();
        self.reader = None;
        self.send(&Request::default(), response, false, &mut outcome.body_bytes).await;
        self.pipeline.record(self.peer.address, None, &outcome);
        false
    }

    pub(super) async fn close(&mut self) {
        let may_be_sending = self.reader.take().is_none_or(|reader| !reader.unread().is_empty());
        let socket = self.writer.socket().clone();
        // Under TLS, only its own goodbye tells the end of a body from a broken connection.
        let says_goodbye = may_be_sending || socket.is_encrypted() || self.writer.has_gathered();
        let is_flushed = match says_goodbye && !socket.resets_on_close() {
            true => self.writer.finish().await.is_ok(),
            false => self.writer.flush().await.is_ok(),
        };
        if is_flushed && may_be_sending {
            Reader::new(socket).linger(LINGER, LINGER_SILENCE).await;
        }
    }

    fn open_body(
        &mut self,
        request: &Request,
        visit: &Visit,
        parsed: Parsed,
        lent: Option<Lent>,
    ) -> Result<Option<Body>, Fault> {
        let Some((reader, lent)) = lent.and_then(|lent| Some((self.reader.take()?, lent))) else {
            return Ok(None);
        };
        let mut limits = self.pipeline.body_limits(request, visit);
        if self.peer.is_relay() {
            // The server that took the request holds it to the limit.
            limits.size = u64::MAX;
        }
        reader.into_body(parsed.framing, limits, move |reader| lent.set(Some(reader))).map(Some)
    }

    /// Passes interim responses on while it waits. A client that has gone does not end the wait, unless its request is
    /// still in a queue: others may be waiting for the same fetch, and a purge must be finished.
    async fn await_response(&mut self, request: &mut Request, body: Option<Body>, visit: Visit) -> Response {
        let (writer, count) = (RefCell::new(&mut self.writer), Cell::new(0));
        let (takes_interim, departure) = (request.version == Version::Http11, &self.departure);
        let on_interim = |head: ResponseHead| {
            if takes_interim && count.replace(count.get() + 1) < MAX_INTERIM {
                let write = |out: &mut Vec<u8>| http1::write_response(out, &head, Framing::Absent);
                departure.begin_head(writer.borrow_mut().buffer(), write);
            }
        };
        let has_left = |cx: &mut Context| departure.has_happened(&mut writer.borrow_mut(), cx);
        let mut response = pin!(self.pipeline.respond(request, body, visit, &on_interim, Some(&has_left)));
        poll_fn(|cx| {
            let response = response.as_mut().poll(cx);
            if response.is_pending() {
                // A failure shows again when the response is sent.
                let _ = writer.borrow_mut().poll_flush(cx);
            }
            response
        })
        .await
    }

    /// Says whether the connection goes on.
    async fn send(
        &mut self,
        request: &Request,
        response: Response,
        keep_alive: bool,
        sent: &mut u64,
    ) -> bool {
        let Response { head, body, cache_status, tunnel, .. } = response;
        let is_head = request.method == Method::Head;
        let framing = match body.length() {
            _ if !head.status.allows_body() => Framing::Absent,
            Some(length) => Framing::Length(length),
            None if is_head => Framing::Absent,
            None if request.version == Version::Http11 => Framing::Chunked,
            None => Framing::UntilClose,
        };
        let goes_on = keep_alive
            && self.reader.is_some()
            && framing != Framing::UntilClose
            && !event_loop::is_winding_down();
        let out = self.writer.buffer();
        self.departure.begin_head(out, |out| http1::write_status_line(out, head.status));
        out.extend_from_slice(head.headers.as_bytes());
        cache_status.write_line(out);
        if let Some((origin, patience)) = tunnel {
            out.extend_from_slice(b"Connection: upgrade\r\n\r\n");
            let _endless = Endless::new(&self.pipeline.counters);
            if let Some(client) = &mut self.reader {
                *sent = Box::pin(tunnel::run(client, &mut self.writer, *origin, patience)).await;
            }
            return false;
        }
        http1::write_framing(out, framing);
        end_head(out, request.version, goes_on);
        if is_head || framing == Framing::Absent {
            return self.writer.flush().await.is_ok() && goes_on;
        }
        if framing == Framing::UntilClose {
            // Whatever cuts this body off, be it a timeout, a stop or a crash, must not look like its end.
            self.writer.socket().reset_on_close(true);
        }
        let sending = self.writer.send_body(body, framing, sent);
        let outcome = match &mut self.reader {
            // A quiet stream would never find out by writing that its client has left.
            Some(reader) if head.is_event_stream() => {
                let _endless = Endless::new(&self.pipeline.counters);
                tokio::select! {
                    biased;
                    outcome = sending => outcome,
                    () = reader.closed() => return false,
                }
            }
            _ => sending.await,
        };
        if let Err(SendError::Source(fault)) = &outcome {
            self.pipeline.warn_broken_off(request, fault);
        }
        match (framing, &outcome) {
            (Framing::UntilClose, Ok(())) => self.writer.socket().reset_on_close(false),
            // Lingering would begin with an orderly close.
            (Framing::UntilClose, Err(_)) => self.reader = Some(Reader::new(self.writer.socket().clone())),
            _ => {}
        }
        outcome.is_ok() && goes_on
    }
}

/// False if the client expects something that we cannot give. `Expect` stays only where a body is being held back.
fn settle_expectation(request: &mut Request, body: &Result<Option<Body>, Fault>) -> bool {
    let is_known =
        request.headers.list(name::EXPECT).all(|expected| expected.eq_ignore_ascii_case(b"100-continue"));
    let is_held_back = matches!(body, Ok(Some(body)) if body.as_bytes().is_none());
    if request.version == Version::Http10 || !is_held_back {
        request.headers.remove(name::EXPECT);
    }
    is_known
}

/// Marks a connection that a stop need not wait for.
struct Endless<'a>(&'a Counters);

impl<'a> Endless<'a> {
    fn new(counters: &'a Counters) -> Self {
        counters.endless.fetch_add(1, Relaxed);
        Self(counters)
    }
}

impl Drop for Endless<'_> {
    fn drop(&mut self) {
        self.0.endless.fetch_sub(1, Relaxed);
    }
}
