//! A pool, as the server and the keeper's messages see it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_config::{PoolPlan, ServerAddress};
use forecourt_control::Load;
use forecourt_runtime::Log;
use forecourt_wire::Clock;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;

use crate::dispatch::{HealthChange, OriginServer, PoolStatus, Refusal, RequestEvent};
use crate::lease::Desk;

/// A flood is refused thousands of times a second, and must not crowd everything else out of the log.
const COMPLAIN_EVERY_MILLIS: u64 = 5000;

pub struct Pool {
    pub(crate) plan: PoolPlan,
    pub(crate) desk: Arc<Desk>,
    pub(crate) tls: Option<TlsConnector>,
    pub(crate) log: Log,
    /// For each kind of refusal.
    quiet_until: [AtomicU64; 4],
}

impl Pool {
    /// `tls` is needed if any of the servers speaks HTTPS.
    pub fn new(plan: PoolPlan, tls: Option<Arc<ClientConfig>>, clock: Clock, log: Log) -> Self {
        let desk = Desk::new(&plan, clock);
        Self { plan, desk, tls: tls.map(TlsConnector::from), log, quiet_until: Default::default() }
    }

    /// For a reload. Both share the queue and the members, and those follow the new plan from this call on.
    pub fn renewed(&self, plan: PoolPlan, tls: Option<Arc<ClientConfig>>) -> Self {
        self.desk.with(|dispatcher, now| dispatcher.follow(&plan, now));
        let (desk, log) = (self.desk.clone(), self.log.clone());
        Self { plan, desk, tls: tls.map(TlsConnector::from), log, quiet_until: Default::default() }
    }

    pub fn plan(&self) -> &PoolPlan {
        &self.plan
    }

    /// The keeper's ready workers, each with the name of its slot. While there is none, requests wait only if more are
    /// expected.
    pub fn set_workers(&self, workers: &[(String, ServerAddress)], more_expected: bool) {
        self.desk.with(|dispatcher, now| dispatcher.set_workers(workers, more_expected, now));
    }

    /// Exactly these members, by name or address, take no new requests.
    pub fn set_drained(&self, names: &[String]) {
        self.desk.with(|dispatcher, now| dispatcher.set_drained(names, now));
    }

    /// Exactly these members, by name or address, have another weight than the file gives them.
    pub fn set_weights(&self, weights: BTreeMap<String, u32>) {
        self.desk.with(|dispatcher, now| dispatcher.set_weights(weights, now));
    }

    /// By address, the slots that a retiring server process still has busy.
    pub fn set_held(&self, held: &BTreeMap<String, u32>) {
        self.desk.with(|dispatcher, now| dispatcher.set_held(held, now));
    }

    /// The process before this one has found these addresses down, so they get no request until they pass their probes.
    pub fn begin_down(&self, addresses: &BTreeSet<String>) {
        if self.plan.health.is_some() {
            self.desk.with(|dispatcher, now| dispatcher.begin_down(addresses, now));
        }
    }

    /// By address, with former members that are still busy.
    pub fn load(&self) -> BTreeMap<String, Load> {
        self.desk.with(|dispatcher, _| dispatcher.load())
    }

    pub fn status(&self) -> PoolStatus {
        self.desk.with(|dispatcher, now| dispatcher.status(&self.plan.name, now, self.desk.clock.micros()))
    }

    /// The requests that wait, and those that are at a server.
    pub fn depth(&self) -> (u64, u64) {
        self.desk.with(|dispatcher, _| dispatcher.depth())
    }

    pub(crate) fn note(&self, server: &OriginServer, event: RequestEvent) {
        self.report(server, self.desk.with(|dispatcher, now| dispatcher.note(server.id, event, now)));
    }

    pub(crate) fn report(&self, server: &OriginServer, change: Option<HealthChange>) {
        let Some(change) = change else { return };
        let (pool, eject, OriginServer { name, address, .. }) = (&self.plan.name, self.plan.eject, server);
        let server = if name == address { name.clone() } else { format!("{name} ({address})") };
        match change {
            HealthChange::Up => self.log.info(format_args!("pool {pool}: {server} is up")),
            HealthChange::Down(why) => self.log.warn(format_args!("pool {pool}: {server} is down: {why}")),
            HealthChange::Ejected => self.log.warn(format_args!(
                "pool {pool}: {server} is ejected for {}: it has failed {} requests in a row",
                eject.pause, eject.after
            )),
        }
    }

    pub(crate) fn complain(&self, refusal: Refusal) {
        let (now, quiet_until) = (self.desk.clock.ticks(), &self.quiet_until[refusal as usize]);
        if refusal != Refusal::ClientLeft && now >= quiet_until.load(Relaxed) {
            quiet_until.store(now + COMPLAIN_EVERY_MILLIS, Relaxed);
            self.log.warn(format_args!("pool {}: requests are refused, because {refusal}", self.plan.name));
        }
    }
}
