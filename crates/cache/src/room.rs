//! Whether the answer to a fetch gets room on the disk, if it is large. `disk/demand.rs` has the rule.

use std::sync::Arc;

use crate::disk::{DemandPoints, Files, LargeBody, Promise, Reservation};
use crate::flight::Outcome;
use crate::{Cache, Entry, FetchPermit, Key};

/// The decision about one fetch.
pub(crate) struct Room {
    length: u64,
    /// `None` if it was refused.
    promise: Option<Promise>,
}

impl Cache {
    /// Counts a request that a stored body has answered. `interest` is given the body's length, if it is large.
    pub fn count_demand(&self, entry: &Entry, interest: impl FnOnce(u64) -> DemandPoints) {
        if let Some(file) = entry.content().file().filter(|file| file.is_large())
            && let Some(files) = self.files()
        {
            files.demand.lock().note(entry.key().hash(), interest(file.length()));
        }
    }

    /// Whether a body of this length would now be passed on, for lack of room. It counts as no request.
    pub fn lacks_disk_space(&self, key: &Key, length: u64) -> bool {
        self.files_for(length).is_some_and(|files| !files.has_disk_space(key.hash(), length))
    }

    /// `None` if a body of this length has no room to earn. While the disk is full, memory takes what it can.
    fn files_for(&self, length: u64) -> Option<Arc<Files>> {
        let goes_to_memory = |files: &Files| files.is_full() && length <= self.max_in_memory() as u64;
        let can_be_stored = |files: &Files| length <= files.max_length() && !goes_to_memory(files);
        self.files().filter(|files| files.is_large(length) && can_be_stored(files))
    }
}

impl FetchPermit {
    /// What the last answer for this URL was, if it was large. With it, room can be found before the origin is asked.
    pub fn expected_body(&self) -> Option<LargeBody> {
        self.cache.files()?.demand.lock().body(self.flight.key.hash())
    }

    /// Whether such a body is to be stored. If not, nobody waits for this fetch any more.
    pub fn reserve_disk_space(&mut self, body: LargeBody, interest: DemandPoints) -> bool {
        let Some(files) = self.cache.files_for(body.length) else {
            self.forget_large_body();
            self.room = None;
            return true;
        };
        self.room.take_if(|room| room.length != body.length);
        if self.room.is_none() {
            let interest = if self.has_waiters() { DemandPoints::WHOLE } else { interest };
            let promise = files.reserve_disk_space(self.flight.key.hash(), body, interest);
            self.room = Some(Room { length: body.length, promise });
        }
        let has_room = self.room.as_ref().is_some_and(|room| room.promise.is_some());
        if !has_room {
            self.flight.settle(Outcome::Unshared);
        }
        has_room
    }

    /// The origin has a new body, for which there is no room. The old copy is out of date.
    pub fn discard_stale(self) {
        self.stale.iter().for_each(|stale| self.cache.discard(stale));
    }

    /// Counts a body that came without a length and turned out to be large, so that the next fetch expects it.
    pub(crate) fn note_length(&self, length: u64, origin_serves_ranges: bool) {
        let (hash, body) = (self.flight.key.hash(), LargeBody { length, origin_serves_ranges });
        match self.cache.files_for(length) {
            Some(files) if self.room.is_none() => {
                let mut demand = files.demand.lock();
                demand.note(hash, DemandPoints::WHOLE);
                demand.note_body(hash, Some(body));
            }
            Some(_) => {}
            None => self.forget_large_body(),
        }
    }

    pub(crate) fn take_reservation(&mut self) -> Option<Reservation> {
        self.room.as_mut()?.promise.as_mut()?.reserved.take()
    }

    pub(crate) fn give_up_room(&mut self) {
        self.room.iter_mut().for_each(|room| room.promise = None);
    }

    pub(crate) fn forget_large_body(&self) {
        if let Some(files) = self.cache.files().filter(|_| self.room.is_some()) {
            files.demand.lock().note_body(self.flight.key.hash(), None);
        }
    }
}
