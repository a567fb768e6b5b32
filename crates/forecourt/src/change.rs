//! `forecourt stop`, `reload`, `restart` and `upgrade`. Each sends a command to the keeper, prints its progress, and
//! returns when the keeper has finished.

use std::path::PathBuf;

use forecourt_command::Failure;
use forecourt_command::instance::FileArg;
use forecourt_command::output::{self, Format};
use forecourt_keeper::{ClientError, KeeperClient};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: FileArg,
    #[command(flatten)]
    pub format: Format,
}

#[derive(clap::Args)]
pub struct RestartArgs {
    /// [default: every pool whose workers take requests]
    pool: Option<String>,
    /// Only this worker of the pool
    #[arg(long, value_name = "NAME", requires = "pool")]
    worker: Option<String>,
    #[command(flatten)]
    pub common: Args,
}

#[derive(clap::Args)]
pub struct UpgradeArgs {
    /// The new program [default: the path that Forecourt was started by]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    #[command(flatten)]
    pub common: Args,
}

pub fn stop(args: &Args) -> Result<(), Failure> {
    args.carry_out("Stopped.", |keeper, _| keeper.stop())
}

pub fn reload(args: &Args) -> Result<(), Failure> {
    let mut file = None;
    if !args.config.is_absent() {
        args.config.read()?.check()?;
        file = Some(args.config.absolute_path()?);
    }
    args.carry_out("Reloaded.", |keeper, progress| keeper.reload(file, progress))
}

pub fn restart(args: &RestartArgs) -> Result<(), Failure> {
    args.common.carry_out("Restarted.", |keeper, progress| match (args.pool.clone(), args.worker.clone()) {
        (Some(pool), Some(worker)) => keeper.replace(pool, worker, progress),
        (pool, _) => keeper.restart(pool, progress),
    })
}

pub fn upgrade(args: &UpgradeArgs) -> Result<(), Failure> {
    let program = args.binary.as_ref().map(std::path::absolute).transpose()?;
    args.common.carry_out("Upgraded.", |keeper, progress| keeper.upgrade(program, progress))
}

impl Args {
    fn carry_out(
        &self,
        done: &str,
        change: impl FnOnce(KeeperClient, &mut dyn FnMut(&str)) -> Result<(), ClientError>,
    ) -> Result<(), Failure> {
        let mut steps = Vec::new();
        change(self.config.keeper()?, &mut |step| {
            if self.format.json { steps.push(step.to_owned()) } else { output::line(step) }
        })?;
        self.format.print(json!({ "ok": true, "steps": steps }), done);
        Ok(())
    }
}
