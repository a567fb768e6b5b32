//! Changes that wait to be written to the index. Only the last change to a URL counts.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::known::Known;
use crate::memory::Variants;

/// What remembering one change costs.
const OVERHEAD: usize = 80;

pub struct Queue {
    /// In bytes.
    capacity: usize,
    weight: usize,
    /// `None` removes the URL. The number tells a change from the next one to the same URL.
    changes: HashMap<u64, (u64, Option<Variants>)>,
    /// Oldest first.
    order: VecDeque<u64>,
    count: u64,
    /// A removal found no room, so the index may hold what it should not.
    pub has_overflowed: bool,
    /// Since it was last empty.
    has_withdrawals: bool,
    pub known: Known,
}

pub struct Change {
    pub hash: u64,
    number: u64,
    pub variants: Option<Variants>,
}

fn weight(variants: Option<&Variants>) -> usize {
    OVERHEAD + variants.map_or(0, Variants::weight)
}

impl Queue {
    pub fn new(capacity: usize, known: Known) -> Self {
        Self {
            capacity,
            weight: 0,
            changes: HashMap::default(),
            order: VecDeque::new(),
            count: 0,
            has_overflowed: false,
            has_withdrawals: false,
            known,
        }
    }

    /// When the disk falls behind, a new version stays in memory only. The old one must go all the same, so a
    /// quarter of the room is kept for removals.
    pub fn push(&mut self, hash: u64, variants: Option<Variants>) {
        self.has_withdrawals |= variants.is_none() && self.known.may_have(hash);
        let variants = variants.filter(|new| self.weight + weight(Some(new)) <= self.capacity / 4 * 3);
        match variants {
            Some(_) => self.known.add(hash),
            None if !self.known.may_have(hash) => return,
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

    /// Whether the index may hold a page that has been taken away, and not merely renewed.
    pub fn has_withdrawals(&self) -> bool {
        self.has_withdrawals || self.has_overflowed
    }

    pub fn begin_survey(&mut self) {
        self.known.begin_survey(self.changes.keys().copied());
    }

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

    /// The oldest changes. They stay here, where lookups see them, until they are [`Queue::written`].
    pub fn batch(&self, count: usize, bytes: u64) -> Vec<Change> {
        let mut size = 0;
        let changes = self.order.iter().take(count).map_while(|hash| {
            let (number, variants) = self.changes.get(hash).filter(|_| size < bytes)?;
            size += weight(variants.as_ref()) as u64;
            Some(Change { hash: *hash, number: *number, variants: variants.clone() })
        });
        changes.collect()
    }

    pub fn written(&mut self, batch: &[Change]) {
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
            (self.changes, self.order, self.has_withdrawals) = Default::default();
        }
    }

    /// The index is empty, or will not be read again.
    pub fn clear(&mut self) {
        (self.changes, self.order, self.weight, self.has_overflowed, self.has_withdrawals) =
            Default::default();
        self.known.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_heavy_url_does_not_take_the_room_of_removals() {
        let mut queue = Queue::new(10_000, Known::new(0));
        queue.push(1, Some(Variants::Several(20_000, Arc::default())));
        queue.push(2, None);
        assert!(!queue.has_overflowed && matches!(queue.get(1), Some(None)));
        (3..200).for_each(|hash| queue.push(hash, None));
        assert!(queue.has_overflowed);
    }
}
