//! Choosing a server for one request.

use forecourt_config::Balance;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::member::{Member, Standing};
use super::{Ask, Dispatcher};

/// How long the keeper may take to notice that a worker has died, and to say whether another is coming.
const KEEPER_DELAY: u64 = 2000;

pub(super) enum Choice {
    /// By its place among the members.
    Member(usize),
    Wait,
    Nobody,
}

/// The rotation is fair queueing: the next is the member that has had the least for its weight.
#[derive(Default)]
pub(super) struct Turns {
    /// Nobody counts as having had less than this, so one that has been away is not owed a flood.
    floor: f64,
    /// The bytes of a usual exchange, which is what those in progress are taken to be worth.
    usual_traffic: f64,
}

/// The members that a request may go to.
#[derive(Clone, Copy)]
struct Field<'a> {
    standing: Standing,
    except: &'a [u64],
}

impl Dispatcher {
    pub(super) fn choose(&self, ask: &Ask, now: u64) -> Choice {
        let field = match self.field(ask, now) {
            Ok(field) => field,
            Err(choice) => return choice,
        };
        let has_room = |(_, member): &(usize, &Member)| member.busy() < self.settings.max_active;
        let free = self.among(field, now).filter(has_room);
        let chosen = match ask.affinity {
            None => least(free, |member| self.rank(member, now)),
            Some(affinity) => {
                let home = least(self.among(field, now), |member| distance(member, affinity));
                // A server that has taken nothing new for a while is stuck on something slow.
                let is_worth_waiting = |home: &(usize, &Member)| {
                    let moved = if home.1.held > 0 { 0 } else { home.1.last_given };
                    now < ask.since.min(moved) + self.settings.sticky_wait
                };
                match home {
                    Some(home) if has_room(&home) => Some(home),
                    Some(home) if is_worth_waiting(&home) => None,
                    _ => least(free, |member| distance(member, affinity)),
                }
            }
        };
        match chosen {
            Some((index, _)) => Choice::Member(index),
            None if ask.has_fallback && !field.standing.is_usable() => Choice::Nobody,
            None => Choice::Wait,
        }
    }

    /// The server that requests with this affinity go to when it is free.
    pub fn home(&self, affinity: u64, now: u64) -> Option<u64> {
        let ask = Ask::default();
        let members = self.among(self.field(&ask, now).ok()?, now);
        least(members, |member| distance(member, affinity)).map(|(_, member)| member.server.id)
    }

    pub fn note_traffic(&mut self, server: u64, bytes: u64, now: u64) {
        self.turns.usual_traffic += (bytes as f64 - self.turns.usual_traffic) / 16.0;
        let (floor, slow_start) = (self.turns.floor, self.settings.slow_start);
        if let Some(member) = self.member(server) {
            member.work = member.work.max(floor) + bytes as f64 / member.share(slow_start, now);
        }
    }

    pub(super) fn take_turn(&mut self, index: usize, now: u64) {
        let chosen = &self.members[index];
        let mut front = chosen.work;
        if self.settings.balance == Balance::Traffic {
            // It may have been chosen over one that has had less but is busier, and that one keeps its claim.
            let is_rival = |member: &&Member| {
                member.standing(now) == chosen.standing(now) && member.busy() < self.settings.max_active
            };
            front = self.members.iter().filter(is_rival).map(|member| member.work).fold(front, f64::min);
        }
        self.turns.floor = self.turns.floor.max(front);
        let chosen = &mut self.members[index];
        chosen.work = chosen.work.max(self.turns.floor) + 1.0 / chosen.share(self.settings.slow_start, now);
    }

    fn field<'a>(&self, ask: &'a Ask, now: u64) -> Result<Field<'a>, Choice> {
        let has_crew = self.settings.has_crew;
        let (mut best, mut best_untried) = (None, None);
        for member in &self.members {
            let Some(standing) = member.standing(now) else { continue };
            let better =
                |so_far: Option<Standing>| Some(so_far.map_or(standing, |other| other.min(standing)));
            let is_tried = ask.tried.contains(&member.server.id);
            if !is_tried {
                best_untried = better(best_untried);
            }
            // For a request that it has refused, an outside server stays down.
            if has_crew || !is_tried || member.refusing_since.is_none() {
                best = better(best);
            }
        }
        let untried = |standing| Ok(Field { standing, except: &ask.tried });
        match (best.filter(|best| best.is_usable()), best_untried) {
            (Some(best), _) if best_untried == Some(best) => untried(best),
            // It may be a new process by now.
            (Some(standing), _) if has_crew => Ok(Field { standing, except: &[] }),
            (Some(_), _) => Err(Choice::Nobody),
            (None, Some(Standing::Ejected)) => untried(Standing::Ejected),
            (None, _) if self.expects_workers(now) => {
                Err(if ask.has_fallback { Choice::Nobody } else { Choice::Wait })
            }
            (None, last_resort) => last_resort.map_or(Err(Choice::Nobody), untried),
        }
    }

    fn expects_workers(&self, now: u64) -> bool {
        let has_just_died = |member: &Member| {
            let is_worker = member.is_listed && !member.is_backup;
            is_worker && member.refusing_since.is_some_and(|since| now < since + KEEPER_DELAY)
        };
        self.settings.has_crew && (self.roster.more_expected || self.members.iter().any(has_just_died))
    }

    fn among(&self, field: Field, now: u64) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter().enumerate().filter(move |(_, member)| {
            member.standing(now) == Some(field.standing) && !field.except.contains(&member.server.id)
        })
    }

    /// The lowest is chosen.
    fn rank(&self, member: &Member, now: u64) -> (f64, f64) {
        let load = f64::from(member.busy()) / member.share(self.settings.slow_start, now);
        let work = member.work.max(self.turns.floor);
        match self.settings.balance {
            // `client_ip` comes here only for a request that has no client.
            Balance::LeastBusy | Balance::ClientIp => (load, work),
            Balance::RoundRobin => (work, 0.0),
            Balance::Traffic => (work + load * self.turns.usual_traffic, 0.0),
        }
    }
}

/// The first of them, if several are equal.
fn least<'a, K: PartialOrd>(
    members: impl Iterator<Item = (usize, &'a Member)>,
    key: impl Fn(&Member) -> K,
) -> Option<(usize, &'a Member)> {
    members.reduce(|best, next| if key(next.1) < key(best.1) { next } else { best })
}

/// Rendezvous hashing. Each pair of visitor and server draws an exponential variable whose rate is the weight, so the
/// nearest server wins in proportion to its weight, and no server's coming or going changes the others' order.
fn distance(member: &Member, affinity: u64) -> f64 {
    let hash = xxh3_64_with_seed(&affinity.to_le_bytes(), member.server.seed);
    let uniform = ((hash >> 11) + 1) as f64 / (1u64 << 53) as f64;
    -uniform.ln() / f64::from(member.weight)
}
