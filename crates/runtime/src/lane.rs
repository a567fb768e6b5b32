//! The threads that do an event loop's blocking work. Each kind of work has its own, so that a disk that stalls holds
//! up only what needs the disk.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::timeout;

const THREADS_IN_EACH: usize = 4;
const LANE_COUNT: usize = 4;
/// As many again are left for name lookups.
pub(crate) const THREADS: usize = (LANE_COUNT + 1) * THREADS_IN_EACH;

#[derive(Clone, Copy)]
pub enum Lane {
    /// Work that needs no disk under `state_dir`, or of which there is only one at a time.
    General,
    Reading,
    Writing,
    /// Long work that takes the disk, such as compressing a stored file or answering from a database.
    Bulk,
}

struct Threads {
    places: Arc<Semaphore>,
    finished: AtomicU64,
    /// What `finished` was when somebody last gave up waiting.
    stalled_at: AtomicU64,
}

thread_local! {
    static LANES: [Arc<Threads>; LANE_COUNT] = std::array::from_fn(|_| {
        let places = Arc::new(Semaphore::new(THREADS_IN_EACH));
        Arc::new(Threads { places, finished: 0.into(), stalled_at: u64::MAX.into() })
    });
}

impl Lane {
    /// Waits for as long as it takes.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let threads = self.threads();
        let place = threads.places.clone().acquire_owned().await.map_err(io::Error::other)?;
        threads.start(place, work).await?
    }

    /// For work that the caller can do without. It fails with [`io::ErrorKind::TimedOut`] if the work takes longer than
    /// `patience`, or nothing ahead of it ends for that long. From then until any work here ends, it fails at once.
    pub async fn run_unless_stalled<T: Send + 'static>(
        self,
        patience: Duration,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let threads = self.threads();
        if self.is_stalled() {
            // Only one file may be stuck. This work then ends, which ends the stall.
            if let Ok(place) = threads.places.clone().try_acquire_owned() {
                drop(threads.start(place, work));
            }
            return Err(stalled());
        }
        let mut turn = pin!(threads.places.clone().acquire_owned());
        let (place, before) = loop {
            let before = threads.finished.load(Relaxed);
            match timeout(patience, &mut turn).await {
                Ok(place) => break (place.map_err(io::Error::other)?, threads.finished.load(Relaxed)),
                Err(_) if threads.finished.load(Relaxed) == before => return Err(threads.give_up(before)),
                Err(_) => {}
            }
        };
        timeout(patience, threads.start(place, work)).await.map_err(|_| threads.give_up(before))??
    }

    pub fn is_stalled(self) -> bool {
        let threads = self.threads();
        threads.stalled_at.load(Relaxed) == threads.finished.load(Relaxed)
    }

    fn threads(self) -> Arc<Threads> {
        LANES.with(|lanes| lanes[self as usize].clone())
    }
}

impl Threads {
    fn start<T: Send + 'static>(
        self: &Arc<Self>,
        place: OwnedSemaphorePermit,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let threads = self.clone();
        tokio::task::spawn_blocking(move || {
            let outcome = work();
            threads.finished.fetch_add(1, Relaxed);
            drop(place);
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
