//! The `[queue.NAME]` tables of background jobs, and the `job` key that sends requests to a queue.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::PoolId;
use crate::guard::Rate;
use crate::table::table;
use crate::value::{Size, Span, Spanned, written_as};

/// The query parameter that holds the secret in the URL of a job's result.
pub const JOB_PARAMETER: &str = "forecourt-job";
/// The name of the queue that `job = true` uses. It exists without a table.
pub(crate) const DEFAULT_QUEUE: &str = "default";

table! {
    /// A queue of background jobs.
    #[derive(Clone)]
    #[serde(expecting = "a table that starts with [queue.NAME]")]
    pub struct JobQueueTable {
        /// How many jobs run at once, at most 1,000.
        pub concurrency: NonZeroU32 = const { NonZeroU32::new(4).unwrap() },
        /// How often jobs may start, such as `"1/s"`. Starts are evenly spaced, and a retry counts as one.
        pub rate: Option<Rate>,
        /// How many jobs may wait, at most 100,000. A further one gets 429.
        pub size: NonZeroU32 = const { NonZeroU32::new(1000).unwrap() },
        /// A pool to run the jobs in the place of the route's own. Both must speak HTTP, or both FastCGI.
        pub pool: Option<Spanned<String>>,
        /// How many further tries a job gets, at most 10.
        pub retries: u32 = 2,
        /// The time limit for one try. It replaces the `timeout` of the pool, mount or CGI directory.
        pub timeout: Span = Span::seconds(300),
        /// How long after it was accepted a job may still be started.
        pub max_wait: Span = Span::seconds(3600),
        /// How long a result is kept.
        pub expiry: Span = Span::seconds(600),
        /// The largest request body, at most 64 MB. A larger upload gets 413.
        pub max_body: Size = Size(1 << 20),
        /// The largest result, at most 64 MB.
        pub max_result: Size = Size(4 << 20),
    }
}

/// A checked `[queue.NAME]` table. docs/jobs.md describes each setting.
#[derive(Debug)]
pub struct JobQueue {
    pub name: String,
    pub concurrency: u32,
    /// The least time between two starts.
    pub interval: Duration,
    /// How many jobs may wait.
    pub size: u32,
    pub pool: Option<PoolId>,
    pub retries: u32,
    /// The time limit for one try.
    pub timeout: Duration,
    pub max_wait: Duration,
    /// How long a result is kept.
    pub expiry: Duration,
    pub max_body: usize,
    pub max_result: usize,
}

/// The checked `job` setting of a site or a route.
#[derive(Clone, Debug)]
pub struct JobRule {
    pub queue: Arc<JobQueue>,
    /// Whether a request becomes a job even if it does not ask to.
    pub always: bool,
}

/// The value of `job`. `false` turns jobs off, and `true`, a queue's name or a table turns them on.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum JobSetting {
    Off(bool),
    On(JobTable),
}

table! {
    /// Which requests become background jobs, and in which queue.
    #[derive(Clone)]
    pub struct JobTable {
        /// The name of the queue.
        pub queue: String = DEFAULT_QUEUE.into(),
        /// Whether a request becomes a job even if it does not ask to.
        pub always: bool,
    }
}

written_as!(for JobSetting, "true, false, a queue's name, or a table such as { queue = \"lookup\", always = true }",
    boolean(is_on: bool) => Ok(if is_on { JobSetting::On(JobTable::default()) } else { JobSetting::Off(false) }),
    string(queue: String) => Ok(JobSetting::On(JobTable { queue, always: false })),
    table(table: JobTable) => Ok(JobSetting::On(table)),
);
