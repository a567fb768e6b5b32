//! The body of a stored response, which is in memory, in a file, or still arriving from the origin.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use forecourt_runtime::{Body, FileSlice, Piece};

use crate::disk::BodyFile;
use crate::fill::Fill;

/// The longest body that is normally kept in memory. Above this, `sendfile` is cheaper than a copy.
pub(crate) const MAX_IN_MEMORY: usize = 16 << 10;

/// The body of an entry. Cloning it shares the bytes.
#[derive(Clone)]
pub enum Content {
    Memory(Arc<[u8]>),
    File(Arc<BodyFile>),
    /// The body is still arriving from the origin.
    Filling(Arc<Fill>),
}

/// A complete body that can be sent without waiting: its bytes, or an open file and its length.
pub enum OpenBody<'a> {
    Memory(&'a Arc<[u8]>),
    File(Arc<File>, u64),
}

impl OpenBody<'_> {
    /// The body's length in bytes.
    #[inline]
    pub fn length(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, length) => *length,
        }
    }

    /// Returns a blocking reader of the body, which fails if a file is shorter than it should be.
    pub fn into_reader(self) -> Box<dyn Read + Send> {
        match self {
            Self::Memory(bytes) => Box::new(io::Cursor::new(bytes.clone())),
            Self::File(file, length) => Box::new(FileReader { file, position: 0 }.take(length)),
        }
    }
}

impl Content {
    /// The body's length, or `None` while a body of unknown length is arriving.
    #[inline]
    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Memory(bytes) => Some(bytes.len() as u64),
            Self::File(file) => Some(file.length()),
            Self::Filling(fill) => fill.length(),
        }
    }

    /// Opens the body for sending. Fails if its file has been changed, or if that would mean waiting for the
    /// disk or the origin.
    #[inline]
    pub fn open_nonblocking(&self) -> io::Result<OpenBody<'_>> {
        self.open_with(BodyFile::open_nonblocking)
    }

    /// Opens the body, even if that takes the disk. Fails if its file has been changed, or if it is still
    /// arriving.
    pub(crate) fn open(&self) -> io::Result<OpenBody<'_>> {
        self.open_with(BodyFile::open)
    }

    #[inline]
    fn open_with(&self, open: impl FnOnce(&BodyFile) -> io::Result<Arc<File>>) -> io::Result<OpenBody<'_>> {
        match self {
            Self::Memory(bytes) => Ok(OpenBody::Memory(bytes)),
            Self::File(file) => Ok(OpenBody::File(open(file)?, file.length())),
            Self::Filling(_) => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    /// Loads the start of a body file into the page cache, so that reading it will not block the event loop.
    /// [`io::ErrorKind::TimedOut`] means that the disk has stalled.
    pub async fn prepare(&self) -> io::Result<()> {
        if let Self::File(file) = self { Box::pin(file.prepare()).await } else { Ok(()) }
    }

    /// Whether the body is a large file, which gets disk space only by the rule in `disk/demand.rs`.
    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        matches!(self, Self::File(file) if file.is_large())
    }

    /// Streams the whole body, or a range within its length. Returns `None` if the body can no longer be
    /// read.
    pub fn read(&self, range: Option<Range<u64>>) -> Option<Body> {
        let whole = |length| range.clone().unwrap_or(0..length);
        match self {
            Self::Memory(bytes) => {
                let range = whole(bytes.len() as u64);
                Some(Bytes::from_owner(bytes.clone()).slice(range.start as usize..range.end as usize).into())
            }
            Self::File(file) => {
                Some(Piece::File(FileSlice { file: file.open().ok()?, range: whole(file.length()) }).into())
            }
            Self::Filling(fill) => fill.read(range),
        }
    }

    /// Whether both are the very same stored body.
    pub(crate) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Memory(ours), Self::Memory(theirs)) => Arc::ptr_eq(ours, theirs),
            (Self::File(ours), Self::File(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }

    pub(crate) fn file(&self) -> Option<&Arc<BodyFile>> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    /// The bytes of memory that the body holds.
    pub(crate) fn footprint(&self) -> usize {
        match self {
            Self::Memory(bytes) => allocation(16 + bytes.len()),
            Self::File(_) => allocation(16 + size_of::<BodyFile>()),
            Self::Filling(_) => 0,
        }
    }
}

/// What the allocator really spends on a block of this size, with its header and rounding.
pub(crate) const fn allocation(size: usize) -> usize {
    (size + 8).next_multiple_of(16)
}

/// Reads a file without moving the descriptor's offset, which other readers share.
struct FileReader {
    file: Arc<File>,
    position: u64,
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(count) }
    }
}
