//! The purge ledger.
//!
//! A purge removes nothing itself: it takes the next number and is written down. An entry carries the number that
//! was current when its fetch began, and is tested against the newer purges before it is used. That one rule covers
//! variants, the disk and fetches in flight, and makes a purge cost the same however much it covers.

mod merging;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use foldhash::HashMap;
use forecourt_wire::{Timestamp, url};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Entry;
use crate::purge::{self, Purge, PurgeTarget};

/// Patterns are tested one by one, so their number bounds what one hit can cost.
const MAX_PATTERNS: usize = 256;

pub(crate) struct Ledger {
    sequence: AtomicU64,
    pages: RwLock<Pages>,
    capacity: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub sequence: u64,
    pub at: Timestamp,
    pub purge: Purge,
}

/// What became of some purges.
pub(crate) struct Added {
    /// The number of the last.
    pub sequence: u64,
    /// What was purged in their place, if there was no room for them.
    pub widened: Vec<Purge>,
}

#[derive(Default)]
struct Pages {
    /// Purges up to here have been applied to everything, and forgotten. An entry from before that cannot be tested
    /// any more, and counts as purged.
    floor: u64,
    /// Oldest first.
    records: Vec<Record>,
    footprint: usize,
    /// By a hash of what they name. A collision purges too much, never too little.
    newest: HashMap<u64, Newest>,
    prefix_lengths: BTreeSet<usize>,
    /// Places in `records`.
    patterns: Vec<usize>,
    has_wildcards: bool,
}

/// The newest purges that cover something.
#[derive(Clone, Copy, Default)]
struct Newest {
    hard: u64,
    soft: (u64, Timestamp),
}

#[derive(Clone, Copy)]
enum Kind {
    Everything,
    Url,
    Prefix,
    Tag,
}

impl Ledger {
    /// `capacity` is in bytes.
    pub fn new(capacity: usize, floor: u64, sequence: u64, records: Vec<Record>) -> Self {
        let mut pages = Pages { floor, ..Pages::default() };
        records.into_iter().for_each(|record| drop(pages.add(record, capacity)));
        Self { sequence: sequence.into(), pages: RwLock::new(pages), capacity }
    }

    #[inline]
    pub fn sequence(&self) -> u64 {
        self.sequence.load(Acquire)
    }

    pub fn floor(&self) -> u64 {
        self.pages.read().floor
    }

    pub fn len(&self) -> usize {
        self.pages.read().records.len()
    }

    /// The purges are in effect when this returns.
    pub fn add(&self, purges: Vec<Purge>, at: Timestamp) -> Added {
        let mut pages = self.pages.write();
        let (mut sequence, mut widened) = (self.sequence(), Vec::new());
        for purge in purges {
            sequence += 1;
            widened.extend(pages.add(Record { sequence, at, purge }, self.capacity));
        }
        self.sequence.store(sequence, Release);
        widened.dedup();
        Added { sequence, widened }
    }

    /// Whether more than a quarter of its room is taken.
    pub fn is_crowded(&self) -> bool {
        let pages = self.pages.read();
        pages.footprint > self.capacity / 4 || pages.patterns.len() > MAX_PATTERNS / 4
    }

    /// The number up to which purges must be retired for half of the room to be free.
    pub fn overdue(&self) -> u64 {
        let (pages, mut footprint, mut patterns) = (self.pages.read(), 0, 0);
        let is_too_many = |record: &&Record| {
            footprint += record.purge.footprint();
            patterns += usize::from(matches!(record.purge.selection, PurgeTarget::Patterns(_)));
            footprint > self.capacity / 2 || patterns > MAX_PATTERNS / 2
        };
        pages.records.iter().rev().find(is_too_many).map_or(0, |record| record.sequence)
    }

    pub fn has_any_after(&self, sequence: u64) -> bool {
        self.pages.read().records.last().is_some_and(|record| record.sequence > sequence)
    }

    /// The purges after a number, and the number that they lead up to.
    pub fn after(&self, sequence: u64) -> (Vec<Record>, u64) {
        let pages = self.pages.read();
        let start = pages.records.partition_point(|record| record.sequence <= sequence);
        (pages.records[start..].to_vec(), self.sequence())
    }

    /// Whether no hard purge has removed the entry. Soft purges are applied to it on the way.
    #[inline]
    pub fn spares(&self, entry: &Entry) -> bool {
        entry.checked() == self.sequence() || self.test(entry)
    }

    /// Forgets the purges up to a number, once every entry has been tested against them.
    pub fn retire(&self, through: u64) {
        let mut pages = self.pages.write();
        pages.floor = pages.floor.max(through);
        pages.keep(|record| record.sequence > through);
    }

    #[cold]
    fn test(&self, entry: &Entry) -> bool {
        let pages = self.pages.read();
        let checked = entry.checked();
        if checked < pages.floor {
            return false;
        }
        let newest = pages.covering(entry, checked);
        if newest.hard > checked {
            return false;
        }
        if newest.soft.0 > checked {
            entry.soften(newest.soft.1);
        }
        entry.note_checked(self.sequence());
        true
    }
}

impl Pages {
    /// When there is no room even with the patterns merged, the purge is widened to its site and takes the place of all
    /// that this covers. It then gives the widened purge.
    fn add(&mut self, mut record: Record, capacity: usize) -> Option<Purge> {
        let is_pattern = matches!(record.purge.selection, PurgeTarget::Patterns(_));
        if is_pattern && self.patterns.iter().any(|at| self.records[*at].purge == record.purge) {
            self.keep(|older| older.purge != record.purge);
        }
        let (footprint, mut widened) = (record.purge.footprint(), None);
        let is_full = |pages: &Self| {
            pages.footprint + footprint > capacity || (is_pattern && pages.patterns.len() >= MAX_PATTERNS)
        };
        if is_full(self) && self.patterns.len() > 1 {
            self.rebuild(|records| merging::merge(records, capacity));
        }
        if is_full(self) {
            let asked = record.purge.clone();
            self.widen(&mut record.purge);
            // The site had too little in the ledger to make real room.
            if self.footprint > capacity / 8 * 7 || self.patterns.len() > MAX_PATTERNS / 8 * 7 {
                record.purge.host = None;
                self.widen(&mut record.purge);
            }
            widened = Some(record.purge.clone()).filter(|purge| *purge != asked);
        }
        self.push(record);
        widened
    }

    fn widen(&mut self, purge: &mut Purge) {
        purge.selection = PurgeTarget::Everything;
        self.keep(|older| {
            let is_covered = purge.host.is_none() || purge.host == older.purge.host;
            purge.soft &= !is_covered || older.purge.soft;
            !is_covered
        });
    }

    fn keep(&mut self, wanted: impl FnMut(&Record) -> bool) {
        self.rebuild(|records| records.into_iter().filter(wanted).collect());
    }

    fn rebuild(&mut self, change: impl FnOnce(Vec<Record>) -> Vec<Record>) {
        let old = std::mem::replace(self, Self { floor: self.floor, ..Self::default() });
        change(old.records).into_iter().for_each(|record| self.push(record));
    }

    fn push(&mut self, record: Record) {
        let host = record.purge.host.as_deref();
        self.has_wildcards |= host.is_some_and(|host| host.starts_with('*'));
        self.footprint += record.purge.footprint();
        let named = match &record.purge.selection {
            PurgeTarget::Everything => Some((Kind::Everything, &[][..])),
            PurgeTarget::Url(url) => Some((Kind::Url, &url[..])),
            PurgeTarget::Tag(tag) => Some((Kind::Tag, &tag[..])),
            PurgeTarget::Prefix(prefix) => {
                self.prefix_lengths.insert(prefix.len());
                Some((Kind::Prefix, &prefix[..]))
            }
            PurgeTarget::Patterns(_) => None,
        };
        match named {
            Some((kind, text)) => {
                self.newest.entry(index(scope(host), kind, text)).or_default().merge(Newest::of(&record))
            }
            None => self.patterns.push(self.records.len()),
        }
        self.records.push(record);
    }

    fn covering(&self, entry: &Entry, checked: u64) -> Newest {
        let mut newest = Newest::default();
        if self.records.last().is_none_or(|record| record.sequence <= checked) {
            return newest;
        }
        let url = purge::normalise(entry.key().target());
        let host = url::host_of(entry.key().authority().as_bytes());
        let domains =
            (1..host.len()).filter(|at| self.has_wildcards && host[*at] == b'.').map(|at| &host[at..]);
        let scopes: smallvec::SmallVec<[u64; 8]> =
            [host].into_iter().chain(domains).map(xxh3_64).chain([scope(None)]).collect();
        let prefixes = self.prefix_lengths.range(..=url.len()).map(|length| (Kind::Prefix, &url[..*length]));
        let names = [(Kind::Everything, &[][..]), (Kind::Url, &url)].into_iter().chain(prefixes);
        for (kind, text) in names.chain(entry.tags().map(|tag| (Kind::Tag, tag))) {
            scopes
                .iter()
                .filter_map(|scope| self.newest.get(&index(*scope, kind, text)))
                .for_each(|found| newest.merge(*found));
        }
        for record in self
            .patterns
            .iter()
            .rev()
            .map(|at| &self.records[*at])
            .take_while(|record| record.sequence > checked)
        {
            if let PurgeTarget::Patterns(patterns) = &record.purge.selection
                && scopes.contains(&scope(record.purge.host.as_deref()))
                && patterns.iter().all(|(subject, pattern)| subject.matches(pattern, entry, &url))
            {
                newest.merge(Newest::of(record));
            }
        }
        newest
    }
}

impl Newest {
    fn of(record: &Record) -> Self {
        if record.purge.soft {
            Self { hard: 0, soft: (record.sequence, record.at) }
        } else {
            Self { hard: record.sequence, ..Self::default() }
        }
    }

    fn merge(&mut self, other: Self) {
        *self = Self { hard: self.hard.max(other.hard), soft: self.soft.max(other.soft) };
    }
}

/// A wildcard is known by its domain, with the leading dot.
fn scope(host: Option<&str>) -> u64 {
    host.map_or(0, |host| xxh3_64(host.trim_start_matches('*').as_bytes()))
}

fn index(scope: u64, kind: Kind, text: &[u8]) -> u64 {
    xxh3_64_with_seed(text, scope ^ (kind as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
