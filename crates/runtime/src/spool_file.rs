//! A file without a name, which holds the part of a response that a slow client has yet to read.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::{Charge, FileSlice, Spooler, ThreadPool};

const MAX_LENGTH: u64 = 1 << 30;
/// If a write takes longer than this, the rest of the response goes at the client's pace.
const DISK_TIMEOUT: Duration = Duration::from_secs(2);

/// A temporary file for one response. It is append-only, because its parts are given to `sendfile`.
pub struct SpoolFile {
    spooler: Arc<Spooler>,
    /// The file, which is created by the first write.
    file: Option<Arc<File>>,
    length: u64,
    space: Charge,
    has_failed: bool,
}

impl Spooler {
    pub fn file(self: &Arc<Self>) -> SpoolFile {
        let space = self.space.charge(0);
        SpoolFile { spooler: self.clone(), file: None, length: 0, space, has_failed: false }
    }
}

impl SpoolFile {
    /// Appends the bytes and returns their place in the file, or `None` if there is no space for them.
    ///
    /// Responses can do without the disk and uploads cannot, so responses stop at half of the disk budget.
    pub async fn append(&mut self, bytes: Bytes) -> Option<FileSlice> {
        let range = self.length..self.length + bytes.len() as u64;
        if self.has_failed || range.end > MAX_LENGTH || self.spooler.space.is_tight() {
            return None;
        }
        self.space.set(range.end as usize);
        let (spooler, file) = (self.spooler.clone(), self.file.clone());
        match ThreadPool::Writing.run_unless_stalled(DISK_TIMEOUT, move || spooler.append(file, &bytes)).await
        {
            Ok(file) => {
                (self.file, self.length) = (Some(file.clone()), range.end);
                Some(FileSlice { file, range })
            }
            Err(error) => {
                self.has_failed = true;
                self.spooler.report("a response for a slow client", &error);
                None
            }
        }
    }

    /// Takes this file, and leaves an empty one in its place.
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, self.spooler.file())
    }
}
