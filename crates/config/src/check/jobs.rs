//! Checks the `[queue.NAME]` tables, and the `job` keys that name them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::sites::SiteChecker;
use crate::file::SiteTable;
use crate::job::{DEFAULT_QUEUE, JobQueueTable, JobSetting};
use crate::problem::{Problem, closest};
use crate::rules::PoolChoice;
use crate::value::{Glob, Size, Spanned, unplaced};
use crate::{JOB_PARAMETER, JobQueue, JobRule};

const MAX_CONCURRENCY: u32 = 1000;
const MAX_SIZE: u32 = 100_000;
const MAX_RETRIES: u32 = 10;
const MAX_MESSAGE: Size = Size(64 << 20);

impl SiteChecker<'_> {
    /// Checks the queues. This must come before the sites that name them.
    pub fn add_queues(&mut self, tables: &BTreeMap<String, Spanned<JobQueueTable>>) -> Result<(), Problem> {
        tables.iter().try_for_each(|(name, table)| self.add_queue(name, table))
    }

    /// Looks up the queue of a `job` key. `None` if the key turns jobs off.
    pub(super) fn job(&mut self, setting: &Spanned<JobSetting>) -> Result<Option<JobRule>, Problem> {
        let JobSetting::On(table) = setting.get_ref() else { return Ok(None) };
        let wanted = &table.queue;
        if wanted == DEFAULT_QUEUE && self.queues.iter().all(|queue| queue.name != *wanted) {
            self.add_queue(wanted, &unplaced(JobQueueTable::default()))?;
        }
        let queue = self.queues.iter().find(|queue| queue.name == *wanted).ok_or_else(|| {
            let help = match closest(wanted, self.queues.iter().map(|queue| queue.name.as_str())) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => {
                    format!("add a `[queue.{wanted}]` table, or write `job = true` for the default queue")
                }
            };
            Problem::at(setting.span(), format!("no queue is named `{wanted}`")).help(help)
        })?;
        Ok(Some(JobRule { queue: queue.clone(), always: table.always }))
    }

    /// Whether the queue's pool speaks the same protocol as the route's own, because it gets the same request.
    pub(super) fn can_stand_in(&self, job: &JobRule, own: &PoolChoice) -> bool {
        job.queue.pool.is_none_or(|pool| self.pools[pool.0].is_fastcgi() == own.is_fastcgi)
    }

    fn add_queue(&mut self, name: &str, spanned: &Spanned<JobQueueTable>) -> Result<(), Problem> {
        let table = spanned.get_ref();
        let durations = [table.timeout, table.max_wait, table.expiry];
        for (holds, message) in [
            (
                table.concurrency.get() <= MAX_CONCURRENCY,
                format!("`concurrency` can be {MAX_CONCURRENCY} at most"),
            ),
            (table.size.get() <= MAX_SIZE, format!("`size` can be {MAX_SIZE} at most")),
            (table.retries <= MAX_RETRIES, format!("`retries` can be {MAX_RETRIES} at most")),
            (
                table.max_body.max(table.max_result) <= MAX_MESSAGE,
                format!("`max_body` and `max_result` can be {MAX_MESSAGE} at most"),
            ),
            (
                durations.iter().all(|span| span.0.as_secs() > 0),
                "`timeout`, `max_wait` and `expiry` must be a second or more".into(),
            ),
        ] {
            if !holds {
                return Err(Problem::at(spanned.span(), format!("in the queue `{name}`, {message}")));
            }
        }
        self.queues.push(Arc::new(JobQueue {
            name: name.into(),
            concurrency: table.concurrency.get(),
            interval: table.rate.map_or(Duration::ZERO, |rate| rate.period.0 / rate.count),
            size: table.size.get(),
            pool: table.pool.as_ref().map(|name| self.pool_named(name)).transpose()?.map(|pool| pool.id),
            retries: table.retries,
            timeout: table.timeout.0,
            max_wait: table.max_wait.0,
            expiry: table.expiry.0,
            max_body: table.max_body.0 as usize,
            max_result: table.max_result.0 as usize,
        }));
        Ok(())
    }
}

/// The query parameter of a job's result, if the site has jobs. Its value is a secret, so it joins `secret_query`.
pub fn result_parameter(site: &SiteTable) -> Option<Glob> {
    let has_jobs = site.job.is_some() || site.route.iter().any(|route| route.get_ref().job.is_some());
    has_jobs.then(|| JOB_PARAMETER.parse().expect("it is a name"))
}
