//! What a request on an HTTP/2 stream and one on an HTTP/3 stream have in common: sending a hit, and being a
//! [`Transport`] for the full path. The two differ only in their [`StreamSender`].

use std::future::poll_fn;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use forecourt_cache::OpenBody;
use forecourt_runtime::{
    Body, BodyLimits, Budget, Fault, FileSlice, Piece, SendError, event_loop, within, within_for_client,
};
use forecourt_wire::{Method, Request, ResponseHead, http1, name};

use super::{ActiveStream, STREAM_WINDOW, convert, heads};
use crate::exchange::{self, Transport};
use crate::pipeline::{Hit, Pending, Pipeline};
use crate::response::{HttpError, Response};
use crate::slot::ConnectionSlot;

/// A longer hit takes the full path, which sends at the pace of the client's window instead of queueing it all at once.
const MAX_FAST_BODY: u64 = 64 << 10;

/// The sending half of a stream. Dropping it before the end resets the stream.
pub trait StreamSender {
    async fn send_interim(&mut self, head: http::Response<()>);
    async fn send_head(&mut self, head: http::Response<()>, is_last: bool) -> Result<(), Fault>;
    /// Waits for space in the client's window, sends as much as fits, and leaves the rest in `bytes`.
    async fn send_some(&mut self, bytes: &mut Bytes, is_last: bool) -> Result<(), Fault>;
    /// Ready once the client is known to have gone.
    fn poll_closed(&mut self, cx: &mut Context) -> Poll<()>;
    /// See [`Transport::charge_buffers_to`].
    fn charge_buffers_to(&mut self, _: &Budget) {}
}

/// One request on a stream of its own.
pub struct StreamTransport<S> {
    pub pipeline: Rc<Pipeline>,
    /// The length that the request states for its body, or what is wrong with its head.
    pub length: Result<Option<u64>, http1::Error>,
    /// The request's body. It is `None` if the stream ended with the head.
    pub body: Option<Body>,
    pub sender: S,
    pub active: ActiveStream,
}

/// A hit's head and body in the form that both protocols take. It is `None` if the hit has to take the full path.
#[inline]
pub fn hit_message(hit: &Hit, budget: &Budget) -> Option<(http::Response<()>, Option<Bytes>)> {
    let sent = hit.body.as_ref().map_or(0, OpenBody::length);
    if sent > MAX_FAST_BODY {
        return None;
    }
    let charge = budget.try_charge_extra(sent as usize + 1024)?;
    let body = match &hit.body {
        None => None,
        Some(OpenBody::Memory(bytes)) => Some(charge.attach_to(Arc::clone(bytes))),
        Some(OpenBody::File(file, _)) => {
            Some(charge.attach_to(FileSlice { file: file.clone(), range: 0..sent }.read_if_cached()?))
        }
    };
    Some((heads::of(hit), body))
}

impl<S: StreamSender> StreamTransport<S> {
    /// Answers the request on the full path.
    pub async fn run(mut self, mut request: Request, mut pending: Box<Pending>) {
        exchange::run(&self.pipeline.clone(), &mut self, &mut request, &mut pending).await;
    }

    /// Sends what [`hit_message`] has made.
    pub async fn send_hit(mut self, head: http::Response<()>, body: Option<Bytes>) {
        let mut outcome = self.send_head(head, body.is_none()).await;
        if let (Ok(()), Some(body)) = (&outcome, body) {
            outcome = self.send_all(body, true).await;
        }
        if outcome.is_err() {
            self.active.0.note_reset();
        }
    }

    async fn send_head(&mut self, head: http::Response<()>, is_last: bool) -> Result<(), Fault> {
        within_for_client(self.pipeline.shared.plan.timeouts.send, self.sender.send_head(head, is_last))
            .await?
    }

    async fn send_all(&mut self, mut bytes: Bytes, is_last: bool) -> Result<(), Fault> {
        loop {
            let sending = self.sender.send_some(&mut bytes, is_last);
            within_for_client(self.pipeline.shared.plan.timeouts.send, sending).await??;
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }

    async fn send_response(
        &mut self,
        request: &Request,
        response: Response,
        sent: &mut u64,
    ) -> Result<(), SendError> {
        let Response { head, mut body, cache_status, .. } = response;
        let length = body.length();
        let mut lines = head.headers.as_bytes().to_vec();
        cache_status.write_line(&mut lines);
        let mut is_last = request.method == Method::Head || !head.status.allows_body() || length == Some(0);
        self.send_head(convert::response(head.status, &lines.into(), length), is_last).await?;
        let is_endless = head.is_event_stream();
        while !is_last {
            let next = tokio::select! {
                biased;
                next = body.bytes() => next.map_err(SendError::Source)?,
                () = poll_fn(|cx| self.sender.poll_closed(cx)) => return Err(exchange::client_left()),
                () = event_loop::stopping(), if is_endless => None,
            };
            is_last = next.as_ref().is_none_or(|bytes| Some(*sent + bytes.len() as u64) == length);
            let bytes = next.unwrap_or_default();
            *sent += bytes.len() as u64;
            // The bytes count against the budget until the protocol's own buffers have let go of them.
            let charge = self.pipeline.shared.budget.charge(bytes.len().min(64 << 10));
            self.send_all(charge.attach_to(bytes), is_last).await?;
        }
        Ok(())
    }
}

impl<S: StreamSender> Transport for StreamTransport<S> {
    fn slot(&self) -> Option<impl Deref<Target = ConnectionSlot> + use<S>> {
        self.active.0.slot.upgrade()
    }

    fn upload_window(&self, request: &Request) -> usize {
        if self.body.is_none() || matches!(request.method, Method::Get | Method::Head) {
            return 0;
        }
        self.length.ok().flatten().unwrap_or(u64::MAX).min(STREAM_WINDOW.into()) as usize
    }

    async fn open_body(
        &mut self,
        request: &mut Request,
        limits: impl FnOnce(&Request) -> BodyLimits,
    ) -> Result<Option<Body>, HttpError> {
        let opened = match (self.length, self.body.take()) {
            (Ok(None), None) => Ok(None),
            (Ok(length), body) => Box::pin(open_body(request, length, body, limits(request))).await,
            (Err(error), _) => Err(error.into()),
        };
        opened.map_err(|fault| HttpError::of_fault(&fault, &self.pipeline.shared.log))
    }

    async fn send_interim(&mut self, head: ResponseHead) {
        let head = convert::response(head.status, &Bytes::copy_from_slice(head.headers.as_bytes()), None);
        within(self.pipeline.shared.plan.timeouts.send, self.sender.send_interim(head)).await;
    }

    fn has_left(&mut self, cx: &mut Context) -> bool {
        self.sender.poll_closed(cx).is_ready()
    }

    fn charge_buffers_to(&mut self, budget: &Budget) {
        self.sender.charge_buffers_to(budget);
    }

    async fn send(&mut self, request: &Request, response: Response, sent: &mut u64) -> Result<(), SendError> {
        let outcome = self.send_response(request, response, sent).await;
        if matches!(outcome, Err(SendError::Peer(_))) {
            self.active.0.note_reset();
        }
        outcome
    }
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
    let pieces = futures_util::stream::try_unfold(
        (body.unwrap_or_else(Body::empty), 0),
        move |(mut body, received)| async move {
            let piece = within_for_client(limits.timeout, body.piece()).await??;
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
    body.buffer_arrived(64 << 10).await.map(Some)
}
