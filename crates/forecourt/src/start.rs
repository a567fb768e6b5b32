//! `forecourt start`. It runs itself again, in a session of its own, and waits until that process is ready or has
//! reported why not.

use std::fs::File;
use std::io::{self, Read};
use std::process::Command;

use serde_json::json;

use crate::instance::FileArg;
use crate::output::{self, Format};
use crate::{Failure, run};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: FileArg,
    #[command(flatten)]
    pub format: Format,
    /// This is the second process. Its standard input is a pipe to write to when it is ready.
    #[arg(long, hide = true)]
    detached: bool,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    if args.detached {
        rustix::process::setsid().map_err(io::Error::from)?;
        return run::with_file(&args.config, true, |_| drop(let_go()));
    }
    in_background(&args.config, &args.format)
}

pub fn in_background(config: &FileArg, format: &Format) -> Result<(), Failure> {
    let source = config.read()?;
    source.check()?;
    let (mut sign, theirs) = io::pipe()?;
    let mut keeper = Command::new(run::installed()?)
        .args(["start", "--detached", "-c"])
        .arg(config.absolute_path()?)
        .args(format.json.then_some("--json"))
        .stdin(theirs)
        .spawn()?;
    if sign.read_exact(&mut [0]).is_err() {
        return Err(match keeper.wait()?.code() {
            Some(status @ 1..) => Failure::Passed(status as u8),
            _ => Failure::Failed("Forecourt was stopped before it was ready".into()),
        });
    }
    if let Some(node) = source.worker_node()? {
        return crate::nodes::await_pool(&node, keeper.id(), format);
    }
    let report = config.connect(None)?.status()?;
    let log = config.state_dir(None)?.join("logs/forecourt.log");
    if format.json {
        let (listen, listen_tls) = (report.listen, report.listen_tls);
        output::json(
            &json!({ "ok": true, "pid": keeper.id(), "listen": listen, "listen_tls": listen_tls, "log": log }),
        );
    } else {
        output::line(format_args!(
            "Forecourt is running as process {}, on {}.\nIts log is {}.",
            keeper.id(),
            crate::status::urls(&report),
            log.display()
        ));
    }
    Ok(())
}

/// Whoever started us may be waiting for our output to close.
fn let_go() -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&nothing)?;
    rustix::stdio::dup2_stderr(&nothing)?;
    let written = rustix::io::write(io::stdin(), b"\n");
    rustix::stdio::dup2_stdin(&nothing)?;
    Ok(written.map(drop)?)
}
