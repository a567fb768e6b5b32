//! One request on a stream of its own, through the whole pipeline and back.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use forecourt_runtime::{
    Body, BodyLimits, Budget, Fault, Piece, SendError, event_loop, room, within, within_for_client,
};
use forecourt_wire::{Method, Request, ResponseHead, http1, name};

use super::{Active, STREAM_WINDOW, convert};
use crate::pipeline::{MAX_INTERIM, REQUEST_COST, Visit};
use crate::{Pipeline, Response, streams};

/// The sending half of a stream. Dropping it before the end resets the stream.
pub trait Outlet {
    async fn send_interim(&mut self, head: http::Response<()>);
    async fn send_head(&mut self, head: http::Response<()>, is_last: bool) -> Result<(), Fault>;
    /// Sends some of the bytes, or all, as soon as the client has room, and leaves the others.
    async fn send_some(&mut self, bytes: &mut Bytes, is_last: bool) -> Result<(), Fault>;
    /// Ready once the client is known to have gone.
    fn poll_closed(&mut self, cx: &mut Context) -> Poll<()>;
    /// Names another budget for whatever stays charged between two pieces of the body.
    fn charge_buffers_to(&mut self, _: &Budget) {}
}

pub struct Incoming {
    pub request: Request,
    pub visit: Visit,
    /// The length that it states, unless its head is faulty.
    pub length: Result<Option<u64>, http1::Error>,
    /// `None` if the stream ended with the head.
    pub body: Option<Body>,
}

pub async fn run(pipeline: Rc<Pipeline>, incoming: Incoming, mut outlet: impl Outlet, active: Active) {
    let Incoming { mut request, visit, length, body } = incoming;
    let has_body = body.is_some() && !matches!(request.method, Method::Get | Method::Head);
    let sent_ahead =
        if has_body { length.ok().flatten().unwrap_or(u64::MAX).min(STREAM_WINDOW.into()) } else { 0 };
    let mut charge = room::charge(REQUEST_COST + 2 * request.footprint() + sent_ahead as usize).await;
    let body = match (&charge, length) {
        (None, _) => Err(Fault::OutOfMemory),
        (_, Err(error)) => Err(error.into()),
        (_, Ok(length)) => open_body(&request, length, body, pipeline.body_limits(&request, &visit)).await,
    };
    let mut response = match body {
        Ok(body) => await_response(&pipeline, &mut request, body, visit, &mut outlet).await,
        Err(fault) => pipeline.refuse_for(Some(&request), &fault),
    };
    let seat = if response.body.is_at_hand() { None } else { active.0.seat.upgrade() };
    let stream = seat
        .as_ref()
        .and_then(|seat| streams::admit(&pipeline, &request, &mut response, charge.as_mut(), seat));
    if stream.is_some() {
        outlet.charge_buffers_to(&pipeline.shared.streams.budget);
    }
    let mut outcome = response.outcome();
    match send(&pipeline, &request, response, &mut outlet, &mut outcome.body_bytes).await {
        Ok(()) => {}
        Err(SendError::Source(fault)) => pipeline.warn_broken_off(&request, &fault),
        Err(SendError::Peer(_)) => active.0.note_reset(),
    }
    pipeline.record(visit.client, Some(&request), &outcome);
}

/// Holds the body to its limits, and to its stated length: an HTTP/1 origin would take any excess for a request.
async fn open_body(
    request: &Request,
    length: Option<u64>,
    body: Option<Body>,
    limits: BodyLimits,
) -> Result<Option<Body>, Fault> {
    if length.is_some_and(|length| length > limits.size) {
        return Err(Fault::TooLarge);
    }
    if body.is_none() && length.is_none() {
        return Ok(None);
    }
    let pieces = futures_util::stream::try_unfold(
        (body.unwrap_or_else(Body::empty), 0),
        move |(mut body, received)| async move {
            let piece = within_for_client(limits.patience, body.piece()).await??;
            let received = received + piece.as_ref().map_or(0, Piece::len);
            match length {
                Some(length) if received > length || (piece.is_none() && received < length) => {
                    Err(http1::Error::Length.into())
                }
                _ if received > limits.size => Err(Fault::TooLarge),
                _ => Ok(piece.map(|piece| (piece, (body, received)))),
            }
        },
    );
    let mut body = Body::new(length, pieces);
    let is_upload = matches!(request.method.as_str(), "POST" | "PUT" | "PATCH");
    let is_unlikely = length.is_none() && !is_upload && !request.headers.has(name::EXPECT);
    if is_unlikely || length == Some(0) {
        // The end of the stream may come a moment after its head.
        let Some(piece) = body.piece().await? else { return Ok((!is_unlikely).then(Body::empty)) };
        body.put_back(piece);
    }
    body.settle(64 << 10).await.map(Some)
}

async fn await_response(
    pipeline: &Rc<Pipeline>,
    request: &mut Request,
    body: Option<Body>,
    visit: Visit,
    outlet: &mut impl Outlet,
) -> Response {
    let (queue, count) = (RefCell::new(VecDeque::new()), Cell::new(0));
    let on_interim = |head: ResponseHead| {
        if count.replace(count.get() + 1) < MAX_INTERIM {
            queue.borrow_mut().push_back(head);
        }
    };
    // The pipeline and the loop below take turns, so each finds the outlet here.
    let outlet = RefCell::new(Some(outlet));
    let has_left = |cx: &mut Context| {
        outlet.borrow_mut().as_mut().is_some_and(|outlet| outlet.poll_closed(cx).is_ready())
    };
    let mut responding = pin!(pipeline.respond(request, body, visit, &on_interim, Some(&has_left)));
    let mut response = None;
    loop {
        poll_fn(|cx| {
            response =
                if let Poll::Ready(response) = responding.as_mut().poll(cx) { Some(response) } else { None };
            if response.is_some() || !queue.borrow().is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        for head in queue.take() {
            let head = convert::response(head.status, &Bytes::copy_from_slice(head.headers.as_bytes()), None);
            let Some(borrowed) = outlet.take() else { continue };
            within(pipeline.shared.plan.timeouts.send, borrowed.send_interim(head)).await;
            outlet.replace(Some(borrowed));
        }
        if let Some(response) = response.take() {
            return response;
        }
    }
}

async fn send(
    pipeline: &Pipeline,
    request: &Request,
    response: Response,
    outlet: &mut impl Outlet,
    sent: &mut u64,
) -> Result<(), SendError> {
    let Response { head, mut body, cache_status, .. } = response;
    let (patience, length) = (pipeline.shared.plan.timeouts.send, body.length());
    let mut lines = head.headers.as_bytes().to_vec();
    cache_status.write_line(&mut lines);
    let mut is_last = request.method == Method::Head || !head.status.allows_body() || length == Some(0);
    within_for_client(
        patience,
        outlet.send_head(convert::response(head.status, &lines.into(), length), is_last),
    )
    .await??;
    let is_endless = head.is_event_stream();
    while !is_last {
        let next = tokio::select! {
            biased;
            next = body.bytes() => next.map_err(SendError::Source)?,
            () = poll_fn(|cx| outlet.poll_closed(cx)) => return Err(Fault::from(std::io::Error::from(std::io::ErrorKind::ConnectionReset)).into()),
            () = event_loop::stopping(), if is_endless => None,
        };
        is_last = next.as_ref().is_none_or(|bytes| Some(*sent + bytes.len() as u64) == length);
        let bytes = next.unwrap_or_default();
        *sent += bytes.len() as u64;
        // It counts until the protocol's own buffers have let go of it.
        let mut bytes = pipeline.shared.budget.charge(bytes.len().min(64 << 10)).attach_to(bytes);
        loop {
            within_for_client(patience, outlet.send_some(&mut bytes, is_last)).await??;
            if bytes.is_empty() {
                break;
            }
        }
    }
    Ok(())
}
