//! The link of a front, be it the first machine or a further one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{FrontRole, NodesPlan, ServerAddress};
use forecourt_control::{Load, Workers};
use forecourt_keeper::{Assignment, LinkOrder, NODES_FOLDER, News, Order, Refusal, User};
use forecourt_runtime::Log;
use tokio::sync::oneshot;

use crate::Packager;
use crate::attend::{Attendant, Attentive};
use crate::first::First;
use crate::machine::{Machine, Other};
use crate::net::Task;
use crate::orders::{self, Process, Reply, out_of_turn, until};
use crate::protocol::{Attendance, Listed};
use crate::trust::{Peer, Role};
use crate::watch::Watch;
use crate::{Error, MachineStatus, Result, State, Status};

/// Nodes hear this often what the servers here have under way.
const EXCHANGE_EVERY: Duration = Duration::from_millis(200);

type Warmed = oneshot::Sender<Result<(), String>>;

/// The workers of other machines.
pub struct Front {
    pub machine: Rc<Machine>,
    room: PathBuf,
    pools: RefCell<Vec<String>>,
    /// By id.
    watches: RefCell<BTreeMap<String, (Rc<Watch>, Task)>>,
    told: RefCell<BTreeMap<String, Workers>>,
    to_warm: RefCell<Vec<(String, ServerAddress)>>,
    warming: RefCell<Vec<(ServerAddress, Warmed)>>,
}

enum Link {
    First(Rc<First>),
    Further(Rc<Further>, #[expect(dead_code, reason = "it runs while it is kept")] Task),
}

struct Further {
    front: Rc<Front>,
    attendant: Rc<Attendant>,
}

/// `forecourt front-link`.
pub fn run(packager: &'static dyn Packager) -> Result<(), Refusal> {
    let mut link: Option<Link> = None;
    orders::obey(|process, order| match (order, &link) {
        (Order::Link(LinkOrder::Follow(assignment)), _) => {
            follow(&mut link, &assignment, &process.log, packager).map(Reply::now)
        }
        (order, Some(link)) => link.carry_out(process, order),
        (_, None) => Err(out_of_turn()),
    })
}

fn follow(
    link: &mut Option<Link>,
    assignment: &Assignment,
    log: &Log,
    packager: &'static dyn Packager,
) -> Result<(), Refusal> {
    let mut plan: NodesPlan = serde_json::from_value(assignment.plan.clone()).map_err(Refusal::failed)?;
    // A node does not have the pool's `env_file`, so it gets that file's variables as part of `env`.
    for crew in plan.exports.iter_mut().map(|export| &mut export.group) {
        plan.private_paths.extend(crew.launch.env_file.take());
        for (name, value) in assignment.secrets.get(&crew.name).into_iter().flatten() {
            crew.launch.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
    let folder = assignment.state_dir.join(NODES_FOLDER);
    if link.is_none() {
        User::other(assignment.user.as_deref())?.map(|user| user.assume()).transpose()?;
    }
    match (&plan.part, &*link) {
        (FrontRole::First { .. }, Some(Link::First(first))) => first.follow(&plan, &assignment.releases)?,
        (FrontRole::First { .. }, None) => {
            let first = First::open(assignment, &plan, log.clone(), packager)?;
            first.follow(&plan, &assignment.releases)?;
            *link = Some(Link::First(first));
        }
        (FrontRole::Front { first }, Some(Link::Further(further, _)))
            if further.attendant.first.address == *first => {}
        (FrontRole::Front { first }, old @ (None | Some(Link::Further(..)))) => {
            let attendant = Attendant::open(&folder, &folder, (first, Role::Front), log.clone())?;
            old.iter().for_each(|old| old.front().watch_only(Vec::new()));
            let further = Rc::new(Further { front: Front::new(&attendant.machine, assignment), attendant });
            further.watch_members();
            let kept = further.clone();
            *link = Some(Link::Further(
                further,
                Task::spawn(async move { kept.attendant.keep(None, &*kept).await }),
            ));
        }
        _ => {
            return Err(Refusal::usage(
                "changing between `listen` and `first` in [nodes] takes a stop and a start",
            ));
        }
    }
    link.iter().for_each(|link| drop(link.front().pools.replace(plan.pools.clone())));
    Ok(())
}

impl Link {
    fn front(&self) -> &Rc<Front> {
        match self {
            Self::First(first) => &first.front,
            Self::Further(further, _) => &further.front,
        }
    }

    fn carry_out(&self, process: &Rc<Process>, order: Order) -> Result<Reply, Refusal> {
        let (front, process) = (self.front().clone(), process.clone());
        let offering = &self.front().machine.offering;
        Ok(match (order, self) {
            (Order::Roster(roster), _) => {
                offering.set_roster(&roster);
                Reply::now(())
            }
            (Order::Load, _) => Reply::now(offering.load()),
            (Order::Stop, _) => Reply::later(async move {
                front.machine.offering.set_open([].into());
                until(|| front.machine.offering.is_idle()).await;
                process.end.notify_one();
                Ok(())
            }),
            (Order::Link(LinkOrder::Exchange(load)), _) => {
                Reply::later(async move { Ok(front.exchange(&load).await) })
            }
            (Order::Link(LinkOrder::Warmed(address, outcome)), _) => {
                let waiting = front.warming.borrow_mut().extract_if(.., |(own, _)| *own == address).next();
                Reply::now(waiting.is_some_and(|(_, waiting)| waiting.send(outcome).is_ok()))
            }
            (Order::Link(LinkOrder::Roll), Self::First(first)) => Reply::later(first.clone().roll_next()),
            (Order::Link(LinkOrder::Operator(question)), Self::First(first)) => {
                Reply::later(first.clone().answer_operator(question))
            }
            (Order::Link(LinkOrder::Status), Self::First(first)) => Reply::now(first.status()),
            (Order::Link(LinkOrder::Roll), _) => Reply::now(()),
            (Order::Link(LinkOrder::Operator(_)), _) => {
                return Err(Refusal::usage("only the first machine can do this"));
            }
            (Order::Link(LinkOrder::Status), Self::Further(further, _)) => Reply::now(further.status()),
            _ => return Err(out_of_turn()),
        })
    }
}

impl Front {
    pub fn new(machine: &Rc<Machine>, assignment: &Assignment) -> Rc<Self> {
        let (pools, watches, told, to_warm, warming) = Default::default();
        Rc::new(Self {
            machine: machine.clone(),
            room: assignment.room.clone(),
            pools,
            watches,
            told,
            to_warm,
            warming,
        })
    }

    pub fn watch(&self, id: &str) -> Option<Rc<Watch>> {
        self.watches.borrow().get(id).map(|(watch, _)| watch.clone())
    }

    /// With their names.
    pub fn watch_only(&self, wanted: Vec<(String, Other)>) {
        let mut watches = self.watches.borrow_mut();
        for (_, (watch, _)) in
            watches.extract_if(.., |_, (watch, _)| wanted.iter().all(|(_, other)| *other != watch.other))
        {
            watch.give_up(true);
        }
        for (name, other) in wanted {
            let id = other.peer.id.clone();
            watches.entry(id).or_insert_with(|| Watch::start(&self.machine, &name, other, &self.room));
        }
    }

    /// Has the server ask a node's new worker for the pool's pages.
    pub async fn warm(&self, node: &str, pool: String, worker: u64) -> Result<Result<(), String>> {
        let place = self.watch(node).ok_or_else(|| Error::new("it is not watched"))?.place_for(worker)?;
        let (done, outcome) = oneshot::channel();
        self.warming.borrow_mut().push((place.address.clone(), done));
        self.to_warm.borrow_mut().push((pool, place.address.clone()));
        outcome.await.map_err(Error::new)
    }

    async fn exchange(&self, load: &BTreeMap<String, Load>) -> News {
        self.all().iter().for_each(|watch| watch.note_load(load));
        let has_news = || {
            self.all().iter().any(|watch| watch.has_news())
                || *self.told.borrow() != self.workers()
                || !self.to_warm.borrow().is_empty()
        };
        let _ = tokio::time::timeout(EXCHANGE_EVERY, until(has_news)).await;
        self.all().iter().for_each(|watch| watch.note_told());
        self.told.replace(self.workers());
        News { workers: self.workers(), to_warm: self.to_warm.take() }
    }

    fn workers(&self) -> BTreeMap<String, Workers> {
        let none = |pool: &String| (pool.clone(), Workers { ready: Vec::new(), more_expected: false });
        let mut pools = self.pools.borrow().iter().map(none).collect();
        self.all().iter().for_each(|watch| watch.add_to(&mut pools));
        pools
    }

    fn all(&self) -> Vec<Rc<Watch>> {
        self.watches.borrow().values().map(|(watch, _)| watch.clone()).collect()
    }
}

pub fn worker_node(node: &Listed) -> (String, Other) {
    let peer = Peer { id: node.id.clone(), role: Role::Worker };
    (node.name.clone(), Other { address: node.address.clone(), peer })
}

impl Further {
    fn watch_members(&self) {
        let first = (Peer::first().id, self.attendant.first.clone());
        self.front.watch_only(
            self.attendant.members.borrow().nodes.iter().map(worker_node).chain([first]).collect(),
        );
    }

    fn status(&self) -> Status {
        let error = self.attendant.trouble.borrow().as_ref().map(Error::to_string);
        let own = MachineStatus::of_this(
            &self.front.machine,
            if error.is_some() { State::Away } else { State::Up },
        );
        let describe = |watch: &Rc<Watch>| {
            let error = watch.trouble.borrow().clone();
            let state = match watch.offered() {
                _ if error.is_some() => State::Away,
                0 => State::Starting,
                _ => State::Up,
            };
            let (address, workers) = (Some(watch.other.address.clone()), Some(watch.offered()));
            MachineStatus {
                error,
                address,
                workers,
                ..MachineStatus::new(&watch.name, watch.other.peer.role, state)
            }
        };
        let mut machines: Vec<_> = self.front.all().iter().map(describe).collect();
        machines.sort_by(|one, other| one.name.cmp(&other.name));
        Status { own: MachineStatus { error, ..own }, machines }
    }
}

impl Attentive for Further {
    fn attendance(&self) -> Attendance {
        Attendance::default()
    }

    fn hear(&self, _: bool) {
        self.watch_members();
    }

    fn lose_touch(&self, cause: &Error) {
        if cause.is_final {
            self.front.watch_only(Vec::new());
        }
    }
}
