//! Collects the popular pages that purges have covered, for the server to fetch again.
//!
//! A purge does not know which pages it covers. The ledger finds that out entry by entry, in a sweep or on a request,
//! and offers each one here.

use forecourt_wire::Timestamp;
use parking_lot::Mutex;

use crate::entry::{Mark, Variant};
use crate::{Cache, Entry};

/// The most pages that wait for a refill. The least popular make way.
pub const MAX_REFILLS: usize = 1000;
/// A page counts as popular after this many uses.
const MIN_USES: u16 = 2;
/// A page is left out if its URL and the headers that select it are longer than this.
const MAX_LENGTH: usize = 1024;

/// A page that was popular when a purge covered it.
pub struct PurgedPage {
    pub variant: Variant,
    pub uses: u16,
    /// The purge was soft, so a stale copy is still stored.
    pub is_stale: bool,
}

/// The pages that have been offered and not yet taken, the most popular first.
#[derive(Default)]
pub(crate) struct RefillQueue(Mutex<Vec<PurgedPage>>);

impl RefillQueue {
    /// Offers an entry that was removed at this time. One that had expired before was no longer in demand, and a large
    /// file is left for a visitor to ask for.
    pub fn offer_removed(&self, entry: &Entry, at: Timestamp) {
        if entry.lifetime().is_in_grace(at) && !entry.content().is_large() {
            self.offer(entry, false);
        }
    }

    /// Offers an entry that a soft purge has made stale.
    pub fn offer_stale(&self, entry: &Entry) {
        self.offer(entry, true);
    }

    fn offer(&self, entry: &Entry, is_stale: bool) {
        let uses = entry.uses();
        if uses < MIN_USES || !entry.was_fetched_anonymously() || entry.mark(Mark::OfferedForRefill) {
            return;
        }
        let mut pages = self.0.lock();
        let rank = pages.partition_point(|page| page.uses >= uses);
        // A page that writes may purge itself with each render.
        if rank == MAX_REFILLS || entry.has_written() {
            return;
        }
        let variant = entry.variant();
        if variant.length() <= MAX_LENGTH {
            pages.truncate(MAX_REFILLS - 1);
            pages.insert(rank, PurgedPage { variant, uses, is_stale });
        }
    }
}

impl Cache {
    /// Takes the popular pages that purges have covered since the last call, the most popular first.
    pub fn take_purged_pages(&self) -> Vec<PurgedPage> {
        std::mem::take(&mut *self.ledger.refills.0.lock())
    }
}
