//! The file `last-purge`, which lies beside the index and shows whether the index has lost purges.
//!
//! It holds two little-endian 64-bit numbers: the last purge that was acknowledged, and the time in
//! milliseconds when the index was last written. Version 0.1 wrote only the first. The file is written in
//! place, which works even on a full disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use forecourt_wire::Timestamp;

pub const FILE_NAME: &str = "last-purge";

/// The open file.
pub struct LastPurgeFile {
    file: File,
    /// The file names a purge that no index can have, so that the next start drops the cache.
    rejects_index: bool,
}

impl LastPurgeFile {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join(FILE_NAME);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        Ok(Self { file, rejects_index: false })
    }

    /// The last acknowledged purge, or `None` if the file has been truncated or zeroed. No purge's number is
    /// below [`super::SEQUENCE_GAP`].
    pub fn sequence(&self) -> Option<u64> {
        self.read(0).filter(|sequence| *sequence >= super::SEQUENCE_GAP)
    }

    pub fn last_time(&self) -> Timestamp {
        Timestamp(self.read(8).unwrap_or(0))
    }

    pub fn note_purge(&mut self, sequence: u64) {
        self.rejects_index = false;
        self.write(0, sequence);
    }

    pub fn note_time(&self, time: Timestamp) {
        self.write(8, time.0);
    }

    /// Records whether the next start may use the index. `is_behind` means that the index holds something
    /// that it should not, and cannot be changed.
    pub fn set_verdict(&mut self, sequence: u64, is_behind: bool) {
        if is_behind != self.rejects_index {
            self.rejects_index = is_behind;
            self.write(0, if is_behind { u64::MAX } else { sequence });
            self.sync();
        }
    }

    pub fn sync(&self) {
        let _ = self.file.sync_data();
    }

    fn read(&self, offset: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| u64::from_le_bytes(bytes))
    }

    /// A failure is ignored, because this file is only a second check on the index.
    fn write(&self, offset: u64, number: u64) {
        let _ = self.file.write_all_at(&number.to_le_bytes(), offset);
    }
}
