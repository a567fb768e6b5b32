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
