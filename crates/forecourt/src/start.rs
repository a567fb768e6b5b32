//! `forecourt start`. It runs the program again in a new session, and waits until that process is ready or has reported
//! why it is not.

use std::fs::File;
use std::io::{self, Read};
use std::process::Command;

use forecourt_command::instance::CommonArgs;
use forecourt_command::{Failure, output};
use serde_json::json;

use crate::run;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub common: CommonArgs,
    /// This is the second process. Its standard input is a pipe to write to when it is ready.
    #[arg(long, hide = true)]
    detached: bool,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    if args.detached {
        rustix::process::setsid().map_err(io::Error::from)?;
        return run::with_file(&args.common.config, true, |_| drop(detach()));
    }
    in_background(&args.common)
}

/// Starts the keeper as a detached process, and prints its address once it is ready.
pub fn in_background(CommonArgs { config, format }: &CommonArgs) -> Result<(), Failure> {
    let source = config.read()?;
    source.check_for_start()?;
    let (mut ready, theirs) = io::pipe()?;
    let mut keeper = Command::new(run::installed()?)
        .args(["start", "--detached", "-c"])
        .arg(config.absolute_path()?)
        .args(format.json.then_some("--json"))
        .stdin(theirs)
        .spawn()?;
    if ready.read_exact(&mut [0]).is_err() {
        return Err(match keeper.wait()?.code() {
            Some(status @ 1..) => Failure::Passed(status as u8),
            _ => Failure::Failed("Forecourt was stopped before it was ready".into()),
        });
    }
    if let Some(node) = source.worker_node()? {
        return crate::nodes::await_pool(&node, keeper.id(), format);
    }
    let client = config.connect(None)?;
    let (report, troubles) = (client.status()?, client.troubles()?);
    for trouble in &troubles {
        output::note(format_args!("warning: {}", crate::alerts::describe(trouble)));
    }
    let log = config.state_dir(None)?.join("logs/forecourt.log");
    let (pid, urls) = (keeper.id(), crate::status::urls(&report));
    let result = json!({ "ok": true, "pid": pid, "listen": report.listen, "listen_tls": report.listen_tls, "log": log, "troubles": troubles });
    let text = format!("Forecourt is running as process {pid}, on {urls}.\nIts log is {}.", log.display());
    format.print(result, text);
    Ok(())
}

/// Tells the parent that the keeper is ready, and redirects the standard streams to `/dev/null`. The parent's caller
/// may be waiting for the output to close.
fn detach() -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&nothing)?;
    rustix::stdio::dup2_stderr(&nothing)?;
    let written = rustix::io::write(io::stdin(), b"\n");
    rustix::stdio::dup2_stdin(&nothing)?;
    Ok(written.map(drop)?)
}
