//! The cache's two background threads. The writer saves changes to disk. The sweeper applies purges to
//! everything that is stored, so that the space is freed and the ledger can forget them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::memory::Variants;
use crate::{Cache, Entry};

/// How often changes are saved. A crash loses at most this much, plus the time that a write takes.
const WRITE_EVERY: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// How often to sweep when there are no purges, to drop entries that can never be used again.
const SWEEP_EVERY: Duration = Duration::from_secs(3600);
/// The sweeper rests this many times as long as it worked, unless the ledger is filling up.
const REST: u32 = 20;

/// The handle of the writer and the sweeper. Dropping it saves what is queued, and ends both threads.
pub struct CacheThreads {
    cache: Arc<Cache>,
    is_stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl CacheThreads {
    /// Starts both threads.
    pub fn start(cache: Arc<Cache>) -> io::Result<Self> {
        let mut threads = Self { cache, is_stopping: Arc::default(), threads: Vec::new() };
        threads.spawn("cache-sweeper", keep_sweeping)?;
        threads.spawn("cache-writer", keep_writing)?;
        Ok(threads)
    }

    fn spawn(&mut self, name: &str, work: fn(&Cache, &dyn Fn() -> bool)) -> io::Result<()> {
        let (cache, is_stopping) = (self.cache.clone(), self.is_stopping.clone());
        let builder = thread::Builder::new().name(name.into());
        self.threads.push(builder.spawn(move || work(&cache, &|| is_stopping.load(Relaxed)))?);
        Ok(())
    }
}

impl Drop for CacheThreads {
    fn drop(&mut self) {
        self.is_stopping.store(true, Relaxed);
        self.cache.disk.iter().for_each(|disk| disk.wake_writer());
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            // A thread that panicked has already logged that.
            let _ = thread.join();
        }
        self.cache.flush();
        self.cache.disk.iter().for_each(|disk| disk.note_time(self.cache.latest.get()));
    }
}

fn keep_writing(cache: &Cache, should_stop: &dyn Fn() -> bool) {
    while !should_stop() {
        match (cache.flush(), &cache.disk) {
            (true, Some(disk)) => disk.wait_for_work(WRITE_EVERY),
            (true, None) => thread::park_timeout(WRITE_EVERY),
            (false, _) => thread::park_timeout(RETRY_AFTER),
        }
    }
}

fn keep_sweeping(cache: &Cache, should_stop: &dyn Fn() -> bool) {
    if let Some(disk) = &cache.disk {
        disk.rebuild_bloom_if_due(should_stop);
        disk.remove_orphans(should_stop);
    }
    let (mut last_sweep, mut rest, mut next_eviction) = (Instant::now(), Duration::ZERO, Instant::now());
    // The newest purge when the last sweep began, unless that sweep failed.
    let mut swept = Some(0);
    // The same for memory alone, and when that may be swept again.
    let (mut swept_in_memory, mut next_in_memory) = (cache.ledger.sequence(), Instant::now());
    loop {
        thread::park_timeout(LOOK_EVERY);
        if should_stop() {
            return;
        }
        if let Some(disk) = &cache.disk {
            disk.rebuild_bloom_if_due(should_stop);
            let start = Instant::now();
            if start >= next_eviction {
                // A failure has already been logged.
                let _ = disk.evict_for_large_body(cache, should_stop);
                next_eviction = start + start.elapsed() * REST;
            }
        }
        let is_due = last_sweep.elapsed() >= if cache.ledger.len() > 0 { rest } else { SWEEP_EVERY };
        // Hurrying is of no use without new purges, or while the disk cannot be swept.
        let must_hurry =
            cache.ledger.is_crowded() && swept.is_some_and(|swept| swept < cache.ledger.sequence());
        let (start, sequence) = (Instant::now(), cache.ledger.sequence());
        if is_due || must_hurry {
            swept = cache.sweep(should_stop).then_some(sequence);
            (last_sweep, rest, swept_in_memory) = (Instant::now(), start.elapsed() * REST, sequence);
        } else if sequence > swept_in_memory && start >= next_in_memory {
            // Refills come from sweeping memory, and should not wait for the long rest after a large disk.
            cache.sweep_memory(should_stop);
            (swept_in_memory, next_in_memory) = (sequence, Instant::now() + start.elapsed() * REST);
        }
    }
}

impl Cache {
    /// Saves the queued changes to disk. Returns false if that failed, in which case the log says why.
    pub fn flush(&self) -> bool {
        self.watch_clock();
        self.cookies.save();
        self.disk.as_ref().is_none_or(|disk| disk.flush(self).is_ok())
    }

    /// Applies the purges so far to everything stored, and retires them. Returns false if that failed.
    pub fn sweep(&self, should_stop: &dyn Fn() -> bool) -> bool {
        let (overdue, newest) = (self.ledger.overdue(), self.ledger.sequence());
        let mut through = newest;
        // A fetch under way must still be tested against the purges since it began, so those are kept. If
        // they crowd the ledger they are retired anyway, and the fetched response is not stored.
        for flight in self.flights.lock().all() {
            match flight.shared() {
                Some(entry) => drop(self.ledger.is_unpurged(entry)),
                None => through = through.min(flight.began.max(overdue)),
            }
        }
        if let Some(began) = self.oldest_session_fetch() {
            through = through.min(began.max(overdue));
        }
        self.sweep_sessions();
        self.sweep_memory(should_stop);
        let is_swept = |disk: &crate::disk::Disk| {
            disk.sweep(self, should_stop).and_then(|()| disk.retire_purges(self, through)).is_ok()
        };
        let is_done = !should_stop() && self.disk.as_ref().is_none_or(is_swept);
        self.ledger.history.note_swept(newest);
        if is_done {
            self.ledger.retire(through);
        }
        is_done
    }

    fn sweep_memory(&self, should_stop: &dyn Fn() -> bool) {
        let now = self.clock.now();
        let stays = |entry: &Entry| self.ledger.is_unpurged(entry) && entry.is_worth_keeping(now);
        for (hash, variants) in self.memory.iter().take_while(|_| !should_stop()) {
            // `count` does not stop early as `any` would, so every variant is tested against the ledger.
            if variants.entries().iter().filter(|entry| !stays(entry)).count() > 0 {
                // The disk has a sweep of its own.
                let _flights = self.flights.lock();
                let current = self.memory.peek(hash);
                let kept = current.iter().flat_map(Variants::entries).filter(|entry| stays(entry));
                self.memory.set(hash, Variants::new(kept.cloned().collect()));
            }
        }
    }
}
