//! The thread pools that do an event loop's blocking work.
//!
//! Each kind of work has its own pool, so that a stalled disk delays only the work that needs the disk.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::timeout;

const THREADS_IN_EACH: usize = 4;
const POOL_COUNT: usize = 4;
/// The blocking threads of one loop. One pool's worth is left over for name lookups.
pub(crate) const THREADS: usize = (POOL_COUNT + 1) * THREADS_IN_EACH;

/// One of the current loop's pools of blocking threads.
#[derive(Clone, Copy)]
pub enum ThreadPool {
    /// Work that needs no disk under `state_dir`, or that never runs more than once at a time.
    General,
    Reading,
    Writing,
    /// Long work that keeps the disk busy, such as compressing a stored file or querying a database.
    Bulk,
}

struct Threads {
    permits: Arc<Semaphore>,
    finished: AtomicU64,
    /// The value of `finished` when a caller last timed out. The pool is stalled while the two are equal.
    stalled_at: AtomicU64,
}

thread_local! {
    static POOLS: [Arc<Threads>; POOL_COUNT] = std::array::from_fn(|_| {
        let permits = Arc::new(Semaphore::new(THREADS_IN_EACH));
        Arc::new(Threads { permits, finished: 0.into(), stalled_at: u64::MAX.into() })
    });
}

impl ThreadPool {
    /// Runs `work` on a thread of this pool, and waits for it without a timeout.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let threads = self.threads();
        let permit = threads.permits.clone().acquire_owned().await.map_err(io::Error::other)?;
        threads.start(permit, work).await?
    }

    /// Runs work that the caller can do without. It fails with [`io::ErrorKind::TimedOut`] if the work takes longer
    /// than `limit`, or if no work ahead of it ends for that long. After that, calls fail at once until some work in
    /// this pool ends.
    pub async fn run_unless_stalled<T: Send + 'static>(
        self,
        limit: Duration,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let threads = self.threads();
        if self.is_stalled() {
            // Start the work anyway. If only one file is stuck, this work finishes, which ends the stall.
            if let Ok(permit) = threads.permits.clone().try_acquire_owned() {
                drop(threads.start(permit, work));
            }
            return Err(stalled());
        }
        let mut turn = pin!(threads.permits.clone().acquire_owned());
        let (permit, before) = loop {
            let before = threads.finished.load(Relaxed);
            match timeout(limit, &mut turn).await {
                Ok(permit) => break (permit.map_err(io::Error::other)?, threads.finished.load(Relaxed)),
                Err(_) if threads.finished.load(Relaxed) == before => return Err(threads.give_up(before)),
                Err(_) => {}
            }
        };
        timeout(limit, threads.start(permit, work)).await.map_err(|_| threads.give_up(before))??
    }

    /// Whether a caller has timed out, and no work in this pool has ended since.
    pub fn is_stalled(self) -> bool {
        let threads = self.threads();
        threads.stalled_at.load(Relaxed) == threads.finished.load(Relaxed)
    }

    fn threads(self) -> Arc<Threads> {
        POOLS.with(|lanes| lanes[self as usize].clone())
    }
}

impl Threads {
    fn start<T: Send + 'static>(
        self: &Arc<Self>,
        permit: OwnedSemaphorePermit,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let threads = self.clone();
        tokio::task::spawn_blocking(move || {
            let outcome = work();
            threads.finished.fetch_add(1, Relaxed);
            drop(permit);
            outcome
        })
    }

    fn give_up(&self, finished: u64) -> io::Error {
        self.stalled_at.store(finished, Relaxed);
        stalled()
    }
}

fn stalled() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "the disk does not answer")
}
