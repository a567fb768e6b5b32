//! `forecourt log`, which polls the server for its latest requests and prints them as they are answered.

use std::io::{self, Write};
use std::time::Duration;

use forecourt_admin::ClientError;
use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_command::output::{self, counted};
use forecourt_config::{Size, Span};
use forecourt_server::insight::{LiveLogPage, LoggedRequest};
use forecourt_wire::{Timestamp, url};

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
    /// How many earlier requests to begin with, at most 200. Hits are among them only if somebody was watching
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    lines: usize,
    /// End after the earlier requests
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let state_dir = args.common.config.state_dir(args.site.as_deref())?;
    let (client, filter) = (forecourt_admin::AdminClient::new(&state_dir), args.filter());
    let mut recent = client.requests(&filter)?;
    recent.requests.drain(..recent.requests.len().saturating_sub(args.lines));
    if !args.no_follow {
        output::note("Showing requests as they are answered. Ctrl-C ends this.");
    }
    // The loop ends quietly when the output is closed, as it is by `head`.
    while print(&recent, args.common.format.json).is_ok() && !args.no_follow {
        if recent.requests.is_empty() {
            std::thread::sleep(PAUSE);
        }
        recent = match client.requests(&format!("{filter}&after={}", recent.next)) {
            // The server ended during the call, or hangs. Its replacement will answer the next call.
            Err(ClientError::Broken(..) | ClientError::NoAnswer(_)) => {
                LiveLogPage { skipped: 0, requests: Vec::new(), ..recent }
            }
            outcome => outcome?,
        };
    }
    Ok(())
}

impl Args {
    fn filter(&self) -> String {
        let Self { site, status, kind, reason, path, client, .. } = self;
        let slower = self.slower.map(|span| span.0.as_millis().to_string());
        let names = ["site", "status", "kind", "reason", "path", "client", "slower"];
        url::to_query(names.into_iter().zip([site, status, kind, reason, path, client, &slower]))
    }
}

fn print(recent: &LiveLogPage, is_json: bool) -> io::Result<()> {
    if recent.skipped > 0 {
        output::note(format_args!("({} came too fast to be shown)", counted(recent.skipped, "request")));
    }
    let mut out = io::stdout().lock();
    recent.requests.iter().try_for_each(|request| {
        let line = if is_json { serde_json::to_string(request)? } else { describe(request) };
        writeln!(out, "{line}")
    })
}

fn describe(request: &LoggedRequest) -> String {
    let LoggedRequest { client, method, host, target, status, .. } = request;
    let time = Timestamp((request.time * 1000.0) as u64).to_iso_date();
    let took = request.milliseconds.map(|millis| format!("{millis:.0} ms")).unwrap_or_default();
    let reason = request.reason.as_ref().map(|reason| format!("  ({reason})")).unwrap_or_default();
    let (kind, size) = (request.kind.token(), Size(request.bytes).rounded());
    format!(
        "{} {client:<15} {status} {kind:<6} {took:>8} {size:>8}  {method} {host}{target}{reason}",
        &time[11..]
    )
}
