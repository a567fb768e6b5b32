//! One member of a pool: its address, its load and its health.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use forecourt_config::ServerAddress;

use crate::current::ActiveRequests;

/// The fraction of its weight with which a server begins a slow start.
const FIRST_SHARE: f64 = 0.1;

/// The part of a member that a request uses outside the pool's lock.
pub(crate) struct OriginServer {
    /// An ID that is unique in this process.
    pub id: u64,
    /// A worker's slot, or the address as the configuration file has it.
    pub name: String,
    pub listed: ServerAddress,
    /// The listed address, but with an IP address in place of a host name.
    pub address: String,
    /// What a host name has resolved to, in the order to try.
    pub routes: Vec<SocketAddr>,
    /// The seed with which sticky sessions are hashed for this server.
    pub(super) seed: u64,
    /// The server has failed since its last good answer. Only then does a good answer need to take the pool's
    /// lock.
    pub is_suspect: AtomicBool,
    /// How many health checks in a row have had no answer at all.
    pub unanswered_probes: AtomicU32,
    /// How many requests have timed out since the server last answered one.
    pub timeouts_in_a_row: AtomicU32,
    /// A hash of the path that the server has last answered with an error page of status 503.
    pub last_unavailable_path: AtomicU32,
    pub current: ActiveRequests,
}

/// A server, and the state that the dispatcher keeps about it under the pool's lock.
pub(super) struct Member {
    pub server: Arc<OriginServer>,
    pub weight: u32,
    /// The weight in the configuration file. The operator may have set `weight` to another.
    pub usual_weight: u32,
    pub is_backup: bool,
    /// Whether the member still belongs to the pool. If not, it stays only until its requests have ended.
    pub is_listed: bool,
    pub is_drained: bool,
    /// The slots that another server process is using.
    pub busy_elsewhere: u32,
    pub active: u32,
    pub streams: u32,
    pub requests: u64,
    pub connections: u64,
    pub failures: u64,
    /// The member's position in the rotation: the work that it has been given, divided by its weight.
    pub work: f64,
    pub last_given: u64,
    /// When the member's slow start began.
    pub up_since: Option<u64>,
    pub refusing_since: Option<u64>,
    pub probes: Probes,
    avoid_until: u64,
    ejected_until: u64,
    failures_in_a_row: u32,
}

/// The results of a member's health checks.
#[derive(Default)]
pub(super) struct Probes {
    pub is_down: bool,
    pub has_passed: bool,
    pub last_error: Option<String>,
    /// How many results in a row have contradicted `is_down`.
    against: u32,
}

/// How eligible a member is. A request goes to the first of these tiers that has a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MemberTier {
    Up,
    Backup,
    Ejected,
    Refusing,
}

/// A change in a member's health, to be logged.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum HealthChange {
    Up,
    Down(String),
    Ejected,
}

impl MemberTier {
    /// Whether members of this tier are healthy. The others are used only as a last resort.
    pub fn is_usable(self) -> bool {
        self <= Self::Backup
    }
}

impl Member {
    pub fn new(server: Arc<OriginServer>, up_since: Option<u64>) -> Self {
        Self {
            server,
            weight: 1,
            usual_weight: 1,
            is_backup: false,
            is_listed: true,
            is_drained: false,
            busy_elsewhere: 0,
            active: 0,
            streams: 0,
            requests: 0,
            connections: 0,
            failures: 0,
            work: 0.0,
            last_given: 0,
            up_since,
            refusing_since: None,
            probes: Probes::default(),
            avoid_until: 0,
            ejected_until: 0,
            failures_in_a_row: 0,
        }
    }

    /// The member's tier, or `None` if it must get no requests at all.
    pub fn tier(&self, now: u64) -> Option<MemberTier> {
        if !self.is_listed || self.is_drained || self.probes.is_down {
            None
        } else if now < self.avoid_until {
            Some(MemberTier::Refusing)
        } else if now < self.ejected_until {
            Some(MemberTier::Ejected)
        } else if self.is_backup {
            Some(MemberTier::Backup)
        } else {
            Some(MemberTier::Up)
        }
    }

    pub fn is_usable(&self, now: u64) -> bool {
        self.tier(now).is_some_and(MemberTier::is_usable)
    }

    /// Whether the member has left the pool and has no requests left.
    pub fn is_gone(&self) -> bool {
        !self.is_listed && self.active == 0
    }

    /// The slots in use, by this and by other server processes.
    pub fn busy(&self) -> u32 {
        self.active.saturating_add(self.busy_elsewhere)
    }

    /// The member's effective weight, which is reduced during a slow start.
    pub fn share(&self, slow_start: u64, now: u64) -> f64 {
        let age = self.up_since.map_or(u64::MAX, |since| now.saturating_sub(since));
        let part = if age < slow_start { (age as f64 / slow_start as f64).max(FIRST_SHARE) } else { 1.0 };
        f64::from(self.weight) * part
    }

    /// Takes one of the member's slots.
    pub fn begin_request(&mut self, avoid: u64, now: u64) -> Arc<OriginServer> {
        self.active += 1;
        self.requests += 1;
        self.last_given = now;
        if self.refusing_since.is_some() {
            // Connecting may take long to fail, so other requests avoid the server until this one's result is
            // known.
            self.avoid_until = now + avoid;
        }
        self.server.clone()
    }

    pub fn note_connection(&mut self, now: u64) -> Option<HealthChange> {
        self.connections += 1;
        self.end_refusal(now)
    }

    /// Counts a failed connection, and avoids the member for `avoid` milliseconds.
    pub fn note_refusal(&mut self, avoid: u64, now: u64) -> Option<HealthChange> {
        self.requests -= 1;
        self.failures += 1;
        self.avoid_until = now + avoid;
        self.server.is_suspect.store(true, Relaxed);
        let has_changed = self.refusing_since.is_none();
        self.refusing_since.get_or_insert(now);
        has_changed.then(|| HealthChange::Down("it takes no connections".into()))
    }

    pub fn note_answer(&mut self, now: u64) -> Option<HealthChange> {
        self.failures_in_a_row = 0;
        self.server.timeouts_in_a_row.store(0, Relaxed);
        self.server.is_suspect.store(false, Relaxed);
        self.end_refusal(now)
    }

    /// Counts a failed request. `eject` says after how many failures in a row to eject the member, and for
    /// how many milliseconds.
    pub fn note_failure(&mut self, eject: Option<(u32, u64)>, now: u64) -> Option<HealthChange> {
        self.failures += 1;
        self.server.is_suspect.store(true, Relaxed);
        if now < self.ejected_until {
            return None;
        }
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        let (_, pause) = eject.filter(|(after, _)| self.failures_in_a_row >= *after)?;
        (self.failures_in_a_row, self.ejected_until, self.up_since) = (0, now + pause, Some(now + pause));
        Some(HealthChange::Ejected)
    }

    /// Counts a health check. `rise` passes in a row bring the member up, and `fall` failures take it down.
    pub fn note_probe(
        &mut self,
        outcome: Result<(), String>,
        rise: u32,
        fall: u32,
        now: u64,
    ) -> Option<HealthChange> {
        let probes = &mut self.probes;
        probes.has_passed |= outcome.is_ok();
        probes.against = if outcome.is_ok() == probes.is_down { probes.against + 1 } else { 0 };
        probes.last_error = outcome.err();
        // A server that has never passed a check was only assumed to be up, so one failure is enough.
        let needed = match (probes.is_down, probes.has_passed) {
            (true, _) => rise,
            (false, true) => fall,
            (false, false) => 1,
        };
        if probes.against < needed {
            return None;
        }
        (probes.is_down, probes.against) = (!probes.is_down, 0);
        if let Some(error) = &probes.last_error {
            return Some(HealthChange::Down(format!("it fails its health check: {error}")));
        }
        self.end_refusal(now);
        self.up_since = Some(now);
        Some(HealthChange::Up)
    }

    fn end_refusal(&mut self, now: u64) -> Option<HealthChange> {
        self.refusing_since.take()?;
        (self.avoid_until, self.up_since) = (0, Some(now));
        Some(HealthChange::Up)
    }
}
