//! Offering this machine's workers to the fronts on other machines.
//!
//! Each front watches the offer and reports its load. A withdrawn worker counts as busy until every front has seen
//! the withdrawal and has finished its requests.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use forecourt_config::{Endpoint, ServerAddress};
use forecourt_control::{Load, Roster};

use crate::machine::Machine;
use crate::net::{PeerConn, TunnelTag, connect_local};
use crate::peer_table::PeerTable;
use crate::protocol::{FrontLoad, Offer, OfferedWorker};
use crate::trust::MachineId;
use crate::{Error, Result};

/// This machine's workers, and what each front reports of them.
#[derive(Default)]
pub struct Offering {
    workers: RefCell<Vec<LocalWorker>>,
    /// The pools whose workers are offered.
    open: RefCell<BTreeSet<String>>,
    expected: RefCell<BTreeSet<String>>,
    serial: Cell<u64>,
    /// The fronts that watch the offer, with their last reports.
    fronts: PeerTable<FrontLoad>,
}

struct LocalWorker {
    offered: OfferedWorker,
    address: ServerAddress,
    stage: OfferStage,
}

#[derive(Clone, Copy, PartialEq)]
enum OfferStage {
    /// The worker is being warmed, and only the front that warms it knows its ID.
    Warming,
    /// The worker is ready, but its pool was closed, and it may not have found its database again.
    Unprobed,
    Offered,
    /// The worker has left the roster. It is remembered until no front has a request there.
    Withdrawn,
}

impl Offering {
    /// Offers the roster's new workers, and withdraws those that it no longer has.
    pub fn set_roster(&self, roster: &Roster) {
        let ready =
            || roster.workers.iter().flat_map(|(pool, all)| all.ready.iter().map(move |one| (pool, one)));
        let mut workers = self.workers.borrow_mut();
        for worker in workers.iter_mut().filter(|worker| worker.is_ready()) {
            if ready().all(|(_, (_, address))| *address != worker.address) {
                worker.stage = OfferStage::Withdrawn;
                self.serial.update(|serial| serial + 1);
            }
        }
        for (pool, (name, address)) in ready() {
            if !workers.iter().any(|worker| worker.is_ready() && worker.address == *address) {
                let stage = if self.is_open(pool) { OfferStage::Offered } else { OfferStage::Unprobed };
                workers.push(LocalWorker::new(pool, name, address, stage));
            }
        }
        let expected = roster.workers.iter().filter(|(_, workers)| workers.more_expected);
        self.expected.replace(expected.map(|(pool, _)| pool.clone()).collect());
        workers.retain(|worker| worker.stage != OfferStage::Withdrawn || self.load_of(worker).active > 0);
    }

    /// Whether this pool's workers are offered.
    pub fn is_open(&self, pool: &str) -> bool {
        self.open.borrow().contains(pool)
    }

    /// Offers the workers of exactly these pools from now on.
    pub fn set_open(&self, pools: BTreeSet<String>) {
        for worker in self.workers.borrow_mut().iter_mut() {
            if worker.stage == OfferStage::Offered && !pools.contains(&worker.offered.pool) {
                worker.stage = OfferStage::Unprobed;
                self.serial.update(|serial| serial + 1);
            }
        }
        self.open.replace(pools);
    }

    /// The workers of open pools that are offered once they have passed a probe.
    pub fn unprobed(&self) -> Vec<(OfferedWorker, ServerAddress)> {
        let is_due = |worker: &&LocalWorker| {
            worker.stage == OfferStage::Unprobed && self.is_open(&worker.offered.pool)
        };
        let workers = self.workers.borrow();
        workers.iter().filter(is_due).map(|one| (one.offered.clone(), one.address.clone())).collect()
    }

    /// Offers a worker that has passed its probe, if its pool is still open.
    pub fn mark_healthy(&self, id: u64) {
        for worker in self.workers.borrow_mut().iter_mut().filter(|worker| worker.offered.id == id) {
            if worker.stage == OfferStage::Unprobed && self.is_open(&worker.offered.pool) {
                worker.stage = OfferStage::Offered;
            }
        }
    }

    /// Lets a worker that is not ready yet be reached, by the id that `work` is given.
    pub async fn warming<T>(
        &self,
        pool: &str,
        address: &ServerAddress,
        work: impl AsyncFnOnce(u64) -> T,
    ) -> T {
        let worker = LocalWorker::new(pool, "", address, OfferStage::Warming);
        let id = worker.offered.id;
        self.workers.borrow_mut().push(worker);
        let outcome = work(id).await;
        self.workers.borrow_mut().retain(|worker| worker.offered.id != id);
        outcome
    }

    /// What the fronts are told now.
    pub fn offer(&self) -> Offer {
        let workers = self.workers.borrow();
        let offered = workers.iter().filter(|worker| worker.stage == OfferStage::Offered);
        Offer {
            serial: self.serial.get(),
            workers: offered.map(|worker| worker.offered.clone()).collect(),
            expected: &*self.expected.borrow() & &*self.open.borrow(),
        }
    }

    /// The load of each worker by address, summed over all fronts, as a server would report it to the keeper.
    pub fn load(&self) -> BTreeMap<String, Load> {
        let workers = self.workers.borrow();
        workers.iter().map(|worker| (worker.address.to_string(), self.load_of(worker))).collect()
    }

    /// Whether no front has a request at any worker, apart from event streams.
    pub fn is_idle(&self) -> bool {
        self.load().values().all(|load| load.active <= load.streams)
    }

    /// Whether every front has applied the last withdrawal.
    pub fn is_known_to_all(&self) -> bool {
        self.fronts.each(|usage| usage.serial).into_iter().all(|serial| serial >= self.serial.get())
    }

    /// Whether the first machine's pools have some of these workers.
    pub fn is_used_by_first(&self) -> bool {
        self.fronts
            .report_of(&MachineId::first().id)
            .is_some_and(|usage| self.offer().workers.iter().any(|one| usage.loads.contains_key(&one.id)))
    }

    fn load_of(&self, worker: &LocalWorker) -> Load {
        let mut sum = Load::default();
        let load_at = |usage: &FrontLoad| {
            (usage.serial, usage.loads.get(&worker.offered.id).copied().unwrap_or_default())
        };
        for (serial, load) in self.fronts.each(load_at) {
            // A front that has not heard of the withdrawal may send a request at any moment.
            let is_behind = worker.stage != OfferStage::Offered && serial < self.serial.get();
            sum.active = sum.active.saturating_add(load.active.saturating_add(is_behind.into()));
            sum.streams = sum.streams.saturating_add(load.streams);
            sum.requests = sum.requests.saturating_add(load.requests);
            sum.unanswered_probes = sum.unanswered_probes.max(load.unanswered_probes);
            let timeouts = if load.is_down { 0 } else { load.timeouts_in_a_row };
            sum.timeouts_in_a_row = sum.timeouts_in_a_row.saturating_add(timeouts);
        }
        sum
    }

    /// The pool and the endpoint of the worker with this ID.
    pub fn find(&self, id: u64) -> Result<(String, Endpoint)> {
        let workers = self.workers.borrow();
        let worker = workers.iter().find(|worker| worker.offered.id == id);
        let found = worker.map(|worker| (worker.offered.pool.clone(), worker.address.endpoint.clone()));
        found.ok_or_else(|| Error::new("that worker is gone"))
    }
}

impl LocalWorker {
    fn new(pool: &str, name: &str, address: &ServerAddress, stage: OfferStage) -> Self {
        let offered = OfferedWorker { id: fastrand::u64(..), pool: pool.into(), name: name.into() };
        Self { offered, address: address.clone(), stage }
    }

    fn is_ready(&self) -> bool {
        matches!(self.stage, OfferStage::Unprobed | OfferStage::Offered)
    }
}

impl Machine {
    /// Answers a `Watch` call: sends the offer and takes the front's load, for as long as the connection lasts.
    pub async fn serve_watch(&self, front: &MachineId, conn: PeerConn) {
        let entry = self.offering.fronts.enter(&front.id);
        let (current, on_update) = (|| self.offering.offer(), |load| entry.on_update(load));
        if self.sync_with(&front.id, conn, current, on_update).await && entry.is_latest() {
            self.tunnels.cut(|tag| tag.peer == front.id && tag.pool.is_some());
        }
    }

    /// Answers a `Worker` call with a tunnel to that worker.
    pub async fn forward_to_worker(&self, front: &MachineId, id: u64, conn: PeerConn) {
        match self.offering.find(id) {
            Ok((pool, endpoint)) => {
                self.forward_to(TunnelTag { pool: Some(pool), ..TunnelTag::from(&front.id) }, &endpoint, conn)
                    .await
            }
            Err(error) => conn.refuse(error).await,
        }
    }

    /// Connects to a local endpoint, and carries the bytes of the caller's tunnel to and from it.
    pub async fn forward_to(&self, tag: TunnelTag, endpoint: &Endpoint, mut conn: PeerConn) {
        let work = async {
            let connected = tokio::time::timeout(self.timeout.get(), connect_local(endpoint)).await;
            match connected.map_err(std::io::Error::from).flatten() {
                Ok(mut local) if conn.accept(&()).await.is_ok() => conn.pipe(&mut local).await,
                Ok(_) => {}
                Err(error) => conn.refuse(error.into()).await,
            }
        };
        self.tunnels.carry(tag, work).await;
    }
}

#[cfg(test)]
mod tests {
    use forecourt_control::Workers;

    use super::*;
    use crate::peer_table::PeerEntry;

    fn roster(sockets: &[&str]) -> Roster {
        let ready =
            sockets.iter().map(|name| ("app-1".into(), format!("unix:{name}").parse().unwrap())).collect();
        let workers = [("app".into(), Workers { ready, more_expected: false })].into();
        Roster { workers, ..Roster::default() }
    }

    #[test]
    fn a_worker_is_busy_until_every_front_has_heard_that_it_goes_and_has_finished() {
        let offering = Offering::default();
        offering.set_open(["app".into()].into());
        offering.set_roster(&roster(&["/old"]));
        let before = offering.offer();
        let [a, b] = ["a", "b"].map(|id| offering.fronts.enter(id));
        let report = |front: &PeerEntry<FrontLoad>, serial, active| {
            let loads = [(before.workers[0].id, Load { active, ..Load::default() })].into();
            front.on_update(FrontLoad { serial, loads });
            offering.load()["unix:/old"].active
        };
        assert_eq!([report(&a, before.serial, 0), report(&b, before.serial, 0)], [0, 0]);
        offering.set_roster(&roster(&["/new"]));
        let serial = offering.offer().serial;
        assert_eq!([report(&a, serial, 0), report(&b, serial, 1), report(&b, serial, 0)], [1, 1, 0]);
    }

    #[test]
    fn after_its_pool_was_closed_a_worker_has_to_prove_itself() {
        let offering = Offering::default();
        offering.set_open(["app".into()].into());
        offering.set_roster(&roster(&["/one"]));
        let id = offering.offer().workers[0].id;
        offering.set_open([].into());
        offering.mark_healthy(id);
        offering.set_open(["app".into()].into());
        assert_eq!((offering.offer().workers.len(), offering.unprobed().len()), (0, 1));
        offering.mark_healthy(id);
        assert_eq!(offering.offer().workers.len(), 1);
    }
}
