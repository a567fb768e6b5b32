//! Formats the results as tables and notes, for the terminal and for the HTML report.

use forecourt_config::Size;

use super::stats::{Percentiles, RunStats};
use super::{LoadReport, LoadRun};
use forecourt_command::output::{self, counted, milliseconds, three_digits};

/// Rows of cells. The first row and the first column are headings.
pub type TextTable = Vec<Vec<String>>;

/// The measures that the table of a sweep shows. More would not fit in a terminal.
const IN_A_SWEEP: [&str; 8] =
    ["Requests/s", "Transfer/s", "Failed", "Unsent", "50%", "90%", "99%", "Slowest"];

/// Prints the report to standard output.
pub fn print(report: &LoadReport) {
    for (index, url) in report.urls.iter().enumerate() {
        output::line(format_args!("{}  {url}", letter(index)));
    }
    output::line(format_args!("\n{}\n", conditions(report)));
    let table = if is_sweep(report) { sweep(report) } else { side_by_side(&report.runs) };
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    for row in &table {
        let cells = row.iter().enumerate().map(|(column, cell)| match (column, width(column)) {
            (0, width) => format!("{cell:<width$}"),
            (_, width) => format!("{cell:>width$}"),
        });
        output::line(cells.collect::<Vec<_>>().join("   "));
    }
    if !report.notes.is_empty() {
        output::line(format_args!("\n{}", report.notes.join("\n")));
    }
    report.report.iter().for_each(|file| output::line(format_args!("\nThe charts are in {file}.")));
}

/// The letter that stands for the URL with this index.
pub fn letter(index: usize) -> char {
    char::from(b'A' + index as u8)
}

/// Whether the report covers more than one concurrency.
pub fn is_sweep(report: &LoadReport) -> bool {
    report.runs.iter().any(|run| run.concurrency != report.runs[0].concurrency)
}

/// A sentence that says how the requests were sent.
pub fn conditions(report: &LoadReport) -> String {
    let parts = [
        (!is_sweep(report)).then(|| format!("{} at a time", report.runs[0].concurrency)),
        report.rate.map(|rate| format!("{rate} a second")),
        Some(if report.keep_alive { "on reused connections" } else { "each on a new connection" }.into()),
        (!report.headers.is_empty()).then(|| format!("with {}", report.headers.join(" and "))),
    ];
    format!("Requests: {}.", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

/// A table with a column for each run, and a row for each measure that any run has.
pub fn side_by_side(runs: &[LoadRun]) -> TextTable {
    let columns: Vec<_> = runs.iter().map(|run| measures(&run.figures)).collect();
    let rows = (0..columns[0].len()).filter(|row| columns.iter().any(|column| column[*row].1.is_some()));
    let rows = rows.map(|row| {
        let cells = columns.iter().map(|column| column[row].1.clone().unwrap_or("-".into()));
        [columns[0][row].0.into()].into_iter().chain(cells).collect()
    });
    let letters = runs.iter().map(|run| letter(run.index).into());
    [[String::new()].into_iter().chain(letters).collect()].into_iter().chain(rows).collect()
}

/// A table with a row for each run.
pub fn sweep(report: &LoadReport) -> TextTable {
    let mut columns = side_by_side(&report.runs);
    columns.retain(|row| row[0].is_empty() || IN_A_SWEEP.contains(&&*row[0]));
    let levels = report.runs.iter().map(|run| run.concurrency.to_string());
    columns.insert(1, ["At a time".into()].into_iter().chain(levels).collect());
    (0..=report.runs.len()).map(|row| columns.iter().map(|column| column[row].clone()).collect()).collect()
}

fn measures(figures: &RunStats) -> Vec<(&'static str, Option<String>)> {
    let latency = |pick: fn(Percentiles) -> f64| figures.latency.map(pick).map(milliseconds);
    let share = |hits| format!("{:.1}%", 100.0 * hits as f64 / figures.requests as f64);
    vec![
        ("Requests/s", Some(three_digits(figures.requests_per_second))),
        ("Transfer/s", Some(Size(figures.bytes_per_second as u64).rounded())),
        ("Requests", Some(figures.requests.to_string())),
        ("Failed", Some(figures.failed.to_string())),
        ("Unsent", figures.unsent.map(|unsent| unsent.to_string())),
        ("Cache hits", figures.cache_hits.map(share)),
        ("Connections", Some(figures.connections.to_string())),
        ("Time", Some(milliseconds(figures.seconds * 1000.0))),
        ("Fastest", latency(|spread| spread.min)),
        ("Mean", latency(|spread| spread.mean)),
        ("50%", latency(|spread| spread.p50)),
        ("90%", latency(|spread| spread.p90)),
        ("95%", latency(|spread| spread.p95)),
        ("99%", latency(|spread| spread.p99)),
        ("99.9%", latency(|spread| spread.p999)),
        ("Slowest", latency(|spread| spread.max)),
        ("First byte, 50%", figures.first_byte.map(|spread| milliseconds(spread.p50))),
        ("Waited, 99%", figures.waited.map(|spread| milliseconds(spread.p99))),
    ]
}

/// Notes on failed requests, and on anything else that would make the figures misleading.
pub fn notes(runs: &[LoadRun], is_interrupted: bool) -> Vec<String> {
    let mut notes = Vec::new();
    for LoadRun { index, concurrency, figures, .. } in runs {
        let mut note = |count: u64, text: &str| {
            let (letter, count) = (letter(*index), counted(count, "request"));
            notes.push(format!("{letter}, {concurrency} at a time: {count}: {text}"));
        };
        for (status, count) in &figures.statuses {
            match status {
                400.. => note(*count, &format!("status {status}")),
                301..=303 | 307 | 308 => {
                    note(*count, &format!("status {status}; redirects are not followed"))
                }
                _ => {}
            }
        }
        figures.faults.iter().for_each(|(cause, count)| note(*count, cause));
        // The last few requests can miss the end of the run by chance, so up to 1% are not mentioned.
        if let Some(unsent) = figures.unsent.filter(|unsent| *unsent > figures.requests / 100) {
            note(unsent, "still unsent at the end; the rate is too high for the server, or for this -c");
        }
    }
    notes.extend(is_interrupted.then(|| "Interrupted: the requests that were open are left out.".into()));
    notes
}
