//! One server of a pool: where it is, how busy, and how well.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use forecourt_config::ServerAddress;

use crate::current::Current;

/// The part of its weight that a server begins a slow start with.
const FIRST_SHARE: f64 = 0.1;

/// What a request needs to know of its server, outside the pool's lock.
pub(crate) struct Server {
    /// Unique in the process.
    pub id: u64,
    /// A worker's slot, or the address as the file has it.
    pub name: String,
    pub listed: ServerAddress,
    /// As listed, but with the IP address in place of a host name.
    pub address: String,
    /// What a host name has resolved to, in the order to try.
    pub routes: Vec<SocketAddr>,
    /// What visitors are hashed against.
    pub(super) seed: u64,
    /// Only then is a good answer news, and worth taking the lock for.
    pub is_suspect: AtomicBool,
    /// The last probes in a row that got no answer at all.
    pub unanswered_probes: AtomicU32,
    /// The requests that have timed out since it last answered one.
    pub timeouts_in_a_row: AtomicU32,
    pub current: Current,
}

pub(super) struct Member {
    pub server: Arc<Server>,
    pub weight: u32,
    /// The file's, which the operator may have overridden.
    pub usual_weight: u32,
    pub is_backup: bool,
    /// One that is not stays only until its requests have ended.
    pub is_listed: bool,
    pub is_drained: bool,
    /// The slots that another process has busy.
    pub held: u32,
    pub active: u32,
    pub streams: u32,
    pub requests: u64,
    pub connections: u64,
    pub failures: u64,
    /// Its place in the rotation: what it has been given, divided by its weight.
    pub work: f64,
    pub last_given: u64,
    /// Where a slow start begins.
    pub up_since: Option<u64>,
    pub refusing_since: Option<u64>,
    pub probes: Probes,
    avoid_until: u64,
    ejected_until: u64,
    failures_in_a_row: u32,
}

#[derive(Default)]
pub(super) struct Probes {
    pub is_down: bool,
    pub has_passed: bool,
    pub last_error: Option<String>,
    /// The results in a row that speak against the present state.
    against: u32,
}

/// A request goes to the best of these that there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Up,
    Backup,
    Ejected,
    Refusing,
}

/// What the operator is told.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Up,
    Down(String),
    Ejected,
}

impl Standing {
    /// The others are a last resort.
    pub fn is_usable(self) -> bool {
        self <= Self::Backup
    }
}

impl Member {
    pub fn new(server: Arc<Server>, up_since: Option<u64>) -> Self {
        Self {
            server,
            weight: 1,
            usual_weight: 1,
            is_backup: false,
            is_listed: true,
            is_drained: false,
            held: 0,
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

    /// `None` if it is to get no request at all.
    pub fn standing(&self, now: u64) -> Option<Standing> {
        if !self.is_listed || self.is_drained || self.probes.is_down {
            None
        } else if now < self.avoid_until {
            Some(Standing::Refusing)
        } else if now < self.ejected_until {
            Some(Standing::Ejected)
        } else if self.is_backup {
            Some(Standing::Backup)
        } else {
            Some(Standing::Up)
        }
    }

    pub fn is_usable(&self, now: u64) -> bool {
        self.standing(now).is_some_and(Standing::is_usable)
    }

    pub fn is_gone(&self) -> bool {
        !self.is_listed && self.active == 0
    }

    pub fn busy(&self) -> u32 {
        self.active.saturating_add(self.held)
    }

    /// Its weight, or less during a slow start.
    pub fn share(&self, slow_start: u64, now: u64) -> f64 {
        let age = self.up_since.map_or(u64::MAX, |since| now.saturating_sub(since));
        let part = if age < slow_start { (age as f64 / slow_start as f64).max(FIRST_SHARE) } else { 1.0 };
        f64::from(self.weight) * part
    }

    pub fn begin_request(&mut self, avoid: u64, now: u64) -> Arc<Server> {
        self.active += 1;
        self.requests += 1;
        self.last_given = now;
        if self.refusing_since.is_some() {
            // Connecting may take long to fail, so the others wait to see how this one fares.
            self.avoid_until = now + avoid;
        }
        self.server.clone()
    }

    pub fn note_connection(&mut self, now: u64) -> Option<Change> {
        self.connections += 1;
        self.end_refusal(now)
    }

    pub fn note_refusal(&mut self, avoid: u64, now: u64) -> Option<Change> {
        self.requests -= 1;
        self.failures += 1;
        self.avoid_until = now + avoid;
        self.server.is_suspect.store(true, Relaxed);
        let is_news = self.refusing_since.is_none();
        self.refusing_since.get_or_insert(now);
        is_news.then(|| Change::Down("it takes no connections".into()))
    }

    pub fn note_answer(&mut self, now: u64) -> Option<Change> {
        self.failures_in_a_row = 0;
        self.server.timeouts_in_a_row.store(0, Relaxed);
        self.server.is_suspect.store(false, Relaxed);
        self.end_refusal(now)
    }

    /// `eject` is after how many failures, and for how long.
    pub fn note_failure(&mut self, eject: Option<(u32, u64)>, now: u64) -> Option<Change> {
        self.failures += 1;
        self.server.is_suspect.store(true, Relaxed);
        if now < self.ejected_until {
            return None;
        }
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        let (_, pause) = eject.filter(|(after, _)| self.failures_in_a_row >= *after)?;
        (self.failures_in_a_row, self.ejected_until, self.up_since) = (0, now + pause, Some(now + pause));
        Some(Change::Ejected)
    }

    pub fn note_probe(
        &mut self,
        outcome: Result<(), String>,
        rise: u32,
        fall: u32,
        now: u64,
    ) -> Option<Change> {
        let probes = &mut self.probes;
        probes.has_passed |= outcome.is_ok();
        probes.against = if outcome.is_ok() == probes.is_down { probes.against + 1 } else { 0 };
        probes.last_error = outcome.err();
        // A server that has never passed was up only on trust.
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
            return Some(Change::Down(format!("it fails its health check: {error}")));
        }
        self.end_refusal(now);
        self.up_since = Some(now);
        Some(Change::Up)
    }

    fn end_refusal(&mut self, now: u64) -> Option<Change> {
        self.refusing_since.take()?;
        (self.avoid_until, self.up_since) = (0, Some(now));
        Some(Change::Up)
    }
}
