//! The first machine: it admits and revokes members, and has what their workers need.

mod calls;
mod export;
mod operator;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{FrontRole, NodesPlan};
use forecourt_control::{Listeners, Sockets};
use forecourt_keeper::{Assignment, CONTROL_SOCKET, NODES_FOLDER, Refusal};
use forecourt_runtime::Log;
use serde_json::json;
use tokio::net::TcpListener;

pub use operator::{Question, Welcome};

use crate::front::{Front, worker_node};
use crate::machine::Machine;
use crate::net::{Task, keep_accepting};
use crate::orders::until;
use crate::presence::Presence;
use crate::protocol::{Attendance, Directory, Listed, Members, Releases};
use crate::store::{self, aside};
use crate::trust::{Authority, Credentials, LIFETIME, Member, Peer, Register, Role, fingerprint, hex};
use crate::{Error, Packager, Result, now};

pub struct First {
    pub front: Rc<Front>,
    machine: Rc<Machine>,
    authority: Authority,
    packager: &'static dyn Packager,
    register: RefCell<Register>,
    register_file: PathBuf,
    /// Held while the register is being changed.
    turn: tokio::sync::Mutex<()>,
    control: PathBuf,
    plan: RefCell<NodesPlan>,
    releases: RefCell<Releases>,
    /// The members that are in touch.
    present: Presence<Attendance>,
    /// The nodes that keep their release until their turn has come.
    held_back: RefCell<BTreeSet<String>>,
    /// As bound, which tells the port where the plan left it open.
    address: Cell<Option<SocketAddr>>,
    listener: RefCell<Option<Task>>,
}

impl First {
    /// It blocks.
    pub fn open(
        assignment: &Assignment,
        plan: &NodesPlan,
        log: Log,
        packager: &'static dyn Packager,
    ) -> Result<Rc<Self>> {
        let folder = assignment.state_dir.join(NODES_FOLDER);
        let authority = Authority::open(&folder.join("authority.json"), now())?;
        let machine = Machine::new(Credentials::of(authority.identity_for(&Peer::first(), now())?)?, log);
        let register_file = folder.join("register.json");
        let (turn, releases, present, held_back, address, listener) = Default::default();
        Ok(Rc::new(Self {
            front: Front::new(&machine, assignment),
            register: store::load::<Register>(&register_file)?.unwrap_or_default().into(),
            control: assignment.state_dir.join(CONTROL_SOCKET),
            plan: plan.clone().into(),
            machine,
            authority,
            packager,
            register_file,
            turn,
            releases,
            present,
            held_back,
            address,
            listener,
        }))
    }

    /// `starts` has a number for each pool, which changes when its workers are started afresh.
    pub fn follow(self: &Rc<Self>, plan: &NodesPlan, starts: &BTreeMap<String, u64>) -> Result<()> {
        if let FrontRole::First { listen } = plan.part
            && (self.address.get().is_none() || plan.part != self.plan.borrow().part)
        {
            self.listen(listen)?;
        }
        let release = |export: &forecourt_config::PoolExport| {
            let (pool, all) = (&export.group.name, json!([starts.get(&export.group.name), export]));
            (pool.clone(), hex(&fingerprint(all.to_string().as_bytes())[..6]))
        };
        let releases: Releases = plan.exports.iter().map(release).collect();
        if self.releases.replace(releases.clone()) != releases {
            let is_node = |id: &String| self.member(id).is_ok_and(|member| member.role == Role::Worker);
            self.held_back.replace(self.present.ids().into_iter().filter(is_node).collect());
        }
        self.plan.replace(plan.clone());
        self.machine.timeout.set(plan.timeout);
        self.machine.offering.set_open(plan.pools.iter().cloned().collect());
        self.follow_register();
        Ok(())
    }

    /// Says what became of the next node, or nothing if none is left.
    pub async fn roll_next(self: Rc<Self>) -> Result<Option<String>, Refusal> {
        let named = |id: &String| Some((self.member(id).ok()?.name, id.clone()));
        let Some((name, id)) = self.held_back.borrow().iter().filter_map(named).min() else {
            return Ok(None);
        };
        self.held_back.borrow_mut().remove(&id);
        let wanted = self.releases.borrow().clone();
        let outcome = || match self.present.said_by(&id) {
            None => Some(Ok(format!("{name} has gone, and catches up before it gets requests again."))),
            Some(said) if said.releases == wanted => Some(Ok(format!("Replaced the workers of {name}."))),
            Some(said) => {
                let (_, cause) = said.failure.as_ref().filter(|(failed, _)| *failed == wanted)?;
                Some(Err(Refusal::failed(format!("{name} cannot start the new release: {cause}"))))
            }
        };
        until(|| outcome().is_some()).await;
        outcome().transpose()
    }

    fn listen(self: &Rc<Self>, address: SocketAddr) -> Result<()> {
        let (sockets, _) = Sockets::bind(&Listeners::only(address), Vec::new()).map_err(Error::new)?;
        let listener = std::net::TcpListener::from(sockets.descriptors()?.remove(0));
        listener.set_nonblocking(true)?;
        let (address, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
        self.machine.log.info(format_args!("listening for the cluster's machines on {address}"));
        self.address.set(Some(address));
        let (first, also) = (self.clone(), self.clone());
        let accepting = keep_accepting(
            listener,
            move || first.renewed().acceptor.clone(),
            move |caller| also.clone().answer(caller),
        );
        self.listener.replace(Some(Task::spawn(accepting)));
        Ok(())
    }

    /// Members keep calling, so this is asked for often enough.
    fn renewed(&self) -> Rc<Credentials> {
        let age = (now() + LIFETIME).abs_diff(self.machine.credentials().expires);
        if age >= self.plan.borrow().renew_every.as_secs() {
            match self.authority.identity_for(&Peer::first(), now()).and_then(Credentials::of) {
                Ok(credentials) => drop(self.machine.credentials.replace(Rc::new(credentials))),
                Err(error) => {
                    self.machine.log.warn(format_args!("the certificate could not be renewed: {error}"))
                }
            }
        }
        self.machine.credentials()
    }

    fn member(&self, id: &str) -> Result<Member> {
        self.register.borrow().member(id).cloned()
    }

    /// It takes effect once it is on disk.
    async fn change<T>(&self, change: impl FnOnce(&mut Register) -> Result<T>) -> Result<T> {
        let _turn = self.turn.lock().await;
        let mut register = self.register.borrow().clone();
        let outcome = change(&mut register)?;
        if register != *self.register.borrow() {
            let path = self.register_file.clone();
            self.register.replace(aside(move || store::save(&path, &register).map(|()| register)).await?);
            self.follow_register();
        }
        Ok(outcome)
    }

    fn follow_register(&self) {
        self.front.watch_only(self.members().nodes.iter().map(worker_node).collect());
        self.machine.tunnels.cut(|tag| self.member(&tag.peer).is_err());
    }

    fn members(&self) -> Members {
        let register = self.register.borrow();
        let listed = |(id, member): (&String, &Member)| {
            Some(Listed { id: id.clone(), name: member.name.clone(), address: member.address.clone()? })
        };
        Members {
            nodes: register.members.iter().filter_map(listed).collect(),
            revoked: register.revoked.keys().cloned().collect(),
        }
    }

    fn directory_for(&self, id: &str) -> Directory {
        let plan = self.plan.borrow();
        Directory {
            members: self.members(),
            releases: Some(self.releases.borrow().clone()).filter(|_| !self.held_back.borrow().contains(id)),
            complaint: self.front.watch(id).and_then(|watch| watch.trouble.borrow().clone()),
            timeout: plan.timeout,
            renew_every: plan.renew_every.max(Duration::from_secs(1)),
        }
    }
}
