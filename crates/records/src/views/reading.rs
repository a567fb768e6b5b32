//! Answering a question. A bucket's views are taken to be spread evenly over it.

use forecourt_wire::Timestamp;
use rusqlite::{Connection, Result, Row, named_params};

use super::tables::Tables;
use super::{Answer, Item, Point, Question, TIERS};

const MAX_POINTS: i64 = 2000;
const IS_WANTED: &str = "(:site IS NULL OR site = :site) AND (:item IS NULL OR name = :item)
    AND substr(name, 1, length(:prefix)) = :prefix";

/// The views from `start` to just before `end`.
struct Bucket {
    start: i64,
    end: i64,
    views: f64,
}

/// The inner error is the question's fault.
pub fn answer(file: &Connection, question: &Question, now: i64) -> Result<Result<Answer, String>> {
    let (views, items) = most_viewed(file, question, now)?;
    let buckets = if question.step.is_some() { buckets(file, question, now)? } else { Vec::new() };
    Ok(assemble(question, now, &buckets).map(|answer| Answer { views, items, ..answer }))
}

pub fn nothing(question: &Question, now: i64) -> Result<Answer, String> {
    assemble(question, now, &[])
}

/// With the views of all that were asked about.
fn most_viewed(file: &Connection, question: &Question, now: i64) -> Result<(u64, Vec<Item>)> {
    let each = if question.from.is_none() && question.to.is_none() {
        let totals = |tables| {
            format!(
                "SELECT site, name, views FROM items{tables} WHERE {IS_WANTED} AND :from < min(:to, :now)"
            )
        };
        format!(
            "SELECT site, name, total(views) AS share FROM ({}) GROUP BY name, site",
            over_all(file, totals)?
        )
    } else {
        format!(
            "SELECT site, name, sum(views * 1.0 * (min(until, :to) - max(start, :from)) / (until - start)) AS share
             FROM ({}) GROUP BY site, name",
            over_all(file, |tables| overlapping(question, tables))?
        )
    };
    let sql =
        format!("SELECT site, name, share, sum(share) OVER () FROM ({each}) ORDER BY share DESC, name, site");
    let read = |row: &Row| {
        let (site, item, views, all): (_, _, f64, f64) = row.try_into()?;
        Ok((Item { site, item, views: views.round() as u64 }, all.round() as u64))
    };
    let rows = select(file, &format!("{sql} LIMIT {}", question.limit), question, now, read)?;
    let all = rows.first().map_or(0, |(_, all)| *all);
    Ok((all, rows.into_iter().map(|(item, _)| item).filter(|item| item.views > 0).collect()))
}

fn buckets(file: &Connection, question: &Question, now: i64) -> Result<Vec<Bucket>> {
    let sql = format!(
        "SELECT start, until, total(views) FROM ({}) GROUP BY 1, 2 ORDER BY 1",
        over_all(file, |tables| overlapping(question, tables))?
    );
    select(file, &sql, question, now, |row| {
        Ok(Bucket { start: row.get(0)?, end: row.get(1)?, views: row.get(2)? })
    })
}

/// One query for this front's counts and the other fronts'.
fn over_all(file: &Connection, query: impl Fn(Tables) -> String) -> Result<String> {
    Ok(Tables::all(file)?.into_iter().map(query).collect::<Vec<_>>().join(" UNION ALL "))
}

/// The buckets of the wanted items that reach into the period. One that is still filling ends now.
fn overlapping(question: &Question, tables: Tables) -> String {
    let (items, buckets) = (format!("items{tables}"), format!("buckets{tables} AS buckets"));
    let widths = format!("(VALUES {}) AS tier", TIERS.map(|(width, _)| format!("({width})")).join(", "));
    let tables = match question.item {
        Some(_) => format!(
            "{items} CROSS JOIN {widths} CROSS JOIN {buckets} INDEXED BY buckets_by_item{tables} WHERE name = :item AND"
        ),
        None => format!("{widths} CROSS JOIN {buckets} CROSS JOIN {items} WHERE"),
    };
    format!(
        "SELECT site, name, start, buckets.views, iif(start < :now, min(start + width, :now), start + width) AS until
         FROM {tables} id = item AND width = tier.column1 AND start > :from - tier.column1 AND start < :to
         AND until > :from AND {IS_WANTED}"
    )
}

fn select<T>(
    file: &Connection,
    sql: &str,
    question: &Question,
    now: i64,
    read: impl FnMut(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    let Question { site, item, prefix, from, to, .. } = question;
    let (from, to) = (from.unwrap_or(0), to.unwrap_or(now));
    let values = named_params! { ":site": site, ":item": item, ":prefix": prefix, ":from": from, ":to": to, ":now": now };
    file.prepare(sql)?.query_map(values, read)?.collect()
}

fn assemble(question: &Question, now: i64, buckets: &[Bucket]) -> Result<Answer, String> {
    let to = question.to.unwrap_or(now);
    let series = question.step.map(|step| {
        let first = buckets.first().map_or(to, |bucket| bucket.start - bucket.start % step);
        series(buckets, question.from.unwrap_or(first), to, step)
    });
    let from = question.from.map(date);
    Ok(Answer { from, to: date(to), views: 0, items: Vec::new(), series: series.transpose()? })
}

fn series(buckets: &[Bucket], from: i64, to: i64, step: i64) -> Result<Vec<Point>, String> {
    let count = (to - from + step - 1).max(0) / step;
    if count > MAX_POINTS {
        return Err(format!(
            "that series would have {count} points, and the most is {MAX_POINTS}: take longer steps, or a later `from`"
        ));
    }
    let mut shares = vec![0.0; count as usize];
    for bucket in buckets {
        let (start, end) = (bucket.start.max(from), bucket.end.min(to));
        for point in (start - from) / step..(end - from + step - 1) / step {
            let overlap = end.min(from + (point + 1) * step) - start.max(from + point * step);
            shares[point as usize] += bucket.views * overlap as f64 / (bucket.end - bucket.start) as f64;
        }
    }
    // Rounding the running total makes the points add up to the whole.
    let mut total = 0.0_f64;
    let point = |(point, share): (i64, f64)| {
        let before = total.round();
        total += share;
        Point { from: date(from + point * step), views: (total.round() - before) as u64 }
    };
    Ok((0..).zip(shares).map(point).collect())
}

fn date(seconds: i64) -> String {
    Timestamp(seconds as u64 * 1000).to_iso_date()
}
