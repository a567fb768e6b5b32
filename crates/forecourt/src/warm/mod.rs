//! `forecourt warm`, which has the running server fetch a list of pages into its cache, a few at a time.

mod listing;
mod sources;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;

use forecourt_admin::{AdminClient, ClientError, WarmOutcome, Warmed};
use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_command::output::{self, counted};
use forecourt_wire::url::Url;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// How many problems the report lists.
const MAX_LISTED: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// A sitemap, a sitemap index or a list of URLs: its URL, a file, or - for standard input
    #[arg(value_name = "URL", required = true)]
    sources: Vec<String>,
    /// What the bare paths in a file belong to, such as https://example.org
    #[arg(long, value_name = "URL", value_parser = Url::parse_typed)]
    base: Option<Url>,
    /// How many pages to fetch at a time
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=64))]
    concurrency: u8,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Default, Serialize)]
struct WarmSummary {
    ok: bool,
    urls: usize,
    stored: usize,
    already_cached: usize,
    /// The number of pages that could not be stored, by reason.
    uncacheable: BTreeMap<String, usize>,
    failed: usize,
    problems: Vec<String>,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let client = args.common.config.connect(args.sources.first().map(String::as_str))?;
    let found = sources::gather(&client, &args.sources, args.base.as_ref())?;
    let mut summary =
        WarmSummary { urls: found.pages.len(), problems: found.problems, ..WarmSummary::default() };
    warm_all(&client, &found.pages, args.concurrency, &mut summary)?;
    summary.ok = summary.problems.is_empty();
    summary.problems.truncate(MAX_LISTED);
    if args.common.format.json {
        output::json(&summary)
    } else {
        summary.print()
    }
    if summary.ok { Ok(()) } else { Err(Failure::Reported) }
}

fn warm_all(
    client: &AdminClient,
    pages: &[Url],
    concurrency: u8,
    summary: &mut WarmSummary,
) -> Result<(), ClientError> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left  {wide_msg}")
        .expect("the template is valid");
    let bar = ProgressBar::new(pages.len() as u64)
        .with_style(style)
        .with_finish(indicatif::ProgressFinish::AndClear);
    let (next, (sender, outcomes)) = (AtomicUsize::new(0), mpsc::sync_channel(0));
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, concurrency.into()) {
            let pages = std::iter::from_fn(|| pages.get(next.fetch_add(1, Relaxed)));
            scope.spawn(move || {
                pages.map(|url| (url, client.warm(url))).try_for_each(|outcome| sender.send(outcome).ok())
            });
        }
        outcomes.into_iter().try_for_each(|(url, warmed)| {
            summary.add(url, warmed?);
            bar.set_message(url.target.clone());
            bar.inc(1);
            Ok(())
        })
    })
}

impl WarmSummary {
    fn add(&mut self, url: &Url, warmed: Warmed) {
        let reason = warmed.reason.unwrap_or_default();
        match warmed.outcome {
            WarmOutcome::Stored => self.stored += 1,
            WarmOutcome::WasCached => self.already_cached += 1,
            WarmOutcome::Uncacheable => *self.uncacheable.entry(reason).or_default() += 1,
            WarmOutcome::Failed => {
                self.failed += 1;
                self.problems.push(format!("{url}: status {} {reason}", warmed.status).trim_end().into());
            }
        }
    }

    fn print(&self) {
        self.problems.iter().for_each(|problem| output::note(format_args!("warning: {problem}")));
        let uncacheable: usize = self.uncacheable.values().sum();
        let Self { urls, stored, already_cached, failed, .. } = self;
        output::line(format_args!(
            "{}: {stored} stored, {already_cached} cached already, {uncacheable} not cacheable, {failed} failed.",
            counted(*urls, "URL")
        ));
        self.uncacheable
            .iter()
            .for_each(|(reason, count)| output::line(format_args!("  {count} not cacheable: {reason}")));
    }
}
