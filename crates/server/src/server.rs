//! Starting and stopping the server, and what its loops share.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use forecourt_cache::{Cache, Upkeep};
use forecourt_config::{Plan, PoolPlan};
use forecourt_runtime::{Budget, Log, Spooler};
use forecourt_upstream::{CgiRunner, Pool};
use forecourt_wire::{Clock, Timestamp};
use tokio::sync::watch;

use crate::access_log::AccessLog;
use crate::compress::Compressor;
use crate::files::Copies;
use crate::guards::Guards;
use crate::listen::Sockets;
use crate::memory::Shares;
use crate::stats::Counters;
use crate::tls::{self, Tls};
use crate::{StateDir, listen, worker};

/// The disk that uploads for scripts may take, all together.
const MAX_SPOOLED: u64 = 16 << 30;

/// Dropping it is a graceful stop: it returns when open requests are finished and the cache is on disk.
pub struct Server {
    shared: Arc<Shared>,
    stop: watch::Sender<bool>,
    workers: Vec<JoinHandle<()>>,
    _upkeep: Upkeep,
    state_dir: StateDir,
}

pub struct Shared {
    pub plan: Plan,
    pub cache: Arc<Cache>,
    pub clock: Clock,
    pub budget: Budget,
    pub log: Log,
    /// As bound, which tells the port where the plan left it open.
    pub addresses: Vec<SocketAddr>,
    pub tls_addresses: Vec<SocketAddr>,
    pub(crate) tls: Option<Tls>,
    pub(crate) pools: Vec<Pool>,
    pub(crate) cgi: Vec<CgiRunner>,
    pub(crate) spooler: Arc<Spooler>,
    pub(crate) guards: Guards,
    /// The real paths of the plan's `private_paths`, and of its CGI folders.
    pub(crate) private_paths: Vec<PathBuf>,
    pub(crate) file_copies: Copies,
    pub(crate) compressor: Compressor,
    pub(crate) access_log: Option<AccessLog>,
    /// One for each loop.
    pub(crate) counters: Vec<Arc<Counters>>,
    pub(crate) started: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, String),
    #[error("cannot write to the state folder {}: {error}\nchoose another with `state_dir`", .0.display(), error = .1)]
    StateDir(PathBuf, io::Error),
    #[error(
        "the state folder {} is in use: Forecourt is already running{process}\nstop that one, or give this one its own `state_dir`",
        .0.display(),
        process = .1.map(|pid| format!(" as process {pid}")).unwrap_or_default()
    )]
    AlreadyRunning(PathBuf, Option<u32>),
    #[error("cannot write the access log {}: {error}", .0.display(), error = .1)]
    AccessLog(PathBuf, io::Error),
    #[error("{0}")]
    Certificate(forecourt_tls::Problem),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

impl Server {
    /// It accepts connections when this returns.
    pub fn start(plan: Plan, clock: Clock, log: Log) -> Result<Self, StartError> {
        listen::raise_file_limit();
        // In this order, a second start is told that the first is running, and not only that its port is taken.
        let state_dir = StateDir::claim(&plan.state_dir)?;
        let sockets = Sockets::bind(&plan)?;
        let open_log = |path: &PathBuf| {
            AccessLog::open(path, log.clone()).map_err(|error| StartError::AccessLog(path.clone(), error))
        };
        let pool = |pool: &PoolPlan| {
            Ok(Pool::new(pool.clone(), tls::client_config(pool)?, clock.clone(), log.clone()))
        };
        let shares = Shares::of(&plan);
        let shared = Arc::new(Shared {
            access_log: plan.access_log.as_ref().map(open_log).transpose()?,
            cache: Cache::open(&state_dir.cache(), shares.cache, clock.clone(), log.clone()),
            budget: Budget::new(shares.work),
            addresses: listen::addresses(&sockets.plain)?,
            tls_addresses: listen::addresses(&sockets.tls)?,
            tls: Tls::open(&plan, &state_dir.certificates(), &clock, &log)
                .map_err(StartError::Certificate)?,
            pools: plan.pools.iter().map(pool).collect::<Result<_, _>>().map_err(StartError::Certificate)?,
            cgi: plan.cgi.iter().map(|cgi| CgiRunner::new(cgi.max_active, cgi.timeout)).collect(),
            spooler: Arc::new(Spooler::new(state_dir.path().into(), MAX_SPOOLED, log.clone())),
            guards: Guards::new(&plan, &clock, &log),
            private_paths: private_paths(&plan),
            file_copies: Copies::new(shares.file_copies),
            compressor: Compressor::new(plan.threads),
            counters: (0..plan.threads).map(|_| Arc::default()).collect(),
            started: clock.now(),
            plan,
            clock,
            log,
        });
        let upkeep = Upkeep::start(shared.cache.clone())?;
        let (stop, stopping) = watch::channel(false);
        let workers = worker::start_all(&shared, sockets, &stopping)?;
        Ok(Self { shared, stop, workers, _upkeep: upkeep, state_dir })
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub fn state_dir(&self) -> &StateDir {
        &self.state_dir
    }

    /// Stops accepting, and lets open requests finish.
    pub fn begin_stop(&self) {
        self.stop.send_replace(true);
    }

    pub fn has_stopped(&self) -> bool {
        self.workers.iter().all(JoinHandle::is_finished)
    }
}

impl Shared {
    pub(crate) fn warn_overloaded(&self) {
        self.log
            .warn("overloaded: a client was refused, because the share of `memory` for requests is used up");
    }
}

/// A link may be pointed elsewhere later, as certbot does with keys, so both its ends count.
fn private_paths(plan: &Plan) -> Vec<PathBuf> {
    let named = plan.private_paths.iter().chain(plan.cgi.iter().map(|cgi| &cgi.root.folder));
    let both_ends = |path: &PathBuf| {
        [
            path.canonicalize().ok(),
            path.parent().and_then(|parent| Some(parent.canonicalize().ok()?.join(path.file_name()?))),
        ]
    };
    named.flat_map(both_ends).flatten().collect()
}

impl Drop for Server {
    fn drop(&mut self) {
        self.begin_stop();
        for worker in self.workers.drain(..) {
            // A thread that panicked has said so already.
            let _ = worker.join();
        }
        self.shared.access_log.iter().for_each(AccessLog::sync);
    }
}
