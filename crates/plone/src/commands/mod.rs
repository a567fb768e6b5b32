//! `forecourt plone`: the maintenance commands for a pool's own Plone.
//!
//! Each becomes a call of the launcher, which does the work whether or not Forecourt is running.

mod add;
mod convert;

use std::ffi::OsString;
use std::path::PathBuf;

use forecourt_command::Failure;
use forecourt_command::instance::FileArg;
use forecourt_command::output::{self, Format};
use forecourt_config::{Plone, Span};

use crate::launcher::LauncherCall;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: PloneCommand,
}

#[derive(clap::Subcommand)]
enum PloneCommand {
    /// Drop old revisions from the database
    Pack {
        /// The history to keep [default: plone.keep_history]
        #[arg(long, value_name = "N")]
        days: Option<String>,
        #[command(flatten)]
        shared: SharedArgs,
    },
    /// Back the sites up, blobs included, while they run
    Backup {
        /// Where backups are kept [default: plone.backup_dir]
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,
        /// How many to keep of each site [default: plone.keep_backups]
        #[arg(long, value_name = "N")]
        keep: Option<String>,
        /// Only list the backups
        #[arg(long)]
        list: bool,
        /// Only check the backups
        #[arg(long, conflicts_with = "list")]
        verify: bool,
        #[command(flatten)]
        shared: SharedArgs,
    },
    /// Replace a site with a backup
    Restore {
        /// A backup's name or folder [default: the newest]
        backup: Option<PathBuf>,
        /// Where backups are kept [default: plone.backup_dir]
        #[arg(long, value_name = "DIR")]
        from: Option<PathBuf>,
        /// Switch to this database in PostgreSQL, which pg_restore has filled
        #[arg(long, value_name = "NAME", conflicts_with_all = ["backup", "from", "undo"])]
        database: Option<String>,
        /// Go back to before the last restore or migrate
        #[arg(long, conflicts_with = "backup")]
        undo: bool,
        #[command(flatten)]
        shared: SharedArgs,
    },
    /// Run Plone's upgrade steps for an older database, on a copy first
    Migrate {
        /// Upgrade a copy, and discard it
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        shared: SharedArgs,
    },
    /// Move sites to PostgreSQL or back to ZEO, and verify the copy
    Convert(convert::Args),
    /// Add an add-on's package, with a rolling restart that is undone if it fails
    Add(add::Args),
    /// Install an add-on in a site
    Install {
        /// PACKAGE, or PACKAGE:PROFILE
        profile: String,
        #[command(flatten)]
        target: InstanceArgs,
        #[command(flatten)]
        format: Format,
    },
    /// Run a Python script with `app` and `site` bound; it commits for itself
    Run {
        #[command(flatten)]
        target: InstanceArgs,
        /// The script, and its own arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT")]
        script: Vec<OsString>,
    },
}

#[derive(clap::Args)]
struct InstanceArgs {
    /// A site's ID; pack, backup, migrate and convert take several [default: all, or the only one]
    #[arg(long, value_name = "ID")]
    site: Vec<String>,
    /// Which Plone, if the file has several
    #[arg(long)]
    pool: Option<String>,
    #[command(flatten)]
    config: FileArg,
}

#[derive(clap::Args)]
struct SharedArgs {
    #[command(flatten)]
    target: InstanceArgs,
    /// How long to wait for another of these commands
    #[arg(long, value_name = "TIME", default_value = "10m")]
    wait: Span,
    #[command(flatten)]
    format: Format,
}

/// The Plone that a command works on.
struct Instance {
    pool: String,
    plone: Plone,
    state_dir: PathBuf,
}

impl Args {
    /// Whether the command was given `--json`.
    pub fn wants_json(&self) -> bool {
        match &self.action {
            PloneCommand::Pack { shared, .. }
            | PloneCommand::Backup { shared, .. }
            | PloneCommand::Restore { shared, .. }
            | PloneCommand::Migrate { shared, .. }
            | PloneCommand::Convert(convert::Args { shared, .. })
            | PloneCommand::Add(add::Args { shared, .. }) => shared.format.json,
            PloneCommand::Install { format, .. } => format.json,
            PloneCommand::Run { .. } => false,
        }
    }
}

/// Runs one of the `forecourt plone` commands.
pub fn run(args: &Args) -> Result<(), Failure> {
    // The configuration file's settings come first, since the last value of an option wins.
    let call = match &args.action {
        PloneCommand::Pack { days, shared } => {
            let (call, plone) = shared.call("pack")?;
            call.args([plone.pack_option()]).option("days", days)
        }
        PloneCommand::Backup { to, keep, list, verify, shared } => {
            let (call, plone) = shared.call("backup")?;
            call.args(plone.backup_options())
                .option("to", to)
                .option("keep", keep)
                .flag("list", *list)
                .flag("verify", *verify)
        }
        PloneCommand::Restore { backup, from, database, undo, shared } => {
            shared.target.one_site_at_most()?;
            if database.is_some() {
                convert::prepare(&shared.target.find()?, shared)?;
            }
            let (call, plone) = shared.call("restore")?;
            call.option("from", from.as_ref().or(plone.backup_dir.as_ref()))
                .option("backup", backup)
                .option("database", database)
                .flag("undo", *undo)
        }
        PloneCommand::Migrate { dry_run, shared } => shared.call("migrate")?.0.flag("dry-run", *dry_run),
        PloneCommand::Convert(args) => convert::call(args)?,
        PloneCommand::Add(args) => return add::run(args),
        PloneCommand::Install { profile, target, .. } => target.call_on_one_site("install")?.args([profile]),
        PloneCommand::Run { target, script } => target.call_on_one_site("run")?.args(script),
    };
    if args.wants_json() { call.report().map(print_report) } else { call.run() }
}

fn print_report(mut report: serde_json::Value) {
    report["ok"] = true.into();
    output::json(&report);
}

impl InstanceArgs {
    /// Finds the pool that `--pool` names, or the only one with `plone`.
    fn find(&self) -> Result<Instance, Failure> {
        let plan = self.config.tolerant_plan()?;
        let all = plan.pools.into_iter().filter_map(|pool| Some((pool.name, pool.plone?)));
        let (mut chosen, others): (Vec<_>, Vec<_>) =
            all.partition(|(name, _)| self.pool.as_ref().is_none_or(|pool| pool == name));
        let names = |pools: &[(String, _)]| {
            pools.iter().map(|(name, _)| format!("`{name}`")).collect::<Vec<_>>().join(", ")
        };
        match chosen.len() {
            1 => {
                let (pool, plone) = chosen.remove(0);
                Ok(Instance { pool, plone, state_dir: plan.state_dir })
            }
            0 if others.is_empty() => Err(Failure::Usage(
                "no pool in the file has `plone`\n`forecourt init plone DIR` sets one up".into(),
            )),
            _ => Err(Failure::Usage(format!(
                "choose one of {} with `--pool`",
                names(&[chosen, others].concat())
            ))),
        }
    }

    fn one_site_at_most(&self) -> Result<(), Failure> {
        if self.site.len() > 1 {
            Err(Failure::Usage("this command takes one `--site`".into()))
        } else {
            Ok(())
        }
    }

    fn call_on_one_site(&self, name: &str) -> Result<LauncherCall, Failure> {
        self.one_site_at_most()?;
        Ok(self.find()?.call(name).option("site", &self.site))
    }
}

impl SharedArgs {
    fn call(&self, name: &str) -> Result<(LauncherCall, Plone), Failure> {
        let instance = self.target.find()?;
        Ok((self.with_wait(instance.call(name)).option("site", &self.target.site), instance.plone))
    }

    fn with_wait(&self, call: LauncherCall) -> LauncherCall {
        call.option("wait", [self.wait.0.as_secs().to_string()])
    }
}

impl Instance {
    fn call(&self, name: &str) -> LauncherCall {
        LauncherCall::new(&self.plone.dir, name).reporting_to(&self.state_dir).with_databases(&self.plone)
    }
}
