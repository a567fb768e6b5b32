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
use forecourt_control::Roster;
use forecourt_keeper::{Client, LinkOrder, Order, Outline, Refusal};
use tokio::net::{TcpListener, UnixStream};
use tokio::time::{sleep, timeout};

use crate::attend::{Attendant, Attentive};
use crate::machine::Machine;
use crate::net::{Caller, Task, keep_accepting, listen_on};
use crate::orders::{self, Process, Reply, out_of_turn, until};
use crate::protocol::{Attendance, Call, Releases, Whereabouts};
use crate::store::aside;
use crate::trust::Role;
use crate::{Error, MachineStatus, Packager, Result, State, Status};
pub(crate) use releases::Installed;

/// For what is under way to show: a call that has just been accepted, or the loss of the first machine.
const NOTICE: Duration = Duration::from_millis(200);
const MAX_NOTICE: Duration = Duration::from_secs(10);
/// The keeper gives up sooner, by the pool's `start_timeout`.
const MAX_WARMING: Duration = Duration::from_secs(3600);

struct Node {
    settings: WorkerNode,
    packager: &'static dyn Packager,
    machine: Rc<Machine>,
    attendant: Rc<Attendant>,
    /// What the workers run.
    installed: RefCell<Installed>,
    /// The releases that could not be started, and why.
    failure: RefCell<Option<(Releases, String)>>,
    /// It has missed a release, and offers nothing until it has caught up.
    is_outdated: Cell<bool>,
    is_leaving: Cell<bool>,
    address: SocketAddr,
    /// By pool and name.
    services: RefCell<BTreeMap<(String, String), Task>>,
    tasks: RefCell<Vec<Task>>,
}

/// `forecourt node-link`.
pub fn run(packager: &'static dyn Packager) -> Result<(), Refusal> {
    let (mut node, mut sockets) = (None::<Rc<Node>>, None);
    orders::obey(|process, order| match (order, &node) {
        (Order::Outline(source), _) => {
            let settings = settings(&source)?;
            Ok(Reply::now(Outline::of_worker_node(&settings, Installed::load(&settings).crews(&settings))))
        }
        (Order::Prepare(preparation), None) => {
            let [listener, _, control] =
                process.channel.take_descriptors().try_into().map_err(|_| out_of_turn())?;
            let listener = std::net::TcpListener::from(listener);
            node =
                Some(Node::open(settings(&preparation.source)?, listener.local_addr()?, process, packager)?);
            sockets = Some((listener, control));
            Ok(Reply::now(()))
        }
        (Order::Serve(roster), Some(node)) => {
            Ok(Reply::now(node.serve(sockets.take().ok_or_else(out_of_turn)?, &roster)?))
        }
        (order, Some(node)) => node.carry_out(process, order),
        (_, None) => Err(out_of_turn()),
    })
}

fn settings(source: &Source) -> Result<WorkerNode, Refusal> {
    source.worker_node()?.ok_or_else(|| Refusal::usage("a worker node's file needs [worker_node]"))
}

impl Node {
    fn open(
        settings: WorkerNode,
        address: SocketAddr,
        process: &Process,
        packager: &'static dyn Packager,
    ) -> Result<Rc<Self>> {
        let part = (settings.first.as_str(), Role::Worker);
        let attendant = Attendant::open(&settings.folder, &settings.state_dir, part, process.log.clone())?;
        let (installed, failure, is_outdated, is_leaving, services, tasks) = Default::default();
        let machine = attendant.machine.clone();
        Ok(Rc::new(Self {
            settings,
            packager,
            machine,
            attendant,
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
            Task::spawn(keep_accepting(TcpListener::from_std(listener)?, acceptor, answer)),
            listen_on(control, move |local| for_workers.clone().lead_to_control(local))?,
            Task::spawn(self.clone().keep_in_touch()),
            Task::spawn(self.clone().keep_current()),
            Task::spawn(self.clone().keep_proving()),
        ]);
        Ok(())
    }

    fn carry_out(self: &Rc<Self>, process: &Rc<Process>, order: Order) -> Result<Reply, Refusal> {
        let (node, process) = (self.clone(), process.clone());
        match order {
            Order::Load => return Ok(Reply::now(self.machine.offering.load())),
            Order::Link(LinkOrder::Status) => return Ok(Reply::now(self.status())),
            Order::Warm { pool, address } => return Ok(Reply::later(node.warm(pool, address))),
            Order::Roster(roster) => self.machine.offering.set_roster(&roster),
            // All that the file says of the link itself is fixed, and takes a new one.
            Order::Reload(_) => {}
            Order::Retire => return Ok(Reply::later(node.retire(process))),
            Order::Stop => {
                self.is_leaving.set(true);
                self.review();
                let patience = self.installed.borrow().drain_timeout();
                tokio::task::spawn_local(async move {
                    let _ = timeout(patience, until(|| node.machine.offering.is_idle())).await;
                    process.end.notify_one();
                });
            }
            _ => return Err(out_of_turn()),
        }
        Ok(Reply::now(()))
    }

    /// The fronts turn to the next link, while requests and the workers' own connections go on here.
    async fn retire(self: Rc<Self>, process: Rc<Process>) -> Result<(), Refusal> {
        self.is_leaving.set(true);
        self.review();
        // The next link would not know the worker that a front is just calling for.
        let _ = timeout(MAX_NOTICE, until(|| self.machine.offering.is_known_to_all())).await;
        sleep(NOTICE).await;
        self.tasks.take();
        self.services.take();
        self.machine.tunnels.cut(|tag| tag.is_inbound && tag.pool.is_none());
        tokio::task::spawn_local(async move {
            sleep(NOTICE).await;
            until(|| self.machine.tunnels.count() == 0).await;
            process.end.notify_one();
        });
        Ok(())
    }

    async fn keep_in_touch(self: Rc<Self>) {
        self.attendant.keep(Some(self.whereabouts()), &*self).await;
    }

    fn whereabouts(&self) -> Whereabouts {
        match &self.settings.address {
            Some(address) => Whereabouts::At(address.clone()),
            None if self.address.ip().is_unspecified() => Whereabouts::Port(self.address.port()),
            None => Whereabouts::At(self.address.to_string()),
        }
    }

    async fn answer(self: Rc<Self>, Caller { peer, call, line, .. }: Caller) {
        let Some(peer) = peer else { return };
        let refusal = match call {
            _ if self.attendant.members.borrow().revoked.contains(&peer.id) => {
                "this machine has been revoked"
            }
            Call::Worker(id)
                if self.machine.offering.find(id).is_ok_and(|(pool, _)| self.is_stranded(&pool)) =>
            {
                "the node is out of touch with the first machine"
            }
            Call::Watch if peer.role != Role::Worker => return self.machine.be_watched(&peer, line).await,
            Call::Worker(id) if peer.role != Role::Worker => {
                return self.machine.lead_to_worker(&peer, id, line).await;
            }
            _ => "a worker node only lets fronts use its workers",
        };
        line.conclude(Err::<(), _>(Error::new(refusal))).await;
    }

    async fn lead_to_control(self: Rc<Self>, local: UnixStream) {
        let users = [0, rustix::process::geteuid().as_raw()];
        if local.peer_cred().is_ok_and(|peer| users.contains(&peer.uid())) {
            self.lead_to_first(local, Call::Control).await;
        }
    }

    /// While the first machine is away, a worker learns so at once.
    async fn lead_to_first(self: Rc<Self>, mut local: UnixStream, call: Call) {
        if self.attendant.trouble.borrow().is_none() {
            let _ = self.machine.tunnel(&mut local, &self.attendant.first, call).await;
        }
    }

    /// Only a page that fails speaks against the worker.
    async fn warm(self: Rc<Self>, pool: String, address: ServerAddress) -> Result<(), Refusal> {
        let ask = async |worker| {
            let call = Call::Warm { pool: pool.clone(), worker };
            let asking =
                self.machine.call_patiently::<Result<(), String>>(&self.attendant.first, call, MAX_WARMING);
            let is_out_of_touch = || self.attendant.trouble.borrow().is_some() || self.complaint().is_some();
            tokio::select! { biased; () = until(is_out_of_touch) => None, answer = asking => answer.ok() }
        };
        let answer = self.machine.offering.warming(&pool, &address, ask).await;
        answer.map_or(Ok(()), |(outcome, _)| outcome.map_err(Refusal::failed))
    }

    /// Whether the pool's workers need the first machine, which is away.
    fn is_stranded(&self, pool: &str) -> bool {
        let needs_first = |own: &releases::Release| !own.application.services.is_empty();
        self.attendant.trouble.borrow().is_some()
            && self.installed.borrow().pools.get(pool).is_some_and(needs_first)
    }

    /// Offers the pools whose workers can do their work.
    fn review(&self) {
        let is_in_touch = self.attendant.directory.borrow().is_some();
        let is_alone = self.attendant.trouble.borrow().as_ref().is_some_and(|trouble| !trouble.is_final);
        let is_fit = !self.is_outdated.get() && !self.is_leaving.get();
        let installed = self.installed.borrow();
        let able = installed
            .pools
            .iter()
            .filter(|(_, own)| is_in_touch || (is_alone && own.application.services.is_empty()));
        self.machine.offering.set_open(able.filter(|_| is_fit).map(|(pool, _)| pool.clone()).collect());
    }

    async fn keep_proving(self: Rc<Self>) {
        loop {
            let prove = async |(worker, address): (crate::protocol::Offered, ServerAddress)| {
                let probe = self
                    .installed
                    .borrow()
                    .pools
                    .get(&worker.pool)
                    .map(|own| own.application.crew.probe.clone());
                if forecourt_upstream::probe(&address, &probe.unwrap_or_default(), None).await.is_ok() {
                    self.machine.offering.prove(worker.id);
                }
            };
            futures_util::future::join_all(self.machine.offering.unproven().into_iter().map(prove)).await;
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn complaint(&self) -> Option<String> {
        self.attendant.directory.borrow().as_ref()?.complaint.clone()
    }

    fn status(&self) -> Status {
        let (state, error) =
            match (&*self.attendant.trouble.borrow(), &*self.failure.borrow(), self.complaint()) {
                (Some(trouble), ..) => (State::Away, Some(trouble.to_string())),
                (_, Some((_, cause)), _) => (State::Failed, Some(cause.clone())),
                (.., Some(cause)) => {
                    (State::Unreachable, Some(format!("the first machine cannot call this one: {cause}")))
                }
                _ if self.due().is_some() => (State::Updating, None),
                _ if self.machine.offering.is_used_by_first() => (State::Up, None),
                _ => (State::Starting, None),
            };
        let (address, workers) =
            (Some(self.address.to_string()), Some(self.machine.offering.offer().workers.len()));
        let first =
            MachineStatus::new("first", Role::First, if state == State::Away { state } else { State::Up });
        Status {
            own: MachineStatus { error, address, workers, ..MachineStatus::of_this(&self.machine, state) },
            machines: vec![MachineStatus { address: Some(self.settings.first.clone()), ..first }],
        }
    }
}

impl Attentive for Node {
    fn attendance(&self) -> Attendance {
        let (releases, failure) = (self.installed.borrow().releases(), self.failure.borrow().clone());
        Attendance { releases, failure, ..Attendance::default() }
    }

    fn hear(&self, is_new_call: bool) {
        self.is_outdated.set(self.due().is_some() && (is_new_call || self.is_outdated.get()));
        self.review();
    }

    /// A request that needs the database is better off at another machine's worker, so it is cut off before it can fail.
    fn lose_touch(&self, cause: &Error) {
        self.review();
        let is_lost = |pool: &String| self.is_stranded(pool);
        self.machine
            .tunnels
            .cut(|tag| cause.is_final || !tag.is_inbound || tag.pool.as_ref().is_some_and(is_lost));
        if cause.is_final {
            let keeper = Client::new(&self.settings.state_dir);
            tokio::task::spawn_local(aside(move || keeper.stop().map_err(Error::new)));
        }
    }
}
