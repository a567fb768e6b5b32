//! Adds counts to the file, and keeps the file small by merging old buckets and dropping the least viewed
//! items.

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::tables::{ItemCounts, Tables};
use super::{MINUTE, TIERS, ViewBuffer};
use crate::database::{DatabaseFault, bytes_used};

/// This many halvings reduce two years, the longest that a bucket waits to be merged, to nothing.
const MAX_HALVINGS: u32 = 26;

/// A buffer's counts, each as a bucket of one minute.
pub fn counts_in(buffer: &ViewBuffer) -> impl Iterator<Item = ItemCounts> {
    buffer.iter().map(|(key, views)| {
        let [item, site] = [key.item, key.site].map(|text| String::from_utf8_lossy(text).into_owned());
        ItemCounts { site, item, buckets: vec![[MINUTE, i64::from(key.minute) * MINUTE, views as i64]] }
    })
}

/// Adds counts to one front's tables, and keeps those within `max_items`.
pub fn add(
    file: &Connection,
    tables: Tables,
    all: impl IntoIterator<Item = ItemCounts>,
    max_items: i64,
) -> Result<()> {
    let mut to_item = file.prepare_cached(&format!(
        "INSERT INTO items{tables} (name, site, views, last_viewed) VALUES (?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET views = views + excluded.views, last_viewed = excluded.last_viewed
         RETURNING id, views"
    ))?;
    let mut to_bucket = file.prepare_cached(&format!(
        "INSERT INTO buckets{tables} VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET views = views + excluded.views"
    ))?;
    let mut has_new_items = false;
    for ItemCounts { site, item, buckets } in all {
        let (last, views) = buckets.iter().fold((0, 0_i64), |(last, sum), [_, start, views]| {
            (last.max(*start), sum.saturating_add(*views))
        });
        let (id, total): (i64, i64) =
            to_item.query_row(params![item, site, views, last], |row| row.try_into())?;
        for [width, start, views] in buckets {
            to_bucket.execute([id, width, start, views])?;
        }
        has_new_items |= total == views;
    }
    if has_new_items { drop_least_viewed(file, tables, max_items) } else { Ok(()) }
}

/// Fails if the file is full. Stored counts are never dropped to free bytes, so new counts have to wait.
pub fn check_space(file: &Connection, max_bytes: i64) -> Result<(), DatabaseFault> {
    match bytes_used(file)? {
        used if used < max_bytes => Ok(()),
        used => Err(std::io::Error::other(format!("it is full, with {} MB", used >> 20)).into()),
    }
}

/// Merges the oldest buckets that are due into wider ones. Returns whether there were any.
///
/// In a file larger than `soft_limit`, the ages at which buckets are due are halved until some are. That
/// loses detail, but no views.
pub fn coarsen(file: &Connection, now: i64, soft_limit: i64) -> Result<bool> {
    let most_halvings = if bytes_used(file)? > soft_limit { MAX_HALVINGS } else { 0 };
    let all = Tables::all(file)?;
    for halvings in 0..=most_halvings {
        for tables in &all {
            if merge(file, *tables, now, halvings)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn merge(file: &Connection, tables: Tables, now: i64, halvings: u32) -> Result<bool> {
    for ((width, age), (wider, _)) in TIERS.into_iter().zip(TIERS.into_iter().skip(1)) {
        let oldest = format!("SELECT start FROM buckets{tables} WHERE width = ? ORDER BY start LIMIT 1");
        let oldest: Option<i64> = file.query_row(&oldest, [width], |row| row.get(0)).optional()?;
        let start = oldest.map(|oldest| oldest - oldest % wider);
        let Some(start) = start.filter(|start| start + wider <= now - (age >> halvings)) else { continue };
        let due = format!("FROM buckets{tables} WHERE width = ?1 AND start < ?2 + ?3");
        let merge = format!(
            "INSERT INTO buckets{tables} SELECT item, ?3, ?2, sum(views) {due} GROUP BY item
             ON CONFLICT DO UPDATE SET views = views + excluded.views"
        );
        file.execute(&merge, [width, start, wider])?;
        file.execute(&format!("DELETE {due}"), [width, start, wider])?;
        return Ok(true);
    }
    Ok(false)
}

/// With too many items, drops the least viewed tenth. So a crawl pushes out only its own items, and a new
/// item has time to gather views.
fn drop_least_viewed(file: &Connection, tables: Tables, max_items: i64) -> Result<()> {
    let items: i64 = file.query_row(&format!("SELECT count(*) FROM items{tables}"), [], |row| row.get(0))?;
    if items > max_items {
        let least_viewed = format!("(SELECT id FROM items{tables} ORDER BY views, last_viewed, id LIMIT ?)");
        let excess = items - max_items / 10 * 9;
        file.execute(&format!("DELETE FROM buckets{tables} WHERE item IN {least_viewed}"), [excess])?;
        file.execute(&format!("DELETE FROM items{tables} WHERE id IN {least_viewed}"), [excess])?;
    }
    Ok(())
}
