//! The changes that wait for the writer thread to put them in the index. Only the last change to a URL is
//! kept.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::bloom::BloomFilter;
use crate::memory::Variants;

/// The bytes of memory that one change takes besides its entries.
const OVERHEAD: usize = 80;

/// The queue, bounded by the memory that its entries hold.
pub struct WriteQueue {
    /// The bound, in bytes.
    capacity: usize,
    weight: usize,
    /// The pending change of each URL, where `None` removes it. The number distinguishes successive changes
    /// to one URL.
    changes: HashMap<u64, (u64, Option<Variants>)>,
    /// The URLs with pending changes, oldest first.
    order: VecDeque<u64>,
    count: u64,
    /// A removal did not fit in the queue, so the index may hold responses that it should not.
    pub has_overflowed: bool,
    /// A removal has been queued since the queue was last empty.
    has_removals: bool,
    pub bloom: BloomFilter,
}

/// One change in a batch that is being written.
pub struct QueuedWrite {
    pub hash: u64,
    number: u64,
    pub variants: Option<Variants>,
}

fn weight(variants: Option<&Variants>) -> usize {
    OVERHEAD + variants.map_or(0, Variants::weight)
}

impl WriteQueue {
    pub fn new(capacity: usize, bloom: BloomFilter) -> Self {
        Self {
            capacity,
            weight: 0,
            changes: HashMap::default(),
            order: VecDeque::new(),
            count: 0,
            has_overflowed: false,
            has_removals: false,
            bloom,
        }
    }

    /// Queues a change. When the disk falls behind, a new version stays in memory only. The old version must
    /// still be removed from the disk, so a quarter of the capacity is kept for removals.
    pub fn push(&mut self, hash: u64, variants: Option<Variants>) {
        self.has_removals |= variants.is_none() && self.bloom.may_have(hash);
        let variants = variants.filter(|new| self.weight + weight(Some(new)) <= self.capacity / 4 * 3);
        match variants {
            Some(_) => self.bloom.add(hash),
            None if !self.bloom.may_have(hash) => return,
            None => {}
        }
        if self.weight >= self.capacity && !self.changes.contains_key(&hash) {
            self.has_overflowed = true;
            return;
        }
        self.count += 1;
        self.weight += weight(variants.as_ref());
        match self.changes.insert(hash, (self.count, variants)) {
            Some((_, old)) => self.weight -= weight(old.as_ref()),
            None => self.order.push_back(hash),
        }
    }

    /// Whether the index may hold a page that has been removed, as opposed to replaced by a newer version.
    pub fn has_removals(&self) -> bool {
        self.has_removals || self.has_overflowed
    }

    pub fn begin_rebuild(&mut self) {
        self.bloom.begin_rebuild(self.changes.keys().copied());
    }

    /// Whether the writer thread should be woken before its next turn.
    pub fn is_filling_up(&self) -> bool {
        self.weight > self.capacity / 8
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// What the URL's row is about to become, if it is about to change.
    pub fn get(&self, hash: u64) -> Option<Option<&Variants>> {
        self.changes.get(&hash).map(|(_, variants)| variants.as_ref())
    }

    /// Returns the oldest changes. They stay in the queue, where lookups see them, until [`Self::written`] is
    /// called.
    pub fn batch(&self, count: usize, bytes: u64) -> Vec<QueuedWrite> {
        let mut size = 0;
        let changes = self.order.iter().take(count).map_while(|hash| {
            let (number, variants) = self.changes.get(hash).filter(|_| size < bytes)?;
            size += weight(variants.as_ref()) as u64;
            Some(QueuedWrite { hash: *hash, number: *number, variants: variants.clone() })
        });
        changes.collect()
    }

    /// Removes a written batch. A URL that has changed again meanwhile goes to the back of the queue.
    pub fn written(&mut self, batch: &[QueuedWrite]) {
        self.order.drain(..batch.len());
        for change in batch {
            if self.changes[&change.hash].0 == change.number {
                self.changes.remove(&change.hash);
                self.weight -= weight(change.variants.as_ref());
            } else {
                self.order.push_back(change.hash);
            }
        }
        // The tables grow in a crawl, and would keep that size.
        if self.order.is_empty() {
            (self.changes, self.order, self.has_removals) = Default::default();
        }
    }

    /// Forgets every change, for an index that is empty or will not be read again.
    pub fn clear(&mut self) {
        (self.changes, self.order, self.weight, self.has_overflowed, self.has_removals) = Default::default();
        self.bloom.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_heavy_url_does_not_take_the_room_of_removals() {
        let mut queue = WriteQueue::new(10_000, BloomFilter::new(0));
        queue.push(1, Some(Variants::Several(20_000, Arc::default())));
        queue.push(2, None);
        assert!(!queue.has_overflowed && matches!(queue.get(1), Some(None)));
        (3..200).for_each(|hash| queue.push(hash, None));
        assert!(queue.has_overflowed);
    }
}
