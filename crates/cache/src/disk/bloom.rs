//! Remembers which URLs may have a row in the index, so that a miss for any other URL never touches the disk.
//!
//! This is a Bloom filter, so it has false positives but no false negatives. Nothing can be removed from one,
//! so the sweeper rebuilds it from the index once it has filled up.

/// The filter in use, and its replacement during a rebuild.
pub struct BloomFilter {
    words: usize,
    /// `None` until the first rebuild has ended.
    current: Option<Bits>,
    /// The filter that is being rebuilt.
    next: Option<Bits>,
    /// How many new URLs were added since the last rebuild began.
    added: usize,
}

struct Bits(Box<[u64]>);

impl BloomFilter {
    /// One bit for each kilobyte of `disk`, which makes 8 kB at least and 2 MB at most.
    pub fn new(disk: u64) -> Self {
        let words = (disk >> 10).clamp(64 << 10, 16 << 20) as usize / 64;
        Self { words, current: None, next: None, added: 0 }
    }

    pub fn may_have(&self, hash: u64) -> bool {
        self.current.as_ref().is_none_or(|bits| bits.has(hash))
    }

    pub fn add(&mut self, hash: u64) {
        self.added += usize::from(!self.may_have(hash));
        self.current.iter_mut().chain(&mut self.next).for_each(|bits| bits.add(hash));
    }

    /// Empties the filter, for an index that is empty.
    pub fn clear(&mut self) {
        self.begin_rebuild([]);
        self.end_rebuild();
    }

    /// A rebuild is due at start-up, and after one new URL for every sixteen bits.
    pub fn needs_rebuild(&self) -> bool {
        self.current.is_none() || self.added > self.words * 4
    }

    /// Starts a rebuild. `queued` are the URLs that are about to get a row.
    pub fn begin_rebuild(&mut self, queued: impl IntoIterator<Item = u64>) {
        (self.next, self.added) = (Some(Bits(vec![0; self.words].into())), 0);
        self.add_to_next(queued);
    }

    /// Adds URLs from the index to the filter that is being rebuilt.
    pub fn add_to_next(&mut self, hashes: impl IntoIterator<Item = u64>) {
        if let Some(next) = &mut self.next {
            hashes.into_iter().for_each(|hash| next.add(hash));
        }
    }

    pub fn end_rebuild(&mut self) {
        self.current = self.next.take().or(self.current.take());
    }
}

impl Bits {
    /// The index of a hash's word, and the mask of its three bits in that word.
    fn position(&self, hash: u64) -> (usize, u64) {
        let bit = |shift: u32| 1 << ((hash >> shift) & 63);
        ((hash >> 32) as usize % self.0.len(), bit(0) | bit(6) | bit(12))
    }

    fn has(&self, hash: u64) -> bool {
        let (word, bits) = self.position(hash);
        self.0[word] & bits == bits
    }

    fn add(&mut self, hash: u64) {
        let (word, bits) = self.position(hash);
        self.0[word] |= bits;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rebuild_forgets_only_what_is_neither_stored_nor_queued() {
        let mut random = fastrand::Rng::with_seed(1);
        let [gone, stored, queued, meanwhile] = std::array::from_fn(|_| random.u64(..));
        let mut bloom = BloomFilter::new(0);
        assert!(bloom.may_have(gone) && bloom.needs_rebuild());
        bloom.clear();
        [gone, stored, queued].into_iter().for_each(|hash| bloom.add(hash));
        bloom.begin_rebuild([queued]);
        bloom.add(meanwhile);
        assert!(bloom.may_have(stored));
        bloom.add_to_next([stored]);
        bloom.end_rebuild();
        let found = [gone, stored, queued, meanwhile].map(|hash| bloom.may_have(hash));
        assert_eq!(found, [false, true, true, true]);
    }
}
