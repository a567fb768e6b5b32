//! `forecourt plone`: looking after a pool's own Plone. The launcher does the work, whether Forecourt runs or not.

mod add;
mod convert;

use std::ffi::OsString;
use std::path::PathBuf;

use forecourt_command::Failure;
use forecourt_command::instance::FileArg;
use forecourt_command::output::{self, Format};
use forecourt_config::{Plone, Span};

use crate::launcher::Call;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    job: Job,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Drop old revisions from the database
    Pack {
        /// The history to keep [default: plone.keep_history]
        #[arg(long, value_name = "N")]
        days: Option<String>,
        #[command(flatten)]
        common: Common,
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
        common: Common,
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
        common: Common,
    },
    /// Run Plone's upgrade steps for an older database, on a copy first
    Migrate {
        /// Upgrade a copy, and discard it
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        common: Common,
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
        place: Place,
        #[command(flatten)]
        format: Format,
    },
    /// Run a Python script with `app` and `site` bound; it commits for itself
    Run {
        #[command(flatten)]
        place: Place,
        /// The script, and its own arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT")]
        script: Vec<OsString>,
    },
}

#[derive(clap::Args)]
struct Place {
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
struct Common {
    #[command(flatten)]
    place: Place,
    /// How long to wait for another of these commands
    #[arg(long, value_name = "TIME", default_value = "10m")]
    wait: Span,
    #[command(flatten)]
    format: Format,
}

/// The Plone that a command is about.
struct Found {
    pool: String,
    plone: Plone,
    state_dir: PathBuf,
}

impl Args {
    pub fn wants_json(&self) -> bool {
        match &self.job {
            Job::Pack { common, .. }
            | Job::Backup { common, .. }
            | Job::Restore { common, .. }
            | Job::Migrate { common, .. }
            | Job::Convert(convert::Args { common, .. })
            | Job::Add(add::Args { common, .. }) => common.format.json,
            Job::Install { format, .. } => format.json,
            Job::Run { .. } => false,
        }
    }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    // The file's settings come first, since the last of an option counts.
    let call = match &args.job {
        Job::Pack { days, common } => {
            let (call, plone) = common.call("pack")?;
            call.words([plone.pack_option()]).option("days", days)
        }
        Job::Backup { to, keep, list, verify, common } => {
            let (call, plone) = common.call("backup")?;
            call.words(plone.backup_options())
                .option("to", to)
                .option("keep", keep)
                .flag("list", *list)
                .flag("verify", *verify)
        }
        Job::Restore { backup, from, database, undo, common } => {
            common.place.one_site_at_most()?;
            if database.is_some() {
                convert::prepare(&common.place.find()?, common)?;
            }
            let (call, plone) = common.call("restore")?;
            call.option("from", from.as_ref().or(plone.backup_dir.as_ref()))
                .option("backup", backup)
                .option("database", database)
                .flag("undo", *undo)
        }
        Job::Migrate { dry_run, common } => common.call("migrate")?.0.flag("dry-run", *dry_run),
        Job::Convert(args) => convert::call(args)?,
        Job::Add(args) => return add::run(args),
        Job::Install { profile, place, .. } => place.call_on_one_site("install")?.words([profile]),
        Job::Run { place, script } => place.call_on_one_site("run")?.words(script),
    };
    if args.wants_json() { call.report().map(print_report) } else { call.run() }
}

fn print_report(mut report: serde_json::Value) {
    report["ok"] = true.into();
    output::json(&report);
}

impl Place {
    fn find(&self) -> Result<Found, Failure> {
        let plan = self.config.read()?.plan()?;
        let all = plan.pools.into_iter().filter_map(|pool| Some((pool.name, pool.plone?)));
        let (mut meant, others): (Vec<_>, Vec<_>) =
            all.partition(|(name, _)| self.pool.as_ref().is_none_or(|pool| pool == name));
        let names = |pools: &[(String, _)]| {
            pools.iter().map(|(name, _)| format!("`{name}`")).collect::<Vec<_>>().join(", ")
        };
        match meant.len() {
            1 => Ok(meant
                .pop()
                .map(|(pool, plone)| Found { pool, plone, state_dir: plan.state_dir })
                .expect("there is one")),
            0 if others.is_empty() => Err(Failure::Usage(
                "no pool in the file has `plone`\n`forecourt init plone DIR` sets one up".into(),
            )),
            _ => Err(Failure::Usage(format!(
                "choose one of {} with `--pool`",
                names(&[meant, others].concat())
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

    fn call_on_one_site(&self, name: &str) -> Result<Call, Failure> {
        self.one_site_at_most()?;
        Ok(self.find()?.call(name).option("site", &self.site))
    }
}

impl Common {
    fn call(&self, name: &str) -> Result<(Call, Plone), Failure> {
        let found = self.place.find()?;
        Ok((self.waiting(found.call(name)).option("site", &self.place.site), found.plone))
    }

    fn waiting(&self, call: Call) -> Call {
        call.option("wait", [self.wait.0.as_secs().to_string()])
    }
}

impl Found {
    fn call(&self, name: &str) -> Call {
        Call::new(&self.plone.dir, name).reporting_to(&self.state_dir).reaching(&self.plone)
    }
}
