//! A pool's `plone` key, and the worker groups that it stands for: the Zope workers, ZEO, the coordinator for nodes,
//! and the schedule of backups and packs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::postgres::{self, Postgres};
use crate::check::pools::within;
use crate::placeholder::FORECOURT;
use crate::pool::PoolTable;
use crate::problem::Problem;
use crate::table::table;
use crate::value::{List, Short, Spanned, main_keys};
use crate::{
    Eject, Endpoint, Health, Launch, PoolPlan, Protocol, ServerAddress, Span, WorkerGroup, WorkerProtocol,
};

const MAX_THREADS: u32 = 64;

table! {
    /// The settings of a Plone that Forecourt runs. Once they are checked, their paths are absolute.
    #[derive(Clone, Debug)]
    pub struct Plone {
        /// The instance's directory, which `forecourt init plone` has made.
        pub dir: PathBuf = "plone".into(),
        /// The number of Zope threads in each worker.
        pub threads: u32 = 2,
        /// How long a request runs before `status` shows its stack.
        stuck_after: Span = Span::seconds(10),
        /// The time between scheduled backups.
        backup_every: Option<Span>,
        /// Where backups are kept.
        pub backup_dir: Option<PathBuf>,
        /// How many backups of each site are kept.
        pub keep_backups: u32 = 7,
        /// The time between scheduled packs.
        pack_every: Option<Span>,
        /// The history that a pack keeps.
        pub keep_history: Span = Span::seconds(7 * 86_400),
        /// How to reach PostgreSQL. `forecourt plone convert` decides which sites are stored there.
        postgres: Option<Short<Postgres>>,
        /// The memcached servers in front of PostgreSQL.
        #[serde(skip_serializing_if = "List::is_empty")]
        pub memcached: List<String>,
        /// Whether ZEO runs. It is not needed once every site is in PostgreSQL.
        pub zeo: bool = true,
    }
}

main_keys!(Plone => "dir");

/// Checks a pool's `plone` key. Returns `None` for a pool without one.
pub fn settings(table: &PoolTable, folder: &Path) -> Result<Option<Plone>, Problem> {
    let Some((place, plone)) = table.plone.as_ref().map(|plone| (plone.span(), &plone.get_ref().0)) else {
        return Ok(None);
    };
    if table.command.is_some() || table.protocol.is_some() || table.php.is_some() {
        return Err(Problem::at(place, "a pool with `plone` can have no `command`, `protocol` or `php`"));
    }
    within(&Spanned::new(place.clone(), plone.threads), 1..=MAX_THREADS, "plone.threads")?;
    within(&Spanned::new(place.clone(), plone.keep_backups), 1..=10_000, "plone.keep_backups")?;
    if [plone.backup_every, plone.pack_every].into_iter().flatten().any(|every| every.0.as_secs() == 0) {
        return Err(Problem::at(place, "backups and packs must be at least a second apart"));
    }
    if plone.postgres.is_none() && !(plone.zeo && plone.memcached.is_empty()) {
        return Err(Problem::at(
            place,
            "`plone.memcached` and `zeo = false` are for a Plone with `postgres`",
        ));
    }
    let postgres = plone.postgres().map(|own| own.checked(place.clone(), folder)).transpose()?.map(Short);
    postgres::check_memcached(&plone.memcached, place)?;
    let backup_dir = plone.backup_dir.as_ref().map(|dir| folder.join(dir));
    Ok(Some(Plone { dir: folder.join(&plone.dir), backup_dir, postgres, ..plone.clone() }))
}

impl Plone {
    /// The environment variable with the settings for PostgreSQL, as JSON.
    pub const POSTGRES_VARIABLE: &str = "FORECOURT_POSTGRES";
    /// The environment variable with the addresses of memcached, separated by spaces.
    pub const MEMCACHED_VARIABLE: &str = "FORECOURT_MEMCACHED";

    /// The settings for PostgreSQL, if the pool has any.
    pub fn postgres(&self) -> Option<&Postgres> {
        self.postgres.as_ref().map(|Short(postgres)| postgres)
    }

    /// The environment variables that tell the launcher of PostgreSQL and memcached. None holds a password.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let postgres =
            self.postgres().map(|postgres| (Self::POSTGRES_VARIABLE, postgres.settings().to_string()));
        let memcached =
            (!self.memcached.is_empty()).then(|| (Self::MEMCACHED_VARIABLE, self.memcached.join(" ")));
        postgres.into_iter().chain(memcached).map(|(name, value)| (name.into(), value)).collect()
    }

    /// The command of the Zope workers. They fork from a preloader unless the pool has `preload = false`.
    pub(crate) fn command(&self, table: &PoolTable) -> Spanned<List<String>> {
        let role = if preloads(table) { "preload" } else { "worker" };
        let options =
            [format!("--threads={}", self.threads), format!("--stuck-after={}", seconds(self.stuck_after))];
        let span = table.plone.as_ref().map_or(0..0, Spanned::span);
        Spanned::new(span, List(self.launcher_command(role, options)))
    }

    /// The default health check. A worker answers it without a free Zope thread, and it fails while the database is
    /// down.
    pub(crate) fn health() -> Health {
        let (every, timeout) = (Span::seconds(1), Span::seconds(10));
        Health { path: "/_forecourt/health".into(), every, timeout, rise: 1, fall: 2, ..Health::default() }
    }

    /// Workers are never ejected. Their 503s mean that the database is down, and the health check sees that end sooner.
    pub(crate) fn eject() -> Eject {
        Eject { after: 0, ..Eject::default() }
    }

    /// Gives the Zope workers' group the defaults that Plone needs.
    pub(crate) fn adapt(&self, group: &mut WorkerGroup, table: &PoolTable) {
        group.launch.preload = preloads(table);
        group.launch.env.extend(self.variables());
        group.after.extend(self.zeo.then(|| format!("{}-zeo", group.name)));
        group.details_path = Some("/_forecourt/status".into());
        group.start_timeout = Span::seconds(600).0;
    }

    /// The pools that run beside the Zope workers: ZEO, the coordinator for nodes, and the schedule.
    pub(crate) fn companions(&self, workers: &WorkerGroup, has_nodes: bool) -> Vec<PoolPlan> {
        let group = |name: &str, role, options: Vec<String>| {
            let launch = Launch {
                command: self.launcher_command(role, options),
                speaks: WorkerProtocol::Other,
                preload: false,
                ..workers.launch.clone()
            };
            let usual = WorkerGroup::of(format!("{}-{name}", workers.name), launch);
            // A large database takes minutes to index if its index file is missing, and writes that file when it stops.
            let (start_timeout, stop_timeout) = (Span::seconds(3600).0, Span::seconds(60).0);
            WorkerGroup { log: workers.log, worker_memory: 64 << 20, start_timeout, stop_timeout, ..usual }
        };
        let socket = |name| {
            Some(ServerAddress { protocol: Protocol::Http, endpoint: Endpoint::Unix(self.dir.join(name)) })
        };
        let coordinator = has_nodes
            .then(|| WorkerGroup { ready: socket("var/nodes.sock"), ..group("nodes", "nodes", Vec::new()) });
        let mut database = WorkerGroup { ready: socket("var/zeo.sock"), ..group("zeo", "zeo", Vec::new()) };
        // ZEO gets none of these, so that a reload which changes them does not restart it.
        database.launch.env.remove(Self::POSTGRES_VARIABLE);
        database.launch.env.remove(Self::MEMCACHED_VARIABLE);
        database.launch.env_file = None;
        let database = self.zeo.then_some(database);
        let intervals = [("backup", self.backup_every), ("pack", self.pack_every)];
        let intervals: Vec<_> = intervals
            .iter()
            .filter_map(|(job, every)| Some(format!("--{job}-every={}", seconds((*every)?))))
            .collect();
        let schedule = (!intervals.is_empty()).then(|| {
            let options = [intervals, self.backup_options(), vec![self.pack_option()]].concat();
            let after = database.iter().map(|zeo| zeo.name.clone()).collect();
            WorkerGroup { after, ..group("schedule", "schedule", options) }
        });
        database.into_iter().chain(coordinator).chain(schedule).map(PoolPlan::around).collect()
    }

    /// The directory of the purges that the launcher has not delivered yet.
    pub(crate) fn pending_purges(&self) -> PathBuf {
        self.dir.join("var/reports")
    }

    /// The file that the schedule makes when a backup fails. It is not in `var`, which the server may not enter.
    pub(crate) fn failed_backup_marker(&self) -> Option<PathBuf> {
        self.backup_every.map(|_| self.dir.join("backup-failed"))
    }

    /// The launcher's options for a backup.
    pub fn backup_options(&self) -> Vec<String> {
        let folder = self.backup_dir.as_ref().map(|dir| format!("--to={}", dir.display()));
        folder.into_iter().chain([format!("--keep={}", self.keep_backups)]).collect()
    }

    /// The launcher's option for how much history a pack keeps.
    pub fn pack_option(&self) -> String {
        format!("--days={}", (seconds(self.keep_history) / 86_400.0).min(10_000.0))
    }

    fn launcher_command(&self, role: &str, options: impl IntoIterator<Item = String>) -> Vec<String> {
        let start = [FORECOURT, "plone-launcher", &self.dir.to_string_lossy(), role].map(str::to_owned);
        start.into_iter().chain(options).collect()
    }
}

fn seconds(span: Span) -> f64 {
    span.0.as_secs_f64()
}

/// Whether the workers are forked from one loaded Zope, as they are unless the pool says otherwise.
fn preloads(table: &PoolTable) -> bool {
    table.preload.as_ref().is_none_or(|preload| *preload.get_ref())
}
