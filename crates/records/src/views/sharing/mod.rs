//! The database's side of sharing view counts between fronts. `forecourt-cluster` carries the bytes.
//!
//! A front's counts are a series of numbered batches, each logged in the transaction that counts it. Another front reads
//! a copy of all the counts up to some batch, and then the later batches. It notes how far it has read in the
//! transaction that adds them. So no crash, and no message that is lost or comes twice, changes a total.

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::tables::{ItemCounts, Tables};
use super::{MAX_ITEMS, TIERS, Views, writing};
use crate::{DatabaseFault, Error};

/// The format version of the tables below, and of a published part.
pub const FORMAT: i64 = 1;
const PART_BYTES: usize = 64 << 10;
/// The limit on batches that are not published yet. Beyond it the oldest are dropped, and a full copy is
/// published instead.
const MAX_LOGGED_BYTES: i64 = 4 << 20;
const MAX_BATCHES_AT_ONCE: usize = 16;
/// The most other fronts, present and past, whose counts are kept.
const MAX_COPIES: i64 = 256;

const SCHEMA: &str = "
    CREATE TABLE sharing (format INTEGER NOT NULL, source TEXT NOT NULL);
    CREATE TABLE batches (
        number INTEGER PRIMARY KEY, token INTEGER NOT NULL, bytes_so_far INTEGER NOT NULL, part BLOB NOT NULL
    );
    CREATE TABLE copies (
        id INTEGER PRIMARY KEY, source TEXT NOT NULL, name TEXT NOT NULL, parts_read INTEGER NOT NULL, through INTEGER
    );
";

/// Identifies a batch. Two copies of one file may reuse a number after they diverge, but not with the same
/// random token.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchId {
    pub number: i64,
    pub token: i64,
}

/// What to publish next, after a given batch.
pub enum ToPublish {
    /// The later batches, and the ID of the last of them.
    Batches(Vec<Vec<u8>>, BatchId),
    /// A full copy, because the later batches are no longer logged.
    WholeCopy,
    /// The published batch is not ours, so this file is a backup or a copy. It has dropped the counts that it
    /// had in common with the original, and publishes under a new name from now on.
    NewSource,
}

/// Describes the counts that another front has published.
#[derive(Clone)]
pub struct PublishedViews {
    pub source: String,
    /// A new name for each full copy.
    pub name: String,
    pub parts: u64,
    /// The number of the last batch included.
    pub through: i64,
}

/// All these methods block.
impl Views {
    /// The name under which this file's own counts are published. `None` while there is no file.
    pub fn source(&self) -> Result<Option<String>, Error> {
        let database = &mut self.writer.lock().database;
        database.exists().then(|| database.change(turn_on)).transpose()
    }

    /// Says what to publish, given the last batch that Valkey has.
    pub fn due_after(&self, published: BatchId) -> Result<ToPublish, Error> {
        self.writer.lock().database.change(|file| turn_on(file).and_then(|_| due_after(file, published)))
    }

    /// Passes all of this front's own counts to `take` in parts, and stops if that returns false. Returns the
    /// ID of the last batch that they include.
    pub fn export(&self, take: impl FnMut(Vec<u8>) -> bool) -> Result<Option<BatchId>, Error> {
        Ok(super::FORMAT.read(&self.folder, |file| Ok(export(file, take)?))?.flatten())
    }

    /// The index of the next part to read, or `None` if this file is already up to date.
    pub fn next_part(&self, edition: &PublishedViews) -> Result<Option<u64>, Error> {
        self.writer.lock().database.change(|file| turn_on(file).and_then(|_| next_part(file, edition)))
    }

    /// Adds the parts from `start` on, unless they have been added. A new copy counts once it has been read to its end.
    pub fn add_parts(&self, edition: &PublishedViews, start: u64, parts: &[Vec<u8>]) -> Result<(), Error> {
        let mut writer = self.writer.lock();
        // The last eighth is kept for this front's own counts, which exist nowhere else.
        let max_bytes = writer.max_bytes / 8 * 7;
        let outcome = writer.database.change(|file| {
            turn_on(file)?;
            writing::check_space(file, max_bytes)?;
            add_parts(file, edition, start, parts)
        });
        drop(writer);
        // A front with no views of its own has no writer thread, so buckets are merged here too.
        self.coarsen();
        outcome
    }
}

pub(super) fn is_on(file: &Connection) -> rusqlite::Result<bool> {
    file.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = 'sharing'")?.exists([])
}

/// Logs counts that have just been added to this front's own, so that they can be published.
pub(super) fn log(file: &Connection, counts: impl Iterator<Item = ItemCounts>) -> rusqlite::Result<()> {
    if !is_on(file)? {
        return Ok(());
    }
    let mut part = Vec::new();
    for counts in counts {
        if let Some(full) = pack(&mut part, &counts) {
            log_part(file, &full)?;
        }
    }
    if part.is_empty() { Ok(()) } else { log_part(file, &part) }
}

/// The log always keeps its last row, and begins with the last that is known to be published.
fn log_part(file: &Connection, part: &[u8]) -> rusqlite::Result<()> {
    let total: i64 = file.query_row(
        "INSERT INTO batches (token, bytes_so_far, part) VALUES (random(),
             ifnull((SELECT bytes_so_far FROM batches ORDER BY number DESC LIMIT 1), 0) + length(?1) + 32, ?1)
         RETURNING bytes_so_far",
        [part],
        |row| row.get(0),
    )?;
    let too_old =
        "DELETE FROM batches WHERE number < (SELECT min(number) FROM batches WHERE bytes_so_far > ?)";
    file.execute(too_old, [total - MAX_LOGGED_BYTES]).map(drop)
}

/// Appends counts to a part, and returns the part once it is full.
fn pack(part: &mut Vec<u8>, counts: &ItemCounts) -> Option<Vec<u8>> {
    postcard::to_io(counts, &mut *part).expect("counts are plain data");
    (part.len() >= PART_BYTES).then(|| std::mem::take(part))
}

fn unpack(mut part: &[u8]) -> Result<Vec<ItemCounts>, DatabaseFault> {
    let is_sound = |[width, start, views]: &[i64; 3]| {
        let is_modest = |number| (0..1 << 48).contains(number);
        TIERS.iter().any(|(known, _)| known == width) && is_modest(start) && is_modest(views)
    };
    let mut all = Vec::new();
    while !part.is_empty() {
        let read = postcard::take_from_bytes::<ItemCounts>(part).ok();
        let (counts, rest) = read
            .filter(|(counts, _)| counts.buckets.iter().all(is_sound))
            .ok_or_else(|| std::io::Error::other("another front's counts are damaged"))?;
        all.push(counts);
        part = rest;
    }
    Ok(all)
}

/// Creates the tables for sharing if they are missing. Returns this file's source name.
fn turn_on(file: &rusqlite::Transaction) -> Result<String, DatabaseFault> {
    if !is_on(file)? {
        file.execute_batch(SCHEMA)?;
        file.execute("INSERT INTO sharing VALUES (?, lower(hex(randomblob(8))))", [FORMAT])?;
        log_part(file, &[])?;
    }
    match file.query_row("SELECT format, source FROM sharing", [], |row| row.try_into())? {
        (FORMAT, source) => Ok(source),
        (found, _) => Err(DatabaseFault::Format { found, known: FORMAT }),
    }
}

fn due_after(file: &Connection, published: BatchId) -> Result<ToPublish, DatabaseFault> {
    let mut batches =
        file.prepare_cached("SELECT number, token, part FROM batches WHERE number >= ? ORDER BY 1")?;
    let read = |row: &rusqlite::Row| Ok((BatchId { number: row.get(0)?, token: row.get(1)? }, row.get(2)?));
    let batches = batches.query_map([published.number], read)?.take(1 + MAX_BATCHES_AT_ONCE);
    let batches: Vec<(BatchId, Vec<u8>)> = batches.collect::<Result<_, _>>()?;
    match batches.first() {
        Some((first, _)) if *first == published => {
            file.execute("DELETE FROM batches WHERE number < ?", [published.number])?;
            let last = batches[batches.len() - 1].0;
            Ok(ToPublish::Batches(batches.into_iter().skip(1).map(|(_, part)| part).collect(), last))
        }
        Some((first, _)) if first.number > published.number => Ok(ToPublish::WholeCopy),
        _ => become_new_source(file).map(|()| ToPublish::NewSource),
    }
}

/// Starts again under a new name. What was published will come back as another front's counts, so only the
/// unpublished batches are kept.
fn become_new_source(file: &Connection) -> Result<(), DatabaseFault> {
    file.execute_batch(
        "DELETE FROM items; DELETE FROM buckets; UPDATE sharing SET source = lower(hex(randomblob(8)))",
    )?;
    let mut unpublished = file.prepare("SELECT part FROM batches ORDER BY number LIMIT -1 OFFSET 1")?;
    for part in unpublished.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
        writing::add(file, Tables::OWN, unpack(&part?)?, MAX_ITEMS)?;
    }
    Ok(())
}

fn export(file: &Connection, mut take: impl FnMut(Vec<u8>) -> bool) -> rusqlite::Result<Option<BatchId>> {
    let last = "SELECT number, token FROM batches ORDER BY number DESC LIMIT 1";
    let (number, token) = file.query_row(last, [], |row| row.try_into())?;
    let mut items = file.prepare("SELECT id, site, name FROM items")?;
    let mut buckets = file.prepare("SELECT width, start, views FROM buckets WHERE item = ?")?;
    let mut part = Vec::new();
    for item in items.query_map([], |row| row.try_into())? {
        let (id, site, item): (i64, _, _) = item?;
        let buckets = buckets.query_map([id], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?;
        let counts = ItemCounts { site, item, buckets: buckets.collect::<Result<_, _>>()? };
        if pack(&mut part, &counts).is_some_and(|full| !take(full)) {
            return Ok(None);
        }
    }
    Ok(take(part).then_some(BatchId { number, token }))
}

fn next_part(file: &Connection, edition: &PublishedViews) -> Result<Option<u64>, DatabaseFault> {
    let PublishedViews { source, name, through, .. } = edition;
    let read: Option<i64> = find(file, edition)?.map(|(_, read)| read);
    // Valkey may have gone back to an older state, and that source may be gone for good.
    let is_older =
        file.prepare("SELECT 1 FROM copies WHERE source = ? AND through > ?")?.exists((source, through))?;
    if read.is_some() || is_older {
        return Ok(read.map(|read| read as u64).filter(|read| *read < edition.parts));
    }
    remove_copies(file, "source = ? AND through IS NULL", [source])?;
    let others = "SELECT count(DISTINCT source) FROM copies WHERE source != ?";
    if file.query_row(others, [source], |row| row.get::<_, i64>(0))? >= MAX_COPIES {
        return Err(std::io::Error::other(format!(
            "it holds the counts of {MAX_COPIES} other fronts already"
        ))
        .into());
    }
    file.execute("INSERT INTO copies (source, name, parts_read) VALUES (?, ?, 0)", [source, name])?;
    Tables(file.last_insert_rowid()).create(file)?;
    Ok(Some(0))
}

fn add_parts(
    file: &Connection,
    edition: &PublishedViews,
    start: u64,
    parts: &[Vec<u8>],
) -> Result<(), DatabaseFault> {
    let Some((id, _)) = find(file, edition)?.filter(|(_, read)| *read as u64 == start) else { return Ok(()) };
    for part in parts {
        writing::add(file, Tables(id), unpack(part)?, MAX_ITEMS)?;
    }
    let read = start + parts.len() as u64;
    file.execute("UPDATE copies SET parts_read = ? WHERE id = ?", [read as i64, id])?;
    if read >= edition.parts {
        file.execute("UPDATE copies SET through = ? WHERE id = ?", [edition.through, id])?;
        remove_copies(file, "source = ? AND id != ?", params![edition.source, id])?;
    }
    Ok(())
}

/// The ID of our copy of these published counts, and how many parts have been read into it.
fn find(file: &Connection, edition: &PublishedViews) -> rusqlite::Result<Option<(i64, i64)>> {
    let sql = "SELECT id, parts_read FROM copies WHERE source = ? AND name = ?";
    file.query_row(sql, [&edition.source, &edition.name], |row| row.try_into()).optional()
}

fn remove_copies(file: &Connection, which: &str, values: impl rusqlite::Params) -> rusqlite::Result<()> {
    let mut removal = file.prepare(&format!("DELETE FROM copies WHERE {which} RETURNING id"))?;
    let ids: Vec<i64> = removal.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>()?;
    ids.into_iter().try_for_each(|id| Tables(id).remove(file))
}

#[cfg(test)]
mod tests;
