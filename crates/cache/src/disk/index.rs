//! The disk tier's SQLite database. It has one row for each URL, the files that rows refer to, and the purges
//! not yet retired.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::files::BodyFile;
use super::last_purge::LastPurgeFile;
use super::record::{self, Damaged};
use super::space::blocks;
use crate::Entry;
use crate::ledger::PurgeRecord;

/// The format version of everything in the cache's directory.
pub const FORMAT: i64 = 1;
pub const FILE_NAME: &str = "index.sqlite";
const PAGE_SIZE: u64 = 4096;

const SCHEMA: &str = "
    CREATE TABLE urls (id INTEGER PRIMARY KEY, hash INTEGER NOT NULL UNIQUE, used INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE TABLE files (id INTEGER PRIMARY KEY, hash INTEGER NOT NULL, length INTEGER NOT NULL);
    CREATE INDEX files_by_url ON files (hash);
    CREATE TABLE purges (sequence INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE summary (id INTEGER PRIMARY KEY, record BLOB NOT NULL);
";

/// Why the index could not be opened, read or written.
#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Record(#[from] Damaged),
    #[error("it has lost purges")]
    LostPurges,
    #[error("`last-purge` cannot be read, so it may have lost purges")]
    NoLastPurge,
    #[error("it has been deleted")]
    Deleted,
    #[error("it is in format {0}, and this version reads format {FORMAT}")]
    Format(i64),
}

impl IndexError {
    /// Whether the index itself is damaged, as opposed to the disk being full or failing for now.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code().is_none_or(|code| {
                matches!(
                    code,
                    ErrorCode::DatabaseCorrupt
                        | ErrorCode::NotADatabase
                        | ErrorCode::ConstraintViolation
                        | ErrorCode::Unknown
                )
            }),
            Self::Io(_) => false,
            Self::Record(_) | Self::LostPurges | Self::NoLastPurge | Self::Deleted | Self::Format(_) => true,
        }
    }
}

/// Totals that are written with every transaction, so that opening the index needs no scan.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct IndexSummary {
    /// Every purge up to this number is in the table, or has been retired.
    pub sequence: u64,
    /// The purges up to this number have been applied to every row.
    pub swept: u64,
    pub urls: u64,
    pub file_bytes: u64,
    purges: u64,
}

/// The connection that writes to the index.
pub struct DiskIndex {
    connection: Connection,
    pub last_purge: LastPurgeFile,
    pub summary: IndexSummary,
}

/// A row, as eviction and the sweeper see it.
pub struct IndexRow {
    pub id: i64,
    pub hash: u64,
    pub was_used: bool,
    pub record: Vec<u8>,
}

/// A URL whose row has a large file.
pub struct LargeRow {
    pub hash: u64,
    pub was_used: bool,
    pub length: u64,
}

/// What a transaction has done to files, to be carried out once it is committed.
#[derive(Default)]
pub struct FileChanges {
    pub adopted: Vec<Arc<BodyFile>>,
    pub dropped: Vec<u64>,
}

/// One transaction on the index, which keeps the summary up to date.
pub struct Transaction<'a> {
    inner: rusqlite::Transaction<'a>,
    pub summary: IndexSummary,
    changes: FileChanges,
}

impl DiskIndex {
    /// Opens or creates the index, and returns its pending purges. The write-ahead log is cut back to
    /// `journal` bytes, and checkpoints itself at twice that.
    pub fn open(folder: &Path, journal: u64) -> Result<(Self, Vec<PurgeRecord>), IndexError> {
        super::create_folder(folder)?;
        let (last_purge, connection) =
            (LastPurgeFile::open(folder)?, connect(folder, OpenFlags::SQLITE_OPEN_CREATE)?);
        let format = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        // These pragmas write, so they are only for a new index. An existing one must open on a full disk.
        if format == 0 {
            connection.execute_batch(&format!(
                "PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL"
            ))?;
        }
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -768;
             PRAGMA journal_size_limit = {journal}; PRAGMA wal_autocheckpoint = {};",
            (2 * journal / PAGE_SIZE).max(1)
        ))?;
        let summary = match format {
            0 => create(&connection)?,
            FORMAT => record::unpack(
                &connection.query_row("SELECT record FROM summary", [], |row| row.get::<_, Vec<u8>>(0))?,
            )?,
            other => return Err(IndexError::Format(other)),
        };
        let records = connection
            .prepare("SELECT record FROM purges ORDER BY sequence")?
            .query_and_then([], |row| {
                Ok::<PurgeRecord, IndexError>(record::unpack(&row.get::<_, Vec<u8>>(0)?)?)
            })?
            .collect::<Result<Vec<_>, _>>()?;
        let is_new = summary.sequence == 0;
        let acknowledged = last_purge.sequence().or(is_new.then_some(0)).ok_or(IndexError::NoLastPurge)?;
        if acknowledged > summary.sequence || records.len() as u64 != summary.purges {
            return Err(IndexError::LostPurges);
        }
        Ok((Self { connection, last_purge, summary }, records))
    }

    pub fn open_reader(folder: &Path) -> Result<Connection, IndexError> {
        let connection = connect(folder, OpenFlags::empty())?;
        connection.execute_batch("PRAGMA cache_size = -256; PRAGMA query_only = ON")?;
        Ok(connection)
    }

    pub fn open_checkpointer(folder: &Path) -> Result<Connection, IndexError> {
        let connection = connect(folder, OpenFlags::empty())?;
        connection.execute_batch("PRAGMA cache_size = -16; PRAGMA journal_mode = WAL")?;
        Ok(connection)
    }

    pub fn journal_length(folder: &Path) -> u64 {
        std::fs::metadata(folder.join(format!("{FILE_NAME}-wal"))).map_or(0, |metadata| metadata.len())
    }

    /// The record of a URL, and whether it is marked as used.
    pub fn find(reader: &Connection, hash: u64) -> Result<Option<(Vec<u8>, bool)>, IndexError> {
        let mut query = reader.prepare_cached("SELECT record, used FROM urls WHERE hash = ?")?;
        Ok(query.query_row([hash as i64], |row| Ok((row.get(0)?, row.get(1)?))).optional()?)
    }

    /// Runs a transaction. With `sync`, this and all earlier transactions are on the disk when it returns.
    pub fn write(
        &mut self,
        sync: bool,
        work: impl FnOnce(&mut Transaction) -> Result<(), IndexError>,
    ) -> Result<FileChanges, IndexError> {
        self.connection.pragma_update(None, "synchronous", if sync { "FULL" } else { "NORMAL" })?;
        let inner = self.connection.transaction()?;
        let mut transaction = Transaction { inner, summary: self.summary, changes: FileChanges::default() };
        work(&mut transaction)?;
        let Transaction { inner, summary, changes } = transaction;
        if summary != self.summary {
            inner.prepare_cached("UPDATE summary SET record = ?")?.execute([record::pack(&summary)])?;
        }
        inner.commit()?;
        self.summary = summary;
        if sync {
            self.last_purge.note_purge(summary.sequence);
        }
        Ok(changes)
    }

    /// The space that the database and its files take, and how much of that is free pages.
    pub fn size(&self) -> Result<(u64, u64), IndexError> {
        let pages = |name| self.connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        let total = pages("page_count")? as u64 * PAGE_SIZE + self.summary.file_bytes;
        Ok((total, pages("freelist_count")? as u64 * PAGE_SIZE))
    }

    /// Gives free pages back to the file system.
    pub fn shrink(&self, bytes: u64) -> Result<(), IndexError> {
        let mut vacuum =
            self.connection.prepare(&format!("PRAGMA incremental_vacuum({})", bytes.div_ceil(PAGE_SIZE)))?;
        let mut steps = vacuum.query([])?;
        while steps.next()?.is_some() {}
        Ok(())
    }

    pub fn has_file(&self, id: u64) -> Result<bool, IndexError> {
        Ok(self.connection.prepare_cached("SELECT 1 FROM files WHERE id = ?")?.exists([id as i64])?)
    }

    /// The next hashes of URLs, in SQLite's order.
    pub fn hashes_from(&self, first: i64, count: usize) -> Result<Vec<i64>, IndexError> {
        let mut query =
            self.connection.prepare_cached("SELECT hash FROM urls WHERE hash >= ? ORDER BY hash LIMIT ?")?;
        Ok(query.query_map([first, count as i64], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}

/// With the `unix-excl` VFS, SQLite keeps its WAL index in memory. The usual `-shm` file cannot be created on
/// a full disk.
fn connect(folder: &Path, more: OpenFlags) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX | more;
    Connection::open_with_flags_and_vfs(folder.join(FILE_NAME), flags, "unix-excl")
}

fn create(connection: &Connection) -> Result<IndexSummary, IndexError> {
    let (transaction, summary) = (connection.unchecked_transaction()?, IndexSummary::default());
    transaction.execute_batch(SCHEMA)?;
    transaction.execute("INSERT INTO summary VALUES (1, ?)", [record::pack(&summary)])?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()?;
    Ok(summary)
}

impl Transaction<'_> {
    /// Replaces a URL's variants. An empty list removes its row.
    pub fn put(&mut self, hash: u64, mut entries: Vec<Arc<Entry>>) -> Result<(), IndexError> {
        let key = hash as i64;
        let mut query = self.inner.prepare_cached("SELECT id, length FROM files WHERE hash = ?")?;
        let old: Vec<(i64, i64)> =
            query.query_map([key], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?;
        let was_here = |file: &BodyFile| old.iter().any(|(id, _)| *id as u64 == file.facts.id);
        // If a file was indexed but this row no longer names it, the file has been unlinked.
        entries
            .retain(|entry| entry.content().file().is_none_or(|file| !file.is_indexed() || was_here(file)));
        let files = || entries.iter().filter_map(|entry| entry.content().file());
        for (id, length) in old.iter().filter(|(id, _)| files().all(|file| file.facts.id != *id as u64)) {
            self.inner.prepare_cached("DELETE FROM files WHERE id = ?")?.execute([id])?;
            self.summary.file_bytes = self.summary.file_bytes.saturating_sub(blocks(*length as u64));
            self.changes.dropped.push(*id as u64);
        }
        for file in files().filter(|file| !was_here(file)) {
            let mut insert = self.inner.prepare_cached("INSERT OR IGNORE INTO files VALUES (?, ?, ?)")?;
            if insert.execute([file.facts.id as i64, key, file.length() as i64])? == 1 {
                self.summary.file_bytes += blocks(file.length());
                self.changes.adopted.push(file.clone());
            }
        }
        if entries.is_empty() {
            let removed = self.inner.prepare_cached("DELETE FROM urls WHERE hash = ?")?.execute([key])?;
            self.summary.urls = self.summary.urls.saturating_sub(removed as u64);
            return Ok(());
        }
        let record = record::encode(&entries);
        if self
            .inner
            .prepare_cached("UPDATE urls SET record = ? WHERE hash = ?")?
            .execute(params![record, key])?
            == 0
        {
            self.inner
                .prepare_cached("INSERT INTO urls VALUES (NULL, ?, 0, ?)")?
                .execute(params![key, record])?;
            self.summary.urls += 1;
        }
        Ok(())
    }

    /// Sets the mark by which eviction knows that a row has been read.
    pub fn set_used(&self, hash: u64, was_used: bool) -> Result<(), IndexError> {
        self.inner
            .prepare_cached("UPDATE urls SET used = ? WHERE hash = ?")?
            .execute(params![was_used, hash as i64])?;
        Ok(())
    }

    /// The rows after this ID in the order in which they were first stored, up to `count` rows and about
    /// `bytes` bytes.
    pub fn rows_after(&self, id: i64, count: usize, bytes: u64) -> Result<Vec<IndexRow>, IndexError> {
        let mut query =
            self.inner.prepare_cached("SELECT id, hash, used, record FROM urls WHERE id > ? ORDER BY id")?;
        let (mut found, mut rows, mut size) = (query.query([id])?, Vec::new(), 0);
        while rows.len() < count
            && size < bytes
            && let Some(row) = found.next()?
        {
            let hash = row.get::<_, i64>(1)? as u64;
            let row = IndexRow { id: row.get(0)?, hash, was_used: row.get(2)?, record: row.get(3)? };
            size += row.record.len() as u64;
            rows.push(row);
        }
        Ok(rows)
    }

    /// The rows that have files longer than this.
    pub fn large_rows(&self, length: u64) -> Result<Vec<LargeRow>, IndexError> {
        let mut query = self.inner.prepare_cached(
            "SELECT hash, used, sum(length) FROM files NOT INDEXED CROSS JOIN urls USING (hash)
             WHERE length > ? GROUP BY hash",
        )?;
        let rows = query.query_map([length as i64], |row| {
            let (hash, length) = (row.get::<_, i64>(0)? as u64, row.get::<_, i64>(2)? as u64);
            Ok(LargeRow { hash, was_used: row.get(1)?, length })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// The space that a row's files take, and the length of the longest.
    pub fn files_of(&self, hash: u64) -> Result<(u64, u64), IndexError> {
        let mut query = self.inner.prepare_cached(
            "SELECT coalesce(sum(length), 0), coalesce(max(length), 0) FROM files WHERE hash = ?",
        )?;
        Ok(query.query_row([hash as i64], |row| {
            Ok((row.get::<_, i64>(0)? as u64, row.get::<_, i64>(1)? as u64))
        })?)
    }

    pub fn last_id(&self) -> Result<i64, IndexError> {
        Ok(self.inner.query_row("SELECT coalesce(max(id), 0) FROM urls", [], |row| row.get(0))?)
    }

    /// Saves purges, and notes that every purge up to `sequence` is now saved.
    pub fn add_purges(&mut self, records: &[PurgeRecord], sequence: u64) -> Result<(), IndexError> {
        let mut insert = self.inner.prepare_cached("INSERT INTO purges VALUES (?, ?)")?;
        for record in records {
            insert.execute(params![record.sequence as i64, record::pack(record)])?;
        }
        self.summary.purges += records.len() as u64;
        self.summary.sequence = sequence;
        Ok(())
    }

    /// Deletes the purges up to this number, which have been applied to every row.
    pub fn retire_purges(&mut self, through: u64) -> Result<(), IndexError> {
        self.summary.purges -=
            self.inner.execute("DELETE FROM purges WHERE sequence <= ?", [through as i64])? as u64;
        self.summary.swept = self.summary.swept.max(through);
        Ok(())
    }
}
