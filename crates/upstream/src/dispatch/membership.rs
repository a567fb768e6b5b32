//! Keeps a pool's members in line with their sources: the configured servers, the addresses of their host
//! names, and the keeper's workers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forecourt_config::{Endpoint, PoolPlan, ServerAddress};
use xxhash_rust::xxh3::xxh3_64;

use super::member::{Member, MemberTier, OriginServer, Probes};
use super::{DispatchSettings, Dispatcher};

/// The most members that one host name can give.
const MAX_ADDRESSES: usize = 64;

/// Everything that decides who the members are, and the operator's overrides.
#[derive(Default)]
pub(super) struct MemberSources {
    servers: Vec<forecourt_config::PoolServer>,
    backups: Vec<forecourt_config::PoolServer>,
    workers: Vec<(String, ServerAddress)>,
    pub more_expected: bool,
    /// For each `host:port`, the addresses of each machine behind it.
    resolved: BTreeMap<String, Vec<Vec<SocketAddr>>>,
    drained: Vec<String>,
    /// The weights that the operator has set, by name or address. They override the configured ones.
    weights: BTreeMap<String, u32>,
    busy_elsewhere: BTreeMap<String, u32>,
    /// Addresses whose members are to start as down.
    were_down: BTreeSet<String>,
}

struct WantedMember {
    server: OriginServer,
    weight: u32,
    is_backup: bool,
    is_worker: bool,
}

impl Dispatcher {
    /// Applies a pool's settings, at start-up or on a reload.
    pub fn follow(&mut self, plan: &PoolPlan, now: u64) {
        let settings = DispatchSettings::of(plan);
        if settings.has_workers != self.settings.has_workers {
            (self.membership.workers, self.membership.more_expected) = (Vec::new(), settings.has_workers);
        }
        if settings.balance != self.settings.balance {
            self.rotation = Default::default();
            self.members.iter_mut().for_each(|member| member.work = 0.0);
        }
        if plan.health.is_none() {
            self.members.iter_mut().for_each(|member| member.probes = Probes::default());
            self.membership.were_down.clear();
        }
        self.settings = settings;
        (self.membership.servers, self.membership.backups) = (plan.servers.clone(), plan.backups.clone());
        let names = self.host_names();
        self.membership.resolved.retain(|name, _| names.contains(name));
        self.reconcile(now);
    }

    /// Sets the keeper's ready workers, and whether more are starting.
    pub fn set_workers(&mut self, workers: &[(String, ServerAddress)], more_expected: bool, now: u64) {
        if self.settings.has_workers {
            (self.membership.workers, self.membership.more_expected) = (workers.to_vec(), more_expected);
            self.reconcile(now);
        }
    }

    /// Sets the members, by name or address, that get no new requests.
    pub fn set_drained(&mut self, names: &[String], now: u64) {
        self.membership.drained = names.to_vec();
        self.reconcile(now);
    }

    pub fn set_weights(&mut self, weights: BTreeMap<String, u32>, now: u64) {
        if self.membership.weights != weights {
            self.membership.weights = weights;
            self.reconcile(now);
        }
    }

    /// Sets how many slots other server processes are using at each address.
    pub fn set_held(&mut self, busy_elsewhere: &BTreeMap<String, u32>, now: u64) {
        self.membership.busy_elsewhere.clone_from(busy_elsewhere);
        self.reconcile(now);
    }

    /// Starts these addresses as down, because the previous server found them so.
    pub fn begin_down(&mut self, addresses: &BTreeSet<String>, now: u64) {
        self.membership.were_down.clone_from(addresses);
        self.reconcile(now);
    }

    /// Records the addresses of a host name. Returns whether they have changed.
    pub fn set_resolved(&mut self, name: &str, addresses: &[SocketAddr], now: u64) -> bool {
        let machines = machines(addresses);
        let has_changed = !machines.is_empty() && self.membership.resolved.get(name) != Some(&machines);
        if has_changed {
            self.membership.resolved.insert(name.into(), machines);
            self.reconcile(now);
        }
        has_changed
    }

    /// The configured servers that need a DNS lookup, as `host:port`.
    pub fn host_names(&self) -> Vec<String> {
        let listed = self.membership.servers.iter().chain(&self.membership.backups);
        listed.filter_map(|server| host_name(&server.address)).map(String::from).collect()
    }

    pub fn listed(&self) -> Vec<Arc<OriginServer>> {
        self.members.iter().filter(|member| member.is_listed).map(|member| member.server.clone()).collect()
    }

    /// Rebuilds the members from the membership. Those that stay keep their slots, health and counts.
    fn reconcile(&mut self, now: u64) {
        let has_others = self.members.iter().any(|member| member.tier(now) == Some(MemberTier::Up));
        let mut former = std::mem::take(&mut self.members);
        for WantedMember { server, weight, is_backup, is_worker } in self.membership.wanted(&self.settings) {
            // Until a host name is resolved, one member stands for it. That member then takes the first
            // address.
            let is_same = |member: &Member| {
                let known = &member.server;
                known.listed == server.listed && (known.address == server.address || known.routes.is_empty())
            };
            let mut member = match former.iter().position(is_same).map(|at| former.remove(at)) {
                Some(member) => renew(member, server),
                None => Member::new(Arc::new(server), has_others.then_some(now)),
            };
            (member.usual_weight, member.is_backup, member.is_listed) = (weight, is_backup, true);
            // The keeper has already checked a worker's health.
            member.probes.has_passed |= is_worker;
            self.members.push(member);
        }
        former.iter_mut().for_each(|member| member.is_listed = false);
        self.members.extend(former.into_iter().filter(|member| !member.is_gone()));
        self.members.iter_mut().for_each(|member| self.membership.mark(member, now));
        self.review(now);
    }
}

impl MemberSources {
    fn wanted(&self, settings: &DispatchSettings) -> Vec<WantedMember> {
        let worker = |(name, address): &(String, ServerAddress)| WantedMember {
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
                    WantedMember {
                        server: server(None, address, routes),
                        weight,
                        is_backup,
                        is_worker: false,
                    }
                }));
            }
        }
        wanted
    }

    fn mark(&mut self, member: &mut Member, now: u64) {
        let OriginServer { name, address, .. } = &*member.server;
        let is_drained = self.drained.contains(name) || self.drained.contains(address);
        let weight = self.weights.get(address).or(self.weights.get(name));
        member.weight = weight.map_or(member.usual_weight, |weight| *weight.max(&1));
        member.probes.is_down |= self.were_down.remove(address);
        member.busy_elsewhere = self.busy_elsewhere.get(address).copied().unwrap_or(0);
        if std::mem::replace(&mut member.is_drained, is_drained) && !is_drained {
            member.up_since = Some(now);
        }
    }
}

fn server(slot: Option<&str>, listed: &ServerAddress, routes: Vec<SocketAddr>) -> OriginServer {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let at = |route: &SocketAddr| ServerAddress { endpoint: Endpoint::Tcp(route.to_string()), ..*listed };
    let address = routes.first().map_or_else(|| listed.clone(), at).to_string();
    OriginServer {
        id: NEXT_ID.fetch_add(1, Relaxed),
        name: slot.map_or_else(|| listed.to_string(), String::from),
        listed: listed.clone(),
        seed: xxh3_64(slot.unwrap_or(&address).as_bytes()),
        address,
        routes,
        is_suspect: false.into(),
        unanswered_probes: 0.into(),
        timeouts_in_a_row: 0.into(),
        last_unavailable_path: 0.into(),
        current: Default::default(),
    }
}

fn renew(mut member: Member, server: OriginServer) -> Member {
    let known = &member.server;
    if (&known.name, &known.routes) != (&server.name, &server.routes) {
        let is_suspect = known.is_suspect.load(Relaxed).into();
        member.server = Arc::new(OriginServer { id: known.id, is_suspect, ..server });
    }
    if !member.is_listed {
        // A new process has taken the address of one that was leaving.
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

/// Groups a host name's addresses by machine. A name with both IPv4 and IPv6 addresses lists each machine
/// twice, which would double its `max_active`. So the IPv6 addresses are then only fallbacks.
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
