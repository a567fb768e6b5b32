//! Who the members are: the file's servers, the addresses of their names, and the keeper's workers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_config::{Endpoint, PoolPlan, ServerAddress};
use xxhash_rust::xxh3::xxh3_64;

use super::member::{Member, Probes, Server, Standing};
use super::{Dispatcher, Settings};

/// Of one host name.
const MAX_ADDRESSES: usize = 64;

#[derive(Default)]
pub(super) struct Roster {
    servers: Vec<forecourt_config::PoolServer>,
    backups: Vec<forecourt_config::PoolServer>,
    workers: Vec<(String, ServerAddress)>,
    pub more_expected: bool,
    /// By `host:port`, the routes to each machine.
    resolved: BTreeMap<String, Vec<Vec<SocketAddr>>>,
    drained: Vec<String>,
    /// By name or address, in the place of the file's.
    weights: BTreeMap<String, u32>,
    held: BTreeMap<String, u32>,
    /// Addresses that are to begin as down, once a member has them.
    were_down: BTreeSet<String>,
}

struct Wanted {
    server: Server,
    weight: u32,
    is_backup: bool,
    is_worker: bool,
}

impl Dispatcher {
    /// Takes on a plan, at the start or on a reload.
    pub fn follow(&mut self, plan: &PoolPlan, now: u64) {
        let settings = Settings::of(plan);
        if settings.has_crew != self.settings.has_crew {
            (self.roster.workers, self.roster.more_expected) = (Vec::new(), settings.has_crew);
        }
        if settings.balance != self.settings.balance {
            self.turns = Default::default();
            self.members.iter_mut().for_each(|member| member.work = 0.0);
        }
        if plan.health.is_none() {
            self.members.iter_mut().for_each(|member| member.probes = Probes::default());
            self.roster.were_down.clear();
        }
        self.settings = settings;
        (self.roster.servers, self.roster.backups) = (plan.servers.clone(), plan.backups.clone());
        let names = self.host_names();
        self.roster.resolved.retain(|name, _| names.contains(name));
        self.reconcile(now);
    }

    pub fn set_workers(&mut self, workers: &[(String, ServerAddress)], more_expected: bool, now: u64) {
        if self.settings.has_crew {
            (self.roster.workers, self.roster.more_expected) = (workers.to_vec(), more_expected);
            self.reconcile(now);
        }
    }

    pub fn set_drained(&mut self, names: &[String], now: u64) {
        self.roster.drained = names.to_vec();
        self.reconcile(now);
    }

    pub fn set_weights(&mut self, weights: BTreeMap<String, u32>, now: u64) {
        if self.roster.weights != weights {
            self.roster.weights = weights;
            self.reconcile(now);
        }
    }

    pub fn set_held(&mut self, held: &BTreeMap<String, u32>, now: u64) {
        self.roster.held.clone_from(held);
        self.reconcile(now);
    }

    pub fn begin_down(&mut self, addresses: &BTreeSet<String>, now: u64) {
        self.roster.were_down.clone_from(addresses);
        self.reconcile(now);
    }

    /// Says whether that is news.
    pub fn set_resolved(&mut self, name: &str, addresses: &[SocketAddr], now: u64) -> bool {
        let machines = machines(addresses);
        let is_news = !machines.is_empty() && self.roster.resolved.get(name) != Some(&machines);
        if is_news {
            self.roster.resolved.insert(name.into(), machines);
            self.reconcile(now);
        }
        is_news
    }

    /// As `host:port`.
    pub fn host_names(&self) -> Vec<String> {
        let listed = self.roster.servers.iter().chain(&self.roster.backups);
        listed.filter_map(|server| host_name(&server.address)).map(String::from).collect()
    }

    pub fn listed(&self) -> Vec<Arc<Server>> {
        self.members.iter().filter(|member| member.is_listed).map(|member| member.server.clone()).collect()
    }

    /// Makes the members what the roster says. Those that stay keep their slots, health and counts.
    fn reconcile(&mut self, now: u64) {
        let has_others = self.members.iter().any(|member| member.standing(now) == Some(Standing::Up));
        let mut former = std::mem::take(&mut self.members);
        for Wanted { server, weight, is_backup, is_worker } in self.roster.wanted(&self.settings) {
            // Before a name is resolved, one member stands for it. That becomes the first address.
            let is_same = |member: &Member| {
                let known = &member.server;
                known.listed == server.listed && (known.address == server.address || known.routes.is_empty())
            };
            let mut member = match former.iter().position(is_same).map(|at| former.remove(at)) {
                Some(member) => renew(member, server),
                None => Member::new(Arc::new(server), has_others.then_some(now)),
            };
            (member.usual_weight, member.is_backup, member.is_listed) = (weight, is_backup, true);
            // The keeper has probed it already.
            member.probes.has_passed |= is_worker;
            self.members.push(member);
        }
        former.iter_mut().for_each(|member| member.is_listed = false);
        self.members.extend(former.into_iter().filter(|member| !member.is_gone()));
        self.members.iter_mut().for_each(|member| self.roster.mark(member, now));
        self.review(now);
    }
}

impl Roster {
    fn wanted(&self, settings: &Settings) -> Vec<Wanted> {
        let worker = |(name, address): &(String, ServerAddress)| Wanted {
            server: server(Some(name), address, Vec::new()),
            weight: 1,
            // A node's workers are named NODE/WORKER.
            is_backup: settings.own_are_backups && !name.contains('/'),
            is_worker: true,
        };
        let mut wanted: Vec<_> = self.workers.iter().map(worker).collect();
        for (listed, is_backup) in [(&self.servers, false), (&self.backups, true)] {
            for &forecourt_config::PoolServer { ref address, weight } in listed {
                let machines = host_name(address).and_then(|name| self.resolved.get(name));
                wanted.extend(machines.cloned().unwrap_or(vec![Vec::new()]).into_iter().map(|routes| {
                    Wanted { server: server(None, address, routes), weight, is_backup, is_worker: false }
                }));
            }
        }
        wanted
    }

    fn mark(&mut self, member: &mut Member, now: u64) {
        let Server { name, address, .. } = &*member.server;
        let is_drained = self.drained.contains(name) || self.drained.contains(address);
        let weight = self.weights.get(address).or(self.weights.get(name));
        member.weight = weight.map_or(member.usual_weight, |weight| *weight.max(&1));
        member.probes.is_down |= self.were_down.remove(address);
        member.held = self.held.get(address).copied().unwrap_or(0);
        if std::mem::replace(&mut member.is_drained, is_drained) && !is_drained {
            member.up_since = Some(now);
        }
    }
}

fn server(slot: Option<&str>, listed: &ServerAddress, routes: Vec<SocketAddr>) -> Server {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let at = |route: &SocketAddr| ServerAddress { endpoint: Endpoint::Tcp(route.to_string()), ..*listed };
    let address = routes.first().map_or_else(|| listed.clone(), at).to_string();
    Server {
        id: NEXT_ID.fetch_add(1, Relaxed),
        name: slot.map_or_else(|| listed.to_string(), String::from),
        listed: listed.clone(),
        seed: xxh3_64(slot.unwrap_or(&address).as_bytes()),
        address,
        routes,
        is_suspect: false.into(),
        unanswered_probes: 0.into(),
        timeouts_in_a_row: 0.into(),
        current: Default::default(),
    }
}

fn renew(mut member: Member, server: Server) -> Member {
    let known = &member.server;
    if (&known.name, &known.routes) != (&server.name, &server.routes) {
        let is_suspect = known.is_suspect.load(Relaxed).into();
        member.server = Arc::new(Server { id: known.id, is_suspect, ..server });
    }
    if !member.is_listed {
        // Another process has come to the address of one that was leaving.
        member.probes = Probes::default();
    }
    member
}

fn host_name(address: &ServerAddress) -> Option<&str> {
    match &address.endpoint {
        Endpoint::Tcp(name) if name.parse::<SocketAddr>().is_err() => Some(name),
        Endpoint::Tcp(_) | Endpoint::Unix(_) => None,
    }
}

/// A name with both kinds of address has each machine twice, which would double its cap. So IPv6 addresses are then
/// only a second route.
fn machines(addresses: &[SocketAddr]) -> Vec<Vec<SocketAddr>> {
    let mut addresses = addresses.to_vec();
    addresses.sort();
    addresses.dedup();
    let (four, six): (Vec<_>, Vec<_>) = addresses.into_iter().partition(SocketAddr::is_ipv4);
    let (first, second) = if four.is_empty() { (six, four) } else { (four, six) };
    let mut second = second.into_iter().cycle();
    let routes = |address| [Some(address), second.next()].into_iter().flatten().collect();
    first.into_iter().take(MAX_ADDRESSES).map(routes).collect()
}
