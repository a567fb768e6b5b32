//! Lists the stored URLs for the operator, one page at a time. Listing a URL does not count as using it, so
//! it has no effect on eviction.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use crate::{Cache, Entry};

/// The memory table is unordered, so each page of a listing scans it. This bounds the scan.
const MAX_SEEN_IN_MEMORY: usize = 1_000_000;
const MAX_ROWS_READ: usize = 20_000;
const MAX_BYTES_READ: usize = 64 << 20;

/// One of the two places in which responses are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    Memory,
    Disk,
}

/// Where a page of a listing ended. In memory this is an entry's birth time and hash, and on disk a row's ID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub u64, pub u64);

/// One page of a listing of stored URLs.
pub struct UrlListing<T> {
    /// The URLs, newest first.
    pub urls: Vec<T>,
    /// Where the next page starts. A page may be short or empty and still have a next one, if its scan hit a
    /// limit.
    pub next: Option<Cursor>,
    /// Whether memory holds more URLs than a scan looks at, so that some appear on no page.
    pub is_partial: bool,
}

impl Cursor {
    /// The cursor for the first page.
    pub const START: Self = Self(u64::MAX, u64::MAX);
}

impl Cache {
    /// Returns one page of stored URLs. `describe` gets each URL's unpurged variants, and returns `None` to
    /// leave that URL out. The copies of logged-in visitors' classes are never listed. This call blocks.
    pub fn browse<T>(
        &self,
        tier: Tier,
        (after, limit): (Cursor, usize),
        describe: impl Fn(&[Arc<Entry>]) -> Option<T>,
    ) -> io::Result<UrlListing<T>> {
        let describe = |entries: &[Arc<Entry>]| {
            let is_listed = |entry: &&Arc<Entry>| !entry.is_for_sessions() && self.ledger.is_unpurged(entry);
            let live: Vec<_> = entries.iter().filter(is_listed).cloned().collect();
            if live.is_empty() { None } else { describe(&live) }
        };
        match tier {
            Tier::Memory => Ok(self.browse_memory(after, limit, describe)),
            Tier::Disk => self.browse_disk(after, limit, describe),
        }
    }

    fn browse_memory<T>(
        &self,
        after: Cursor,
        limit: usize,
        describe: impl Fn(&[Arc<Entry>]) -> Option<T>,
    ) -> UrlListing<T> {
        let (mut newest, mut has_more, mut all) = (BTreeMap::new(), false, self.memory.iter());
        for (hash, variants) in all.by_ref().take(MAX_SEEN_IN_MEMORY) {
            let cursor = Cursor(variants.entries()[0].lifetime().born.0, hash);
            let is_too_old = has_more && newest.first_key_value().is_some_and(|(oldest, _)| cursor < *oldest);
            if cursor >= after || is_too_old {
                continue;
            }
            newest.extend(describe(variants.entries()).map(|url| (cursor, url)));
            if newest.len() > limit {
                has_more = newest.pop_first().is_some();
            }
        }
        let next = if has_more { newest.keys().next().copied() } else { None };
        UrlListing { urls: newest.into_values().rev().collect(), next, is_partial: all.next().is_some() }
    }

    fn browse_disk<T>(
        &self,
        mut after: Cursor,
        limit: usize,
        describe: impl Fn(&[Arc<Entry>]) -> Option<T>,
    ) -> io::Result<UrlListing<T>> {
        let (mut urls, mut rows_read, mut bytes_read) = (Vec::new(), 0, 0);
        while let Some(disk) = &self.disk {
            let rows = disk.rows_before(after.0, &self.ledger)?;
            if rows.is_empty() {
                break;
            }
            for row in rows {
                if urls.len() == limit || rows_read == MAX_ROWS_READ || bytes_read >= MAX_BYTES_READ {
                    return Ok(UrlListing { urls, next: Some(after), is_partial: false });
                }
                (after, rows_read, bytes_read) = (Cursor(row.id, 0), rows_read + 1, bytes_read + row.size);
                urls.extend(describe(&row.entries));
            }
        }
        Ok(UrlListing { urls, next: None, is_partial: false })
    }
}
