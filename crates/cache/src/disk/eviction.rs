//! Choosing what leaves the disk: when it is full, and when a large body has earned room.

use std::io;
use std::sync::Arc;

use super::Disk;
use super::demand::{Claim, EARNED, REQUEST};
use super::index::{Error, LargeRow, Row, Transaction};
use super::writer::BATCH_ROWS;
use crate::entry::Mark;
use crate::{Cache, Entry};

/// With this many points, a large body may also have the room of pages that were a hit only once.
const OUTRANKS_ONE_HIT: u32 = 16 * REQUEST;

/// The pages that a large body may have the room of.
struct Pages<'a> {
    cache: &'a Cache,
    should_stop: &'a dyn Fn() -> bool,
    /// Those with this mark stay.
    spares: Mark,
}

impl Pages<'_> {
    fn include(&self, row: &Row) -> bool {
        // A row's own mark stands for one hit.
        !(has_mark(self.cache, row.hash, self.spares) || row.was_used && self.spares == Mark::Used)
    }
}

impl Disk {
    /// Makes room for the large body that has the best claim, if what is asked for less can give all of it. That is
    /// other large bodies first, and then pages. Each request after its first entitles it to a tenth of the pages' space.
    pub fn settle_claim(&self, cache: &Cache, should_stop: &dyn Fn() -> bool) -> io::Result<()> {
        let (space, Some(claim)) = (&self.files.space, self.files.take_claim()) else { return Ok(()) };
        let spoken_for = self.files.demand.lock().spoken_for();
        let mut missing = (claim.length + spoken_for + space.excess()).saturating_sub(space.free());
        let mut large = Vec::new();
        self.write(|transaction| transaction.large_rows(space.large).map(|found| large = found))?;
        let length_of = |rows: &[LargeRow]| rows.iter().map(|row| row.length).sum::<u64>();
        let tenth_of_pages = space.indexed().saturating_sub(length_of(&large)) / 10;
        let weaker = self.weaker_than(claim, large);
        let of_pages = missing.saturating_sub(length_of(&weaker));
        if of_pages > tenth_of_pages * u64::from(claim.points / REQUEST - 1) {
            return Ok(());
        }
        let mut pages = Pages { cache, should_stop, spares: Mark::Used };
        while self.visit_pages(&pages, of_pages, |_, _| Ok(()))? < of_pages {
            if claim.points < OUTRANKS_ONE_HIT || pages.spares == Mark::Popular {
                return Ok(());
            }
            pages.spares = Mark::Popular;
        }
        for row in weaker {
            if missing > 0 {
                self.write(|transaction| remove(cache, transaction, row.hash).map(drop))?;
                missing = missing.saturating_sub(row.length);
            }
        }
        self.visit_pages(&pages, of_pages, |transaction, hash| remove(cache, transaction, hash).map(drop))?;
        while self.shrink()? {}
        self.files.grant(claim);
        Ok(())
    }

    /// Least asked for first. A claim must be half as strong again, so that two bodies do not keep taking turns.
    fn weaker_than(&self, claim: Claim, mut rows: Vec<LargeRow>) -> Vec<LargeRow> {
        let demand = self.files.demand.lock();
        // Points do not outlive a restart, and a row's mark does.
        let points = |row: &LargeRow| demand.points(row.hash).max(if row.was_used { EARNED } else { 0 });
        rows.retain(|row| points(row) * 3 < claim.points * 2);
        rows.sort_by_cached_key(points);
        rows
    }

    /// Goes through these pages, oldest first, until they take this much. Gives what they take.
    fn visit_pages(
        &self,
        pages: &Pages,
        wanted: u64,
        visit: impl Fn(&mut Transaction, u64) -> Result<(), Error>,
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

    /// SIEVE: a hand moves from the oldest row towards the newest, and evicts those not used since it last passed.
    /// New rows are met first once the old ones have proved themselves, so a crawl evicts only itself. A large
    /// body that was asked for only once goes before any of them.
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
}

fn has_mark(cache: &Cache, hash: u64, mark: Mark) -> bool {
    cache.memory.peek(hash).is_some_and(|variants| variants.entries().iter().any(|entry| entry.is(mark)))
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
    Ok(remove(cache, transaction, row.hash)? + row.record.len() as u64)
}

/// Says how many bytes of files that freed.
fn remove(cache: &Cache, transaction: &mut Transaction, hash: u64) -> Result<u64, Error> {
    let before = transaction.summary.file_bytes;
    transaction.put(hash, Vec::new())?;
    let file_bytes = before - transaction.summary.file_bytes;
    if file_bytes > 0 {
        let _flights = cache.flights.lock();
        cache.memory.set(hash, None);
    }
    Ok(file_bytes)
}
