//! Accounts for disk space. It keeps the cache within the `disk` setting, and leaves the last of the file
//! system to the application, which needs it more.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use forecourt_runtime::Budget;
use parking_lot::{Condvar, Mutex};

/// How much disk space the cache uses, and how much it may.
pub struct Space {
    /// The `disk` setting, in bytes.
    pub limit: u64,
    /// A body longer than this is large: it takes only space that is free, and evicts nothing by itself.
    pub large: u64,
    /// The limit in effect, which is less than `limit` if the file system is nearly full.
    allowed: AtomicU64,
    /// Something else has filled the file system. The cache then stays as it is, and neither grows nor shrinks.
    is_full: AtomicBool,
    /// The bytes of the index, and of the files that it names.
    indexed: AtomicU64,
    /// The bytes of files being written, of compressed copies, and of space held for large bodies.
    loose: AtomicU64,
    /// The bytes of unfinished files that are not large. Beyond a tenth of the limit, these too take only
    /// space that is free.
    pub unfinished: Budget,
    /// Wakes the writer thread before its next turn.
    call: (Mutex<bool>, Condvar),
}

/// The disk space that a file of this length takes.
pub fn blocks(length: u64) -> u64 {
    length.next_multiple_of(4096)
}

impl Space {
    pub fn new(limit: u64) -> Self {
        let (is_full, indexed, loose, call) = Default::default();
        let (large, unfinished) = ((limit / 128).max(256 << 10), Budget::new(usize::MAX));
        Self { limit, large, allowed: limit.into(), is_full, indexed, loose, unfinished, call }
    }

    /// The space for SQLite's write-ahead log, which grows to about twice this between checkpoints.
    pub fn journal(&self) -> u64 {
        (self.limit / 32).min(4 << 20)
    }

    pub fn used(&self) -> u64 {
        self.indexed.load(Relaxed) + self.loose.load(Relaxed)
    }

    pub fn indexed(&self) -> u64 {
        self.indexed.load(Relaxed)
    }

    pub fn set_indexed(&self, bytes: u64) {
        self.indexed.store(bytes, Relaxed);
    }

    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// How much to evict.
    pub fn excess(&self) -> u64 {
        if self.is_full() { 0 } else { self.used().saturating_sub(self.aim()) }
    }

    /// How much can be added before anything is evicted.
    pub fn free(&self) -> u64 {
        if self.is_full() { 0 } else { self.aim().saturating_sub(self.used()) }
    }

    /// Lowers the limit so that a twentieth of the file system stays free, or 256 MB if that is less. When
    /// half of that margin is gone, the file system counts as full.
    pub fn measure(&self, folder: &Path) {
        let Ok(system) = rustix::fs::statvfs(folder) else { return };
        let spared = (system.f_blocks * system.f_frsize / 20).min(256 << 20);
        let free = system.f_bavail * system.f_frsize;
        self.is_full.store(free < spared / 2, Relaxed);
        let reachable = (self.used() + 3 * self.journal() + free).saturating_sub(spared);
        self.allowed.store(self.limit.min(reachable), Relaxed);
    }

    /// Takes space for more of a file, or fails at once.
    pub fn reserve(&self, bytes: u64, is_large: bool) -> io::Result<()> {
        let may_evict = !is_large && self.unfinished.used() as u64 <= self.ceiling() / 10;
        let used = self.loose.fetch_add(bytes, Relaxed) + bytes + self.indexed.load(Relaxed);
        let fits = !self.is_full() && used <= if may_evict { self.ceiling() } else { self.aim() };
        if !fits {
            self.release(bytes);
        }
        if self.excess() > 0 {
            self.call_writer();
        }
        if fits { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    /// Takes space that the caller knows to be free.
    pub fn hold(&self, bytes: u64) {
        self.loose.fetch_add(bytes, Relaxed);
    }

    /// Gives back space that was reserved or held.
    pub fn release(&self, bytes: u64) {
        self.loose.fetch_sub(bytes, Relaxed);
    }

    pub fn call_writer(&self) {
        *self.call.0.lock() = true;
        self.call.1.notify_one();
    }

    pub fn wait_for_call(&self, at_most: Duration) {
        let mut is_called = self.call.0.lock();
        if !*is_called {
            self.call.1.wait_for(&mut is_called, at_most);
        }
        *is_called = false;
    }

    /// The size that eviction aims for. It is a tenth below the ceiling, so that a new page need not wait for
    /// an eviction.
    fn aim(&self) -> u64 {
        self.ceiling() / 10 * 9
    }

    fn ceiling(&self) -> u64 {
        self.allowed.load(Relaxed).saturating_sub(3 * self.journal())
    }
}
