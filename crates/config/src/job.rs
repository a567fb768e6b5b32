//! Queues of background jobs, and the setting that sends requests to one.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};
use toml::Spanned;

use crate::PoolId;
use crate::guard::Rate;
use crate::value::{Size, Span};

/// The parameter of a result's URL that holds its secret.
pub const JOB_PARAMETER: &str = "forecourt-job";
/// What `job = true` names. It needs no table.
pub(crate) const DEFAULT_QUEUE: &str = "default";

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table that starts with [queue.NAME]")]
pub struct JobQueueTable {
    pub concurrency: NonZeroU32,
    pub rate: Option<Rate>,
    pub size: NonZeroU32,
    pub pool: Option<Spanned<String>>,
    pub retries: u32,
    pub timeout: Span,
    pub max_wait: Span,
    pub expiry: Span,
    pub max_body: Size,
    pub max_result: Size,
}

impl Default for JobQueueTable {
    fn default() -> Self {
        Self {
            concurrency: const { NonZeroU32::new(4).unwrap() },
            rate: None,
            size: const { NonZeroU32::new(1000).unwrap() },
            pool: None,
            retries: 2,
            timeout: Span::seconds(300),
            max_wait: Span::seconds(3600),
            expiry: Span::seconds(600),
            max_body: Size(1 << 20),
            max_result: Size(4 << 20),
        }
    }
}

#[derive(Debug)]
pub struct JobQueue {
    pub name: String,
    pub concurrency: u32,
    /// The least time between two starts.
    pub interval: Duration,
    /// How many may wait.
    pub size: u32,
    pub pool: Option<PoolId>,
    pub retries: u32,
    /// For one try.
    pub timeout: Duration,
    pub max_wait: Duration,
    /// How long a result is kept.
    pub expiry: Duration,
    pub max_body: usize,
    pub max_result: usize,
}

#[derive(Clone, Debug)]
pub struct JobRule {
    pub queue: Arc<JobQueue>,
    /// A request is a job even if it does not ask to be.
    pub always: bool,
}

/// `false`, or else `true`, a queue's name, or a table.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum JobSetting {
    Off(bool),
    On(JobTable),
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct JobTable {
    pub queue: String,
    pub always: bool,
}

impl Default for JobTable {
    fn default() -> Self {
        Self { queue: DEFAULT_QUEUE.into(), always: false }
    }
}

impl<'de> Deserialize<'de> for JobSetting {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct AnyForm;

        impl<'de> de::Visitor<'de> for AnyForm {
            type Value = JobSetting;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(
                    "true, false, a queue's name, or a table such as { queue = \"lookup\", always = true }",
                )
            }

            fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<JobSetting, E> {
                Ok(if is_on { JobSetting::On(JobTable::default()) } else { JobSetting::Off(false) })
            }

            fn visit_str<E: de::Error>(self, queue: &str) -> Result<JobSetting, E> {
                Ok(JobSetting::On(JobTable { queue: queue.into(), always: false }))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<JobSetting, A::Error> {
                JobTable::deserialize(de::value::MapAccessDeserializer::new(table)).map(JobSetting::On)
            }
        }

        input.deserialize_any(AnyForm)
    }
}
