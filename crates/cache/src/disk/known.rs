//! Which URLs may have a row in the index, so that a miss for any other never touches the disk.
//!
//! It is a Bloom filter: it may take a URL for stored that is not, but never the reverse. Nothing can be taken out of
//! one, so the sweeper makes it anew from the index once it has filled up.

pub struct Known {
    words: usize,
    /// `None` until the index has been surveyed.
    current: Option<Bits>,
    /// While a survey is under way.
    next: Option<Bits>,
    /// URLs that were new to it since the last survey began.
    added: usize,
}

struct Bits(Box<[u64]>);

impl Known {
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

    /// The index is empty.
    pub fn clear(&mut self) {
        self.begin_survey([]);
        self.end_survey();
    }

    /// After one new URL for every sixteen bits.
    pub fn needs_survey(&self) -> bool {
        self.current.is_none() || self.added > self.words * 4
    }

    /// `queued` are the URLs that are about to get a row.
    pub fn begin_survey(&mut self, queued: impl IntoIterator<Item = u64>) {
        (self.next, self.added) = (Some(Bits(vec![0; self.words].into())), 0);
        self.note_surveyed(queued);
    }

    pub fn note_surveyed(&mut self, hashes: impl IntoIterator<Item = u64>) {
        if let Some(next) = &mut self.next {
            hashes.into_iter().for_each(|hash| next.add(hash));
        }
    }

    pub fn end_survey(&mut self) {
        self.current = self.next.take().or(self.current.take());
    }
}

impl Bits {
    /// A word, and three bits in it.
    fn place(&self, hash: u64) -> (usize, u64) {
        let bit = |shift: u32| 1 << ((hash >> shift) & 63);
        ((hash >> 32) as usize % self.0.len(), bit(0) | bit(6) | bit(12))
    }

    fn has(&self, hash: u64) -> bool {
        let (word, bits) = self.place(hash);
        self.0[word] & bits == bits
    }

    fn add(&mut self, hash: u64) {
        let (word, bits) = self.place(hash);
        self.0[word] |= bits;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn survey_forgets_only_what_is_neither_stored_nor_on_its_way() {
        let mut random = fastrand::Rng::with_seed(1);
        let [gone, stored, queued, meanwhile] = std::array::from_fn(|_| random.u64(..));
        let mut known = Known::new(0);
        assert!(known.may_have(gone) && known.needs_survey());
        known.clear();
        [gone, stored, queued].into_iter().for_each(|hash| known.add(hash));
        known.begin_survey([queued]);
        known.add(meanwhile);
        assert!(known.may_have(stored));
        known.note_surveyed([stored]);
        known.end_survey();
        assert_eq!(
            [gone, stored, queued, meanwhile].map(|hash| known.may_have(hash)),
            [false, true, true, true]
        );
    }
}
