//! The `forecourt` program. It parses the command line, and passes each command to its module or crate. The hidden
//! commands are how the keeper starts the server and its other child processes.

mod alerts;
mod ban;
mod change;
mod check;
mod dashboard;
mod demo;
mod describe;
mod drain;
mod explain;
mod import;
mod init;
mod log;
#[cfg(feature = "minify")]
mod minify;
mod nodes;
mod purge;
mod renew;
mod run;
mod serve;
mod sign;
mod start;
mod status;
mod top;
mod views;
mod warm;
mod weight;

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};
use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_keeper::Launcher;
use forecourt_plone::nodes::PlonePackager;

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
    /// Set up a site, and write its configuration file
    Init(init::Args),
    /// Print our configuration for the files of nginx, Apache, HAProxy or Varnish
    Import(import::Args),
    /// Pack, back up, restore, migrate or extend a Plone
    Plone(forecourt_plone::commands::Args),
    /// Run in the foreground, from a file or for one origin or folder
    Run(run::Args),
    /// Run in the background, and return once the workers are ready
    Start(start::Args),
    /// Finish the open requests, and stop
    Stop(CommonArgs),
    /// Apply the changed file; a bad file changes nothing
    Reload(CommonArgs),
    /// Replace the workers one by one
    Restart(change::RestartArgs),
    /// Replace the server with the program that is now installed
    Upgrade(change::UpgradeArgs),
    /// Send no more requests to a server or a worker, and wait until it is idle
    Drain(drain::Args),
    /// Undo a drain
    Enable(drain::Args),
    /// Change a server's or a worker's share of the requests
    Weight(weight::Args),
    /// Refuse an address or a network on every site, or list the bans
    Ban(ban::BanArgs),
    /// Lift a ban
    Unban(ban::UnbanArgs),
    /// Order a certificate now
    Renew(renew::Args),
    /// Print the command with which another machine joins this one
    Invite(nodes::InviteArgs),
    /// Make this machine a worker node of a cluster, or a further front
    Join(nodes::JoinArgs),
    /// Shut a machine out of the cluster
    Revoke(nodes::RevokeArgs),
    /// Check the configuration file
    Check(check::Args),
    /// Report on the running server
    Status(CommonArgs),
    /// List what is wrong now, or send a test alert
    Alerts(alerts::Args),
    /// Tell what costs this site most, and how to mend it
    Doctor(forecourt_doctor::Args),
    /// Tell what becomes of a request for a URL, and why
    Explain(explain::Args),
    /// Show requests as they are answered
    Log(log::Args),
    /// Show live figures: hit ratios, connections and workers
    Top(top::Args),
    /// Print a link that signs in to the dashboard
    Dashboard(dashboard::Args),
    /// Remove pages from the cache
    Purge(purge::Args),
    /// Fill the cache from a sitemap or a list of URLs
    Warm(warm::Args),
    /// Show the most viewed items of a period, or the views of one
    Views(views::Args),
    /// Load a site, and report its rate and latency
    Bench(forecourt_loadtest::Args),
    /// Make a link that expires, for a route that is `signed`
    Sign(sign::Args),
    /// Print a JSON Schema of the configuration file, for editors
    Schema,
    /// Print the script with which a shell completes these commands
    Completions(describe::CompletionArgs),
    /// Write a man page for each command
    Manual(describe::ManualArgs),
    /// Be the server, for the keeper at the other end of the standard input
    #[command(hide = true)]
    Server,
    /// Be a front's link to the other machines, for the keeper
    #[command(hide = true)]
    FrontLink,
    /// Be a worker node's link to the other machines, for the keeper
    #[command(hide = true)]
    NodeLink,
    /// Turn into a worker, as the keeper instructs
    #[command(hide = true)]
    Launch { instructions: String },
    /// Minify the standard input, for the server
    #[cfg(feature = "minify")]
    #[command(hide = true)]
    Minify(minify::Args),
    /// Turn into a pool's PHP-FPM
    #[command(hide = true)]
    PhpFpm(forecourt_php::fpm::Args),
    /// Turn into one of Plone's processes
    #[command(hide = true)]
    PloneLauncher(forecourt_plone::launcher::Args),
}

fn main() -> ExitCode {
    let (wants_json, outcome) = match Cli::try_parse().unwrap_or_else(|error| with_tip(error).exit()).command
    {
        Command::Demo(args) => (false, demo::run(&args)),
        Command::Import(args) => (args.format.json, import::run(&args)),
        Command::Init(args) => (args.format().json, init::run(&args)),
        Command::Plone(args) => (args.wants_json(), forecourt_plone::commands::run(&args)),
        Command::PloneLauncher(args) => (false, forecourt_plone::launcher::exec(&args).map(drop)),
        #[cfg(feature = "minify")]
        Command::Minify(args) => (false, minify::run(&args)),
        Command::PhpFpm(args) => (false, forecourt_php::fpm::run(&args)),
        Command::Run(args) => (false, run::run(&args)),
        Command::Start(args) => (args.common.format.json, start::run(&args)),
        Command::Stop(args) => (args.format.json, change::stop(&args)),
        Command::Reload(args) => (args.format.json, change::reload(&args)),
        Command::Restart(args) => (args.common.format.json, change::restart(&args)),
        Command::Upgrade(args) => (args.common.format.json, change::upgrade(&args)),
        Command::Drain(args) => (args.common.format.json, drain::run(&args, true)),
        Command::Doctor(args) => (args.common.format.json, forecourt_doctor::run(&args)),
        Command::Enable(args) => (args.common.format.json, drain::run(&args, false)),
        Command::Weight(args) => (args.common.format.json, weight::run(&args)),
        Command::Ban(args) => (args.common.format.json, ban::ban(&args)),
        Command::Unban(args) => (args.common.format.json, ban::unban(&args)),
        Command::Renew(args) => (args.common.format.json, renew::run(&args)),
        Command::Top(args) => (args.common.format.json, top::run(&args)),
        Command::Dashboard(args) => (args.common.format.json, dashboard::run(&args)),
        Command::Invite(args) => (args.common.format.json, nodes::invite(&args)),
        Command::Join(args) => (args.common.format.json, nodes::join(&args)),
        Command::Revoke(args) => (args.common.format.json, nodes::revoke(&args)),
        Command::FrontLink => (false, forecourt_nodes::run_front(&PlonePackager).map_err(Into::into)),
        Command::NodeLink => (false, forecourt_nodes::run_node(&PlonePackager).map_err(Into::into)),
        Command::Schema => (false, describe::schema()),
        Command::Completions(args) => (false, describe::completions(&args)),
        Command::Manual(args) => (false, describe::manual(&args)),
        Command::Server => (false, serve::run()),
        Command::Launch { instructions } => {
            (false, Err(Failure::Failed(Launcher::exec(&instructions).to_string())))
        }
        Command::Bench(args) => (args.format.json, forecourt_loadtest::run(&args)),
        Command::Check(args) => (args.format.json, check::run(&args)),
        Command::Status(args) => (args.format.json, status::run(&args)),
        Command::Alerts(args) => (args.common.format.json, alerts::run(&args)),
        Command::Explain(args) => (args.common.format.json, explain::run(&args)),
        Command::Log(args) => (args.common.format.json, log::run(&args)),
        Command::Purge(args) => (args.common.format.json, purge::run(&args)),
        Command::Sign(args) => (args.common.format.json, sign::run(&args)),
        Command::Views(args) => (args.common.format.json, views::run(&args)),
        Command::Warm(args) => (args.common.format.json, warm::run(&args)),
    };
    outcome.map_or_else(|failure: Failure| failure.report(wants_json), |()| ExitCode::SUCCESS)
}

/// Adds a tip about `-c` to the error for a stray `.toml` argument, since many programs take their file that way.
fn with_tip(mut error: clap::Error) -> clap::Error {
    if let Some(file) = error.get(ContextKind::InvalidArg).map(ToString::to_string)
        && file.ends_with(".toml")
    {
        let tip = format!("name the file with `-c {file}`");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}
