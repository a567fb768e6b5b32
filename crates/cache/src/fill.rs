//! A body on its way from the origin into the cache, which any number of clients can read while it arrives.
//!
//! The body arrives in a buffer, and moves from there to a file. If it turns out that the cache has no space
//! for it, the buffer becomes a window that moves at the pace of the fastest reader. What slower readers
//! still need goes to a spool file, so every client that has started gets the whole body. If the spool has no
//! space either, the slowest reader sets the pace.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use forecourt_runtime::{Body, Charge, Fault, FileSlice, Piece, SpoolFile, Spooler, ThreadPool, event_loop};
use forecourt_wire::http1;
use futures_util::Stream;
use parking_lot::Mutex;
use slab::Slab;

use crate::content::{Content, MAX_IN_MEMORY};
use crate::disk::{BodyFiles, BodyWriter, Reservation};

/// How many bytes are buffered before a write. This is also the size of the window.
const BATCH: usize = 128 << 10;
const MAX_PIECE: usize = 32 << 10;
/// How long readers wait for the last bytes of a body that has arrived, while it is being stored.
const HOLD_BACK: Duration = Duration::from_millis(200);
/// How long the first write may take. After that the body stays in memory, if it fits.
const FIRST_WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a later write may take. After that the body is passed on without being stored.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// The last write of a long body waits until all of it is on the disk, but no reader waits for that.
const SYNC_TIMEOUT: Duration = Duration::from_secs(120);

/// A body that is still arriving. One `FillWriter` adds to it, and each client reads it at its own pace.
pub struct Fill {
    /// The length that the origin announced, if any.
    expected: Option<u64>,
    state: Mutex<FillState>,
}

struct FillState {
    /// The cache file, which holds the first `filed` bytes.
    file: Option<Arc<File>>,
    filed: u64,
    /// The last write to the spool file, which ends at `tail_start`. The spool holds bytes that have left the
    /// window and that a reader still needs.
    spilled: Option<FileSlice>,
    /// Kept so that the spool's space stays accounted for while any reader needs it.
    spool_file: Option<SpoolFile>,
    /// The bytes from `tail_start` on. That position is the end of the cache file, unless the window has
    /// moved.
    tail: Vec<u8>,
    tail_start: u64,
    charge: Charge,
    /// How many bytes readers may read.
    published: u64,
    /// The whole body is readable, though it has not been stored yet.
    is_whole: bool,
    end: Option<FillEnd>,
    readers: Slab<ReaderSlot>,
    /// Tasks that wait for readers to advance, or for the body to end.
    watchers: Vec<Waker>,
}

#[derive(Clone)]
enum FillEnd {
    Stored(Content),
    Unstored,
    Broken,
}

struct ReaderSlot {
    position: u64,
    waker: Option<Waker>,
}

impl Fill {
    pub(crate) fn new(expected: Option<u64>) -> Self {
        let state = FillState {
            file: None,
            filed: 0,
            spilled: None,
            spool_file: None,
            tail: Vec::new(),
            tail_start: 0,
            charge: event_loop::charge(0),
            published: 0,
            is_whole: false,
            end: None,
            readers: Slab::new(),
            watchers: Vec::new(),
        };
        Self { expected, state: Mutex::new(state) }
    }

    pub(crate) fn length(&self) -> Option<u64> {
        self.expected.or_else(|| {
            let state = self.state.lock();
            (state.is_whole || matches!(state.end, Some(FillEnd::Stored(_)))).then_some(state.published)
        })
    }

    /// How many bytes have arrived.
    pub fn progress(&self) -> u64 {
        self.state.lock().published
    }

    /// Waits for the end of the body. Returns it if it arrived complete and was stored.
    pub async fn completion(&self) -> Option<Content> {
        std::future::poll_fn(|cx| {
            let mut state = self.state.lock();
            match &state.end {
                Some(FillEnd::Stored(content)) => Poll::Ready(Some(content.clone())),
                Some(_) => Poll::Ready(None),
                None => state.watch(cx),
            }
        })
        .await
    }

    /// Adds a reader. Returns `None` if the body broke off, or if its start has already left the window.
    pub(crate) fn read(self: &Arc<Self>, range: Option<Range<u64>>) -> Option<Body> {
        let mut state = self.state.lock();
        if state.tail_start > state.filed || matches!(state.end, Some(FillEnd::Broken)) {
            return None;
        }
        let length = range.as_ref().map(|range| range.end - range.start).or(self.expected);
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        let slot = state.readers.insert(ReaderSlot { position: start, waker: None });
        Some(Body::new(length, FillReader { fill: self.clone(), slot, end }))
    }
}

impl FillState {
    fn received(&self) -> u64 {
        self.tail_start + self.tail.len() as u64
    }

    fn publish(&mut self) {
        self.published = self.received();
        self.readers.iter_mut().filter_map(|(_, reader)| reader.waker.take()).for_each(Waker::wake);
    }

    fn watch<T>(&mut self, cx: &Context) -> Poll<T> {
        if !self.watchers.iter().any(|waker| waker.will_wake(cx.waker())) {
            self.watchers.push(cx.waker().clone());
        }
        Poll::Pending
    }

    fn wake_watchers(&mut self) {
        self.watchers.drain(..).for_each(Waker::wake);
    }

    fn drop_tail_before(&mut self, position: u64) {
        self.tail.drain(..(position - self.tail_start) as usize);
        self.tail_start = position;
        if self.tail.is_empty() {
            self.tail = Vec::new();
        }
        self.charge.set(self.tail.capacity());
    }
}

struct FillReader {
    fill: Arc<Fill>,
    slot: usize,
    end: u64,
}

impl Stream for FillReader {
    type Item = Result<Piece, Fault>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let mut state = self.fill.state.lock();
        let (position, limit) = (state.readers[self.slot].position, self.end.min(state.published));
        if position >= limit {
            return match &state.end {
                _ if position >= self.end || state.is_whole => Poll::Ready(None),
                Some(FillEnd::Broken) => Poll::Ready(Some(Err(http1::Error::Truncated.into()))),
                Some(_) => Poll::Ready(None),
                None => {
                    state.readers[self.slot].waker = Some(cx.waker().clone());
                    state.wake_watchers();
                    Poll::Pending
                }
            };
        }
        let piece = match (&state.file, &state.spilled) {
            (Some(file), _) if position < state.filed => {
                Piece::File(FileSlice { file: file.clone(), range: position..limit.min(state.filed) })
            }
            (_, Some(FileSlice { file, range })) if position < state.tail_start => {
                let offset = |at: u64| range.end - state.tail_start.saturating_sub(at);
                Piece::File(FileSlice { file: file.clone(), range: offset(position)..offset(limit) })
            }
            _ => {
                let unread =
                    &state.tail[(position - state.tail_start) as usize..(limit - state.tail_start) as usize];
                Piece::Bytes(Bytes::copy_from_slice(&unread[..unread.len().min(MAX_PIECE)]))
            }
        };
        state.readers[self.slot].position += piece.len();
        state.wake_watchers();
        Poll::Ready(Some(Ok(piece)))
    }
}

impl Drop for FillReader {
    fn drop(&mut self) {
        let mut state = self.fill.state.lock();
        state.readers.remove(self.slot);
        state.wake_watchers();
    }
}

/// The one writer of a [`Fill`]. If it is dropped before the end, readers see a truncated body.
pub(crate) struct FillWriter {
    pub fill: Arc<Fill>,
    pub body: Body,
    /// `None` if there is no disk to use.
    pub files: Option<Arc<BodyFiles>>,
    /// Disk space that was set aside for a large body.
    pub reserved: Option<Reservation>,
    pub max_in_memory: usize,
}

/// The next step for a body that is passed on without being stored.
enum Next {
    Receive,
    /// One reader waits for more, and another lags a whole window behind.
    Spill,
    /// No reader is left.
    Stop,
}

impl FillWriter {
    /// Reads the whole body and returns it ready to be stored, or `None` as soon as there is no space for it.
    ///
    /// The last bytes are held back until [`FillWriter::finish`], so that a client that has the whole body
    /// will find the entry stored. If the disk is slow, they are released earlier.
    pub async fn read_all(&mut self) -> Result<Option<Content>, Fault> {
        let mut output =
            self.files.clone().map(|files| BodyWriter::new(files, self.fill.expected, self.reserved.take()));
        loop {
            let ended = !self.receive().await?;
            if !ended && Some(self.fill.state.lock().received()) == self.fill.expected {
                continue;
            }
            let (received, buffered, filed, tight) = {
                let mut state = self.fill.state.lock();
                if !ended {
                    state.publish();
                }
                (state.received(), state.tail.len(), state.filed, state.charge.budget().is_tight())
            };
            if received > MAX_IN_MEMORY as u64
                && (ended || tight || buffered >= BATCH)
                && let Some(open) = output.take()
            {
                if !ended {
                    output = self.write_out(open, WRITE_TIMEOUT, Ok).await;
                } else if let Some(content) = self.write_last(open).await {
                    return Ok(Some(content));
                }
                if output.is_none() && filed > 0 {
                    return Ok(None);
                }
            }
            let allowed = if tight { MAX_IN_MEMORY } else { self.max_in_memory };
            if output.is_none() && buffered > allowed {
                return Ok(None);
            }
            if ended {
                return Ok(Some(Content::Memory(self.fill.state.lock().tail[..].into())));
            }
        }
    }

    /// Ends the fill with the body that was stored.
    pub fn finish(self, content: Content) {
        self.end(FillEnd::Stored(content));
    }

    /// Passes on the rest of a body that cannot be stored, for as long as anyone reads it.
    pub async fn pass_on(mut self, mut spooler: Option<&Arc<Spooler>>) -> Result<(), Fault> {
        self.fill.state.lock().publish();
        loop {
            match (std::future::poll_fn(|cx| self.poll_next(cx, spooler.is_some())).await, spooler) {
                (Next::Stop, _) => return Ok(()),
                (Next::Spill, Some(open)) => spooler = self.spill(open).await.then_some(open),
                _ if self.receive().await? => self.fill.state.lock().publish(),
                _ => {
                    self.end(FillEnd::Unstored);
                    return Ok(());
                }
            }
        }
    }

    /// Moves the buffer to the spool file. Returns false if the spool has no space.
    async fn spill(&self, spooler: &Arc<Spooler>) -> bool {
        let (batch, file) = {
            let mut state = self.fill.state.lock();
            (Bytes::copy_from_slice(&state.tail), state.spool_file.take())
        };
        let (mut file, _copy) = (file.unwrap_or_else(|| spooler.file()), event_loop::charge(batch.len()));
        let written = file.append(batch).await;
        let mut state = self.fill.state.lock();
        state.spool_file = Some(file);
        let Some(written) = written else { return false };
        let received = state.received();
        state.spilled = Some(written);
        state.drop_tail_before(received);
        true
    }

    /// Adds the next piece of the body to the buffer. Returns false at the end of the body.
    async fn receive(&mut self) -> Result<bool, Fault> {
        let Some(bytes) = self.body.bytes().await? else { return Ok(false) };
        let state = &mut *self.fill.state.lock();
        state.tail.extend_from_slice(&bytes);
        state.charge.set(state.tail.capacity());
        Ok(true)
    }

    async fn write_last(&self, output: BodyWriter) -> Option<Content> {
        let mut writing = pin!(self.write_out(output, SYNC_TIMEOUT, BodyWriter::finish));
        if let Ok(content) = tokio::time::timeout(HOLD_BACK, &mut writing).await {
            return content;
        }
        {
            let mut state = self.fill.state.lock();
            state.is_whole = true;
            state.publish();
        }
        writing.await
    }

    /// Moves the buffer to the cache file, and then calls `then` on the same thread. A failure is logged, and
    /// gives `None`.
    async fn write_out<T: Send + 'static>(
        &self,
        mut output: BodyWriter,
        timeout: Duration,
        then: fn(BodyWriter) -> io::Result<T>,
    ) -> Option<T> {
        let (batch, files) = (self.fill.state.lock().tail.clone(), self.files.as_ref()?);
        let _copy = event_loop::charge(batch.len());
        let timeout = if output.file().is_none() { FIRST_WRITE_TIMEOUT } else { timeout };
        let write = move || {
            output.append(&batch)?;
            Ok((output.file(), then(output)?))
        };
        let written = ThreadPool::Writing.run_unless_stalled(timeout, write).await;
        let (file, outcome) = files.report(written).ok()?;
        let mut state = self.fill.state.lock();
        (state.file, state.filed) = (file, state.received());
        let filed = state.filed;
        state.drop_tail_before(filed);
        Some(outcome)
    }

    /// Moves the window up to the slowest reader.
    fn poll_next(&self, cx: &Context, may_spill: bool) -> Poll<Next> {
        let mut state = self.fill.state.lock();
        let Some(slowest) = state.readers.iter().map(|(_, reader)| reader.position).min() else {
            return Poll::Ready(Next::Stop);
        };
        let keep_from = slowest.clamp(state.tail_start, state.received());
        if state.received() - keep_from >= BATCH as u64 {
            let is_awaited = state.readers.iter().any(|(_, reader)| reader.waker.is_some());
            return if may_spill && is_awaited { Poll::Ready(Next::Spill) } else { state.watch(cx) };
        }
        if slowest >= state.tail_start {
            (state.spilled, state.spool_file) = (None, None);
        }
        state.drop_tail_before(keep_from);
        Poll::Ready(Next::Receive)
    }

    fn end(&self, end: FillEnd) {
        let mut state = self.fill.state.lock();
        state.end.get_or_insert(end);
        state.publish();
        state.wake_watchers();
    }
}

impl Drop for FillWriter {
    fn drop(&mut self) {
        self.end(FillEnd::Broken);
    }
}
