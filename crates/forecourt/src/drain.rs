//! `forecourt drain` and `enable`, which take a server out of its pools and put it back. A drain then waits until the
//! server's open requests have finished.

use std::time::{Duration, Instant};

use forecourt_admin::{ChangedServer, ServerSelector};
use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_command::output::counted;
use forecourt_config::Span;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// A server's address, or the name of a worker or a node, as `status` shows it
    server: String,
    /// Only in this pool [default: every pool that has it]
    #[arg(long)]
    pool: Option<String>,
    /// How long a drain waits for open requests; with 0 it does not wait
    #[arg(long, value_name = "TIME", default_value = "60s")]
    wait: Span,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn run(args: &Args, is_drained: bool) -> Result<(), Failure> {
    let client = args.common.config.connect(None)?;
    let selector = ServerSelector { server: args.server.clone(), pool: args.pool.clone() };
    let ChangedServer { server, pools } = client.set_drained(selector.clone(), is_drained)?;
    let start = Instant::now();
    while is_drained && !args.wait.0.is_zero() {
        let active: u64 = selector.among(&client.status()?).map(|(_, server)| server.active).sum();
        if active == 0 {
            break;
        } else if start.elapsed() >= args.wait.0 {
            let open = counted(active, "open request");
            let message = format!("{} gets no new requests, but still has {open}", args.server);
            return Err(Failure::Failed(message));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    let text = format!("{} {server}.", if is_drained { "Drained" } else { "Enabled" });
    let result = json!({ "ok": true, "server": server, "pools": pools, "drained": is_drained });
    args.common.format.print(result, text);
    Ok(())
}
