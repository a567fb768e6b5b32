//! How often each large body is asked for, which decides whether it gets room on the disk.
//!
//! A large body takes only room that is free. Once it has been asked for twice, the sweeper makes room for it out of
//! what is asked for less. That room is held until the next request stores the body.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::space::blocks;
use super::{Files, Reservation};

/// The points of a request for all of a body.
pub const REQUEST: u32 = 1024;
pub const EARNED: u32 = 2 * REQUEST;
/// With fewer points than this, the origin is asked for just the part that a client wants.
const WORTH_FETCHING: u32 = REQUEST / 8;
/// All points are halved after this many requests, or this long. That also bounds the table, to some 5,000 URLs.
const HALVE_AFTER: u32 = 1024;
const HALVE_EVERY: Duration = Duration::from_secs(3600);
/// A URL that is left with fewer points is forgotten.
const LEAST_POINTS: u32 = REQUEST / 16;
const HOLD_ROOM: Duration = Duration::from_secs(600);

/// The points that a request earns a body.
#[derive(Clone, Copy)]
pub struct DemandPoints(u32);

/// What the last answer for a URL showed.
#[derive(Clone, Copy)]
pub struct LargeBody {
    pub length: u64,
    pub origin_serves_ranges: bool,
}

#[derive(Default)]
struct Asked {
    points: u32,
    body: Option<LargeBody>,
    /// It is stored, and has not been asked for twice. These are evicted first.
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
    /// The bodies that are being stored, and the free room that each counts on.
    promised: HashMap<u64, u64>,
    /// The strongest that waits for the sweeper.
    claim: Option<Claim>,
    /// The room that has been made for bodies, and when.
    held: HashMap<u64, (u64, Instant)>,
}

/// The right to store a large body. No other is given its room while this lasts.
pub struct Promise {
    files: Arc<Files>,
    hash: u64,
    /// Only for a body that has earned its room. Any other gives way to pages that arrive meanwhile.
    pub reserved: Option<Reservation>,
}

impl DemandPoints {
    pub const WHOLE: Self = Self(REQUEST);

    /// For a request that wants so many bytes.
    pub fn in_part(wanted: u64, length: u64) -> Self {
        Self(wanted.saturating_mul(REQUEST.into()).div_ceil(length.max(1)).min(REQUEST.into()) as u32)
    }
}

impl Default for Demand {
    fn default() -> Self {
        let (urls, promised, held) = Default::default();
        Self { urls, requests: 0, halved: Instant::now(), promised, claim: None, held }
    }
}

impl Demand {
    /// Counts a request, and gives the URL's points.
    pub fn note(&mut self, hash: u64, interest: DemandPoints) -> u32 {
        self.requests += 1;
        if self.requests > HALVE_AFTER || self.halved.elapsed() > HALVE_EVERY {
            self.urls.values_mut().for_each(|asked| asked.points /= 2);
            self.urls.retain(|_, asked| asked.points >= LEAST_POINTS);
            (self.requests, self.halved) = (0, Instant::now());
        }
        let asked = self.urls.entry(hash).or_default();
        asked.points += interest.0;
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

    /// The free room that bodies which are being stored count on.
    pub(super) fn spoken_for(&self) -> u64 {
        self.promised.values().sum()
    }

    fn has_room(&self, hash: u64) -> bool {
        self.promised.contains_key(&hash) || self.held.contains_key(&hash)
    }
}

impl Files {
    /// Counts a request for a large body that is not stored, and gives room for it if there is some that it may take.
    pub(crate) fn reserve_disk_space(
        self: &Arc<Self>,
        hash: u64,
        body: LargeBody,
        interest: DemandPoints,
    ) -> Option<Promise> {
        let mut demand = self.demand.lock();
        let (points, length) = (demand.note(hash, interest), blocks(body.length));
        demand.note_body(hash, Some(body));
        if (points < WORTH_FETCHING && body.origin_serves_ranges) || demand.promised.contains_key(&hash) {
            return None;
        }
        let held = demand
            .held
            .remove(&hash)
            .map(|(bytes, _)| Reservation::of(self, bytes))
            .filter(|held| held.bytes >= length);
        if held.is_none() && length + demand.spoken_for() > self.space.free() {
            if points >= EARNED && demand.claim.is_none_or(|other| other.points < points) {
                demand.claim = Some(Claim { hash, length, points });
            }
            return None;
        }
        let reserved = held.or_else(|| {
            (points >= EARNED).then(|| {
                self.space.hold(length);
                Reservation::of(self, length)
            })
        });
        demand.promised.insert(hash, if reserved.is_some() { 0 } else { length });
        Some(Promise { files: self.clone(), hash, reserved })
    }

    /// Whether a whole request for such a body would be stored now. It counts as no request.
    pub(crate) fn has_disk_space(&self, hash: u64, length: u64) -> bool {
        let demand = self.demand.lock();
        demand.has_room(hash) || blocks(length) + demand.spoken_for() <= self.space.free()
    }

    /// Also gives back the room that has been held for too long.
    pub(super) fn take_claim(&self) -> Option<Claim> {
        let mut demand = self.demand.lock();
        for (_, (bytes, _)) in demand.held.extract_if(|_, (_, since)| since.elapsed() > HOLD_ROOM) {
            self.space.release(bytes);
        }
        demand.claim.take().filter(|claim| !demand.has_room(claim.hash) && !self.space.is_full())
    }

    /// The room has been made.
    pub(super) fn grant(&self, claim: Claim) {
        let mut demand = self.demand.lock();
        // Another large body may have taken it already.
        if !demand.has_room(claim.hash)
            && claim.length + demand.spoken_for() <= self.space.free() + self.space.large
        {
            self.space.hold(claim.length);
            demand.held.insert(claim.hash, (claim.length, Instant::now()));
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.files.demand.lock().promised.remove(&self.hash);
    }
}
