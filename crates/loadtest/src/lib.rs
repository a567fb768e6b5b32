//! `forecourt bench`, the load tester.
//!
//! `target` turns the arguments into requests, `load` sends them over the connections of `connection`, and `stats` adds
//! up the results. `table` prints those, and `html` and `chart` write the HTML report.

mod chart;
mod connection;
mod html;
mod load;
mod stats;
mod table;
mod target;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use forecourt_command::Failure;
use forecourt_command::output::{self, Format};
use forecourt_config::Span;
use forecourt_wire::Clock;
use load::LoadPlan;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use stats::RunStats;
use target::LoadTarget;
use tokio::signal::unix::{SignalKind, signal};

/// The most URLs that can be compared. The charts have one colour for each.
const MAX_URLS: usize = 8;
const MAX_LEVELS: usize = 16;
const MAX_CONCURRENCY: i64 = 10_000;
const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_REPORT: &str = "forecourt-bench.html";

/// The options of `forecourt bench`.
#[derive(clap::Args)]
pub struct Args {
    /// What to ask for; several are measured in turn, and shown side by side
    #[arg(value_name = "URL", required = true)]
    urls: Vec<String>,
    /// Send this many requests to each URL
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    requests: Option<u64>,
    /// Send requests to each URL for this long [default without -n: 10s]
    #[arg(short = 't', short_alias = 'd', long, value_name = "TIME", value_parser = some_time)]
    duration: Option<Duration>,
    /// How many requests are open at a time; a list such as 1,4,16 is a sweep
    #[arg(short, long, value_name = "N,...", default_value = "10", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_CONCURRENCY))]
    concurrency: Vec<u32>,
    /// Reuse connections
    #[arg(short, long)]
    keep_alive: bool,
    /// Send this many requests a second, and count the time that each waits to be sent
    #[arg(short, long, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// Give up on a request after this long
    #[arg(short = 's', long, value_name = "TIME", default_value = "30s", value_parser = some_time)]
    timeout: Duration,
    #[command(flatten)]
    request: target::Args,
    /// How many threads make the load [default: half the cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    threads: Option<u32>,
    /// Where to write the HTML report [default: forecourt-bench.html]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write no HTML report
    #[arg(long, conflicts_with = "report")]
    no_report: bool,
    #[command(flatten)]
    pub format: Format,
}

/// The results of all runs, which are also the command's JSON.
#[derive(Serialize)]
struct LoadReport {
    ok: bool,
    interrupted: bool,
    started: String,
    keep_alive: bool,
    rate: Option<f64>,
    /// The names of the headers that the user has added.
    headers: Vec<String>,
    urls: Vec<String>,
    runs: Vec<LoadRun>,
    notes: Vec<String>,
    report: Option<String>,
}

/// The results for one URL at one concurrency.
#[derive(Serialize)]
struct LoadRun {
    url: String,
    /// The URL's index in [`LoadReport::urls`].
    #[serde(skip)]
    index: usize,
    concurrency: u32,
    #[serde(flatten)]
    figures: RunStats,
}

/// Measures each URL at each concurrency, and reports. It fails if a request failed or the user interrupted it.
pub fn run(args: &Args) -> Result<(), Failure> {
    let levels = args.levels()?;
    let mut targets = args.request.targets(&args.urls, args.keep_alive)?;
    args.report.as_deref().map(check_writable).transpose()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for target in &mut targets {
        runtime.block_on(connection::choose_address(target, args.timeout))?;
    }
    let mut report = runtime.block_on(measure(args, targets, &levels))?;
    let file = (!args.no_report).then(|| args.report.as_deref().unwrap_or(Path::new(DEFAULT_REPORT)));
    // The results took a while to measure, so they are printed even if the file cannot be written.
    let written = file.map(|file| write(file, &report)).transpose();
    report.report = written.clone().unwrap_or_default();
    report.ok &= written.is_ok();
    if args.format.json {
        output::json(&report);
    } else {
        table::print(&report);
    }
    if let Err(error) = written {
        output::note(format_args!("error: {error}"));
    }
    if report.ok { Ok(()) } else { Err(Failure::Reported) }
}

async fn measure(args: &Args, targets: Vec<LoadTarget>, levels: &[u32]) -> Result<LoadReport, Failure> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (started, mut runs, mut interrupted) = (Clock::system().now().to_http_date(), Vec::new(), false);
    let turns = levels.iter().flat_map(|level| (0..targets.len()).map(move |index| (*level, index)));
    for (turn, (concurrency, index)) in turns.enumerate() {
        let url = targets[index].shown.clone();
        let title = format!("{}/{}, {concurrency} at a time: {url}", turn + 1, levels.len() * targets.len());
        let figures;
        (figures, interrupted) =
            args.load(concurrency).apply(&targets[index], &title, &mut interrupt).await?;
        runs.push(LoadRun { url, index, concurrency, figures });
        if interrupted {
            break;
        }
    }
    Ok(LoadReport {
        ok: !interrupted && runs.iter().all(|run| run.figures.failed == 0),
        interrupted,
        started,
        keep_alive: args.keep_alive,
        rate: args.rate,
        headers: targets[0].added_headers.clone(),
        urls: targets.into_iter().map(|target| target.shown).collect(),
        notes: table::notes(&runs, interrupted),
        runs,
        report: None,
    })
}

impl Args {
    /// The concurrencies in rising order, after checking that the limit on open files allows the highest.
    fn levels(&self) -> Result<Vec<u32>, Failure> {
        let mut levels = self.concurrency.clone();
        levels.sort_unstable();
        levels.dedup();
        if self.urls.len() > MAX_URLS || levels.len() > MAX_LEVELS {
            return Err(Failure::Usage(format!(
                "up to {MAX_URLS} URLs can be compared, at up to {MAX_LEVELS} concurrencies"
            )));
        }
        forecourt_control::raise_file_limit();
        let highest = self.load(levels[levels.len() - 1]);
        // An event loop has a few descriptors of its own.
        let needed = u64::from(highest.concurrency + 8 * highest.threads + 32);
        match getrlimit(Resource::Nofile).current.filter(|allowed| *allowed < needed) {
            Some(allowed) => Err(Failure::Usage(format!(
                "{} requests at a time need {needed} open files, but only {allowed} are allowed\n\
                 raise the limit with `ulimit -n`",
                highest.concurrency
            ))),
            None => Ok(levels),
        }
    }

    fn load(&self, concurrency: u32) -> LoadPlan {
        // Use only half of the cores, because the server often runs on this machine too.
        let half = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2) as u32);
        LoadPlan {
            requests: self.requests,
            duration: self.duration.or(self.requests.is_none().then_some(DEFAULT_DURATION)),
            rate: self.rate,
            concurrency,
            threads: self.threads.unwrap_or(half).min(concurrency),
            timeout: self.timeout,
        }
    }
}

/// Checks that the report can be written, without changing an earlier report or leaving an empty file behind.
fn check_writable(file: &Path) -> Result<(), Failure> {
    let opened = match file.symlink_metadata() {
        Ok(_) => File::options().append(true).create(true).open(file).map(drop),
        Err(_) => File::create_new(file).and_then(|_| fs::remove_file(file)),
    };
    opened.map_err(|error| Failure::Usage(unwritable(file, &error)))
}

fn write(file: &Path, report: &LoadReport) -> Result<String, String> {
    fs::write(file, html::page(report)).map_err(|error| unwritable(file, &error))?;
    Ok(file.display().to_string())
}

fn unwritable(file: &Path, error: &std::io::Error) -> String {
    format!("cannot write the report to {}: {error}", file.display())
}

fn some_time(text: &str) -> Result<Duration, String> {
    let Span(time) = text.parse()?;
    if time.is_zero() { Err("it must be at least a millisecond".into()) } else { Ok(time) }
}

fn rate(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches("/s").parse().ok();
    number.filter(|rate| (0.01..=1e7).contains(rate)).ok_or("write a number from 0.01 to 10000000".into())
}
