//! Printing. A reader that has gone, as `head` does, is no reason to panic.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn line(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn json(value: &impl Serialize) {
    line(serde_json::to_string_pretty(value).expect("our reports are plain data"));
}

/// As in "1 page" and "3 pages".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// As in "90 seconds" and "3 days".
pub fn roughly(seconds: u64) -> String {
    let (length, unit) = [(86_400, "day"), (3600, "hour"), (60, "minute")]
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, "second"));
    counted(seconds / length, unit)
}

/// As in "0.0421", "42.1" and "42105": three digits, or all that come before the point.
pub fn three_digits(number: f64) -> String {
    let decimals = if number > 0.0 { (2.0 - number.log10().floor()).clamp(0.0, 6.0) as usize } else { 0 };
    let text = format!("{number:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

/// As in "0.25 ms" and "1.5 s".
pub fn milliseconds(time: f64) -> String {
    if time < 999.5 {
        format!("{} ms", three_digits(time))
    } else {
        format!("{} s", three_digits(time / 1000.0))
    }
}
