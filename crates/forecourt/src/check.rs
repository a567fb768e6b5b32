//! `forecourt check`.

use forecourt_wire::Clock;
use serde_json::json;

use crate::Failure;
use crate::instance::FileArg;
use crate::output::{self, Format, counted};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: FileArg,
    /// Print the configuration with its defaults spelled out
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    pub format: Format,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let source = args.config.read()?;
    if source.worker_node()?.is_some() && !args.print {
        match args.format.json {
            true => output::json(&json!({ "ok": true, "worker_node": true })),
            false => output::line("The file is ok: it is a worker node's."),
        }
        return Ok(());
    }
    let plan = source.plan()?;
    let problems = forecourt_server::check_certificates(&plan, Clock::system().now());
    if !problems.is_empty() {
        return Err(Failure::Usage(problems.join("\nerror: ")));
    }
    let warnings = forecourt_server::warnings(&plan);
    for warning in &warnings {
        eprintln!("warning: {warning}");
    }
    let (sites, pools) = (plan.sites.iter().len(), plan.pools.len());
    match (args.print, args.format.json) {
        (true, true) => output::json(&source.spelled_out()?),
        (true, false) => output::line(source.spelled_out()?.to_string().trim_end()),
        (false, true) => {
            output::json(&json!({ "ok": true, "listen": plan.listen, "sites": sites, "pools": pools }))
        }
        (false, false) => output::line(format_args!(
            "The file is ok: {} and {}.",
            counted(sites, "site"),
            counted(pools, "pool")
        )),
    }
    Ok(())
}
