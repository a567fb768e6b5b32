//! Decides, for each fetch of a large body, whether that body is stored on disk or only passed on.
//! `disk/demand.rs` has the rule.

use std::sync::Arc;

use crate::disk::{BodyFiles, DemandPoints, LargeBody, Reservation, SpaceGrant};
use crate::flight::FlightOutcome;
use crate::{Cache, Entry, FetchPermit, Key};

/// Whether one fetch was given disk space for a body of this length.
pub(crate) struct SpaceDecision {
    length: u64,
    /// `None` if the space was refused.
    grant: Option<SpaceGrant>,
}

impl Cache {
    /// Counts a request that a stored large body has answered. `earned` is given the body's length, and is
    /// not called for other bodies.
    pub fn count_demand(&self, entry: &Entry, earned: impl FnOnce(u64) -> DemandPoints) {
        if let Some(file) = entry.content().file().filter(|file| file.is_large())
            && let Some(files) = self.files()
        {
            files.demand.lock().note(entry.key().hash(), earned(file.length()));
        }
    }

    /// Whether a body of this length would now be passed on unstored, for lack of disk space. Asking does not
    /// count as demand.
    pub fn lacks_disk_space(&self, key: &Key, length: u64) -> bool {
        self.files_for(length).is_some_and(|files| !files.has_disk_space(key.hash(), length))
    }

    /// The file store, if a body of this length is large and so must compete for space. While the disk is
    /// full, a body that fits in memory goes there instead.
    fn files_for(&self, length: u64) -> Option<Arc<BodyFiles>> {
        let goes_to_memory = |files: &BodyFiles| files.is_full() && length <= self.max_in_memory() as u64;
        let can_be_stored = |files: &BodyFiles| length <= files.max_length() && !goes_to_memory(files);
        self.files().filter(|files| files.is_large(length) && can_be_stored(files))
    }
}

impl FetchPermit {
    /// Describes the last response for this URL, if it was large. This lets the caller reserve space before
    /// it asks the origin.
    pub fn expected_body(&self) -> Option<LargeBody> {
        self.cache.files()?.demand.lock().body(self.flight.key.hash())
    }

    /// Counts a request for this body, and returns whether it may be stored. If not, the requests that wait
    /// for this fetch are released.
    pub fn reserve_disk_space(&mut self, body: LargeBody, earned: DemandPoints) -> bool {
        let Some(files) = self.cache.files_for(body.length) else {
            self.forget_large_body();
            self.space = None;
            return true;
        };
        self.space.take_if(|space| space.length != body.length);
        if self.space.is_none() {
            let earned = if self.has_waiters() { DemandPoints::WHOLE } else { earned };
            let grant = files.reserve_disk_space(self.flight.key.hash(), body, earned);
            self.space = Some(SpaceDecision { length: body.length, grant });
        }
        let has_space = self.space.as_ref().is_some_and(|space| space.grant.is_some());
        if !has_space {
            self.flight.settle(FlightOutcome::Unshared);
        }
        has_space
    }

    /// Ends a fetch whose new body has no space, and removes the stored copy, which is now out of date.
    pub fn discard_stale(self) {
        self.stale.iter().for_each(|stale| self.cache.discard(stale));
    }

    /// Counts a body that came without a length and turned out to be large, so that the next fetch expects it.
    pub(crate) fn note_length(&self, length: u64, origin_serves_ranges: bool) {
        let (hash, body) = (self.flight.key.hash(), LargeBody { length, origin_serves_ranges });
        match self.cache.files_for(length) {
            Some(files) if self.space.is_none() => {
                let mut demand = files.demand.lock();
                demand.note(hash, DemandPoints::WHOLE);
                demand.note_body(hash, Some(body));
            }
            Some(_) => {}
            None => self.forget_large_body(),
        }
    }

    pub(crate) fn take_reservation(&mut self) -> Option<Reservation> {
        self.space.as_mut()?.grant.as_mut()?.reserved.take()
    }

    pub(crate) fn give_up_space(&mut self) {
        self.space.iter_mut().for_each(|space| space.grant = None);
    }

    pub(crate) fn forget_large_body(&self) {
        if let Some(files) = self.cache.files().filter(|_| self.space.is_some()) {
            files.demand.lock().note_body(self.flight.key.hash(), None);
        }
    }
}
