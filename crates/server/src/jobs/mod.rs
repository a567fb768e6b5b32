//! Background jobs: requests that are queued and answered later.
//!
//! This module accepts a request as a job, keeps the queue's file, and gives out results. `background` runs the jobs.

mod accept;
pub mod message;
pub mod purge;
mod result;
mod running;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use aws_lc_rs::digest;
use forecourt_cache::Purge;
use forecourt_config::{JOB_PARAMETER, JobRule, Plan, Rules};
use forecourt_records::jobs::{Digest, JobId, JobStore, QueueStatus};
use forecourt_runtime::{Body, Charge, Fault, Log, event_loop};
use forecourt_wire::{Clock, Headers, Name, Request, name, syntax, url};
use tokio::sync::{Mutex, Notify, broadcast};

pub use accept::Submission;
pub use result::keep_from_caches;
pub use running::RunningJob;

const PREFER: Name = Name::new("Prefer");
/// The longest that a request is held for a result.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// The wall clock has stepped if it has moved this many milliseconds more or less than the monotonic one.
const MIN_STEP: i64 = 1000;

/// The state of background jobs that all loops share. It has no thread, and no file until the first job.
pub(crate) struct Jobs {
    /// The database. Callers wait for the lock on their loops, so only one at a time takes a blocking thread.
    store: Arc<Mutex<JobStore>>,
    /// Set once there is a database, since a URL may be that of a result even if no route has `job` any more.
    pub is_in_use: AtomicBool,
    /// Wakes the scheduler when a job may be able to start.
    pub change: Notify,
    /// Announces each job that has ended. `None` means that any job may have.
    pub endings: broadcast::Sender<Option<JobId>>,
    pub queues: parking_lot::Mutex<Vec<QueueStatus>>,
    /// Purges that have yet to be applied to the file.
    purges: parking_lot::Mutex<Vec<Purge>>,
    /// The file has been read at least once, so it may hold results that can be given out.
    pub was_readable: AtomicBool,
    /// Cleared when this server retires. Its successor then corrects the file after a step of the clock.
    pub is_owner: AtomicBool,
    clock: Clock,
    /// The wall clock minus the monotonic one, as the times in the file assume it.
    clock_offset: AtomicI64,
    log: Log,
}

/// The job or the result that a request asks for. It is read before the request is cleaned for its origin.
pub struct JobRequest {
    kind: JobRequestKind,
    /// The user whom `auth` has let in. Only that user may fetch the result.
    user: Option<String>,
    wait: Duration,
}

enum JobRequestKind {
    Job {
        rule: JobRule,
        is_asked_for: bool,
    },
    /// A request for the result that has this secret.
    Result(String),
}

impl Jobs {
    pub fn new(folder: PathBuf, clock: Clock, log: Log) -> Self {
        let store = JobStore::new(folder, log.clone());
        Self {
            is_in_use: store.exists().into(),
            store: Arc::new(store.into()),
            change: Notify::new(),
            endings: broadcast::Sender::new(16),
            queues: Default::default(),
            purges: Default::default(),
            was_readable: false.into(),
            is_owner: true.into(),
            clock_offset: offset_of(&clock).into(),
            clock,
            log,
        }
    }

    /// Returns the secret in the query, if the request is for a job's result.
    #[inline]
    pub fn secret_in<'a>(&self, request: &'a Request, plan: &Plan) -> Option<&'a str> {
        if !self.is_in_use.load(Relaxed) && plan.queues.is_empty() {
            return None;
        }
        let mut pairs = url::split_target(&request.target).1?.split('&');
        pairs.find_map(|pair| pair.strip_prefix(JOB_PARAMETER)?.strip_prefix('='))
    }

    pub fn status(&self, plan: &Plan) -> Vec<QueueStatus> {
        let known = self.queues.lock();
        let status = |name: &String| {
            let unused = || QueueStatus { name: name.clone(), ..QueueStatus::default() };
            known.iter().find(|status| status.name == *name).cloned().unwrap_or_else(unused)
        };
        plan.queues.iter().map(|queue| status(&queue.name)).collect()
    }

    /// Runs `work` on the database off the loop, after applying any step of the clock and the noted purges.
    pub async fn with_store<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut JobStore) -> Result<T, forecourt_records::Error> + Send + 'static,
    ) -> Result<T, String> {
        let mut store = self.store.clone().lock_owned().await;
        let jobs = self.clone();
        let catch_up_and_work = move || {
            jobs.follow_clock(&mut store)?;
            jobs.apply_purges(&mut store)?;
            work(&mut store)
        };
        let outcome = event_loop::off_loop(move || catch_up_and_work().map_err(std::io::Error::other)).await;
        outcome.map_err(|error| format!("cannot use the jobs in {error}"))
    }

    /// If the wall clock has stepped, moves the stored times with it, so that no wait gets longer or shorter.
    fn follow_clock(&self, store: &mut JobStore) -> Result<(), forecourt_records::Error> {
        let offset = offset_of(&self.clock);
        let step = offset - self.clock_offset.load(Relaxed);
        if step.abs() >= MIN_STEP && self.is_owner.load(Relaxed) {
            store.shift_times(step)?;
            self.clock_offset.store(offset, Relaxed);
        }
        Ok(())
    }
}

/// The wall clock minus the monotonic one, in milliseconds.
fn offset_of(clock: &Clock) -> i64 {
    loop {
        let (before, now) = (clock.ticks(), clock.now());
        // If the ticks differ, the thread was held up between the two readings.
        if clock.ticks() == before {
            return now.0 as i64 - before as i64;
        }
    }
}

impl JobRequest {
    pub fn is_for_result(&self) -> bool {
        matches!(self.kind, JobRequestKind::Result(_))
    }

    #[inline]
    pub fn of(
        request: &Request,
        secret: Option<&str>,
        rules: &Rules,
        user: Option<&str>,
    ) -> Option<Box<Self>> {
        let kind = match secret {
            Some(secret) => JobRequestKind::Result(secret.into()),
            None => {
                let rule = rules.job.as_ref()?;
                let is_asked_for = preference(&request.headers, "respond-async").is_some();
                // A browser asks with OPTIONS whether it may send the real request, and cannot wait for a result.
                let is_wanted = (is_asked_for || rule.always) && request.method.as_str() != "OPTIONS";
                is_wanted.then(|| JobRequestKind::Job { rule: rule.clone(), is_asked_for })?
            }
        };
        let wait = preference(&request.headers, "wait").and_then(syntax::number).map(Duration::from_secs);
        let wait = wait.unwrap_or_default().min(MAX_WAIT);
        Some(Box::new(Self { kind, user: user.map(Into::into), wait }))
    }
}

/// The value of a preference (RFC 7240), which may be empty.
fn preference<'a>(headers: &'a Headers, wanted: &str) -> Option<&'a [u8]> {
    let mut preferences = headers.list(PREFER).map(name_and_value);
    let (_, value) = preferences.find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))?;
    Some(syntax::unquote(value.unwrap_or_default()))
}

fn name_and_value(preference: &[u8]) -> (&[u8], Option<&[u8]>) {
    syntax::split_once(syntax::split_once(preference, b';').0, b'=')
}

/// The digest under which a job is stored. The file so holds no secret, and a secret is useless at another path or to
/// another user.
fn ticket(secret: &str, request: &Request, user: Option<&str>) -> Digest {
    let host = url::host_of(request.headers.get(name::HOST).unwrap_or_default()).to_ascii_lowercase();
    let path = url::normalise_path(request.path().as_bytes());
    digest_of(&[secret.as_bytes(), &host, &path, user.unwrap_or_default().as_bytes()])
}

fn digest_of(parts: &[&[u8]]) -> Digest {
    let mut context = digest::Context::new(&digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    }
    context.finish().as_ref().try_into().expect("that is the length of SHA-256")
}

/// Reads a whole body, and returns it with the charge for it and for the copy that SQLite makes.
pub async fn collect(mut body: Body, limit: usize) -> Result<(Vec<u8>, Charge), Fault> {
    if body.length().is_some_and(|length| length > limit as u64) {
        return Err(Fault::TooLarge);
    }
    let (mut all, mut charge) = (Vec::new(), event_loop::charge(0));
    while let Some(bytes) = body.bytes().await? {
        let length = all.len() + bytes.len();
        charge.set(2 * length);
        if length > limit {
            return Err(Fault::TooLarge);
        } else if charge.budget().is_spent() {
            return Err(Fault::OutOfMemory);
        }
        all.extend_from_slice(&bytes);
    }
    Ok((all, charge))
}
