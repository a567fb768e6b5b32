//! Background jobs on disk. A job holds its request until it ends, and then its result until that expires.
//!
//! All calls block.

mod clock;
mod purge;
mod runner;
mod schedule;

use std::path::PathBuf;
use std::time::Duration;

use forecourt_config::JobQueue;
use forecourt_runtime::Log;
use forecourt_wire::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

pub use purge::{JobUrl, PurgeCoverage, TagHash};
pub use schedule::{QueueStatus, SchedulerPass, StartedJob};

use crate::Error;
use crate::database::{Database, DatabaseFormat, bytes_used};
use runner::RunnerLock;

/// With this many bytes in the file, every queue counts as full.
const MAX_STORED: i64 = 1 << 30;

/// A request may hold credentials, which must be gone when its job ends. So there is no write-ahead log, and freed pages
/// are zeroed. SQLite leaves stray copies of what it moves within its trees; `padding` pushes a message out of those, into
/// overflow pages, which never move.
const FORMAT: DatabaseFormat = DatabaseFormat {
    file_name: "jobs.sqlite",
    version: 1,
    pragmas: "PRAGMA page_size = 4096; PRAGMA journal_mode = TRUNCATE; PRAGMA secure_delete = ON",
    schema: "
        CREATE TABLE jobs (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            ticket BLOB NOT NULL UNIQUE,
            queue TEXT NOT NULL,
            state TEXT NOT NULL,            -- queued, running, done or failed
            likeness BLOB,                  -- equal for jobs that one fetch may serve
            is_idempotent INTEGER NOT NULL,
            tries INTEGER NOT NULL DEFAULT 0,
            runner INTEGER,
            not_before INTEGER NOT NULL DEFAULT 0,
            deadline INTEGER NOT NULL,      -- for starting, and once it has ended, for being fetched
            keep_for INTEGER NOT NULL,
            failure TEXT
        );
        CREATE INDEX jobs_by_queue ON jobs (state, queue);
        CREATE INDEX jobs_by_deadline ON jobs (state, deadline);
        CREATE INDEX jobs_by_likeness ON jobs (likeness) WHERE likeness IS NOT NULL;
        CREATE TABLE messages (job INTEGER PRIMARY KEY, padding BLOB NOT NULL, head BLOB NOT NULL, body BLOB NOT NULL);
        CREATE TABLE queues (name TEXT PRIMARY KEY, last_start INTEGER NOT NULL, paused_until INTEGER NOT NULL);
    ",
};

/// The longest that an origin's `Retry-After` can pause a queue or a job.
pub const MAX_PAUSE: Duration = Duration::from_secs(3600);

/// The longest pause between two tries of a job.
pub const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// A SHA-256 hash.
pub type Digest = [u8; 32];

/// The row number of a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobId(i64);

/// The file of jobs, as one server uses it.
pub struct JobStore {
    database: Database,
    runner: RunnerLock,
    /// SQLite's `data_version` at the last pass, which shows whether another process has changed the file.
    data_version: i64,
    /// The times that earlier servers stored have been compared with the clock.
    has_checked_times: bool,
}

/// A job's request or its result, as stored.
pub struct JobMessage {
    pub head: Vec<u8>,
    pub body: Vec<u8>,
}

/// A request to be queued.
pub struct NewJob {
    /// The key by which [`JobStore::find`] finds the job.
    pub ticket: Digest,
    /// Equal for jobs that one fetch may serve. Its column is called `likeness`.
    pub merge_key: Option<Digest>,
    pub is_idempotent: bool,
    pub address: JobUrl,
    pub request: JobMessage,
}

/// How far a job has got.
pub enum JobState {
    Queued,
    Running,
    /// The job has a result of this many bytes.
    Done(usize),
    Failed(JobFailure),
}

/// Why a job has no result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobFailure {
    CutOff,
    Gone,
    NeverStarted,
    TimedOut,
    TooLarge,
    NoAnswer,
    NotStored,
    Purged,
}

/// How one try of a job ended.
pub enum JobOutcome {
    /// The result, and the tags by which a purge can name it if they are known.
    Done(JobMessage, Option<Vec<TagHash>>),
    Failed(JobFailure),
    /// The job goes back to its queue for at least this long.
    Retry(Duration),
}

impl JobStore {
    /// Prepares to use the file in this directory, without touching the disk.
    pub fn new(folder: PathBuf, log: Log) -> Self {
        let runner = RunnerLock::new(folder.clone());
        let database = Database::new(&FORMAT, folder, log);
        Self { runner, database, data_version: 0, has_checked_times: false }
    }

    /// Whether any job has ever been stored.
    pub fn exists(&self) -> bool {
        self.database.exists()
    }

    /// Queues a job. Returns `None` if the queue is full.
    pub fn add(&mut self, job: &NewJob, queue: &JobQueue, now: Timestamp) -> Result<Option<JobId>, Error> {
        self.database.change(|file| {
            if bytes_used(file)? >= MAX_STORED || count(file, "queued", &queue.name)? >= queue.size {
                return Ok(None);
            }
            let (deadline, keep_for) = (millis(now + queue.max_wait), queue.expiry.as_millis() as i64);
            file.execute(
                "INSERT INTO jobs (ticket, queue, state, likeness, is_idempotent, deadline, keep_for)
                 VALUES (?, ?, 'queued', ?, ?, ?, ?)",
                params![job.ticket, queue.name, job.merge_key, job.is_idempotent, deadline, keep_for],
            )?;
            let id = JobId(file.last_insert_rowid());
            put_message(file, id, &job.request)?;
            purge::add_address(file, id, &job.address)?;
            Ok(Some(id))
        })
    }

    /// Looks up a job that has not expired.
    pub fn find(&mut self, ticket: &Digest, now: Timestamp) -> Result<Option<(JobId, JobState)>, Error> {
        if !self.exists() {
            return Ok(None);
        }
        let sql = "SELECT number, state, failure, length(head) + length(body) FROM jobs LEFT JOIN messages ON job = number
            WHERE ticket = ? AND (state IN ('queued', 'running') OR deadline > ?)";
        let read = |row: &rusqlite::Row| {
            let (number, state, failure, size): (_, String, Option<String>, Option<u32>) = row.try_into()?;
            let state = match &*state {
                "queued" => JobState::Queued,
                "running" => JobState::Running,
                "done" => JobState::Done(size.unwrap_or(0) as usize),
                _ => JobState::Failed(JobFailure::named(&failure.unwrap_or_default())),
            };
            Ok((JobId(number), state))
        };
        self.database.change(|file| Ok(file.query_row(sql, params![ticket, millis(now)], read).optional()?))
    }

    /// Returns a job's result if `is_done`. Otherwise returns its request, and notes that a try begins now.
    pub fn message(&mut self, id: JobId, is_done: bool) -> Result<Option<JobMessage>, Error> {
        let sql = "SELECT head, body FROM messages JOIN jobs ON number = job WHERE job = ? AND (state = 'done') = ?";
        let read = |row: &rusqlite::Row| Ok(JobMessage { head: row.get(0)?, body: row.get(1)? });
        self.database.change(|file| {
            if !is_done {
                purge::begin_try(file, id)?;
            }
            Ok(file.query_row(sql, params![id.0, is_done], read).optional()?)
        })
    }

    /// The jobs that wait to share this job's fetch.
    pub fn followers(&mut self, id: JobId) -> Result<Vec<JobId>, Error> {
        let sql = "SELECT number FROM jobs WHERE likeness = (SELECT likeness FROM jobs WHERE number = ?1) AND number != ?1";
        self.database.change(|file| {
            let mut select = file.prepare(sql)?;
            Ok(select.query_map([id.0], |row| row.get(0).map(JobId))?.collect::<Result<_, _>>()?)
        })
    }

    /// Lets this job's followers run side by side, each with its own fetch.
    pub fn release_followers(&mut self, id: JobId) -> Result<(), Error> {
        let sql =
            "UPDATE jobs SET likeness = NULL WHERE likeness = (SELECT likeness FROM jobs WHERE number = ?)";
        self.database.change(|file| Ok(file.execute(sql, [id.0]).map(drop)?))
    }

    /// Records the outcome of a try. With `pause`, the job's queue starts nothing for that long.
    pub fn end(
        &mut self,
        id: JobId,
        outcome: &JobOutcome,
        pause: Option<Duration>,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.database.change(|file| {
            if let Some(pause) = pause {
                let sql = "UPDATE queues SET paused_until = max(paused_until, ?)
                    WHERE name = (SELECT queue FROM jobs WHERE number = ?)";
                file.execute(sql, [millis(now + pause.min(MAX_PAUSE)), id.0])?;
            }
            let is_purged = match outcome {
                JobOutcome::Done(_, tags) => !purge::keep_result(file, id, tags.as_deref())?,
                _ => false,
            };
            Ok(end(file, id, if is_purged { &JobOutcome::Failed(JobFailure::Purged) } else { outcome }, now)?)
        })
    }
}

impl JobFailure {
    const NAMES: [(Self, &str); 8] = [
        (Self::CutOff, "cut-off"),
        (Self::Gone, "gone"),
        (Self::NeverStarted, "never-started"),
        (Self::TimedOut, "timed-out"),
        (Self::TooLarge, "too-large"),
        (Self::NoAnswer, "no-answer"),
        (Self::NotStored, "not-stored"),
        (Self::Purged, "purged"),
    ];

    /// The word for this failure in the file, and in responses to clients.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(failure, _)| *failure == self).map_or("", |(_, name)| name)
    }

    fn named(name: &str) -> Self {
        Self::NAMES.iter().find(|(_, own)| *own == name).map_or(Self::NotStored, |(failure, _)| *failure)
    }
}

/// Records an outcome. A job ends only once, so this does nothing to one that has ended.
fn end(file: &Connection, id: JobId, outcome: &JobOutcome, now: Timestamp) -> rusqlite::Result<()> {
    let if_open = "WHERE number = ?1 AND state IN ('queued', 'running')";
    let (state, failure) = match outcome {
        JobOutcome::Done(..) => ("done", None),
        JobOutcome::Failed(failure) => ("failed", Some(failure.name())),
        JobOutcome::Retry(pause) => {
            let sql = format!("UPDATE jobs SET state = 'queued', not_before = ?2 {if_open}");
            return file.execute(&sql, [id.0, millis(now + *pause)]).map(drop);
        }
    };
    let sql = format!(
        "UPDATE jobs SET state = ?2, failure = ?3, likeness = NULL, deadline = ?4 + keep_for {if_open}"
    );
    if file.execute(&sql, params![id.0, state, failure, millis(now)])? > 0 {
        file.execute("DELETE FROM messages WHERE job = ?", [id.0])?;
        if let JobOutcome::Done(result, _) = outcome {
            put_message(file, id, result)?;
        }
    }
    Ok(())
}

fn put_message(file: &Connection, id: JobId, message: &JobMessage) -> rusqlite::Result<()> {
    let sql = "INSERT INTO messages VALUES (?, zeroblob(4096), ?, ?)";
    file.execute(sql, params![id.0, message.head, message.body]).map(drop)
}

fn count(file: &Connection, state: &str, queue: &str) -> rusqlite::Result<u32> {
    file.prepare_cached("SELECT count(*) FROM jobs WHERE state = ? AND queue = ?")?
        .query_row([state, queue], |row| row.get(0))
}

fn millis(time: Timestamp) -> i64 {
    time.0.try_into().unwrap_or(i64::MAX)
}
