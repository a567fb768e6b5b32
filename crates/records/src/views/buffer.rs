//! Holds view counts in memory until they are written to disk.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashMapExt};

/// A bounded table of counts. It allocates on the first view and keeps that memory, so that counting a hit
/// allocates nothing.
pub struct ViewBuffer {
    max_rows: usize,
    text: Vec<u8>,
    rows: Vec<BufferRow>,
    by_hash: HashMap<u64, u32>,
}

/// What one count is for: an item of a site, in one minute.
#[derive(Clone, Copy, PartialEq, Hash)]
pub struct ViewKey<'a> {
    /// Minutes since 1970.
    pub minute: u32,
    pub site: &'a [u8],
    pub item: &'a [u8],
}

struct BufferRow {
    minute: u32,
    /// Offsets in `text`: the start of the site, the start of the item, and the end of the item.
    bounds: [u32; 3],
    views: u64,
}

const TEXT_PER_ROW: usize = 64;

impl ViewBuffer {
    /// An empty buffer for at most this many keys.
    pub fn new(max_rows: usize) -> Self {
        Self { max_rows, text: Vec::new(), rows: Vec::new(), by_hash: HashMap::new() }
    }

    /// Adds views. Returns false if the buffer is full.
    #[inline]
    #[must_use]
    pub fn add(&mut self, key: ViewKey, views: u64) -> bool {
        let hash = self.by_hash.hasher().hash_one(key);
        let index = self.by_hash.get(&hash).map(|index| *index as usize);
        let Some(index) = index.filter(|index| self.key(&self.rows[*index]) == key) else {
            return self.add_row(hash, key, views);
        };
        self.rows[index].views += views;
        true
    }

    /// Whether nothing has been counted since the buffer was last handed over.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ViewKey<'_>, u64)> {
        self.rows.iter().map(|row| (self.key(row), row.views))
    }

    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.rows.clear();
        self.by_hash.clear();
    }

    /// Two keys with one hash may get several rows each, which add up all the same.
    fn add_row(&mut self, hash: u64, key: ViewKey, views: u64) -> bool {
        let (start, max_text) = (self.text.len(), self.max_rows * TEXT_PER_ROW);
        let bounds = [start, start + key.site.len(), start + key.site.len() + key.item.len()];
        if self.rows.len() == self.max_rows || bounds[2] > max_text {
            return false;
        }
        if self.rows.is_empty() {
            self.reserve();
        }
        self.text.extend_from_slice(key.site);
        self.text.extend_from_slice(key.item);
        self.by_hash.insert(hash, self.rows.len() as u32);
        self.rows.push(BufferRow { minute: key.minute, bounds: bounds.map(|at| at as u32), views });
        true
    }

    pub(super) fn reserve(&mut self) {
        self.text.reserve_exact(self.max_rows * TEXT_PER_ROW);
        self.rows.reserve_exact(self.max_rows);
        self.by_hash.reserve(self.max_rows);
    }

    #[inline]
    fn key(&self, row: &BufferRow) -> ViewKey<'_> {
        let [site, item, end] = row.bounds.map(|at| at as usize);
        ViewKey { minute: row.minute, site: &self.text[site..item], item: &self.text[item..end] }
    }
}
