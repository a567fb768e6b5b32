//! Keeps the jobs' delays and lifetimes right when the wall clock steps. They are stored as wall-clock times,
//! because they must survive a restart.

use forecourt_config::JobQueue;
use forecourt_wire::Timestamp;
use rusqlite::{Connection, Result, params};

use super::{JobStore, MAX_BACKOFF, millis};
use crate::Error;

impl JobStore {
    /// Moves every stored time along with a clock that has stepped by this many milliseconds.
    pub fn shift_times(&mut self, step: i64) -> Result<(), Error> {
        if !self.exists() {
            return Ok(());
        }
        self.database.change(|file| {
            for sql in [
                "UPDATE jobs SET not_before = max(0, not_before + ?1), deadline = max(0, deadline + ?1)",
                "UPDATE queues SET last_start = max(0, last_start + ?1), paused_until = max(0, paused_until + ?1)",
            ] {
                file.execute(sql, [step])?;
            }
            Ok(())
        })
    }
}

/// Corrects times that are impossibly far ahead. They were stored before the clock was set back while no
/// server was running.
pub(super) fn correct_future_times(
    file: &Connection,
    queues: &[std::sync::Arc<JobQueue>],
    now: Timestamp,
) -> Result<()> {
    file.execute(
        "UPDATE jobs SET deadline = ?1 + keep_for WHERE state IN ('done', 'failed') AND deadline > ?1 + keep_for",
        [millis(now)],
    )?;
    file.execute("UPDATE jobs SET not_before = 0 WHERE not_before > ?", [millis(now + MAX_BACKOFF)])?;
    file.execute("UPDATE queues SET last_start = 0, paused_until = 0 WHERE last_start > ?", [millis(now)])?;
    for queue in queues {
        file.execute(
            "UPDATE jobs SET deadline = ?1 WHERE state IN ('queued', 'running') AND queue = ?2 AND deadline > ?1",
            params![millis(now + queue.max_wait), queue.name],
        )?;
    }
    Ok(())
}
