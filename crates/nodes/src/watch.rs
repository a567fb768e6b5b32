//! A front's side of another machine's workers. Each gets a unix socket here, which its pool takes for the worker.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{Endpoint, Protocol, ServerAddress};
use forecourt_control::{Load, Workers};
use tokio::time::sleep;

use crate::machine::{Machine, Other};
use crate::net::{Task, listen_local};
use crate::protocol::{Call, Offer, Offered, Usage};
use crate::trust::Role;

const CALL_AGAIN: Duration = Duration::from_millis(250);
const MAX_WORKERS: usize = 1024;

pub struct Watch {
    pub name: String,
    pub other: Other,
    /// Why its workers cannot be used.
    pub trouble: RefCell<Option<String>>,
    /// The first call has been neither answered nor given up.
    is_new: Cell<bool>,
    machine: Rc<Machine>,
    room: PathBuf,
    offer: RefCell<Offer>,
    /// The offer that the keeper was last told of, and what its servers have made of it.
    told: RefCell<Offer>,
    usage: RefCell<Usage>,
    places: RefCell<BTreeMap<u64, Place>>,
}

/// Dropping it removes the socket.
pub struct Place {
    pub address: ServerAddress,
    path: PathBuf,
    listener: Option<Task>,
}

impl Watch {
    /// It watches for as long as the task is kept.
    pub fn start(machine: &Rc<Machine>, name: &str, other: Other, room: &Path) -> (Rc<Self>, Task) {
        let (trouble, offer, told, usage, places) = Default::default();
        let (name, machine, room, is_new) = (name.into(), machine.clone(), room.into(), true.into());
        let watch = Rc::new(Self { name, other, trouble, is_new, machine, room, offer, told, usage, places });
        (watch.clone(), Task::spawn(watch.keep()))
    }

    pub fn offered(&self) -> usize {
        self.offer.borrow().workers.len()
    }

    /// A node's workers are named after it, in the same way on every front. So all agree on a sticky visitor's.
    pub fn add_to(&self, pools: &mut BTreeMap<String, Workers>) {
        let (offer, places) = (self.offer.borrow(), self.places.borrow());
        for (pool, workers) in pools {
            let entry = |worker: &Offered| {
                let is_first = self.other.peer.role == Role::First;
                let name =
                    if is_first { worker.name.clone() } else { format!("{}/{}", self.name, worker.name) };
                Some((name, places.get(&worker.id).filter(|_| worker.pool == *pool)?.address.clone()))
            };
            workers.ready.extend(offer.workers.iter().filter_map(entry));
            workers.more_expected |= self.is_new.get() || offer.expected.contains(pool);
        }
    }

    pub fn has_news(&self) -> bool {
        *self.told.borrow() != *self.offer.borrow()
    }

    pub fn note_told(&self) {
        self.told.replace(self.offer.borrow().clone());
    }

    /// The servers follow what the keeper was last told.
    pub fn note_load(&self, by_address: &BTreeMap<String, Load>) {
        let (told, offer) = (self.told.borrow(), self.offer.borrow());
        let mut loads = BTreeMap::new();
        self.places.borrow_mut().retain(|id, place| {
            let load = by_address.get(&place.address.to_string()).copied();
            let is_listed = told.workers.iter().chain(&offer.workers).any(|worker| worker.id == *id);
            let is_kept = is_listed || load.is_some_and(|load| load.active > 0);
            loads.extend(load.filter(|_| is_kept).map(|load| (*id, load)));
            is_kept
        });
        self.usage.replace(Usage { serial: told.serial, loads });
    }

    pub fn place_for(self: &Rc<Self>, worker: u64) -> io::Result<Place> {
        let path = self.room.join(format!("{:016x}.sock", fastrand::u64(..)));
        let address = ServerAddress { protocol: Protocol::Http, endpoint: Endpoint::Unix(path.clone()) };
        Ok(Place { listener: Some(self.listen(&path, worker)?), address, path })
    }

    /// In this order: a request that is cut off tries again at once, and must not find another way to the same machine.
    pub fn give_up(&self, is_gone: bool) {
        self.places.take();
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
            let (cause, is_gone) = match self.machine.call::<()>(&self.other, Call::Watch).await {
                Ok(((), line)) => {
                    let (patience, say) = (|| self.machine.timeout.get(), || self.usage.borrow().clone());
                    let ending = line.converse(patience, say, |offer| self.hear(offer)).await;
                    (ending.to_string(), ending.is_silence())
                }
                Err(error) => (error.to_string(), true),
            };
            if self.trouble.replace(Some(cause.clone())).is_none() {
                self.machine.log.warn(format_args!("the workers of {} are left out: {cause}", self.name));
            }
            self.give_up(is_gone);
            sleep(CALL_AGAIN).await;
        }
    }

    fn hear(self: &Rc<Self>, mut offer: Offer) {
        if self.trouble.take().is_some() | self.is_new.replace(false) {
            self.machine.log.info(format_args!("in touch with {}, at {}", self.name, self.other.address));
        }
        offer.workers.truncate(MAX_WORKERS);
        for worker in &offer.workers {
            if let Err(error) = self.open_place(worker.id) {
                self.machine.log.warn(format_args!("no socket for a worker of {}: {error}", self.name));
            }
        }
        self.offer.replace(offer);
    }

    fn open_place(self: &Rc<Self>, worker: u64) -> io::Result<()> {
        let mut places = self.places.borrow_mut();
        match places.get_mut(&worker) {
            Some(Place { listener: Some(_), .. }) => {}
            Some(place) => place.listener = Some(self.listen(&place.path, worker)?),
            None => drop(places.insert(worker, self.place_for(worker)?)),
        }
        Ok(())
    }

    fn listen(self: &Rc<Self>, path: &Path, worker: u64) -> io::Result<Task> {
        let watch = Rc::downgrade(self);
        listen_local(path, move |mut local| {
            let watch = watch.upgrade();
            async move {
                let Some(watch) = watch else { return };
                if watch.machine.tunnel(&mut local, &watch.other, Call::Worker(worker)).await.is_err() {
                    // Until the next offer, all its workers refuse outright, which costs a request no retry.
                    watch.places.borrow_mut().values_mut().for_each(|place| place.listener = None);
                }
            }
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
