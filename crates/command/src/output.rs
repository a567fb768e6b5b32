//! Printing, and the formats in which commands show numbers. Write errors are ignored, so that a command does not panic
//! when its output is piped into a program such as `head`.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

/// The `--json` option.
#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints a command's result: `value` with `--json`, and `text` otherwise.
    pub fn print(&self, value: impl Serialize, text: impl Display) {
        if self.json { json(&value) } else { line(text) }
    }
}

/// Prints a line to standard output.
pub fn line(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// Prints a line to standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Prints a value to standard output as indented JSON.
pub fn json(value: &impl Serialize) {
    line(serde_json::to_string_pretty(value).expect("our reports are plain data"));
}

/// A count with its noun, as in "1 page" and "3 pages".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A duration in the largest unit of which it has at least two, as in "90 seconds" and "3 days".
pub fn roughly(seconds: u64) -> String {
    let (length, unit) = [(86_400, "day"), (3600, "hour"), (60, "minute")]
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, "second"));
    counted(seconds / length, unit)
}

/// A number with three significant digits, or with all digits before the point: "0.0421", "42.1", "42105".
pub fn three_digits(number: f64) -> String {
    let decimals = if number > 0.0 { (2.0 - number.log10().floor()).clamp(0.0, 6.0) as usize } else { 0 };
    let text = format!("{number:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

/// A time that is given in milliseconds, with a suitable unit, as in "0.25 ms" and "1.5 s".
pub fn milliseconds(time: f64) -> String {
    if time < 999.5 {
        format!("{} ms", three_digits(time))
    } else {
        format!("{} s", three_digits(time / 1000.0))
    }
}
