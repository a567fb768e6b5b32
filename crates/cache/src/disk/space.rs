//! Keeping the cache within `disk`, and off the last of the file system, which the application needs more.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// How long a download waits for something to be evicted, before it goes on without being stored.
const EVICTION_WAIT: Duration = Duration::from_secs(2);

pub struct Space {
    /// `disk`.
    pub limit: u64,
    /// Less than that if the file system is nearly full.
    allowed: AtomicU64,
    /// The index, and the files that it names.
    indexed: AtomicU64,
    /// Files being written, and compressed copies.
    loose: AtomicU64,
    /// What downloads are waiting for.
    wanted: AtomicU64,
    /// Whether the writer has been asked to come early.
    call: (Mutex<bool>, Condvar),
}

/// What a file of this length takes.
pub fn blocks(length: u64) -> u64 {
    length.next_multiple_of(4096)
}

impl Space {
    pub fn new(limit: u64) -> Self {
        let (indexed, loose, wanted, call) = Default::default();
        Self { limit, allowed: limit.into(), indexed, loose, wanted, call }
    }

    /// The room for SQLite's log, which grows to about twice this between checkpoints.
    pub fn journal(&self) -> u64 {
        (self.limit / 32).min(4 << 20)
    }

    pub fn used(&self) -> u64 {
        self.indexed.load(Relaxed) + self.loose.load(Relaxed)
    }

    pub fn set_indexed(&self, bytes: u64) {
        self.indexed.store(bytes, Relaxed);
    }

    /// How much to evict. It keeps a tenth free, so that downloads seldom wait.
    pub fn excess(&self) -> u64 {
        (self.used() + self.wanted.load(Relaxed)).saturating_sub(self.ceiling() / 10 * 9)
    }

    /// Leaves a twentieth of the file system free, or 256 MB if that is less.
    pub fn measure(&self, folder: &Path) {
        let Ok(system) = rustix::fs::statvfs(folder) else { return };
        let spared = (system.f_blocks * system.f_frsize / 20).min(256 << 20);
        let reachable =
            (self.used() + 3 * self.journal() + system.f_bavail * system.f_frsize).saturating_sub(spared);
        self.allowed.store(self.limit.min(reachable), Relaxed);
    }

    /// It blocks while room is made.
    pub fn reserve(&self, bytes: u64) -> io::Result<()> {
        let start = Instant::now();
        while self.loose.fetch_add(bytes, Relaxed) + bytes + self.indexed.load(Relaxed) > self.ceiling() {
            let loose = self.loose.fetch_sub(bytes, Relaxed);
            if loose > self.ceiling() || start.elapsed() > EVICTION_WAIT {
                return Err(io::Error::new(
                    io::ErrorKind::StorageFull,
                    "there is no room on the disk, or within `disk`",
                ));
            }
            self.wanted.fetch_add(bytes, Relaxed);
            self.call_writer();
            std::thread::sleep(Duration::from_millis(5));
            self.wanted.fetch_sub(bytes, Relaxed);
        }
        if self.excess() > 0 {
            self.call_writer();
        }
        Ok(())
    }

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

    fn ceiling(&self) -> u64 {
        self.allowed.load(Relaxed).saturating_sub(3 * self.journal())
    }
}
