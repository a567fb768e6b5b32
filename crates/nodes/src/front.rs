//! The link of a front, which is the first machine or a further front.
//!
//! It watches the machines that offer workers, and tells its keeper which of those workers the server may use.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{FrontRole, NodesPlan, ServerAddress};
use forecourt_control::{Assignment, ControlError, LinkOrder, Load, Order, WorkerNews, Workers};
use forecourt_keeper::{NODES_FOLDER, UnixUser};
use tokio::sync::oneshot;

use crate::Packager;
use crate::first::FirstMachine;
use crate::machine::{Machine, Remote};
use crate::membership::{MemberHooks, Membership};
use crate::net::OwnedTask;
use crate::orders::{self, LinkProcess, LinkReply, out_of_turn, until};
use crate::protocol::{MemberReport, NodeEntry};
use crate::trust::{MachineId, MachineRole};
use crate::watch::WorkerWatch;
use crate::{Error, MachineState, MachineStatus, NodesStatus, Result};

/// How often the other machines hear what this front's servers have under way.
const EXCHANGE_EVERY: Duration = Duration::from_millis(200);

type WarmSender = oneshot::Sender<Result<(), String>>;

/// The workers of other machines, as a front sees them.
pub struct RemoteWorkers {
    pub machine: Rc<Machine>,
    socket_dir: PathBuf,
    pools: RefCell<Vec<String>>,
    /// One watch for each machine that offers workers, by the machine's ID.
    watches: RefCell<BTreeMap<String, (Rc<WorkerWatch>, OwnedTask)>>,
    told: RefCell<BTreeMap<String, Workers>>,
    to_warm: RefCell<Vec<(String, ServerAddress)>>,
    warming: RefCell<Vec<(ServerAddress, WarmSender)>>,
}

enum FrontLink {
    First(Rc<FirstMachine>),
    Further(Rc<FurtherFront>, #[expect(dead_code, reason = "it runs while it is kept")] OwnedTask),
}

struct FurtherFront {
    front: Rc<RemoteWorkers>,
    membership: Rc<Membership>,
}

/// Runs `forecourt front-link`, until the keeper stops it.
pub fn run(packager: &'static dyn Packager) -> Result<(), ControlError> {
    let mut link: Option<FrontLink> = None;
    orders::take_orders(packager, |process, order| match (order, &link) {
        (Order::Link(LinkOrder::Follow(assignment)), _) => {
            follow(&mut link, &assignment, process).map(LinkReply::now)
        }
        (order, Some(link)) => link.execute(process, order),
        (_, None) => Err(out_of_turn()),
    })
}

fn follow(
    link: &mut Option<FrontLink>,
    assignment: &Assignment,
    process: &LinkProcess,
) -> Result<(), ControlError> {
    let mut plan: NodesPlan = serde_json::from_value(assignment.plan.clone())?;
    // A node does not have the pool's `env_file`, so it gets that file's variables as part of `env`.
    for group in plan.exports.iter_mut().map(|export| &mut export.group) {
        plan.private_paths.extend(group.launch.env_file.take());
        for (name, value) in assignment.secrets.get(&group.name).into_iter().flatten() {
            group.launch.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
    let dir = assignment.state_dir.join(NODES_FOLDER);
    if link.is_none() {
        UnixUser::other(assignment.user.as_deref())?.map(|user| user.assume()).transpose()?;
    }
    match (&plan.part, &*link) {
        (FrontRole::First { .. }, Some(FrontLink::First(first))) => {
            first.follow(&plan, &assignment.releases)?
        }
        (FrontRole::First { .. }, None) => {
            let first = FirstMachine::open(assignment, &plan, process)?;
            first.follow(&plan, &assignment.releases)?;
            *link = Some(FrontLink::First(first));
        }
        (FrontRole::Front { first }, Some(FrontLink::Further(further, _)))
            if further.membership.first.address == *first => {}
        (FrontRole::Front { first }, old @ (None | Some(FrontLink::Further(..)))) => {
            let membership = Membership::open(&dir, &dir, (first, MachineRole::Front), process.log.clone())?;
            old.iter().for_each(|old| old.front().watch_only(Vec::new()));
            let front = RemoteWorkers::new(&membership.machine, assignment);
            let further = Rc::new(FurtherFront { front, membership });
            further.watch_members();
            let kept = further.clone();
            let task = OwnedTask::spawn(async move { kept.membership.keep(None, &*kept).await });
            *link = Some(FrontLink::Further(further, task));
        }
        _ => {
            let why = "changing between `listen` and `first` in [nodes] takes a stop and a start";
            return Err(ControlError::usage(why));
        }
    }
    link.iter().for_each(|link| drop(link.front().pools.replace(plan.pools.clone())));
    Ok(())
}

impl FrontLink {
    fn front(&self) -> &Rc<RemoteWorkers> {
        match self {
            Self::First(first) => &first.front,
            Self::Further(further, _) => &further.front,
        }
    }

    fn execute(&self, process: &Rc<LinkProcess>, order: Order) -> Result<LinkReply, ControlError> {
        let (front, process) = (self.front().clone(), process.clone());
        let offering = &self.front().machine.offering;
        Ok(match (order, self) {
            (Order::Roster(roster), _) => {
                offering.set_roster(&roster);
                LinkReply::now(())
            }
            (Order::Load, _) => LinkReply::now(offering.load()),
            (Order::Stop, _) => LinkReply::later(async move {
                front.machine.offering.set_open([].into());
                until(|| front.machine.offering.is_idle()).await;
                process.end.notify_one();
                Ok(())
            }),
            (Order::Link(LinkOrder::Exchange(load)), _) => {
                LinkReply::later(async move { Ok(front.exchange(&load).await) })
            }
            (Order::Link(LinkOrder::Warmed(address, outcome)), _) => {
                let waiting = front.warming.borrow_mut().extract_if(.., |(own, _)| *own == address).next();
                LinkReply::now(waiting.is_some_and(|(_, waiting)| waiting.send(outcome).is_ok()))
            }
            (Order::Link(LinkOrder::Roll), Self::First(first)) => LinkReply::later(first.clone().roll_next()),
            (Order::Link(LinkOrder::Operator(question)), Self::First(first)) => {
                LinkReply::later(first.clone().answer_operator(question))
            }
            (Order::Link(LinkOrder::Status), Self::First(first)) => LinkReply::now(first.status()),
            (Order::Link(LinkOrder::Roll), _) => LinkReply::now(()),
            (Order::Link(LinkOrder::Operator(_)), _) => {
                return Err(ControlError::usage("only the first machine can do this"));
            }
            (Order::Link(LinkOrder::Status), Self::Further(further, _)) => LinkReply::now(further.status()),
            _ => return Err(out_of_turn()),
        })
    }
}

impl RemoteWorkers {
    /// Starts with no machine watched.
    pub fn new(machine: &Rc<Machine>, assignment: &Assignment) -> Rc<Self> {
        let (pools, watches, told, to_warm, warming) = Default::default();
        let (machine, socket_dir) = (machine.clone(), assignment.socket_dir.clone());
        Rc::new(Self { machine, socket_dir, pools, watches, told, to_warm, warming })
    }

    /// The watch of the machine with this ID.
    pub fn watch(&self, id: &str) -> Option<Rc<WorkerWatch>> {
        self.watches.borrow().get(id).map(|(watch, _)| watch.clone())
    }

    /// Watches exactly these machines from now on. Each comes with its name.
    pub fn watch_only(&self, wanted: Vec<(String, Remote)>) {
        let mut watches = self.watches.borrow_mut();
        for (_, (watch, _)) in
            watches.extract_if(.., |_, (watch, _)| wanted.iter().all(|(_, other)| *other != watch.other))
        {
            watch.give_up(true);
        }
        for (name, other) in wanted {
            let id = other.peer.id.clone();
            let start = || WorkerWatch::start(&self.machine, &name, other, &self.socket_dir);
            watches.entry(id).or_insert_with(start);
        }
    }

    /// Has the server ask a node's new worker for the pool's pages.
    pub async fn warm(&self, node: &str, pool: String, worker: u64) -> Result<Result<(), String>> {
        let socket = self.watch(node).ok_or_else(|| Error::new("it is not watched"))?.socket_for(worker)?;
        let (done, outcome) = oneshot::channel();
        self.warming.borrow_mut().push((socket.address.clone(), done));
        self.to_warm.borrow_mut().push((pool, socket.address.clone()));
        outcome.await.map_err(Error::new)
    }

    /// Passes the servers' load on to the other machines, and waits a moment for news of their workers.
    async fn exchange(&self, load: &BTreeMap<String, Load>) -> WorkerNews {
        self.all().iter().for_each(|watch| watch.note_load(load));
        let has_news = || {
            self.all().iter().any(|watch| watch.has_news())
                || *self.told.borrow() != self.workers()
                || !self.to_warm.borrow().is_empty()
        };
        let _ = tokio::time::timeout(EXCHANGE_EVERY, until(has_news)).await;
        self.all().iter().for_each(|watch| watch.note_told());
        self.told.replace(self.workers());
        WorkerNews { workers: self.workers(), to_warm: self.to_warm.take() }
    }

    fn workers(&self) -> BTreeMap<String, Workers> {
        let none = |pool: &String| (pool.clone(), Workers::default());
        let mut pools = self.pools.borrow().iter().map(none).collect();
        self.all().iter().for_each(|watch| watch.add_to(&mut pools));
        pools
    }

    fn all(&self) -> Vec<Rc<WorkerWatch>> {
        self.watches.borrow().values().map(|(watch, _)| watch.clone()).collect()
    }
}

/// A worker node's name and address, as [`RemoteWorkers::watch_only`] takes them.
pub fn worker_node(node: &NodeEntry) -> (String, Remote) {
    let peer = MachineId { id: node.id.clone(), role: MachineRole::Worker };
    (node.name.clone(), Remote { address: node.address.clone(), peer })
}

impl FurtherFront {
    fn watch_members(&self) {
        let first = (MachineId::first().id, self.membership.first.clone());
        let wanted = self.membership.members.borrow().nodes.iter().map(worker_node).chain([first]).collect();
        self.front.watch_only(wanted);
    }

    fn status(&self) -> NodesStatus {
        let error = self.membership.trouble.borrow().as_ref().map(Error::to_string);
        let state = if error.is_some() { MachineState::Away } else { MachineState::Up };
        let own = MachineStatus::of_this(&self.front.machine, state);
        let describe = |watch: &Rc<WorkerWatch>| {
            let error = watch.trouble.borrow().clone();
            let state = match watch.offered() {
                _ if error.is_some() => MachineState::Away,
                0 => MachineState::Starting,
                _ => MachineState::Up,
            };
            let (address, workers) = (Some(watch.other.address.clone()), Some(watch.offered()));
            let status = MachineStatus::new(&watch.name, watch.other.peer.role, state);
            MachineStatus { error, address, workers, ..status }
        };
        let mut machines: Vec<_> = self.front.all().iter().map(describe).collect();
        machines.sort_by(|one, other| one.name.cmp(&other.name));
        NodesStatus { own: MachineStatus { error, ..own }, machines }
    }
}

impl MemberHooks for FurtherFront {
    fn report(&self) -> MemberReport {
        MemberReport::default()
    }

    fn on_update(&self, _: bool) {
        self.watch_members();
    }

    fn on_disconnect(&self, cause: &Error) {
        if cause.is_final {
            self.front.watch_only(Vec::new());
        }
    }
}
