//! The succession of servers: starting one, handing over to the next, and restarting after a crash.
//!
//! The current server accepts connections. Retired servers only finish the requests that they have open.

mod process;
mod watchdog;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_config::{ServerAddress, Span, Tolerance};
use forecourt_control::{ControlError, Lineage, Load, MAX_DESCRIPTORS, Order, Preparation, Roster};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

pub use process::{Executable, ServerProcess};

use crate::Result;
use crate::backoff::RestartDelay;
use crate::dir::{CONTROL_SOCKET, KeeperDir};
use crate::keeper::{Keeper, ServerSetup};

/// The most retired servers that may run. With one more, the oldest is stopped.
const MAX_RETIRED: usize = 4;
const POLL_WHEN_BUSY: Duration = Duration::from_millis(10);
const POLL_WHEN_QUIET: Duration = Duration::from_millis(200);
/// The time that a stopping server gets beyond `timeouts.stop`, for writing the cache to disk.
const TIME_TO_FLUSH: Duration = Duration::from_secs(30);

/// The current server, the retired ones, and the sockets that they inherit from each other.
pub struct Servers {
    current: RefCell<Option<Rc<ServerProcess>>>,
    /// The retired servers, oldest first.
    retired: RefCell<Vec<Rc<ServerProcess>>>,
    /// Held while the current server, or the plan that it follows, is being changed.
    pub changing: Mutex<()>,
    pub crashes: Cell<u32>,
    lineage: RefCell<Lineage>,
    /// The socket on which retired servers pass requests to the current one. Like the listeners, it and `control`
    /// outlive every server, so a call waits for the next server instead of failing.
    relay: UnixListener,
    control: RefCell<UnixListener>,
}

impl Servers {
    /// Binds the relay and the control socket. It starts no server.
    pub fn new(dir: &KeeperDir) -> Result<Self> {
        let lineage = Lineage::first();
        let relay = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&lineage.relay)?)?;
        relay.set_nonblocking(true)?;
        let (current, retired, changing, crashes) = Default::default();
        let control = dir.listen(CONTROL_SOCKET)?.into();
        Ok(Self { current, retired, changing, crashes, lineage: lineage.into(), relay, control })
    }

    /// Binds the control socket again, after its file has been deleted.
    pub fn listen_again(&self, dir: &KeeperDir) -> Result<()> {
        self.control.replace(dir.listen(CONTROL_SOCKET)?);
        Ok(())
    }

    /// A copy of the control socket, to send to a server.
    pub fn control_socket(&self) -> std::io::Result<UnixListener> {
        self.control.borrow().try_clone()
    }

    /// The server that accepts connections, unless it has ended.
    pub fn current(&self) -> Option<Rc<ServerProcess>> {
        self.current.borrow().clone().filter(|server| !server.child.has_ended())
    }

    /// The servers that are finishing their open requests, oldest first.
    pub fn retired(&self) -> Vec<Rc<ServerProcess>> {
        self.retired.borrow().clone()
    }

    /// The retired servers, oldest first, and then the current one.
    fn all(&self) -> impl Iterator<Item = Rc<ServerProcess>> + use<> {
        self.retired().into_iter().chain(self.current())
    }

    /// Whether this process is one of the running servers.
    pub fn has_process(&self, pid: u32) -> bool {
        self.all().any(|server| server.child.id() == pid && !server.child.has_ended())
    }

    /// What an upgrade may tolerate: the sites that are broken now. While there is no server, none works anyway.
    pub async fn tolerance(&self) -> Tolerance {
        let Some(server) = self.current() else { return Tolerance::AnySite };
        Tolerance::Sites(server.ask(Order::BrokenSites).await.unwrap_or_default())
    }

    /// The load of each origin, by address. Active requests are summed over all servers, and the rest is as the
    /// current server sees it.
    pub async fn load(&self) -> BTreeMap<String, Load> {
        let mut all = BTreeMap::<String, Load>::new();
        for server in self.all() {
            for (address, load) in server.load().await {
                let sum = all.entry(address).or_default();
                *sum = Load { active: sum.active + load.active, streams: sum.streams + load.streams, ..load };
            }
        }
        all
    }

    /// Sends the roster to all servers. Only the current server is told of the slots that retired ones still hold.
    pub fn publish(&self, roster: Roster) {
        self.retired().iter().for_each(|server| server.tell(Order::Roster(roster.clone())));
        self.current().inspect(|server| server.tell(Order::Roster(self.with_held(roster))));
    }

    fn with_held(&self, mut roster: Roster) -> Roster {
        for (address, count) in self.retired().iter().flat_map(|server| server.held.borrow().clone()) {
            *roster.held.entry(address).or_default() += count;
        }
        roster
    }
}

impl Keeper {
    /// Gives a new server its configuration and sockets, and has it prove that it can start.
    pub async fn prepare(
        &self,
        server: &ServerProcess,
        setup: &ServerSetup,
        tolerance: Tolerance,
    ) -> Result<()> {
        self.dir.grant_server(&setup.outline)?;
        if setup.outline.fixed.listeners.admin.is_some() {
            self.provide_token();
        }
        let mut descriptors = setup.sockets.borrow().descriptors()?;
        descriptors
            .extend([self.servers.relay.try_clone()?, self.servers.control_socket()?].map(OwnedFd::from));
        if descriptors.len() > MAX_DESCRIPTORS {
            let limit = MAX_DESCRIPTORS - 2;
            return Err(ControlError::usage(format!("there can be {limit} listening sockets at most")));
        }
        self.servers.lineage.borrow_mut().generation += 1;
        let source = setup.source.clone().tolerating(tolerance);
        let preparation = Preparation { source, lineage: self.servers.lineage.borrow().clone() };
        server.ask_with(Order::Prepare(preparation), descriptors).await
    }

    /// Puts a prepared server in the current one's place. Meanwhile new connections wait in the kernel. The caller
    /// must hold `Servers::changing`.
    pub async fn hand_over(self: &Rc<Self>, successor: Rc<ServerProcess>) -> Result<()> {
        let mut down = BTreeSet::new();
        if let Some(old) = self.servers.current() {
            self.servers.current.take();
            self.servers.retired.borrow_mut().push(old.clone());
            // Ask for the load first, since a retired server with nothing open ends at once.
            let (load, retired) = tokio::join!(biased; old.load(), old.ask::<()>(Order::Retire));
            down.extend(load.into_iter().filter(|(_, load)| load.is_down).map(|(address, _)| address));
            if let Err(error) = retired {
                self.warn_lines(&format!("the old server cannot finish its requests: {error}"));
                old.child.kill();
                old.child.ended().await;
            }
            old.held.replace(busy(old.load().await));
            tokio::task::spawn_local(self.clone().watch_retired(old));
            self.servers.retired().iter().rev().skip(MAX_RETIRED).for_each(|oldest| oldest.tell(Order::Stop));
        }
        let roster = self.servers.with_held(Roster { down, ..self.roster() });
        let outcome = successor.ask(Order::Serve(roster)).await;
        self.servers.current.replace(outcome.is_ok().then_some(successor));
        self.publish();
        outcome
    }

    /// Starts a server whenever there is none, with the program and the file that last worked.
    pub async fn keep_server(self: Rc<Self>) {
        let mut backoff = RestartDelay::default();
        loop {
            let (current, since) = (self.servers.current.borrow().clone(), Instant::now());
            let mut pause = Duration::ZERO;
            if let Some(server) = current {
                let is_current =
                    || self.servers.current.borrow().as_ref().is_some_and(|own| Rc::ptr_eq(own, &server));
                let exit = tokio::select! {
                    biased;
                    () = self.until(|| !is_current()) => continue,
                    exit = server.ended() => exit,
                };
                self.servers.current.take();
                self.servers.crashes.update(|count| count + 1);
                self.log.warn(format_args!("the server {exit}; starting it again"));
                pause = backoff.pause_after(Some(since.elapsed()));
            }
            // Every moment without a server is an outage, so the pause is never as long as a worker's.
            sleep(pause.min(Duration::from_millis(500))).await;
            if let Err(error) = self.restart_server().await {
                let pause = backoff.pause_after(None);
                self.warn_lines(&format!("the server is tried again in {}: {error}", Span(pause)));
                sleep(pause).await;
            }
        }
    }

    async fn restart_server(self: &Rc<Self>) -> Result<()> {
        let _lock = self.servers.changing.lock().await;
        if self.servers.current.borrow().is_some() {
            return Ok(());
        }
        let setup = self.setup();
        let server = ServerProcess::spawn(self, &setup.program.path())?;
        // A folder may have gone since the file was checked, which must cost only its own site.
        self.prepare(&server, &setup, Tolerance::AnySite).await?;
        self.hand_over(server).await
    }

    /// Keeps count of the workers' slots that a retired server has busy, until it ends.
    async fn watch_retired(self: Rc<Self>, server: Rc<ServerProcess>) {
        while !server.child.has_ended() {
            let held = busy(server.load().await);
            let pause = if held.is_empty() { POLL_WHEN_QUIET } else { POLL_WHEN_BUSY };
            if server.held.replace(held.clone()) != held {
                self.publish();
            }
            let _ = timeout(pause, server.child.ended()).await;
        }
        self.servers.retired.borrow_mut().retain(|other| !Rc::ptr_eq(other, &server));
        self.publish();
    }

    /// Waits until no server has a request at this address. Event streams never finish, so they do not count.
    pub async fn drained(&self, address: &ServerAddress) {
        let address = address.to_string();

        // The link answers for the other fronts.
        for server in self.servers.all().chain(self.nodes.link()) {
            while server.load().await.get(&address).is_some_and(|load| load.active > load.streams) {
                sleep(POLL_WHEN_BUSY).await;
            }
        }
    }

    /// Has the server request the pool's `warm` pages from a worker. If the server crashes meanwhile, that does not
    /// count against the worker.
    pub async fn warm(&self, pool: String, address: ServerAddress) -> Result<(), String> {
        let Some(server) = self.servers.current() else { return Ok(()) };
        match server.ask(Order::Warm { pool, address }).await {
            Err(error) if !server.child.has_ended() => Err(error.message),
            Ok(()) | Err(_) => Ok(()),
        }
    }

    /// Asks the server for its load, and records that in each worker. Since orders are handled in turn, the server
    /// has the latest roster when this returns.
    pub async fn refresh_load(&self) {
        let Some(server) = self.servers.current() else { return };
        let load = server.load().await;
        for worker in self.workers() {
            if let Some(load) = worker.address().and_then(|address| load.get(&address.to_string())) {
                worker.note_load(server.child.id(), load);
            }
        }
    }

    /// Stops all servers. The retired ones go first, since they pass requests and purges on to the current one.
    pub async fn stop_servers(&self, max_wait: Duration) {
        let mut groups = [self.servers.retired(), Vec::from_iter(self.servers.current())];
        if self.is_worker_node {
            // An earlier link may still carry the connections to the database.
            groups.reverse();
        }
        for group in groups {
            group.iter().for_each(|server| server.tell(Order::Stop));
            for server in group {
                if timeout(max_wait + TIME_TO_FLUSH, server.child.ended()).await.is_err() {
                    self.log.warn("the server was killed, because it did not stop");
                }
                server.child.kill();
                server.child.flush_output().await;
            }
        }
    }
}

fn busy(load: BTreeMap<String, Load>) -> BTreeMap<String, u32> {
    load.into_iter().map(|(address, load)| (address, load.active)).filter(|(_, active)| *active > 0).collect()
}
