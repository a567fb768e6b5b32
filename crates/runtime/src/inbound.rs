//! The body of an HTTP/1 message that is arriving on a connection.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use forecourt_wire::http1::{BodyDecoder, Framing};
use futures_util::Stream;

use crate::{Body, Fault, Piece, Reader, Timer};

/// The largest size in bytes, and the longest silence, that an incoming body may have.
#[derive(Clone, Copy)]
pub struct BodyLimits {
    pub size: u64,
    /// The longest wait for the next bytes.
    pub timeout: Duration,
}

impl Reader {
    /// Reads a body. As soon as its last byte is in, `on_end` gets the reader back, for the next message.
    ///
    /// A body that has arrived whole comes as bytes, with its length known. An error means that the part which has
    /// arrived is already faulty.
    pub fn into_body(
        self,
        framing: Framing,
        limits: BodyLimits,
        on_end: impl FnOnce(Reader) + Unpin + 'static,
    ) -> Result<Body, Fault> {
        if framing.length().is_some_and(|length| length > limits.size) {
            return Err(Fault::TooLarge);
        }
        let decoder = BodyDecoder::new(framing);
        let mut inbound = Inbound { open: Some((self, on_end)), decoder, limits, timer: Timer::default() };
        let arrived = inbound.decode()?;
        if inbound.open.is_none() {
            return Ok(arrived.into());
        }
        let mut body = Body::new(framing.length(), inbound);
        body.put_back(Piece::Bytes(arrived));
        Ok(body)
    }
}

struct Inbound<F> {
    open: Option<(Reader, F)>,
    decoder: BodyDecoder,
    limits: BodyLimits,
    timer: Timer,
}

impl<F: FnOnce(Reader)> Inbound<F> {
    /// Decodes all the body's content among the reader's unread bytes.
    fn decode(&mut self) -> Result<Bytes, Fault> {
        let Some((reader, _)) = &mut self.open else { return Ok(Bytes::new()) };
        let mut content = reader.take(self.decoder.decode(reader.unread())?.content);
        let mut joined = Vec::new();
        while !self.decoder.is_done() && !reader.unread().is_empty() {
            let decoded = self.decoder.decode(reader.unread())?;
            if !decoded.content.is_empty() {
                joined.extend_from_slice(&std::mem::take(&mut content));
                joined.extend_from_slice(&reader.unread()[decoded.content]);
            }
            reader.consume(decoded.consumed);
        }
        let content = if joined.is_empty() { content } else { joined.into() };
        self.limits.size = self.limits.size.checked_sub(content.len() as u64).ok_or(Fault::TooLarge)?;
        if let Some((reader, on_end)) = self.open.take_if(|_| self.decoder.is_done()) {
            on_end(reader);
        }
        Ok(content)
    }
}

impl<F: FnOnce(Reader) + Unpin> Stream for Inbound<F> {
    type Item = Result<Piece, Fault>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        while let Some((reader, _)) = &mut this.open {
            let filled = reader.poll_fill(cx);
            if ready!(this.timer.watch(cx, this.limits.timeout, filled))? == 0 {
                this.decoder.close()?;
            }
            let content = this.decode()?;
            if !content.is_empty() {
                return Poll::Ready(Some(Ok(Piece::Bytes(content))));
            }
        }
        Poll::Ready(None)
    }
}
