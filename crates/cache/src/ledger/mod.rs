//! The purge ledger, which works like Varnish's ban list.
//!
//! A purge removes nothing itself. It takes the next sequence number and is recorded. An entry carries the
//! number that was current when its fetch began, and is tested against the newer purges before it is used.
//! That one rule covers variants, the disk and fetches in flight, and makes a purge cost the same however
//! much it covers.

mod merging;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use foldhash::HashMap;
use forecourt_wire::{Timestamp, url};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Entry;
use crate::history::{PurgeCause, PurgeHistory};
use crate::purge::{self, Purge, PurgeField, PurgePattern, PurgeTarget};
use crate::refill::RefillQueue;

/// Patterns are tested one by one, so their number bounds what one hit can cost.
const MAX_PATTERNS: usize = 256;

/// The purges that have not yet been applied to everything stored.
pub(crate) struct Ledger {
    sequence: AtomicU64,
    table: RwLock<PurgeTable>,
    capacity: usize,
    /// These two are told of each entry that a purge turns out to cover.
    pub history: PurgeHistory,
    pub refills: RefillQueue,
}

/// A purge with its sequence number and time. This is part of the disk format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PurgeRecord {
    pub sequence: u64,
    pub at: Timestamp,
    pub purge: Purge,
}

/// The result of [`Ledger::add`].
pub(crate) struct Added {
    /// The sequence number of the last purge.
    pub sequence: u64,
    /// The wider purges that were recorded instead, if the ledger was full.
    pub widened: Vec<Purge>,
}

#[derive(Default)]
struct PurgeTable {
    /// Purges up to this number have been applied to everything, and forgotten. An entry that was last tested
    /// before it cannot be tested any more, and counts as purged.
    floor: u64,
    /// Oldest first.
    records: Vec<PurgeRecord>,
    footprint: usize,
    /// The newest purges of each URL, prefix, tag or site, by its hash. A collision purges too much, never
    /// too little.
    newest: HashMap<u64, Newest>,
    prefix_lengths: BTreeSet<usize>,
    /// The positions in `records` of the purges by pattern.
    patterns: Vec<usize>,
    has_wildcards: bool,
}

/// The newest hard purge and the newest soft purge that cover something.
#[derive(Clone, Copy, Default)]
struct Newest {
    hard: (u64, Timestamp),
    soft: (u64, Timestamp),
}

#[derive(Clone, Copy)]
enum TargetKind {
    Everything,
    Url,
    Prefix,
    Tag,
}

impl Ledger {
    /// Makes a ledger of at most `capacity` bytes, with the pending purges of an earlier run.
    pub fn new(capacity: usize, floor: u64, sequence: u64, records: Vec<PurgeRecord>) -> Self {
        let mut table = PurgeTable { floor, ..PurgeTable::default() };
        records.into_iter().for_each(|record| drop(table.add(record, capacity)));
        let (history, refills) = (PurgeHistory::new(capacity), RefillQueue::default());
        Self { sequence: sequence.into(), table: RwLock::new(table), capacity, history, refills }
    }

    /// The number of the newest purge.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.sequence.load(Acquire)
    }

    /// The number of the newest retired purge.
    pub fn floor(&self) -> u64 {
        self.table.read().floor
    }

    pub fn len(&self) -> usize {
        self.table.read().records.len()
    }

    /// Records purges, which are in effect when this returns.
    pub fn add(&self, purges: Vec<Purge>, at: Timestamp, cause: PurgeCause) -> Added {
        let event = PurgeHistory::describe(&purges, at, cause);
        let mut table = self.table.write();
        let first = self.sequence() + 1;
        let (mut sequence, mut widened) = (self.sequence(), Vec::new());
        for purge in purges {
            sequence += 1;
            widened.extend(table.add(PurgeRecord { sequence, at, purge }, self.capacity));
        }
        if let Some(event) = event {
            self.history.add(event, first..=sequence, !widened.is_empty());
        }
        self.sequence.store(sequence, Release);
        widened.dedup();
        Added { sequence, widened }
    }

    /// Whether the ledger is more than a quarter full.
    pub fn is_crowded(&self) -> bool {
        let table = self.table.read();
        table.footprint > self.capacity / 4 || table.patterns.len() > MAX_PATTERNS / 4
    }

    /// The number up to which purges must be retired for the ledger to be half empty.
    pub fn overdue(&self) -> u64 {
        let (table, mut footprint, mut patterns) = (self.table.read(), 0, 0);
        let is_too_many = |record: &&PurgeRecord| {
            footprint += record.purge.footprint();
            patterns += usize::from(matches!(record.purge.selection, PurgeTarget::Patterns(_)));
            footprint > self.capacity / 2 || patterns > MAX_PATTERNS / 2
        };
        table.records.iter().rev().find(is_too_many).map_or(0, |record| record.sequence)
    }

    pub fn has_any_after(&self, sequence: u64) -> bool {
        self.table.read().records.last().is_some_and(|record| record.sequence > sequence)
    }

    /// The purges after this number, and the current number.
    pub fn after(&self, sequence: u64) -> (Vec<PurgeRecord>, u64) {
        let table = self.table.read();
        let start = table.records.partition_point(|record| record.sequence <= sequence);
        (table.records[start..].to_vec(), self.sequence())
    }

    /// Whether no hard purge covers the entry. Any soft purge that covers it is applied to it here.
    #[inline]
    pub fn is_unpurged(&self, entry: &Entry) -> bool {
        entry.checked() == self.sequence() || self.test(entry)
    }

    /// Whether no purge, hard or soft, covers a session's site or one of its tags. `checked` is the number up to which
    /// that is known.
    #[inline]
    pub fn spares_session<'a, T: Iterator<Item = &'a [u8]>>(
        &self,
        checked: &AtomicU64,
        authority: &str,
        tags: impl Fn() -> T,
    ) -> bool {
        let known = checked.load(Acquire);
        if known == self.sequence() {
            return true;
        }
        let (table, authority) = (self.table.read(), authority.as_bytes());
        let known = checked.load(Acquire);
        let names =
            [(TargetKind::Everything, &[][..])].into_iter().chain(tags().map(|tag| (TargetKind::Tag, tag)));
        let matches =
            |field: PurgeField, pattern: &PurgePattern| field.matches_session(pattern, authority, tags());
        let newest = table.newest_of(url::host_of(authority), names, known, matches);
        let is_spared = known >= table.floor && newest.hard.0.max(newest.soft.0) <= known;
        if is_spared {
            checked.fetch_max(self.sequence(), AcqRel);
        }
        is_spared
    }

    /// Forgets the purges up to a number, once every entry has been tested against them.
    pub fn retire(&self, through: u64) {
        let mut table = self.table.write();
        table.floor = table.floor.max(through);
        table.keep(|record| record.sequence > through);
        self.history.retire(through);
    }

    #[cold]
    fn test(&self, entry: &Entry) -> bool {
        let table = self.table.read();
        let checked = entry.checked();
        if checked < table.floor {
            return false;
        }
        let newest = table.covering(entry, checked);
        if let (sequence, at) = newest.hard
            && sequence > checked
        {
            self.history.count(sequence, entry, false);
            self.refills.offer_removed(entry, at);
            return false;
        }
        if let (sequence, at) = newest.soft
            && sequence > checked
        {
            if entry.lifetime().is_fresh(at) {
                self.history.count(sequence, entry, true);
            }
            entry.soft_purge(at);
            self.refills.offer_stale(entry);
        }
        entry.note_checked(self.sequence());
        true
    }
}

impl PurgeTable {
    /// Adds a purge. If it does not fit even after merging the patterns, it is widened to its site and
    /// replaces all that this covers. The widened purge is then returned.
    fn add(&mut self, mut record: PurgeRecord, capacity: usize) -> Option<Purge> {
        let is_pattern = matches!(record.purge.selection, PurgeTarget::Patterns(_));
        if is_pattern && self.patterns.iter().any(|at| self.records[*at].purge == record.purge) {
            self.keep(|older| older.purge != record.purge);
        }
        let (footprint, mut widened) = (record.purge.footprint(), None);
        let is_full = |table: &Self| {
            table.footprint + footprint > capacity || (is_pattern && table.patterns.len() >= MAX_PATTERNS)
        };
        if is_full(self) && self.patterns.len() > 1 {
            self.rebuild(|records| merging::merge(records, capacity));
        }
        if is_full(self) {
            let asked = record.purge.clone();
            self.widen(&mut record.purge);
            // Dropping this site's purges freed too little, so widen to every site.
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

    fn keep(&mut self, wanted: impl FnMut(&PurgeRecord) -> bool) {
        self.rebuild(|records| records.into_iter().filter(wanted).collect());
    }

    fn rebuild(&mut self, change: impl FnOnce(Vec<PurgeRecord>) -> Vec<PurgeRecord>) {
        let old = std::mem::replace(self, Self { floor: self.floor, ..Self::default() });
        change(old.records).into_iter().for_each(|record| self.push(record));
    }

    fn push(&mut self, record: PurgeRecord) {
        let host = record.purge.host.as_deref();
        self.has_wildcards |= host.is_some_and(|host| host.starts_with('*'));
        self.footprint += record.purge.footprint();
        let named = match &record.purge.selection {
            PurgeTarget::Everything => Some((TargetKind::Everything, &[][..])),
            PurgeTarget::Url(url) => Some((TargetKind::Url, &url[..])),
            PurgeTarget::Tag(tag) => Some((TargetKind::Tag, &tag[..])),
            PurgeTarget::Prefix(prefix) => {
                self.prefix_lengths.insert(prefix.len());
                Some((TargetKind::Prefix, &prefix[..]))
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
        if self.records.last().is_none_or(|record| record.sequence <= checked) {
            return Newest::default();
        }
        let url = purge::normalise(entry.key().target());
        let host = url::host_of(entry.key().authority().as_bytes());
        let prefixes =
            self.prefix_lengths.range(..=url.len()).map(|length| (TargetKind::Prefix, &url[..*length]));
        let names = [(TargetKind::Everything, &[][..]), (TargetKind::Url, &url)].into_iter().chain(prefixes);
        let names = names.chain(entry.tags().map(|tag| (TargetKind::Tag, tag)));
        self.newest_of(host, names, checked, |field, pattern| field.matches(pattern, entry, &url))
    }

    /// The newest purges on this host of any of these names, and of the patterns after `checked` that match.
    fn newest_of<'a>(
        &self,
        host: &[u8],
        names: impl Iterator<Item = (TargetKind, &'a [u8])>,
        checked: u64,
        matches: impl Fn(PurgeField, &PurgePattern) -> bool,
    ) -> Newest {
        let mut newest = Newest::default();
        let domains =
            (1..host.len()).filter(|at| self.has_wildcards && host[*at] == b'.').map(|at| &host[at..]);
        let scopes: smallvec::SmallVec<[u64; 8]> =
            [host].into_iter().chain(domains).map(xxh3_64).chain([scope(None)]).collect();
        for (kind, text) in names {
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
                && patterns.iter().all(|(field, pattern)| matches(*field, pattern))
            {
                newest.merge(Newest::of(record));
            }
        }
        newest
    }
}

impl Newest {
    fn of(record: &PurgeRecord) -> Self {
        if record.purge.soft {
            Self { soft: (record.sequence, record.at), ..Self::default() }
        } else {
            Self { hard: (record.sequence, record.at), ..Self::default() }
        }
    }

    fn merge(&mut self, other: Self) {
        *self = Self { hard: self.hard.max(other.hard), soft: self.soft.max(other.soft) };
    }
}

/// Hashes the host of a purge. A wildcard is hashed as its domain, with the leading dot.
fn scope(host: Option<&str>) -> u64 {
    host.map_or(0, |host| xxh3_64(host.trim_start_matches('*').as_bytes()))
}

fn index(scope: u64, kind: TargetKind, text: &[u8]) -> u64 {
    xxh3_64_with_seed(text, scope ^ (kind as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
