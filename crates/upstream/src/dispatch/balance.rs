//! The load balancer: chooses a member of the pool for one request, by its balancing method or by its sticky
//! session.

use forecourt_config::Balance;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::member::{Member, MemberTier};
use super::{Dispatcher, SlotRequest};

/// How many milliseconds the keeper may take to notice that a worker has died, and to say whether another is
/// coming.
const KEEPER_DELAY: u64 = 2000;

/// What the balancer says about a request.
pub(super) enum Choice {
    /// Send the request to the member at this index.
    Member(usize),
    Wait,
    /// No server can take the request, and waiting would not help.
    Nobody,
}

/// The state of the rotation, which is fair queueing: the next member is the one that has had the least work
/// for its weight.
#[derive(Default)]
pub(super) struct Rotation {
    /// No member counts as having had less work than this, so one that returns after an absence is not
    /// flooded.
    floor: f64,
    /// The average bytes of an exchange. Exchanges in progress are assumed to be this large.
    usual_traffic: f64,
}

/// The members that a request may go to: those of one tier, except the ones that it has already tried.
#[derive(Clone, Copy)]
struct Candidates<'a> {
    tier: MemberTier,
    except: &'a [u64],
}

impl Dispatcher {
    pub(super) fn choose(&self, request: &SlotRequest, now: u64) -> Choice {
        let candidates = match self.candidates(request, now) {
            Ok(candidates) => candidates,
            Err(choice) => return choice,
        };
        let has_room = |(_, member): &(usize, &Member)| member.busy() < self.settings.max_active;
        let free = self.among(candidates, now).filter(has_room);
        let chosen = match request.affinity {
            None => least(free, |member| self.rank(member, now)),
            Some(affinity) => {
                let sticky = least(self.among(candidates, now), |member| distance(member, affinity));
                // A server that has started no request for a while is stuck on a slow one, so stop waiting
                // for it.
                let is_worth_waiting = |sticky: &(usize, &Member)| {
                    let moved = if sticky.1.busy_elsewhere > 0 { 0 } else { sticky.1.last_given };
                    now < request.since.min(moved) + self.settings.sticky_wait
                };
                match sticky {
                    Some(sticky) if has_room(&sticky) => Some(sticky),
                    Some(sticky) if is_worth_waiting(&sticky) => None,
                    _ => least(free, |member| distance(member, affinity)),
                }
            }
        };
        match chosen {
            Some((index, _)) => Choice::Member(index),
            None if request.has_fallback && !candidates.tier.is_usable() => Choice::Nobody,
            None => Choice::Wait,
        }
    }

    /// The ID of the server that requests with this affinity go to when it is free.
    pub fn sticky_server(&self, affinity: u64, now: u64) -> Option<u64> {
        let request = SlotRequest::default();
        let members = self.among(self.candidates(&request, now).ok()?, now);
        least(members, |member| distance(member, affinity)).map(|(_, member)| member.server.id)
    }

    /// Adds the bytes of a finished exchange to a member's work, for balancing by traffic.
    pub fn note_traffic(&mut self, server: u64, bytes: u64, now: u64) {
        self.rotation.usual_traffic += (bytes as f64 - self.rotation.usual_traffic) / 16.0;
        let (floor, slow_start) = (self.rotation.floor, self.settings.slow_start);
        if let Some(member) = self.member(server) {
            member.work = member.work.max(floor) + bytes as f64 / member.share(slow_start, now);
        }
    }

    pub(super) fn take_turn(&mut self, index: usize, now: u64) {
        let chosen = &self.members[index];
        let mut front = chosen.work;
        if self.settings.balance == Balance::Traffic {
            // This member may have been chosen over a busier one that has had less work. That one keeps its
            // lead.
            let is_candidate = |member: &&Member| {
                member.tier(now) == chosen.tier(now) && member.busy() < self.settings.max_active
            };
            front = self.members.iter().filter(is_candidate).map(|member| member.work).fold(front, f64::min);
        }
        self.rotation.floor = self.rotation.floor.max(front);
        let chosen = &mut self.members[index];
        chosen.work =
            chosen.work.max(self.rotation.floor) + 1.0 / chosen.share(self.settings.slow_start, now);
    }

    fn candidates<'a>(&self, request: &'a SlotRequest, now: u64) -> Result<Candidates<'a>, Choice> {
        let has_workers = self.settings.has_workers;
        let (mut best, mut best_untried) = (None, None);
        for member in &self.members {
            let Some(tier) = member.tier(now) else { continue };
            let better = |so_far: Option<MemberTier>| Some(so_far.map_or(tier, |other| other.min(tier)));
            let is_tried = request.tried.contains(&member.server.id);
            if !is_tried {
                best_untried = better(best_untried);
            }
            // A server that is not a worker counts as down for a request whose connection it has refused.
            if has_workers || !is_tried || member.refusing_since.is_none() {
                best = better(best);
            }
        }
        let untried = |tier| Ok(Candidates { tier, except: &request.tried });
        match (best.filter(|best| best.is_usable()), best_untried) {
            (Some(best), _) if best_untried == Some(best) => untried(best),
            // A worker may be a new process by now, so try it again.
            (Some(tier), _) if has_workers => Ok(Candidates { tier, except: &[] }),
            (Some(_), _) => Err(Choice::Nobody),
            (None, Some(MemberTier::Ejected)) => untried(MemberTier::Ejected),
            (None, _) if self.expects_workers(now) => {
                Err(if request.has_fallback { Choice::Nobody } else { Choice::Wait })
            }
            (None, last_resort) => last_resort.map_or(Err(Choice::Nobody), untried),
        }
    }

    fn expects_workers(&self, now: u64) -> bool {
        let has_just_died = |member: &Member| {
            let is_worker = member.is_listed && !member.is_backup;
            is_worker && member.refusing_since.is_some_and(|since| now < since + KEEPER_DELAY)
        };
        self.settings.has_workers && (self.membership.more_expected || self.members.iter().any(has_just_died))
    }

    fn among(&self, candidates: Candidates, now: u64) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter().enumerate().filter(move |(_, member)| {
            member.tier(now) == Some(candidates.tier) && !candidates.except.contains(&member.server.id)
        })
    }

    /// The key by which members are compared. The lowest is chosen.
    fn rank(&self, member: &Member, now: u64) -> (f64, f64) {
        let load = f64::from(member.busy()) / member.share(self.settings.slow_start, now);
        let work = member.work.max(self.rotation.floor);
        match self.settings.balance {
            // `client_ip` comes here only for a request that has no client.
            Balance::LeastBusy | Balance::ClientIp => (load, work),
            Balance::RoundRobin => (work, 0.0),
            Balance::Traffic => (work + load * self.rotation.usual_traffic, 0.0),
        }
    }
}

/// The member with the lowest key, or the first of several equal ones.
fn least<'a, K: PartialOrd>(
    members: impl Iterator<Item = (usize, &'a Member)>,
    key: impl Fn(&Member) -> K,
) -> Option<(usize, &'a Member)> {
    members.reduce(|best, next| if key(next.1) < key(best.1) { next } else { best })
}

/// Rendezvous hashing. Each pair of visitor and server draws an exponential variable whose rate is the
/// server's weight, and the lowest wins. So servers win in proportion to their weights, and adding or
/// removing one does not reorder the others.
fn distance(member: &Member, affinity: u64) -> f64 {
    let hash = xxh3_64_with_seed(&affinity.to_le_bytes(), member.server.seed);
    let uniform = ((hash >> 11) + 1) as f64 / (1u64 << 53) as f64;
    -uniform.ln() / f64::from(member.weight)
}
