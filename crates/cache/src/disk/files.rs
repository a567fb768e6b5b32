//! The bodies that are too long for the index, each in a file of its own.
//!
//! A file is only ever appended to and unlinked. A socket goes on referring to the pages that `sendfile` was given, so
//! writing over them would send one visitor another's page.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use forecourt_runtime::{Charge, Log};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::demand::Demand;
use super::space::{Space, blocks};
use crate::Content;

/// A file up to this length has its checksum verified when it comes back into use. A longer one would keep its
/// visitor waiting, so it is synced to disk before the index names it instead.
const MAX_VERIFIED: u64 = 16 << 20;

/// The directory of body files, with the accounts of its space.
pub struct BodyFiles {
    folder: PathBuf,
    /// The ID of the next file. Its upper half is random for each run.
    next_id: AtomicU64,
    pub(super) space: Space,
    pub(crate) demand: Mutex<Demand>,
    /// The IDs and lengths of files that nothing refers to any more. Unlinking can be slow, so event loops
    /// leave it to the writer thread.
    unwanted: Mutex<Vec<(u64, u64)>>,
    is_failing: AtomicBool,
    log: Log,
}

/// What the index knows of a file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FileFacts {
    pub id: u64,
    pub length: u64,
    modified: (i64, i64),
    checksum: u64,
}

/// One stored body in a file.
pub struct BodyFile {
    files: Arc<BodyFiles>,
    pub(super) facts: FileFacts,
    /// Whether the index has the file, and so decides when it is unlinked. Otherwise dropping this value
    /// unlinks it.
    is_indexed: AtomicBool,
}

impl BodyFiles {
    pub(super) fn new(folder: PathBuf, space: Space, log: Log) -> Self {
        let next_id = (u64::from(fastrand::u32(1..1 << 31)) << 32).into();
        let (demand, unwanted) = Default::default();
        Self { folder, next_id, space, demand, unwanted, is_failing: false.into(), log }
    }

    /// The longest body that can be stored. One body must not displace everything else.
    pub(crate) fn max_length(&self) -> u64 {
        self.space.limit / 4 * 3
    }

    pub(crate) fn is_large(&self, length: u64) -> bool {
        length > self.space.large
    }

    pub(crate) fn is_full(&self) -> bool {
        self.space.is_full()
    }

    pub(super) fn unlink(&self, id: u64) {
        // If this fails the file is an orphan, which the next run removes.
        let _ = fs::remove_file(self.path(id));
    }

    pub(super) fn unlink_unwanted(&self) {
        let unwanted = std::mem::take(&mut *self.unwanted.lock());
        for (id, length) in unwanted {
            self.unlink(id);
            self.space.release(blocks(length));
        }
    }

    /// The IDs of the files that earlier runs wrote.
    pub(super) fn older_ids(&self) -> impl Iterator<Item = u64> {
        let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        list(&self.folder)
            .flat_map(move |folder| list(&folder.path()))
            .filter_map(|file| u64::from_str_radix(file.file_name().to_str()?, 16).ok())
            .filter(|id| id >> 32 != self.next_id.load(Relaxed) >> 32)
    }

    fn path(&self, id: u64) -> PathBuf {
        self.folder.join(format!("{:02x}/{id:016x}", id as u8))
    }

    fn create(&self, id: u64) -> io::Result<File> {
        let path = self.path(id);
        let create = || File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
        create()
            .or_else(|_| super::create_folder(path.parent().unwrap_or(&self.folder)).and_then(|()| create()))
    }

    /// Logs the first of a series of failed or stalled writes. Reaching the `disk` limit is not a failure.
    pub(crate) fn report<T>(&self, outcome: io::Result<T>) -> io::Result<T> {
        match &outcome {
            Err(error) if error.raw_os_error().is_none() && error.kind() != ErrorKind::TimedOut => {}
            Err(error) if !self.is_failing.swap(true, Relaxed) => {
                self.log
                    .warn(format_args!("cannot store large responses in {}: {error}", self.folder.display()));
            }
            _ => {}
        }
        outcome
    }
}

impl BodyFile {
    pub(super) fn indexed(files: &Arc<BodyFiles>, facts: FileFacts) -> Self {
        Self { files: files.clone(), facts, is_indexed: true.into() }
    }

    /// The body's length in bytes.
    #[inline]
    pub fn length(&self) -> u64 {
        self.facts.length
    }

    /// Whether the body is so long that it gets space only by the rule in `demand.rs`.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.length() > self.files.space.large
    }

    pub(super) fn path(&self) -> PathBuf {
        self.files.path(self.facts.id)
    }

    /// Checks that the file is undamaged. This blocks, and leaves the file in the page cache for the event
    /// loop.
    pub(super) fn verify(&self) -> io::Result<()> {
        let file = File::open(self.path())?;
        if self.check(&file).is_ok() {
            return if self.length() > MAX_VERIFIED { Ok(()) } else { self.compare_checksum(&file) };
        }
        // A copy or a restored backup seldom keeps the modification time exactly. If the content is intact,
        // restore that time.
        self.compare_checksum(&file)?;
        let (seconds, nanoseconds) = self.facts.modified;
        file.set_modified(UNIX_EPOCH + Duration::new(seconds as u64, nanoseconds as u32))?;
        self.check(&file)
    }

    fn compare_checksum(&self, mut file: &File) -> io::Result<()> {
        let (mut checksum, mut buffer) = (Xxh3Default::new(), vec![0; 64 << 10]);
        loop {
            match file.read(&mut buffer)? {
                0 if checksum.digest() == self.facts.checksum => return Ok(()),
                0 => return Err(damaged()),
                count => checksum.update(&buffer[..count]),
            }
        }
    }

    pub(super) fn is_indexed(&self) -> bool {
        self.is_indexed.load(Relaxed)
    }

    /// Makes the index responsible for the file and its space.
    pub(super) fn hand_to_index(&self) {
        if !self.is_indexed.swap(true, Relaxed) {
            self.files.space.release(blocks(self.length()));
        }
    }

    /// Checks the file's length and modification time against those recorded when it was written.
    #[inline]
    pub(super) fn check(&self, file: &File) -> io::Result<()> {
        let stat = rustix::fs::fstat(file)?;
        let modified = (stat.st_mtime as i64, stat.st_mtime_nsec as i64);
        if stat.st_size as u64 == self.length() && modified == self.facts.modified {
            Ok(())
        } else {
            Err(damaged())
        }
    }
}

impl Drop for BodyFile {
    fn drop(&mut self) {
        if !self.is_indexed() {
            self.files.unwanted.lock().push((self.facts.id, self.facts.length));
        }
    }
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its file has been changed or cut short")
}

/// Disk space that counts as used before it is written. Dropping this releases what is left.
pub(crate) struct Reservation {
    files: Arc<BodyFiles>,
    pub(super) bytes: u64,
}

impl Reservation {
    /// Takes over space that has already been [held](Space::hold).
    pub(super) fn of(files: &Arc<BodyFiles>, bytes: u64) -> Self {
        Self { files: files.clone(), bytes }
    }

    /// Uses up part of the reservation. Returns false if too little is left.
    fn spend(&mut self, bytes: u64) -> bool {
        self.bytes.checked_sub(bytes).map(|left| self.bytes = left).is_some()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.files.space.release(self.bytes);
    }
}

/// A body file that is being written. Its methods block.
pub(crate) struct BodyWriter {
    /// The file so far. Its length is the space that has been taken for it.
    body: BodyFile,
    file: Option<Arc<File>>,
    checksum: Box<Xxh3Default>,
    /// The final length, or zero if that is not known.
    expected: u64,
    reserved: Option<Reservation>,
    unfinished: Charge,
}

impl BodyWriter {
    pub fn new(files: Arc<BodyFiles>, expected: Option<u64>, reserved: Option<Reservation>) -> Self {
        let (expected, unfinished) = (expected.unwrap_or(0), files.space.unfinished.charge(0));
        let facts =
            FileFacts { id: files.next_id.fetch_add(1, Relaxed), length: 0, modified: (0, 0), checksum: 0 };
        // Until the file exists, there is nothing to unlink.
        let body = BodyFile::indexed(&files, facts);
        Self { body, file: None, checksum: Box::default(), expected, reserved, unfinished }
    }

    /// The open file, once something has been written.
    pub fn file(&self) -> Option<Arc<File>> {
        self.file.clone()
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let outcome = self.write(bytes);
        self.body.files.report(outcome)
    }

    /// Completes the file, and returns it as a stored body.
    pub fn finish(mut self) -> io::Result<Content> {
        let file = self.file.as_ref().ok_or(ErrorKind::NotFound)?;
        if self.body.length() > MAX_VERIFIED {
            self.body.files.report(file.sync_data())?;
        }
        let metadata = file.metadata()?;
        self.body.facts.modified = (metadata.mtime(), metadata.mtime_nsec());
        self.body.facts.checksum = self.checksum.digest();
        self.body.files.is_failing.store(false, Relaxed);
        Ok(Content::File(Arc::new(self.body)))
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let BodyFile { files, facts, is_indexed } = &mut self.body;
        let length = facts.length + bytes.len() as u64;
        if length > files.max_length() {
            return Err(ErrorKind::FileTooLarge.into());
        }
        let is_large = files.is_large(length.max(self.expected));
        let more = blocks(length) - blocks(facts.length);
        if files.is_full() || !self.reserved.as_mut().is_some_and(|reserved| reserved.spend(more)) {
            files.space.reserve(more, is_large)?;
        }
        self.unfinished.set(if is_large { 0 } else { length as usize });
        (facts.length, *is_indexed) = (length, false.into());
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(files.create(facts.id)?)),
        };
        self.checksum.update(bytes);
        (&**file).write_all(bytes)
    }
}
