//! HTTP/1 as a [`Transport`] for the full path: the framing of bodies, `Expect`, tunnels, and whether the connection
//! can take another request.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;

use forecourt_cache::Reason;
use forecourt_runtime::{Body, BodyLimits, Fault, Reader, SendError, event_loop};
use forecourt_wire::http1::{self, Framing, ParsedHead};
use forecourt_wire::{Method, Request, ResponseHead, Version, name};

use super::{Http1Connection, Incoming, end_head, tunnel};
use crate::exchange::{self, Transport};
use crate::insight::Counters;
use crate::pipeline::record;
use crate::response::{HttpError, Response};
use crate::slot::ConnectionSlot;

/// One request on a connection.
struct Http1Transport<'a> {
    connection: &'a mut Http1Connection,
    slot: &'a ConnectionSlot,
    version: Version,
    framing: Framing,
    /// Whether the connection can take another request, as far as is known yet.
    keep_alive: bool,
    /// Whether the request's body could be opened. If not, the start of the next request is unknown.
    is_framed: bool,
    /// The request's body borrows the connection's reader, and puts it here when it has been read to its end.
    returned_reader: Option<Rc<Cell<Option<Reader>>>>,
}

/// Answers a request on the full path, and returns whether the connection can take another.
pub async fn run(
    connection: &mut Http1Connection,
    slot: &ConnectionSlot,
    mut incoming: Box<Incoming>,
) -> bool {
    let pipeline = connection.pipeline.clone();
    let Incoming { ref mut request, parsed: ParsedHead { framing, keep_alive, .. }, ref mut pending } =
        *incoming;
    let mut transport =
        Http1Transport { framing, keep_alive, ..Http1Transport::new(connection, slot, request) };
    exchange::run(&pipeline, &mut transport, request, pending).await;
    transport.keep_alive
}

/// Answers a head that cannot be read. The connection has to be closed afterwards.
pub async fn refuse(connection: &mut Http1Connection, slot: &ConnectionSlot, fault: Fault) {
    let (pipeline, request) = (connection.pipeline.clone(), Request::default());
    let response =
        HttpError::of_fault(&fault, &pipeline.shared.log).into_response(&pipeline.shared.plan, None);
    let mut outcome = exchange::outcome_of(&response);
    let _ = Http1Transport::new(connection, slot, &request)
        .send(&request, response, &mut outcome.body_bytes)
        .await;
    record::request(&pipeline, None, connection.peer.address, None, &outcome);
}

impl<'a> Http1Transport<'a> {
    fn new(connection: &'a mut Http1Connection, slot: &'a ConnectionSlot, request: &Request) -> Self {
        let (version, framing, returned_reader) = (request.version, Framing::Absent, None);
        Self { connection, slot, version, framing, keep_alive: false, is_framed: false, returned_reader }
    }
}

impl<'a> Transport for Http1Transport<'a> {
    fn slot(&self) -> Option<impl Deref<Target = ConnectionSlot> + use<'a>> {
        Some(self.slot)
    }

    async fn open_body(
        &mut self,
        request: &mut Request,
        limits: impl FnOnce(&Request) -> BodyLimits,
    ) -> Result<Option<Body>, HttpError> {
        let mut body = None;
        if let Some(reader) = self.connection.reader.take_if(|_| self.framing != Framing::Absent) {
            let mut limits = limits(request);
            if self.connection.peer.is_relay() {
                // The retired server that accepted the request enforces the limit.
                limits.size = u64::MAX;
            }
            let returned = self.returned_reader.insert(Rc::default()).clone();
            let opened = reader.into_body(self.framing, limits, move |reader| returned.set(Some(reader)));
            body = Some(
                opened.map_err(|fault| HttpError::of_fault(&fault, &self.connection.pipeline.shared.log))?,
            );
        }
        if !request.headers.list(name::EXPECT).all(|expected| expected.eq_ignore_ascii_case(b"100-continue"))
        {
            return Err(HttpError::new(417, Reason::BadRequest, "Only 100-continue can be expected."));
        }
        // `Expect` is passed on only if the client is really holding its body back.
        if request.version == Version::Http10 || body.as_ref().is_none_or(Body::is_buffered) {
            request.headers.remove(name::EXPECT);
        }
        self.is_framed = true;
        Ok(body)
    }

    async fn send_interim(&mut self, head: ResponseHead) {
        if self.version == Version::Http11 {
            let write = |out: &mut Vec<u8>| http1::write_response(out, &head, Framing::Absent);
            self.connection.close_probe.begin_head(self.connection.writer.buffer(), write);
        }
    }

    fn flush(&mut self, cx: &mut Context) {
        if self.connection.writer.has_gathered() {
            // A failure shows again when the response is sent.
            let _ = self.connection.writer.poll_flush(cx);
        }
    }

    fn has_left(&mut self, cx: &mut Context) -> bool {
        self.connection.close_probe.has_client_left(&mut self.connection.writer, cx)
    }

    async fn send(&mut self, request: &Request, response: Response, sent: &mut u64) -> Result<(), SendError> {
        let Http1Connection { pipeline, reader, writer, close_probe, .. } = &mut *self.connection;
        if !self.is_framed {
            *reader = None;
        } else if let Some(returned) = self.returned_reader.take() {
            *reader = returned.take();
        }
        let Response { head, body, cache_status, tunnel, .. } = response;
        let is_head = request.method == Method::Head;
        let framing = match body.length() {
            _ if !head.status.allows_body() => Framing::Absent,
            Some(length) => Framing::Length(length),
            None if is_head => Framing::Absent,
            None if request.version == Version::Http11 => Framing::Chunked,
            None => Framing::UntilClose,
        };
        // Until the response is out, any early return ends the connection.
        let keep_alive = std::mem::take(&mut self.keep_alive)
            && reader.is_some()
            && framing != Framing::UntilClose
            && !event_loop::is_winding_down();
        let out = writer.buffer();
        close_probe.begin_head(out, |out| http1::write_status_line(out, head.status));
        out.extend_from_slice(head.headers.as_bytes());
        cache_status.write_line(out);
        if let Some((origin, timeout)) = tunnel {
            out.extend_from_slice(b"Connection: upgrade\r\n\r\n");
            let _endless = EndlessGuard::new(&pipeline.counters);
            if let Some(client) = reader {
                *sent = Box::pin(tunnel::run(client, writer, *origin, timeout)).await;
            }
            return Ok(());
        }
        http1::write_framing(out, framing);
        end_head(out, request.version, keep_alive);
        if is_head || framing == Framing::Absent {
            writer.flush().await?;
        } else if framing == Framing::UntilClose || head.is_event_stream() {
            Box::pin(send_open_ended(self.connection, body, framing, head.is_event_stream(), sent)).await?;
        } else {
            writer.send_body(body, framing, sent).await?;
        }
        self.keep_alive = keep_alive;
        Ok(())
    }
}

/// Sends a body that is an event stream, or whose end is the end of the connection.
async fn send_open_ended(
    connection: &mut Http1Connection,
    body: Body,
    framing: Framing,
    is_event_stream: bool,
    sent: &mut u64,
) -> Result<(), SendError> {
    let Http1Connection { pipeline, reader, writer, .. } = connection;
    if framing == Framing::UntilClose {
        // Whatever cuts this body off, be it a timeout, a stop or a crash, must not look like its end.
        writer.socket().reset_on_close(true);
    }
    let sending = writer.send_body(body, framing, sent);
    let outcome = match reader {
        // A quiet stream would never find out by writing that its client has left.
        Some(reader) if is_event_stream => {
            let _endless = EndlessGuard::new(&pipeline.counters);
            tokio::select! {
                biased;
                outcome = sending => outcome,
                () = reader.closed() => return Err(exchange::client_left()),
            }
        }
        _ => sending.await,
    };
    match (framing, &outcome) {
        (Framing::UntilClose, Ok(())) => writer.socket().reset_on_close(false),
        // With an empty reader the connection is closed without lingering, which would begin with an orderly close.
        (Framing::UntilClose, Err(_)) => *reader = Some(Reader::new(writer.socket().clone())),
        _ => {}
    }
    outcome
}

/// Marks a connection that a stop need not wait for.
struct EndlessGuard<'a>(&'a Counters);

impl<'a> EndlessGuard<'a> {
    fn new(counters: &'a Counters) -> Self {
        counters.endless.fetch_add(1, Relaxed);
        Self(counters)
    }
}

impl Drop for EndlessGuard<'_> {
    fn drop(&mut self) {
        self.0.endless.fetch_sub(1, Relaxed);
    }
}
