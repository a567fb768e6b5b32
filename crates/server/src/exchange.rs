//! One request on the full path, from its head to the end of its response, for HTTP/1, HTTP/2 and HTTP/3 alike.
//!
//! A protocol implements [`Transport`], which only moves messages. [`run`] charges the request's memory, has the
//! pipeline answer it, and logs it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};

use forecourt_cache::Reason;
use forecourt_runtime::{Body, BodyLimits, Budget, Fault, SendError, load_shedding};
use forecourt_wire::{Method, Request, ResponseHead};

use crate::error_log;
use crate::insight::RequestOutcome;
use crate::pipeline::{Pending, Pipeline, REQUEST_COST, record};
use crate::request_id;
use crate::response::{HttpError, Response};
use crate::slot::ConnectionSlot;

/// Further 1xx responses to one request are dropped.
const MAX_INTERIM: usize = 16;

/// How one protocol carries one request's body and its response.
pub trait Transport {
    /// The connection's slot, unless the connection has closed.
    fn slot(&self) -> Option<impl Deref<Target = ConnectionSlot> + use<Self>>;
    /// How many bytes of its body the client may send before we read any.
    fn upload_window(&self, _: &Request) -> usize {
        0
    }
    /// The request's body, if it has one. `limits` is called only then, because it may have to route the request.
    async fn open_body(
        &mut self,
        request: &mut Request,
        limits: impl FnOnce(&Request) -> BodyLimits,
    ) -> Result<Option<Body>, HttpError>;
    async fn send_interim(&mut self, head: ResponseHead);
    /// Sends on whatever is buffered, while the response is awaited.
    fn flush(&mut self, _: &mut Context) {}
    /// Whether the client is known to have gone. It may arrange a wake-up for when it goes.
    fn has_left(&mut self, cx: &mut Context) -> bool;
    /// Names another budget for whatever stays charged between two pieces of the response's body.
    fn charge_buffers_to(&mut self, _: &Budget) {}
    /// Sends the response, and adds the bytes of its body to `sent`.
    async fn send(&mut self, request: &Request, response: Response, sent: &mut u64) -> Result<(), SendError>;
}

/// Answers a request that the fast path has left pending.
pub async fn run(
    pipeline: &Rc<Pipeline>,
    transport: &mut impl Transport,
    request: &mut Request,
    pending: &mut Pending,
) {
    let shared = &*pipeline.shared;
    request_id::ensure(request);
    let (site, client) = (pipeline.site_of(request, pending), pending.client.address);
    let mut charge =
        load_shedding::charge(REQUEST_COST + 2 * request.footprint() + transport.upload_window(request))
            .await;
    let body = match charge {
        Some(_) => transport.open_body(request, |request| pipeline.body_limits(request, pending)).await,
        None => Err(HttpError::of_fault(&Fault::OutOfMemory, &shared.log)),
    };
    let mut response = match body {
        Ok(body) => {
            // The pipeline's callbacks and `await_response` take turns with the transport.
            let (transport, interim) = (RefCell::new(Some(&mut *transport)), Interim::default());
            let on_interim = |head| interim.push(head);
            let has_left =
                |cx: &mut Context| transport.borrow_mut().as_mut().is_some_and(|own| own.has_left(cx));
            let responding = pin!(pipeline.respond(request, pending, body, &on_interim, Some(&has_left)));
            await_response(responding, &transport, &interim).await
        }
        Err(error) => pipeline.refuse(request, error),
    };

    let mut _stream = None;
    if is_stream(request, &response)
        && let Some(slot) = transport.slot()
    {
        match shared.streams.open(slot, charge.as_mut(), &shared.budget) {
            Ok(stream) => {
                _stream = Some(stream);
                transport.charge_buffers_to(&shared.streams.budget);
            }
            Err(limit) => {
                let cause = format_args!("a WebSocket or event stream was refused, because {limit}");
                pipeline.warn(request, Reason::Overloaded, cause);
                let text = "Too many streams are open just now. Please try again in a moment.";
                response = pipeline.refuse(request, HttpError::new(503, Reason::Overloaded, text));
            }
        }
    }
    let mut outcome = outcome_of(&response);
    if let Err(SendError::Source(fault)) = transport.send(request, response, &mut outcome.body_bytes).await {
        error_log::warn_broken_off(&shared.log, request, &fault);
    }
    record::request(pipeline, site, client, Some(request), &outcome);
}

/// What the logs say of a response of which no body has been sent yet.
pub fn outcome_of(response: &Response) -> RequestOutcome {
    RequestOutcome {
        status: response.head.status,
        cache: response.cache_status,
        wait: response.wait,
        body_bytes: 0,
    }
}

/// The 1xx responses that have yet to be sent.
#[derive(Default)]
struct Interim {
    heads: RefCell<Vec<ResponseHead>>,
    count: Cell<usize>,
}

impl Interim {
    fn push(&self, head: ResponseHead) {
        if self.count.replace(self.count.get() + 1) < MAX_INTERIM {
            self.heads.borrow_mut().push(head);
        }
    }
}

/// Sends 1xx responses on while it waits. A client that has gone does not end the wait, unless its request is still in
/// a queue: others may be waiting for the same fetch, and a purge must be finished.
async fn await_response(
    mut responding: Pin<&mut impl Future<Output = Response>>,
    transport: &RefCell<Option<&mut impl Transport>>,
    interim: &Interim,
) -> Response {
    loop {
        let response = poll_fn(|cx| match responding.as_mut().poll(cx) {
            Poll::Ready(response) => Poll::Ready(Some(response)),
            Poll::Pending if interim.heads.borrow().is_empty() => {
                transport.borrow_mut().iter_mut().for_each(|own| own.flush(cx));
                Poll::Pending
            }
            Poll::Pending => Poll::Ready(None),
        })
        .await;
        for head in interim.heads.take() {
            let Some(own) = transport.take() else { continue };
            Box::pin(own.send_interim(head)).await;
            transport.replace(Some(own));
        }
        if let Some(response) = response {
            return response;
        }
    }
}

/// Whether the response is a WebSocket or an event stream, and so may stay open for hours.
#[inline]
fn is_stream(request: &Request, response: &Response) -> bool {
    response.tunnel.is_some()
        || (!response.body.is_buffered() && request.method != Method::Head && response.head.is_event_stream())
}

/// The error with which a transport gives up on a client that has gone.
pub fn client_left() -> SendError {
    SendError::Peer(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into())
}
