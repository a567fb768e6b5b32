//! The link of a worker node. To its keeper it is the server: it is told which workers are ready, and says what they are
//! busy with. So a node starts, replaces and drains its workers exactly as a single machine does.

mod releases;
mod update;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{ServerAddress, Source, WorkerNode};
use forecourt_control::{ControlError, LinkOrder, Order, Outline, Roster};
use forecourt_keeper::KeeperClient;
use tokio::net::{TcpListener, UnixStream};
use tokio::time::{sleep, timeout};

use crate::machine::Machine;
use crate::membership::{MemberHooks, Membership};
use crate::net::{IncomingCall, OwnedTask, keep_accepting, listen_on};
use crate::orders::{self, LinkProcess, LinkReply, out_of_turn, until};
use crate::protocol::{MemberReport, NodeAddress, PeerCall, Releases};
use crate::store::in_thread;
use crate::trust::MachineRole;
use crate::{Error, MachineState, MachineStatus, NodesStatus, Packager, Result};
pub(crate) use releases::{Installed, Release};

/// A pause in which something under way can show: a call that has just been accepted, or the loss of the first
/// machine.
const SETTLE: Duration = Duration::from_millis(200);
const MAX_SETTLE: Duration = Duration::from_secs(10);
/// The longest wait for warming. The keeper gives up sooner, by the pool's `start_timeout`.
const MAX_WARMING: Duration = Duration::from_secs(3600);

struct NodeLink {
    settings: WorkerNode,
    packager: &'static dyn Packager,
    machine: Rc<Machine>,
    membership: Rc<Membership>,
    /// What the workers run.
    installed: RefCell<Installed>,
    /// The releases that could not be started, and why.
    failure: RefCell<Option<(Releases, String)>>,
    /// The node has missed a release, and offers no worker until it has caught up.
    is_outdated: Cell<bool>,
    is_leaving: Cell<bool>,
    address: SocketAddr,
    /// The local listeners for the first machine's services, by pool and name.
    services: RefCell<BTreeMap<(String, String), OwnedTask>>,
    tasks: RefCell<Vec<OwnedTask>>,
}

/// Runs `forecourt node-link`, until the keeper stops it.
pub fn run(packager: &'static dyn Packager) -> Result<(), ControlError> {
    let (mut node, mut sockets) = (None::<Rc<NodeLink>>, None);
    orders::take_orders(packager, |process, order| match (order, &node) {
        (Order::Outline(source), _) => {
            let settings = settings(&source)?;
            let groups = Installed::load(&settings).groups(&settings);
            Ok(LinkReply::now(Outline::of_worker_node(&settings, groups)))
        }
        (Order::Prepare(preparation), None) => {
            let [listener, _, control] =
                process.channel.take_descriptors().try_into().map_err(|_| out_of_turn())?;
            let listener = std::net::TcpListener::from(listener);
            node = Some(NodeLink::open(settings(&preparation.source)?, listener.local_addr()?, process)?);
            sockets = Some((listener, control));
            Ok(LinkReply::now(()))
        }
        (Order::Serve(roster), Some(node)) => {
            Ok(LinkReply::now(node.serve(sockets.take().ok_or_else(out_of_turn)?, &roster)?))
        }
        (order, Some(node)) => node.execute(process, order),
        (_, None) => Err(out_of_turn()),
    })
}

fn settings(source: &Source) -> Result<WorkerNode, ControlError> {
    source.worker_node()?.ok_or_else(|| ControlError::usage("a worker node's file needs [worker_node]"))
}

impl NodeLink {
    fn open(settings: WorkerNode, address: SocketAddr, process: &LinkProcess) -> Result<Rc<Self>> {
        let part = (settings.first.as_str(), MachineRole::Worker);
        let membership = Membership::open(&settings.folder, &settings.state_dir, part, process.log.clone())?;
        let (installed, failure, is_outdated, is_leaving, services, tasks) = Default::default();
        let machine = membership.machine.clone();
        Ok(Rc::new(Self {
            settings,
            packager: process.packager,
            machine,
            membership,
            installed,
            failure,
            is_outdated,
            is_leaving,
            address,
            services,
            tasks,
        }))
    }

    fn serve(
        self: &Rc<Self>,
        (listener, control): (std::net::TcpListener, OwnedFd),
        roster: &Roster,
    ) -> Result<()> {
        self.installed.replace(Installed::load(&self.settings));
        self.machine.offering.set_roster(roster);
        self.open_services(&self.installed.borrow())?;
        listener.set_nonblocking(true)?;
        let (machine, for_fronts, for_workers) = (self.machine.clone(), self.clone(), self.clone());
        let acceptor = move || machine.credentials().acceptor.clone();
        let answer = move |caller| for_fronts.clone().answer(caller);
        self.tasks.replace(vec![
            OwnedTask::spawn(keep_accepting(TcpListener::from_std(listener)?, acceptor, answer)),
            listen_on(control, move |local| for_workers.clone().forward_to_control(local))?,
            OwnedTask::spawn(self.clone().stay_connected()),
            OwnedTask::spawn(self.clone().keep_current()),
            OwnedTask::spawn(self.clone().keep_probing()),
        ]);
        Ok(())
    }

    fn execute(self: &Rc<Self>, process: &Rc<LinkProcess>, order: Order) -> Result<LinkReply, ControlError> {
        let (node, process) = (self.clone(), process.clone());
        match order {
            Order::Load => return Ok(LinkReply::now(self.machine.offering.load())),
            Order::Link(LinkOrder::Status) => return Ok(LinkReply::now(self.status())),
            Order::Warm { pool, address } => return Ok(LinkReply::later(node.warm(pool, address))),
            Order::Roster(roster) => self.machine.offering.set_roster(&roster),
            // All of the link's own settings are fixed, so a change to them starts a new link instead.
            Order::Reload(_) => {}
            Order::Retire => return Ok(LinkReply::later(node.retire(process))),
            Order::Stop => {
                self.is_leaving.set(true);
                self.update_offer();
                let max_wait = self.installed.borrow().drain_timeout();
                tokio::task::spawn_local(async move {
                    let _ = timeout(max_wait, until(|| node.machine.offering.is_idle())).await;
                    process.end.notify_one();
                });
            }
            _ => return Err(out_of_turn()),
        }
        Ok(LinkReply::now(()))
    }

    /// Hands over to the next link. The fronts turn to that one, while open requests and the workers' own connections
    /// go on here.
    async fn retire(self: Rc<Self>, process: Rc<LinkProcess>) -> Result<(), ControlError> {
        self.is_leaving.set(true);
        self.update_offer();
        // The next link would not know the worker that a front is just calling for.
        let _ = timeout(MAX_SETTLE, until(|| self.machine.offering.is_known_to_all())).await;
        sleep(SETTLE).await;
        self.tasks.take();
        self.services.take();
        self.machine.tunnels.cut(|tag| tag.is_inbound && tag.pool.is_none());
        tokio::task::spawn_local(async move {
            sleep(SETTLE).await;
            until(|| self.machine.tunnels.count() == 0).await;
            process.end.notify_one();
        });
        Ok(())
    }

    async fn stay_connected(self: Rc<Self>) {
        self.membership.keep(Some(self.node_address()), &*self).await;
    }

    fn node_address(&self) -> NodeAddress {
        match &self.settings.address {
            Some(address) => NodeAddress::At(address.clone()),
            None if self.address.ip().is_unspecified() => NodeAddress::Port(self.address.port()),
            None => NodeAddress::At(self.address.to_string()),
        }
    }

    async fn answer(self: Rc<Self>, IncomingCall { peer, call, conn, .. }: IncomingCall) {
        let Some(peer) = peer else { return };
        let refusal = match call {
            _ if self.membership.members.borrow().revoked.contains(&peer.id) => {
                "this machine has been revoked"
            }
            PeerCall::Worker(id)
                if self.machine.offering.find(id).is_ok_and(|(pool, _)| self.is_stranded(&pool)) =>
            {
                "the node is out of touch with the first machine"
            }
            PeerCall::Watch if peer.role != MachineRole::Worker => {
                return self.machine.serve_watch(&peer, conn).await;
            }
            PeerCall::Worker(id) if peer.role != MachineRole::Worker => {
                return self.machine.forward_to_worker(&peer, id, conn).await;
            }
            _ => "a worker node only lets fronts use its workers",
        };
        conn.refuse(Error::new(refusal)).await;
    }

    async fn forward_to_control(self: Rc<Self>, local: UnixStream) {
        let users = [0, rustix::process::geteuid().as_raw()];
        if local.peer_cred().is_ok_and(|peer| users.contains(&peer.uid())) {
            self.forward_to_first(local, PeerCall::Control).await;
        }
    }

    /// Carries a worker's connection to the first machine. While that machine is away, the connection is closed at
    /// once.
    async fn forward_to_first(self: Rc<Self>, mut local: UnixStream, call: PeerCall) {
        if self.membership.trouble.borrow().is_none() {
            let _ = self.machine.tunnel(&mut local, &self.membership.first, call).await;
        }
    }

    /// Has the first machine warm a new worker. Only a page that fails counts against the worker, and a lost
    /// connection does not.
    async fn warm(self: Rc<Self>, pool: String, address: ServerAddress) -> Result<(), ControlError> {
        let ask = async |worker| {
            let call = PeerCall::Warm { pool: pool.clone(), worker };
            let asking =
                self.machine.call_within::<Result<(), String>>(&self.membership.first, call, MAX_WARMING);
            let is_cut_off = || self.membership.trouble.borrow().is_some() || self.complaint().is_some();
            tokio::select! { biased; () = until(is_cut_off) => None, answer = asking => answer.ok() }
        };
        let answer = self.machine.offering.warming(&pool, &address, ask).await;
        answer.map_or(Ok(()), |(outcome, _)| outcome.map_err(ControlError::failed))
    }

    /// Whether the pool's workers need the first machine, which is away.
    fn is_stranded(&self, pool: &str) -> bool {
        let needs_first = |own: &Release| !own.application.services.is_empty();
        self.membership.trouble.borrow().is_some()
            && self.installed.borrow().pools.get(pool).is_some_and(needs_first)
    }

    /// Offers the pools whose workers can do their work, and withdraws the others.
    fn update_offer(&self) {
        let is_connected = self.membership.view.borrow().is_some();
        let is_alone = self.membership.trouble.borrow().as_ref().is_some_and(|trouble| !trouble.is_final);
        let is_fit = !self.is_outdated.get() && !self.is_leaving.get();
        let installed = self.installed.borrow();
        let is_able = |own: &Release| is_connected || (is_alone && own.application.services.is_empty());
        let able = installed.pools.iter().filter(|(_, own)| is_fit && is_able(own));
        self.machine.offering.set_open(able.map(|(pool, _)| pool.clone()).collect());
    }

    /// Probes the workers that are waiting to be offered again.
    async fn keep_probing(self: Rc<Self>) {
        loop {
            let mark_healthy = async |(worker, address): (crate::protocol::OfferedWorker, ServerAddress)| {
                let probe_of = |own: &Release| own.application.group.probe.clone();
                let probe = self.installed.borrow().pools.get(&worker.pool).map(probe_of);
                if forecourt_upstream::probe(&address, &probe.unwrap_or_default(), None).await.is_ok() {
                    self.machine.offering.mark_healthy(worker.id);
                }
            };
            futures_util::future::join_all(self.machine.offering.unprobed().into_iter().map(mark_healthy))
                .await;
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn complaint(&self) -> Option<String> {
        self.membership.view.borrow().as_ref()?.complaint.clone()
    }

    fn status(&self) -> NodesStatus {
        use MachineState::{Away, Failed, Starting, Unreachable, Up, Updating};
        let (state, error) =
            match (&*self.membership.trouble.borrow(), &*self.failure.borrow(), self.complaint()) {
                (Some(trouble), ..) => (Away, Some(trouble.to_string())),
                (_, Some((_, cause)), _) => (Failed, Some(cause.clone())),
                (.., Some(cause)) => {
                    (Unreachable, Some(format!("the first machine cannot call this one: {cause}")))
                }
                _ if self.due().is_some() => (Updating, None),
                _ if self.machine.offering.is_used_by_first() => (Up, None),
                _ => (Starting, None),
            };
        let (address, workers) =
            (Some(self.address.to_string()), Some(self.machine.offering.offer().workers.len()));
        let first = MachineStatus::new("first", MachineRole::First, if state == Away { state } else { Up });
        NodesStatus {
            own: MachineStatus { error, address, workers, ..MachineStatus::of_this(&self.machine, state) },
            machines: vec![MachineStatus { address: Some(self.settings.first.clone()), ..first }],
        }
    }
}

impl MemberHooks for NodeLink {
    fn report(&self) -> MemberReport {
        let (releases, failure) = (self.installed.borrow().releases(), self.failure.borrow().clone());
        MemberReport { releases, failure, ..MemberReport::default() }
    }

    fn on_update(&self, is_new_call: bool) {
        self.is_outdated.set(self.due().is_some() && (is_new_call || self.is_outdated.get()));
        self.update_offer();
    }

    /// Cuts off the requests that need the database before they can fail, so that they go to another machine's
    /// worker.
    fn on_disconnect(&self, cause: &Error) {
        self.update_offer();
        let is_lost = |pool: &String| self.is_stranded(pool);
        let tunnels = &self.machine.tunnels;
        tunnels.cut(|tag| cause.is_final || !tag.is_inbound || tag.pool.as_ref().is_some_and(is_lost));
        if cause.is_final {
            let keeper = KeeperClient::new(&self.settings.state_dir);
            tokio::task::spawn_local(in_thread(move || keeper.stop().map_err(Error::new)));
        }
    }
}
