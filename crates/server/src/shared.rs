//! The state that all event loops share. [`PlanResources`] is rebuilt for each reload, and [`ProcessState`]
//! lasts as long as the process. [`Shared`] joins both with the plan.

use std::io;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use forecourt_cache::Cache;
use forecourt_cluster::Cluster;
use forecourt_config::{Cgi, Plan, PoolPlan, Site};
use forecourt_control::{ClaimError, ControlError, Lineage, Roster};
use forecourt_records::bans::Bans;
use forecourt_records::views::Views;
use forecourt_runtime::{Budget, Log, Spooler};
use forecourt_upstream::{CgiRunner, Pool};
use forecourt_wire::Clock;
use tokio::sync::watch;

use crate::access_log::AccessLog;
use crate::assets::AssetState;
use crate::broken_sites;
use crate::compress::Compressor;
use crate::evidence::Evidence;
use crate::files::FileCopies;
use crate::guards::Guards;
use crate::insight::{Counters, Fallbacks, History, LiveLog, RequestSample, SiteCounters, Upkeep};
use crate::jobs::Jobs;
use crate::memory::MemoryShares;
use crate::strangers::StrangerChecks;
use crate::streams::OpenStreams;
use crate::tls::{self, Tls};
use crate::trouble::TroubleState;
use crate::weak_tags::WeakTags;

/// A plan with all the state that requests need. A reload makes a new one, and a request keeps the one that
/// it began with.
pub struct Shared {
    pub plan: Plan,
    pub(crate) resources: PlanResources,
    pub(crate) process: Arc<ProcessState>,
    is_outdated: AtomicBool,
}

/// What is built for one plan. Building it changes nothing in a running server.
pub(crate) struct PlanResources {
    pub tls: Option<Tls>,
    pub pools: Vec<Pool>,
    pub cgi: Vec<CgiRunner>,
    pub guards: Guards,
    /// The real paths of the plan's `private_paths`, and of its CGI folders.
    pub private_paths: Vec<PathBuf>,
    pub access_log: Option<AccessLog>,
    pub site_counters: SiteCounters,
    pub sample: Arc<RequestSample>,
    /// What the checks of `ask_as_stranger` have shown about each host under this plan.
    pub strangers: StrangerChecks,
}

/// The state that outlasts reloads.
pub struct ProcessState {
    pub cache: Arc<Cache>,
    pub clock: Clock,
    pub budget: Budget,
    pub log: Log,
    /// The addresses as bound, which show the real port where the plan has port 0.
    pub addresses: Vec<SocketAddr>,
    pub tls_addresses: Vec<SocketAddr>,
    pub(crate) streams: OpenStreams,
    pub bans: Arc<Bans>,
    pub(crate) evidence: Evidence,
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) spooler: Arc<Spooler>,
    pub(crate) file_copies: FileCopies,
    pub(crate) weak_tags: WeakTags,
    pub(crate) compressor: Compressor,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) views: Arc<Views>,
    /// Held while a query about view counts is answered.
    pub(crate) views_lock: Arc<tokio::sync::Mutex<()>>,
    pub(crate) asset_state: AssetState,
    /// The counters of each event loop.
    pub(crate) counters: Vec<Arc<Counters>>,
    pub(crate) history: parking_lot::Mutex<History>,
    pub(crate) live_log: LiveLog,
    pub fallbacks: Fallbacks,
    pub(crate) trouble_state: TroubleState,
    pub(crate) upkeep: parking_lot::Mutex<Upkeep>,
    /// When the server started, in [`Clock::ticks`].
    pub(crate) started: u64,
    pub(crate) lineage: Lineage,
    /// The pool that leads to the server that has taken over. It is set when this server retires.
    pub(crate) successor: OnceLock<Pool>,
    pub(crate) roster: parking_lot::Mutex<Roster>,
}

/// Gives the [`Shared`] of the current plan, and wakes its holder after each reload.
pub type PlanUpdates = watch::Receiver<Arc<Shared>>;

/// Where a server is in its life. A retired one has a successor, and only finishes what it has open.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Serving,
    Retired,
    Stopping,
}

/// Why a server cannot start, or cannot follow a new plan.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Claim(#[from] ClaimError),
    #[error("cannot write the access log {}: {error}", .0.display(), error = .1)]
    AccessLog(PathBuf, io::Error),
    #[error("{0}")]
    Certificate(forecourt_tls::TlsProblem),
    #[error("{0}")]
    Secretless(String),
    #[error("{0}")]
    BrokenSite(String),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

impl From<StartError> for ControlError {
    fn from(error: StartError) -> Self {
        let is_usage = matches!(
            error,
            StartError::Certificate(_) | StartError::Secretless(_) | StartError::BrokenSite(_)
        );
        Self { message: error.to_string(), is_usage }
    }
}

impl Deref for Shared {
    type Target = ProcessState;

    #[inline]
    fn deref(&self) -> &ProcessState {
        &self.process
    }
}

impl AsRef<Plan> for Shared {
    fn as_ref(&self) -> &Plan {
        &self.plan
    }
}

impl Shared {
    pub(crate) fn new(plan: Plan, resources: PlanResources, process: Arc<ProcessState>) -> Arc<Self> {
        plan.sites.iter().for_each(|site| process.cache.cookies().connect(site));
        let shared = Self { plan, resources, process, is_outdated: false.into() };
        shared.follow_roster();
        Arc::new(shared)
    }

    #[inline]
    pub(crate) fn is_outdated(&self) -> bool {
        self.is_outdated.load(Ordering::Acquire)
    }

    pub(crate) fn set_outdated(&self) {
        self.is_outdated.store(true, Ordering::Release);
    }

    /// The certificates of this plan, if anything listens for TLS.
    pub fn certificates(&self) -> Option<&Arc<forecourt_tls::Certificates>> {
        self.resources.tls.as_ref().map(|tls| &tls.certificates)
    }

    pub(crate) fn follow_roster(&self) {
        let roster = self.roster.lock();
        for pool in &self.resources.pools {
            let name = &pool.plan().name;
            if let Some(workers) = roster.workers.get(name).filter(|_| pool.plan().has_workers()) {
                pool.set_workers(&workers.ready, workers.more_expected);
            }
            pool.set_drained(roster.drained.get(name).map_or(&[], |servers| servers));
            pool.set_weights(roster.weights.get(name).cloned().unwrap_or_default());
            pool.set_held(&roster.held);
        }
    }
}

impl ProcessState {
    /// Whether a process of this user may purge through the control socket, because it is one of our workers.
    pub fn lets_purge(&self, user: u32) -> bool {
        self.roster.lock().purgers.contains(&user)
    }

    /// Whether the site's application has lately sent `Forecourt-Login`.
    pub fn confirms_logins(&self, site: &Site) -> bool {
        self.evidence.sessions.confirms_logins(site.name(), self.clock.now())
    }

    /// The token for the control API, as the keeper last sent it.
    pub fn admin_token(&self) -> Option<String> {
        self.roster.lock().admin_token.clone()
    }
}

impl PlanResources {
    /// Builds the resources for a plan, reusing those of `before` that the plan still wants.
    pub fn new(plan: &Plan, before: Option<&Shared>, clock: &Clock, log: &Log) -> Result<Self, StartError> {
        tls::missing_secret(plan).map(StartError::Secretless).map_or(Ok(()), Err)?;
        crate::warnings::warnings(plan).iter().for_each(|warning| log.warn(warning));
        broken_sites::log(plan, log);
        let cgi = |cgi: &Arc<Cgi>| {
            let settings = |cgi: &Cgi| (cgi.root.folder.clone(), cgi.max_active, cgi.timeout);
            let same = before.and_then(|old| {
                let same = old.plan.cgi.iter().find(|other| settings(other) == settings(cgi))?;
                Some(&old.resources.cgi[same.id])
            });
            same.cloned().unwrap_or_else(|| CgiRunner::new(cgi.max_active, cgi.timeout))
        };
        let access_log = AccessLog::open(plan, before.and_then(|old| old.resources.access_log.as_ref()), log)
            .map_err(|(path, error)| StartError::AccessLog(path, error))?;
        let tls = Tls::open(plan, before.and_then(|old| old.resources.tls.as_ref()), clock, log);
        let tls = tls.map_err(StartError::Certificate)?;
        let clients = plan.pools.iter().map(tls::client_config).collect::<Result<Vec<_>, _>>();
        // A renewed pool is shared with the old one, so this comes after all that can fail.
        let mut old_pools: Vec<&Pool> = before.iter().flat_map(|old| &old.resources.pools).collect();
        let pool = |(pool, client): (&PoolPlan, _)| match old_pools
            .iter()
            .position(|old| old.plan().name == pool.name)
        {
            Some(index) => old_pools.remove(index).renewed(pool.clone(), client),
            None => Pool::new(pool.clone(), client, clock.clone(), log.clone()),
        };
        let old_counters = before.map(|old| (&old.plan, &old.resources.site_counters));
        Ok(Self {
            pools: plan.pools.iter().zip(clients.map_err(StartError::Certificate)?).map(pool).collect(),
            cgi: plan.cgi.iter().map(cgi).collect(),
            guards: Guards::new(plan, before.map(|old| &old.resources.guards), clock, log),
            private_paths: private_paths(plan),
            site_counters: SiteCounters::new(plan, old_counters),
            sample: RequestSample::new(MemoryShares::of(plan).sample),
            strangers: StrangerChecks::default(),
            tls,
            access_log,
        })
    }
}

/// The paths that must never be served. A symbolic link may be pointed elsewhere later, as certbot does with
/// keys, so both the link and its target count.
fn private_paths(plan: &Plan) -> Vec<PathBuf> {
    let named = plan.private_paths.iter().chain(plan.cgi.iter().map(|cgi| &cgi.root.folder));
    let both_ends = |path: &PathBuf| {
        let unfollowed = |parent: &Path| Some(parent.canonicalize().ok()?.join(path.file_name()?));
        [path.canonicalize().ok(), path.parent().and_then(unfollowed)]
    };
    named.flat_map(both_ends).flatten().collect()
}
