//! `forecourt weight`, which changes a server's share of its pool's requests until Forecourt stops.

use forecourt_admin::{ChangedServer, ServerSelector};
use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// A server's address or a worker's name, as `status` shows it
    server: String,
    /// From 1 to 1000. It lasts until Forecourt stops
    #[arg(required_unless_present = "reset")]
    weight: Option<u32>,
    /// Go back to the file's weight
    #[arg(long, conflicts_with = "weight")]
    reset: bool,
    /// Only in this pool [default: every pool that has it]
    #[arg(long)]
    pool: Option<String>,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let selector = ServerSelector { server: args.server.clone(), pool: args.pool.clone() };
    let ChangedServer { server, pools } =
        args.common.config.connect(None)?.set_weight(selector, args.weight)?;
    let text = args.weight.map_or("its usual weight".into(), |weight| format!("the weight {weight}"));
    let result = json!({ "ok": true, "server": server, "pools": pools, "weight": args.weight });
    args.common.format.print(result, format!("{server} has {text}."));
    Ok(())
}
