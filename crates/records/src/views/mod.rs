//! View counts. Each event loop counts into its own [`ViewBuffer`], and hands that over to [`Views`], whose
//! thread writes to the file. The counts are kept in buckets of time, which are merged into wider ones as
//! they age.

mod buffer;
mod query;
mod reading;
mod sharing;
mod tables;
#[cfg(test)]
mod tests;
mod writing;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use forecourt_runtime::Log;
use forecourt_wire::Clock;
use parking_lot::Mutex;

pub use buffer::{ViewBuffer, ViewKey};
pub use query::{ItemViews, SeriesPoint, ViewsQuery, ViewsReport};
pub use sharing::{BatchId, FORMAT as SHARED_FORMAT, PublishedViews, ToPublish};

use crate::Error;
use crate::database::{Database, DatabaseFormat};
use tables::Tables;

/// How often counts are written. A loop holds its buffer for a tenth of a second more, so a crash loses well
/// under a second.
const WRITE_EVERY: Duration = Duration::from_millis(500);
/// The most distinct items that can wait between two writes.
const MAX_PENDING: usize = 16_384;
const MAX_ITEMS: i64 = 100_000;
/// The size limit of the file. From half of this on, buckets are merged early.
const MAX_BYTES: i64 = 1 << 30;

const MINUTE: i64 = 60;
const HOUR: i64 = 3600;
const DAY: i64 = 86_400;
/// A bucket's width in seconds, and the age at which it is merged into one of the next width.
const TIERS: [(i64, i64); 4] = [(MINUTE, DAY), (HOUR, 60 * DAY), (DAY, 730 * DAY), (30 * DAY, i64::MAX)];

const FORMAT: DatabaseFormat = DatabaseFormat {
    file_name: "views.sqlite",
    version: 1,
    pragmas: "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8000000",
    schema: "
        CREATE TABLE items (
            id INTEGER PRIMARY KEY, name TEXT NOT NULL, site TEXT NOT NULL,
            views INTEGER NOT NULL, last_viewed INTEGER NOT NULL, UNIQUE (name, site)
        );
        CREATE TABLE buckets (
            item INTEGER NOT NULL, width INTEGER NOT NULL, start INTEGER NOT NULL, views INTEGER NOT NULL,
            PRIMARY KEY (width, start, item)
        ) WITHOUT ROWID;
        CREATE INDEX buckets_by_item ON buckets (item);
    ",
};

/// The view counts of one server. Until the first view there is no thread, no file and no buffer.
pub struct Views {
    folder: PathBuf,
    pending: Mutex<ViewBuffer>,
    writer: Mutex<ViewsWriter>,
    has_thread: AtomicBool,
    /// Views that were dropped because the buffer was full.
    lost: AtomicU64,
    clock: Clock,
    log: Log,
}

struct ViewsWriter {
    database: Database,
    max_bytes: i64,
    /// The counts being written, which stay here until a write succeeds.
    batch: ViewBuffer,
    /// The last minute in which nothing was left to merge.
    coarsened: i64,
    is_failing: bool,
}

/// Why a query could not be answered.
#[derive(Debug, thiserror::Error)]
pub enum ViewsError {
    #[error("{0}")]
    BadQuestion(String),
    #[error("cannot read the view counts in {0}")]
    Unreadable(#[from] Error),
}

impl Views {
    /// Prepares to count into this directory, without touching the disk.
    pub fn new(folder: PathBuf, clock: Clock, log: Log) -> Arc<Self> {
        let database = Database::new(&FORMAT, folder.clone(), log.clone());
        let writer = ViewsWriter {
            database,
            max_bytes: MAX_BYTES,
            batch: ViewBuffer::new(MAX_PENDING),
            coarsened: 0,
            is_failing: false,
        };
        let (pending, has_thread, lost) = (ViewBuffer::new(MAX_PENDING).into(), false.into(), 0.into());
        Arc::new(Self { folder, pending, writer: writer.into(), has_thread, lost, clock, log })
    }

    /// Takes over the counts in a loop's buffer, and leaves it empty. This never waits for the disk.
    pub fn take(self: &Arc<Self>, buffer: &mut ViewBuffer) {
        if buffer.is_empty() {
            return;
        }
        let mut pending = self.pending.lock();
        for (key, views) in buffer.iter() {
            if !pending.add(key, views) {
                self.lost.fetch_add(views, Relaxed);
            }
        }
        drop(pending);
        buffer.clear();
        if !self.has_thread.swap(true, Relaxed) {
            let views = Arc::downgrade(self);
            let thread = std::thread::Builder::new().name("views".into()).spawn(move || keep_writing(&views));
            self.has_thread.store(thread.is_ok(), Relaxed);
        }
    }

    /// Writes all counts that have been handed over. A failure is logged.
    pub fn write(&self) {
        let mut writer = self.writer.lock();
        let outcome = writer.write_batch().and_then(|()| {
            if self.has_thread.load(Relaxed) {
                // Allocate here, so that no event loop has to.
                writer.batch.reserve();
            }
            std::mem::swap(&mut writer.batch, &mut self.pending.lock());
            writer.write_batch()
        });
        self.report(&mut writer, outcome);
    }

    /// Answers a query, including the counts that were still in memory. This call blocks.
    pub fn answer(&self, query: &ViewsQuery) -> Result<ViewsReport, ViewsError> {
        self.write();
        // A period excludes its end, so end it after the current second.
        let now = self.seconds() + 1;
        let answer = FORMAT.read(&self.folder, |file| Ok(reading::answer(file, query, now)?))?;
        answer.unwrap_or_else(|| reading::nothing(query, now)).map_err(ViewsError::BadQuestion)
    }

    /// Merges old buckets, one step for each call, so that new counts are written in between.
    fn coarsen(&self) {
        let (mut writer, now) = (self.writer.lock(), self.seconds());
        if writer.coarsened == now / MINUTE {
            return;
        }
        let soft_limit = writer.max_bytes / 2;
        let outcome = writer.database.change(|file| Ok(writing::coarsen(file, now, soft_limit)?));
        if !matches!(outcome, Ok(true)) {
            writer.coarsened = now / MINUTE;
        }
        // Only a failure is reported, because success does not show that new counts can be written.
        if let Err(error) = outcome {
            self.report(&mut writer, Err(error));
        }
    }

    fn report(&self, writer: &mut ViewsWriter, outcome: Result<(), Error>) {
        let was_failing = std::mem::replace(&mut writer.is_failing, outcome.is_err());
        match outcome {
            Err(_) if was_failing => {}
            Err(error) => self.log.warn(format_args!("cannot write the view counts to {error}")),
            Ok(()) => match self.lost.swap(0, Relaxed) {
                0 => {}
                lost => self.log.warn(format_args!(
                    "{lost} views were not counted, because too many different items were waiting for the disk"
                )),
            },
        }
    }

    fn seconds(&self) -> i64 {
        (self.clock.now().0 / 1000) as i64
    }
}

impl ViewsWriter {
    fn write_batch(&mut self) -> Result<(), Error> {
        if !self.batch.is_empty() {
            self.database.change(|file| {
                writing::check_space(file, self.max_bytes)?;
                writing::add(file, Tables::OWN, writing::counts_in(&self.batch), MAX_ITEMS)?;
                Ok(sharing::log(file, writing::counts_in(&self.batch))?)
            })?;
            self.batch.clear();
        }
        Ok(())
    }
}

fn keep_writing(views: &Weak<Views>) {
    loop {
        std::thread::sleep(WRITE_EVERY);
        let Some(views) = views.upgrade() else { return };
        views.write();
        views.coarsen();
    }
}
