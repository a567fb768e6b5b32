//! `forecourt stop`, `reload`, `restart` and `upgrade`. Each sends a command to the keeper, prints its progress, and
//! returns when the keeper has finished.

use std::path::PathBuf;

use forecourt_command::instance::CommonArgs;
use forecourt_command::{Failure, output};
use forecourt_keeper::KeeperCommand;
use serde_json::json;

#[derive(clap::Args)]
pub struct RestartArgs {
    /// [default: every pool whose workers take requests]
    pool: Option<String>,
    /// Only this worker of the pool
    #[arg(long, value_name = "NAME", requires = "pool")]
    worker: Option<String>,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(clap::Args)]
pub struct UpgradeArgs {
    /// The new program [default: the path that Forecourt was started by]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn stop(args: &CommonArgs) -> Result<(), Failure> {
    args.config.keeper()?.stop()?;
    args.format.print(json!({ "ok": true, "steps": [] }), "Stopped.");
    Ok(())
}

pub fn reload(args: &CommonArgs) -> Result<(), Failure> {
    let mut file = None;
    if !args.config.is_absent() {
        args.config.read()?.check()?;
        file = Some(args.config.absolute_path()?);
    }
    carry_out(args, &KeeperCommand::Reload { file }, "Reloaded.")
}

pub fn restart(args: &RestartArgs) -> Result<(), Failure> {
    let command = match (args.pool.clone(), args.worker.clone()) {
        (Some(pool), Some(worker)) => KeeperCommand::Replace { pool, worker },
        (pool, _) => KeeperCommand::Restart { pool },
    };
    carry_out(&args.common, &command, "Restarted.")
}

pub fn upgrade(args: &UpgradeArgs) -> Result<(), Failure> {
    let program = args.binary.as_ref().map(std::path::absolute).transpose()?;
    carry_out(&args.common, &KeeperCommand::Upgrade { program }, "Upgraded.")
}

fn carry_out(args: &CommonArgs, command: &KeeperCommand, done: &str) -> Result<(), Failure> {
    let mut steps = Vec::new();
    args.config.keeper()?.call(command, &mut |step| {
        if args.format.json { steps.push(step.to_owned()) } else { output::line(step) }
    })?;
    args.format.print(json!({ "ok": true, "steps": steps }), done);
    Ok(())
}
