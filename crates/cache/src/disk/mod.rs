//! The disk tier: an index in SQLite, and long bodies in files beside it.
//!
//! A failure here only loses cached copies, and is logged. Every method may block, unless it says otherwise.

mod bloom;
mod browse;
mod demand;
mod eviction;
mod files;
mod index;
mod last_purge;
mod open_files;
mod queue;
mod record;
mod space;
mod writer;

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use forecourt_runtime::Log;
use forecourt_wire::Timestamp;
use parking_lot::{FairMutex, Mutex};
use rusqlite::Connection;

pub(crate) use demand::SpaceGrant;
pub use demand::{DemandPoints, LargeBody};
pub use files::{BodyFile, BodyFiles};
pub(crate) use files::{BodyWriter, Reservation};
pub use open_files::close_idle_files;

use crate::ledger::{Ledger, PurgeRecord};
use crate::memory::Variants;
use crate::{Content, Entry, Key, Limits};
use bloom::BloomFilter;
use index::{DiskIndex, IndexError, Transaction};
use queue::WriteQueue;
use space::Space;

/// Each run numbers its purges from this far past the last number on disk, so that a number which was used
/// but never saved is not used again.
const SEQUENCE_GAP: u64 = 1 << 32;

/// After waiting this long to read a stored copy, a request asks the origin instead.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(2);

const LEGACY_SETTINGS: &str = "first-settings";
const FULL: &str = "the file system is full";

/// Creates a directory that only the server's user can enter, with any parents that have been deleted.
fn create_folder(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The disk tier of one cache.
pub(crate) struct Disk {
    folder: PathBuf,
    files: Arc<BodyFiles>,
    /// A connection for lookups, so that they do not wait for writes.
    reader: Mutex<Option<Connection>>,
    /// A connection for checkpoints. One takes a tenth of a second after a crawl, and a purge must not wait
    /// for that.
    checkpointer: Mutex<Option<Connection>>,
    /// The writing connection, or `None` while the directory cannot be used. The lock is fair, so that a
    /// purge gets its turn between two batches.
    index: FairMutex<Option<DiskIndex>>,
    queue: Mutex<WriteQueue>,
    /// URLs that were read, to be marked as used.
    used: Mutex<Vec<u64>>,
    /// The ID of the row that eviction looked at last.
    hand: Mutex<i64>,
    urls: AtomicU64,
    /// The index is damaged or has missed purges, and must not be read until it has been recreated.
    needs_reset: AtomicBool,
    /// Another process owns the folder now.
    is_closed: AtomicBool,
    fault: Mutex<Option<String>>,
    log: Log,
}

impl Disk {
    /// Opens the disk tier, and returns it with a ledger of the purges that were still pending. A failure is
    /// logged.
    pub fn open(folder: &Path, limits: Limits, log: Log) -> (Self, Ledger) {
        let disk = Self {
            folder: folder.into(),
            files: Arc::new(BodyFiles::new(folder.join("bodies"), Space::new(limits.disk), log.clone())),
            index: FairMutex::new(None),
            reader: Mutex::new(None),
            checkpointer: Mutex::new(None),
            queue: Mutex::new(WriteQueue::new(limits.write_queue, BloomFilter::new(limits.disk))),
            used: Mutex::default(),
            hand: Mutex::new(0),
            urls: 0.into(),
            needs_reset: false.into(),
            is_closed: false.into(),
            fault: Mutex::new(None),
            log,
        };
        let opened = disk.attach(&mut disk.index.lock(), |stored| stored + SEQUENCE_GAP);
        let ledger = match opened {
            Ok((swept, sequence, records)) => Ledger::new(limits.ledger, swept, sequence, records),
            Err(error) => {
                // An index that cannot be opened will miss this run's purges, so it must never be read.
                disk.note_failure(&error);
                disk.needs_reset.store(true, Relaxed);
                let ledger = Ledger::new(limits.ledger, 0, SEQUENCE_GAP, Vec::new());
                disk.reset_if_needed(&ledger);
                ledger
            }
        };
        if disk.urls.load(Relaxed) == 0 {
            disk.queue.lock().clear();
        }
        (disk, ledger)
    }

    /// Removes the cache in this directory. The index is removed first, and that removal is synced.
    pub fn erase(folder: &Path) -> io::Result<()> {
        let unless_absent = |outcome: io::Result<()>| match outcome {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(())
            }
            outcome => outcome,
        };
        for suffix in ["-wal", "-shm", ""] {
            unless_absent(std::fs::remove_file(folder.join(format!("{}{suffix}", index::FILE_NAME))))?;
        }
        unless_absent(std::fs::remove_file(folder.join(last_purge::FILE_NAME)))?;
        unless_absent(std::fs::remove_file(folder.join(LEGACY_SETTINGS)))?;
        unless_absent(std::fs::File::open(folder).and_then(|folder| folder.sync_all()))?;
        // Bodies are harmless without the index. A download may be adding one right now.
        let _ = std::fs::remove_dir_all(folder.join("bodies"));
        Ok(())
    }

    /// Closes the index for good. The writer and the sweeper must have stopped.
    pub fn close(&self) {
        let mut index = self.index.lock();
        self.is_closed.store(true, Relaxed);
        self.detach(&mut index);
    }

    /// The time of day when the last run wrote its last change, or stopped.
    pub fn last_time(&self) -> Timestamp {
        self.index.lock().as_ref().map(|index| index.last_purge.last_time()).unwrap_or_default()
    }

    pub fn note_time(&self, time: Timestamp) {
        self.index.lock().iter().for_each(|index| index.last_purge.note_time(time));
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub fn files(&self) -> &Arc<BodyFiles> {
        &self.files
    }

    /// See [`crate::Cache::accept_legacy_stamps`].
    pub fn legacy_settings_file(&self) -> PathBuf {
        self.folder.join(LEGACY_SETTINGS)
    }

    /// The number of URLs, the bytes used, and the bytes allowed.
    pub fn usage(&self) -> (u64, u64, u64) {
        (self.urls.load(Relaxed), self.files.space.used(), self.files.space.limit)
    }

    /// Why the disk cannot be written to, if it cannot.
    pub fn fault(&self) -> Option<String> {
        if self.files.space.is_full() { Some(FULL.into()) } else { self.fault.lock().clone() }
    }

    /// Whether the index may have this URL. This call does not block.
    pub fn may_have(&self, hash: u64) -> bool {
        self.queue.lock().bloom.may_have(hash)
    }

    /// Queues a URL's new variants, or its removal, for the writer thread. This call does not block.
    pub fn queue(&self, hash: u64, variants: Option<Variants>) {
        let (space, mut queue) = (&self.files.space, self.queue.lock());
        if space.is_full() && !queue.bloom.may_have(hash) {
            return;
        }
        // A large body that was refused a file must not take the same space as a row.
        let has_no_space = |entry: &Arc<Entry>| matches!(entry.content(), Content::Memory(bytes) if bytes.len() as u64 > space.large);
        queue.push(hash, variants.filter(|variants| !variants.entries().iter().any(has_no_space)));
        if queue.is_filling_up() {
            self.files.space.call_writer();
        }
    }

    /// Returns a URL's variants whose bodies are undamaged. They have not been tested against the ledger yet.
    pub fn read(&self, key: &Key, ledger: &Ledger) -> Vec<Arc<Entry>> {
        let mut entries = self.find(key.hash(), ledger).unwrap_or_else(|error| {
            self.note_failure(&error);
            Vec::new()
        });
        entries.retain(|entry| {
            let damage = entry.content().file().and_then(|file| file.verify().err());
            if let Some(error) = &damage {
                self.log.warn(format_args!("dropped the cached copy of {}: {error}", entry.key()));
            }
            damage.is_none() && entry.key().0 == key.parts().0
        });
        entries
    }

    /// Returns once the purges up to this number are on the disk. Purges that arrive together share one sync.
    pub fn record_purges(&self, ledger: &Ledger, sequence: u64) -> io::Result<()> {
        let mut index = self.index.lock();
        if index.as_ref().is_some_and(|index| index.summary.sequence >= sequence) {
            return Ok(());
        }
        let outcome = self.write_locked(&mut index, true, |transaction| {
            let (records, sequence) = ledger.after(transaction.summary.sequence);
            transaction.add_purges(&records, sequence)
        });
        index.iter_mut().for_each(|index| self.update_last_purge(index, ledger));
        outcome
    }

    /// Tells the next start whether it may use an index that cannot be written now. It may, unless the index
    /// has missed a purge or a removal.
    fn update_last_purge(&self, index: &mut DiskIndex, ledger: &Ledger) {
        let (sequence, is_failing) = (index.summary.sequence, self.fault.lock().is_some());
        let is_behind = is_failing && (ledger.has_any_after(sequence) || self.queue.lock().has_removals());
        index.last_purge.set_verdict(sequence, is_behind);
    }

    fn find(&self, hash: u64, ledger: &Ledger) -> Result<Vec<Arc<Entry>>, IndexError> {
        {
            let queue = self.queue.lock();
            if let Some(variants) = queue.get(hash) {
                return Ok(variants.map_or(Vec::new(), |variants| variants.entries().to_vec()));
            }
            if queue.has_overflowed || self.needs_reset.load(Relaxed) {
                return Ok(Vec::new());
            }
        }
        // Read the floor before the row. Afterwards, the sweeper might have removed the row and retired the
        // purge that covered it.
        let swept = ledger.floor();
        let found =
            self.reader.lock().as_ref().map(|reader| DiskIndex::find(reader, hash)).transpose()?.flatten();
        let Some((bytes, was_used)) = found else { return Ok(Vec::new()) };
        let mut used = self.used.lock();
        if !was_used && used.len() < writer::BATCH_ROWS * 8 {
            used.push(hash);
        }
        Ok(record::decode(&bytes, swept, &self.files)?)
    }

    /// Opens the index and sets its purge sequence. Returns how far it has been swept, that sequence, and its
    /// pending purges.
    fn attach(
        &self,
        slot: &mut Option<DiskIndex>,
        sequence: impl Fn(u64) -> u64,
    ) -> Result<(u64, u64, Vec<PurgeRecord>), IndexError> {
        let (mut index, records) = DiskIndex::open(&self.folder, self.files.space.journal())?;
        let sequence = sequence(index.summary.sequence);
        let is_new = index.summary.sequence == 0;
        match index.write(true, |transaction| transaction.add_purges(&[], sequence)) {
            Ok(_) => index.last_purge.sync(),
            // What is there can still be read, and the writer sets the sequence before it adds anything.
            Err(error) if !is_new && !error.is_damage() => self.note_failure(&error),
            Err(error) => return Err(error),
        }
        *self.reader.lock() = Some(DiskIndex::open_reader(&self.folder)?);
        *self.checkpointer.lock() = Some(DiskIndex::open_checkpointer(&self.folder)?);
        self.note_size(&index)?;
        let swept = slot.insert(index).summary.swept;
        Ok((swept, sequence, records))
    }

    /// Closes the index. The writing connection closes last, because only the last one can make the final
    /// checkpoint.
    fn detach(&self, slot: &mut Option<DiskIndex>) {
        *self.reader.lock() = None;
        *self.checkpointer.lock() = None;
        *slot = None;
        self.queue.lock().clear();
    }

    /// Erases and recreates the index if it is damaged, or if a removal could not be queued.
    fn reset_if_needed(&self, ledger: &Ledger) {
        if !self.needs_reset.load(Relaxed) && !self.queue.lock().has_overflowed {
            return;
        }
        let mut index = self.index.lock();
        self.needs_reset.store(true, Relaxed);
        self.detach(&mut index);
        self.files.space.set_indexed(0);
        self.urls.store(0, Relaxed);
        // Earlier purges need not be recorded, because every entry is tested against them before it is
        // written.
        let renewed = Self::erase(&self.folder)
            .map_err(IndexError::from)
            .and_then(|()| self.attach(&mut index, |_| ledger.sequence()));
        match renewed {
            Ok(_) => {
                self.needs_reset.store(false, Relaxed);
                *self.fault.lock() = None;
                let folder = self.folder.display();
                self.log.warn(format_args!("the cache in {folder} was dropped, and starts empty"));
            }
            Err(error) => self.note_failure(&error),
        }
    }

    fn write(&self, work: impl FnOnce(&mut Transaction) -> Result<(), IndexError>) -> io::Result<()> {
        self.checkpoint_if_due();
        self.write_locked(&mut self.index.lock(), false, work)
    }

    /// Checkpoints the write-ahead log if it has grown long. The caller must not hold the index. A failure is
    /// ignored, because the write that follows will fail too and be reported.
    fn checkpoint_if_due(&self) {
        if let Some(connection) = &*self.checkpointer.lock()
            && DiskIndex::journal_length(&self.folder) > self.files.space.journal()
        {
            let _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
    }

    fn write_locked(
        &self,
        index: &mut Option<DiskIndex>,
        sync: bool,
        work: impl FnOnce(&mut Transaction) -> Result<(), IndexError>,
    ) -> io::Result<()> {
        let (Some(index), false) = (index, self.needs_reset.load(Relaxed)) else {
            return Err(io::Error::other(
                self.fault().unwrap_or_else(|| "the index is being made anew".into()),
            ));
        };
        let before = index.summary;
        let outcome = index.write(sync, work).and_then(|changes| {
            changes.dropped.into_iter().for_each(|id| self.files.unlink(id));
            let noted = self.note_size(index);
            changes.adopted.iter().for_each(|file| file.hand_to_index());
            noted
        });
        match &outcome {
            Err(error) => self.note_failure(error),
            Ok(()) if index.summary != before && self.fault.lock().take().is_some() => {
                self.log.info(format_args!("the cache in {} can be written again", self.folder.display()));
            }
            Ok(()) => {}
        }
        outcome.map_err(io::Error::other)
    }

    fn note_size(&self, index: &DiskIndex) -> Result<(), IndexError> {
        self.urls.store(index.summary.urls, Relaxed);
        self.files.space.set_indexed(index.size()?.0);
        Ok(())
    }

    fn note_failure(&self, error: &IndexError) {
        if error.is_damage() {
            self.needs_reset.store(true, Relaxed);
        }
        let text = error.to_string();
        if self.fault.lock().replace(text.clone()).as_ref() != Some(&text) {
            let state = if error.is_damage() { "is damaged" } else { "cannot be written" };
            self.log.warn(format_args!("the cache in {} {state}: {text}", self.folder.display()));
        }
    }
}
