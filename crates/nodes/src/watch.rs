//! A front's watch on the workers of one other machine. Each worker gets a unix socket on the front, which the pool
//! uses as that worker's address.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{Endpoint, Protocol, ServerAddress};
use forecourt_control::{Load, Workers};
use tokio::time::sleep;

use crate::machine::{Machine, Remote};
use crate::net::{OwnedTask, listen_local};
use crate::protocol::{FrontLoad, Offer, OfferedWorker, PeerCall};
use crate::trust::MachineRole;

const RECONNECT_AFTER: Duration = Duration::from_millis(250);
const MAX_WORKERS: usize = 1024;

/// The connection to one machine that offers workers, and the local sockets for them.
pub struct WorkerWatch {
    pub name: String,
    pub other: Remote,
    /// Why the machine's workers cannot be used.
    pub trouble: RefCell<Option<String>>,
    /// The first call has been neither answered nor given up.
    is_new: Cell<bool>,
    machine: Rc<Machine>,
    socket_dir: PathBuf,
    offer: RefCell<Offer>,
    /// The offer that the keeper was last told of.
    told: RefCell<Offer>,
    /// The load that this front reports to the machine.
    usage: RefCell<FrontLoad>,
    sockets: RefCell<BTreeMap<u64, ProxySocket>>,
}

/// The local socket that stands for one remote worker. Dropping it removes the socket.
pub struct ProxySocket {
    pub address: ServerAddress,
    path: PathBuf,
    listener: Option<OwnedTask>,
}

impl WorkerWatch {
    /// Starts watching a machine. The watch lasts for as long as the returned task is kept.
    pub fn start(
        machine: &Rc<Machine>,
        name: &str,
        other: Remote,
        socket_dir: &Path,
    ) -> (Rc<Self>, OwnedTask) {
        let (trouble, offer, told, usage, sockets) = Default::default();
        let (name, machine, socket_dir, is_new) =
            (name.into(), machine.clone(), socket_dir.into(), true.into());
        let watch =
            Rc::new(Self { name, other, trouble, is_new, machine, socket_dir, offer, told, usage, sockets });
        (watch.clone(), OwnedTask::spawn(watch.keep()))
    }

    /// How many workers the machine offers.
    pub fn offered(&self) -> usize {
        self.offer.borrow().workers.len()
    }

    /// Adds the offered workers to their pools. A node's workers are named after it in the same way on every front,
    /// so all fronts send a sticky visitor to the same worker.
    pub fn add_to(&self, pools: &mut BTreeMap<String, Workers>) {
        let (offer, sockets) = (self.offer.borrow(), self.sockets.borrow());
        for (pool, workers) in pools {
            let entry = |worker: &OfferedWorker| {
                let is_first = self.other.peer.role == MachineRole::First;
                let name =
                    if is_first { worker.name.clone() } else { format!("{}/{}", self.name, worker.name) };
                Some((name, sockets.get(&worker.id).filter(|_| worker.pool == *pool)?.address.clone()))
            };
            workers.ready.extend(offer.workers.iter().filter_map(entry));
            workers.more_expected |= self.is_new.get() || offer.expected.contains(pool);
        }
    }

    /// Whether the offer has changed since the keeper was last told.
    pub fn has_news(&self) -> bool {
        *self.told.borrow() != *self.offer.borrow()
    }

    /// Records that the keeper has been told of the current offer.
    pub fn note_told(&self) {
        self.told.replace(self.offer.borrow().clone());
    }

    /// Takes the load of this front's servers, which have applied the offer that the keeper was last told of. It
    /// removes the sockets of withdrawn workers that are idle.
    pub fn note_load(&self, by_address: &BTreeMap<String, Load>) {
        let (told, offer) = (self.told.borrow(), self.offer.borrow());
        let mut loads = BTreeMap::new();
        self.sockets.borrow_mut().retain(|id, socket| {
            let load = by_address.get(&socket.address.to_string()).copied();
            let is_listed = told.workers.iter().chain(&offer.workers).any(|worker| worker.id == *id);
            let is_kept = is_listed || load.is_some_and(|load| load.active > 0);
            loads.extend(load.filter(|_| is_kept).map(|load| (*id, load)));
            is_kept
        });
        self.usage.replace(FrontLoad { serial: told.serial, loads });
    }

    /// Makes a new local socket that leads to the worker with this ID.
    pub fn socket_for(self: &Rc<Self>, worker: u64) -> io::Result<ProxySocket> {
        let path = self.socket_dir.join(format!("{:016x}.sock", fastrand::u64(..)));
        let address = ServerAddress { protocol: Protocol::Http, endpoint: Endpoint::Unix(path.clone()) };
        Ok(ProxySocket { listener: Some(self.listen(&path, worker)?), address, path })
    }

    /// Forgets the machine's workers, and with `is_gone` also cuts the tunnels to them. The sockets go first: a
    /// request that is cut off tries again at once, and must not find another way to the same machine.
    pub fn give_up(&self, is_gone: bool) {
        self.sockets.take();
        self.offer.take();
        self.told.take();
        self.usage.take();
        self.is_new.set(false);
        if is_gone {
            self.machine.tunnels.cut(|tag| tag.peer == self.other.peer.id && !tag.is_inbound);
        }
    }

    async fn keep(self: Rc<Self>) {
        loop {
            let (cause, is_gone) = match self.machine.call::<()>(&self.other, PeerCall::Watch).await {
                Ok(((), conn)) => {
                    let (max_wait, current) = (&self.machine.timeout, || self.usage.borrow().clone());
                    let ending = conn.sync_state(max_wait, current, |offer| self.on_update(offer)).await;
                    (ending.to_string(), ending.is_silence())
                }
                Err(error) => (error.to_string(), true),
            };
            if self.trouble.replace(Some(cause.clone())).is_none() {
                self.machine.log.warn(format_args!("the workers of {} are left out: {cause}", self.name));
            }
            self.give_up(is_gone);
            sleep(RECONNECT_AFTER).await;
        }
    }

    fn on_update(self: &Rc<Self>, mut offer: Offer) {
        if self.trouble.take().is_some() | self.is_new.replace(false) {
            self.machine.log.info(format_args!("in touch with {}, at {}", self.name, self.other.address));
        }
        offer.workers.truncate(MAX_WORKERS);
        for worker in &offer.workers {
            if let Err(error) = self.open_socket(worker.id) {
                self.machine.log.warn(format_args!("no socket for a worker of {}: {error}", self.name));
            }
        }
        self.offer.replace(offer);
    }

    fn open_socket(self: &Rc<Self>, worker: u64) -> io::Result<()> {
        let mut sockets = self.sockets.borrow_mut();
        match sockets.get_mut(&worker) {
            Some(ProxySocket { listener: Some(_), .. }) => {}
            Some(socket) => socket.listener = Some(self.listen(&socket.path, worker)?),
            None => drop(sockets.insert(worker, self.socket_for(worker)?)),
        }
        Ok(())
    }

    fn listen(self: &Rc<Self>, path: &Path, worker: u64) -> io::Result<OwnedTask> {
        let watch = Rc::downgrade(self);
        listen_local(path, move |mut local| {
            let watch = watch.upgrade();
            async move {
                let Some(watch) = watch else { return };
                if watch.machine.tunnel(&mut local, &watch.other, PeerCall::Worker(worker)).await.is_err() {
                    // Until the next offer, all of the machine's sockets refuse connections, which uses up none of a
                    // request's retries.
                    watch.sockets.borrow_mut().values_mut().for_each(|socket| socket.listener = None);
                }
            }
        })
    }
}

impl Drop for ProxySocket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
