//! The keeper's start and stop, and the state that its tasks share.
//!
//! Tasks wait for a condition with [`Keeper::until`]. A task that changes a server, a group or a worker calls
//! [`Keeper::publish`], which wakes them and sends the servers a new roster.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_config::{LogLimits, Source, Tolerance};
use forecourt_control::{ControlError, Order, Outline, Roster, Sockets};
use forecourt_runtime::{Log, event_loop};
use forecourt_wire::Clock;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_local;

use crate::dir::{KEEPER_SOCKET, KeeperDir};
use crate::group::{RunningGroup, Worker, keep_finding_stuck_workers};
use crate::logs::LogSink;
use crate::nodes::LinkState;
use crate::process::Reaper;
use crate::server::{Executable, ServerProcess, Servers};
use crate::{NetworkDisk, Result, capacity, systemd};

/// How to run the keeper.
pub struct KeeperOptions {
    pub source: Source,
    /// The configuration file, which a reload reads again.
    pub file: Option<PathBuf>,
    /// In the background, the log goes to a file, and Forecourt stops if workers fail at start-up and leave it no site
    /// to serve. In the foreground those workers are tried again.
    pub in_background: bool,
    /// The path that this program was started by, where an upgrade looks for its successor.
    pub installed: PathBuf,
}

/// The state that all of the keeper's tasks share.
pub(crate) struct Keeper {
    pub log: Log,
    /// Where the keeper's log and the server's output go.
    pub sink: LogSink,
    pub dir: KeeperDir,
    pub reaper: Reaper,
    pub servers: Servers,
    pub nodes: LinkState,
    /// On a worker node, a link to the fronts runs in the server's place.
    pub is_worker_node: bool,
    pub started: Instant,
    pub installed: PathBuf,
    pub file: RefCell<Option<PathBuf>>,
    pub groups: RefCell<BTreeMap<String, Rc<RunningGroup>>>,
    /// By pool, the servers that the operator has taken out.
    pub drained: RefCell<BTreeMap<String, Vec<String>>>,
    /// By pool, the weights that the operator has given to servers.
    pub weights: RefCell<BTreeMap<String, BTreeMap<String, u32>>>,
    /// The dashboard's token, from the first time that the configuration has `[admin] listen`.
    pub token: RefCell<Option<String>>,
    /// Held by a reload, a restart or an upgrade.
    pub changing: Mutex<()>,
    setup: RefCell<Option<Rc<ServerSetup>>>,
    /// Every worker that has a process, whatever its state.
    workers: RefCell<Vec<Rc<Worker>>>,
    is_stopping: Cell<bool>,
    changed: Notify,
}

/// All that is needed to start a server.
pub(crate) struct ServerSetup {
    pub source: Source,
    pub outline: Outline,
    pub program: Rc<Executable>,
    pub sockets: RefCell<Sockets>,
}

/// Runs the keeper until it is stopped. `on_ready` gets the plain listeners' addresses once the workers have started.
pub fn run(options: KeeperOptions, on_ready: impl FnOnce(&[SocketAddr])) -> Result<()> {
    let inherited = systemd::inherited_sockets()?;
    // The kernel makes a program with a capability undumpable, which closes its `/proc/PID/fd` to its children. They
    // run the program through that directory. Undoing this gives access only to processes with the same capability.
    set_dumpable_behavior(DumpableBehavior::Dumpable).map_err(std::io::Error::from)?;
    event_loop::run(Clock::system(), async {
        let keeper = Keeper::new(&options)?;
        let outcome = keeper.supervise(options, inherited, on_ready).await;
        keeper.dir.clean_up();
        keeper.log.flush();
        keeper.sink.wait_written().await;
        outcome
    })?
}

impl Keeper {
    fn new(options: &KeeperOptions) -> Result<Rc<Self>> {
        let dir = KeeperDir::claim(&options.source.state_dir()?)?;
        let sink = if options.in_background {
            LogSink::file(dir.log_file("forecourt")?, LogLimits::default())?
        } else {
            LogSink::standard_error()?
        };
        let (groups, drained, changing, setup, workers, is_stopping, changed) = Default::default();
        Ok(Rc::new(Self {
            log: Log::new(sink.clone())?,
            reaper: Reaper::start()?,
            servers: Servers::new(&dir)?,
            nodes: LinkState::default(),
            is_worker_node: options.source.worker_node()?.is_some(),
            started: Instant::now(),
            installed: options.installed.clone(),
            file: options.file.clone().into(),
            weights: RefCell::default(),
            token: RefCell::default(),
            sink,
            dir,
            groups,
            drained,
            changing,
            setup,
            workers,
            is_stopping,
            changed,
        }))
    }

    async fn supervise(
        self: &Rc<Self>,
        options: KeeperOptions,
        inherited: Vec<OwnedFd>,
        on_ready: impl FnOnce(&[SocketAddr]),
    ) -> Result<()> {
        self.follow_signals()?;
        spawn_local(systemd::keep_feeding_watchdog());
        spawn_local(keep_finding_stuck_workers(self.clone()));
        let commands = self.dir.listen(KEEPER_SOCKET)?;
        let serve = async {
            self.start(options.source, inherited).await?;
            let commands = tokio::net::UnixListener::from_std(commands)?;
            let commands = spawn_local(self.clone().take_commands(commands));
            spawn_local(self.clone().keep_state_dir(commands));
            let announce = async {
                self.workers_started().await;
                if options.in_background
                    && let Some(failure) = self.failure_of_all()
                {
                    return Err(ControlError::failed(failure));
                }
                systemd::notify("READY=1");
                on_ready(&self.setup().sockets.borrow().addresses()?[0]);
                Ok(())
            };
            tokio::select! {
                Err(error) = announce => Err(error),
                () = self.clone().keep_server() => Ok(()),
            }
        };
        let outcome = self.unless_stopping(serve).await.unwrap_or(Ok(()));
        self.stop().await;
        outcome
    }

    /// Starts the server and then the workers, so that what is cached is served while the application starts.
    async fn start(self: &Rc<Self>, source: Source, inherited: Vec<OwnedFd>) -> Result<()> {
        if let Some(warning) = NetworkDisk::under(self.dir.path()) {
            self.log.warn(warning);
        }
        let (source, program) = (source.tolerating(Tolerance::AnySite), Rc::new(Executable::ours()?));
        let server = ServerProcess::spawn(self, &program.path())?;
        let outline: Outline = server.ask(Order::Outline(source.clone())).await?;
        self.dir.wait_for_last_server(&self.log).await;
        let (sockets, unused) = Sockets::bind(&outline.fixed.listeners, inherited)?;
        for address in unused {
            self.log
                .warn(format_args!("the inherited socket {address} is in neither `listen` nor `listen_tls`"));
        }
        let setup = Rc::new(ServerSetup { source, outline, program, sockets: sockets.into() });
        let groups = self.groups_for(&setup)?;
        self.prepare(&server, &setup, Tolerance::AnySite).await?;
        self.set_setup(setup);
        self.hand_over(server).await?;
        self.log_addresses();
        self.adopt(groups);
        self.follow_nodes(&drop).await
    }

    /// Waits until each group is ready or has failed, or until it is clear that no site can work.
    async fn workers_started(&self) {
        let is_settled = |group: &Rc<RunningGroup>| group.is_ready() || group.has_failed(self);
        let settled = || self.groups().iter().all(is_settled) || self.failure_of_all().is_some();
        while tokio::time::timeout(Duration::from_secs(5), self.until(settled)).await.is_err() {
            // Each worker has a `start_timeout` of its own.
            systemd::notify("EXTEND_TIMEOUT_USEC=30000000");
        }
    }

    /// Why a worker could not start, unless it is worth going on for another site or for an alert.
    fn failure_of_all(&self) -> Option<String> {
        let failure = self.groups().iter().find_map(|group| group.failure())?;
        let setup = self.setup();
        let Outline { pools_of_sites, has_alerts, .. } = &setup.outline;
        let has_failed = |pool: &String| self.group(pool).is_some_and(|group| group.has_failed(self));
        let is_another_well = pools_of_sites.len() > 1
            && pools_of_sites.iter().flatten().any(|pools| !pools.iter().any(has_failed));
        if is_another_well || *has_alerts { None } else { Some(failure) }
    }

    fn follow_signals(self: &Rc<Self>) -> std::io::Result<()> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut hang_up = signal(SignalKind::hangup())?;
        // Passing a limit on file sizes must be an error from the write, not the end of the process.
        let _ = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let keeper = self.clone();
        spawn_local(async move {
            let mut stop_signal =
                async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
            stop_signal().await;
            keeper.begin_stop();
            stop_signal().await;
            keeper.log.warn("stopping at once, on a second signal");
            keeper.log.flush();
            keeper.sink.wait_written().await;
            std::process::exit(1);
        });
        let keeper = self.clone();
        spawn_local(async move {
            keeper.until(|| keeper.servers.current().is_some()).await;
            while hang_up.recv().await.is_some() {
                // The log has the outcome.
                let _ = keeper.reload(None, &drop).await;
            }
        });
        Ok(())
    }

    /// Tells the keeper to stop, without waiting for that.
    pub fn begin_stop(&self) {
        if !self.is_stopping.replace(true) {
            self.log.info("stopping, once the open requests are finished");
            self.changed.notify_waiters();
        }
    }

    /// Stops the servers, the link and then the workers. A group stops before the groups that it needs.
    async fn stop(&self) {
        self.is_stopping.set(true);
        self.changed.notify_waiters();
        systemd::notify("STOPPING=1");
        let Some(setup) = self.setup.borrow().clone() else { return };
        setup.sockets.take();
        self.stop_servers(setup.outline.stop_timeout).await;
        self.stop_link().await;
        while !self.groups.borrow().is_empty() {
            let all = self.groups();
            let is_needed =
                |group: &RunningGroup| all.iter().any(|other| other.spec().after.contains(&group.name));
            let last: Vec<_> = all.iter().filter(|group| !is_needed(group)).collect();
            last.iter().for_each(|group| group.stop_all());
            self.groups.borrow_mut().retain(|_, group| is_needed(group));
            let is_kept = |worker: &Rc<Worker>| self.group(&worker.spawner.spec().name).is_some();
            self.until(|| self.workers().iter().all(is_kept)).await;
            for group in last {
                group.spawner().sink.wait_written().await;
            }
        }
        self.until(|| self.workers.borrow().is_empty()).await;
    }

    /// Runs `work` until it ends. If the keeper is told to stop first, this cancels the work and returns `None`.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.until(|| self.is_stopping.get()) => None,
            outcome = work => Some(outcome),
        }
    }

    /// Waits for a condition, which is checked whenever a server, a group or a worker changes.
    pub async fn until(&self, has_happened: impl Fn() -> bool) {
        loop {
            let change = self.changed.notified();
            if has_happened() {
                return;
            }
            change.await;
        }
    }

    /// Sends the current roster to the servers and the link, and wakes the keeper's own tasks.
    pub fn publish(&self) {
        self.servers.publish(self.roster());
        self.nodes.link().inspect(|link| link.tell(Order::Roster(self.own_roster())));
        self.changed.notify_waiters();
    }

    /// The roster for the servers, with the workers of this machine and of the others.
    pub fn roster(&self) -> Roster {
        let mut roster = self.own_roster();
        self.nodes.add_to(&mut roster);
        roster
    }

    fn own_roster(&self) -> Roster {
        let (groups, workers) = (self.groups(), self.workers());
        Roster {
            workers: groups.iter().map(|group| (group.name.clone(), group.workers(self))).collect(),
            failures: groups
                .iter()
                .filter_map(|group| Some((group.name.clone(), group.failure()?)))
                .collect(),
            drained: self.drained.borrow().clone(),
            weights: self.weights.borrow().clone(),
            admin_token: self.token.borrow().clone(),
            purgers: workers.iter().filter_map(|worker| Some(worker.spawner.user.as_ref()?.id)).collect(),
            ..Roster::default()
        }
    }

    /// The configuration, program and sockets that last worked.
    pub fn setup(&self) -> Rc<ServerSetup> {
        self.setup.borrow().clone().expect("nothing else runs until the first server does")
    }

    /// Records the setup from which a crashed server is started again.
    pub fn set_setup(&self, setup: Rc<ServerSetup>) {
        self.setup.replace(Some(setup));
    }

    /// The worker group of the pool with this name.
    pub fn group(&self, name: &str) -> Option<Rc<RunningGroup>> {
        self.groups.borrow().get(name).cloned()
    }

    /// All worker groups, in the order of their names.
    pub fn groups(&self) -> Vec<Rc<RunningGroup>> {
        self.groups.borrow().values().cloned().collect()
    }

    /// Every worker that has a process, whatever its state.
    pub fn workers(&self) -> Vec<Rc<Worker>> {
        self.workers.borrow().clone()
    }

    /// Whether a worker still runs that needs this group, and so must stop before it.
    pub fn is_needed(&self, group: &str) -> bool {
        self.workers().iter().any(|worker| worker.spawner.spec().after.iter().any(|name| name == group))
    }

    /// Lists a worker whose process has just been started.
    pub fn add_worker(&self, worker: Rc<Worker>) {
        self.workers.borrow_mut().push(worker);
        self.publish();
    }

    /// Forgets a worker whose process has ended.
    pub fn remove_worker(&self, worker: &Rc<Worker>) {
        self.workers.borrow_mut().retain(|other| !Rc::ptr_eq(other, worker));
        self.changed.notify_waiters();
    }

    /// The memory that each worker uses together with its children, by process ID.
    pub async fn memory_of(&self, workers: &[Rc<Worker>]) -> HashMap<u32, u64> {
        let groups: Vec<_> = workers.iter().map(|worker| worker.child.id()).collect();
        if groups.is_empty() {
            return HashMap::new();
        }
        event_loop::off_loop(move || Ok(capacity::memory_of_groups(&groups))).await.unwrap_or_default()
    }

    /// Logs the addresses that Forecourt listens on.
    pub fn log_addresses(&self) {
        let addresses = self.setup().sockets.borrow().addresses().unwrap_or_default();
        let schemes = if self.is_worker_node { ["tls", ""] } else { ["http", "https"] };
        for (scheme, addresses) in schemes.into_iter().zip(addresses) {
            for address in addresses {
                self.log.info(format_args!("listening on {scheme}://{address}"));
            }
        }
        if let Some(address) = self.admin_address() {
            self.log
                .info(format_args!("the dashboard is on {address}: `forecourt dashboard` prints its link"));
        }
    }

    /// The dashboard's address, as it is bound.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.setup().sockets.borrow().admin.as_ref()?.local_addr().ok()
    }

    /// Logs a warning for each line of the text.
    pub fn warn_lines(&self, text: &str) {
        text.lines().for_each(|line| self.log.warn(line));
    }
}
