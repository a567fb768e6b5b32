//! What a front keeps on disk so that it can carry on after a restart: its outbox, and its position in the
//! stream.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use forecourt_records::{Database, DatabaseFormat};
use forecourt_runtime::Log;
use serde::{Deserialize, Serialize};

use crate::change;
use crate::cluster::ClusterCore;
use crate::fronts::FrontRecord;
use crate::outbox::{Outbox, QueuedMessage};

/// How often the position and visitors' writes are saved. A purge is saved at once.
const SAVE_EVERY: Duration = Duration::from_millis(500);

const FORMAT: DatabaseFormat = DatabaseFormat {
    file_name: "cluster.sqlite",
    version: 1,
    pragmas: "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 4000000",
    schema: "
        CREATE TABLE outbox (ticket INTEGER PRIMARY KEY, message BLOB NOT NULL);
        CREATE TABLE bookmark (only INTEGER PRIMARY KEY, json TEXT NOT NULL);
    ",
};

/// What a front needs in order to resume. An out-of-date checkpoint does no harm, because purges are only
/// applied again.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub id: String,
    pub run: String,
    pub epoch: String,
    pub position: String,
    pub others: Vec<FrontRecord>,
}

/// Up to which ticket the outbox is on disk, and why the rest is not.
#[derive(Clone, Default)]
pub struct Saved {
    pub through: u64,
    /// The last ticket that could not be saved, and the error.
    pub failure: Option<(u64, String)>,
}

/// The file `cluster.sqlite`, and what it currently holds.
pub struct Journal {
    database: Database,
    checkpoint: Checkpoint,
    /// The file holds the messages after the first of these tickets, up to and including the second.
    rows: (u64, u64),
    is_failing: bool,
}

impl Journal {
    /// Reads the checkpoint and the outbox. A file that exists but cannot be read may have held purges, so
    /// the other fronts are then told to drop everything.
    pub fn open(folder: PathBuf, log: &Log) -> (Self, Checkpoint, Outbox) {
        let mut database = Database::new(&FORMAT, folder, log.clone());
        let existed = database.exists();
        let fresh = Checkpoint { id: crate::random_id(), ..Checkpoint::default() };
        let read = database.change(|file| {
            let is_new = file.execute("INSERT OR IGNORE INTO bookmark VALUES (1, ?)", [to_json(&fresh)])? > 0;
            let json: String = file.query_row("SELECT json FROM bookmark", [], |row| row.get(0))?;
            let mut rows = file.prepare("SELECT ticket, message FROM outbox ORDER BY ticket")?;
            let entries = rows
                .query_map([], |row| Ok((row.get::<_, i64>(0)? as u64, row.get::<_, Vec<u8>>(1)?.into())))?;
            let entries: Vec<QueuedMessage> = entries.collect::<Result<_, _>>()?;
            Ok((serde_json::from_str::<Checkpoint>(&json).ok().filter(|_| !is_new), entries))
        });
        let (checkpoint, entries) =
            read.inspect_err(|error| log.warn(format_args!("cannot use {error}"))).unwrap_or_default();
        let mut outbox = Outbox::with(entries);
        let rows = (outbox.retired(), outbox.last());
        if existed && checkpoint.is_none() {
            log.warn(
                "purges for the other fronts may have been lost, so they are asked to drop their caches",
            );
            outbox.add(change::everything_message());
        }
        let checkpoint = checkpoint.unwrap_or(fresh);
        (Self { database, checkpoint: checkpoint.clone(), rows, is_failing: false }, checkpoint, outbox)
    }

    /// Saves whenever `calls` asks, at regular intervals, and once more when the sender is dropped.
    pub fn keep_saving(mut self, core: &ClusterCore, calls: &Receiver<()>) {
        let mut due = Instant::now() + SAVE_EVERY;
        loop {
            let call = calls.recv_timeout(due.saturating_duration_since(Instant::now()));
            let is_last = call == Err(RecvTimeoutError::Disconnected);
            let is_due = is_last || Instant::now() >= due;
            let checkpoint = is_due.then(|| self.next_checkpoint(core)).flatten();
            self.save(core, checkpoint);
            if is_last {
                return;
            }
            if is_due {
                due = Instant::now() + SAVE_EVERY;
            }
        }
    }

    /// The checkpoint to save, if it has changed. The cache is flushed first, because a position may be saved
    /// only after the purges up to it.
    fn next_checkpoint(&self, core: &ClusterCore) -> Option<Checkpoint> {
        let (checkpoint, covered) = core.reached.lock().clone();
        let is_wanted = checkpoint != self.checkpoint && core.cache.flush();
        core.outbox.lock().retire(covered);
        is_wanted.then_some(checkpoint)
    }

    fn save(&mut self, core: &ClusterCore, checkpoint: Option<Checkpoint>) {
        let outbox = core.outbox.lock();
        let rows = (outbox.retired(), outbox.last());
        let entries: Vec<QueuedMessage> = outbox.after(self.rows.1).cloned().collect();
        drop(outbox);
        if rows == self.rows && checkpoint.is_none() {
            return;
        }
        let outcome = self.database.change(|file| {
            file.execute("DELETE FROM outbox WHERE ticket <= ?", [rows.0 as i64])?;
            let mut insert = file.prepare_cached("INSERT OR REPLACE INTO outbox VALUES (?, ?)")?;
            for (ticket, message) in &entries {
                insert.execute((*ticket as i64, &message[..]))?;
            }
            if let Some(checkpoint) = &checkpoint {
                file.execute("INSERT OR REPLACE INTO bookmark VALUES (1, ?)", [to_json(checkpoint)])?;
            }
            Ok(())
        });
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        match outcome {
            Ok(()) => {
                self.rows = rows;
                self.checkpoint = checkpoint.unwrap_or_else(|| std::mem::take(&mut self.checkpoint));
                core.saved.send_replace(Saved { through: rows.1, failure: None });
            }
            Err(error) => {
                if !was_failing {
                    core.log.warn(format_args!("cannot write to {error}"));
                }
                core.saved.send_modify(|saved| saved.failure = Some((rows.1, error.to_string())));
            }
        }
    }
}

impl Saved {
    /// Whether saving this ticket has either succeeded or failed.
    pub fn has_tried(&self, ticket: u64) -> bool {
        self.through >= ticket || self.failure.as_ref().is_some_and(|(through, _)| *through >= ticket)
    }
}

fn to_json(checkpoint: &Checkpoint) -> String {
    serde_json::to_string(checkpoint).expect("it is plain data")
}
