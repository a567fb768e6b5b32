//! The live log: a ring of the latest requests, for `forecourt log` and the dashboard.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use forecourt_cache::{Handling, Reason};
use forecourt_config::Sites;
use forecourt_wire::{Timestamp, url};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{LoggedRequest, RecordBudget, RequestOutcome};

const MAX_ANSWER: usize = 200;
/// Hits are recorded for this many milliseconds after the log was last read.
const WATCHED_FOR: u64 = 10_000;
/// How many requests of each class one loop may record in a tenth of a second.
const PER_TICK: u32 = 100;

/// The live log of the whole server.
pub struct LiveLog {
    is_watched: AtomicBool,
    watched_until: AtomicU64,
    ring: Mutex<Ring>,
}

/// The recorded requests. Each request that should have been recorded takes a number, so a gap shows what a
/// reader has missed.
struct Ring {
    requests: VecDeque<(u64, LoggedRequest<'static>)>,
    /// The first number. It is based on the time, so that an earlier server process has lower ones.
    first: u64,
    last: u64,
    bytes_left: isize,
}

/// One loop's budgets for hits, misses and errors. They are separate, so that a flood of hits crowds out
/// neither of the others.
pub struct LiveLogQuota([RecordBudget; 3]);

/// Which requests to read. A request must meet every condition that is set.
#[derive(Default)]
pub struct LiveLogFilter {
    after: Option<u64>,
    site: Option<usize>,
    status: Option<RangeInclusive<u16>>,
    kind: Option<Handling>,
    reason: Option<String>,
    path: Option<String>,
    client: Option<IpAddr>,
    slower: Option<f64>,
}

/// One read of the live log.
#[derive(Serialize, Deserialize)]
pub struct LiveLogPage {
    /// The value of `after` for the next read.
    pub next: u64,
    /// How many requests since `after` were not recorded or have been dropped, whether or not they match the
    /// filter.
    pub skipped: u64,
    pub requests: Vec<LoggedRequest<'static>>,
}

impl Default for LiveLogQuota {
    fn default() -> Self {
        Self([(); _].map(|()| RecordBudget::new(PER_TICK)))
    }
}

impl LiveLog {
    pub fn new(bytes: usize, now: Timestamp) -> Self {
        let first = now.0 * 1000;
        let ring = Ring { requests: VecDeque::new(), first, last: first, bytes_left: bytes as isize };
        Self { is_watched: false.into(), watched_until: 0.into(), ring: ring.into() }
    }

    /// Whether to record this request. While nobody reads the log, this check is all that a hit costs.
    #[inline]
    pub fn wants(&self, outcome: &RequestOutcome, quota: &LiveLogQuota) -> bool {
        let class = if outcome.status.0 >= 400 { 2 } else { usize::from(outcome.wait.is_some()) };
        (class > 0 || self.is_watched.load(Relaxed)) && quota.0[class].take()
    }

    pub fn add(&self, request: LoggedRequest) {
        let (request, ring) = (request.into_owned(), &mut *self.ring.lock());
        ring.bytes_left -= request.footprint() as isize;
        ring.last += 1;
        ring.requests.push_back((ring.last, request));
        while ring.bytes_left < 0
            && let Some((_, oldest)) = ring.requests.pop_front()
        {
            ring.bytes_left += oldest.footprint() as isize;
        }
    }

    /// Refills a loop's quota. Each loop calls this ten times a second.
    pub fn tick(&self, quota: &LiveLogQuota, ticks: u64) {
        quota.0.iter().for_each(RecordBudget::refill);
        let skipped: u64 = quota.0.iter().map(|own| u64::from(own.take_skipped())).sum();
        if skipped > 0 {
            self.ring.lock().last += skipped;
        }
        if self.is_watched.load(Relaxed) && ticks > self.watched_until.load(Relaxed) {
            self.is_watched.store(false, Relaxed);
        }
    }

    /// Returns the latest matching requests, or with `after` the earliest ones since then.
    pub fn read(&self, filter: &LiveLogFilter, sites: &Sites, ticks: u64) -> LiveLogPage {
        self.watched_until.store(ticks + WATCHED_FOR, Relaxed);
        self.is_watched.store(true, Relaxed);
        let ring = self.ring.lock();
        let after = filter.after.map(|after| after.clamp(ring.first, ring.last));
        let start = ring.requests.partition_point(|(number, _)| Some(*number) <= after);
        let matching = ring.requests.range(start..).filter(|(_, request)| filter.matches(request, sites));
        let mut found: Vec<_> = matching.collect();
        let mut next = ring.last;
        if after.is_none() {
            found.drain(..found.len().saturating_sub(MAX_ANSWER));
        } else if found.len() > MAX_ANSWER {
            found.truncate(MAX_ANSWER);
            next = found[MAX_ANSWER - 1].0;
        }
        let known = ring.requests.partition_point(|(number, _)| *number <= next) - start;
        let requests = found.into_iter().map(|(_, request)| request.clone()).collect();
        LiveLogPage { next, skipped: after.map_or(0, |after| next - after - known as u64), requests }
    }
}

impl LiveLogFilter {
    /// Parses a URL's query string. A parameter with an empty value is ignored.
    pub fn parse(query: &str, sites: &Sites) -> Result<Self, String> {
        let mut filter = Self::default();
        for (name, value) in url::from_query(query) {
            if !value.is_empty() {
                filter
                    .set(name, &value, sites)
                    .map_err(|wanted| format!("`{name}` cannot be `{value}`: {wanted}"))?;
            }
        }
        Ok(filter)
    }

    fn set(&mut self, name: &str, value: &str, sites: &Sites) -> Result<(), &'static str> {
        let lower = value.to_ascii_lowercase();
        match name {
            "after" => self.after = Some(value.parse().map_err(|_| "give the last answer's `next`")?),
            "site" => self.site = Some(site_of(&lower, sites).ok_or("no site has this host")?),
            "status" => self.status = Some(statuses(&lower).ok_or("write 404, or 5xx")?),
            "kind" => {
                let kind = Handling::ALL.into_iter().find(|kind| kind.token() == lower);
                self.kind = Some(kind.ok_or("write hit, stale, miss, bypass or local")?);
            }
            "reason" if Reason::ALL.iter().any(|known| known.token() == lower) => self.reason = Some(lower),
            "reason" => return Err("write it as `Cache-Status` has it, such as set-cookie"),
            "path" => self.path = Some(value.into()),
            "client" => self.client = Some(value.parse().map_err(|_| "write an IP address")?),
            "slower" => self.slower = Some(value.parse().map_err(|_| "write a number of milliseconds")?),
            _ => return Err("there is no such filter"),
        }
        Ok(())
    }

    fn matches(&self, request: &LoggedRequest, sites: &Sites) -> bool {
        let has_text = |text: &String| {
            let decoded = || url::percent_decode(request.target.as_bytes());
            request.target.contains(text) || String::from_utf8_lossy(&decoded()).contains(text)
        };
        self.status.as_ref().is_none_or(|statuses| statuses.contains(&request.status))
            && self.kind.is_none_or(|kind| kind == request.kind)
            && self.reason.as_deref().is_none_or(|reason| Some(reason) == request.reason.as_deref())
            && self.client.is_none_or(|client| client.to_canonical() == request.client)
            && self.slower.is_none_or(|least| request.milliseconds.is_some_and(|took| took >= least))
            && self.path.as_ref().is_none_or(has_text)
            && self.site.is_none_or(|site| Some(site) == site_of(&request.host.to_ascii_lowercase(), sites))
    }
}

fn site_of(authority: &str, sites: &Sites) -> Option<usize> {
    sites.find(url::host_of(authority.as_bytes())).map(|site| site.id)
}

fn statuses(text: &str) -> Option<RangeInclusive<u16>> {
    let [low, high] = ["0", "9"].map(|digit| text.replace('x', digit).parse().ok());
    Some(low?..=high?).filter(|_| text.len() == 3 && !text.trim_end_matches('x').contains('x'))
}
