//! Sizes and durations, in the spellings that people type and that other servers use.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::written_as_text;

/// A number of bytes. Every spelling of a unit is a power of 1024, as in nginx and Varnish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// A length of time, to the millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

written_as_text!(Size, "a size such as \"256MB\"");
written_as_text!(Span, "a duration such as \"20s\"");

/// A unit's value and its spellings. The first spelling is the one that is written.
type Unit = (u64, &'static str);

const SIZE_UNITS: &[Unit] = &[
    (1 << 40, "TB t tib terabyte terabytes"),
    (1 << 30, "GB g gib gi gigabyte gigabytes"),
    (1 << 20, "MB m mib mi megabyte megabytes"),
    (1 << 10, "kB k kib ki kilobyte kilobytes"),
    (1, "B byte bytes"),
];

const DAY: u64 = 86_400_000;

const TIME_UNITS: &[Unit] = &[
    (365 * DAY, "y yr year years"),
    (30 * DAY, "month months"),
    (7 * DAY, "w wk week weeks"),
    (DAY, "d day days"),
    (3_600_000, "h hr hrs hour hours"),
    (60_000, "m min mins minute minutes"),
    (1000, "s sec secs second seconds"),
    (1, "ms msec millisecond milliseconds"),
];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = if text.eq_ignore_ascii_case("off") { "0" } else { text };
        let bytes = sum_of_terms(text, SIZE_UNITS, 1).filter(|bytes| *bytes <= 1 << 50);
        bytes.map(Self).ok_or_else(|| complaint(text, "a size", "\"512kB\", \"256MB\" or \"1.5GB\""))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let millis = sum_of_terms(text, TIME_UNITS, 1000).filter(|millis| *millis <= 50 * 365 * DAY);
        let examples = "\"500ms\", \"20s\", \"5m\", \"1h30m\" or \"7d\"";
        let millis = millis.ok_or_else(|| complaint(text, "a duration of at most 50 years", examples))?;
        Ok(Self(Duration::from_millis(millis)))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        span.0
    }
}

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl Size {
    /// The size with at most one decimal, such as `1.5 GB`, for reports.
    pub fn rounded(self) -> String {
        let (worth, names) = SIZE_UNITS.iter().find(|(worth, _)| self.0 >= *worth).unwrap_or(&(1, "B"));
        let number = self.0 as f64 / *worth as f64;
        let decimals = usize::from(number < 100.0 && number.fract() != 0.0);
        format!("{number:.decimals$} {}", first_name(names))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_exactly(f, self.0, if self.0 == 0 { &[(1, "B")] } else { SIZE_UNITS })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis() as u64;
        // No unit above the day is written, and one day is "24h".
        let units = match millis {
            0 => &[(1, "s")],
            DAY => &TIME_UNITS[4..],
            _ => &TIME_UNITS[3..],
        };
        write_exactly(f, millis, units)
    }
}

fn write_exactly(f: &mut fmt::Formatter, amount: u64, units: &[Unit]) -> fmt::Result {
    let (worth, names) = units.iter().find(|(worth, _)| amount.is_multiple_of(*worth)).ok_or(fmt::Error)?;
    write!(f, "{}{}", amount / worth, first_name(names))
}

fn first_name(names: &str) -> &str {
    names.split(' ').next().unwrap_or(names)
}

/// Reads `1.5 GB` or `1h 30min`. A number that stands alone is in the unit `bare`.
fn sum_of_terms(text: &str, units: &[Unit], bare: u64) -> Option<u64> {
    let (mut rest, mut sum) = (text.trim(), None);
    while !rest.is_empty() {
        let (number, after) = split_while(rest, |letter| letter.is_ascii_digit() || letter == '.');
        let (unit, after) = split_while(after, char::is_alphabetic);
        let worth = if unit.is_empty() && after.is_empty() && sum.is_none() {
            bare
        } else {
            units.iter().find(|(_, names)| names.split(' ').any(|name| name.eq_ignore_ascii_case(unit)))?.0
        };
        sum = Some(sum.unwrap_or(0.0) + number.parse::<f64>().ok()? * worth as f64);
        rest = after;
    }
    sum.map(|sum: f64| sum.round() as u64)
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    let (run, rest) = text.split_at(text.find(|letter| !belongs(letter)).unwrap_or(text.len()));
    (run, rest.trim_start())
}

fn complaint(text: &str, kind: &str, examples: &str) -> String {
    let help = if text.contains(',') {
        "a comma could mean decimals or thousands: write decimals with a point, and thousands without a mark"
            .into()
    } else {
        format!("write a number and a unit, such as {examples}")
    };
    format!("`{text}` is not {kind}\n{help}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["256M", "256 mb", "256MiB", "0.25 GB", "268435456", "256\u{a0}Megabytes"] {
            assert_eq!(text.parse(), Ok(Size(256 << 20)), "{text}");
        }
        for text in ["", "MB", "-1MB", "1,5 GB", "256 MX", "1 000 MB", "1.2.3G", "9999999TB"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        assert_eq!(Size(1536 << 20).to_string(), "1536MB");
        assert_eq!(Size(1536 << 20).rounded(), "1.5 GB");
    }

    #[test]
    fn durations_are_read_as_people_type_them() {
        for text in ["90 min", "90m", "1.5 Hours", "1h30m", "1 h 30 mins", "5400", "5400000ms"] {
            assert_eq!(text.parse(), Ok(Span::seconds(5400)), "{text}");
        }
        for text in ["soon", "1h30", "-5s", "100y"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
        let written = [0, 90, 86_400, 172_800].map(|seconds| Span::seconds(seconds).to_string());
        assert_eq!(written, ["0s", "90s", "24h", "2d"]);
    }
}
