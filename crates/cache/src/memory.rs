//! The memory tier: entries by the hash of their URL. `quick_cache` decides what to evict. A page must be
//! requested again to get past a small probation queue, so a crawl does not push out popular pages.

use std::sync::Arc;

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use crate::Entry;
use crate::content::allocation;

/// The most variants that one URL can have. A further one pushes out the oldest.
pub(crate) const MAX_VARIANTS: usize = 64;
/// The bytes that the table spends on each URL, including a share of its spare capacity and of the keys that
/// it remembers after eviction.
const TABLE_COST: usize = 96;

/// The variants of one URL, newest first, with their total weight at the time of storing. A value is never
/// changed, only replaced.
#[derive(Clone)]
pub(crate) enum Variants {
    One(u32, Arc<Entry>),
    Several(u32, Arc<Vec<Arc<Entry>>>),
}

impl Variants {
    pub fn new(mut entries: Vec<Arc<Entry>>) -> Option<Self> {
        let weight = TABLE_COST + entries.iter().map(|entry| entry.footprint()).sum::<usize>();
        Some(match entries.len() {
            0 | 1 => Self::One(weight as u32, entries.pop()?),
            _ => Self::Several((weight + 48 + allocation(8 * entries.capacity())) as u32, Arc::new(entries)),
        })
    }

    #[inline]
    pub fn entries(&self) -> &[Arc<Entry>] {
        match self {
            Self::One(_, entry) => std::slice::from_ref(entry),
            Self::Several(_, entries) => entries,
        }
    }

    /// The newest variant for which `wanted` is true.
    #[inline]
    pub fn into_first(self, wanted: impl Fn(&Entry) -> bool) -> Option<Arc<Entry>> {
        match self {
            Self::One(_, entry) => wanted(&entry).then_some(entry),
            Self::Several(_, entries) => entries.iter().find(|entry| wanted(entry)).cloned(),
        }
    }

    pub fn weight(&self) -> usize {
        let (Self::One(weight, _) | Self::Several(weight, _)) = self;
        *weight as usize
    }
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<u64, Variants> for ByWeight {
    fn weight(&self, _: &u64, variants: &Variants) -> u64 {
        variants.weight() as u64
    }
}

/// The entries that are in memory, bounded by their total weight in bytes.
pub(crate) struct MemoryStore {
    table: Cache<u64, Variants, ByWeight, foldhash::quality::RandomState>,
    /// The most that one URL may weigh. It is fixed at start-up, so that a resize does not change it during a
    /// fetch.
    max_weight: usize,
}

impl crate::Cache {
    /// Sets how many bytes the entries in memory may take. Those that no longer fit stay on disk.
    pub fn resize_memory(&self, capacity: u64) {
        self.memory.set_capacity(capacity);
    }
}

impl MemoryStore {
    pub fn new(capacity: u64) -> Self {
        // A URL must fit one shard, so a small cache has few.
        let shards = (capacity >> 25).clamp(1, 16) as usize;
        let options =
            OptionsBuilder::new().weight_capacity(capacity).shards(shards).hot_allocation(0.9).build();
        let options = options.expect("the capacity is set");
        let table = Cache::with_options(options, ByWeight, Default::default(), DefaultLifecycle::default());
        Self { max_weight: (table.shard_capacity() / 4).min(64 << 20) as usize, table }
    }

    /// Returns a URL's variants, and counts that as a use.
    #[inline]
    pub fn get(&self, hash: u64) -> Option<Variants> {
        self.table.get(&hash)
    }

    /// Returns a URL's variants without counting a use.
    pub fn peek(&self, hash: u64) -> Option<Variants> {
        self.table.peek(&hash)
    }

    /// Replaces a URL's variants, or removes the URL.
    pub fn set(&self, hash: u64, variants: Option<Variants>) {
        match variants {
            // A soft replace keeps the URL's rank for eviction, because being stored is no sign of
            // popularity.
            Some(variants) => match self.table.replace(hash, variants, true) {
                Ok(()) => {}
                Err((hash, variants)) => self.table.insert(hash, variants),
            },
            None => drop(self.table.remove(&hash)),
        }
    }

    /// Sets the capacity in bytes, and evicts at once if the table holds more.
    pub fn set_capacity(&self, capacity: u64) {
        self.table.set_capacity(capacity);
    }

    pub fn clear(&self) {
        self.table.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, Variants)> {
        self.table.iter()
    }

    /// The most that one URL may weigh.
    pub fn max_weight(&self) -> usize {
        self.max_weight
    }

    /// The number of URLs, the bytes used, and the bytes allowed.
    pub fn usage(&self) -> (u64, u64, u64) {
        (self.table.len() as u64, self.table.weight(), self.table.capacity())
    }
}
