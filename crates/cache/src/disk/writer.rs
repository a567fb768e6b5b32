//! The disk tier's background work: writing and sweeping. Both use small transactions, so that a purge never
//! waits long for the index.

use std::io;
use std::time::Duration;

use super::index::{self, IndexError, IndexRow, Transaction};
use super::{Disk, record};
use crate::Cache;
use crate::entry::Mark;

pub const BATCH_ROWS: usize = 256;

impl Disk {
    pub fn wait_for_work(&self, at_most: Duration) {
        self.files.space.wait_for_call(at_most);
    }

    pub fn wake_writer(&self) {
        self.files.space.call_writer();
    }

    /// Writes what is queued now, and evicts as it goes.
    pub fn flush(&self, cache: &Cache) -> io::Result<()> {
        let is_missing = self.folder.join(index::FILE_NAME).try_exists().is_ok_and(|exists| !exists);
        if is_missing && self.index.lock().is_some() {
            self.note_failure(&IndexError::Deleted);
        }
        self.reset_if_needed(&cache.ledger);
        self.files.unlink_unwanted();
        self.measure();
        let was_idle = self.queue.lock().len() == 0;
        let outcome = self.write_changes(cache);
        if let Some(index) = &mut *self.index.lock() {
            self.update_last_purge(index, &cache.ledger);
            if !was_idle {
                index.last_purge.note_time(cache.latest.get());
            }
        }
        outcome
    }

    /// Rebuilds the Bloom filter from the index, if it is missing or has filled up.
    pub fn rebuild_bloom_if_due(&self, should_stop: &dyn Fn() -> bool) {
        if !self.queue.lock().bloom.needs_rebuild() {
            return;
        }
        self.queue.lock().begin_rebuild();
        let mut first = Some(i64::MIN);
        while let Some(from) = first {
            let found = self.index.lock().as_ref().map(|index| index.hashes_from(from, BATCH_ROWS * 16));
            // The next read or write of the index reports a failure.
            let Some(Ok(hashes)) = found.filter(|_| !should_stop()) else { return };
            first = hashes.last().and_then(|last| last.checked_add(1));
            self.queue.lock().bloom.add_to_next(hashes.into_iter().map(|hash| hash as u64));
        }
        self.queue.lock().bloom.end_rebuild();
    }

    fn measure(&self) {
        let (space, folder) = (&self.files.space, self.folder.display());
        let was_full = space.is_full();
        space.measure(&self.folder);
        match (was_full, space.is_full()) {
            (false, true) => {
                self.log.warn(format_args!("the cache in {folder} cannot be written: {}", super::FULL))
            }
            (true, false) => self.log.info(format_args!("the cache in {folder} has room again")),
            _ => {}
        }
    }

    fn write_changes(&self, cache: &Cache) -> io::Result<()> {
        self.record_purges(&cache.ledger, cache.ledger.sequence())?;
        let used = std::mem::take(&mut *self.used.lock());
        for hashes in used.chunks(BATCH_ROWS) {
            self.write(|transaction| hashes.iter().try_for_each(|hash| transaction.set_used(*hash, true)))?;
        }
        let mut left = self.queue.lock().len();
        loop {
            self.evict(cache)?;
            if left == 0 {
                return Ok(());
            }
            left = left.saturating_sub(self.write_batch(cache)?.max(1));
        }
    }

    /// Removes from every row the variants that are purged or can never be used again. Rows written during
    /// the sweep have been tested already.
    pub fn sweep(&self, cache: &Cache, should_stop: &dyn Fn() -> bool) -> io::Result<()> {
        // No row may carry the number of a purge that a later run could give out again.
        self.record_purges(&cache.ledger, cache.ledger.sequence())?;
        let (mut position, mut last) = (0, None);
        while last.is_none_or(|last| position < last) {
            if should_stop() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            self.write(|transaction| {
                let end = *last.get_or_insert(transaction.last_id()?);
                let rows = transaction.rows_after(position, BATCH_ROWS, self.batch_bytes())?;
                position = rows.last().map_or(end, |row| row.id);
                rows.into_iter().try_for_each(|row| self.sweep_row(cache, transaction, &row))
            })?;
        }
        Ok(())
    }

    pub fn retire_purges(&self, cache: &Cache, through: u64) -> io::Result<()> {
        self.record_purges(&cache.ledger, through)?;
        self.write(|transaction| transaction.retire_purges(through))
    }

    /// Removes the files that a crash left behind before the index had named them.
    pub fn remove_orphans(&self, should_stop: &dyn Fn() -> bool) {
        for id in self.files.older_ids().take_while(|_| !should_stop()) {
            if self.index.lock().as_ref().is_some_and(|index| index.has_file(id).is_ok_and(|has| !has)) {
                self.files.unlink(id);
            }
        }
    }

    pub(super) fn batch_bytes(&self) -> u64 {
        (self.files.space.journal() / 2).min(512 << 10)
    }

    /// Writes one batch from the queue, and returns how many changes it had.
    fn write_batch(&self, cache: &Cache) -> io::Result<usize> {
        self.checkpoint_if_due();
        // The index is held throughout, so that the queue is not cleared under the batch.
        let mut index = self.index.lock();
        let batch = self.queue.lock().batch(BATCH_ROWS, self.batch_bytes());
        self.write_locked(&mut index, false, |transaction| {
            batch.iter().try_for_each(|change| {
                let entries = change.variants.iter().flat_map(|variants| variants.entries());
                let unpurged = entries.filter(|entry| cache.ledger.is_unpurged(entry));
                transaction.put(change.hash, unpurged.cloned().collect())
            })
        })?;
        self.queue.lock().written(&batch);
        for change in &batch {
            if change
                .variants
                .iter()
                .flat_map(|variants| variants.entries())
                .any(|entry| entry.content().is_large())
            {
                self.files.demand.lock().note_stored(change.hash);
            }
        }
        Ok(batch.len())
    }

    fn sweep_row(
        &self,
        cache: &Cache,
        transaction: &mut Transaction,
        row: &IndexRow,
    ) -> Result<(), IndexError> {
        let mut entries = record::decode(&row.record, cache.ledger.floor(), &self.files)?;
        let (count, now) = (entries.len(), cache.clock.now());
        entries.retain(|entry| cache.ledger.is_unpurged(entry) && entry.is_worth_keeping(now));
        if entries.len() < count || entries.iter().any(|entry| entry.is(Mark::SoftPurged)) {
            transaction.put(row.hash, entries)?;
        }
        Ok(())
    }
}
