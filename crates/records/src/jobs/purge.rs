//! Removing the results that a purge covers.
//!
//! A job's request is deleted when the job ends, so what a purge needs to know of it is kept in a table of its own.
//! That table is an optional part of format 1: a server that does not know it can share the file, and the jobs that it
//! accepts have no address.

use rusqlite::{Connection, Result, params};

use super::{Digest, Failure, JobId, Store};
use crate::Error;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS addresses (
        job INTEGER PRIMARY KEY,
        host TEXT NOT NULL,
        path BLOB NOT NULL,
        url_hash BLOB NOT NULL,
        is_get INTEGER NOT NULL,
        is_purged INTEGER NOT NULL DEFAULT 0    -- a purge came while it ran
    );
    CREATE TRIGGER IF NOT EXISTS forget_address AFTER DELETE ON jobs
    BEGIN DELETE FROM addresses WHERE job = old.number; END;";

/// What a job has asked for, in the spelling that purges compare.
pub struct Address {
    pub host: String,
    pub path: Vec<u8>,
    /// Of the path and the query. The query itself may hold credentials, which must be gone when the job ends.
    pub url_hash: Digest,
    pub is_get: bool,
}

impl Store {
    /// Removes the results of the jobs for which `covers` is true. A GET that is running will leave no result either,
    /// since it may have read the old content. Any other request that is running keeps its result.
    pub fn purge(&mut self, covers: impl Fn(Option<&Address>) -> bool) -> Result<(), Error> {
        if !self.exists() {
            return Ok(());
        }
        self.database.change(|file| {
            file.execute_batch(SCHEMA)?;
            let sql = "SELECT number, state = 'done', host, path, url_hash, is_get
                FROM jobs LEFT JOIN addresses ON job = number WHERE state != 'failed'";
            let mut covered = Vec::new();
            let mut statement = file.prepare_cached(sql)?;
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                let address = match row.get(2)? {
                    Some(host) => {
                        Some(Address { host, path: row.get(3)?, url_hash: row.get(4)?, is_get: row.get(5)? })
                    }
                    None => None,
                };
                if covers(address.as_ref()) {
                    covered.push((JobId(row.get(0)?), row.get::<_, bool>(1)?));
                }
            }
            for (id, is_done) in covered {
                if is_done {
                    remove_result(file, id)?;
                } else {
                    file.execute(
                        "UPDATE addresses SET is_purged = 1 WHERE job = ? AND is_get AND NOT is_purged",
                        [id.0],
                    )?;
                }
            }
            Ok(())
        })
    }
}

pub(super) fn add_address(file: &Connection, id: JobId, address: &Address) -> Result<()> {
    file.execute_batch(SCHEMA)?;
    let Address { host, path, url_hash, is_get } = address;
    file.execute(
        "INSERT INTO addresses VALUES (?, ?, ?, ?, ?, 0)",
        params![id.0, host, path, url_hash, is_get],
    )
    .map(drop)
}

/// A try that begins after a purge gets the new content, so that purge no longer concerns the job.
pub(super) fn begin_try(file: &Connection, id: JobId) -> Result<()> {
    file.execute_batch(SCHEMA)?;
    file.execute("UPDATE addresses SET is_purged = 0 WHERE job = ? AND is_purged", [id.0]).map(drop)
}

/// Whether a purge has covered the job since its try began.
pub(super) fn is_purged(file: &Connection, id: JobId) -> Result<bool> {
    file.execute_batch(SCHEMA)?;
    file.query_row("SELECT EXISTS (SELECT 1 FROM addresses WHERE job = ? AND is_purged)", [id.0], |row| {
        row.get(0)
    })
}

fn remove_result(file: &Connection, id: JobId) -> Result<()> {
    file.execute("DELETE FROM messages WHERE job = ?", [id.0])?;
    let sql = "UPDATE jobs SET state = 'failed', failure = ? WHERE number = ?";
    file.execute(sql, params![Failure::Purged.name(), id.0]).map(drop)
}
