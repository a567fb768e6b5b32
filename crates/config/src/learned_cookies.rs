//! The names of the cookies that a site's origin has been seen to set.
//!
//! Such a cookie may stand for a login, so the cache treats it with more care than one that only scripts set. The
//! configuration cannot know these names. Each site's policy therefore has an empty slot, which the server connects to
//! a table that outlasts reloads.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use forecourt_wire::url;
use parking_lot::RwLock;

/// The most entries for one site. Beyond that, names are folded into prefixes.
const MAX_COOKIE_NAMES: usize = 128;
/// A longer name is remembered as a prefix of this length.
const MAX_NAME_LENGTH: usize = 64;
/// The fewest entries with a common start that are folded into one prefix.
const MIN_FAMILY: usize = 8;

/// A site's handle on its [`CookieTable`]. It holds no name until the server has connected it.
#[derive(Clone, Debug, Default)]
pub struct LearnedCookies(Arc<OnceLock<Arc<CookieTable>>>);

/// A bounded set of cookie names that never forgets one. When it is full, it replaces names by prefixes that cover
/// them.
#[derive(Debug, Default)]
pub struct CookieTable(RwLock<NameSet>);

#[derive(Debug, Default)]
struct NameSet {
    names: BTreeSet<Box<[u8]>>,
    /// Each prefix stands for all names that start with it.
    prefixes: Vec<Box<[u8]>>,
}

impl LearnedCookies {
    /// Makes this handle and all its clones use `table`. Only the first call has an effect.
    pub fn connect(&self, table: Arc<CookieTable>) {
        self.0.get_or_init(|| table);
    }

    /// Whether the origin has been seen to set a cookie of this name.
    #[inline]
    pub fn contains(&self, name: &[u8]) -> bool {
        self.0.get().is_some_and(|table| table.contains(name))
    }

    /// The names and prefixes in the table, as [`CookieTable::patterns`] gives them.
    pub fn patterns(&self) -> Vec<String> {
        self.0.get().map(|table| table.patterns()).unwrap_or_default()
    }
}

impl CookieTable {
    /// Whether the table has this name, or a prefix of it.
    #[inline]
    pub fn contains(&self, name: &[u8]) -> bool {
        self.0.read().contains(name)
    }

    /// Whether no name has been learned.
    pub fn is_empty(&self) -> bool {
        let table = self.0.read();
        table.names.is_empty() && table.prefixes.is_empty()
    }

    /// Adds a name, and returns whether it was new.
    pub fn insert(&self, name: &[u8]) -> bool {
        self.0.write().insert(name, false)
    }

    /// Adds an entry in the form that [`CookieTable::patterns`] gives.
    pub fn restore(&self, pattern: &str) {
        let start = pattern.strip_suffix('*');
        self.0.write().insert(&url::percent_decode(start.unwrap_or(pattern).as_bytes()), start.is_some());
    }

    /// All entries in order, with unusual bytes percent-encoded. A `*` at the end stands for any text, so `*` alone
    /// means that the table has overflowed.
    pub fn patterns(&self) -> Vec<String> {
        let (table, text) = (self.0.read(), |name: &[u8]| url::percent_encode(name, b"[]:@!$+|"));
        let names = table.names.iter().map(|name| text(name));
        let prefixes = table.prefixes.iter().map(|prefix| text(prefix) + "*");
        Vec::from_iter(names.chain(prefixes).collect::<BTreeSet<_>>())
    }
}

impl NameSet {
    #[inline]
    fn contains(&self, name: &[u8]) -> bool {
        self.names.contains(name) || self.has_prefix_of(name)
    }

    #[inline]
    fn has_prefix_of(&self, name: &[u8]) -> bool {
        self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    fn insert(&mut self, name: &[u8], is_prefix: bool) -> bool {
        if self.has_prefix_of(name) {
            return false;
        }
        if is_prefix || name.len() > MAX_NAME_LENGTH {
            self.cover(&name[..name.len().min(MAX_NAME_LENGTH)]);
        } else if !self.names.insert(name.into()) {
            return false;
        }
        if self.names.len() + self.prefixes.len() > MAX_COOKIE_NAMES {
            self.fold();
        }
        true
    }

    /// Replaces all entries that start with `prefix` by that prefix.
    fn cover(&mut self, prefix: &[u8]) {
        self.names.retain(|name| !name.starts_with(prefix));
        self.prefixes.retain(|longer| !longer.starts_with(prefix));
        self.prefixes.push(prefix.into());
    }

    /// Makes room. Applications that set many names number them, as in `state_4711`, so this looks for the longest
    /// start that several entries share. At worst that is the empty one, which covers every name.
    fn fold(&mut self) {
        let mut entries: Vec<_> = self.names.iter().chain(&self.prefixes).cloned().collect();
        entries.sort_unstable();
        let shared_start = |family: &[Box<[u8]>]| -> Vec<u8> {
            let pairs = family[0].iter().zip(&family[MIN_FAMILY - 1]);
            pairs.take_while(|(first, last)| first == last).map(|(byte, _)| *byte).collect()
        };
        let longest = entries.windows(MIN_FAMILY).map(shared_start).max_by_key(Vec::len);
        self.cover(&longest.unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbered_names_are_folded_and_none_is_forgotten() {
        let table = CookieTable::default();
        let names = (0..5000).map(|number| format!("state_{number}"));
        let names: Vec<_> = names.chain(["session".into(), "x".repeat(500), "\u{e9}*".into()]).collect();
        for name in &names {
            table.insert(name.as_bytes());
            assert!(table.patterns().len() <= MAX_COOKIE_NAMES);
        }
        assert!(names.iter().all(|name| table.contains(name.as_bytes())));
        assert!(!table.contains(b"_ga") && !table.contains(b"sbjs_session") && !table.insert(b"session"));

        let copy = CookieTable::default();
        table.patterns().iter().for_each(|pattern| copy.restore(pattern));
        assert_eq!(copy.patterns(), table.patterns());
    }
}
