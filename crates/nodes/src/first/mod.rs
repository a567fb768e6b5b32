//! The link of the first machine. It lets members join and revokes them, and has what their workers need.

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
use forecourt_control::{Assignment, ControlError, Listeners, Sockets};
use forecourt_keeper::{CONTROL_SOCKET, NODES_FOLDER};
use serde_json::json;
use tokio::net::TcpListener;

pub use operator::{NewInvitation, NodesCommand};

use crate::front::{RemoteWorkers, worker_node};
use crate::machine::Machine;
use crate::net::{OwnedTask, keep_accepting};
use crate::orders::{LinkProcess, until};
use crate::peer_table::PeerTable;
use crate::protocol::{ClusterView, MemberReport, Members, NodeEntry, Releases};
use crate::store::{self, in_thread};
use crate::trust::{
    ClusterCa, Credentials, LIFETIME, MachineId, MachineRole, MemberRecord, Registry, fingerprint, hex,
};
use crate::{Error, Packager, Result, now};

/// The state of the first machine's link.
pub struct FirstMachine {
    pub front: Rc<RemoteWorkers>,
    machine: Rc<Machine>,
    authority: ClusterCa,
    packager: &'static dyn Packager,
    registry: RefCell<Registry>,
    registry_file: PathBuf,
    /// Held while the registry is being changed.
    changing: tokio::sync::Mutex<()>,
    control: PathBuf,
    plan: RefCell<NodesPlan>,
    releases: RefCell<Releases>,
    /// The members that are connected, with their last reports.
    connected: PeerTable<MemberReport>,
    /// The IDs of the nodes that keep their old release until their turn has come.
    held_back: RefCell<BTreeSet<String>>,
    /// The listener's address as it is bound, which tells the port where the plan has port 0.
    address: Cell<Option<SocketAddr>>,
    listener: RefCell<Option<OwnedTask>>,
}

impl FirstMachine {
    /// Loads the authority and the registry, or makes them. It blocks.
    pub fn open(assignment: &Assignment, plan: &NodesPlan, process: &LinkProcess) -> Result<Rc<Self>> {
        let dir = assignment.state_dir.join(NODES_FOLDER);
        let authority = ClusterCa::open(&dir.join("authority.json"), now())?;
        let identity = authority.identity_for(&MachineId::first(), now())?;
        let machine = Machine::new(Credentials::of(identity)?, process.log.clone());
        let registry_file = dir.join("register.json");
        let (changing, releases, connected, held_back, address, listener) = Default::default();
        Ok(Rc::new(Self {
            front: RemoteWorkers::new(&machine, assignment),
            registry: store::load::<Registry>(&registry_file)?.unwrap_or_default().into(),
            control: assignment.state_dir.join(CONTROL_SOCKET),
            plan: plan.clone().into(),
            machine,
            authority,
            packager: process.packager,
            registry_file,
            changing,
            releases,
            connected,
            held_back,
            address,
            listener,
        }))
    }

    /// Applies a plan. `starts` has a number for each pool, which changes when its workers are started afresh.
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
            let is_node =
                |id: &String| self.member(id).is_ok_and(|member| member.role == MachineRole::Worker);
            self.held_back.replace(self.connected.ids().into_iter().filter(is_node).collect());
        }
        self.plan.replace(plan.clone());
        self.machine.timeout.set(plan.timeout);
        self.machine.offering.set_open(plan.pools.iter().cloned().collect());
        self.follow_registry();
        Ok(())
    }

    /// Lets the next node change to the current release, and waits for that. It returns a line of progress, or `None`
    /// if no node is left.
    pub async fn roll_next(self: Rc<Self>) -> Result<Option<String>, ControlError> {
        let named = |id: &String| Some((self.member(id).ok()?.name, id.clone()));
        let Some((name, id)) = self.held_back.borrow().iter().filter_map(named).min() else {
            return Ok(None);
        };
        self.held_back.borrow_mut().remove(&id);
        let wanted = self.releases.borrow().clone();
        let outcome = || match self.connected.report_of(&id) {
            None => Some(Ok(format!("{name} has gone, and catches up before it gets requests again."))),
            Some(reported) if reported.releases == wanted => {
                Some(Ok(format!("Replaced the workers of {name}.")))
            }
            Some(reported) => {
                let (_, cause) = reported.failure.as_ref().filter(|(failed, _)| *failed == wanted)?;
                Some(Err(ControlError::failed(format!("{name} cannot start the new release: {cause}"))))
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
        let acceptor = move || first.renewed().acceptor.clone();
        let accepting = keep_accepting(listener, acceptor, move |caller| also.clone().answer(caller));
        self.listener.replace(Some(OwnedTask::spawn(accepting)));
        Ok(())
    }

    /// This machine's credentials, renewed first if that is due. It needs no timer, because connected members cause
    /// frequent calls.
    fn renewed(&self) -> Rc<Credentials> {
        let age = (now() + LIFETIME).abs_diff(self.machine.credentials().expires);
        if age >= self.plan.borrow().renew_every.as_secs() {
            match self.authority.identity_for(&MachineId::first(), now()).and_then(Credentials::of) {
                Ok(credentials) => drop(self.machine.credentials.replace(Rc::new(credentials))),
                Err(error) => {
                    self.machine.log.warn(format_args!("the certificate could not be renewed: {error}"))
                }
            }
        }
        self.machine.credentials()
    }

    fn member(&self, id: &str) -> Result<MemberRecord> {
        self.registry.borrow().member(id).cloned()
    }

    /// Changes the registry. The change takes effect once it is on disk.
    async fn change<T>(&self, change: impl FnOnce(&mut Registry) -> Result<T>) -> Result<T> {
        let _lock = self.changing.lock().await;
        let mut registry = self.registry.borrow().clone();
        let outcome = change(&mut registry)?;
        if registry != *self.registry.borrow() {
            let path = self.registry_file.clone();
            self.registry.replace(in_thread(move || store::save(&path, &registry).map(|()| registry)).await?);
            self.follow_registry();
        }
        Ok(outcome)
    }

    fn follow_registry(&self) {
        self.front.watch_only(self.members().nodes.iter().map(worker_node).collect());
        self.machine.tunnels.cut(|tag| self.member(&tag.peer).is_err());
    }

    fn members(&self) -> Members {
        let registry = self.registry.borrow();
        let listed = |(id, member): (&String, &MemberRecord)| {
            Some(NodeEntry { id: id.clone(), name: member.name.clone(), address: member.address.clone()? })
        };
        Members {
            nodes: registry.members.iter().filter_map(listed).collect(),
            revoked: registry.revoked.keys().cloned().collect(),
        }
    }

    fn view_for(&self, id: &str) -> ClusterView {
        let plan = self.plan.borrow();
        ClusterView {
            members: self.members(),
            releases: (!self.held_back.borrow().contains(id)).then(|| self.releases.borrow().clone()),
            complaint: self.front.watch(id).and_then(|watch| watch.trouble.borrow().clone()),
            timeout: plan.timeout,
            renew_every: plan.renew_every.max(Duration::from_secs(1)),
        }
    }
}
