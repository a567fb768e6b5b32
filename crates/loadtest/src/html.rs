//! Writes the HTML report: a single file that has no script and loads nothing.

use super::chart::{Chart, Curve, round_ticks};
use super::stats::Percentiles;
use super::table::{self, TextTable, letter};
use super::{LoadReport, LoadRun};
use forecourt_command::output::{milliseconds, three_digits};

const STYLE: &str = include_str!("report.css");
const PERCENTILES: [&str; 5] = ["0%", "90%", "99%", "99.9%", "99.99%"];
/// The two lines that a latency chart has for each URL: whether the line is dashed, and its percentile.
const SOLID_AND_DASHED: [(bool, Pick); 2] = [(false, |spread| spread.p50), (true, |spread| spread.p99)];

type Pick = fn(&Percentiles) -> f64;

/// The whole HTML document.
pub fn page(report: &LoadReport) -> String {
    let urls = report.urls.iter().enumerate();
    let urls: String =
        urls.map(|(index, url)| format!("<li>{} <code>{}</code>", badge(index), escape(url))).collect();
    let notes: String = report.notes.iter().map(|note| format!("<li>{}", escape(note))).collect();
    let levels: Vec<_> = report.runs.chunk_by(|one, other| one.concurrency == other.concurrency).collect();
    let sweep = if table::is_sweep(report) { sweep(report, &levels) } else { String::new() };
    format!(
        "<!doctype html>\n<html lang='en'>\n<meta charset='utf-8'>\n\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
         <meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>Load test of {}</title>\n<style>\n{STYLE}</style>\n\
         <h1>Load test</h1>\n<p>{} Begun on {}, by Forecourt {}.</p>\n\
         <ul class='urls'>{urls}</ul>\n<ul class='notes'>{notes}</ul>\n{sweep}{}</html>\n",
        escape(&report.urls[0]),
        escape(&table::conditions(report)),
        report.started,
        env!("CARGO_PKG_VERSION"),
        levels.into_iter().map(level).collect::<String>(),
    )
}

fn sweep(report: &LoadReport, levels: &[&[LoadRun]]) -> String {
    let line = |index, is_dashed, pick: &dyn Fn(&LoadRun) -> Option<f64>| {
        let points =
            levels.iter().zip(0..).filter_map(|(runs, at)| Some((f64::from(at), pick(runs.get(index)?)?)));
        Curve { index, is_dashed, points: points.collect() }
    };
    let ticks = levels.iter().zip(0..).map(|(runs, at)| (f64::from(at), runs[0].concurrency.to_string()));
    let indexes = || 0..report.urls.len();
    let rates = Chart {
        title: "Requests a second",
        x_title: "Requests at a time",
        x_ticks: ticks.collect(),
        y_label: three_digits,
        lines: indexes()
            .map(|index| line(index, false, &|run| Some(run.figures.requests_per_second)))
            .collect(),
    };
    let latencies = indexes().flat_map(|index| {
        SOLID_AND_DASHED
            .map(|(is_dashed, pick)| line(index, is_dashed, &|run| run.figures.latency.as_ref().map(pick)))
    });
    let latency = Chart {
        title: "Latency: the median, and 99% dashed",
        x_ticks: rates.x_ticks.clone(),
        y_label: milliseconds,
        lines: latencies.collect(),
        ..rates
    };
    section("By concurrency", [rates, latency], &table::sweep(report))
}

fn level(runs: &[LoadRun]) -> String {
    let title = format!("{} at a time", runs[0].concurrency);
    section(&title, [by_percentile(runs), over_time(runs)], &table::side_by_side(runs))
}

/// The chart of latency by percentile. Each further nine takes the same width, which makes the slow tail visible.
fn by_percentile(runs: &[LoadRun]) -> Chart {
    let line = |run: &LoadRun| {
        let points = run.figures.curve.iter().map(|(share, time)| (-(1.0 - share).log10(), *time));
        Curve { index: run.index, is_dashed: false, points: points.collect() }
    };
    let lines: Vec<_> = runs.iter().map(line).collect();
    let ticks = (0..).map(f64::from).zip(PERCENTILES.map(String::from));
    Chart {
        title: "Latency by percentile",
        x_title: "Requests answered within that time",
        x_ticks: ticks.take(1 + (rightmost(&lines) - 0.001).ceil().max(1.0) as usize).collect(),
        y_label: milliseconds,
        lines,
    }
}

fn over_time(runs: &[LoadRun]) -> Chart {
    let lines = runs.iter().flat_map(|run| {
        SOLID_AND_DASHED.map(|(is_dashed, pick)| {
            let points = run.figures.timeline.iter().map(|(second, spread)| (*second, pick(spread)));
            Curve { index: run.index, is_dashed, points: points.collect() }
        })
    });
    let lines: Vec<_> = lines.collect();
    Chart {
        title: "Latency over time: the median, and 99% dashed",
        x_title: "Seconds into the run",
        x_ticks: round_ticks(rightmost(&lines)).into_iter().map(|tick| (tick, three_digits(tick))).collect(),
        y_label: milliseconds,
        lines,
    }
}

fn rightmost(lines: &[Curve]) -> f64 {
    lines.iter().flat_map(|line| &line.points).map(|point| point.0).fold(0.0, f64::max)
}

fn section(title: &str, charts: [Chart; 2], table: &TextTable) -> String {
    let cell = |row: usize, column: usize, text: &str| match (row.min(column), text.as_bytes()) {
        (0, [letter @ b'A'..=b'Z']) => format!("<th>{}", badge(usize::from(letter - b'A'))),
        (0, _) => format!("<th>{}", escape(text)),
        _ => format!("<td>{}", escape(text)),
    };
    let rows = table.iter().enumerate().map(|(row, cells)| {
        let cells = cells.iter().enumerate().map(|(column, text)| cell(row, column, text));
        format!("<tr>{}\n", cells.collect::<String>())
    });
    format!(
        "<h2>{title}</h2>\n<section><div class='charts'>{}</div>\n\
         <div class='figures' tabindex='0'><table>{}</table></div></section>\n",
        charts.map(|chart| chart.to_html()).concat(),
        rows.collect::<String>()
    )
}

fn badge(index: usize) -> String {
    format!("<b class='url{index}'>{}</b>", letter(index))
}

/// Escapes text for the content of an element. The user's text never goes into an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
