//! Streamed message bodies, from memory, a file or a connection.
//!
//! Nothing is read until the consumer asks for it, which is the only back-pressure that the server needs.

use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use rustix::io::{Errno, ReadWriteFlags};

use crate::{Fault, ThreadPool, event_loop, within};

/// How much of a file is brought into memory at a time.
const READ_SIZE: u64 = 64 << 10;

/// One part of a body. A piece is never empty.
#[derive(Clone)]
pub enum Piece {
    Bytes(Bytes),
    File(FileSlice),
}

/// Part of a file that is never written again, so that the kernel can send it without a copy.
#[derive(Clone)]
pub struct FileSlice {
    pub file: Arc<File>,
    pub range: Range<u64>,
}

impl FileSlice {
    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// Reads the bytes if they are all in the kernel's page cache, so that the read does not block.
    pub fn read_if_cached(&self) -> Option<Bytes> {
        let mut bytes = vec![0; self.len() as usize];
        let count = rustix::io::preadv2(
            &*self.file,
            &mut [IoSliceMut::new(&mut bytes)],
            self.range.start,
            ReadWriteFlags::NOWAIT,
        );
        (count == Ok(bytes.len())).then(|| bytes.into())
    }

    /// Whether sending the slice would wait for the disk. Only its first and last byte are tested.
    pub fn needs_disk(&self) -> bool {
        let is_absent = |at| {
            let flags = ReadWriteFlags::NOWAIT;
            rustix::io::preadv2(&*self.file, &mut [IoSliceMut::new(&mut [0])], at, flags) == Err(Errno::AGAIN)
        };
        !self.is_empty() && (is_absent(self.range.start) || is_absent(self.range.end - 1))
    }

    /// Splits up to `length` bytes off the front of the slice.
    pub(crate) fn take_front(&mut self, length: u64) -> Self {
        let range = self.range.start..self.range.end.min(self.range.start + length);
        self.range.start = range.end;
        Self { file: self.file.clone(), range }
    }
}

impl Piece {
    pub fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(slice) => slice.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

type Pieces = Pin<Box<dyn Stream<Item = Result<Piece, Fault>>>>;

/// The body of a request or a response, as a stream of pieces.
pub struct Body {
    length: Option<u64>,
    /// A piece that has already been read, and comes before `rest`.
    first: Option<Piece>,
    rest: Option<Pieces>,
}

impl Body {
    pub fn empty() -> Self {
        Self { length: Some(0), first: None, rest: None }
    }

    /// Makes a body from a stream. If a length is given, the pieces must add up to it or end in an error.
    pub fn new(length: Option<u64>, pieces: impl Stream<Item = Result<Piece, Fault>> + 'static) -> Self {
        Self { length, first: None, rest: Some(Box::pin(pieces)) }
    }

    /// Joins several bodies into one.
    pub fn concat(parts: Vec<Body>) -> Self {
        let length = parts.iter().map(Body::length).sum();
        Self::new(length, futures_util::stream::iter(parts).flatten())
    }

    /// The whole length, if it was known at the start.
    pub fn length(&self) -> Option<u64> {
        self.length
    }

    /// The whole body, if it is in memory already.
    pub fn as_bytes(&self) -> Option<Bytes> {
        match (&self.first, &self.rest) {
            (None, None) => Some(Bytes::new()),
            (Some(Piece::Bytes(bytes)), None) => Some(bytes.clone()),
            _ => None,
        }
    }

    /// Whether the whole body is in memory or in a file, with nothing left to wait for.
    #[inline]
    pub fn is_buffered(&self) -> bool {
        self.rest.is_none()
    }

    /// Returns a second handle to the same content, if the body is buffered.
    pub fn duplicate(&self) -> Option<Self> {
        self.is_buffered().then(|| Self { length: self.length, first: self.first.clone(), rest: None })
    }

    /// Reads a body that is known to be small into memory. Whatever has not arrived within `timeout` stays streamed.
    pub async fn buffer_all(mut self, timeout: Duration) -> Result<Self, Fault> {
        let length = self.length.unwrap_or(0) as usize;
        let Some(charge) = event_loop::with_budget(|budget| budget.try_charge_extra(length)) else {
            return Ok(self);
        };
        let mut arrived = Vec::with_capacity(length);
        let all = async {
            while let Some(bytes) = self.bytes().await? {
                arrived.extend_from_slice(&bytes);
            }
            Ok::<_, Fault>(())
        };
        within(timeout, all).await.transpose()?;
        self.put_back(Piece::Bytes(charge.attach_to(arrived)));
        Ok(self)
    }

    /// Buffers what has already arrived, up to about `limit` bytes. If that is the whole body, it then has a length. An
    /// error means that the part which has arrived is faulty.
    pub async fn buffer_arrived(mut self, limit: usize) -> Result<Self, Fault> {
        let mut arrived = Vec::new();
        while arrived.len() < limit && self.rest.is_some() {
            match std::future::poll_fn(|cx| Poll::Ready(self.poll_piece(cx))).await? {
                Poll::Ready(Some(Piece::Bytes(bytes))) => arrived.extend_from_slice(&bytes),
                Poll::Ready(Some(piece)) => {
                    self.put_back(piece);
                    return Ok(Self {
                        length: self.length,
                        ..Self::concat(vec![Bytes::from(arrived).into(), self])
                    });
                }
                Poll::Ready(None) => return Ok(Bytes::from(arrived).into()),
                Poll::Pending => break,
            }
        }
        if !arrived.is_empty() {
            self.put_back(Piece::Bytes(arrived.into()));
        }
        Ok(self)
    }

    /// Keeps `guard` until the body has ended or is dropped.
    pub fn holding(mut self, guard: impl Sized + 'static) -> Self {
        self.rest = self.rest.map(|rest| -> Pieces {
            Box::pin(rest.inspect(move |_| {
                let _held = &guard;
            }))
        });
        self
    }

    pub fn poll_piece(&mut self, cx: &mut Context) -> Poll<Result<Option<Piece>, Fault>> {
        if let Some(piece) = self.first.take() {
            return Poll::Ready(Ok(Some(piece)));
        }
        let Some(rest) = &mut self.rest else { return Poll::Ready(Ok(None)) };
        let next = std::task::ready!(rest.as_mut().poll_next(cx));
        if next.is_none() {
            self.rest = None;
        }
        Poll::Ready(next.transpose())
    }

    /// Ready when the next read would not have to wait for the source.
    pub fn poll_ready(&mut self, cx: &mut Context) -> Poll<()> {
        match std::task::ready!(self.poll_piece(cx)) {
            Ok(piece) => self.first = piece,
            Err(fault) => self.rest = Some(Box::pin(futures_util::stream::iter([Err(fault)]))),
        }
        Poll::Ready(())
    }

    /// Reads the next piece, or `None` at the end of the body.
    pub async fn piece(&mut self) -> Result<Option<Piece>, Fault> {
        std::future::poll_fn(|cx| self.poll_piece(cx)).await
    }

    /// Like [`Body::piece`], for readers that need the bytes themselves.
    pub async fn bytes(&mut self) -> Result<Option<Bytes>, Fault> {
        let mut rest = match self.piece().await? {
            None => return Ok(None),
            Some(Piece::Bytes(bytes)) => return Ok(Some(bytes)),
            Some(Piece::File(slice)) => slice,
        };
        let slice = rest.take_front(READ_SIZE);
        self.put_back(Piece::File(rest));
        if let Some(bytes) = slice.read_if_cached() {
            return Ok(Some(bytes));
        }
        let read = move || {
            let mut bytes = vec![0; slice.len() as usize];
            slice.file.read_exact_at(&mut bytes, slice.range.start).map(|()| bytes)
        };
        Ok(Some(ThreadPool::Reading.run(read).await?.into()))
    }

    /// Returns one range of the body, which must lie within it. The bytes before the range are read and dropped, and
    /// those after it are never read.
    pub fn part(self, range: Range<u64>) -> Self {
        let Range { start, end } = range;
        let next = move |(mut body, mut position): (Self, u64)| async move {
            while position < end {
                let bytes = body.bytes().await?.ok_or(forecourt_wire::http1::Error::Truncated)?;
                let offset = |at: u64| at.saturating_sub(position).min(bytes.len() as u64) as usize;
                let wanted = bytes.slice(offset(start)..offset(end));
                position += bytes.len() as u64;
                if !wanted.is_empty() {
                    return Ok(Some((Piece::Bytes(wanted), (body, position))));
                }
            }
            Ok(None)
        };
        Self::new(Some(end - start), futures_util::stream::try_unfold((self, 0), next))
    }

    /// Undoes the last [`Body::piece`].
    pub fn put_back(&mut self, piece: Piece) {
        self.first = Some(piece).filter(|piece| !piece.is_empty());
    }

    /// Reads the whole body into memory. It fails with [`Fault::TooLarge`] beyond `limit` bytes.
    pub async fn collect(mut self, limit: usize) -> Result<Vec<u8>, Fault> {
        let mut all = Vec::new();
        while let Some(bytes) = self.bytes().await? {
            if all.len() + bytes.len() > limit {
                return Err(Fault::TooLarge);
            }
            all.extend_from_slice(&bytes);
        }
        Ok(all)
    }
}

impl From<Piece> for Body {
    fn from(piece: Piece) -> Self {
        let mut body = Self { length: Some(piece.len()), first: None, rest: None };
        body.put_back(piece);
        body
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Piece::Bytes(bytes).into()
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl Stream for Body {
    type Item = Result<Piece, Fault>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        self.poll_piece(cx).map(Result::transpose)
    }
}
