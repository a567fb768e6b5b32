//! Views that are not on disk yet.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashMapExt};

/// It takes its memory with its first view and keeps it, so that counting allocates nothing.
pub struct ViewBuffer {
    max_rows: usize,
    text: Vec<u8>,
    rows: Vec<Row>,
    by_hash: HashMap<u64, u32>,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub struct ViewKey<'a> {
    /// Since 1970.
    pub minute: u32,
    pub site: &'a [u8],
    pub item: &'a [u8],
}

struct Row {
    minute: u32,
    /// In the text: where the site starts, where the item starts, and where that ends.
    bounds: [u32; 3],
    views: u64,
}

const TEXT_PER_ROW: usize = 64;

impl ViewBuffer {
    pub fn new(max_rows: usize) -> Self {
        Self { max_rows, text: Vec::new(), rows: Vec::new(), by_hash: HashMap::new() }
    }

    /// False if there is no room.
    #[inline]
    #[must_use]
    pub fn add(&mut self, key: ViewKey, views: u64) -> bool {
        let hash = self.by_hash.hasher().hash_one(key);
        let place = self.by_hash.get(&hash).map(|place| *place as usize);
        let Some(place) = place.filter(|place| self.key(&self.rows[*place]) == key) else {
            return self.add_row(hash, key, views);
        };
        self.rows[place].views += views;
        true
    }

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
        self.rows.push(Row { minute: key.minute, bounds: bounds.map(|at| at as u32), views });
        true
    }

    pub(super) fn reserve(&mut self) {
        self.text.reserve_exact(self.max_rows * TEXT_PER_ROW);
        self.rows.reserve_exact(self.max_rows);
        self.by_hash.reserve(self.max_rows);
    }

    #[inline]
    fn key(&self, row: &Row) -> ViewKey<'_> {
        let [site, item, end] = row.bounds.map(|at| at as usize);
        ViewKey { minute: row.minute, site: &self.text[site..item], item: &self.text[item..end] }
    }
}
