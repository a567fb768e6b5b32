//! The life of a server: starting, reloading, and its two ways to end. It either stops, or retires after an
//! upgrade and finishes its open requests while its successor takes the new ones.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread::JoinHandle;

use forecourt_cache::{Cache, CacheThreads};
use forecourt_cluster::{Cluster, ClusterSetup, Valkey};
use forecourt_config::{Plan, Tolerance};
use forecourt_control::{ClaimError, Lineage, Listeners, Load, Roster, Sockets, StateDir};
use forecourt_records::bans::Bans;
use forecourt_records::views::Views;
use forecourt_runtime::{Budget, Log, Spooler};
use forecourt_upstream::Pool;
use forecourt_wire::Clock;
use tokio::sync::watch;

use crate::access_log::AccessLog;
use crate::assets::AssetState;
use crate::compress::Compressor;
use crate::evidence::Evidence;
use crate::files::FileCopies;
use crate::insight::{Counters, History, LiveLog};
use crate::jobs::Jobs;
use crate::memory::{self, MemoryShares};
use crate::pipeline::relay;
use crate::shared::{Phase, PlanResources, PlanUpdates, ProcessState, Shared, StartError};
use crate::{broken_sites, loops, pending_purges};

/// The most disk space that all spooled bodies may take together.
const MAX_SPOOLED: u64 = 16 << 30;

/// A server that has done all the start-up work that is possible while another server still owns the state
/// directory.
pub struct PreparedServer {
    plan: Plan,
    resources: PlanResources,
    valkey: Option<Valkey>,
    sockets: Sockets,
    lineage: Lineage,
    relay: Option<UnixListener>,
    clock: Clock,
    log: Log,
}

/// A running server. Dropping it stops it gracefully, and returns when open requests have finished and the
/// cache is on disk.
pub struct Server {
    shared: Arc<Shared>,
    plan_updates: watch::Sender<Arc<Shared>>,
    phase: watch::Sender<Phase>,
    loops: Vec<JoinHandle<()>>,
    /// Pools that a reload has removed, for as long as they have requests.
    removed_pools: Vec<Pool>,
    /// `None` once the server has retired.
    state: Option<(CacheThreads, StateDir)>,
}

impl PreparedServer {
    /// Loads certificates and opens logs. `relay` is the socket on which retired servers will pass on their
    /// requests, bound to the lineage's name.
    pub fn new(
        mut plan: Plan,
        sockets: Sockets,
        (lineage, relay): (Lineage, Option<UnixListener>),
        clock: Clock,
        log: Log,
    ) -> Result<Self, StartError> {
        forecourt_control::raise_file_limit();
        memory::restrain_allocator(&plan);
        broken_sites::mark(&mut plan, clock.now());
        // A keeper's later servers do run like this, since they may yet see the sites mended.
        if lineage.generation == 1 && plan.is_futile() {
            return Err(StartError::BrokenSite(plan.sites[0].fault.clone().unwrap_or_default()));
        }
        let valkey =
            plan.cluster.as_ref().map(Valkey::from_plan).transpose().map_err(StartError::Certificate)?;
        let resources = PlanResources::new(&plan, None, &clock, &log)?;
        Ok(Self { resources, valkey, plan, sockets, lineage, relay, clock, log })
    }

    /// Takes over the state directory and starts the event loops. The server is accepting connections when
    /// this returns.
    pub fn serve(self, roster: Roster) -> Result<Server, StartError> {
        let Self { plan, resources, valkey, sockets, lineage, relay, clock, log } = self;
        let (state_dir, shares) = (StateDir::claim(&plan.state_dir)?, MemoryShares::of(&plan));
        let [addresses, tls_addresses] = sockets.addresses()?;
        resources.pools.iter().for_each(|pool| pool.begin_down(&roster.down));
        let budget = Budget::new(shares.work);
        let cache = Cache::open(&state_dir.cache(), shares.cache, clock.clone(), log.clone());
        cache.accept_legacy_stamps(&plan.sites);
        cache.cookies().persist_to(plan.state_dir.join("cookies.json"));
        let views = Views::new(state_dir.views(), clock.clone(), log.clone());
        let jobs = Arc::new(Jobs::new(state_dir.jobs(), clock.clone(), log.clone()));
        let cluster_setup = || ClusterSetup {
            folder: state_dir.cluster(),
            cache: cache.clone(),
            on_purge: Box::new({
                let jobs = jobs.clone();
                move |purges| jobs.note_purges(purges)
            }),
            views: views.clone(),
            ports: addresses.iter().chain(&tls_addresses).map(SocketAddr::port).collect(),
            clock: clock.clone(),
            log: log.clone(),
        };
        let process = ProcessState {
            cluster: valkey.map(|valkey| Cluster::join(valkey, cluster_setup())).transpose()?,
            cache,
            asset_state: AssetState::new(plan.threads, &budget),
            budget,
            streams: crate::streams::OpenStreams::new(shares.streams),
            bans: Bans::open(state_dir.bans(), clock.clone(), log.clone()),
            evidence: Evidence::open(plan.state_dir.join("evidence.json"), plan.memory, log.clone()),
            spooler: Arc::new(Spooler::new(plan.state_dir.clone(), MAX_SPOOLED, log.clone())),
            file_copies: FileCopies::new(shares.file_copies),
            compressor: Compressor::new(plan.threads),
            jobs,
            views,
            views_lock: Arc::default(),
            counters: (0..plan.threads).map(Counters::new).collect(),
            history: History::new(clock.now().0 / 1000).into(),
            live_log: LiveLog::new(shares.live_log, clock.now()),
            fallbacks: Default::default(),
            weak_tags: Default::default(),
            upkeep: Default::default(),
            trouble_state: Default::default(),
            started: clock.ticks(),
            successor: Default::default(),
            roster: roster.into(),
            addresses,
            tls_addresses,
            lineage,
            clock,
            log,
        };
        pending_purges::apply(&plan, &process.cache);
        let shared = Shared::new(plan, resources, Arc::new(process));
        let state = Some((CacheThreads::start(shared.cache.clone())?, state_dir));
        let (plan_updates, phase) = (watch::Sender::new(shared.clone()), watch::Sender::new(Phase::Serving));
        let loops = loops::start_all(&plan_updates.subscribe(), sockets, relay, &phase.subscribe())?;
        Ok(Server { shared, plan_updates, phase, loops, removed_pools: Vec::new(), state })
    }
}

impl Server {
    /// Starts a server that binds its own sockets and has no keeper.
    pub fn start(plan: Plan, clock: Clock, log: Log) -> Result<Self, StartError> {
        let (sockets, _) = Sockets::bind(&Listeners::of(&plan), Vec::new())?;
        PreparedServer::new(plan, sockets, (Lineage::first(), None), clock, log)?.serve(Roster::default())
    }

    /// The current plan and its state.
    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// A receiver that follows reloads.
    pub fn plan_updates(&self) -> PlanUpdates {
        self.plan_updates.subscribe()
    }

    /// Makes all new requests use this plan. The listeners, `threads`, `memory`, `disk` and `[cluster]` do
    /// not change.
    pub fn reload(&mut self, plan: Plan) -> Result<(), StartError> {
        let old = self.shared.clone();
        let resources = PlanResources::new(&plan, Some(&old), &old.clock, &old.log)?;
        let is_gone = |pool: &&Pool| plan.pools.iter().all(|own| own.name != pool.plan().name);
        self.removed_pools.retain(|pool| pool.load().values().any(|load| load.active > 0));
        let removed = old.resources.pools.iter().filter(is_gone);
        self.removed_pools.extend(removed.map(|pool| pool.renewed(pool.plan().clone(), None)));
        self.shared = Shared::new(plan, resources, old.process.clone());
        self.plan_updates.send_replace(self.shared.clone());
        old.set_outdated();
        Ok(())
    }

    /// Checks the broken sites again, and serves those that have got what they lacked.
    pub fn mend_sites(&mut self) {
        let broken = self.shared.plan.broken_sites();
        let source = self.shared.plan.source.clone().tolerating(Tolerance::Sites(broken.clone()));
        // A failure means that a site which works has lost something since. It goes on as it is.
        let Ok(mut plan) = source.plan() else { return };
        broken_sites::mark(&mut plan, self.shared.clock.now());
        let still_broken = plan.broken_sites();
        if still_broken.len() < broken.len() && self.reload(plan).is_ok() {
            for name in broken.iter().filter(|name| !still_broken.contains(name)) {
                self.shared.log.info(format_args!("the site {name} has what it lacked, and is served again"));
            }
        }
    }

    /// Locks `state_dir` again after it has been deleted and recreated.
    pub fn reclaim_state(&mut self) -> Result<(), ClaimError> {
        self.state.as_mut().map_or(Ok(()), |(_, state_dir)| state_dir.reclaim())
    }

    /// Applies the keeper's latest list of workers, drains and weights.
    pub fn set_roster(&self, roster: Roster) {
        *self.shared.roster.lock() = roster;
        self.shared.follow_roster();
    }

    /// The load on each origin address, added up over all pools.
    pub fn load(&self) -> BTreeMap<String, Load> {
        let mut sum = BTreeMap::<String, Load>::new();
        let pools = self.shared.resources.pools.iter().chain(&self.removed_pools);
        for (address, load) in pools.flat_map(Pool::load) {
            let total = sum.entry(address).or_insert(Load { is_down: true, ..Load::default() });
            total.is_down &= load.is_down;
            total.active += load.active;
            total.streams += load.streams;
            total.requests += load.requests;
            total.unanswered_probes += load.unanswered_probes;
            total.timeouts_in_a_row += load.timeouts_in_a_row;
        }
        sum
    }

    /// Stops accepting, writes the cache to disk, and releases the state directory. From then on, new
    /// requests and purges are passed to the server that has taken over.
    pub fn retire(&mut self) {
        let Some((cache_threads, state_dir)) = self.state.take() else { return };
        // Set the successor first. Then every purge is either on disk before the cache closes, or is passed
        // on.
        self.shared.successor.get_or_init(|| relay::successor_pool(&self.shared));
        self.phase.send_if_modified(|phase| {
            let was_serving = *phase == Phase::Serving;
            *phase = if was_serving { Phase::Retired } else { *phase };
            was_serving
        });
        self.shared.cluster.iter().for_each(|cluster| cluster.leave(false));
        drop(cache_threads);
        self.shared.cache.close();
        self.shared.evidence.close();
        self.shared.bans.close();
        drop(state_dir);
        memory::give_back();
    }

    /// Stops accepting, and lets open requests finish.
    pub fn begin_stop(&self) {
        self.phase.send_replace(Phase::Stopping);
    }

    /// Whether all event loops have ended.
    pub fn has_stopped(&self) -> bool {
        self.loops.iter().all(JoinHandle::is_finished)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.begin_stop();
        for thread in self.loops.drain(..) {
            // A thread that panicked has already logged that.
            let _ = thread.join();
        }
        self.shared.views.write();
        self.shared.evidence.close();
        self.shared.cluster.iter().for_each(|cluster| cluster.leave(true));
        self.shared.resources.access_log.iter().for_each(AccessLog::sync);
    }
}
