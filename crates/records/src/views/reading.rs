//! Answers a query from the file. Where a period covers part of a bucket, the bucket's views are taken to be
//! spread evenly.

use std::collections::BTreeMap;

use foldhash::HashMap;
use forecourt_wire::Timestamp;
use rusqlite::{Connection, Result, params, params_from_iter};

use super::tables::Tables;
use super::{ItemViews, SeriesPoint, TIERS, ViewsQuery, ViewsReport};

const MAX_POINTS: i64 = 2000;
/// Finding a bucket by its item costs about as much as scanning this many.
const LOOKUP_COST: usize = 16;

/// The views of each matching item of one front, by item ID. They are added up here because SQLite would sort
/// all the buckets first, which takes many times as long.
type ByItem = HashMap<i64, f64>;

/// The views of all matching items, by each bucket's start and end in seconds.
type Buckets = BTreeMap<(i64, i64), f64>;

/// Answers a query. The inner error means that the query itself is at fault.
pub fn answer(file: &Connection, query: &ViewsQuery, now: i64) -> Result<Result<ViewsReport, String>> {
    let is_all_time = query.from.is_none() && query.to.is_none() && query.step.is_none();
    let ((wanted, values), mut fronts, mut buckets) = (wanted(query), Vec::new(), Buckets::new());
    for tables in Tables::all(file)? {
        let mut select = file.prepare(&format!("SELECT id, views FROM items{tables} {wanted}"))?;
        let mut shares =
            select.query_map(params_from_iter(&values), |row| row.try_into())?.collect::<Result<_>>()?;
        if !is_all_time {
            add_up_period(file, tables, query, now, &mut shares, &mut buckets)?;
        }
        fronts.push((tables, shares));
    }
    let views = fronts.iter().flat_map(|(_, shares)| shares.values()).sum::<f64>().round() as u64;
    let items = most_viewed(file, query, &fronts)?;
    Ok(assemble(query, now, &buckets).map(|answer| ViewsReport { views, items, ..answer }))
}

/// Answers a query when nothing has ever been counted.
pub fn nothing(query: &ViewsQuery, now: i64) -> Result<ViewsReport, String> {
    assemble(query, now, &Buckets::new())
}

/// A condition on items, and its parameters. It names only what is asked, so that SQLite can choose its index by that.
fn wanted(query: &ViewsQuery) -> (String, Vec<&String>) {
    let conditions = [
        (query.site.as_ref(), " AND site = :site"),
        (query.item.as_ref(), " AND name = :item"),
        // No text in UTF-8 has that byte.
        (
            Some(&query.prefix).filter(|prefix| !prefix.is_empty()),
            " AND name >= :prefix AND name < :prefix || CAST(x'ff' AS TEXT)",
        ),
    ];
    let asked = conditions.into_iter().filter_map(|(value, condition)| Some((value?, condition)));
    let (values, conditions): (Vec<_>, String) = asked.unzip();
    (format!("WHERE true{conditions}"), values)
}

/// Sets each item's share to its views in the period. For a series, it adds to `buckets` too.
fn add_up_period(
    file: &Connection,
    tables: Tables,
    query: &ViewsQuery,
    now: i64,
    shares: &mut ByItem,
    buckets: &mut Buckets,
) -> Result<()> {
    let (from, to) = (query.from.unwrap_or(0), query.to.unwrap_or(now));
    let are_few = query.item.is_some() || {
        let all: u32 =
            file.query_row(&format!("SELECT count(*) FROM items{tables}"), [], |row| row.get(0))?;
        shares.len() * LOOKUP_COST <= all as usize
    };
    let (source, passes) = if are_few {
        (
            format!("INDEXED BY buckets_by_item{tables} WHERE item = ?1"),
            shares.keys().copied().map(Some).collect(),
        )
    } else {
        ("WHERE ?1 IS NULL".into(), vec![None])
    };
    let mut select = file.prepare(&format!(
        "SELECT item, start, views FROM buckets{tables} {source} AND width = ?2 AND start > ?3 - ?2 AND start < ?4"
    ))?;
    shares.values_mut().for_each(|share| *share = 0.0);
    for (item, width) in passes.into_iter().flat_map(|item| TIERS.map(|(width, _)| (item, width))) {
        for row in select.query_map(params![item, width, from, to], |row| row.try_into())? {
            let (item, start, views): (i64, i64, f64) = row?;
            // A bucket that is still filling ends now.
            let end = if start < now { now.min(start + width) } else { start + width };
            let Some(share) = shares.get_mut(&item).filter(|_| end > from) else { continue };
            *share += views * (end.min(to) - start.max(from)) as f64 / (end - start) as f64;
            if query.step.is_some() {
                *buckets.entry((start, end)).or_default() += views;
            }
        }
    }
    Ok(())
}

/// The most viewed items. Rows are read in order of name, which brings together the fronts' rows for one
/// item, and breaks ties.
fn most_viewed(file: &Connection, query: &ViewsQuery, fronts: &[(Tables, ByItem)]) -> Result<Vec<ItemViews>> {
    let ((wanted, values), limit) = (wanted(query), query.limit as usize);
    let selects = (0..)
        .zip(fronts)
        .map(|(front, (tables, _))| format!("SELECT name, site, {front}, id FROM items{tables} {wanted}"));
    let mut select =
        file.prepare(&format!("{} ORDER BY name, site", selects.collect::<Vec<_>>().join(" UNION ALL ")))?;
    let mut best = Vec::<(f64, String, String)>::new();
    let keep_best = |best: &mut Vec<(f64, _, _)>| {
        best.sort_by(|one, other| other.0.total_cmp(&one.0));
        best.truncate(limit);
    };
    for row in select.query_map(params_from_iter(values), |row| row.try_into())? {
        let (name, site, front, id): (String, String, u16, i64) = row?;
        let share = fronts[usize::from(front)].1[&id];
        match best.last_mut() {
            Some(last) if (&last.1, &last.2) == (&name, &site) => last.0 += share,
            _ => {
                if best.len() == 2 * limit {
                    keep_best(&mut best);
                }
                best.push((share, name, site));
            }
        }
    }
    keep_best(&mut best);
    let items =
        best.into_iter().map(|(share, item, site)| ItemViews { site, item, views: share.round() as u64 });
    Ok(items.filter(|item| item.views > 0).collect())
}

fn assemble(query: &ViewsQuery, now: i64, buckets: &Buckets) -> Result<ViewsReport, String> {
    let to = query.to.unwrap_or(now);
    let series = query.step.map(|step| {
        let first = buckets.keys().next().map_or(to, |(start, _)| start - start % step);
        series(buckets, query.from.unwrap_or(first), to, step)
    });
    let from = query.from.map(date);
    Ok(ViewsReport { from, to: date(to), views: 0, items: Vec::new(), series: series.transpose()? })
}

fn series(buckets: &Buckets, from: i64, to: i64, step: i64) -> Result<Vec<SeriesPoint>, String> {
    let count = (to - from + step - 1).max(0) / step;
    if count > MAX_POINTS {
        return Err(format!(
            "that series would have {count} points, and the most is {MAX_POINTS}: take longer steps, or a later `from`"
        ));
    }
    let mut shares = vec![0.0; count as usize];
    for (&(start, end), views) in buckets {
        let (length, start, end) = (end - start, start.max(from), end.min(to));
        for point in (start - from) / step..(end - from + step - 1) / step {
            let overlap = end.min(from + (point + 1) * step) - start.max(from + point * step);
            shares[point as usize] += views * overlap as f64 / length as f64;
        }
    }
    // Rounding the running total makes the points add up to the whole.
    let mut total = 0.0_f64;
    let point = |(point, share): (i64, f64)| {
        let before = total.round();
        total += share;
        SeriesPoint { from: date(from + point * step), views: (total.round() - before) as u64 }
    };
    Ok((0..).zip(shares).map(point).collect())
}

fn date(seconds: i64) -> String {
    Timestamp(seconds as u64 * 1000).to_iso_date()
}
