//! What a front keeps on disk: its outbox, and its place in the stream.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use forecourt_records::{Database, DatabaseFormat};
use forecourt_runtime::Log;
use serde::{Deserialize, Serialize};

use crate::change::{self, Change};
use crate::cluster::Core;
use crate::fronts::Front;
use crate::outbox::{Letter, Outbox};

/// A purge is written at once. This is for the position, and for writes by visitors.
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

/// All that a front needs to take up where it left off. An older one does no harm: purges are only applied again.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub id: String,
    pub run: String,
    pub epoch: String,
    pub position: String,
    pub others: Vec<Front>,
}

/// How far the outbox is on disk, or why it is not.
#[derive(Clone, Default)]
pub struct Saved {
    pub through: u64,
    /// With the last ticket that it concerns.
    pub failure: Option<(u64, String)>,
}

pub struct Journal {
    database: Database,
    bookmark: Bookmark,
    /// The rows are those after the first of these tickets, up to the second.
    rows: (u64, u64),
    is_failing: bool,
}

impl Journal {
    /// If the file was there and cannot be read, it may have held purges for the others. They are told to drop everything.
    pub fn open(folder: PathBuf, log: &Log) -> (Self, Bookmark, Outbox) {
        let mut database = Database::new(&FORMAT, folder, log.clone());
        let existed = database.exists();
        let fresh = Bookmark { id: crate::random_id(), ..Bookmark::default() };
        let read = database.change(|file| {
            let is_new = file.execute("INSERT OR IGNORE INTO bookmark VALUES (1, ?)", [to_json(&fresh)])? > 0;
            let json: String = file.query_row("SELECT json FROM bookmark", [], |row| row.get(0))?;
            let mut rows = file.prepare("SELECT ticket, message FROM outbox ORDER BY ticket")?;
            let letters = rows
                .query_map([], |row| Ok((row.get::<_, i64>(0)? as u64, row.get::<_, Vec<u8>>(1)?.into())))?;
            let letters: Vec<Letter> = letters.collect::<Result<_, _>>()?;
            Ok((serde_json::from_str::<Bookmark>(&json).ok().filter(|_| !is_new), letters))
        });
        let (bookmark, letters) =
            read.inspect_err(|error| log.warn(format_args!("cannot use {error}"))).unwrap_or_default();
        let mut outbox = Outbox::with(letters);
        let rows = (outbox.retired(), outbox.last());
        if existed && bookmark.is_none() {
            log.warn(
                "purges for the other fronts may have been lost, so they are asked to drop their caches",
            );
            for message in change::encode([Change::Purge(change::everything())]) {
                outbox.add(message);
            }
        }
        let bookmark = bookmark.unwrap_or(fresh);
        (Self { database, bookmark: bookmark.clone(), rows, is_failing: false }, bookmark, outbox)
    }

    /// Saves at each call and now and then, and once more when the caller is gone.
    pub fn keep_saving(mut self, core: &Core, calls: &Receiver<()>) {
        let mut due = Instant::now() + SAVE_EVERY;
        loop {
            let call = calls.recv_timeout(due.saturating_duration_since(Instant::now()));
            let is_last = call == Err(RecvTimeoutError::Disconnected);
            let is_due = is_last || Instant::now() >= due;
            let bookmark = is_due.then(|| self.next_bookmark(core)).flatten();
            self.save(core, bookmark);
            if is_last {
                return;
            }
            if is_due {
                due = Instant::now() + SAVE_EVERY;
            }
        }
    }

    /// A position may be written only when the cache has on disk what was applied up to it.
    fn next_bookmark(&self, core: &Core) -> Option<Bookmark> {
        let (bookmark, covered) = core.reached.lock().clone();
        let is_wanted = bookmark != self.bookmark && core.cache.flush();
        core.outbox.lock().retire(covered);
        is_wanted.then_some(bookmark)
    }

    fn save(&mut self, core: &Core, bookmark: Option<Bookmark>) {
        let outbox = core.outbox.lock();
        let rows = (outbox.retired(), outbox.last());
        let letters: Vec<Letter> = outbox.after(self.rows.1).cloned().collect();
        drop(outbox);
        if rows == self.rows && bookmark.is_none() {
            return;
        }
        let outcome = self.database.change(|file| {
            file.execute("DELETE FROM outbox WHERE ticket <= ?", [rows.0 as i64])?;
            let mut insert = file.prepare_cached("INSERT OR REPLACE INTO outbox VALUES (?, ?)")?;
            for (ticket, message) in &letters {
                insert.execute((*ticket as i64, &message[..]))?;
            }
            if let Some(bookmark) = &bookmark {
                file.execute("INSERT OR REPLACE INTO bookmark VALUES (1, ?)", [to_json(bookmark)])?;
            }
            Ok(())
        });
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        match outcome {
            Ok(()) => {
                self.rows = rows;
                self.bookmark = bookmark.unwrap_or_else(|| std::mem::take(&mut self.bookmark));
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
    pub fn has_tried(&self, ticket: u64) -> bool {
        self.through >= ticket || self.failure.as_ref().is_some_and(|(through, _)| *through >= ticket)
    }
}

fn to_json(bookmark: &Bookmark) -> String {
    serde_json::to_string(bookmark).expect("it is plain data")
}
