//! A pool's public interface: creating it, applying the keeper's orders, and reporting its status.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_config::{PoolPlan, ServerAddress};
use forecourt_control::Load;
use forecourt_runtime::Log;
use forecourt_wire::Clock;
use tokio_rustls::rustls::ClientConfig;

use crate::PoolVerdict;
use crate::connections::OriginTls;
use crate::dispatch::{
    ChallengeEvent, ChallengeStep, HealthChange, Occupancy, OriginServer, PoolRefusal, PoolStatus, Priority,
    RequestEvent,
};
use crate::lease::PoolState;

/// A flood is refused thousands of times a second, and must not crowd everything else out of the log.
const WARN_EVERY_MILLIS: u64 = 5000;
/// A crawl may go on for days, during which the challenge keeps the site working.
const CHALLENGE_WARN_EVERY_MILLIS: u64 = 600_000;

/// A group of origin servers with one queue, like an nginx `upstream`. All event loops share it.
pub struct Pool {
    pub(crate) plan: PoolPlan,
    pub(crate) state: Arc<PoolState>,
    pub(crate) tls: Option<OriginTls>,
    pub(crate) log: Log,
    /// For each kind of refusal, the tick until which it is not logged again.
    quiet_until: [AtomicU64; PoolRefusal::Challenge as usize + 1],
}

impl Pool {
    /// Creates a pool. `tls` is needed if any of its servers speaks HTTPS.
    pub fn new(plan: PoolPlan, tls: Option<Arc<ClientConfig>>, clock: Clock, log: Log) -> Self {
        let state = PoolState::new(&plan, clock);
        let tls = tls.map(|config| OriginTls::new(config, &plan));
        Self { plan, state, tls, log, quiet_until: Default::default() }
    }

    /// Creates the pool for a reloaded plan. The old and the new pool share the queue and the members, which follow the
    /// new plan from this call on.
    pub fn renewed(&self, plan: PoolPlan, tls: Option<Arc<ClientConfig>>) -> Self {
        self.state.with(|dispatcher, now| dispatcher.follow(&plan, now));
        let (state, log) = (self.state.clone(), self.log.clone());
        let tls = tls.map(|config| OriginTls::new(config, &plan));
        Self { plan, state, tls, log, quiet_until: Default::default() }
    }

    pub fn plan(&self) -> &PoolPlan {
        &self.plan
    }

    /// What the latest requests say about the pool.
    pub fn verdict(&self) -> PoolVerdict {
        self.state.outcomes.verdict(self.state.clock.ticks())
    }

    /// Sets the keeper's ready workers, each with the name of its slot. While there is none, requests wait only if more
    /// are expected.
    pub fn set_workers(&self, workers: &[(String, ServerAddress)], more_expected: bool) {
        self.state.with(|dispatcher, now| dispatcher.set_workers(workers, more_expected, now));
    }

    /// Sets the members, by name or address, that take no new requests. All others take requests again.
    pub fn set_drained(&self, names: &[String]) {
        self.state.with(|dispatcher, now| dispatcher.set_drained(names, now));
    }

    /// Sets the members, by name or address, whose weight overrides the configured one. All others return to theirs.
    pub fn set_weights(&self, weights: BTreeMap<String, u32>) {
        self.state.with(|dispatcher, now| dispatcher.set_weights(weights, now));
    }

    /// Sets how many slots a retiring server process still has busy, by address.
    pub fn set_held(&self, held: &BTreeMap<String, u32>) {
        self.state.with(|dispatcher, now| dispatcher.set_held(held, now));
    }

    /// Marks the addresses that the previous process found down. They get no request until they pass their health
    /// checks.
    pub fn begin_down(&self, addresses: &BTreeSet<String>) {
        if self.plan.health.is_some() {
            self.state.with(|dispatcher, now| dispatcher.begin_down(addresses, now));
        }
    }

    /// Returns the load of each member by address, including former members that are still busy.
    pub fn load(&self) -> BTreeMap<String, Load> {
        self.state.with(|dispatcher, _| dispatcher.load())
    }

    pub fn status(&self) -> PoolStatus {
        self.state.with(|dispatcher, now| {
            dispatcher.catch_up(now);
            dispatcher.status(&self.plan.name, now, self.state.clock.micros())
        })
    }

    /// Whether the pool is overloaded, or a visitor has been in its queue for long.
    pub fn is_slow(&self) -> bool {
        self.state.with(|dispatcher, now| dispatcher.is_slow(now))
    }

    /// Whether requests of this class are challenged now, where their site allows it.
    pub fn wants_challenge(&self, priority: Priority) -> bool {
        self.state.with(|dispatcher, now| dispatcher.wants_challenge(priority, now))
    }

    /// Counts a challenge to a request of this class. Those that are not answered keep the overload going.
    pub fn note_challenge(&self, priority: Priority, step: ChallengeStep, event: ChallengeEvent) {
        self.state.with(|dispatcher, _| dispatcher.note_challenge(priority, step, event));
    }

    /// Returns the number of queued requests, and the number that are at a server.
    pub fn depth(&self) -> (u64, u64) {
        self.state.with(|dispatcher, _| dispatcher.depth())
    }

    /// Whether the pool has time for work that no visitor is waiting for.
    pub fn occupancy(&self) -> Occupancy {
        self.state.with(|dispatcher, now| dispatcher.occupancy(now))
    }

    pub(crate) fn note(&self, server: &OriginServer, event: RequestEvent) {
        self.report(server, self.state.with(|dispatcher, now| dispatcher.note(server.id, event, now)));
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

    pub(crate) fn warn_refused(&self, refusal: PoolRefusal) {
        let (now, quiet_until) = (self.state.clock.ticks(), &self.quiet_until[refusal as usize]);
        if matches!(refusal, PoolRefusal::ClientLeft | PoolRefusal::UseStale)
            || now < quiet_until.load(Relaxed)
        {
            return;
        }
        let pool = &self.plan.name;
        if refusal == PoolRefusal::Challenge {
            quiet_until.store(now + CHALLENGE_WARN_EVERY_MILLIS, Relaxed);
            self.log.warn(format_args!("pool {pool}: it is overloaded, so browsers must earn a pass"));
        } else {
            quiet_until.store(now + WARN_EVERY_MILLIS, Relaxed);
            self.log.warn(format_args!("pool {pool}: requests are refused, because {refusal}"));
        }
    }
}
