//! `forecourt log`, which polls the server for its latest requests and purges, and prints them as they come.

mod purges;

use std::io::{self, Write};
use std::time::Duration;

use forecourt_admin::{AdminClient, ClientError};
use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_command::output::{self, counted};
use forecourt_config::{Size, Span};
use forecourt_server::PurgeEvent;
use forecourt_server::insight::{LiveLogPage, LoggedRequest};
use forecourt_wire::{Timestamp, url};

use purges::PurgeReader;

const PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Only the site of this host
    #[arg(long, value_name = "HOST")]
    site: Option<String>,
    /// Only this status, as in 404 or 5xx
    #[arg(long)]
    status: Option<String>,
    /// Only what the cache did this with
    #[arg(long, value_parser = ["hit", "stale", "miss", "bypass", "local"])]
    kind: Option<String>,
    /// Only this reason, as in set-cookie
    #[arg(long)]
    reason: Option<String>,
    /// Only targets that hold this text
    #[arg(long, value_name = "TEXT")]
    path: Option<String>,
    /// Only this client
    #[arg(long, value_name = "ADDRESS")]
    client: Option<String>,
    /// Only requests that waited at least this long for an origin, as in 500ms
    #[arg(long, value_name = "TIME")]
    slower: Option<Span>,
    /// Only purges, with what caused each and the pages that it covered
    #[arg(long, conflicts_with_all = ["status", "kind", "reason", "path", "client", "slower"])]
    purges: bool,
    /// How many earlier lines to begin with, at most 200. Hits are among them only if somebody was watching
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    lines: usize,
    /// End after the earlier lines
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    pub common: CommonArgs,
}

/// One thing to print.
enum LogItem {
    Request(LoggedRequest<'static>),
    Purge(PurgeEvent),
}

/// Reads what has happened since the last read.
struct LogReader<'a> {
    args: &'a Args,
    client: AdminClient,
    /// Where the next read of requests begins.
    after: Option<u64>,
    purges: Option<PurgeReader>,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let client = AdminClient::new(&args.common.config.state_dir(args.site.as_deref())?);
    let purges = args.shows_purges().then(|| PurgeReader::new(&args.site, !args.no_follow));
    let mut reader = LogReader { args, client, after: None, purges };
    let mut items = reader.read()?;
    items.drain(..items.len().saturating_sub(args.lines));
    if !args.no_follow {
        let what = if args.purges { "purges as they are made" } else { "requests as they are answered" };
        output::note(format_args!("Showing {what}. Ctrl-C ends this."));
    }
    // The loop ends quietly when the output is closed, as it is by `head`.
    while print(&items, args.common.format.json).is_ok() && !args.no_follow {
        if items.is_empty() {
            std::thread::sleep(PAUSE);
        }
        items = match reader.read() {
            // The server ended during the call, or hangs. Its replacement will answer the next call.
            Err(ClientError::Broken(..) | ClientError::NoAnswer(_)) => Vec::new(),
            outcome => outcome?,
        };
    }
    Ok(())
}

impl LogReader<'_> {
    fn read(&mut self) -> Result<Vec<LogItem>, ClientError> {
        let mut items = Vec::new();
        if !self.args.purges {
            let after = self.after.map(|after| format!("&after={after}")).unwrap_or_default();
            let LiveLogPage { next, skipped, requests } =
                self.client.requests(&(self.args.filter() + &after))?;
            if skipped > 0 {
                output::note(format_args!("({} came too fast to be shown)", counted(skipped, "request")));
            }
            self.after = Some(next);
            items.extend(requests.into_iter().map(LogItem::Request));
        }
        match self.purges.as_mut().map(|reader| reader.read(&self.client)) {
            Some(Ok(purges)) if !purges.is_empty() => {
                items.extend(purges.into_iter().map(LogItem::Purge));
                items.sort_by(|a, b| a.time().total_cmp(&b.time()));
            }
            Some(Err(error)) if self.args.purges => return Err(error),
            // Until it is upgraded, a server of version 0.1 has requests to show but no purges.
            _ => {}
        }
        Ok(items)
    }
}

impl LogItem {
    fn time(&self) -> f64 {
        match self {
            Self::Request(request) => request.time,
            Self::Purge(purge) => purge.time,
        }
    }
}

impl Args {
    /// Purges are shown among all requests, but not among some, nor in JSON, where each line has the same fields.
    fn shows_purges(&self) -> bool {
        let filters = [&self.status, &self.kind, &self.reason, &self.path, &self.client];
        let is_filtered = filters.iter().any(|filter| filter.is_some()) || self.slower.is_some();
        self.purges || !(is_filtered || self.common.format.json)
    }

    fn filter(&self) -> String {
        let Self { site, status, kind, reason, path, client, .. } = self;
        let slower = self.slower.map(|span| span.0.as_millis().to_string());
        let names = ["site", "status", "kind", "reason", "path", "client", "slower"];
        url::to_query(names.into_iter().zip([site, status, kind, reason, path, client, &slower]))
    }
}

fn print(items: &[LogItem], is_json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    items.iter().try_for_each(|item| {
        let text = match item {
            LogItem::Request(request) if is_json => serde_json::to_string(request)?,
            LogItem::Purge(purge) if is_json => serde_json::to_string(purge)?,
            LogItem::Request(request) => format!("{} {}", time_of_day(request.time), describe(request)),
            LogItem::Purge(purge) => format!("{} {}", time_of_day(purge.time), purges::describe(purge)),
        };
        writeln!(out, "{text}")
    })
}

fn time_of_day(seconds: f64) -> String {
    Timestamp((seconds * 1000.0) as u64).to_iso_date().split_off(11)
}

fn describe(request: &LoggedRequest) -> String {
    let LoggedRequest { client, method, host, target, status, .. } = request;
    let took = request.milliseconds.map(|millis| format!("{millis:.0} ms")).unwrap_or_default();
    let reason = request.reason.as_ref().map(|reason| format!("  ({reason})")).unwrap_or_default();
    let (kind, size) = (request.kind.token(), Size(request.bytes).rounded());
    format!("{client:<15} {status} {kind:<6} {took:>8} {size:>8}  {method} {host}{target}{reason}")
}
