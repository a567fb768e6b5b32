//! The disk's background work: writing, evicting and sweeping. Each is done in small transactions, so that a purge
//! never waits long for the index.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::index::{Error, Row, Transaction};
use super::{Disk, record};
use crate::entry::Mark;
use crate::{Cache, Entry};

pub const BATCH_ROWS: usize = 256;

impl Disk {
    pub fn wait_for_work(&self, at_most: Duration) {
        self.files.space.wait_for_call(at_most);
    }

    pub fn wake_writer(&self) {
        self.files.space.call_writer();
    }

    /// Writes what is queued now, and makes room as it goes.
    pub fn flush(&self, cache: &Cache) -> io::Result<()> {
        self.renew_if_condemned(&cache.ledger);
        self.files.unlink_unwanted();
        self.files.space.measure(&self.folder);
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

    /// Removes from every row what is purged or of no more use. Rows written meanwhile are clean already.
    pub fn sweep(&self, cache: &Cache, should_stop: &dyn Fn() -> bool) -> io::Result<()> {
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

    fn batch_bytes(&self) -> u64 {
        (self.files.space.journal() / 2).min(512 << 10)
    }

    /// Says how many changes it wrote.
    fn write_batch(&self, cache: &Cache) -> io::Result<usize> {
        self.checkpoint_if_due();
        // The index is held throughout, so that the queue is not cleared under the batch.
        let mut index = self.index.lock();
        let batch = self.queue.lock().batch(BATCH_ROWS, self.batch_bytes());
        self.write_locked(&mut index, false, |transaction| {
            batch.iter().try_for_each(|change| {
                let entries = change.variants.iter().flat_map(|variants| variants.entries());
                transaction
                    .put(change.hash, entries.filter(|entry| cache.ledger.spares(entry)).cloned().collect())
            })
        })?;
        self.queue.lock().written(&batch);
        Ok(batch.len())
    }

    /// SIEVE: a hand moves from the oldest row towards the newest, and evicts those not used since it last passed.
    /// New rows are met first once the old ones have proved themselves, so a crawl evicts only itself.
    fn evict(&self, cache: &Cache) -> io::Result<()> {
        let space = &self.files.space;
        let mut laps = 0;
        while space.excess() > 0 && laps < 3 {
            if self.shrink()? {
                continue;
            }
            let (mut hand, mut excess) = (self.hand.lock(), space.excess());
            self.write(|transaction| {
                let rows = transaction.rows_after(*hand, BATCH_ROWS, self.batch_bytes())?;
                if rows.is_empty() {
                    (*hand, laps) = (0, laps + 1);
                }
                for row in rows {
                    *hand = row.id;
                    excess = excess.saturating_sub(evict_unless_used(cache, transaction, &row, laps == 2)?);
                    if excess == 0 {
                        break;
                    }
                }
                Ok(())
            })?;
            // Compressed copies go with their entries.
            self.files.unlink_unwanted();
        }
        Ok(())
    }

    /// Says whether the database had free pages to give back.
    fn shrink(&self) -> io::Result<bool> {
        let index = self.index.lock();
        let Some(index) = index.as_ref() else { return Ok(false) };
        let shrink = || {
            let free = index.size()?.1;
            if free > 0 {
                index.shrink(free.min(self.batch_bytes()))?;
                self.note_size(index)?;
            }
            Ok(index.size()?.1 < free)
        };
        shrink().inspect_err(|error| self.note_failure(error)).map_err(io::Error::other::<Error>)
    }

    fn sweep_row(&self, cache: &Cache, transaction: &mut Transaction, row: &Row) -> Result<(), Error> {
        let mut entries = record::decode(&row.record, cache.ledger.floor(), &self.files)?;
        let (count, now) = (entries.len(), cache.clock.now());
        entries.retain(|entry| cache.ledger.spares(entry) && entry.is_worth_keeping(now));
        if entries.len() < count || entries.iter().any(|entry| entry.is(Mark::Softened)) {
            transaction.put(row.hash, entries)?;
        }
        Ok(())
    }
}

/// Says how many bytes that freed.
fn evict_unless_used(
    cache: &Cache,
    transaction: &mut Transaction,
    row: &Row,
    regardless: bool,
) -> Result<u64, Error> {
    let in_memory = cache.memory.peek(row.hash);
    let entries: &[Arc<Entry>] = in_memory.as_ref().map_or(&[], |variants| variants.entries());
    let was_hit = entries.iter().filter(|entry| entry.unmark(Mark::Recent)).count() > 0;
    if (was_hit || row.was_used) && !regardless {
        if row.was_used {
            transaction.set_used(row.hash, false)?;
        }
        return Ok(0);
    }
    let before = transaction.summary.file_bytes;
    transaction.put(row.hash, Vec::new())?;
    let file_bytes = before - transaction.summary.file_bytes;
    if file_bytes > 0 {
        let _flights = cache.flights.lock();
        cache.memory.set(row.hash, None);
    }
    Ok(file_bytes + row.record.len() as u64)
}
