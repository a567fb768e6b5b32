//! The keeper's own life, and what its tasks share.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_config::{LogLimits, Source};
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

pub struct KeeperOptions {
    pub source: Source,
    /// Where a reload reads it again.
    pub file: Option<PathBuf>,
    /// The log goes to a file, and a worker that fails to start is the end. In the foreground it is tried again.
    pub in_background: bool,
    /// The path that this program was started by, where an upgrade looks for its successor.
    pub installed: PathBuf,
}

pub(crate) struct Keeper {
    pub log: Log,
    /// Where the log goes, and the server's with it.
    pub sink: LogSink,
    pub dir: KeeperDir,
    pub reaper: Reaper,
    pub servers: Servers,
    pub nodes: LinkState,
    /// Then its server is only a link to the fronts.
    pub is_worker_node: bool,
    pub started: Instant,
    pub installed: PathBuf,
    pub file: RefCell<Option<PathBuf>>,
    pub groups: RefCell<BTreeMap<String, Rc<RunningGroup>>>,
    /// By pool, the servers that the operator has taken out.
    pub drained: RefCell<BTreeMap<String, Vec<String>>>,
    /// By pool, the weights that the operator has given to servers.
    pub weights: RefCell<BTreeMap<String, BTreeMap<String, u32>>>,
    /// For `[admin] listen`, from when there first is one.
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

/// Runs until it is stopped. `on_ready` gets the plain listeners' addresses once the workers have started.
pub fn run(options: KeeperOptions, on_ready: impl FnOnce(&[SocketAddr])) -> Result<()> {
    let inherited = systemd::inherited_sockets()?;
    // A program that has been given a capability starts with its descriptors closed to its children, who run it
    // through one. Only a process with the same capability gains anything by this.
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
                if let Some(failure) = self.workers_started().await
                    && options.in_background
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

    /// The server comes first, so that it serves what is cached while the application starts.
    async fn start(self: &Rc<Self>, source: Source, inherited: Vec<OwnedFd>) -> Result<()> {
        if let Some(warning) = NetworkDisk::under(self.dir.path()) {
            self.log.warn(warning);
        }
        let program = Rc::new(Executable::ours()?);
        let server = ServerProcess::spawn(self, &program.path())?;
        let outline: Outline = server.ask(Order::Outline(source.clone())).await?;
        self.dir.wait_for_last_server(&self.log).await;
        let (sockets, unused) = Sockets::bind(&outline.fixed.listeners, inherited)?;
        for address in unused {
            self.log
                .warn(format_args!("the inherited socket {address} is in neither `listen` nor `listen_tls`"));
        }
        let setup = Rc::new(ServerSetup { source, outline, program, sockets: sockets.into() });
        let groups = self.groups_for(&setup.outline)?;
        self.prepare(&server, &setup).await?;
        self.set_setup(setup);
        self.hand_over(server).await?;
        self.log_addresses();
        self.adopt(groups);
        self.follow_nodes(&drop).await
    }

    /// Gives the first failure, if they have not all started.
    async fn workers_started(&self) -> Option<String> {
        let failure = || self.groups().iter().find_map(|group| group.failure());
        let settled = || failure().is_some() || self.groups().iter().all(|group| group.is_ready());
        while tokio::time::timeout(Duration::from_secs(5), self.until(settled)).await.is_err() {
            // Each worker has a `start_timeout` of its own.
            systemd::notify("EXTEND_TIMEOUT_USEC=30000000");
        }
        failure()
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

    pub fn begin_stop(&self) {
        if !self.is_stopping.replace(true) {
            self.log.info("stopping, once the open requests are finished");
            self.changed.notify_waiters();
        }
    }

    /// Workers stop after the requests that they serve, and before the crews that they need.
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
            self.until(|| {
                self.workers().iter().all(|worker| self.group(&worker.spawner.spec().name).is_some())
            })
            .await;
            for group in last {
                group.spawner().sink.wait_written().await;
            }
        }
        self.until(|| self.workers.borrow().is_empty()).await;
    }

    /// `None` if the keeper is told to stop first, which cancels the work.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.until(|| self.is_stopping.get()) => None,
            outcome = work => Some(outcome),
        }
    }

    /// The condition is looked at whenever a server, a crew or a worker changes.
    pub async fn until(&self, has_happened: impl Fn() -> bool) {
        loop {
            let change = self.changed.notified();
            if has_happened() {
                return;
            }
            change.await;
        }
    }

    /// Tells the servers, and our own tasks, how things stand now.
    pub fn publish(&self) {
        self.servers.publish(self.roster());
        self.nodes.link().inspect(|link| link.tell(Order::Roster(self.own_roster())));
        self.changed.notify_waiters();
    }

    pub fn roster(&self) -> Roster {
        let mut roster = self.own_roster();
        self.nodes.add_to(&mut roster);
        roster
    }

    fn own_roster(&self) -> Roster {
        let (groups, workers) = (self.groups(), self.workers());
        Roster {
            workers: groups.iter().map(|group| (group.name.clone(), group.workers(self))).collect(),
            drained: self.drained.borrow().clone(),
            weights: self.weights.borrow().clone(),
            admin_token: self.token.borrow().clone(),
            purgers: workers.iter().filter_map(|worker| Some(worker.spawner.user.as_ref()?.id)).collect(),
            ..Roster::default()
        }
    }

    pub fn setup(&self) -> Rc<ServerSetup> {
        self.setup.borrow().clone().expect("nothing else runs until the first server does")
    }

    pub fn set_setup(&self, setup: Rc<ServerSetup>) {
        self.setup.replace(Some(setup));
    }

    pub fn group(&self, name: &str) -> Option<Rc<RunningGroup>> {
        self.groups.borrow().get(name).cloned()
    }

    pub fn groups(&self) -> Vec<Rc<RunningGroup>> {
        self.groups.borrow().values().cloned().collect()
    }

    pub fn workers(&self) -> Vec<Rc<Worker>> {
        self.workers.borrow().clone()
    }

    /// Whether a worker that is to stop before this crew still runs.
    pub fn is_needed(&self, group: &str) -> bool {
        self.workers().iter().any(|worker| worker.spawner.spec().after.iter().any(|name| name == group))
    }

    pub fn add_worker(&self, worker: Rc<Worker>) {
        self.workers.borrow_mut().push(worker);
        self.publish();
    }

    pub fn remove_worker(&self, worker: &Rc<Worker>) {
        self.workers.borrow_mut().retain(|other| !Rc::ptr_eq(other, worker));
        self.changed.notify_waiters();
    }

    /// The memory that each takes with its own children, by process.
    pub async fn memory_of(&self, workers: &[Rc<Worker>]) -> HashMap<u32, u64> {
        let groups: Vec<_> = workers.iter().map(|worker| worker.child.id()).collect();
        if groups.is_empty() {
            return HashMap::new();
        }
        event_loop::off_loop(move || Ok(capacity::memory_of_groups(&groups))).await.unwrap_or_default()
    }

    pub fn log_addresses(&self) {
        let addresses = self.setup().sockets.borrow().addresses().unwrap_or_default();
        let schemes = if self.is_worker_node { ["tls", ""] } else { ["http", "https"] };
        for (scheme, addresses) in schemes.into_iter().zip(addresses) {
            addresses
                .iter()
                .for_each(|address| self.log.info(format_args!("listening on {scheme}://{address}")));
        }
        if let Some(address) = self.admin_address() {
            self.log
                .info(format_args!("the dashboard is on {address}: `forecourt dashboard` prints its link"));
        }
    }

    /// As bound.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.setup().sockets.borrow().admin.as_ref()?.local_addr().ok()
    }

    /// For a text of several lines.
    pub fn warn_lines(&self, text: &str) {
        text.lines().for_each(|line| self.log.warn(line));
    }
}
