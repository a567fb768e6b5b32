//! Response buffering: reading a response as fast as its origin writes it, so that a slow client does not hold a
//! worker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::Stream;
use tokio::task::JoinHandle;

use crate::{Body, Charge, Fault, Piece, SpoolFile, Spooler, event_loop};

const MAX_IN_MEMORY: usize = 256 << 10;
/// The memory that a queued piece takes besides its bytes.
const PIECE_COST: usize = 64;

/// What the origin has written and the client has yet to read.
struct Backlog {
    pieces: VecDeque<Piece>,
    in_memory: usize,
    memory: Charge,
    /// Keeps the file's disk space charged until the client has read it.
    _file: Option<SpoolFile>,
    end: Option<Result<(), Fault>>,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

struct Pump {
    backlog: Rc<RefCell<Backlog>>,
    file: SpoolFile,
}

struct BacklogReader {
    backlog: Rc<RefCell<Backlog>>,
    pump: JoinHandle<()>,
}

impl Spooler {
    /// Returns the same body, which a task of its own now reads ahead: first into memory, then into a file. When both
    /// are full, the rest is read at the client's pace.
    pub fn read_ahead(self: &Arc<Self>, body: Body) -> Body {
        let backlog = Rc::new(RefCell::new(Backlog {
            pieces: VecDeque::new(),
            in_memory: 0,
            memory: event_loop::charge(0),
            _file: None,
            end: None,
            reader: None,
            writer: None,
        }));
        let pump = Pump { backlog: backlog.clone(), file: self.file() };
        Body::new(body.length(), BacklogReader { backlog, pump: tokio::task::spawn_local(pump.run(body)) })
    }
}

impl Backlog {
    fn has_room_for(&self, bytes: &Bytes) -> bool {
        self.pieces.is_empty()
            || (self.in_memory + bytes.len() <= MAX_IN_MEMORY && !self.memory.budget().is_tight())
    }

    fn push(&mut self, piece: Piece) {
        match (self.pieces.back_mut(), piece) {
            (Some(Piece::File(last)), Piece::File(next)) => last.range.end = next.range.end,
            (_, piece) => {
                self.in_memory += cost(&piece);
                self.memory.set(self.in_memory);
                self.pieces.push_back(piece);
            }
        }
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn pop(&mut self) -> Option<Piece> {
        let piece = self.pieces.pop_front()?;
        self.in_memory -= cost(&piece);
        self.memory.set(self.in_memory);
        self.writer.take().into_iter().for_each(Waker::wake);
        Some(piece)
    }

    fn finish(&mut self, end: Result<(), Fault>) {
        self.end.get_or_insert(end);
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

fn cost(piece: &Piece) -> usize {
    PIECE_COST + if let Piece::Bytes(bytes) = piece { bytes.len() } else { 0 }
}

impl Pump {
    async fn run(mut self, mut body: Body) {
        let end = loop {
            match body.bytes().await {
                Ok(Some(bytes)) => self.keep(bytes).await,
                Ok(None) => break Ok(()),
                Err(fault) => break Err(fault),
            }
        };
        self.backlog.borrow_mut().finish(end);
    }

    async fn keep(&mut self, bytes: Bytes) {
        if !self.backlog.borrow().has_room_for(&bytes) {
            let _held = event_loop::charge(bytes.len());
            if let Some(slice) = self.file.append(bytes.clone()).await {
                return self.backlog.borrow_mut().push(Piece::File(slice));
            }
            poll_fn(|cx| {
                let mut backlog = self.backlog.borrow_mut();
                backlog.writer = Some(cx.waker().clone());
                if backlog.has_room_for(&bytes) { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
        self.backlog.borrow_mut().push(Piece::Bytes(bytes));
    }
}

/// However the task ends, the client must neither wait for ever nor mistake a partial body for a whole one.
impl Drop for Pump {
    fn drop(&mut self) {
        let mut backlog = self.backlog.borrow_mut();
        backlog._file = Some(self.file.take());
        backlog.finish(Err(forecourt_wire::http1::Error::Truncated.into()));
    }
}

impl Stream for BacklogReader {
    type Item = Result<Piece, Fault>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let mut backlog = self.backlog.borrow_mut();
        if let Some(piece) = backlog.pop() {
            return Poll::Ready(Some(Ok(piece)));
        }
        let Some(end) = &mut backlog.end else {
            backlog.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(std::mem::replace(end, Ok(())).err().map(Err))
    }
}

impl Drop for BacklogReader {
    fn drop(&mut self) {
        self.pump.abort();
    }
}
