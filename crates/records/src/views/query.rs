//! The queries of the views API, and the JSON reports that answer them.

use forecourt_config::Span;
use forecourt_wire::{Timestamp, url};
use serde::{Deserialize, Serialize};

use super::{DAY, HOUR, MINUTE};

const MAX_LIMIT: u32 = 1000;
const LAST_SECOND: i64 = (Timestamp::LAST_DATE.0 / 1000) as i64;

/// Which counts to report. Times are in seconds since 1970. The period includes `from` and excludes `to`.
#[derive(Debug, Default)]
pub struct ViewsQuery {
    pub site: Option<String>,
    pub(super) item: Option<String>,
    pub(super) prefix: String,
    pub(super) from: Option<i64>,
    pub(super) to: Option<i64>,
    /// The length of each point of a series.
    pub(super) step: Option<i64>,
    pub(super) limit: u32,
}

/// The answer to a [`ViewsQuery`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ViewsReport {
    pub from: Option<String>,
    pub to: String,
    /// The total of all matching items, including those that are not listed.
    pub views: u64,
    /// The items, most viewed first.
    pub items: Vec<ItemViews>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<Vec<SeriesPoint>>,
}

/// The views of one item in the period.
#[derive(Debug, Serialize, Deserialize)]
pub struct ItemViews {
    pub site: String,
    pub item: String,
    pub views: u64,
}

/// The views in one step of a series.
#[derive(Debug, Serialize, Deserialize)]
pub struct SeriesPoint {
    pub from: String,
    pub views: u64,
}

impl ViewsQuery {
    /// Parses a URL's query string. The error is a sentence to show to the user.
    pub fn parse(text: &str, now: Timestamp) -> Result<Self, String> {
        let (mut query, now) = (Self { limit: 10, ..Self::default() }, (now.0 / 1000) as i64);
        for (name, value) in url::from_query(text) {
            match name {
                "site" => query.site = Some(value),
                "item" => query.item = Some(value),
                "prefix" => query.prefix = value,
                "from" => query.from = Some(time(&value, now)?),
                "to" if value == "now" => query.to = None,
                "to" => query.to = Some(time(&value, now)?),
                "series" => query.step = Some(step(&value)?),
                "limit" => query.limit = limit(&value)?,
                _ => {
                    return Err(format!(
                        "`{name}` is not one of `item`, `prefix`, `site`, `from`, `to`, `series` and `limit`"
                    ));
                }
            }
        }
        if query.from.unwrap_or(0) >= query.to.unwrap_or(now + 1) {
            return Err("`from` must be earlier than `to`".into());
        }
        Ok(query)
    }
}

fn limit(text: &str) -> Result<u32, String> {
    let limit = text.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
    limit.ok_or_else(|| format!("`limit` must be from 1 to {MAX_LIMIT}"))
}

fn step(text: &str) -> Result<i64, String> {
    let Span(step) = text.parse().or_else(|error| format!("1{text}").parse().map_err(|_| error))?;
    Some(step.as_secs() as i64)
        .filter(|step| *step >= MINUTE)
        .ok_or("a series has steps of a minute or more".into())
}

fn time(text: &str, now: i64) -> Result<i64, String> {
    let ago = || Some((now - text.trim_end_matches("ago").parse::<Span>().ok()?.0.as_secs() as i64).max(0));
    let seconds = text.parse().ok().or_else(|| iso_time(text)).or_else(ago);
    seconds.filter(|seconds| (0..=LAST_SECOND).contains(seconds)).ok_or_else(|| {
        format!(
            "`{text}` is not a time: write 2026-03-01, 2026-03-01T18:30:00Z, seconds since 1970, or 7d for that long ago"
        )
    })
}

/// Parses a date with an optional time and offset from UTC. In a query string, the offset's plus may have
/// become a space.
fn iso_time(text: &str) -> Option<i64> {
    let (date, rest) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-', ' ']).unwrap_or(rest.len()));
    let offset = match zone {
        "" | "Z" | " UTC" => 0,
        _ => time_of_day(&zone[1..])? * if zone.starts_with('-') { -1 } else { 1 },
    };
    Some(day(date)? * DAY + time_of_day(clock.split('.').next()?)? - offset)
}

/// Parses a date into days since 1970.
fn day(text: &str) -> Option<i64> {
    let [year @ 1970..=9999, month @ 1..=12, day] = numbers(text, '-')?[..] else { return None };
    let date =
        time::Date::from_calendar_date(year as i32, (month as u8).try_into().ok()?, day.try_into().ok()?);
    Some(date.ok()?.midnight().as_utc().unix_timestamp() / DAY)
}

fn time_of_day(text: &str) -> Option<i64> {
    match numbers(text, ':')?[..] {
        [hour @ 0..24, minute @ 0..60] => Some(hour * HOUR + minute * MINUTE),
        [hour @ 0..24, minute @ 0..60, second @ 0..=60] => Some(hour * HOUR + minute * MINUTE + second),
        _ => None,
    }
}

fn numbers(text: &str, separator: char) -> Option<Vec<i64>> {
    text.split(separator).map(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_and_programs_write_them() {
        let now = 784_111_777 + 7 * DAY;
        let utc = ["1994-11-06T08:49:37Z", "1994-11-06 08:49:37", "1994-11-06T08:49:37.250Z", "784111777"];
        for text in utc.into_iter().chain([
            "1994-11-06T09:49:37+01:00",
            "1994-11-06T03:49:37-05:00",
            "7d",
            "1 week ago",
        ]) {
            assert_eq!(time(text, now), Ok(784_111_777), "{text}");
        }
        for text in [
            "",
            "soon",
            "2023-02-29",
            "2024-13-01",
            "2024-01-01T25:00",
            "-5",
            "999999999999999",
            "2024-01-01Té",
        ] {
            assert!(time(text, now).is_err(), "{text}");
        }
    }

    #[test]
    fn every_date_that_we_write_is_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for seconds in std::iter::repeat_with(|| random.i64(0..LAST_SECOND)).take(5000) {
            assert_eq!(iso_time(&Timestamp(seconds as u64 * 1000).to_iso_date()), Some(seconds));
        }
    }
}
