//! Where a stored body lies.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use forecourt_runtime::{Body, FileSlice, Piece};

use crate::disk::BodyFile;
use crate::fill::Fill;

/// A longer body is a file, because from here on `sendfile` is cheaper than a copy.
pub(crate) const MAX_IN_MEMORY: usize = 16 << 10;

#[derive(Clone)]
pub enum Content {
    Memory(Arc<[u8]>),
    File(Arc<BodyFile>),
    /// Still coming from the origin.
    Filling(Arc<Fill>),
}

/// A whole body that is ready to be sent.
pub enum OpenBody<'a> {
    Memory(&'a Arc<[u8]>),
    File(Arc<File>, u64),
}

impl OpenBody<'_> {
    #[inline]
    pub fn length(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, length) => *length,
        }
    }

    /// For a thread that may block. It fails if a file ends early.
    pub fn into_reader(self) -> Box<dyn Read + Send> {
        match self {
            Self::Memory(bytes) => Box::new(io::Cursor::new(bytes.clone())),
            Self::File(file, length) => Box::new(FileReader { file, position: 0 }.take(length)),
        }
    }
}

impl Content {
    #[inline]
    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Memory(bytes) => Some(bytes.len() as u64),
            Self::File(file) => Some(file.length()),
            Self::Filling(fill) => fill.length(),
        }
    }

    /// Fails if the file is not as it was written, or if using it would mean waiting for the disk or the origin.
    #[inline]
    pub fn open_nonblocking(&self) -> io::Result<OpenBody<'_>> {
        self.open_with(BodyFile::open_nonblocking)
    }

    /// Fails if the file is not as it was written, or the body is not whole yet.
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

    /// After this, reading it does not keep the loop waiting. [`io::ErrorKind::TimedOut`] means that the disk has stalled.
    pub async fn prepare(&self) -> io::Result<()> {
        if let Self::File(file) = self { Box::pin(file.prepare()).await } else { Ok(()) }
    }

    /// Whether it is a file that has to earn its room on the disk.
    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        matches!(self, Self::File(file) if file.is_large())
    }

    /// The whole body, or a range that lies within its length. `None` if it can no longer be read.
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

    /// The memory that it holds.
    pub(crate) fn footprint(&self) -> usize {
        match self {
            Self::Memory(bytes) => allocation(16 + bytes.len()),
            Self::File(_) => allocation(16 + size_of::<BodyFile>()),
            Self::Filling(_) => 0,
        }
    }
}

/// What the allocator really spends on a block: a header, and rounding.
pub(crate) const fn allocation(size: usize) -> usize {
    (size + 8).next_multiple_of(16)
}

/// Reads without moving the descriptor's own position, which others share.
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
