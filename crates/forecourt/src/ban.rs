//! `forecourt ban` and `forecourt unban`, which shut addresses out of every site and let them in again.

use std::path::{Path, PathBuf};

use forecourt_admin::{Ban, Unbanned};
use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_command::output;
use forecourt_config::{Network, Span, decode_text, read_limited};
use forecourt_server::bans::MAX_BANS;
use forecourt_wire::Timestamp;
use serde_json::json;

const MAX_FILE: u64 = 32 << 20;
/// How many networks are sent in one call. Even the longest then fit into its body.
const BATCH: usize = 50_000;

#[derive(clap::Args)]
pub struct BanArgs {
    #[command(flatten)]
    which: Selection,
    /// How long the ban lasts [default: until `forecourt unban`]
    #[arg(long = "for", value_name = "DURATION")]
    length: Option<Span>,
    /// Show the bans in force
    #[arg(long, conflicts_with_all = ["networks", "from", "length"])]
    list: bool,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(clap::Args)]
pub struct UnbanArgs {
    #[command(flatten)]
    which: Selection,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(clap::Args)]
struct Selection {
    /// An address such as 192.0.2.7, or a network such as 192.0.2.0/24 or 2001:db8::/64
    #[arg(value_name = "ADDRESS_OR_NETWORK")]
    networks: Vec<Network>,
    /// A file with one on each line, or - for the standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

pub fn ban(args: &BanArgs) -> Result<(), Failure> {
    if args.list {
        return list(&args.common);
    }
    let (networks, client) = (args.which.read()?, args.common.config.connect(None)?);
    // An empty block list is more likely a download that has failed than good news.
    if networks.is_empty() {
        return Err(Failure::Usage("the file has no address in it".into()));
    }
    let seconds = args.length.as_ref().map(|length| length.0.as_secs());
    let mut until = None;
    for (index, batch) in networks.chunks(BATCH).enumerate() {
        let banned = client.ban(batch.into(), seconds).inspect_err(|_| {
            if index > 0 {
                output::note(format_args!("note: the first {} have been banned", index * BATCH));
            }
        });
        until = banned?.until;
    }
    let result = json!({ "ok": true, "banned": networks.len(), "until": until });
    args.common.format.print(result, format!("Banned {} {}.", describe(&networks), end_of(until)));
    Ok(())
}

pub fn unban(args: &UnbanArgs) -> Result<(), Failure> {
    let (networks, client) = (args.which.read()?, args.common.config.connect(None)?);
    let mut total = Unbanned { lifted: 0, still_covered_by: Vec::new() };
    for batch in networks.chunks(BATCH) {
        let Unbanned { lifted, still_covered_by } = client.unban(batch.into())?;
        total.lifted += lifted;
        total.still_covered_by.extend(still_covered_by);
    }
    let mut text = match total.lifted {
        0 => format!("There was no ban of {}.", describe(&networks)),
        lifted => format!("Lifted {}.", output::counted(lifted, "ban")),
    };
    for Ban { network, until, .. } in &total.still_covered_by {
        text += &format!("\nThe wider network {network} is still banned {}.", end_of(*until));
    }
    let result = json!({ "ok": true, "lifted": total.lifted, "still_covered_by": total.still_covered_by });
    args.common.format.print(result, text);
    Ok(())
}

fn list(common: &CommonArgs) -> Result<(), Failure> {
    let list = common.config.connect(None)?.bans()?;
    // The end is a comment, so that `--from` can read these lines.
    let line = |ban: &Ban| format!("{:<18} # {}", ban.network, end_of(ban.until));
    let lines: Vec<_> = list.bans.iter().map(line).collect();
    common
        .format
        .print(&list, if lines.is_empty() { "# Nobody is banned.".into() } else { lines.join("\n") });
    Ok(())
}

impl Selection {
    /// The networks on the command line and in the file. One bad line fails the whole file.
    fn read(&self) -> Result<Vec<Network>, Failure> {
        let mut networks = self.networks.clone();
        match &self.from {
            Some(path) => networks.extend(read_list(path).map_err(Failure::Usage)?),
            None if networks.is_empty() => {
                return Err(Failure::Usage("name an address or a network, or a file with `--from`".into()));
            }
            None => {}
        }
        if networks.len() > MAX_BANS {
            return Err(Failure::Usage(format!(
                "there can be {MAX_BANS} bans at most, and these are {}",
                networks.len()
            )));
        }
        Ok(networks)
    }
}

/// Reads a list as block lists are published: one address or network on each line, and comments after `#` or `;`.
fn read_list(path: &Path) -> Result<Vec<Network>, String> {
    let bytes = read_limited(if path == "-" { Path::new("/dev/stdin") } else { path }, MAX_FILE);
    let text = decode_text(&bytes.map_err(|error| format!("cannot read {}: {error}", path.display()))?);
    let entries = text.lines().map(|line| line.split(['#', ';']).next().unwrap_or_default().trim()).zip(1..);
    let parse = |(entry, number): (&str, usize)| {
        let shown: String = entry.escape_debug().take(80).collect();
        shown.parse().map_err(|cause| format!("{}:{number}: {cause}", path.display()))
    };
    entries.filter(|(entry, _)| !entry.is_empty()).map(parse).collect()
}

fn describe(networks: &[Network]) -> String {
    match networks {
        [only] if only.0.prefix_len() == only.0.max_prefix_len() => only.0.addr().to_string(),
        [only] => only.0.trunc().to_string(),
        _ => format!("{} addresses and networks", networks.len()),
    }
}

fn end_of(until: Option<u64>) -> String {
    until.map_or("with no end".into(), |seconds| format!("until {}", Timestamp(seconds * 1000).to_iso_date()))
}
