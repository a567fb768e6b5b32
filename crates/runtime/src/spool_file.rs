//! A file without a name, which holds the part of a response that a slow client has yet to read.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::{Charge, FileSlice, Lane, Spooler};

const MAX_LENGTH: u64 = 1 << 30;
/// After a write that takes longer, the rest goes at the client's pace.
const DISK_PATIENCE: Duration = Duration::from_secs(2);

/// It is only ever appended to, since its parts are given to `sendfile`.
pub struct SpoolFile {
    spooler: Arc<Spooler>,
    /// Made by the first write.
    file: Option<Arc<File>>,
    length: u64,
    space: Charge,
    has_failed: bool,
}

impl Spooler {
    pub fn file(self: &Arc<Self>) -> SpoolFile {
        SpoolFile {
            spooler: self.clone(),
            file: None,
            length: 0,
            space: self.space.charge(0),
            has_failed: false,
        }
    }
}

impl SpoolFile {
    /// Says where the bytes now lie, or `None` if there is no room for them.
    ///
    /// Responses can do without the disk and uploads cannot, so responses stop at half of the space.
    pub async fn append(&mut self, bytes: Bytes) -> Option<FileSlice> {
        let range = self.length..self.length + bytes.len() as u64;
        if self.has_failed || range.end > MAX_LENGTH || self.spooler.space.is_tight() {
            return None;
        }
        self.space.set(range.end as usize);
        let (spooler, file) = (self.spooler.clone(), self.file.clone());
        match Lane::Writing.run_unless_stalled(DISK_PATIENCE, move || spooler.append(file, &bytes)).await {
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

    /// Leaves an empty one in its place.
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, self.spooler.file())
    }
}
