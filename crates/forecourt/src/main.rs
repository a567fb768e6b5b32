//! The command line.

mod check;
mod demo;
mod failure;
mod instance;
mod output;
mod purge;
mod run;
mod sign;
mod status;
mod warm;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::Failure;

/// A caching reverse proxy that keeps heavy dynamic sites fast and up.
#[derive(Parser)]
#[command(
    name = "forecourt",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 wrong usage or configuration."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a small, slow built-in site through the real proxy
    Demo(demo::Args),
    /// Run in the foreground, from a file or for one origin or folder
    Run(run::Args),
    /// Check the configuration file
    Check(check::Args),
    /// Report on the running server
    Status(status::Args),
    /// Remove pages from the cache
    Purge(purge::Args),
    /// Fill the cache from a sitemap or a list of URLs
    Warm(warm::Args),
    /// Make a link that expires, for a route that is `signed`
    Sign(sign::Args),
}

fn main() -> ExitCode {
    let (wants_json, outcome) = match Cli::parse().command {
        Command::Demo(args) => (false, demo::run(&args)),
        Command::Run(args) => (false, run::run(&args)),
        Command::Check(args) => (args.format.json, check::run(&args)),
        Command::Status(args) => (args.format.json, status::run(&args)),
        Command::Purge(args) => (args.format.json, purge::run(&args)),
        Command::Sign(args) => (args.format.json, sign::run(&args)),
        Command::Warm(args) => (args.format.json, warm::run(&args)),
    };
    outcome.map_or_else(|failure: Failure| failure.report(wants_json), |()| ExitCode::SUCCESS)
}
