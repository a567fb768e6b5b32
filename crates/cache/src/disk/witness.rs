//! A file beside the index that says whether the index can be believed.
//!
//! It holds two numbers of eight bytes, lowest byte first: the last purge that was acknowledged, and the time of day in
//! milliseconds when the index was last written. Version 0.1 wrote only the first. It is written in place, which works
//! on a full disk too.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use forecourt_wire::Timestamp;

pub const FILE_NAME: &str = "last-purge";

pub struct Witness {
    file: File,
    /// It names a purge that no index can have, so that the next start drops the cache.
    has_disowned: bool,
}

impl Witness {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(folder.join(FILE_NAME))?;
        Ok(Self { file, has_disowned: false })
    }

    /// `None` if the file has been cut or blanked. No purge's number is below [`super::SEQUENCE_GAP`].
    pub fn last_purge(&self) -> Option<u64> {
        self.read(0).filter(|sequence| *sequence >= super::SEQUENCE_GAP)
    }

    pub fn last_time(&self) -> Timestamp {
        Timestamp(self.read(8).unwrap_or(0))
    }

    pub fn note_purge(&mut self, sequence: u64) {
        self.has_disowned = false;
        self.write(0, sequence);
    }

    pub fn note_time(&self, time: Timestamp) {
        self.write(8, time.0);
    }

    /// With `is_behind`, the index holds something that it should not, and cannot be changed.
    pub fn vouch(&mut self, sequence: u64, is_behind: bool) {
        if is_behind != self.has_disowned {
            self.has_disowned = is_behind;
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

    /// If it fails, only a second line of defence is lost.
    fn write(&self, offset: u64, number: u64) {
        let _ = self.file.write_all_at(&number.to_le_bytes(), offset);
    }
}
