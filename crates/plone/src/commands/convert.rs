//! `forecourt plone convert`. No site is moved to where the running workers could not follow.

use forecourt_command::Failure;
use forecourt_keeper::{ClientError, KeeperClient, KeeperReport};

use super::{Common, Found, add};
use crate::launcher::Call;

#[derive(clap::Args)]
#[group(id = "convert")]
pub struct Args {
    /// Where the sites are to be
    #[arg(long)]
    to: Engine,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Engine {
    #[value(alias = "postgresql")]
    Postgres,
    Zeo,
}

pub fn call(args: &Args) -> Result<Call, Failure> {
    let found = args.common.place.find()?;
    if args.to == Engine::Zeo && !found.plone.zeo {
        return Err(Failure::Usage("the pool has `zeo = false`: take that out, and reload".into()));
    }
    prepare(&found, &args.common)?;
    let zeo = format!("{}-zeo", found.pool);
    let lacks_zeo = |report: KeeperReport| report.groups.iter().all(|crew| crew.pool != zeo);
    if args.to == Engine::Zeo && running(&found)?.is_some_and(lacks_zeo) {
        return Err(Failure::Failed("ZEO is not running yet: run `forecourt reload` first".into()));
    }
    let to = if args.to == Engine::Zeo { "zeo" } else { "postgres" };
    Ok(args.common.waiting(found.call("convert")).option("site", &args.common.place.site).option("to", [to]))
}

/// Installs the drivers if they are missing, and sees that the workers have them and the file's settings.
pub(super) fn prepare(found: &Found, common: &Common) -> Result<(), Failure> {
    let Some(postgres) = found.plone.postgres() else {
        return Err(Failure::Usage(format!(
            "the pool `{}` does not say where PostgreSQL is\n\
             add to its `plone`: postgres = {{ host = \"127.0.0.1\", user = \"plone\", password_file = \"db-password\" }}",
            found.pool
        )));
    };
    let report = common.waiting(found.call("add")).flag("drivers", true).report()?;
    if report["installed"].as_array().is_some_and(|packages| !packages.is_empty()) {
        add::put_to_use(found, common)?;
    }
    let crews = running(found)?.into_iter().flat_map(|report| report.groups);
    let workers = crews.filter(|crew| crew.pool == found.pool).flat_map(|crew| crew.workers);
    if workers.filter_map(|worker| worker.details).any(|details| details["postgres"] != postgres.settings()) {
        return Err(Failure::Failed(
            "the workers do not have the file's `postgres` settings, or the drivers\n\
             run `forecourt reload`; after an interrupted `convert`, `forecourt plone add --commit`"
                .into(),
        ));
    }
    Ok(())
}

fn running(found: &Found) -> Result<Option<KeeperReport>, Failure> {
    match KeeperClient::new(&found.state_dir).status() {
        Ok(report) => Ok(Some(report)),
        Err(ClientError::NotRunning(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
