//! The addresses and networks that `forecourt ban` has shut out of every site.
//!
//! Requests read a table in memory, and with no ban in force they read only a flag. Every method that changes the table
//! blocks: it takes the file's lock first, and holds the table's own lock only for short steps, so that a long list
//! holds up no request.

mod file;
mod table;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use forecourt_runtime::Log;
use forecourt_wire::{Clock, Timestamp};
pub use ipnet::IpNet;
use parking_lot::{Mutex, RwLock};

use file::BanFile;
pub use table::{BanRecord, BanTerm, canonical};
use table::{BanTable, Entry, PrefixLengths};

/// The most networks that are remembered, whether their bans are in force or have ended.
pub const MAX_BANS: usize = 200_000;
/// How many entries are changed while requests wait for the table.
const STEP: usize = 1000;

/// All bans of one server.
pub struct Bans {
    is_any_in_force: AtomicBool,
    may_have_unshared: AtomicBool,
    table: RwLock<BanTable>,
    /// `None` once a successor owns the file.
    file: Mutex<Option<BanFile>>,
    clock: Clock,
    log: Log,
}

/// Why a change was not made, or not stored.
#[derive(Debug, thiserror::Error)]
pub enum BanError {
    #[error("there can be {MAX_BANS} bans at most; ban whole networks, or lift some bans first")]
    TooMany,
    #[error("the server is being replaced; try again")]
    Closed,
    #[error("the change is in effect, but a restart will lose it: {0}")]
    NotStored(#[from] crate::Error),
}

/// Where changes come from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    ThisFront,
    Valkey,
}

impl Bans {
    /// Loads the bans in this directory. If they cannot be read, that is logged, and the server starts without them.
    pub fn open(folder: PathBuf, clock: Clock, log: Log) -> Arc<Self> {
        let mut file = BanFile::new(folder, log.clone());
        let stored = file.load().unwrap_or_else(|error| {
            log.warn(format_args!("the stored bans are not in force: {error}"));
            Vec::new()
        });
        let (is_any_in_force, may_have_unshared, table) = Default::default();
        let bans =
            Self { is_any_in_force, may_have_unshared, table, file: Mutex::new(Some(file)), clock, log };
        bans.apply(&stored, Source::ThisFront);
        Arc::new(bans)
    }

    /// Whether a ban in force covers this client.
    #[inline]
    pub fn refuses(&self, client: IpAddr) -> bool {
        self.is_any_in_force.load(Ordering::Acquire) && self.covering(client.into()).is_some()
    }

    /// The widest ban in force that covers all of `network`.
    #[inline(never)]
    pub fn covering(&self, network: IpNet) -> Option<BanRecord> {
        self.table.read().covering(canonical(network), self.clock.now())
    }

    /// The bans in force, in the order of their addresses.
    pub fn list(&self) -> Vec<BanRecord> {
        // A change that began to wait for the table meanwhile would make requests wait too.
        let _no_changes = self.file.lock();
        let mut bans: Vec<_> = self.table.read().in_force(self.clock.now()).collect();
        bans.sort_unstable();
        bans
    }

    /// Bans these networks for `length`, or else until they are unbanned, and returns when that ends. The new end
    /// replaces that of an earlier ban. If not all of them fit, none is banned.
    pub fn ban(&self, networks: &[IpNet], length: Option<Duration>) -> Result<Timestamp, BanError> {
        let until =
            length.map_or(BanTerm::FOR_EVER, |length| (self.clock.now() + length).min(BanTerm::FOR_EVER));
        let mut file = self.file.lock();
        let file = file.as_mut().ok_or(BanError::Closed)?;
        let records = self.next_terms(networks, until);
        let forgotten = self.make_room(&records);
        let fits = self.has_room(&records);
        let changed = if fits { self.apply(&records, Source::ThisFront) } else { Vec::new() };
        file.write(&forgotten, &changed)?;
        if fits { Ok(until) } else { Err(BanError::TooMany) }
    }

    /// Lifts the bans of exactly these networks, and returns how many were in force.
    pub fn unban(&self, networks: &[IpNet]) -> Result<usize, BanError> {
        let mut file = self.file.lock();
        let file = file.as_mut().ok_or(BanError::Closed)?;
        // A network that is not banned here is noted too, since another front's ban of it may be on its way.
        let (records, now) = (self.next_terms(networks, Timestamp(0)), self.clock.now());
        let table = self.table.read();
        let entries = records.iter().filter_map(|(network, _)| table.entries.get(network));
        let lifted = entries.filter(|entry| entry.term.is_in_force(now)).count();
        drop(table);
        file.write(&[], &self.apply(&records, Source::ThisFront))?;
        Ok(lifted)
    }

    /// Takes in what the fronts have written to Valkey, where it is newer than what is known here.
    pub fn merge(&self, mut records: Vec<BanRecord>) {
        let Some(file) = &mut *self.file.lock() else { return };
        let (now, table) = (self.clock.now(), self.table.read());
        records.retain(|(network, term)| !term.can_be_forgotten(now) || table.entries.contains_key(network));
        drop(table);
        let forgotten = self.make_room(&records);
        if !self.has_room(&records) {
            self.log.warn(format_args!("some bans of other fronts are left out: {}", BanError::TooMany));
        }
        if let Err(error) = file.write(&forgotten, &self.apply(&records, Source::Valkey)) {
            self.log.warn(format_args!("cannot store the bans of other fronts: {error}"));
        }
    }

    /// Whether [`Bans::unshared`] may return anything. This does not block.
    pub fn may_have_unshared(&self) -> bool {
        self.may_have_unshared.load(Ordering::Acquire)
    }

    /// Up to `limit` changes that have not been seen in Valkey.
    pub fn unshared(&self, limit: usize) -> Vec<BanRecord> {
        let (_no_changes, table) = (self.file.lock(), self.table.read());
        let entries = table.entries.iter().filter(|(_, entry)| !entry.is_shared);
        let records: Vec<_> = entries.take(limit).map(|(network, entry)| (*network, entry.term)).collect();
        self.may_have_unshared.store(!records.is_empty(), Ordering::Release);
        records
    }

    /// Notes that Valkey may have lost any of the changes.
    pub fn mark_all_unshared(&self) {
        let _no_changes = self.file.lock();
        self.table.write().entries.values_mut().for_each(|entry| entry.is_shared = false);
        self.may_have_unshared.store(true, Ordering::Release);
    }

    /// How many networks are remembered, whether their bans are in force or have ended. This does not block.
    pub fn remembered(&self) -> usize {
        self.table.read().entries.len()
    }

    /// Forgets the bans that ended long enough ago, and stops looking at requests if none is in force.
    pub fn tidy(&self) {
        let Some(file) = &mut *self.file.lock() else { return };
        let now = self.clock.now();
        let forgotten = self.forget(|term| term.can_be_forgotten(now));
        self.update_lengths();
        if let Err(error) = file.write(&forgotten, &[]) {
            self.log.warn(format_args!("cannot remove bans that have ended: {error}"));
        }
    }

    /// Leaves the file to a successor. The bans stay in force here, but no longer change.
    pub fn close(&self) {
        *self.file.lock() = None;
    }

    /// One record for each network. It is newer than the one that it replaces, even if that is from a clock that was
    /// ahead.
    fn next_terms(&self, networks: &[IpNet], until: Timestamp) -> Vec<BanRecord> {
        let mut networks: Vec<_> = networks.iter().copied().map(canonical).collect();
        networks.sort_unstable();
        networks.dedup();
        let (table, now) = (self.table.read(), self.clock.now());
        let record = |network| {
            let after_last =
                table.entries.get(&network).map(|entry| entry.term.changed + Duration::from_millis(1));
            (network, BanTerm { changed: after_last.unwrap_or(now).max(now), until })
        };
        networks.into_iter().map(record).collect()
    }

    fn has_room(&self, records: &[BanRecord]) -> bool {
        let entries = &self.table.read().entries;
        entries.len() + records.iter().filter(|(network, _)| !entries.contains_key(network)).count()
            <= MAX_BANS
    }

    /// If the records do not fit, forgets all bans that have ended, and returns their networks.
    fn make_room(&self, records: &[BanRecord]) -> Vec<IpNet> {
        let now = self.clock.now();
        if self.has_room(records) { Vec::new() } else { self.forget(|term| !term.is_in_force(now)) }
    }

    fn forget(&self, is_over: impl Fn(BanTerm) -> bool) -> Vec<IpNet> {
        let table = self.table.read();
        let over = table.entries.iter().filter(|(_, entry)| is_over(entry.term));
        let networks: Vec<_> = over.map(|(network, _)| *network).collect();
        drop(table);
        for step in networks.chunks(STEP) {
            let entries = &mut self.table.write().entries;
            step.iter().for_each(|network| _ = entries.remove(network));
        }
        networks
    }

    /// Puts those records into the table that are newer than what it has and that fit, and returns them.
    fn apply(&self, records: &[BanRecord], source: Source) -> Vec<BanRecord> {
        let (mut changed, is_shared) = (Vec::new(), source == Source::Valkey);
        for step in records.chunks(STEP) {
            let entries = &mut self.table.write().entries;
            for &(network, term) in step {
                let is_full = entries.len() >= MAX_BANS;
                match entries.get_mut(&network) {
                    Some(known) if known.term >= term => known.is_shared |= is_shared && known.term == term,
                    None if is_full => {}
                    _ => {
                        entries.insert(network, Entry { term, is_shared });
                        changed.push((network, term));
                    }
                }
            }
        }
        if !changed.is_empty() {
            self.update_lengths();
            self.may_have_unshared.fetch_or(!is_shared, Ordering::Release);
        }
        changed
    }

    fn update_lengths(&self) {
        let lengths = PrefixLengths::of_bans(self.table.read().in_force(self.clock.now()));
        let is_any_in_force = !lengths.is_empty();
        self.table.write().lengths = lengths;
        self.is_any_in_force.store(is_any_in_force, Ordering::Release);
    }
}
