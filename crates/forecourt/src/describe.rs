//! `forecourt completions`, `manual` and `schema`, which describe the program to shells, `man` and editors.

use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;
use forecourt_command::{Failure, output};

use crate::Cli;

#[derive(clap::Args)]
pub struct CompletionArgs {
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManualArgs {
    /// Where to write them, as in /usr/local/share/man/man1
    dir: PathBuf,
}

pub fn completions(args: &CompletionArgs) -> Result<(), Failure> {
    // The generators would offer the hidden commands too, so they get a copy without those.
    let all = Cli::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("forecourt").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "forecourt", &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end());
    Ok(())
}

pub fn manual(ManualArgs { dir }: &ManualArgs) -> Result<(), Failure> {
    std::fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), dir))
        .map_err(|error| Failure::Failed(format!("cannot write to {}: {error}", dir.display())))
}

pub fn schema() -> Result<(), Failure> {
    output::json(&forecourt_config::schema());
    Ok(())
}
