//! View counts. Each event loop has a [`ViewBuffer`], and hands it over to [`Views`], whose thread writes to the file.

mod question;
mod reading;
mod sharing;
mod tables;
mod tally;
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

pub use question::{ItemViews, SeriesPoint, ViewsQuery, ViewsReport};
pub use sharing::{BatchId, FORMAT as SHARED_FORMAT, PublishedViews, ToPublish};
pub use tally::{ViewBuffer, ViewKey};

use crate::Error;
use crate::database::{Database, DatabaseFormat};
use tables::Tables;

/// With the tenth of a second that a loop keeps its tally, a crash loses well under a second.
const WRITE_EVERY: Duration = Duration::from_millis(500);
/// Different items between two writes.
const MAX_PENDING: usize = 16_384;
const MAX_ITEMS: i64 = 100_000;
/// Of the file. From half of it on, buckets are merged early.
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

/// Until the first view it has no thread, no file and no buffer.
pub struct Views {
    folder: PathBuf,
    pending: Mutex<ViewBuffer>,
    writer: Mutex<Writer>,
    has_thread: AtomicBool,
    /// Views for which there was no room.
    lost: AtomicU64,
    clock: Clock,
    log: Log,
}

struct Writer {
    database: Database,
    max_bytes: i64,
    /// It stays until it has been written.
    batch: ViewBuffer,
    /// The minute in which nothing was left to merge.
    coarsened: i64,
    is_failing: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ViewsError {
    #[error("{0}")]
    BadQuestion(String),
    #[error("cannot read the view counts in {0}")]
    Unreadable(#[from] Error),
}

impl Views {
    pub fn new(folder: PathBuf, clock: Clock, log: Log) -> Arc<Self> {
        let database = Database::new(&FORMAT, folder.clone(), log.clone());
        let writer = Writer {
            database,
            max_bytes: MAX_BYTES,
            batch: ViewBuffer::new(MAX_PENDING),
            coarsened: 0,
            is_failing: false,
        };
        let (pending, has_thread, lost) = (ViewBuffer::new(MAX_PENDING).into(), false.into(), 0.into());
        Arc::new(Self { folder, pending, writer: writer.into(), has_thread, lost, clock, log })
    }

    /// Leaves the tally empty. It never waits for the disk.
    pub fn take(self: &Arc<Self>, tally: &mut ViewBuffer) {
        if tally.is_empty() {
            return;
        }
        let mut pending = self.pending.lock();
        for (key, views) in tally.iter() {
            if !pending.add(key, views) {
                self.lost.fetch_add(views, Relaxed);
            }
        }
        drop(pending);
        tally.clear();
        if !self.has_thread.swap(true, Relaxed) {
            let views = Arc::downgrade(self);
            let thread = std::thread::Builder::new().name("views".into()).spawn(move || keep_writing(&views));
            self.has_thread.store(thread.is_ok(), Relaxed);
        }
    }

    /// Returns when all that has been handed over is on disk, or the log says why it is not.
    pub fn write(&self) {
        let mut writer = self.writer.lock();
        let outcome = writer.write_batch().and_then(|()| {
            if self.has_thread.load(Relaxed) {
                // Here, so that no event loop has to.
                writer.batch.reserve();
            }
            std::mem::swap(&mut writer.batch, &mut self.pending.lock());
            writer.write_batch()
        });
        self.report(&mut writer, outcome);
    }

    /// It blocks.
    pub fn answer(&self, question: &ViewsQuery) -> Result<ViewsReport, ViewsError> {
        self.write();
        // The present second is part of the past.
        let now = self.seconds() + 1;
        let answer = FORMAT.read(&self.folder, |file| Ok(reading::answer(file, question, now)?))?;
        answer.unwrap_or_else(|| reading::nothing(question, now)).map_err(ViewsError::BadQuestion)
    }

    /// One step at a time, so that new counts are written in between.
    fn coarsen(&self) {
        let (mut writer, now) = (self.writer.lock(), self.seconds());
        if writer.coarsened == now / MINUTE {
            return;
        }
        let roomy_bytes = writer.max_bytes / 2;
        let outcome = writer.database.change(|file| Ok(writing::coarsen(file, now, roomy_bytes)?));
        if !matches!(outcome, Ok(true)) {
            writer.coarsened = now / MINUTE;
        }
        // Success says nothing of whether new counts have room.
        if let Err(error) = outcome {
            self.report(&mut writer, Err(error));
        }
    }

    fn report(&self, writer: &mut Writer, outcome: Result<(), Error>) {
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

impl Writer {
    fn write_batch(&mut self) -> Result<(), Error> {
        if !self.batch.is_empty() {
            self.database.change(|file| {
                writing::check_room(file, self.max_bytes)?;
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
