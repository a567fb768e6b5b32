//! Removes the job results that a purge covers.
//!
//! A job's request is deleted when the job ends, so its URL is kept for purges in the table `addresses`. That
//! table is an optional part of format 1: a server that does not know it can share the file, and its jobs
//! have no row there.

use std::collections::HashSet;

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::{Digest, JobFailure, JobId, JobStore};
use crate::Error;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS addresses (
        job INTEGER PRIMARY KEY,
        host TEXT NOT NULL,
        path BLOB NOT NULL,
        url_hash BLOB NOT NULL,
        is_get INTEGER NOT NULL,
        is_purged INTEGER NOT NULL DEFAULT 0,   -- a purge came while it ran
        purged_tags BLOB NOT NULL DEFAULT x'',  -- those that were purged while it ran
        tags BLOB                               -- its result's, or null if they are not known
    );
    CREATE TRIGGER IF NOT EXISTS forget_address AFTER DELETE ON jobs
    BEGIN DELETE FROM addresses WHERE job = old.number; END;";

/// The most tags that are kept of a result, and of the purges that came while a job ran. More count as every tag.
const MAX_TAGS: usize = 4096;

/// The hash of a cache tag.
pub type TagHash = [u8; 8];

/// Whether a batch of purges covers one job.
pub enum PurgeCoverage {
    /// The purges cover the job, whatever its tags.
    Whole,
    /// The purges cover the job only if its result has one of these tags. The set may be empty.
    Tags(HashSet<TagHash>),
}

/// The URL that a job requested, normalised as purges compare it.
pub struct JobUrl {
    pub host: String,
    pub path: Vec<u8>,
    /// A hash of the path and query. The query itself may hold credentials, which must be gone when the job
    /// ends.
    pub url_hash: Digest,
    pub is_get: bool,
}

impl JobStore {
    /// Removes the covered results. A covered GET that is still running will not keep its result either,
    /// because it may have read the old content. A running request with any other method keeps its result.
    pub fn purge(&mut self, coverage_of: impl Fn(Option<&JobUrl>) -> PurgeCoverage) -> Result<(), Error> {
        if !self.exists() {
            return Ok(());
        }
        self.database.change(|file| {
            file.execute_batch(SCHEMA)?;
            let sql = "SELECT number, state, host, path, url_hash, is_get
                FROM jobs LEFT JOIN addresses ON job = number WHERE state != 'failed'";
            let read = |row: &rusqlite::Row| {
                let address = match row.get(2)? {
                    Some(host) => {
                        Some(JobUrl { host, path: row.get(3)?, url_hash: row.get(4)?, is_get: row.get(5)? })
                    }
                    None => None,
                };
                Ok((JobId(row.get(0)?), row.get::<_, String>(1)?, address))
            };
            let jobs: Vec<_> = file.prepare_cached(sql)?.query_map([], read)?.collect::<Result<_>>()?;
            for (id, state, address) in jobs {
                match (coverage_of(address.as_ref()), state.as_str()) {
                    (PurgeCoverage::Tags(purged), _) if purged.is_empty() => {}
                    (PurgeCoverage::Whole, "done") => remove_result(file, id)?,
                    (PurgeCoverage::Tags(purged), "done") => {
                        if overlaps(tags_in(file, id, "tags")?.as_deref(), &purged) {
                            remove_result(file, id)?;
                        }
                    }
                    (PurgeCoverage::Tags(purged), "running") => add_purged_tags(file, id, purged)?,
                    // A queued job may be taking its result from the cache just now. Its own try clears the mark.
                    _ => mark_as_purged(file, id)?,
                }
            }
            Ok(())
        })
    }
}

pub(super) fn add_address(file: &Connection, id: JobId, address: &JobUrl) -> Result<()> {
    file.execute_batch(SCHEMA)?;
    let JobUrl { host, path, url_hash, is_get } = address;
    file.execute(
        "INSERT INTO addresses (job, host, path, url_hash, is_get) VALUES (?, ?, ?, ?, ?)",
        params![id.0, host, path, url_hash, is_get],
    )
    .map(drop)
}

/// A try that begins after a purge gets the new content, so that purge no longer concerns the job.
pub(super) fn begin_try(file: &Connection, id: JobId) -> Result<()> {
    file.execute_batch(SCHEMA)?;
    let sql = "UPDATE addresses SET is_purged = 0, purged_tags = x''
        WHERE job = ? AND (is_purged OR length(purged_tags) > 0)";
    file.execute(sql, [id.0]).map(drop)
}

/// Stores a new result's tags, unless a purge has covered it since its try began. Returns whether the result
/// may be kept.
pub(super) fn keep_result(file: &Connection, id: JobId, tags: Option<&[TagHash]>) -> Result<bool> {
    file.execute_batch(SCHEMA)?;
    let sql = "SELECT EXISTS (SELECT 1 FROM addresses WHERE job = ? AND is_purged)";
    let is_purged: bool = file.query_row(sql, [id.0], |row| row.get(0))?;
    let purged_tags = tags_in(file, id, "purged_tags")?.into_iter().flatten().collect();
    if is_purged || overlaps(tags, &purged_tags) {
        return Ok(false);
    }
    let kept = tags.filter(|tags| tags.len() <= MAX_TAGS).map(<[TagHash]>::as_flattened);
    file.execute("UPDATE addresses SET tags = ?, purged_tags = x'' WHERE job = ?", params![kept, id.0])?;
    Ok(true)
}

/// A result whose tags are not known may have any.
fn overlaps(own: Option<&[TagHash]>, purged: &HashSet<TagHash>) -> bool {
    own.map_or(!purged.is_empty(), |own| own.iter().any(|tag| purged.contains(tag)))
}

fn tags_in(file: &Connection, id: JobId, column: &str) -> Result<Option<Vec<TagHash>>> {
    let mut statement = file.prepare_cached(&format!("SELECT {column} FROM addresses WHERE job = ?"))?;
    let bytes: Option<Vec<u8>> = statement.query_row([id.0], |row| row.get(0)).optional()?.flatten();
    Ok(bytes.map(|bytes| bytes.as_chunks().0.to_vec()))
}

fn add_purged_tags(file: &Connection, id: JobId, mut purged: HashSet<TagHash>) -> Result<()> {
    purged.extend(tags_in(file, id, "purged_tags")?.into_iter().flatten());
    if purged.len() > MAX_TAGS {
        return mark_as_purged(file, id);
    }
    let bytes: Vec<u8> = purged.into_iter().flatten().collect();
    file.execute("UPDATE addresses SET purged_tags = ? WHERE job = ?", params![bytes, id.0]).map(drop)
}

fn mark_as_purged(file: &Connection, id: JobId) -> Result<()> {
    let sql = "UPDATE addresses SET is_purged = 1 WHERE job = ? AND is_get AND NOT is_purged";
    file.execute(sql, [id.0]).map(drop)
}

fn remove_result(file: &Connection, id: JobId) -> Result<()> {
    file.execute("DELETE FROM messages WHERE job = ?", [id.0])?;
    let sql = "UPDATE jobs SET state = 'failed', failure = ? WHERE number = ?";
    file.execute(sql, params![JobFailure::Purged.name(), id.0]).map(drop)
}
