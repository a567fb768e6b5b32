//! Adding counts to the file, and keeping it small.

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::{MINUTE, TIERS, Tally};

pub fn add(file: &Connection, tally: &Tally, max_items: i64) -> Result<()> {
    let mut to_item = file.prepare_cached(
        "INSERT INTO items (name, site, views, last_viewed) VALUES (?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET views = views + excluded.views, last_viewed = excluded.last_viewed
         RETURNING id, views",
    )?;
    let mut to_bucket = file.prepare_cached(
        "INSERT INTO buckets VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET views = views + excluded.views",
    )?;
    let mut has_new_items = false;
    for (key, views) in tally.iter() {
        let (start, views) = (i64::from(key.minute) * MINUTE, views as i64);
        let [name, site] = [key.item, key.site].map(String::from_utf8_lossy);
        let (id, total): (i64, i64) =
            to_item.query_row(params![name, site, views, start], |row| row.try_into())?;
        to_bucket.execute([id, MINUTE, start, views])?;
        has_new_items |= total == views;
    }
    if has_new_items { make_room(file, max_items) } else { Ok(()) }
}

/// Merges the oldest buckets that are due into wider ones. Says whether there were any.
pub fn coarsen(file: &Connection, now: i64) -> Result<bool> {
    for ((width, age), (wider, _)) in TIERS.into_iter().zip(TIERS.into_iter().skip(1)) {
        let oldest = "SELECT start FROM buckets WHERE width = ? ORDER BY start LIMIT 1";
        let oldest: Option<i64> = file.query_row(oldest, [width], |row| row.get(0)).optional()?;
        let start = oldest.map(|oldest| oldest - oldest % wider);
        let Some(start) = start.filter(|start| start + wider <= now - age) else { continue };
        let due = "FROM buckets WHERE width = ?1 AND start < ?2 + ?3";
        let merge = format!(
            "INSERT INTO buckets SELECT item, ?3, ?2, sum(views) {due} GROUP BY item
             ON CONFLICT DO UPDATE SET views = views + excluded.views"
        );
        file.execute(&merge, [width, start, wider])?;
        file.execute(&format!("DELETE {due}"), [width, start, wider])?;
        return Ok(true);
    }
    Ok(false)
}

/// The least viewed tenth goes, so a crawl pushes out only itself, and a new item has time to gather views.
fn make_room(file: &Connection, max_items: i64) -> Result<()> {
    let items: i64 = file.query_row("SELECT count(*) FROM items", [], |row| row.get(0))?;
    if items > max_items {
        let least_viewed = "(SELECT id FROM items ORDER BY views, last_viewed, id LIMIT ?)";
        let excess = items - max_items / 10 * 9;
        file.execute(&format!("DELETE FROM buckets WHERE item IN {least_viewed}"), [excess])?;
        file.execute(&format!("DELETE FROM items WHERE id IN {least_viewed}"), [excess])?;
    }
    Ok(())
}
