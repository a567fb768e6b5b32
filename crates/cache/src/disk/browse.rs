//! Reads the index row by row, to list the URLs on disk for the operator.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;
use rusqlite::Connection;

use super::{Disk, record};
use crate::Entry;
use crate::ledger::Ledger;

/// Lookups share the database connection, so batches are small: a lookup waits for one batch at most.
const BATCH_ROWS: usize = 32;
const BATCH_BYTES: usize = 256 << 10;

pub(crate) struct ListedRow {
    pub id: u64,
    pub size: usize,
    /// The URL's variants, which have not been tested against the ledger yet.
    pub entries: Vec<Arc<Entry>>,
}

impl Disk {
    /// Returns the next batch of rows below this ID, newest first. An empty batch is the end.
    pub fn rows_before(&self, id: u64, ledger: &Ledger) -> io::Result<Vec<ListedRow>> {
        if self.needs_reset.load(Relaxed) || self.queue.lock().has_overflowed {
            return Ok(Vec::new());
        }
        let (swept, reader) = (ledger.floor(), self.reader.lock());
        let records = reader.as_ref().map_or(Ok(Vec::new()), |reader| read(reader, id));
        MutexGuard::unlock_fair(reader);
        let row = |(id, hash, bytes): (u64, u64, Vec<u8>)| {
            let queued = self.queue.lock().get(hash).map(|variants| variants.cloned());
            let entries = match queued {
                Some(variants) => variants.map_or(Vec::new(), |variants| variants.entries().to_vec()),
                // A damaged record is handled when a request next asks for its URL.
                None => record::decode(&bytes, swept, &self.files).unwrap_or_default(),
            };
            ListedRow { id, size: bytes.len(), entries }
        };
        Ok(records.map_err(io::Error::other)?.into_iter().map(row).collect())
    }
}

fn read(reader: &Connection, before: u64) -> rusqlite::Result<Vec<(u64, u64, Vec<u8>)>> {
    let mut query =
        reader.prepare_cached("SELECT id, hash, record FROM urls WHERE id < ? ORDER BY id DESC")?;
    let (mut found, mut rows, mut size) =
        (query.query([i64::try_from(before).unwrap_or(i64::MAX)])?, Vec::new(), 0);
    while rows.len() < BATCH_ROWS
        && size < BATCH_BYTES
        && let Some(row) = found.next()?
    {
        let bytes: Vec<u8> = row.get(2)?;
        size += bytes.len();
        rows.push((row.get::<_, i64>(0)? as u64, row.get::<_, i64>(1)? as u64, bytes));
    }
    Ok(rows)
}
