//! `forecourt drain` and `enable`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use forecourt_config::{ServerAddress, Span};
use forecourt_server::{Report, ServerStatus};
use serde_json::json;

use crate::Failure;
use crate::instance::FileArg;
use crate::output::{self, Format, counted};

#[derive(clap::Args)]
pub struct Args {
    /// A server's address or a worker's name, as `status` shows it
    server: String,
    /// Only in this pool [default: every pool that has it]
    #[arg(long)]
    pool: Option<String>,
    /// How long a drain waits for open requests; with 0 it does not wait
    #[arg(long, value_name = "TIME", default_value = "60s")]
    wait: Span,
    #[command(flatten)]
    config: FileArg,
    #[command(flatten)]
    pub format: Format,
}

pub fn run(args: &Args, is_drained: bool) -> Result<(), Failure> {
    let (server, keeper) = (args.config.connect(None)?, args.config.keeper()?);
    let report = server.status()?;
    let meant: Vec<_> = args.meant(&report).collect();
    if meant.is_empty() {
        let known: Vec<_> =
            members(&report).map(|(pool, server)| format!("{} (in {pool})", server.name)).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        return Err(Failure::Usage(format!(
            "no pool has the server `{}`\nthe servers are: {known}",
            args.server
        )));
    }
    for (pool, server) in &meant {
        if is_drained {
            keeper.set_drained(pool, args.label(server), true)?;
            continue;
        }
        for label in BTreeSet::from([&server.name, &server.address]) {
            keeper.set_drained(pool, label, false)?;
        }
    }
    let label = args.label(meant[0].1);
    let start = Instant::now();
    while is_drained && !args.wait.0.is_zero() {
        let active: u64 = args.meant(&server.status()?).map(|(_, server)| server.active).sum();
        if active == 0 {
            break;
        } else if start.elapsed() >= args.wait.0 {
            let open = counted(active, "open request");
            return Err(Failure::Failed(format!(
                "{} gets no new requests, but still has {open}",
                args.server
            )));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    if args.format.json {
        let pools: Vec<_> = meant.iter().map(|(pool, _)| pool).collect();
        output::json(&json!({ "ok": true, "server": label, "pools": pools, "drained": is_drained }));
    } else {
        output::line(format_args!("{} {label}.", if is_drained { "Drained" } else { "Enabled" }));
    }
    Ok(())
}

impl Args {
    fn address(&self) -> String {
        self.server.parse::<ServerAddress>().map_or(self.server.clone(), |address| address.to_string())
    }

    /// A worker's name outlasts its address. But a host name stands for all its addresses, and one may be meant.
    fn label<'a>(&self, server: &'a ServerStatus) -> &'a str {
        let is_outside = server.name.contains(':');
        if is_outside && server.address == self.address() { &server.address } else { &server.name }
    }

    fn meant<'a>(&self, report: &'a Report) -> impl Iterator<Item = (&'a str, &'a ServerStatus)> {
        let address = self.address();
        members(report).filter(move |(pool, server)| {
            self.pool.as_ref().is_none_or(|wanted| wanted == pool)
                && (server.name == self.server || server.name == address || server.address == address)
        })
    }
}

fn members(report: &Report) -> impl Iterator<Item = (&str, &ServerStatus)> {
    report.pools.iter().flat_map(|pool| pool.servers.iter().map(|server| (pool.name.as_str(), server)))
}
