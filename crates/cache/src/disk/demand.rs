//! How often each large body is asked for, which decides whether it gets room on the disk.
//!
//! A large body takes only room that is free. Once it has been asked for twice, the sweeper makes room for it out of
//! what is asked for less, and the next request stores it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Files;

/// The points of two requests for all of a body.
pub const EARNED: u32 = 2 * Interest::Whole as u32;
/// All points are halved after this many requests, or this long. That also bounds the table, to some 4,000 URLs.
const HALVE_AFTER: u32 = 1024;
const HALVE_EVERY: Duration = Duration::from_secs(3600);
/// For this long, no other large body takes the room that was made for one.
const HOLD_ROOM: Duration = Duration::from_secs(600);

/// How much of a body a request is for, and the points that it earns the body.
#[derive(Clone, Copy, PartialEq)]
pub enum Interest {
    /// Less than half, or only the head.
    Sliver = 1,
    Whole = 4,
}

/// What the last answer for a URL showed.
#[derive(Clone, Copy, PartialEq)]
pub struct LargeBody {
    pub length: u64,
    pub origin_serves_ranges: bool,
}

#[derive(Default)]
struct Asked {
    points: u32,
    body: Option<LargeBody>,
    /// It is stored, and nobody has asked for it since. These are evicted first.
    is_unproven: bool,
}

/// A body that has earned room.
#[derive(Clone, Copy)]
pub struct Claim {
    pub hash: u64,
    pub length: u64,
    pub points: u32,
}

pub struct Demand {
    urls: HashMap<u64, Asked>,
    requests: u32,
    halved: Instant,
    /// The lengths of the bodies that are being stored.
    promised: HashMap<u64, u64>,
    /// The strongest that waits for the sweeper.
    claim: Option<Claim>,
    /// The one for which room was last made, and when.
    granted: Option<(Claim, Instant)>,
}

/// Room that no other large body is given while this lasts.
pub struct Promise {
    files: Arc<Files>,
    hash: u64,
}

impl Default for Demand {
    fn default() -> Self {
        let (urls, promised) = Default::default();
        Self { urls, requests: 0, halved: Instant::now(), promised, claim: None, granted: None }
    }
}

impl Demand {
    /// Counts a request, and gives the URL's points.
    pub fn note(&mut self, hash: u64, interest: Interest) -> u32 {
        self.requests += 1;
        if self.requests > HALVE_AFTER || self.halved.elapsed() > HALVE_EVERY {
            self.urls.values_mut().for_each(|asked| asked.points /= 2);
            self.urls.retain(|_, asked| asked.points > 0);
            (self.requests, self.halved) = (0, Instant::now());
        }
        let asked = self.urls.entry(hash).or_default();
        asked.points += interest as u32;
        asked.is_unproven &= asked.points < EARNED;
        asked.points
    }

    pub fn points(&self, hash: u64) -> u32 {
        self.urls.get(&hash).map_or(0, |asked| asked.points)
    }

    pub fn body(&self, hash: u64) -> Option<LargeBody> {
        self.urls.get(&hash)?.body
    }

    pub fn note_body(&mut self, hash: u64, body: Option<LargeBody>) {
        self.urls.entry(hash).and_modify(|asked| asked.body = body);
    }

    pub(super) fn note_stored(&mut self, hash: u64) {
        self.urls.entry(hash).and_modify(|asked| asked.is_unproven = asked.points < EARNED);
    }

    pub(super) fn take_unproven(&mut self) -> Option<u64> {
        let (hash, asked) = self.urls.iter_mut().find(|(_, asked)| asked.is_unproven)?;
        asked.is_unproven = false;
        Some(*hash)
    }

    pub(super) fn take_claim(&mut self) -> Option<Claim> {
        self.claim.take().filter(|claim| !self.promised.contains_key(&claim.hash))
    }

    pub(super) fn grant(&mut self, claim: Claim) {
        self.granted = Some((claim, Instant::now()));
    }

    /// The free room that is meant for bodies other than this one.
    pub(super) fn spoken_for(&self, hash: u64) -> u64 {
        let holds = |(claim, at): &(Claim, Instant)| {
            claim.hash != hash && at.elapsed() < HOLD_ROOM && self.points(claim.hash) >= self.points(hash)
        };
        self.promised.values().sum::<u64>() + self.granted.filter(holds).map_or(0, |(claim, _)| claim.length)
    }
}

impl Files {
    /// Counts a request for a large body that is not stored, and gives room for it if there is some that it may take.
    pub(crate) fn find_room(
        self: &Arc<Self>,
        hash: u64,
        body: LargeBody,
        interest: Interest,
    ) -> Option<Promise> {
        let mut demand = self.demand.lock();
        let (points, length) = (demand.note(hash, interest), body.length);
        demand.note_body(hash, Some(body));
        let is_worth_fetching = points >= EARNED || interest == Interest::Whole || !body.origin_serves_ranges;
        if !is_worth_fetching || demand.promised.contains_key(&hash) {
            return None;
        }
        if length + demand.spoken_for(hash) <= self.space.free() {
            demand.granted.take_if(|(claim, _)| claim.hash == hash);
            demand.promised.insert(hash, length);
            return Some(Promise { files: self.clone(), hash });
        }
        if points >= EARNED && demand.claim.is_none_or(|other| other.points < points) {
            demand.claim = Some(Claim { hash, length, points });
        }
        None
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.files.demand.lock().promised.remove(&self.hash);
    }
}
