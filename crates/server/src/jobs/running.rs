//! What a job changes about its request's exchange with the origin, and what it learns from that exchange.

use std::cell::Cell;
use std::time::Duration;

use forecourt_cache::policy::tags;
use forecourt_config::PoolId;
use forecourt_records::jobs::TagHash;
use forecourt_wire::{ResponseHead, Status, Timestamp, name, syntax};

use super::purge::hash_of_tag;

/// What a job adds to its request's way through the pipeline.
#[derive(Default)]
pub struct RunningJob {
    /// The pool to use instead of the route's.
    pub pool: Option<PoolId>,
    /// The queue's timeout, which replaces that of the pool, mount or script.
    pub timeout: Duration,
    /// The exchange failed, but the origin has run the request.
    pub has_run: Cell<bool>,
    /// The pause that the origin has asked for with `Retry-After`.
    pub pause: Cell<Option<Duration>>,
    /// The tags of the origin's last response, unless that was a 304, which may leave them out.
    pub tags: Cell<Option<Vec<TagHash>>>,
}

impl RunningJob {
    pub fn note_failure(&self, error: &forecourt_upstream::Error) {
        self.has_run.set(error.has_run());
    }

    /// Records a response's tags and `Retry-After`. It is called for every response of the origin, because a stale copy
    /// may replace that response afterwards.
    pub fn note(&self, head: &ResponseHead, now: Timestamp) {
        let tags = tags::in_lines(head.headers.as_bytes()).map(hash_of_tag);
        self.tags.set((head.status != Status::NOT_MODIFIED).then(|| tags.collect()));
        let value = head.headers.get(name::RETRY_AFTER).filter(|_| matches!(head.status.0, 429 | 503));
        let until = |date| Some(Timestamp::from_http_date(date)?.since(now));
        self.pause.set(
            value.and_then(|value| syntax::number(value).map(Duration::from_secs).or_else(|| until(value))),
        );
    }
}
