//! `forecourt views`, which prints the view counts of a period as a ranking or as a series over time.

use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_command::output::{self, counted};
use forecourt_server::views::{ItemViews, SeriesPoint, ViewsReport};
use forecourt_wire::{syntax, url};

const BAR_WIDTH: u64 = 40;

#[derive(clap::Args)]
pub struct Args {
    /// One item: a path, or the name that the application gives it
    item: Option<String>,
    /// Only items that start with this
    #[arg(long, value_name = "TEXT", conflicts_with = "item")]
    prefix: Option<String>,
    /// Only the site of this host
    #[arg(long, value_name = "HOST")]
    site: Option<String>,
    /// As in 2026-03-01, 2026-03-01T18:30:00Z, or 7d for that long ago [default: the first view]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The end of the period, which is not part of it [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Show the views over time, in steps such as 1h or 1d
    #[arg(long, value_name = "STEP")]
    series: Option<String>,
    /// How many items to list [default: 10]
    #[arg(long, value_name = "N")]
    limit: Option<String>,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let Args { item, prefix, site, from, to, series, limit, common: CommonArgs { config, format } } = args;
    let names = ["item", "prefix", "site", "from", "to", "series", "limit"];
    let query = url::to_query(names.into_iter().zip([item, prefix, site, from, to, series, limit]));
    let answer = config.connect(site.as_deref())?.views(&query)?;
    if format.json {
        output::json(&answer);
        return Ok(());
    }
    let ViewsReport { from, to, views, items, series } = answer;
    let start = from.map(|from| format!(" from {from}")).unwrap_or_default();
    output::line(format_args!("{}{start} until {to}", counted(views, "view")));
    let width = views.to_string().len();
    series.map_or_else(|| print_items(&items, width), |points| print_series(&points, width));
    Ok(())
}

fn print_items(items: &[ItemViews], width: usize) {
    let has_one_site = items.iter().all(|item| item.site == items[0].site);
    for ItemViews { site, item, views } in items {
        // A visitor chooses the path, so control characters must not reach the terminal.
        let item = syntax::printable(item.as_bytes());
        let site = if has_one_site { String::new() } else { format!("{site}  ") };
        output::line(format_args!("  {views:>width$}  {site}{item}"));
    }
}

fn print_series(points: &[SeriesPoint], width: usize) {
    let most = points.iter().map(|point| point.views).max().unwrap_or(0).max(1);
    for SeriesPoint { from, views } in points {
        let bar = "█".repeat((views * BAR_WIDTH).div_ceil(most) as usize);
        output::line(format!("  {from}  {views:>width$}  {bar}").trim_end());
    }
}
