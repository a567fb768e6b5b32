//! Counts how often each large body is requested, which decides whether it gets space on the disk.
//!
//! A large body takes only space that is free. Once it has been requested twice, the sweeper makes space for
//! it by evicting what is requested less. That space is held until the next request stores the body.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::space::blocks;
use super::{BodyFiles, Reservation};

/// The points that one request for a whole body earns.
pub const REQUEST: u32 = 1024;
/// With this many points, a body may have other things evicted for it.
pub const EARNED: u32 = 2 * REQUEST;
/// With fewer points than this, the origin is asked for just the part that a client wants.
const WORTH_FETCHING: u32 = REQUEST / 8;
/// All points are halved after this many requests, or this long. That also bounds the table, to some 5,000 URLs.
const HALVE_AFTER: u32 = 1024;
const HALVE_EVERY: Duration = Duration::from_secs(3600);
/// A URL that is left with fewer points is forgotten.
const LEAST_POINTS: u32 = REQUEST / 16;
/// How long space that was made for a body waits for the request that stores it.
const HOLD_SPACE: Duration = Duration::from_secs(600);

/// How much one request adds to the demand for a large body. A range request earns its share of the whole.
#[derive(Clone, Copy)]
pub struct DemandPoints(u32);

/// What the last response for a URL showed about its large body.
#[derive(Clone, Copy)]
pub struct LargeBody {
    pub length: u64,
    pub origin_serves_ranges: bool,
}

#[derive(Default)]
struct UrlDemand {
    points: u32,
    body: Option<LargeBody>,
    /// The body is stored, but has not been requested twice. Such bodies are evicted first.
    is_unproven: bool,
}

/// A request to the sweeper to make space for a body that has earned it.
#[derive(Clone, Copy)]
pub struct SpaceRequest {
    pub hash: u64,
    pub length: u64,
    pub points: u32,
}

/// The demand for large bodies, and the space that has been granted to them.
pub struct Demand {
    urls: HashMap<u64, UrlDemand>,
    requests: u32,
    halved: Instant,
    /// The bodies that are being stored, and the free space that each counts on.
    granted: HashMap<u64, u64>,
    /// The request with the most points among those that wait for the sweeper.
    request: Option<SpaceRequest>,
    /// The space that the sweeper has made for each body, and when.
    held: HashMap<u64, (u64, Instant)>,
}

/// Permission to store one large body. While it exists, no other large body is given the same space.
pub struct SpaceGrant {
    files: Arc<BodyFiles>,
    hash: u64,
    /// Set only for a body that has earned its space. Any other body gives way to pages that arrive
    /// meanwhile.
    pub reserved: Option<Reservation>,
}

impl DemandPoints {
    /// The points of a request for the whole body.
    pub const WHOLE: Self = Self(REQUEST);

    /// The points of a request for `wanted` bytes of a body of this length.
    pub fn in_part(wanted: u64, length: u64) -> Self {
        Self(wanted.saturating_mul(REQUEST.into()).div_ceil(length.max(1)).min(REQUEST.into()) as u32)
    }
}

impl Default for Demand {
    fn default() -> Self {
        let (urls, granted, held) = Default::default();
        Self { urls, requests: 0, halved: Instant::now(), granted, request: None, held }
    }
}

impl Demand {
    /// Counts a request, and returns the URL's points.
    pub fn note(&mut self, hash: u64, earned: DemandPoints) -> u32 {
        self.requests += 1;
        if self.requests > HALVE_AFTER || self.halved.elapsed() > HALVE_EVERY {
            self.urls.values_mut().for_each(|url| url.points /= 2);
            self.urls.retain(|_, url| url.points >= LEAST_POINTS);
            (self.requests, self.halved) = (0, Instant::now());
        }
        let url = self.urls.entry(hash).or_default();
        url.points += earned.0;
        url.is_unproven &= url.points < EARNED;
        url.points
    }

    pub fn points(&self, hash: u64) -> u32 {
        self.urls.get(&hash).map_or(0, |url| url.points)
    }

    /// What the last response for this URL showed, if its body was large.
    pub fn body(&self, hash: u64) -> Option<LargeBody> {
        self.urls.get(&hash)?.body
    }

    pub fn note_body(&mut self, hash: u64, body: Option<LargeBody>) {
        self.urls.entry(hash).and_modify(|url| url.body = body);
    }

    pub(super) fn note_stored(&mut self, hash: u64) {
        self.urls.entry(hash).and_modify(|url| url.is_unproven = url.points < EARNED);
    }

    pub(super) fn take_unproven(&mut self) -> Option<u64> {
        let (hash, url) = self.urls.iter_mut().find(|(_, url)| url.is_unproven)?;
        url.is_unproven = false;
        Some(*hash)
    }

    /// The free space that the bodies which are being stored count on.
    pub(super) fn granted_bytes(&self) -> u64 {
        self.granted.values().sum()
    }

    fn has_space(&self, hash: u64) -> bool {
        self.granted.contains_key(&hash) || self.held.contains_key(&hash)
    }
}

impl BodyFiles {
    /// Counts a request for a large body that is not stored, and grants space for it if there is some that it
    /// may take.
    pub(crate) fn reserve_disk_space(
        self: &Arc<Self>,
        hash: u64,
        body: LargeBody,
        earned: DemandPoints,
    ) -> Option<SpaceGrant> {
        let mut demand = self.demand.lock();
        let (points, length) = (demand.note(hash, earned), blocks(body.length));
        demand.note_body(hash, Some(body));
        if (points < WORTH_FETCHING && body.origin_serves_ranges) || demand.granted.contains_key(&hash) {
            return None;
        }
        let held = demand.held.remove(&hash).map(|(bytes, _)| Reservation::of(self, bytes));
        let held = held.filter(|held| held.bytes >= length);
        if held.is_none() && length + demand.granted_bytes() > self.space.free() {
            if points >= EARNED && demand.request.is_none_or(|other| other.points < points) {
                demand.request = Some(SpaceRequest { hash, length, points });
            }
            return None;
        }
        let reserved = held.or_else(|| {
            (points >= EARNED).then(|| {
                self.space.hold(length);
                Reservation::of(self, length)
            })
        });
        demand.granted.insert(hash, if reserved.is_some() { 0 } else { length });
        Some(SpaceGrant { files: self.clone(), hash, reserved })
    }

    /// Whether a request for the whole of such a body would get it stored now. Asking does not count as
    /// demand.
    pub(crate) fn has_disk_space(&self, hash: u64, length: u64) -> bool {
        let demand = self.demand.lock();
        demand.has_space(hash) || blocks(length) + demand.granted_bytes() <= self.space.free()
    }

    /// Takes the request for space that the sweeper should serve next. Also releases space that has been held
    /// too long.
    pub(super) fn take_request(&self) -> Option<SpaceRequest> {
        let mut demand = self.demand.lock();
        for (_, (bytes, _)) in demand.held.extract_if(|_, (_, since)| since.elapsed() > HOLD_SPACE) {
            self.space.release(bytes);
        }
        demand.request.take().filter(|request| !demand.has_space(request.hash) && !self.space.is_full())
    }

    /// Holds the space that the sweeper has just made for this request.
    pub(super) fn grant(&self, request: SpaceRequest) {
        let mut demand = self.demand.lock();
        // Another large body may have taken it already.
        if !demand.has_space(request.hash)
            && request.length + demand.granted_bytes() <= self.space.free() + self.space.large
        {
            self.space.hold(request.length);
            demand.held.insert(request.hash, (request.length, Instant::now()));
        }
    }
}

impl Drop for SpaceGrant {
    fn drop(&mut self) {
        self.files.demand.lock().granted.remove(&self.hash);
    }
}
