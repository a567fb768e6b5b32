//! Chooses what to evict from the disk: when it is full, and when a large body has earned space.

use std::io;
use std::sync::Arc;

use super::Disk;
use super::demand::{EARNED, REQUEST, SpaceRequest};
use super::index::{IndexError, IndexRow, LargeRow, Transaction};
use super::writer::BATCH_ROWS;
use crate::entry::Mark;
use crate::{Cache, Entry};

/// With this many points, a large body may also evict pages that were a hit only once.
const OUTRANKS_ONE_HIT: u32 = 16 * REQUEST;

/// The pages that may be evicted for a large body.
struct EvictablePages<'a> {
    cache: &'a Cache,
    should_stop: &'a dyn Fn() -> bool,
    /// Pages with this mark are kept.
    keep_if: Mark,
}

impl EvictablePages<'_> {
    fn include(&self, row: &IndexRow) -> bool {
        // The `used` column of a row counts as one hit.
        !(has_mark(self.cache, row.hash, self.keep_if) || row.was_used && self.keep_if == Mark::Used)
    }
}

impl Disk {
    /// Makes space for the large body that is most in demand, if evicting what is requested less can free all
    /// that it needs. Other large bodies are evicted first, and then pages. Each request after the first
    /// entitles the body to a tenth of the pages' space.
    pub fn evict_for_large_body(&self, cache: &Cache, should_stop: &dyn Fn() -> bool) -> io::Result<()> {
        let (space, Some(request)) = (&self.files.space, self.files.take_request()) else { return Ok(()) };
        let granted_bytes = self.files.demand.lock().granted_bytes();
        let mut missing = (request.length + granted_bytes + space.excess()).saturating_sub(space.free());
        let mut large = Vec::new();
        self.write(|transaction| transaction.large_rows(space.large).map(|found| large = found))?;
        let length_of = |rows: &[LargeRow]| rows.iter().map(|row| row.length).sum::<u64>();
        let tenth_of_pages = space.indexed().saturating_sub(length_of(&large)) / 10;
        let weaker = self.weaker_than(request, large);
        let of_pages = missing.saturating_sub(length_of(&weaker));
        if of_pages > tenth_of_pages * u64::from(request.points / REQUEST - 1) {
            return Ok(());
        }
        let mut pages = EvictablePages { cache, should_stop, keep_if: Mark::Used };
        while self.visit_pages(&pages, of_pages, |_, _| Ok(()))? < of_pages {
            if request.points < OUTRANKS_ONE_HIT || pages.keep_if == Mark::Popular {
                return Ok(());
            }
            pages.keep_if = Mark::Popular;
        }
        for row in weaker {
            if missing > 0 {
                self.write(|transaction| remove(cache, transaction, row.hash).map(drop))?;
                missing = missing.saturating_sub(row.length);
            }
        }
        self.visit_pages(&pages, of_pages, |transaction, hash| remove(cache, transaction, hash).map(drop))?;
        while self.shrink()? {}
        self.files.grant(request);
        Ok(())
    }

    /// The large bodies that this request may evict, least requested first. The request needs 1.5 times their
    /// points, so that two bodies do not keep evicting each other.
    fn weaker_than(&self, request: SpaceRequest, mut rows: Vec<LargeRow>) -> Vec<LargeRow> {
        let demand = self.files.demand.lock();
        // Points are lost in a restart, but the `used` column is not.
        let points = |row: &LargeRow| demand.points(row.hash).max(if row.was_used { EARNED } else { 0 });
        rows.retain(|row| points(row) * 3 < request.points * 2);
        rows.sort_by_cached_key(points);
        rows
    }

    /// Visits evictable pages, oldest first, until their sizes add up to `wanted`. Returns that sum.
    fn visit_pages(
        &self,
        pages: &EvictablePages,
        wanted: u64,
        visit: impl Fn(&mut Transaction, u64) -> Result<(), IndexError>,
    ) -> io::Result<u64> {
        let (mut position, mut found) = (Some(0), 0);
        while let Some(after) = position.filter(|_| found < wanted && !(pages.should_stop)()) {
            self.write(|transaction| {
                let rows = transaction.rows_after(after, BATCH_ROWS, self.batch_bytes())?;
                position = rows.last().map(|row| row.id);
                for row in rows.iter().filter(|row| pages.include(row)) {
                    let (file_bytes, longest) = transaction.files_of(row.hash)?;
                    if found < wanted && longest <= self.files.space.large {
                        found += file_bytes + row.record.len() as u64;
                        visit(transaction, row.hash)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// Evicts until the cache is within its limit, by SIEVE: a hand moves from the oldest row towards the
    /// newest, and evicts the rows not used since it last passed. Once the old rows have proved popular the
    /// hand stays among the new ones, so a crawl evicts only its own pages. A large body that was requested
    /// only once is evicted before any page.
    pub(super) fn evict(&self, cache: &Cache) -> io::Result<()> {
        let space = &self.files.space;
        let mut laps = 0;
        while space.excess() > 0 && laps < 3 {
            if self.shrink()? {
                continue;
            }
            let unproven = self.files.demand.lock().take_unproven();
            if let Some(hash) = unproven {
                self.write(|transaction| remove(cache, transaction, hash).map(drop))?;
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
            // Evicted entries may have had compressed copies in files.
            self.files.unlink_unwanted();
        }
        Ok(())
    }

    /// Gives free database pages back to the file system. Returns whether there were any.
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
        shrink().inspect_err(|error| self.note_failure(error)).map_err(io::Error::other::<IndexError>)
    }
}

fn has_mark(cache: &Cache, hash: u64, mark: Mark) -> bool {
    cache.memory.peek(hash).is_some_and(|variants| variants.entries().iter().any(|entry| entry.is(mark)))
}

/// Evicts a row unless it was used, and clears its marks of use. Returns the bytes freed.
fn evict_unless_used(
    cache: &Cache,
    transaction: &mut Transaction,
    row: &IndexRow,
    regardless: bool,
) -> Result<u64, IndexError> {
    let in_memory = cache.memory.peek(row.hash);
    let entries: &[Arc<Entry>] = in_memory.as_ref().map_or(&[], |variants| variants.entries());
    let was_hit = entries.iter().filter(|entry| entry.unmark(Mark::Recent)).count() > 0;
    if (was_hit || row.was_used) && !regardless {
        if row.was_used {
            transaction.set_used(row.hash, false)?;
        }
        return Ok(0);
    }
    Ok(remove(cache, transaction, row.hash)? + row.record.len() as u64)
}

/// Removes a URL from the index, and from memory if its body was a file. Returns the bytes of files freed.
fn remove(cache: &Cache, transaction: &mut Transaction, hash: u64) -> Result<u64, IndexError> {
    let before = transaction.summary.file_bytes;
    transaction.put(hash, Vec::new())?;
    let file_bytes = before - transaction.summary.file_bytes;
    if file_bytes > 0 {
        let _flights = cache.flights.lock();
        cache.memory.set(hash, None);
    }
    Ok(file_bytes)
}
