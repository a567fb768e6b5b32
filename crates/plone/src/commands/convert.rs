//! `forecourt plone convert`, which moves sites between ZEO and PostgreSQL.
//!
//! It first makes sure that the running workers can reach the database to which a site is moved.

use forecourt_command::Failure;
use forecourt_keeper::{ClientError, KeeperClient, KeeperReport};

use super::{Instance, SharedArgs, add};
use crate::launcher::LauncherCall;

#[derive(clap::Args)]
#[group(id = "convert")]
pub struct Args {
    /// Where the sites are to be
    #[arg(long)]
    to: StorageKind,
    #[command(flatten)]
    pub(super) shared: SharedArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum StorageKind {
    #[value(alias = "postgresql")]
    Postgres,
    Zeo,
}

/// Checks that the conversion is safe, and returns the launcher call that performs it.
pub fn call(args: &Args) -> Result<LauncherCall, Failure> {
    let instance = args.shared.target.find()?;
    if args.to == StorageKind::Zeo && !instance.plone.zeo {
        return Err(Failure::Usage("the pool has `zeo = false`: take that out, and reload".into()));
    }
    prepare(&instance, &args.shared)?;
    let zeo = format!("{}-zeo", instance.pool);
    let lacks_zeo = |report: KeeperReport| report.groups.iter().all(|group| group.pool != zeo);
    if args.to == StorageKind::Zeo && running(&instance)?.is_some_and(lacks_zeo) {
        return Err(Failure::Failed("ZEO is not running yet: run `forecourt reload` first".into()));
    }
    let to = if args.to == StorageKind::Zeo { "zeo" } else { "postgres" };
    let call = args.shared.with_wait(instance.call("convert"));
    Ok(call.option("site", &args.shared.target.site).option("to", [to]))
}

/// Installs the drivers if they are missing, and checks that the workers have them and the current settings.
pub(super) fn prepare(instance: &Instance, shared: &SharedArgs) -> Result<(), Failure> {
    let Some(postgres) = instance.plone.postgres() else {
        return Err(Failure::Usage(format!(
            "the pool `{}` does not say where PostgreSQL is\n\
             add to its `plone`: postgres = {{ host = \"127.0.0.1\", user = \"plone\", password_file = \"db-password\" }}",
            instance.pool
        )));
    };
    let report = shared.with_wait(instance.call("add")).flag("drivers", true).report()?;
    if report["installed"].as_array().is_some_and(|packages| !packages.is_empty()) {
        add::restart_and_commit(instance, shared)?;
    }
    let groups = running(instance)?.into_iter().flat_map(|report| report.groups);
    let workers = groups.filter(|group| group.pool == instance.pool).flat_map(|group| group.workers);
    if workers.filter_map(|worker| worker.details).any(|details| details["postgres"] != postgres.settings()) {
        return Err(Failure::Failed(
            "the workers do not have the file's `postgres` settings, or the drivers\n\
             run `forecourt reload`; after an interrupted `convert`, `forecourt plone add --commit`"
                .into(),
        ));
    }
    Ok(())
}

/// The keeper's status, or `None` if Forecourt is not running.
fn running(instance: &Instance) -> Result<Option<KeeperReport>, Failure> {
    match KeeperClient::new(&instance.state_dir).status() {
        Ok(report) => Ok(Some(report)),
        Err(ClientError::NotRunning(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
