//! The disk tier: an index in SQLite, and large bodies in files beside it.
//!
//! Whatever goes wrong here costs cached copies and a line in the log. Every method may block, unless it says
//! otherwise.

mod browse;
mod demand;
mod eviction;
mod files;
mod index;
mod known;
mod open_files;
mod queue;
mod record;
mod space;
mod witness;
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

pub(crate) use demand::Promise;
pub use demand::{DemandPoints, LargeBody};
pub use files::{BodyFile, Files};
pub(crate) use files::{Reservation, Spool};
pub use open_files::close_idle_files;

use crate::ledger::{Ledger, Record};
use crate::memory::Variants;
use crate::{Content, Entry, Key, Limits};
use index::{Error, Index, Transaction};
use known::Known;
use queue::Queue;
use space::Space;

/// Each run starts this far past the last number on disk, so that one which was given out but never written is not
/// given out again.
const SEQUENCE_GAP: u64 = 1 << 32;

/// After waiting this long to read a stored copy, a request asks the origin instead.
pub(crate) const READ_PATIENCE: Duration = Duration::from_secs(2);

const LEGACY_SETTINGS: &str = "first-settings";
const FULL: &str = "the file system is full";

/// With the folders above it, which may have been deleted. Only the server's user may look inside.
fn create_folder(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(crate) struct Disk {
    folder: PathBuf,
    files: Arc<Files>,
    /// So that lookups do not wait for writes.
    reader: Mutex<Option<Connection>>,
    /// Folding the journal in takes a tenth of a second after a crawl, and a purge must not wait for that.
    checkpointer: Mutex<Option<Connection>>,
    /// Fair, so that a purge gets its turn between two batches. `None` while the folder cannot be used.
    index: FairMutex<Option<Index>>,
    queue: Mutex<Queue>,
    /// URLs that were read, to be marked as used.
    used: Mutex<Vec<u64>>,
    /// Where eviction has got to.
    hand: Mutex<i64>,
    urls: AtomicU64,
    /// The index is not to be read until it has been made anew.
    is_condemned: AtomicBool,
    /// Another process owns the folder now.
    is_closed: AtomicBool,
    fault: Mutex<Option<String>>,
    log: Log,
}

impl Disk {
    pub fn open(folder: &Path, limits: Limits, log: Log) -> (Self, Ledger) {
        let disk = Self {
            folder: folder.into(),
            files: Arc::new(Files::new(folder.join("bodies"), Space::new(limits.disk), log.clone())),
            index: FairMutex::new(None),
            reader: Mutex::new(None),
            checkpointer: Mutex::new(None),
            queue: Mutex::new(Queue::new(limits.write_queue, Known::new(limits.disk))),
            used: Mutex::default(),
            hand: Mutex::new(0),
            urls: 0.into(),
            is_condemned: false.into(),
            is_closed: false.into(),
            fault: Mutex::new(None),
            log,
        };
        let opened = disk.attach(&mut disk.index.lock(), |stored| stored + SEQUENCE_GAP);
        let ledger = match opened {
            Ok((swept, sequence, records)) => Ledger::new(limits.ledger, swept, sequence, records),
            Err(error) => {
                // Whatever is there misses this run's purges from now on, so it is never read.
                disk.note_failure(&error);
                disk.is_condemned.store(true, Relaxed);
                let ledger = Ledger::new(limits.ledger, 0, SEQUENCE_GAP, Vec::new());
                disk.renew_if_condemned(&ledger);
                ledger
            }
        };
        if disk.urls.load(Relaxed) == 0 {
            disk.queue.lock().clear();
        }
        (disk, ledger)
    }

    /// Removes the cache in this folder, the index first and for good.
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
        unless_absent(std::fs::remove_file(folder.join(witness::FILE_NAME)))?;
        unless_absent(std::fs::remove_file(folder.join(LEGACY_SETTINGS)))?;
        unless_absent(std::fs::File::open(folder).and_then(|folder| folder.sync_all()))?;
        // Bodies are harmless without the index. A download may be adding one right now.
        let _ = std::fs::remove_dir_all(folder.join("bodies"));
        Ok(())
    }

    /// For good. No thread writes or sweeps any more.
    pub fn close(&self) {
        let mut index = self.index.lock();
        self.is_closed.store(true, Relaxed);
        self.detach(&mut index);
    }

    /// The time of day when the last run wrote its last change, or stopped.
    pub fn last_time(&self) -> Timestamp {
        self.index.lock().as_ref().map(|index| index.witness.last_time()).unwrap_or_default()
    }

    pub fn note_time(&self, time: Timestamp) {
        self.index.lock().iter().for_each(|index| index.witness.note_time(time));
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub fn files(&self) -> &Arc<Files> {
        &self.files
    }

    /// See [`crate::Cache::accept_legacy_stamps`].
    pub fn legacy_settings_file(&self) -> PathBuf {
        self.folder.join(LEGACY_SETTINGS)
    }

    /// URLs, bytes used, and bytes allowed.
    pub fn usage(&self) -> (u64, u64, u64) {
        (self.urls.load(Relaxed), self.files.space.used(), self.files.space.limit)
    }

    pub fn fault(&self) -> Option<String> {
        if self.files.space.is_full() { Some(FULL.into()) } else { self.fault.lock().clone() }
    }

    /// Whether a URL may be stored here. It does not block.
    pub fn may_have(&self, hash: u64) -> bool {
        self.queue.lock().known.may_have(hash)
    }

    /// Notes what a URL's variants now are, for the writer. It does not block.
    pub fn queue(&self, hash: u64, variants: Option<Variants>) {
        let (space, mut queue) = (&self.files.space, self.queue.lock());
        if space.is_full() && !queue.known.may_have(hash) {
            return;
        }
        // A large body that was given no file must not take the room as a row.
        let has_no_room = |entry: &Arc<Entry>| matches!(entry.content(), Content::Memory(bytes) if bytes.len() as u64 > space.large);
        queue.push(hash, variants.filter(|variants| !variants.entries().iter().any(has_no_room)));
        if queue.is_filling_up() {
            self.files.space.call_writer();
        }
    }

    /// A URL's variants whose bodies are whole. They have yet to be tested against the ledger.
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

    /// Returns once the purges up to this number are on the disk. Those that come together share one sync.
    pub fn record_purges(&self, ledger: &Ledger, sequence: u64) -> io::Result<()> {
        let mut index = self.index.lock();
        if index.as_ref().is_some_and(|index| index.summary.sequence >= sequence) {
            return Ok(());
        }
        let outcome = self.write_locked(&mut index, true, |transaction| {
            let (records, sequence) = ledger.after(transaction.summary.sequence);
            transaction.add_purges(&records, sequence)
        });
        index.iter_mut().for_each(|index| self.update_witness(index, ledger));
        outcome
    }

    /// While the index cannot be written, the next start may use it only if it has missed nothing but new copies.
    fn update_witness(&self, index: &mut Index, ledger: &Ledger) {
        let (sequence, is_failing) = (index.summary.sequence, self.fault.lock().is_some());
        let is_behind = is_failing && (ledger.has_any_after(sequence) || self.queue.lock().has_withdrawals());
        index.witness.vouch(sequence, is_behind);
    }

    fn find(&self, hash: u64, ledger: &Ledger) -> Result<Vec<Arc<Entry>>, Error> {
        {
            let queue = self.queue.lock();
            if let Some(variants) = queue.get(hash) {
                return Ok(variants.map_or(Vec::new(), |variants| variants.entries().to_vec()));
            }
            if queue.has_overflowed || self.is_condemned.load(Relaxed) {
                return Ok(Vec::new());
            }
        }
        // Before the row is read: by afterwards, the sweeper might have removed it and forgotten why.
        let swept = ledger.floor();
        let found =
            self.reader.lock().as_ref().map(|reader| Index::find(reader, hash)).transpose()?.flatten();
        let Some((bytes, was_used)) = found else { return Ok(Vec::new()) };
        let mut used = self.used.lock();
        if !was_used && used.len() < writer::BATCH_ROWS * 8 {
            used.push(hash);
        }
        Ok(record::decode(&bytes, swept, &self.files)?)
    }

    /// Opens the index and sets its sequence. Gives how far it is swept, that sequence, and its purges.
    fn attach(
        &self,
        slot: &mut Option<Index>,
        sequence: impl Fn(u64) -> u64,
    ) -> Result<(u64, u64, Vec<Record>), Error> {
        let (mut index, records) = Index::open(&self.folder, self.files.space.journal())?;
        let sequence = sequence(index.summary.sequence);
        let is_new = index.summary.sequence == 0;
        match index.write(true, |transaction| transaction.add_purges(&[], sequence)) {
            Ok(_) => index.witness.sync(),
            // What is there can still be read, and the writer sets the sequence before it adds anything.
            Err(error) if !is_new && !error.is_damage() => self.note_failure(&error),
            Err(error) => return Err(error),
        }
        *self.reader.lock() = Some(Index::open_reader(&self.folder)?);
        *self.checkpointer.lock() = Some(Index::open_checkpointer(&self.folder)?);
        self.note_size(&index)?;
        let swept = slot.insert(index).summary.swept;
        Ok((swept, sequence, records))
    }

    /// The writer closes last, because only then can it fold the journal in for good.
    fn detach(&self, slot: &mut Option<Index>) {
        *self.reader.lock() = None;
        *self.checkpointer.lock() = None;
        *slot = None;
        self.queue.lock().clear();
    }

    fn renew_if_condemned(&self, ledger: &Ledger) {
        if !self.is_condemned.load(Relaxed) && !self.queue.lock().has_overflowed {
            return;
        }
        let mut index = self.index.lock();
        self.is_condemned.store(true, Relaxed);
        self.detach(&mut index);
        self.files.space.set_indexed(0);
        self.urls.store(0, Relaxed);
        // Earlier purges need no record: nothing is written without being tested against them.
        let renewed = Self::erase(&self.folder)
            .map_err(Error::from)
            .and_then(|()| self.attach(&mut index, |_| ledger.sequence()));
        match renewed {
            Ok(_) => {
                self.is_condemned.store(false, Relaxed);
                *self.fault.lock() = None;
                self.log.warn(format_args!(
                    "the cache in {} was dropped, and starts empty",
                    self.folder.display()
                ));
            }
            Err(error) => self.note_failure(&error),
        }
    }

    fn write(&self, work: impl FnOnce(&mut Transaction) -> Result<(), Error>) -> io::Result<()> {
        self.checkpoint_if_due();
        self.write_locked(&mut self.index.lock(), false, work)
    }

    /// The caller does not hold the index. If this fails, so will the write that follows, and that is reported.
    fn checkpoint_if_due(&self) {
        if let Some(connection) = &*self.checkpointer.lock()
            && Index::journal_length(&self.folder) > self.files.space.journal()
        {
            let _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
    }

    fn write_locked(
        &self,
        index: &mut Option<Index>,
        sync: bool,
        work: impl FnOnce(&mut Transaction) -> Result<(), Error>,
    ) -> io::Result<()> {
        let Some(index) = index.as_mut().filter(|_| !self.is_condemned.load(Relaxed)) else {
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

    fn note_size(&self, index: &Index) -> Result<(), Error> {
        self.urls.store(index.summary.urls, Relaxed);
        self.files.space.set_indexed(index.size()?.0);
        Ok(())
    }

    fn note_failure(&self, error: &Error) {
        if error.is_damage() {
            self.is_condemned.store(true, Relaxed);
        }
        let text = error.to_string();
        if self.fault.lock().replace(text.clone()).as_ref() != Some(&text) {
            let state = if error.is_damage() { "is damaged" } else { "cannot be written" };
            self.log.warn(format_args!("the cache in {} {state}: {text}", self.folder.display()));
        }
    }
}
